//! Traces only samples of the job's work: whole steps, or slices of time where it has none. The vendors' parts do the
//! switching.

mod controller;
mod cost;
mod plan;

use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, AtomicU64};
use std::time::{Duration, Instant};

use gputap_ring::Settings;
use gputap_ring::record::{self, Api, BetweenSamples, CallFlags, NONE};

use crate::collectives::OPEN_CAPTURES;
use crate::name::Name;
use crate::open_calls::OpenCall;
use crate::python;
use crate::session::Session;
use crate::sys::{AtomicFn, lock, unix_now_ns};
use crate::thread::Thread;
use controller::{Controller, Goal, Overhead, Weight};

/// In place of steps. They are counted from 1970, so ranks whose clocks agree trace the same ones.
const SLICE_NS: u64 = 100_000_000;
/// A job whose framework announces no steps is traced for this long from its first launch, and then in slices.
const STARTUP: Duration = Duration::from_secs(3);
/// A Python job may load its model for long before it makes an optimizer, and the few launches of that cost nothing. So
/// unless it has graphs, its start also lasts for this many launches.
const STARTUP_LAUNCHES: u32 = 50_000;
/// A job that has begun no step for this long is traced in slices too.
const LONGEST_STEP: Duration = Duration::from_secs(600);
const UNTRACED: u64 = u64::MAX;

/// How much of the vendor's library is on.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(crate) enum Level {
    Off,
    /// Launches are seen, and their work is not timed.
    Listening,
    Tracing,
}

/// What a vendor's library does between samples, and the share of the time that this is estimated to cost.
pub(crate) type Rest = (BetweenSamples, f64);

/// A vendor's part.
#[derive(Clone, Copy)]
pub(crate) struct Switch {
    /// Brings the library to [`Sampling::level`]. It is never called inside a callback for a launch.
    pub(crate) follow_level: fn(),
    pub(crate) rest: fn() -> Rest,
    /// Whether the library must go on tracing for one step after a sample. That step's work is not stored.
    pub(crate) needs_lead_out: bool,
}

struct State {
    steps: Controller,
    /// The last step that began, from 1, and when.
    step: Option<(u32, Instant)>,
    step_ended: Option<Instant>,
    /// Once the job is traced in slices, their controller and the last slice.
    slices: Option<(Controller, u64)>,
    first_launch: Option<Instant>,
    /// When gputap last got a sign that the job moves.
    last_sign: Instant,
    sample: u32,
    is_leading_out: bool,
}

pub(crate) struct Sampling {
    goal: Goal,
    /// The number of the sample and the weight that a launch gets now, or [`UNTRACED`].
    stamp: AtomicU64,
    level: AtomicU8,
    has_launched: AtomicBool,
    /// How many more launches the job's start may have. Threads may miss each other's.
    startup_launches: AtomicU32,
    /// When the job's second step began, since 1970, or 0.
    pub(crate) warm_ns: AtomicU64,
    /// Whether the job's steps are found by watching its launches.
    pub(crate) needs_launches: AtomicBool,
    switch: AtomicFn<fn() -> Switch>,
    state: Mutex<State>,
}

impl Sampling {
    /// `None` where everything is traced.
    pub(crate) fn new(settings: &Settings) -> Option<Self> {
        let goal = match settings.sample_every_ms {
            _ if settings.max_overhead > 0.0 => Goal::Budget(settings.max_overhead),
            0 => return None,
            every_ms => Goal::Rate(settings.sample_for_ms as f64 / 1e3, every_ms as f64 / 1e3),
        };
        let (steps, last_sign) = (Controller::new(goal), Instant::now());
        Some(Self {
            goal,
            stamp: AtomicU64::new(NONE.into()),
            level: AtomicU8::new(Level::Tracing as u8),
            has_launched: AtomicBool::new(false),
            startup_launches: AtomicU32::new(if python::can_be_asked() { STARTUP_LAUNCHES } else { 0 }),
            warm_ns: AtomicU64::new(0),
            needs_launches: AtomicBool::new(false),
            switch: AtomicFn::none(),
            state: Mutex::new(State {
                steps,
                step: None,
                step_ended: None,
                slices: None,
                first_launch: None,
                last_sign,
                sample: 0,
                is_leading_out: false,
            }),
        })
    }

