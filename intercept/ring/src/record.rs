//! The records. Each has a fixed size, no padding, and is valid whatever its bits.
//!
//! A *name* is the hash of a name, and 0 is none. A *tick* is a reading of [`crate::Ticks`]. A *step* is the step's
//! number plus one, and 0 is none. The times of work on the GPU are Unix nanoseconds, and 0 is unknown.
#![allow(unsafe_code, missing_docs, reason = "fields are explained above, or where their name does not")]

use bytemuck::{Pod, Zeroable};

/// The longest name that is kept whole. A longer one is cut here.
pub const MAX_NAME_BYTES: usize = 256 << 10;
/// The most words in a record, with its header.
pub(crate) const MAX_WORDS: usize = 20;

/// The body of a record.
pub trait Body: Pod {
    /// The kind in its header.
    const KIND: Kind;
}

macro_rules! records {
    ($($(#[$doc:meta])* $name:ident { $($(#[$field_doc:meta])* $field:ident: $type:ty,)* })*) => {
        $(
            $(#[$doc])*
            #[derive(Clone, Copy, Debug, PartialEq)]
            #[repr(C, align(8))]
            pub struct $name { $($(#[$field_doc])* pub $field: $type,)* }

            const _: () = assert!(size_of::<$name>() == 0 $(+ size_of::<$type>())* && size_of::<$name>() < MAX_WORDS * 8);
            // SAFETY: all its fields are integers or arrays of them.
            unsafe impl Zeroable for $name {}
            // SAFETY: as above, and the assertion shows that it has no padding.
            unsafe impl Pod for $name {}
            impl Body for $name { const KIND: Kind = Kind::$name; }
        )*

        /// Which record follows a header.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Kind { $($name,)* }

        impl Kind {
            /// Every kind, in the order of its number.
            pub const ALL: &[Self] = &[$(Self::$name,)*];
        }

        /// A record that was copied out of a lane.
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub enum Record { $($name($name),)* }

        impl Record {
            /// `None` if the body is not of this kind's size.
            pub(crate) fn decode(kind: Kind, body: &[u64]) -> Option<Self> {
                let bytes = bytemuck::cast_slice(body);
                match kind { $(Kind::$name => bytemuck::try_pod_read_unaligned(bytes).ok().map(Self::$name),)* }
            }
        }
    };
}

records! {
    /// A piece of a name. Each writer sends the pieces in order.
    NamePart { name: u64, offset: u32, total: u32, bytes: [u8; 128], }
    /// A pushed range, or a mark. `start` and `end` are ticks.
    Range { name: u64, domain: u64, start: u64, end: u64, step: u32, depth: u16, flags: u16, }
    /// The start of a range that any thread may end.
    SpanStart { id: u64, name: u64, domain: u64, start: u64, step: u32, flags: u32, }
    /// The end of the range of a [`SpanStart`].
    SpanEnd { id: u64, end: u64, }
    /// A call of the vendor's API, with what was open when it began. `start` and `end` are ticks.
    Call { name: u64, start: u64, end: u64, correlation: u64, marker: u64, step: u32, flags: u32, }
    /// A kernel that ran.
    Kernel {
        name: u64, start: u64, end: u64, correlation: u64, dispatch: u64,
        /// What its [`CounterValue`]s know it by; 0 if it can have none.
        token: u64,
        /// In threads.
        grid: [u64; 3],
        block: [u16; 3], registers: u16, accum_registers: u32, scalar_registers: u32,
        shared_bytes: u32, scratch_bytes: u32,
        device: u32, stream: u32, queue: u32,
        /// 0 outside a graph.
        graph: u32,
    }
    /// A copy or a memset. `direction` is a [`Direction`]; `source` and `target` are each a [`Memory`].
    Transfer {
        start: u64, end: u64, correlation: u64, bytes: u64, device: u32, stream: u32, queue: u32, graph: u32,
        target_device: u32, direction: u16, source: u8, target: u8,
    }
    /// An allocation, or a free where `freed` is 1. `memory` is a [`Memory`].
    Allocation {
        time: u64, end: u64, correlation: u64, address: u64, bytes: u64, device: u32, memory: u16, freed: u16,
    }
    /// A GPU that the process can use. `architecture` and `uuid` are names. An AMD GPU has a `render_minor`.
    Device {
        name: u64, architecture: u64, uuid: u64, memory_bytes: u64, render_minor: u64, device: u32, compute_units: u32,
    }
    /// The name that the job gave to one of its threads.
    ThreadName { name: u64, tid: u64, }
    /// One of the `total` counters of the [`Kernel`] with this token. `value` has the bits of a float.
    CounterValue { token: u64, counter: u64, value: u64, total: u64, }
    /// A reading of a GPU. `value` has the bits of a float.
    Reading { name: u64, time: u64, value: u64, device: u64, }
    /// Samples of the program counter. `object` is the key of a code object. `offset` is in the `function`, which is a
    /// name, or with none in the object. `stall` is a name.
    Samples { object: u64, function: u64, offset: u64, stall: u64, time: u64, dispatch: u64, count: u32, device: u32, }
    /// A call of NCCL or RCCL that begins at the tick `time`, or with [`MEMBERSHIP`] a communicator that was joined,
    /// where `peer` is the key of a split. A communicator of 0 is unknown.
    Collective {
        name: u64, time: u64, communicator: u64, parent: u64, sequence: u64, bytes: u64,
        peer: u32, member: u32, size: u32, step: u32, flags: u64,
    }
    /// Something that the user should be told. `text` is a name. It is why `lost` things are missing, if any are.
    Notice { text: u64, lost: u64, }
    /// Stands for records that the vendor's library dropped. It is only ever counted, in the drop counters.
    VendorDrop { unused: u64, }
}

/// A [`Range`] with no extent.
pub const MARK: u16 = 1;
/// A [`Range`] that was never closed.
pub const UNFINISHED: u16 = 2;
/// A [`Range`] or [`SpanStart`] that is itself a step.
pub const IS_STEP: u16 = 4;
/// A [`Range`], [`SpanStart`] or [`Call`] that began while the job had the capture paused.
pub const PAUSED: u16 = 8;
/// A [`MARK`] of the call after which the job has the capture paused.
pub const PAUSE: u16 = 16;
/// A [`MARK`] of the call after which it has not.
pub const RESUME: u16 = 32;

/// A [`Call`] that gave the GPU work.
pub const LAUNCH: u32 = 2;
/// One that gave it more than one piece.
pub const MANY: u32 = 4;
/// A [`Call`] that only stands for the moment of a launch, and is no row.
pub const UNLISTED: u32 = 64;
/// A [`Call`] that launched a kernel for its thread's last [`Collective`]s.
pub const OF_COLLECTIVES: u32 = 128;
/// A [`Call`] in one of the samples of the `light` preset.
pub const SAMPLED: u32 = 256;
/// One between them. Its work may come or not.
pub const UNSAMPLED: u32 = 512;

/// A [`Collective`] that shares no kernel with those before it. One can be [`PAUSED`] too.
pub const FIRST: u16 = 1;
/// One that is captured into a graph, and does not run now.
pub const CAPTURED: u16 = 2;
/// One that is no operation.
pub const MEMBERSHIP: u16 = 4;

/// In a field of 64 bits that can be 0: it is unknown.
pub const UNKNOWN: u64 = u64::MAX;
/// In a field of 32 bits: there is none, or it is unknown.
pub const NONE: u32 = u32::MAX;

/// What a [`Call`] is of.
#[derive(Clone, Copy)]
pub enum Api {
    CudaRuntime,
    CudaDriver,
    Hip,
    HsaCore,
    HsaAmd,
    HsaImage,
    HsaFinalize,
    Rccl,
}

impl Api {
    /// Its part of a call's flags.
    pub const fn flags(self) -> u32 {
        (self as u32) << 16
    }

    pub fn is_in(self, flags: u32) -> bool {
        flags >> 16 == self as u32
    }
}

/// Which way a [`Transfer`] went.
#[derive(Clone, Copy)]
pub enum Direction {
    Unknown,
    HostToDevice,
    DeviceToHost,
    DeviceToDevice,
    HostToHost,
    PeerToPeer,
    Memset,
}

/// A kind of memory.
#[derive(Clone, Copy)]
pub enum Memory {
    Unknown,
    Pageable,
    Pinned,
    Device,
    Managed,
    Scratch,
}
