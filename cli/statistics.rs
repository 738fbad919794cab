//! rocprofv3's summaries: tables of each name's durations, in its layout.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use gputap_core::Run;
use gputap_formats::{Domain, Statistics};
use gputap_storage::{DEFAULT_FOLDER, expand_placeholders};
use gputap_tables::{AnyRow, Batch, Text, printable};

use crate::arguments::{OutputFlags, SummaryFlags};
use crate::messages;

const MAX_NAME_WIDTH: usize = 4096;
/// A longer name pushes only its own line out of the columns.
const MAX_PADDED_WIDTH: usize = 120;

/// A table in Markdown. Its first row is the header, and its first `texts` columns are aligned left.
pub(crate) fn markdown(rows: &[Vec<String>], texts: usize) -> Vec<String> {
    let rows: Vec<Vec<_>> =
        rows.iter().map(|row| row.iter().map(|it| printable(it, MAX_NAME_WIDTH)).collect()).collect();
    let width =
        |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0).min(MAX_PADDED_WIDTH);
    let widths: Vec<_> = (0..rows.first().map_or(0, Vec::len)).map(width).collect();
    let line = |row: &Vec<String>| {
        let cell = |(column, (cell, &width)): (usize, (&String, &usize))| {
            if column < texts { format!("| {cell:width$} ") } else { format!("| {cell:>width$} ") }
        };
        row.iter().zip(&widths).enumerate().map(cell).collect::<String>() + "|"
    };
    let mut lines: Vec<_> = rows.iter().map(line).collect();
    lines.insert(
        1.min(lines.len()),
        widths.iter().map(|width| format!("|{}", "-".repeat(width + 2))).collect::<String>() + "|",
    );
    lines
}

/// The statistics of a run so far, and what to make of them at its end.
#[derive(Default)]
pub(crate) struct Tally {
    pub(crate) all: Statistics,
    /// On request, by pid and host.
    pub(crate) by_process: Option<BTreeMap<(i64, Text), Statistics>>,
    flags: SummaryFlags,
    /// Unless they are printed.
    file: Option<PathBuf>,
    /// A conversion replaces its outputs, and a live run never does.
    replaces: bool,
}

impl Tally {
    pub(crate) fn new(flags: &OutputFlags, run: &Run) -> Self {
        let name = flags.summary.summary_output_file.as_deref().filter(|name| !["stdout", "stderr"].contains(name));
        let file = name.map(|name| {
            let folder = flags.output_directory.as_deref().filter(|folder| !folder.contains("://"));
            let stem =
                flags.output_file.as_deref().unwrap_or(if run.lag().is_some() { "%hostname%/%pid%" } else { "out" });
            let name = format!("{}.txt", name.trim_end_matches(".txt"));
            let name = if name.starts_with('/') { name } else { format!("{stem}_{name}") };
            expand_placeholders(&Path::new(folder.unwrap_or(DEFAULT_FOLDER)).join(name).to_string_lossy(), run).into()
        });
        Self { flags: flags.summary.clone(), file, replaces: run.lag().is_none(), ..Self::default() }
    }

    pub(crate) fn by_process() -> Self {
        Self { by_process: Some(BTreeMap::new()), ..Self::default() }
    }

    pub(crate) fn add(&mut self, batch: &Batch) {
        for (origin, row) in AnyRow::of(batch) {
            self.all.add(&row);
            if let Some(processes) = &mut self.by_process {
                processes.entry((origin.pid, origin.host)).or_default().add(&row);
            }
        }
    }

    fn table(&self, title: &str, domains: &[&Domain]) -> Vec<String> {
        let ((unit, unit_ns), all) = (self.flags.unit(), domains.iter().map(|domain| domain.sums.total).sum());
        let mut names: Vec<_> =
            domains.iter().flat_map(|domain| domain.names.iter().map(|name| (name, &domain.title))).collect();
        names.sort_by_key(|((_, sums), _)| std::cmp::Reverse(sums.total));
        let scaled = |time_ns: f64| format!("{:.*}", if unit_ns > 1.0 { 6 } else { 3 }, time_ns / unit_ns);
        let exact = |time_ns: u128| if unit_ns > 1.0 { scaled(time_ns as f64) } else { time_ns.to_string() };
        let header = "NAME|DOMAIN|CALLS|DURATION (U)|AVERAGE (U)|PERCENT (INC)|MIN (U)|MAX (U)|STDDEV";
        let mut rows = vec![header.replace("(U)", &format!("({unit})")).split('|').map(str::to_owned).collect()];
        for ((name, sums), domain) in names {
            let [total, min, max] = [sums.total, sums.min.into(), sums.max.into()].map(exact);
            let (calls, share) = (sums.calls.to_string(), format!("{:.6}", sums.percent_of(all)));
            rows.push(vec![
                name.to_string(),
                domain.clone(),
                calls,
                total,
                scaled(sums.mean()),
                share,
                min,
                max,
                scaled(sums.deviation()),
            ]);
        }
        [vec![format!("ROCPROFV3 {title}SUMMARY:"), String::new()], markdown(&rows, 2), vec![String::new()]].concat()
    }

    fn tables(&self) -> Vec<String> {
        let domains = self.all.domains();
        let mut groups: Vec<Vec<_>> =
            domains.iter().filter(|_| self.flags.summary_per_domain).map(|domain| vec![domain]).collect();
        for pattern in &self.flags.summary_groups {
            let whole =
                regex::Regex::new(&format!("^(?:{})$", pattern.0.as_str())).unwrap_or_else(|_| pattern.0.clone());
            groups.push(domains.iter().filter(|domain| whole.is_match(&domain.title)).collect());
            if groups.pop_if(|group| group.is_empty()).is_some() {
                tracing::warn!("no domain that has records matches `{}`", printable(pattern.0.as_str(), 200));
            }
        }
        let titled = |group: &Vec<&Domain>| {
            self.table(&(Vec::from_iter(group.iter().map(|domain| domain.title.as_str())).join(" + ") + " "), group)
        };
        let whole = self.flags.summary.then(|| self.table("", &Vec::from_iter(&domains)));
        groups.iter().map(titled).chain(whole).flatten().collect()
    }

    fn write(&self, wanted: &Path, tables: &[String]) -> std::io::Result<PathBuf> {
        std::fs::create_dir_all(wanted.with_file_name(""))?;
        let is_taken = !self.replaces && wanted.exists();
        let path =
            if is_taken { wanted.with_extension(format!("{}.txt", std::process::id())) } else { wanted.to_owned() };
        File::create(&path)?.write_all(tables.join("\n").as_bytes()).map(|()| path)
    }

    /// Sends the tables where they are wanted. Returns those for the standard error, and what became of a file.
    pub(crate) fn deliver(&self) -> (Vec<String>, Option<String>) {
        let tables = self.tables();
        match &self.file {
            Some(wanted) => match self.write(wanted, &tables) {
                Ok(path) => (Vec::new(), Some(format!("Wrote {}", path.display()))),
                Err(cause) => (tables, Some(format!("Could not write {}: {cause}", wanted.display()))),
            },
            None if self.flags.summary_output_file.as_deref() == Some("stdout") => {
                messages::show(std::io::stdout(), &tables);
                (Vec::new(), None)
            }
            None => (tables, None),
        }
    }
}
