//! Parquet into a real MinIO.

use gputap_tables::Table;

use crate::support::minio::{Minio, PASSWORD, USER};
use crate::support::{Outcome, Scratch, as_json, files, repository};

#[test]
#[ignore = "needs MinIO in GPUTAP_TOOLS"]
fn a_run_into_a_bucket_reads_back_equal_to_the_same_run_on_disk() {
    let scratch =
        Scratch::with_config("[[sink]]\ntype = 'parquet'\n[[sink]]\ntype = 'parquet'\nurl = 's3://profiles/a team'");
    let minio = Minio::start(&scratch);
    std::fs::create_dir(scratch.path(".aws")).unwrap();
    let profile = format!("[other]\naws_access_key_id = {USER}\naws_secret_access_key = {PASSWORD}\n");
    std::fs::write(scratch.path(".aws/credentials"), profile).unwrap();
    // Random names fill several parts of an upload.
    let noise =
        |index| (0..40_000).map(|_| fastrand::alphanumeric()).chain(format!("{index}").chars()).collect::<String>();
    fastrand::seed(1);
    let mut job = scratch.gputap("run -r --lossless -c c.toml --job it's/odd -- sh -c");
    let script = r#""$0" cuda drop=1 repeat=500 { push=step kernel=k copy=8 allocate=8 pop }; xargs "$0" < marks"#;
    std::fs::write(scratch.path("marks"), (0..300).map(|index| format!("mark={}\n", noise(index))).collect::<String>())
        .unwrap();
    job.arg(script).arg(&*crate::support::JOB).envs(minio.place(&scratch)).env("AWS_PROFILE", "other");
    Outcome::of(&mut job).success().says("Wrote Parquet to s3://profiles/a%20team");

    let ask = |command: &str, sql: &[&str]| {
        let mut command = scratch.gputap(command);
        Outcome::of(
            command.arg("s3://profiles/a team").args(sql).envs(minio.place(&scratch)).env("AWS_PROFILE", "other"),
        )
    };
    let counted = ask("query -f csv", &["SELECT count(*) AS n FROM kernels WHERE job = 'it''s/odd'"]);
    assert_eq!(counted.success().says("The newest file is").stdout, "n\n500\n");
    assert!(ask("report", &[]).success().stdout.contains("steps 500,"));

    std::fs::create_dir(scratch.path("fetched")).unwrap();
    Outcome::of(minio.client().arg("fetch").arg(scratch.path("fetched"))).success();
    let [on_disk, fetched] = ["gputap-out", "fetched/a team"].map(|folder| scratch.path(folder));
    assert_eq!(files(&fetched).len(), files(&on_disk).len());
    for table in Table::ALL {
        let [ours, theirs] =
            [&on_disk, &fetched].map(|folder| files(&folder.join(table.name()).join("job=it%27s%2Fodd")));
        assert!(ours.len() == 1 && as_json(&ours[0]) == as_json(&theirs[0]), "{table:?}");
    }
    assert!(files(&fetched).iter().any(|path| path.metadata().unwrap().len() > 6 << 20));
}

#[test]
#[ignore = "needs MinIO in GPUTAP_TOOLS"]
fn wrong_credentials_or_a_missing_bucket_are_refused_before_the_job_starts_and_no_secret_is_shown() {
    let scratch = Scratch::new();
    let minio = Minio::start(&scratch);
    for (bucket, user, password, token, cause) in [
        ("profiles", USER, "wrong-hunter2", None, "SignatureDoesNotMatch"),
        ("profiles", "nobody", PASSWORD, None, "InvalidAccessKeyId"),
        ("profiles", USER, PASSWORD, Some(("AWS_SESSION_TOKEN", "token-hunter2")), "InvalidTokenId"),
        ("absent", USER, PASSWORD, None, "NoSuchBucket"),
    ] {
        let mut job = scratch.job(&format!("-d s3://{bucket}/x"), "say=started");
        job.envs(minio.place(&scratch))
            .envs([("AWS_ACCESS_KEY_ID", user), ("AWS_SECRET_ACCESS_KEY", password)])
            .envs(token);
        assert!(!Outcome::of(&mut job).refused(cause).stderr.contains("hunter2"));
    }
}

#[test]
#[ignore = "needs MinIO in GPUTAP_TOOLS"]
fn the_example_for_analytics_runs() {
    let scratch = Scratch::new();
    let minio = Minio::start(&scratch);
    let mut demo = scratch.gputap("demo -c");
    demo.arg(repository().join("examples/analytics.toml")).envs(minio.place(&scratch));
    Outcome::of(demo.envs([("AWS_ACCESS_KEY_ID", USER), ("AWS_SECRET_ACCESS_KEY", PASSWORD)]))
        .success()
        .says("Lost nothing");
    assert!(scratch.path("minio/profiles/gputap/kernels").exists());
}
