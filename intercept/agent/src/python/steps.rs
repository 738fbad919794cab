//! The steps that the job's framework reports. Launches are stamped with them as with the job's own step ranges.

use gputap_ring::RankProspect;
use gputap_ring::record::{FalseStart, FrameworkSteps, Step, StepRule};

use crate::name::Name;
use crate::thread::Thread;

/// Tells gputap to look for no steps in the kernels. Returns false if the user wants the kernels' steps.
fn announce(thread: &mut Thread) -> bool {
    let is_wanted = thread.session.settings.framework_steps;
    if is_wanted && thread.session.steps.announce_framework() {
        thread.emitter.emit(&FrameworkSteps::default(), &[]);
    }
    is_wanted
}

/// Begins a step now, unless one is open.
pub(super) fn begin(thread: &mut Thread) {
    if announce(thread) {
        thread.session.python.cancel_wait_for_forward();
        thread.session.steps.begin_framework_step(thread.session.now());
        thread.step_has_begun();
    }
}

/// Has a step begin at the first launch of the next forward pass, or now if that cannot be told.
pub(super) fn begin_at_forward(thread: &mut Thread) {
    if announce(thread) && !thread.session.python.wait_for_forward() {
        begin(thread);
    }
}

/// Ends the step at the tick `end`, and begins the next. A step that ends during a pause is counted, but makes no row.
pub(super) fn end(thread: &mut Thread, rule: StepRule, end: u64) {
    let session = thread.session;
    let control = session.control();
    // An attach records the GPU's work only from its first launch until it is told to leave.
    let is_unrecorded = session.settings.attached && (!control.rank().has_worked() || control.is_detach_requested());
    if is_unrecorded || !announce(thread) {
        return;
    }
    if let Some((step, start)) = session.steps.end_framework_step(end)
        && !session.is_paused()
    {
        let name = Name::new(if rule == StepRule::Token { b"token" } else { b"step" });
        thread.emitter.emit(&Step { name: name.id, start, end: end.max(start), step, rule: rule as u32 }, &[name]);
    }
    thread.step_has_begun();
    // A process has joined the other ranks before it ends a step, if it ever does.
    control.rank().set_prospect(RankProspect::Settled);
}

/// The step that is open at the tick `until` has not begun after all. What follows is in no step, until one begins.
pub(crate) fn suspend(thread: &mut Thread, until: u64) {
    thread.session.python.cancel_wait_for_forward();
    if let Some(step) = thread.session.steps.suspend_framework_step() {
        thread.emitter.emit(&FalseStart { until, step, padding: 0 }, &[]);
    }
}
