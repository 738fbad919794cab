//! Makes `gpu_time`, `gaps` and `range_stats` for runs that were stored without them, by the code that makes them in a
//! running pipeline. The files go into a temporary folder, and the store is not changed.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::Write;
use std::ops::{Range, RangeInclusive};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use foldhash::HashMap;
use futures::TryStreamExt;
use gputap_core::rollup::{ProcessRollup, Settle};
use gputap_tables::{Batch, BatchBuilder, Fields, Origin, Step, Table};
use object_store::{GetResultPayload, ObjectMeta, ObjectStore, ObjectStoreExt};

use super::verified::Verifier;
use crate::merged::MERGED;
use crate::parquet::{Selection, catch_damage, read_selected};
use crate::segment::PendingFile;
use crate::state::{job_of, partition};

pub(crate) const ROLLUPS: [Table; 3] = [Table::GpuTime, Table::Gaps, Table::RangeStats];
/// In the order in which rows of the same time are read: a step's row and its ranges come before its work.
const INPUTS: [Table; 5] = [Table::Steps, Table::Markers, Table::ApiCalls, Table::Kernels, Table::Copies];
/// The columns that the rollup reads, with those that a row cannot lack.
const COLUMNS: &[&str] = &[
    "run",
    "host",
    "pid",
    "rank",
    "name",
    "original_name",
    "start_ns",
    "duration_ns",
    "launch_ns",
    "device",
    "tid",
    "marker",
    "step",
    "sample",
    "unfinished",
    "bytes",
    "source_memory",
    "target_memory",
    "kind",
    "is_step",
    "domain",
    "rule",
    "launches",
];
/// Stored rows are in the order of their arrival, which may be this much work out of order.
const REORDER_BYTES: usize = 12 << 20;
/// The rollups of this many rows take less memory than that.
const SHARED_PASS_ROWS: usize = 200_000;

/// One run's files, by table.
type RunFiles<F> = BTreeMap<Table, Vec<F>>;

/// The runs of one job or of all, by job and by the id in their files' names.
async fn list_runs(
    store: &dyn ObjectStore,
    job: Option<&str>,
) -> Result<BTreeMap<(String, String), RunFiles<ObjectMeta>>> {
    let mut runs = BTreeMap::<_, RunFiles<_>>::new();
    for table in INPUTS.into_iter().chain(ROLLUPS) {
        let prefix = format!("{}/{}", table.name(), job.map(partition).unwrap_or_default());
        let mut files = store.list(Some(&object_store::path::Path::parse(prefix)?));
        while let Some(file) = files.try_next().await? {
            let job = file.location.parts().nth(1).and_then(|part| job_of(part.as_ref()));
            let name = file.location.filename().and_then(|name| name.strip_suffix(".parquet"));
            if let (Some(job), Some(name)) = (job, name) {
                let run = name.rsplit_once('-').map_or("", |parts| parts.0).to_owned();
                runs.entry((job, run)).or_default().entry(table).or_default().push(file);
            }
        }
    }
    Ok(runs)
}

/// The path of a stored file, which is first downloaded into `scratch` if it is in a bucket.
async fn local_path(store: &dyn ObjectStore, file: &ObjectMeta, scratch: &Path) -> Result<PathBuf> {
    match store.get(&file.location).await?.payload {
        GetResultPayload::File(_, path) => Ok(path),
        GetResultPayload::Stream(mut parts) => {
            let (mut copy, path) = tempfile::NamedTempFile::new_in(scratch)?.keep()?;
            while let Some(part) = parts.try_next().await? {
                copy.write_all(&part)?;
            }
            Ok(path)
        }
    }
}

/// The rollup tables that a run has no rows of, although it should.
async fn missing_rollups(store: &dyn ObjectStore, files: &RunFiles<ObjectMeta>) -> Result<Vec<Table>> {
    let mut present = Vec::new();
    for table in ROLLUPS {
        // A table with no rows gets one empty file.
        let has_rows = match files.get(&table).map_or(&[][..], Vec::as_slice) {
            [only] => crate::store::read_footer(store, only).await?.is_none_or(|it| it.rows > 0),
            files => !files.is_empty(),
        };
        if has_rows && table == Table::GpuTime {
            return Ok(Vec::new());
        }
        present.extend(has_rows.then_some(table));
    }
    Ok(ROLLUPS.into_iter().filter(|table| !present.contains(table)).collect())
}

