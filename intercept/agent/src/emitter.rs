//! Writes records to the ring. It sends each name before its first use, and waits or counts a loss when there is no room.

use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use gputap_ring::Writer;
use gputap_ring::record::{Body, Kind, NamePart, Notice};

use crate::name::Name;
use crate::session::Session;
use crate::sys::sleep_briefly;

/// The number of names that an emitter remembers. With one more it starts over, so its table never allocates again.
const MAX_NAMES: usize = 3500;
/// Vendors deliver in bursts and off the job's threads, so a short wait for room costs the job nothing.
const BURST_WAIT: Duration = Duration::from_millis(250);
const CHECK_READER_EVERY: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Default)]
struct NameState {
    is_sent: bool,
    /// Whether a range with this name is a step, once that has been worked out.
    is_step: Option<bool>,
}

pub(crate) struct Emitter {
    session: &'static Session,
    writer: Writer<'static>,
    names: HashMap<u64, NameState, foldhash::fast::FixedState>,
    /// Some names that gputap has. Most records use only these, and a look in the table often misses the caches.
    latest_names: [u64; 4],
    name_epoch: u64,
    /// How long a write may wait for room. It drops to zero once a wait has run out.
    max_wait: Duration,
    last_write_failed: bool,
    /// Called with `true` when a write starts to wait, and with `false` when it has stopped.
    pub(crate) on_wait: fn(bool),
}

/// Has gputap tell the user why `lost` things are missing, from code that has no emitter at hand.
pub(crate) fn report_loss(session: &'static Session, reason: &str, lost: u64) {
    Emitter::new(session, session.segment.shared_writer(0)).report_loss(reason, lost);
}

impl Emitter {
    pub(crate) fn new(session: &'static Session, writer: Writer<'static>) -> Self {
        Self {
            session,
            writer,
            names: HashMap::with_capacity_and_hasher(MAX_NAMES, Default::default()),
            latest_names: [0; _],
            name_epoch: session.control().name_epoch(),
            max_wait: if session.settings.lossless { Duration::MAX } else { Duration::ZERO },
            last_write_failed: false,
            on_wait: |_| {},
        }
    }

    /// An emitter for records that come in bursts, on a thread that can afford to wait a little for room.
    pub(crate) fn for_bursts(session: &'static Session) -> Self {
        let mut emitter = Self::new(session, session.segment.shared_writer(0));
        emitter.start_burst();
        emitter
    }

    /// Like [`Self::for_bursts`], for the kernels and copies that a vendor's library delivers.
    pub(crate) fn for_activity(session: &'static Session) -> Self {
        let mut emitter = Self::for_bursts(session);
        // That buffer has a single writer. In a process that uses both vendors' GPUs, the second vendor does without.
        if session.claim_activity_buffer() {
            emitter.writer = session.segment.activity_writer();
        }
        emitter
    }

    /// Lets writes wait for room again, unless the last one found none.
    pub(crate) fn start_burst(&mut self) {
        if !self.last_write_failed {
            self.max_wait = self.max_wait.max(BURST_WAIT);
        }
    }

    /// Has writes fail at once when there is no room, until the next burst.
    pub(crate) fn stop_waiting(&mut self) {
        self.max_wait = Duration::ZERO;
    }

