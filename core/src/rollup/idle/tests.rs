use gputap_tables::{CallSite, Cause, HostSample, Kernel, Origin, Row, Step, Transfer, batches, text};

use crate::rollup::{ProcessRollup, RollupRows, Settle};

const US: i64 = 1000;
const MS: i64 = 1000 * US;
const MAIN: i64 = 1;

/// A live job. A call site's id is its line.
struct Job(ProcessRollup);

impl Job {
    fn new() -> Self {
        let mut job = Self(ProcessRollup::new(Some(std::time::Duration::ZERO)));
        for line in 1..10 {
            job.add(CallSite {
                call_site: line,
                stack: Some(format!("f (a.py:{line})").into()),
                ..CallSite::default()
            });
        }
        job
    }

    fn add(&mut self, row: impl Row) {
        self.0.add(&batches([(&Origin::default(), row)])[0], 0..1);
    }

    fn kernel_row(start_ns: i64, duration_ns: i64) -> Kernel {
        let (duration_ns, launch_ns) = (Some(duration_ns), Some(start_ns - 5 * US));
        Kernel { start_ns, duration_ns, launch_ns, tid: Some(MAIN), call_site: Some(9), ..Kernel::default() }
    }

    fn kernel(&mut self, start_ns: i64, duration_ns: i64) {
        self.add(Self::kernel_row(start_ns, duration_ns));
    }

    fn host(&mut self, tid: i64, cause: Cause, line: i64, (start_ns, duration_ns): (i64, i64), is_exact: bool) {
        let (tid, call_site, cause) = (Some(tid), Some(line), cause.name());
        self.0.add_sample(&HostSample { start_ns, duration_ns, tid, step: None, call_site, cause, is_exact });
    }

    fn exact(&mut self, cause: Cause, line: i64, start_ns: i64, duration_ns: i64) {
        self.host(MAIN, cause, line, (start_ns, duration_ns), true);
    }

    fn sample(&mut self, line: i64, start_ns: i64) {
        self.host(MAIN, Cause::Python, line, (start_ns, 10 * MS), false);
    }

    fn finish(mut self) -> RollupRows {
        self.0.settle(Settle::All)
    }

    /// Each cause and line with its idle microseconds.
    fn causes(self) -> String {
        let rows = self.finish().idle_stats.into_iter().filter(|row| row.idle_ns > 0);
        let words = rows.map(|row| format!("{}@{} {}", row.cause, row.call_site.unwrap_or(0), row.idle_ns / US));
        words.collect::<Vec<_>>().join(", ")
    }
}

#[test]
fn the_causes_add_up_to_the_idle_time_and_each_sample_is_kept_or_counted() {
    const CAUSES: [Cause; 6] = [
        Cause::Checkpoint,
        Cause::GarbageCollection,
        Cause::DataLoading,
        Cause::Synchronize,
        Cause::Operator,
        Cause::Python,
    ];
    for seed in 0..300 {
        let (mut random, mut job) = (fastrand::Rng::with_seed(seed), Job::new());
        let mut length = || {
            let bits = random.u32(1..26);
            random.i64(0..1 << bits)
        };
        let (mut now_ns, mut given) = (0, 0);
        for index in 0..60 {
            let (step, duration_ns) = (Some(index / 10).filter(|step| step % 3 != 2 && seed % 2 == 0), length());
            let launch_ns = Some(now_ns - length());
            job.add(Kernel { step, launch_ns, ..Job::kernel_row(now_ns, duration_ns) });
            let cause = CAUSES[length() as usize % CAUSES.len()];
            let is_exact = cause < Cause::Operator && length() % 3 > 0;
            job.host(MAIN + length() % 2, cause, 1 + length() % 9, (now_ns + length() - length(), length()), is_exact);
            (now_ns, given) = (now_ns + duration_ns + length(), given + 1);
        }
        let rows = job.finish();
        let idle_ns: i64 = rows.gpu_time.iter().map(|row| row.idle_ns).sum();
        assert_eq!(rows.idle_stats.iter().map(|row| row.idle_ns).sum::<i64>(), idle_ns, "seed {seed}");
        assert!(rows.idle_stats.iter().all(|row| row.idle_ns >= 0), "seed {seed}");
        assert_eq!(rows.host_samples.len() as u64 + rows.filtered_samples, given, "seed {seed}");
    }
}

#[test]
fn a_synchronization_costs_the_gap_after_it_and_as_much_later_idle_time_as_it_blocked() {
    let mut job = Job::new();
    job.kernel(0, MS);
    job.exact(Cause::Synchronize, 1, 900 * US, 110 * US);
    (0..5).for_each(|index| job.kernel(1050 * US + index * 30 * US, 10 * US));
    assert_eq!(job.causes(), "synchronize@1 110, launch_overhead@0 20");
}

#[test]
fn slow_python_after_a_synchronization_is_blamed_itself_and_time_blocked_is_not() {
    let mut job = Job::new();
    job.kernel(0, 50 * MS);
    job.exact(Cause::Synchronize, 1, MS, 49 * MS + 10 * US);
    (0..5).for_each(|index| job.sample(1, (5 + 10 * index) * MS));
    (0..3).for_each(|index| job.sample(2, (55 + 10 * index) * MS));
    job.kernel(80 * MS, MS);
    assert_eq!(job.causes(), "synchronize@1 10, python@2 29990");
}

