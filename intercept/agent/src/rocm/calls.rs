//! API calls, and the stamp that ties a dispatch or a copy to its launch and its stream.
//!
//! The SDK asks for the stamp on the launching thread, as the work is enqueued. Its own correlation id would be that of
//! the innermost call that is traced, which with HSA's calls is the store to a doorbell.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use gputap_ring::record::{Api, CallFlags, Kind};

use super::abi::*;
use super::delivery::Stamp;
use super::rccl;
use super::tool::{self, FollowedApi, Tool};
use crate::call_sites::Work;
use crate::guard::guard;
use crate::name::Name;
use crate::open_calls::{OpenCall, may_block};
use crate::thread::{self, Thread};

/// Those that are followed only on request.
const MORE_APIS: [(u32, Api); 7] = [
    (HSA_CORE, Api::HsaCore),
    (HSA_AMD, Api::HsaAmd),
    (HSA_IMAGE, Api::HsaImage),
    (HSA_FINALIZE, Api::HsaFinalize),
    (HIP_COMPILER, Api::HipCompiler),
    (ROCDECODE, Api::Rocdecode),
    (ROCJPEG, Api::Rocjpeg),
];

fn gives_work(function: &[u8]) -> bool {
    let name = String::from_utf8_lossy(function);
    let is_launch = name.contains("Launch") && !name.contains("HostFunc");
    is_launch || name.starts_with("hipMemcpy") || name.starts_with("hipMemset")
}

pub(super) fn configure(tool: &mut Tool) -> Result<(), String> {
    let settings = tool.settings;
    let mut apis = vec![(HIP, Api::Hip)];
    if settings.markers || settings.api {
        apis.push((RCCL, Api::Rccl));
    }
    apis.extend(MORE_APIS.into_iter().filter(|&(_, api)| settings.more_apis >> api as u32 & 1 == 1));
    for (kind, api) in apis {
        let functions = tool.sdk.operations(kind);
        let mut operations = Vec::new();
        if kind == HIP && !settings.api {
            let is_wanted =
                |name: &Name<'_>| gives_work(name.bytes) || (settings.host_samples && may_block(name.bytes));
            let wanted = (0..).zip(&functions).filter(|(_, name)| is_wanted(name));
            operations.extend(wanted.map(|(operation, _): (u32, _)| operation));
        }
        tool.follow(kind, &operations, on_call)?;
        tool.apis.push(FollowedApi { kind, api, functions });
    }
    tool.follow(STREAMS, &[], on_stream)?;
    let kinds = [STAMP_DISPATCH, STAMP_COPY];
    // SAFETY: it copies the kinds, and the callback is never unloaded.
    let status = unsafe { (tool.sdk.stamp)(tool.contexts.tracing, kinds.as_ptr(), kinds.len(), on_stamp, 0) };
    tool.sdk.check("to follow launches", status)
}

unsafe extern "C" fn on_stream(event: Event, _: *mut u64, _: usize) {
    // SAFETY: the SDK's contract.
    let Some(stream) = unsafe { sized::<Stream>(event.payload) }.filter(|_| event.operation == SET_STREAM) else {
        return;
    };
    thread::with(None, |thread| {
        if event.phase == ENTER {
            thread.streams.push(stream.id);
        } else {
            thread.streams.pop_to(|_| true);
        }
    });
}

unsafe extern "C" fn on_call(event: Event, _: *mut u64, _: usize) {
    let Some(tool) = guard(tool::current_or_inherited) else { return };
    let Some(followed) = tool.apis.iter().find(|followed| followed.kind == event.kind) else { return };
    let Some(&name) = followed.functions.get(event.operation as usize) else { return };
    // SAFETY: the SDK's contract.
    unsafe {
        if event.phase == ENTER {
            thread::with(None, |thread| enter(thread, &event, name));
        } else {
            thread::with(Some(Kind::Call), |thread| exit(thread, tool, &event, name, followed.api));
        }
    }
}

