//! Opens a stored job for a report whose SQL another engine runs.

use anyhow::{Result, ensure};
use gputap_analysis::{Database, OtherEngine, Source};
use gputap_tables::{Completeness, Table};

use crate::arguments::ReadingFlags;
use crate::tables::Place;

const ANY_ROW: &str =
    "SELECT run FROM processes UNION ALL SELECT run FROM kernel_stats UNION ALL SELECT run FROM kernels LIMIT 1";

pub(crate) async fn open(url: &str, job: &str, flags: &ReadingFlags) -> Result<(Database, Source)> {
    let error = match Place::of_store(url).open(Some(job), true, Table::ALL, flags).await {
        Ok(mut tables) => return Ok((Database::on(tables.open_in_other_engine().await?)?, tables.source().await?)),
        // The engine may have a file system or credentials that gputap lacks.
        Err(error) if url.contains("://") => error,
        Err(error) => return Err(error),
    };
    let database = Database::on(OtherEngine::open(None, &[])?)?;
    ensure!(!database.collect(ANY_ROW).await?.is_empty(), "there are no rows of the job `{job}` there");
    let unknowns = vec![format!("The files were not checked against their manifests: {error:#}")];
    let completeness = Completeness { unknowns, ..Completeness::default() };
    let (job, inputs) = (job.to_owned(), vec![url.to_owned()]);
    Ok((database, Source { job, inputs, is_converted: false, other_jobs: 0, freshness: Vec::new(), completeness }))
}
