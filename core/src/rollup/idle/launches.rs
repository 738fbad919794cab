//! What is remembered of the launches whose work may end a gap, and of their call sites.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::ops::Range;

use foldhash::quality::FixedState;
use foldhash::{HashMap, HashSet};
use gputap_tables::{Batch, CallSite, Kernel, Transfer};

use super::SAMPLED_GAP_NS;
use crate::cache::GenerationalCache;
use crate::call_sites::{Owner, frames_of};

const SITE_BYTES: usize = 2 << 20;
/// A persistent kernel's grid is the same at any shape, so the grids of this many kernels before it count too.
const GRIDS_OF_A_SHAPE: usize = 8;
const MAX_SHAPES: usize = 1 << 14;
/// An operator that has been slow at fewer shapes may just be slow, or have been held up once.
const SHAPES_BEFORE_NEW_ONES: u32 = 2;

/// Hashes of a call site's parts.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Site {
    /// Its innermost frame that is not the framework's.
    pub(super) place: u64,
    pub(super) operator: u64,
    shapes: u64,
    pub(super) is_backward: bool,
}

/// The launch of a kernel or a copy.
#[derive(Clone, Copy, Default)]
pub(super) struct Launch {
    pub(super) time_ns: Option<i64>,
    pub(super) tid: Option<i64>,
    pub(super) call_site: Option<i64>,
    /// For a kernel, a hash of its grid and those before it.
    pub(super) grids: Option<u64>,
    /// For a copy from or to pageable memory, its size.
    pub(super) pageable_bytes: Option<i64>,
}

pub(super) struct Launches {
    /// By the start of their work.
    waiting: BTreeMap<i64, Launch>,
    /// The first key of `waiting`.
    next_ns: i64,
    sites: GenerationalCache<i64, Site>,
    /// The shapes at which each operator at each place has been slow, and how many they are.
    shapes: HashSet<u64>,
    shape_counts: HashMap<(u64, u64), u32>,
}

impl Default for Launches {
    fn default() -> Self {
        let (waiting, shapes, shape_counts) = Default::default();
        Self { waiting, next_ns: i64::MAX, sites: GenerationalCache::new(SITE_BYTES), shapes, shape_counts }
    }
}

fn hash(value: impl std::hash::Hash) -> u64 {
    FixedState::default().hash_one(value)
}

/// Work ends a gap only if all other work ends before that gap or begins later, so the row before it rules most out.
fn may_end_a_gap(starts: &[i64], previous_ns: Option<i64>, row: usize) -> bool {
    previous_ns.is_none_or(|duration_ns| {
        let since_ns = starts[row].saturating_sub(starts[row - 1]);
        since_ns <= 0 || since_ns.saturating_sub(duration_ns) >= SAMPLED_GAP_NS
    })
}

impl Launches {
    pub(super) fn bytes(&self) -> usize {
        2 * self.waiting.len() * size_of::<Launch>()
    }

    /// Takes some rows of `kernels`, `copies` or `call_sites`.
    pub(super) fn add(&mut self, batch: &Batch, rows: Range<usize>) {
        let first = rows.start;
        if let Some(kernels) = batch.columns::<Kernel>() {
            let previous_ns = |row| if row == first { None } else { kernels.duration_ns.get(row - 1) };
            for row in rows.filter(|&row| may_end_a_gap(kernels.start_ns.values(), previous_ns(row), row)) {
                let axes = [&kernels.grid_threads_x, &kernels.grid_threads_y, &kernels.grid_threads_z];
                let nearby = row.saturating_sub(GRIDS_OF_A_SHAPE).max(first)..=row;
                let launch = Launch {
                    time_ns: kernels.launch_ns.get(row),
                    tid: kernels.tid.get(row),
                    call_site: kernels.call_site.get(row),
                    grids: Some(nearby.fold(0, |all, row| hash((all, axes.map(|axis| axis.get(row)))))),
                    pageable_bytes: None,
                };
                self.waiting.insert(kernels.start_ns.values()[row], launch);
            }
        } else if let Some(copies) = batch.columns::<Transfer>() {
            for row in rows {
                let previous_ns = if row == first { None } else { copies.duration_ns.get(row - 1) };
                let memories = [&copies.source_memory, &copies.target_memory];
                let is_pageable = memories.iter().any(|memory| memory.get(row) == Some("pageable"));
                if is_pageable || may_end_a_gap(copies.start_ns.values(), previous_ns, row) {
                    let launch = Launch {
                        time_ns: copies.launch_ns.get(row),
                        tid: copies.tid.get(row),
                        call_site: copies.call_site.get(row),
                        grids: None,
                        pageable_bytes: is_pageable.then(|| copies.bytes.get(row).unwrap_or(0)),
                    };
                    self.waiting.insert(copies.start_ns.values()[row], launch);
                }
            }
        } else if let Some(sites) = batch.columns::<CallSite>() {
            let place = sites.stack.map(|stack| {
                let frame = frames_of(stack).find(|frame| frame.owner != Owner::Framework);
                frame.map_or(0, |frame| hash((frame.file, frame.line)))
            });
            for row in rows {
                let site = Site {
                    place: place(row).unwrap_or(0),
                    operator: hash(sites.operator.get(row)),
                    shapes: hash(sites.shapes.get(row)),
                    is_backward: sites.phase.get(row) == Some("backward"),
                };
                self.sites.keep(sites.call_site.values()[row], site, 0);
            }
        }
        self.note_next();
    }

    fn note_next(&mut self) {
        self.next_ns = self.waiting.first_key_value().map_or(i64::MAX, |first| *first.0);
    }

    /// The launch of the work that begins at this time, if it is remembered. Earlier ones are forgotten.
    #[inline]
    pub(super) fn take(&mut self, start_ns: i64) -> Option<Launch> {
        if start_ns < self.next_ns {
            return None;
        }
        let last = self.waiting.extract_if(..=start_ns, |_, _| true).last();
        self.note_next();
        last.filter(|last| last.0 == start_ns).map(|last| last.1)
    }

    pub(super) fn site(&mut self, call_site: Option<i64>) -> Site {
        call_site.and_then(|id| self.sites.get(&id).copied()).unwrap_or_default()
    }

    /// Notes that a launch's operator was slow. Returns whether its shape is yet another new one.
    pub(super) fn is_slow_at_a_new_shape(&mut self, launch: &Launch) -> bool {
        if self.shapes.len() == MAX_SHAPES {
            (self.shapes, self.shape_counts) = Default::default();
        }
        let Site { place, operator, shapes, .. } = self.site(launch.call_site);
        self.shapes.insert(hash((place, operator, shapes, launch.grids))) && {
            let count = self.shape_counts.entry((place, operator)).or_default();
            *count += 1;
            *count > SHAPES_BEFORE_NEW_ONES
        }
    }
}
