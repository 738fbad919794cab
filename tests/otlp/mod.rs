//! The OTLP sink, against a receiver on the official protos and against real collectors.

mod collectors;
mod contents;
mod faults;
mod rules;

use crate::support::{Receiver, Scratch};

const PROTOCOLS: [&str; 2] = ["http", "grpc"];
const STEP: &str = "push=step push=forward push=layer kernel=a pop pop kernel=b pop";

/// A receiver, and a folder whose `c.toml` writes Parquet and sends to it.
pub(crate) fn beside_parquet(protocol: &str, options: &str, keys: &str) -> (Scratch, Receiver) {
    let scratch = Scratch::new();
    let receiver = Receiver::start(&scratch, protocol, options);
    configure(&scratch, &format!("{}{keys}", receiver.sink(protocol)));
    (scratch, receiver)
}

fn configure(scratch: &Scratch, sink: &str) {
    std::fs::write(scratch.path("c.toml"), format!("capture.flush_every = '50ms'\n[[sink]]\ntype = 'parquet'\n{sink}"))
        .unwrap();
}
