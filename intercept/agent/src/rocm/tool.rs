//! What rocprofiler-sdk has been set up for, and the recording for each gputap.

use std::collections::{BTreeMap, HashMap};
use std::ptr::null;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use gputap_ring::Settings;
use gputap_ring::record::Api;

use super::abi::*;
use super::code_objects::CodeObjects;
use super::delivery::Delivery;
use super::gpus::Gpu;
use super::library::{OnBuffer, OnEvent, Sdk};
use crate::emitter::report_loss;
use crate::exit::ExitDelay;
use crate::guard::{guard, spawn_without_signals};
use crate::name::Name;
use crate::select::Selector;
use crate::session::{self, Session};
use crate::sys::{AtomicRef, ForkHandler, lock};

/// The SDK has two of this size for each buffer. It delivers one at the watermark, and the job waits only if both fill.
const BUFFER_BYTES: usize = 1 << 20;
const POLL_EVERY: Duration = Duration::from_millis(50);
/// After a detach, the context for code objects is started again this many times.
const CODE_CONTEXT_RESTARTS: usize = 10;
/// In `_exit`, the work that has been enqueued gets this long to be reported.
const WAIT_FOR_WORK_AT_EXIT: Duration = Duration::from_millis(200);
const OTHER_SERVICES: &str = "rocprofiler-sdk keeps what the first attach asked for, so this one records the same";

/// What the SDK has been set up for, which it allows once in a process. It is never freed.
pub(super) struct Tool {
    pub(super) sdk: Sdk,
    pub(super) settings: &'static Settings,
    pub(super) gpus: &'static [Gpu],
    pub(super) contexts: Contexts,
    buffers: Vec<u64>,
    pub(super) apis: Vec<FollowedApi>,
    pub(super) code: Mutex<CodeObjects>,
    /// By agent. Each is made at the GPU's first dispatch, since the SDK needs HSA for it. `None` means that it failed.
    pub(super) counter_configs: Mutex<HashMap<u64, Option<Arc<CounterConfig>>>>,
    /// Our id of each open span, by ROCTx's id.
    pub(super) spans: Mutex<BTreeMap<u64, u64>>,
    /// The kernels and copies that have been enqueued, less those that have been delivered.
    pub(super) undelivered: AtomicI64,
    recording: AtomicRef<Recording>,
    /// False once the SDK is ending. The flushing thread holds the lock around each of its calls.
    is_sdk_alive: Mutex<bool>,
}

/// The SDK's contexts. Each is a group of services that start and stop together.
#[derive(Clone, Copy)]
pub(super) struct Contexts {
    /// Code objects. It runs between recordings too, since the SDK does not report code a second time.
    code: u64,
    /// ROCTx and RCCL. It runs while gputap has stepped aside too, so that steps and collectives keep their numbers.
    annotations: u64,
    /// Counters, PC samples and thread traces.
    pub(super) hardware: u64,
    /// API calls, kernels and copies.
    pub(super) tracing: u64,
}

/// An API whose calls the SDK reports.
#[derive(Clone)]
pub(super) struct FollowedApi {
    pub(super) kind: u32,
    pub(super) api: Api,
    /// By the number of the operation.
    pub(super) functions: Vec<Name<'static>>,
}

/// What the SDK counts on one GPU.
pub(super) struct CounterConfig {
    pub(super) handle: u64,
    pub(super) counter_ids: Vec<u64>,
}

/// The recording for one gputap. It is never freed.
pub(super) struct Recording {
    pub(super) session: &'static Session,
    delivery: Mutex<Delivery>,
    selector: Mutex<Selector>,
}

static TOOL: AtomicRef<Tool> = AtomicRef::none();
/// In a forked child, the parent's tool, until the child uses a GPU.
static INHERITED: AtomicRef<Tool> = AtomicRef::none();
static WOULD_HANG_AT_EXIT: AtomicBool = AtomicBool::new(false);

pub(super) fn current() -> Option<&'static Tool> {
    TOOL.get()
}

