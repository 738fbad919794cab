//! Decodes one process's records into rows. Launches and work on the GPU go to the correlator, and the rest goes on.

mod activities;
mod clock;
mod gpus;
mod names;
mod rows;
mod spans;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use gputap_core::correlate::{CollectiveCall, Correlator, Delivery, Launch, LaunchBudget, WorkInfo};
use gputap_core::steps::StepReporters;
use gputap_core::{LossCause, RING_FULL, SourceOutput};
use gputap_ring::record::{self, CallFlags, CollectiveFlags, Kind, RangeFlags, Record};
use gputap_ring::{Item, Segment, Settings, Ticks};
use gputap_tables::{
    ApiCall, Cause, HostSample, Marker, Metric, Origin, Table, Text, Thread, has_blocked, printable, text, unix_now_ns,
};

use super::pauses::{ExternalPauses, PauseHistory, PausedTime};
use super::watchdog::Watchdog;
use activities::OpenActivities;
use clock::Clock;
use gpus::Gpus;
pub(super) use gpus::Identity;
pub(super) use names::Names;
use spans::{Spans, Started};

/// What the decoders of all processes share, so that one budget bounds it however many processes there are.
pub(super) struct DecodeState {
    pub(super) names: Names,
    pub(super) external_pauses: ExternalPauses,
    /// The earliest end of the kernels and ranges that were read since this was last taken.
    pub(super) oldest_ns: Option<i64>,
    pub(super) own_profilers: PausedTime,
    clock: Clock,
    spans: Spans,
    step_reporters: StepReporters,
}

impl DecodeState {
    pub(super) fn new(ticks: Ticks, external_pauses: ExternalPauses, step_reporters: StepReporters) -> Self {
        Self {
            names: Names::new(),
            external_pauses,
            oldest_ns: None,
            own_profilers: PausedTime::default(),
            clock: Clock::new(ticks),
            spans: Spans::new(),
            step_reporters,
        }
    }

    /// Whether a range is left out. The marks of a pause itself never are.
    #[inline]
    fn is_paused(&self, flags: RangeFlags, start_ns: i64) -> bool {
        !flags.intersects(RangeFlags::PAUSE | RangeFlags::RESUME)
            && (flags.contains(RangeFlags::PAUSED) || self.external_pauses.paused_at(start_ns))
    }

    #[inline]
    fn note_end(&mut self, end_ns: i64) {
        self.oldest_ns = Some(self.oldest_ns.map_or(end_ns, |oldest_ns| oldest_ns.min(end_ns)));
    }

    /// Writes a span whose two halves have come, and those that have been open for too long to be kept.
    fn write_spans(&mut self, complete: Option<(Started, u64)>, output: &mut SourceOutput) {
        if let Some((mut span, end)) = complete {
            span.row.duration_ns = Some(self.clock.span(span.tick, end).1);
            output.push(&span.origin, &span.row);
        }
        self.spans.overflow().iter().for_each(|span| output.push(&span.origin, &span.row));
    }
}

pub(super) struct Decoder {
    pub(super) origin: Arc<Origin>,
    pub(super) correlator: Correlator,
    pub(super) gpus: Gpus,
    /// The job's own pauses, for the records that the interceptor cannot stamp.
    pub(super) own_pauses: PauseHistory,
    /// When a profiler of the job's own had the GPU.
    own_profiler: PauseHistory,
    pub(super) watchdog: Watchdog,
    /// Whether it has joined a communicator, so that other ranks may wait for it.
    pub(super) has_peers: bool,
    /// The id of the name of the function that launched last.
    pub(super) last_launch_name: u64,
    /// The thread that launched last.
    pub(super) last_launcher: u32,
    activities: OpenActivities,
    /// What the interceptor wants the user to be told.
    pub(super) notices: Vec<Text>,
    /// Launch calls are always recorded, for the correlator. This says whether calls become rows too.
    keeps_calls: bool,
    /// The last call's name and API, with its row. Most calls are of the same function as the one before.
    last_call: ((u64, u16), ApiCall),
    has_kernels: bool,
    has_markers: bool,
    budget: Option<f64>,
    /// Whether the last reading of one of its GPUs showed no kernel running.
    pub(super) gpu_is_idle: bool,
    /// Unlike its pid, a process's serial number is never used again.
    pub(super) serial: u64,
    /// The start of the range that each thread closed last, by its id modulo the length. A thread that is killed
    /// just after it wrote a range still shows that range as open.
    last_closed: [u64; 256],
}

