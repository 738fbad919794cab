//! `gputap summary` and `gputap merge`, which stand for those of rocpd.

use std::collections::BTreeMap;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use gputap_config::Component;
use gputap_formats::{Domain, Statistics, Sums, escape_formula};
use gputap_tables::Text;
use maud::{DOCTYPE, html};
use serde_json::{Map, Value, json};

use super::convert::{self, Converted};
use crate::arguments::{ConvertFlags, CutFlags, OutputFlags, RocpdFiles, RocpdSummaryFlags, TableFormat};
use crate::statistics::{Tally, markdown};
use crate::totals::Summary;
use crate::{Registry, messages, settings};

const COLUMNS: [&str; 8] =
    ["Name", "Calls", "Duration (Nsec)", "Average (Nsec)", "Percent (Inc)", "Min (Nsec)", "Max (Nsec)", "Std_Dev"];
/// The tables that are not of calls or markers.
const GPU_TABLES: [&str; 4] = ["kernels", "memory_copies", "memory_allocations", "scratch_memory"];

pub(crate) fn merge(files: &RocpdFiles, registry: &Registry) -> Result<ExitCode> {
    let name = files.output_file.as_deref().unwrap_or("merged");
    let output = OutputFlags {
        output_directory: Some(files.output_path.display().to_string()),
        output_file: Some(format!("{}.db", name.trim_end_matches(".db"))),
        output_format: vec!["rocpd".to_owned()],
        ..OutputFlags::default()
    };
    let flags =
        ConvertFlags { input: files.input.clone(), att_library_path: Vec::new(), output, cut: CutFlags::none() };
    super::convert(&flags, registry)
}

fn table_name(domain: &Domain) -> &'static str {
    match domain.key {
        "kernel" => "kernels",
        "memory_copy" => "memory_copies",
        "memory_allocation" => "memory_allocations",
        "marker_api" => "markers",
        key => key.trim_end_matches("_api"),
    }
}

fn is_wanted(table: &str, categories: &[String]) -> bool {
    let matches = |category: &String| match category.to_lowercase() {
        none if none == "none" => GPU_TABLES.contains(&table),
        category => table.starts_with(category.trim_end_matches('y')),
    };
    categories.is_empty() || categories.iter().any(matches)
}

/// Tables by their names. The first row of each is its header.
type Tables = BTreeMap<String, Vec<Vec<Value>>>;

/// `process` is the pid and the host, in the tables that are by rank.
fn add_rows(tables: &mut Tables, statistics: &Statistics, process: Option<&(i64, Text)>, flags: &RocpdSummaryFlags) {
    let (titles, suffix) = if process.is_some() { (&["Processid", "Hostname"][..], "_by_rank") } else { (&[][..], "") };
    let mut add = |table: &str, names: &[(Text, Sums)]| {
        let header = || vec![titles.iter().chain(&COLUMNS).map(|&title| title.into()).collect()];
        let rows = tables.entry(format!("{table}_summary{suffix}")).or_insert_with(header);
        let all = names.iter().map(|(_, sums)| sums.total).sum();
        for (name, sums) in names {
            let (total, deviation) =
                (u64::try_from(sums.total).unwrap_or(u64::MAX), (sums.calls > 1).then(|| sums.deviation()));
            let owner = process.into_iter().flat_map(|(pid, host)| [json!(pid), json!(host.as_str())]);
            let own = [
                json!(name.as_str()),
                json!(sums.calls),
                json!(total),
                json!(sums.mean()),
                json!(sums.percent_of(all)),
            ];
            rows.push(owner.chain(own).chain([json!(sums.min), json!(sums.max), json!(deviation)]).collect());
        }
    };
    let mut domains = statistics.domains();
    domains.retain(|domain| is_wanted(table_name(domain), &flags.region_categories));
    domains.sort_by_key(|domain| std::cmp::Reverse(domain.sums.total));
    domains.iter().for_each(|domain| add(table_name(domain), &domain.names));
    if flags.domain_summary && !domains.is_empty() {
        add(
            "domain",
            &Vec::from_iter(domains.iter().map(|domain| (table_name(domain).to_uppercase().into(), domain.sums))),
        );
    }
}

fn plain(cell: &Value) -> String {
    match cell {
        Value::String(text) => text.clone(),
        Value::Null => String::new(),
        Value::Number(number) if number.is_f64() => format!("{:.6}", number.as_f64().unwrap_or_default()),
        other => other.to_string(),
    }
}