    /// Writes a record after the names that it uses, or else counts it as dropped. Returns whether it was written.
    #[inline]
    pub(crate) fn emit<B: Body>(&mut self, record: &B, names: &[Name<'_>]) -> bool {
        self.emit_with_payload(record, &[], names)
    }

    /// Like [`Self::emit`], with at most the segment's `max_payload_bytes` after the record.
    #[inline]
    pub(crate) fn emit_with_payload<B: Body>(&mut self, record: &B, payload: &[u8], names: &[Name<'_>]) -> bool {
        let is_written = names.iter().all(|&name| self.send_name(name)) && self.write(record, payload);
        self.last_write_failed = !is_written;
        if !is_written {
            self.count_dropped(B::KIND, 1);
        }
        is_written
    }

    pub(crate) fn count_dropped(&self, kind: Kind, count: u64) {
        self.writer.count_dropped(kind, count);
    }

    /// Has gputap tell the user something.
    pub(crate) fn notice(&mut self, text: &str) {
        self.report_loss(text, 0);
    }

    /// Has gputap tell the user why `lost` things are missing, and count them in `losses`.
    pub(crate) fn report_loss(&mut self, reason: &str, lost: u64) {
        let text = Name::new(reason.as_bytes());
        self.emit(&Notice { text: text.id, lost }, &[text]);
    }

    /// Sends a range's name, and returns whether the range is a step. The pattern runs once for each name.
    #[inline]
    pub(crate) fn send_range_name(&mut self, name: Name<'_>) -> bool {
        if let NameState { is_sent: true, is_step: Some(is_step) } = self.name_state(name) {
            return is_step;
        }
        let steps = &self.session.steps;
        let is_step = *self.name_entry(name).is_step.get_or_insert_with(|| steps.matches(name.bytes));
        self.send_name(name);
        is_step
    }

    /// Sends a name unless gputap has it already. Returns whether gputap has it now.
    #[inline(always)]
    pub(crate) fn send_name(&mut self, name: Name<'_>) -> bool {
        let is_current = self.session.control().name_epoch() == self.name_epoch;
        name.id == 0 || (is_current && self.latest_names.contains(&name.id)) || self.send_other_name(name)
    }

    #[inline(never)]
    fn send_other_name(&mut self, name: Name<'_>) -> bool {
        let is_sent = self.name_state(name).is_sent || self.send_parts(name);
        if is_sent {
            self.latest_names.rotate_right(1);
            self.latest_names[0] = name.id;
        }
        is_sent
    }

    #[inline]
    fn name_state(&mut self, name: Name<'_>) -> NameState {
        let epoch = self.session.control().name_epoch();
        if epoch != self.name_epoch {
            (self.name_epoch, self.latest_names) = (epoch, [0; _]);
            self.names.clear();
        }
        self.names.get(&name.id).copied().unwrap_or_default()
    }

    #[cold]
    fn name_entry(&mut self, name: Name<'_>) -> &mut NameState {
        if self.names.len() >= MAX_NAMES {
            self.names.clear();
        }
        self.names.entry(name.id).or_default()
    }

    #[cold]
    fn send_parts(&mut self, name: Name<'_>) -> bool {
        let mut part = NamePart { name: name.id, offset: 0, total: name.bytes.len() as u32 };
        for bytes in name.bytes.chunks(self.session.segment.max_payload_bytes()) {
            if !self.write(&part, bytes) {
                return false;
            }
            part.offset += bytes.len() as u32;
        }
        self.name_entry(name).is_sent = true;
        true
    }

    #[inline]
    fn write<B: Body>(&mut self, record: &B, payload: &[u8]) -> bool {
        self.writer.write_with_payload(record, payload, || false)
            || (!self.max_wait.is_zero() && self.write_waiting(record, payload))
    }

    #[cold]
    fn write_waiting<B: Body>(&mut self, record: &B, payload: &[u8]) -> bool {
        let session = self.session;
        let max_wait = self.max_wait;
        let start = Instant::now();
        let mut next_check = CHECK_READER_EVERY;
        (self.on_wait)(true);
        let is_written = self.writer.write_with_payload(record, payload, || {
            session.waits_for_room.fetch_add(1, Relaxed);
            sleep_briefly();
            let waited = start.elapsed();
            if waited >= next_check {
                next_check = waited + CHECK_READER_EVERY;
                session.close_if_reader_died();
            }
            waited < max_wait && !session.control().is_closed()
        });
        (self.on_wait)(false);
        if !is_written {
            self.stop_waiting();
        }
        is_written
    }
}
