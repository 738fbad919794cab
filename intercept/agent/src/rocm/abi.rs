//! What we use of rocprofiler-sdk 1.x's types. Each struct that has a `size` is read only if that covers our fields.

use std::ffi::{c_char, c_void};

/// The one major version whose layouts these are. ROCm 7.0 was the first to have it.
pub(super) const MAJOR: u32 = 1;

crate::abi::mirror! {
    const SUCCESS = 0 as "ROCPROFILER_STATUS_SUCCESS";
    const EXCEEDS_HARDWARE = 38 as "ROCPROFILER_STATUS_ERROR_EXCEEDS_HW_LIMIT";
    const AGENT_VERSION = 1 as "ROCPROFILER_AGENT_INFO_VERSION_0";
    const GPU = 2 as "ROCPROFILER_AGENT_TYPE_GPU";
    const LOSSLESS = 2 as "ROCPROFILER_BUFFER_POLICY_LOSSLESS";
    const ENTER = 1 as "ROCPROFILER_CALLBACK_PHASE_ENTER";
    const EXIT = 2 as "ROCPROFILER_CALLBACK_PHASE_EXIT";

    const HSA_CORE = 1 as "ROCPROFILER_CALLBACK_TRACING_HSA_CORE_API";
    const HSA_AMD = 2 as "ROCPROFILER_CALLBACK_TRACING_HSA_AMD_EXT_API";
    const HSA_IMAGE = 3 as "ROCPROFILER_CALLBACK_TRACING_HSA_IMAGE_EXT_API";
    const HSA_FINALIZE = 4 as "ROCPROFILER_CALLBACK_TRACING_HSA_FINALIZE_EXT_API";
    const HIP = 5 as "ROCPROFILER_CALLBACK_TRACING_HIP_RUNTIME_API";
    const HIP_COMPILER = 6 as "ROCPROFILER_CALLBACK_TRACING_HIP_COMPILER_API";
    const MARKERS = 7 as "ROCPROFILER_CALLBACK_TRACING_MARKER_CORE_API";
    const CONTROL = 8 as "ROCPROFILER_CALLBACK_TRACING_MARKER_CONTROL_API";
    const NAMING = 9 as "ROCPROFILER_CALLBACK_TRACING_MARKER_NAME_API";
    const CODE = 10 as "ROCPROFILER_CALLBACK_TRACING_CODE_OBJECT";
    const RCCL = 14 as "ROCPROFILER_CALLBACK_TRACING_RCCL_API";
    const ROCDECODE = 18 as "ROCPROFILER_CALLBACK_TRACING_ROCDECODE_API";
    const ROCJPEG = 19 as "ROCPROFILER_CALLBACK_TRACING_ROCJPEG_API";
    const STREAMS = 20 as "ROCPROFILER_CALLBACK_TRACING_HIP_STREAM";

    const MARK = 0 as "ROCPROFILER_MARKER_CORE_API_ID_roctxMarkA";
    const PUSH = 1 as "ROCPROFILER_MARKER_CORE_API_ID_roctxRangePushA";
    const POP = 2 as "ROCPROFILER_MARKER_CORE_API_ID_roctxRangePop";
    const START = 3 as "ROCPROFILER_MARKER_CORE_API_ID_roctxRangeStartA";
    const STOP = 4 as "ROCPROFILER_MARKER_CORE_API_ID_roctxRangeStop";
    const GET_THREAD = 5 as "ROCPROFILER_MARKER_CORE_API_ID_roctxGetThreadId";
    const PAUSE = 0 as "ROCPROFILER_MARKER_CONTROL_API_ID_roctxProfilerPause";
    const RESUME = 1 as "ROCPROFILER_MARKER_CONTROL_API_ID_roctxProfilerResume";
    const NAME_THREAD = 0 as "ROCPROFILER_MARKER_NAME_API_ID_roctxNameOsThread";
    const NAME_AGENT = 1 as "ROCPROFILER_MARKER_NAME_API_ID_roctxNameHsaAgent";
    const NAME_DEVICE = 2 as "ROCPROFILER_MARKER_NAME_API_ID_roctxNameHipDevice";
    const NAME_STREAM = 3 as "ROCPROFILER_MARKER_NAME_API_ID_roctxNameHipStream";
    const SET_STREAM = 3 as "ROCPROFILER_HIP_STREAM_SET";
    const OBJECT = 1 as "ROCPROFILER_CODE_OBJECT_LOAD";
    const SYMBOL = 2 as "ROCPROFILER_CODE_OBJECT_DEVICE_KERNEL_SYMBOL_REGISTER";
    const IN_MEMORY = 2 as "ROCPROFILER_CODE_OBJECT_STORAGE_TYPE_MEMORY";
    const STAMP_COPY = 10 as "ROCPROFILER_EXTERNAL_CORRELATION_REQUEST_MEMORY_COPY";
    const STAMP_DISPATCH = 11 as "ROCPROFILER_EXTERNAL_CORRELATION_REQUEST_KERNEL_DISPATCH";

    const TRACING = 1 as "ROCPROFILER_BUFFER_CATEGORY_TRACING";
    const COPIES = 10 as "ROCPROFILER_BUFFER_TRACING_MEMORY_COPY";
    const DISPATCHES = 11 as "ROCPROFILER_BUFFER_TRACING_KERNEL_DISPATCH";
    const SCRATCHES = 12 as "ROCPROFILER_BUFFER_TRACING_SCRATCH_MEMORY";
    const ALLOCATIONS = 16 as "ROCPROFILER_BUFFER_TRACING_MEMORY_ALLOCATION";
    const HOST_TO_HOST = 1 as "ROCPROFILER_MEMORY_COPY_HOST_TO_HOST";
    const HOST_TO_DEVICE = 2 as "ROCPROFILER_MEMORY_COPY_HOST_TO_DEVICE";
    const DEVICE_TO_HOST = 3 as "ROCPROFILER_MEMORY_COPY_DEVICE_TO_HOST";
    const DEVICE_TO_DEVICE = 4 as "ROCPROFILER_MEMORY_COPY_DEVICE_TO_DEVICE";
    const FREE = 3 as "ROCPROFILER_MEMORY_ALLOCATION_FREE";
    const FREE_VIRTUAL = 4 as "ROCPROFILER_MEMORY_ALLOCATION_VMEM_FREE";
    const TAKE_SCRATCH = 1 as "ROCPROFILER_SCRATCH_MEMORY_ALLOC";

    const COUNTER_VERSION = 1 as "ROCPROFILER_COUNTER_INFO_VERSION_0";
    const APPEND_COUNTERS = 2 as "ROCPROFILER_COUNTER_FLAG_APPEND_DEFINITION";

    const SAMPLING = 2 as "ROCPROFILER_BUFFER_CATEGORY_PC_SAMPLING";
    const TRAP_SAMPLE = 2 as "ROCPROFILER_PC_SAMPLING_RECORD_HOST_TRAP_V0_SAMPLE";
    const STOCHASTIC_SAMPLE = 3 as "ROCPROFILER_PC_SAMPLING_RECORD_STOCHASTIC_V0_SAMPLE";
    const STOCHASTIC = 1 as "ROCPROFILER_PC_SAMPLING_METHOD_STOCHASTIC";
    const HOST_TRAP = 2 as "ROCPROFILER_PC_SAMPLING_METHOD_HOST_TRAP";
    const INSTRUCTIONS = 1 as "ROCPROFILER_PC_SAMPLING_UNIT_INSTRUCTIONS";
    const CYCLES = 2 as "ROCPROFILER_PC_SAMPLING_UNIT_CYCLES";
    const TIME = 3 as "ROCPROFILER_PC_SAMPLING_UNIT_TIME";
    const POWERS_OF_TWO = 1 as "ROCPROFILER_PC_SAMPLING_CONFIGURATION_FLAGS_INTERVAL_POW2";
    const LAST_STALL = 9 as "ROCPROFILER_PC_SAMPLING_INSTRUCTION_NOT_ISSUED_REASON_SLEEP_WAIT";

    const TARGET_CU = 0 as "ROCPROFILER_THREAD_TRACE_PARAMETER_TARGET_CU";
    const ENGINE_MASK = 1 as "ROCPROFILER_THREAD_TRACE_PARAMETER_SHADER_ENGINE_MASK";
    const BUFFER_SIZE = 2 as "ROCPROFILER_THREAD_TRACE_PARAMETER_BUFFER_SIZE";
    const SIMD_SELECT = 3 as "ROCPROFILER_THREAD_TRACE_PARAMETER_SIMD_SELECT";
    const COUNTER_PERIOD = 4 as "ROCPROFILER_THREAD_TRACE_PARAMETER_PERFCOUNTERS_CTRL";
    const TRACE_COUNTER = 5 as "ROCPROFILER_THREAD_TRACE_PARAMETER_PERFCOUNTER";
    const SERIALIZE_ALL = 6 as "ROCPROFILER_THREAD_TRACE_PARAMETER_SERIALIZE_ALL";
    const UNCOUNTED_CUS = 7 as "ROCPROFILER_THREAD_TRACE_PARAMETER_PERFCOUNTER_EXCLUDE_MASK";
    const TRACE_IT = 3 as "ROCPROFILER_THREAD_TRACE_CONTROL_START_AND_STOP";

    struct Client as "rocprofiler_client_id_t" {
        size: usize as "size",
        name: *const c_char as "name",
    }
    struct Hooks as "rocprofiler_tool_configure_result_t" {
        size: usize as "size",
        start: Option<unsafe extern "C" fn() -> i32> as "initialize",
        end: Option<unsafe extern "C" fn()> as "finalize",
        data: usize as "tool_data",
    }
    struct Agent as "rocprofiler_agent_v0_t" {
        size: u64 as "size",
        id: u64 as "id",
        kind: u32 as "type",
        _cores: u32,
        simds: u32 as "simd_count",
        bank_count: u32 as "mem_banks_count",
        _counts_and_bases: [u32; 4],
        waves_per_simd: u32 as "max_waves_per_simd",
        _sizes: [u32; 3],
        wave_size: u32 as "wave_front_size",
        _dies: u32,
        compute_units: u32 as "cu_count",
        _shape: [u32; 6],
        gfx: u32 as "gfx_target_version",
        _ids: u32,
        location: u32 as "location_id",
        domain: u32 as "domain",
        render_minor: u32 as "drm_render_minor",
        _limits: [u32; 26],
        banks: *const Bank as "mem_banks",
        _links: [usize; 2],
        architecture: *const c_char as "name",
        _vendor: usize,
        product: *const c_char as "product_name",
        _model: [u32; 4],
        index: u32 as "logical_node_type_id",
        visibility: u32 as "runtime_visibility",
        uuid: [u64; 2] as "uuid",
    }
    struct Bank as "rocprofiler_agent_mem_bank_t" {
        _kind: [u32; 4],
        bytes: u64 as "size_in_bytes",
    }

    /// It is passed by value, so all its fields are declared.
    struct Event as "rocprofiler_callback_tracing_record_t" {
        _context: u64,
        tid: u64 as "thread_id",
        correlation: u64 as "correlation_id.internal",
        _related: [u64; 2],
        kind: u32 as "kind",
        operation: u32 as "operation",
        phase: u32 as "phase",
        payload: *const c_void as "payload",
    }
    struct RcclAllReduce as "rocprofiler_callback_tracing_rccl_api_data_t" {
        _size_and_buffers: [u64; 3],
        count: u64 as "args.ncclAllReduce.count",
        kind: u32 as "args.ncclAllReduce.datatype",
        communicator: u64 as "args.ncclAllReduce.comm",
    }
    struct RcclReduce as "rocprofiler_callback_tracing_rccl_api_data_t" {
        _size_and_buffers: [u64; 3],
        count: u64 as "args.ncclReduce.count",
        kind: u32 as "args.ncclReduce.datatype",
        _operation_and_root: [u32; 2],
        communicator: u64 as "args.ncclReduce.comm",
    }
    // The first argument of every function that launches a kernel is that kernel.
    struct HipLaunch as "rocprofiler_callback_tracing_hip_api_data_t" {
        _size: u64,
        kernel: u64 as "args.hipLaunchKernel.function_address",
    }
    struct RcclUneven as "rocprofiler_callback_tracing_rccl_api_data_t" {
        _size_buffers_and_type: [u64; 8],
        communicator: u64 as "args.ncclAllToAllv.comm",
    }
    struct RcclSend as "rocprofiler_callback_tracing_rccl_api_data_t" {
        _size_and_buffer: [u64; 2],
        count: u64 as "args.ncclSend.count",
        kind: u32 as "args.ncclSend.datatype",
        peer: i32 as "args.ncclSend.peer",
        communicator: u64 as "args.ncclSend.comm",
    }
    struct RcclInit as "rocprofiler_callback_tracing_rccl_api_data_t" {
        _size: u64,
        made: *const u64 as "args.ncclCommInitRank.newcomm",
        members: i32 as "args.ncclCommInitRank.nranks",
        unique: [u32; 32] as "args.ncclCommInitRank.commId",
        member: i32 as "args.ncclCommInitRank.myrank",
    }
    struct RcclSplit as "rocprofiler_callback_tracing_rccl_api_data_t" {
        _size: u64,
        parent: u64 as "args.ncclCommSplit.comm",
        color: i32 as "args.ncclCommSplit.color",
        key: i32 as "args.ncclCommSplit.key",
        made: *const u64 as "args.ncclCommSplit.newcomm",
    }
    struct Marker as "rocprofiler_callback_tracing_marker_api_data_t" {
        size: u64 as "size",
        argument: u64 as "args.roctxRangeStop.id",
        _more: u64,
        result: u64 as "retval",
    }
    struct Stream as "rocprofiler_callback_tracing_hip_stream_data_t" {
        size: u64 as "size",
        id: u64 as "stream_id",
    }
    struct Object as "rocprofiler_callback_tracing_code_object_load_data_t" {
        size: u64 as "size",
        id: u64 as "code_object_id",
        agent: u64 as "agent_id",
        _hsa_agent: u64,
        uri: *const c_char as "uri",
        base: u64 as "load_base",
        extent: u64 as "load_size",
        delta: u64 as "load_delta",
        storage: u32 as "storage_type",
        start: *const u8 as "memory_base",
        bytes: usize as "memory_size",
    }
    struct Symbol as "rocprofiler_callback_tracing_code_object_kernel_symbol_register_data_t" {
        size: u64 as "size",
        id: u64 as "kernel_id",
        object: u64 as "code_object_id",
        name: *const c_char as "kernel_name",
        _segments: [u32; 6],
        scalar: u32 as "sgpr_count",
        vector: u32 as "arch_vgpr_count",
        accumulating: u32 as "accum_vgpr_count",
    }

    struct Header as "rocprofiler_record_header_t" {
        category: u32 as "category",
        kind: u32 as "kind",
        payload: *const c_void as "payload",
    }
    /// It is passed in an array, so all its fields are declared.
    struct Launch as "rocprofiler_kernel_dispatch_info_t" {
        _size: u64,
        agent: u64 as "agent_id",
        queue: u64 as "queue_id",
        kernel: u64 as "kernel_id",
        dispatch: u64 as "dispatch_id",
        scratch_bytes: u32 as "private_segment_size",
        shared_bytes: u32 as "group_segment_size",
        block: [u32; 3] as "workgroup_size",
        grid: [u32; 3] as "grid_size",
        _reserved: [u64; 7],
    }
    struct Dispatch as "rocprofiler_buffer_tracing_kernel_dispatch_record_t" {
        size: u64 as "size",
        _kind: [u32; 2],
        correlation: u64 as "correlation_id.internal",
        stamp: u64 as "correlation_id.external",
        _tid: u64,
        start: u64 as "start_timestamp",
        end: u64 as "end_timestamp",
        launch: Launch as "dispatch_info",
    }
    struct Transfer as "rocprofiler_buffer_tracing_memory_copy_record_t" {
        size: u64 as "size",
        _kind: u32,
        operation: u32 as "operation",
        correlation: u64 as "correlation_id.internal",
        stamp: u64 as "correlation_id.external",
        _tid: u64,
        start: u64 as "start_timestamp",
        end: u64 as "end_timestamp",
        target: u64 as "dst_agent_id",
        source: u64 as "src_agent_id",
        bytes: u64 as "bytes",
    }
    struct Allocation as "rocprofiler_buffer_tracing_memory_allocation_record_t" {
        size: u64 as "size",
        _kind: u32,
        operation: u32 as "operation",
        correlation: u64 as "correlation_id.internal",
        _related: [u64; 2],
        tid: u64 as "thread_id",
        start: u64 as "start_timestamp",
        end: u64 as "end_timestamp",
        agent: u64 as "agent_id",
        address: u64 as "address",
        bytes: u64 as "allocation_size",
    }
    struct Scratch as "rocprofiler_buffer_tracing_scratch_memory_record_t" {
        size: u64 as "size",
        _kind: u32,
        operation: u32 as "operation",
        correlation: u64 as "correlation_id.internal",
        _related: [u64; 2],
        agent: u64 as "agent_id",
        _queue: u64,
        tid: u64 as "thread_id",
        start: u64 as "start_timestamp",
        end: u64 as "end_timestamp",
        _flags: u32,
        bytes: u64 as "allocation_size",
    }

    /// It is passed in an array, so all its fields are declared.
    struct CounterInfo as "rocprofiler_counter_info_v0_t" {
        _id: u64,
        name: *const c_char as "name",
        about: *const c_char as "description",
        _rest: [usize; 3],
    }
    /// It is passed in an array, so all its fields are declared.
    struct Counted as "rocprofiler_dispatch_counting_service_data_t" {
        _ids_and_times: [u64; 5],
        launch: Launch as "dispatch_info",
    }
    /// It is passed in an array, so all its fields are declared.
    struct Count as "rocprofiler_counter_record_t" {
        instance: u64 as "id",
        value: f64 as "counter_value",
        _whose: [u64; 3],
    }

    /// It is passed in an array, so all its fields are declared.
    struct Sampling as "rocprofiler_pc_sampling_configuration_t" {
        _size: u64,
        method: u32 as "method",
        unit: u32 as "unit",
        least: u64 as "min_interval",
        most: u64 as "max_interval",
        flags: u64 as "flags",
    }
    struct TrapSample as "rocprofiler_pc_sampling_record_host_trap_v0_t" {
        size: u64 as "size",
        _unit: u64,
        object: u64 as "pc.code_object_id",
        offset: u64 as "pc.code_object_offset",
        _lanes: u64,
        time: u64 as "timestamp",
        dispatch: u64 as "dispatch_id",
    }
    /// The lowest bit of `wave` says that it issued, and the lowest four of `snapshot` why not.
    struct StochasticSample as "rocprofiler_pc_sampling_record_stochastic_v0_t" {
        size: u64 as "size",
        _flags: u8,
        _wave_in_group: u8 as "wave_in_group",
        wave: u8,
        _unit: u64,
        object: u64 as "pc.code_object_id",
        offset: u64 as "pc.code_object_offset",
        _lanes_and_group: [u64; 3],
        time: u64 as "timestamp",
        dispatch: u64 as "dispatch_id",
        _correlation: [u64; 2],
        snapshot: u32 as "snapshot",
    }

    /// It is passed in an array, so all its fields are declared. The lowest four bits of `simds` go with a counter.
    struct Parameter as "rocprofiler_thread_trace_parameter_t" {
        kind: u32 as "type",
        value: u64 as "value",
        simds: u64,
    }
}

