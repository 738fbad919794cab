//! Tells a signal that was sent to gputap alone from one that the job got too.
//!
//! Ctrl-C, `killpg` and a scheduler reach the whole group or cgroup, and passing such a signal on would give it to
//! the job twice. `kill` reaches gputap alone, and then it must be passed on. Nothing in the signal says which it
//! was. So an idle child of gputap's, with the signals blocked, is asked whether it got one as well.
#![allow(unsafe_code)]

use std::ffi::{c_char, c_int};
use std::io;
use std::os::fd::AsRawFd;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;

/// How long a sender gets to go from gputap to the witness.
const PATIENCE_NS: libc::c_long = 100_000_000;

pub(super) struct Witness(UnixStream);

impl Witness {
    /// Starts the witness. It ends when this is dropped, or gputap dies.
    pub(super) fn start() -> io::Result<Self> {
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        // SAFETY: the child makes only async-signal-safe calls, and never returns.
        unsafe {
            let (mut all, mut before) = std::mem::zeroed();
            libc::sigfillset(&mut all);
            libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
            let forked = match libc::fork() {
                0 => serve(theirs.as_raw_fd()),
                -1 => Err(io::Error::last_os_error()),
                _ => Ok(()),
            };
            libc::pthread_sigmask(libc::SIG_SETMASK, &before, std::ptr::null_mut());
            forked?;
        }
        ours.set_nonblocking(true)?;
        Ok(Self(UnixStream::from_std(ours)?))
    }

    /// Whether the witness got this signal too.
    pub(super) async fn saw(&mut self, signal: c_int) -> bool {
        self.0.write_u8(signal as u8).await.is_ok() && self.0.read_u8().await.is_ok_and(|answer| answer == 1)
    }
}

unsafe fn serve(socket: c_int) -> ! {
    unsafe extern "C" {
        /// glibc's pointer to `argv[0]`.
        static program_invocation_name: *mut c_char;
    }
    // SAFETY: these are system calls on this process's own memory and descriptors.
    unsafe {
        // Under gputap's name, `pkill gputap` would look like a signal to everyone.
        libc::prctl(libc::PR_SET_NAME, c"signal-witness".as_ptr());
        program_invocation_name.write_bytes(b'-', libc::strlen(program_invocation_name));
        // It must hold open neither the job's output nor gputap's socket. gputap has opened few by now.
        libc::dup2(socket, 0);
        (1..1024).for_each(|descriptor| _ = libc::close(descriptor));

        let mut byte = 0_u8;
        while libc::read(0, (&raw mut byte).cast(), 1) == 1 {
            let mut wanted = std::mem::zeroed();
            libc::sigaddset(&mut wanted, byte.into());
            let patience = libc::timespec { tv_sec: 0, tv_nsec: PATIENCE_NS };
            byte = (libc::sigtimedwait(&wanted, std::ptr::null_mut(), &patience) > 0).into();
            libc::write(0, (&raw const byte).cast(), 1);
        }
        libc::_exit(0)
    }
}
