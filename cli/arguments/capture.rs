//! The flags that say what `run` and `attach` record.

use std::num::NonZeroU32;
use std::path::PathBuf;

use clap::Args;
use gputap_config::{Bytes, CounterName, LightPattern, PcMethod, PcUnit, TraceCounter};

use super::OutputFlags;
use super::internals::InternalFlags;
use super::trace::TraceFlags;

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
    /// The ROCm whose SDK the job gets, unless it has loaded one itself
    #[arg(long, value_name = "DIR")]
    pub(crate) rocm_root: Option<PathBuf>,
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
    /// The GPUs to trace [default: all]
    #[arg(long, value_name = "N", value_delimiter = ',')]
    pub(crate) att_gpu_index: Vec<u8>,
    /// Trace so many dispatches in a row, from each chosen one
    #[arg(long, value_name = "N")]
    pub(crate) att_consecutive_kernels: Option<u32>,
    /// Run the kernels that are not traced one at a time too
    #[arg(long)]
    pub(crate) att_serialize_all: bool,
    /// Sample these counters in the trace, each as NAME or NAME:SIMD_MASK (gfx9)
    #[arg(long, value_name = "NAMES", value_parser = words::<TraceCounter>)]
    pub(crate) att_perfcounters: Option<std::vec::Vec<TraceCounter>>,
    /// Their period, from 1 to 32 [default: 8]
    #[arg(long, value_name = "N")]
    pub(crate) att_perfcounter_ctrl: Option<u8>,
    /// Sample them on the traced compute unit alone
    #[arg(long)]
    pub(crate) att_perfcounter_target_only: bool,
    /// Sample the counters of the hardware's activity, with this period
    #[arg(long, value_name = "N", conflicts_with_all = ["att_perfcounters", "att_perfcounter_ctrl"])]
    pub(crate) att_activity: Option<u8>,
}

/// A list in one argument, in any case, with spaces or commas between its words.
fn words<T: std::str::FromStr<Err = String>>(text: &str) -> Result<Vec<T>, String> {
    text.to_uppercase().split([' ', ',']).filter(|word| !word.is_empty()).map(str::parse).collect()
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
    /// rocprofv3's input file: text with `pmc:` lines, or JSON or YAML with the flags of one or more runs
    #[arg(short, long, value_name = "FILE")]
    pub(crate) input: Option<PathBuf>,
    /// A YAML file that defines more counters (AMD)
    #[arg(short = 'E', long, value_name = "FILE")]
    pub(crate) extra_counters: Option<PathBuf>,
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
