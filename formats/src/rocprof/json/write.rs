//! Writes each array to a temporary file, its spool, beside the output, and joins the spools at the end.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fs::File;
use std::io::{BufWriter, Seek, Write};
use std::path::PathBuf;

use anyhow::Result;
use gputap_core::stages::truncated;
use gputap_tables::{AnyRow, Batch, Counter, Kernel, Origin, Text};
use serde_json::{Value, json};

use super::{GPUTAP_KEY, ROOT, native_columns};
use crate::common::allocations::allocation_key;
use crate::common::api_calls::{API_FAMILIES, ApiFamily};
use crate::rocprof::agents::{Agent, Agents, Description};
use crate::rocprof::records::{
    KernelSymbol, allocation_operation, copy_operation_and_agents, end_time, marker_id, marker_operation,
};
use crate::rocprof::stats::Statistics;
use crate::writing::counters::CounterJoin;
use crate::writing::extras::{extras, note, origin_note};
use crate::writing::ids::{FileProcess, FileProcesses, Interner};
use crate::writing::{Output, Writer};

/// The kinds of record, at the numbers that rocprofiler-sdk 1.0 gives them. Only gputap has the last kind.
const RECORD_KINDS: &[&str] = &[
    "NONE",
    "HSA_CORE_API",
    "HSA_AMD_EXT_API",
    "HSA_IMAGE_EXT_API",
    "HSA_FINALIZE_EXT_API",
    "HIP_RUNTIME_API",
    "HIP_COMPILER_API",
    "MARKER_CORE_API",
    "MARKER_CONTROL_API",
    "MARKER_NAME_API",
    "MEMORY_COPY",
    "KERNEL_DISPATCH",
    "SCRATCH_MEMORY",
    "CORRELATION_ID_RETIREMENT",
    "RCCL_API",
    "OMPT",
    "MEMORY_ALLOCATION",
    "RUNTIME_INITIALIZATION",
    "ROCDECODE_API",
    "ROCJPEG_API",
    "HIP_STREAM",
    "HIP_RUNTIME_API_EXT",
    "HIP_COMPILER_API_EXT",
    "ROCDECODE_API_EXT",
    "KFD_EVENT_PAGE_MIGRATE",
    "KFD_EVENT_PAGE_FAULT",
    "KFD_EVENT_QUEUE",
    "KFD_EVENT_UNMAP_FROM_GPU",
    "KFD_EVENT_DROPPED_EVENTS",
    "KFD_PAGE_MIGRATE",
    "KFD_PAGE_FAULT",
    "KFD_QUEUE",
    "MARKER_CORE_RANGE_API",
    "HOST_API",
];
/// The operations whose numbers rocprofv3's readers know without the strings.
const NUMBERED_OPERATIONS: [(&str, &[&str]); 4] = [
    ("MEMORY_COPY", &["NONE", "HOST_TO_HOST", "HOST_TO_DEVICE", "DEVICE_TO_HOST", "DEVICE_TO_DEVICE"]),
    ("KERNEL_DISPATCH", &["NONE", "ENQUEUE", "COMPLETE"]),
    ("SCRATCH_MEMORY", &["NONE", "ALLOC", "FREE", "ASYNC_RECLAIM"]),
    ("MEMORY_ALLOCATION", &["NONE", "ALLOCATE", "VMEM_ALLOCATE", "FREE", "VMEM_FREE"]),
];
const RANGE_NAMES: &str = "range_names";
const MESSAGES: &str = "messages";
const TRACES: &str = "att_filenames";
const COUNTERS: &str = "counter_collection";

struct JsonWriter {
    out: BufWriter<File>,
    folder: PathBuf,
    program: String,
    /// By the array's key. The list of a record kind's operations has the kind as its key.
    spools: BTreeMap<&'static str, BufWriter<File>>,
    processes: FileProcesses,
    first: Option<Origin>,
    span: Option<(i64, i64)>,
    agents: Agents,
    operations: BTreeMap<&'static str, Interner<Text>>,
    symbols: Interner<KernelSymbol>,
    counters: Interner<Text>,
    /// The names that ranges have given to kernels.
    range_names: Interner<Text>,
    join: CounterJoin,
    settings: Value,
    statistics: Option<Statistics>,
}

