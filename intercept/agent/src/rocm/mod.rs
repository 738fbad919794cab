//! AMD GPUs, as a tool of rocprofiler-sdk: its start, gputap's visits, and its end.

pub(crate) mod abi;
mod calls;
mod code;
mod counters;
mod delivery;
mod gpus;
mod library;
mod markers;
mod sampler;
mod thread_trace;

use std::ffi::c_char;
use std::ptr::{null, null_mut};
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use gputap_ring::{ATTACH_VARIABLE, Settings};

use crate::lock;
use crate::outlet::Outlet;
use crate::select::Selector;
use crate::session::{self, Session};
use abi::*;
pub(crate) use calls::OpenCalls;
pub(crate) use counters::available;
use delivery::Delivery;
use gpus::Gpu;
use library::{OnEvent, Sdk};

/// The SDK has two of this size for each buffer. It delivers one at the watermark, and the job waits only if both fill.
const BUFFER_BYTES: usize = 1 << 20;
const GLANCE: Duration = Duration::from_millis(50);
const NO_TIMER: &str = "counters on a timer are NVIDIA's. On AMD GPUs, use --pmc or --pc-sampling";
const OTHER_SERVICES: &str = "rocprofiler-sdk keeps what the first attach asked for, so this one records the same";

/// What the SDK has been set up for, which it allows once in a process.
struct Tool {
    sdk: Sdk,
    settings: &'static Settings,
    gpus: Vec<Gpu>,
    context: u64,
    buffers: Vec<u64>,
    /// By kind and operation.
    functions: calls::Functions,
    code: Mutex<code::Code>,
    configs: Mutex<counters::Configs>,
    spans: Mutex<markers::Spans>,
    visit: AtomicPtr<Visit>,
    /// Held around each flush of the timer's. False once the SDK is ending.
    running: Mutex<bool>,
}

/// The time with one gputap. Like the tool, none is ever freed.
struct Visit {
    session: &'static Session,
    delivery: Mutex<Delivery>,
    selector: Mutex<Selector>,
}

static TOOL: AtomicPtr<Tool> = AtomicPtr::new(null_mut());

fn tool() -> Option<&'static Tool> {
    // SAFETY: the pointer is null or a leaked box.
    unsafe { TOOL.load(Acquire).as_ref() }
}

/// Runs the body of a callback, if a gputap is recording.
fn visiting<T: Default>(body: impl FnOnce(&'static Tool, &'static Visit) -> T) -> T {
    crate::guard(|| tool().and_then(|tool| Some(body(tool, tool.visit()?))).unwrap_or_default())
}

/// In a forked child, which has none of the SDK's threads.
pub(crate) fn forget() {
    TOOL.store(null_mut(), Relaxed);
}

/// The session of a gputap that is attaching. The SDK has put its settings into the environment.
fn attaching() -> Option<&'static Session> {
    let settings = Settings::decode(&std::env::var(ATTACH_VARIABLE).ok()?)?;
    match session::existing() {
        Some(session) if session.settings == settings => Some(session),
        _ => session::replace(settings),
    }
}

fn tell(session: &'static Session, cause: &str) {
    Outlet::new(session, None, 0).lost(&format!("AMD's GPUs and ROCTx are not recorded: {cause}"), 1);
}

/// Called by the SDK as it starts.
///
/// # Safety
/// `client` is the SDK's.
#[unsafe(no_mangle)]
unsafe extern "C" fn rocprofiler_configure(
    version: u32,
    _: *const c_char,
    _: u32,
    client: *mut Client,
) -> *const Hooks {
    static HOOKS: Hooks = Hooks { size: size_of::<Hooks>(), start: Some(initialize), end: Some(finalize), data: 0 };
    crate::guard(|| {
        let Some(session) = attaching().or_else(session::get) else { return null() };
        let (major, minor) = (version / 10_000, version / 100 % 100);
        if major != MAJOR {
            tell(
                session,
                &format!("this is rocprofiler-sdk {major}.{minor}, and gputap knows {MAJOR}.x, as of ROCm 7.0"),
            );
            return null();
        }
        // SAFETY: the caller's promise.
        unsafe { (*client).name = c"gputap".as_ptr() };
        &HOOKS
    })
}

