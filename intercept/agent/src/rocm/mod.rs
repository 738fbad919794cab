//! AMD GPUs, as a tool of rocprofiler-sdk: the functions by which the SDK starts and ends it.

pub(crate) mod abi;
mod calls;
mod code;
mod counters;
mod delivery;
mod gpus;
mod library;
mod markers;
mod rccl;
mod sampler;
mod thread_trace;
mod tool;

use std::ffi::{c_char, c_int, c_void};
use std::ptr::{null, null_mut};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr};

use gputap_ring::{ATTACH_VARIABLE, Settings};

use crate::outlet::Outlet;
use crate::session::{self, Session};
use abi::*;
pub(crate) use calls::OpenCalls;
pub(crate) use counters::available;
use tool::{Tool, Visit};

static TOOL: AtomicPtr<Tool> = AtomicPtr::new(null_mut());
/// In a forked child, the parent's, until the child uses a GPU.
static INHERITED: AtomicPtr<Tool> = AtomicPtr::new(null_mut());
/// Whether this is a forked child of a process that reads counters.
static EXIT_WOULD_HANG: AtomicBool = AtomicBool::new(false);

fn tool() -> Option<&'static Tool> {
    // SAFETY: the pointer is null or a leaked box.
    unsafe { TOOL.load(Acquire).as_ref() }
}

/// Runs the body of a callback, if a gputap is recording.
fn visiting<T: Default>(body: impl FnOnce(&'static Tool, &'static Visit) -> T) -> T {
    crate::guard(|| tool().and_then(|tool| Some(body(tool, tool.visit()?))).unwrap_or_default())
}

/// In a forked child. The parent's locks may be held for good.
pub(crate) fn forget() {
    if let Some(tool) = tool() {
        INHERITED.store(TOOL.swap(null_mut(), Relaxed), Relaxed);
        EXIT_WOULD_HANG.store(!tool.settings.counters.is_empty(), Relaxed);
    }
}

/// The tool, for a callback that shows that a GPU is in use. The SDK goes on in a forked child, and does not say so.
fn tool_in_use() -> Option<&'static Tool> {
    // SAFETY: the pointer is null or a leaked box.
    let inherited = || unsafe { INHERITED.swap(null_mut(), AcqRel).as_ref() };
    tool().or_else(|| install(inherited()?.afresh(), session::get()?))
}

fn install(tool: Tool, session: &'static Session) -> Option<&'static Tool> {
    let tool: &Tool = Box::leak(Box::new(tool));
    TOOL.store(std::ptr::from_ref(tool).cast_mut(), Release);
    tool.receive(session).map_err(|cause| tell(session, &cause)).ok().map(|()| tool)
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
    session.tell(&format!("AMD's GPUs and ROCTx are not recorded: {cause}"), 1);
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
        unsafe extern "C" {
            fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
        }
        // SAFETY: the handler is never unloaded. It runs before the SDK's own, which takes the SDK apart.
        unsafe { on_exit(before_the_sdk_ends, null_mut()) };
        install(tool, session)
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

/// The SDK has stopped our contexts, and waited for the GPU.
extern "C" fn detach() {
    visiting(|tool, visit| tool.dismiss(visit));
}

extern "C" fn before_the_sdk_ends(status: c_int, _: *mut c_void) {
    crate::guard(|| tool().map(Tool::stop_the_timer));
    if EXIT_WOULD_HANG.load(Relaxed) {
        // The SDK would wait for its thread of counters, which only the parent has.
        detach();
        // SAFETY: this is the rest of `exit`, less the handlers from before the SDK started.
        unsafe {
            libc::fflush(null_mut());
            libc::_exit(status);
        }
    }
}

extern "C" fn finalize() {
    crate::guard(|| tool().map(Tool::stop_the_timer));
    detach();
}
