//! The `[capture]` table.

use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use serde::de::Error;
use serde::{Deserialize, Deserializer};

use crate::{
    Budget, Bytes, CollectionPeriod, CounterName, Iterations, LightPattern, Pattern, PcMethod, PcUnit, Period, Preset,
    TraceCounter,
};

const STEP_MARKER: &str = r"^(step|ProfilerStep)\b";
/// The step ranges of vLLM and TensorRT-LLM. SGLang's are named like any other job's.
pub const SERVING_STEP_MARKER: &str =
    r"^(execute_(\d+_)?context_\d|gpu_model_runner: forward|\[Executor\] _forward_step)";

/// What is recorded in the job, and how.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Capture {
    /// The kinds of record to capture.
    #[serde(deserialize_with = "nonempty_kinds")]
    pub trace: Vec<Trace>,
    /// Whether AMD's scratch memory is recorded with the allocations.
    pub scratch_memory: bool,
    /// The ROCm whose SDK a job gets, unless it has loaded one itself.
    pub rocm_root: Option<PathBuf>,
    /// The share of the job's time that tracing may cost. With it, only samples of the work are traced.
    pub max_overhead: Option<Budget>,
    /// Whether all work on the GPU is traced, or only samples of that work.
    pub preset: Preset,
    /// How often a sample begins.
    pub sample_every: Period,
    /// How long a sample lasts.
    pub sample_for: Period,
    /// A pattern for the names of the ranges that are steps.
    #[serde(deserialize_with = "light_pattern")]
    pub step_marker: String,
    /// A pattern for the names of the optimizer's kernels, which end a step where the job opens no step ranges.
    pub step_kernel: Pattern,
    /// Whether each launch gets its stack, module and operator.
    pub call_sites: bool,
    /// Whether a program that has no Python gets its native stacks as call sites.
    pub native_call_sites: bool,
    /// Whether what the host does in place of launching is recorded, and the state of the framework's allocator.
    pub host_samples: bool,
    /// Whether the job waits when its buffer is full, so that no record is dropped.
    pub lossless: bool,
    /// The size of each thread's buffer in the ring, rounded up to a power of two.
    #[serde(deserialize_with = "ring_size")]
    pub ring_size: Bytes,
    /// How often the vendor's library is asked for its records.
    pub flush_every: Period,
    /// How long the sinks get to finish once the job has ended.
    pub drain_timeout: Period,
    /// How long a process may wait for work on a GPU that does not finish, before that is a hang.
    pub hang_after: Period,
    /// Whether a process that has given its GPU nothing to do for `hang_after` counts as hung too.
    pub idle_is_hang: bool,
    /// Whether each process starts paused.
    pub selected_regions: bool,
    /// What the job's own calls to pause and resume do.
    pub pause_calls: PauseCalls,
    /// When to record, by the clock. The job's own calls are then ignored.
    pub collection_period: Vec<CollectionPeriod>,
    /// Whether the GPUs' utilization, power and so on are read.
    pub device_readings: bool,
    /// How often the GPUs' readings are taken.
    pub read_every: Period,
    /// How often gputap's own state is read.
    pub health_every: Period,
    /// Whether Arm NN's runtimes are served.
    pub armnn: bool,
    /// The hardware counters to read for each dispatch.
    pub pmc: Vec<CounterName>,
    /// A YAML file that defines more of AMD's counters.
    pub extra_counters: Option<PathBuf>,
    /// Matches the kernels that get counters and thread traces.
    pub kernel_include: LightPattern,
    /// Matches the kernels that get no counters and no thread traces.
    pub kernel_exclude: LightPattern,
    /// The launches of each kernel that get counters and thread traces.
    pub kernel_iterations: Iterations,
    /// Whether a few counters are sampled on a timer.
    pub timer_counters: bool,
    /// Whether the program counter is sampled.
    pub pc_sampling: bool,
    /// How the program counter is sampled.
    pub pc_sampling_method: Option<PcMethod>,
    /// The unit of `pc_sampling_interval`.
    pub pc_sampling_unit: Option<PcUnit>,
    /// The interval between two samples of the program counter.
    pub pc_sampling_interval: Option<NonZeroU32>,
    /// Whether the threads of the chosen kernels are traced.
    pub att: bool,
    /// The folder that thread traces are saved in.
    pub att_folder: Option<PathBuf>,
    /// The folders in which AMD's decoder is looked for first.
    pub att_library_path: Vec<PathBuf>,
    /// The compute unit that is traced.
    pub att_target_cu: u8,
    /// A bit for each shader engine in which that compute unit is traced.
    pub att_shader_engine_mask: u32,
    /// A bit for each SIMD of the compute unit that is traced.
    pub att_simd_select: u8,
    /// The size of the buffer for one dispatch's thread trace.
    pub att_buffer_size: Bytes,
    /// The GPUs that are traced. With none, all are.
    pub att_gpus: Vec<u8>,
    /// How many dispatches in a row are traced, from each chosen one.
    pub att_consecutive_kernels: u32,
    /// Whether the kernels that are not traced run one at a time too.
    pub att_serialize_all: bool,
    /// The counters that a thread trace samples.
    pub att_counters: Vec<TraceCounter>,
    /// Their period, in the GPU's own unit.
    pub att_counter_period: u8,
    /// Whether they are sampled on the traced compute unit alone.
    pub att_counters_target_only: bool,
}

