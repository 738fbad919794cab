//! API calls. CUPTI calls back on the calling thread, which is where a launch can be stamped with its range and step.

use std::ffi::c_void;
use std::sync::atomic::Ordering::Relaxed;

use gputap_ring::record::{Api, CallFlags, Kind};

use super::abi::{CallbackData, DRIVER_API, ENTER, GraphResource, RESOURCE, SUCCESS};
use super::correlation::widen_correlation;
use super::function::{Function, Role};
use super::guest::GUEST;
use super::tracer::{self, Tracer};
use super::{graphs, kernel_switch, rest};
use crate::call_sites::Work;
use crate::collectives::OPEN_CAPTURES;
use crate::guard::guard;
use crate::name::Name;
use crate::open_calls::OpenCall;
use crate::thread::{self, Thread};

/// # Safety
/// CUPTI calls it, for the domains of API calls and of resources.
pub(super) unsafe extern "C" fn on_call(_: *mut c_void, domain: u32, id: u32, data: *const CallbackData) {
    let Some(tracer) = tracer::current() else { return };
    // SAFETY: CUPTI's contract. The domain says what `data` points to.
    guard(|| unsafe {
        if domain == RESOURCE {
            if graphs::CALLBACKS.contains(&id) {
                rest::has_graphs();
                if let Some(graph) = (*data.cast::<GraphResource>()).graph.as_ref() {
                    tracer.graph_nodes.on_node(tracer.cupti, id, graph);
                }
            } else if let Some(hardware) = tracer.hardware {
                hardware.on_resource(id, &*data.cast());
            }
            return;
        }
        let data = &*data;
        let hardware = tracer.hardware.filter(|_| domain == DRIVER_API);
        if data.site == ENTER {
            if tracer.session.has_stepped_aside.load(Relaxed) && GUEST.is_idle() {
                tracer.come_back_before_call();
            }
            if let Some(hardware) = hardware {
                hardware.before_call(data);
            }
            thread::with(None, |thread| enter(thread, tracer, domain, id, data));
        } else {
            thread::with(Some(Kind::Call), |thread| exit(thread, tracer, domain, id, data));
            if let Some(hardware) = hardware {
                hardware.after_call(data);
            }
            kernel_switch::disable_if_requested(tracer.cupti);
            tracer.finalize_if_requested();
        }
    });
}

#[inline]
fn function_key(domain: u32, id: u32) -> u64 {
    u64::from(domain) << 32 | u64::from(id)
}

/// # Safety
/// CUPTI has just called back with these arguments, at the start of a call.
#[inline]
unsafe fn enter(thread: &mut Thread, tracer: &Tracer, domain: u32, id: u32, data: &CallbackData) {
    // The work of such a call goes to the job's own profiler, so gputap must not wait for it.
    if thread.session.has_stepped_aside.load(Relaxed) {
        return;
    }
    // SAFETY: the caller's promise.
    let Function { role, launches_kernel, may_block, .. } = unsafe { tracer.functions.get(domain, id, data) };
    if tracer.ignores_launches() && matches!(role, Role::Launch | Role::Synchronize) {
        return;
    }
    let (function, correlation) = (function_key(domain, id), widen_correlation(data.correlation));
    let may_block = may_block && thread.session.records_host();
    let is_outermost = thread.calls.entries().iter().all(|outer| outer.correlation != correlation);
    let identity = match &thread.session.sampling {
        _ if !launches_kernel => function,
        // CUPTI names the same string in every launch of a kernel, until it is finalized.
        None => data.symbol as u64,
        // SAFETY: it is null, or a C string that lives as long as the callback.
        Some(_) => unsafe { Name::from_c(data.symbol) }.id,
    };
    let has_site = (role == Role::Launch || may_block) && is_outermost;
    let work = has_site.then_some(Work { identity, is_kernel: launches_kernel });
    let call_site = work.map_or(0, |work| thread.call_site(work));
    let mut call = OpenCall { function, call_site, ..thread.begin_call(correlation) };
    call.flags.set(CallFlags::MAY_BLOCK, may_block);
    thread.calls.push(call);
}

/// # Safety
/// CUPTI has just called back with these arguments, at the end of a call.
#[inline]
unsafe fn exit(thread: &mut Thread, tracer: &Tracer, domain: u32, id: u32, data: &CallbackData) {
    // SAFETY: the caller's promise.
    let Function { name, role, .. } = unsafe { tracer.functions.get(domain, id, data) };
    // SAFETY: every function that has a role returns a 32-bit status.
    let has_succeeded = || unsafe { data.result.as_ref() }.is_none_or(|&result| result == SUCCESS);
    if matches!(role, Role::ProfilerStart | Role::ProfilerStop | Role::BeginCapture) {
        rest::forbid_finalizing();
    }
    match role {
        Role::ProfilerStart => thread.resume(b"cudaProfilerStart"),
        Role::ProfilerStop => thread.pause(b"cudaProfilerStop"),
        Role::BeginCapture if domain == DRIVER_API && has_succeeded() => {
            OPEN_CAPTURES.fetch_add(1, Relaxed);
            thread.session.call_sites.capture_begins();
        }
        // A capture that has failed ends all the same.
        Role::EndCapture if domain == DRIVER_API => {
            let _ = OPEN_CAPTURES.fetch_update(Relaxed, Relaxed, |count| count.checked_sub(1));
        }
        _ => {}
    }

    let function = function_key(domain, id);
    let entered = thread.calls.pop_to(|call| call.correlation as u32 == data.correlation && call.function == function);
    let Some(mut call) = entered else { return };
    // The driver call that a runtime call makes shares its correlation id, and is no call of the job's.
    let is_inner = thread.calls.entries().iter().any(|outer| outer.correlation == call.correlation);
    if is_inner {
        return;
    }
    if role != Role::Launch && !thread.session.settings.api {
        // A forced flush delivers a running kernel for good, so only this tells the watchdog that the kernel has ended.
        let is_wanted =
            call.flags.contains(CallFlags::MAY_BLOCK) || thread.session.control().has_ever_requested_flush();
        if role != Role::Synchronize || !is_wanted || !has_succeeded() {
            return;
        }
        call.flags |= CallFlags::NO_ROW;
    }
    if role == Role::Launch && has_succeeded() {
        call.flags |= thread.collectives.launch_flags(name.bytes);
        if tracer.has_exited.load(Relaxed) {
            thread.emitter.count_dropped(Kind::VendorDrop, 1);
        }
    }
    thread.write_call(&call, name, if domain == DRIVER_API { Api::CudaDriver } else { Api::CudaRuntime });
}
