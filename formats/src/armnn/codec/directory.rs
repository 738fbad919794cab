//! The two directories: of the counters, and of the timeline's messages.

use std::cell::Cell;

use super::fields::Fields;

/// The counters that a runtime has.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct CounterDirectory {
    /// The devices that counters belong to. Their `size` is their cores.
    pub devices: Vec<Group>,
    /// Sets of counters. Their `size` is how many of them can be sampled at once.
    pub sets: Vec<Group>,
    /// The counters of all categories.
    pub counters: Vec<Counter>,
}

/// A device, or a set of counters.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Group {
    /// What counters know it by.
    pub uid: u16,
    /// Its name.
    pub name: String,
    /// See [`CounterDirectory`].
    pub size: u16,
}

/// A counter.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Counter {
    /// What selections and captures know it by.
    pub uid: u16,
    /// With several cores, each has a uid of its own, up to this.
    pub max_uid: u16,
    /// Its category.
    pub category: String,
    /// Its name.
    pub name: String,
    /// What it counts.
    pub description: String,
    /// Its unit.
    pub units: Option<String>,
    /// Its device, or 0.
    pub device: u16,
    /// Its set, or 0.
    pub set: u16,
    /// 0 if a sample is the change since the last one, and 1 if it is the value itself.
    pub class: u16,
    /// 0 to draw it in lines, and 1 in steps.
    pub interpolation: u16,
    /// What a sample is to be multiplied by.
    pub multiplier: f64,
}

/// What the timeline directory says of one kind of message.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Declaration {
    /// The number that such a message starts with.
    pub id: u32,
    /// Its name.
    pub name: String,
    /// Its name for people.
    pub title: String,
    /// A letter for the type of each argument.
    pub types: String,
    /// The arguments' names, parted by commas.
    pub arguments: String,
}

impl Declaration {
    pub(super) fn read(fields: &mut Fields<'_>) -> Option<Self> {
        let (id, name, title) = (fields.u32()?, fields.string()?, fields.string()?);
        Some(Self { id, name, title, types: fields.string()?, arguments: fields.string()? })
    }
}

/// Records are found by offsets, and many offsets could lead to one. So what is read is charged to an allowance.
struct Allowance(Cell<usize>);

impl Allowance {
    fn spend(&self, bytes: usize) -> Option<()> {
        self.0.get().checked_sub(bytes).map(|left| self.0.set(left))
    }

    fn string(&self, record: Fields<'_>, offset: u32) -> Option<String> {
        let text = record.at(offset)?.string()?;
        self.spend(text.len()).map(|()| text)
    }

    /// Reads a count and the offset of a table from `fields`, and then the records that the table's offsets lead to.
    fn table<'a, T>(
        &self,
        base: Fields<'a>,
        fields: &mut Fields<'a>,
        record: impl Fn(Fields<'a>) -> Option<T>,
    ) -> Option<Vec<T>> {
        let (count, table) = (fields.halves()?.0, base.at(fields.u32()?)?);
        let mut offsets = table;
        self.spend(usize::from(count) * 64)?;
        (0..count).map(|_| record(table.at(offsets.u32()?)?)).collect()
    }

    fn group(&self, record: Fields<'_>) -> Option<Group> {
        let mut fields = record;
        let (uid, size) = fields.halves()?;
        Some(Group { uid, size, name: self.string(record, fields.u32()?)? })
    }

    fn category(&self, record: Fields<'_>) -> Option<Vec<Counter>> {
        let name = self.string(record, record.at(8)?.u32()?)?;
        self.table(record, &mut { record }, |counter| self.counter(counter, &name))
    }

    fn counter(&self, record: Fields<'_>, category: &str) -> Option<Counter> {
        let mut fields = record;
        let ((max_uid, uid), (device, set)) = (fields.halves()?, fields.halves()?);
        let ((class, interpolation), multiplier) = (fields.halves()?, f64::from_bits(fields.u64()?));
        let (name, description) = (self.string(record, fields.u32()?)?, self.string(record, fields.u32()?)?);
        let units = match fields.u32()? {
            0 => None,
            offset => Some(self.string(record, offset)?),
        };
        let category = self.spend(category.len()).map(|()| category.to_owned())?;
        Some(Counter {
            uid,
            max_uid,
            category,
            name,
            description,
            units,
            device,
            set,
            class,
            interpolation,
            multiplier,
        })
    }
}

impl CounterDirectory {
    pub(super) fn read(body: Fields<'_>) -> Option<Self> {
        let (mut fields, allowance) = (body, Allowance(Cell::new(16 * body.rest.len())));
        Some(Self {
            devices: allowance.table(body, &mut fields, |record| allowance.group(record))?,
            sets: allowance.table(body, &mut fields, |record| allowance.group(record))?,
            counters: allowance.table(body, &mut fields, |record| allowance.category(record))?.concat(),
        })
    }
}