/// The tool, for a callback that shows that a GPU is in use. The SDK goes on in a forked child without saying so, and
/// this is where such a child gets a tool of its own.
pub(super) fn current_or_inherited() -> Option<&'static Tool> {
    current().or_else(|| INHERITED.take()?.without_state().install(session::get()?))
}

/// Runs the body of a callback, if a gputap is recording.
pub(super) fn with_recording<T: Default>(body: impl FnOnce(&'static Tool, &'static Recording) -> T) -> T {
    guard(|| current().and_then(|tool| Some(body(tool, tool.recording()?))).unwrap_or_default())
}

/// Whether this is a forked child of a process that reads counters. At exit, the SDK would wait for its thread for
/// counters, which only the parent has.
pub(super) fn would_hang_at_exit() -> bool {
    WOULD_HANG_AT_EXIT.load(Relaxed)
}

pub(super) fn report_failure(session: &'static Session, cause: &str) {
    report_loss(session, &format!("AMD's GPUs and ROCTx are not recorded: {cause}"), 1);
}

/// The locks of the parent's tool may be held for good.
extern "C" fn in_forked_child() {
    if let Some(tool) = TOOL.take() {
        INHERITED.set(tool);
        WOULD_HANG_AT_EXIT.store(!tool.settings.counters.is_empty(), Relaxed);
    }
}

/// The settings that a later attach cannot change.
fn fixed_settings(settings: &Settings) -> impl PartialEq {
    let Settings { kernels, copies, allocations, scratch, markers, api, more_apis, pc_sampling, att, .. } = settings;
    let Settings { counters, extra_counters, pc_method, pc_unit, pc_interval, .. } = settings;
    let Settings { att_cu, att_engines, att_simds, att_bytes, att_gpus, att_counters, att_counter_period, .. } =
        settings;
    (
        [kernels, copies, allocations, scratch, markers, api, pc_sampling, att],
        [&settings.att_serializes_all, &settings.att_counters_target_only],
        [counters, extra_counters, pc_method, pc_unit, att_counters],
        [pc_interval, att_cu, att_engines, att_simds, att_bytes, att_gpus, att_counter_period],
        more_apis,
    )
}

impl Tool {
    /// A tool with contexts, and no services yet.
    pub(super) fn new(settings: &'static Settings) -> Result<Self, String> {
        let sdk = Sdk::loaded()?;
        let create = || {
            let mut context = 0;
            // SAFETY: it writes a handle.
            sdk.check("to make a context", unsafe { (sdk.create_context)(&mut context) }).map(|()| context)
        };
        let contexts = Contexts { code: create()?, annotations: create()?, hardware: create()?, tracing: create()? };
        let gpus = Gpu::all(&sdk)?.leak();
        Ok(Self::with_contexts(sdk, settings, gpus, contexts))
    }

    fn with_contexts(sdk: Sdk, settings: &'static Settings, gpus: &'static [Gpu], contexts: Contexts) -> Self {
        Self {
            sdk,
            settings,
            gpus,
            contexts,
            buffers: Vec::new(),
            apis: Vec::new(),
            code: Mutex::default(),
            counter_configs: Mutex::default(),
            spans: Mutex::default(),
            undelivered: AtomicI64::new(0),
            recording: AtomicRef::none(),
            is_sdk_alive: Mutex::new(true),
        }
    }

    /// The same set-up with none of the state, for a forked child.
    fn without_state(&self) -> Self {
        let empty = Self::with_contexts(self.sdk.clone(), self.settings, self.gpus, self.contexts);
        Self { buffers: self.buffers.clone(), apis: self.apis.clone(), ..empty }
    }

