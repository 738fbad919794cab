//! The flags that only tune rocprofv3's own internals. They change nothing in gputap's result.

use clap::Args;

#[derive(Args)]
pub(crate) struct InternalFlags {
    #[arg(long, hide = true)]
    perfetto_buffer_size: Option<u64>,
    #[arg(long, hide = true, value_parser = ["discard", "ring_buffer"])]
    perfetto_buffer_fill_policy: Option<String>,
    #[arg(long, hide = true)]
    perfetto_shmem_size_hint: Option<u64>,
    /// `system` would send the trace to a daemon.
    #[arg(long, hide = true, value_parser = ["inprocess"])]
    perfetto_backend: Option<String>,
    #[arg(long, hide = true)]
    disable_signal_handlers: bool,
}

impl InternalFlags {
    /// Says why those that were given have no effect.
    pub(crate) fn note(&self) {
        let sizes = self.perfetto_buffer_size.or(self.perfetto_shmem_size_hint);
        if sizes.is_some() || self.perfetto_buffer_fill_policy.is_some() || self.perfetto_backend.is_some() {
            tracing::info!("the --perfetto-* flags have no effect: gputap streams the whole trace into its file");
        }
        if self.disable_signal_handlers {
            tracing::info!("--disable-signal-handlers has no effect: gputap installs none in the job");
        }
    }
}
