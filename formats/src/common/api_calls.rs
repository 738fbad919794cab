//! Classifies API calls: the family that a call is filed under, and whether it gives the GPU work.

use gputap_tables::{Marker, Text, text};

/// A family of APIs, as rocprofv3 groups them.
pub(crate) struct ApiFamily {
    /// The name of the family's array in rocprofv3's JSON, of its CSV file, and of its category in a timeline.
    pub(crate) key: &'static str,
    /// The first kind is the family's default.
    kinds: &'static [RecordKind],
}

/// One of rocprofv3's kinds of record, and the values of `api_calls.domain` that are written as that kind.
struct RecordKind {
    name: &'static str,
    domains: &'static [&'static str],
}

/// CUDA's calls count as HIP's, because that is where tools look for the runtime. The last family takes the calls of
/// all other domains, and rocprofv3 does not have it.
pub(crate) const API_FAMILIES: [ApiFamily; 6] = [
    ApiFamily {
        key: "hip_api",
        kinds: &[
            RecordKind { name: "HIP_RUNTIME_API", domains: &["hip_runtime", "hip", "cuda_runtime", "cuda_driver"] },
            RecordKind { name: "HIP_COMPILER_API", domains: &["hip_compiler"] },
        ],
    },
    ApiFamily {
        key: "hsa_api",
        kinds: &[
            RecordKind { name: "HSA_CORE_API", domains: &["hsa_core", "hsa"] },
            RecordKind { name: "HSA_AMD_EXT_API", domains: &["hsa_amd_ext"] },
            RecordKind { name: "HSA_IMAGE_EXT_API", domains: &["hsa_image_ext"] },
            RecordKind { name: "HSA_FINALIZE_EXT_API", domains: &["hsa_finalize_ext"] },
        ],
    },
    ApiFamily { key: "rccl_api", kinds: &[RecordKind { name: "RCCL_API", domains: &["rccl"] }] },
    ApiFamily { key: "rocdecode_api", kinds: &[RecordKind { name: "ROCDECODE_API", domains: &["rocdecode"] }] },
    ApiFamily { key: "rocjpeg_api", kinds: &[RecordKind { name: "ROCJPEG_API", domains: &["rocjpeg"] }] },
    ApiFamily { key: "host_api", kinds: &[RecordKind { name: "HOST_API", domains: &[] }] },
];

impl ApiFamily {
    pub(crate) fn of(domain: &str) -> &'static Self {
        let [known @ .., other] = &API_FAMILIES;
        known.iter().find(|family| family.kinds.iter().any(|kind| kind.domains.contains(&domain))).unwrap_or(other)
    }

    /// rocprofv3's kind of record for the calls of a domain.
    pub(crate) fn record_kind(domain: &str) -> &'static str {
        let kinds = Self::of(domain).kinds;
        kinds.iter().find(|kind| kind.domains.contains(&domain)).unwrap_or(&kinds[0]).name
    }
}

/// The domain of a function of CUDA or HIP, for a file that gives only its name.
pub(crate) fn domain_of_function(name: &str) -> Option<Text> {
    let prefixes = [
        ("cuda", text!("cuda_runtime")),
        ("cu", text!("cuda_driver")),
        ("hip", text!("hip_runtime")),
        ("__hip", text!("hip_compiler")),
    ];
    let has = |prefix: &str| name.strip_prefix(prefix).is_some_and(|rest| rest.starts_with(char::is_uppercase));
    prefixes.into_iter().find(|it| has(it.0)).map(|it| it.1)
}

/// Whether a call to this function can give the GPU work. In a trace of HSA, the call that launches a kernel is the
/// store to the queue's doorbell signal.
pub(crate) fn is_launch(function: &str) -> bool {
    ["Launch", "Memcpy", "Memset", "_copy", "_fill", "hsa_signal_store"].iter().any(|word| function.contains(word))
        && !function.contains("::")
}

/// The kind of record and the function, if a mark stands for a call of ROCTx that has no message.
pub(crate) fn roctx_call(marker: &Marker) -> Option<(&'static str, &'static str)> {
    const CALLS: [(&str, &str); 7] = [
        ("MARKER_CORE_RANGE_API", "roctxGetThreadId"),
        ("MARKER_CONTROL_API", "roctxProfilerPause"),
        ("MARKER_CONTROL_API", "roctxProfilerResume"),
        ("MARKER_NAME_API", "roctxNameOsThread"),
        ("MARKER_NAME_API", "roctxNameHsaAgent"),
        ("MARKER_NAME_API", "roctxNameHipDevice"),
        ("MARKER_NAME_API", "roctxNameHipStream"),
    ];
    CALLS.into_iter().find(|call| marker.name == call.1)
}

/// Whether a marker is an instant with a message. rocprofv3 shows ROCTx's other calls as slices.
pub(crate) fn is_instant(marker: &Marker) -> bool {
    marker.kind == "mark" && roctx_call(marker).is_none()
}
