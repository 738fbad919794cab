//! Writes a CSV set, in the layout of the rocprofv3 releases that have stream ids. Each file is made for its first row.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::PathBuf;

use anyhow::Result;
use gputap_tables::{AnyRow, Batch, Counter, Kernel, Marker};
use serde_json::Value;

use super::{EXTRAS, NOTES_SUFFIX, ROCPD_COUNTERS, ROCPD_REGIONS, beside, native_columns};
use crate::common::allocations::{allocation_key, is_scratch};
use crate::common::api_calls::ApiFamily;
use crate::common::spreadsheet::escape_formula;
use crate::rocprof::agents::{Agent, Agents, Description};
use crate::rocprof::records::{
    KernelSymbol, STALL_PREFIX, allocation_operation, copy_operation_and_agents, end_time, marker_id, marker_operation,
};
use crate::rocprof::stats::Statistics;
use crate::writing::counters::CounterJoin;
use crate::writing::extras::{extras, note, origin_note};
use crate::writing::ids::{FileProcess, FileProcesses, Interner};
use crate::writing::{Layout, Output, Writer};

const AGENT_COLUMNS: &[&str] = &[
    "Node_Id",
    "Logical_Node_Id",
    "Agent_Type",
    "Cpu_Cores_Count",
    "Simd_Count",
    "Cpu_Core_Id_Base",
    "Simd_Id_Base",
    "Max_Waves_Per_Simd",
    "Lds_Size_In_Kb",
    "Gds_Size_In_Kb",
    "Num_Gws",
    "Wave_Front_Size",
    "Num_Xcc",
    "Cu_Count",
    "Array_Count",
    "Num_Shader_Banks",
    "Simd_Arrays_Per_Engine",
    "Cu_Per_Simd_Array",
    "Simd_Per_Cu",
    "Max_Slots_Scratch_Cu",
    "Gfx_Target_Version",
    "Vendor_Id",
    "Device_Id",
    "Location_Id",
    "Domain",
    "Drm_Render_Minor",
    "Num_Sdma_Engines",
    "Num_Sdma_Xgmi_Engines",
    "Num_Sdma_Queues_Per_Engine",
    "Num_Cp_Queues",
    "Max_Engine_Clk_Ccompute",
    "Max_Engine_Clk_Fcompute",
    "Sdma_Fw_Version",
    "Fw_Version",
    "Capability",
    "Cu_Per_Engine",
    "Max_Waves_Per_Cu",
    "Family_Id",
    "Workgroup_Max_Size",
    "Grid_Max_Size",
    "Local_Mem_Size",
    "Hive_Id",
    "Gpu_Id",
    "Workgroup_Max_Dim_X",
    "Workgroup_Max_Dim_Y",
    "Workgroup_Max_Dim_Z",
    "Grid_Max_Dim_X",
    "Grid_Max_Dim_Y",
    "Grid_Max_Dim_Z",
    "Name",
    "Vendor_Name",
    "Product_Name",
    "Model_Name",
];

