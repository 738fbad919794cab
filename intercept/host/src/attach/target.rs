//! The process to attach to, and all that can be checked without touching it.

use std::io::{ErrorKind, Read};

use anyhow::{Context, Result, bail, ensure};
use object::{Architecture, Object};
use rustix::process::Pid;

use super::image::{self, Image};
use crate::live::Life;

/// A process that gputap can attach to.
pub struct Target {
    pub(super) pid: i32,
    /// The user that it runs as.
    pub uid: u32,
    /// The base name of its program.
    pub program: String,
    life: Life,
    /// The mask of the signals that it has handlers for.
    pub(super) caught: u64,
    pub(super) image: Image,
    /// The interceptor.
    pub(super) library: &'static [u8],
}

/// The error for a process that gputap has no permission to trace, with what to do about it.
pub(super) fn forbidden() -> String {
    let scope = std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    let advice = match scope.trim() {
        "1" | "2" => "kernel.yama.ptrace_scope keeps that to root: run gputap with sudo, or set it to 0",
        "3" => "kernel.yama.ptrace_scope is 3, which forbids it to everyone until the next boot",
        _ => "Run gputap as its user or as root, and in a container with CAP_SYS_PTRACE",
    };
    format!("gputap may not trace it. {advice}")
}

/// The first version of glibc's that the library asks for and the process's glibc lacks.
fn missing_glibc_version(image: &Image, library: &[u8]) -> Result<Option<String>> {
    let mut theirs = Vec::new();
    for mapping in image.files().filter(|mapping| mapping.is(&["libc"])) {
        image.open(mapping)?.read_to_end(&mut theirs)?;
    }
    let versions = |bytes: &[u8]| -> Vec<String> {
        let texts = bytes.split(|&byte| byte == 0).filter(|text| text.starts_with(b"GLIBC_2."));
        texts.map(|text| String::from_utf8_lossy(text).into_owned()).collect()
    };
    let known = versions(&theirs);
    ensure!(!known.is_empty(), "it does not use glibc: it is static, or on musl. Start it under `gputap run` instead");
    Ok(versions(library).into_iter().find(|version| !known.contains(version)))
}

impl Target {
    /// Returns the reason if this process cannot be attached to. `library` is the interceptor.
    pub fn check(pid: u32, library: &'static [u8]) -> Result<Self> {
        let id = i32::try_from(pid).ok().and_then(Pid::from_raw).context("there is no such process")?;
        let status = std::fs::read(format!("/proc/{pid}/status")).ok().context("there is no such process")?;
        let status = String::from_utf8_lossy(&status);
        let field = |name: &str| {
            status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':')).unwrap_or_default().trim()
        };
        ensure!(field("Tgid") == pid.to_string(), "it is a thread of process {}", field("Tgid"));
        ensure!(pid != std::process::id(), "it is gputap itself");
        ensure!(
            field("TracerPid") == "0",
            "process {} is tracing it already, and there can be only one",
            field("TracerPid")
        );
        ensure!(
            !field("State").starts_with(['T', 'Z']),
            "it is {}",
            field("State").trim_matches(['T', 'Z', ' ', '(', ')'])
        );
        ensure!(
            !field("x86_Thread_features").contains("shstk"),
            "it has a shadow stack, which lets nobody call into it"
        );

        let image = match Image::read(id.as_raw_pid()) {
            Err(error) if error.kind() == ErrorKind::PermissionDenied => bail!(forbidden()),
            outcome => outcome?,
        };
        let program =
            object::read::ReadCache::new(std::fs::File::open(format!("/proc/{pid}/exe")).context("it has no program")?);
        let is_x86_64 = object::File::parse(&program)?.architecture() == Architecture::X86_64;
        ensure!(
            is_x86_64 && cfg!(target_arch = "x86_64"),
            "attaching needs a 64-bit x86 process. Start it under `gputap run` instead"
        );
        if let Some(version) = missing_glibc_version(&image, library)? {
            bail!("its glibc lacks {version}. Build gputap where the job runs");
        }
        let other = |file: &&image::Mapping| {
            file.path.contains("libgputap-") && !file.path.contains(&crate::agent::file_name(library))
        };
        ensure!(
            !image.files().any(|file| other(&file)),
            "it has the interceptor of another build of gputap in it. Use that build"
        );
        for (kind, name) in [("net", "network"), ("user", "user")] {
            let [theirs, ours] =
                [pid, std::process::id()].map(|pid| std::fs::read_link(format!("/proc/{pid}/ns/{kind}")).ok());
            ensure!(
                theirs == ours,
                "it cannot reach gputap's socket from its {name} namespace. Run gputap in its container, or under `nsenter -t {pid} --{kind}`"
            );
        }
        ensure!(
            std::fs::exists(format!("/proc/{pid}/root/proc/sys"))?,
            "it has no /proc, through which it would load the interceptor"
        );

        let uid = field("Uid").split_whitespace().nth(1).and_then(|uid| uid.parse().ok()).context("it has no user")?;
        // glibc keeps two signals for itself.
        let caught = u64::from_str_radix(field("SigCgt"), 16)? & !(3 << 31);
        let life = Life::new(id, gputap_ring::Hello::of("".as_ref(), |_| None));
        let program = gputap_ring::Hello::of(field("Name").as_ref(), |_| None).program;
        Ok(Self { pid: id.as_raw_pid(), uid, program, life, caught, image, library })
    }

    /// The process and those of its descendants that have loaded a GPU's runtime, or itself alone if none has.
    pub fn family(pid: u32) -> Vec<u32> {
        let mut all = vec![pid];
        for index in 0.. {
            let Some(parent) = all.get(index) else { break };
            for thread in std::fs::read_dir(format!("/proc/{parent}/task")).into_iter().flatten().flatten() {
                let children = std::fs::read_to_string(thread.path().join("children")).unwrap_or_default();
                all.extend(children.split_whitespace().filter_map(|child| child.parse::<u32>().ok()));
            }
        }
        let runtimes = ["libcuda", "libcupti", "libhsa-runtime64", "librocprofiler-sdk"];
        all.retain(|&pid| Image::read(pid as i32).is_ok_and(|image| image.files().any(|file| file.is(&runtimes))));
        if all.is_empty() { vec![pid] } else { all }
    }

    /// Whether the process has ended.
    pub fn is_gone(&self) -> bool {
        self.life.is_over()
    }
}