/// Called right after that. Its hooks are laid out like the others, and are called only if gputap attaches.
#[unsafe(no_mangle)]
extern "C" fn rocprofiler_configure_attach() -> *const Hooks {
    static HOOKS: Hooks = Hooks { size: size_of::<Hooks>(), start: Some(attach), end: Some(detach), data: 0 };
    &HOOKS
}

extern "C" fn initialize() -> i32 {
    crate::guard(|| {
        let session = session::existing()?;
        let mut outlet = Outlet::for_bursts(session);
        let tool = Tool::new(&session.settings, &mut outlet).map_err(|cause| tell(session, &cause)).ok()?;
        let tool: &Tool = Box::leak(Box::new(tool));
        TOOL.store(std::ptr::from_ref(tool).cast_mut(), Release);
        // SAFETY: the handler is never unloaded. It runs before the SDK's own, which takes the SDK apart.
        unsafe { libc::atexit(stop_the_timer) };
        tool.receive(session).map_err(|cause| tell(session, &cause)).ok()
    });
    0
}

extern "C" fn attach() -> i32 {
    crate::guard(|| {
        let (tool, session) = (tool()?, attaching()?);
        let is_new = tool.visit().is_none_or(|visit| !std::ptr::eq(visit.session, session));
        is_new.then(|| tool.receive(session).map_err(|cause| tell(session, &cause)))
    });
    0
}

/// The SDK has stopped our context, and waited for the GPU.
extern "C" fn detach() {
    visiting(|tool, visit| {
        tool.flush();
        tool.visit.store(null_mut(), Release);
        visit.session.segment.set_exited();
    });
}

extern "C" fn stop_the_timer() {
    crate::guard(|| tool().map(|tool| *lock(&tool.running) = false));
}

extern "C" fn finalize() {
    stop_the_timer();
    detach();
}

/// What a visit cannot change.
fn services(it: &Settings) -> impl PartialEq {
    let kinds = [it.kernels, it.copies, it.allocations, it.api, it.hsa, it.pc_sampling, it.att];
    (kinds, &it.counters, &it.pc_method, it.pc_interval, [it.att_cu, it.att_engines, it.att_simds, it.att_bytes])
}

impl Tool {
    /// Tracing is a must. What reads the hardware is left out with a word if it fails.
    fn new(settings: &'static Settings, outlet: &mut Outlet) -> Result<Self, String> {
        let (sdk, mut context) = (Sdk::loaded()?, 0);
        // SAFETY: it writes a handle.
        sdk.check("to make a context", unsafe { (sdk.create_context)(&mut context) })?;
        let (gpus, running) = (Gpu::all(&sdk)?, Mutex::new(true));
        let (buffers, functions, code, configs, spans, visit) = Default::default();
        let mut tool = Self { sdk, settings, gpus, context, buffers, functions, code, configs, spans, visit, running };
        markers::configure(&tool)?;
        if settings.gpu {
            code::configure(&tool)?;
            calls::configure(&mut tool)?;
            delivery::configure(&mut tool)?;
        }
        let optional: [(bool, &str, fn(&mut Self) -> Result<(), String>); 4] = [
            (!settings.counters.is_empty(), "counters are not read", counters::configure),
            (settings.pc_sampling, "the program counter is not sampled", sampler::configure),
            (settings.att, "threads are not traced", thread_trace::configure),
            (settings.timer_counters, "nothing is sampled on a timer", |_| Err(NO_TIMER.into())),
        ];
        for (_, what, configure) in optional.into_iter().filter(|service| service.0) {
            configure(&mut tool).unwrap_or_else(|cause| outlet.lost(&format!("{what}: {cause}"), 1));
        }
        Ok(tool)
    }

