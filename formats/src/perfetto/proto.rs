//! The part of Perfetto's trace protocol that we use. Names and numbers are those of `perfetto_trace.proto`.

use crate::writing::protobuf::Bytes;

pub(super) const SLICE_BEGIN: i32 = 1;
pub(super) const SLICE_END: i32 = 2;
pub(super) const INSTANT: i32 = 3;
pub(super) const COUNTER: i32 = 4;
pub(super) const SEQ_INCREMENTAL_STATE_CLEARED: u32 = 1;
pub(super) const SEQ_NEEDS_INCREMENTAL_STATE: u32 = 2;

crate::writing::protobuf::messages! {
    Trace { (message, repeated, tag = "1") packet: Vec<TracePacket>, }
    TracePacket {
        (uint64, optional, tag = "8") timestamp: Option<u64>,
        (uint32, tag = "10") trusted_packet_sequence_id: u32,
        (message, optional, tag = "11") track_event: Option<TrackEvent>,
        (message, optional, tag = "12") interned_data: Option<InternedData>,
        (uint32, tag = "13") sequence_flags: u32,
        (message, optional, tag = "60") track_descriptor: Option<TrackDescriptor>,
        (message, optional, tag = "6") clock_snapshot: Option<ClockSnapshot>,
        (bytes = "vec", optional, tag = "50") compressed_packets: Option<Bytes>,
        (uint32, optional, tag = "58") timestamp_clock_id: Option<u32>,
        (message, optional, tag = "59") trace_packet_defaults: Option<TracePacketDefaults>,
    }
    ClockSnapshot { (message, repeated, tag = "1") clocks: Vec<Clock>, }
    Clock {
        (uint32, tag = "1") clock_id: u32,
        (uint64, tag = "2") timestamp: u64,
        (bool, tag = "3") is_incremental: bool,
        (uint64, tag = "4") unit_multiplier_ns: u64,
    }
    TracePacketDefaults {
        (message, optional, tag = "11") track_event_defaults: Option<TrackEventDefaults>,
        (uint32, optional, tag = "58") timestamp_clock_id: Option<u32>,
    }
    TrackEventDefaults { (uint64, tag = "11") track_uuid: u64, }
    TrackEvent {
        (uint64, repeated, packed = "false", tag = "3") category_iids: Vec<u64>,
        (message, repeated, tag = "4") debug_annotations: Vec<DebugAnnotation>,
        (int32, tag = "9") kind: i32,
        (uint64, optional, tag = "10") name_iid: Option<u64>,
        (uint64, optional, tag = "11") track_uuid: Option<u64>,
        (bytes = "vec", repeated, tag = "22") categories: Vec<Bytes>,
        (bytes = "vec", optional, tag = "23") name: Option<Bytes>,
        (double, optional, tag = "44") double_counter_value: Option<f64>,
        (fixed64, repeated, packed = "false", tag = "47") flow_ids: Vec<u64>,
    }
    DebugAnnotation {
        (uint64, tag = "1") name_iid: u64,
        (uint64, optional, tag = "3") uint_value: Option<u64>,
        (int64, optional, tag = "4") int_value: Option<i64>,
        (bytes = "vec", optional, tag = "6") string_value: Option<Bytes>,
        (bytes = "vec", optional, tag = "10") name: Option<Bytes>,
        (uint64, optional, tag = "17") string_value_iid: Option<u64>,
    }
    InternedData {
        (message, repeated, tag = "1") event_categories: Vec<InternedString>,
        (message, repeated, tag = "2") event_names: Vec<InternedString>,
        (message, repeated, tag = "3") debug_annotation_names: Vec<InternedString>,
        (message, repeated, tag = "29") debug_annotation_string_values: Vec<InternedString>,
    }
    InternedString { (uint64, tag = "1") iid: u64, (bytes = "vec", optional, tag = "2") name: Option<Bytes>, }
    TrackDescriptor {
        (uint64, tag = "1") uuid: u64,
        (bytes = "vec", optional, tag = "2") name: Option<Bytes>,
        (message, optional, tag = "3") process: Option<ProcessDescriptor>,
        (message, optional, tag = "4") thread: Option<ThreadDescriptor>,
        (uint64, optional, tag = "5") parent_uuid: Option<u64>,
        (message, optional, tag = "8") counter: Option<CounterDescriptor>,
    }
    ProcessDescriptor { (int32, tag = "1") pid: i32, (bytes = "vec", tag = "6") process_name: Bytes, }
    ThreadDescriptor {
        (int32, tag = "1") pid: i32,
        (int32, tag = "2") tid: i32,
        (bytes = "vec", optional, tag = "5") thread_name: Option<Bytes>,
    }
    CounterDescriptor {}
}
