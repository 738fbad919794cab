//! The flags that only tune rocprofv3's and rocpd's own internals. They change nothing in gputap's result.

use clap::Args;

#[derive(Args, Default)]
pub(crate) struct WriterFlags {
    #[arg(long, hide = true)]
    perfetto_buffer_size: Option<String>,
    #[arg(long, hide = true, value_parser = ["discard", "ring_buffer"])]
    perfetto_buffer_fill_policy: Option<String>,
    #[arg(long, hide = true)]
    perfetto_shmem_size_hint: Option<String>,
    /// `system` would send the trace to a daemon.
    #[arg(long, hide = true, value_parser = ["inprocess"])]
    perfetto_backend: Option<String>,
    #[arg(long, hide = true)]
    automerge_limit: Option<u32>,
}

impl WriterFlags {
    /// Says why those that were given have no effect.
    pub(crate) fn note(&self) {
        let sizes = [&self.perfetto_buffer_size, &self.perfetto_shmem_size_hint];
        if sizes.into_iter().chain([&self.perfetto_buffer_fill_policy, &self.perfetto_backend]).any(Option::is_some) {
            tracing::info!("the --perfetto-* flags have no effect: gputap streams the whole trace into its file");
        }
        if self.automerge_limit.is_some() {
            tracing::info!("--automerge-limit has no effect: gputap reads any number of databases");
        }
    }
}

#[derive(Args)]
pub(crate) struct InternalFlags {
    #[arg(long, hide = true)]
    disable_signal_handlers: bool,
    #[arg(long, hide = true)]
    process_sync: bool,
    /// gputap knows no other.
    #[arg(long, hide = true, value_parser = ["1"])]
    sdk_soversion: Option<String>,
    #[arg(long, hide = true, alias = "realpath")]
    readlink: bool,
}

impl InternalFlags {
    /// Says why those that were given have no effect.
    pub(crate) fn note(&self) {
        let notes = [
            (self.disable_signal_handlers, "--disable-signal-handlers has no effect: gputap installs none in the job"),
            (
                self.process_sync,
                "--process-sync has no effect: gputap writes the output, and the job's processes do not",
            ),
            (
                self.sdk_soversion.is_some() || self.readlink,
                "the flags for the SDK's file name have no effect: the job's own is used",
            ),
        ];
        notes.into_iter().filter(|note| note.0).for_each(|(_, note)| tracing::info!("{note}"));
    }
}
