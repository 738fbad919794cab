//! The command line.

mod capture;
mod internals;
mod reading;
mod statistics;
mod trace;

use std::ffi::OsString;
use std::path::PathBuf;

use clap::builder::{BoolishValueParser, NonEmptyStringValueParser, PossibleValuesParser};
use clap::{ArgAction, Args, Parser, Subcommand, ValueEnum};
use gputap_config::{JobId, Period};
use gputap_formats::Format;

use crate::cut::{Numbers, Time};
pub(crate) use capture::*;
use internals::WriterFlags;
pub(crate) use reading::*;
pub(crate) use statistics::*;

/// A GPU profiler that stays on for a whole training run.
#[derive(Parser)]
#[command(name = "gputap", version, args_override_self = true)]
pub(crate) struct Arguments {
    #[command(subcommand)]
    pub(crate) command: Command,
    /// How much gputap says; `env` takes it from ROCPROF_LOG_LEVEL
    #[arg(long, global = true, value_name = "LEVEL", default_value = "info", value_parser = ["fatal", "error",
        "warning", "info", "trace", "config", "env"])]
    pub(crate) log_level: String,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Profile a command and all its descendants
    Run(Box<RunFlags>),
    /// Profile a process that is already running, and then leave it
    ///
    /// This is the one command that puts a job at risk: it stops one of its threads for a moment, and makes it call
    /// into glibc.
    Attach(Box<AttachFlags>),
    /// Send recorded files or folders through the same stages and sinks
    Convert(Box<ConvertFlags>),
    /// Give the statistics of `rocpd summary`, for anything that `convert` reads
    Summary(Box<RocpdSummaryFlags>),
    /// Join recordings into one rocpd database, as `rocpd merge` does
    Merge(RocpdFiles),
    /// Say where a job's time went, and what to try
    Report(ReportFlags),
    /// Compare two jobs, by step, kernel and range
    Diff(DiffFlags),
    /// Run SQL over the tables
    Query(QueryFlags),
    /// Open a job in the browser: its findings, its timeline and its code
    Ui(UiFlags),
    /// Watch this user's running captures
    Top {
        /// Print them once, as happens anyway where the output is no terminal
        #[arg(long)]
        once: bool,
    },
    /// Validate a config
    Check {
        /// The TOML file
        file: PathBuf,
    },
    /// Say what this machine can capture
    Doctor {
        /// Also capture a job with known answers on the first GPU, and check each feature
        #[arg(long)]
        self_test: bool,
        /// With this config
        #[arg(short, long, value_name = "FILE", requires = "self_test")]
        config: Option<PathBuf>,
    },
    /// Replay a bundled recording of a real training job; needs no GPU
    Demo(Box<OutputFlags>),
    /// Leave out what a running job launches from now on
    Pause {
        #[command(flatten)]
        chosen: Chosen,
        /// Also let go of CUPTI until `resume`, so that torch.profiler in the job can have it
        #[arg(long)]
        release: bool,
    },
    /// Record a running job again
    Resume(Chosen),
    /// Have a running capture write out its flight recorder and close its open files
    Dump(Chosen),
    /// Finish the outputs that a gputap which was killed, or could not reach its store, has left
    Recover {
        /// Where that gputap wrote: a folder or a URL
        #[arg(value_name = "DIR")]
        directory: String,
        /// Its config, if that has `state_dir` or the store's `options`
        #[arg(short, long, value_name = "FILE")]
        config: Option<PathBuf>,
    },
    /// Merge the small Parquet files of a folder or a bucket; jobs may go on writing, and readers reading
    Compact {
        /// Where gputap wrote: a folder or a URL
        #[arg(value_name = "DIR")]
        directory: String,
        /// Only this job's files [default: all jobs']
        #[arg(long, value_name = "ID")]
        job: Option<String>,
        /// A config, for the store's `options` and its `roll_size`
        #[arg(short, long, value_name = "FILE")]
        config: Option<PathBuf>,
    },
    /// Print a shell's completions
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
    /// Work that gputap has a process of its own do, since it starts a vendor's library
    #[command(hide = true, subcommand)]
    Helper(Helper),
}

#[derive(Subcommand)]
pub(crate) enum Helper {
    /// Lists the counters
    Counters {
        #[arg(long)]
        rocm_root: Option<PathBuf>,
        wanted: Vec<String>,
    },
    /// Decodes one dispatch's thread trace
    Decode {
        #[arg(long)]
        into: PathBuf,
        #[arg(long)]
        library_path: Vec<PathBuf>,
        #[arg(long)]
        counter: Vec<String>,
        streams: Vec<PathBuf>,
    },
    /// Has rocprofiler-sdk attach to a process
    Attach { attacher: PathBuf, pid: i32 },
    /// Is the self-test's job
    Workload { part: Part },
}

