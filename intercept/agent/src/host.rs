//! What the host does in place of launching work, as far as that is known exactly, and the state of its allocator.

use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::{Duration, Instant};

use gputap_ring::record::{Activity, AllocatorState, HostActivity, Kind};

use crate::call_sites::Work;
use crate::session::Session;
use crate::sys::lock;
use crate::thread::{self, Thread};

/// Python collects its youngest objects hundreds of times a second, and that takes less than this.
const SHORTEST_COLLECTION: Duration = Duration::from_micros(100);
/// A collection can begin at any line, so a shorter one is not worth a new stack.
const SHORTEST_COLLECTION_WITH_STACK: Duration = Duration::from_millis(1);
/// Asking the allocator takes nearly 0.1 ms.
const READ_ALLOCATOR_EVERY: Duration = Duration::from_millis(100);
/// Where everything is traced, it is asked at the end of each step that takes this long.
const STEP_WORTH_A_READING: Duration = Duration::from_millis(25);

/// A session's part of it.
#[derive(Default)]
pub(crate) struct Host {
    /// `benches/call_sites.py` switches all of it off and on within one process.
    is_switched_off: AtomicBool,
    /// When the running garbage collection began, also as a tick.
    collection: Mutex<Option<(Instant, u64)>>,
    allocator_read_at: Mutex<Option<Instant>>,
    /// The last step at whose end the allocator was to be read.
    allocator_step: AtomicU32,
    is_allocator_due: AtomicBool,
}

impl Session {
    #[inline]
    pub(crate) fn records_host(&self) -> bool {
        self.settings.host_samples && !self.host.is_switched_off.load(Relaxed)
    }

    /// Says that a step is ending, and returns whether the allocator is to be read for it.
    pub(crate) fn allocator_falls_due(&self, step: u32) -> bool {
        let steps = step.abs_diff(self.host.allocator_step.load(Relaxed));
        let is_new = step == 0 || steps > 0;
        let mut read_at = lock(&self.host.allocator_read_at);
        let every = match self.sampling {
            Some(_) => READ_ALLOCATOR_EVERY,
            None => READ_ALLOCATOR_EVERY.min(STEP_WORTH_A_READING * steps.max(1)),
        };
        let is_due = self.records_host() && is_new && read_at.is_none_or(|it| it.elapsed() >= every);
        if is_due {
            *read_at = Some(Instant::now());
            self.host.allocator_step.store(step, Relaxed);
            self.host.is_allocator_due.store(true, Relaxed);
        }
        is_due
    }

    pub(crate) fn take_request_for_allocator(&self) -> bool {
        self.host.is_allocator_due.swap(false, Relaxed)
    }

    pub(crate) fn collection_begins(&self) {
        *lock(&self.host.collection) = self.records_host().then(|| (Instant::now(), self.now()));
    }

    pub(crate) fn collection_ends(&self) {
        let Some((began, start)) = lock(&self.host.collection).take() else { return };
        let (length, end) = (began.elapsed(), self.now());
        if length >= SHORTEST_COLLECTION {
            thread::with(Some(Kind::HostActivity), |thread| {
                let call_site = if length >= SHORTEST_COLLECTION_WITH_STACK { thread.stack_site() } else { 0 };
                let activity = Activity::GarbageCollection as u64;
                thread.emitter.emit(&HostActivity { start, end, call_site, activity }, &[]);
            });
        }
    }
}

impl Thread {
    pub(crate) fn begin_activity(&mut self, activity: u64) {
        if self.session.records_host() {
            let record = HostActivity { start: self.session.now(), end: 0, call_site: self.stack_site(), activity };
            self.emitter.emit(&record, &[]);
        }
    }

    pub(crate) fn end_activity(&mut self, activity: u64) {
        if self.session.records_host() {
            self.emitter.emit(&HostActivity { start: 0, end: self.session.now(), call_site: 0, activity }, &[]);
        }
    }

    pub(crate) fn write_allocator_state(&mut self, numbers: [i64; 6]) {
        let [device, allocated, reserved, peak, limit, requested] = numbers.map(|number| number as u64);
        let (step, call_site) = match requested {
            0 => (self.session.host.allocator_step.load(Relaxed), 0),
            // As for a launch, so that the backward pass gets the line of the forward pass.
            _ if !self.session.is_between_samples() => {
                (self.step(), self.call_site(Work { identity: 0, is_kernel: false }))
            }
            _ => (self.step(), self.stack_site()),
        };
        let (time, device) = (self.session.now(), device as u32);
        let record = AllocatorState { time, allocated, reserved, peak, limit, requested, call_site, device, step };
        self.emitter.emit(&record, &[]);
    }

    pub(crate) fn switch_host_samples(&mut self, is_on: bool) {
        self.session.host.is_switched_off.store(!is_on, Relaxed);
        if is_on {
            self.describe_python_thread();
        } else {
            self.show_python_state(0);
        }
    }
}