/// Writes the missing rollups of one job or of all into `into`, laid out as in a store.
pub(super) async fn backfill(
    store: &dyn ObjectStore,
    job: Option<&str>,
    verifier: &Verifier,
    into: &Path,
) -> Result<()> {
    let mut runs = list_runs(store, job).await?;
    // Only runs that have a manifest are merged, and those were stored with their rollups.
    let merged_runs = verifier.merged_runs().await;
    runs.retain(|(_, run), _| run != MERGED && !merged_runs.contains(run));
    for ((job, run), files) in runs {
        let tables = missing_rollups(store, &files).await?;
        if tables.is_empty() {
            continue;
        }
        let downloads = tempfile::tempdir()?;
        let mut inputs = RunFiles::new();
        for (table, mut files) in files.into_iter().filter(|(table, _)| INPUTS.contains(table)) {
            files.sort_by_key(|file| file.location.filename().map(|name| (name.len(), name.to_owned())));
            for file in files {
                let path = local_path(store, &file, downloads.path()).await?;
                inputs.entry(table).or_default().push(InputFile { path, shown: file.location.to_string() });
            }
        }
        let output = Output {
            folder: into.to_owned(),
            job,
            run,
            tables,
            builder: BatchBuilder::default(),
            files: BTreeMap::new(),
        };
        tokio::task::spawn_blocking(move || roll_up_run(&inputs, output)).await??;
    }
    Ok(())
}

struct InputFile {
    path: PathBuf,
    shown: String,
}

/// A process of a run: its pid and its rank.
type ProcessKey = (i64, i32);

struct Output {
    folder: PathBuf,
    job: String,
    run: String,
    tables: Vec<Table>,
    builder: BatchBuilder,
    files: BTreeMap<Table, PendingFile>,
}

impl Output {
    fn settle(&mut self, origin: &Origin, rollup: &mut ProcessRollup, settle: Settle) -> Result<()> {
        let mut batches = Vec::new();
        rollup.settle(settle).push_to(origin, &mut self.builder, &mut batches);
        self.write(batches)
    }

    fn write(&mut self, batches: Vec<Batch>) -> Result<()> {
        for batch in batches.iter().filter(|batch| self.tables.contains(&batch.table())) {
            let file = match self.files.entry(batch.table()) {
                Entry::Occupied(file) => file.into_mut(),
                Entry::Vacant(place) => {
                    let date = chrono::Utc::now().format("%F");
                    let name = format!(
                        "{}/{}/date={date}/{}-rollup.parquet",
                        batch.table().name(),
                        partition(&self.job),
                        self.run
                    );
                    place.insert(PendingFile::scratch(self.folder.join(name), batch.table(), &self.job)?)
                }
            };
            file.write(batch)?;
        }
        Ok(())
    }
}

/// Goes through the run once for each large process that used a GPU, because a conversion stores its processes one
/// after another. Small ones share a pass, since they fit into memory in any order. One more pass is for the rest.
fn roll_up_run(inputs: &RunFiles<InputFile>, mut output: Output) -> Result<()> {
    let (mut rows, mut with_work) = (BTreeMap::<ProcessKey, usize>::new(), BTreeSet::new());
    for (table, file) in inputs.iter().flat_map(|(table, files)| files.iter().map(move |file| (table, file))) {
        let processes = catch_damage(|| crate::parquet::processes_in(File::open(&file.path)?));
        for (process, count) in processes.with_context(|| format!("{} is damaged", file.shown))? {
            *rows.entry(process).or_default() += count;
            with_work.extend([Table::Kernels, Table::Copies].contains(table).then_some(process));
        }
    }
    let mut rest = with_work.iter().copied().peekable();
    while let Some(first) = rest.next() {
        let (mut last, mut total) = (first, rows[&first]);
        while let Some(next) = rest.next_if(|next| total + rows[next] <= SHARED_PASS_ROWS) {
            (last, total) = (next, total + rows[&next]);
        }
        let is_chosen = |key| (first..=last).contains(&key) && with_work.contains(&key);
        roll_up_processes(inputs, &INPUTS, Some(first.0..=last.0), is_chosen, &mut output)?;
    }
    roll_up_processes(inputs, &[Table::Markers], None, |key| !with_work.contains(&key), &mut output)?;
    let rest = output.builder.finish();
    output.write(rest)?;
    output.files.into_values().try_for_each(PendingFile::close)
}

type Batches = Box<dyn Iterator<Item = Result<Batch>>>;