    pub(crate) fn set_switch(&self, switch: fn() -> Switch) {
        self.switch.set(Some(switch));
    }

    pub(crate) fn level(&self) -> Level {
        [Level::Off, Level::Listening, Level::Tracing][usize::from(self.level.load(Relaxed))]
    }

    #[inline]
    pub(crate) fn is_tracing(&self) -> bool {
        self.stamp.load(Relaxed) != UNTRACED
    }

    /// Marks a call that begins now.
    #[inline]
    pub(crate) fn stamp(&self, call: &mut OpenCall) {
        if !self.has_launched.load(Relaxed) {
            self.has_launched.store(true, Relaxed);
        }
        if let Some(left) = self.startup_launches.load(Relaxed).checked_sub(1) {
            self.startup_launches.store(left, Relaxed);
        }
        let stamp = self.stamp.load(Relaxed);
        call.flags |= if stamp == UNTRACED { CallFlags::UNSAMPLED } else { CallFlags::SAMPLED };
        (call.sample, call.weight) = ((stamp >> 32) as u32, stamp as u32);
    }

    fn set_level(&self, level: Level) {
        let level = if level == Level::Off && self.needs_launches.load(Relaxed) { Level::Listening } else { level };
        if self.level.swap(level as u8, Relaxed) != level as u8
            && let Some(switch) = self.switch.get()
        {
            (switch().follow_level)();
        }
    }

    /// A launch is stamped as traced only while its work really is.
    fn apply(&self, state: &mut State, traced: Option<(Weight, bool)>) {
        let was_leading_out = std::mem::take(&mut state.is_leading_out);
        let Some((weight, is_first)) = traced else {
            let was_tracing = self.stamp.swap(UNTRACED, Relaxed) != UNTRACED;
            state.is_leading_out = was_tracing && self.switch.get().is_some_and(|switch| switch().needs_lead_out);
            if (was_tracing || was_leading_out) && !state.is_leading_out {
                self.set_level(Level::Off);
            }
            return;
        };
        self.set_level(Level::Tracing);
        state.sample = (state.sample + u32::from(is_first)) % NONE;
        let weight = if let Weight::Steps(weight) = weight { weight.min(NONE - 1) } else { NONE };
        self.stamp.store(u64::from(state.sample) << 32 | u64::from(weight), Relaxed);
    }

    /// Called where a step's range closes.
    pub(crate) fn step_ends(&self) {
        lock(&self.state).step_ended = Some(Instant::now());
    }

    /// Called about every 50 ms, by a thread of the interceptor's own.
    pub(crate) fn tick(&self, session: &Session) {
        let state = &mut *lock(&self.state);
        let has_launched = self.has_launched.swap(false, Relaxed);
        if has_launched {
            state.last_sign = Instant::now();
            state.first_launch.get_or_insert(state.last_sign);
        }
        let has_graphs = self.switch.get().is_some_and(|switch| switch().needs_lead_out);
        let may_be_loading = self.startup_launches.load(Relaxed) > 0 && !has_graphs;
        let expects_steps = state.step.is_some() || session.steps.are_expected() || may_be_loading;
        let startup = if let Goal::Rate(seconds, _) = self.goal { Duration::from_secs_f64(seconds) } else { STARTUP };
        let since = state.step.map(|step| step.1).or(state.first_launch);
        if since.is_some_and(|since| since.elapsed() > if expects_steps { LONGEST_STEP } else { startup }) {
            self.follow_slices(state);
        } else if state.slices.take().is_some() {
            self.apply(state, Some((Weight::Startup, true)));
        }
        if !self.is_tracing() && OPEN_CAPTURES.load(Relaxed) == 0 {
            session.call_sites.sample_ends();
        }
        // The watchdog must not take a long evaluation for a hang, so it gets to see a launch now and then.
        let is_overdue = state.last_sign.elapsed() > Duration::from_millis(session.settings.hang_after_ms / 4);
        if !self.is_tracing() && !state.is_leading_out && (is_overdue || has_launched) {
            self.set_level(if is_overdue { Level::Listening } else { Level::Off });
        }
    }

