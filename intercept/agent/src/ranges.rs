//! Ranges, spans and marks, whichever API the job opens them with.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use gputap_ring::record::{Range, RangeFlags, SpanEnd, SpanStart, ThreadName};

use crate::name::Name;
use crate::python::{self, xla};
use crate::steps::{Family, RangeKind};
use crate::thread::{self, Thread};

// A span is a range that any thread may end. Its id holds all that ending it needs, so there is no shared table:
// two flags, then a serial number or the step, then the pid, since a forked child must not end its parent's spans.
const SPAN_IS_STEP: u64 = 1;
const SPAN_WAS_WRITTEN: u64 = 2;
const SPAN_SERIAL_SHIFT: u32 = 2;
const SPAN_PID_SHIFT: u32 = 42;

impl Thread {
    /// The flag that a range gets if it begins now.
    #[inline]
    fn pause_flag(&self) -> RangeFlags {
        if self.session.is_paused() { RangeFlags::PAUSED } else { RangeFlags::empty() }
    }

    /// A record with no duration, at the present time, step and depth.
    #[inline]
    fn range_at_present(&self, domain: Name<'_>, name: Name<'_>, flags: RangeFlags) -> Range {
        let step = self.step();
        let depth = self.ranges.depth() as u16;
        let start = self.session.now();
        Range { name: name.id, domain: domain.id, start, end: start, step, depth, flags }
    }

    /// The record of a range that begins now. If its name is that of a step, this begins the step.
    #[inline]
    fn begin_range(&mut self, domain: Name<'_>, name: Name<'_>, kind: RangeKind) -> Range {
        self.session.python.before_work(self);
        let may_be_a_step = self.emitter.send_range_name(name);
        self.emitter.send_name(domain);
        let mut range = self.range_at_present(domain, name, self.pause_flag());
        if may_be_a_step {
            self.begin_step(&mut range, name, kind);
        }
        range
    }

    /// Makes a step of a range that has a step's name, unless it is nested in this thread's step.
    fn begin_step(&mut self, range: &mut Range, name: Name<'_>, kind: RangeKind) {
        python::steps::suspend(self, range.start);
        if !self.sites.is_described {
            self.describe_python_thread();
        }
        let family = Family::of(name.bytes, kind);
        if self.ranges.own_step.has_family(family) {
            if !self.ranges.own_step.is_full() {
                self.ranges.own_step.add_nested(name, range.start, self.session);
                range.step = self.step();
                return resolve_nested_steps_at_exit();
            }
            self.ranges.give_up_step(&mut self.emitter);
        }
        if self.ranges.own_step.step() == 0
            && let Some(step) = self.session.steps.begin_range(family)
        {
            range.step = step;
            range.flags |= RangeFlags::IS_STEP;
            if let RangeKind::Pushed = kind {
                self.ranges.own_step.open(step, family);
            }
            self.step_has_begun();
        }
    }

    /// Opens a range, and returns its level in its domain.
    #[inline]
    pub(crate) fn push(&mut self, domain: Name<'static>, name: Name<'_>) -> i32 {
        if xla::is_module_range(name.bytes) {
            self.sites.has_run_xla = true;
            xla::module_begins(self, name.bytes);
        }
        self.ranges.make_room(&mut self.emitter);
        let range = self.begin_range(domain, name, RangeKind::Pushed);
        self.ranges.push(range, domain, name)
    }

    /// Closes the innermost range of a domain, and returns its level.
    #[inline]
    pub(crate) fn pop(&mut self, domain: Name<'_>) -> Option<i32> {
        let name = self.ranges.innermost_of(domain).bytes;
        if xla::is_module_range(name) {
            let name = name.to_vec();
            xla::module_ended(self, &name);
        }
        self.ranges.pop(domain, &mut self.emitter)
    }

    /// Writes a mark that the job has set, if marks are recorded.
    pub(crate) fn mark(&mut self, domain: Name<'_>, name: Name<'_>) {
        if self.session.settings.markers {
            self.write_mark(domain, name, self.pause_flag());
        }
    }

    pub(crate) fn write_mark(&mut self, domain: Name<'_>, name: Name<'_>, flags: RangeFlags) {
        let mark = self.range_at_present(domain, name, RangeFlags::MARK | flags);
        self.emitter.emit(&mark, &[name, domain]);
    }

    /// Opens a span, and returns its id.
    pub(crate) fn start_span(&mut self, domain: Name<'_>, name: Name<'_>) -> u64 {
        let Range { start, step, flags, .. } = self.begin_range(domain, name, RangeKind::Span);
        let is_step = flags.contains(RangeFlags::IS_STEP);
        let serial = if is_step { step.into() } else { self.session.last_span.fetch_add(1, Relaxed) + 1 };
        let mut id = u64::from(self.session.pid) << SPAN_PID_SHIFT;
        id |= (serial << SPAN_SERIAL_SHIFT) & ((1 << SPAN_PID_SHIFT) - 1);
        if is_step {
            id |= SPAN_IS_STEP;
        }
        let record =
            SpanStart { id: id | SPAN_WAS_WRITTEN, name: name.id, domain: domain.id, start, step, flags, padding: 0 };
        let is_written = (self.session.settings.markers || is_step) && self.emitter.emit(&record, &[name, domain]);
        if is_written { record.id } else { id }
    }

    pub(crate) fn end_span(&mut self, id: u64) {
        if id >> SPAN_PID_SHIFT != u64::from(self.session.pid) {
            return;
        }
        if id & SPAN_IS_STEP != 0 {
            self.session.end_step_range((id >> SPAN_SERIAL_SHIFT) as u32);
        }
        if id & SPAN_WAS_WRITTEN != 0 {
            self.emitter.emit(&SpanEnd { id, end: self.session.now() }, &[]);
        }
    }

    pub(crate) fn name_thread(&mut self, tid: u32, name: Name<'_>) {
        self.emitter.emit(&ThreadName { name: name.id, tid: tid.into() }, &[name]);
    }
}

/// A step that lacks its pop may be followed by only one more, and then no later range tells.
fn resolve_nested_steps_at_exit() {
    static IS_REGISTERED: AtomicBool = AtomicBool::new(false);
    extern "C" fn at_exit() {
        // A forked child inherits the handler, which is no reason for it to connect.
        if crate::session::existing().is_some() {
            thread::with(None, |thread| thread.ranges.end_suspect_step(&mut thread.emitter));
        }
    }
    if !IS_REGISTERED.swap(true, Relaxed) {
        // SAFETY: the handler is in this library, which is never unloaded.
        unsafe { libc::atexit(at_exit) };
    }
}
