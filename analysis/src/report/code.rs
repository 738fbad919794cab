//! The part of a report that blames the job's own code: its lines, its modules and its operators.

use std::collections::BTreeMap;

use anyhow::Result;
use gputap_core::call_sites::{Owner, frames_of};
use serde::Serialize;

use super::source_lines::quote;
use crate::Database;
use crate::line_changes::file_name;
use crate::modules::Folding;
use crate::page::{Block, Flame, Line, Page};
use crate::row::{Row, percent};

const SHOWN: usize = 10;
/// As a share of the first row's time.
const LEAST_SHOWN: f64 = 0.002;
const LONGEST_MODULE: usize = 60;
const QUOTED: usize = 20;
const MAX_MODULES: usize = 200;
/// A line is said to be in a module or an operator that has at least this share of the line's time.
const MAIN_PART: f64 = 0.5;

/// Its fields are keys of the report's JSON.
#[derive(Default, Serialize)]
pub(super) struct Code {
    pub(super) top_lines: Vec<Row>,
    pub(super) top_model_lines: Vec<Row>,
    top_modules: Vec<Row>,
    top_operators: Vec<Row>,
    /// The job's FLOP/s over its GPUs' peak, in the median step.
    share_of_peak: Option<f64>,
    pub(super) attribution: Row,
    #[serde(skip)]
    pub(super) matrix_products: Vec<Row>,
    #[serde(skip)]
    pub(super) stacks: Vec<Row>,
}

/// `model.py:88`.
pub(super) fn place(row: &Row) -> String {
    let file = row.text("file");
    if row.has("line") { format!("{}:{}", file_name(&file), row.text("line")) } else { file_name(&file).to_owned() }
}

pub(super) fn flops_per_second(rate: f64) -> String {
    if rate >= 1e12 { format!("{:.0} TFLOP/s", rate / 1e12) } else { format!("{:.0} GFLOP/s", rate / 1e9) }
}

/// Gives each line its main module and operator, and its text. `prefix` chooses the columns of `parts` that hold the line.
fn describe_lines(lines: &mut [Row], parts: &[Row], prefix: &str, began_ns: i64) {
    let mut times = BTreeMap::<_, BTreeMap<String, f64>>::new();
    for part in parts {
        let line = (part.text(&format!("{prefix}file")), part.whole(&format!("{prefix}line")));
        for column in ["module", "operator"].into_iter().filter(|column| part.has(column)) {
            *times.entry((line.clone(), column)).or_default().entry(part.text(column)).or_default() +=
                part.number("total_ns");
        }
    }
    for (rank, row) in lines.iter_mut().enumerate() {
        let (file, line, least_ns) = (row.text("file"), row.whole("line"), MAIN_PART * row.number("total_ns"));
        for column in ["module", "operator"] {
            let times = times.remove(&((file.clone(), line), column)).unwrap_or_default();
            let main = if column == "module" { common_module(&times, least_ns) } else { None };
            row.set(column, main.or_else(|| times.into_iter().find(|it| it.1 > least_ns).map(|it| it.0)));
        }
        row.set("source", (rank < QUOTED).then(|| quote(&file, line, began_ns)).flatten());
    }
}

/// The innermost module that has more than `least_ns`, with the modules inside it.
fn common_module(times: &BTreeMap<String, f64>, least_ns: f64) -> Option<String> {
    let mut inclusive = BTreeMap::<&str, f64>::new();
    for (module, time_ns) in times {
        for end in module.match_indices('.').map(|it| it.0).chain([module.len()]) {
            *inclusive.entry(&module[..end]).or_default() += time_ns;
        }
    }
    inclusive.into_iter().filter(|it| it.1 > least_ns).map(|it| it.0).max_by_key(|it| it.len()).map(str::to_owned)
}

