//! A folder that rclone has mounted as it mounts a bucket: a file is written once, from its start to its end.

use std::path::PathBuf;
use std::process::Command;

use gputap_tables::Kernel;
use rustix::process::{Signal, kill_process_group};

use crate::support::{JOB, Outcome, Running, Scratch, eventually, files, stored};

const STEPS: &str = "cuda repeat=300 { push=step kernel=k pop }";

/// The mount is `mount`, in a namespace of its own, and what is stored through it appears in `bucket`.
struct Mount {
    holder: Running,
    scratch: Scratch,
}

impl Mount {
    fn new() -> Self {
        let script = "mkdir mount bucket; rclone --config '' mount :local:bucket mount &
            until mountpoint -q mount; do kill -0 $!; sleep 0.1; done; echo mounted; wait";
        let scratch = Scratch::new();
        let mut holder = scratch.command("unshare");
        holder.env("HOME", scratch.path("")).args(["--map-root-user", "--mount", "sh", "-ec", script]);
        let mut holder = Running::start(&mut holder);
        holder.expect("mounted");
        Self { holder, scratch }
    }

    fn gputap(&self, arguments: &str) -> Command {
        let mut command = self.scratch.command("nsenter");
        command.args(["--user", "--mount", "--preserve-credentials", "--target", &self.holder.pid().to_string()]);
        command.args(["env", "-C"]).arg(self.scratch.path("")).env("XDG_STATE_HOME", self.scratch.path("state"));
        command.arg(env!("CARGO_BIN_EXE_gputap")).args(arguments.split_whitespace());
        command
    }

    fn job(&self, flags: &str, script: &str) -> Command {
        let mut command = self.gputap(&format!("run {flags} --"));
        command.arg(&*JOB).args(script.split_whitespace());
        command
    }

    /// How many kernels a stored file has.
    fn kernels(&self, name: &str) -> usize {
        let folder = Scratch::new();
        Outcome::of(folder.gputap("convert -i").arg(self.scratch.path("bucket").join(name))).success();
        folder.rows::<Kernel>().len()
    }

    /// What is left on local disk, and the hidden files in the bucket.
    fn leftovers(&self) -> Vec<PathBuf> {
        let bucket = self.scratch.path("bucket");
        let is_hidden =
            |path: &PathBuf| path.strip_prefix(&bucket).unwrap().iter().any(|it| it.as_encoded_bytes()[0] == b'.');
        files(&bucket).into_iter().filter(is_hidden).chain(files(&self.scratch.path("state/gputap/mounted"))).collect()
    }
}

#[test]
#[ignore = "needs rclone and /dev/fuse"]
fn every_format_is_stored_whole_by_a_run_and_by_a_conversion() {
    let mount = Mount::new();
    let formats = "-f csv json rocpd pftrace otf2 jsonl";
    Outcome::of(&mut mount.job(&format!("-d mount -o run {formats} parquet"), STEPS)).success().says("Lost nothing");
    assert_eq!(stored::<Kernel>(&mount.scratch.path("bucket")).len(), 300);
    // The second one replaces the first.
    for cut in ["", "--steps 0-99"] {
        let convert = format!("convert -i mount/run_results.db {cut} -d mount/converted {formats}");
        Outcome::of(&mut mount.gputap(&convert)).success().says("Lost nothing");
    }
    for (stem, count) in [("run", 300), ("converted/out", 100)] {
        for ending in ["kernel_trace.csv", "results.json", "results.db", "results.pftrace", "results.jsonl"] {
            assert_eq!(mount.kernels(&format!("{stem}_{ending}")), count, "{stem}_{ending}");
        }
        assert!(mount.scratch.path(&format!("bucket/{stem}_results/0.evt")).is_file());
    }
    assert_eq!(mount.leftovers(), Vec::<PathBuf>::new());
    Outcome::of(&mut mount.gputap("compact mount")).refused("give its URL");
}

#[test]
#[ignore = "needs rclone and /dev/fuse"]
fn no_file_is_overwritten_whether_it_came_before_the_run_or_during_it() {
    let mount = Mount::new();
    let mut slow = Running::start(&mut mount.job("-d mount -o a -f json", "cuda kernel=k say=ready listen"));
    slow.expect("ready");
    // As if on another host, it has no local folder in common with the first.
    let mut other = mount.job("-d mount -o a -f json", "cuda repeat=2 { kernel=k }");
    Outcome::of(other.env("XDG_STATE_HOME", mount.scratch.path("other"))).success();
    assert!(slow.finish().0.success());
    Outcome::of(&mut mount.job("-d mount -o a -f json", "cuda repeat=3 { kernel=k }")).success().says("exists, so");
    let mut counts: Vec<_> =
        files(&mount.scratch.path("bucket")).iter().map(|it| mount.kernels(it.to_str().unwrap())).collect();
    counts.sort();
    assert_eq!((counts, mount.kernels("a_results.json")), (vec![1, 2, 3], 2));
}

#[test]
#[ignore = "needs rclone and /dev/fuse"]
fn a_killed_runs_file_is_recovered_into_the_bucket() {
    let mount = Mount::new();
    let mut run = Running::start(&mut mount.job("-d mount/deep -o a -f jsonl", "cuda kernel=the_only_one listen"));
    let has_kernel = |path: &PathBuf| std::fs::read_to_string(path).is_ok_and(|text| text.contains("the_only_one"));
    eventually(|| mount.leftovers().into_iter().find(has_kernel));
    kill_process_group(run.pid(), Signal::KILL).unwrap();
    run.wait();
    eventually(|| Outcome::of(&mut mount.gputap("recover mount")).stderr.contains("finished").then_some(()));
    assert_eq!((mount.kernels("deep/a_results.jsonl"), mount.leftovers()), (1, Vec::new()));
}
