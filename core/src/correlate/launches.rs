//! Launches that wait for their work on the GPU, within a budget of memory.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use foldhash::HashMap;
use gputap_tables::Text;

use crate::cache::GenerationalCache;

/// About half a million launches, over all processes.
const WAITING_BYTES: usize = 48 << 20;
/// Some thousands of launches that may have more work to come, as a graph's launch has.
const MATCHED_BYTES: usize = 1 << 20;
/// A page holds the launches of this many consecutive correlation ids.
const PAGE_IDS: u64 = 256;

/// What was true when work was launched.
#[derive(Clone, Debug, Default)]
pub struct Launch {
    /// When the launch call began.
    pub start_ns: i64,
    /// The launching thread.
    pub tid: Option<i64>,
    /// The innermost range on that thread.
    pub marker: Option<Text>,
    /// Where it was called from.
    pub call_site: Option<i64>,
    /// The open step.
    pub step: Option<i64>,
    /// The sample that it is in.
    pub sample: Option<i64>,
    /// For how many like it its work stands.
    pub weight: Option<i32>,
    /// Whether the capture was paused, so that the work is left out.
    pub is_paused: bool,
    /// Whether it launches several pieces of work, as a graph's launch does.
    pub has_many: bool,
    /// Whether its kernel's grid was taken for blocks by the source, although this function gives it in threads.
    pub grid_is_in_threads: bool,
}

impl Launch {
    /// A list is up to half empty. Launches share their range's name, so each is charged a part of it.
    #[inline]
    fn bytes(&self) -> usize {
        size_of::<Entry>() * 3 / 2 + self.marker.as_ref().map_or(0, |marker| marker.len() / 8)
    }
}

/// The memory for waiting launches that all processes of a source share.
#[derive(Clone, Default)]
pub struct LaunchBudget(Arc<AtomicUsize>);

/// A correlation id, and its launch until that is matched.
type Entry = (u64, Option<Launch>);

#[derive(Default)]
struct Page {
    /// Sorted by id.
    entries: Vec<Entry>,
    waiting: usize,
    /// Where the next match is likely to be.
    cursor: usize,
}

/// One process's launches by correlation id.
///
/// Ids rise, and work mostly comes in the order of its launches. Pages of neighbouring ids turn both into sequential
/// access to memory, where a tree or a hash table of single launches would miss the cache at every kernel.
pub(super) struct LaunchTable {
    pages: HashMap<u64, Page>,
    /// The length of the page that was added to last, which the next page is likely to reach too.
    last_page_len: usize,
    matched: GenerationalCache<u64, Launch>,
    bytes: usize,
    /// The part of `bytes` that the shared budget knows of.
    charged: usize,
    budget: LaunchBudget,
}

impl LaunchTable {
    pub(super) fn new(budget: &LaunchBudget) -> Self {
        let matched = GenerationalCache::new(MATCHED_BYTES);
        Self { pages: HashMap::default(), last_page_len: 0, matched, bytes: 0, charged: 0, budget: budget.clone() }
    }

    /// Of two launches with one id, the first is kept: it is the outer call.
    #[inline]
    pub(super) fn insert(&mut self, id: u64, launch: Launch) {
        let fresh = || Page { entries: Vec::with_capacity(self.last_page_len), ..Page::default() };
        let page = self.pages.entry(id / PAGE_IDS).or_insert_with(fresh);
        let place = match page.entries.last() {
            Some(last) if last.0 >= id => match page.entries.binary_search_by_key(&id, |entry| entry.0) {
                Ok(known) if page.entries[known].1.is_some() => return,
                Ok(matched) => {
                    page.entries.remove(matched);
                    matched
                }
                Err(place) => place,
            },
            _ => page.entries.len(),
        };
        self.bytes += launch.bytes();
        page.waiting += 1;
        page.entries.insert(place, (id, Some(launch)));
        self.last_page_len = page.entries.len();
        if place == 0 {
            self.keep_to_budget();
        }
    }

    /// The launch of some work. `may_have_more` says that other work may have the same launch.
    #[inline]
    pub(super) fn find(&mut self, id: u64, may_have_more: bool) -> Option<Launch> {
        let Some(launch) = self.take_waiting(id) else { return self.matched.get(&id).cloned() };
        self.bytes -= launch.bytes();
        if may_have_more || launch.has_many {
            self.matched.keep(id, launch.clone(), launch.bytes());
        }
        Some(launch)
    }

    #[inline]
    fn take_waiting(&mut self, id: u64) -> Option<Launch> {
        let page = self.pages.get_mut(&(id / PAGE_IDS))?;
        let place = match page.entries.get(page.cursor) {
            Some(entry) if entry.0 == id => page.cursor,
            _ => page.entries.binary_search_by_key(&id, |entry| entry.0).ok()?,
        };
        let launch = page.entries[place].1.take()?;
        page.cursor = place + 1;
        page.waiting -= 1;
        if page.waiting == 0 {
            self.pages.remove(&(id / PAGE_IDS));
        } else if page.waiting * 8 < page.entries.len() {
            // A launch whose work never comes must not keep a whole page.
            page.entries.retain(|entry| entry.1.is_some());
            page.entries.shrink_to_fit();
        }
        Some(launch)
    }

    /// Brings the shared budget up to date. If that is spent and this process has more than its share, the oldest
    /// eighth of its launches is forgotten.
    pub(super) fn keep_to_budget(&mut self) {
        let share = WAITING_BYTES / Arc::strong_count(&self.budget.0);
        if self.charge() > WAITING_BYTES && self.bytes > share {
            let mut numbers: Vec<u64> = self.pages.keys().copied().collect();
            numbers.sort_unstable();
            for number in &numbers[..numbers.len().div_ceil(8)] {
                let forgotten = self.pages.remove(number).unwrap_or_default().entries;
                self.bytes -= forgotten.iter().filter_map(|entry| entry.1.as_ref()).map(Launch::bytes).sum::<usize>();
            }
            self.charge();
        }
    }

    /// Returns what all processes use.
    fn charge(&mut self) -> usize {
        let change = self.bytes.wrapping_sub(std::mem::replace(&mut self.charged, self.bytes));
        self.budget.0.fetch_add(change, Relaxed).wrapping_add(change)
    }

    /// The launches that have had no work yet.
    pub(super) fn waiting(&self) -> impl Iterator<Item = &Launch> {
        self.pages.values().flat_map(|page| &page.entries).filter_map(|entry| entry.1.as_ref())
    }
}

impl Drop for LaunchTable {
    fn drop(&mut self) {
        self.budget.0.fetch_sub(self.charged, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_that_floods_the_budget_forgets_its_own_oldest_launches_alone() {
        let budget = LaunchBudget::default();
        let (mut modest, mut flooding) = (LaunchTable::new(&budget), LaunchTable::new(&budget));
        (0..1000).for_each(|id| modest.insert(id, Launch::default()));
        (0..600_000).for_each(|id| flooding.insert(id, Launch::default()));
        (1000..2000).for_each(|id| modest.insert(id, Launch::default()));
        assert!(budget.0.load(Relaxed) < WAITING_BYTES + (1 << 20));
        assert!(flooding.find(0, false).is_none() && flooding.find(599_999, false).is_some());
        assert!((0..2000).all(|id| modest.find(id, false).is_some()) && modest.pages.is_empty());
        drop((modest, flooding));
        assert_eq!(budget.0.load(Relaxed), 0);
    }
}
