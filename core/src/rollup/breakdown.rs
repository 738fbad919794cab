//! Divides each GPU's time into compute, exposed communication, exposed copies and idle time: the rows of `gpu_time`.
//!
//! It sweeps over one process's work in the order of its starts. All of the process's GPUs are accounted for from the
//! first work on any of them to the last, so a GPU that is hardly used shows as idle.

use std::collections::VecDeque;

use gputap_tables::GpuTime;

use super::untraced::Stretches;
use super::work::{Kind, Work};

/// Gaps from this length are the host doing something else. Shorter ones are the time between launches.
pub(super) const LONG_GAP_NS: i64 = 1_000_000;
const SECOND_NS: i64 = 1_000_000_000;
/// More than a host has. The numbers come from the job.
const MAX_GPUS: usize = 1024;
/// Steps with no work after them wait for some. Past this many boundaries, the oldest are forgotten.
const MAX_BOUNDARIES: usize = 1 << 16;

/// Something rare that `gpu_time` counts, beside the time of the work.
#[derive(Clone, Copy)]
pub(super) enum Note {
    UnfinishedKernel,
    PageableCopy { bytes: i64, duration_ns: i64 },
}

/// One GPU's sums for one row.
#[derive(Clone, Copy, Default, PartialEq)]
struct Totals {
    /// By [`Kind`].
    busy_ns: [i64; 3],
    idle_ns: i64,
    short_gaps_ns: i64,
    kernels: i64,
    copies: i64,
    unfinished_kernels: i64,
    pageable_copies: i64,
    pageable_bytes: i64,
    pageable_ns: i64,
    is_partial: bool,
}

/// The two rows that are being added up: that of the current step, and that of the time outside steps.
const IN_STEP: usize = 0;
const OUTSIDE: usize = 1;

#[derive(Clone, Default)]
struct Gpu {
    device: Option<i32>,
    /// How far the work so far reaches: that of compute, that of all kernels, and all of it.
    reach_ns: [i64; 3],
    /// The time before this is accounted for.
    cursor_ns: i64,
    rows: [Totals; 2],
    /// Its idle time since the last step ended.
    idle_between_ns: i64,
}

impl Gpu {
    /// Accounts for the time up to `to_ns`, in which no more work begins.
    #[inline]
    fn advance(&mut self, to_ns: i64, row: usize, untraced: &Stretches) {
        if to_ns <= self.cursor_ns {
            return;
        }
        let totals = &mut self.rows[row];
        let mut at_ns = self.cursor_ns;
        for (busy_ns, reach_ns) in totals.busy_ns.iter_mut().zip(self.reach_ns) {
            let until_ns = reach_ns.max(at_ns).min(to_ns);
            *busy_ns = busy_ns.saturating_add(until_ns.saturating_sub(at_ns));
            at_ns = until_ns;
        }
        let untraced_ns = untraced.overlap(at_ns, to_ns);
        let idle_ns = to_ns.saturating_sub(at_ns) - untraced_ns;
        totals.idle_ns = totals.idle_ns.saturating_add(idle_ns);
        totals.is_partial |= untraced_ns > 0;
        if row == OUTSIDE {
            self.idle_between_ns = self.idle_between_ns.saturating_add(idle_ns);
        }
        if untraced_ns == 0 && to_ns.saturating_sub(self.reach_ns[2]) < LONG_GAP_NS {
            totals.short_gaps_ns += idle_ns;
        }
        self.cursor_ns = to_ns;
    }

    #[inline]
    fn add(&mut self, work: &Work, row: usize, untraced: &Stretches) {
        self.advance(work.start_ns, row, untraced);
        for reach_ns in &mut self.reach_ns[work.kind as usize..] {
            *reach_ns = work.end_ns.max(*reach_ns);
        }
        if work.kind == Kind::Copy { self.rows[row].copies += 1 } else { self.rows[row].kernels += 1 }
    }

    /// Like [`Self::advance`], to a boundary between two rows. The gap there lasts at least until `next_work_ns`.
    fn advance_to_boundary(&mut self, to_ns: i64, next_work_ns: i64, row: usize, untraced: &Stretches) {
        let short_gaps_ns = self.rows[row].short_gaps_ns;
        self.advance(to_ns, row, untraced);
        if next_work_ns.saturating_sub(self.reach_ns[2]) >= LONG_GAP_NS {
            self.rows[row].short_gaps_ns = short_gaps_ns;
        }
    }
}

/// From this time on, this step is the current one, or none is.
struct Boundary {
    at_ns: i64,
    step: Option<i64>,
}

