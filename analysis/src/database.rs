//! The tables of one store, in DataFusion.

use std::fs::File;
use std::ops::RangeInclusive;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::DataFusionError;
use datafusion::datasource::file_format::parquet::ParquetFormat;
use datafusion::datasource::listing::{ListingOptions, ListingTable, ListingTableConfig, ListingTableUrl};
use datafusion::execution::SendableRecordBatchStream;
use datafusion::execution::memory_pool::FairSpillPool;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::prelude::{Expr, ParquetReadOptions, SQLOptions, SessionConfig, SessionContext, col, lit};
use futures::TryStreamExt;
use gputap_tables::Table;
use object_store::ObjectStore;

use crate::row::Row;
use crate::{OtherEngine, Selection, analyses};

const STORE: &str = "gputap://store";
const PARTITIONS: [&str; 2] = ["job", "date"];
/// What one thread needs to sort and spill.
const THREAD_BYTES: usize = 128 << 20;
const LEAST_BYTES: usize = 32 << 20;

/// Every table, by its name.
pub struct Database {
    context: SessionContext,
    /// For what is spilled, and for the results that several analyses read.
    scratch: tempfile::TempDir,
    job: Option<String>,
    other: Option<OtherEngine>,
}

/// The schema is today's declaration, so a table with no file is empty, and a column that a file lacks is null.
fn listing(table: Table) -> Result<ListingTable> {
    let plain = |field: &Arc<Field>| {
        let kind =
            if let DataType::Dictionary(..) = field.data_type() { &DataType::Utf8View } else { field.data_type() };
        Field::new(field.name(), kind.clone(), true)
    };
    let fields: Vec<_> = table.schema().fields().iter().filter(|field| field.name() != "job").map(plain).collect();
    let options = ListingOptions::new(Arc::new(ParquetFormat::default()))
        .with_file_extension(".parquet")
        .with_table_partition_cols(PARTITIONS.map(|name| (name.to_owned(), DataType::Utf8View)).into());
    let config = ListingTableConfig::new(ListingTableUrl::parse(format!("{STORE}/{}/", table.name()))?);
    Ok(ListingTable::try_new(config.with_listing_options(options).with_schema(Arc::new(Schema::new(fields))))?)
}

/// The error of a query that met bytes which are not Parquet. DataFusion does not say in which file.
#[derive(Debug)]
pub struct Undecodable(String);

impl std::fmt::Display for Undecodable {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "a file cannot be read: {}", self.0)
    }
}

/// An error, with what to do about it.
fn explained(error: DataFusionError) -> anyhow::Error {
    let (cause, tables) = (error.find_root(), Vec::from_iter(Table::ALL.iter().map(|table| table.name())));
    let message = cause.message().replace("datafusion.public.", "");
    match cause {
        DataFusionError::ResourcesExhausted(_) => anyhow!("it needs more than --memory-limit allows: {message}"),
        DataFusionError::SQL(cause, _) => anyhow!("{cause}"),
        DataFusionError::Plan(_) if message.starts_with("table '") => {
            anyhow!("{message}; there are {}", tables.join(", "))
        }
        DataFusionError::Plan(_) | DataFusionError::SchemaError(..) => anyhow!("{message}"),
        _ if error.to_string().contains("Parquet") => anyhow!(Undecodable(error.to_string())),
        _ => anyhow!("{error}"),
    }
}

fn scratch_folder() -> Result<tempfile::TempDir> {
    tempfile::tempdir().context("cannot make a temporary folder; set TMPDIR")
}

impl Database {
    /// With a job, the tables have that job's rows alone.
    pub fn open(store: Arc<dyn ObjectStore>, job: Option<&str>, memory_bytes: usize) -> Result<Self> {
        ensure!(memory_bytes >= LEAST_BYTES, "--memory-limit must be at least 32 MiB");
        let scratch = scratch_folder()?;
        let runtime = RuntimeEnvBuilder::new()
            .with_memory_pool(Arc::new(FairSpillPool::new(memory_bytes)))
            .with_temp_file_path(scratch.path())
            .with_max_temp_directory_size(u64::MAX)
            // It would look a job's folder up by a spelling of its own.
            .with_object_list_cache_limit(0);
        let threads = std::thread::available_parallelism()?.get().min(memory_bytes / THREAD_BYTES).max(1);
        let config = SessionConfig::new()
            .with_information_schema(true)
            .with_target_partitions(threads)
            .with_sort_spill_reservation_bytes(memory_bytes / threads / 16)
            .set_str("datafusion.execution.spill_compression", "lz4_frame");
        let context = SessionContext::new_with_config_rt(config, runtime.build_arc()?);
        context.register_object_store(&STORE.parse()?, store);
        Self { context, scratch, job: job.map(str::to_owned), other: None }.with_tables(None)
    }

    /// The tables that another engine has opened. Only analyses can be run on them.
    pub fn on(other: OtherEngine) -> Result<Self> {
        Ok(Self { context: SessionContext::new(), scratch: scratch_folder()?, job: None, other: Some(other) })
    }

    /// The same tables, or a part of them, within the same memory limit. Analyses that run on it at the same time as on
    /// this one do not meet, and it must not outlive this one.
    pub fn part(&self, selection: Option<&Selection>) -> Result<Self> {
        let context = SessionContext::new_with_config_rt(self.context.copied_config(), self.context.runtime_env());
        Self { context, scratch: scratch_folder()?, job: self.job.clone(), other: None }.with_tables(selection)
    }

