//! CUPTI's types. Releases add fields at the end of a record, so one declaration of its start serves 12 and 13.

use std::ffi::{c_char, c_void};

crate::abi::mirror! {
    const SUCCESS = 0 as "CUPTI_SUCCESS";
    const INVALID_PARAMETER = 1 as "CUPTI_ERROR_INVALID_PARAMETER";
    const ALREADY_SUBSCRIBED = 39 as "CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED";
    const FLUSH_FORCED = 1 as "CUPTI_ACTIVITY_FLAG_FLUSH_FORCED";
    const BUFFERS_ARE_ZEROED = 5 as "CUPTI_ACTIVITY_ATTR_ZEROED_OUT_ACTIVITY_BUFFER";
    const DRIVER_API = 1 as "CUPTI_CB_DOMAIN_DRIVER_API";
    const RUNTIME_API = 2 as "CUPTI_CB_DOMAIN_RUNTIME_API";
    const RESOURCE = 3 as "CUPTI_CB_DOMAIN_RESOURCE";
    const NODE_CREATED = 13 as "CUPTI_CBID_RESOURCE_GRAPHNODE_CREATED";
    const NODE_CLONED = 20 as "CUPTI_CBID_RESOURCE_GRAPHNODE_CLONED";
    const ENTER = 0 as "CUPTI_API_ENTER";

    const MEMCPY = 1 as "CUPTI_ACTIVITY_KIND_MEMCPY";
    const MEMSET = 2 as "CUPTI_ACTIVITY_KIND_MEMSET";
    const DEVICE = 8 as "CUPTI_ACTIVITY_KIND_DEVICE";
    const KERNEL = 10 as "CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL";
    const PEER_MEMCPY = 22 as "CUPTI_ACTIVITY_KIND_MEMCPY2";
    const MEMORY = 49 as "CUPTI_ACTIVITY_KIND_MEMORY2";
    const RELEASE = 2 as "CUPTI_ACTIVITY_MEMORY_OPERATION_TYPE_RELEASE";

    const HOST_TO_DEVICE = 1 as "CUPTI_ACTIVITY_MEMCPY_KIND_HTOD";
    const DEVICE_TO_HOST = 2 as "CUPTI_ACTIVITY_MEMCPY_KIND_DTOH";
    const HOST_TO_ARRAY = 3 as "CUPTI_ACTIVITY_MEMCPY_KIND_HTOA";
    const ARRAY_TO_HOST = 4 as "CUPTI_ACTIVITY_MEMCPY_KIND_ATOH";
    const ARRAY_TO_ARRAY = 5 as "CUPTI_ACTIVITY_MEMCPY_KIND_ATOA";
    const ARRAY_TO_DEVICE = 6 as "CUPTI_ACTIVITY_MEMCPY_KIND_ATOD";
    const DEVICE_TO_ARRAY = 7 as "CUPTI_ACTIVITY_MEMCPY_KIND_DTOA";
    const DEVICE_TO_DEVICE = 8 as "CUPTI_ACTIVITY_MEMCPY_KIND_DTOD";
    const HOST_TO_HOST = 9 as "CUPTI_ACTIVITY_MEMCPY_KIND_HTOH";
    const PEER_TO_PEER = 10 as "CUPTI_ACTIVITY_MEMCPY_KIND_PTOP";

    const PAGEABLE = 1 as "CUPTI_ACTIVITY_MEMORY_KIND_PAGEABLE";
    const PINNED = 2 as "CUPTI_ACTIVITY_MEMORY_KIND_PINNED";
    const ON_DEVICE = 3 as "CUPTI_ACTIVITY_MEMORY_KIND_DEVICE";
    const ARRAY = 4 as "CUPTI_ACTIVITY_MEMORY_KIND_ARRAY";
    const MANAGED = 5 as "CUPTI_ACTIVITY_MEMORY_KIND_MANAGED";
    const ON_DEVICE_STATIC = 6 as "CUPTI_ACTIVITY_MEMORY_KIND_DEVICE_STATIC";
    const MANAGED_STATIC = 7 as "CUPTI_ACTIVITY_MEMORY_KIND_MANAGED_STATIC";

    struct CallbackData as "CUpti_CallbackData" {
        site: u32 as "callbackSite",
        function: *const c_char as "functionName",
        _parameters: *const c_void,
        result: *const u32 as "functionReturnValue",
        symbol: *const c_char as "symbolName",
        context: usize as "context",
        _context_id_data: [u64; 2],
        correlation: u32 as "correlationId",
    }

    struct GraphResource as "CUpti_ResourceData" {
        _context_stream: [usize; 2],
        graph: *const GraphData as "resourceDescriptor",
    }

    struct GraphData as "CUpti_GraphData" {
        _graphs: [usize; 2],
        node: usize as "node",
        original_node: usize as "originalNode",
    }

    // `header_tests.rs` defines each `Newest…` as the latest struct of the headers that it checks. Read only fields that
    // all supported releases of CUPTI have at the same place.
    struct Kernel as "NewestKernel" {
        _kind: u32,
        _configs: u16,
        registers: u16 as "registersPerThread",
        _caches: u64,
        start: u64 as "start",
        end: u64 as "end",
        _completed: u64,
        device: u32 as "deviceId",
        _context: u32,
        stream: u32 as "streamId",
        grid_x: u32 as "gridX",
        grid_y: u32 as "gridY",
        grid_z: u32 as "gridZ",
        block_x: u32 as "blockX",
        block_y: u32 as "blockY",
        block_z: u32 as "blockZ",
        static_shared: u32 as "staticSharedMemory",
        dynamic_shared: u32 as "dynamicSharedMemory",
        local_per_thread: u32 as "localMemoryPerThread",
        _local_total: u32,
        correlation: u32 as "correlationId",
        _grid_id: i64,
        name: *const c_char as "name",
        _scheduling: [u32; 8],
        node: u64 as "graphNodeId",
        _shared_limit: u32,
        graph: u32 as "graphId",
        _access_policy: *const c_void,
        channel: u32 as "channelID",
    }

    struct Memcpy as "NewestMemcpy" {
        _kind: u32,
        direction: u8 as "copyKind",
        source: u8 as "srcKind",
        target: u8 as "dstKind",
        bytes: u64 as "bytes",
        start: u64 as "start",
        end: u64 as "end",
        device: u32 as "deviceId",
        _context: u32,
        stream: u32 as "streamId",
        correlation: u32 as "correlationId",
        _runtime_correlation: [u64; 2],
        node: u64 as "graphNodeId",
        graph: u32 as "graphId",
        channel: u32 as "channelID",
    }

    struct PeerMemcpy as "NewestMemcpyPtoP" {
        _kind: u32,
        direction: u8 as "copyKind",
        source: u8 as "srcKind",
        target: u8 as "dstKind",
        bytes: u64 as "bytes",
        start: u64 as "start",
        end: u64 as "end",
        device: u32 as "deviceId",
        _context: u32,
        stream: u32 as "streamId",
        _ends: [u32; 4],
        correlation: u32 as "correlationId",
        _reserved: u64,
        node: u64 as "graphNodeId",
        graph: u32 as "graphId",
        channel: u32 as "channelID",
    }

    struct Memset as "NewestMemset" {
        _kind_value: u64,
        bytes: u64 as "bytes",
        start: u64 as "start",
        end: u64 as "end",
        device: u32 as "deviceId",
        _context: u32,
        stream: u32 as "streamId",
        correlation: u32 as "correlationId",
        _flags: u16,
        target: u16 as "memoryKind",
        _reserved: u64,
        node: u64 as "graphNodeId",
        graph: u32 as "graphId",
        channel: u32 as "channelID",
    }

    struct Memory as "NewestMemory" {
        _kind: u32,
        operation: u32 as "memoryOperationType",
        memory: u32 as "memoryKind",
        correlation: u32 as "correlationId",
        address: u64 as "address",
        bytes: u64 as "bytes",
        time: u64 as "timestamp",
        _pc_process: [u32; 3],
        device: u32 as "deviceId",
    }

    struct Device as "NewestDevice" {
        _kind_flags_bandwidth: [u64; 2],
        memory_bytes: u64 as "globalMemorySize",
        _sizes: [u32; 2],
        warp_size: u32 as "numThreadsPerWarp",
        _clock_and_engines: [u32; 2],
        multiprocessors: u32 as "numMultiprocessors",
        _instructions: u32,
        warps: u32 as "maxWarpsPerMultiprocessor",
        _limits: [u32; 12],
        major: u32 as "computeCapabilityMajor",
        minor: u32 as "computeCapabilityMinor",
        id: u32 as "id",
        _ecc: u32,
        uuid: [u8; 16] as "uuid",
        name: *const c_char as "name",
        visible: u8 as "isCudaVisible",
        is_mig: u8 as "isMigEnabled",
        _reserved: [u8; 6],
        _instance_ids: [u32; 2],
        mig_uuid: [u8; 16] as "migUuid",
    }
}
