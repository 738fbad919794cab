//! The flags for rocprofv3's summaries, and for those of `rocpd summary`.

use clap::{Args, ValueEnum};
use gputap_config::Pattern;

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Statistics at the end")]
pub(crate) struct SummaryFlags {
    /// Print rocprofv3's statistics, in one table for all domains
    #[arg(short = 'S', long)]
    pub(crate) summary: bool,
    /// Print a table for each domain
    #[arg(short = 'D', long)]
    pub(crate) summary_per_domain: bool,
    /// Print a table for the domains that each of these matches, such as 'KERNEL_DISPATCH|MEMORY_COPY'
    #[arg(long, value_name = "PATTERN", num_args = 1..)]
    pub(crate) summary_groups: Vec<Pattern>,
    /// Where they go: `stderr`, `stdout`, or a name for a file beside the other outputs [default: stderr]
    #[arg(long, value_name = "NAME")]
    pub(crate) summary_output_file: Option<String>,
    /// The unit of their times [default: nsec]
    #[arg(short = 'u', long, value_name = "UNIT")]
    pub(crate) summary_units: Option<TimeUnit>,
}

impl SummaryFlags {
    pub(crate) fn asks_for_any(&self) -> bool {
        self.summary || self.summary_per_domain || !self.summary_groups.is_empty()
    }

    /// The unit's name, and its nanoseconds.
    pub(crate) fn unit(&self) -> (&'static str, f64) {
        match self.summary_units {
            Some(TimeUnit::Sec) => ("sec", 1e9),
            Some(TimeUnit::Msec) => ("msec", 1e6),
            Some(TimeUnit::Usec) => ("usec", 1e3),
            Some(TimeUnit::Nsec) | None => ("nsec", 1.0),
        }
    }
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum TimeUnit {
    Sec,
    Msec,
    Usec,
    Nsec,
}

#[derive(Args)]
pub(crate) struct RocpdSummaryFlags {
    #[command(flatten)]
    pub(crate) files: super::RocpdFiles,
    /// What to write
    #[arg(short, long, value_name = "FORMAT", num_args = 1.., default_value = "console", ignore_case = true)]
    pub(crate) format: Vec<TableFormat>,
    /// Add a table of the domains
    #[arg(long)]
    pub(crate) domain_summary: bool,
    /// Add each table by process too
    #[arg(long)]
    pub(crate) summary_by_rank: bool,
    /// Only these, such as KERNEL, HIP, HSA or MARKER; NONE leaves out all calls and markers
    #[arg(long, value_name = "NAME", num_args = 1..)]
    pub(crate) region_categories: Vec<String>,
    /// Cut kernels' names down to the function's own
    #[arg(long)]
    pub(crate) truncate_kernels: bool,
    /// Keep kernels' names mangled
    #[arg(long)]
    pub(crate) mangled_kernels: bool,
    /// Name each kernel after the innermost range around its launch
    #[arg(long)]
    pub(crate) kernel_rename: bool,
    #[command(flatten)]
    pub(crate) cut: super::CutFlags,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum TableFormat {
    Console,
    Csv,
    Html,
    Json,
    Md,
}