impl Decoder {
    pub(super) fn new(
        origin: Origin,
        serial: u64,
        settings: &Settings,
        keeps_calls: bool,
        budget: &LaunchBudget,
    ) -> Self {
        let delivery = Delivery { is_ordered: false, has_collective_calls: settings.markers };
        Self {
            correlator: Correlator::new(origin.clone(), delivery, budget),
            origin: Arc::new(origin),
            gpus: Gpus::default(),
            own_pauses: PauseHistory::new(settings.starts_paused),
            own_profiler: PauseHistory::default(),
            watchdog: Watchdog::default(),
            has_peers: false,
            last_launch_name: 0,
            last_launcher: 0,
            activities: OpenActivities::default(),
            notices: Vec::new(),
            keeps_calls,
            last_call: ((0, u16::MAX), ApiCall::default()),
            has_kernels: settings.kernels,
            has_markers: settings.markers,
            budget: Some(settings.max_overhead).filter(|&budget| budget > 0.0),
            gpu_is_idle: false,
            serial,
            last_closed: [0; _],
        }
    }

    pub(super) fn set_rank(&mut self, rank: i32) {
        Arc::make_mut(&mut self.origin).rank = rank;
        self.correlator.set_rank(rank);
    }

    #[inline]
    pub(super) fn was_paused(&self, time_ns: i64, state: &DecodeState) -> bool {
        self.own_pauses.paused_at(time_ns) || state.external_pauses.paused_at(time_ns)
    }

    #[inline]
    pub(super) fn take(&mut self, item: Item<'_>, state: &mut DecodeState, output: &mut SourceOutput) {
        if let Item::Dropped(Kind::HostActivity, _) | Item::Corrupt = item {
            self.activities.forget();
        }
        let (place, reason, kind, count) = match item {
            Item::Record { record, payload, tid } => return self.record(record, payload, tid, state, output),
            Item::Dropped(Kind::VendorDrop, count) => {
                (text!("job"), text!("the vendor's library dropped them"), None, count)
            }
            // The interceptor writes it again, and until then gives its launches no call site.
            Item::Dropped(Kind::CallSite, _) => return,
            Item::Dropped(Kind::SpanEnd, count) => {
                (text!("ring"), text!("it was full, so spans lack their ends"), None, count)
            }
            Item::Dropped(kind, count) => (text!("ring"), text!(RING_FULL), Some(kind), count),
            Item::Torn(kind) => (text!("ring"), text!("the process died while writing"), kind, 1),
            Item::Corrupt => (text!("ring"), text!("the job overwrote it (stretches, not records)"), None, 1),
        };
        let table = kind.and_then(rows::table_of).filter(|&table| table != Table::ApiCalls || self.keeps_calls);
        output.lost(&self.origin, LossCause::new(place, reason, table), count);
    }

