//! The paths of the job's live modules. Only the interpreter can find them, and it does so when it is asked.

use std::collections::HashMap;

use foldhash::fast::FixedState;

use crate::name::{Name, intern};

const MAX_MODULES: usize = 100_000;
/// A module that is made anew in each step never has a name, so the interpreter is asked less and less often.
const MAX_INTERVAL: u32 = 4096;

#[derive(Default)]
pub(super) struct Modules {
    by_address: HashMap<usize, &'static Name<'static>, FixedState>,
    /// How many launches of modules with no name lie between two requests, and how many have come since the last.
    interval: u32,
    waited: u32,
    /// Rises whenever an address gets another meaning.
    pub(super) epoch: u64,
}

impl Modules {
    #[inline]
    pub(super) fn path_of(&self, address: usize) -> Option<&'static Name<'static>> {
        self.by_address.get(&address).copied()
    }

    /// An empty path says that the module has been freed.
    pub(super) fn name(&mut self, address: usize, path: &[u8]) {
        self.by_address.remove(&address);
        self.epoch += 1;
        if path.is_empty() {
            // Where a whole model goes, another is likely to come.
            self.interval /= 2;
        } else if self.by_address.len() < MAX_MODULES {
            self.by_address.extend(intern(Name::new(path)).map(|name| (address, name)));
        }
    }

    /// Counts a launch of a module that has no name. `is_new` says that the job has not made this launch before.
    pub(super) fn is_time_to_ask(&mut self, is_new: bool) -> bool {
        self.waited += 1;
        let is_due = self.waited > self.interval;
        if is_due {
            (self.waited, self.interval) = (0, (3 * self.interval + 1).min(MAX_INTERVAL));
        }
        is_due || is_new
    }
}
