//! The start of tracing: when the driver loads the interceptor, or when gputap attaches.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::library::Cupti;
use super::tracer::{self, Caller, Tracer};
use super::{calls, guest_hooks, rest, worker};
use crate::elf;
use crate::emitter::report_loss;
use crate::guard::guard;
use crate::session::{self, Session};

const SAMPLING_ON_OLD_CUPTI: &str = "sampling costs the job as much as full tracing here, which is about 2% of a step \
    that is bound by the GPU and 10% of one that is bound by launches. CUPTI before CUDA 13.0 Update 1 can deadlock when \
    tracing is switched off, so no budget can be kept. Only the samples are stored";

/// Called by the driver as CUDA starts. It always reports success, since the job must run either way.
#[unsafe(no_mangle)]
extern "C" fn InitializeInjection() -> i32 {
    static WAS_CALLED: AtomicBool = AtomicBool::new(false);
    guard(|| {
        if let Some(session) = session::get()
            && session.settings.gpu
            && !WAS_CALLED.swap(true, Relaxed)
        {
            start_or_report(session);
        }
    });
    1
}

/// Starts tracing, or else has the user told why not. Returns whether it has started.
pub(crate) fn start_or_report(session: &'static Session) -> bool {
    if session.settings.att {
        report_loss(session, "threads are not traced: that is AMD's. On NVIDIA, use --pc-sampling", 1);
    }
    let started = start(session);
    if let Err(cause) = &started {
        report_loss(session, &format!("GPU work is not recorded: {cause}"), 1);
    }
    started.is_ok()
}

fn start(session: &'static Session) -> Result<(), String> {
    let cupti = Cupti::load()?;
    if session.settings.attached
        && !guest_hooks::are_installed()
        && let Some(library) = unsubscribed_tool()
    {
        return Err(format!(
            "{library} may hold CUPTI's activity buffers, and would lose them. Start the job under `gputap run` instead"
        ));
    }
    if session.sampling.is_some() && !cupti.can_disable_kernels_safely() {
        report_loss(session, SAMPLING_ON_OLD_CUPTI, 0);
    }
    let tracer = Tracer::install(cupti, session, calls::on_call);
    if let Some(sampling) = &session.sampling {
        sampling.set_switch(rest::switch);
        tracer.follow_level();
    }
    if !session.control().is_release_requested() {
        tracer.start()?;
    }
    guest_hooks::install(cupti);
    register_exit_handler();
    worker::spawn(tracer).inspect_err(|_| tracer.stop(Duration::ZERO, Caller::Interceptor))
}

/// A loaded library that takes CUPTI's activity buffers without subscribing. CUPTI would not refuse gputap for its
/// sake, and cannot be asked for the callbacks that gputap's would replace.
fn unsubscribed_tool() -> Option<String> {
    let mut found = None;
    elf::for_each_object(|object| {
        if object.imports_function(c"cuptiActivityRegisterCallbacks")
            && !object.imports_function(c"cuptiSubscribe")
            && !object.imports_function(c"cuptiSubscribe_v2")
        {
            let path = if object.path.is_empty() { c"the program" } else { object.path };
            found = Some(path.to_string_lossy().into_owned());
        }
    });
    found
}

fn register_exit_handler() {
    extern "C" fn at_exit() {
        guard(|| tracer::current().map(Tracer::finish));
    }
    static IS_REGISTERED: AtomicBool = AtomicBool::new(false);
    if !IS_REGISTERED.swap(true, Relaxed) {
        // SAFETY: the handler is never unloaded. It runs before those that the driver has registered so far.
        unsafe { libc::atexit(at_exit) };
    }
}
