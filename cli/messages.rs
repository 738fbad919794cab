//! gputap's own messages, which go to stderr so that the job's output stays its own.

use std::fmt;
use std::io::{self, Write};

use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry::LookupSpan;

pub(crate) const ERROR: &str = "gputap: error: ";

struct Plain;

impl<S: Subscriber + for<'a> LookupSpan<'a>, N: for<'a> FormatFields<'a> + 'static> FormatEvent<S, N> for Plain {
    fn format_event(&self, context: &FmtContext<'_, S, N>, mut out: Writer<'_>, event: &Event<'_>) -> fmt::Result {
        out.write_str(match *event.metadata().level() {
            Level::ERROR => ERROR,
            Level::WARN => "gputap: warning: ",
            _ => "gputap: ",
        })?;
        context.format_fields(out.by_ref(), event)?;
        writeln!(out)
    }
}

/// Shows our crates' messages and no library's, since those can hold a URL with its credentials.
pub(crate) fn install(level: &str) {
    let level = if level == "env" { std::env::var("ROCPROF_LOG_LEVEL").unwrap_or_default() } else { level.to_owned() };
    let level = match level.to_lowercase().as_str() {
        "fatal" | "error" => Level::ERROR,
        "warning" => Level::WARN,
        "trace" | "config" => Level::DEBUG,
        _ => Level::INFO,
    };
    let lines =
        tracing_subscriber::fmt::layer().event_format(Plain).with_writer(std::io::stderr).log_internal_errors(false);
    // A program that embeds gputap may have a subscriber of its own, which then stays.
    let _ =
        tracing_subscriber::registry().with(lines.with_filter(Targets::new().with_target("gputap", level))).try_init();
}

/// Writes lines in one piece. A closed pipe is no reason to fail, least of all after the job has run.
pub(crate) fn show(mut out: impl Write, lines: &[String]) {
    let _ = out.write_all((lines.join("\n") + "\n").as_bytes());
}

/// A reader that has had enough, as `head` does, is no failure.
pub(crate) fn unless_unread(outcome: anyhow::Result<()>) -> anyhow::Result<()> {
    let is_closed = |error: &anyhow::Error| {
        error.downcast_ref().is_some_and(|it: &io::Error| it.kind() == io::ErrorKind::BrokenPipe)
    };
    outcome.or_else(|error| if is_closed(&error) { Ok(()) } else { Err(error) })
}

/// JSON that is safe on a terminal. Its writers leave the control characters above ASCII's as they are.
pub(crate) struct Json<'a>(pub(crate) &'a str);

impl fmt::Display for Json<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|character| match character {
            '\x7f'..='\u{9f}' => write!(out, "\\u{:04x}", u32::from(character)),
            _ => fmt::Write::write_char(out, character),
        })
    }
}
