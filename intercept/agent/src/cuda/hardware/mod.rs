//! What reads the GPU's own counters: for each dispatch, on a timer, and by sampling the program counter.
//!
//! If one of the three fails, it is turned off, the user is told why, and tracing goes on.

pub(crate) mod abi;
mod counters;
mod metrics;
mod profiler;
mod sampler;
mod services;
mod timer;

use std::cell::Cell;
use std::collections::HashSet;
use std::mem::ManuallyDrop;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard};

use gputap_ring::Attachment;

use super::abi::{CallbackData, SUCCESS};
use super::correlation::widen_correlation;
use super::function::Role;
use super::library::Cupti;
use crate::emitter::report_loss;
use crate::name::Name;
use crate::session::Session;
use crate::sys::lock;
use abi::{CONTEXT_CREATED, CONTEXT_ENDING, Crc, MODULE_LOADED, Resource};
pub(crate) use metrics::available;
use profiler::Profiler;
use services::Services;

/// With more modules than this, some may be sent again.
const MAX_MODULES: usize = 1 << 16;

/// Passes CUPTI's callbacks on to the [`Services`], one thread at a time.
pub(super) struct Hardware {
    profiler: &'static Profiler,
    session: &'static Session,
    services: Mutex<Services>,
    /// The context of the last launch, which the services are known to have.
    last_context: AtomicUsize,
    sent_modules: Mutex<HashSet<u64>>,
}

