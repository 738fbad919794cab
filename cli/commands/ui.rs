//! `gputap ui`.

use std::io::Write;
use std::process::{Command, ExitCode, Stdio};

use anyhow::{Context, Result};
use gputap_ui::{Input, Server, Settings};
use tokio::signal::unix::{SignalKind, signal};

use crate::Registry;
use crate::arguments::UiFlags;
use crate::tables::Place;

fn open_browser(url: &str) {
    let has_display = ["DISPLAY", "WAYLAND_DISPLAY", "BROWSER"].iter().any(|name| std::env::var_os(name).is_some());
    let mut opener = Command::new("xdg-open");
    opener.arg(url).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    match has_display.then(|| opener.spawn()) {
        Some(Ok(mut opener)) => _ = std::thread::spawn(move || opener.wait()),
        _ => tracing::info!("no browser can be opened here; from another machine, forward the port with `ssh -L`"),
    }
}

pub(crate) fn ui(flags: &UiFlags, registry: &Registry) -> Result<ExitCode> {
    let mut places =
        vec![(Place::find_or_await(&flags.inputs, flags.job.as_deref(), &flags.reading, registry)?, &flags.inputs[..])];
    for other in flags.compare.iter().map(std::slice::from_ref) {
        places.push((Place::find(other, None, &flags.reading, registry)?, other));
    }
    let input = |(place, names): &(Place, &[String])| {
        Ok(Input { names: names.to_vec(), store: place.store(&flags.reading)?.0, is_converted: place.is_converted() })
    };
    let settings = Settings {
        inputs: places.iter().map(input).collect::<Result<_>>()?,
        job: flags.job.clone(),
        port: flags.port.unwrap_or(0),
        source_folders: [&[std::env::current_dir().context("the current folder is gone")?], &flags.sources[..]]
            .concat(),
        memory_bytes: flags.reading.memory_limit.0 as usize,
    };
    super::block_on(async {
        let [interrupt, terminate, hangup] =
            [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()].map(signal);
        let (mut interrupt, mut terminate, mut hangup) = (interrupt?, terminate?, hangup?);
        let server = Server::bind(settings).await?;
        writeln!(std::io::stdout(), "{}", server.url())?;
        tracing::info!("serving until Ctrl-C. Whoever has that URL can read the profile");
        if !flags.no_open {
            open_browser(&server.one_time_url());
        }
        // Returning deletes the temporary files.
        server
            .serve(async move {
                tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {}, _ = hangup.recv() => {} }
            })
            .await?;
        Ok(ExitCode::SUCCESS)
    })
}
