//! A whole job's steps and GPUs, in as many bins as a fixed amount of memory holds. It is read once, in the background.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::{Arc, Weak};

use anyhow::Result;
use futures::{StreamExt, TryStreamExt};
use gputap_tables::Table;
use parking_lot::{RwLock, RwLockReadGuard};
use tokio::sync::watch;

use crate::bins::{Axis, Binned, Binning};
use crate::index::{Group, Index, for_each, rows_in};

/// For all ranks together. A bin takes 32 bytes.
const ALL_BINS: usize = 1 << 21;
const BINS_FOR_A_RANK: Range<usize> = 128..1 << 16;
/// In a job with fewer groups of steps and of `gpu_time`, the detail is looked at too, to find when the job began.
const FEW_GROUPS: usize = 256;

pub(crate) struct Summary {
    binned: RwLock<Binned>,
    /// As far as the footers show it. The last row's duration is not in it.
    starts: Range<i64>,
    /// Those that are known without the bins.
    ranks: BTreeSet<i32>,
    pub(crate) has_steps: bool,
    progress: watch::Sender<f64>,
    /// Why some rows are missing.
    trouble: RwLock<Option<String>>,
}

/// From the first start to the last, and to the latest that a row can end.
fn reach<'a>(groups: impl Iterator<Item = &'a Group>) -> Option<[i64; 3]> {
    let each = groups.filter_map(|group| {
        let starts = group.starts.as_ref()?;
        Some([*starts.start(), *starts.end(), starts.end().saturating_add(group.longest_ns)])
    });
    each.reduce(|a, b| [a[0].min(b[0]), a[1].max(b[1]), a[2].max(b[2])])
}

async fn ranks_of_processes(index: &Index) -> Result<Vec<i32>> {
    let read = async |group: Group| {
        let add = |ranks: &mut Vec<i32>, rows: &crate::index::Rows| {
            ranks.extend(rows.numbers("rank")?.iter().flatten().map(|rank| rank as i32));
            Ok(())
        };
        group.fold(&["rank"], Vec::new(), add).await
    };
    for_each(index.groups(Table::Processes).await?.to_vec(), read).try_concat().await
}

impl Summary {
    pub(crate) async fn start(index: &Index) -> Result<Arc<Self>> {
        let (steps, gpu_time) = tokio::try_join!(index.groups(Table::Steps), index.groups(Table::GpuTime))?;
        let mut groups = [steps, gpu_time].concat();
        let (mut all, mut ranks) = (groups.clone(), BTreeSet::new());
        if groups.len() < FEW_GROUPS {
            for table in [Table::Kernels, Table::Copies, Table::Markers, Table::ApiCalls] {
                all.extend_from_slice(index.groups(table).await?);
            }
            ranks.extend(ranks_of_processes(index).await?);
        }
        let bounds =
            all.iter().filter_map(|group| group.ranks.as_ref()).flat_map(|ranks| [*ranks.start(), *ranks.end()]);
        ranks.extend(bounds.map(|rank| rank as i32));
        let [first_ns, last_ns, end_ns] = reach(all.iter()).unwrap_or([0; 3]);
        let most_ranks = ranks.first().zip(ranks.last()).map_or(1, |(first, last)| first.abs_diff(*last) as usize + 1);
        let bins = (ALL_BINS / most_ranks).clamp(BINS_FOR_A_RANK.start, BINS_FOR_A_RANK.end);
        let axis = Axis::new(&(first_ns..end_ns.saturating_add(1)), bins);
        let summary = Arc::new(Self {
            binned: RwLock::new(Binned::new(axis)),
            starts: first_ns..if groups.is_empty() { end_ns } else { last_ns },
            ranks,
            has_steps: !steps.is_empty(),
            progress: watch::Sender::new(0.0),
            trouble: RwLock::default(),
        });
        // Ranks keep in step, so the first few already give the charts of the whole run.
        let first = |bounds: &Option<std::ops::RangeInclusive<i64>>| bounds.as_ref().map(|bounds| *bounds.start());
        groups.sort_by_key(|group| (first(&group.ranks), first(&group.starts)));
        tokio::spawn(Self::fill(
            Arc::downgrade(&summary),
            Binning { axis, has_steps: summary.has_steps, ranks: None },
            groups,
        ));
        Ok(summary)
    }

    async fn fill(summary: Weak<Self>, binning: Binning, groups: Vec<Group>) {
        let (all_rows, mut rows) = (rows_in(&groups), 0);
        let read = |group: Group| {
            let (rows, read) = (group.rows, tokio::spawn(binning.clone().read(group)));
            async move { (rows, read.await.map_err(anyhow::Error::from).flatten()) }
        };
        let mut additions = std::pin::pin!(for_each(groups, read));
        while let Some(((own_rows, addition), summary)) = additions.next().await.zip(summary.upgrade()) {
            match addition {
                Ok(addition) => summary.binned.write().add(addition),
                Err(error) => *summary.trouble.write() = Some(format!("{error:#}")),
            }
            rows += own_rows;
            summary.progress.send_replace(rows as f64 / all_rows as f64);
        }
        summary.upgrade().inspect(|summary| _ = summary.progress.send_replace(1.0));
    }

    /// The share of the rows that have been read.
    pub(crate) fn progress(&self) -> f64 {
        *self.progress.borrow()
    }

    /// Waits until all rows have been read.
    pub(crate) async fn whole(&self) {
        _ = self.progress.subscribe().wait_for(|progress| *progress == 1.0).await;
    }

    pub(crate) fn binned(&self) -> RwLockReadGuard<'_, Binned> {
        self.binned.read()
    }

    pub(crate) fn trouble(&self) -> Option<String> {
        self.trouble.read().clone()
    }

    pub(crate) fn extent(&self) -> Range<i64> {
        let binned = self.binned();
        let ends = binned.steps.values().map(|it| it.life.end).chain(binned.gpus.values().map(|it| it.life.end));
        self.starts.start..ends.fold(self.starts.end, i64::max).max(self.starts.start.saturating_add(1))
    }

    /// From the end of the median rank's first step, which warms up. A job with no second step has all its time.
    pub(crate) fn warm_extent(&self) -> Range<i64> {
        let extent = self.extent();
        let binned = self.binned();
        let went_on = binned.steps.values().filter(|steps| steps.first_row_ends_ns < steps.life.end);
        let mut ends: Vec<_> = went_on.map(|steps| steps.first_row_ends_ns).collect();
        ends.sort_unstable();
        let after_its_bin =
            |end_ns: &i64| end_ns.saturating_add(binned.axis.bin_ns() as i64).clamp(extent.start, extent.end - 1);
        ends.get(ends.len() / 2).map_or(extent.start, after_its_bin)..extent.end
    }

    pub(crate) fn ranks(&self) -> BTreeSet<i32> {
        let binned = self.binned();
        binned.steps.keys().chain(binned.gpus.keys()).map(|key| key.0).chain(self.ranks.iter().copied()).collect()
    }
}