    fn with_tables(self, selection: Option<&Selection>) -> Result<Self> {
        for &table in Table::ALL {
            let mut rows = self.context.read_table(Arc::new(listing(table)?))?;
            if let Some(job) = &self.job {
                rows = rows.filter(col("job").eq(lit(job)))?;
            }
            if let Some(selection) = selection {
                rows = selection.narrow(table, rows)?;
            }
            self.context.register_table(table.name(), rows.into_view())?;
        }
        Ok(self)
    }

    /// Runs a statement that changes nothing.
    pub async fn query(&self, sql: &str) -> Result<SendableRecordBatchStream> {
        crate::query_limits::check(sql)?;
        let options = SQLOptions::new().with_allow_ddl(false).with_allow_dml(false).with_allow_statements(false);
        let plan = self.context.sql_with_options(sql, options).await.map_err(explained)?;
        ensure!(!plan.schema().fields().is_empty(), "it has no columns; start it with SELECT * FROM");
        plan.execute_stream().await.map_err(explained)
    }

    /// The next rows of a result.
    pub async fn next(result: &mut SendableRecordBatchStream) -> Result<Option<arrow::array::RecordBatch>> {
        result.try_next().await.map_err(explained)
    }

    /// Makes a result into a table, on disk.
    async fn materialize(&self, name: &str, sql: &str) -> Result<()> {
        if let Some(other) = &self.other {
            return other.materialize(name, sql);
        }
        let (path, mut result) = (self.scratch.path().join(format!("{name}.parquet")), self.query(sql).await?);
        let mut writer = ArrowWriter::try_new(File::create(&path)?, result.schema(), None)?;
        while let Some(batch) = Self::next(&mut result).await? {
            writer.write(&batch)?;
        }
        writer.close()?;
        let url = url::Url::from_file_path(std::path::absolute(path)?).map_err(|()| anyhow!("TMPDIR is no path"))?;
        Ok(self.context.register_parquet(name, url, ParquetReadOptions::default()).await?)
    }

    /// Has the analyses that read `name` read the result of `other`, which has the same columns.
    pub(crate) async fn substitute(&self, name: &str, other: &str) -> Result<()> {
        self.materialize_inputs(other).await?;
        let made = async { self.materialize(name, analyses::sql(other).context("there is no such file")?).await };
        made.await.with_context(|| format!("the analysis `{other}` failed"))
    }

    async fn materialize_inputs(&self, name: &str) -> Result<()> {
        for (input, sql) in analyses::inputs(name) {
            if !self.context.table_exist(input)? && !self.other.as_ref().is_some_and(|other| other.has(input)) {
                let started = std::time::Instant::now();
                self.materialize(input, sql).await.with_context(|| format!("the analysis `{input}` failed"))?;
                tracing::debug!("{input} took {:.1?}", started.elapsed());
            }
        }
        Ok(())
    }

    /// Runs a statement whose result is small.
    pub async fn collect(&self, sql: &str) -> Result<Vec<Row>> {
        if let Some(other) = &self.other {
            return other.collect(sql);
        }
        Row::all(&self.query(sql).await?.try_collect::<Vec<_>>().await.map_err(explained)?)
    }

    /// Runs an analysis.
    pub(crate) async fn rows(&self, name: &str) -> Result<Vec<Row>> {
        self.run(name, analyses::sql(name).context("there is no such file")?).await
    }

    /// Runs an analysis that ends in `LIMIT`, with another limit.
    pub(crate) async fn rows_up_to(&self, name: &str, limit: usize) -> Result<Vec<Row>> {
        let (sql, _) = analyses::sql(name).and_then(|sql| sql.rsplit_once(" LIMIT ")).context("it has no limit")?;
        self.run(name, &format!("{sql} LIMIT {limit}")).await
    }

    async fn run(&self, name: &str, sql: &str) -> Result<Vec<Row>> {
        self.materialize_inputs(name).await?;
        let started = std::time::Instant::now();
        let rows = self.collect(sql).await.with_context(|| format!("the analysis `{name}` failed"));
        rows.inspect(|_| tracing::debug!("{name} took {:.1?}", started.elapsed()))
    }

    /// Runs some analyses on the detail of these steps alone. That changes no answer of theirs, and lets whole row groups
    /// be skipped.
    pub(crate) async fn rows_of_steps<const N: usize>(
        &self,
        names: [&str; N],
        steps: &[RangeInclusive<i64>],
    ) -> Result<[Vec<Row>; N]> {
        let is_wanted =
            steps.iter().map(|it| col("step").between(lit(*it.start()), lit(*it.end()))).fold(lit(false), Expr::or);
        let mut whole_tables = Vec::new();
        for table in [Table::Kernels, Table::Copies, Table::Markers]
            .map(Table::name)
            .into_iter()
            .filter(|_| self.other.is_none())
        {
            let narrowed = self.context.table(table).await?.filter(is_wanted.clone())?.into_view();
            whole_tables.extend(self.context.deregister_table(table)?.map(|whole| (table, whole)));
            self.context.register_table(table, narrowed)?;
        }
        let mut results = [const { Vec::new() }; N];
        for (name, rows) in names.into_iter().zip(&mut results) {
            *rows = self.rows(name).await?;
        }
        for (table, whole) in whole_tables {
            self.context.deregister_table(table)?;
            self.context.register_table(table, whole)?;
        }
        Ok(results)
    }

    /// Runs an analysis that gives one row.
    pub(crate) async fn row(&self, name: &str) -> Result<Row> {
        Ok(self.rows(name).await?.pop().unwrap_or_default())
    }
}
