//! What the names and the numbers in an export mean.

use std::sync::LazyLock;

use gputap_core::GenerationalCache;
use gputap_tables::{AnyRow, ApiCall, Marker, Text, Transfer, text};
use regex::Regex;

use crate::common::copies::copy_named;

/// NVTX's kinds of event.
pub(super) const MARK: i64 = 34;
pub(super) const PUSHED_RANGE: i64 = 59;
pub(super) const STARTED_RANGE: i64 = 60;
pub(super) const NEW_DOMAIN: i64 = 75;

/// Nsight Systems spells templates in its own way, as in `f<(int)4>(T1)`. Kernels are compared by name, so their symbols
/// are demangled as in every other profile.
pub(super) struct KernelNames(GenerationalCache<Text, Text>);

impl Default for KernelNames {
    fn default() -> Self {
        Self(GenerationalCache::new(16 << 20))
    }
}

impl KernelNames {
    /// `None` for what is no C++ symbol.
    pub(super) fn demangled(&mut self, symbol: &Text) -> Option<Text> {
        let name = self.0.get(symbol).cloned().unwrap_or_else(|| {
            let name = gputap_native::demangle(symbol);
            self.0.keep(symbol.clone(), name.clone(), symbol.len() + name.len());
            name
        });
        (name != *symbol).then_some(name)
    }
}

/// A call with its name and domain, from a name such as `cudaLaunchKernel_ptsz_v7000`.
pub(super) fn call(name: &str) -> ApiCall {
    let versioned = name.rsplit_once("_v").filter(|(_, version)| version.parse::<u32>().is_ok());
    let name = versioned.map_or(name, |(name, _)| name).trim_end_matches("_ptsz").trim_end_matches("_ptds");
    let domain = if name.starts_with("cuda") { text!("cuda_runtime") } else { text!("cuda_driver") };
    ApiCall { name: name.into(), domain, ..ApiCall::default() }
}

/// A copy with its name and direction, by `ENUM_CUDA_MEMCPY_OPER`. An array counts as the device.
pub(super) fn copy(kind: Option<i64>) -> Transfer {
    copy_named(match kind {
        Some(1 | 3 | 11) => "Memcpy HtoD",
        Some(2 | 4 | 12) => "Memcpy DtoH",
        Some(5..=8 | 13) => "Memcpy DtoD",
        Some(9) => "Memcpy HtoH",
        Some(10) => "Memcpy PtoP",
        _ => "Memcpy",
    })
}

/// By `ENUM_CUDA_MEM_KIND`.
pub(super) fn memory(kind: Option<i64>) -> Option<Text> {
    match kind? {
        0 => Some(text!("pageable")),
        1 => Some(text!("pinned")),
        2 | 3 | 5 => Some(text!("device")),
        4 | 6 => Some(text!("managed")),
        _ => None,
    }
}

/// PyTorch's `emit_nvtx` opens a range for each operator, with numbers in its name that differ at every call.
pub(super) fn operator_or_marker(marker: Marker) -> AnyRow {
    static NUMBERS: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r", (?:seq|op_id) = \d").expect("the pattern is valid"));
    let Some(numbers) = NUMBERS.find(&marker.name) else { return marker.into() };
    let name = Text::from(&marker.name[..numbers.start()]);
    if !["aten::", "autograd::", "torch::", "c10d::"].iter().any(|namespace| name.starts_with(namespace)) {
        return Marker { name, ..marker }.into();
    }
    let Marker { start_ns, duration_ns, tid, .. } = marker;
    ApiCall { name, start_ns, duration_ns, domain: text!("cpu_op"), tid, ..ApiCall::default() }.into()
}
