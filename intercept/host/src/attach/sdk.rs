//! Attaching to an AMD job, by rocprofiler-sdk's own mechanism. A helper process does it, so that the SDK detaches even
//! if gputap dies.
#![allow(unsafe_code)]

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};
use gputap_native::rocm_library;
use gputap_ring::{ATTACH_VARIABLE, Settings};
use libloading::Library;

use super::amd_load;
use super::target::Target;
use crate::Agent;

const ATTACHED: &str = "attached";

/// An AMD job that cannot be attached to is an error.
pub(super) fn is_amd_job(target: &Target) -> Result<bool> {
    let threads = std::fs::read_dir(format!("/proc/{}/task", target.pid)).context("it has ended")?.flatten();
    let mut names = threads.filter_map(|thread| std::fs::read_to_string(thread.path().join("comm")).ok());
    let is_prepared = names.any(|name| name.trim_end() == "rocp-bg-attach");
    let has = |library| target.image.files().any(|file| file.is(&[library]));
    let is_refused = !is_prepared && has("libhsa-runtime64") && !has("libcuda");
    // rocprofiler-register prepares only a job in which it finds no tool.
    let has_sdk = target.image.files().any(|file| file.file_name().starts_with("librocprofiler-sdk.so"));
    ensure!(
        !(is_refused && has_sdk),
        "it has loaded rocprofiler-sdk itself, as PyTorch 2.12 and later do, and ROCm then allows no attach even with \
         ROCP_TOOL_ATTACH=1. Start it under `gputap run`"
    );
    ensure!(
        !is_refused,
        "an AMD job must have been started with ROCP_TOOL_ATTACH=1, on a ROCm that has rocattach, and have begun to use the GPU"
    );
    Ok(is_prepared)
}

/// The SDK that came with the library that has prepared the job.
fn own_sdk(target: &Target) -> Option<PathBuf> {
    let preparer = target.image.files().find(|file| file.file_name().starts_with("librocprofiler-sdk-attach.so"))?;
    let folder = Path::new(&preparer.path).with_file_name("");
    rocm_library("librocprofiler-sdk", std::slice::from_ref(&folder)).filter(|sdk| sdk.starts_with(folder))
}

/// The helper process that is attached to an AMD job. It detaches when this is dropped.
pub struct SdkHelper(Child);

impl SdkHelper {
    pub(super) fn start(target: &Target, settings: &Settings) -> Result<Self> {
        let found = || Some(settings.sdk.clone().into()).filter(|_| !settings.sdk.is_empty());
        let sdk = own_sdk(target).filter(|_| !settings.is_sdk_named).or_else(found);
        let sdk = sdk.map_or_else(|| crate::rocm::sdk(None), Ok).map_err(anyhow::Error::msg)?;
        let agent = Agent::install(target.library)?;
        let attacher = rocm_library("librocprofiler-sdk-rocattach", &[sdk.with_file_name("")]);
        let attacher = attacher.context("this ROCm has no librocprofiler-sdk-rocattach, by which gputap attaches")?;
        // The SDK aborts a job that cannot load what it is told to.
        ensure!(target.uid == settings.uid, "it could not read the interceptor's file. Run gputap as the job's user");
        ensure!(
            agent.is_a_file(),
            "the interceptor must be in a file. Set XDG_CACHE_HOME to a folder that can hold it"
        );
        for path in [&sdk, agent.path()] {
            let is_seen = Path::new(&format!("/proc/{}/root", target.pid)).join(path.strip_prefix("/")?).exists();
            ensure!(is_seen, "it does not see {}. Run gputap in its container", path.display());
        }
        // The SDK sets the job's queues up at the first attach only.
        let is_first = !target.image.files().any(|file| file.path.contains("libgputap-"));
        if is_first && (settings.att || !settings.counters.is_empty()) {
            amd_load::ensure_mostly_idle(Path::new(&format!("/proc/{}", target.pid)))?;
        }
        let mut helper = Command::new(std::env::current_exe()?);
        helper.args(["helper", "attach"]).arg(attacher).arg(target.pid.to_string()).process_group(0);
        helper.envs(crate::rocm::variables(&sdk, settings)).env_remove("ROCP_TOOL_LIBRARIES");
        helper.env(ATTACH_VARIABLE, settings.encode()).env("ROCPROF_ATTACH_TOOL_LIBRARY", agent.path());
        let mut started = Self(helper.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?);
        let said = BufReader::new(started.0.stdout.as_mut().context("it has a pipe")?).lines();
        ensure!(said.map_while(Result::ok).any(|line| line == ATTACHED), "rocprofiler-sdk did not get in");
        Ok(started)
    }

    /// The body of the helper process. It attaches, and detaches when its standard input ends.
    pub fn run(attacher: &Path, pid: i32) -> Result<()> {
        // SAFETY: these are the functions' types in rocattach.h.
        unsafe {
            let library = Library::new(attacher)?;
            let [attach, detach] = ["rocattach_attach", "rocattach_detach"]
                .map(|name| library.get::<unsafe extern "C" fn(i32) -> u32>(name));
            let (status, detach) = (attach?(pid), detach?);
            ensure!(status == 0, "rocattach_attach failed with status {status}");
            // If gputap has gone, it leaves at once.
            let _ = writeln!(std::io::stdout(), "\n{ATTACHED}").and_then(|()| std::io::stdin().read(&mut [0]));
            detach(pid);
        }
        Ok(())
    }
}

impl Drop for SdkHelper {
    fn drop(&mut self) {
        // Waiting closes its input first. Its status says nothing new.
        let _ = self.0.wait();
    }
}