/// The structs that are passed by value, in arrays, or for the SDK to fill.
#[cfg(test)]
pub(crate) const WHOLE: [(&str, usize); 8] = [
    ("callback_tracing_record", size_of::<Event>()),
    ("dispatch_counting_service_data", size_of::<Counted>()),
    ("counter_info_v0", size_of::<CounterInfo>()),
    ("counter_record", size_of::<Count>()),
    ("agent_mem_bank", size_of::<Bank>()),
    ("pc_sampling_configuration", size_of::<Sampling>()),
    ("thread_trace_parameter", size_of::<Parameter>()),
    ("tool_configure_result", size_of::<Hooks>()),
];

/// A struct that starts with its size, if that covers all of `T`.
///
/// # Safety
/// `payload` is null, or such a struct of the SDK's that lives for `'a`.
pub(super) unsafe fn sized<'a, T>(payload: *const c_void) -> Option<&'a T> {
    // SAFETY: the caller's promise.
    unsafe { payload.cast::<u64>().as_ref().filter(|&&size| size as usize >= size_of::<T>()).map(|_| &*payload.cast()) }
}

/// # Safety
/// `first` is null or has `count` elements, which live for `'a`.
pub(super) unsafe fn array<'a, T>(first: *const T, count: usize) -> &'a [T] {
    // SAFETY: the caller's promise.
    if first.is_null() { &[] } else { unsafe { std::slice::from_raw_parts(first, count) } }
}
