use gputap_tables::{Gap, GpuTime, Kernel, Marker, RangeStat, Row, Transfer, batches, text};

use super::*;

const MS: i64 = 1_000_000;

#[derive(Default)]
struct Job {
    rollup: ProcessRollup,
    rows: RollupRows,
}

impl Job {
    fn add(&mut self, row: impl Row) {
        self.rollup.add(&batches([(&Origin::default(), row)])[0], 0..1);
    }

    /// Times are in milliseconds.
    fn kernel(&mut self, device: i32, step: Option<i64>, start: i64, duration: i64) {
        let (start_ns, duration_ns) = (start * MS, Some(duration * MS));
        self.add(Kernel { start_ns, duration_ns, device: Some(device), step, ..Kernel::default() });
    }

    fn marker(&mut self, name: &str, kind: &str, start: i64, duration: i64) {
        let (start_ns, duration_ns) = (start * MS, Some(duration * MS));
        self.add(Marker {
            name: name.into(),
            kind: kind.into(),
            start_ns,
            duration_ns,
            tid: Some(1),
            ..Marker::default()
        });
    }

    fn step(&mut self, step: i64, start: i64, duration: i64) {
        let (start_ns, duration_ns) = (start * MS, Some(duration * MS));
        self.rollup.add_step(Step { step, start_ns, duration_ns, rule: text!("marker"), ..Step::default() });
    }

    fn settle(&mut self, settle: Settle) -> &RollupRows {
        let rows = self.rollup.settle(settle);
        self.rows.steps.extend(rows.steps);
        self.rows.gpu_time.extend(rows.gpu_time);
        self.rows.gaps.extend(rows.gaps);
        self.rows.range_stats.extend(rows.range_stats);
        &self.rows
    }
}

fn parts(row: &GpuTime) -> [i64; 4] {
    [row.compute_ns, row.exposed_comm_ns, row.exposed_copy_ns, row.idle_ns]
}

fn sums(rows: &[GpuTime], device: i32) -> [i64; 4] {
    let own = rows.iter().filter(|row| row.device == Some(device));
    own.map(parts).fold([0; 4], |sum, parts| std::array::from_fn(|part| sum[part] + parts[part]))
}

#[test]
fn work_in_random_order_gives_each_gpu_what_painting_each_moment_gives() {
    const TICK: i64 = 7_000_001;
    for seed in 0..300 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut job = Job::default();
        // Compute covers communication, which covers copies, which cover idle time.
        let mut ticks = [[3; 1200]; 2];
        let (mut first, mut last, longest) = (usize::MAX, 0, random.usize(1..200));
        let mut work: Vec<_> = (0..random.usize(2..60)).map(|index| (random.usize(..1000), index % 2)).collect();
        // Half of the jobs come in order, and are settled a part at a time.
        let is_ordered = random.bool();
        if is_ordered {
            work.sort_unstable();
        }
        for (start, device) in work {
            let (kind, length) = (random.usize(..3), random.usize(..longest));
            let (start_ns, duration_ns) = (start as i64 * TICK, Some(length as i64 * TICK));
            let step = random.bool().then(|| random.i64(0..2));
            let name = if kind == 0 { text!("gemm") } else { text!("ncclDevKernel") };
            match (kind, Some(device as i32)) {
                (2, device) => job.add(Transfer { start_ns, duration_ns, step, device, ..Transfer::default() }),
                (_, device) => job.add(Kernel { name, start_ns, duration_ns, step, device, ..Kernel::default() }),
            }
            ticks[device][start..start + length].iter_mut().for_each(|tick| *tick = kind.min(*tick));
            (first, last) = (first.min(start), last.max(start + length));
            if is_ordered && random.bool() {
                job.settle(Settle::Oldest);
            }
        }
        let rows = &job.settle(Settle::All).gpu_time;
        for (device, ticks) in ticks.iter().enumerate() {
            let painted =
                [0, 1, 2, 3].map(|kind| ticks[first..last].iter().filter(|&&it| it == kind).count() as i64 * TICK);
            assert_eq!(sums(rows, device as i32), painted, "seed {seed}");
        }
        assert!(rows.iter().all(|row| row.duration_ns == parts(row).iter().sum::<i64>()));
    }
}