    /// Makes this the process's tool, and starts recording.
    pub(super) fn install(self, session: &'static Session) -> Option<&'static Self> {
        static FORK_HANDLER: ForkHandler = ForkHandler::new(in_forked_child);
        FORK_HANDLER.register();
        let tool: &Self = Box::leak(Box::new(self));
        TOOL.set(tool);
        tool.start_recording(session).inspect_err(|cause| report_failure(session, cause)).ok()?;
        Some(tool)
    }

    /// Has the SDK call back for these operations of a kind, or for all of them if the list is empty.
    pub(super) fn follow(&self, kind: u32, operations: &[u32], callback: OnEvent) -> Result<(), String> {
        let first = operations.first().map_or(null(), std::ptr::from_ref);
        let context = match kind {
            CODE => self.contexts.code,
            MARKERS | CONTROL | NAMING | RCCL => self.contexts.annotations,
            _ => self.contexts.tracing,
        };
        // SAFETY: it copies the operations, and the callback is never unloaded.
        let status = unsafe { (self.sdk.follow)(context, kind, first, operations.len(), callback, 0) };
        self.sdk.check("to follow calls", status)
    }

    /// Makes a buffer. `on_buffer` gets `device` with each delivery, for records that do not name their GPU.
    pub(super) fn add_buffer(&mut self, context: u64, on_buffer: OnBuffer, device: u32) -> Result<u64, String> {
        let watermark = BUFFER_BYTES / 8 * 7;
        let mut buffer = 0;
        // SAFETY: the callback is never unloaded.
        let status = unsafe {
            (self.sdk.create_buffer)(context, BUFFER_BYTES, watermark, LOSSLESS, on_buffer, device as _, &mut buffer)
        };
        self.sdk.check("to make a buffer", status)?;
        self.buffers.push(buffer);
        Ok(buffer)
    }

    pub(super) fn recording(&self) -> Option<&'static Recording> {
        self.recording.get().filter(|recording| !recording.session.control().is_closed())
    }

    pub(super) fn gpu(&self, agent: u64) -> Option<&Gpu> {
        self.gpus.iter().find(|gpu| gpu.agent == agent)
    }

    pub(super) fn start_recording(&'static self, session: &'static Session) -> Result<(), String> {
        let mut delivery = Delivery::new(session);
        for gpu in self.gpus {
            gpu.write(&mut delivery.emitter);
        }
        if fixed_settings(self.settings) != fixed_settings(&session.settings) {
            delivery.emitter.notice(OTHER_SERVICES);
        }
        lock(&self.code).send_copies(self.settings, session);
        // A thread trace is large, so by default only each kernel's first launch gets one.
        let selector = Selector::new(&session.settings, (1, if self.settings.att { 1 } else { u64::MAX }));
        let recording: &Recording =
            Box::leak(Box::new(Recording { session, delivery: Mutex::new(delivery), selector: Mutex::new(selector) }));
        self.undelivered.store(0, Relaxed);
        self.recording.set(recording);
        self.start_context(self.contexts.code)?;
        self.start_context(self.contexts.annotations)?;
        self.start_gpu_contexts()?;
        if let Some(sampling) = &session.sampling {
            sampling.set_switch(super::between_samples::switch);
        }
        let exit_delay = ExitDelay::new(session);
        spawn_without_signals(move || self.flush_periodically(recording, exit_delay))
    }

    pub(super) fn end_recording(&self, recording: &Recording) {
        self.flush_all();
        self.recording.take();
        recording.session.control().set_exited();
    }

    /// Stops the tracing of the GPU for a profiler of the job's own, or starts it again.
    pub(super) fn set_stepped_aside(&self, recording: &'static Recording, is_aside: bool) {
        let session = recording.session;
        if !*lock(&self.is_sdk_alive) || session.has_stepped_aside.load(Relaxed) == is_aside {
            return;
        }
        if is_aside {
            crate::pause::set_stepped_aside(session, true);
            self.stop_contexts(&[self.contexts.tracing, self.contexts.hardware]);
        } else if let Err(cause) = self.start_gpu_contexts() {
            report_loss(session, &format!("GPU work is not recorded after the job's own profiler: {cause}"), 1);
        } else {
            crate::pause::set_stepped_aside(session, false);
        }
    }

    /// Stops the tracing of calls and work between two samples, or starts it again.
    pub(super) fn trace_work(&self, session: &'static Session, on: bool) {
        let is_sdk_alive = lock(&self.is_sdk_alive);
        if !*is_sdk_alive || session.has_stepped_aside.load(Relaxed) {
            return;
        }
        if !on {
            self.stop_contexts(&[self.contexts.tracing]);
        } else if let Err(cause) = self.start_context(self.contexts.tracing) {
            report_loss(session, &format!("a sample is not taken: {cause}"), 1);
        }
    }

