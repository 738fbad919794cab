//! The small messages of `xplane.proto` and of XLA's `hlo.proto`, with the fields that we read.

use crate::writing::protobuf::Bytes;

crate::writing::protobuf::messages! {
    Event {
        (int64, tag = "1") metadata_id: i64,
        (int64, tag = "2") offset_ps: i64,
        (int64, tag = "3") duration_ps: i64,
        (message, repeated, tag = "4") stats: Vec<Stat>,
    }
    Stat {
        (int64, tag = "1") metadata_id: i64,
        (uint64, optional, tag = "3") uint64_value: Option<u64>,
        (int64, optional, tag = "4") int64_value: Option<i64>,
        (bytes = "vec", optional, tag = "5") str_value: Option<Bytes>,
        (int64, optional, tag = "7") ref_value: Option<i64>,
    }
    Metadata {
        (int64, tag = "1") id: i64,
        (bytes = "vec", tag = "2") name: Bytes,
        (message, repeated, tag = "5") stats: Vec<Stat>,
    }
    OpMetadata {
        (bytes = "vec", tag = "2") op_name: Bytes,
        (bytes = "vec", tag = "3") source_file: Bytes,
        (int32, tag = "4") source_line: i32,
        (bytes = "vec", tag = "12") deduplicated_name: Bytes,
        (int32, tag = "15") stack_frame_id: i32,
    }
    StackFrameIndex {
        (bytes = "vec", repeated, tag = "1") file_names: Vec<Bytes>,
        (bytes = "vec", repeated, tag = "2") function_names: Vec<Bytes>,
        (message, repeated, tag = "3") file_locations: Vec<FileLocation>,
        (message, repeated, tag = "4") stack_frames: Vec<StackFrame>,
    }
    FileLocation {
        (int32, tag = "1") file_name_id: i32,
        (int32, tag = "2") function_name_id: i32,
        (int32, tag = "3") line: i32,
    }
    StackFrame { (int32, tag = "1") file_location_id: i32, (int32, tag = "2") parent_frame_id: i32, }
}
