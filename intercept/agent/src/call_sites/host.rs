//! Where a thread is while it launches nothing.

use super::stacks::Walk;
use crate::sys::lock;
use crate::thread::Thread;

impl Thread {
    /// The call site of the thread's own Python stack, or 0 if it has none.
    pub(crate) fn stack_site(&mut self) -> u64 {
        let session = self.session;
        let Some(python) = session.settings.call_sites.then(|| self.readable_python()).flatten() else { return 0 };
        let key = Walk::of(python, 0).key;
        let shared = &mut *lock(&session.call_sites.shared);
        let stack = if key == 0 { 0 } else { shared.stacks.python(python, key).id };
        let site = if stack == 0 { 0 } else { shared.sites.of_stack(stack, &shared.stacks, &mut self.emitter) };
        shared.keep_to_budget();
        site
    }

    /// Has gputap sample the thread's Python stack from now on, if it has one.
    #[cold]
    pub(crate) fn describe_python_thread(&mut self) {
        let settings = &self.session.settings;
        let python = (settings.call_sites && settings.host_samples).then(|| self.readable_python()).flatten();
        self.sites.is_described = true;
        if let Some(python) = python {
            self.session.control().set_frame_layout(python.frame_layout());
            self.show_python_state(python.own_state() as u64);
        }
    }
}
