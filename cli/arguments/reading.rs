//! The flags of the commands that read tables.

use std::path::PathBuf;

use clap::{Args, ValueEnum};
use gputap_config::Bytes;

pub(crate) const MEMORY_LIMIT: &str = "512MiB";

#[derive(Args)]
pub(crate) struct ReadingFlags {
    /// The run's config, if that has `state_dir` or the store's `options`; for other formats, how steps are found
    #[arg(short, long, value_name = "FILE")]
    pub(crate) config: Option<PathBuf>,
    /// What sorting, grouping and joining may take, before they spill to TMPDIR
    #[arg(long, value_name = "SIZE", default_value = MEMORY_LIMIT)]
    pub(crate) memory_limit: Bytes,
}

#[derive(Args)]
pub(crate) struct QueryFlags {
    /// A folder or a URL that gputap wrote to, or anything that `convert` reads
    #[arg(value_name = "DIR")]
    pub(crate) directory: String,
    /// The statement, or - to read it from the input; try `SHOW TABLES` and `DESCRIBE kernels`
    #[arg(allow_hyphen_values = true)]
    pub(crate) sql: String,
    /// Only this job's rows [default: all jobs']
    #[arg(long, value_name = "ID")]
    pub(crate) job: Option<String>,
    /// How to write the rows
    #[arg(short, long, default_value = "table")]
    pub(crate) format: QueryFormat,
    #[command(flatten)]
    pub(crate) reading: ReadingFlags,
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum QueryFormat {
    Table,
    Csv,
    Json,
}

#[derive(Args)]
pub(crate) struct ReportFlags {
    /// A folder or a URL that gputap wrote to, or anything that `convert` reads
    #[arg(value_name = "DIR", default_value = gputap_storage::DEFAULT_FOLDER)]
    pub(crate) inputs: Vec<String>,
    /// The job [default: the latest]
    #[arg(long, value_name = "ID")]
    pub(crate) job: Option<String>,
    /// How to write it [default: by the ending of --output, else text]
    #[arg(short, long)]
    pub(crate) format: Option<ReportFormat>,
    /// Write it to this file
    #[arg(short, long, value_name = "FILE")]
    pub(crate) output: Option<PathBuf>,
    /// Print the SQL of this analysis, or list them all, and read nothing
    #[arg(long, value_name = "NAME")]
    pub(crate) sql: Option<Option<String>>,
    /// How `spark.py` has Spark run the SQL
    #[arg(long, hide = true, requires_all = ["job", "output"])]
    pub(crate) other_engine: bool,
    #[command(flatten)]
    pub(crate) reading: ReadingFlags,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum ReportFormat {
    Text,
    Json,
    Html,
}

#[derive(Args)]
pub(crate) struct UiFlags {
    /// A folder or a URL that gputap writes to, or anything that `convert` reads
    #[arg(value_name = "DIR", default_value = gputap_storage::DEFAULT_FOLDER)]
    pub(crate) inputs: Vec<String>,
    /// The job that is shown first [default: the latest]
    #[arg(long, value_name = "ID")]
    pub(crate) job: Option<String>,
    /// Another folder, URL or file, whose jobs can be compared with these
    #[arg(long, value_name = "DIR")]
    pub(crate) compare: Option<String>,
    /// The port on 127.0.0.1 [default: any free one]
    #[arg(long, value_name = "N")]
    pub(crate) port: Option<u16>,
    /// Only print the URL, and open no browser
    #[arg(long)]
    pub(crate) no_open: bool,
    /// Also show the job's source files from this folder, besides those from the current one
    #[arg(long, value_name = "FOLDER")]
    pub(crate) sources: Vec<PathBuf>,
    #[command(flatten)]
    pub(crate) reading: ReadingFlags,
}

#[derive(Args)]
pub(crate) struct DiffFlags {
    /// A folder or a URL that gputap wrote to, or anything that `convert` reads
    pub(crate) before: String,
    /// Likewise
    pub(crate) after: String,
    /// The job in BEFORE [default: the latest]
    #[arg(long, value_name = "ID")]
    pub(crate) before_job: Option<String>,
    /// The job in AFTER [default: the latest]
    #[arg(long, value_name = "ID")]
    pub(crate) after_job: Option<String>,
    /// Exit with 1 if a step is slower by more than this, such as 5%, and by more than the noise
    #[arg(long, value_name = "PERCENT", value_parser = share)]
    pub(crate) fail_if_slower: Option<f64>,
    /// How to write it
    #[arg(short, long, default_value = "text")]
    pub(crate) format: DiffFormat,
    #[command(flatten)]
    pub(crate) reading: ReadingFlags,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum DiffFormat {
    Text,
    Json,
}

/// A bare 0.05 could mean either, so the sign is needed.
fn share(text: &str) -> Result<f64, &'static str> {
    let percent = text.strip_suffix('%').and_then(|number| number.trim().parse::<f64>().ok());
    percent.filter(|it| it.is_finite() && *it >= 0.0).map(|it| it / 100.0).ok_or("write a percentage, such as 5%")
}