/// The columns of a row, each with its formatted value. rocprofv3 quotes all text and no number.
type Fields = Vec<(&'static str, String)>;

fn quoted(quoted: &str) -> String {
    format!("\"{}\"", escape_formula(quoted).replace('"', "\"\""))
}

/// rocprofv3's scripts expect a number in every numeric field, so an unknown number is written as 0.
fn number(number: Option<impl Into<i64>>) -> String {
    number.map_or(0, Into::into).to_string()
}

fn times(start_ns: i64, duration_ns: Option<i64>) -> Fields {
    vec![("Start_Timestamp", start_ns.to_string()), ("End_Timestamp", end_time(start_ns, duration_ns).to_string())]
}

fn resources(kernel: &Kernel) -> Fields {
    vec![
        ("LDS_Block_Size", number(kernel.shared_bytes)),
        ("Scratch_Size", number(kernel.scratch_bytes)),
        ("VGPR_Count", number(kernel.registers)),
        ("Accum_VGPR_Count", number(kernel.accum_registers)),
        ("SGPR_Count", number(kernel.scalar_registers)),
    ]
}

struct CsvWriter {
    main: PathBuf,
    layout: Layout,
    files: BTreeMap<String, BufWriter<File>>,
    processes: FileProcesses,
    symbols: Interner<KernelSymbol>,
    agents: Agents,
    statistics: Option<Statistics>,
    join: CounterJoin,
}

pub(crate) fn writer(output: Output) -> Result<Box<dyn Writer>> {
    let (files, processes, symbols, agents, join) = Default::default();
    let statistics = output.layout.stats.then(Statistics::default);
    Ok(Box::new(CsvWriter {
        main: output.path,
        layout: output.layout,
        files,
        processes,
        symbols,
        agents,
        statistics,
        join,
    }))
}

impl CsvWriter {
    /// Returns the file with this ending, and whether it is new.
    fn file(&mut self, ending: &str) -> Result<(&mut BufWriter<File>, bool)> {
        Ok(match self.files.entry(ending.to_owned()) {
            Entry::Occupied(open) => (open.into_mut(), false),
            Entry::Vacant(vacant) => {
                (vacant.insert(BufWriter::with_capacity(1 << 16, File::create(beside(&self.main, ending))?)), true)
            }
        })
    }

    fn line(&mut self, name: &str, fields: Fields) -> Result<()> {
        let (file, is_new) = self.file(&format!("{name}.csv"))?;
        let (columns, values): (Vec<_>, Vec<_>) = fields.into_iter().unzip();
        if is_new {
            writeln!(file, "\"{}\"", columns.join("\",\""))?;
        }
        Ok(writeln!(file, "{}", values.join(","))?)
    }

    fn note(&mut self, note: &Value) -> Result<()> {
        Ok(writeln!(self.file(&NOTES_SUFFIX[1..])?.0, "{note}")?)
    }

    /// Writes a line into one of the files that only `rocpd convert` has. They repeat other files, and have no extras.
    fn repeat_for_rocpd(&mut self, name: &str, fields: &Fields) -> Result<()> {
        if self.layout.has_rocpd_files { self.line(name, fields[..fields.len() - 1].to_vec()) } else { Ok(()) }
    }

    fn own_field(&mut self, process: FileProcess, row: &AnyRow) -> (&'static str, String) {
        let mut extras = extras(process, row, native_columns);
        let device = self.agents.hidden_device(row, self.layout.agents_by_type);
        extras.extend(device.map(|device| ("device".to_owned(), device.into())));
        (EXTRAS, quoted(&Value::from(extras).to_string()))
    }

    fn agent(&mut self, agent: Agent) -> String {
        match self.agents.numbers(agent) {
            numbers if self.layout.agents_by_type => format!("\"{} {}\"", agent.type_name(), numbers.of_type),
            numbers => format!("\"Agent {}\"", numbers.node),
        }
    }

    fn kernel_id(&mut self, kernel: &Kernel) -> String {
        self.symbols.intern(&KernelSymbol::without_range(kernel).0, 2 * kernel.name.len()).0.to_string()
    }

    fn counter_fields(&mut self, process: FileProcess, kernel: &Kernel, row: Counter) -> Fields {
        let product = |sizes: [Option<i64>; 3]| number(sizes.into_iter().flatten().reduce(i64::saturating_mul));
        let mut fields = vec![
            ("Correlation_Id", number(row.correlation_id)),
            ("Dispatch_Id", row.dispatch_id.to_string()),
            ("Agent_Id", self.agent(Agent::gpu(row.device))),
            ("Queue_Id", number(kernel.queue)),
            ("Process_Id", process.pid.to_string()),
            ("Thread_Id", number(kernel.tid)),
            ("Grid_Size", product([kernel.grid_threads_x, kernel.grid_threads_y, kernel.grid_threads_z])),
            ("Kernel_Id", self.kernel_id(kernel)),
            ("Kernel_Name", quoted(&row.name)),
            ("Workgroup_Size", product([kernel.block_x, kernel.block_y, kernel.block_z].map(|it| it.map(i64::from)))),
        ];
        fields.extend(resources(kernel));
        fields.extend([("Counter_Name", quoted(&row.counter)), ("Counter_Value", format!("{:?}", row.value))]);
        fields.extend(times(row.start_ns.unwrap_or(0), row.duration_ns));
        fields.push(self.own_field(process, &row.into()));
        fields
    }

    fn joined_counters(&mut self, has_ended: bool) -> Result<()> {
        while let Some((process, kernel, rows)) = self.join.next(has_ended) {
            for row in rows {
                let fields = self.counter_fields(process, &kernel, row);
                self.repeat_for_rocpd(ROCPD_COUNTERS, &fields)?;
                self.line("counter_collection", fields)?;
            }
        }
        Ok(())
    }

    /// The name of the row's file, and its fields.
    fn fields(&mut self, process: FileProcess, row: &AnyRow) -> Option<(String, Fields)> {
        let region = |domain: &str, name: &str, tid: Option<i64>, correlation_id: Option<i64>| {
            vec![
                ("Domain", quoted(domain)),
                ("Function", quoted(name)),
                ("Process_Id", process.pid.to_string()),
                ("Thread_Id", number(tid)),
                ("Correlation_Id", number(correlation_id)),
            ]
        };
        let (name, parts) = match row {
            AnyRow::Kernel(row) => {
                let identity = vec![
                    ("Kind", quoted("KERNEL_DISPATCH")),
                    ("Agent_Id", self.agent(Agent::gpu(row.device))),
                    ("Queue_Id", number(row.queue)),
                    ("Stream_Id", number(row.stream)),
                    ("Thread_Id", number(row.tid)),
                    ("Dispatch_Id", number(row.dispatch_id)),
                    ("Kernel_Id", self.kernel_id(row)),
                    ("Kernel_Name", quoted(&row.name)),
                    ("Correlation_Id", number(row.correlation_id)),
                ];
                let shape = vec![
                    ("Workgroup_Size_X", number(row.block_x)),
                    ("Workgroup_Size_Y", number(row.block_y)),
                    ("Workgroup_Size_Z", number(row.block_z)),
                    ("Grid_Size_X", number(row.grid_threads_x)),
                    ("Grid_Size_Y", number(row.grid_threads_y)),
                    ("Grid_Size_Z", number(row.grid_threads_z)),
                ];
                ("kernel_trace".to_owned(), vec![identity, times(row.start_ns, row.duration_ns), resources(row), shape])
            }
            AnyRow::Transfer(row) => {
                let (operation, source, target) = copy_operation_and_agents(row);
                let identity = vec![
                    ("Kind", quoted("MEMORY_COPY")),
                    ("Direction", quoted(operation)),
                    ("Stream_Id", number(row.stream)),
                    ("Source_Agent_Id", self.agent(source)),
                    ("Destination_Agent_Id", self.agent(target)),
                    ("Correlation_Id", number(row.correlation_id)),
                ];
                ("memory_copy_trace".to_owned(), vec![identity, times(row.start_ns, row.duration_ns)])
            }
            AnyRow::Allocation(row) => {
                let (kind, operation) = allocation_operation(row);
                let mut identity = vec![
                    ("Kind", quoted(kind)),
                    ("Operation", quoted(operation)),
                    ("Agent_Id", Agent::of_allocation(row).map_or_else(|| quoted(""), |agent| self.agent(agent))),
                    ("Allocation_Size", number(row.bytes)),
                    ("Address", quoted(&format!("{:#018x}", row.address.unwrap_or(0)))),
                    ("Correlation_Id", number(row.correlation_id)),
                ];
                identity.extend(is_scratch(row).then(|| ("Thread_Id", number(row.tid))));
                (format!("{}_trace", allocation_key(row)), vec![identity, times(row.start_ns, row.duration_ns)])
            }
            AnyRow::ApiCall(row) => {
                let identity = region(ApiFamily::record_kind(&row.domain), &row.name, row.tid, row.correlation_id);
                (
                    format!("{}_trace", ApiFamily::of(&row.domain).key),
                    vec![identity, times(row.start_ns, row.duration_ns)],
                )
            }
            AnyRow::Marker(row) => (
                "marker_api_trace".to_owned(),
                vec![
                    region(marker_operation(row).0, &row.name, row.tid, Some(marker_id(row))),
                    times(row.start_ns, row.duration_ns),
                ],
            ),
            AnyRow::PcSample(row) => {
                let source_line = row.file.as_ref().zip(row.line).map(|(file, line)| format!("{file}:{line}"));
                let stall =
                    row.stall_reason.as_ref().map(|reason| format!("{STALL_PREFIX}{}", reason.to_ascii_uppercase()));
                let fields = vec![
                    ("Sample_Timestamp", number(row.start_ns)),
                    ("Exec_Mask", "0".into()),
                    ("Dispatch_Id", number(row.dispatch_id)),
                    ("Instruction", quoted(row.instruction.as_deref().unwrap_or_default())),
                    ("Instruction_Comment", quoted(&source_line.unwrap_or_default())),
                    ("Correlation_Id", "0".into()),
                    ("Wave_Issued_Instruction", number(Some(stall.is_none()))),
                    ("Instruction_Type", quoted("")),
                    ("Stall_Reason", quoted(&stall.unwrap_or_default())),
                    ("Wave_Count", "0".into()),
                ];
                ("pc_sampling_stochastic".to_owned(), vec![fields])
            }
            _ => return None,
        };
        Some((name, parts.into_iter().flatten().chain([self.own_field(process, row)]).collect()))
    }
}

impl Writer for CsvWriter {
    fn write(&mut self, batch: &Batch) -> Result<u64> {
        for (origin, row) in AnyRow::of(batch) {
            let (process, is_new) = self.processes.get_or_add(&origin);
            if is_new {
                self.note(&origin_note(process, &origin))?;
            }
            if let AnyRow::Counter(counter) = row {
                self.join.add_counter(process, counter);
                continue;
            }
            match self.fields(process, &row) {
                Some((name, fields)) => {
                    if matches!(&row, AnyRow::ApiCall(_) | AnyRow::Marker(Marker { duration_ns: Some(1..), .. })) {
                        self.repeat_for_rocpd(ROCPD_REGIONS, &fields)?;
                    }
                    self.line(&name, fields)?;
                }
                None => self.note(&note(process, &row))?,
            }
            if let Some(statistics) = &mut self.statistics {
                statistics.add(&row);
            }
            match row {
                AnyRow::Kernel(kernel) => self.join.add_kernel(process, &kernel),
                _ => self.agents.learn(&row),
            }
        }
        self.joined_counters(false)?;
        self.files.values_mut().try_for_each(Write::flush)?;
        Ok(batch.count())
    }

    fn finish(mut self: Box<Self>) -> Result<()> {
        self.joined_counters(true)?;
        for Description { agent, numbers, gpu, cpu_cores } in self.agents.all() {
            let field = |column| match column {
                "Node_Id" | "Logical_Node_Id" => numbers.node.to_string(),
                "Agent_Type" => quoted(agent.type_name()),
                "Cpu_Cores_Count" => cpu_cores.to_string(),
                "Simd_Count" => number(gpu.simds),
                "Max_Waves_Per_Simd" => number(gpu.waves_per_simd),
                "Wave_Front_Size" => number(gpu.wave_size),
                "Cu_Count" => number(gpu.compute_units),
                "Name" => quoted(gpu.architecture.as_deref().unwrap_or_default()),
                "Product_Name" => quoted(&gpu.name),
                "Vendor_Name" | "Model_Name" => quoted(""),
                _ => "0".to_owned(),
            };
            self.line("agent_info", AGENT_COLUMNS.iter().copied().map(|column| (column, field(column))).collect())?;
        }
        for (domain, lines) in self.statistics.take().unwrap_or_default().csv_tables() {
            for mut line in lines {
                line[0] = quoted(&line[0]);
                self.line(&format!("{domain}_stats"), Statistics::CSV_HEADER.into_iter().zip(line).collect())?;
            }
        }
        Ok(self.files.values_mut().try_for_each(Write::flush)?)
    }
}