/// `None` for a call that launches nothing.
///
/// # Safety
/// The SDK has just called back with this event, for a call of HIP.
unsafe fn work_of(function: Name<'_>, event: &Event) -> Option<Work> {
    let is_kernel = function.bytes.windows(6).any(|word| word == b"Kernel");
    // SAFETY: the caller's promise.
    let kernel = is_kernel.then(|| unsafe { sized::<HipLaunch>(event.payload) }).flatten();
    gives_work(function.bytes).then(|| Work { identity: kernel.map_or(function.id, |launch| launch.kernel), is_kernel })
}

/// # Safety
/// The SDK has just called back with this event.
unsafe fn enter(thread: &mut Thread, event: &Event, name: Name<'_>) {
    if event.kind == RCCL {
        // SAFETY: the caller's promise.
        let arguments = unsafe { rccl::arguments(name.bytes, event.payload) };
        thread.enter_collective_call(name, arguments.unwrap_or_default());
    }
    let is_outermost = thread.calls.entries().iter().all(|outer| outer.enqueued.is_none());
    // SAFETY: the caller's promise.
    let work = (event.kind == HIP && is_outermost).then(|| unsafe { work_of(name, event) }).flatten();
    let may_block = event.kind == HIP && is_outermost && may_block(name.bytes) && thread.session.records_host();
    let work = work.or(may_block.then_some(Work { identity: name.id, is_kernel: false }));
    let call_site = work.map_or(0, |work| thread.call_site(work));
    let mut call = OpenCall { call_site, ..thread.begin_call(event.correlation) };
    call.flags.set(CallFlags::MAY_BLOCK, may_block);
    call.enqueued = (event.kind == HIP).then_some(0);
    thread.calls.push(call);
}

/// # Safety
/// The SDK has just called back with this event.
unsafe fn exit(thread: &mut Thread, tool: &Tool, event: &Event, name: Name<'_>, api: Api) {
    static HAS_WARNED: AtomicBool = AtomicBool::new(false);
    if event.kind == RCCL {
        // SAFETY: the caller's promise.
        let created = unsafe { rccl::created_communicator(name.bytes, event.payload) };
        thread.leave_collective_call(created.unwrap_or_default());
        if !tool.settings.counters.is_empty() && !HAS_WARNED.swap(true, Relaxed) {
            thread
                .emitter
                .notice("with --pmc, AMD's GPUs run all kernels one at a time, and collectives can then hang");
        }
    }
    let Some(mut call) = thread.calls.pop_to(|call| call.correlation == event.correlation) else { return };
    let enqueued = call.enqueued.unwrap_or(0);
    if enqueued > 0 {
        call.flags |= thread.collectives.launch_flags(name.bytes);
    }
    call.flags.set(CallFlags::MANY, enqueued > 1);
    if event.kind == HIP && enqueued == 0 && !tool.settings.api && !gives_work(name.bytes) {
        call.flags |= CallFlags::NO_ROW;
    }
    thread.write_call(&call, name, api);
}

/// Counts one piece of work for the outermost HIP call, and returns that call's correlation id.
fn attribute_work(thread: &mut Thread, own_correlation: u64) -> u64 {
    for call in thread.calls.entries() {
        if let Some(enqueued) = &mut call.enqueued {
            *enqueued += 1;
            return call.correlation;
        }
    }
    // This is a program on HSA alone, or a thread of the runtime's own.
    let call_site = thread.call_site(Work { identity: 0, is_kernel: true });
    let mut call = OpenCall { call_site, ..thread.begin_call(own_correlation) };
    call.flags |= CallFlags::LAUNCH | CallFlags::MANY | CallFlags::NO_ROW;
    thread.write_call(&call, Name::default(), Api::HsaCore);
    own_correlation
}

unsafe extern "C" fn on_stamp(_: u64, _: u64, kind: u32, _: u32, own: u64, place: *mut u64, _: usize) -> i32 {
    let stamp = thread::with(Some(Kind::Call), |thread| {
        if let Some(tool) = tool::current()
            && if kind == STAMP_COPY { tool.settings.copies } else { tool.settings.kernels }
        {
            tool.undelivered.fetch_add(1, Relaxed);
        }
        let correlation = attribute_work(thread, own);
        Stamp { correlation, stream: thread.streams.entries().last().map_or(0, |&stream| stream as u32) }.pack()
    });
    // SAFETY: the SDK passes a place to write to.
    unsafe { *place = stamp.unwrap_or(0) };
    0
}
