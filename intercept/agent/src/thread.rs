//! The state that each thread of the job gets at its first event, and keeps until it ends.

use std::cell::Cell;
use std::ffi::c_void;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

use gputap_ring::Control;
use gputap_ring::record::{Api, Call, CallFlags, Kind};

use crate::call_sites::ThreadSites;
use crate::emitter::Emitter;
use crate::guard::guard;
use crate::name::Name;
use crate::open_calls::{BoundedStack, OpenCall, OpenCollectives};
use crate::open_ranges::OpenRanges;
use crate::session::{self, Session};
use crate::sys::ForkHandler;

pub(crate) struct Thread {
    pub(crate) session: &'static Session,
    /// The session's. Each event reads it first, and this way that need not wait for the session's own cache line.
    control: Control<'static>,
    pub(crate) tid: u32,
    pub(crate) emitter: Emitter,
    pub(crate) ranges: OpenRanges,
    pub(crate) calls: BoundedStack<OpenCall>,
    /// On AMD, the streams that the open calls name.
    pub(crate) streams: BoundedStack<u64>,
    pub(crate) collectives: OpenCollectives,
    pub(crate) sites: ThreadSites,
    /// Its slot in the shared memory, unless all were taken.
    slot: Option<usize>,
}

impl Thread {
    fn new(session: &'static Session) -> Self {
        // SAFETY: it takes no arguments and cannot fail.
        let tid = unsafe { libc::syscall(libc::SYS_gettid) } as u32;
        let slot = session.take_slot();
        let range_stack = slot.and_then(|slot| session.segment.range_stack(slot));
        if let Some(range_stack) = range_stack {
            range_stack.set_tid(tid);
        }
        let writer = match slot {
            Some(slot) => session.segment.thread_writer(slot, tid),
            None => session.segment.shared_writer(tid),
        };
        Self {
            session,
            control: session.control(),
            tid,
            emitter: Emitter::new(session, writer),
            ranges: OpenRanges::new(session, range_stack),
            calls: BoundedStack::default(),
            streams: BoundedStack::default(),
            collectives: OpenCollectives::default(),
            sites: ThreadSites::default(),
            slot,
        }
    }

    /// Moves on to the session of a gputap that has attached since. Returns whether there is one.
    #[cold]
    fn join_newer_session(&mut self) -> bool {
        let Some(session) = session::existing().filter(|session| !session.control().is_closed()) else { return false };
        *self = Self::new(session);
        true
    }

    pub(crate) fn show_python_state(&self, address: u64) {
        if let Some(stack) = self.slot.and_then(|slot| self.session.segment.range_stack(slot)) {
            stack.set_python_state(address);
        }
    }

    /// The step that the thread is in: that of its own step range, or else the process's.
    #[inline]
    pub(crate) fn step(&self) -> u32 {
        match self.ranges.own_step.step() {
            0 => self.session.steps.current(),
            step => step,
        }
    }

    /// Notes the time, the step and the pause at the start of an API call, on either vendor's GPUs.
    #[inline(always)]
    pub(crate) fn begin_call(&self, correlation: u64) -> OpenCall {
        let flags = if self.session.is_paused() { CallFlags::PAUSED } else { CallFlags::empty() };
        self.session.python.before_work(self);
        let step = self.step();
        let mut call = OpenCall { correlation, start: self.session.now(), step, flags, ..OpenCall::default() };
        if let Some(sampling) = &self.session.sampling {
            sampling.stamp(&mut call);
        }
        call
    }

    /// Writes an API call that ends now, with the innermost open range.
    #[inline(always)]
    pub(crate) fn write_call(&mut self, call: &OpenCall, name: Name<'_>, api: Api) {
        let marker = self.ranges.innermost();
        let record = Call {
            name: name.id,
            start: call.start,
            end: self.session.now(),
            correlation: call.correlation,
            marker: marker.id,
            call_site: call.call_site,
            sample: call.sample,
            weight: call.weight,
            step: call.step,
            flags: call.flags,
            api: api as u16,
        };
        self.emitter.emit(&record, &[name, marker]);
    }
}

#[derive(Clone, Copy)]
enum State {
    Absent,
    Ready(*mut Thread),
    /// The thread is inside [`with`]. Code that finds this is a signal handler that has interrupted it.
    Borrowed,
}

// It has no destructor, so it still works in exit handlers and other libraries' destructors. `at_thread_exit` cleans up.
thread_local!(static STATE: Cell<State> = const { Cell::new(State::Absent) });

/// Runs `body` on this thread's state, unless nothing is being recorded. `writes` is the kind of record that `body`
/// would write, which is counted as dropped if the state is already borrowed.
#[inline]
pub(crate) fn with<T>(writes: Option<Kind>, body: impl FnOnce(&mut Thread) -> T) -> Option<T> {
    guard(|| {
        STATE.with(|state| {
            let pointer = match state.replace(State::Borrowed) {
                State::Ready(pointer) => pointer,
                State::Absent => {
                    let Some(pointer) = create() else {
                        state.set(State::Absent);
                        return None;
                    };
                    pointer
                }
                State::Borrowed => {
                    session::existing()?.segment.shared_writer(0).count_dropped(writes?, 1);
                    return None;
                }
            };
            // SAFETY: the box is this thread's, and `Borrowed` keeps out a second borrow.
            let thread = unsafe { &mut *pointer };
            let is_recording = !thread.control.is_closed() || thread.join_newer_session();
            let result = is_recording.then(|| body(thread));
            state.set(State::Ready(pointer));
            result
        })
    })
}

#[cold]
fn create() -> Option<*mut Thread> {
    static FORK_HANDLER: ForkHandler = ForkHandler::new(in_forked_child);
    let session = session::get()?;
    FORK_HANDLER.register();
    let thread = Thread::new(session);
    if let Some(key) = exit_key() {
        // SAFETY: the key is valid. Any value but null has `at_thread_exit` called when the thread ends.
        unsafe { libc::pthread_setspecific(key, std::ptr::dangling()) };
    }
    Some(Box::into_raw(Box::new(thread)))
}

/// The key whose destructor is [`at_thread_exit`]. It is made without a lock, which a fork could leave held.
fn exit_key() -> Option<libc::pthread_key_t> {
    const NONE: u64 = u64::MAX;
    static KEY: AtomicU64 = AtomicU64::new(NONE);
    if KEY.load(Acquire) == NONE {
        let mut key = 0;
        // SAFETY: the destructor is never unloaded, and a key that lost the race was never used.
        unsafe {
            if libc::pthread_key_create(&mut key, Some(at_thread_exit)) != 0 {
                return None;
            }
            if KEY.compare_exchange(NONE, key.into(), AcqRel, Acquire).is_err() {
                libc::pthread_key_delete(key);
            }
        }
    }
    Some(KEY.load(Acquire) as libc::pthread_key_t)
}

extern "C" fn at_thread_exit(_: *mut c_void) {
    guard(|| {
        let State::Ready(pointer) = STATE.replace(State::Borrowed) else { return };
        // SAFETY: `create` made the box, and `STATE` no longer refers to it.
        let mut thread = unsafe { *Box::from_raw(pointer) };
        thread.ranges.end_suspect_step(&mut thread.emitter);
        thread.ranges.abandon_outermost(usize::MAX, &mut thread.emitter);
        thread.show_python_state(0);
        if let Some(slot) = thread.slot {
            thread.session.free_slot(slot);
        }
    });
    STATE.set(State::Absent);
}

/// Forgets the forking thread's state without touching the ring, which is the parent's.
extern "C" fn in_forked_child() {
    STATE.set(State::Absent);
}
