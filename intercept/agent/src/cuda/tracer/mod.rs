//! One session's use of CUPTI: turning tracing on and off, and stepping aside for a profiler of the job's own.
//!
//! After an attach CUPTI is never finalized. That would save an idle CUPTI's cost, but it can crash a job that has CUDA
//! graphs, and nothing tells whether a job made one before gputap came.

mod between_samples;

use std::ffi::c_void;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::{Duration, Instant};

use gputap_ring::LibraryState;

use super::abi::*;
use super::activity::Delivery;
use super::function::{Functions, Role};
use super::graphs::{self, GraphNodes};
use super::guest::GUEST;
use super::hardware::Hardware;
use super::library::{Callback, Cupti};
use super::subscription::{CALLBACK_IDS, GPUTAP};
use super::{buffers, kernel_switch};
use crate::emitter::report_loss;
use crate::guard::guard;
use crate::name::Name;
use crate::pause::set_stepped_aside;
use crate::session::Session;
use crate::sys::{AtomicRef, ForkHandler, lock, sleep_briefly};

/// How long the work that is still on the GPU gets to finish, when gputap lets go of CUPTI.
pub(super) const WAIT_WHEN_STOPPING: Duration = Duration::from_millis(200);
/// How long it gets before a guest's window opens. The guest's thread waits meanwhile.
const WAIT_BEFORE_GUEST: Duration = Duration::from_secs(2);
/// How long a call of the job waits for another thread to turn tracing on again, after a guest's window.
const WAIT_AFTER_GUEST: Duration = Duration::from_secs(2);
const HELD_BY_ANOTHER: &str = "another profiler in the job holds CUPTI, and took it where gputap could not share it. \
    torch.profiler keeps it after it has stopped, unless the job has TEARDOWN_CUPTI=1";

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    /// gputap is not subscribed.
    Off,
    /// gputap is subscribed, and gets the activity records.
    Tracing,
    /// gputap is subscribed, and a guest gets the activity records.
    SteppedAside,
    /// The process is exiting, and CUPTI must not be called again.
    Exited,
}

/// Which thread is turning tracing off.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Caller {
    Interceptor,
    /// A thread of the job, inside one of the guest's calls of CUPTI.
    Guest,
}

struct State {
    mode: Mode,
    /// False between samples.
    traces_work: bool,
    /// When the last sample ended, until CUPTI has been put to rest.
    sample_ended: Option<Instant>,
    /// Whether the mode is `Off` only because CUPTI has been finalized between two samples.
    is_finalized: bool,
}

pub(super) struct Tracer {
    pub(super) cupti: &'static Cupti,
    pub(super) session: &'static Session,
    pub(super) hardware: Option<&'static Hardware>,
    pub(super) functions: Functions,
    pub(super) graph_nodes: &'static GraphNodes,
    /// Whether the last flush has been made. Later exit handlers can still launch work, which then never arrives.
    pub(super) has_exited: AtomicBool,
    is_resting: AtomicBool,
    has_waited_in_vain: AtomicBool,
    is_finalize_requested: AtomicBool,
    on_call: Callback,
    delivery: Mutex<Delivery>,
    /// Held around each flush and each change of mode.
    state: Mutex<State>,
}

/// Each session makes one. None is ever freed, since a callback may still be using it.
static TRACER: AtomicRef<Tracer> = AtomicRef::none();
/// Whether the activity records are gputap's. Callbacks read this, since they cannot wait for the lock on the mode.
static OWNS_ACTIVITY: AtomicBool = AtomicBool::new(false);

#[inline]
pub(super) fn current() -> Option<&'static Tracer> {
    TRACER.get()
}

pub(super) fn owns_activity() -> bool {
    OWNS_ACTIVITY.load(SeqCst)
}

/// What CUPTI holds is the parent's to report, and the tracer's locks may be held for good.
extern "C" fn in_forked_child() {
    TRACER.take();
    buffers::set_delivery_waits(false);
}

