//! Prints the seconds that a bare `ArrowWriter` takes for the rows of some of gputap's files, with gputap's settings.
#![allow(clippy::print_stdout, reason = "that is its result")]

use std::fs::File;
use std::time::{Duration, Instant};

use anyhow::Result;
use gputap_core::internal::{AnyRow, Rows};
use gputap_formats::parquet::{read, stored_columns, writer_options};
use parquet::arrow::ArrowWriter;

fn main() -> Result<()> {
    let mut spent = Duration::ZERO;
    for path in std::env::args().filter(|argument| argument.ends_with(".parquet")) {
        // Batches as the live source makes them, not as a reader does.
        let (mut rows, mut batches) = (Rows::default(), Vec::new());
        for batch in read(File::open(path)?)? {
            batches.extend(AnyRow::of(&batch?).filter_map(|(origin, row)| row.push(&origin, &mut rows)));
        }
        batches.extend(rows.finish());
        let Some(first) = batches.first() else { continue };
        let (started, options) = (Instant::now(), writer_options(first.table(), "job", "host"));
        let schema = stored_columns(first.records())?.schema();
        let mut writer = ArrowWriter::try_new_with_options(tempfile::tempfile()?, schema, options)?;
        for batch in &batches {
            writer.write(&stored_columns(batch.records())?)?;
        }
        writer.close()?;
        spent += started.elapsed();
    }
    println!("{}", spent.as_secs_f64());
    Ok(())
}
