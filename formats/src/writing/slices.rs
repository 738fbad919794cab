//! A row as a slice on a track of a timeline.

use gputap_tables::{AnyRow, Text};

use crate::common::allocations::allocation_key;
use crate::common::api_calls::{ApiFamily, is_instant, is_launch};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Track {
    Thread(i64),
    /// Ranges that any thread may end.
    Spans,
    Memory,
    Stream {
        device: i32,
        stream: i64,
    },
    Queue {
        device: i32,
        queue: i64,
    },
}

impl Track {
    fn on_gpu(device: Option<i32>, stream: Option<i64>, queue: Option<i64>, group_by_queue: bool) -> Self {
        let device = device.unwrap_or(0);
        match stream {
            Some(stream) if !group_by_queue || queue.is_none() => Self::Stream { device, stream },
            _ => Self::Queue { device, queue: queue.unwrap_or(0) },
        }
    }

    pub(crate) fn name(self) -> String {
        match self {
            Self::Thread(tid) => format!("Thread {tid}"),
            Self::Spans => "Ranges".to_owned(),
            Self::Memory => "Allocations".to_owned(),
            Self::Stream { device, stream } => format!("GPU {device} stream {stream}"),
            Self::Queue { device, queue } => format!("GPU {device} queue {queue}"),
        }
    }

    pub(crate) fn device(self) -> Option<i32> {
        if let Self::Stream { device, .. } | Self::Queue { device, .. } = self { Some(device) } else { None }
    }

    pub(crate) fn is_on_gpu(self) -> bool {
        self.device().is_some()
    }

    pub(super) fn allows_nesting(self) -> bool {
        matches!(self, Self::Thread(_) | Self::Spans)
    }
}

pub(crate) struct Slice {
    pub(crate) name: Text,
    /// rocprofv3's name for the kind of record.
    pub(crate) category: &'static str,
    pub(crate) is_mark: bool,
    /// Set where an arrow should join a launch to its GPU work.
    pub(crate) correlation_id: Option<i64>,
    /// The columns that a viewer shows for the slice.
    pub(crate) arguments: Vec<(&'static str, i64)>,
    pub(crate) call_site: Option<i64>,
    pub(super) track: Track,
    pub(super) start_ns: i64,
    pub(super) duration_ns: Option<i64>,
}

/// A slice with the name and times of a row, and with the listed columns as its arguments.
macro_rules! slice {
    ($row:ident, $category:expr, $track:expr, [$($column:ident),*]) => {
        Slice {
            name: $row.name.clone(),
            category: $category,
            is_mark: false,
            correlation_id: None,
            arguments: [$($row.$column.map(|value| (stringify!($column), i64::from(value)))),*].into_iter().flatten().collect(),
            call_site: None,
            track: $track,
            start_ns: $row.start_ns,
            duration_ns: $row.duration_ns,
        }
    };
}

impl Slice {
    /// Returns `None` for the tables that are not shown as slices.
    pub(super) fn of(row: &AnyRow, group_by_queue: bool) -> Option<Self> {
        let thread = |tid: Option<i64>| Track::Thread(tid.unwrap_or(0));
        let mut slice = match row {
            AnyRow::Kernel(row) => {
                // Arm NN, whose kernels have a backend, runs them on the thread of their inference.
                let track = match row.backend {
                    Some(_) => thread(row.tid),
                    None => Track::on_gpu(row.device, row.stream, row.queue, group_by_queue),
                };
                let slice = slice!(
                    row,
                    "kernel_dispatch",
                    track,
                    [
                        dispatch_id,
                        correlation_id,
                        step,
                        grid_threads_x,
                        grid_threads_y,
                        grid_threads_z,
                        block_x,
                        block_y,
                        block_z
                    ]
                );
                Self { correlation_id: row.correlation_id, call_site: row.call_site, ..slice }
            }
            AnyRow::Transfer(row) => {
                let track = Track::on_gpu(row.device, row.stream, row.queue, group_by_queue);
                Self {
                    correlation_id: row.correlation_id,
                    call_site: row.call_site,
                    ..slice!(row, "memory_copy", track, [correlation_id, step, bytes])
                }
            }
            AnyRow::Allocation(row) => slice!(row, allocation_key(row), Track::Memory, [bytes, address]),
            AnyRow::ApiCall(row) => {
                let slice = slice!(row, ApiFamily::of(&row.domain).key, thread(row.tid), [correlation_id]);
                Self { correlation_id: row.correlation_id.filter(|_| is_launch(&row.name)), ..slice }
            }
            AnyRow::Marker(row) => {
                let track = if row.kind == "span" || row.tid.is_none() { Track::Spans } else { thread(row.tid) };
                Self { is_mark: is_instant(row), ..slice!(row, "marker_api", track, [step]) }
            }
            _ => return None,
        };
        if slice.duration_ns.is_none() && slice.track != Track::Memory {
            slice.arguments.push(("unfinished", 1));
        }
        Some(slice)
    }
}