pub(crate) fn writer(output: Output) -> Result<Box<dyn Writer>> {
    let folder = output
        .path
        .parent()
        .filter(|_| output.path.is_file())
        .map_or_else(std::env::temp_dir, |folder| folder.join("."));
    let (spools, processes, first, span, agents, operations, symbols, counters, range_names) = Default::default();
    let mut writer = JsonWriter {
        out: BufWriter::new(output.file),
        folder,
        program: output.run.tag().to_owned(),
        spools,
        processes,
        first,
        span,
        agents,
        operations,
        symbols,
        counters,
        range_names,
        join: CounterJoin::default(),
        settings: serde_json::from_str(&output.settings).unwrap_or_default(),
        statistics: output.layout.stats.then(Statistics::default),
    };
    for (kind, operations) in NUMBERED_OPERATIONS {
        operations.iter().try_for_each(|operation| writer.operation(kind, &format!("{kind}_{operation}")).map(drop))?;
    }
    Ok(Box::new(writer))
}

fn handle(id: Option<impl Into<i64>>) -> Value {
    json!({"handle": id.map_or(0, Into::into) as u64})
}

fn merged(mut record: Value, more: Value) -> Value {
    if let (Some(record), Value::Object(more)) = (record.as_object_mut(), more) {
        record.extend(more);
    }
    record
}

impl JsonWriter {
    fn append(&mut self, array: &'static str, element: &Value) -> Result<()> {
        let (spool, separator) = match self.spools.entry(array) {
            Entry::Occupied(open) => (open.into_mut(), ",\n"),
            Entry::Vacant(vacant) => {
                (vacant.insert(BufWriter::with_capacity(1 << 16, tempfile::tempfile_in(&self.folder)?)), "")
            }
        };
        spool.write_all(separator.as_bytes())?;
        Ok(serde_json::to_writer(spool, element)?)
    }

    /// An agent's handle is its node plus one, because the handle 0 means no agent.
    fn agent(&mut self, agent: Option<Agent>) -> Value {
        handle(agent.map(|agent| i64::from(self.agents.numbers(agent).node) + 1))
    }

    /// An operation's index among those of its kind.
    fn operation(&mut self, kind: &'static str, operation: &str) -> Result<i64> {
        let (number, is_new) = self.operations.entry(kind).or_default().intern(&operation.into(), operation.len());
        if is_new {
            self.append(kind, &operation.into())?;
        }
        Ok(number - 1)
    }

