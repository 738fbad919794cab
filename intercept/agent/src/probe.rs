//! What gputap asks the interceptor outside any job: for `doctor`, and for the names of counters.

use std::ffi::{CStr, CString, c_char, c_void};

use crate::cuda;

/// Takes what was looked for, whether it was found, and a line about it.
type Report = extern "C" fn(*mut c_void, *const c_char, bool, *const c_char);

fn tell(context: *mut c_void, report: Report, subject: &str, outcome: &Result<String, String>) {
    let (Ok(text) | Err(text)) = outcome;
    let [subject, text] = [subject, text].map(|text| CString::new(text).unwrap_or_default());
    report(context, subject.as_ptr(), outcome.is_ok(), text.as_ptr());
}

/// Reports each vendor's libraries as a job would find them, without starting any.
#[unsafe(no_mangle)]
extern "C" fn gputap_probe(_: *const c_char, context: *mut c_void, report: Report) {
    crate::guard(|| cuda::findings().iter().for_each(|(subject, outcome)| tell(context, report, subject, outcome)));
}

fn tell_counters(context: *mut c_void, report: Report, all: Result<Vec<(String, String)>, String>) {
    match all {
        Ok(all) => all.into_iter().for_each(|(name, about)| tell(context, report, &name, &Ok(about))),
        Err(cause) => tell(context, report, "", &Err(cause)),
    }
}

/// Reports the first NVIDIA GPU's counters, or why they cannot be listed. Those that are like one of `wanted`, which
/// are parted by spaces, come in all their forms. It starts the driver.
#[unsafe(no_mangle)]
unsafe extern "C" fn gputap_cuda_counters(wanted: *const c_char, context: *mut c_void, report: Report) {
    // SAFETY: gputap passes a C string.
    let wanted = unsafe { CStr::from_ptr(wanted) }.to_string_lossy();
    crate::guard(|| tell_counters(context, report, cuda::hardware::available(&wanted)));
}

/// Likewise for AMD, by the SDK at this path.
#[unsafe(no_mangle)]
unsafe extern "C" fn gputap_rocm_counters(sdk: *const c_char, context: *mut c_void, report: Report) {
    // SAFETY: gputap passes a C string.
    let sdk = unsafe { CStr::from_ptr(sdk) }.to_string_lossy();
    crate::guard(|| tell_counters(context, report, crate::rocm::available(&sdk)));
}
