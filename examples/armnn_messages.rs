//! Arm NN's protocol as a library: prints what a capture file holds, and each timeline message's bytes in big-endian order.
//!
//! `cargo run --example armnn_messages < capture.bin`
#![allow(clippy::print_stdout, reason = "that is what it is for")]

use std::io::Read;

use gputap::armnn::{Decoder, Encoding, Item};

fn main() -> gputap::Result<()> {
    let (mut decoder, mut piece, mut items) = (Decoder::default(), [0; 4096], Vec::new());
    let big_endian = Encoding { big_endian: true, ..Encoding::default() };
    while let length @ 1.. = std::io::stdin().read(&mut piece)? {
        decoder.feed(&piece[..length], |item| items.push(item));
        for item in items.drain(..) {
            match item? {
                Item::Message(message) => {
                    let length = big_endian.write_message(&message, &mut piece)?;
                    println!("{message:?} {:02x?}", &piece[..length]);
                }
                other => println!("{other:?}"),
            }
        }
    }
    Ok(decoder.finish()?)
}
