//! The functions that we call in rocprofiler-sdk.

use std::ffi::{CStr, c_char, c_void};

use super::abi::*;
use crate::library::{Library, functions};
use crate::name::Name;

/// Gets what was asked about, an array, its length and the caller's pointer.
type Lister<T> = unsafe extern "C" fn(u64, *const T, usize, *mut c_void) -> u32;
pub(super) type OnEvent = unsafe extern "C" fn(Event, *mut u64, usize);
pub(super) type OnBuffer = unsafe extern "C" fn(u64, u64, *const *const Header, usize, usize, u64);
type OnStamp = unsafe extern "C" fn(u64, u64, u32, u32, u64, *mut u64, usize) -> i32;
type OnCount = unsafe extern "C" fn(Counted, *mut u64, *mut u64, usize);
type OnCounted = unsafe extern "C" fn(Counted, *const Count, usize, u64, usize);
type OnTrace = unsafe extern "C" fn(u64, u64, u64, u64, u64, u64, usize, *mut u64) -> u32;
type OnTraced = unsafe extern "C" fn(u64, u64, *const u8, usize, u64, u64);
type OnSamplings = unsafe extern "C" fn(*const Sampling, usize, *mut c_void) -> u32;
pub(super) type Configure = unsafe extern "C" fn(u32, *const c_char, u32, *mut Client) -> *const Hooks;

functions! {
    /// A loaded rocprofiler-sdk. Each function returns a `rocprofiler_status_t`.
    Sdk {
        force_configure = c"rocprofiler_force_configure"(Configure);
        timestamp = c"rocprofiler_get_timestamp"(*mut u64);
        agents = c"rocprofiler_query_available_agents"(u32, Lister<*const c_void>, usize, *mut c_void);
        create_context = c"rocprofiler_create_context"(*mut u64);
        start_context = c"rocprofiler_start_context"(u64);
        stop_context = c"rocprofiler_stop_context"(u64);
        create_buffer = c"rocprofiler_create_buffer"(u64, usize, usize, u32, OnBuffer, usize, *mut u64);
        flush = c"rocprofiler_flush_buffer"(u64);
        follow = c"rocprofiler_configure_callback_tracing_service"(u64, u32, *const u32, usize, OnEvent, usize);
        operation_name = c"rocprofiler_query_callback_tracing_kind_operation_name"(u32, u32, *mut *const c_char, *mut u64);
        trace = c"rocprofiler_configure_buffer_tracing_service"(u64, u32, *const u32, usize, u64);
        stamp = c"rocprofiler_configure_external_correlation_id_request_service"(u64, *const u32, usize, OnStamp, usize);
        counters = c"rocprofiler_iterate_agent_supported_counters"(u64, Lister<u64>, *mut c_void);
        define_counters = c"rocprofiler_load_counter_definition"(*const u8, usize, u32);
        counter_info = c"rocprofiler_query_counter_info"(u64, u32, *mut CounterInfo);
        counter_of = c"rocprofiler_query_record_counter_id"(u64, *mut u64);
        create_config = c"rocprofiler_create_counter_config"(u64, *const u64, usize, *mut u64);
        count = c"rocprofiler_configure_callback_dispatch_counting_service"(u64, OnCount, usize, OnCounted, usize);
        samplings = c"rocprofiler_query_pc_sampling_agent_configurations"(u64, OnSamplings, *mut c_void);
        sample = c"rocprofiler_configure_pc_sampling_service"(u64, u64, u32, u32, u64, u64, i32);
        trace_threads = c"rocprofiler_configure_dispatch_thread_trace_service"(u64, u64, *const Parameter, usize, OnTrace, OnTraced, usize);
    }
}

/// Appends to the vector that `all` points to.
pub(super) unsafe extern "C" fn collect<T: Copy>(_: u64, first: *const T, count: usize, all: *mut c_void) -> u32 {
    // SAFETY: the SDK's contract, and the caller's vector.
    unsafe { (*all.cast::<Vec<T>>()).extend(array(first, count)) };
    SUCCESS
}

impl Sdk {
    /// The SDK that has loaded the interceptor.
    pub(super) fn loaded() -> Result<Self, String> {
        let name = format!("librocprofiler-sdk.so.{MAJOR}");
        let library = Library::open(&name, libc::RTLD_NOLOAD).map_err(|_| format!("{name} is not loaded"))?;
        Self::bind(library, name.into())
    }

    /// Turns a status into an error that says what was being done.
    pub(super) fn check(&self, doing: &str, status: u32) -> Result<(), String> {
        if status == SUCCESS {
            return Ok(());
        }
        // SAFETY: this is the function's type in the SDK's header, and it gives null or a static string.
        let text = unsafe {
            let describe = self.library.function::<unsafe extern "C" fn(u32) -> _>(c"rocprofiler_get_status_string");
            describe.map(|describe| Name::from_c(describe(status))).unwrap_or_default()
        };
        Err(format!("{} failed {doing}: {} ({status})", self.path.display(), String::from_utf8_lossy(text.bytes)))
    }

    /// The names of a kind's operations, by their numbers.
    pub(super) fn operations(&self, kind: u32) -> Vec<Name<'static>> {
        let name = |operation| {
            let (mut name, mut length) = (std::ptr::null(), 0);
            // SAFETY: on success it gives a static string.
            unsafe {
                let is_known = (self.operation_name)(kind, operation, &mut name, &mut length) == SUCCESS;
                name.as_ref().filter(|_| is_known).map(|name| Name::new(CStr::from_ptr(name).to_bytes()))
            }
        };
        (0..u16::MAX.into()).map_while(name).collect()
    }
}
