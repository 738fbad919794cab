//! A profiler's SQLite database, opened so that a damaged or hostile one cannot take for ever.

use std::path::Path;

use anyhow::{Context, Result, anyhow};
use gputap_tables::Text;
use rusqlite::limits::Limit;
use rusqlite::types::FromSql;
use rusqlite::{Connection, OpenFlags, Row};

use super::MAX_RECORD_BYTES;

/// Gives the columns of a result row one after another.
pub(crate) struct Columns<'a> {
    row: &'a Row<'a>,
    next: usize,
}

impl Columns<'_> {
    pub(crate) fn get<T: FromSql>(&mut self) -> Result<T> {
        self.next += 1;
        Ok(self.row.get(self.next - 1)?)
    }

    /// Profilers store names as they find them, so bytes that are not UTF-8 are replaced.
    pub(crate) fn text(&mut self) -> Result<Option<Text>> {
        self.next += 1;
        Ok(self.row.get_ref(self.next - 1)?.as_bytes_or_null()?.map(|bytes| String::from_utf8_lossy(bytes).into()))
    }

    pub(crate) fn name(&mut self) -> Result<Text> {
        Ok(self.text()?.unwrap_or_default())
    }

    /// Takes a start and an end, and gives the start and the duration.
    pub(crate) fn times(&mut self) -> Result<(i64, Option<i64>)> {
        let (start_ns, end_ns): (i64, Option<i64>) = (self.get()?, self.get()?);
        Ok((start_ns, end_ns.and_then(|end_ns| end_ns.checked_sub(start_ns)).filter(|&ns| ns >= 0)))
    }
}

pub(crate) fn open(path: &Path) -> Result<Connection> {
    let mut connection = Connection::open_with_flags(std::path::absolute(path)?, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
    connection.set_limit(Limit::SQLITE_LIMIT_LENGTH, MAX_RECORD_BYTES as i32)?;
    // A view in a hostile file can be an endless query, so the steps are limited. Our queries take a few for each byte.
    let mut log = path.as_os_str().to_owned();
    log.push("-wal");
    let bytes = path.metadata()?.len() + std::fs::metadata(log).map_or(0, |log| log.len());
    let mut thousands_left = bytes / 10 + 1000;
    let must_stop = move || {
        thousands_left = thousands_left.saturating_sub(1);
        thousands_left == 0
    };
    connection.progress_handler(1000, Some(must_stop))?;
    Ok(connection)
}

/// `expected` is what the database should be, for the error if it lacks a table or a column.
pub(crate) fn for_each_row(
    connection: &Connection,
    expected: &str,
    query: &str,
    mut each: impl FnMut(&mut Columns<'_>) -> Result<()>,
) -> Result<()> {
    let mut statement = connection.prepare(query).map_err(|error| match error {
        rusqlite::Error::SqlInputError { msg, .. } => anyhow!("it is no {expected}: {msg}"),
        error => anyhow!("it is damaged, cut off or no {expected}: {error}"),
    })?;
    let mut rows = statement.query([])?;
    while let Some(row) = rows.next().context("it is damaged or cut off")? {
        each(&mut Columns { row, next: 0 })?;
    }
    Ok(())
}