/// The lock on the services.
struct Locked(MutexGuard<'static, Services>);

impl Drop for Locked {
    fn drop(&mut self) {
        HOLDS_LOCK.set(false);
    }
}

/// A launch keeps the lock from its start to its end, since counters are matched to launches by their order.
struct OpenLaunch {
    correlation: u32,
    locked: ManuallyDrop<Locked>,
}

// These have no destructors, so they work in exit handlers.
thread_local! {
    /// While this is set, any callback on the thread comes from the services' own calls of CUPTI.
    static HOLDS_LOCK: Cell<bool> = const { Cell::new(false) };
    static OPEN_LAUNCH: Cell<Option<OpenLaunch>> = const { Cell::new(None) };
}

impl Hardware {
    /// `None` if the user has asked for none of this, or it cannot be had.
    pub(super) fn new(cupti: &'static Cupti, session: &'static Session) -> Option<&'static Self> {
        let settings = &session.settings;
        if settings.counters.is_empty() && !settings.pc_sampling && !settings.timer_counters {
            return None;
        }
        let profiler = Profiler::load(cupti)
            .inspect_err(|cause| report_loss(session, &format!("there are no counters or PC samples: {cause}"), 1))
            .ok()?;
        Some(Box::leak(Box::new(Self {
            profiler,
            session,
            services: Mutex::new(Services::new(profiler, session)),
            last_context: AtomicUsize::new(0),
            sent_modules: Mutex::default(),
        })))
    }

    pub(super) fn resource_callbacks(&self) -> &'static [u32] {
        if self.session.settings.pc_sampling {
            &[CONTEXT_CREATED, CONTEXT_ENDING, MODULE_LOADED]
        } else {
            &[CONTEXT_CREATED, CONTEXT_ENDING]
        }
    }

    /// `None` if this thread has the lock already, or the services have been finished.
    fn lock_services(&'static self) -> Option<Locked> {
        if HOLDS_LOCK.replace(true) {
            return None;
        }
        let mut locked = Locked(lock(&self.services));
        locked.0.emitter.start_burst();
        (!locked.0.is_finished).then_some(locked)
    }

    /// # Safety
    /// CUPTI has just called back with these arguments.
    #[cold]
    #[inline(never)]
    pub(super) unsafe fn on_resource(&'static self, id: u32, resource: &Resource) {
        if id == MODULE_LOADED {
            // SAFETY: CUPTI's contract.
            unsafe {
                if let Some(module) = resource.module.as_ref().filter(|module| !module.cubin.is_null()) {
                    self.send_module(std::slice::from_raw_parts(module.cubin, module.bytes));
                }
            }
        } else if let Some(Locked(services)) = &mut self.lock_services() {
            if id == CONTEXT_CREATED {
                services.add_context(resource.context);
            } else {
                services.remove_context(resource.context);
                self.last_context.store(0, Relaxed);
            }
        }
    }

    /// This thread may hold CUPTI's locks, so this takes no lock that is held around a call of CUPTI.
    fn send_module(&self, cubin: &[u8]) {
        let mut crc = Crc { size: size_of::<Crc>(), bytes: cubin.len(), cubin: cubin.as_ptr(), crc: 0 };
        // SAFETY: the cubin has this size.
        if unsafe { (self.profiler.crc_of)(&mut crc) } != SUCCESS {
            return;
        }
        let mut sent = lock(&self.sent_modules);
        if sent.len() == MAX_MODULES {
            sent.clear();
        }
        if sent.insert(crc.crc) && !self.session.send_attachment(Attachment::Code(crc.crc), cubin) {
            report_loss(self.session, "cubins could not be handed over, so their samples have no lines", 1);
        }
    }

    /// # Safety
    /// CUPTI has just called back with this, at the start of a function of the driver.
    #[cold]
    #[inline(never)]
    pub(super) unsafe fn before_call(&'static self, call: &CallbackData) {
        if self.session.settings.counters.is_empty() && self.last_context.load(Relaxed) == call.context {
            return;
        }
        // SAFETY: the name is a static string.
        let function = unsafe { Name::from_c(call.function) }.bytes;
        let role = Role::of(function);
        let is_kernel = role == Role::Launch && function.starts_with(b"cuLaunch");
        let is_graph = role == Role::Launch && function.starts_with(b"cuGraph");
        if !(is_kernel || is_graph || role == Role::BeginCapture) {
            return;
        }
        let Some(mut locked) = self.lock_services() else { return };
        let Some(index) = locked.0.add_context(call.context) else { return };
        self.last_context.store(call.context, Relaxed);
        // SAFETY: the launch of a kernel has its symbol.
        let symbol = is_kernel.then(|| unsafe { Name::from_c(call.symbol) });
        if locked.0.prepare_counters(index, symbol) {
            OPEN_LAUNCH.set(Some(OpenLaunch { correlation: call.correlation, locked: ManuallyDrop::new(locked) }));
        }
    }

    /// # Safety
    /// CUPTI has just called back with this, at the end of a function of the driver.
    #[cold]
    #[inline(never)]
    pub(super) unsafe fn after_call(&'static self, call: &CallbackData) {
        if self.session.settings.counters.is_empty() {
            return;
        }
        // SAFETY: the name is a static string.
        let role = Role::of(unsafe { Name::from_c(call.function) }.bytes);
        let mut open = OPEN_LAUNCH.take();
        let ended = open.take_if(|launch| launch.correlation == call.correlation);
        OPEN_LAUNCH.set(open);
        if let Some(launch) = ended {
            let Locked(services) = &mut ManuallyDrop::into_inner(launch.locked);
            // SAFETY: the result of a launch is a 32-bit status.
            if unsafe { call.result.as_ref() } == Some(&SUCCESS) {
                services.open_captures += u32::from(role == Role::BeginCapture);
                services.count_launch(call.context, widen_correlation(call.correlation));
            }
        } else if role == Role::EndCapture
            && let Some(Locked(services)) = &mut self.lock_services()
        {
            services.open_captures = services.open_captures.saturating_sub(1);
        }
    }

    /// Reads the samples that are due. The interceptor's own thread calls this often.
    pub(super) fn poll(&'static self) {
        let settings = &self.session.settings;
        if (settings.pc_sampling || settings.timer_counters)
            && let Some(Locked(services)) = &mut self.lock_services()
        {
            services.read_due_samples();
        }
    }

    /// Hands over the rest, and leaves the GPU's counters to other tools.
    pub(super) fn finish(&'static self) {
        if let Some(Locked(services)) = &mut self.lock_services() {
            services.finish();
        }
    }

    /// Undoes [`Self::finish`]. Each context is set up again at its next launch.
    pub(super) fn restart(&self) {
        self.last_context.store(0, Relaxed);
        lock(&self.services).is_finished = false;
    }
}
