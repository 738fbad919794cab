//! ROCTx's calls, which the SDK reports on the calling thread.

use std::ffi::c_char;

use gputap_ring::record::Kind;

use super::abi::*;
use super::tool::{self, Tool};
use crate::name::Name;
use crate::sys::lock;
use crate::thread::{self, Thread};

/// With more spans open than this, the oldest lose their ends, which is counted.
const MAX_OPEN_SPANS: usize = 1 << 16;

pub(super) fn configure(tool: &Tool) -> Result<(), String> {
    tool.follow(MARKERS, &[], on_marker)?;
    tool.follow(CONTROL, &[], on_marker)?;
    tool.follow(NAMING, &[], on_marker)
}

unsafe extern "C" fn on_marker(event: Event, _: *mut u64, _: usize) {
    // SAFETY: the SDK's contract.
    let Some(&Marker { argument, result, .. }) = (unsafe { sized(event.payload) }) else { return };
    // SAFETY: it is used only for the calls whose first argument is a text.
    let text = || unsafe { Name::from_c(argument as *const c_char) };
    let domain = Name::default();
    let range = Some(Kind::Range);
    let mark_call = |function: &[u8]| thread::with(range, |thread| thread.mark(domain, Name::new(function)));
    match (event.kind, event.operation, event.phase) {
        (MARKERS, MARK, ENTER) => thread::with(range, |thread| thread.mark(domain, text())),
        (MARKERS, PUSH, EXIT) => thread::with(range, |thread| _ = thread.push(domain, text())),
        (MARKERS, POP, ENTER) => thread::with(None, |thread| _ = thread.pop(domain)),
        (MARKERS, START, EXIT) => thread::with(Some(Kind::SpanStart), |thread| start_span(thread, result, text())),
        (MARKERS, STOP, ENTER) => thread::with(Some(Kind::SpanEnd), |thread| end_span(thread, argument)),
        (CONTROL, PAUSE, ENTER) => thread::with(range, |thread| thread.pause(b"roctxProfilerPause")),
        (CONTROL, RESUME, EXIT) => thread::with(range, |thread| thread.resume(b"roctxProfilerResume")),
        (NAMING, NAME_THREAD, ENTER) => {
            thread::with(Some(Kind::ThreadName), |thread| thread.name_thread(event.tid as u32, text()));
            mark_call(b"roctxNameOsThread")
        }
        (NAMING, NAME_AGENT, ENTER) => mark_call(b"roctxNameHsaAgent"),
        (NAMING, NAME_DEVICE, ENTER) => mark_call(b"roctxNameHipDevice"),
        (NAMING, NAME_STREAM, ENTER) => mark_call(b"roctxNameHipStream"),
        (MARKERS, GET_THREAD, ENTER) => mark_call(b"roctxGetThreadId"),
        _ => None,
    };
}

pub(super) fn start_span(thread: &mut Thread, roctx_id: u64, name: Name<'_>) {
    let id = thread.start_span(Name::default(), name);
    if let Some(tool) = tool::current() {
        let mut spans = lock(&tool.spans);
        spans.insert(roctx_id, id);
        if spans.len() > MAX_OPEN_SPANS {
            spans.pop_first();
            thread.emitter.count_dropped(Kind::SpanEnd, 1);
        }
    }
}

pub(super) fn end_span(thread: &mut Thread, roctx_id: u64) {
    if let Some(id) = tool::current().and_then(|tool| lock(&tool.spans).remove(&roctx_id)) {
        thread.end_span(id);
    }
}
