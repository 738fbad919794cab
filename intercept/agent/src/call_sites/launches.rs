//! The table of known launches. A job makes them in the same order in every step, and its own work between two
//! pushes this table out of the processor's caches. So each entry says which came next, and that one is fetched ahead.

use std::collections::HashMap;

use foldhash::fast::FixedState;

use super::known::KnownLaunch;
use super::memory::prefetch;
use super::stacks::Stack;
use crate::name::Name;

/// What a thread's frames stand for.
#[derive(Clone, Copy, Default)]
pub(super) struct Caller {
    /// A hash of the frames and of the modules that run in them, or 0 if there are no frames.
    pub(super) key: u64,
    pub(super) stack: Stack,
    /// The innermost running module that has a name.
    pub(super) module: Option<&'static Name<'static>>,
    pub(super) lacks_module_name: bool,
}

#[repr(C, align(64))]
struct Entry {
    key: u64,
    /// The place of the launch that followed this one last time.
    next: u32,
    /// Where it was last launched from.
    caller: Caller,
    known: KnownLaunch,
}

/// Where a thread is in the table. Any value is safe, since an entry is checked before it is used.
#[derive(Clone, Copy, Default)]
pub(super) struct Cursor {
    last: u32,
    expected: u32,
}

#[derive(Default)]
pub(super) struct Launches {
    entries: Vec<Entry>,
    places: HashMap<u64, u32, FixedState>,
}

impl Launches {
    pub(super) fn bytes(&self) -> usize {
        self.entries.len() * (size_of::<Entry>() * 3 / 2 + 32)
    }

    /// The caller with this key, if it is the one that the thread was expected to launch from.
    #[inline]
    pub(super) fn expected_caller(&self, cursor: Cursor, key: u64) -> Option<Caller> {
        self.entries.get(cursor.expected as usize).map(|entry| entry.caller).filter(|caller| caller.key == key)
    }

    #[inline]
    pub(super) fn find(&self, cursor: Cursor, key: u64) -> Option<u32> {
        let is_expected = self.entries.get(cursor.expected as usize).is_some_and(|entry| entry.key == key);
        if is_expected { Some(cursor.expected) } else { self.places.get(&key).copied() }
    }

    pub(super) fn add(&mut self, key: u64, known: KnownLaunch) -> u32 {
        let place = self.entries.len() as u32;
        self.entries.push(Entry { key, next: 0, caller: Caller::default(), known });
        self.places.insert(key, place);
        place
    }

    /// Moves a thread on to the launch at `place`, which `caller` makes.
    #[inline]
    pub(super) fn visit(&mut self, cursor: &mut Cursor, place: u32, caller: Caller) -> &mut KnownLaunch {
        if let Some(last) = self.entries.get_mut(cursor.last as usize).filter(|_| place != cursor.expected) {
            last.next = place;
        }
        *cursor = Cursor { last: place, expected: self.entries[place as usize].next };
        self.entries.get(cursor.expected as usize).inspect(|&entry| prefetch(entry));
        let entry = &mut self.entries[place as usize];
        entry.caller = caller;
        &mut entry.known
    }
}
