//! What `gputap top` draws.

use gputap_tables::{grouped, human_time, printable};
use ratatui::prelude::*;
use ratatui::widgets::{Block, Borders, Paragraph, Row, Sparkline, Table, TableState, Wrap};

use crate::status::Status;
use crate::totals::Share;

/// The step time and the busy share are those of this many steps.
const LATEST: usize = 20;
const NONE: &str = "No capture of yours is running on this host. Start one with `gputap run -- COMMAND`.";

/// A capture, and its answer if it gave one.
pub(super) struct Seen {
    pub(super) pid: u32,
    pub(super) status: Option<Status>,
}

fn safe(text: &str) -> String {
    printable(text, 300)
}

/// The first `numbers` cells stand to the right.
fn row<const N: usize>(numbers: usize, cells: [impl Into<String>; N]) -> Row<'static> {
    let line = |(column, cell): (usize, String)| {
        Line::from(cell).alignment(if column < numbers { Alignment::Right } else { Alignment::Left })
    };
    Row::new(cells.map(Into::into).into_iter().enumerate().map(line))
}

fn table<'a>(head: Row<'a>, widths: &[u16], rows: impl Iterator<Item = Row<'a>>) -> Table<'a> {
    let widths = widths.iter().map(|&width| Constraint::Length(width)).chain([Constraint::Fill(1)]);
    Table::new(rows, widths).header(head.bold()).column_spacing(2)
}

fn titled(title: String) -> Block<'static> {
    Block::new().borders(Borders::TOP).border_style(Style::new().dim()).title(format!("{title} ").bold().not_dim())
}

fn state(status: &Status) -> (&'static str, Color) {
    match status {
        Status { has_failed: true, .. } => ("had errors", Color::Red),
        Status { lost: 1.., .. } => ("has losses", Color::Red),
        Status { is_paused: true, .. } => ("paused", Color::Yellow),
        _ => ("recording", Color::Reset),
    }
}

fn summary(Seen { pid, status }: &Seen) -> Row<'static> {
    let Some(status) = status else {
        return row(5, [&*pid.to_string(), "", "", "", "", "no answer", "it is stopped, or waits for a sink"]).red();
    };
    let latest = &status.recent_ns[status.recent_ns.len().saturating_sub(LATEST)..];
    let wall_ns: f64 = latest.iter().map(|step| step.0 as f64).sum();
    let traced = status.recent_ns.iter().rev().filter_map(|step| Some((step.0 as f64, step.1? as f64))).take(LATEST);
    let (traced_ns, busy_ns) = traced.fold((0.0, 0.0), |all, step| (all.0 + step.0, all.1 + step.1));
    let step = if latest.is_empty() { "-".into() } else { human_time(wall_ns / latest.len() as f64) };
    let busy = (traced_ns > 0.0).then(|| busy_ns / traced_ns).or(status.kernel_share);
    let busy = busy.map_or("-".into(), |share| format!("{:.0}%", 100.0 * share.min(1.0)));
    let ((word, color), job) = (state(status), safe(&format!("{} ({})", status.program, status.job)));
    row(5, [pid.to_string(), grouped(status.steps), step, busy, grouped(status.lost), word.into(), job]).fg(color)
}

pub(super) fn list(all: &[Seen], chosen: Option<usize>, area: Rect, buffer: &mut Buffer) {
    if all.is_empty() {
        return Paragraph::new(NONE).wrap(Wrap { trim: true }).render(area, buffer);
    }
    let head = row(5, ["pid", "steps", "step time", "GPU busy", "lost", "state", "job"]);
    let spacing = if area.width < 80 { 1 } else { 2 };
    let table = table(head, &[7, 9, 9, 8, 7, 10], all.iter().map(summary))
        .column_spacing(spacing)
        .row_highlight_style(Style::new().reversed());
    StatefulWidget::render(table, area, buffer, &mut TableState::new().with_selected(chosen));
}