fn top_modules(parts: &[Row]) -> Vec<Row> {
    const SUMS: [&str; 3] = ["total_ns", "backward_ns", "share"];
    let mut sums = BTreeMap::<String, [f64; 3]>::new();
    for part in parts.iter().filter(|part| part.has("module")) {
        let totals = sums.entry(part.text("module")).or_default();
        totals.iter_mut().zip(SUMS).for_each(|(total, column)| *total += part.number(column));
    }
    let mut sums = Vec::from_iter(sums);
    sums.sort_by(|a, b| b.1[0].total_cmp(&a.1[0]));
    let row = |(module, [total_ns, backward_ns, share]): (String, [f64; 3])| {
        let mut row = Row::default();
        row.set("module", module);
        row.set("total_ns", total_ns as i64);
        row.set("backward_ns", backward_ns as i64);
        row.set("share", share);
        row
    };
    sums.into_iter().take(MAX_MODULES).map(row).collect()
}

impl Code {
    pub(super) async fn of(tables: &Database, extent: &Row, typical_step: &Row) -> Result<Self> {
        let sites = tables.row("site_extent").await?;
        if !sites.flag("has_sites") {
            return Ok(Self::default());
        }
        Self::read(tables, sites.number("kernels") < extent.number("kernels"), extent, typical_step).await
    }

    pub(super) async fn read(tables: &Database, from_detail: bool, extent: &Row, typical_step: &Row) -> Result<Self> {
        if from_detail {
            tables.substitute("site_times", "stored_site_times").await?;
        }
        let (mut parts, mut matrix_products) =
            (tables.rows("line_parts").await?, tables.rows("matrix_products").await?);
        let names: Vec<_> = parts.iter().map(|part| (part.text("module"), part.text("operator"))).collect();
        let folding = Folding::of(names.iter().map(|(module, operator)| (&module[..], &operator[..])));
        for row in parts.iter_mut().chain(&mut matrix_products).filter(|row| row.has("module")) {
            row.set("module", folding.folded(&row.text("module")));
        }
        let (mut top_lines, mut top_model_lines) =
            (tables.rows("top_lines").await?, tables.rows("top_model_lines").await?);
        describe_lines(&mut top_lines, &parts, "", extent.whole("first_ns"));
        describe_lines(&mut top_model_lines, &parts, "model_", extent.whole("first_ns"));

        let attribution = tables.row("attribution").await?;
        let busy = typical_step.number("busy_ns") / (typical_step.number("busy_ns") + typical_step.number("idle_ns"));
        let while_busy =
            attribution.has("share_of_peak_while_busy").then(|| attribution.number("share_of_peak_while_busy"));
        Ok(Self {
            top_lines,
            top_model_lines,
            top_modules: top_modules(&parts),
            top_operators: tables.rows("top_operators").await?,
            share_of_peak: while_busy.map(|share| share * busy).filter(|share| share.is_finite()),
            attribution,
            matrix_products,
            stacks: tables.rows("stack_times").await?,
        })
    }

    /// The most exact lines: those of a packaged model, and the user's own that do not just call that model.
    pub(super) fn lines(&self) -> impl Iterator<Item = &Row> {
        self.top_lines.iter().filter(|line| !line.flag("calls_package")).chain(&self.top_model_lines)
    }

    /// The frames outside the framework, under their phase.
    fn flame(&self) -> Option<Block> {
        let mut root = Flame::default();
        for row in self.stacks.iter().filter(|row| row.has("stack")) {
            let stack = row.text("stack");
            let frames = frames_of(&stack).rev().filter(|frame| frame.owner != Owner::Framework).map(|frame| {
                let line = frame.line.map(|line| format!(":{line}")).unwrap_or_default();
                format!("{}{line} {}", file_name(frame.file), frame.function)
            });
            let leaves =
                ["phase", "operator"].into_iter().filter(|column| row.has(column)).map(|column| row.text(column));
            root.add(frames.chain(leaves), row.number("total_ns"));
        }
        (root.total_ns > 0.0).then_some(Block::Flame(root))
    }

