//! Why a GPU waited: the values of the column `cause`.

use crate::value::{Text, text};

/// Where two overlap, the earlier one is blamed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Cause {
    /// The host saved a checkpoint.
    Checkpoint,
    /// It compiled.
    Compile,
    /// Python collected garbage.
    GarbageCollection,
    /// It waited for a data loader.
    DataLoading,
    /// It waited for the GPU, and so lost its lead.
    Synchronize,
    /// It was inside an operator.
    Operator,
    /// It ran Python, or a function that Python called.
    Python,
    /// It launched more slowly than the GPU worked.
    LaunchOverhead,
    /// Nothing says what it did.
    Unknown,
    /// The model was in evaluation mode. That is a row of `phases`, and never the cause of idle time.
    Evaluation,
}

const NAMES: &[(Cause, Text)] = &[
    (Cause::Checkpoint, text!("checkpoint")),
    (Cause::Compile, text!("compile")),
    (Cause::GarbageCollection, text!("garbage_collection")),
    (Cause::DataLoading, text!("data_loading")),
    (Cause::Synchronize, text!("synchronize")),
    (Cause::Operator, text!("operator")),
    (Cause::Python, text!("python")),
    (Cause::LaunchOverhead, text!("launch_overhead")),
    (Cause::Unknown, text!("unknown")),
    (Cause::Evaluation, text!("evaluation")),
];

impl Cause {
    /// Every cause.
    pub fn all() -> impl Iterator<Item = Self> {
        NAMES.iter().map(|known| known.0)
    }

    /// Its value in the tables.
    pub fn name(self) -> Text {
        NAMES[self as usize].1.clone()
    }

    /// The inverse of [`Self::name`]. Any other text is [`Self::Unknown`].
    pub fn named(name: &str) -> Self {
        NAMES.iter().find(|known| known.1 == name).map_or(Self::Unknown, |known| known.0)
    }

    /// What the host did, for a sentence.
    pub fn in_words(self) -> &'static str {
        match self {
            Self::Checkpoint => "a checkpoint",
            Self::Compile => "compiling",
            Self::GarbageCollection => "garbage collection",
            Self::DataLoading => "data loading",
            Self::Synchronize => "a synchronization",
            Self::Operator => "an operator",
            Self::Python => "Python",
            Self::LaunchOverhead => "launches",
            Self::Unknown => "an unknown cause",
            Self::Evaluation => "evaluation",
        }
    }
}

/// Whether a call of CUDA or HIP that took this long has waited for the GPU. A copy that is only queued takes less time.
pub fn has_blocked(function: &str, duration_ns: i64) -> bool {
    const QUEUED_COPY_NS: i64 = 25_000;
    let is_of_a_runtime = function.starts_with("cu") || function.starts_with("hip");
    is_of_a_runtime
        && (function.contains("Synchronize")
            || (duration_ns > QUEUED_COPY_NS && function.contains("Memcpy") && !function.contains("DtoD")))
}
