//! Translates between gputap's rows and the values that rocprofv3's three formats have in common.

use std::hash::BuildHasher;

use gputap_tables::{Allocation, AnyRow, ApiCall, Kernel, Marker, PcSample, Text, Transfer, text};

use super::agents::Agent;
use crate::common::allocations::is_scratch;
use crate::common::api_calls::roctx_call;
use crate::common::copies::{copy_named, copy_operation};

/// A marker's kind of record and its operation.
pub(super) fn marker_operation(marker: &Marker) -> (&'static str, &'static str) {
    match marker.kind.as_str() {
        "pause" => ("MARKER_CONTROL_API", "roctxProfilerPause"),
        "resume" => ("MARKER_CONTROL_API", "roctxProfilerResume"),
        "mark" => roctx_call(marker).unwrap_or(("MARKER_CORE_RANGE_API", "roctxMarkA")),
        "span" => ("MARKER_CORE_RANGE_API", "roctxProcessRangeA"),
        _ => ("MARKER_CORE_RANGE_API", "roctxThreadRangeA"),
    }
}

/// gputap's markers have no correlation id. They get one that is the same in each format, and above those of calls.
pub(super) fn marker_id(marker: &Marker) -> i64 {
    let hash = foldhash::quality::FixedState::default().hash_one((&marker.name, marker.start_ns, marker.tid));
    (hash >> 2 | 1 << 62) as i64
}

/// A call or a marker, which rocprofv3 records in the same way.
pub(super) struct Region<'a> {
    pub(super) kind: &'a str,
    pub(super) operation: &'a str,
    pub(super) message: Option<&'a str>,
    pub(super) start_ns: i64,
    pub(super) end_ns: i64,
    pub(super) tid: Option<i64>,
    pub(super) correlation_id: Option<i64>,
}

impl Region<'_> {
    pub(super) fn row(self) -> AnyRow {
        let Self { operation, start_ns, tid, correlation_id, .. } = self;
        let (kind, duration_ns) = (self.kind.trim().to_ascii_lowercase(), duration(start_ns, self.end_ns));
        let domain = kind.trim_start_matches("rocm_").trim_end_matches("_api_ext").trim_end_matches("_api");
        let name = self.message.unwrap_or(operation).into();
        if !domain.starts_with("marker") {
            return ApiCall {
                name,
                start_ns,
                duration_ns,
                domain: domain.into(),
                correlation_id,
                tid,
                ..ApiCall::default()
            }
            .into();
        }
        let kind = match operation {
            "roctxProfilerPause" => text!("pause"),
            "roctxProfilerResume" => text!("resume"),
            "roctxProcessRangeA" | "roctxRangeStartA" => text!("span"),
            _ if duration_ns == Some(0)
                || ["roctxMarkA", "roctxGetThreadId"].contains(&operation)
                || domain == "marker_name" =>
            {
                text!("mark")
            }
            _ if tid == Some(0) => text!("span"),
            _ => text!("range"),
        };
        Marker { name, start_ns, duration_ns, kind, tid: tid.filter(|&tid| tid != 0), ..Marker::default() }.into()
    }
}

pub(super) fn duration(start_ns: i64, end_ns: i64) -> Option<i64> {
    end_ns.checked_sub(start_ns).filter(|&duration_ns| duration_ns >= 0)
}

pub(super) fn end_time(start_ns: i64, duration_ns: Option<i64>) -> i64 {
    start_ns.saturating_add(duration_ns.unwrap_or(0))
}

/// A copy with its name, direction and GPUs, from rocprofv3's operation and its source and target agents.
pub(super) fn copy_between(operation: &str, source: Option<i32>, target: Option<i32>) -> Transfer {
    let copy = copy_named(operation);
    match copy.direction.as_deref() {
        Some("host_to_host") => copy,
        Some("device_to_host") => Transfer { device: source, ..copy },
        Some("device_to_device") => {
            Transfer { device: source, target_device: target.filter(|_| target != source), ..copy }
        }
        _ => Transfer { device: target, ..copy },
    }
}