    #[inline]
    fn record(
        &mut self,
        record: Record<'_>,
        payload: &[u8],
        tid: u32,
        state: &mut DecodeState,
        output: &mut SourceOutput,
    ) {
        let names = &mut state.names;
        match record {
            Record::NamePart(part) => names.add(part, payload),
            Record::Range(range) => self.range(range, tid, state, output),
            Record::SpanStart(start) => self.span_start(start, tid, state, output),
            Record::SpanEnd(end) => {
                let complete = state.spans.end((self.serial, end.id), end.end);
                state.write_spans(complete, output);
            }
            Record::Step(step) => {
                let (start_ns, duration_ns) = state.clock.span(step.start, step.end);
                let row = rows::reported_step(step, (start_ns, duration_ns), names);
                let bounds = [start_ns, start_ns.saturating_add(duration_ns)];
                output.push_unless(bounds.iter().any(|&ns| state.external_pauses.paused_at(ns)), &self.origin, &row);
            }
            Record::FrameworkSteps(_) => state.step_reporters.add(&self.origin),
            Record::FalseStart(start) => {
                let step = rows::step(start.step).unwrap_or(0);
                state.step_reporters.add_false_start(&self.origin, step, state.clock.unix_ns(start.until));
            }
            Record::CallSite(site) => output.push(&self.origin, &rows::call_site(site, names)),
            Record::Call(call) => self.call(call, tid, state, output),
            Record::Collective(it) if it.flags.contains(CollectiveFlags::MEMBERSHIP) => {
                self.has_peers = true;
                output.push(&self.origin, &rows::communicator(it));
            }
            Record::Collective(call) => self.collective(call, tid, state),
            Record::Kernel(kernel) => self.kernel(kernel, state, output),
            Record::Transfer(transfer) => self.copy(transfer, state, output),
            Record::Allocation(allocation) => {
                let row = rows::allocation(allocation);
                output.push_unless(self.was_paused(row.start_ns, state), &self.origin, &row);
            }
            Record::Device(device) => {
                let row = rows::device(device, names);
                // CUPTI names the GPUs again when it is taken back from another profiler.
                if self.gpus.uuid(device.device).is_none() {
                    self.gpus.name(device.device, (row.uuid.clone().unwrap_or_default(), device.render_minor));
                    output.push(&self.origin, &row);
                }
            }
            Record::ThreadName(it) => {
                output.push(&self.origin, &Thread { name: names.get(it.name), tid: it.tid as i64 })
            }
            Record::CounterValue(it) => {
                self.correlator.counter_value(it.token, names.get(it.counter), f64::from_bits(it.value), output);
            }
            Record::Reading(reading) => {
                let row = Metric {
                    name: names.get(reading.name),
                    time_ns: reading.time as i64,
                    value: f64::from_bits(reading.value),
                    detail: None,
                    device: Some(reading.device as i32),
                    uuid: self.gpus.uuid(reading.device as u32),
                };
                output.push(&self.origin, &row);
            }
            Record::Samples(samples) => {
                let row = rows::samples(samples, names);
                output.push_unless(self.was_paused(samples.time as i64, state), &self.origin, &row);
            }
            Record::HostActivity(activity) => self.activity(activity, tid, state, output),
            Record::AllocatorState(it) => {
                let row = rows::memory_reading(it, state.clock.unix_ns(it.time));
                output.push_unless(self.was_paused(row.start_ns, state), &self.origin, &row);
            }
            Record::Overhead(it) => {
                output.push(&self.origin, &rows::overhead(it, state.clock.unix_ns(it.time), self.budget))
            }
            Record::Notice(notice) => {
                let text = names.get(notice.text);
                output.lost(
                    &self.origin,
                    LossCause::new(text!("job"), printable(&text, 1000).into(), None),
                    notice.lost,
                );
                self.notices.push(text);
            }
            Record::VendorDrop(_) => self.take(Item::Corrupt, state, output),
        }
    }

    fn range(&mut self, range: &record::Range, tid: u32, state: &mut DecodeState, output: &mut SourceOutput) {
        self.last_closed[tid as u8 as usize] = range.start;
        let row = rows::range(range, state.clock.span(range.start, range.end), tid, &mut state.names);
        if range.flags.contains(RangeFlags::MARK) {
            self.follow_pause(range.flags, row.start_ns);
        }
        let end_ns = row.start_ns.saturating_add(row.duration_ns.unwrap_or(0));
        state.note_end(end_ns);
        self.watchdog.host_was_active(end_ns);
        output.push_unless(state.is_paused(range.flags, row.start_ns), &self.origin, &row);
    }

    fn activity(&mut self, it: &record::HostActivity, tid: u32, state: &mut DecodeState, output: &mut SourceOutput) {
        let start = if it.start == 0 { it.end } else { it.start };
        let times = state.clock.span(start, start.max(it.end));
        let row = rows::exact_sample(activities::cause_of(it.activity), times, tid, it.call_site);
        let whole = match (it.start, it.end) {
            (_, 0) => return self.activities.begin(row),
            (0, _) => self.activities.end(&row),
            _ => Some(row),
        };
        self.write_host_samples(whole, state, output);
    }

