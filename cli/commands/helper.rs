//! `gputap helper`, which only gputap itself runs.

use std::process::ExitCode;

use anyhow::Result;
use gputap_host::Agent;

use crate::arguments::Helper;
use crate::messages;

pub(crate) fn helper(helper: &Helper) -> Result<ExitCode> {
    match helper {
        Helper::Counters { wanted } => {
            let findings = Agent::install(super::AGENT)?.counters(&wanted.join(" "))?.into_iter();
            let all: Result<Vec<_>, _> =
                findings.map(|it| if it.found { Ok((it.subject, it.detail)) } else { Err(it.detail) }).collect();
            messages::show(std::io::stdout(), &[String::new(), serde_json::to_string(&all)?]);
        }
    }
    Ok(ExitCode::SUCCESS)
}
