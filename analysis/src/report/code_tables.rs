//! The time on the GPU by line, module, operator, kernel and stack, for a viewer that has room for long tables.

use std::collections::HashMap;

use anyhow::Result;
use gputap_core::call_sites::{Owner, frames_of};
use serde::Serialize;

use super::code::Code;
use crate::row::Row;
use crate::{Database, shortened};

const KERNELS: usize = 500;
const DEEPEST: usize = 40;

#[derive(Clone, PartialEq, Eq, Hash, Serialize)]
struct Frame {
    file: String,
    line: Option<i32>,
    function: String,
}

#[derive(Serialize)]
struct Stack {
    /// Places in `frames`, from the outermost. The framework's own frames are left out.
    frames: Vec<usize>,
    phase: Option<String>,
    operator: Option<String>,
    total_ns: i64,
}

/// The same figures as the report's. No source is quoted.
#[derive(Serialize)]
pub struct CodeTables {
    #[serde(flatten)]
    code: Code,
    top_kernels: Vec<Row>,
    estimated: bool,
    frames: Vec<Frame>,
    stacks: Vec<Stack>,
}

fn stacks(rows: &[Row]) -> (Vec<Frame>, Vec<Stack>) {
    let (mut frames, mut places, mut stacks) = (Vec::new(), HashMap::new(), Vec::new());
    for row in rows.iter().filter(|row| row.has("stack")) {
        let stack = row.text("stack");
        let own = frames_of(&stack).filter(|frame| frame.owner != Owner::Framework).take(DEEPEST);
        let mut own = Vec::from_iter(own.map(|frame| {
            let frame = Frame { file: frame.file.into(), line: frame.line, function: frame.function.into() };
            *places.entry(frame).or_insert_with_key(|frame| {
                frames.push(frame.clone());
                frames.len() - 1
            })
        }));
        own.reverse();
        let [phase, operator] = ["phase", "operator"].map(|column| row.has(column).then(|| row.text(column)));
        stacks.push(Stack { frames: own, phase, operator, total_ns: row.whole("total_ns") });
    }
    (frames, stacks)
}

impl CodeTables {
    /// `from_detail` chooses between the rows of `kernels` and the aggregates. By default it is as in the report.
    pub async fn of(tables: &Database, from_detail: Option<bool>) -> Result<Self> {
        let none = Row::default();
        let (mut code, from_detail) = match from_detail {
            Some(from_detail) => (Code::read(tables, from_detail, &none, &none).await?, from_detail),
            None => {
                let extent = tables.row("extent").await?;
                (Code::of(tables, &extent, &none).await?, extent.number("kernels_in_stats") < extent.number("kernels"))
            }
        };
        code.top_lines.iter_mut().chain(&mut code.top_model_lines).for_each(|line| _ = line.0.remove("source"));
        let mut top_kernels =
            tables.rows_up_to(if from_detail { "top_kernels" } else { "top_kernel_stats" }, KERNELS).await?;
        let short_names = shortened(&Vec::from_iter(top_kernels.iter().map(|kernel| kernel.text("name"))));
        top_kernels.iter_mut().zip(short_names).for_each(|(kernel, name)| kernel.set("short_name", name));
        let (frames, stacks) = stacks(&code.stacks);
        Ok(Self { code, top_kernels, estimated: tables.row("scaling").await?.has("scale"), frames, stacks })
    }
}