impl Tracer {
    /// Makes the process's tracer, in place of that of an earlier session. It is off at first.
    pub(super) fn install(cupti: &'static Cupti, session: &'static Session, on_call: Callback) -> &'static Self {
        static FORK_HANDLER: ForkHandler = ForkHandler::new(in_forked_child);
        FORK_HANDLER.register();
        if let Some(previous) = current() {
            previous.stop(Duration::ZERO, Caller::Interceptor);
        }
        let graph_nodes = &*Box::leak(Box::default());
        let tracer = Box::leak(Box::new(Self {
            cupti,
            session,
            hardware: Hardware::new(cupti, session),
            functions: Functions::new(),
            graph_nodes,
            has_exited: AtomicBool::new(false),
            is_resting: AtomicBool::new(false),
            has_waited_in_vain: AtomicBool::new(false),
            is_finalize_requested: AtomicBool::new(false),
            on_call,
            delivery: Mutex::new(Delivery::new(session, graph_nodes)),
            state: Mutex::new(State { mode: Mode::Off, traces_work: true, sample_ended: None, is_finalized: false }),
        }));
        TRACER.set(tracer);
        tracer
    }

    pub(super) fn is_off(&self) -> bool {
        let state = lock(&self.state);
        state.mode == Mode::Off && !state.is_finalized
    }

    /// Subscribes, and starts tracing unless a guest is in its window.
    pub(super) fn start(&self) -> Result<(), String> {
        let mut state = lock(&self.state);
        if state.mode != Mode::Off || self.session.control().is_closed() {
            return Ok(());
        }
        state.is_finalized = false;
        match GPUTAP.subscribe(self.cupti, self.on_call, 0) {
            // Going on would take the other tool's buffers from it.
            Err(ALREADY_SUBSCRIBED) => return Err(HELD_BY_ANOTHER.into()),
            Err(error) => self.cupti.check("to subscribe", error)?,
            Ok(_) => state.mode = Mode::SteppedAside,
        }
        if let Some(hardware) = self.hardware {
            hardware.restart();
        }
        // Callbacks come first, so that in a job that is running no kernel lacks its launch.
        let mut started = self.enable_callbacks();
        if !GUEST.is_idle() {
            set_stepped_aside(self.session, true);
        } else if started.is_ok() {
            started = self.start_activity(&mut state);
        }
        drop(state);
        match started {
            Ok(()) => self.session.control().set_library_state(LibraryState::Held),
            Err(_) => self.stop(Duration::ZERO, Caller::Interceptor),
        }
        started
    }

    /// Hands over what there is, and leaves CUPTI to whoever wants it next. The job runs on.
    pub(super) fn stop(&self, wait_for_work: Duration, caller: Caller) {
        let mut state = lock(&self.state);
        state.is_finalized = false;
        if matches!(state.mode, Mode::Off | Mode::Exited) {
            return;
        }
        if let Some(hardware) = self.hardware {
            hardware.finish();
        }
        if state.mode == Mode::Tracing {
            self.stop_activity(&state, wait_for_work, caller);
        }
        GPUTAP.unsubscribe(self.cupti);
        state.mode = Mode::Off;
        buffers::free_spares();
    }

    /// Leaves the activity API to a guest, once gputap has all the work that was launched so far.
    pub(super) fn step_aside(&self) {
        let mut state = lock(&self.state);
        if state.mode == Mode::Tracing {
            set_stepped_aside(self.session, true);
            self.stop_activity(&state, WAIT_BEFORE_GUEST, Caller::Guest);
            state.mode = Mode::SteppedAside;
        }
    }

    /// Takes the activity API back if the guest has finished with it. Returns false if another thread has the tracer.
    pub(super) fn try_to_come_back(&self) -> bool {
        let Ok(mut state) = self.state.try_lock() else { return false };
        if state.mode == Mode::SteppedAside
            && GUEST.is_idle()
            && let Err(cause) = self.start_activity(&mut state)
        {
            report_loss(self.session, &format!("GPU work is not recorded after the job's own profiler: {cause}"), 1);
        }
        true
    }

    /// Holds a call of the job until tracing is on again, so that the first work after a window is recorded.
    ///
    /// The thread that has the tracer may be inside CUPTI, waiting for this very call. So the wait has a limit, and
    /// once that has been reached no call waits again until the next window.
    #[cold]
    pub(super) fn come_back_before_call(&self) {
        let start = Instant::now();
        let is_due = || GUEST.is_idle() && !GUEST.is_sole_subscriber.load(SeqCst);
        while is_due() && !self.try_to_come_back() && !self.has_waited_in_vain.load(Relaxed) {
            if start.elapsed() > WAIT_AFTER_GUEST {
                return self.has_waited_in_vain.store(true, Relaxed);
            }
            sleep_briefly();
        }
    }

    /// Makes the last flush of a process that is exiting.
    pub(super) fn finish(&self) {
        let mut state = lock(&self.state);
        let mode = std::mem::replace(&mut state.mode, Mode::Exited);
        if let Some(hardware) = self.hardware.filter(|_| matches!(mode, Mode::Tracing | Mode::SteppedAside)) {
            hardware.finish();
        }
        if mode == Mode::Tracing {
            // SAFETY: CUPTI's documentation asks for this call at exit.
            unsafe { (self.cupti.flush)(FLUSH_FORCED) };
            self.has_exited.store(true, Relaxed);
        }
    }

    /// Has CUPTI deliver the records that are complete, and answers gputap's request for a flush.
    pub(super) fn flush(&self) {
        let state = lock(&self.state);
        let flush = |flags| {
            if state.mode == Mode::Tracing {
                // SAFETY: this is neither a signal handler nor a callback of CUPTI's, and the process is not exiting.
                unsafe { (self.cupti.flush)(flags) };
            }
        };
        flush(0);
        if buffers::is_over_limit() {
            flush(FLUSH_FORCED);
        }
        self.session.control().flush_if_requested(|| flush(FLUSH_FORCED));
    }

    /// The kinds of activity that are work on the GPU.
    fn work_kinds(&self) -> Vec<u32> {
        let settings = &self.session.settings;
        let mut kinds = Vec::new();
        if settings.kernels {
            kinds.push(KERNEL);
        }
        if settings.copies || (settings.kernels && self.cupti.leaks_without_copies()) {
            kinds.extend([MEMCPY, PEER_MEMCPY, MEMSET]);
        }
        kinds
    }

    /// The kinds of activity that are enabled while gputap is tracing.
    fn kinds(&self, state: &State) -> Vec<u32> {
        let mut kinds = vec![DEVICE];
        if state.traces_work {
            kinds.extend(self.work_kinds());
        }
        if self.session.settings.allocations {
            kinds.push(MEMORY);
        }
        kinds
    }

    /// Every launch passes through the driver, so by default the runtime's callbacks are not paid for.
    fn enable_callbacks(&self) -> Result<(), String> {
        let cupti = self.cupti;
        let check = |result| cupti.check("to follow API calls", result);
        for &id in self.hardware.map_or(&[][..], Hardware::resource_callbacks) {
            check(GPUTAP.enable_callback(cupti, true, RESOURCE, id))?;
        }
        for id in graphs::CALLBACKS.into_iter().filter(|_| self.session.settings.call_sites) {
            // Without these, a graph's kernels get the call site of its replay.
            GPUTAP.enable_callback(cupti, true, RESOURCE, id);
        }
        if self.session.settings.api {
            check(GPUTAP.enable_domain(cupti, true, DRIVER_API))?;
            return check(GPUTAP.enable_domain(cupti, true, RUNTIME_API));
        }
        for id in 1..CALLBACK_IDS {
            let mut name = std::ptr::null();
            // SAFETY: on success it gives a static string.
            let role = unsafe {
                ((cupti.callback_name)(DRIVER_API, id, &mut name) == SUCCESS)
                    .then(|| Role::of(Name::from_c(name).bytes))
            };
            if role.is_some_and(|role| role != Role::Other) {
                check(GPUTAP.enable_callback(cupti, true, DRIVER_API, id))?;
            }
        }
        Ok(())
    }

    fn start_activity(&self, state: &mut State) -> Result<(), String> {
        let cupti = self.cupti;
        state.mode = Mode::Tracing;
        OWNS_ACTIVITY.store(true, SeqCst);
        lock(&self.delivery).find_clock(cupti);
        self.promise_zeroed_buffers(true);
        cupti.check("to take buffers", register_buffer_callbacks(cupti))?;
        for kind in self.kinds(state) {
            // SAFETY: it takes a number.
            cupti.check("to start tracing", unsafe { (cupti.enable)(kind) })?;
        }
        set_stepped_aside(self.session, false);
        self.has_waited_in_vain.store(false, Relaxed);
        Ok(())
    }

    /// Returns once CUPTI has given back all of gputap's buffers. Work that is still running after `wait_for_work`
    /// comes without its times.
    fn stop_activity(&self, state: &State, wait_for_work: Duration, caller: Caller) {
        let cupti = self.cupti;
        for kind in self.kinds(state) {
            if kind == KERNEL && caller == Caller::Interceptor && !cupti.can_disable_kernels_safely() {
                kernel_switch::disable_between_launches(cupti);
            } else {
                // SAFETY: it takes a number.
                unsafe { (cupti.disable)(kind) };
            }
        }
        let start = Instant::now();
        while buffers::held_by_cupti() > 0 && start.elapsed() < wait_for_work {
            // SAFETY: this is neither a signal handler nor one of CUPTI's buffer callbacks.
            unsafe { (cupti.flush)(0) };
            std::thread::sleep(Duration::from_millis(1));
        }
        // SAFETY: as above.
        unsafe { (cupti.flush)(FLUSH_FORCED) };
        self.promise_zeroed_buffers(false);
        OWNS_ACTIVITY.store(false, SeqCst);
    }

    /// Saves CUPTI a second zeroing of each buffer. Should the call fail, that is all that is lost.
    fn promise_zeroed_buffers(&self, are_zeroed: bool) {
        let mut value = u8::from(are_zeroed);
        let mut size = size_of_val(&value);
        // SAFETY: the attribute is one byte.
        unsafe { (self.cupti.set_attribute)(BUFFERS_ARE_ZEROED, &mut size, (&raw mut value).cast()) };
    }
}

