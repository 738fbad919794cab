//! Reads a CSV set. A file is known by its columns, whatever it is called.

use anyhow::{Context, Result, ensure};
use gputap_core::GenerationalCache;
use gputap_tables::{Allocation, AnyRow, Counter, Device, Kernel, PcSample, Transfer};

use super::sheet::{Header, Row, each_row};
use super::{EXTRAS, ROCPD_COUNTERS, ROCPD_REGIONS, native_columns, stem};
use crate::jsonl;
use crate::reading::{InputFile, InputFormat, Progress, Recording};
use crate::rocprof::records::{Region, address, allocation_name, copy_between, duration, sample};

/// In the order of reading. Those that name their process come first, since the others do not.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Sheet {
    Regions,
    Counters,
    Kernels,
    /// From rocprofv3's forerunner, `rocprof`.
    OldKernels,
    Copies,
    Allocations,
    Samples,
    Agents,
    Statistics,
    /// A trace without this column, of which nothing can be read.
    Lacking(&'static str),
}

fn sheet(head: &[u8]) -> Option<(Header, Sheet)> {
    const MARKS: [(Sheet, [&str; 2]); 9] = [
        (Sheet::OldKernels, ["KernelName", "BeginNs"]),
        (Sheet::Counters, ["Counter_Name", "Counter_Value"]),
        (Sheet::Kernels, ["Kernel_Name", "Kind"]),
        (Sheet::Regions, ["Domain", "Function"]),
        (Sheet::Copies, ["Direction", "Destination_Agent_Id"]),
        (Sheet::Allocations, ["Operation", "Agent_Id"]),
        (Sheet::Samples, ["Sample_Timestamp", "Instruction"]),
        (Sheet::Agents, ["Node_Id", "Agent_Type"]),
        (Sheet::Statistics, ["Calls", "TotalDurationNs"]),
    ];
    let is_kernels =
        |header: &Header| (header.has("Kernel_Name") && header.has("Start_Timestamp")).then_some(Sheet::Kernels);
    // A trace that has the first of these needs the second.
    const PAIRS: [[&str; 2]; 7] = [
        ["Kernel_Id", "Kernel_Name"],
        ["Counter_Name", "Counter_Value"],
        ["Counter_Value", "Counter_Name"],
        ["Domain", "Function"],
        ["Function", "Domain"],
        ["Direction", "Destination_Agent_Id"],
        ["Source_Agent_Id", "Direction"],
    ];
    Header::find(head, |header| {
        let lacking =
            PAIRS.iter().find(|pair| header.has("Correlation_Id") && header.has(pair[0]) && !header.has(pair[1]));
        let marked = || MARKS.iter().find(|mark| mark.1.iter().all(|column| header.has(column))).map(|mark| mark.0);
        lacking.map(|pair| Sheet::Lacking(pair[1])).or_else(marked).or_else(|| is_kernels(header))
    })
}

pub(crate) fn recognizes(head: &[u8]) -> bool {
    sheet(head).is_some()
}

fn times(row: &mut Row) -> Result<(i64, Option<i64>)> {
    let (start_ns, end_ns) = (row.time("Start_Timestamp")?, row.time("End_Timestamp")?);
    Ok((start_ns, duration(start_ns, end_ns)))
}

/// What a kernel's row and a counter's both say of the dispatch.
fn kernel(row: &mut Row) -> Result<Kernel> {
    let (start_ns, duration_ns) = times(row)?;
    Ok(Kernel {
        name: row.name("Kernel_Name"),
        start_ns,
        duration_ns,
        dispatch_id: row.integer("Dispatch_Id")?,
        correlation_id: row.integer("Correlation_Id")?,
        device: row.integer("Agent_Id")?,
        stream: row.integer("Stream_Id")?,
        queue: row.integer("Queue_Id")?,
        tid: row.integer("Thread_Id")?,
        grid_threads_x: row.integer("Grid_Size_X")?,
        grid_threads_y: row.integer("Grid_Size_Y")?,
        grid_threads_z: row.integer("Grid_Size_Z")?,
        block_x: row.integer("Workgroup_Size_X")?,
        block_y: row.integer("Workgroup_Size_Y")?,
        block_z: row.integer("Workgroup_Size_Z")?,
        registers: row.integer("VGPR_Count")?,
        accum_registers: row.integer("Accum_VGPR_Count")?,
        scalar_registers: row.integer("SGPR_Count")?,
        shared_bytes: row.integer("LDS_Block_Size")?.or(row.integer("Group_Segment_Size")?),
        scratch_bytes: row.integer("Scratch_Size")?.or(row.integer("Private_Segment_Size")?),
        ..Kernel::default()
    })
}

