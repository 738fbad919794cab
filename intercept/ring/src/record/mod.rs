//! The records. Each is a struct of whole words with no padding, and is valid whatever its bits. Where the fields
//! do not fill the last word, add one named `padding`.
//!
//! These conventions hold for the fields of every record:
//!
//! - A *name* is the hash of a name, and 0 means none.
//! - A *tick* is a reading of [`crate::Ticks`].
//! - A *step* is the step's number plus one, and 0 means none.
//! - Times of work on the GPU are Unix nanoseconds, and 0 means unknown.
#![allow(missing_docs, reason = "fields are explained above, or where their name does not explain them")]

mod codes;
mod flags;

use bytemuck::{Pod, Zeroable};

pub use codes::{Activity, Api, BetweenSamples, Direction, Memory, Phase, StepRule};
pub use flags::{CallFlags, CollectiveFlags, RangeFlags};

/// The longest name that is kept whole. A longer one is cut here.
pub const MAX_NAME_BYTES: usize = 256 << 10;
/// In a field of 64 bits for which 0 is a valid value: the value is unknown.
pub const UNKNOWN: u64 = u64::MAX;
/// In an unsigned field of 32 bits: there is no value, or it is unknown.
pub const NONE: u32 = u32::MAX;

/// The number of kinds that the layout has drop counters for.
pub(crate) const MAX_KINDS: usize = 64;
const _: () = assert!(Kind::ALL.len() <= MAX_KINDS);

/// The largest struct. With a header and the longest payload, it still fits the smallest buffer, which has 1 KiB.
const MAX_BODY_BYTES: usize = 512;

/// The fixed-size part of a record.
pub trait Body: Pod {
    /// The kind that its header carries.
    const KIND: Kind;
}

