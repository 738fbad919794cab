//! Reads a SQLite export. It has only the tables that have rows, and each release adds columns, so what is absent is
//! null. The job's environment and output are in it too, and are never selected.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use gputap_tables::{AnyRow, ApiCall, Device, Kernel, Marker, Text, Thread, Transfer, text};
use rusqlite::Connection;

use super::rows::{self, MARK, NEW_DOMAIN, PUSHED_RANGE, STARTED_RANGE};
use crate::common::copies::copy_named;
use crate::reading::Recording;
use crate::reading::sqlite::{self, Columns};

const KERNELS: &str = "CUPTI_ACTIVITY_KIND_KERNEL";
const GRAPHS: &str = "CUPTI_ACTIVITY_KIND_GRAPH_TRACE";
const COPIES: &str = "CUPTI_ACTIVITY_KIND_MEMCPY";
const MEMSETS: &str = "CUPTI_ACTIVITY_KIND_MEMSET";
const CALLS: &str = "CUPTI_ACTIVITY_KIND_RUNTIME";
const RANGES: &str = "NVTX_EVENTS";

/// A global id has the thread in its lowest 24 bits, the pid in the next 24, and the machine above those.
const ID_BITS: u32 = 24;
const ID_MASK: i64 = (1 << ID_BITS) - 1;
const MAX_DOMAINS: usize = 10_000;

struct Export<'a> {
    connection: &'a Connection,
    /// The columns of each table.
    tables: BTreeMap<String, BTreeSet<String>>,
}

struct Reader<'a> {
    export: &'a Export<'a>,
    recording: &'a mut Recording,
    /// By the global id without its thread.
    processes: BTreeMap<i64, usize>,
}

impl<'a> Export<'a> {
    fn new(connection: &'a Connection) -> Result<Self> {
        let (mut export, mut tables) =
            (Self { connection, tables: BTreeMap::new() }, BTreeMap::<_, BTreeSet<_>>::new());
        let query = "t.name, c.name FROM sqlite_master t, pragma_table_info(t.name) c WHERE t.type = 'table'";
        export.query(query, |columns| {
            tables.entry(columns.name()?.to_string()).or_default().insert(columns.name()?.to_string());
            Ok(())
        })?;
        export.tables = tables;
        Ok(export)
    }

    fn has(&self, table: &str, column: &str) -> bool {
        self.tables.get(table).is_some_and(|columns| columns.contains(column))
    }

