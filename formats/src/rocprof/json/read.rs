//! Reads the file twice: first for the tables of names, and then for the records that refer to them.

use std::io::BufRead;

use super::markers::Markers;
use super::schema::{
    Agent, CounterName, CounterValue, DispatchCounters, Entry, Handle, Metadata, Record, Sample, SymbolRecord,
};
use super::{GPUTAP_KEY, ROOT, native_columns};
use crate::reading::Recording;
use crate::reading::json::JsonWalker;
use crate::reading::{InputFile, Progress};
use crate::rocprof::records::{
    KernelSymbol, Region, address, allocation_name, copy_between, duration, mangled_name, sample,
};
use anyhow::{Context, Result, ensure};
use foldhash::HashMap;
use gputap_tables::{Allocation, AnyRow, Counter, Device, Kernel, PcSample, Text, Transfer};
use serde::Deserialize;

/// The limit on all tables of names together.
const MAX_NAME_BYTES: usize = 256 << 20;
const CPU_AGENT_TYPE: u32 = 1;
const GPU_AGENT_TYPE: u32 = 2;

/// The tables of names that one process's records refer to.
#[derive(Default)]
struct ProcessTables {
    /// The process's index in the file's list of processes.
    index: usize,
    metadata: Metadata,
    agents: Vec<Agent>,
    symbols: HashMap<u64, KernelSymbol>,
    /// Each kind of record, with its operations.
    kinds: Vec<(String, Vec<String>)>,
    counters: HashMap<u64, Text>,
    /// The ranges that `--kernel-rename` names kernels for.
    ranges: HashMap<u64, Text>,
    instructions: Vec<String>,
    comments: Vec<String>,
    is_written_by_gputap: bool,
}

/// Calls `each` for every key of every process, with the process's index.
fn each_process<R: BufRead>(
    json: &mut JsonWalker<R>,
    mut each: impl FnMut(&mut JsonWalker<R>, usize, &str) -> Result<()>,
) -> Result<()> {
    let mut count = 0;
    let mut process = |json: &mut JsonWalker<R>| {
        count += 1;
        json.object(|json, key| each(json, count - 1, key))
    };
    let outcome = json.object(|json, key| match key {
        ROOT if json.peek()? == Some(b'[') => json.array(&mut process),
        ROOT => process(json),
        _ => json.skip(),
    });
    outcome.with_context(|| json.position())
}

/// Reads a table of names. `keep` stores an element and returns its size, which is added to `bytes` and limited.
fn read_table<T: for<'a> Deserialize<'a>>(
    json: &mut JsonWalker<impl BufRead>,
    bytes: &mut usize,
    mut keep: impl FnMut(T) -> usize,
) -> Result<()> {
    json.array(|json| {
        *bytes += 100 + keep(json.read()?);
        ensure!(*bytes < MAX_NAME_BYTES, "its tables of names are larger than 256 MiB");
        Ok(())
    })
}

impl ProcessTables {
    /// Reads the value of one key. A key inside the object `strings` is passed with a dot before it.
    fn read(
        &mut self,
        json: &mut JsonWalker<impl BufRead>,
        key: &str,
        bytes: &mut usize,
        markers: &mut Markers,
    ) -> Result<()> {
        let mut texts =
            |json: &mut _, list: &mut Vec<String>| read_table(json, bytes, |text: String| list.push_mut(text).len());
        match key {
            "metadata" => json.read().map(|metadata| self.metadata = metadata),
            "strings" | ".correlation_id" => {
                json.object(|json, key| self.read(json, &format!(".{key}"), bytes, markers))
            }
            ".pc_sample_instructions" => texts(json, &mut self.instructions),
            ".pc_sample_comments" => texts(json, &mut self.comments),
            ".buffer_records" => json.array(|json| {
                let (mut kind, mut operations) = (String::new(), Vec::new());
                json.object(|json, key| match key {
                    "kind" => json.read().map(|name| kind = name),
                    "operations" => texts(json, &mut operations),
                    _ => json.skip(),
                })?;
                ensure!(self.kinds.len() < 10_000, "it has too many kinds of record");
                self.kinds.push((kind, operations));
                Ok(())
            }),
            ".marker_api" => json.array(|json| {
                let Entry { key, value } = json.read()?;
                markers.add_message(self.index, key, value)
            }),
            ".external" => {
                read_table(json, bytes, |Entry { key, value }| self.ranges.entry(key).or_insert(value.into()).len())
            }
            "agents" => read_table(json, bytes, |agent: Agent| {
                self.agents.push(agent);
                // Agents are searched linearly, so this high estimate keeps them few.
                10_000
            }),
            "counters" => read_table(json, bytes, |CounterName { id, name }| {
                self.counters.entry(id.handle).or_insert(name.into()).len()
            }),
            "kernel_symbols" => read_table(json, bytes, |found: SymbolRecord| {
                let bytes = found.formatted_kernel_name.len() + found.kernel_name.len();
                let symbol = KernelSymbol {
                    name: found.formatted_kernel_name.into(),
                    mangled_name: mangled_name(&found.kernel_name),
                    registers: found.arch_vgpr_count,
                    accum_registers: found.accum_vgpr_count,
                    scalar_registers: found.sgpr_count,
                };
                self.symbols.insert(found.kernel_id, symbol);
                bytes
            }),
            _ => {
                self.is_written_by_gputap |= key == GPUTAP_KEY;
                json.skip()
            }
        }
    }

