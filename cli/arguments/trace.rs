//! The flags for the kinds of record.

use clap::Args;
use gputap_config::Trace;

/// Each flag, with the flags that it stands for.
const GROUPS: [(&str, &[&str]); 6] = [
    ("sys-trace", &["runtime-trace", "hip-trace", "hsa-trace"]),
    (
        "runtime-trace",
        &[
            "kernel-trace",
            "memory-copy-trace",
            "marker-trace",
            "memory-allocation-trace",
            "hip-runtime-trace",
            "rocdecode-trace",
            "rocjpeg-trace",
        ],
    ),
    ("hip-trace", &["hip-runtime-trace", "hip-compiler-trace"]),
    ("hsa-trace", &["hip-runtime-trace", "hsa-core-trace", "hsa-amd-trace", "hsa-image-trace", "hsa-finalizer-trace"]),
    ("rccl-trace", &["marker-trace"]),
    ("scratch-memory-trace", &["memory-allocation-trace"]),
];

macro_rules! flags {
    ($($(#[$doc:meta])* $field:ident $(($($argument:tt)*))? $(: $kind:ident)?,)*) => {
        #[derive(Args)]
        #[command(next_help_heading = "What to record (with none of these: kernels, copies, ranges and launch calls)")]
        pub(crate) struct TraceFlags {
            $($(#[$doc])* #[arg(long $(, $($argument)*)?)] pub(crate) $field: bool,)*
            /// The flags that were given as false.
            #[arg(long, hide = true)]
            without: Vec<String>,
        }

        impl TraceFlags {
            /// Each flag's name, whether it was given, and its own kind of record.
            fn all(&self) -> Vec<(String, bool, Option<Trace>)> {
                vec![$((stringify!($field).replace('_', "-"), self.$field, None$(.or(Some(Trace::$kind)))?),)*]
            }
        }
    };
}

flags! {
    /// Kernels
    kernel_trace: Kernel,
    /// Copies and memsets
    memory_copy_trace: Copy,
    /// Ranges and marks, with NCCL's and RCCL's calls
    marker_trace: Marker,
    /// The same
    rccl_trace,
    /// Allocations and frees, with AMD's scratch memory
    memory_allocation_trace: Allocation,
    /// The same
    scratch_memory_trace,
    /// Every call of the GPU's runtime and driver
    hip_runtime_trace(visible_alias = "api-trace"): Api,
    /// rocDecode's calls
    rocdecode_trace: Rocdecode,
    /// rocJPEG's calls
    rocjpeg_trace: Rocjpeg,
    /// All of the above
    runtime_trace(short),
    /// The calls that HIP's compiler generates
    hip_compiler_trace: HipCompiler,
    /// Those, and every call of the runtime
    hip_trace,
    /// The calls of HSA's core
    hsa_core_trace: HsaCore,
    /// The calls of AMD's extension of HSA
    hsa_amd_trace: HsaAmd,
    /// The calls of HSA's extension for images
    hsa_image_trace: HsaImage,
    /// The calls of HSA's finalizer
    hsa_finalizer_trace: HsaFinalizer,
    /// Those four, and every call of the runtime
    hsa_trace,
    /// All of the above
    sys_trace(short),
    /// Kernels and ranges, with each kernel named after its label in Kokkos
    kokkos_trace: Kokkos,
}

impl TraceFlags {
    pub(crate) fn is_off(&self, flag: &str) -> bool {
        self.without.iter().any(|off| off == flag)
    }

    /// A flag that was given as false is left out of the groups that have it.
    fn includes(&self, given: &str, flag: &str) -> bool {
        let mut members = GROUPS.iter().filter(|group| group.0 == given).flat_map(|group| group.1);
        given == flag || members.any(|member| !self.is_off(member) && self.includes(member, flag))
    }

    pub(crate) fn kinds(&self) -> Vec<Trace> {
        let all = self.all();
        let is_asked = |flag: &str| all.iter().any(|(given, is_given, _)| *is_given && self.includes(given, flag));
        let mut kinds: Vec<_> = all.iter().filter_map(|(flag, _, kind)| kind.filter(|_| is_asked(flag))).collect();
        if self.kokkos_trace && !kinds.contains(&Trace::Kernel) && !self.is_off("kernel-trace") {
            kinds.push(Trace::Kernel);
        }
        kinds
    }
}
