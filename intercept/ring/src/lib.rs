//! The shared memory between a job and gputap. This comment is its specification.
//!
//! Both sides are always of one build, since the `gputap` binary carries the interceptor. Nothing here is stable.
//!
//! # Handover
//!
//! gputap names an abstract Unix socket in the job's environment ([`Settings`]). Before a process writes, it
//! makes one size-sealed memfd and sends it there with a [`Hello`]. It waits for no answer and keeps no descriptor.
//! What is too large for records, such as a code object, goes the same way as a [`Parcel`], in a memfd of its own.
//!
//! # The segment
//!
//! The segment is an array of 64-bit words, and each is only ever accessed atomically.
//!
//! | Part | Words | Holds |
//! |---|---|---|
//! | Header | 32 | From gputap: the name epoch, whether the interceptor is to leave or to lend CUPTI, how many flushes it has asked for, and whether it has stopped reading. From the job: whether it exited in order, whether it holds CUPTI, how many of those flushes it has made, and how many seats it has used. From both: whether the capture is resumed |
//! | Lane controls | 48 for each of 33 lanes | `head`, `tail` and the drop counters, each on a cache line of its own |
//! | Seats | 272 for each of 256 | A thread's id and its open ranges |
//! | Own lanes | `lane_words` for each of 32 | Records of the thread that holds the seat of the same number |
//! | Shared lane | 4 × `lane_words` | Records of all other threads, and those that the vendor's library delivers |
//!
//! Pages that are never written take no memory. A thread gives its seat back when it ends.
//!
//! # Lanes
//!
//! `head` and `tail` count words and never wrap; a word's place is its count modulo the lane's size. A record is
//! a header word (kind, length, thread id) and one of the fixed-size structs in [`record`].
//!
//! - In an **own lane** the writer stores the record and then `head`. A writer that is killed in between has
//!   published nothing.
//! - In the **shared lane** a writer reserves room by a compare-and-swap on `head`, stores a header that is marked
//!   as pending, the body, and the header again without the mark. The reader zeroes what it has read. So once the
//!   process is dead, the reader can step over a half-written record: either its pending header gives its length,
//!   or all its words are still zero.
//!
//! A record that finds no room is counted in the lane's drop counters, which cannot overflow anything.
//!
//! # Names
//!
//! Records refer to a name by a 64-bit hash of its bytes. Each writer sends the bytes through its lane, in
//! [`record::NamePart`]s, before it first uses the hash. To bound its table, gputap starts a new *name epoch* now and
//! then: writers forget what they have sent, and gputap forgets the names that were not used in the last two epochs.
//!
//! # Open ranges
//!
//! A push goes to the thread's seat and not to a lane; the pop writes the whole range as one record. So a range is
//! exactly one row or exactly one loss, and the seats of a killed process say what it had open.
//!
//! # Trust
//!
//! The job can write anything anywhere in the segment. The reader takes the geometry from its own settings, keeps
//! its own copy of each `tail`, and copies a record out before it looks at it.

mod clock;
mod handover;
mod hello;
mod lane;
pub mod record;
mod seat;
mod segment;
mod settings;

pub use clock::Ticks;
pub use handover::{Greeting, Parcel, connect, excuse, receive, send, send_parcel};
pub use hello::Hello;
pub use lane::{Item, Reader, Writer};
pub use seat::Seat;
pub use segment::{Hold, LANES, SEATS, Segment};
pub use settings::{
    ATTACH_PAGE_BYTES, ATTACH_SETTINGS_AT, ATTACH_VARIABLE, CUPTI_VARIABLE, SETTINGS_VARIABLE, Settings,
};
