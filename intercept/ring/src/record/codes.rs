//! Enums that records hold as plain numbers, since the reader may meet any number there.

macro_rules! codes {
    ($($(#[$doc:meta])* $name:ident { $($variant:ident,)* })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $name { $($variant,)* }

        impl $name {
            /// The variant that `as` turns into this number, if there is one.
            #[inline]
            pub fn from_code(code: u16) -> Option<Self> {
                [$(Self::$variant,)*].get(usize::from(code)).copied()
            }
        }
    )*};
}

codes! {
    /// The API that a [`super::Call`] belongs to. The calls of those after `Hip` are reported only on request.
    Api { CudaRuntime, CudaDriver, Hip, HsaCore, HsaAmd, HsaImage, HsaFinalize, Rccl, HipCompiler, Rocdecode, Rocjpeg, }

    /// Which way a [`super::Transfer`] went.
    Direction { Unknown, HostToDevice, DeviceToHost, DeviceToDevice, HostToHost, PeerToPeer, Memset, }

    /// What ended a [`super::Step`].
    StepRule { Optimizer, Token, Marker, }

    /// A kind of memory.
    Memory { Unknown, Pageable, Pinned, Device, Managed, Scratch, }

    /// What a [`super::HostActivity`] is. `_gputap/activities.py` has the same numbers.
    Activity { DataLoading, Compile, Checkpoint, Evaluation, GarbageCollection, }

    /// What the vendor's library does between two samples.
    BetweenSamples { Off, Idle, Tracing, }

    /// The part of a training step that a launch belongs to.
    Phase { Unknown, Forward, Backward, Optimizer, }
}
