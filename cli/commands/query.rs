//! `gputap query`.

use std::cell::Cell;
use std::io::{self, IsTerminal, Read, Write};
use std::process::ExitCode;

use anyhow::Result;
use arrow::array::RecordBatch;
use arrow::json::writer::JsonArray;
use gputap_analysis::{Database, MAX_QUERY_BYTES, as_text};
use gputap_tables::{Table, counted, printable};

use crate::Registry;
use crate::arguments::{QueryFlags, QueryFormat};
use crate::messages::{self, Json};
use crate::tables::{Place, Tables};

const TABLE_ROWS: usize = 1000;
const CELL_WIDTH: usize = 120;

/// A plan has lines of its own.
fn for_a_table(batch: &RecordBatch) -> Result<RecordBatch> {
    let is_plan = ["plan_type", "plan"].iter().all(|name| batch.column_by_name(name).is_some());
    let lines = |text: &str| text.lines().map(|line| printable(line, usize::MAX)).collect::<Vec<_>>().join("\n");
    as_text(batch, |text, _| if is_plan { lines(text) } else { printable(text, CELL_WIDTH) })
}

/// `has_printed` is set once running the query again would print rows twice.
async fn write(database: &Database, sql: &str, format: QueryFormat, has_printed: &Cell<bool>) -> Result<()> {
    let (mut result, mut out) = (database.query(sql).await?, io::BufWriter::new(io::stdout()));
    let empty = RecordBatch::new_empty(result.schema());
    match format {
        QueryFormat::Table => {
            let (mut batches, mut rows) = (vec![for_a_table(&empty)?], 0);
            while rows <= TABLE_ROWS
                && let Some(batch) = Database::next(&mut result).await?
            {
                batches.push(for_a_table(&batch.slice(0, batch.num_rows().min(TABLE_ROWS - rows)))?);
                rows += batch.num_rows();
            }
            writeln!(out, "{}", arrow::util::pretty::pretty_format_batches(&batches)?)?;
            out.flush()?;
            match rows {
                0..=TABLE_ROWS => tracing::info!("{}", counted(rows as u64, "row", "rows")),
                _ => tracing::warn!("these are the first {TABLE_ROWS} rows; --format csv and json give all"),
            }
        }
        QueryFormat::Csv => {
            let is_terminal = io::stdout().is_terminal();
            let cell = |text: &str, is_number| match text {
                _ if is_number => text.to_owned(),
                _ if is_terminal => gputap_formats::escape_formula(&printable(text, usize::MAX)).into(),
                _ => gputap_formats::escape_formula(text).into(),
            };
            let (mut next, mut has_head) = (Database::next(&mut result).await?.or(Some(empty)), false);
            has_printed.set(true);
            while let Some(batch) = next {
                let mut bytes = Vec::new();
                let options = arrow::csv::WriterBuilder::new().with_header(!std::mem::replace(&mut has_head, true));
                options.build(&mut bytes).write(&as_text(&batch, cell)?)?;
                out.write_all(&bytes)?;
                next = Database::next(&mut result).await?;
            }
        }
        QueryFormat::Json => {
            let mut writer =
                arrow::json::WriterBuilder::new().with_explicit_nulls(true).build::<_, JsonArray>(Vec::new());
            while let Some(batch) = Database::next(&mut result).await? {
                has_printed.set(true);
                writer.write(&batch)?;
                write!(out, "{}", Json(str::from_utf8(&std::mem::take(writer.get_mut()))?))?;
            }
            writer.finish()?;
            writeln!(out, "{}", Json(str::from_utf8(writer.get_mut())?))?;
        }
    }
    Ok(out.flush()?)
}

pub(crate) fn query(flags: &QueryFlags, registry: &Registry) -> Result<ExitCode> {
    let (place, sql) = (
        Place::find(std::slice::from_ref(&flags.directory), flags.job.as_deref(), &flags.reading, registry)?,
        &flags.sql,
    );
    let sql = if sql == "-" { io::read_to_string(io::stdin().take(MAX_QUERY_BYTES as u64 + 4))? } else { sql.clone() };
    let (sql, lowered) = (sql.trim_start_matches('\u{feff}'), sql.to_lowercase());
    let named: Vec<_> = Table::ALL.iter().copied().filter(|table| lowered.contains(table.name())).collect();
    super::compute(|| async {
        let mut tables = place.open(flags.job.as_deref(), false, &named, &flags.reading).await?;
        let has_printed = Cell::new(false);
        let print = async |database, _: &Tables| match write(&database, sql, flags.format, &has_printed).await {
            Err(error) if !has_printed.get() => Err(error),
            outcome => Ok(outcome),
        };
        messages::unless_unread(tables.read(print).await.flatten())?;
        if let Some(completeness) = tables.completeness().await? {
            let lines =
                [vec![completeness.verdict().to_owned()], completeness.details(), tables.freshness(&completeness)];
            for line in lines.concat() {
                match completeness.is_complete() {
                    Some(false) => tracing::warn!("{}", printable(&line, 2000)),
                    _ => tracing::info!("{}", printable(&line, 2000)),
                }
            }
        }
        Ok(ExitCode::SUCCESS)
    })
}
