//! Arm NN's external-profiling protocol: writers of its timeline messages, and a decoder of all that a runtime sends.
//!
//! A stream, from a socket or a capture file, is a row of packets. Each has a 32-bit id, a 32-bit length and a body.
//! The first is the [`Metadata`], whose magic number gives the byte order of all that follows.
//!
//! [`Encoding`] writes into a caller's buffer, and leaves it untouched if it fails. [`Decoder`] takes a stream in pieces
//! of any size. `examples/armnn_messages.rs` uses both.

mod decode;
mod directory;
mod encode;
mod fields;

pub use decode::{DecodeError, Decoder, Item, MAX_PACKET_BYTES, Metadata};
pub use directory::{Counter, CounterDirectory, Declaration, Group};
pub use encode::WriteError;

/// The ids of packets.
mod id {
    pub(super) const METADATA: u32 = 0;
    pub(super) const ACKNOWLEDGEMENT: u32 = 0x0001_0000;
    pub(super) const COUNTER_DIRECTORY: u32 = 0x0002_0000;
    pub(super) const COUNTER_SELECTION: u32 = 0x0004_0000;
    pub(super) const TIMELINE_ON: u32 = 0x0006_0000;
    pub(super) const TIMELINE_DIRECTORY: u32 = 0x0400_0000;
    pub(super) const TIMELINE: u32 = 0x0401_0000;
    pub(super) const COUNTER_CAPTURE: u32 = 0x0c00_0000;
}

const MAGIC: u32 = 0x4549_5434;
const HEADER_BYTES: usize = 8;

/// How a stream spells its numbers. The default is Arm NN's on Linux: little-endian, with thread ids of four bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Encoding {
    /// Whether the most significant byte comes first.
    pub big_endian: bool,
    /// Whether a thread id has eight bytes, and not four.
    pub wide_thread_ids: bool,
}

/// A message of the timeline. Everything is known by a GUID, and all that is said of it is said in relationships.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Message {
    /// A text.
    Label {
        /// Its GUID.
        guid: u64,
        /// The text. Only ASCII can be written.
        text: String,
    },
    /// A thing, such as a layer or an inference.
    Entity {
        /// Its GUID.
        guid: u64,
    },
    /// A kind of event, such as the start of an entity's life.
    EventClass {
        /// Its GUID.
        guid: u64,
        /// The label that names it.
        name: u64,
    },
    /// A link from one GUID to another.
    Relationship {
        /// Which kind of link.
        kind: RelationshipKind,
        /// Its own GUID.
        guid: u64,
        /// Where it starts.
        head: u64,
        /// Where it ends.
        tail: u64,
        /// The label or event class that says what it means.
        attribute: u64,
    },
    /// A moment on a thread.
    Event {
        /// When, by the runtime's monotonic clock.
        time_ns: u64,
        /// The thread's id.
        thread: u64,
        /// Its GUID.
        guid: u64,
    },
}

/// The type of a relationship. Only these four can be written; the decoder passes any on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RelationshipKind(pub u32);

impl RelationshipKind {
    /// The head owns the tail.
    pub const RETENTION: Self = Self(0);
    /// The tail is an event in the head's life.
    pub const EXECUTION: Self = Self(1);
    /// The head uses the tail's data.
    pub const DATA: Self = Self(2);
    /// The tail is a label of the head.
    pub const LABEL: Self = Self(3);
}

/// Whether a stream that starts so is of this protocol.
pub(crate) fn recognizes(head: &[u8]) -> bool {
    decode::encoding_of(head).is_some()
}
