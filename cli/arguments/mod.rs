//! The command line.

mod internals;
mod reading;

use std::ffi::OsString;
use std::num::NonZeroU32;
use std::path::PathBuf;

use clap::builder::{BoolishValueParser, NonEmptyStringValueParser, PossibleValuesParser};
use clap::{ArgAction, Args, Parser, Subcommand, ValueEnum};
use gputap_config::{Bytes, CounterName, JobId, LightPattern, PcMethod, PcUnit, Period};
use gputap_formats::Format;

use crate::cut::{Numbers, Time};
use internals::InternalFlags;
pub(crate) use reading::*;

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
    Counters { wanted: Vec<String> },
    /// Decodes one dispatch's thread trace
    Decode {
        #[arg(long)]
        into: PathBuf,
        #[arg(long)]
        library_path: Vec<PathBuf>,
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
    #[command(flatten)]
    pub(crate) capture: CaptureFlags,
}

#[derive(Args)]
pub(crate) struct CaptureFlags {
    #[command(flatten)]
    pub(crate) output: OutputFlags,
    /// Trace only as many whole steps as cost the job this share of its time, such as 1%
    #[arg(long, value_name = "PERCENT")]
    pub(crate) max_overhead: Option<gputap_config::Budget>,
    /// `light` traces kernels and copies for a few seconds of each minute, and the rest always [default: full]
    #[arg(long, value_name = "NAME")]
    pub(crate) preset: Option<gputap_config::Preset>,
    /// Make the job wait for gputap, where records would else be dropped and counted
    #[arg(long)]
    pub(crate) lossless: bool,
    /// Find the calling lines of a C++ or CUDA program too, by unwinding its stack at each launch
    #[arg(long)]
    pub(crate) native_call_sites: bool,
    /// Keep the aggregates, and the detail only around a slow step, a crash or `gputap dump`
    #[arg(long)]
    pub(crate) flight_recorder: bool,
    /// Record the layers of Arm NN programs that have profiling turned on
    #[arg(long)]
    pub(crate) armnn: bool,
    #[command(flatten)]
    pub(crate) trace: TraceFlags,
    #[command(flatten)]
    pub(crate) control: ControlFlags,
    #[command(flatten)]
    pub(crate) hardware: HardwareFlags,
    #[command(flatten)]
    pub(crate) att: AttFlags,
    #[command(flatten)]
    pub(crate) internals: InternalFlags,
}

#[derive(Args)]
#[command(next_help_heading = "Thread trace (AMD)")]
pub(crate) struct AttFlags {
    /// Trace each instruction of each kernel's first launch, or of those that the --kernel-* flags choose
    #[arg(long, visible_alias = "advanced-thread-trace")]
    pub(crate) att: bool,
    /// Look for AMD's decoder in these folders first
    #[arg(long, value_name = "DIR", num_args = 1..)]
    pub(crate) att_library_path: Vec<PathBuf>,
    /// The compute unit to trace [default: 1]
    #[arg(long, value_name = "N", value_parser = number::<u8>)]
    pub(crate) att_target_cu: Option<u8>,
    /// The shader engines to trace it in [default: 0x1]
    #[arg(long, value_name = "MASK", value_parser = number::<u32>)]
    pub(crate) att_shader_engine_mask: Option<u32>,
    /// Its SIMDs: a mask on gfx9, and one's number on later GPUs [default: 0xf]
    #[arg(long, value_name = "MASK", value_parser = number::<u8>)]
    pub(crate) att_simd_select: Option<u8>,
    /// The room for one dispatch's trace [default: 256 MiB]
    #[arg(long, value_name = "SIZE", value_parser = |text: &str| number(text).map(Bytes).or_else(|_| text.parse()))]
    pub(crate) att_buffer_size: Option<Bytes>,
}

/// In decimal, or after `0x` in hexadecimal.
fn number<T: TryFrom<u64>>(text: &str) -> Result<T, String> {
    let number = text.strip_prefix("0x").map_or_else(|| text.parse(), |hex| u64::from_str_radix(hex, 16));
    number.map_err(|cause| cause.to_string())?.try_into().map_err(|_| "it is too large".to_owned())
}

