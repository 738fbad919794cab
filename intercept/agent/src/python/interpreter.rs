//! Running Python in the job. A launch is no safe place for that, so the interpreter is asked to call back between
//! two instructions of its main thread.
//!
//! No function here that calls Python holds a value with a destructor or catches a panic, since an interpreter that
//! shuts down ends the threads that wait for its lock by unwinding them.

use std::ffi::{CStr, c_int, c_void};
use std::ptr::{null, null_mut};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::{Duration, Instant};

use super::abi::{Api, FILE_INPUT, Object};
use super::native;
use crate::session::{self, Session};
use crate::sys::sleep_briefly;

/// How long a thread of the job waits for the package to be loaded by ours. It may hold a lock that ours needs.
const LOAD_TIMEOUT: Duration = Duration::from_secs(2);
/// How long a launch waits for its modules to be named. The thread that has the lock may be waiting for that launch.
const NAMING_TIMEOUT: Duration = Duration::from_millis(20);

type Entry = unsafe extern "C-unwind" fn(*mut c_void) -> *mut c_void;

macro_rules! source {
    ($($path:tt)*) => {
        match CStr::from_bytes_with_nul(concat!(include_str!($($path)*), "\0").as_bytes()) {
            Ok(source) => source,
            Err(_) => panic!("Python source holds no zero byte"),
        }
    };
}

const LOADER: &CStr = source!("loader.py");
/// The modules of the package `_gputap`. Each comes after those that it imports.
const MODULES: &[(&CStr, &CStr)] = &[
    (c"hooks", source!("_gputap/hooks.py")),
    (c"activities", source!("_gputap/activities.py")),
    (c"allocator", source!("_gputap/allocator.py")),
    (c"optimizers", source!("_gputap/optimizers.py")),
    (c"updates", source!("_gputap/updates.py")),
    (c"training", source!("_gputap/training.py")),
    (c"pytorch", source!("_gputap/pytorch.py")),
    (c"generation", source!("_gputap/generation.py")),
    (c"serving", source!("_gputap/serving.py")),
    (c"xla", source!("_gputap/xla.py")),
    (c"ranks", source!("_gputap/ranks.py")),
    (c"call_sites", source!("_gputap/call_sites.py")),
    (c"main", source!("_gputap/main.py")),
];

/// Has the package loaded and started soon. Returns false if the interpreter is not ready to be asked.
pub(super) fn request_start(api: &Api, session: &'static Session, is_main_thread: bool) -> bool {
    let argument = std::ptr::from_ref(session).cast_mut().cast();
    // SAFETY: these need no lock, the callbacks are never unloaded, and a session is never freed.
    unsafe {
        if (api.is_initialized)() == 0 {
            return false;
        }
        if is_main_thread {
            return (api.add_pending_call)(start_on_main_thread, argument) == 0;
        }
    }
    run_on_own_thread(api, session, start_on_own_thread)
}

/// The main thread may be waiting for the calling one, and run no Python for as long as the job lasts.
fn run_on_own_thread(api: &Api, session: &'static Session, entry: Entry) -> bool {
    let argument = std::ptr::from_ref(session).cast_mut().cast();
    session.python.is_loading.store(true, Relaxed);
    let was_pending = session.python.is_wait_pending.swap(true, Relaxed);
    // SAFETY: it needs no lock, the callback is never unloaded, and a session is never freed.
    let is_pending = was_pending || unsafe { (api.add_pending_call)(wait_for_start, argument) } == 0;
    if !is_pending {
        session.python.is_wait_pending.store(false, Relaxed);
    }
    // SAFETY: as above.
    let has_started = is_pending && unsafe { spawn(entry, argument) };
    if !has_started {
        session.python.is_loading.store(false, Relaxed);
    }
    has_started
}