/// Its grid and its workgroup are totals over all axes.
fn old_kernel(row: &mut Row) -> Result<Kernel> {
    let (start_ns, end_ns) = (row.time("BeginNs")?, row.time("EndNs")?);
    Ok(Kernel {
        name: row.name("KernelName"),
        start_ns,
        duration_ns: duration(start_ns, end_ns),
        dispatch_id: row.integer("Index")?.map(|index: i64| index.saturating_add(1)),
        device: row.integer("gpu-id")?,
        queue: row.integer("queue-id")?,
        tid: row.integer("tid")?,
        grid_threads_x: row.integer("grd")?,
        block_x: row.integer("wgr")?,
        registers: row.integer("arch_vgpr")?,
        accum_registers: row.integer("accum_vgpr")?,
        scalar_registers: row.integer("sgpr")?,
        shared_bytes: row.integer("lds")?,
        scratch_bytes: row.integer("scr")?,
        ..Kernel::default()
    })
}

fn record(sheet: Sheet, row: &mut Row) -> Result<AnyRow> {
    let correlation_id = row.integer("Correlation_Id")?;
    Ok(match sheet {
        Sheet::Regions => {
            let ((start_ns, duration_ns), kind, operation) = (times(row)?, row.text("Domain"), row.text("Function"));
            let (end_ns, tid) =
                (duration_ns.map_or(i64::MIN, |duration_ns| start_ns + duration_ns), row.integer("Thread_Id")?);
            Region { kind: &kind, operation: &operation, message: None, start_ns, end_ns, tid, correlation_id }.row()
        }
        Sheet::Counters => {
            ensure!(row.has("Kernel_Name"), "there is no column Kernel_Name");
            let (start_ns, duration_ns) = row.has("Start_Timestamp").then(|| times(row)).transpose()?.unzip();
            let (name, counter, value) =
                (row.name("Kernel_Name"), row.name("Counter_Name"), row.float("Counter_Value")?);
            let (dispatch_id, device, duration_ns) =
                (row.required("Dispatch_Id")?, row.integer("Agent_Id")?, duration_ns.flatten());
            Counter {
                name,
                start_ns,
                duration_ns,
                dispatch_id,
                counter,
                value,
                correlation_id,
                device,
                ..Counter::default()
            }
            .into()
        }
        Sheet::OldKernels => old_kernel(row)?.into(),
        Sheet::Copies => {
            let copy = copy_between(
                &row.text("Direction"),
                row.integer("Source_Agent_Id")?,
                row.integer("Destination_Agent_Id")?,
            );
            let (start_ns, duration_ns) = times(row)?;
            Transfer { start_ns, duration_ns, correlation_id, stream: row.integer("Stream_Id")?, ..copy }.into()
        }
        Sheet::Allocations => {
            let ((start_ns, duration_ns), operation) = (times(row)?, row.text("Operation"));
            let memory = operation.to_ascii_uppercase().starts_with("SCRATCH").then(|| "scratch".into());
            let (bytes, address, device) =
                (row.integer("Allocation_Size")?, address(&row.text("Address")), row.integer("Agent_Id")?);
            Allocation {
                name: allocation_name(operation.trim()),
                start_ns,
                duration_ns,
                bytes,
                address,
                memory,
                correlation_id,
                device,
                tid: row.integer("Thread_Id")?,
            }
            .into()
        }
        Sheet::Samples => {
            let stall = (row.integer("Wave_Issued_Instruction")? == Some(0_i64)).then(|| row.text("Stall_Reason"));
            let sample = sample(&row.text("Instruction"), &row.text("Instruction_Comment"), stall.as_deref());
            let dispatch_id = row.integer("Dispatch_Id")?.filter(|&id| id != 0);
            PcSample { start_ns: Some(row.time("Sample_Timestamp")?), dispatch_id, ..sample }.into()
        }
        _ => {
            let kind = row.name("Kind");
            ensure!(
                !row.has("Kind") || kind.trim().eq_ignore_ascii_case("KERNEL_DISPATCH"),
                "Kind is `{kind}`, so it is no kernel's row"
            );
            kernel(row)?.into()
        }
    })
}

struct Set {
    /// That of the rows that name none.
    process: Option<usize>,
    /// Whether that has no pid but a guess: the lowest thread's id.
    guesses_pid: bool,
    /// The dispatches that have been made of counter rows, where the set has no kernel trace.
    made: Option<GenerationalCache<(usize, i64), ()>>,
    gpus: Vec<Device>,
    cpu_cores: i32,
    /// Whether records name a GPU by its index among the GPUs, once a kernel has shown that.
    has_agents_by_type: Option<bool>,
}

impl Set {
    fn process(&mut self, pid: Option<i64>, tid: Option<i64>, recording: &mut Recording) -> Result<usize> {
        if let Some(pid) = pid {
            self.guesses_pid = false;
            return recording.process_with_pid(pid).inspect(|&process| _ = self.process.get_or_insert(process));
        }
        let process = *self.process.insert(self.process.map_or_else(|| recording.add_process(0), Ok)?);
        let guess = &mut recording.process_mut(process).pid;
        *guess = tid.filter(|&tid| self.guesses_pid && (*guess == 0 || tid < *guess)).unwrap_or(*guess);
        Ok(process)
    }

