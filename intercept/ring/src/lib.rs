//! The shared memory between a job and gputap. This comment is its specification.
//!
//! Both sides are always of one build, since the `gputap` binary carries the interceptor. Nothing here is stable.
//!
//! # Handover
//!
//! gputap names an abstract Unix socket in the job's environment ([`Settings`]). Before a process writes, it
//! makes one size-sealed memfd and sends it there with a [`Hello`]. It waits for no answer and keeps no descriptor.
//! Data that is too large for records, such as a code object, goes the same way as an [`Attachment`], in a memfd of
//! its own.
//!
//! # The segment
//!
//! The segment is an array of 64-bit words, and each is only ever accessed atomically.
//!
//! | Part | Words | Holds |
//! |---|---|---|
//! | Header | 48 | The [`Control`] words: gputap's requests, the job's answers, and its [`FrameLayout`] |
//! | Buffer controls | 96 for each of 34 buffers | `head`, `tail` and 64 drop counters, on separate cache lines |
//! | Range stacks | 1,040 for each of 256 | A thread's id, the address of its Python state, and its open ranges |
//! | Thread buffers | `buffer_words` for each of 32 | Records of the thread whose slot has the same number |
//! | Shared buffer | 4 × `buffer_words` | Records of all other threads |
//! | Activity buffer | 4 × `buffer_words` | The kernels and copies that the vendor's library delivers |
//!
//! Each thread takes a numbered *slot*, and frees it when it ends. The first 256 slots have a range stack, and the
//! first 32 of them a thread buffer too. Pages that are never written take no memory.
//!
//! # Records
//!
//! A record is a header word, one of the fixed-size structs in [`record`], and an optional *payload* of bytes that is
//! padded to a whole word. The header holds the kind, the length in words, the payload's padding and the thread id.
//!
//! To add a kind of record, declare its struct in [`record`]. Nothing else in this crate changes, up to 64 kinds. A
//! payload holds at most [`Segment::max_payload_bytes`], which is 256 B to 4 KiB by the size of the buffers. The writer
//! must split longer data, and the decoder join it. Text is easier to send as a name, for which that is done already.
//!
//! # Buffers
//!
//! `head` and `tail` count words and never wrap; a word's place is its count modulo the buffer's size.
//!
//! - A thread buffer and the activity buffer have a **single writer**, which stores the record and then `head`. A
//!   writer that is killed in between has published nothing.
//! - The shared buffer has **many writers**. Each reserves room by a compare-and-swap on `head`, stores a header that
//!   is marked as pending, the rest of the record, and the header again without the mark. The reader zeroes what it
//!   has read. So once the process is dead, the reader can step over a half-written record: either its pending header
//!   gives its length, or all its words are still zero.
//!
//! A record that finds no room is counted in the buffer's drop counter for its kind.
//!
//! # Names
//!
//! Records refer to a name by a 64-bit hash of its bytes. Each writer sends the bytes through its own buffer, as the
//! payloads of [`record::NamePart`]s, before it first uses the hash. To bound its table, gputap starts a new *name
//! epoch* now and then: writers forget what they have sent, and gputap forgets the names that were not used in the
//! last two epochs.
//!
//! # Open ranges
//!
//! A push goes to the thread's [`RangeStack`] and not to a buffer; the pop writes the whole range as one record. So a
//! range is exactly one row or exactly one loss, and the stacks of a killed process say which ranges it had open.
//! A thread that has no slot only counts its open ranges, in [`Control::unlisted_ranges`].
//!
//! # Trust
//!
//! The job can write anything anywhere in the segment. The reader takes the geometry from its own settings, keeps
//! its own copy of each `tail`, and copies a record out before it looks at it.

mod buffer;
mod clock;
mod control;
mod frame_layout;
mod handover;
mod hello;
mod prefetch;
mod range_stack;
mod rank;
pub mod record;
mod segment;
mod settings;

pub use buffer::{Item, Writer};
pub use clock::Ticks;
pub use control::{Control, LibraryState};
pub use frame_layout::FrameLayout;
pub use handover::{Attachment, Message, connect, receive, send_attachment, send_error, send_hello};
pub use hello::Hello;
pub use prefetch::prefetch_bytes;
pub use range_stack::{MAX_OPEN_RANGES, RangeStack};
pub use rank::{RankProspect, RankState};
pub use segment::{Reader, Segment, THREAD_SLOTS};
pub use settings::{
    ATTACH_PAGE_BYTES, ATTACH_SETTINGS_AT, ATTACH_VARIABLE, CUPTI_VARIABLE, SETTINGS_VARIABLE, Settings,
};