    fn agent(&self, id: &Handle) -> Option<i32> {
        let is_it = |agent: &&Agent| agent.id.handle == id.handle && agent.r#type != CPU_AGENT_TYPE;
        self.agents.iter().find(is_it).map(|agent| agent.logical_node_id)
    }

    fn kernel(&self, record: &Record, start_ns: i64) -> Result<Kernel> {
        let info = &record.dispatch_info;
        let symbol = self
            .symbols
            .get(&info.kernel_id)
            .with_context(|| format!("no symbol has the kernel id {}", info.kernel_id))?;
        let KernelSymbol { name, mangled_name, registers, accum_registers, scalar_registers } = symbol.clone();
        let block = &info.workgroup_size;
        let [block_x, block_y, block_z] = [block.x, block.y, block.z].map(|threads| threads?.try_into().ok());
        Ok(Kernel {
            name,
            mangled_name,
            start_ns,
            block_x,
            block_y,
            block_z,
            duration_ns: duration(start_ns, record.end_timestamp),
            dispatch_id: info.dispatch_id,
            correlation_id: Some(record.correlation_id.internal as i64),
            device: self.agent(&info.agent_id),
            stream: record.stream_id.as_ref().map(|id| id.handle as i64),
            queue: info.queue_id.as_ref().map(|id| id.handle as i64),
            tid: record.thread_id,
            marker: self.ranges.get(&record.correlation_id.external).cloned(),
            grid_threads_x: info.grid_size.x,
            grid_threads_y: info.grid_size.y,
            grid_threads_z: info.grid_size.z,
            registers,
            accum_registers,
            scalar_registers,
            shared_bytes: info.group_segment_size,
            scratch_bytes: info.private_segment_size,
            ..Kernel::default()
        })
    }

    /// The names of a record's kind and of its operation.
    fn operation(&self, record: &Record) -> Result<(&str, &str)> {
        let kind = self.kinds.get(record.kind);
        kind.and_then(|(kind, operations)| Some((kind.as_str(), operations.get(record.operation)?.as_str())))
            .with_context(|| format!("the strings lack operation {} of kind {}", record.operation, record.kind))
    }

    fn row(&self, array: &str, record: &Record) -> Result<AnyRow> {
        let start_ns = record.start_timestamp.context("a record has no start_timestamp")?;
        let (duration_ns, tid, correlation_id) =
            (duration(start_ns, record.end_timestamp), record.thread_id, Some(record.correlation_id.internal as i64));
        Ok(match array {
            "kernel_dispatch" => self.kernel(record, start_ns)?.into(),
            "memory_copy" => {
                let copy = copy_between(
                    self.operation(record)?.1,
                    self.agent(&record.src_agent_id),
                    self.agent(&record.dst_agent_id),
                );
                let stream = record.stream_id.as_ref().map(|id| id.handle as i64);
                Transfer { start_ns, duration_ns, bytes: record.bytes, correlation_id, stream, tid, ..copy }.into()
            }
            "memory_allocation" | "scratch_memory" => {
                let name = allocation_name(self.operation(record)?.1);
                let memory = (array == "scratch_memory").then(|| "scratch".into());
                let address = record.address.as_str().and_then(address).or(record.address["handle"].as_i64());
                let device = self.agent(&record.agent_id);
                Allocation {
                    name,
                    start_ns,
                    duration_ns,
                    bytes: record.allocation_size,
                    address,
                    memory,
                    correlation_id,
                    device,
                    tid,
                }
                .into()
            }
            _ => {
                let (kind, operation) = self.operation(record)?;
                Region { kind, operation, message: None, start_ns, end_ns: record.end_timestamp, tid, correlation_id }
                    .row()
            }
        })
    }

    /// A row for each counter of a dispatch, summed over the hardware's units.
    fn counters(
        &self,
        DispatchCounters { dispatch_data, records }: DispatchCounters,
    ) -> Result<impl Iterator<Item = AnyRow>> {
        let kernel = self.kernel(&dispatch_data, dispatch_data.start_timestamp.unwrap_or(0))?;
        let mut sums = std::collections::BTreeMap::new();
        for CounterValue { counter_id, value } in records {
            let counter = self.counters.get(&counter_id.handle).context("a counter has no name")?;
            *sums.entry(counter.clone()).or_default() += value;
        }
        let Kernel { name, duration_ns, dispatch_id, correlation_id, device, .. } = kernel;
        let (start_ns, dispatch_id) = (dispatch_data.start_timestamp, dispatch_id.unwrap_or(0));
        let shared = Counter { name, start_ns, duration_ns, dispatch_id, correlation_id, device, ..Counter::default() };
        Ok(sums.into_iter().map(move |(counter, value)| Counter { counter, value, ..shared.clone() }.into()))
    }