    /// Whether there is a sign that it has nothing on its GPU, where its work is not traced.
    pub(super) fn seems_to_rest(&self) -> bool {
        self.gpu_is_idle || self.activities.stop_launches()
    }

    /// Writes what is due of the activities that go on.
    pub(super) fn write_open_activities(&mut self, all: bool, state: &DecodeState, output: &mut SourceOutput) {
        let pieces = self.activities.pieces(unix_now_ns(), all);
        self.write_host_samples(pieces, state, output);
    }

    pub(super) fn write_host_samples(
        &self,
        rows: impl IntoIterator<Item = HostSample>,
        state: &DecodeState,
        output: &mut SourceOutput,
    ) {
        for row in rows {
            output.push_unless(self.was_paused(row.start_ns, state), &self.origin, &row);
        }
    }

    fn follow_pause(&mut self, mark: RangeFlags, time_ns: i64) {
        if mark.intersects(RangeFlags::PAUSE | RangeFlags::RESUME) {
            self.own_pauses.set(mark.contains(RangeFlags::PAUSE), time_ns);
        }
        if mark.intersects(RangeFlags::STEPPED_ASIDE | RangeFlags::CAME_BACK) {
            self.own_profiler.set(mark.contains(RangeFlags::STEPPED_ASIDE), time_ns);
        }
    }

    fn span_start(&mut self, start: &record::SpanStart, tid: u32, state: &mut DecodeState, output: &mut SourceOutput) {
        let row: Marker = rows::span(start, state.clock.unix_ns(start.start), tid, &mut state.names);
        if state.is_paused(start.flags, row.start_ns) {
            return output.filtered(Table::Markers);
        }
        let started = Started { origin: self.origin.clone(), row, tick: start.start };
        let complete = state.spans.start((self.serial, start.id), started);
        state.write_spans(complete, output);
    }

    fn call(&mut self, call: &record::Call, tid: u32, state: &mut DecodeState, output: &mut SourceOutput) {
        let has = |flag| call.flags.intersects(flag);
        let (start_ns, duration_ns) = state.clock.span(call.start, call.end);
        let is_paused = has(CallFlags::PAUSED) || state.external_pauses.paused_at(start_ns);
        if has(CallFlags::MAY_BLOCK) && has_blocked(&state.names.get(call.name), duration_ns) {
            let row = rows::exact_sample(Cause::Synchronize, (start_ns, duration_ns), tid, call.call_site);
            output.push_unless(is_paused, &self.origin, &row);
        }
        if has(CallFlags::LAUNCH) {
            self.last_launcher = tid;
        }
        let (tid, step, call_site) = (Some(tid.into()), rows::step(call.step), rows::call_site_id(call.call_site));
        if self.watchdog.is_silent() {
            self.watchdog.host_was_active(start_ns + duration_ns);
            if state.names.get(call.name).contains("Synchronize") {
                self.watchdog.ended(start_ns + duration_ns);
            }
        }
        let mut marker = state.names.optional(call.marker);
        // RCCL's calls stand where NCCL has ranges.
        if (self.keeps_calls || call.api > record::Api::Hip as u16) && !has(CallFlags::NO_ROW | CallFlags::UNSAMPLED) {
            let (key, row) = &mut self.last_call;
            if std::mem::replace(key, (call.name, call.api)) != *key {
                (row.name, row.domain) = (state.names.get(call.name), rows::domain(call.api));
            }
            (row.start_ns, row.duration_ns) = (start_ns, Some(duration_ns));
            (row.correlation_id, row.tid, row.step, row.marker) = (Some(call.correlation as i64), tid, step, marker);
            row.call_site = call_site;
            output.push_unless(is_paused, &self.origin, row);
            marker = row.marker.take();
        }
        if !has(CallFlags::LAUNCH) {
            return;
        }
        if let Some(collectives) = self.correlator.collectives().filter(|_| has(CallFlags::COLLECTIVE_KERNEL)) {
            if has(CallFlags::UNSAMPLED) {
                collectives.launch_untraced(tid)
            } else {
                collectives.launch(tid, call.correlation)
            }
        }
        if has(CallFlags::UNSAMPLED) {
            self.correlator.launch_untraced();
            self.watchdog.launched_untraced(start_ns);
        } else {
            let sample = has(CallFlags::SAMPLED).then_some(call.sample.into());
            let has_many = has(CallFlags::MANY);
            let launch = Launch {
                start_ns,
                tid,
                marker,
                call_site,
                step,
                sample,
                weight: sample.and(rows::known(call.weight)),
                is_paused,
                has_many,
                grid_is_in_threads: false,
            };
            self.correlator.launch(call.correlation, launch);
            self.watchdog.launched(start_ns);
            self.last_launch_name = call.name;
        }
    }

