//! Launches, kept until their work on the GPU arrives, within a budget of bytes.

use gputap_core::internal::{Generations, Text};

/// About 300,000 launches that are still waiting for their work.
const WAITING_BYTES: usize = 32 << 20;
/// Some thousands of launches that may have more work to come, as a graph's has.
const MATCHED_BYTES: usize = 1 << 20;

/// A process's serial number, which unlike its pid is never used again, and a correlation id.
pub(super) type Key = (u64, u64);

/// What was so when work was launched.
#[derive(Clone)]
pub(super) struct Launch {
    pub(super) marker: Option<Text>,
    pub(super) start_ns: i64,
    pub(super) tid: u32,
    pub(super) step: u32,
    pub(super) paused: bool,
    pub(super) has_many: bool,
}

pub(super) struct Launches {
    waiting: Generations<Key, Launch>,
    matched: Generations<Key, Launch>,
}

impl Launches {
    pub(super) fn new() -> Self {
        Self { waiting: Generations::new(WAITING_BYTES), matched: Generations::new(MATCHED_BYTES) }
    }

    pub(super) fn add(&mut self, key: Key, launch: Launch) {
        keep(&mut self.waiting, key, launch);
    }

    /// The launch of some work. `more` says that it may have launched other work too.
    pub(super) fn find(&mut self, key: Key, more: bool) -> Option<Launch> {
        let Some(launch) = self.waiting.remove(&key) else { return self.matched.get(&key).cloned() };
        if more || launch.has_many {
            keep(&mut self.matched, key, launch.clone());
        }
        Some(launch)
    }

    /// Takes out the launches of a process that never had their work.
    pub(super) fn forget(&mut self, serial: u64) -> Vec<Launch> {
        self.waiting.remove_where(|key| key.0 == serial)
    }
}

fn keep(map: &mut Generations<Key, Launch>, key: Key, launch: Launch) {
    // Launches share their range's name, so each is charged a part of it.
    let share = launch.marker.as_ref().map_or(0, |marker| marker.len() / 8);
    map.keep(key, launch, share);
}