    pub(super) fn add_to(&self, page: &mut Page) {
        let coverage = format!(
            "{} of the time on the GPU has a line. The backward pass counts for the forward line that it belongs to.",
            percent(self.attribution.number("with_line"))
        );
        let lines = timed_table("line", &self.top_lines, line_words);
        page.add(
            "Top lines",
            lines.into_iter().flat_map(|table| [table, Block::Hint(coverage.clone())]).chain(self.flame()),
        );
        page.add("Top lines of the model's package", timed_table("line", &self.top_model_lines, line_words));
        page.add("Top modules", timed_table("module", &self.top_modules, shown_module));

        let most_ns = self.top_operators.first().map_or(1.0, |row| row.number("total_ns").max(1.0));
        let operator = |row: &Row| {
            let figure = |column, show: fn(f64) -> String| {
                if row.has(column) { show(row.number(column)) } else { String::new() }
            };
            let (dtypes, shapes) = (row.text("dtypes"), row.text("shapes").replace("], [", "]×[").replace(", ", ","));
            let shapes = shapes.get(1..shapes.len().saturating_sub(1)).unwrap_or_default();
            let what = format!("{} {} {shapes}", row.text("operator"), dtypes.split(',').next().unwrap_or_default());
            let (rate, of_peak) = (figure("flops_per_second", flops_per_second), figure("share_of_peak", percent));
            let cells = [row.time("total_ns"), percent(row.number("share")), rate, of_peak, what.trim().to_owned()];
            Line { bar: vec![row.number("total_ns") / most_ns], ..Line::of(cells) }
        };
        let head = ["time", "share", "speed", "of peak", "operator"];
        let peak = self
            .share_of_peak
            .map(|share| Block::Text(format!("The job runs at {} of its GPU's peak.", percent(share))));
        page.add("Top operators", Block::table(head, shown(&self.top_operators).map(operator)).into_iter().chain(peak));
    }
}

/// The layers of a model that is itself a `Sequential` have only numbers for names.
pub(super) fn shown_module(row: &Row) -> String {
    let module = row.text("module");
    // torch.profiler names modules by their classes, which makes long paths.
    if let Some((at, _)) = module.rmatch_indices('.').nth(2).filter(|_| module.len() > LONGEST_MODULE) {
        format!("…{}", &module[at..])
    } else if module.starts_with(|it: char| it == '*' || it.is_ascii_digit()) {
        format!("Sequential.{module}")
    } else {
        module
    }
}

/// The rows that the page has room for, less those that take next to no time.
fn shown(rows: &[Row]) -> impl Iterator<Item = &Row> {
    rows.iter().take(SHOWN).filter(|row| row.number("total_ns") >= LEAST_SHOWN * rows[0].number("total_ns"))
}

fn line_words(row: &Row) -> String {
    let inside = if row.has("module") { shown_module(row) } else { row.text("function") };
    let operator = if row.has("operator") { format!(", {}", row.text("operator")) } else { String::new() };
    format!("{} in {inside}{operator}", place(row))
}

fn timed_table(what: &'static str, rows: &[Row], words: impl Fn(&Row) -> String) -> Option<Block> {
    let most_ns = rows.first()?.number("total_ns").max(1.0);
    let line = |row: &Row| {
        let backward = Some(row.number("backward_ns") / row.number("total_ns")).filter(|&share| share > 0.0);
        let backward = backward.map(|share| format!("{:.0}%", 100.0 * share)).unwrap_or_default();
        let cells = [row.time("total_ns"), percent(row.number("share")), backward, words(row)];
        let source = row.0.get("source").and_then(|source| Some(source.as_str()?.to_owned()));
        Line { bar: vec![row.number("total_ns") / most_ns], source, ..Line::of(cells) }
    };
    Block::table(["time", "share", "backward", what], shown(rows).map(line))
}
