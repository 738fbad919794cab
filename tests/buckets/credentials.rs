//! Keys that expire during a run, from each of the vendors' sources, against a stand-in for their services.

use std::collections::BTreeSet;

use gputap_tables::Marker;
use serde_json::json;

use crate::support::{Outcome, Running, Scratch, eventually, python, stored};

/// Runs a job until its files have been stored under three keys. `prepare` gets the stand-in's URL, and returns variables.
fn assert_nothing_is_lost(scheme: &str, prepare: impl Fn(&Scratch, &str) -> Vec<(&'static str, String)>) {
    let scratch =
        Scratch::with_config(&format!("[[sink]]\ntype = 'parquet'\nurl = '{scheme}://profiles'\nroll_every = '1s'"));
    let mut cloud = Running::start(python("cloud.py").arg(scratch.path("")));
    let url = format!("http://127.0.0.1:{}", cloud.line());
    std::fs::create_dir(scratch.path(".aws")).unwrap();
    let mut job = scratch.job("-c c.toml", "until-interrupted { push-numbered=m pop say=one sleep=50 }");
    job.envs(prepare(&scratch, &url))
        .env("HOME", scratch.path(""))
        .stderr(std::fs::File::create(scratch.path("said")).unwrap());
    job.envs([
        ("AWS_ENDPOINT_URL", &*url),
        ("AWS_EC2_METADATA_DISABLED", "true"),
        ("GOOGLE_BASE_URL", &url),
        ("GOOGLE_ALLOW_HTTP", "true"),
    ]);
    let mut job = Running::start(job.env("GCE_METADATA_HOST", &url["http://".len()..]));
    let keys =
        || std::fs::read_to_string(scratch.path("keys")).unwrap_or_default().lines().collect::<BTreeSet<_>>().len();
    eventually(|| (job.status().is_some() || (keys() >= 3 && scratch.path("profiles/markers").exists())).then_some(()));
    job.status().is_none().then(|| job.signal(rustix::process::Signal::INT));
    let ((status, output), said) = (job.finish(), std::fs::read_to_string(scratch.path("said")).unwrap());
    assert!(status.success() && said.contains("Lost nothing") && !said.contains("hunter2"), "{said}");
    assert_eq!(stored::<Marker>(&scratch.path("profiles")).len(), output.lines().count());
}

fn profile(scratch: &Scratch, text: String) -> Vec<(&'static str, String)> {
    std::fs::write(scratch.path(".aws/config"), format!("[profile job]\n{text}")).unwrap();
    vec![("AWS_PROFILE", "job".to_owned())]
}

#[test]
#[ignore = "needs Python"]
fn a_profiles_program_is_asked_again() {
    assert_nothing_is_lost("s3", |scratch, url| {
        let script = format!("import urllib.request as u; print(u.urlopen('{url}/process').read().decode())");
        std::fs::write(scratch.path("keys.py"), script).unwrap();
        profile(scratch, "credential_process = python3 keys.py".to_owned())
    });
}

#[test]
#[ignore = "needs Python"]
fn a_role_is_assumed_again() {
    assert_nothing_is_lost("s3", |scratch, _| {
        let base = "[profile base]\naws_access_key_id = mine\naws_secret_access_key = hunter2";
        profile(scratch, format!("role_arn = arn:aws:iam::1:role/writer\nsource_profile = base\n{base}"))
    });
}

#[test]
#[ignore = "needs Python"]
fn a_containers_keys_are_fetched_again() {
    assert_nothing_is_lost("s3", |_, url| vec![("AWS_CONTAINER_CREDENTIALS_FULL_URI", format!("{url}/container"))]);
}

#[test]
#[ignore = "needs Python"]
fn googles_workload_identity_is_exchanged_again() {
    assert_nothing_is_lost("gs", |scratch, url| {
        let account = json!({
            "type": "external_account", "audience": "pool", "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
            "token_url": format!("{url}/google"), "credential_source": {"file": scratch.path("token")},
        });
        std::fs::write(scratch.path("token"), "workload")
            .and(std::fs::write(scratch.path("account.json"), account.to_string()))
            .unwrap();
        vec![("GOOGLE_APPLICATION_CREDENTIALS", "account.json".to_owned())]
    });
}

#[test]
fn a_profile_that_is_not_there_is_refused() {
    let scratch = Scratch::new();
    let mut job = scratch.job("-d s3://profiles", "say=started");
    job.envs([
        ("AWS_PROFILE", "absent"),
        ("AWS_ENDPOINT_URL", "http://127.0.0.1:1"),
        ("AWS_EC2_METADATA_DISABLED", "true"),
    ]);
    Outcome::of(job.env("HOME", scratch.path(""))).refused("there is no AWS profile `absent`");
}
