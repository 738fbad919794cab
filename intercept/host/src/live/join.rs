//! Launches, kept until their work on the GPU arrives, within a budget of bytes.

use std::collections::BTreeMap;

use gputap_core::internal::{Generations, Text};

/// About 600,000 launches that are still waiting for their work.
const WAITING_BYTES: usize = 48 << 20;
/// Some thousands of launches that may have more work to come, as a graph's has.
const MATCHED_BYTES: usize = 2 << 20;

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
    pub(super) sample: Option<i64>,
}

impl Launch {
    /// A tree's nodes are half full. Launches share their range's name, so each is charged a part of it.
    fn bytes(&self) -> usize {
        2 * size_of::<(u64, Self)>() + self.marker.as_ref().map_or(0, |marker| marker.len() / 8)
    }
}

pub(super) struct Launches {
    /// By process. Trees, since a hash table would keep the size of the worst backlog that there ever was.
    waiting: BTreeMap<u64, BTreeMap<u64, Launch>>,
    waiting_bytes: usize,
    matched: Generations<Key, Launch>,
}

impl Launches {
    pub(super) fn new() -> Self {
        Self { waiting: BTreeMap::new(), waiting_bytes: 0, matched: Generations::new(MATCHED_BYTES) }
    }

    /// Without room, the oldest of the process that has most are forgotten.
    pub(super) fn add(&mut self, (serial, correlation): Key, launch: Launch) {
        self.waiting_bytes += launch.bytes();
        self.waiting_bytes -=
            self.waiting.entry(serial).or_default().insert(correlation, launch).map_or(0, |it| it.bytes());
        while self.waiting_bytes > WAITING_BYTES
            && let Some((_, oldest)) =
                self.waiting.values_mut().max_by_key(|all| all.len()).and_then(BTreeMap::pop_first)
        {
            self.waiting_bytes -= oldest.bytes();
        }
    }

    /// The launch of some work. `more` says that it may have launched other work too.
    pub(super) fn find(&mut self, key: Key, more: bool) -> Option<Launch> {
        let Some(launch) = self.waiting.get_mut(&key.0).and_then(|all| all.remove(&key.1)) else {
            return self.matched.get(&key).cloned();
        };
        self.waiting_bytes -= launch.bytes();
        if more || launch.has_many {
            self.matched.keep(key, launch.clone(), launch.bytes());
        }
        Some(launch)
    }

    /// Takes out the launches of a process that never had their work.
    pub(super) fn forget(&mut self, serial: u64) -> Vec<Launch> {
        let all = self.waiting.remove(&serial).unwrap_or_default().into_values();
        all.inspect(|launch| self.waiting_bytes -= launch.bytes()).collect()
    }
}
