//! As PID 1 of a container, gputap becomes the parent of the job's orphans, which stay as zombies unless it reaps them.

/// Reaps the dead children of this thread, which as the main thread gets the orphans. The command is left to its
/// waiter, as are the helpers that other threads start.
pub(super) fn reap(command: Option<u32>) {
    let options = libc::WEXITED | libc::WNOHANG | libc::WNOWAIT | libc::__WNOTHREAD;
    loop {
        // SAFETY: they fill plain data.
        unsafe {
            let mut dead: libc::siginfo_t = std::mem::zeroed();
            if libc::waitid(libc::P_ALL, 0, &mut dead, options) != 0
                || [Some(0), command].contains(&Some(dead.si_pid() as u32))
            {
                return;
            }
            libc::waitpid(dead.si_pid(), std::ptr::null_mut(), libc::WNOHANG);
        }
    }
}