/// The inverse of [`copy_between`]: the operation, the source agent and the target agent.
pub(super) fn copy_operation_and_agents(copy: &Transfer) -> (&'static str, Agent, Agent) {
    let operation = copy_operation(copy);
    let agent = |host: &str, gpu| if operation.contains(host) { Agent::Host } else { Agent::gpu(gpu) };
    (operation, agent("HOST_TO", copy.device), agent("TO_HOST", copy.target_device.or(copy.device)))
}

pub(super) fn allocation_name(operation: &str) -> Text {
    let operation = operation.to_ascii_uppercase();
    if operation.ends_with("FREE") || operation.ends_with("RECLAIM") { text!("free") } else { text!("allocate") }
}

/// An allocation's kind of record and its operation.
pub(super) fn allocation_operation(row: &Allocation) -> (&'static str, &'static str) {
    match (is_scratch(row), row.name == "free") {
        (true, true) => ("SCRATCH_MEMORY", "SCRATCH_MEMORY_FREE"),
        (true, false) => ("SCRATCH_MEMORY", "SCRATCH_MEMORY_ALLOC"),
        (false, true) => ("MEMORY_ALLOCATION", "MEMORY_ALLOCATION_FREE"),
        (false, false) => ("MEMORY_ALLOCATION", "MEMORY_ALLOCATION_ALLOCATE"),
    }
}

pub(super) fn address(text: &str) -> Option<i64> {
    u64::from_str_radix(text.trim().get(2..)?, 16).ok().map(|address| address as i64)
}

/// What rocprofv3 stores once for all dispatches of a kernel.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct KernelSymbol {
    pub(super) name: Text,
    pub(super) mangled_name: Option<Text>,
    pub(super) registers: Option<i32>,
    pub(super) accum_registers: Option<i32>,
    pub(super) scalar_registers: Option<i32>,
}

impl KernelSymbol {
    pub(super) fn of(kernel: &Kernel) -> Self {
        let &Kernel { registers, accum_registers, scalar_registers, .. } = kernel;
        let (name, mangled_name) = (kernel.name.clone(), kernel.mangled_name.clone());
        Self { name, mangled_name, registers, accum_registers, scalar_registers }
    }

    /// For the formats that keep the name which a range has given to a kernel apart from its symbol. Returns that name too.
    pub(super) fn without_range(kernel: &Kernel) -> (Self, Option<&Text>) {
        let symbol = Self::of(kernel);
        match kernel
            .original_name
            .clone()
            .filter(|it| *it != kernel.name && kernel.marker.as_ref() == Some(&kernel.name))
        {
            Some(name) => (Self { name, ..symbol }, Some(&kernel.name)),
            None => (symbol, None),
        }
    }

    pub(super) fn descriptor_name(&self) -> String {
        format!("{}.kd", self.mangled_name.as_ref().unwrap_or(&self.name))
    }
}

/// A kernel's mangled name. rocprofv3 gives the symbol of the kernel's descriptor, which ends in `.kd`.
pub(super) fn mangled_name(name: &str) -> Option<Text> {
    Some(name.strip_suffix(".kd").unwrap_or(name).into()).filter(|name: &Text| !name.is_empty())
}

pub(super) const STALL_PREFIX: &str = "ROCPROFILER_PC_SAMPLING_INSTRUCTION_NOT_ISSUED_REASON_";

/// One PC sample. `comment` has the instruction's file and line, and `stall` is `None` if the wave issued.
pub(super) fn sample(instruction: &str, comment: &str, stall: Option<&str>) -> PcSample {
    let place = comment.rsplit_once(':').and_then(|(file, line)| Some((file.into(), line.parse().ok()?)));
    let (file, line) = place.filter(|_| !instruction.is_empty()).unzip();
    let stall_reason = stall
        .filter(|stall| !stall.is_empty())
        .map(|stall| stall.to_ascii_uppercase().trim_start_matches(STALL_PREFIX).to_ascii_lowercase().into());
    PcSample {
        instruction: (!instruction.is_empty()).then(|| instruction.into()),
        file,
        line,
        stall_reason,
        count: 1,
        ..PcSample::default()
    }
}
