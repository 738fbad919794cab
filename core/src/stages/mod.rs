//! The built-in stages. Each is made from its config table by a function that a registry can hold.

mod aggregate;
mod filter;
mod recorder;
mod rename;
mod stepper;
#[cfg(test)]
mod tests;

pub use aggregate::aggregate;
pub use filter::filter;
pub use recorder::flight_recorder;
pub use rename::rename;
pub use stepper::Stepper;