/// Gives CUPTI the callbacks that serve both gputap and a guest, and returns its result.
pub(super) fn register_buffer_callbacks(cupti: &Cupti) -> u32 {
    // SAFETY: the callbacks are never unloaded.
    unsafe { (cupti.register_callbacks)(Some(buffer_requested), Some(buffer_completed)) }
}

unsafe extern "C" fn buffer_requested(buffer: *mut *mut u8, size: *mut usize, max_records: *mut usize) {
    // SAFETY: CUPTI passes three places to write to.
    guard(|| unsafe {
        if owns_activity() || !GUEST.request_buffer(buffer, size, max_records) {
            *buffer = buffers::hand_out();
            *size = buffers::BYTES;
            *max_records = 0;
        }
    });
}

unsafe extern "C" fn buffer_completed(context: *mut c_void, stream: u32, buffer: *mut u8, size: usize, valid: usize) {
    // SAFETY: CUPTI's contract. The size tells gputap's buffers from all others.
    guard(|| unsafe {
        if size != buffers::BYTES {
            GUEST.complete_buffer(context, stream, buffer, size, valid);
        } else if let Some(tracer) = current().filter(|_| !buffer.is_null()) {
            lock(&tracer.delivery).deliver(tracer.cupti, buffer, valid);
            buffers::take_back(buffer);
        }
    });
}
