//! The calls of CUPTI's profiling APIs, which came with 12.6. Each takes one struct that starts with its own size.

use std::ffi::{CStr, c_char, c_void};

/// The arguments and the results of one function.
pub(super) trait Call: Default {
    const SYMBOL: &CStr;
    /// Its place in [`SYMBOLS`].
    const INDEX: usize;
    /// Fills in the size, which ends at the last field and not at the padding after it.
    fn sized(self) -> Self;
}

macro_rules! calls {
    ({ $($plain:tt)* } $($name:ident = $symbol:literal, $c_name:literal { $($field:ident: $type:ty as $c_field:literal,)* })*) => {
        crate::abi::mirror! {
            $($plain)*
            $(struct $name as $c_name { size: usize, _private: usize as "pPriv", $($field: $type as $c_field,)* })*
        }
        enum Index { $($name,)* }
        pub(super) const SYMBOLS: &[&CStr] = &[$($symbol,)*];
        $(impl Call for $name {
            const SYMBOL: &CStr = $symbol;
            const INDEX: usize = Index::$name as usize;
            fn sized(self) -> Self {
                let ends = [2 * size_of::<usize>(), $(std::mem::offset_of!($name, $field) + size_of::<$type>(),)*];
                Self { size: ends[ends.len() - 1], ..self }
            }
        })*
    };
}