    fn sample(&self, Sample { record, inst_index }: Sample) -> AnyRow {
        let [instruction, comment] =
            [&self.instructions, &self.comments].map(|texts| texts.get(inst_index as usize).map_or("", String::as_str));
        let found =
            sample(instruction, comment, (record.wave_issued == Some(0)).then_some(&record.snapshot.stall_reason));
        let offset = (record.pc.code_object_id != 0).then_some(record.pc.code_object_offset as i64);
        let dispatch_id = Some(record.dispatch_id).filter(|&id| id != 0);
        PcSample { start_ns: Some(record.timestamp), offset, dispatch_id, ..found }.into()
    }

    /// Reads one array of records. `process` is `None` if gputap wrote the file, and each record names its process.
    fn records(
        &self,
        json: &mut JsonWalker<impl BufRead>,
        array: &str,
        process: Option<usize>,
        markers: &mut Markers,
        recording: &mut Recording,
    ) -> Result<()> {
        let foreign = |_: &mut Recording| process.context("a record lacks gputap's own part, which the others have");
        json.array(|json| match (array, process) {
            ("counter_collection", Some(process)) => {
                self.counters(json.read()?)?.try_for_each(|row| recording.add(process, row))
            }
            ("pc_sample_host_trap" | "pc_sample_stochastic", Some(process)) => {
                recording.add(process, self.sample(json.read()?))
            }
            ("counter_collection", None) => json.skip(),
            _ if array.ends_with("_api")
                || ["kernel_dispatch", "memory_copy", "memory_allocation", "scratch_memory"].contains(&array) =>
            {
                let record: Record = json.read()?;
                let row = self.row(array, &record)?;
                if !matches!(row, AnyRow::Marker(_)) {
                    return recording.add_record(row, record.gputap.as_ref(), native_columns, foreign);
                }
                let (process, row) = recording.merge_extras(row, record.gputap.as_ref(), native_columns, foreign)?;
                markers.add(self.index, record.correlation_id.internal, process, &row)
            }
            _ => json.skip().map(|()| recording.skip(&format!("`{array}` records"), 1)),
        })
    }

    fn finish(self, process: Option<usize>, recording: &mut Recording) -> Result<()> {
        let Some(process) = process else { return Ok(()) };
        let (Metadata { node, pid, command }, info) = (self.metadata, recording.process_mut(process));
        let program = command.first().and_then(|path| path.rsplit('/').next()).unwrap_or_default();
        (info.pid, info.host, info.program) = (pid, node.hostname.into(), program.into());
        info.cpu_cores = self.agents.iter().map(|agent| agent.cpu_cores_count).fold(0, i32::saturating_add);
        for gpu in self.agents.into_iter().filter(|agent| agent.r#type == GPU_AGENT_TYPE) {
            let row = Device {
                name: gpu.product_name.into(),
                device: gpu.logical_node_id,
                architecture: Some(gpu.name.into()),
                compute_units: gpu.cu_count,
                simds: gpu.simd_count,
                waves_per_simd: gpu.max_waves_per_simd,
                wave_size: gpu.wave_front_size,
                ..Device::default()
            };
            recording.add(process, row.into())?;
        }
        Ok(())
    }
}

pub(crate) fn read(input: &InputFile, progress: &Progress, recording: &mut Recording) -> Result<()> {
    let progress = progress.clone();
    // Each of the two passes is half of the work.
    let progress: Progress = std::sync::Arc::new(move |bytes| progress(bytes / 2));
    let (mut all, mut bytes, mut markers) = (Vec::new(), 0, Markers::default());
    let first = each_process(&mut JsonWalker::new(input.stream(&progress)?), |json, index, key| {
        ensure!(index < 10_000, "it has too many processes");
        all.resize_with(index + 1, ProcessTables::default);
        all[index].index = index;
        all[index].read(json, key, &mut bytes, &mut markers)
    });
    // If the file is only truncated, the second pass reads what is whole, and fails at the same place.
    if let Err(error) = first
        && !error.is::<std::io::Error>()
    {
        return Err(error);
    }

    let processes: Vec<_> = all
        .iter()
        .map(|names| (!names.is_written_by_gputap).then(|| recording.add_process(0)).transpose())
        .collect::<Result<_>>()?;
    let outcome = each_process(&mut JsonWalker::new(input.stream(&progress)?), |json, index, key| {
        let (names, process) = all.get(index).zip(processes.get(index)).context("it has changed")?;
        match key {
            "buffer_records" | "callback_records" => {
                json.object(|json, array| names.records(json, array, *process, &mut markers, recording))
            }
            GPUTAP_KEY => json.array(|json| recording.add_note(&json.read()?)),
            _ => json.skip(),
        }
    });
    markers.finish(recording)?;
    all.into_iter().zip(processes).try_for_each(|(names, process)| names.finish(process, recording)).and(outcome)
}
