//! Builds the interceptor with a nested cargo, so that the binary can carry it.

use std::env;
use std::path::PathBuf;
use std::process::Command;

fn main() {
    for input in ["intercept/agent", "intercept/ring", "Cargo.toml", "Cargo.lock"] {
        println!("cargo::rerun-if-changed={input}");
    }
    let variable = |name| env::var(name).expect("cargo sets it");
    let (target, folder) = (variable("TARGET"), PathBuf::from(variable("OUT_DIR")).join("agent"));
    let status = Command::new(variable("CARGO"))
        .args(["build", "--locked", "--package", "gputap-agent", "--profile", "agent", "--target", &target])
        // The outer cargo holds the lock on its own folders.
        .arg("--target-dir")
        .arg(&folder)
        .env("CARGO_BUILD_BUILD_DIR", &folder)
        // Under clippy, these would lint the interceptor instead of building it.
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .env_remove("CLIPPY_ARGS")
        .status();
    assert!(status.is_ok_and(|status| status.success()), "the interceptor did not build");
    println!(
        "cargo::rustc-env=GPUTAP_AGENT_LIBRARY={}",
        folder.join(target).join("agent/libgputap_agent.so").display()
    );
}
