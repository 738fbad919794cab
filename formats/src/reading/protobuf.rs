//! Walks a protobuf message that is too large to hold, one field at a time.

use std::io::{self, BufRead, ErrorKind, Read, Take};

use anyhow::{Context, Result, bail, ensure};
use gputap_tables::Text;

use super::MAX_RECORD_BYTES;

/// The most that a file's table of names may take in memory.
const MAX_NAME_BYTES: usize = 512 << 20;

/// The value of a field.
pub(crate) enum Field<'a, 'b> {
    Number(u64),
    /// A message or a text. What is left unread of it is passed over.
    Bytes(&'a mut Take<&'b mut dyn BufRead>),
}

fn varint(input: &mut dyn BufRead) -> Result<u64> {
    let (mut value, mut byte) = (0, [0]);
    for shift in (0..64).step_by(7) {
        input.read_exact(&mut byte)?;
        value |= u64::from(byte[0] & 0x7f) << shift;
        if byte[0] < 0x80 {
            return Ok(value);
        }
    }
    bail!("it is damaged: a number has more than 64 bits")
}

fn whole(rest: &Take<&mut dyn BufRead>) -> Result<()> {
    if rest.limit() == 0 { Ok(()) } else { Err(io::Error::from(ErrorKind::UnexpectedEof).into()) }
}

/// Gives each field with its number. Fields of a fixed width come as bytes.
pub(crate) fn for_each_field(
    input: &mut dyn BufRead,
    mut each: impl FnMut(u64, Field<'_, '_>) -> Result<()>,
) -> Result<()> {
    while !input.fill_buf()?.is_empty() {
        let key = varint(input)?;
        let length = match key & 7 {
            0 => {
                each(key >> 3, Field::Number(varint(input)?))?;
                continue;
            }
            1 => 8,
            2 => varint(input)?,
            5 => 4,
            _ => bail!("it is damaged: a field is of no type that protobuf has"),
        };
        let mut bytes = Read::take(&mut *input as &mut dyn BufRead, length);
        each(key >> 3, Field::Bytes(&mut bytes))?;
        io::copy(&mut bytes, &mut io::sink())?;
        whole(&bytes)?;
    }
    Ok(())
}

impl Field<'_, '_> {
    /// 0 if it is no number.
    pub(crate) fn number(&self) -> i64 {
        if let Self::Number(number) = self { *number as i64 } else { 0 }
    }

    /// The first of a list of numbers.
    pub(crate) fn first_packed(self) -> Result<Option<i64>> {
        match self {
            Self::Bytes(input) => (input.limit() > 0).then(|| varint(input).map(|it| it as i64)).transpose(),
            number => Ok(Some(number.number())),
        }
    }

    fn bytes(self) -> Result<Vec<u8>> {
        let (Self::Bytes(input), mut bytes) = (self, Vec::new()) else { bail!("it is damaged: a record is a number") };
        ensure!(
            input.limit() <= MAX_RECORD_BYTES as u64,
            "a record is over the limit of {} MiB",
            MAX_RECORD_BYTES >> 20
        );
        input.read_to_end(&mut bytes)?;
        whole(input).map(|()| bytes)
    }

    pub(crate) fn text(self) -> Result<Text> {
        Ok(text_of(&self.bytes()?))
    }

    /// A message that is small enough to hold.
    pub(crate) fn decode<M: prost::Message + Default>(self) -> Result<M> {
        M::decode(&self.bytes()?[..]).context("it is damaged")
    }

    /// Walks a message within a message.
    pub(crate) fn for_each(self, each: impl FnMut(u64, Field<'_, '_>) -> Result<()>) -> Result<()> {
        let Self::Bytes(input) = self else { return Ok(()) };
        for_each_field(input, each)?;
        whole(input)
    }

    /// Gives each value of one field of a message within a message.
    pub(crate) fn for_each_of(self, wanted: u64, mut each: impl FnMut(Field<'_, '_>) -> Result<()>) -> Result<()> {
        self.for_each(|number, field| if number == wanted { each(field) } else { Ok(()) })
    }
}

/// Profilers write names as they find them, which is not always UTF-8.
pub(crate) fn text_of(bytes: &[u8]) -> Text {
    Text::from(&*String::from_utf8_lossy(bytes))
}

/// Counts the names that a reader holds because records refer to them by number.
#[derive(Default)]
pub(crate) struct NameBudget(usize);

impl NameBudget {
    pub(crate) fn take(&mut self, bytes: usize) -> Result<()> {
        self.0 += bytes + 100;
        ensure!(self.0 <= MAX_NAME_BYTES, "its names take more than {} MiB, which is the limit", MAX_NAME_BYTES >> 20);
        Ok(())
    }

    pub(crate) fn give_back(&mut self, bytes: usize) {
        self.0 -= bytes + 100;
    }
}
