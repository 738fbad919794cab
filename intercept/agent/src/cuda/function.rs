//! The functions of CUDA's runtime and driver, and what a call of each means to the interceptor.

use std::sync::OnceLock;

use super::abi::{CallbackData, DRIVER_API};
use crate::name::Name;
use crate::open_calls::may_block;

/// Functions with higher callback ids still work, but are looked at anew in each call.
const CACHED_IDS: usize = 1024;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    Other,
    /// It gives the GPU kernels, copies or memsets.
    Launch,
    /// `cudaProfilerStart` comes through here.
    ProfilerStart,
    ProfilerStop,
    /// It begins the capture of a stream into a graph.
    BeginCapture,
    EndCapture,
    /// It waits for work on the GPU to end.
    Synchronize,
}

impl Role {
    pub(super) fn of(function: &[u8]) -> Self {
        let rest = function.strip_prefix(b"cuda").or(function.strip_prefix(b"cu")).unwrap_or_default();
        let starts_with = |prefix: &str| rest.starts_with(prefix.as_bytes());
        let gives_work = ["Launch", "GraphLaunch", "Memcpy", "Memset"].into_iter().any(starts_with);
        let waits = ["CtxSynchronize", "StreamSynchronize", "EventSynchronize"].into_iter().any(starts_with);
        match function {
            b"cuProfilerStart" => Self::ProfilerStart,
            b"cuProfilerStop" => Self::ProfilerStop,
            _ if starts_with("StreamBeginCapture") => Self::BeginCapture,
            _ if starts_with("StreamEndCapture") => Self::EndCapture,
            _ if waits => Self::Synchronize,
            _ if gives_work && !starts_with("LaunchHostFunc") => Self::Launch,
            _ => Self::Other,
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Function {
    pub(super) name: Name<'static>,
    pub(super) role: Role,
    /// Whether it launches one kernel, and not a copy or a graph.
    pub(super) launches_kernel: bool,
    pub(super) may_block: bool,
}

/// The functions that have been called so far, by domain and callback id. Each name is hashed once.
pub(super) struct Functions(Box<[[OnceLock<Function>; 2]]>);

impl Functions {
    pub(super) fn new() -> Self {
        Self((0..CACHED_IDS).map(|_| Default::default()).collect())
    }

    /// # Safety
    /// CUPTI has just called back with these arguments.
    #[inline]
    pub(super) unsafe fn get(&self, domain: u32, id: u32, call: &CallbackData) -> Function {
        let describe = || {
            // SAFETY: the name is a static string.
            let name = unsafe { Name::from_c(call.function) };
            let launches_kernel = name.bytes.starts_with(b"cuLaunch") || name.bytes.starts_with(b"cudaLaunch");
            Function { name, role: Role::of(name.bytes), launches_kernel, may_block: may_block(name.bytes) }
        };
        match self.0.get(id as usize) {
            Some(by_domain) => *by_domain[usize::from(domain == DRIVER_API)].get_or_init(describe),
            None => describe(),
        }
    }
}