    fn query(&self, query: &str, each: impl FnMut(&mut Columns<'_>) -> Result<()>) -> Result<()> {
        sqlite::for_each_row(self.connection, "export of Nsight Systems", &format!("SELECT {query}"), each)
    }

    /// The SQL for a column, or with a `$` before it, for the string that it refers to.
    fn column(&self, table: &str, wanted: &str) -> String {
        let name = wanted.trim_start_matches('$');
        match (self.has(table, name) || ["start", "end"].contains(&name), name == wanted) {
            (false, _) => "NULL".to_owned(),
            (true, true) => format!("r.\"{name}\""),
            (true, false) => format!("(SELECT value FROM StringIds WHERE id = r.{name})"),
        }
    }

    /// Goes through the rows of a table, if it is there. `rest` follows the table, whose alias is `r`.
    fn select(
        &self,
        (table, rest): (&str, &str),
        columns: &str,
        each: impl FnMut(&mut Columns<'_>) -> Result<()>,
    ) -> Result<()> {
        if !self.tables.contains_key(table) {
            return Ok(());
        }
        let columns: Vec<_> = columns.split_whitespace().map(|column| self.column(table, column)).collect();
        self.query(&format!("{} FROM {table} r {rest}", columns.join(", ")), each)
    }
}

/// Many releases export only the id of the node, whose upper half is that of its graph.
fn graph_id(columns: &mut Columns<'_>) -> Result<Option<i64>> {
    let (graph, node): (Option<i64>, Option<i64>) = (columns.get()?, columns.get()?);
    Ok(graph.or(node.map(|node| node >> 32)).filter(|&id| id != 0))
}

impl Reader<'_> {
    fn process(&mut self, global_id: i64) -> Result<usize> {
        let key = global_id >> ID_BITS;
        if let Some(&process) = self.processes.get(&key) {
            return Ok(process);
        }
        self.recording.add_process(key & ID_MASK).inspect(|&process| _ = self.processes.insert(key, process))
    }

    /// Adds a row for each of a table's. The first column is the global id, which `row` gets apart.
    fn add(
        &mut self,
        from: (&str, &str),
        columns: &str,
        mut row: impl FnMut(i64, &mut Columns<'_>) -> Result<AnyRow>,
    ) -> Result<()> {
        self.export.select(from, columns, |columns| {
            let global_id = columns.get::<Option<i64>>()?.unwrap_or(0);
            let process = self.process(global_id)?;
            self.recording.add(process, row(global_id, columns)?)
        })
    }

    /// Processes are ranked in the order in which they are added, which here is that of their GPUs.
    fn rank_processes(&mut self) -> Result<()> {
        if !self.export.has(KERNELS, "globalPid") {
            return Ok(());
        }
        let query = format!("coalesce(globalPid, 0) FROM {KERNELS} GROUP BY 1 ORDER BY min(deviceId), 1");
        self.export.query(&query, |columns| self.process(columns.get()?).map(drop))
    }

    fn kernels(&mut self) -> Result<()> {
        let common = "globalPid start end correlationId deviceId streamId graphId graphNodeId";
        let work = |columns: &mut Columns<'_>| -> Result<Kernel> {
            let (start_ns, duration_ns) = columns.times()?;
            Ok(Kernel {
                start_ns,
                duration_ns,
                correlation_id: columns.get()?,
                device: columns.get()?,
                stream: columns.get()?,
                graph_id: graph_id(columns)?,
                ..Kernel::default()
            })
        };
        // By default a replay is recorded as one span, with none of its kernels.
        self.add((GRAPHS, ""), common, |_, columns| Ok(Kernel { name: text!("CUDA graph"), ..work(columns)? }.into()))?;
        let own = "$demangledName $shortName $mangledName blockX blockY blockZ gridX gridY gridZ staticSharedMemory \
            dynamicSharedMemory registersPerThread localMemoryPerThread";
        let mut names = rows::KernelNames::default();
        self.add((KERNELS, ""), &format!("{common} {own}"), |_, columns| {
            let (work, name, mangled_name) = (work(columns)?, columns.text()?.or(columns.text()?), columns.text()?);
            let (block_x, block_y, block_z) = (columns.get()?, columns.get()?, columns.get()?);
            let mut threads = |block: Option<i32>| -> Result<_> {
                Ok(columns.get::<Option<i64>>()?.zip(block).and_then(|(grid, block)| grid.checked_mul(block.into())))
            };
            let (grid_threads_x, grid_threads_y, grid_threads_z) =
                (threads(block_x)?, threads(block_y)?, threads(block_z)?);
            let shared: [Option<i64>; 2] = [columns.get()?, columns.get()?];
            Ok(AnyRow::from(Kernel {
                name: mangled_name.as_ref().and_then(|it| names.demangled(it)).or(name).unwrap_or_default(),
                mangled_name,
                grid_threads_x,
                grid_threads_y,
                grid_threads_z,
                block_x,
                block_y,
                block_z,
                shared_bytes: shared.into_iter().flatten().reduce(i64::saturating_add),
                registers: columns.get()?,
                scratch_bytes: columns.get()?,
                ..work
            }))
        })
    }

    fn copies(&mut self) -> Result<()> {
        for (table, target) in [(COPIES, "dstKind"), (MEMSETS, "memKind")] {
            let columns = format!(
                "globalPid start end copyKind bytes srcKind {target} correlationId deviceId streamId graphId graphNodeId"
            );
            self.add((table, ""), &columns, |_, columns| {
                let ((start_ns, duration_ns), kind) = (columns.times()?, columns.get()?);
                Ok(AnyRow::from(Transfer {
                    start_ns,
                    duration_ns,
                    bytes: columns.get()?,
                    source_memory: rows::memory(columns.get()?),
                    target_memory: rows::memory(columns.get()?),
                    correlation_id: columns.get()?,
                    device: columns.get()?,
                    stream: columns.get()?,
                    graph_id: graph_id(columns)?,
                    ..if table == COPIES { rows::copy(kind) } else { copy_named("Memset") }
                }))
            })?;
        }
        Ok(())
    }

    fn calls(&mut self) -> Result<()> {
        self.add((CALLS, ""), "globalTid start end correlationId $nameId", |global_id, columns| {
            let ((start_ns, duration_ns), correlation_id) = (columns.times()?, columns.get()?);
            let tid = Some(global_id & ID_MASK);
            Ok(ApiCall { start_ns, duration_ns, correlation_id, tid, ..rows::call(&columns.name()?) }.into())
        })
    }

    fn ranges(&mut self) -> Result<()> {
        let mut domains = BTreeMap::<(i64, Option<i64>), Option<Text>>::new();
        let new_domains = format!("WHERE eventType = {NEW_DOMAIN} AND globalTid NOT NULL LIMIT {MAX_DOMAINS}");
        self.export.select((RANGES, &new_domains), "globalTid domainId text $textId", |columns| {
            domains.insert((columns.get::<i64>()? >> ID_BITS, columns.get()?), columns.text()?.or(columns.text()?));
            Ok(())
        })?;
        let wanted = format!("WHERE eventType IN ({MARK}, {PUSHED_RANGE}, {STARTED_RANGE})");
        self.add((RANGES, &wanted), "globalTid start end eventType domainId text $textId", |global_id, columns| {
            let (start_ns, duration_ns) = columns.times()?;
            let (kind, duration_ns) = match columns.get()? {
                MARK => (text!("mark"), Some(0)),
                PUSHED_RANGE => (text!("range"), duration_ns),
                _ => (text!("span"), duration_ns),
            };
            let domain = domains.get(&(global_id >> ID_BITS, columns.get()?)).cloned().flatten();
            let (name, tid) = (columns.text()?.or(columns.text()?).unwrap_or_default(), Some(global_id & ID_MASK));
            Ok(rows::operator_or_marker(Marker { name, start_ns, duration_ns, kind, domain, tid, ..Marker::default() }))
        })
    }

    /// The export names every process and thread of the machine. Only those of processes with records are kept.
    fn describe_processes(&mut self) -> Result<()> {
        let (export, mut base_ns, mut host) = (self.export, None, Text::default());
        export.select(("TARGET_INFO_SESSION_START_TIME", ""), "utcEpochNs", |it| it.get().map(|ns| base_ns = ns))?;
        let hostname = ("TARGET_INFO_SYSTEM_ENV", "WHERE name = 'Hostname'");
        export.select(hostname, "value", |columns| columns.name().map(|name| host = name))?;
        for &process in self.processes.values() {
            let info = self.recording.process_mut(process);
            (info.base_ns, info.has_unix_clock, info.host) = (base_ns.unwrap_or(0), base_ns.is_some(), host.clone());
        }
        export.select(("PROCESSES", "WHERE globalPid NOT NULL"), "globalPid name", |columns| {
            let Some(&process) = self.processes.get(&(columns.get::<i64>()? >> ID_BITS)) else { return Ok(()) };
            let title = columns.name()?;
            let program = title.split(' ').next().and_then(|path| path.rsplit('/').next());
            self.recording.process_mut(process).program = program.unwrap_or_default().into();
            Ok(())
        })?;
        export.select(("ThreadNames", "WHERE globalTid NOT NULL"), "globalTid $nameId", |columns| {
            let global_id: i64 = columns.get()?;
            let Some(&process) = self.processes.get(&(global_id >> ID_BITS)) else { return Ok(()) };
            self.recording.add(process, Thread { name: columns.name()?, tid: global_id & ID_MASK }.into())
        })
    }

    fn devices(&mut self) -> Result<()> {
        // Each process may number the GPUs in its own way.
        let has_numbers = self.export.has("TARGET_INFO_CUDA_DEVICE", "pid");
        let columns = "id name uuid computeMajor computeMinor totalMemory smCount";
        for (&key, &process) in &self.processes {
            let mut numbers = BTreeMap::<i32, i32>::new();
            if has_numbers {
                let of_process = format!("WHERE pid = {}", key & ID_MASK);
                self.export.select(("TARGET_INFO_CUDA_DEVICE", &of_process), "gpuId cudaId", |columns| {
                    numbers.extend(columns.get::<Option<i32>>()?.zip(columns.get::<Option<i32>>()?));
                    Ok(())
                })?;
            }
            self.export.select(("TARGET_INFO_GPU", ""), columns, |columns| {
                let id = columns.get()?;
                let Some(&device) = numbers.get(&id).or(numbers.is_empty().then_some(&id)) else { return Ok(()) };
                let (name, uuid) = (columns.name()?, columns.text()?);
                let capability = columns.get::<Option<i32>>()?.zip(columns.get::<Option<i32>>()?);
                let row = Device {
                    name,
                    device,
                    uuid: uuid.map(|uuid| format!("GPU-{}", uuid.trim_start_matches("GPU-")).into()),
                    architecture: capability.map(|(major, minor)| format!("sm_{major}{minor}").into()),
                    memory_bytes: columns.get()?,
                    compute_units: columns.get()?,
                    ..Device::default()
                };
                self.recording.add(process, row.into())
            })?;
        }
        Ok(())
    }

    fn count_other_events(&mut self) -> Result<()> {
        let has_times = |table: &&String| ["start", "timestamp"].iter().any(|time| self.export.has(table, time));
        for table in self.export.tables.keys().filter(has_times) {
            if ![KERNELS, GRAPHS, COPIES, MEMSETS, CALLS, RANGES].contains(&table.as_str()) {
                self.export.query(&format!("count(*) FROM \"{}\"", table.replace('"', "\"\"")), |columns| {
                    columns.get().map(|count: i64| self.recording.skip(&format!("rows of `{table}`"), count as u64))
                })?;
            }
        }
        Ok(())
    }
}

pub(crate) fn is_export(connection: &Connection) -> bool {
    connection.table_exists(None, "StringIds").unwrap_or(false)
}

pub(crate) fn read(connection: &Connection, recording: &mut Recording) -> Result<()> {
    let mut reader = Reader { export: &Export::new(connection)?, recording, processes: BTreeMap::new() };
    reader.rank_processes()?;
    reader.kernels()?;
    reader.copies()?;
    reader.calls()?;
    reader.ranges()?;
    reader.describe_processes()?;
    reader.devices()?;
    reader.count_other_events()
}