    /// Has the SDK call back for these operations of a kind, or with none for all.
    fn follow(&self, kind: u32, operations: &[u32], callback: OnEvent) -> Result<(), String> {
        let first = operations.first().map_or(null(), std::ptr::from_ref);
        // SAFETY: it copies the operations, and the callback is never unloaded.
        let status = unsafe { (self.sdk.follow)(self.context, kind, first, operations.len(), callback, 0) };
        self.sdk.check("to follow calls", status)
    }

    /// A buffer whose records are those of `device`, where they do not say.
    fn add_buffer(&mut self, device: u32) -> Result<u64, String> {
        let (mut buffer, watermark, deliver) = (0, BUFFER_BYTES / 8 * 7, delivery::on_buffer);
        // SAFETY: the callback is never unloaded.
        let status = unsafe {
            (self.sdk.create_buffer)(self.context, BUFFER_BYTES, watermark, LOSSLESS, deliver, device as _, &mut buffer)
        };
        self.sdk.check("to make a buffer", status)?;
        self.buffers.push(buffer);
        Ok(buffer)
    }

    fn visit(&self) -> Option<&'static Visit> {
        // SAFETY: the pointer is null or a leaked box.
        unsafe { self.visit.load(Acquire).as_ref() }.filter(|visit| !visit.session.segment.is_closed())
    }

    fn gpu(&self, agent: u64) -> Option<&Gpu> {
        self.gpus.iter().find(|gpu| gpu.agent == agent)
    }

    fn receive(&'static self, session: &'static Session) -> Result<(), String> {
        let mut delivery = Delivery::new(session);
        self.gpus.iter().for_each(|gpu| gpu.announce(&mut delivery.outlet));
        if services(self.settings) != services(&session.settings) {
            delivery.outlet.notice(OTHER_SERVICES);
        }
        lock(&self.code).send_kept(self.settings, session);
        // A thread trace is large, so by default only each kernel's first launch gets one.
        let selector = Selector::new(&session.settings, (1, if self.settings.att { 1 } else { u64::MAX }));
        let visit: &Visit =
            Box::leak(Box::new(Visit { session, delivery: delivery.into(), selector: selector.into() }));
        self.visit.store(std::ptr::from_ref(visit).cast_mut(), Release);
        // SAFETY: the context is ours.
        self.sdk.check("to start", unsafe { (self.sdk.start_context)(self.context) })?;
        crate::spawn_without_signals(move || self.flush_on_a_timer(visit))
    }

    /// Never from a buffer's callback, whose end it waits for.
    fn flush(&self) {
        // SAFETY: the buffers are ours.
        self.buffers.iter().for_each(|&buffer| _ = unsafe { (self.sdk.flush)(buffer) });
    }

    /// By itself, the SDK delivers only at the watermark.
    fn flush_on_a_timer(&self, visit: &Visit) {
        let (session, period) = (visit.session, Duration::from_millis(visit.session.settings.flush_ms));
        let is_current = || std::ptr::eq(self.visit.load(Acquire), visit);
        while is_current() {
            let start = Instant::now();
            while start.elapsed() < period && is_current() {
                std::thread::sleep(period.min(GLANCE));
            }
            session.check_reader();
            let running = lock(&self.running);
            if !*running || !is_current() {
                return;
            }
            if session.segment.is_closed() {
                // SAFETY: the context is ours. An attached one is for the SDK to stop.
                (!session.settings.attached).then(|| unsafe { (self.sdk.stop_context)(self.context) });
                return;
            }
            self.flush();
        }
    }
}

impl Visit {
    /// Counts a launch of this kernel, and says whether it gets counters or a thread trace.
    fn wants(&self, tool: &Tool, kernel: u64) -> bool {
        self.session.segment.resumes().load(Relaxed) != 0
            && lock(&self.selector).wants(lock(&tool.code).kernel(kernel).name())
    }

    /// For one burst of records.
    fn delivery(&self) -> MutexGuard<'_, Delivery> {
        let mut delivery = lock(&self.delivery);
        delivery.outlet.start_burst();
        delivery
    }
}
