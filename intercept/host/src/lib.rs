//! gputap's side of a capture: it starts the job with the interceptor in it, and reads the rings into rows.
//! None of this crate's Rust API is stable.

mod agent;
mod launch;
mod live;

pub use agent::{Agent, Finding};
pub use launch::{Job, end_like};
pub use live::{Ending, Live, Seen};

/// The rank of gputap's own process, by the rule that gives each of the job's processes its own.
pub fn own_rank() -> i32 {
    gputap_ring::Hello::of_this_process().rank
}
