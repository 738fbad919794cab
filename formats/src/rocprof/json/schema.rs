//! The objects in rocprofv3's JSON, with the fields that gputap reads.

use serde::Deserialize;
use serde_json::Value;

use crate::common::extras::JsonObject;

macro_rules! records {
    ($($name:ident { $($field:ident: $type:ty,)* })*) => {$(
        #[derive(Default, Deserialize)]
        #[serde(default)]
        pub(super) struct $name { $(pub(super) $field: $type,)* }
    )*};
}

records! {
    Handle { handle: u64, }
    Correlation { internal: u64, external: u64, }
    Dimensions { x: Option<i64>, y: Option<i64>, z: Option<i64>, }
    Dispatch {
        agent_id: Handle, queue_id: Option<Handle>, kernel_id: u64, dispatch_id: Option<i64>,
        private_segment_size: Option<i64>,
        group_segment_size: Option<i64>, workgroup_size: Dimensions, grid_size: Dimensions,
    }
    Record {
        kind: usize, operation: usize, thread_id: Option<i64>, correlation_id: Correlation,
        start_timestamp: Option<i64>,
        end_timestamp: i64, stream_id: Option<Handle>, dispatch_info: Dispatch, src_agent_id: Handle,
        dst_agent_id: Handle,
        agent_id: Handle, bytes: Option<i64>, allocation_size: Option<i64>, address: Value, gputap: Option<JsonObject>,
    }
    CounterValue { counter_id: Handle, value: f64, }
    DispatchCounters { dispatch_data: Record, records: Vec<CounterValue>, }
    Pc { code_object_id: u64, code_object_offset: u64, }
    Snapshot { stall_reason: String, }
    SampleRecord { pc: Pc, timestamp: i64, dispatch_id: i64, wave_issued: Option<u8>, snapshot: Snapshot, }
    Sample { record: SampleRecord, inst_index: i64, }
    SymbolRecord {
        kernel_id: u64, kernel_name: String, formatted_kernel_name: String, arch_vgpr_count: Option<i32>,
        accum_vgpr_count: Option<i32>, sgpr_count: Option<i32>,
    }
    Agent {
        id: Handle, r#type: u32, logical_node_id: i32, name: String, product_name: String, cu_count: Option<i32>,
        simd_count: Option<i32>, max_waves_per_simd: Option<i32>, wave_front_size: Option<i32>, cpu_cores_count: i32,
    }
    CounterName { id: Handle, name: String, }
    Entry { key: u64, value: String, }
    Node { hostname: String, }
    Metadata { node: Node, pid: i64, command: Vec<String>, }
}