/// What the self-test's job does.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum Part {
    /// A known number of each thing
    Counted,
    /// Long kernels for a while
    Busy,
    /// Those until its input ends
    Endless,
}

/// Which of this user's captures on this host. With no choice, all must be of one job.
#[derive(Args)]
#[group(multiple = false)]
pub(crate) struct Chosen {
    /// The capture whose gputap has this pid
    pub(crate) pid: Option<u32>,
    /// The captures of this job
    #[arg(long, value_name = "ID")]
    pub(crate) job: Option<String>,
    /// All captures
    #[arg(long)]
    pub(crate) all: bool,
}

#[derive(Args)]
pub(crate) struct RunFlags {
    /// Libraries to preload into the job alone, after those of ROCPROF_PRELOAD
    #[arg(long, value_name = "LIBRARY", num_args = 1..)]
    pub(crate) preload: Vec<OsString>,
    /// With `continue`, the job runs, and its status is its own, whatever fails in gputap
    #[arg(long, value_name = "WHAT", default_value = "stop")]
    pub(crate) on_error: OnError,
    /// Attach to this process, as `gputap attach` does, and start none
    #[arg(short = 'p', long, visible_alias = "pid", value_name = "PID", conflicts_with_all = ["command", "preload"])]
    pub(crate) attach: Option<u32>,
    /// Leave it after this many milliseconds
    #[arg(long, value_name = "N", requires = "attach")]
    pub(crate) attach_duration_msec: Option<u32>,
    /// Attach to those of its descendants that use a GPU too
    #[arg(long, requires = "attach")]
    pub(crate) attach_children: bool,
    /// Record only these ranks, such as `0-3,8`, and run the others without gputap
    #[arg(long, value_name = "RANGES", value_delimiter = ',', conflicts_with = "attach")]
    pub(crate) profile_mpi_ranks: Vec<Numbers>,
    /// The variable that has the rank for that flag [default: the launcher's]
    #[arg(long, value_name = "NAME", requires = "profile_mpi_ranks")]
    pub(crate) mpi_world_rank_variable: Option<String>,
    #[arg(long, hide = true, requires = "mpi_world_rank_variable")]
    mpi_world_size_variable: Option<String>,
    /// gputap always finishes its output before it returns
    #[arg(long, requires = "attach", hide = true)]
    attach_sync_output: bool,
    /// List the GPU's counters, and start nothing
    #[arg(short = 'L', long)]
    pub(crate) list_avail: bool,
    /// The job
    #[arg(required_unless_present_any = ["attach", "list_avail"], trailing_var_arg = true, value_name = "COMMAND")]
    pub(crate) command: Vec<OsString>,
    #[command(flatten)]
    pub(crate) capture: CaptureFlags,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum OnError {
    Stop,
    Continue,
}

#[derive(Args)]
pub(crate) struct AttachFlags {
    /// The process
    pub(crate) pid: u32,
    /// Leave it after this long, such as `30s` [default: at Ctrl-C]
    #[arg(long, value_name = "TIME")]
    pub(crate) duration: Option<Period>,
    /// Attach to those of its descendants that use a GPU too
    #[arg(long)]
    pub(crate) attach_children: bool,
    #[command(flatten)]
    pub(crate) capture: CaptureFlags,
}

#[derive(Args)]
pub(crate) struct ConvertFlags {
    /// rocpd databases, rocprofv3's CSV, JSON or thread traces, torch.profiler traces, Arm NN captures, gputap's own
    /// output, or folders of them
    #[arg(short, long, required = true, num_args = 1.., value_name = "PATH")]
    pub(crate) input: Vec<PathBuf>,
    /// Look for AMD's decoder of raw thread traces in these folders first
    #[arg(long, value_name = "DIR", num_args = 1..)]
    pub(crate) att_library_path: Vec<PathBuf>,
    #[command(flatten)]
    pub(crate) output: OutputFlags,
    #[command(flatten)]
    pub(crate) cut: CutFlags,
}

#[derive(Args)]
pub(crate) struct RocpdFiles {
    /// rocpd databases, or anything else that `convert` reads
    #[arg(short, long, required = true, num_args = 1.., value_name = "PATH")]
    pub(crate) input: Vec<PathBuf>,
    /// The folder of the output
    #[arg(short = 'd', long, value_name = "DIR", default_value = "rocpd-output-data")]
    pub(crate) output_path: PathBuf,
    /// The name of the merged database, or the start of the summaries' names
    #[arg(short, long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    pub(crate) output_file: Option<String>,
    #[arg(long, hide = true)]
    automerge_limit: Option<u32>,
}

#[derive(Args, Clone)]
#[command(next_help_heading = "What to keep")]
pub(crate) struct CutFlags {
    /// From this time: in the trace's nanoseconds, or after its start as in `25%` or `1.5s`
    #[arg(long, value_name = "TIME")]
    pub(crate) start: Option<Time>,
    /// Up to this time
    #[arg(long, value_name = "TIME")]
    pub(crate) end: Option<Time>,
    /// From the start of the marker of this name
    #[arg(long, value_name = "NAME", conflicts_with = "start")]
    pub(crate) start_marker: Option<String>,
    /// Up to the start of the marker of this name
    #[arg(long, value_name = "NAME", conflicts_with = "end")]
    pub(crate) end_marker: Option<String>,
    /// Whether what lies only partly in that span is kept
    #[arg(long, value_name = "BOOL", default_value = "true", action = ArgAction::Set,
        value_parser = BoolishValueParser::new())]
    pub(crate) inclusive: bool,
    /// These steps, counted from 0: `7`, `10-19` or `100-`
    #[arg(long, value_name = "RANGE")]
    pub(crate) steps: Option<Numbers>,
    /// These ranks, such as `0,4-7`
    #[arg(long, value_name = "RANGES", value_delimiter = ',', num_args = 1..)]
    pub(crate) ranks: Vec<Numbers>,
}