/// The chosen processes' rows of one table, a run of rows at a time.
struct Cursor<'a> {
    files: std::slice::Iter<'a, InputFile>,
    reading: Option<(&'a InputFile, Batches)>,
    selection: Selection<'a>,
    /// The rest of the current batch: the batch, and its chosen runs of rows from the last to the first.
    batch: Option<Batch>,
    runs: Vec<(Origin, Range<usize>)>,
    /// The latest start in those.
    latest_ns: i64,
}

impl Cursor<'_> {
    /// Reads on until it has rows, and says whether it has.
    fn fill(&mut self, is_chosen: &impl Fn(ProcessKey) -> bool) -> Result<bool> {
        while self.runs.is_empty() {
            let Some((file, batches)) = &mut self.reading else {
                let Some(file) = self.files.next() else { return Ok(false) };
                let batches = catch_damage(|| read_selected(File::open(&file.path)?, &self.selection));
                self.reading = Some((file, Box::new(batches.with_context(|| format!("{} is damaged", file.shown))?)));
                continue;
            };
            let next =
                catch_damage(|| batches.next().transpose()).with_context(|| format!("{} is damaged", file.shown))?;
            let Some(batch) = next else {
                self.reading = None;
                continue;
            };
            let chosen = batch.origins().iter().rev().filter(|(origin, _)| is_chosen((origin.pid, origin.rank)));
            self.runs = chosen.cloned().collect();
            let starts = batch.shared_columns().start_ns.context("its rows have no start")?;
            let latest = self.runs.iter().filter_map(|(_, rows)| starts.values()[rows.clone()].iter().max()).max();
            self.latest_ns = latest.copied().unwrap_or(0);
            self.batch = Some(batch);
        }
        Ok(true)
    }

    /// Gives the next rows to their rollups, up to the first that begins after `until_ns`.
    fn feed(&mut self, until_ns: i64, rollups: &mut HashMap<Origin, ProcessRollup>) {
        let Some((batch, starts)) = self.batch.as_ref().and_then(|it| Some((it, it.shared_columns().start_ns?))) else {
            return;
        };
        while let Some((origin, rows)) = self.runs.last_mut() {
            let end = rows.clone().find(|&row| starts.values()[row] > until_ns).unwrap_or(rows.end);
            let rollup = rollups.entry(origin.clone()).or_insert_with(|| ProcessRollup::new(None));
            match batch.columns::<Step>() {
                Some(steps) => {
                    let steps = (rows.start..end).map(|row| Step::read(&steps, row));
                    steps.filter(|step| step.rule != "late").for_each(|step| rollup.add_step(step));
                }
                None if end > rows.start => rollup.add(batch, rows.start..end),
                None => {}
            }
            rows.start = end;
            if self.runs.pop_if(|(_, rows)| rows.start == rows.end).is_none() {
                return;
            }
        }
    }
}

/// Merges the tables' rows by time.
fn roll_up_processes(
    inputs: &RunFiles<InputFile>,
    tables: &[Table],
    pids: Option<RangeInclusive<i64>>,
    is_chosen: impl Fn(ProcessKey) -> bool,
    output: &mut Output,
) -> Result<()> {
    let job = output.job.clone();
    let cursor = |&table: &Table| Cursor {
        files: inputs.get(&table).map_or(&[][..], Vec::as_slice).iter(),
        reading: None,
        selection: Selection {
            table,
            job: &job,
            columns: Some(COLUMNS),
            having: pids.clone().map(|pids| ("pid", pids)),
        },
        batch: None,
        runs: Vec::new(),
        latest_ns: 0,
    };
    let mut cursors: Vec<_> = tables.iter().map(cursor).collect();
    let mut rollups = HashMap::<Origin, ProcessRollup>::default();
    loop {
        let mut until_ns = None::<i64>;
        for cursor in &mut cursors {
            if cursor.fill(&is_chosen)? {
                until_ns = Some(until_ns.map_or(cursor.latest_ns, |it| it.min(cursor.latest_ns)));
            }
        }
        let Some(until_ns) = until_ns else { break };
        cursors.iter_mut().for_each(|cursor| cursor.feed(until_ns, &mut rollups));
        for (origin, rollup) in rollups.iter_mut().filter(|(_, rollup)| rollup.bytes() > REORDER_BYTES) {
            output.settle(origin, rollup, Settle::Oldest)?;
        }
    }
    rollups.iter_mut().try_for_each(|(origin, rollup)| output.settle(origin, rollup, Settle::All))
}