/// Declares each record's struct, its [`Kind`] and its variant of [`Record`].
macro_rules! records {
    ($($(#[$doc:meta])* $name:ident { $($(#[$field_doc:meta])* $field:ident: $type:ty,)* })*) => {
        $(
            $(#[$doc])*
            #[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
            #[repr(C)]
            pub struct $name { $($(#[$field_doc])* pub $field: $type,)* }

            const _: () = assert!(align_of::<$name>() == 8 && size_of::<$name>() <= MAX_BODY_BYTES);

            impl Body for $name {
                const KIND: Kind = Kind::$name;
            }
        )*

        /// Which struct follows a header.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Kind { $($name,)* }

        impl Kind {
            /// Every kind, in the order of its number.
            pub const ALL: &[Self] = &[$(Self::$name,)*];
        }

        /// A record in the reader's private copy of its words.
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub enum Record<'a> { $($name(&'a $name),)* }

        impl<'a> Record<'a> {
            /// Splits the words after a header into the struct and the words of the payload. Returns `None` if they
            /// are too few for this kind.
            #[inline]
            pub(crate) fn decode(kind: Kind, words: &'a [u64]) -> Option<(Self, &'a [u64])> {
                match kind {
                    $(Kind::$name => {
                        let (body, payload) = words.split_at_checked(size_of::<$name>() / 8)?;
                        Some((Self::$name(bytemuck::from_bytes(bytemuck::cast_slice(body))), payload))
                    })*
                }
            }
        }
    };
}

records! {
    /// A part of a name that has `total` bytes. The payload holds the bytes from `offset` on. Each writer sends the
    /// parts in order, and all writers cut a name at the same places.
    NamePart { name: u64, offset: u32, total: u32, }

    /// A pushed range, or a mark. `start` and `end` are ticks.
    Range { name: u64, domain: u64, start: u64, end: u64, step: u32, depth: u16, flags: RangeFlags, }

    /// The start of a span, which is a range that any thread may end. `start` is a tick.
    SpanStart { id: u64, name: u64, domain: u64, start: u64, step: u32, flags: RangeFlags, padding: u16, }

    /// The end of the span whose [`SpanStart`] has this id. `end` is a tick.
    SpanEnd { id: u64, end: u64, }

    /// A step that has no range of its own. `start` and `end` are ticks, and `rule` is a [`StepRule`].
    Step { name: u64, start: u64, end: u64, step: u32, rule: u32, }

    /// Says that the job's framework reports the process's steps from now on.
    FrameworkSteps { unused: u64, }

    /// The work that had this step's number before the tick `until` is in no step.
    FalseStart { until: u64, step: u32, padding: u32, }

    /// A call of the vendor's API. `start` and `end` are ticks.
    Call {
        name: u64, start: u64, end: u64, correlation: u64,
        /// The name of the thread's innermost open range.
        marker: u64,
        /// The id of a launch's [`CallSite`], or 0.
        call_site: u64,
        /// With [`CallFlags::SAMPLED`], the number of the sample, and for how many steps its work stands. That is
        /// [`NONE`] in the job's start.
        sample: u32, weight: u32,
        step: u32, flags: CallFlags,
        /// An [`Api`].
        api: u16,
    }

    /// Where work was launched from. It is written before the first record that has its id, which is a hash of the rest.
    CallSite {
        id: u64,
        /// A name, with a line `function (file:line)` for each frame, from the innermost. A native frame is
        /// `0xADDRESS (file:0)`.
        stack: u64,
        /// A name, as is `operator`.
        module: u64,
        operator: u64,
        /// For a matrix product, a convolution or attention, a name like `aten::addmm _ float32[4,8] float32[8,2] [1]`:
        /// the operator, and then each input as a tensor, as numbers, or as `_`.
        call: u64,
        /// A [`Phase`].
        phase: u32,
        /// 1 for the first kernel of that call, and else 0.
        is_first_kernel: u32,
    }

    /// A kernel that ran.
    Kernel {
        name: u64, start: u64, end: u64, correlation: u64, dispatch: u64,
        /// The key by which [`CounterValue`]s refer to this kernel; 0 if it can have none.
        token: u64,
        /// For a node of a graph, the id of its [`CallSite`] at capture. Else 0, and its launch has the call site.
        call_site: u64,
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
        start: u64, end: u64, correlation: u64,
        /// As in a [`Kernel`].
        call_site: u64,
        bytes: u64, device: u32, stream: u32, queue: u32, graph: u32,
        target_device: u32, direction: u16, source: u8, target: u8,
    }

    /// An allocation, or a free where `freed` is 1. `memory` is a [`Memory`].
    Allocation {
        time: u64, end: u64, correlation: u64, address: u64, bytes: u64,
        /// 0 if it is unknown.
        tid: u64,
        device: u32, memory: u16, freed: u16,
    }

    /// A GPU that the process can use. `architecture` and `uuid` are names. Only AMD's have a `render_minor`.
    Device {
        name: u64, architecture: u64, uuid: u64, memory_bytes: u64, render_minor: u64, device: u32, compute_units: u32,
        simds: u32, waves_per_simd: u16, wave_size: u16,
    }

    /// The name that the job gave to one of its threads.
    ThreadName { name: u64, tid: u64, }

    /// One of the `total` counters of the [`Kernel`] with this token. `value` has the bits of a float.
    CounterValue { token: u64, counter: u64, value: u64, total: u64, }

    /// A reading of a GPU. `value` has the bits of a float.
    Reading { name: u64, time: u64, value: u64, device: u64, }

    /// Samples of the program counter at one place.
    Samples {
        /// The key of the code object.
        object: u64,
        /// The name of the function.
        function: u64,
        /// From the start of the function, or of the code object where `function` is 0.
        offset: u64,
        /// The name of the reason for the stall.
        stall: u64,
        time: u64, dispatch: u64, count: u32, device: u32,
    }

    /// A call of NCCL or RCCL. With [`CollectiveFlags::MEMBERSHIP`], a communicator that the process has joined.
    Collective {
        name: u64,
        /// The tick at which the call began.
        time: u64,
        /// An id that is equal on every rank; 0 if it is unknown.
        communicator: u64,
        parent: u64, sequence: u64, bytes: u64,
        /// The other rank of a send or a receive. For a membership, the key of the split.
        peer: u32,
        /// This process's rank in the communicator.
        member: u32,
        size: u32, step: u32, flags: CollectiveFlags,
    }

    /// A thread does something other than launching work. `start` and `end` are ticks, and `activity` is an [`Activity`].
    /// What can last long has two records, of which the first has no `end` and the second no `start`.
    HostActivity { start: u64, end: u64, call_site: u64, activity: u64, }

    /// The state of the framework's allocator, in bytes, at the tick `time`. `requested` is what it failed to allocate, or 0.
    AllocatorState {
        time: u64, allocated: u64, reserved: u64, peak: u64, limit: u64, requested: u64, call_site: u64,
        device: u32, step: u32,
    }

    /// What sampling has cost until the tick `time`. `between_samples` is a [`BetweenSamples`].
    Overhead {
        time: u64,
        /// The bits of floats, each a share: the measured overhead, its standard error, what a traced step costs, the
        /// traced part of the time, and an estimate of what the vendor's library costs between samples.
        figures: [u64; 5],
        step: u32, between_samples: u32,
    }

    /// A message for the user. `text` is a name. If `lost` is not 0, the text says why that many things are missing.
    Notice { text: u64, lost: u64, }

    /// Stands for records that the vendor's library dropped. It is never written, only counted in the drop counters.
    VendorDrop { unused: u64, }
}
