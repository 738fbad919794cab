//! What gputap tells the interceptor, through the job's environment.

use crate::Ticks;

/// The environment variable that holds the encoded [`Settings`].
pub const SETTINGS_VARIABLE: &str = "GPUTAP_AGENT";
/// The same for a process that rocprofiler-sdk attaches to. It passes on only the variables that start so.
pub const ATTACH_VARIABLE: &str = "ROCP_GPUTAP_AGENT";
/// The environment variable by which a user names the CUPTI library to load.
pub const CUPTI_VARIABLE: &str = "GPUTAP_CUPTI";

/// The page that `attach` puts into a process has this size, and has the encoded [`Settings`] in it as a C string.
pub const ATTACH_PAGE_BYTES: usize = 64 << 10;
/// Where in that page they are.
pub const ATTACH_SETTINGS_AT: usize = 512;
const SEPARATOR: &str = "\x1f";

macro_rules! settings {
    ($($(#[$doc:meta])* $field:ident: $type:ty,)*) => {
        /// Where to connect and what to record.
        #[derive(Clone, Debug, PartialEq)]
        pub struct Settings {
            $($(#[$doc])* pub $field: $type,)*
        }

        impl Settings {
            /// The fields in order. No text of theirs holds the separator, which the config refuses.
            pub fn encode(&self) -> String {
                [$(self.$field.to_string(),)*].join(SEPARATOR)
            }

            /// The inverse of [`Self::encode`].
            pub fn decode(text: &str) -> Option<Self> {
                let mut fields = text.split(SEPARATOR);
                Some(Self { $($field: fields.next()?.parse().ok()?,)* })
            }
        }
    };
}

settings! {
    /// The abstract name of gputap's socket.
    socket: String,
    /// The user that gputap runs as. The interceptor gives its memory to no other.
    uid: u32,
    /// The size of a thread buffer: a power of two.
    buffer_words: usize,
    /// Whether a writer waits for room.
    lossless: bool,
    /// How often the vendor's library is asked for its records.
    flush_ms: u64,
    /// The share of the job's time that tracing may cost; 0 for no limit.
    max_overhead: f64,
    /// After how long gputap takes a silence for a hang.
    hang_after_ms: u64,
    /// With no such limit, how often a sample of the GPU's work begins; 0 to trace all of it.
    sample_every_ms: u64,
    /// How long a sample lasts.
    sample_for_ms: u64,
    /// Load the vendor's library at all.
    gpu: bool,
    /// Record kernels.
    kernels: bool,
    /// Record copies and memsets.
    copies: bool,
    /// Record allocations and frees.
    allocations: bool,
    /// Record ranges and marks.
    markers: bool,
    /// Record every API call, and not only launches.
    api: bool,
    /// Record AMD's scratch memory with the allocations.
    scratch: bool,
    /// A bit for each further `record::Api` of AMD's whose calls are recorded.
    more_apis: u32,
    /// Have Kokkos report its kernels and regions.
    kokkos: bool,
    /// The path of a rocprofiler-sdk for a job that has none of its own; it may be empty.
    sdk: String,
    /// The user has named that SDK, so it comes before one that the job has but has not loaded.
    is_sdk_named: bool,
    /// The path of a file with more of AMD's counters; it may be empty.
    extra_counters: String,
    /// Start paused.
    starts_paused: bool,
    /// Let the job pause and resume the capture.
    obeys_pauses: bool,
    /// Let the job's pause and resume calls nest.
    nests_pauses: bool,
    /// The clock of ranges and calls.
    ticks: Ticks,
    /// A pattern for the names of the ranges that are steps.
    step_marker: String,
    /// Ask the job's framework for its steps.
    framework_steps: bool,
    /// Find the call site of each launch.
    call_sites: bool,
    /// In a process that has no Python, unwind the native stack for that.
    native_call_sites: bool,
    /// Record what the host does in place of launching, and the allocator's state.
    host_samples: bool,
    /// The process was running before, and will run on.
    attached: bool,
    /// The counters to read for each dispatch, separated by spaces.
    counters: String,
    /// A pattern for the kernels that get them; empty for all.
    kernel_include: String,
    /// A pattern for the kernels that get no counters; empty for none.
    kernel_exclude: String,
    /// Which of each kernel's launches get them, as `1-3 7-7`; empty for all, or for a thread trace the first.
    kernel_iterations: String,
    /// Sample a few counters on a timer.
    timer_counters: bool,
    /// Sample the program counter.
    pc_sampling: bool,
    /// `host_trap` or `stochastic`; empty for the GPU's best.
    pc_method: String,
    /// `cycles`, `instructions` or `time`, in microseconds; empty for the method's own.
    pc_unit: String,
    /// How many of that unit lie between two samples; 0 for the default.
    pc_interval: u64,
    /// Trace the threads of the chosen kernels.
    att: bool,
    /// The compute unit whose threads are traced.
    att_cu: u64,
    /// The mask of the shader engines that are traced.
    att_engines: u64,
    /// The mask of the SIMDs that are traced.
    att_simds: u64,
    /// The size of the thread trace's buffer.
    att_bytes: u64,
    /// A bit for each GPU whose threads are traced; 0 for all.
    att_gpus: u64,
    /// How many dispatches in a row are traced, from each chosen one.
    att_consecutive: u64,
    /// Run the kernels that are not traced one at a time too.
    att_serializes_all: bool,
    /// The counters in a thread trace, each as `NAME:MASK`, separated by spaces.
    att_counters: String,
    /// Their period.
    att_counter_period: u64,
    /// Read them on the traced compute unit alone.
    att_counters_target_only: bool,
}