    fn follow_slices(&self, state: &mut State) {
        let now = unix_now_ns() / SLICE_NS;
        let fresh = || (Controller::of_slices(self.goal, SLICE_NS as f64 / 1e9), now - 1);
        let (controller, last) = state.slices.get_or_insert_with(fresh);
        let first = if now.abs_diff(*last) < 100 { *last + 1 } else { now };
        *last = now;
        let mut begins = false;
        let decide = |slice| controller.begin_step(slice).inspect(|traced| begins |= traced.1);
        if let Some(traced) = (first..=now).map(decide).reduce(|_, later| later) {
            self.apply(state, traced.map(|traced| (traced.0, begins)));
        }
    }

    /// Returns the overhead, if that has just been measured.
    fn begin_step(&self, step: u32) -> Option<Overhead> {
        let (state, now) = (&mut *lock(&self.state), Instant::now());
        let is_back_from_slices = state.slices.take().is_some();
        state.last_sign = now;
        // The framework's hooks also come by within a step that has a range.
        if state.step.is_some_and(|previous| previous.0 == step) && !is_back_from_slices {
            return None;
        }
        if step == 2 {
            self.warm_ns.store(unix_now_ns(), Relaxed);
        }
        let (previous, ended) = (state.step.replace((step, now)), state.step_ended.take());
        let seconds = previous.map(|(_, began)| ended.unwrap_or(now).saturating_duration_since(began).as_secs_f64());
        if let Some(switch) = self.switch.get().filter(|_| state.steps.may_plan_anew()) {
            let (between_samples, unseen) = (switch().rest)();
            (state.steps.restarts, state.steps.unseen) = (between_samples == BetweenSamples::Off, unseen);
        }
        let overhead = seconds.and_then(|seconds| state.steps.end_step(seconds));
        let traced = state.steps.begin_step((step - 1).into());
        self.apply(state, traced.map(|(weight, is_first)| (weight, is_first || is_back_from_slices)));
        overhead
    }
}

impl Thread {
    /// Called where a step may have begun, outside any callback for a launch.
    pub(crate) fn step_has_begun(&mut self) {
        let session = self.session;
        let (Some(sampling), step @ 1..) = (&session.sampling, session.steps.current()) else { return };
        // Nothing is switched while a graph is being captured.
        if OPEN_CAPTURES.load(Relaxed) > 0 {
            return;
        }
        if let Some((overhead, switch)) = sampling.begin_step(step).zip(sampling.switch.get()) {
            let (between_samples, unseen) = (switch().rest)();
            let figures =
                [overhead.whole.share, overhead.whole.error, overhead.of_a_traced_step, overhead.traced, unseen];
            let (figures, between_samples) = (figures.map(f64::to_bits), between_samples as u32);
            self.emitter.emit(&record::Overhead { time: session.now(), figures, step, between_samples }, &[]);
        }
        if !sampling.is_tracing() {
            session.call_sites.sample_ends();
            // It stands for the step's launches, which the watchdog does not see.
            let flags = CallFlags::LAUNCH | CallFlags::UNSAMPLED | CallFlags::NO_ROW;
            let call = OpenCall { start: session.now(), step, flags, ..OpenCall::default() };
            self.write_call(&call, Name::default(), Api::CudaDriver);
        }
    }
}