    fn collective(&mut self, call: &record::Collective, tid: u32, state: &mut DecodeState) {
        if call.flags.contains(CollectiveFlags::UNSAMPLED) {
            self.watchdog.launched_untraced(state.clock.unix_ns(call.time));
        }
        let Some(collectives) = self.correlator.collectives() else { return };
        let row = rows::collective(call, &state.names.get(call.name), state.clock.unix_ns(call.time), tid);
        collectives.call(CollectiveCall {
            is_paused: call.flags.contains(CollectiveFlags::PAUSED) || state.external_pauses.paused_at(row.start_ns),
            begins_group: call.flags.contains(CollectiveFlags::FIRST),
            is_captured: call.flags.contains(CollectiveFlags::CAPTURED),
            expects_kernel: self.has_kernels && !call.flags.contains(CollectiveFlags::UNSAMPLED),
            row,
        });
    }

    #[inline]
    fn work_info(&mut self, device: u32, start: u64, state: &DecodeState) -> WorkInfo {
        self.gpus.use_device(device);
        WorkInfo {
            lacks_start: start as i64 <= 0,
            ran_while_paused: self.was_paused(start as i64, state),
            dispatch_key: None,
        }
    }

    fn kernel(&mut self, kernel: &record::Kernel, state: &mut DecodeState, output: &mut SourceOutput) {
        let mut row = rows::kernel(kernel, state.names.symbol(kernel.name));
        let mut info = self.work_info(kernel.device, kernel.start, state);
        info.dispatch_key = (kernel.token != 0).then_some(kernel.token);
        self.watchdog.kernel(&row);
        if let Some(duration_ns) = row.duration_ns {
            state.note_end(row.start_ns + duration_ns);
        }
        self.correlator.kernel(&mut row, info, output);
    }

    fn copy(&mut self, transfer: &record::Transfer, state: &DecodeState, output: &mut SourceOutput) {
        let mut row = rows::transfer(transfer);
        let info = self.work_info(transfer.device, transfer.start, state);
        if let Some(duration_ns) = row.duration_ns {
            self.watchdog.ended(row.start_ns + duration_ns);
        }
        self.correlator.copy(&mut row, info, output);
    }

    /// Writes what the process leaves open.
    pub(super) fn finish(&mut self, segment: &Segment, state: &mut DecodeState, output: &mut SourceOutput) {
        self.write_open_activities(true, state, output);
        self.correlator.finish(output);
        for stack in segment.range_stacks() {
            let tid = stack.tid();
            for range in stack.open_ranges() {
                let is_wanted = self.has_markers || range.flags.contains(RangeFlags::IS_STEP);
                if is_wanted && range.start != self.last_closed[tid as u8 as usize] {
                    let row = rows::range(&range, (state.clock.unix_ns(range.start), 0), tid, &mut state.names);
                    output.push_unless(state.is_paused(range.flags, row.start_ns), &self.origin, &row);
                }
            }
        }
        let reason = text!("they were open at the end, on more threads than gputap can follow");
        let unlisted = segment.control().unlisted_ranges().load(Relaxed);
        output.lost(&self.origin, LossCause::new(text!("job"), reason, Some(Table::Markers)), unlisted);
        state.own_profilers.add(std::mem::take(&mut self.own_profiler).total(unix_now_ns()));
        state.spans.forget(self.serial).iter().for_each(|span| output.push(&span.origin, &span.row));
    }
}
