//! What a job needs in its environment for rocprofiler-sdk to load the interceptor.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use gputap_native::rocm_library;
use gputap_ring::Settings;

const SDK: &str = "librocprofiler-sdk";
const SDK_VARIABLE: &str = "ROCPROFILER_REGISTER_LIBRARY";

/// The user's own choice of the SDK, which is left as it is.
fn named_sdk() -> Option<PathBuf> {
    PathBuf::from(std::env::var_os(SDK_VARIABLE)?).canonicalize().ok()
}

/// The SDK of a job that has none of its own, or what to do about its absence. `root` is a ROCm that the user has named.
pub fn sdk(root: Option<&Path>) -> Result<PathBuf, &'static str> {
    let Some(root) = root.and_then(|root| std::path::absolute(root).ok()) else {
        return named_sdk().or_else(|| rocm_library(SDK, &[])).ok_or(
            "no rocprofiler-sdk was found. Install that of ROCm 7.0 or later, and set ROCM_PATH if it is not in /opt/rocm",
        );
    };
    let found = rocm_library(SDK, &["lib", "lib64"].map(|folder| root.join(folder)));
    found.filter(|path| path.starts_with(root)).ok_or("it has no lib/librocprofiler-sdk.so")
}

/// The variables that have this SDK serve these settings.
pub(crate) fn variables(sdk: &Path, settings: &Settings) -> Vec<(&'static str, OsString)> {
    let sampling = settings.pc_sampling.then(|| ("ROCPROFILER_PC_SAMPLING_BETA_ENABLED", "ON".into()));
    [(SDK_VARIABLE, sdk.into())].into_iter().chain(sampling).collect()
}

/// What ROCm needs in the environment of a job that gputap starts.
#[derive(Default)]
pub(crate) struct Setup {
    pub(crate) variables: Vec<(&'static str, OsString)>,
    /// The variable that is to name the interceptor.
    pub(crate) tool_variable: Option<&'static str>,
    pub(crate) preload: Option<OsString>,
}

impl Setup {
    /// The interceptor stands in for the SDK, and picks the real one inside the job.
    pub(crate) fn for_job(settings: &Settings, interceptor: &Path) -> Self {
        let has_gpu = Path::new("/dev/kfd").exists();
        if settings.sdk.is_empty() && !has_gpu {
            return Self::default();
        }
        let named = named_sdk().filter(|_| !settings.is_sdk_named);
        let mut variables = variables(named.as_deref().unwrap_or(interceptor), settings);
        // The SDK would else warn that the variable names another library.
        variables.push(("ROCPROFILER_SET_ROCPROFILER_REGISTER_LIBRARY", "0".into()));
        // The SDK's ROCTx has the functions of the older one, and sees the ranges that open before any use of a GPU.
        let roctx = Path::new(&settings.sdk).with_file_name("librocprofiler-sdk-roctx.so.1");
        let preload = (has_gpu && roctx.is_absolute() && roctx.exists()).then(|| roctx.into());
        Self { variables, tool_variable: Some("ROCP_TOOL_LIBRARIES"), preload }
    }
}
