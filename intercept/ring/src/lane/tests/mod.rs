mod model;
mod stress;

use super::*;
use crate::record::SpanEnd;

/// The memory of a lone lane.
struct Memory<W> {
    head: W,
    tail: W,
    drops: Vec<W>,
    data: Vec<W>,
    shared: bool,
}

impl<W: Word + Default> Memory<W> {
    fn new(words: usize, shared: bool) -> Self {
        let zeros = |count| std::iter::repeat_with(W::default).take(count).collect();
        let drops = zeros(Kind::SpanEnd as usize + 1);
        Self { head: W::default(), tail: W::default(), drops, data: zeros(words), shared }
    }

    fn lane(&self) -> Lane<'_, W> {
        Lane { head: &self.head, tail: &self.tail, drops: &self.drops, data: &self.data, shared: self.shared }
    }

    fn writer(&self, tid: u32) -> Writer<'_, W> {
        Writer::new(self.lane(), tid)
    }

    fn read(&self, reader: &mut Reader, dead: bool) -> Vec<Item> {
        let mut items = Vec::new();
        reader.mark(&self.lane());
        reader.drain(&self.lane(), dead, &mut |item| items.push(item));
        items
    }
}

/// A record of three words whose halves vouch for each other.
fn numbered(id: u64) -> SpanEnd {
    SpanEnd { id, end: !id }
}

fn whole(id: u64, tid: u32) -> Item {
    Item::Record(Record::SpanEnd(numbered(id)), tid)
}

/// A word that lets its thread do only so many stores, as if it were then killed.
#[derive(Default)]
struct Mortal(AtomicU64);

thread_local!(static STORES_LEFT: std::cell::Cell<u64> = const { std::cell::Cell::new(u64::MAX) });

impl Word for Mortal {
    fn load(&self, order: Ordering) -> u64 {
        self.0.load(order)
    }
    fn store(&self, value: u64, order: Ordering) {
        if STORES_LEFT.replace(STORES_LEFT.get().saturating_sub(1)) > 0 {
            self.0.store(value, order);
        }
    }
    fn add(&self, value: u64) {
        self.0.add(value);
    }
    fn exchange(&self, old: u64, new: u64) -> bool {
        self.0.exchange(old, new)
    }
}

#[test]
fn records_behind_a_writer_killed_at_any_store_are_salvaged() {
    for stores in 0..4 {
        let memory = Memory::<Mortal>::new(16, true);
        let mut reader = Reader::default();
        // Go round first, so that the torn record lies where others have been.
        for id in 0..7 {
            assert!(memory.writer(1).write(&numbered(id), || false));
            assert_eq!(memory.read(&mut reader, false), [whole(id, 1)]);
        }
        STORES_LEFT.set(stores);
        memory.writer(1).write(&numbered(7), || false);
        STORES_LEFT.set(u64::MAX);
        assert!(memory.writer(2).write(&numbered(8), || false));

        assert_eq!(memory.read(&mut reader, false), [], "a live writer may yet finish");
        let torn = Item::Torn((stores > 0).then_some(Kind::SpanEnd));
        assert_eq!(memory.read(&mut reader, true), [torn, whole(8, 2)]);
    }
}

#[test]
fn an_own_lane_shows_nothing_of_a_record_that_was_cut_short() {
    for stores in 0..4 {
        let memory = Memory::<Mortal>::new(16, false);
        let mut writer = memory.writer(1);
        assert!(writer.write(&numbered(0), || false));
        STORES_LEFT.set(stores);
        writer.write(&numbered(1), || false);
        STORES_LEFT.set(u64::MAX);
        assert_eq!(memory.read(&mut Reader::default(), true), [whole(0, 1)]);
    }
}

#[test]
fn indices_that_make_more_than_the_lane_seem_used_give_no_room() {
    let memory = Memory::<AtomicU64>::new(8, true);
    let lane = memory.lane();
    assert!(lane.has_room(105, 100, 3));
    assert!(!lane.has_room(106, 100, 3));
    assert!(!lane.has_room(120, 100, 3), "a stale tail");
    assert!(!lane.has_room(100, 101, 3), "a stale head");
    assert!(lane.has_room(1, u64::MAX - 1, 3), "counts that wrapped");
}

#[test]
fn garbage_is_counted_and_the_lane_works_again() {
    let mut random = fastrand::Rng::with_seed(1);
    for round in 0..2000 {
        let memory = Memory::<AtomicU64>::new(64, round % 2 == 0);
        let mut reader = Reader::default();
        memory.data.iter().for_each(|word| word.store(random.u64(..) & 0x1f_0f0f, Relaxed));
        memory.head.store(if round % 3 == 0 { random.u64(1..) } else { 64 }, Relaxed);
        assert!(!memory.read(&mut reader, true).is_empty());

        assert!(memory.writer(1).write(&numbered(5), || false));
        assert_eq!(memory.read(&mut reader, false), [whole(5, 1)]);
    }
}
