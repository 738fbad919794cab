//! How what a foreign format has no place for still makes the round trip. Other readers pass over it.
//!
//! A record has its *extras*: a JSON object with the file's pid for its process, the columns that the format lacks,
//! and `null` for those that it has but cannot leave empty. A table that the format lacks is kept as *notes*: such
//! objects with all columns and the table's name. A note of the table `origin` says who a pid is.

use anyhow::{Context, Result};
use gputap_core::Table;
use gputap_core::internal::{AnyRow, Cell, Fields, Origin};
use serde_json::{Map, Value};

use super::ids::Slot;
use crate::reading::Recording;

pub(crate) type Object = Map<String, Value>;
/// The columns of a table that a format has, parted by spaces. Stored files depend on it, so it never changes.
pub(crate) type Native = fn(Table) -> &'static str;

const PID: &str = "in";
const ORIGIN: &str = "origin";

fn to_json(cell: Cell) -> Value {
    match cell {
        Cell::Null => Value::Null,
        Cell::Integer(value) => value.into(),
        Cell::Float(value) => value.into(),
        Cell::Flag(value) => value.into(),
        Cell::Text(text) => text.as_str().into(),
    }
}

fn from_json(value: &Value) -> Cell {
    match value {
        Value::Number(number) => {
            number.as_i64().map(Cell::Integer).or(number.as_f64().map(Cell::Float)).unwrap_or(Cell::Null)
        }
        Value::Bool(value) => Cell::Flag(*value),
        Value::String(text) => Cell::Text(text.into()),
        _ => Cell::Null,
    }
}

fn is_among(names: &str, name: &str) -> bool {
    names.split(' ').any(|other| other == name)
}

fn object(slot: Slot, names: &[&str], cells: Vec<Cell>, native: &str) -> Object {
    let extra = names.iter().zip(cells).filter(|(name, cell)| is_among(native, name) == (*cell == Cell::Null));
    extra.map(|(name, cell)| ((*name).to_owned(), to_json(cell))).chain([(PID.to_owned(), slot.pid.into())]).collect()
}

pub(crate) fn extras(slot: Slot, row: &AnyRow, native: Native) -> Object {
    object(slot, AnyRow::names(row.table()), row.cells(), native(row.table()))
}

fn of_table(table: &str, mut object: Object) -> Value {
    object.insert("table".into(), table.into());
    object.into()
}

pub(crate) fn note(slot: Slot, row: &AnyRow) -> Value {
    of_table(row.table().name(), extras(slot, row, |_| ""))
}

pub(crate) fn note_of_origin(slot: Slot, origin: &Origin) -> Value {
    of_table(ORIGIN, object(slot, Origin::NAMES, origin.cells(), ""))
}

fn cells<'a>(names: &'a [&str], object: &'a Object) -> impl Iterator<Item = Cell> + 'a {
    names.iter().map(|name| object.get(*name).map_or(Cell::Null, from_json))
}

impl Recording {
    fn own_process(&mut self, object: &Object) -> Result<usize> {
        let process = self.process(
            object.get(PID).and_then(Value::as_i64).context("gputap's own part of a record lacks its process")?,
        )?;
        self.about(process).is_ours = true;
        Ok(process)
    }

    /// A record's whole row and its process: the one that its extras name, or if it has none, that `foreign` gives.
    pub(crate) fn complete(
        &mut self,
        row: AnyRow,
        extras: Option<&Object>,
        native: Native,
        foreign: impl FnOnce(&mut Self) -> Result<usize>,
    ) -> Result<(usize, AnyRow)> {
        let Some(extras) = extras else { return Ok((foreign(self)?, row)) };
        let table = row.table();
        let cells = AnyRow::names(table).iter().zip(row.cells()).map(|(name, cell)| match extras.get(*name) {
            Some(value) => from_json(value),
            None if is_among(native(table), name) => cell,
            None => Cell::Null,
        });
        Ok((self.own_process(extras)?, AnyRow::from_cells(table, cells)))
    }

    /// Adds that row.
    pub(crate) fn add_record(
        &mut self,
        row: AnyRow,
        extras: Option<&Object>,
        native: Native,
        foreign: impl FnOnce(&mut Self) -> Result<usize>,
    ) -> Result<()> {
        let (process, row) = self.complete(row, extras, native, foreign)?;
        self.add(process, row)
    }

    /// Adds a note, or a line of the `jsonl` format, which says itself whose it is.
    pub(crate) fn add_note(&mut self, note: &Object) -> Result<()> {
        let name = note.get("table").and_then(Value::as_str).context("a row lacks its table")?;
        let origin = || Origin::from_cells(cells(Origin::NAMES, note));
        let process = if note.contains_key(PID) { self.own_process(note)? } else { self.process_of(&origin())? };
        match Table::named(name) {
            Some(table) => return self.add(process, AnyRow::from_cells(table, cells(AnyRow::names(table), note))),
            None if name == ORIGIN => self.about(process).origin = Some(origin()),
            None => self.skip(&format!("rows of `{name}`, which needs a newer gputap"), 1),
        }
        Ok(())
    }
}
