//! A report as a page for people.

use gputap_tables::{counted, human_time};

use super::{PARTS, Report, idle, ranks, stacks};
use crate::kernel_names::shortened;
use crate::page::{Block, Chart, Line, Page, Point, short_name};
use crate::row::{Row, percent};

const SHOWN_GPUS: usize = 16;
const SHOWN_HANGS: usize = 8;
const SHOWN_KERNELS: usize = 12;

fn table<const N: usize>(head: [&'static str; N], rows: &[Row], cells: impl Fn(&Row) -> [String; N]) -> Option<Block> {
    Block::table(head, rows.iter().map(|row| Line::of(cells(row))))
}

fn place(row: &Row) -> String {
    if row.has("line") { format!("{}:{}", row.text("file"), row.text("line")) } else { String::new() }
}

fn joined(parts: impl IntoIterator<Item = String>, with: &str) -> String {
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(with)
}

impl Report {
    /// What the text and the HTML show.
    pub fn page(&self) -> Page {
        let subject = if self.source.is_converted { self.source.inputs.join(" ") } else { self.source.job.clone() };
        let mut page = Page::new(format!("gputap report: {subject}"), self.about());
        let verdict = self.source.completeness.verdict().to_owned();
        let verdict = if self.complete == Some(false) { Block::Warning(verdict) } else { Block::Text(verdict) };
        page.add("What was recorded", [verdict].into_iter().chain(self.caveats.iter().cloned().map(Block::Warning)));
        page.add("Overhead", self.overhead_in_words().map(Block::Text));
        let findings = self.findings.iter().map(|finding| Block::Finding {
            title: finding.title.clone(),
            evidence: finding.evidence.clone(),
            advice: finding.advice.clone(),
        });
        let none =
            (self.findings.is_empty() && !self.ranks.is_empty()).then(|| Block::Text("Nothing stands out.".into()));
        page.add("Findings", findings.chain(none));
        page.add("Where the ranks hang", self.hangs.first().and_then(|hang| stacks::block(&hang.stacks)));
        self.code.add_to(&mut page);
        page.add("Why the GPU waited", idle::blocks(&self.idle_causes, self.extent.whole("first_ns")));
        self.add_ranks(&mut page);
        page.add("Goodput", self.goodput.iter().flat_map(|goodput| goodput.blocks()));
        page.add("Step time", self.step_time());
        page.add("Slow steps", self.slow_steps());
        page.add("Where the GPU's time went", self.breakdown());
        page.add("GPU memory", self.memory.block());
        page.add("Top kernels", self.kernels());
        self.add_details(&mut page);
        page
    }

    fn about(&self) -> String {
        let (extent, others) = (&self.extent, self.source.other_jobs as u64);
        let kernels = extent.number("kernels").max(extent.number("kernels_in_stats")) as u64;
        let parts = [
            self.processes.first().map(|process| process.text("name")),
            (!self.ranks.is_empty()).then(|| counted(self.ranks.len() as u64, "rank", "ranks")),
            Some(joined(self.gpus.iter().map(|gpu| gpu.text("name")), ", ")),
            Some(counted(kernels, "kernel", "kernels")),
            extent.has("first_ns").then(|| human_time(extent.number("last_ns") - extent.number("first_ns"))),
            (others > 0).then(|| format!("--job chooses among {} jobs here", others + 1)),
        ];
        joined(parts.into_iter().flatten(), " · ")
    }

    fn step_time(&self) -> Vec<Block> {
        let steps = &self.steps;
        if steps.number("count") == 0.0 {
            return Vec::new();
        }
        let head = ["steps", "fastest", "median", "mean", "90th", "99th", "slowest"];
        let times = ["min_ns", "p50_ns", "mean_ns", "p90_ns", "p99_ns", "max_ns"].map(|column| steps.time(column));
        let cells = [steps.count("count")].into_iter().chain(times);
        let point = |row: &Row| Point {
            at_ns: row.number("start_ns"),
            steps: [row.text("first_step"), row.text("last_step")],
            times_ns: ["min_ns", "mean_ns", "max_ns"].map(|column| row.number(column)),
        };
        let chart = Chart { points: self.step_times.iter().map(point).collect(), median_ns: steps.number("p50_ns") };
        let figures = Block::Figures(head.into_iter().zip(cells).collect());
        let of_kind = |row: &Row| {
            let [total, p50, p90, p99, max] =
                ["total_ns", "p50_ns", "p90_ns", "p99_ns", "max_ns"].map(|it| row.time(it));
            Line::of([row.text("kind"), row.count("count"), total, p50, p90, p99, max])
        };
        let head = ["kind", "steps", "time", "median", "90th", "99th", "slowest"];
        let kinds = Block::table(head, self.step_kinds.iter().map(of_kind));
        [figures].into_iter().chain(kinds).chain((chart.points.len() > 1).then_some(Block::Chart(chart))).collect()
    }

    fn slow_steps(&self) -> Vec<Block> {
        let line = |step: &Row| {
            let ratio = format!("{:.1}×", step.number("duration_ns") / step.number("median_ns"));
            let different = step.0["different"].as_array().into_iter().flatten().filter_map(|it| it.as_str());
            let different = joined(different.map(str::to_owned), "; ");
            let cells = [step.text("step"), step.text("rank"), step.time("duration_ns"), ratio, different];
            Line { command: step.has("command").then(|| step.text("command")), ..Line::of(cells) }
        };
        let table =
            Block::table(["step", "rank", "time", "of median", "what was different"], self.slow_steps.iter().map(line));
        let hint = "The command cuts out that step alone. Open the file that it writes at ui.perfetto.dev.";
        let has_commands = self.slow_steps.iter().any(|step| step.has("command"));
        table.into_iter().chain(has_commands.then(|| Block::Hint(hint.into()))).collect()
    }

    fn breakdown(&self) -> Vec<Block> {
        let mut gpus: Vec<_> = self.steady_gpu_time.iter().collect();
        let is_cut = gpus.len() > SHOWN_GPUS;
        if is_cut {
            gpus.sort_by(|a, b| b.number("compute_ns").total_cmp(&a.number("compute_ns")));
            gpus.drain(SHOWN_GPUS / 2..gpus.len() - SHOWN_GPUS / 2);
        }
        let line = |(name, row): (String, &Row)| {
            let whole_ns: f64 = PARTS.iter().map(|part| row.number(part)).sum();
            let shares = PARTS.map(|part| row.number(part) / whole_ns.max(1.0));
            let [a, b, c, d] = [0, 1, 2, 3].map(|it| format!("{} ({})", row.time(PARTS[it]), percent(shares[it])));
            Line { bar: shares.into(), ..Line::of([name, a, b, c, d, String::new()]) }
        };
        let step = (self.typical_step.number("steps") > 0.0 && self.steps.number("count") > 0.0)
            .then(|| ("median step".to_owned(), &self.typical_step));
        let name = |gpu: &Row| {
            let device = if gpu.has("device") { format!(", GPU {}", gpu.text("device")) } else { String::new() };
            format!("rank {}{device}", gpu.text("rank"))
        };
        let rows = step.into_iter().chain(gpus.into_iter().map(|gpu| (name(gpu), gpu)));
        let head = ["", "compute", "exposed communication", "exposed copy", "idle", ""];
        let cut = if is_cut { " These have the most and the least compute; the JSON has all." } else { "" };
        let span = if self.steps.number("count") > 0.0 { "second step" } else { "first work" };
        let hint = format!("A GPU's time runs from its process's {span} to its last.{cut}");
        Block::table(head, rows.map(line)).map_or(Vec::new(), |table| vec![table, Block::Hint(hint)])
    }

    fn kernels(&self) -> Option<Block> {
        let most = self.top_kernels.first()?.number("total_ns").max(1.0);
        let shown = &self.top_kernels[..SHOWN_KERNELS.min(self.top_kernels.len())];
        let names = shortened(&shown.iter().map(|row| row.text("name")).collect::<Vec<_>>());
        let line = |(row, name): (&Row, String)| {
            let mean = human_time(row.number("total_ns") / row.number("calls"));
            let cells = [row.time("total_ns"), percent(row.number("share")), row.count("calls"), mean, name];
            Line { bar: vec![row.number("total_ns") / most], full_name: Some(row.text("name")), ..Line::of(cells) }
        };
        Block::table(["time", "share", "calls", "each", "kernel"], shown.iter().zip(names).map(line))
    }

    fn add_ranks(&self, page: &mut Page) {
        page.add(
            "Other hangs",
            self.hangs.iter().skip(1).take(SHOWN_HANGS).map(|hang| Block::Text(hang.summary.clone())),
        );
        let late = |row: &Row| [row.text("rank"), row.time("wait_caused_ns"), row.count("times_last"), ranks::why(row)];
        page.add("Late ranks", table(["rank", "waiting caused", "came last", "why"], &self.late_ranks, late));
    }

    fn add_details(&self, page: &mut Page) {
        let operation = |row: &Row| {
            let speed = format!("{:.2} GB/s", row.number("bus_bytes_per_second") / 1e9);
            let which = format!("{} in {}", row.text("name"), row.text("communicator"));
            [speed, row.time("mean_ns"), row.count("bytes"), row.count("calls"), row.count("size"), which]
        };
        let head = ["bus bandwidth", "time", "bytes", "calls", "ranks", "operation"];
        page.add("Collectives", table(head, &self.bandwidth, operation));
        let kernel = |row: &Row, column| short_name(&row.text(column)).to_owned();
        let range = |row: &Row| [row.time("host_ns"), row.time("kernel_ns"), row.count("calls"), row.text("name")];
        page.add("Top ranges", table(["on the host", "its kernels", "calls", "range"], &self.top_ranges, range));
        let gap = |row: &Row| {
            let scopes = joined([row.text("host_range"), row.text("host_call")], " › ");
            let cause = if idle::is_known(row) { idle::cause_in_words(row) } else { String::new() };
            let host = Some(joined([cause, scopes], ", in ")).filter(|it| !it.is_empty());
            [
                row.time("idle_ns"),
                row.text("rank"),
                row.text("step"),
                host.unwrap_or("no recorded range or call".into()),
            ]
        };
        page.add("Longest idle gaps", table(["idle", "rank", "step", "the host was in"], &self.idle_gaps, gap));
        let counter = |row: &Row| {
            let mean =
                if row.number("mean") < 1000.0 { format!("{:.2}", row.number("mean")) } else { row.count("mean") };
            [row.text("counter"), mean, row.count("dispatches"), kernel(row, "name")]
        };
        page.add("Counters", table(["counter", "mean", "dispatches", "kernel"], &self.counters, counter));
        let hot = |row: &Row| {
            let offset =
                if row.has("address") { format!("{:#x}", row.number("address") as u64) } else { String::new() };
            let spot = joined([place(row), offset, kernel(row, "kernel")], " in ");
            [row.count("samples"), percent(row.number("share")), row.text("stall_reason"), spot]
        };
        page.add("Hot source lines", table(["samples", "share", "stalls on", "where"], &self.hot_lines, hot));
        let stall = |row: &Row| {
            let spot = joined([row.text("instruction"), place(row), kernel(row, "kernel")], " in ");
            [row.count("stall_cycles"), row.count("hits"), spot]
        };
        page.add("Thread-trace stalls", table(["cycles", "hits", "instruction"], &self.stalls, stall));
    }
}
