//! Parquet into Azurite, Microsoft's emulator of Azure's blobs.

use gputap_tables::Kernel;

use crate::support::{Outcome, Running, Scratch, free_port, python, stored, tool};

const KEY: &str = "aHVudGVyMg==";

#[test]
#[ignore = "needs Azurite in GPUTAP_TOOLS"]
fn runs_go_to_azure_by_its_own_variables_and_are_compacted_and_read_back() {
    let (scratch, port) = (Scratch::new(), free_port());
    let mut server = scratch.command(tool("azurite-blob"));
    server.env("AZURITE_ACCOUNTS", format!("team:{KEY}")).args([
        "--blobHost",
        "127.0.0.1",
        "--blobPort",
        &port.to_string(),
    ]);
    server.args(["--disableTelemetry", "--silent", "--inMemoryPersistence", "--skipApiVersionCheck"]);
    let _server = Running::start(&mut server).serving(port);
    let client =
        |words: &[&str]| Outcome::of(python("azurite.py").args([&port.to_string(), KEY]).args(words)).success();
    client(&["make"]);

    let endpoint = format!("http://127.0.0.1:{port}/team");
    let connection = |key: &str| {
        vec![("AZURE_STORAGE_CONNECTION_STRING", format!("AccountName=team;AccountKey={key};BlobEndpoint={endpoint};"))]
    };
    let plain = [("AZURE_STORAGE_ACCOUNT", "team"), ("AZURE_STORAGE_KEY", KEY), ("AZURE_STORAGE_ENDPOINT", &endpoint)];
    let job = || {
        let mut job = scratch.job("--job j -d az://profiles/runs", "cuda repeat=300 { push=step kernel=k pop }");
        job.env("HOME", scratch.path(""));
        job
    };
    Outcome::of(job().envs(connection(KEY))).success().says("Wrote Parquet to az://profiles/runs");
    Outcome::of(job().envs(plain)).success().says("Wrote Parquet to az://profiles/runs");
    assert!(!Outcome::of(job().envs(connection("d3Jvbmc="))).refused("403").stderr.contains("d3Jvbmc"));

    Outcome::of(scratch.gputap("compact az://profiles/runs").envs(connection(KEY))).success().says("merged");
    let mut query = scratch.gputap("query -f csv az://profiles/runs");
    let counted = Outcome::of(query.arg("SELECT count(*) AS n FROM kernels").envs(connection(KEY)));
    assert_eq!(counted.success().says("The data is complete").stdout, "n\n600\n");
    std::fs::create_dir(scratch.path("fetched")).unwrap();
    client(&["fetch", scratch.path("fetched").to_str().unwrap()]);
    assert_eq!(stored::<Kernel>(&scratch.path("fetched/runs")).len(), 600);
    assert_eq!(crate::support::files(&scratch.path("fetched/runs/kernels")).len(), 1);
}