/// One process's breakdown.
#[derive(Default)]
pub(super) struct Breakdown {
    /// The first is a GPU that never works and has no rows. A GPU that is first used later starts as a copy of it.
    gpus: Vec<Gpu>,
    /// All of the process's GPUs as if they were one. `None` while it has used only one.
    together: Option<Gpu>,
    /// The `device` of each real GPU, including those whose work is not settled yet.
    devices: Vec<Option<i32>>,
    boundaries: VecDeque<Boundary>,
    /// Sorted by time, each with its GPU.
    notes: VecDeque<(i64, u16, Note)>,
    step: Option<i64>,
    /// When each of the two rows began. `None` for a row that is empty.
    row_starts: [Option<i64>; 2],
    /// The next time at which a row may end. Work before it needs no look at the boundaries.
    next_check_ns: i64,
    first_ns: i64,
    cursor_ns: i64,
    /// How far all work so far reaches.
    reach_ns: Option<i64>,
    /// The time in the rows that have been written.
    written_ns: i64,
    pub(super) untraced: Stretches,
    pub(super) rows: Vec<GpuTime>,
}

impl Breakdown {
    /// The position of a GPU, for [`Work::gpu`]. Work that names no GPU goes to the process's first.
    pub(super) fn position_of(&mut self, device: Option<i32>) -> u16 {
        if self.devices == [None] {
            self.devices[0] = device;
        }
        let known = self.devices.iter().position(|&known| known == device || device.is_none());
        let position = known.or((self.devices.len() == MAX_GPUS).then_some(0)).unwrap_or_else(|| {
            self.devices.push(device);
            self.devices.len() - 1
        });
        position as u16 + 1
    }

    pub(super) fn reach_ns(&self) -> Option<i64> {
        self.reach_ns
    }

    pub(super) fn add_boundary(&mut self, at_ns: i64, step: Option<i64>) {
        if self.boundaries.len() == MAX_BOUNDARIES {
            self.boundaries.drain(..2);
        }
        self.boundaries.push_back(Boundary { at_ns, step });
        self.next_check_ns = i64::MIN;
    }

    pub(super) fn add_note(&mut self, time_ns: i64, gpu: u16, note: Note) {
        let place = self.notes.partition_point(|known| known.0 <= time_ns);
        self.notes.insert(place, (time_ns, gpu, note));
        self.next_check_ns = i64::MIN;
    }

    pub(super) fn bytes(&self) -> usize {
        self.notes.len() * size_of::<(i64, u16, Note)>()
    }

    fn row(&self) -> usize {
        if self.step.is_some() { IN_STEP } else { OUTSIDE }
    }

    /// Takes the next piece of work. One that comes late counts only from where its GPU is accounted for.
    #[inline]
    pub(super) fn add(&mut self, work: &Work) {
        if self.reach_ns.is_none() || work.start_ns >= self.next_check_ns {
            self.move_to(work.start_ns);
        }
        self.add_gpus_up_to(work.gpu);
        let row = self.row();
        self.gpus[usize::from(work.gpu)].add(work, row, &self.untraced);
        if let Some(together) = &mut self.together {
            together.add(work, row, &self.untraced);
        }
        self.reach_ns = self.reach_ns.max(Some(work.end_ns));
    }

    #[inline]
    fn add_gpus_up_to(&mut self, position: u16) {
        while self.gpus.len() <= usize::from(position) {
            let device = self.devices[self.gpus.len() - 1];
            self.together = self.together.take().or_else(|| self.gpus.get(1).cloned());
            self.gpus.push(Gpu { device, ..self.gpus[0].clone() });
            if self.written_ns > 0 {
                let totals = Totals { idle_ns: self.written_ns, ..Totals::default() };
                self.rows.push(to_row(device, None, self.first_ns, &totals, Some(Totals::default())));
            }
        }
    }

    /// Ends the rows that lie before `time_ns`.
    #[cold]
    fn move_to(&mut self, time_ns: i64) {
        if self.gpus.is_empty() {
            self.gpus.push(Gpu { reach_ns: [time_ns; 3], cursor_ns: time_ns, ..Gpu::default() });
            (self.first_ns, self.cursor_ns) = (time_ns, time_ns);
        }
        while let Some(boundary) = self.boundaries.pop_front_if(|boundary| boundary.at_ns <= time_ns) {
            self.pass_time(boundary.at_ns, time_ns);
            self.count_notes(boundary.at_ns.saturating_sub(1));
            self.write(IN_STEP);
            self.step = boundary.step;
        }
        self.pass_time(time_ns, time_ns);
        self.count_notes(time_ns);
        let start_ns = *self.row_starts[self.row()].get_or_insert(self.cursor_ns);
        let row_ends_ns = if self.step.is_some() { i64::MAX } else { next_second(start_ns) };
        let next = [self.boundaries.front().map(|it| it.at_ns), self.notes.front().map(|it| it.0)];
        self.next_check_ns = next.into_iter().flatten().fold(row_ends_ns, i64::min);
    }

