//! `gputap doctor`.

use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use gputap_config::Capture;
use gputap_core::Run;
use gputap_host::{ARMNN_ADVICE, Agent, Finding, Live, PipelineLinks};

use crate::messages;

/// Fails only where nothing at all could be captured.
pub(crate) fn doctor() -> Result<ExitCode> {
    let agent = Agent::install(super::AGENT);
    let socket = Live::listen(&Capture::default(), &Run::new(None, "doctor", 0), None, PipelineLinks::default());
    let ours = [
        finding("Interceptor", agent.as_ref().map(|agent| format!("loads from {}", agent.path().display()))),
        finding("Socket", socket.as_ref().map(|_| "a job in this network namespace can connect".to_owned())),
    ];
    let vendors = agent.as_ref().map_or(Ok(Vec::new()), Agent::probe)?;

    let line = |Finding { subject, found, detail }: &Finding| {
        format!("{:<8}{subject:<15}{detail}", if *found { "ok" } else { "missing" })
    };
    let armnn = gputap_host::check_armnn();
    let armnn =
        finding("Arm NN", armnn.as_ref().map(|()| format!("`run --armnn` can have its socket. {ARMNN_ADVICE}")));
    let sdk = gputap_host::rocm::sdk(None).map_err(anyhow::Error::msg);
    let sdk = finding("AMD's SDK", sdk.as_ref().map(|path| path.display().to_string()));
    // What is missing for a vendor is of no use on a machine that has only the other's GPU.
    let has_nvidia = Path::new("/dev/nvidiactl").exists() || vendors.first().is_some_and(|driver| driver.found);
    let has_amd = Path::new("/dev/kfd").exists();
    let of_nvidia = vendors.iter().filter(|it| it.found || has_nvidia || !has_amd);
    let of_amd = Some(&sdk).filter(|it| it.found || has_amd || !has_nvidia);
    let mut lines: Vec<_> = ours.iter().chain(of_nvidia).chain(of_amd).chain([&armnn]).map(line).collect();
    let all_found = |findings: &[Finding]| findings.iter().all(|finding| finding.found);
    let verdict = match (all_found(&ours), all_found(&vendors) || sdk.found) {
        (true, true) => "This machine can capture kernels, copies, API calls, allocations and ranges.",
        (true, false) => {
            "This machine can capture NVTX ranges. GPU work needs what is missing; a PyTorch job brings its own CUPTI."
        }
        (false, _) => "This machine can capture nothing.",
    };
    lines.extend([String::new(), verdict.to_owned()]);
    messages::show(std::io::stdout(), &lines);
    Ok(if all_found(&ours) { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn finding(subject: &str, outcome: Result<String, &anyhow::Error>) -> Finding {
    Finding {
        subject: subject.to_owned(),
        found: outcome.is_ok(),
        detail: outcome.unwrap_or_else(|error| format!("{error:#}")),
    }
}