#[derive(Args, Default)]
pub(crate) struct OutputFlags {
    /// A TOML config; flags override it
    #[arg(short, long, value_name = "FILE")]
    pub(crate) config: Option<PathBuf>,
    /// Where output goes: a folder, or for Parquet an s3://, gs:// or az:// URL [default: gputap-out]
    #[arg(short = 'd', long, alias = "output-path", value_name = "DIR",
        value_parser = NonEmptyStringValueParser::new())]
    pub(crate) output_directory: Option<String>,
    /// The name of files other than Parquet; may hold %tag%, %pid%, %rank%, %hostname%, %job% and %run%
    #[arg(short, long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    pub(crate) output_file: Option<String>,
    /// What to write [default: parquet]
    #[arg(short = 'f', long, value_name = "FORMAT", num_args = 1.., value_delimiter = ',', value_parser = formats(),
        ignore_case = true)]
    pub(crate) output_format: Vec<String>,
    /// The id that joins the runs of all hosts and restarts [default: Slurm's or MPI's, else the run's own]
    #[arg(long, value_name = "ID")]
    pub(crate) job: Option<JobId>,
    /// Send metrics and traces to this OTLP receiver, over HTTP; Parquet is then written only with -d or -f
    #[arg(long, value_name = "URL")]
    pub(crate) otlp: Option<String>,
    /// Name each kernel after the innermost range around its launch
    #[arg(long)]
    pub(crate) kernel_rename: bool,
    /// Cut kernels' names down to the function's own
    #[arg(short = 'T', long)]
    pub(crate) truncate_kernels: bool,
    /// Keep kernels' names mangled
    #[arg(short = 'M', long)]
    pub(crate) mangled_kernels: bool,
    /// In a timeline, give a GPU a track for each queue instead of each stream
    #[arg(long)]
    pub(crate) group_by_queue: bool,
    /// Write rocprofv3's statistics with the CSV set; with no -f, that is written too
    #[arg(long)]
    pub(crate) stats: bool,
    /// Write the run's settings to NAME_config.json
    #[arg(long)]
    pub(crate) output_config: bool,
    /// With `type-relative`, CSV names agents as in `GPU 0`, and not as in `Agent 2`
    #[arg(short = 'A', long, alias = "agent-index-value", value_name = "KIND",
        value_parser = ["absolute", "relative", "type-relative"])]
    pub(crate) agent_index: Option<String>,
    /// Keep no output, other than Parquet, whose records come to less than this, at 128 bytes each
    #[arg(long, value_name = "KB")]
    pub(crate) minimum_output_data: Option<u32>,
    #[command(flatten)]
    pub(crate) writer: WriterFlags,
    #[command(flatten)]
    pub(crate) summary: SummaryFlags,
}

fn formats() -> PossibleValuesParser {
    PossibleValuesParser::new(["parquet"].into_iter().chain(Format::all_names()))
}