#[test]
fn a_step_that_waits_for_the_gpu_is_its_range_and_the_time_between_steps_is_in_none() {
    let mut job = Job::default();
    for step in 0..4 {
        job.step(step, 100 * step, 80);
        job.kernel(0, Some(step), 100 * step + 10, 60);
    }
    let rows = job.settle(Settle::All);
    assert!(rows.steps.iter().all(|row| row.duration_ns == Some(80 * MS)));
    let middle = rows.gpu_time.iter().find(|row| row.step == Some(2)).unwrap();
    assert_eq!(
        (middle.start_ns, parts(middle), middle.idle_before_ns),
        (200 * MS, [60 * MS, 0, 0, 20 * MS], Some(20 * MS))
    );
    let outside: Vec<_> = rows.gpu_time.iter().filter(|row| row.step.is_none()).map(parts).collect();
    assert_eq!(outside, [[0, 0, 0, 60 * MS]]);
}

#[test]
fn a_step_whose_host_runs_ahead_is_as_long_as_its_work() {
    let mut job = Job::default();
    for step in 0..3 {
        job.step(step, 10 * step, 10);
        job.kernel(0, Some(step), 5 + 50 * step, 50);
    }
    // A copy that runs on beside the next steps does not make them shorter.
    job.add(Transfer { start_ns: 6 * MS, duration_ns: Some(140 * MS), step: Some(0), ..Transfer::default() });
    let times: Vec<_> = job.settle(Settle::All).steps.iter().map(|row| (row.start_ns, row.duration_ns)).collect();
    assert_eq!(times, [(0, Some(55 * MS)), (55 * MS, Some(50 * MS)), (105 * MS, Some(50 * MS))]);
}

#[test]
fn a_gpu_that_is_used_once_is_idle_for_the_rest_of_the_process() {
    let mut job = Job::default();
    (0..50).for_each(|index| job.kernel(0, None, 100 * index, 100));
    job.kernel(1, None, 3500, 1);
    let rows = &job.settle(Settle::All).gpu_time;
    assert_eq!([sums(rows, 0), sums(rows, 1)], [[5000 * MS, 0, 0, 0], [MS, 0, 0, 4999 * MS]]);
    assert_eq!(rows.iter().filter(|row| row.device == Some(0)).count(), 5, "a row for each second");
}

#[test]
fn a_pause_and_steps_that_were_filtered_out_are_not_idle_time() {
    let mut job = Job::default();
    for (step, start) in [(0, 0), (1, 10), (100, 1000), (101, 5000)] {
        job.step(step, start, 10);
        job.kernel(0, Some(step), start, 10);
    }
    job.marker("", "pause", 1012, 0);
    job.marker("", "resume", 4999, 0);
    let rows = job.settle(Settle::All);
    assert_eq!((sums(&rows.gpu_time, 0), &rows.gaps[..]), ([40 * MS, 0, 0, 3 * MS], &[][..]));
}

#[test]
fn a_silence_of_years_takes_a_few_rows() {
    let mut job = Job::default();
    job.kernel(0, None, 0, 1);
    job.kernel(0, None, 1_000_000_000_000, 1);
    assert_eq!(job.settle(Settle::All).gpu_time.len(), 3);
}

#[test]
fn a_gap_names_the_shortest_range_that_covers_it_and_another_threads_kernels_go_to_the_range_around_them() {
    let mut job = Job::default();
    let kernel = |start: i64, tid, marker| Kernel {
        start_ns: start * MS,
        launch_ns: Some(start * MS),
        duration_ns: Some(MS),
        step: Some(0),
        tid: Some(tid),
        marker,
        ..Kernel::default()
    };
    job.add(kernel(0, 1, Some(text!("epoch"))));
    job.add(kernel(21, 2, None));
    for (name, start, duration) in [("epoch", 0, 30), ("load", 2, 17), ("backward", 20, 5)] {
        job.marker(name, "range", start, duration);
    }
    let rows = job.settle(Settle::All);
    let gap = Gap {
        start_ns: MS,
        duration_ns: 20 * MS,
        step: Some(0),
        host_range: Some(text!("load")),
        cause: Some(text!("unknown")),
        ..Gap::default()
    };
    assert_eq!(rows.gaps, [gap]);
    let figures = |row: &RangeStat| (row.name.to_string(), row.calls, row.host_ns / MS, row.kernel_ns / MS);
    let expected = [("epoch".into(), 1, 30, 1), ("load".into(), 1, 17, 0), ("backward".into(), 1, 5, 1)];
    assert_eq!(rows.range_stats.iter().map(figures).collect::<Vec<_>>(), expected);
}
