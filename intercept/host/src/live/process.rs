//! One process that has handed over its ring.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use gputap_core::correlate::Counts;
use gputap_core::{LossCause, SourceOutput};
use gputap_ring::{Reader, Segment, Settings};
use gputap_tables::{Marker, Origin, Phase, text, unix_now_ns};

use super::decode::{DecodeState, Decoder};
use super::hangs::{Signs, Watch};
use super::life::{End, Life};
use super::ranks::{Claim, RankWait, Ranks};
use super::stacks::{Sampler, Stacks, python_threads};
use super::warnings::Warnings;
use super::watchdog::Limits;

/// A longer time between two reads means that gputap was held up, and does not count as waiting for a launch.
const LONGEST_SWEEP: Duration = Duration::from_millis(50);
const NO_STACKS: &str = "plain Python is not sampled and hangs have no stacks, since gputap cannot read the job's memory \
    (see kernel.yama.ptrace_scope). All else is recorded";

pub(super) struct Process {
    pub(super) life: Life,
    pub(super) segment: Segment,
    pub(super) decoder: Decoder,
    /// Until its rank is settled, it is not read and makes no row.
    pub(super) rank_wait: Option<RankWait>,
    /// The marks of pauses from outside that came in that time.
    early_marks: Vec<Marker>,
    /// When its start-up began, unless gputap has attached to it.
    pub(super) began_ns: Option<i64>,
    stacks: Option<Stacks>,
    python_threads: Vec<(u32, u64)>,
    watch: Watch,
    reader: Reader,
    last_read: Instant,
}

impl Process {
    pub(super) fn new(life: Life, segment: Segment, decoder: Decoder) -> Self {
        Self {
            life,
            segment,
            decoder,
            rank_wait: Some(RankWait::new()),
            early_marks: Vec::new(),
            began_ns: None,
            stacks: None,
            python_threads: Vec::new(),
            watch: Watch::default(),
            reader: Reader::default(),
            last_read: Instant::now(),
        }
    }

    pub(super) fn origin(&self) -> &Origin {
        &self.decoder.origin
    }

    /// Ends a pause that the process began itself, or began in.
    pub(super) fn resume(&mut self) {
        self.segment.control().resume_count().fetch_max(1, Relaxed);
        self.decoder.own_pauses.set(false, unix_now_ns());
    }

    /// Marks a pause or a resume that came from outside.
    pub(super) fn mark_pause(&mut self, is_paused: bool, output: &mut SourceOutput) {
        let (name, kind) =
            if is_paused { (text!("gputap pause"), text!("pause")) } else { (text!("gputap resume"), text!("resume")) };
        let mark = Marker { name, kind, start_ns: unix_now_ns(), duration_ns: Some(0), ..Marker::default() };
        if self.rank_wait.is_some() { self.early_marks.push(mark) } else { output.push(self.origin(), &mark) }
    }

    /// Gives the process its rank by what is known now, unless it has one.
    pub(super) fn settle_rank(&mut self, ranks: &mut Ranks, output: &mut SourceOutput) {
        if self.rank_wait.take().is_some() {
            let claim = Claim::of(self.segment.control().rank(), self.life.hello.rank);
            self.decoder.set_rank(ranks.assign(self.decoder.serial, claim));
            for mark in self.early_marks.drain(..) {
                output.push(&self.decoder.origin, &mark);
            }
            if let Some(start_ns) = self.began_ns {
                let duration_ns = (self.life.connected_ns() - start_ns).max(0);
                output
                    .push(self.origin(), &Phase { name: text!("startup"), start_ns, duration_ns, ..Phase::default() });
            }
        }
    }

    /// Reads what the process has published, and returns how full its fullest buffer was, in words.
    pub(super) fn read(
        &mut self,
        is_dead: bool,
        state: &mut DecodeState,
        warnings: &mut Warnings,
        output: &mut SourceOutput,
    ) -> u64 {
        let words = self.reader.read(&self.segment, is_dead, |item| self.decoder.take(item, state, output));
        let elapsed = std::mem::replace(&mut self.last_read, Instant::now()).elapsed();
        self.decoder.correlator.tick(elapsed.min(LONGEST_SWEEP), output);
        self.decoder.notices.drain(..).for_each(|notice| warnings.once(notice));
        self.decoder.write_open_activities(false, state, output);
        if let Some(sampled) = self.stacks.as_ref().map(Stacks::take) {
            sampled.sites.iter().for_each(|site| output.push(self.origin(), site));
            self.decoder.write_host_samples(sampled.samples, state, output);
        }
        words
    }

    /// Has the threads sampled that now ask for it.
    pub(super) fn follow_python_threads(&mut self, sampler: &mut Sampler, warnings: &mut Warnings) {
        let threads = python_threads(&self.segment);
        if threads == self.python_threads {
            return;
        }
        if self.stacks.is_none() {
            match sampler.add(self.life.pid, self.segment.control().frame_layout()) {
                Ok(stacks) => self.stacks = Some(stacks),
                Err(cause) if cause.raw_os_error() == Some(libc::ESRCH) || self.life.is_over() => {}
                Err(cause) => warnings.once(format!("{NO_STACKS}: {cause}").into()),
            }
        }
        self.stacks.iter().for_each(|stacks| stacks.follow(threads.clone()));
        self.python_threads = threads;
    }

    /// Whether the process has given its GPU nothing to do for a while, and works on the CPU.
    pub(super) fn is_busy_on_the_host(&mut self, limits: Limits) -> bool {
        self.watch.is_busy_on_the_host(self.life.pid, &self.decoder, limits)
    }

    /// Runs the watchdog, and says whether a hang has just begun.
    pub(super) fn watch(&mut self, signs: Signs, state: &mut DecodeState, output: &mut SourceOutput) -> bool {
        self.watch.check(&mut self.decoder, (&self.segment, self.stacks.as_ref()), signs, state, output)
    }

    /// Writes all that is left of the process, and then its own row.
    pub(super) fn finish(
        mut self,
        end: End,
        settings: &Settings,
        state: &mut DecodeState,
        warnings: &mut Warnings,
        output: &mut SourceOutput,
    ) -> Counts {
        if self.segment.control().is_closed() {
            let words = "stopped recording early: it could no longer reach gputap, or the interceptor failed";
            warnings.about_process(self.life.pid, words);
            output.lost_process(self.origin(), text!("the interceptor stopped recording early"));
        } else if matches!(end, End::Running) && !settings.attached {
            warnings.about_process(self.life.pid, "outlives the command, and is no longer recorded");
            if !self.segment.control().has_exited() {
                output.lost_process(self.origin(), text!("still running when the command and the capture ended"));
            }
        }
        self.segment.control().close();
        self.read(!matches!(end, End::Running), state, warnings, output);
        if matches!(end, End::Running) && settings.attached {
            self.decoder.correlator.forget_running_kernels();
        }
        self.decoder.finish(&self.segment, state, output);
        self.segment.free_buffers();

        let has_exited = self.segment.control().has_exited();
        self.watch.finish(&mut self.decoder, end, has_exited, output);
        if !has_exited && settings.kernels {
            let two_flushes_ns = 2_000_000 * settings.flush_ms as i64;
            let cause =
                LossCause::new(text!("job"), text!("the vendor's library still held the work of these launches"), None);
            output.lost(self.origin(), cause, self.decoder.correlator.launches_without_work(two_flushes_ns));
        }
        let counts = self.decoder.correlator.counts();
        output.push(&self.decoder.origin, &self.life.row(end, Some(has_exited), counts.unjoined));
        counts
    }
}
