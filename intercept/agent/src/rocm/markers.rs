//! ROCTx's calls, which the SDK reports on the calling thread.

use std::collections::BTreeMap;
use std::ffi::c_char;

use gputap_ring::record::Kind;

use super::Tool;
use super::abi::*;
use crate::name::Name;
use crate::{lock, thread};

/// With more open than this, the oldest are never ended.
const OPEN_SPANS: usize = 1 << 16;

/// Our id of each open range that any thread may end, by ROCTx's.
pub(super) type Spans = BTreeMap<u64, u64>;

pub(super) fn configure(tool: &Tool) -> Result<(), String> {
    tool.follow(MARKERS, &[], on_marker)?;
    tool.follow(CONTROL, &[], on_marker)?;
    tool.follow(NAMING, &[NAME_THREAD], on_marker)
}

unsafe extern "C" fn on_marker(event: Event, _: *mut u64, _: usize) {
    // SAFETY: the SDK's contract.
    let Some(&Marker { argument, result, .. }) = (unsafe { sized(event.payload) }) else { return };
    // SAFETY: it is used only for the calls whose first argument is a text.
    let text = || unsafe { Name::from_c(argument as *const c_char) };
    let (domain, range) = (Name::default(), Some(Kind::Range));
    let spans = || super::tool().map(|tool| lock(&tool.spans));
    match (event.kind, event.operation, event.phase) {
        (MARKERS, MARK, ENTER) => thread::with(range, |thread| thread.mark(domain, text())),
        (MARKERS, PUSH, EXIT) => thread::with(range, |thread| _ = thread.push(domain, text())),
        (MARKERS, POP, ENTER) => thread::with(None, |thread| _ = thread.pop(domain)),
        (MARKERS, START, EXIT) => thread::with(Some(Kind::SpanStart), |thread| {
            let id = thread.start_span(domain, text());
            if let Some(mut spans) = spans() {
                spans.insert(result, id);
                (spans.len() > OPEN_SPANS).then(|| spans.pop_first());
            }
        }),
        (MARKERS, STOP, ENTER) => thread::with(Some(Kind::SpanEnd), |thread| {
            spans().and_then(|mut spans| spans.remove(&argument)).into_iter().for_each(|id| thread.end_span(id));
        }),
        (CONTROL, PAUSE, ENTER) => thread::with(range, |thread| thread.steer(false, b"roctxProfilerPause")),
        (CONTROL, RESUME, EXIT) => thread::with(range, |thread| thread.steer(true, b"roctxProfilerResume")),
        (NAMING, NAME_THREAD, ENTER) => {
            thread::with(Some(Kind::ThreadName), |thread| thread.name_thread(event.tid as u32, text()))
        }
        _ => None,
    };
}
