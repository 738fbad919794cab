//! The flags of each family of records. The reader may meet any bits in them.

use bitflags::bitflags;
use bytemuck::{Pod, Zeroable};

/// The flags of a [`super::Range`] or a [`super::SpanStart`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct RangeFlags(u16);

bitflags! {
    impl RangeFlags: u16 {
        /// A mark: a moment, with no duration.
        const MARK = 1;
        /// The range was never closed.
        const UNFINISHED = 1 << 1;
        /// The range is itself a step.
        const IS_STEP = 1 << 2;
        /// The range began while the job had the capture paused.
        const PAUSED = 1 << 3;
        /// The mark of a call that paused the capture.
        const PAUSE = 1 << 4;
        /// The mark of a call that resumed the capture.
        const RESUME = 1 << 5;
        /// The mark of the moment at which a profiler of the job's own got the GPU.
        const STEPPED_ASIDE = 1 << 14;
        /// The mark of the moment at which gputap got the GPU back from that profiler.
        const CAME_BACK = 1 << 15;
    }
}

/// The flags of a [`super::Call`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct CallFlags(u16);

bitflags! {
    impl CallFlags: u16 {
        /// The call gave the GPU work.
        const LAUNCH = 1;
        /// The call gave the GPU more than one kernel or copy.
        const MANY = 1 << 1;
        /// The call began while the job had the capture paused.
        const PAUSED = 1 << 2;
        /// The record only notes the moment of a launch or a wait, and becomes no row of `api_calls`.
        const NO_ROW = 1 << 3;
        /// The call launched the kernel of its thread's last [`super::Collective`]s.
        const COLLECTIVE_KERNEL = 1 << 4;
        /// The call lies in a sample.
        const SAMPLED = 1 << 5;
        /// The call lies between two samples, so its work may or may not be delivered.
        const UNSAMPLED = 1 << 6;
        /// The call can wait for the GPU.
        const MAY_BLOCK = 1 << 7;
    }
}

/// The flags of a [`super::Collective`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct CollectiveFlags(u64);

bitflags! {
    impl CollectiveFlags: u64 {
        /// The first of the operations that share one kernel.
        const FIRST = 1;
        /// The operation is captured into a graph, and does not run now.
        const CAPTURED = 1 << 1;
        /// The record describes a communicator, and no operation.
        const MEMBERSHIP = 1 << 2;
        /// The operation began while the job had the capture paused.
        const PAUSED = 1 << 3;
        /// The operation lies between two samples, so its kernel is not seen.
        const UNSAMPLED = 1 << 4;
    }
}
