//! Steps aside while a profiler of the job's own records with roctracer, as torch.profiler does up to PyTorch 2.11.
//!
//! roctracer loses events while rocprofiler-sdk traces the same queues. A profiler that uses the SDK itself needs no
//! help, since the SDK serves several tools at once.

use super::tool;
use crate::interpose::{self, Redirect};
use crate::library::Library;
use crate::sys::AtomicFn;

type Switch = unsafe extern "C" fn();

static ORIGINAL_START: AtomicFn<Switch> = AtomicFn::none();
static ORIGINAL_STOP: AtomicFn<Switch> = AtomicFn::none();

pub(super) fn install_hooks() {
    // PyTorch links roctracer, so it is loaded by the time that the job uses a GPU.
    let Some(roctracer) = Library::loaded("libroctracer64") else { return };
    let hooks = [(c"roctracer_start", &ORIGINAL_START, start as Switch), (c"roctracer_stop", &ORIGINAL_STOP, stop)];
    let mut redirects = Vec::new();
    for (symbol, place, replacement) in hooks {
        // SAFETY: this is the function's type in roctracer_ext.h.
        let Some(original) = (unsafe { roctracer.function::<Switch>(symbol) }) else { return };
        place.set(Some(original));
        redirects.push(Redirect { original: original as usize, replacement: replacement as usize });
    }
    // SAFETY: the replacements have the originals' type, and neither library is ever unloaded.
    unsafe { interpose::redirect(&redirects) };
}

extern "C" fn start() {
    tool::with_recording(|tool, recording| tool.set_stepped_aside(recording, true));
    if let Some(original) = ORIGINAL_START.get() {
        // SAFETY: this is the guest's own call.
        unsafe { original() };
    }
}

extern "C" fn stop() {
    if let Some(original) = ORIGINAL_STOP.get() {
        // SAFETY: this is the guest's own call.
        unsafe { original() };
    }
    tool::with_recording(|tool, recording| tool.set_stepped_aside(recording, false));
}
