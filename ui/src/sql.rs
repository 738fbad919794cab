//! The user's own queries. One that fails is an answer like any other, with an `error`.

use anyhow::{Result, ensure};
use arrow::array::{AsArray, RecordBatch};
use axum::Json;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use gputap_analysis::{Database, as_text};
use gputap_formats::escape_formula;
use serde_json::{Value, json};

use crate::api::Job;
use crate::workers::QUERY_TIME;

const TABLE_ROWS: usize = 1000;
const CELL_CHARACTERS: usize = 2000;
const TABLE_BYTES: usize = 8 << 20;
const CSV_BYTES: usize = 64 << 20;
/// Rows are made into text so many at a time.
const SLICE_ROWS: usize = 100;

fn failed(error: &anyhow::Error) -> Response {
    Json(json!({"error": format!("{error:#}")})).into_response()
}

fn slices(batch: &RecordBatch) -> impl Iterator<Item = RecordBatch> {
    (0..batch.num_rows()).step_by(SLICE_ROWS).map(|first| batch.slice(first, SLICE_ROWS.min(batch.num_rows() - first)))
}

/// Values are text, since JavaScript's numbers cannot hold a time or an id.
async fn first_rows(database: &Database, sql: &str) -> Result<Value> {
    let mut result = database.query(sql).await?;
    let column =
        |field: &arrow::datatypes::FieldRef| json!({"name": field.name(), "is_number": field.data_type().is_numeric()});
    let columns: Vec<_> = result.schema().fields().iter().map(column).collect();
    let cut = |text: &str, _| {
        text.char_indices().nth(CELL_CHARACTERS).map_or(text.into(), |(end, _)| format!("{}…", &text[..end]))
    };
    let (mut rows, mut bytes) = (Vec::new(), 0);
    while let Some(batch) = Database::next(&mut result).await? {
        for slice in slices(&batch) {
            let texts = as_text(&slice, cut)?;
            let mut cells: Vec<_> = texts.columns().iter().map(|column| column.as_string::<i32>().iter()).collect();
            for _ in 0..texts.num_rows() {
                if rows.len() == TABLE_ROWS || bytes > TABLE_BYTES {
                    return Ok(json!({"columns": columns, "rows": rows, "has_more": true}));
                }
                let row: Vec<_> = cells.iter_mut().map(|column| column.next().flatten()).collect();
                bytes += row.iter().flatten().map(|cell| cell.len()).sum::<usize>();
                rows.push(json!(row));
            }
        }
    }
    Ok(json!({"columns": columns, "rows": rows, "has_more": false}))
}

async fn as_csv(database: &Database, sql: &str) -> Result<Vec<u8>> {
    let (mut result, mut bytes) = (database.query(sql).await?, Vec::new());
    let cell = |text: &str, is_number| if is_number { text.to_owned() } else { escape_formula(text).into() };
    let mut write = |batch: &RecordBatch| {
        arrow::csv::WriterBuilder::new()
            .with_header(bytes.is_empty())
            .build(&mut bytes)
            .write(&as_text(batch, cell)?)?;
        ensure!(bytes.len() <= CSV_BYTES, "the result is larger than 64 MiB. `gputap query -f csv` has no limit");
        Ok(())
    };
    write(&RecordBatch::new_empty(result.schema()))?;
    while let Some(batch) = Database::next(&mut result).await? {
        slices(&batch).try_for_each(|slice| write(&slice))?;
    }
    Ok(bytes)
}

pub(crate) async fn table(Job(snapshot): Job, sql: String) -> Response {
    let rows = snapshot.tables.read(None, QUERY_TIME, async move |database, _| first_rows(database, &sql).await);
    rows.await.map_or_else(|error| failed(&error), |rows| Json(rows).into_response())
}

pub(crate) async fn csv(Job(snapshot): Job, sql: String) -> Response {
    let bytes = snapshot.tables.read(None, QUERY_TIME, async move |database, _| as_csv(database, &sql).await);
    bytes.await.map_or_else(
        |error| failed(&error),
        |bytes| ([(header::CONTENT_TYPE, "text/csv; charset=utf-8")], bytes).into_response(),
    )
}
