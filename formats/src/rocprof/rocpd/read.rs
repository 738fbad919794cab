//! Reads rocpd through the views of its single tables, because the joined views leave out any row that has a null
//! reference. A process's environment and arguments are never selected, since they may hold secrets.

use anyhow::{Context, Result, ensure};
use foldhash::HashMap;
use gputap_tables::{Allocation, AnyRow, Counter, Device, Kernel, Metric, Text, Thread, Transfer};
use rusqlite::Connection;

use super::{GPUTAP_KEY, TABLES, native_columns};
use crate::common::extras::JsonObject;
use crate::reading::Recording;
use crate::reading::sqlite::{self, Columns};
use crate::rocprof::records::{Region, allocation_name, copy_between, mangled_name};

/// The SQL that joins a table to the record `r`, where the table's `id` equals the expression `id`.
fn join(table: &str, alias: &str, id: &str) -> String {
    format!("LEFT JOIN rocpd_{table} {alias} ON {alias}.id = {id} AND {alias}.guid = r.guid ")
}

/// The SQL for a number in the `extdata` of the agent `r`.
fn property(key: &str) -> String {
    format!("CAST(iif(json_valid(r.extdata), json_extract(r.extdata, '$.{key}'), NULL) AS INTEGER)")
}

impl Columns<'_> {
    /// Takes the next column as the JSON of an `extdata`, and returns the value of one key.
    fn extdata(&mut self, key: &str) -> Result<Option<serde_json::Value>> {
        let data = self.text()?.filter(|data| data.contains(key));
        Ok(data.and_then(|data| serde_json::from_str::<JsonObject>(&data).ok()?.remove(key)))
    }
}

/// The SQL expressions for the id of a record's process, and for the `extdata` that may hold its extras.
struct Owner {
    process: &'static str,
    extras: &'static str,
}

impl Owner {
    const RECORD: Self = Self { process: "r.pid", extras: "r.extdata" };

    fn without_extras(process: &'static str) -> Self {
        Self { process, extras: "NULL" }
    }
}

struct Reader<'a> {
    connection: &'a Connection,
    recording: &'a mut Recording,
    /// The processes of a database that another profiler wrote, by GUID and id.
    processes: HashMap<(Text, i64), usize>,
}