/// Has the modules that are running named, whatever the main thread does. The calling thread waits a little for that,
/// since it might else have left its modules by then.
pub(super) fn request_names_on_own_thread(api: &Api, session: &'static Session) {
    // SAFETY: these need no lock.
    let (is_running, has_lock) = unsafe { ((api.is_initialized)() != 0, (api.has_lock)() != 0) };
    if is_running && run_on_own_thread(api, session, name_modules_on_own_thread) && !has_lock {
        wait_for_own_thread(session, NAMING_TIMEOUT);
    }
}

/// Returns false if the package is still being loaded, and the calling thread has the lock that the loader needs.
pub(super) fn wait_for_loader(api: &Api, session: &Session) -> bool {
    // SAFETY: these need no lock.
    if unsafe { (api.is_initialized)() != 0 && (api.has_lock)() != 0 } {
        return !session.python.is_loading.load(Acquire);
    }
    wait_for_own_thread(session, LOAD_TIMEOUT);
    true
}

fn wait_for_own_thread(session: &Session, timeout: Duration) {
    let start = Instant::now();
    while session.python.is_loading.load(Acquire) && start.elapsed() < timeout {
        sleep_briefly();
    }
}

/// Has `hooks.poll` called soon. Returns false if the interpreter cannot take the request now.
pub(super) fn request_poll(api: &Api, session: &'static Session) -> bool {
    // SAFETY: as above.
    unsafe {
        (api.is_initialized)() != 0 && (api.add_pending_call)(poll, std::ptr::from_ref(session).cast_mut().cast()) == 0
    }
}

/// The session that a callback was requested for, unless the process has forked or been attached to again since.
fn still_current(argument: *mut c_void) -> Option<(&'static Session, &'static Api)> {
    let session = session::existing().filter(|&session| std::ptr::addr_eq(session, argument))?;
    Some((session, super::api()?))
}

unsafe extern "C-unwind" fn start_on_main_thread(argument: *mut c_void) -> c_int {
    let Some((_, api)) = still_current(argument) else { return 0 };
    // SAFETY: a pending call has the interpreter's lock.
    unsafe {
        // This can be in the middle of a function that torch.compile runs, which must not try to compile ours.
        let compiler = (api.dict_item)((api.modules)(), c"torch._C._dynamo.eval_frame".as_ptr());
        let mut callback = null_mut();
        if !compiler.is_null() {
            callback = (api.call_method)(compiler, c"set_eval_frame".as_ptr(), c"(z)".as_ptr(), null::<u8>());
            (api.clear_error)();
        }
        let result = run_loader(api);
        if !callback.is_null() && !result.is_null() {
            (api.release)((api.call_method)(compiler, c"set_eval_frame".as_ptr(), c"(N)".as_ptr(), callback));
            (api.clear_error)();
        }
        status_of(api, result)
    }
}

/// Our Python catches its own errors. What it lets through, such as a `KeyboardInterrupt`, is the job's.
unsafe fn status_of(api: &Api, result: Object) -> c_int {
    // SAFETY: the caller has the interpreter's lock. The function takes null too.
    unsafe { (api.release)(result) };
    if result.is_null() { -1 } else { 0 }
}

/// Keeps the main thread from running ahead of the hooks, and from shutting the interpreter down under the loader.
unsafe extern "C-unwind" fn wait_for_start(argument: *mut c_void) -> c_int {
    let Some((session, api)) = still_current(argument) else { return 0 };
    session.python.is_wait_pending.store(false, Relaxed);
    // SAFETY: a pending call has the interpreter's lock, and takes it back.
    unsafe {
        let thread = (api.save_thread)();
        wait_for_own_thread(session, LOAD_TIMEOUT);
        (api.restore_thread)(thread);
    }
    0
}

