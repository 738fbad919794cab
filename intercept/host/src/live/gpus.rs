//! The GPUs that one process has used. It sees all of its host's, and its work can come before it names them.

use std::collections::{BTreeMap, BTreeSet};

use gputap_core::internal::Text;

/// More than a host has. The numbers come from the job.
const MAX_DEVICES: u32 = 1024;

#[derive(Default)]
pub(super) struct Gpus {
    uuids: BTreeMap<u32, Text>,
    used: BTreeSet<u32>,
    /// Those that have become known as used since the last look.
    pub(super) fresh: Vec<Text>,
}

impl Gpus {
    pub(super) fn name(&mut self, device: u32, uuid: Text) {
        if device < MAX_DEVICES && self.uuids.insert(device, uuid.clone()).is_none() && self.used.contains(&device) {
            self.fresh.push(uuid);
        }
    }

    #[inline]
    pub(super) fn use_device(&mut self, device: u32) {
        if device < MAX_DEVICES && self.used.insert(device) {
            self.fresh.extend(self.uuids.get(&device).cloned());
        }
    }

    pub(super) fn uuid(&self, device: u32) -> Option<Text> {
        self.uuids.get(&device).cloned()
    }

    /// The process's number for a GPU, if it has used it.
    pub(super) fn number_of(&self, uuid: &Text) -> Option<i32> {
        self.used.iter().find(|device| self.uuids.get(device) == Some(uuid)).map(|&device| device as i32)
    }
}
