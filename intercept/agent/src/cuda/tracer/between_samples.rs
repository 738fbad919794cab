//! Switches CUPTI off after a sample, and on again for the next.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::{Duration, Instant};

use gputap_ring::record::BetweenSamples;

use super::{Mode, OWNS_ACTIVITY, State, Tracer};
use crate::collectives::OPEN_CAPTURES;
use crate::cuda::buffers;
use crate::cuda::correlation::restart_correlation;
use crate::cuda::rest::{Load, count_finalizing, may_finalize};
use crate::cuda::subscription::GPUTAP;
use crate::emitter::report_loss;
use crate::sampling::{Level, Rest, Sampling};
use crate::sys::{lock, unix_now_ns};

/// If CUPTI still holds a sample's work after this long, the GPU is far behind the host, and CUPTI stays.
const LONGEST_DELIVERY: Duration = Duration::from_secs(1);

impl Tracer {
    fn level(&self) -> Level {
        // Where switching could deadlock, everything is traced, and gputap leaves out the work between samples.
        let sampling = self.session.sampling.as_ref().filter(|_| self.cupti.can_disable_kernels_safely());
        let level = sampling.map_or(Level::Tracing, Sampling::level);
        if level == Level::Off && (self.session.settings.api || self.hardware.is_some()) {
            Level::Listening
        } else {
            level
        }
    }

    fn can_finalize(&self) -> bool {
        self.level() == Level::Off && may_finalize(self.session, &lock(&self.delivery).load)
    }

    pub(in crate::cuda) fn rest(&self) -> Rest {
        match self.level() {
            _ if !self.cupti.can_disable_kernels_safely() => (BetweenSamples::Tracing, 0.0),
            _ if self.can_finalize() => (BetweenSamples::Off, lock(&self.delivery).load.finalized_share()),
            _ => (BetweenSamples::Idle, lock(&self.delivery).load.idle_share()),
        }
    }

    /// Whether launches and waits are passed over. Their callbacks stay on: once one has been turned off during its call,
    /// that thread's later launches are never seen again.
    #[inline]
    pub(in crate::cuda) fn ignores_launches(&self) -> bool {
        self.is_resting.load(Relaxed) && OPEN_CAPTURES.load(Relaxed) == 0
    }

    /// Subscribes again, if CUPTI has been finalized.
    pub(in crate::cuda) fn wake(&self) {
        self.is_finalize_requested.store(false, Relaxed);
        let is_finalized = lock(&self.state).is_finalized;
        if is_finalized && let Err(cause) = self.start() {
            report_loss(self.session, &format!("GPU work is not recorded for now: {cause}"), 1);
        }
    }

    /// Turns on what the level needs, and the timing of work off. [`Self::put_to_rest`] does the rest later.
    pub(in crate::cuda) fn follow_level(&self) {
        let level = self.level();
        let on = level == Level::Tracing;
        let mut state = lock(&self.state);
        self.is_resting.store(level == Level::Off, Relaxed);
        state.sample_ended = (level == Level::Off).then(Instant::now);
        if std::mem::replace(&mut state.traces_work, on) != on {
            if on {
                lock(&self.delivery).load = Load::default();
            } else {
                lock(&self.delivery).load.switched_off_ns = unix_now_ns();
            }
            self.switch_work(&state, on);
        }
        drop(state);
        if level > Level::Off {
            self.wake();
        }
    }

    fn switch_work(&self, state: &State, on: bool) {
        for kind in self.work_kinds().into_iter().filter(|_| state.mode == Mode::Tracing) {
            // SAFETY: this is no callback of CUPTI's, and the process is not exiting.
            let result = unsafe { if on { (self.cupti.enable)(kind) } else { (self.cupti.disable)(kind) } };
            if let Err(cause) = self.cupti.check("to switch tracing", result) {
                return report_loss(self.session, &format!("a sample is not taken as it should be: {cause}"), 1);
            }
        }
    }

    /// For the interceptor's own thread. Once a sample has been delivered, it has CUPTI finalized where that is
    /// safe. Returns whether it is still waiting for the delivery.
    pub(in crate::cuda) fn put_to_rest(&self) -> bool {
        let mut state = lock(&self.state);
        if self.level() != Level::Off || state.mode != Mode::Tracing || OPEN_CAPTURES.load(Relaxed) > 0 {
            return false;
        }
        if let Some(ended) = state.sample_ended {
            // SAFETY: this is neither a signal handler nor a callback of CUPTI's, and the process is not exiting.
            unsafe { (self.cupti.flush)(0) };
            let is_delivered = buffers::held_by_cupti() == 0;
            if !is_delivered && ended.elapsed() < LONGEST_DELIVERY {
                return true;
            }
            state.sample_ended = None;
            self.is_finalize_requested.store(is_delivered && self.can_finalize(), Relaxed);
        }
        false
    }

    /// Called at the end of each API call, which is the one place where CUPTI allows it.
    #[inline]
    pub(in crate::cuda) fn finalize_if_requested(&self) {
        if self.is_finalize_requested.load(Relaxed) {
            self.finalize();
        }
    }

    #[cold]
    fn finalize(&self) {
        // The interceptor's thread may be in a flush, which may wait for a lock that this call holds.
        let Ok(mut state) = self.state.try_lock() else { return };
        let is_requested = self.is_finalize_requested.swap(false, Relaxed);
        if is_requested && state.mode == Mode::Tracing && buffers::held_by_cupti() == 0 && self.can_finalize() {
            GPUTAP.unsubscribe(self.cupti);
            // SAFETY: this is the end of an API call, CUPTI holds none of our buffers, and the job has no graph.
            unsafe { (self.cupti.finalize)() };
            restart_correlation();
            count_finalizing();
            OWNS_ACTIVITY.store(false, SeqCst);
            (state.mode, state.is_finalized) = (Mode::Off, true);
        }
    }
}
