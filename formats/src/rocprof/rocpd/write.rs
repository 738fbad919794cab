//! Writes rocpd with one transaction for each batch, so that the database is valid even after a crash.

use anyhow::Result;
use gputap_tables::{Allocation, AnyRow, Batch, Counter, Kernel, Marker, Origin, Text, Transfer};
use rusqlite::{Connection, OptionalExtension, ToSql};
use serde_json::{Value, json};

use super::{GPUTAP_KEY, TABLES, native_columns};
use crate::common::allocations::is_scratch;
use crate::common::api_calls::{ApiFamily, is_instant};
use crate::rocprof::agents::{Agent, Agents};
use crate::rocprof::records::{
    KernelSymbol, allocation_operation, copy_operation_and_agents, end_time, marker_id, marker_operation,
};
use crate::writing::extras::{extras, note, origin_note};
use crate::writing::ids::{FileProcess, FileProcesses, Interner};
use crate::writing::{Output, Writer};

/// The columns and values of a row to insert, as in `values![name: "a", size: 1]`.
macro_rules! values {
    ($($column:tt: $value:expr),* $(,)?) => { &[$((stringify!($column), &$value as &dyn ToSql)),*] };
}

type Values<'a> = &'a [(&'static str, &'a dyn ToSql)];

/// Something that has a row of its own, which records refer to by id.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Definition {
    String(Text),
    Host(Text),
    Thread { pid: i64, tid: i64 },
    Agent { pid: i64, agent: Agent },
    Symbol { pid: i64, symbol: KernelSymbol },
    Track { thread: i64, name: i64 },
    Counter { agent: i64, name: Text },
}

struct RocpdWriter {
    connection: Connection,
    /// The suffix of the tables' names.
    uuid: String,
    program: String,
    processes: FileProcesses,
    agents: Agents,
    ids: Interner<Definition>,
    /// The process of the row that is being written.
    process: FileProcess,
    /// The id of that process's host.
    node: i64,
}

