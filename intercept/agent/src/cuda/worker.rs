//! The interceptor's own thread. It flushes CUPTI, whose own flush period does not bound how late a record comes, and
//! it follows gputap's requests to let go of CUPTI and to take it back.

use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use gputap_ring::LibraryState;

use super::buffers;
use super::guest::GUEST;
use super::tracer::{Caller, Tracer, WAIT_WHEN_STOPPING};
use crate::emitter::report_loss;
use crate::exit::ExitDelay;
use crate::guard::spawn_without_signals;

/// PyTorch launches from the main thread and from that of the backward pass.
const LAUNCHING_THREADS: usize = 2;
/// How often the thread looks for requests, and at how fast buffers fill.
const POLL_EVERY: Duration = Duration::from_millis(50);
/// How often it asks for CUPTI while another tool holds it.
const RETRY_EVERY: Duration = Duration::from_secs(1);

struct Worker {
    tracer: &'static Tracer,
    flush_every: Duration,
    last_flush: Instant,
    buffers_at_last_flush: usize,
    /// Whether a sample has ended that CUPTI has not delivered yet.
    awaits_sample: bool,
    /// When it last tried in vain to take CUPTI back.
    last_refusal: Option<Instant>,
    guest_was_idle: bool,
}

pub(super) fn spawn(tracer: &'static Tracer) -> Result<(), String> {
    let exit_delay = ExitDelay::new(tracer.session);
    let worker = Worker {
        tracer,
        flush_every: Duration::from_millis(tracer.session.settings.flush_ms),
        last_flush: Instant::now(),
        buffers_at_last_flush: buffers::handed_out(),
        awaits_sample: false,
        last_refusal: None,
        guest_was_idle: true,
    };
    spawn_without_signals(move || worker.run(exit_delay))
}

impl Worker {
    fn run(mut self, exit_delay: ExitDelay) {
        let tracer = self.tracer;
        let control = tracer.session.control();
        // The first touch of a page is slow, and slower in a virtual machine. The job's threads should not pay for it.
        buffers::prepare();
        tracer.session.segment.populate_thread_buffers(LAUNCHING_THREADS);
        while !control.is_closed() && !control.is_detach_requested() {
            if exit_delay.is_exit_waiting() {
                return tracer.finish();
            }
            self.poll();
            std::thread::sleep(self.flush_every.min(if self.awaits_sample { POLL_EVERY / 5 } else { POLL_EVERY }));
        }
        tracer.stop(if control.is_closed() { Duration::ZERO } else { WAIT_WHEN_STOPPING }, Caller::Interceptor);
        control.set_exited();
    }

    fn poll(&mut self) {
        let tracer = self.tracer;
        let control = tracer.session.control();
        if control.is_release_requested() {
            tracer.stop(WAIT_WHEN_STOPPING, Caller::Interceptor);
            control.set_library_state(LibraryState::Released);
            self.last_refusal = None;
        } else if tracer.is_off() {
            self.take_cupti_back();
        } else {
            self.watch_guest();
            if let Some(hardware) = tracer.hardware {
                hardware.poll();
            }
        }
        if let Some(sampling) = &tracer.session.sampling {
            sampling.tick(tracer.session);
            self.awaits_sample = tracer.put_to_rest();
        }
        let fills_fast = buffers::handed_out() - self.buffers_at_last_flush >= buffers::FLUSH_AFTER;
        if fills_fast || self.last_flush.elapsed() >= self.flush_every {
            tracer.session.close_if_reader_died();
            tracer.flush();
            self.last_flush = Instant::now();
            self.buffers_at_last_flush = buffers::handed_out();
        }
    }

    /// The job's next launch ends the pause after a guest's window. This ends it in a job that launches nothing.
    fn watch_guest(&mut self) {
        // A guest makes a few more calls after its last flush, so it gets one round to finish.
        if self.guest_was_idle {
            self.tracer.try_to_come_back();
        }
        self.guest_was_idle = GUEST.is_idle();
    }

    /// A tool that has taken CUPTI meanwhile may keep it for long, or for good.
    fn take_cupti_back(&mut self) {
        let session = self.tracer.session;
        if GUEST.is_sole_subscriber.load(SeqCst) {
            return session.control().set_library_state(LibraryState::Unavailable);
        }
        if self.last_refusal.is_some_and(|when| when.elapsed() < RETRY_EVERY) {
            return;
        }
        match self.tracer.start() {
            Ok(()) => {
                self.last_refusal = None;
                buffers::prepare();
            }
            Err(cause) => {
                if self.last_refusal.replace(Instant::now()).is_none() {
                    report_loss(session, &format!("GPU work is not recorded for now: {cause}"), 1);
                }
                session.control().set_library_state(LibraryState::Unavailable);
            }
        }
    }
}
