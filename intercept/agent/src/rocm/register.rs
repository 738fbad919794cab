//! Picks the job's rocprofiler-sdk.
//!
//! HIP, HSA and ROCTx hand their tables of functions to rocprofiler-register. That passes them on to the library which
//! `ROCPROFILER_REGISTER_LIBRARY` names, and aborts the job if it cannot. Only inside the job is it known which SDK goes
//! with its runtime, so gputap names the interceptor there, and the interceptor passes the tables on.

use std::ffi::{c_char, c_int, c_void};
use std::path::PathBuf;
use std::sync::OnceLock;

use gputap_ring::{SETTINGS_VARIABLE, Settings};

use super::abi::MAJOR;
use super::tool::report_failure;
use crate::guard::guard;
use crate::library::{Library, loaded_path};
use crate::session;

type SetTables = unsafe extern "C" fn(*const c_char, u64, u64, *mut *mut c_void, u64) -> c_int;

const SDK: &str = "librocprofiler-sdk.so";
/// The runtimes that came before the SDK's present major version. It would load a newer one beside them.
const OLD_RUNTIMES: [&str; 2] = ["libamdhip64.so.5", "libamdhip64.so.6"];

fn beside_the_runtime() -> Option<PathBuf> {
    let runtime = ["libamdhip64", "libhsa-runtime64"].into_iter().find_map(loaded_path)?;
    [format!("{SDK}.{MAJOR}"), SDK.to_owned()]
        .into_iter()
        .map(|name| runtime.with_file_name(name))
        .find(|it| it.exists())
}

/// The one that the job has loaded, else the one that the user named, else the runtime's, else the one that gputap found.
fn choose_sdk(settings: &Settings) -> Result<PathBuf, String> {
    let found = (!settings.sdk.is_empty()).then(|| PathBuf::from(&settings.sdk));
    let named = || found.clone().filter(|_| settings.is_sdk_named);
    if let Some(sdk) = loaded_path(SDK).or_else(named).or_else(beside_the_runtime) {
        return Ok(sdk);
    }
    match OLD_RUNTIMES.into_iter().find(|name| Library::open(name, libc::RTLD_NOLOAD).is_ok()) {
        Some(runtime) => Err(format!("the job runs on {runtime}, and gputap needs ROCm 7.0 or later")),
        None => found.ok_or_else(|| "the job's ROCm has no rocprofiler-sdk. Install it, or give --rocm-root".into()),
    }
}

fn load_sdk() -> Option<SetTables> {
    let settings = Settings::decode(&std::env::var(SETTINGS_VARIABLE).ok()?)?;
    let loaded = choose_sdk(&settings).and_then(|path| {
        // SAFETY: this is the function's type in the SDK's registration.hpp.
        let function = unsafe { Library::open_lazily(&path)?.function(c"rocprofiler_set_api_table") };
        function.ok_or_else(|| format!("{} is no rocprofiler-sdk", path.display()))
    });
    loaded.inspect_err(|cause| session::get().into_iter().for_each(|session| report_failure(session, cause))).ok()
}

/// # Safety
/// The arguments are rocprofiler-register's.
#[unsafe(no_mangle)]
unsafe extern "C" fn rocprofiler_set_api_table(
    name: *const c_char,
    version: u64,
    instance: u64,
    tables: *mut *mut c_void,
    count: u64,
) -> c_int {
    static SET_TABLES: OnceLock<Option<SetTables>> = OnceLock::new();
    // Not `get_or_init`: loading the SDK may load a runtime, which comes here too.
    let set_tables = SET_TABLES.get().copied().unwrap_or_else(|| {
        let loaded = guard(load_sdk);
        *SET_TABLES.get_or_init(|| loaded)
    });
    // SAFETY: the caller's promise.
    set_tables.map_or(0, |set_tables| unsafe { set_tables(name, version, instance, tables, count) })
}