    /// The fields that all records have.
    fn record(
        &mut self,
        (kind, operation): (&'static str, &str),
        times: (i64, Option<i64>),
        tid: Option<i64>,
        correlation_id: Option<i64>,
    ) -> Result<Value> {
        let operation = self.operation(kind, operation)?;
        let (start_ns, end_ns) = (times.0, end_time(times.0, times.1));
        self.span = Some(self.span.map_or((start_ns, end_ns), |span| (span.0.min(start_ns), span.1.max(end_ns))));
        Ok(json!({
            "size": 128, "kind": RECORD_KINDS.iter().copied().position(|known| known == kind), "operation": operation,
            "thread_id": tid.unwrap_or(0),
            "correlation_id": {"internal": correlation_id.unwrap_or(0) as u64, "external": 0},
            "start_timestamp": start_ns, "end_timestamp": end_ns,
        }))
    }

    fn define_symbol(&mut self, id: i64, symbol: &KernelSymbol) -> Result<()> {
        let name = symbol.name.as_str();
        let definition = json!({
            "size": 88, "kernel_id": id, "code_object_id": 0, "kernel_name": symbol.descriptor_name(),
            "formatted_kernel_name": name, "demangled_kernel_name": name, "truncated_kernel_name": truncated(name),
            "arch_vgpr_count": symbol.registers.unwrap_or(0), "accum_vgpr_count": symbol.accum_registers.unwrap_or(0),
            "sgpr_count": symbol.scalar_registers.unwrap_or(0), "group_segment_size": 0, "private_segment_size": 0,
        });
        self.append("kernel_symbols", &definition)
    }

    fn dispatch(&mut self, row: &Kernel) -> Result<Value> {
        let (symbol, range_name) = KernelSymbol::without_range(row);
        let (id, is_new) = self.symbols.intern(&symbol, 2 * row.name.len());
        if is_new {
            // Tools use a symbol's id as its index in the array, and ids count from 1.
            if id == 1 {
                self.define_symbol(0, &KernelSymbol { name: Text::new(), mangled_name: None, ..symbol.clone() })?;
            }
            self.define_symbol(id, &symbol)?;
        }
        let extent = |sizes: [Option<i64>; 3]| {
            let [x, y, z] = sizes.map(Option::unwrap_or_default);
            json!({"x": x, "y": y, "z": z})
        };
        let info = json!({
            "size": 72, "agent_id": self.agent(Some(Agent::gpu(row.device))), "queue_id": handle(row.queue), "kernel_id": id,
            "dispatch_id": row.dispatch_id.unwrap_or(0),
            "private_segment_size": row.scratch_bytes.unwrap_or(0), "group_segment_size": row.shared_bytes.unwrap_or(0),
            "workgroup_size": extent([row.block_x, row.block_y, row.block_z].map(|threads| threads.map(i64::from))),
            "grid_size": extent([row.grid_threads_x, row.grid_threads_y, row.grid_threads_z]),
        });
        let mut record = self.record(
            ("KERNEL_DISPATCH", "KERNEL_DISPATCH_COMPLETE"),
            (row.start_ns, row.duration_ns),
            row.tid,
            row.correlation_id,
        )?;
        if let Some(name) = range_name {
            let (id, is_new) = self.range_names.intern(name, name.len());
            if is_new {
                self.append(RANGE_NAMES, &json!({"key": id, "value": name.as_str()}))?;
            }
            record["correlation_id"]["external"] = id.into();
        }
        Ok(merged(record, json!({"dispatch_info": info, "stream_id": handle(row.stream)})))
    }

    /// Writes one dispatch's counters for rocprofv3's readers. gputap's reader takes them from the notes.
    fn counters(&mut self, kernel: &Kernel, rows: &[Counter]) -> Result<()> {
        let mut records = Vec::new();
        for row in rows {
            let (id, is_new) = self.counters.intern(&row.counter, row.counter.len());
            if is_new {
                let counter = json!({
                    "id": handle(Some(id)), "name": row.counter.as_str(), "is_constant": 0, "is_derived": 0,
                    "description": "", "block": "", "expression": "",
                });
                self.append("counters", &counter)?;
            }
            records.push(json!({"counter_id": handle(Some(id)), "value": row.value}));
        }
        let (dispatch, thread_id) = (self.dispatch(kernel)?, kernel.tid.unwrap_or(0));
        self.append(COUNTERS, &json!({"thread_id": thread_id, "dispatch_data": dispatch, "records": records, "stream_id": handle(kernel.stream)}))
    }

    fn joined_counters(&mut self, has_ended: bool) -> Result<()> {
        while let Some((_, kernel, rows)) = self.join.next(has_ended) {
            self.counters(&kernel, &rows)?;
        }
        Ok(())
    }

    fn row(&mut self, process: FileProcess, row: &AnyRow) -> Result<()> {
        let (array, mut record) = match row {
            AnyRow::Kernel(row) => ("kernel_dispatch", self.dispatch(row)?),
            AnyRow::Transfer(row) => {
                let (operation, source, target) = copy_operation_and_agents(row);
                let own = json!({"src_agent_id": self.agent(Some(source)), "dst_agent_id": self.agent(Some(target)),
                    "bytes": row.bytes.unwrap_or(0), "stream_id": handle(row.stream)});
                let times = (row.start_ns, row.duration_ns);
                (
                    "memory_copy",
                    merged(self.record(("MEMORY_COPY", operation), times, row.tid, row.correlation_id)?, own),
                )
            }
            AnyRow::Allocation(row) => {
                let address = format!("{:#018x}", row.address.unwrap_or(0));
                let own = json!({"agent_id": self.agent(Agent::of_allocation(row)), "address": address,
                    "allocation_size": row.bytes.unwrap_or(0)});
                let times = (row.start_ns, row.duration_ns);
                (
                    allocation_key(row),
                    merged(self.record(allocation_operation(row), times, row.tid, row.correlation_id)?, own),
                )
            }
            AnyRow::ApiCall(row) => (
                ApiFamily::of(&row.domain).key,
                self.record(
                    (ApiFamily::record_kind(&row.domain), &row.name),
                    (row.start_ns, row.duration_ns),
                    row.tid,
                    row.correlation_id,
                )?,
            ),
            AnyRow::Marker(row) => {
                let (id, times) = (marker_id(row), (row.start_ns, row.duration_ns));
                self.append(MESSAGES, &json!({"key": id, "value": row.name.as_str()}))?;
                ("marker_api", self.record(marker_operation(row), times, row.tid, Some(id))?)
            }
            _ => {
                if let AnyRow::ThreadTrace(trace) = row {
                    self.append(TRACES, &trace.name.as_str().into())?;
                }
                self.agents.learn(row);
                return self.append(GPUTAP_KEY, &note(process, row));
            }
        };
        record[GPUTAP_KEY] = extras(process, row, native_columns).into();
        if let Some(device) = self.agents.hidden_device(row, false) {
            record[GPUTAP_KEY]["device"] = device.into();
        }
        if let AnyRow::Kernel(kernel) = row
            && record["correlation_id"]["external"] != 0
        {
            record[GPUTAP_KEY]["name"] = kernel.name.as_str().into();
        }
        self.statistics.iter_mut().for_each(|statistics| statistics.add(row));
        self.append(array, &record)
    }

    /// Writes `before`, and then a spool as an array.
    fn array(&mut self, before: &str, array: &str) -> Result<()> {
        write!(self.out, "{before}[")?;
        if let Some(spool) = self.spools.remove(array) {
            let mut spool = spool.into_inner()?;
            spool.rewind()?;
            std::io::copy(&mut spool, &mut self.out)?;
        }
        Ok(write!(self.out, "]")?)
    }
}

impl Writer for JsonWriter {
    fn write(&mut self, batch: &Batch) -> Result<u64> {
        for (origin, row) in AnyRow::of(batch) {
            let (process, is_new) = self.processes.get_or_add(&origin);
            if is_new {
                self.append(GPUTAP_KEY, &origin_note(process, &origin))?;
                self.first.get_or_insert(origin);
            }
            self.row(process, &row)?;
            match row {
                AnyRow::Kernel(kernel) => self.join.add_kernel(process, &kernel),
                AnyRow::Counter(counter) => self.join.add_counter(process, counter),
                _ => {}
            }
        }
        self.joined_counters(false)?;
        Ok(batch.count())
    }

