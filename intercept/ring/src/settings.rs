//! What gputap tells the interceptor, through the job's environment.

use crate::Ticks;

/// The environment variable that holds the encoded [`Settings`].
pub const SETTINGS_VARIABLE: &str = "GPUTAP_AGENT";
/// The environment variable by which a user names the CUPTI library to load.
pub const CUPTI_VARIABLE: &str = "GPUTAP_CUPTI";

macro_rules! settings {
    ($($(#[$doc:meta])* $field:ident: $type:ty,)*) => {
        /// Where to connect and what to record.
        #[derive(Clone, Debug, PartialEq)]
        pub struct Settings {
            $($(#[$doc])* pub $field: $type,)*
            /// The clock of ranges and calls.
            pub ticks: Ticks,
            /// A pattern for the names of the ranges that are steps.
            pub step_marker: String,
        }

        impl Settings {
            /// The fields in order, parted by spaces. Only the last can itself hold one.
            pub fn encode(&self) -> String {
                [$(self.$field.to_string(),)* (self.ticks == Ticks::Tsc).to_string(), self.step_marker.clone()].join(" ")
            }

            /// The inverse of [`Self::encode`].
            pub fn decode(mut text: &str) -> Option<Self> {
                let mut next = || {
                    let (word, rest) = text.split_once(' ')?;
                    text = rest;
                    Some(word)
                };
                Some(Self {
                    $($field: next()?.parse().ok()?,)*
                    ticks: if next()?.parse().ok()? { Ticks::Tsc } else { Ticks::Monotonic },
                    step_marker: text.to_owned(),
                })
            }
        }
    };
}

settings! {
    /// The abstract name of gputap's socket.
    socket: String,
    /// The user that gputap runs as. The interceptor gives its memory to no other.
    uid: u32,
    /// The size of an own lane: a power of two.
    lane_words: usize,
    /// Whether a writer waits for room.
    lossless: bool,
    /// How often the vendor's library is asked for its records.
    flush_ms: u64,
    /// Load the vendor's library at all.
    gpu: bool,
    /// Record kernels.
    kernels: bool,
    /// Record copies and memsets.
    copies: bool,
    /// Record allocations and frees.
    allocations: bool,
    /// Record ranges and marks.
    markers: bool,
    /// Record every API call, and not only launches.
    api: bool,
    /// Start paused.
    starts_paused: bool,
    /// Let the job pause and resume the capture.
    obeys_pauses: bool,
    /// Let those calls nest.
    nests_pauses: bool,
}
