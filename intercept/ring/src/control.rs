//! The segment's header: gputap's requests to the interceptor, and the interceptor's answers.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::frame_layout::{FrameLayout, LAYOUT_WORDS};
use crate::rank::{RANK_WORDS, RankState};

/// The words in two cache lines, which processors fetch as a pair.
pub(crate) const LINE_WORDS: usize = 16;
pub(crate) const HEADER_WORDS: usize = 3 * LINE_WORDS;

// The first line holds what gputap writes, and what the job's threads read on every event.
const NAME_EPOCH: usize = 0;
const CLOSED: usize = 1;
const RESUME_COUNT: usize = 2;
const DETACH_REQUESTED: usize = 3;
const RELEASE_REQUESTED: usize = 4;
const FLUSHES_REQUESTED: usize = 5;
// The second line holds what only the job writes.
const EXITED: usize = LINE_WORDS;
const SLOTS_USED: usize = LINE_WORDS + 1;
const LIBRARY_STATE: usize = LINE_WORDS + 2;
const FLUSHES_DONE: usize = LINE_WORDS + 3;
const UNLISTED_RANGES: usize = LINE_WORDS + 4;
const FRAME_LAYOUT: usize = 2 * LINE_WORDS;
/// The last words of the header.
const RANK: usize = HEADER_WORDS - RANK_WORDS;

/// Whether the interceptor has CUPTI, which serves one profiler at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LibraryState {
    /// The interceptor has no use for the library, or cannot get it.
    Unavailable,
    /// The interceptor is tracing with it.
    Held,
    /// The interceptor has left it to another profiler, as gputap requested.
    Released,
}

/// The header of one segment.
#[derive(Clone, Copy)]
pub struct Control<'a>(pub(crate) &'a [AtomicU64; HEADER_WORDS]);

impl<'a> Control<'a> {
    /// Changes when writers must send their names again.
    #[inline]
    pub fn name_epoch(self) -> u64 {
        self.0[NAME_EPOCH].load(Relaxed)
    }

    /// Asks writers to send their names again.
    pub fn start_name_epoch(self) {
        self.0[NAME_EPOCH].fetch_add(1, Relaxed);
    }

    /// Whether recording has ended for good.
    #[inline]
    pub fn is_closed(self) -> bool {
        self.0[CLOSED].load(Relaxed) != 0
    }

    /// Ends the recording. Either side may call this.
    pub fn close(self) {
        self.0[CLOSED].store(1, Relaxed);
    }

    /// The job's calls that resumed the capture, less those that paused it. At 0, the capture is paused.
    #[inline]
    pub fn resume_count(self) -> &'a AtomicU64 {
        &self.0[RESUME_COUNT]
    }

    /// Tells an attached interceptor to hand over what it has, and stop. It answers with [`Self::set_exited`].
    pub fn request_detach(self) {
        self.0[DETACH_REQUESTED].store(1, Relaxed);
    }

    /// Whether [`Self::request_detach`] has been called.
    pub fn is_detach_requested(self) -> bool {
        self.0[DETACH_REQUESTED].load(Relaxed) != 0
    }

    /// Tells the interceptor to leave CUPTI to another profiler, or with `false` to take it back. It answers with
    /// [`Self::set_library_state`].
    pub fn request_release(self, release: bool) {
        self.0[RELEASE_REQUESTED].store(release.into(), Relaxed);
    }

    /// The last argument of [`Self::request_release`].
    pub fn is_release_requested(self) -> bool {
        self.0[RELEASE_REQUESTED].load(Relaxed) != 0
    }

    /// Says whether the interceptor has CUPTI now.
    pub fn set_library_state(self, state: LibraryState) {
        self.0[LIBRARY_STATE].store(state as u64, Relaxed);
    }

    fn is_library_state(self, state: LibraryState) -> bool {
        self.0[LIBRARY_STATE].load(Relaxed) == state as u64
    }

    /// Whether the interceptor has yet to answer the last [`Self::request_release`].
    pub fn is_release_pending(self) -> bool {
        self.is_library_state(if self.is_release_requested() { LibraryState::Held } else { LibraryState::Released })
    }

    /// Asks for all the records that the vendor's library holds, even those of work that has not ended.
    pub fn request_flush(self) {
        self.0[FLUSHES_REQUESTED].fetch_add(1, Relaxed);
    }

    /// Whether [`Self::request_flush`] has ever been called.
    #[inline]
    pub fn has_ever_requested_flush(self) -> bool {
        self.0[FLUSHES_REQUESTED].load(Relaxed) != 0
    }

    /// Runs `flush` if a flush has been requested, and then answers the request.
    pub fn flush_if_requested(self, flush: impl FnOnce()) {
        let requested = self.0[FLUSHES_REQUESTED].load(Relaxed);
        if requested != self.0[FLUSHES_DONE].load(Relaxed) {
            flush();
            self.0[FLUSHES_DONE].store(requested, Release);
        }
    }

    /// Whether the last [`Self::request_flush`] has been answered. `None` if the interceptor has no library that
    /// can be flushed in this way.
    pub fn has_flushed(self) -> Option<bool> {
        self.is_library_state(LibraryState::Held)
            .then(|| self.0[FLUSHES_DONE].load(Acquire) == self.0[FLUSHES_REQUESTED].load(Relaxed))
    }

    /// Says that the process has handed over all that it had.
    pub fn set_exited(self) {
        self.0[EXITED].store(1, Release);
    }

    /// Whether the process has handed over all that it had. A process that was killed has not.
    pub fn has_exited(self) -> bool {
        self.0[EXITED].load(Acquire) != 0
    }

    /// What the process knows of its rank.
    pub fn rank(self) -> RankState<'a> {
        RankState(&self.0[RANK..].as_chunks().0[0])
    }

    /// Publishes the layout of the job's Python, before any thread shows its state.
    pub fn set_frame_layout(self, layout: FrameLayout) {
        let words: [u64; LAYOUT_WORDS] = bytemuck::cast(layout);
        self.0[FRAME_LAYOUT..].iter().zip(words).for_each(|(word, value)| word.store(value, Relaxed));
    }

    /// The layout of the job's Python. It is valid once a thread shows its state.
    pub fn frame_layout(self) -> FrameLayout {
        bytemuck::cast::<[u64; LAYOUT_WORDS], _>(std::array::from_fn(|word| self.0[FRAME_LAYOUT + word].load(Relaxed)))
    }

    /// How many ranges are open on threads that have no range stack. They are lost if the process ends now.
    pub fn unlisted_ranges(self) -> &'a AtomicU64 {
        &self.0[UNLISTED_RANGES]
    }

    pub(crate) fn mark_slot_used(self, slot: usize) {
        self.0[SLOTS_USED].fetch_max(slot as u64 + 1, Release);
    }

    /// One more than the highest slot that a thread has ever taken.
    pub(crate) fn slots_used(self) -> usize {
        self.0[SLOTS_USED].load(Acquire) as usize
    }
}