    fn start_context(&self, context: u64) -> Result<(), String> {
        // SAFETY: the context is ours. Starting it twice does nothing.
        self.sdk.check("to start", unsafe { (self.sdk.start_context)(context) })
    }

    /// The order matters: a dispatch that is traced before the SDK serializes kernels would wait for good.
    fn start_gpu_contexts(&self) -> Result<(), String> {
        self.start_context(self.contexts.hardware)?;
        self.start_context(self.contexts.tracing)
    }

    fn stop_contexts(&self, contexts: &[u64]) {
        for &context in contexts {
            // SAFETY: the context is ours.
            unsafe { (self.sdk.stop_context)(context) };
        }
    }

    /// Keeps the flushing thread from calling the SDK again.
    pub(super) fn mark_sdk_ending(&self) {
        *lock(&self.is_sdk_alive) = false;
    }

    /// Never call it from a buffer's callback, whose end it waits for.
    fn flush(&self) {
        for &buffer in &self.buffers {
            // SAFETY: the buffer is ours.
            unsafe { (self.sdk.flush)(buffer) };
        }
    }

    /// A flush takes one of a buffer's two halves, and a late writer may have added to the other.
    pub(super) fn flush_all(&self) {
        self.flush();
        self.flush();
    }

    /// The SDK reports work on a thread of its own, a little after the job has seen it end. Work that it has not
    /// reported by the end of the wait is counted as lost.
    fn flush_for_exit(&self, session: &'static Session) {
        let start = Instant::now();
        self.flush_all();
        while self.undelivered.load(Relaxed) > 0 && start.elapsed() < WAIT_FOR_WORK_AT_EXIT {
            std::thread::sleep(Duration::from_millis(1));
            self.flush();
        }
        if let Ok(lost @ 1..) = self.undelivered.load(Relaxed).try_into() {
            report_loss(session, "the process ended by _exit before this work was done", lost);
        }
    }

    /// The body of the interceptor's own thread. By itself, the SDK delivers only at the watermark.
    fn flush_periodically(&self, recording: &Recording, exit_delay: ExitDelay) {
        let session = recording.session;
        let period = Duration::from_millis(session.settings.flush_ms);
        let is_current = || self.recording.get().is_some_and(|current| std::ptr::eq(current, recording));
        while is_current() {
            let start = Instant::now();
            while start.elapsed() < period && is_current() && !exit_delay.is_exit_waiting() {
                std::thread::sleep(period.min(POLL_EVERY));
                session.sampling.iter().for_each(|sampling| sampling.tick(session));
            }
            session.close_if_reader_died();
            let is_sdk_alive = lock(&self.is_sdk_alive);
            if !*is_sdk_alive {
                return;
            }
            if exit_delay.is_exit_waiting() {
                return self.flush_for_exit(session);
            }
            // After an attach, it is the SDK that stops the contexts.
            if session.control().is_closed() && !session.settings.attached {
                return self.stop_contexts(&[self.contexts.tracing, self.contexts.hardware, self.contexts.annotations]);
            }
            self.flush();
        }
        drop(exit_delay);
        // The SDK stops all contexts once more, some time after it has told us to detach.
        for _ in 0..CODE_CONTEXT_RESTARTS {
            std::thread::sleep(POLL_EVERY);
            let is_sdk_alive = lock(&self.is_sdk_alive);
            if *is_sdk_alive {
                let _ = self.start_context(self.contexts.code);
            }
        }
    }
}

impl Recording {
    /// Counts a launch of this kernel, and says whether it gets counters or a thread trace.
    pub(super) fn wants(&self, tool: &Tool, kernel: u64) -> bool {
        !self.session.is_paused() && lock(&self.selector).wants(lock(&tool.code).kernel(kernel).name())
    }

    /// Locks the delivery for one burst of records.
    pub(super) fn delivery(&self) -> MutexGuard<'_, Delivery> {
        let mut delivery = lock(&self.delivery);
        delivery.emitter.start_burst();
        delivery
    }
}
