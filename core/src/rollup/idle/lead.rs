//! What a synchronization costs.
//!
//! The host runs ahead of the GPU, and that lead hides its pauses. A call that blocks gives up as much of the lead as it
//! lasts. So the idle time that follows is the call's, up to that much.

use super::host::Entry;

/// The lead that the last synchronization has given up.
#[derive(Default)]
pub(super) struct LostLead {
    pub(super) call_site: Option<i64>,
    place: u64,
    /// The idle time that it can still explain.
    pub(super) left_ns: i64,
    /// The time blocked at this place since the window began.
    in_window_ns: i64,
    /// The idle time that it has explained and that is in no row yet.
    pub(super) charged_ns: i64,
}

impl LostLead {
    /// Removing an earlier synchronization elsewhere would only make this one longer, so what that one left is void.
    pub(super) fn add(&mut self, wait: &Entry, place: u64) {
        if std::mem::replace(&mut self.place, place) != place {
            (self.left_ns, self.in_window_ns) = (0, 0);
        }
        self.call_site = wait.call_site;
        self.left_ns = self.left_ns.saturating_add(wait.duration_ns());
        self.in_window_ns = self.in_window_ns.saturating_add(wait.duration_ns());
    }

    /// The queue of launches is finite, so the lead does not grow from step to step.
    pub(super) fn end_step(&mut self) {
        self.left_ns = self.left_ns.min(std::mem::take(&mut self.in_window_ns));
    }

    /// Charges idle time to the synchronization, even if that is more than is left.
    #[inline]
    pub(super) fn charge(&mut self, idle_ns: i64) {
        self.left_ns = (self.left_ns - idle_ns).max(0);
        self.charged_ns = self.charged_ns.saturating_add(idle_ns);
    }

    /// Charges as much of some idle time as is left, and returns the rest.
    #[inline]
    pub(super) fn explain(&mut self, idle_ns: i64) -> i64 {
        let part_ns = idle_ns.min(self.left_ns);
        self.charge(part_ns);
        idle_ns - part_ns
    }
}