fn steps(status: &Status, area: Rect, buffer: &mut Buffer) {
    let shown = &status.recent_ns[status.recent_ns.len().saturating_sub(area.width.into())..];
    let times: Vec<_> = shown.iter().map(|step| step.0.max(0) as u64).collect();
    let title = match times.iter().min().zip(times.iter().max()) {
        Some((&least, &most)) => {
            format!("The last {} steps: {} to {}", times.len(), human_time(least as f64), human_time(most as f64))
        }
        None => "No step has ended yet".into(),
    };
    Sparkline::default().block(titled(title)).data(times).blue().render(area, buffer);
}

pub(super) fn details(Seen { pid, status }: &Seen, area: Rect, buffer: &mut Buffer) {
    let Some(status) = status else { return };
    let chart = if status.recent_ns.is_empty() { 1 } else { (area.height / 4).clamp(2, 5) };
    let lines = if status.lines.is_empty() { 0 } else { (status.lines.len() as u16 + 2).min(area.height / 3) };
    let found = if status.findings.is_empty() { 0 } else { (status.findings.len() as u16 + 2).min(area.height / 3) };
    let heights =
        [chart, found, status.sinks.len() as u16 + 2, (status.losses.len() + status.sampling.len()) as u16 + 1, lines];
    let heights = heights.into_iter().map(Constraint::Length).chain([Constraint::Fill(1)]);
    let [top, findings, sinks, losses, source, kernels] = area.layout(&Layout::vertical(heights));
    steps(status, top, buffer);

    let rows = status.findings.iter().map(|finding| {
        let share = finding.share.map_or("-".into(), |share| format!("{:.0}%", 100.0 * share));
        row(2, [share, finding.rank.to_string(), safe(&finding.id), safe(&finding.title)]).yellow()
    });
    let found = table(row(2, ["costs", "rank", "id", "finding"]), &[5, 4, 18], rows);
    Widget::render(found.block(titled("Findings in the last minutes".into())), findings, buffer);

    let rows = status.sinks.iter().map(|sink| {
        let cells = [grouped(sink.written), grouped(sink.waiting), grouped(sink.lost), safe(&sink.name)];
        row(3, cells).fg(if sink.lost > 0 { Color::Red } else { Color::Reset })
    });
    let title = format!("Sinks of {pid}, with {:.1} MB in the spool", status.spool_bytes as f64 / 1e6);
    let head = row(3, ["rows written", "waiting", "lost", "sink"]);
    Widget::render(table(head, &[14, 10, 10], rows).block(titled(title)), sinks, buffer);
    let verdict = match status {
        Status { lost: 1.., .. } => Line::from("The data is incomplete.").red(),
        Status { has_failed: true, .. } => Line::from("No loss is counted so far, but there were errors.").red(),
        _ => Line::from("The data is complete so far."),
    };
    let lines = status.losses.iter().map(|line| Line::from(safe(line)).red());
    let sampling = status.sampling.iter().map(|line| Line::from(safe(line) + "."));
    Text::from_iter([verdict].into_iter().chain(lines).chain(sampling)).render(losses, buffer);

    shares("Top lines so far", ["launches", "line"], &status.lines).render(source, buffer);
    let title = if status.kernels.is_empty() { "Top kernels come with the first window" } else { "Top kernels so far" };
    shares(title, ["calls", "kernel"], &status.kernels).render(kernels, buffer);
}

fn shares(title: &str, [count, name]: [&str; 2], shares: &[Share]) -> impl Widget {
    let rows = shares.iter().map(|(name, calls, ns, share)| {
        row(3, [human_time(*ns as f64), format!("{:.1}%", 100.0 * share), grouped(*calls), safe(name)])
    });
    table(row(3, ["GPU time", "share", count, name]), &[9, 6, 11], rows).block(titled(title.into()))
}

pub(super) fn screen(all: &[Seen], chosen: usize, area: Rect, buffer: &mut Buffer) {
    let height = (all.len() as u16 + 2).clamp(3, (area.height / 3).max(3));
    let layout = Layout::vertical([Constraint::Length(height), Constraint::Fill(1), Constraint::Length(1)]);
    let [top, middle, bottom] = area.layout(&layout);
    list(all, (all.len() > 1).then_some(chosen), top, buffer);
    all.get(chosen).into_iter().for_each(|seen| details(seen, middle, buffer));
    "q quits, ↑ and ↓ choose a capture".dim().render(bottom, buffer);
}
