//! NVTX's injection interface.

use std::ffi::c_void;

pub(crate) type GetExportTable = unsafe extern "C" fn(id: u32) -> *const ExportTable;
/// An array of the places where the client keeps its function pointers.
pub(crate) type FunctionTable = *const *mut *const c_void;

crate::abi::mirror! {
    const CALLBACKS = 1 as "NVTX_ETID_CALLBACKS";
    const CORE = 1 as "NVTX_CB_MODULE_CORE";
    const CORE2 = 5 as "NVTX_CB_MODULE_CORE2";
    const ASCII = 1 as "NVTX_MESSAGE_TYPE_ASCII";
    const UNICODE = 2 as "NVTX_MESSAGE_TYPE_UNICODE";
    const REGISTERED = 3 as "NVTX_MESSAGE_TYPE_REGISTERED";

    const MARK_EX = 1 as "NVTX_CBID_CORE_MarkEx";
    const MARK_A = 2 as "NVTX_CBID_CORE_MarkA";
    const MARK_W = 3 as "NVTX_CBID_CORE_MarkW";
    const START_EX = 4 as "NVTX_CBID_CORE_RangeStartEx";
    const START_A = 5 as "NVTX_CBID_CORE_RangeStartA";
    const START_W = 6 as "NVTX_CBID_CORE_RangeStartW";
    const END = 7 as "NVTX_CBID_CORE_RangeEnd";
    const PUSH_EX = 8 as "NVTX_CBID_CORE_RangePushEx";
    const PUSH_A = 9 as "NVTX_CBID_CORE_RangePushA";
    const PUSH_W = 10 as "NVTX_CBID_CORE_RangePushW";
    const POP = 11 as "NVTX_CBID_CORE_RangePop";
    const NAME_THREAD_A = 14 as "NVTX_CBID_CORE_NameOsThreadA";
    const NAME_THREAD_W = 15 as "NVTX_CBID_CORE_NameOsThreadW";

    const DOMAIN_MARK = 1 as "NVTX_CBID_CORE2_DomainMarkEx";
    const DOMAIN_START = 2 as "NVTX_CBID_CORE2_DomainRangeStartEx";
    const DOMAIN_END = 3 as "NVTX_CBID_CORE2_DomainRangeEnd";
    const DOMAIN_PUSH = 4 as "NVTX_CBID_CORE2_DomainRangePushEx";
    const DOMAIN_POP = 5 as "NVTX_CBID_CORE2_DomainRangePop";
    const REGISTER_A = 10 as "NVTX_CBID_CORE2_DomainRegisterStringA";
    const REGISTER_W = 11 as "NVTX_CBID_CORE2_DomainRegisterStringW";
    const CREATE_DOMAIN_A = 12 as "NVTX_CBID_CORE2_DomainCreateA";
    const CREATE_DOMAIN_W = 13 as "NVTX_CBID_CORE2_DomainCreateW";

    struct ExportTable as "NvtxExportTableCallbacks" {
        _size: usize,
        get_function_table: Option<unsafe extern "C" fn(u32, *mut FunctionTable, *mut u32) -> i32> as "GetModuleFunctionTable",
    }

    struct Attributes as "nvtxEventAttributes_t" {
        _version: u16,
        size: u16 as "size",
        _category_color_payload: [u32; 7],
        message_type: u32 as "messageType",
        message: *const c_void as "message",
    }
}