#[derive(Args)]
#[command(next_help_heading = "Counters and sampling")]
pub(crate) struct HardwareFlags {
    /// Read these counters for each dispatch; kernels then run one at a time
    #[arg(long, value_name = "NAME", num_args = 1.., value_delimiter = ',')]
    pub(crate) pmc: Vec<CounterName>,
    /// Read those on this file's `pmc:` lines too
    #[arg(short, long, value_name = "FILE")]
    pub(crate) input: Option<PathBuf>,
    /// Only for the kernels whose demangled names have a match of this
    #[arg(long, value_name = "PATTERN")]
    pub(crate) kernel_include_regex: Option<LightPattern>,
    /// Not for those
    #[arg(long, value_name = "PATTERN")]
    pub(crate) kernel_exclude_regex: Option<LightPattern>,
    /// Only for these of each kernel's launches, counted from 1, such as `1-3,7`
    #[arg(long, value_name = "RANGES", num_args = 1..)]
    pub(crate) kernel_iteration_range: Vec<String>,
    /// Sample SM activity, tensor-core activity and memory bandwidth, which serializes nothing (NVIDIA)
    #[arg(long)]
    pub(crate) timer_counters: bool,
    /// Sample the program counter, as any of the next three flags does too
    #[arg(long, visible_alias = "pc-sampling-beta-enabled")]
    pub(crate) pc_sampling: bool,
    /// `host_trap` or `stochastic` (AMD)
    #[arg(long, value_name = "METHOD")]
    pub(crate) pc_sampling_method: Option<PcMethod>,
    /// `cycles`, `instructions`, or `time` in microseconds
    #[arg(long, value_name = "UNIT")]
    pub(crate) pc_sampling_unit: Option<PcUnit>,
    /// How many of those lie between two samples
    #[arg(long, value_name = "N")]
    pub(crate) pc_sampling_interval: Option<NonZeroU32>,
}

#[derive(Args)]
#[command(next_help_heading = "When to record")]
pub(crate) struct ControlFlags {
    /// Start paused, until the job calls cudaProfilerStart or roctxProfilerResume, or `gputap resume` is run
    #[arg(long)]
    pub(crate) selected_regions: bool,
    /// Let those calls nest: each resume needs a pause of its own
    #[arg(long)]
    pub(crate) selected_regions_ref_count: bool,
    /// Wait, record, and do both so many times (0: for ever); several follow each other
    #[arg(short = 'P', long, value_name = "DELAY:DURATION:REPEAT", num_args = 1.., conflicts_with = "selected_regions")]
    pub(crate) collection_period: Vec<String>,
    /// The unit of those times
    #[arg(long, value_name = "UNIT", default_value = "sec", value_parser = ["hour", "min", "sec", "msec", "usec",
        "nsec"])]
    pub(crate) collection_period_unit: String,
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
#[command(next_help_heading = "What to keep")]
pub(crate) struct CutFlags {
    /// From this time: in the trace's nanoseconds, or after its start as in `25%` or `1.5s`
    #[arg(long, value_name = "TIME")]
    pub(crate) start: Option<Time>,
    /// Up to this time
    #[arg(long, value_name = "TIME")]
    pub(crate) end: Option<Time>,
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
    /// Print rocprofv3's statistics at the end, for each domain
    #[arg(short = 'S', long, visible_short_alias = 'D', visible_alias = "summary-per-domain")]
    pub(crate) summary: bool,
    /// The unit of their times [default: nsec]
    #[arg(short = 'u', long, value_name = "UNIT")]
    pub(crate) summary_units: Option<TimeUnit>,
    /// Write the run's settings to NAME_config.json
    #[arg(long)]
    pub(crate) output_config: bool,
}

#[derive(Args)]
#[command(next_help_heading = "What to record (with none of these: kernels, copies, ranges and launch calls)")]
pub(crate) struct TraceFlags {
    /// Kernels
    #[arg(long)]
    pub(crate) kernel_trace: bool,
    /// Copies and memsets
    #[arg(long)]
    pub(crate) memory_copy_trace: bool,
    /// Ranges and marks, with NCCL's and RCCL's calls
    #[arg(long, visible_alias = "rccl-trace")]
    pub(crate) marker_trace: bool,
    /// Allocations and frees, with AMD's scratch memory
    #[arg(long, visible_alias = "scratch-memory-trace")]
    pub(crate) memory_allocation_trace: bool,
    /// Every call of the GPU's runtime and driver
    #[arg(long, visible_aliases = ["hip-trace", "hip-runtime-trace"])]
    pub(crate) api_trace: bool,
    /// All of the above
    #[arg(short, long)]
    pub(crate) runtime_trace: bool,
    /// Every call, and on AMD HSA's too
    #[arg(long, visible_aliases = ["hsa-core-trace", "hsa-amd-trace"])]
    pub(crate) hsa_trace: bool,
    /// All of the above
    #[arg(short, long)]
    pub(crate) sys_trace: bool,
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum TimeUnit {
    Sec,
    Msec,
    Usec,
    Nsec,
}

fn formats() -> PossibleValuesParser {
    PossibleValuesParser::new(["parquet"].into_iter().chain(Format::all_names()))
}
