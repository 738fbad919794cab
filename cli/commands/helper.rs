//! `gputap helper`, which only gputap itself runs.

use std::process::ExitCode;

use anyhow::Result;
use gputap_formats::thread_trace;
use gputap_host::{Agent, SdkHelper};

use crate::arguments::Helper;
use crate::messages;

pub(crate) fn helper(helper: &Helper) -> Result<ExitCode> {
    match helper {
        Helper::Counters { rocm_root, wanted } => {
            let findings = Agent::install(super::AGENT)?.counters(&wanted.join(" "), rocm_root.as_deref())?.into_iter();
            let (found, missing): (Vec<_>, Vec<_>) = findings.partition(|finding| finding.found);
            let all = if found.is_empty() {
                Err(missing.into_iter().map(|vendor| vendor.detail).collect::<Vec<_>>().join("; "))
            } else {
                Ok(found.into_iter().map(|counter| (counter.subject, counter.detail)).collect::<Vec<_>>())
            };
            messages::show(std::io::stdout(), &[String::new(), serde_json::to_string(&all)?]);
        }
        Helper::Decode { into, library_path, counter, streams } => {
            let outcome = thread_trace::decode(streams, library_path, counter, into);
            let status = if outcome.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE };
            messages::show(std::io::stdout(), &outcome.unwrap_or_else(|cause| vec![format!("{cause:#}")]));
            return Ok(status);
        }
        Helper::Attach { attacher, pid } => SdkHelper::run(attacher, *pid)?,
        Helper::Workload { part } => super::self_test::workload(*part)?,
    }
    Ok(ExitCode::SUCCESS)
}
