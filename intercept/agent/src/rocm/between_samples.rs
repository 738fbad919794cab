//! Switches rocprofiler-sdk's tracing off after a sample, and on again for the next.

use gputap_ring::Settings;
use gputap_ring::record::BetweenSamples;

use super::tool::{self, with_recording};
use crate::sampling::{Level, Switch};

/// Whether something was asked for that needs every dispatch or every call.
fn must_trace(settings: &Settings) -> bool {
    settings.att || settings.pc_sampling || settings.allocations || settings.api
}

fn follow_level() {
    with_recording(|tool, recording| {
        if let Some(sampling) = recording.session.sampling.as_ref().filter(|_| !must_trace(tool.settings)) {
            tool.trace_work(recording.session, sampling.level() > Level::Off);
        }
    });
}

pub(super) fn switch() -> Switch {
    let rest = || match tool::current().is_some_and(|tool| must_trace(tool.settings)) {
        true => (BetweenSamples::Tracing, 0.0),
        false => (BetweenSamples::Idle, 0.0),
    };
    Switch { follow_level, rest, needs_lead_out: false }
}
