//! Finding libcupti, and the functions that we call in it.

use std::ffi::{CStr, c_char, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use gputap_ring::CUPTI_VARIABLE;

use super::abi::{CallbackData, SUCCESS};
use crate::library::{Library, functions};

type Callback = unsafe extern "C" fn(*mut c_void, u32, u32, *const CallbackData);
type BufferRequested = unsafe extern "C" fn(*mut *mut u8, *mut usize, *mut usize);
type BufferCompleted = unsafe extern "C" fn(*mut c_void, u32, *mut u8, usize, usize);

functions! {
    /// A loaded libcupti. Each function returns a `CUptiResult`.
    Cupti {
        result_string = c"cuptiGetResultString"(u32, *mut *const c_char);
        finalize = c"cuptiFinalize"();
        subscribe = c"cuptiSubscribe"(*mut usize, Callback, *mut c_void);
        unsubscribe = c"cuptiUnsubscribe"(usize);
        callback_name = c"cuptiGetCallbackName"(u32, u32, *mut *const c_char);
        enable_callback = c"cuptiEnableCallback"(u32, usize, u32, u32);
        enable_domain = c"cuptiEnableDomain"(u32, usize, u32);
        set_attribute = c"cuptiActivitySetAttribute"(u32, *mut usize, *mut c_void);
        register_callbacks = c"cuptiActivityRegisterCallbacks"(BufferRequested, BufferCompleted);
        enable = c"cuptiActivityEnable"(u32);
        disable = c"cuptiActivityDisable"(u32);
        flush = c"cuptiActivityFlushAll"(u32);
        next_record = c"cuptiActivityGetNextRecord"(*mut u8, usize, *mut *const u32);
        dropped_records = c"cuptiActivityGetNumDroppedRecords"(*mut c_void, u32, *mut usize);
    }
}

impl Cupti {
    /// Takes the library that the user named, else the job's own, else the newest that the driver can serve.
    pub(super) fn load() -> Result<Self, String> {
        if let Some(path) = std::env::var_os(CUPTI_VARIABLE).map(PathBuf::from) {
            let library =
                Library::open(&path, 0).map_err(|error| format!("{CUPTI_VARIABLE} does not load: {error}"))?;
            return Self::bind(library, path);
        }
        let majors: &[u32] = if driver_major() == Some(12) { &[12] } else { &[13, 12] };
        let names: Vec<_> = majors.iter().map(|major| PathBuf::from(format!("libcupti.so.{major}"))).collect();
        let loaded = names.iter().map(|name| (name.clone(), libc::RTLD_NOLOAD));
        let found = folders().into_iter().flat_map(|folder| names.iter().map(move |name| (folder.join(name), 0)));
        let (library, path) = loaded
            .chain(found)
            .find_map(|(path, flags)| Some((Library::open(&path, flags).ok()?, path)))
            .ok_or_else(|| {
                let package = if majors[0] == 12 { "nvidia-cuda-cupti-cu12" } else { "nvidia-cuda-cupti" };
                format!(
                    "no libcupti was found. Run `pip install {package}`, or set {CUPTI_VARIABLE} to the library's path"
                )
            })?;
        Self::bind(library, path)
    }

    /// Turns a result into an error that says what was being done.
    pub(super) fn check(&self, doing: &str, result: u32) -> Result<(), String> {
        if result == SUCCESS {
            return Ok(());
        }
        let mut text = c"an unknown error".as_ptr();
        // SAFETY: on success it gives a static string.
        let text = unsafe {
            let known = (self.result_string)(result, &mut text) == SUCCESS && !text.is_null();
            if known { CStr::from_ptr(text) } else { c"an unknown error" }
        };
        Err(format!("{} failed {doing}: {} ({result})", self.path.display(), text.to_string_lossy()))
    }
}

/// The major version of CUDA that the driver serves. Asking does not start CUDA.
pub(super) fn driver_major() -> Option<i32> {
    let mut version = 0;
    // SAFETY: this is the function's type in cuda.h.
    let result =
        unsafe { driver()?.function::<unsafe extern "C" fn(*mut i32) -> u32>(c"cuDriverGetVersion")?(&mut version) };
    (result == SUCCESS).then_some(version / 1000)
}

pub(super) fn driver() -> Option<Library> {
    Library::open("libcuda.so.1", 0).ok()
}

/// Where to look, in order: wheels that the job has loaded from, the loader's own path, wheels of the active
/// Python environment, and the toolkit.
fn folders() -> Vec<PathBuf> {
    let in_wheels = |packages: PathBuf| ["nvidia/cu13/lib", "nvidia/cuda_cupti/lib"].map(|wheel| packages.join(wheel));
    let maps = String::from_utf8_lossy(&std::fs::read("/proc/self/maps").unwrap_or_default()).into_owned();
    let mut loaded: Vec<_> =
        maps.lines().filter_map(|line| line.get(line.find('/')?..line.find("-packages/")? + 9)).collect();
    loaded.sort_unstable();
    loaded.dedup();

    let search_path = std::env::var_os("PATH").unwrap_or_default();
    let pythons = std::env::split_paths(&search_path).filter(|folder| folder.join("python3").exists());
    let libraries = pythons.filter_map(|folder| folder.with_file_name("lib").read_dir().ok()).flatten().flatten();
    let installed = libraries.filter(|entry| entry.file_name().as_bytes().starts_with(b"python3"));

    let toolkits =
        ["CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"].into_iter().filter_map(std::env::var_os).map(PathBuf::from);
    let toolkits = toolkits.chain(["/usr/local/cuda", "/opt/cuda"].map(PathBuf::from));

    (loaded.into_iter().map(PathBuf::from).flat_map(in_wheels))
        .chain([PathBuf::new()])
        .chain(installed.map(|entry| entry.path().join("site-packages")).flat_map(in_wheels))
        .chain(toolkits.flat_map(|toolkit| ["lib64", "extras/CUPTI/lib64", "lib"].map(|folder| toolkit.join(folder))))
        .collect()
}
