//! Many gputaps write one job into one real MinIO.

use rustix::process::Signal;

use crate::support::minio::{Minio, PASSWORD, USER};
use crate::support::{Outcome, Running, Scratch, eventually};

#[test]
#[ignore = "needs MinIO in GPUTAP_TOOLS"]
fn sixteen_at_once_and_again_after_a_restart_lose_no_row_and_double_none() {
    let scratch = Scratch::with_config("[[sink]]\ntype = 'parquet'\nurl = 's3://profiles/all'\nroll_every = '1s'");
    let minio = Minio::start(&scratch);
    let keys = [("AWS_ACCESS_KEY_ID", USER), ("AWS_SECRET_ACCESS_KEY", PASSWORD)];
    let start = |rank: i32, attempt: i32| {
        let mut job =
            scratch.job("-c c.toml --job one", "cuda join=7 repeat=500 { push=step kernel=k all-reduce=8 pop } listen");
        let numbers = [("RANK", rank), ("SLURM_RESTART_COUNT", attempt), ("WORLD_SIZE", 16)];
        job.stderr(std::process::Stdio::null());
        Running::start(job.envs(minio.place(&scratch)).envs(keys).envs(numbers.map(|(key, it)| (key, it.to_string()))))
    };
    let ask = |sql: &str| {
        let mut query = scratch.gputap("query s3://profiles/all --job one -f csv");
        Outcome::of(query.arg(sql).envs(minio.place(&scratch)).envs(keys)).stdout.lines().skip(1).collect::<String>()
    };
    let counts = "SELECT count(*), count(DISTINCT run || ' ' || dispatch_id), count(DISTINCT run), count(DISTINCT rank), \
        (SELECT count(*) FROM collectives) AS collectives, (SELECT count(*) FROM losses) AS losses FROM kernels";
    let first: Vec<_> = (0..16).map(|rank| start(rank, 0)).collect();
    eventually(|| (ask(counts) == "16000,16000,16,16,8000,0").then_some(()));
    // Half are killed with rows in their journals, which the next runs finish.
    for (rank, mut run) in first.into_iter().enumerate() {
        if rank % 2 == 0 {
            rustix::process::kill_process_group(run.pid(), Signal::KILL).unwrap();
        }
        assert_eq!(run.finish().0.success(), rank % 2 == 1);
    }
    let second: Vec<_> = (0..16).map(|rank| start(rank, 1)).collect();
    second.into_iter().for_each(|mut run| assert!(run.finish().0.success()));
    assert_eq!(crate::support::files(&scratch.path(".local/state")), Vec::<std::path::PathBuf>::new());
    assert_eq!(ask(counts), "32000,32000,32,16,16000,0");
}
