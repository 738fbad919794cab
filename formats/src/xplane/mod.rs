//! The `.xplane.pb` of JAX's and TensorFlow's profiler: planes for the host and each device, with lines of events.

mod events;
mod hlo;
mod operations;
mod planes;
mod proto;

use std::sync::{Arc, LazyLock};

use anyhow::Result;
use regex::bytes::Regex;

use crate::reading::{InputFile, Progress, Recording};

/// The file has no signature, but it starts with a plane, and that with its id and its name.
pub(crate) fn recognizes(head: &[u8]) -> bool {
    static START: LazyLock<Regex> = LazyLock::new(|| {
        let number = r"[\x80-\xff]{0,9}[\x00-\x7f]";
        Regex::new(&format!(r"(?-u)^\x0a{number}(\x08{number})?\x12[\x00-\x7f](/host:|/device:|Task Environment)"))
            .expect("the pattern is valid")
    });
    START.is_match(head)
}

/// A plane's names follow its events, so the file is read twice. Of one that is cut off, the whole planes are kept.
pub(crate) fn read(file: &InputFile, progress: &Progress, recording: &mut Recording) -> Result<()> {
    let mut space = planes::Space::default();
    let outcome = space.describe(&mut file.stream(&(Arc::new(|_| {}) as Progress))?);
    events::read(&mut file.stream(progress)?, space, recording).and(outcome)
}
