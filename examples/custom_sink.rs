//! gputap with one more sink, which prints slow kernels. Use it like `gputap`, with a config that has:
//! `sink = [{ type = "slow_kernels", above_ns = 1_000_000 }]`

use std::io::Write;

use gputap::arrow::array::{AsArray, StringArray};
use gputap::arrow::datatypes::{Int32Type, Int64Type};
use gputap::{Batch, Receipt, Registry, Result, Sink, Table, async_trait};

#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
struct SlowKernels {
    above_ns: i64,
}

#[async_trait]
impl Sink for SlowKernels {
    async fn write(&mut self, batch: Batch, receipt: Receipt) -> Result<()> {
        if batch.table() != Table::Kernels {
            receipt.filtered();
            return Ok(());
        }
        let rows = batch.records();
        let names = rows["name"].as_dictionary::<Int32Type>().downcast_dict::<StringArray>().expect("names are text");
        for (name, duration) in names.into_iter().zip(rows["duration_ns"].as_primitive::<Int64Type>()) {
            if let Some((name, duration)) = name.zip(duration).filter(|&(_, duration)| duration > self.above_ns) {
                // After an error the receipt is dropped, which counts its rows as lost.
                writeln!(std::io::stdout(), "{name:?} took {duration} ns")?;
            }
        }
        receipt.written();
        Ok(())
    }
}

fn main() -> std::process::ExitCode {
    gputap::main(Registry::default().sink("slow_kernels", |options, _| Ok(Box::new(options.parse::<SlowKernels>()?))))
}
