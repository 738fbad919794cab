//! Another SQL engine, such as Spark, that runs the analyses in DataFusion's place. `analysis/spark.py` is the other end.
//!
//! Each request is a line of JSON on the standard output, and its reply is one on the standard input.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result, anyhow};
use arrow::datatypes::DataType;
use datafusion::parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use gputap_tables::Table;
use serde_json::{Value, json};

use crate::row::Row;

/// The engine at the other end of the standard streams.
pub struct OtherEngine {
    /// The results that it has made into tables.
    made: Mutex<BTreeSet<String>>,
}

fn ask(request: &Value) -> Result<Vec<Row>> {
    writeln!(std::io::stdout(), "{request}")?;
    let reply = std::io::stdin().lines().next().context("the engine has gone")??;
    serde_json::from_str::<Result<Vec<Row>, String>>(&reply)?.map_err(|error| anyhow!(error))
}

fn sql_type(kind: &DataType) -> &'static str {
    match kind {
        DataType::Boolean => "BOOLEAN",
        DataType::Int32 => "INT",
        DataType::Int64 => "BIGINT",
        DataType::Float64 => "DOUBLE",
        _ => "STRING",
    }
}

impl OtherEngine {
    /// Has it open a job's tables. `files` are their paths in the store; without them, it lists the job's folders. The
    /// rows of the `local` files, which it cannot reach, are sent to it.
    pub fn open(files: Option<&[String]>, local: &[(Table, PathBuf)]) -> Result<Self> {
        let mut by_table = BTreeMap::<_, Vec<_>>::new();
        for path in files.into_iter().flatten() {
            by_table.entry(path.split('/').next().unwrap_or_default()).or_default().push(path);
        }
        for table in Table::ALL {
            let schema = table.schema();
            let columns = schema.fields().iter().map(|it| format!("`{}` {}", it.name(), sql_type(it.data_type())));
            let (columns, files) =
                (Vec::from_iter(columns).join(", "), files.map(|_| by_table.remove(table.name()).unwrap_or_default()));
            let mut rows = Vec::new();
            for (_, path) in local.iter().filter(|it| it.0 == *table) {
                let batches = ParquetRecordBatchReaderBuilder::try_new(File::open(path)?)?.build()?;
                rows.extend(Row::all(&batches.collect::<Result<Vec<_>, _>>()?)?);
            }
            ask(&json!({"open": table.name(), "columns": columns, "files": files, "rows": rows}))?;
        }
        Ok(Self { made: Mutex::default() })
    }

    pub(crate) fn collect(&self, sql: &str) -> Result<Vec<Row>> {
        ask(&json!({"sql": sql}))
    }

    pub(crate) fn materialize(&self, name: &str, sql: &str) -> Result<()> {
        self.made.lock().unwrap_or_else(PoisonError::into_inner).insert(name.to_owned());
        ask(&json!({"sql": sql, "as": name})).map(drop)
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.made.lock().unwrap_or_else(PoisonError::into_inner).contains(name)
    }
}
