//! Samples the Python stacks of the threads that launch work, from a thread of its own. The job is never stopped.

mod frames;
mod lines;
mod memory;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak, mpsc};
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};
use gputap_core::call_sites::of_sample;
use gputap_ring::{FrameLayout, RangeStack, Segment};
use gputap_tables::{CallSite, Cause, HostSample, Text, unix_now_ns};
use rustix::process::Pid;
use rustix::time::{ClockId, clock_gettime};

use frames::FrameReader;
use memory::Memory;

/// On average. Each wait is random, so that samples do not fall in time with the job's steps.
const SAMPLE_EVERY: Duration = Duration::from_millis(10);
/// The most that sampling may take of one core. With more threads to read, each is read less often.
const CORE_SHARE: f64 = 0.011;
/// The deep and ever new stacks of a job's imports are dear to read, and must not thin out the samples of its steps.
/// So the rate is set anew this often, and falls by at most this factor.
const ADAPT_EVERY: Duration = Duration::from_millis(500);
const LARGEST_SLOWING: f64 = 1.5;
/// A sample says nothing of a longer time, as when gputap itself was held up.
const LONGEST_SAMPLE: Duration = Duration::from_millis(500);
const MAX_THREADS: usize = 16;
const MAX_STACKS: usize = 1 << 14;
/// More wait only while the pipeline is held up.
const MAX_WAITING: usize = 1 << 14;
const MAX_HANG_BYTES: usize = 64 << 10;

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The id of each thread that asks to be sampled, and the address of its state.
pub(super) fn python_threads(segment: &Segment) -> Vec<(u32, u64)> {
    let thread = |stack: RangeStack<'_>| stack.python_state().map(|state| (stack.tid(), state));
    segment.range_stacks().filter_map(thread).take(MAX_THREADS).collect()
}

/// The rows that have been sampled.
#[derive(Default)]
pub(super) struct Sampled {
    pub(super) sites: Vec<CallSite>,
    pub(super) samples: Vec<HostSample>,
}

struct Target {
    reader: FrameReader,
    /// Each thread's id, and the address of its state.
    threads: Vec<(u32, u64)>,
    /// The cause and the call site of each stack, by its key.
    stacks: HashMap<u64, (Cause, i64)>,
    described: HashSet<i64>,
    sampled: Sampled,
}

impl Target {
    fn sample(&mut self, length: Duration) {
        if self.sampled.samples.len() >= MAX_WAITING {
            return;
        }
        for &(tid, state) in &self.threads {
            let start_ns = unix_now_ns();
            let Some(frames) = self.reader.frames(state).filter(|frames| !frames.is_empty()) else { continue };
            let &mut (cause, call_site) = self.stacks.entry(self.reader.key(&frames)).or_insert_with(|| {
                let (cause, site) = of_sample(&self.reader.text(&frames));
                let id = site.call_site;
                self.sampled.sites.extend(self.described.insert(id).then_some(site));
                (cause, id)
            });
            let (duration_ns, tid, call_site) = (length.as_nanos() as i64, Some(tid.into()), Some(call_site));
            let cause = cause.name();
            self.sampled.samples.push(HostSample {
                start_ns,
                duration_ns,
                tid,
                call_site,
                cause,
                ..Default::default()
            });
        }
        if self.stacks.len() >= MAX_STACKS {
            self.stacks.clear();
        }
        if self.described.len() >= 4 * MAX_STACKS {
            self.described.clear();
        }
    }
}

/// One process's stacks. It is sampled for as long as this lives.
pub(super) struct Stacks(Arc<Mutex<Target>>);

impl Stacks {
    /// Has these threads sampled from now on.
    pub(super) fn follow(&self, threads: Vec<(u32, u64)>) {
        lock(&self.0).threads = threads;
    }

    pub(super) fn take(&self) -> Sampled {
        std::mem::take(&mut lock(&self.0).sampled)
    }

    /// The column `stack` of `hangs`. `launcher` is the thread that launched last.
    pub(super) fn of_all_threads(&self, launcher: u32) -> Option<Text> {
        let Target { reader, threads, .. } = &mut *lock(&self.0);
        let first = threads.iter().filter(|thread| thread.0 == launcher).chain(threads.iter());
        let states: Vec<_> = first.map(|thread| thread.1).chain(reader.other_threads(threads.first()?.1)).collect();
        let (mut stacks, mut bytes) = (Vec::new(), 0);
        for state in states {
            let stack = reader.frames(state).map(|frames| reader.text(&frames)).unwrap_or_default();
            if !stack.is_empty() && !stacks.contains(&stack) && bytes < MAX_HANG_BYTES {
                bytes += stack.len();
                stacks.push(stack);
            }
        }
        (!stacks.is_empty()).then(|| stacks.join("\n\n").into())
    }
}

/// The sampling thread, which starts with the first process that runs Python and ends when this is dropped.
#[derive(Default)]
pub(super) struct Sampler(Option<mpsc::Sender<Weak<Mutex<Target>>>>);

impl Sampler {
    /// Fails where the kernel does not let gputap read the process's memory.
    pub(super) fn add(&mut self, pid: Pid, layout: FrameLayout) -> std::io::Result<Stacks> {
        let reader = FrameReader::new(Memory::open(pid)?, layout);
        let (threads, stacks, described, sampled) = Default::default();
        let target = Arc::new(Mutex::new(Target { reader, threads, stacks, described, sampled }));
        if self.0.is_none() {
            let (sender, receiver) = mpsc::channel();
            std::thread::Builder::new().name("stacks".into()).spawn(move || run(&receiver))?;
            self.0 = Some(sender);
        }
        let _ = self.0.as_ref().map(|sender| sender.send(Arc::downgrade(&target)));
        Ok(Stacks(target))
    }
}

fn own_processor_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}

fn run(new_targets: &mpsc::Receiver<Weak<Mutex<Target>>>) {
    let mut targets = Vec::new();
    let (mut period, mut last) = (SAMPLE_EVERY, Instant::now());
    let mut measured = (last, own_processor_time());
    loop {
        match new_targets.recv_timeout(period.mul_f64(0.5 + fastrand::f64())) {
            Ok(target) => targets.push(target),
            Err(mpsc::RecvTimeoutError::Timeout) => {}
            Err(mpsc::RecvTimeoutError::Disconnected) => return,
        }
        let length = std::mem::replace(&mut last, Instant::now()).elapsed().min(LONGEST_SAMPLE);
        targets.retain(|target| target.upgrade().inspect(|target| lock(target).sample(length)).is_some());
        if measured.0.elapsed() > ADAPT_EVERY {
            let (since, before) = std::mem::replace(&mut measured, (Instant::now(), own_processor_time()));
            let share = measured.1.saturating_sub(before).div_duration_f64(since.elapsed());
            period = period.mul_f64((share / CORE_SHARE).min(LARGEST_SLOWING)).clamp(SAMPLE_EVERY, LONGEST_SAMPLE / 2);
        }
    }
}