fn for_each_row(connection: &Connection, query: &str, each: impl FnMut(&mut Columns<'_>) -> Result<()>) -> Result<()> {
    sqlite::for_each_row(connection, "rocpd database of schema 3", query, each)
}

impl Reader<'_> {
    /// Adds a row for each result of `query`, which is a `SELECT` statement without that first word.
    fn add(
        &mut self,
        Owner { process, extras }: Owner,
        query: &str,
        mut row: impl FnMut(&mut Columns<'_>) -> Result<AnyRow>,
    ) -> Result<()> {
        for_each_row(self.connection, &format!("SELECT r.guid, {process}, {extras}, {query}"), |columns| {
            let (key, extras) = ((columns.name()?, columns.get()?), columns.extdata(GPUTAP_KEY)?);
            let foreign = |_: &mut Recording| self.processes.get(&key).copied().context("a record is of no process");
            self.recording.add_record(
                row(columns)?,
                extras.as_ref().and_then(|extras| extras.as_object()),
                native_columns,
                foreign,
            )
        })
    }

    /// Counts the rows of `from` as records that are not carried over.
    fn count_skipped(&mut self, kind: &str, from: &str) -> Result<()> {
        for_each_row(self.connection, &format!("SELECT count(*) FROM {from}"), |columns| {
            columns.get().map(|count: i64| self.recording.skip(kind, count as u64))
        })
    }

    fn kernels(&mut self) -> Result<()> {
        let (event, thread) = (join("event", "e", "r.event_id"), join("info_thread", "t", "r.tid"));
        let (agent, kernel) = (join("info_agent", "a", "r.agent_id"), join("info_kernel_symbol", "k", "r.kernel_id"));
        let query = format!(
            "r.start, r.end, k.display_name, k.kernel_name, g.string, r.dispatch_id, e.stack_id, a.logical_index, \
             r.stream_id, r.queue_id, t.tid, r.grid_size_x, r.grid_size_y, r.grid_size_z, r.workgroup_size_x, \
             r.workgroup_size_y, r.workgroup_size_z, k.arch_vgpr_count, k.accum_vgpr_count, k.sgpr_count, \
             r.group_segment_size, r.private_segment_size FROM rocpd_kernel_dispatch r \
             {event}{thread}{agent}{kernel}{}",
            join("string", "g", "r.region_name_id")
        );
        self.add(Owner::RECORD, &query, |columns| {
            let ((start_ns, duration_ns), name) = (columns.times()?, columns.name()?);
            let (mangled_name, marker) =
                (mangled_name(&columns.name()?), columns.text()?.filter(|range| !range.is_empty() && *range != name));
            Ok(AnyRow::from(Kernel {
                name,
                start_ns,
                duration_ns,
                mangled_name,
                marker,
                dispatch_id: columns.get()?,
                correlation_id: columns.get()?,
                device: columns.get()?,
                stream: columns.get()?,
                queue: columns.get()?,
                tid: columns.get()?,
                grid_threads_x: columns.get()?,
                grid_threads_y: columns.get()?,
                grid_threads_z: columns.get()?,
                block_x: columns.get()?,
                block_y: columns.get()?,
                block_z: columns.get()?,
                registers: columns.get()?,
                accum_registers: columns.get()?,
                scalar_registers: columns.get()?,
                shared_bytes: columns.get()?,
                scratch_bytes: columns.get()?,
                ..Kernel::default()
            }))
        })
    }

    fn copies(&mut self) -> Result<()> {
        let (event, thread) = (join("event", "e", "r.event_id"), join("info_thread", "t", "r.tid"));
        let (source, target) = (join("info_agent", "s", "r.src_agent_id"), join("info_agent", "d", "r.dst_agent_id"));
        let name = join("string", "n", "r.name_id");
        let query = format!(
            "r.start, r.end, n.string, s.logical_index, d.logical_index, r.size, e.stack_id, r.stream_id, r.queue_id, \
             t.tid FROM rocpd_memory_copy r {event}{thread}{name}{source}{target}"
        );
        self.add(Owner::RECORD, &query, |columns| {
            let ((start_ns, duration_ns), copy) =
                (columns.times()?, copy_between(&columns.name()?, columns.get()?, columns.get()?));
            Ok(Transfer {
                start_ns,
                duration_ns,
                bytes: columns.get()?,
                correlation_id: columns.get()?,
                stream: columns.get()?,
                queue: columns.get()?,
                tid: columns.get()?,
                ..copy
            }
            .into())
        })
    }

    fn allocations(&mut self) -> Result<()> {
        let (event, agent) = (join("event", "e", "r.event_id"), join("info_agent", "a", "r.agent_id"));
        let thread = join("info_thread", "t", "r.tid");
        let query = format!(
            "r.start, r.end, r.type, iif(r.level = 'SCRATCH', 'scratch', NULL), r.size, r.address, e.stack_id, \
             iif(a.type = 'CPU', NULL, a.logical_index), t.tid FROM rocpd_memory_allocate r {event}{agent}{thread}"
        );
        self.add(Owner::RECORD, &query, |columns| {
            let ((start_ns, duration_ns), name, memory) =
                (columns.times()?, allocation_name(&columns.name()?), columns.text()?);
            Ok(Allocation {
                name,
                start_ns,
                duration_ns,
                memory,
                bytes: columns.get()?,
                address: columns.get()?,
                correlation_id: columns.get()?,
                device: columns.get()?,
                tid: columns.get()?,
            }
            .into())
        })
    }

    fn calls_and_markers(&mut self) -> Result<()> {
        let (event, thread) = (join("event", "e", "r.event_id"), join("info_thread", "t", "r.tid"));
        let name = join("string", "n", "r.name_id");
        let region = |columns: &mut Columns<'_>| {
            let (kind, operation, message) = (columns.name()?, columns.name()?, columns.extdata("message")?);
            let message = message.as_ref().and_then(|message| message.as_str());
            Ok(Region {
                kind: &kind,
                operation: &operation,
                message,
                start_ns: columns.get()?,
                end_ns: columns.get()?,
                tid: columns.get()?,
                correlation_id: columns.get()?,
            }
            .row())
        };
        let category = join("string", "c", "e.category_id");
        self.add(
            Owner::RECORD,
            &format!(
                "c.string, n.string, e.extdata, r.start, r.end, t.tid, e.stack_id FROM rocpd_region r \
                 {event}{category}{thread}{name}"
            ),
            region,
        )?;
        // rocpd stores a mark, which has no duration, as a sample.
        let track =
            [join("track", "k", "r.track_id"), join("string", "n", "k.name_id"), join("info_thread", "t", "k.tid")]
                .concat();
        let samples = format!(
            "rocpd_sample r {event}{category}{track} WHERE r.event_id NOT IN (SELECT event_id FROM rocpd_pmc_event \
             WHERE event_id NOT NULL)"
        );
        let is_traced = "coalesce(c.string, '') LIKE '%\\_API%' ESCAPE '\\'";
        self.add(
            Owner { process: "k.pid", ..Owner::RECORD },
            &format!(
                "c.string, n.string, e.extdata, r.timestamp, r.timestamp, t.tid, e.stack_id FROM {samples} AND \
                 {is_traced}"
            ),
            region,
        )?;
        self.count_skipped("samples that are neither marks nor readings", &format!("{samples} AND NOT {is_traced}"))
    }

    /// Reads the processes with their GPUs and threads. A database that gputap wrote has these in its notes.
    fn processes(&mut self) -> Result<()> {
        let query = format!(
            "SELECT r.guid, r.id, r.pid, n.hostname, substr(r.command, 1, instr(r.command || ' ', ' ') - 1), \
             (SELECT coalesce(sum({}), 0) FROM rocpd_info_agent r WHERE r.guid = n.guid AND r.nid = n.id) FROM \
             rocpd_info_process r {}",
            property("cpu_cores_count"),
            join("info_node", "n", "r.nid")
        );
        for_each_row(self.connection, &query, |columns| {
            let (key, process) = ((columns.name()?, columns.get()?), self.recording.add_process(columns.get()?)?);
            let info = self.recording.process_mut(process);
            (info.host, info.program) =
                (columns.name()?, columns.name()?.rsplit('/').next().unwrap_or_default().into());
            info.cpu_cores = columns.get::<i64>()?.try_into().unwrap_or(0);
            self.processes.insert(key, process);
            Ok(())
        })?;
        let units = ["cu_count", "simd_count", "max_waves_per_simd", "wave_front_size"].map(property).join(", ");
        self.add(
            Owner::without_extras("r.pid"),
            &format!("r.product_name, r.logical_index, r.name, {units} FROM rocpd_info_agent r WHERE r.type = 'GPU'"),
            |columns| {
                Ok(Device {
                    name: columns.name()?,
                    device: columns.get()?,
                    architecture: columns.text()?,
                    compute_units: columns.get()?,
                    simds: columns.get()?,
                    waves_per_simd: columns.get()?,
                    wave_size: columns.get()?,
                    ..Device::default()
                }
                .into())
            },
        )?;
        self.add(
            Owner::without_extras("r.pid"),
            "r.name, r.tid FROM rocpd_info_thread r WHERE r.name != ''",
            |columns| Ok(Thread { name: columns.name()?, tid: columns.get()? }.into()),
        )
    }

    /// Reads the counters of dispatches, and other readings. A database that gputap wrote has these in its notes.
    fn counters(&mut self) -> Result<()> {
        let counter_info = join("info_pmc", "p", "r.pmc_id");
        let dispatch = [
            join("info_kernel_symbol", "k", "d.kernel_id"),
            join("event", "e", "d.event_id"),
            join("info_agent", "a", "d.agent_id"),
        ]
        .concat();
        let query = format!(
            "d.start, d.end, k.display_name, d.dispatch_id, p.name, total(r.value), e.stack_id, a.logical_index FROM \
             rocpd_pmc_event r JOIN rocpd_kernel_dispatch d ON d.event_id = r.event_id AND d.guid = r.guid \
             {counter_info}{dispatch} GROUP BY r.guid, d.id, p.name"
        );
        self.add(Owner::without_extras("d.pid"), &query, |columns| {
            let ((start_ns, duration_ns), name) = (columns.times()?, columns.name()?);
            let timed = Counter { name, start_ns: Some(start_ns), duration_ns, ..Counter::default() };
            Ok(Counter {
                dispatch_id: columns.get()?,
                counter: columns.name()?,
                value: columns.get()?,
                correlation_id: columns.get()?,
                device: columns.get()?,
                ..timed
            }
            .into())
        })?;
        let readings = format!(
            "rocpd_pmc_event r LEFT JOIN (SELECT guid, event_id, min(timestamp) AS time FROM rocpd_sample GROUP BY 1, \
             2) s ON s.event_id = r.event_id AND s.guid = r.guid {counter_info}{} WHERE r.event_id NOT IN (SELECT event_id \
             FROM rocpd_kernel_dispatch WHERE event_id NOT NULL)",
            join("info_agent", "a", "p.agent_id")
        );
        let query = format!(
            "p.name, s.time, coalesce(r.value, 0), nullif(p.units, ''), iif(a.type = 'GPU', a.logical_index, NULL) \
             FROM {readings} AND s.time NOT NULL"
        );
        self.add(Owner::without_extras("p.pid"), &query, |columns| {
            Ok(Metric {
                name: columns.name()?,
                time_ns: columns.get()?,
                value: columns.get()?,
                detail: columns.text()?,
                device: columns.get()?,
                uuid: None,
            }
            .into())
        })?;
        self.count_skipped("readings that have no time", &format!("{readings} AND s.time IS NULL"))?;
        self.count_skipped("arguments of calls", "rocpd_arg")
    }

    /// Later releases of the schema add tables.
    fn count_unknown_tables(&mut self) -> Result<()> {
        let mut views = Vec::new();
        for_each_row(
            self.connection,
            "SELECT name FROM sqlite_master WHERE type = 'view' AND name GLOB 'rocpd_*' LIMIT 200",
            |columns| columns.name().map(|name| views.push(name)),
        )?;
        let is_known = |view: &Text| view.starts_with("rocpd_info_") || TABLES.contains(&&view["rocpd_".len()..]);
        views.iter().filter(|view| !is_known(view)).try_for_each(|view| {
            self.count_skipped(&format!("rows of `{view}`"), &format!("\"{}\"", view.replace('"', "\"\"")))
        })
    }
}

pub(crate) fn read(connection: &Connection, recording: &mut Recording) -> Result<()> {
    for_each_row(connection, "SELECT value FROM rocpd_metadata WHERE tag = 'schema_version'", |columns| {
        let version = columns.name()?;
        ensure!(version.split('.').next() == Some("3"), "its schema is version {version}, and gputap reads 3");
        Ok(())
    })?;
    let mut reader = Reader { connection, recording, processes: HashMap::default() };
    if connection.table_exists(None, "gputap_notes")? {
        for_each_row(connection, "SELECT note FROM gputap_notes", |columns| {
            reader.recording.add_note(&serde_json::from_str(&columns.name()?)?)
        })?;
    } else {
        reader.processes()?;
        reader.counters()?;
    }
    reader.kernels()?;
    reader.copies()?;
    reader.allocations()?;
    reader.calls_and_markers()?;
    reader.count_unknown_tables()
}
