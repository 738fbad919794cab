//! Puts the interceptor, which the binary carries, where a job can load it.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char, c_void};
use std::fs::{DirBuilder, File};
use std::hash::BuildHasher;
use std::io::Write;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use libloading::Library;
use rustix::fs::{MemfdFlags, SealFlags};

/// The interceptor, at a path from which it has been seen to load.
pub struct Agent {
    path: PathBuf,
    library: Library,
    /// Keeps a path under `/proc` alive.
    memory: Option<File>,
}

/// Something that a capture needs, as the interceptor would find it on this machine.
pub struct Finding {
    /// What was looked for.
    pub subject: String,
    /// Whether it is there.
    pub found: bool,
    /// Where it is, or what to do.
    pub detail: String,
}

impl Agent {
    /// Prefers the user's cache folder, since a file there loads in any namespace and after gputap has gone.
    /// Where that is read-only or `noexec`, it serves the library from gputap's own memory.
    pub fn install(bytes: &[u8]) -> Result<Self> {
        let cached = cache(bytes).and_then(|path| Self::load(path, None));
        cached.or_else(|first| {
            tracing::debug!("the cache folder is of no use: {first:#}");
            in_memory(bytes)
                .with_context(|| format!("the interceptor loads neither from the cache ({first:#}) nor from memory"))
        })
    }

    /// A job that cannot load the interceptor would say nothing, so gputap tries to load it first.
    fn load(path: PathBuf, memory: Option<File>) -> Result<Self> {
        // SAFETY: it is our own library, and has no initializers.
        let library = unsafe { Library::new(&path) }.map_err(|error| anyhow!(error))?;
        Ok(Self { path, library, memory })
    }

    /// The path to give to the job.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Whether that path outlives gputap.
    pub(crate) fn is_a_file(&self) -> bool {
        self.memory.is_none()
    }

    /// Has the interceptor look for the vendors' libraries.
    pub fn probe(&self) -> Result<Vec<Finding>> {
        self.call("gputap_probe", "")
    }

    /// Lists the counters of each vendor's first GPU. Those that `wanted` names are listed with all their suffixes. A
    /// finding that is not `found` says why a vendor has no list. This starts the drivers in this process.
    pub fn counters(&self, wanted: &str, rocm_root: Option<&Path>) -> Result<Vec<Finding>> {
        let mut findings = self.call("gputap_cuda_counters", wanted)?;
        if let Ok(sdk) = crate::rocm::sdk(rocm_root) {
            findings.extend(self.call("gputap_rocm_counters", &sdk.to_string_lossy())?);
        }
        Ok(findings)
    }

    /// Calls one of the functions in the interceptor's `probe.rs`.
    fn call(&self, function: &str, argument: &str) -> Result<Vec<Finding>> {
        type Report = unsafe extern "C" fn(*mut c_void, *const c_char, bool, *const c_char);
        unsafe extern "C" fn report(findings: *mut c_void, subject: *const c_char, found: bool, detail: *const c_char) {
            // SAFETY: the context is the vector below, and the interceptor passes two C strings.
            unsafe {
                let [subject, detail] =
                    [subject, detail].map(|text| CStr::from_ptr(text).to_string_lossy().into_owned());
                (*findings.cast::<Vec<Finding>>()).push(Finding { subject, found, detail });
            }
        }
        let mut findings = Vec::<Finding>::new();
        // SAFETY: this is the function's type in the interceptor of the same build.
        unsafe {
            self.library.get::<unsafe extern "C" fn(*const c_char, *mut c_void, Report)>(function)?(
                CString::new(argument)?.as_ptr(),
                (&raw mut findings).cast(),
                report,
            )
        };
        Ok(findings)
    }
}

/// The interceptor's file name, which is different for each build.
pub(crate) fn file_name(bytes: &[u8]) -> String {
    format!("libgputap-{:016x}.so", foldhash::quality::FixedState::default().hash_one(bytes))
}

fn cache(bytes: &[u8]) -> Result<PathBuf> {
    let home = || Some(std::env::home_dir()?.join(".cache"));
    let base = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from).or_else(home).filter(|base| base.is_absolute());
    let folder = base.context("there is no home folder")?.join("gputap");
    DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
    let found = folder.metadata()?;
    let private = found.uid() == rustix::process::geteuid().as_raw() && found.mode() & 0o022 == 0;
    ensure!(private, "others can write to {}", folder.display());

    let path = folder.join(file_name(bytes));
    if std::fs::read(&path).ok().as_deref() != Some(bytes) {
        // Renamed into place, since other ranks' gputaps do the same at the same moment.
        let mut file = tempfile::NamedTempFile::new_in(&folder)?;
        file.write_all(bytes)?;
        file.persist(&path)?;
    }
    Ok(path)
}

fn in_memory(bytes: &[u8]) -> Result<Agent> {
    let mut file =
        File::from(rustix::fs::memfd_create(file_name(bytes), MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?);
    file.write_all(bytes)?;
    rustix::fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::WRITE | SealFlags::SEAL)?;
    Agent::load(format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd()).into(), Some(file))
}