#[test]
fn what_is_exact_comes_before_samples_and_a_collection_before_the_loader_around_it() {
    let mut job = Job::new();
    job.kernel(0, MS);
    job.exact(Cause::DataLoading, 1, 0, 30 * MS);
    job.host(7, Cause::GarbageCollection, 2, (10 * MS, 5 * MS), true);
    job.sample(3, 35 * MS);
    job.kernel(40 * MS, MS);
    assert_eq!(job.causes(), "garbage_collection@2 5000, data_loading@1 24000, python@3 10000");
}

#[test]
fn nothing_is_guessed() {
    let mut job = Job::new();
    job.kernel(0, MS);
    // Another thread saves in the background.
    job.host(7, Cause::Checkpoint, 1, (0, 100 * MS), true);
    job.kernel(21 * MS, MS);
    // The work has long been launched, so what the host does meanwhile is not why it waits.
    job.sample(2, 30 * MS);
    job.add(Kernel { launch_ns: Some(20 * MS), ..Job::kernel_row(42 * MS, MS) });
    assert_eq!(job.causes(), "unknown@0 40000");
}

#[test]
fn a_gap_that_no_sample_hit_is_like_the_last_before_the_same_launch_unless_it_is_far_longer() {
    let mut job = Job::new();
    job.sample(2, 2 * MS);
    [0, 4, 8, 29].into_iter().for_each(|start| job.kernel(start * MS, MS));
    assert_eq!(job.causes(), "python@2 6000, unknown@0 20000");
}

#[test]
fn an_operator_is_slow_at_new_shapes_only_if_they_keep_changing() {
    for (shapes, new_ms) in [(1, 0), (6, 4 * 19)] {
        let mut job = Job::new();
        job.kernel(0, MS);
        for index in 1..=6 {
            job.sample(9, (20 * index - 10) * MS);
            job.add(Kernel { grid_threads_x: Some(index % shapes), ..Job::kernel_row(20 * index * MS, MS) });
        }
        let rows = job.finish().idle_stats;
        assert_eq!(
            (rows[0].cause.as_str(), rows[0].idle_ns, rows[0].new_shapes_ns),
            ("operator", 6 * 19 * MS, new_ms * MS)
        );
    }
}

#[test]
fn a_pageable_copy_counts_while_no_kernel_runs_and_for_the_checkpoint_around_it() {
    let mut job = Job::new();
    let copy = |start: i64| Transfer {
        start_ns: start * MS,
        duration_ns: Some(4 * MS),
        bytes: Some(400),
        source_memory: Some(text!("pageable")),
        tid: Some(MAIN),
        call_site: Some(1),
        ..Transfer::default()
    };
    job.kernel(0, 3 * MS);
    job.add(copy(2));
    job.kernel(5 * MS, MS);
    job.exact(Cause::Checkpoint, 2, 6 * MS - US, 5 * MS);
    job.add(copy(6));
    let copied = job.finish().idle_stats.into_iter().map(|it| (it.cause, it.pageable_ns / MS, it.pageable_bytes));
    assert_eq!(copied.collect::<Vec<_>>(), [(text!("checkpoint"), 4, 400), (text!("synchronize"), 2, 200)]);
}

#[test]
fn while_the_gpu_works_only_the_samples_of_a_slow_step_are_kept() {
    let mut job = Job::new();
    for (step, start, duration) in [(0, 0, 20), (1, 20, 20), (2, 40, 60), (3, 100, 20)] {
        let (start_ns, duration_ns) = (start * MS, duration * MS);
        job.0.add_step(Step {
            step,
            start_ns,
            duration_ns: Some(duration_ns),
            rule: text!("marker"),
            ..Step::default()
        });
        job.add(Kernel { step: Some(step), ..Job::kernel_row(start_ns, duration_ns) });
    }
    (0..12).for_each(|index| job.sample(2, (5 + 10 * index) * MS));
    let kept = job.finish().host_samples.into_iter().map(|row| (row.step, row.start_ns / MS, row.duration_ns / MS));
    assert_eq!(kept.collect::<Vec<_>>(), [(Some(2), 45, 60)]);
}

#[test]
fn hours_of_samples_with_no_work_take_bounded_memory_and_keep_their_shares() {
    let mut job = Job::new();
    job.kernel(0, MS);
    let mut random = fastrand::Rng::with_seed(1);
    (0..400_000).for_each(|index| job.sample(if random.u8(..4) == 0 { 1 } else { 2 }, (1 + 10 * index) * MS));
    assert!(job.0.bytes() < 2 << 20);
    job.kernel(4_000_001 * MS, MS);
    let idle = job.finish().idle_stats.into_iter().map(|row| (row.idle_ns as f64 / 4e12 * 4.0).round());
    assert_eq!(idle.collect::<Vec<_>>(), [1.0, 3.0]);
}
