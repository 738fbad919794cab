//! The functions by which rocprofiler-sdk starts the tool, attaches it and ends it.

use std::ffi::{c_char, c_int, c_void};
use std::ptr::{null, null_mut};

use gputap_ring::{ATTACH_VARIABLE, Settings};

use super::abi::*;
use super::tool::{self, Tool, report_failure};
use super::{calls, code, counters, guest, markers, older_roctx, records, sampler, thread_trace};
use crate::emitter::report_loss;
use crate::guard::guard;
use crate::session::{self, Session};

const NO_TIMER: &str =
    "nothing is sampled on a timer: counters on a timer are NVIDIA's. On AMD GPUs, use --pmc or --pc-sampling";

/// The session of a gputap that is attaching. The SDK has put its settings into the environment.
fn attaching_session() -> Option<&'static Session> {
    let settings = Settings::decode(&std::env::var(ATTACH_VARIABLE).ok()?)?;
    match session::existing() {
        Some(session) if session.settings == settings => Some(session),
        _ => session::replace(settings),
    }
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
    guard(|| {
        let Some(session) = attaching_session().or_else(session::get) else { return null() };
        let major = version / 10_000;
        if major != MAJOR {
            let minor = version / 100 % 100;
            let cause = format!("this is rocprofiler-sdk {major}.{minor}, and gputap knows {MAJOR}.x, as of ROCm 7.0");
            report_failure(session, &cause);
            return null();
        }
        // SAFETY: the caller's promise.
        unsafe { (*client).name = c"gputap".as_ptr() };
        &HOOKS
    })
}

/// Called right after `rocprofiler_configure`. The SDK calls these hooks only if gputap attaches.
#[unsafe(no_mangle)]
extern "C" fn rocprofiler_configure_attach() -> *const Hooks {
    static HOOKS: Hooks = Hooks { size: size_of::<Hooks>(), start: Some(attach), end: Some(detach), data: 0 };
    &HOOKS
}

/// Tracing must work. A service that reads the hardware is left out if it fails, and the user is told why.
fn configure_services(session: &'static Session) -> Result<Tool, String> {
    let settings = &session.settings;
    let mut tool = Tool::new(settings)?;
    markers::configure(&tool)?;
    if settings.gpu {
        code::configure(&tool)?;
        calls::configure(&mut tool)?;
        records::configure(&mut tool)?;
    }
    let report = |missing: &str, outcome: Result<(), String>| {
        if let Err(cause) = outcome {
            report_loss(session, &format!("{missing}: {cause}"), 1);
        }
    };
    if !settings.extra_counters.is_empty() {
        report("the extra counters are not known", counters::load_definitions(&tool.sdk, &settings.extra_counters));
    }
    if !settings.counters.is_empty() {
        report("counters are not read", counters::configure(&tool));
    }
    if settings.pc_sampling {
        report("the program counter is not sampled", sampler::configure(&mut tool));
    }
    if settings.att {
        report("threads are not traced", thread_trace::configure(&tool));
    }
    if settings.timer_counters {
        report_loss(session, NO_TIMER, 1);
    }
    Ok(tool)
}

extern "C" fn initialize() -> i32 {
    unsafe extern "C" {
        fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
    }
    guard(|| {
        let session = session::existing()?;
        let tool = configure_services(session).map_err(|cause| report_failure(session, &cause)).ok()?;
        // SAFETY: the handler is never unloaded. It runs before the SDK's own, which takes the SDK apart.
        unsafe { on_exit(before_the_sdk_ends, null_mut()) };
        guest::install_hooks();
        older_roctx::install_hooks();
        tool.install(session)
    });
    0
}

extern "C" fn attach() -> i32 {
    guard(|| {
        let (Some(tool), Some(session)) = (tool::current(), attaching_session()) else { return };
        let is_new = tool.recording().is_none_or(|recording| !std::ptr::eq(recording.session, session));
        if is_new && let Err(cause) = tool.start_recording(session) {
            report_failure(session, &cause);
        }
    });
    0
}

/// The SDK has stopped our contexts, and waited for the GPU.
extern "C" fn detach() {
    tool::with_recording(Tool::end_recording);
}

extern "C" fn before_the_sdk_ends(status: c_int, _: *mut c_void) {
    guard(|| tool::current().map(Tool::mark_sdk_ending));
    if tool::would_hang_at_exit() {
        detach();
        // SAFETY: this is the rest of `exit`, less the handlers from before the SDK started.
        unsafe {
            libc::fflush(null_mut());
            libc::_exit(status);
        }
    }
}

extern "C" fn finalize() {
    guard(|| tool::current().map(Tool::mark_sdk_ending));
    detach();
}