impl Capture {
    /// What makes a running job's range a step. The servers' names count unless the user has named the steps.
    pub fn live_step_marker(&self) -> String {
        match self.step_marker.as_str() {
            STEP_MARKER => format!("{STEP_MARKER}|{SERVING_STEP_MARKER}"),
            own => own.to_owned(),
        }
    }

    /// Whether only samples of the GPU's work are traced.
    pub fn is_sampled(&self) -> bool {
        self.max_overhead.is_some() || self.preset == Preset::Light
    }

    /// How late a record can arrive. The vendor's library may hold a record back past one flush.
    pub fn lag(&self) -> Duration {
        2 * self.flush_every.0 + Duration::from_millis(500)
    }
}

/// What calls such as `cudaProfilerStop` do.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum PauseCalls {
    /// The last call decides whether the capture is paused.
    Obey,
    /// Each resume needs a pause of its own.
    Nest,
    /// The calls have no effect.
    Ignore,
}

/// A kind of record.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Trace {
    /// Kernels.
    Kernel,
    /// Copies and memsets.
    Copy,
    /// Ranges and marks.
    Marker,
    /// The API calls that launch kernels, copies and memsets.
    Launch,
    /// Every API call.
    Api,
    /// Every API call, and on AMD every call to HSA too.
    Hsa,
    /// Allocations and frees.
    Allocation,
    /// The calls of HSA's core.
    HsaCore,
    /// The calls of AMD's extension of HSA.
    HsaAmd,
    /// The calls of HSA's extension for images.
    HsaImage,
    /// The calls of HSA's finalizer.
    HsaFinalizer,
    /// The calls that HIP's compiler generates.
    HipCompiler,
    /// rocDecode's calls.
    Rocdecode,
    /// rocJPEG's calls.
    Rocjpeg,
    /// Ranges and marks, with Kokkos's kernels and regions.
    Kokkos,
}

impl Default for Capture {
    fn default() -> Self {
        Self {
            trace: vec![Trace::Kernel, Trace::Copy, Trace::Marker, Trace::Launch],
            scratch_memory: true,
            rocm_root: None,
            max_overhead: None,
            preset: Preset::Full,
            sample_every: Period(Duration::from_secs(60)),
            sample_for: Period(Duration::from_secs(3)),
            step_marker: STEP_MARKER.to_owned(),
            step_kernel: "multi_tensor_apply".parse().expect("the pattern is valid"),
            call_sites: true,
            native_call_sites: false,
            host_samples: true,
            lossless: false,
            ring_size: Bytes(2 << 20),
            flush_every: Period(Duration::from_millis(500)),
            drain_timeout: Period(Duration::from_secs(30)),
            hang_after: Period(Duration::from_secs(120)),
            idle_is_hang: false,
            selected_regions: false,
            pause_calls: PauseCalls::Obey,
            collection_period: Vec::new(),
            device_readings: true,
            read_every: Period(Duration::from_secs(1)),
            health_every: Period(Duration::from_secs(10)),
            armnn: false,
            pmc: Vec::new(),
            extra_counters: None,
            kernel_include: LightPattern::default(),
            kernel_exclude: LightPattern::default(),
            kernel_iterations: Iterations::default(),
            timer_counters: false,
            pc_sampling: false,
            pc_sampling_method: None,
            pc_sampling_unit: None,
            pc_sampling_interval: None,
            att: false,
            att_folder: None,
            att_library_path: Vec::new(),
            att_target_cu: 1,
            att_shader_engine_mask: 1,
            att_simd_select: 0xf,
            att_buffer_size: Bytes(256 << 20),
            att_gpus: Vec::new(),
            att_consecutive_kernels: 1,
            att_serialize_all: false,
            att_counters: Vec::new(),
            att_counter_period: 8,
            att_counters_target_only: false,
        }
    }
}

fn nonempty_kinds<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<Trace>, D::Error> {
    let kinds = Vec::deserialize(input)?;
    if kinds.is_empty() { Err(Error::custom("name at least one kind")) } else { Ok(kinds) }
}

fn light_pattern<'de, D: Deserializer<'de>>(input: D) -> Result<String, D::Error> {
    LightPattern::deserialize(input).map(|pattern| pattern.0)
}

fn ring_size<'de, D: Deserializer<'de>>(input: D) -> Result<Bytes, D::Error> {
    let size = Bytes::deserialize(input)?;
    if !(1 << 10..=256 << 20).contains(&size.0) {
        return Err(Error::custom("must be between 1 KiB and 256 MiB"));
    }
    Ok(size)
}