calls! {
    {
        const CONTEXT_CREATED = 1 as "CUPTI_CBID_RESOURCE_CONTEXT_CREATED";
        const CONTEXT_ENDING = 2 as "CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING";
        const MODULE_LOADED = 6 as "CUPTI_CBID_RESOURCE_MODULE_LOADED";
        const OUT_OF_MEMORY = 8 as "CUPTI_ERROR_OUT_OF_MEMORY";
        const HARDWARE_BUSY = 26 as "CUPTI_ERROR_HARDWARE_BUSY";
        const NO_PRIVILEGE = 35 as "CUPTI_ERROR_INSUFFICIENT_PRIVILEGES";
        const OLD_API_IN_USE = 36 as "CUPTI_ERROR_OLD_PROFILER_API_INITIALIZED";
        const NO_VIRTUAL_PRIVILEGE = 40 as "CUPTI_ERROR_VIRTUALIZED_DEVICE_INSUFFICIENT_PRIVILEGES";
        const FOR_RANGES = 0 as "CUPTI_PROFILER_TYPE_RANGE_PROFILER";
        const FOR_TIMER = 1 as "CUPTI_PROFILER_TYPE_PM_SAMPLING";
        const METRIC_TYPES = 3 as "CUPTI_METRIC_TYPE__COUNT";
        const RANGE_PER_KERNEL = 1 as "CUPTI_AutoRange";
        const KERNEL_REPLAY = 2 as "CUPTI_KernelReplay";
        const USER_REPLAY = 3 as "CUPTI_UserReplay";
        const BY_CYCLES = 0 as "CUPTI_PM_SAMPLING_TRIGGER_MODE_GPU_SYSCLK_INTERVAL";
        const PC_PERIOD = 1 as "CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_SAMPLING_PERIOD";
        const PC_HARDWARE_BUFFER = 4 as "CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_HARDWARE_BUFFER_SIZE";
        const PC_MODE = 5 as "CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_COLLECTION_MODE";
        const PC_DATA_BUFFER = 8 as "CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_SAMPLING_DATA_BUFFER";
        const CONTINUOUS = 1 as "CUPTI_PC_SAMPLING_COLLECTION_MODE_CONTINUOUS";

        struct Resource as "CUpti_ResourceData" {
            context: usize as "context",
            _stream: usize,
            module: *const Module as "resourceDescriptor",
        }
        struct Module as "CUpti_ModuleResourceData" {
            _id: u32,
            bytes: usize as "cubinSize",
            cubin: *const u8 as "pCubin",
        }
        struct Crc as "CUpti_GetCubinCrcParams" {
            size: usize as "size",
            bytes: usize as "cubinSize",
            cubin: *const u8 as "cubin",
            crc: u64 as "cubinCrc",
        }
        struct PcAttribute as "CUpti_PCSamplingConfigurationInfo" {
            kind: u32 as "attributeType",
            status: u32 as "attributeStatus",
            value: [u64; 3] as "attributeData",
        }
        struct Stall as "CUpti_PCSamplingStallReason" {
            reason: u32 as "pcSamplingStallReasonIndex",
            samples: u32 as "samples",
        }
        struct Pc as "CUpti_PCSamplingPCData" {
            size: usize as "size",
            crc: u64 as "cubinCrc",
            offset: u64 as "pcOffset",
            _function_index: u64,
            function: *const c_char as "functionName",
            stall_count: usize as "stallReasonCount",
            stalls: *mut Stall as "stallReason",
            _correlation: u32 as "correlationId",
        }
        struct Pcs as "CUpti_PCSamplingData" {
            size: usize as "size",
            room: usize as "collectNumPcs",
            _total: u64,
            dropped: u64 as "droppedSamples",
            count: usize as "totalNumPcs",
            remaining: usize as "remainingNumPcs",
            _range: u64,
            pcs: *mut Pc as "pPcData",
            _of_the_driver: u64,
            _is_full: u8 as "hardwareBufferFull",
        }
    }

    Initialize = c"cuptiProfilerInitialize", "CUpti_Profiler_Initialize_Params" {}
    ChipName = c"cuptiDeviceGetChipName", "CUpti_Device_GetChipName_Params" {
        device: usize as "deviceIndex", chip: *const c_char as "pChipName",
    }

    HostStart = c"cuptiProfilerHostInitialize", "CUpti_Profiler_Host_Initialize_Params" {
        purpose: u32 as "profilerType", chip: *const c_char as "pChipName",
        availability: *const u8 as "pCounterAvailabilityImage", host: usize as "pHostObject",
    }
    HostEnd = c"cuptiProfilerHostDeinitialize", "CUpti_Profiler_Host_Deinitialize_Params" { host: usize as "pHostObject", }
    BaseMetrics = c"cuptiProfilerHostGetBaseMetrics", "CUpti_Profiler_Host_GetBaseMetrics_Params" {
        host: usize as "pHostObject", kind: u32 as "metricType", names: *const *const c_char as "ppMetricNames",
        count: usize as "numMetrics",
    }
    SubMetrics = c"cuptiProfilerHostGetSubMetrics", "CUpti_Profiler_Host_GetSubMetrics_Params" {
        host: usize as "pHostObject", kind: u32 as "metricType", name: *const c_char as "pMetricName",
        count: usize as "numOfSubmetrics", endings: *const *const c_char as "ppSubMetrics",
    }
    Properties = c"cuptiProfilerHostGetMetricProperties", "CUpti_Profiler_Host_GetMetricProperties_Params" {
        host: usize as "pHostObject", name: *const c_char as "pMetricName", about: *const c_char as "pDescription",
        _unit: usize as "pHwUnit", _dimension: usize as "pDimUnit", _kind: u32 as "metricType",
    }
    AddMetrics = c"cuptiProfilerHostConfigAddMetrics", "CUpti_Profiler_Host_ConfigAddMetrics_Params" {
        host: usize as "pHostObject", names: *const *const c_char as "ppMetricNames", count: usize as "numMetrics",
    }
    ConfigSize = c"cuptiProfilerHostGetConfigImageSize", "CUpti_Profiler_Host_GetConfigImageSize_Params" {
        host: usize as "pHostObject", bytes: usize as "configImageSize",
    }
    Config = c"cuptiProfilerHostGetConfigImage", "CUpti_Profiler_Host_GetConfigImage_Params" {
        host: usize as "pHostObject", bytes: usize as "configImageSize", config: *mut u8 as "pConfigImage",
    }
    Passes = c"cuptiProfilerHostGetNumOfPasses", "CUpti_Profiler_Host_GetNumOfPasses_Params" {
        bytes: usize as "configImageSize", config: *mut u8 as "pConfigImage", passes: usize as "numOfPasses",
    }
    Evaluate = c"cuptiProfilerHostEvaluateToGpuValues", "CUpti_Profiler_Host_EvaluateToGpuValues_Params" {
        host: usize as "pHostObject", data: *const u8 as "pCounterDataImage", bytes: usize as "counterDataImageSize",
        index: usize as "rangeIndex", names: *const *const c_char as "ppMetricNames", count: usize as "numMetrics",
        values: *mut f64 as "pMetricValues",
    }

    RangesEnable = c"cuptiRangeProfilerEnable", "CUpti_RangeProfiler_Enable_Params" {
        context: usize as "ctx", object: usize as "pRangeProfilerObject",
    }
    RangesDisable = c"cuptiRangeProfilerDisable", "CUpti_RangeProfiler_Disable_Params" { object: usize as "pRangeProfilerObject", }
    RangesDataSize = c"cuptiRangeProfilerGetCounterDataSize", "CUpti_RangeProfiler_GetCounterDataSize_Params" {
        object: usize as "pRangeProfilerObject", names: *const *const c_char as "pMetricNames",
        count: usize as "numMetrics", ranges: usize as "maxNumOfRanges", nodes: u32 as "maxNumRangeTreeNodes",
        bytes: usize as "counterDataSize",
    }
    RangesClear = c"cuptiRangeProfilerCounterDataImageInitialize", "CUpti_RangeProfiler_CounterDataImage_Initialize_Params" {
        object: usize as "pRangeProfilerObject", bytes: usize as "counterDataSize", data: *mut u8 as "pCounterData",
    }
    RangesConfigure = c"cuptiRangeProfilerSetConfig", "CUpti_RangeProfiler_SetConfig_Params" {
        object: usize as "pRangeProfilerObject", config_bytes: usize as "configSize", config: *const u8 as "pConfig",
        bytes: usize as "counterDataImageSize", data: *mut u8 as "pCounterDataImage", range: u32 as "range",
        replay: u32 as "replayMode", ranges: usize as "maxRangesPerPass", levels: u16 as "numNestingLevels",
        first_level: u16 as "minNestingLevel", _pass: usize as "passIndex", level: u16 as "targetNestingLevel",
    }
    RangesStart = c"cuptiRangeProfilerStart", "CUpti_RangeProfiler_Start_Params" { object: usize as "pRangeProfilerObject", }
    RangesStop = c"cuptiRangeProfilerStop", "CUpti_RangeProfiler_Stop_Params" {
        object: usize as "pRangeProfilerObject", _pass: usize as "passIndex", _level: usize as "targetNestingLevel",
        _is_whole: u8 as "isAllPassSubmitted",
    }
    RangesDecode = c"cuptiRangeProfilerDecodeData", "CUpti_RangeProfiler_DecodeData_Params" {
        object: usize as "pRangeProfilerObject", _dropped: usize as "numOfRangeDropped",
    }
    RangesCount = c"cuptiRangeProfilerGetCounterDataInfo", "CUpti_RangeProfiler_GetCounterDataInfo_Params" {
        data: *const u8 as "pCounterDataImage", bytes: usize as "counterDataImageSize", ranges: usize as "numTotalRanges",
    }

    TimerAvailability = c"cuptiPmSamplingGetCounterAvailability", "CUpti_PmSampling_GetCounterAvailability_Params" {
        device: usize as "deviceIndex", bytes: usize as "counterAvailabilityImageSize",
        image: *mut u8 as "pCounterAvailabilityImage",
    }
    TimerEnable = c"cuptiPmSamplingEnable", "CUpti_PmSampling_Enable_Params" {
        device: usize as "deviceIndex", object: usize as "pPmSamplingObject",
    }
    TimerDisable = c"cuptiPmSamplingDisable", "CUpti_PmSampling_Disable_Params" { object: usize as "pPmSamplingObject", }
    TimerConfigure = c"cuptiPmSamplingSetConfig", "CUpti_PmSampling_SetConfig_Params" {
        object: usize as "pPmSamplingObject", config_bytes: usize as "configSize", config: *const u8 as "pConfig",
        buffer_bytes: usize as "hardwareBufferSize", interval: u64 as "samplingInterval", trigger: u32 as "triggerMode",
        _keeps_latest: u32 as "hwBufferAppendMode",
    }
    TimerDataSize = c"cuptiPmSamplingGetCounterDataSize", "CUpti_PmSampling_GetCounterDataSize_Params" {
        object: usize as "pPmSamplingObject", names: *const *const c_char as "pMetricNames", count: usize as "numMetrics",
        samples: u32 as "maxSamples", bytes: usize as "counterDataSize",
    }
    TimerClear = c"cuptiPmSamplingCounterDataImageInitialize", "CUpti_PmSampling_CounterDataImage_Initialize_Params" {
        object: usize as "pPmSamplingObject", bytes: usize as "counterDataSize", data: *mut u8 as "pCounterData",
    }
    TimerStart = c"cuptiPmSamplingStart", "CUpti_PmSampling_Start_Params" { object: usize as "pPmSamplingObject", }
    TimerStop = c"cuptiPmSamplingStop", "CUpti_PmSampling_Stop_Params" { object: usize as "pPmSamplingObject", }
    TimerDecode = c"cuptiPmSamplingDecodeData", "CUpti_PmSampling_DecodeData_Params" {
        object: usize as "pPmSamplingObject", data: *mut u8 as "pCounterDataImage", bytes: usize as "counterDataImageSize",
        _stop_reason: u32 as "decodeStopReason", overflow: u8 as "overflow",
    }
    TimerCount = c"cuptiPmSamplingGetCounterDataInfo", "CUpti_PmSampling_GetCounterDataInfo_Params" {
        data: *const u8 as "pCounterDataImage", bytes: usize as "counterDataImageSize", _total: usize as "numTotalSamples",
        _populated: usize as "numPopulatedSamples", samples: usize as "numCompletedSamples",
    }

    PcEnable = c"cuptiPCSamplingEnable", "CUpti_PCSamplingEnableParams" { context: usize as "ctx", }
    PcDisable = c"cuptiPCSamplingDisable", "CUpti_PCSamplingDisableParams" { context: usize as "ctx", }
    PcStallCount = c"cuptiPCSamplingGetNumStallReasons", "CUpti_PCSamplingGetNumStallReasonsParams" {
        context: usize as "ctx", count: *mut usize as "numStallReasons",
    }
    PcStalls = c"cuptiPCSamplingGetStallReasons", "CUpti_PCSamplingGetStallReasonsParams" {
        context: usize as "ctx", count: usize as "numStallReasons", indexes: *mut u32 as "stallReasonIndex",
        names: *mut *mut u8 as "stallReasons",
    }
    PcConfigure = c"cuptiPCSamplingSetConfigurationAttribute", "CUpti_PCSamplingConfigurationInfoParams" {
        context: usize as "ctx", count: usize as "numAttributes",
        attributes: *mut PcAttribute as "pPCSamplingConfigurationInfo",
    }
    PcData = c"cuptiPCSamplingGetData", "CUpti_PCSamplingGetDataParams" {
        context: usize as "ctx", data: *mut c_void as "pcSamplingData",
    }
}