fn text(name: &str, rows: &[Vec<Value>], format: TableFormat) -> String {
    let Some((header, body)) = rows.split_first() else { return String::new() };
    let lines: Vec<String> = match format {
        TableFormat::Console | TableFormat::Md => {
            let cells = |row: &Vec<Value>| row.iter().map(|cell| plain(cell).replace('|', "\\|")).collect();
            markdown(&Vec::from_iter(rows.iter().map(cells)), header.len() + 1 - COLUMNS.len())
        }
        TableFormat::Csv => {
            let quoted = |text: &str| format!("\"{}\"", escape_formula(text).replace('"', "\"\""));
            let field = |cell: &Value| cell.as_str().map_or_else(|| plain(cell), quoted);
            rows.iter().map(|row| Vec::from_iter(row.iter().map(field)).join(",")).collect()
        }
        TableFormat::Json => {
            let object = |row: &Vec<Value>| Map::from_iter(header.iter().map(plain).zip(row.iter().cloned()));
            vec![format!("{:#}", Value::from_iter(body.iter().map(object)))]
        }
        TableFormat::Html => {
            let page = html! {
                (DOCTYPE) meta charset="utf-8"; title { (name) }
                table border="1" {
                    tr { @for title in header { th { (plain(title)) } } }
                    @for row in body { tr { @for cell in row { td { (plain(cell)) } } } }
                }
            };
            vec![page.into_string()]
        }
    };
    lines.join("\n") + "\n"
}

pub(crate) fn summary(flags: &RocpdSummaryFlags, registry: &Registry) -> Result<ExitCode> {
    let &RocpdSummaryFlags { truncate_kernels, mangled_kernels, kernel_rename, ref files, .. } = flags;
    let output = OutputFlags { truncate_kernels, mangled_kernels, kernel_rename, ..OutputFlags::default() };
    let mut config = settings::of_convert(&output)?;
    config.sinks.clear();
    if !kernel_rename {
        // As in rocpd, the names that ranges gave to kernels during the run count only on request.
        config.stages.insert(0, settings::rename_from("original"));
    }
    if mangled_kernels && !kernel_rename && !truncate_kernels {
        // rocpd gives the symbol of the kernel's descriptor, as the JSON and the database do.
        let mut stage = Component::new("rename");
        stage.options.set("pattern", "$");
        stage.options.set("replacement", ".kd");
        let renames = config.stages.iter().take_while(|stage| stage.kind == "rename").count();
        config.stages.insert(renames, stage);
    }
    let conversion =
        ConvertFlags { input: files.input.clone(), att_library_path: Vec::new(), output, cut: flags.cut.clone() };
    let tally = if flags.summary_by_rank { Tally::by_process() } else { Tally::default() };
    let Converted { summary, has_failed, .. } =
        convert::run(&conversion, config, registry, |summary: &Summary| summary.add_statistics(tally))?;
    ensure!(!has_failed, "the input could not be read");

    let (tally, mut tables) = (summary.0.lock().statistics.take().unwrap_or_default(), Tables::new());
    add_rows(&mut tables, &tally.all, None, flags);
    for (process, statistics) in tally.by_process.iter().flatten() {
        add_rows(&mut tables, statistics, Some(process), flags);
    }
    ensure!(!tables.is_empty(), "the input has no record of those kinds");
    for (&format, (name, rows)) in flags.format.iter().flat_map(|format| std::iter::repeat(format).zip(&tables)) {
        let extension = match format {
            TableFormat::Console => {
                messages::show(std::io::stdout(), &[format!("{}:\n{}", name.to_uppercase(), text(name, rows, format))]);
                continue;
            }
            TableFormat::Csv => "csv",
            TableFormat::Html => "html",
            TableFormat::Json => "json",
            TableFormat::Md => "md",
        };
        let stem = files.output_file.as_deref().unwrap_or("out");
        let path = files.output_path.join(format!("{stem}_{name}.{extension}"));
        let written = std::fs::create_dir_all(path.with_file_name(""))
            .and_then(|()| std::fs::write(&path, text(name, rows, format)));
        written.with_context(|| format!("cannot write {}", path.display()))?;
        tracing::info!("wrote {}", path.display());
    }
    Ok(ExitCode::SUCCESS)
}