    /// Accounts for the time up to `to_ns` on all GPUs. Outside steps, whole seconds with no new work share one row.
    fn pass_time(&mut self, to_ns: i64, next_work_ns: i64) {
        let row = self.row();
        if row == OUTSIDE {
            let last_second_ns = to_ns.saturating_sub(to_ns.rem_euclid(SECOND_NS));
            let row_ends_ns = next_second(self.row_starts[OUTSIDE].unwrap_or(self.cursor_ns));
            for end_ns in [row_ends_ns, last_second_ns].into_iter().filter(|_| row_ends_ns <= to_ns) {
                self.advance_all(end_ns, next_work_ns, row);
                self.write(OUTSIDE);
            }
        }
        self.advance_all(to_ns, next_work_ns, row);
    }

    fn advance_all(&mut self, to_ns: i64, next_work_ns: i64, row: usize) {
        if to_ns > self.cursor_ns {
            self.row_starts[row].get_or_insert(self.cursor_ns);
            for gpu in self.gpus.iter_mut().chain(&mut self.together) {
                gpu.advance_to_boundary(to_ns, next_work_ns, row, &self.untraced);
            }
            self.cursor_ns = to_ns;
        }
    }

    fn count_notes(&mut self, until_ns: i64) {
        let row = self.row();
        while let Some((_, gpu, note)) = self.notes.pop_front_if(|note| note.0 <= until_ns) {
            self.add_gpus_up_to(gpu);
            self.row_starts[row].get_or_insert(self.cursor_ns);
            let totals = &mut self.gpus[usize::from(gpu)].rows[row];
            match note {
                Note::UnfinishedKernel => totals.unfinished_kernels += 1,
                Note::PageableCopy { bytes, duration_ns } => {
                    totals.pageable_copies += 1;
                    totals.pageable_bytes = totals.pageable_bytes.saturating_add(bytes);
                    totals.pageable_ns = totals.pageable_ns.saturating_add(duration_ns);
                }
            }
        }
    }

    fn write(&mut self, row: usize) {
        let step = self.step.filter(|_| row == IN_STEP);
        let start_ns = self.row_starts[row].take();
        let mut together = self.together.as_mut().map(|together| std::mem::take(&mut together.rows[row]));
        for (position, gpu) in self.gpus.iter_mut().enumerate() {
            let totals = std::mem::take(&mut gpu.rows[row]);
            let idle_before_ns = step.map(|_| std::mem::take(&mut gpu.idle_between_ns));
            if position == 0 {
                self.written_ns = self.written_ns.saturating_add(totals.idle_ns);
            } else if let Some(start_ns) = start_ns
                && (Totals { is_partial: false, ..totals }) != Totals::default()
            {
                let device = gpu.device.or(self.devices[position - 1]);
                let together = together.as_mut().map(std::mem::take);
                self.rows.push(GpuTime { idle_before_ns, ..to_row(device, step, start_ns, &totals, together) });
            }
        }
    }

    /// Writes the rest. The time after the last work is in no row.
    pub(super) fn finish(&mut self) {
        let Some(end_ns) = self.reach_ns.or(self.notes.front().map(|note| note.0)) else { return };
        self.move_to(end_ns);
        self.count_notes(i64::MAX);
        self.write(IN_STEP);
        self.write(OUTSIDE);
    }
}

fn next_second(time_ns: i64) -> i64 {
    time_ns.saturating_add(SECOND_NS - time_ns.rem_euclid(SECOND_NS))
}

fn to_row(device: Option<i32>, step: Option<i64>, start_ns: i64, totals: &Totals, together: Option<Totals>) -> GpuTime {
    let [compute_ns, exposed_comm_ns, exposed_copy_ns] = totals.busy_ns;
    GpuTime {
        device,
        step,
        start_ns,
        duration_ns: totals.busy_ns.into_iter().fold(totals.idle_ns, i64::saturating_add),
        compute_ns,
        exposed_comm_ns,
        exposed_copy_ns,
        idle_ns: totals.idle_ns,
        short_gaps_ns: Some(totals.short_gaps_ns),
        idle_before_ns: None,
        kernels: Some(totals.kernels),
        copies: Some(totals.copies),
        unfinished_kernels: Some(totals.unfinished_kernels),
        pageable_copies: Some(totals.pageable_copies),
        pageable_bytes: Some(totals.pageable_bytes),
        pageable_ns: Some(totals.pageable_ns),
        partial: totals.is_partial.then_some(true),
        process_compute_ns: together.map(|it| it.busy_ns[0]),
        process_exposed_comm_ns: together.map(|it| it.busy_ns[1]),
        process_exposed_copy_ns: together.map(|it| it.busy_ns[2]),
        process_idle_ns: together.map(|it| it.idle_ns),
        weight: None,
    }
}
