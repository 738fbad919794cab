//! Ranges from `libroctx64`, which PyTorch's wheels link, and which reports to roctracer and not to the SDK.

use std::ffi::{CStr, c_char, c_int};

use gputap_ring::record::Kind;

use super::markers::{end_span, start_span};
use crate::interpose::{self, Redirect};
use crate::library::Library;
use crate::name::Name;
use crate::sys::AtomicFn;
use crate::thread;

type Mark = unsafe extern "C" fn(*const c_char);
type Push = unsafe extern "C" fn(*const c_char) -> c_int;
type Pop = unsafe extern "C" fn() -> c_int;
type Start = unsafe extern "C" fn(*const c_char) -> u64;
type Stop = unsafe extern "C" fn(u64);

static MARK: AtomicFn<Mark> = AtomicFn::none();
static PUSH: AtomicFn<Push> = AtomicFn::none();
static POP: AtomicFn<Pop> = AtomicFn::none();
static START: AtomicFn<Start> = AtomicFn::none();
static STOP: AtomicFn<Stop> = AtomicFn::none();

/// Keeps this library's ids of spans apart from those of the SDK's ROCTx.
const SPAN_TAG: u64 = 1 << 63;

/// # Safety
/// `F` is the function's type, and `replacement` the address of a function of that type.
unsafe fn hook<F: Copy>(
    library: Library,
    name: &CStr,
    place: &AtomicFn<F>,
    replacement: *const (),
) -> Option<Redirect> {
    // SAFETY: the caller's promise.
    place.set(unsafe { library.function(name) });
    Some(Redirect { original: library.address_of(name)?, replacement: replacement as usize })
}

pub(super) fn install_hooks() {
    let Some(roctx) = Library::loaded("libroctx64") else { return };
    // SAFETY: these are the functions' types in roctx.h, and neither library is ever unloaded.
    unsafe {
        let hooks = [
            hook(roctx, c"roctxMarkA", &MARK, mark as *const ()),
            hook(roctx, c"roctxRangePushA", &PUSH, push as *const ()),
            hook(roctx, c"roctxRangePop", &POP, pop as *const ()),
            hook(roctx, c"roctxRangeStartA", &START, start as *const ()),
            hook(roctx, c"roctxRangeStop", &STOP, stop as *const ()),
        ];
        interpose::redirect(&Vec::from_iter(hooks.into_iter().flatten()));
    }
}

unsafe extern "C" fn mark(text: *const c_char) {
    // SAFETY: these are the job's own arguments.
    unsafe {
        thread::with(Some(Kind::Range), |thread| thread.mark(Name::default(), Name::from_c(text)));
        MARK.get().into_iter().for_each(|original| original(text));
    }
}

unsafe extern "C" fn push(text: *const c_char) -> c_int {
    // SAFETY: these are the job's own arguments.
    unsafe {
        thread::with(Some(Kind::Range), |thread| thread.push(Name::default(), Name::from_c(text)));
        PUSH.get().map_or(0, |original| original(text))
    }
}

unsafe extern "C" fn pop() -> c_int {
    thread::with(None, |thread| thread.pop(Name::default()));
    // SAFETY: this is the job's own call.
    POP.get().map_or(0, |original| unsafe { original() })
}

unsafe extern "C" fn start(text: *const c_char) -> u64 {
    // SAFETY: these are the job's own arguments.
    unsafe {
        let id = START.get().map_or(0, |original| original(text));
        thread::with(Some(Kind::SpanStart), |thread| start_span(thread, id | SPAN_TAG, Name::from_c(text)));
        id
    }
}

unsafe extern "C" fn stop(id: u64) {
    thread::with(Some(Kind::SpanEnd), |thread| end_span(thread, id | SPAN_TAG));
    // SAFETY: this is the job's own call.
    STOP.get().into_iter().for_each(|original| unsafe { original(id) });
}