    fn finish(mut self: Box<Self>) -> Result<()> {
        self.joined_counters(true)?;
        let (first, (init_time, fini_time)) = (self.first.take().unwrap_or_default(), self.span.unwrap_or_default());
        let metadata = json!({"node": {"hostname": first.host.as_str()}, "pid": first.pid, "init_time": init_time,
            "fini_time": fini_time, "command": [self.program], "config": self.settings});
        let agent = |Description { agent, numbers, gpu, cpu_cores }| {
            let (kind, gpu_index) = if agent == Agent::Host { (1, -1) } else { (2, numbers.of_type) };
            json!({
                "size": 312, "id": handle(Some(i64::from(numbers.node) + 1)), "type": kind, "node_id": numbers.node,
                "logical_node_id": numbers.node, "logical_node_type_id": numbers.of_type, "gpu_index": gpu_index,
                "name": gpu.architecture.as_deref().unwrap_or_default(), "product_name": gpu.name.as_str(),
                "cpu_cores_count": cpu_cores, "cu_count": gpu.compute_units.unwrap_or(0),
                "simd_count": gpu.simds.unwrap_or(0), "max_waves_per_simd": gpu.waves_per_simd.unwrap_or(0),
                "wave_front_size": gpu.wave_size.unwrap_or(0),
            })
        };
        let agents: Value = self.agents.all().into_iter().map(agent).collect();
        self.array(&format!(r#"{{"{ROOT}":[{{"metadata":{metadata},"agents":{agents},"counters":"#), "counters")?;
        let empty = r#""callback_records":[],"pc_sample_instructions":[],"pc_sample_comments":[]"#;
        self.array(&format!(",\n\"strings\":{{{empty},\"correlation_id\":{{\"external\":"), RANGE_NAMES)?;
        self.array(&format!("}},\"{TRACES}\":"), TRACES)?;
        self.array(",\"marker_api\":", MESSAGES)?;
        for (index, kind) in RECORD_KINDS.iter().copied().enumerate() {
            let before = if index == 0 { r#","buffer_records":["# } else { "}," };
            self.array(&format!(r#"{before}{{"kind":"{kind}","operations":"#), kind)?;
        }
        let summary = self.statistics.take().unwrap_or_default().json();
        self.array(
            &format!("}}]}},\n\"code_objects\":[],\"host_functions\":[],\"summary\":{summary},\"kernel_symbols\":"),
            "kernel_symbols",
        )?;
        self.array(&format!(",\n\"{GPUTAP_KEY}\":"), GPUTAP_KEY)?;
        self.array(&format!(",\n\"callback_records\":{{\"{COUNTERS}\":"), COUNTERS)?;
        self.array("},\n\"buffer_records\":{\"kernel_dispatch\":", "kernel_dispatch")?;
        let others = [
            "marker_api",
            "memory_copy",
            "memory_allocation",
            "scratch_memory",
            "kfd",
            "pc_sample_host_trap",
            "pc_sample_stochastic",
        ];
        API_FAMILIES
            .iter()
            .map(|family| family.key)
            .chain(others)
            .try_for_each(|array| self.array(&format!(",\n\"{array}\":"), array))?;
        writeln!(self.out, "}}}}]}}")?;
        Ok(self.out.flush()?)
    }
}
