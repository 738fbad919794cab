//! The built-in stages that a config can name. Each is made from its table of options.

mod aggregate;
mod filter;
mod flight_recorder;
mod pc_decode;
mod rename;
#[cfg(test)]
mod tests;

pub use aggregate::aggregate;
pub use filter::filter;
pub use flight_recorder::flight_recorder;
pub use pc_decode::pc_decode;
pub use rename::{rename, truncated};
