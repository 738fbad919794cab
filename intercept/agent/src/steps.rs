//! The process's steps. They come from the job's step ranges, or else from its framework, and share one count.
//!
//! Steps are numbered as records carry them: from 1, with 0 for none.

use std::hash::{BuildHasher, Hasher};
use std::sync::Mutex;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use regex_lite::Regex;

use crate::sys::lock;

/// A job with more step ranges open than this has forgotten to end them, and the oldest is given up.
const MAX_OPEN_RANGES: usize = 256;

/// How a range is opened.
#[derive(Clone, Copy)]
pub(crate) enum RangeKind {
    Pushed,
    Span,
}

/// What the step ranges of one loop have in common: their kind, and their name without its digits.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Family(u64);

impl Family {
    pub(crate) fn of(name: &[u8], kind: RangeKind) -> Self {
        let mut hasher = foldhash::fast::FixedState::default().build_hasher();
        hasher.write_u8(kind as u8);
        for &byte in name.iter().filter(|byte| !byte.is_ascii_digit()) {
            hasher.write_u8(byte);
        }
        Self(hasher.finish())
    }
}

pub(crate) struct Steps {
    pattern: Regex,
    current: AtomicU32,
    begun: AtomicU32,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Once the job has opened a step range, its framework is ignored.
    has_ranges: bool,
    /// The steps whose ranges are open, the oldest first.
    open_ranges: Vec<u32>,
    family: Family,
    /// Whether gputap has been told that the framework reports the steps.
    is_framework_announced: bool,
    /// The tick at which the framework's open step began.
    framework_start: Option<u64>,
    /// Whether the last step that was begun has made no row, so that the next step takes its number.
    reuses_last_number: bool,
    /// After an attach, the step that was under way is no whole step, so the count begins at its end.
    waits_for_an_end: bool,
}

impl Steps {
    pub(crate) fn new(pattern: &str, is_attached: bool) -> Option<Self> {
        let state = Mutex::new(State { waits_for_an_end: is_attached, ..State::default() });
        Some(Self { pattern: Regex::new(pattern).ok()?, current: AtomicU32::new(0), begun: AtomicU32::new(0), state })
    }

    /// Whether a range with this name is a step.
    pub(crate) fn matches(&self, name: &[u8]) -> bool {
        self.pattern.is_match(&String::from_utf8_lossy(name))
    }

    /// The newest step that is open.
    #[inline]
    pub(crate) fn current(&self) -> u32 {
        self.current.load(Relaxed)
    }

    /// The last step that has begun.
    pub(crate) fn begun(&self) -> u32 {
        self.begun.load(Relaxed)
    }

    /// Whether a step has begun, or the framework has said that it will report them.
    pub(crate) fn are_expected(&self) -> bool {
        self.begun() > 0 || lock(&self.state).is_framework_announced
    }

    fn open_next(&self, state: &mut State) -> u32 {
        if !std::mem::take(&mut state.reuses_last_number) {
            self.begun.fetch_add(1, Relaxed);
        }
        let step = self.begun();
        self.current.store(step, Relaxed);
        step
    }

    /// Begins the step of a range, which may overlap others of its family. Any other range in an open step, such as
    /// `step.backward`, is part of that step and gets `None`.
    pub(crate) fn begin_range(&self, family: Family) -> Option<u32> {
        let mut state = lock(&self.state);
        if !state.open_ranges.is_empty() && family != state.family {
            return None;
        }
        if state.open_ranges.len() == MAX_OPEN_RANGES {
            state.open_ranges.remove(0);
        }
        state.has_ranges = true;
        state.family = family;
        state.framework_start = None;
        let step = self.open_next(&mut state);
        state.open_ranges.push(step);
        Some(step)
    }

    pub(crate) fn end_range(&self, step: u32) {
        let mut state = lock(&self.state);
        // A range that has outlasted two later steps may never end, and must not get all the work between steps.
        state.open_ranges.retain(|&open| open != step && open.saturating_add(1) >= step);
        self.current.store(state.open_ranges.last().copied().unwrap_or(0), Relaxed);
    }

    /// Ends the step of a range that has turned out to be no step.
    pub(crate) fn withdraw_range(&self, step: u32) {
        self.end_range(step);
        let mut state = lock(&self.state);
        state.reuses_last_number |= self.begun() == step;
    }

    /// Returns true once: when gputap is to be told that the framework reports the steps.
    pub(crate) fn announce_framework(&self) -> bool {
        let mut state = lock(&self.state);
        !state.has_ranges && !std::mem::replace(&mut state.is_framework_announced, true)
    }

    /// Begins a step of the framework's at the tick `now`, unless one is open.
    pub(crate) fn begin_framework_step(&self, now: u64) {
        self.begin_locked(&mut lock(&self.state), now);
    }

    fn begin_locked(&self, state: &mut State, now: u64) {
        if !state.has_ranges && !state.waits_for_an_end && state.framework_start.is_none() {
            self.open_next(state);
            state.reuses_last_number = true;
            state.framework_start = Some(now);
        }
    }

    /// Ends the framework's step at the tick `end`, and begins the next there. Returns the ended step and its start.
    pub(crate) fn end_framework_step(&self, end: u64) -> Option<(u32, u64)> {
        let mut state = lock(&self.state);
        let ended = state.framework_start.take().map(|start| (self.begun(), start));
        state.reuses_last_number &= ended.is_none();
        state.waits_for_an_end = false;
        self.begin_locked(&mut state, end);
        ended
    }

    /// What follows is no part of any step, until the framework's step begins anew. Returns the step that was open.
    pub(crate) fn suspend_framework_step(&self) -> Option<u32> {
        lock(&self.state).framework_start.take().map(|_| self.current.swap(0, Relaxed))
    }
}