/// A thread of `std`'s would catch the unwinding, and abort the job.
unsafe fn spawn(entry: Entry, argument: *mut c_void) -> bool {
    // SAFETY: the two kinds of function are called alike. The sets are plain data, and this thread gets its mask back.
    unsafe {
        let entry = std::mem::transmute::<Entry, extern "C" fn(*mut c_void) -> *mut c_void>(entry);
        let mut all_signals = std::mem::zeroed();
        let mut mask = std::mem::zeroed();
        let mut thread = std::mem::zeroed();
        libc::sigfillset(&mut all_signals);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all_signals, &mut mask);
        let has_started = libc::pthread_create(&mut thread, null(), entry, argument) == 0;
        libc::pthread_sigmask(libc::SIG_SETMASK, &mask, null_mut());
        has_started && libc::pthread_detach(thread) == 0
    }
}

unsafe extern "C-unwind" fn start_on_own_thread(argument: *mut c_void) -> *mut c_void {
    // SAFETY: the body gets the interpreter's lock.
    with_lock(argument, |api| unsafe { run_loader(api) })
}

unsafe extern "C-unwind" fn name_modules_on_own_thread(argument: *mut c_void) -> *mut c_void {
    // SAFETY: the body gets the interpreter's lock.
    with_lock(argument, |api| unsafe {
        let module = (api.dict_item)((api.modules)(), c"_gputap.call_sites".as_ptr());
        if module.is_null() { module } else { (api.call_method)(module, c"name_running_modules".as_ptr(), null()) }
    })
}

fn with_lock(argument: *mut c_void, body: fn(&Api) -> Object) -> *mut c_void {
    if let Some((session, api)) = still_current(argument) {
        // SAFETY: the interpreter is running, and `wait_for_start` holds its shutdown off.
        unsafe {
            if (api.is_initialized)() != 0 {
                let state = (api.take_lock)();
                (api.release)(body(api));
                (api.clear_error)();
                (api.release_lock)(state);
            }
        }
        session.python.is_loading.store(false, Release);
    }
    null_mut()
}

unsafe extern "C-unwind" fn poll(argument: *mut c_void) -> c_int {
    let Some((_, api)) = still_current(argument) else { return 0 };
    // SAFETY: a pending call has the interpreter's lock.
    unsafe {
        let hooks = (api.dict_item)((api.modules)(), c"_gputap.hooks".as_ptr());
        if hooks.is_null() || (api.is_initialized)() == 0 {
            return 0;
        }
        status_of(api, (api.call_method)(hooks, c"poll".as_ptr(), null()))
    }
}

/// Runs `loader.py`. Returns null, with Python's error set, if that raised.
///
/// # Safety
/// The caller has the interpreter's lock.
unsafe fn run_loader(api: &Api) -> Object {
    // SAFETY: each format fits its arguments. `N` hands a reference over, and makes the call fail if that is null.
    unsafe {
        let sources = (api.build_value)(c"[]".as_ptr());
        for (name, source) in MODULES {
            let added =
                (api.call_method)(sources, c"append".as_ptr(), c"((ss))".as_ptr(), name.as_ptr(), source.as_ptr());
            (api.release)(added);
        }
        let functions = (api.build_value)(c"{}".as_ptr());
        for definition in native::FUNCTIONS {
            let function = (api.new_function)(definition, null_mut(), null_mut());
            let added =
                (api.call_method)(functions, c"setdefault".as_ptr(), c"(sN)".as_ptr(), definition.name, function);
            (api.release)(added);
        }
        let globals = (api.build_value)(
            c"{sOsNsN}".as_ptr(),
            c"__builtins__".as_ptr(),
            (api.builtins)(),
            c"SOURCES".as_ptr(),
            sources,
            c"FUNCTIONS".as_ptr(),
            functions,
        );
        if globals.is_null() {
            return null_mut();
        }
        let code = (api.compile)(LOADER.as_ptr(), c"<gputap>/loader.py".as_ptr(), FILE_INPUT);
        let result = if code.is_null() { null_mut() } else { (api.evaluate)(code, globals, globals) };
        (api.release)(code);
        (api.release)(globals);
        result
    }
}