pub(crate) fn writer(output: Output) -> Result<Box<dyn Writer>> {
    // Closing any descriptor of the file later would drop SQLite's locks on it.
    drop(output.file);
    let hex = format!("{:032x}", fastrand::u128(..));
    let guid = [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-");
    let uuid = format!("_{}", guid.replace('-', "_"));
    let journal = if output.run.lag().is_some() { "WAL" } else { "MEMORY" };
    let tables = include_str!("tables.sql").replace("{uuid}", &uuid).replace("{guid}", &guid);
    let table_views: String =
        TABLES.iter().map(|table| format!("CREATE VIEW rocpd_{table} AS SELECT * FROM rocpd_{table}{uuid};")).collect();
    let joined_views = include_str!("views.sql");
    let connection = Connection::open(std::path::absolute(&output.path)?)?;
    connection.execute_batch(&format!("PRAGMA synchronous = OFF; PRAGMA journal_mode = {journal};"))?;
    connection.execute_batch(&format!("BEGIN; {tables} {table_views} {joined_views} COMMIT;"))?;
    connection.set_prepared_statement_cache_capacity(32);
    Ok(Box::new(RocpdWriter {
        connection,
        uuid,
        program: output.run.tag().to_owned(),
        processes: FileProcesses::default(),
        agents: Agents::default(),
        ids: Interner::default(),
        process: FileProcess { index: 0, pid: 0 },
        node: 0,
    }))
}

fn or_zero(number: Option<impl Into<i64>>) -> i64 {
    number.map_or(0, Into::into)
}

impl RocpdWriter {
    fn execute(&self, statement: &str, values: Values<'_>) -> Result<()> {
        let parameters = rusqlite::params_from_iter(values.iter().map(|(_, value)| value));
        self.connection.prepare_cached(statement)?.execute(parameters)?;
        Ok(())
    }

    /// Returns the new row's id. Does nothing if a row with the same id exists.
    fn insert(&self, table: &str, values: Values<'_>) -> Result<i64> {
        let columns = Vec::from_iter(values.iter().map(|(column, _)| *column)).join("\",\"");
        let (uuid, more) = (&self.uuid, ",?".repeat(values.len() - 1));
        self.execute(&format!("INSERT OR IGNORE INTO rocpd_{table}{uuid} (\"{columns}\") VALUES (?{more})"), values)?;
        Ok(self.connection.last_insert_rowid())
    }

    /// Inserts a row that belongs to the current process.
    fn insert_for_process(&self, table: &str, values: Values<'_>) -> Result<i64> {
        let owner: Values<'_> = values![nid: self.node, pid: self.process.pid];
        self.insert(table, &[owner, values].concat())
    }

    fn update(&self, table: &str, id: i64, values: Values<'_>) -> Result<()> {
        let columns = Vec::from_iter(values.iter().map(|(column, _)| format!("\"{column}\" = ?"))).join(",");
        self.execute(&format!("UPDATE rocpd_{table}{} SET {columns} WHERE id = {id}", self.uuid), values)
    }

    /// Returns the id of a definition, and inserts its row if it is new.
    fn id(&mut self, definition: Definition) -> Result<i64> {
        let bytes = match &definition {
            Definition::String(name) | Definition::Symbol { symbol: KernelSymbol { name, .. }, .. } => 2 * name.len(),
            _ => 0,
        };
        let (id, is_new) = self.ids.intern(&definition, bytes);
        if !is_new {
            return Ok(id);
        }
        match definition {
            Definition::String(text) => self.insert("string", values![id: id, string: text.as_str()]),
            Definition::Host(name) => self.insert(
                "info_node",
                values![id: id, hash: id, machine_id: name.as_str(), system_name: "Linux", hostname: name.as_str()],
            ),
            Definition::Thread { tid, .. } => {
                self.insert_for_process("info_thread", values![id: id, ppid: 0, tid: tid])
            }
            Definition::Agent { agent, .. } => {
                let (kind, numbers) = (agent.type_name(), self.agents.numbers(agent));
                self.insert_for_process(
                    "info_agent",
                    values![
                        id: id, type: kind, absolute_index: numbers.node, logical_index: numbers.node,
                        type_index: numbers.of_type, name: kind,
                    ],
                )
            }
            Definition::Symbol { symbol, .. } => self.insert_for_process(
                "info_kernel_symbol",
                values![
                    id: id, code_object_id: 0, kernel_name: symbol.descriptor_name(),
                    display_name: symbol.name.as_str(), group_segment_size: 0, private_segment_size: 0,
                    arch_vgpr_count: or_zero(symbol.registers), accum_vgpr_count: or_zero(symbol.accum_registers),
                    sgpr_count: or_zero(symbol.scalar_registers),
                ],
            ),
            Definition::Track { thread, name } => {
                self.insert_for_process("track", values![id: id, tid: thread, name_id: name])
            }
            Definition::Counter { agent, name } => self.insert_for_process(
                "info_pmc",
                values![
                    id: id, agent_id: agent, target_arch: "GPU", name: name.as_str(), symbol: name.as_str(),
                    value_type: "ABS", is_constant: 0, is_derived: 0,
                ],
            ),
        }
    }

    fn string(&mut self, text: impl Into<Text>) -> Result<i64> {
        self.id(Definition::String(text.into()))
    }

    fn thread(&mut self, tid: Option<i64>) -> Result<i64> {
        self.id(Definition::Thread { pid: self.process.pid, tid: or_zero(tid) })
    }

    fn agent(&mut self, agent: Agent) -> Result<i64> {
        self.id(Definition::Agent { pid: self.process.pid, agent })
    }

    /// Returns the ids of a queue and a stream. In the first process, an id is the queue's or stream's own number. In
    /// other processes it is not, so the number is added to the extras.
    fn queue_and_stream(&self, queue: Option<i64>, stream: Option<i64>, extdata: &mut Value) -> Result<(i64, i64)> {
        let mut define = |table, title, column: &str, number: Option<i64>| {
            let id = or_zero(number) ^ self.process.index << 40;
            self.insert_for_process(table, values![id: id, name: format!("{title} {}", or_zero(number))])?;
            if self.process.index > 0 {
                extdata[GPUTAP_KEY][column] = number.into();
            }
            anyhow::Ok(id)
        };
        Ok((define("info_queue", "Queue", "queue", queue)?, define("info_stream", "Stream", "stream", stream)?))
    }

    fn event(&mut self, category: &str, correlation_id: Option<i64>, extdata: &str) -> Result<i64> {
        let category = self.string(category)?;
        self.insert(
            "event",
            values![
                category_id: category, stack_id: or_zero(correlation_id), parent_stack_id: 0, correlation_id: 0,
                call_stack: "{}", line_info: "{}", extdata: extdata,
            ],
        )
    }

    fn note(&self, note: &Value) -> Result<()> {
        self.execute("INSERT INTO gputap_notes VALUES (?)", values![note: note.to_string()])
    }

    /// Writes a counter for AMD's tools, if its kernel has been written. gputap's reader takes it from the notes.
    fn counter(&mut self, row: &Counter) -> Result<()> {
        let dispatches = format!("rocpd_kernel_dispatch{}", self.uuid);
        self.connection
            .execute(&format!("CREATE INDEX IF NOT EXISTS gputap_dispatches ON {dispatches} (pid, dispatch_id)"), [])?;
        let query = format!("SELECT event_id, agent_id FROM {dispatches} WHERE pid = ? AND dispatch_id = ?");
        let found = self
            .connection
            .prepare_cached(&query)?
            .query_row([self.process.pid, row.dispatch_id], |row| Ok((row.get::<_, i64>(0)?, row.get(1)?)))
            .optional()?;
        let Some((event, agent)) = found else { return Ok(()) };
        let counter = self.id(Definition::Counter { agent, name: row.counter.clone() })?;
        self.insert("pmc_event", values![event_id: event, pmc_id: counter, value: row.value]).map(drop)
    }

    /// For a row that is stored as a note: also puts what rocpd has a place for into the tables that AMD's tools read.
    fn copy_note_to_tables(&mut self, row: &AnyRow) -> Result<()> {
        match row {
            AnyRow::Thread(row) => {
                let thread = self.thread(Some(row.tid))?;
                self.update("info_thread", thread, values![name: row.name.as_str()])
            }
            AnyRow::Device(row) => {
                let (agent, product) = (self.agent(Agent::Gpu(row.device))?, row.name.as_str());
                let name = row.architecture.as_deref().unwrap_or(product);
                let properties = json!({
                    "cu_count": row.compute_units, "simd_count": row.simds, "max_waves_per_simd": row.waves_per_simd,
                    "wave_front_size": row.wave_size, "cpu_cores_count": 0,
                });
                self.update(
                    "info_agent",
                    agent,
                    values![name: name, product_name: product, user_name: product, extdata: properties.to_string()],
                )
            }
            AnyRow::Process(row) => {
                let properties = json!({"cpu_cores_count": row.cpu_cores, "simd_count": 0, "max_waves_per_simd": 0});
                let host = self.agent(Agent::Host)?;
                self.update("info_agent", host, values![extdata: properties.to_string()])?;
                let (start_ns, end_ns) = (row.start_ns, end_time(row.start_ns, row.duration_ns));
                self.update(
                    "info_process",
                    self.process.pid,
                    values![init: start_ns, start: start_ns, fini: end_ns, end: end_ns, command: row.name.as_str()],
                )
            }
            AnyRow::Counter(row) => self.counter(row),
            _ => Ok(()),
        }
    }

    fn kernel(&mut self, row: &Kernel, mut extdata: Value) -> Result<i64> {
        let symbol = self.id(Definition::Symbol { pid: self.process.pid, symbol: KernelSymbol::of(row) })?;
        let (queue, stream) = self.queue_and_stream(row.queue, row.stream, &mut extdata)?;
        let (thread, agent) = (self.thread(row.tid)?, self.agent(Agent::gpu(row.device))?);
        let range = self.string(row.marker.clone().unwrap_or_default())?;
        let event = self.event("KERNEL_DISPATCH", row.correlation_id, "{}")?;
        self.insert_for_process(
            "kernel_dispatch",
            values![
                tid: thread, agent_id: agent, kernel_id: symbol, dispatch_id: or_zero(row.dispatch_id),
                queue_id: queue, stream_id: stream, start: row.start_ns, end: end_time(row.start_ns, row.duration_ns),
                private_segment_size: or_zero(row.scratch_bytes), group_segment_size: or_zero(row.shared_bytes),
                workgroup_size_x: or_zero(row.block_x), workgroup_size_y: or_zero(row.block_y),
                workgroup_size_z: or_zero(row.block_z), grid_size_x: or_zero(row.grid_threads_x),
                grid_size_y: or_zero(row.grid_threads_y), grid_size_z: or_zero(row.grid_threads_z),
                region_name_id: range, event_id: event, extdata: extdata.to_string(),
            ],
        )
    }

    fn copy(&mut self, row: &Transfer, mut extdata: Value) -> Result<i64> {
        let (operation, source, target) = copy_operation_and_agents(row);
        let (queue, stream) = self.queue_and_stream(row.queue, row.stream, &mut extdata)?;
        let (thread, name) = (self.thread(row.tid)?, self.string(operation)?);
        let range = self.string(row.marker.clone().unwrap_or_default())?;
        let (source, target) = (self.agent(source)?, self.agent(target)?);
        let event = self.event("MEMORY_COPY", row.correlation_id, "{}")?;
        self.insert_for_process(
            "memory_copy",
            values![
                tid: thread, start: row.start_ns, end: end_time(row.start_ns, row.duration_ns), name_id: name,
                dst_agent_id: target, src_agent_id: source, size: or_zero(row.bytes), queue_id: queue,
                stream_id: stream, region_name_id: range, event_id: event, extdata: extdata.to_string(),
            ],
        )
    }

    fn allocation(&mut self, row: &Allocation, extdata: Value) -> Result<i64> {
        let (thread, agent) = (self.thread(row.tid)?, Agent::of_allocation(row).map(|it| self.agent(it)).transpose()?);
        let event = self.event(allocation_operation(row).0, row.correlation_id, "{}")?;
        let kind = if row.name == "free" { "FREE" } else { "ALLOC" };
        let level = if is_scratch(row) { "SCRATCH" } else { "REAL" };
        self.insert_for_process(
            "memory_allocate",
            values![
                tid: thread, agent_id: agent, type: kind, level: level, start: row.start_ns,
                end: end_time(row.start_ns, row.duration_ns), address: or_zero(row.address), size: or_zero(row.bytes),
                event_id: event, extdata: extdata.to_string(),
            ],
        )
    }

    fn region(
        &self,
        [thread, name, event]: [i64; 3],
        start_ns: i64,
        duration_ns: Option<i64>,
        extdata: Value,
    ) -> Result<i64> {
        self.insert_for_process(
            "region",
            values![
                tid: thread, start: start_ns, end: end_time(start_ns, duration_ns), name_id: name, event_id: event,
                extdata: extdata.to_string(),
            ],
        )
    }

    /// As in rocprofv3's databases, a marker's name is that of the ROCTx function, and its message is in the event.
    fn marker(&mut self, row: &Marker, extdata: Value) -> Result<i64> {
        let (category, operation) = marker_operation(row);
        let (thread, name) = (self.thread(row.tid)?, self.string(operation)?);
        let event = self.event(category, Some(marker_id(row)), &json!({"message": row.name.as_str()}).to_string())?;
        if is_instant(row) && row.duration_ns == Some(0) {
            let track = self.id(Definition::Track { thread, name })?;
            self.insert(
                "sample",
                values![track_id: track, timestamp: row.start_ns, event_id: event, extdata: extdata.to_string()],
            )
        } else {
            self.region([thread, name, event], row.start_ns, row.duration_ns, extdata)
        }
    }

    fn row(&mut self, origin: &Origin, row: &AnyRow) -> Result<()> {
        let (process, is_new) = self.processes.get_or_add(origin);
        self.process = process;
        self.node = self.id(Definition::Host(origin.host.clone()))?;
        if is_new {
            self.insert_for_process(
                "info_process",
                values![id: process.pid, ppid: 0, command: self.program, environment: "{}"],
            )?;
            self.note(&origin_note(process, origin))?;
        }
        let mut extdata = json!({GPUTAP_KEY: extras(process, row, native_columns)});
        if let Some(device) = self.agents.hidden_device(row, false) {
            extdata[GPUTAP_KEY]["device"] = device.into();
        }
        match row {
            AnyRow::Kernel(row) => self.kernel(row, extdata)?,
            AnyRow::Transfer(row) => self.copy(row, extdata)?,
            AnyRow::Allocation(row) => self.allocation(row, extdata)?,
            AnyRow::Marker(row) => self.marker(row, extdata)?,
            AnyRow::ApiCall(row) => {
                let (thread, name) = (self.thread(row.tid)?, self.string(&row.name)?);
                let event = self.event(ApiFamily::record_kind(&row.domain), row.correlation_id, "{}")?;
                self.region([thread, name, event], row.start_ns, row.duration_ns, extdata)?
            }
            _ => {
                self.note(&note(process, row))?;
                return self.copy_note_to_tables(row);
            }
        };
        Ok(())
    }
}

impl Writer for RocpdWriter {
    fn write(&mut self, batch: &Batch) -> Result<u64> {
        self.connection.execute_batch("BEGIN")?;
        AnyRow::of(batch).try_for_each(|(origin, row)| self.row(&origin, &row))?;
        self.connection.execute_batch("COMMIT")?;
        Ok(batch.count())
    }

    /// Leaves a single file without a log, so that it opens in a read-only folder too.
    fn finish(self: Box<Self>) -> Result<()> {
        // This fails while a reader holds the log. The database is complete either way.
        let _ = self.connection.execute_batch("PRAGMA journal_mode = DELETE");
        Ok(self.connection.close().map_err(|(_, error)| error)?)
    }
}