    fn row(&mut self, sheet: Sheet, row: &mut Row, recording: &mut Recording) -> Result<()> {
        if sheet == Sheet::Statistics {
            recording.skip("rows of statistics, which gputap computes anew", 1);
        } else if sheet == Sheet::Agents {
            self.cpu_cores = self.cpu_cores.saturating_add(row.integer("Cpu_Cores_Count")?.unwrap_or(0));
            if row.text("Agent_Type").trim().eq_ignore_ascii_case("GPU")
                && !recording.is_written_by_gputap()
                && self.gpus.len() < 1024
            {
                let (name, architecture) = (row.text("Product_Name").into(), Some(row.text("Name").into()));
                self.gpus.push(Device {
                    name,
                    device: row.required("Logical_Node_Id")?,
                    architecture,
                    compute_units: row.integer("Cu_Count")?,
                    simds: row.integer("Simd_Count")?,
                    waves_per_simd: row.integer("Max_Waves_Per_Simd")?,
                    wave_size: row.integer("Wave_Front_Size")?,
                    ..Device::default()
                });
            }
        } else {
            if self.has_agents_by_type.is_none() && [Sheet::Kernels, Sheet::Counters].contains(&sheet) {
                self.has_agents_by_type = Some(row.text("Agent_Id").starts_with("GPU"));
            }
            let pid_column = if sheet == Sheet::OldKernels { "pid" } else { "Process_Id" };
            let (record, pid, tid) = (record(sheet, row)?, row.integer(pid_column)?, row.integer("Thread_Id")?);
            let extras = Some(row.text(EXTRAS)).filter(|extras| !extras.trim().is_empty());
            let extras = extras
                .map(|extras| serde_json::from_str(&extras))
                .transpose()
                .context("the last column, gputap's own, is malformed")?;
            if let (AnyRow::Counter(Counter { start_ns: Some(_), dispatch_id, .. }), None, true) =
                (&record, &extras, self.made.is_some())
            {
                let key = (self.process(pid, tid, recording)?, *dispatch_id);
                if let Some(made) = self.made.as_mut().and_then(|made| made.get(&key).is_none().then_some(made)) {
                    made.insert(key, (), 0);
                    made.is_full().then(|| made.retire().count());
                    recording.add(key.0, kernel(row)?.into())?;
                }
            }
            recording
                .add_record(record, extras.as_ref(), native_columns, |recording| self.process(pid, tid, recording))?;
        }
        Ok(())
    }
}

pub(crate) fn read(files: &[InputFile], progress: &Progress, recording: &mut Recording) -> Result<()> {
    let mut sheets = Vec::new();
    for input in files {
        if input.format == InputFormat::Csv {
            sheets
                .push((input, sheet(&input.head()?).with_context(|| format!("{} has changed", input.path.display()))?));
        } else {
            recording.read_file(input, |recording| jsonl::read(input.stream(progress)?, recording))?;
        }
    }
    // Beside gputap's own files, those for readers of `rocpd convert` only repeat them.
    if sheets.iter().any(|(_, (header, _))| header.has(EXTRAS)) {
        let repeats = |name: &str| [ROCPD_REGIONS, ROCPD_COUNTERS].iter().any(|ending| name.contains(ending));
        sheets.retain(|(input, (header, _))| {
            header.has(EXTRAS) || !repeats(&input.path.file_name().unwrap_or_default().to_string_lossy())
        });
    }
    for (input, (_, sheet)) in &sheets {
        if let Sheet::Lacking(column) = sheet {
            anyhow::bail!("{}: the column {column} is missing", input.path.display());
        }
    }
    sheets.sort_by_key(|(_, (_, sheet))| *sheet);
    let made = sheets.iter().all(|(_, (_, sheet))| *sheet != Sheet::Kernels).then(|| GenerationalCache::new(1 << 20));
    let mut set =
        Set { process: None, guesses_pid: true, made, gpus: Vec::new(), cpu_cores: 0, has_agents_by_type: None };
    for (input, (header, sheet)) in sheets {
        let name = input.path.display().to_string();
        recording.read_file(input, |recording| {
            each_row(input.stream(progress)?, header, &name, |row| set.row(sheet, row, recording))
        })?;
    }
    if set.process.is_none() && set.gpus.is_empty() {
        return Ok(());
    }
    let process = set.process(None, None, recording)?;
    // By default rocprofv3 names its files for the pid.
    let named = stem(&files[0].path.file_name().unwrap_or_default().to_string_lossy())
        .parse()
        .ok()
        .filter(|&pid| set.guesses_pid && pid > 0);
    named.into_iter().for_each(|pid| recording.process_mut(process).pid = pid);
    recording.process_mut(process).cpu_cores = set.cpu_cores;
    if set.has_agents_by_type == Some(true) {
        set.gpus.sort_by_key(|gpu| gpu.device);
        set.gpus.iter_mut().zip(0..).for_each(|(gpu, index)| gpu.device = index);
    }
    set.gpus.into_iter().try_for_each(|gpu| recording.add(process, gpu.into()))
}
