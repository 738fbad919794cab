//! A CSV file as people save it: with any delimiter, title lines, blank rows, and columns in any order and case.

use std::io::{self, ErrorKind, Read};

use anyhow::{Context, Result, anyhow, bail, ensure};
use csv::ByteRecord;
use foldhash::HashMap;
use gputap_tables::Text;

use super::records::{Records, reader};
use crate::common::spreadsheet::unescape_formula;

/// The header must be among this many rows.
const MAX_TITLE_ROWS: usize = 20;
/// Names past this are decoded in each row.
const NAME_BYTES: usize = 4 << 20;
/// A spreadsheet keeps 15 digits of a number.
const LONG_NUMBER: i64 = 1_000_000_000_000_000;
/// So many long numbers that all end in a zero are no chance.
const ROUND_NUMBERS: u64 = 12;

/// The place of each column, by its name in small letters and without spaces or underscores.
#[derive(Default)]
pub(super) struct Header {
    columns: HashMap<Vec<u8>, usize>,
    /// Those that it has twice.
    doubled: Vec<Vec<u8>>,
    width: usize,
    delimiter: u8,
    /// The rows up to and including it.
    rows: usize,
}

fn folded(name: &[u8]) -> Vec<u8> {
    name.iter().filter(|byte| byte.is_ascii_alphanumeric()).map(u8::to_ascii_lowercase).collect()
}

impl Header {
    /// The first row that `judge` makes something of.
    pub(super) fn find<T>(head: &[u8], judge: impl Fn(&Self) -> Option<T>) -> Option<(Self, T)> {
        b",;\t|".iter().find_map(|&delimiter| {
            let rows = reader(head, delimiter).into_byte_records().take(MAX_TITLE_ROWS).map_while(Result::ok);
            rows.enumerate().find_map(|(index, row)| {
                let mut columns = HashMap::default();
                let doubled = row
                    .iter()
                    .map(folded)
                    .enumerate()
                    .filter(|(place, name)| columns.insert(name.clone(), *place).is_some());
                let doubled = doubled.map(|(_, name)| name).collect();
                let width = (0..row.len()).rfind(|&place| !row[place].is_empty())? + 1;
                let header = Self { columns, doubled, width, delimiter, rows: index + 1 };
                judge(&header).map(|judged| (header, judged))
            })
        })
    }

    pub(super) fn has(&self, column: &str) -> bool {
        self.columns.contains_key(&folded(column.as_bytes()))
    }
}

/// The present row.
#[derive(Default)]
pub(super) struct Row {
    header: Header,
    fields: ByteRecord,
    /// Where each column that was asked for is, by the address of its name.
    places: HashMap<(usize, usize), Option<usize>>,
    /// The columns that the last row was asked for, with their places, and how many this one has been.
    questions: Vec<(&'static str, Option<usize>)>,
    asked: usize,
    names: HashMap<Vec<u8>, Text>,
    name_bytes: usize,
    /// A column that was asked for and is there twice.
    doubled: Option<&'static str>,
    /// How many times had more digits than a spreadsheet keeps.
    long_times: u64,
    /// Whether one of those had a digit other than zero beyond them.
    has_exact_time: bool,
}

impl Row {
    #[inline]
    fn place(&mut self, column: &'static str) -> Option<usize> {
        // Each row is asked what the last one was, in the same order.
        self.asked += 1;
        match self.questions.get(self.asked - 1) {
            Some(&(known, place)) if std::ptr::eq(known, column) => place,
            _ => self.look_up(column),
        }
    }

    #[cold]
    fn look_up(&mut self, column: &'static str) -> Option<usize> {
        let place = *self.places.entry((column.as_ptr() as usize, column.len())).or_insert_with(|| {
            let name = folded(column.as_bytes());
            self.doubled = self.doubled.or(self.header.doubled.contains(&name).then_some(column));
            self.header.columns.get(&name).copied()
        });
        self.questions.truncate(self.asked - 1);
        self.questions.push((column, place));
        place
    }

    #[inline]
    fn field(&mut self, column: &'static str) -> &[u8] {
        self.place(column).and_then(|place| self.fields.get(place)).unwrap_or_default()
    }

    pub(super) fn text(&mut self, column: &'static str) -> String {
        let text = String::from_utf8_lossy(self.field(column));
        unescape_formula(&text).to_owned()
    }

    /// A text that many rows share.
    pub(super) fn name(&mut self, column: &'static str) -> Text {
        let place = self.place(column);
        let field = place.and_then(|place| self.fields.get(place)).unwrap_or_default();
        if let Some(known) = self.names.get(field) {
            return known.clone();
        }
        let (field, name) = (field.to_vec(), Text::from(self.text(column)));
        self.name_bytes += 2 * field.len() + 100;
        if self.name_bytes < NAME_BYTES {
            self.names.insert(field, name.clone());
        }
        name
    }

    /// `None` where the column is absent or the field empty.
    #[inline]
    pub(super) fn integer<T: TryFrom<i64>>(&mut self, column: &'static str) -> Result<Option<T>> {
        let field = self.field(column);
        match plain_integer(field).and_then(|number| T::try_from(number).ok()) {
            None if !field.is_empty() => Self::unusual_integer(column, field),
            number => Ok(number),
        }
    }

    #[cold]
    fn unusual_integer<T: TryFrom<i64>>(column: &str, field: &[u8]) -> Result<Option<T>> {
        let field = String::from_utf8_lossy(field);
        let text = field.trim().trim_start_matches('\'');
        let after = |word: &str| text.split_at_checked(word.len()).filter(|parts| parts.0.eq_ignore_ascii_case(word));
        let text = ["agent", "gpu", "cpu"].into_iter().find_map(after).map_or(text, |parts| parts.1.trim());
        if text.is_empty() {
            return Ok(None);
        }
        let number = text
            .parse()
            .or_else(|_| respelt_integer(text))
            .and_then(|number| T::try_from(number).map_err(|_| "it is too large"));
        number.map(Some).map_err(|cause| anyhow!("{column} is `{text}`: {cause}"))
    }

    pub(super) fn required<T: TryFrom<i64>>(&mut self, column: &'static str) -> Result<T> {
        self.integer(column)?.with_context(|| format!("{column} is empty or missing"))
    }

    pub(super) fn time(&mut self, column: &'static str) -> Result<i64> {
        let time_ns: i64 = self.required(column)?;
        if time_ns >= LONG_NUMBER {
            self.long_times += 1;
            self.has_exact_time = self.has_exact_time || time_ns % 10_i64.pow(time_ns.ilog10() - 14) != 0;
        }
        Ok(time_ns)
    }

    pub(super) fn float(&mut self, column: &'static str) -> Result<f64> {
        let field = String::from_utf8_lossy(self.field(column));
        let text = field.trim();
        let is_ambiguous = text
            .split_once(',')
            .is_some_and(|(whole, rest)| (1..=3).contains(&whole.len()) && whole != "0" && rest.len() == 3);
        ensure!(
            !is_ambiguous,
            "{column} is `{text}`: its comma may be a decimal one or part thousands; save it with no separators"
        );
        let number = text.replacen(',', ".", 1).parse().or_else(|_| respelt_integer(text).map(|number| number as f64));
        number.map_err(|_| anyhow!("{column} is `{text}`: it is no number"))
    }

    pub(super) fn has(&mut self, column: &'static str) -> bool {
        self.place(column).is_some()
    }
}

/// A number that is only digits, as nearly every one is. rocprofv3 puts a word before the number of an agent.
#[inline]
fn plain_integer(field: &[u8]) -> Option<i64> {
    let digits = field.strip_prefix(b"Agent ").unwrap_or(field);
    // Nineteen digits cannot overflow 64 bits without a sign.
    if !(1..=19).contains(&digits.len()) {
        return None;
    }
    let add = |number: u64, digit: &u8| digit.is_ascii_digit().then(|| number * 10 + u64::from(digit - b'0'));
    digits.iter().try_fold(0, add)?.try_into().ok()
}

/// A whole number with separators between its thousands, with decimals that are zero, or with an exponent.
fn respelt_integer(text: &str) -> Result<i64, &'static str> {
    if let Some((digits, exponent)) = text.split_once(['e', 'E'])
        && text.replace(',', ".").parse::<f64>().is_ok()
    {
        let (whole, fraction) = digits.split_once(['.', ',']).unwrap_or((digits, ""));
        // It is exact only if it spells out each digit down to the units.
        if let Some((kept, rest)) = exponent.parse().ok().and_then(|places| fraction.split_at_checked(places))
            && rest.bytes().all(|digit| digit == b'0')
        {
            return format!("{whole}{kept}").parse().map_err(|_| "it is too large");
        }
        return Err(
            "it has lost digits, as a spreadsheet does that to long numbers. Use the original file, or import the \
             column as text",
        );
    }
    let mut groups: Vec<_> = text.split([',', '.', ' ', '\'', '\u{a0}', '\u{202f}']).collect();
    let decimals = groups.pop_if(|last| last.len() != 3 && last.bytes().all(|digit| digit == b'0'));
    if decimals.is_none() && groups.len() == 2 && groups[1] == "000" && text.contains([',', '.']) {
        return Err("its separator may be a decimal one or part thousands; save it with no separators");
    }
    let is_grouped = groups.iter().skip(1).all(|group| group.len() == 3);
    groups.concat().parse().ok().filter(|_| is_grouped).ok_or("it is no whole number")
}

/// Gives each row after the header. An error names its line.
pub(super) fn each_row(
    input: impl Read + Send,
    header: Header,
    name: &str,
    each: impl FnMut(&mut Row) -> Result<()>,
) -> Result<()> {
    std::thread::scope(|scope| read_rows(Records::start(scope, input, header.delimiter), header, name, each))
}

/// The error of a bad row with its line, or an unexpected end if the row is bad because the file was cut off in it.
fn explain(
    error: anyhow::Error,
    row: &Row,
    titles: &ByteRecord,
    line_after: u64,
    records: &mut Records,
) -> anyhow::Error {
    let is_last = matches!(records.next(&mut ByteRecord::new()), Ok(None));
    let [cause, last_title] = [error.to_string().as_bytes(), &titles[row.header.width - 1]]
        .map(|text| String::from_utf8_lossy(&folded(text)).into_owned());
    let is_about_last_column = cause.contains(&last_title) && !cause.contains("lostdigits");
    let endings = records.line_endings();
    if is_last && !endings.is_at_line_end && (row.fields.len() < row.header.width || is_about_last_column) {
        return io::Error::from(ErrorKind::UnexpectedEof).into();
    }
    // The reader counts a line once it has read its end, which after a CRLF or a blank line is in the next row.
    let lines_inside = row.fields.as_slice().iter().filter(|&&byte| byte == b'\n').count() as u64;
    let line = (line_after - lines_inside).saturating_sub(u64::from(!endings.are_crlf));
    error.context(format!("line {}", line.max(row.fields.position().map_or(1, csv::Position::line))))
}

fn read_rows(
    mut records: Records,
    header: Header,
    name: &str,
    mut each: impl FnMut(&mut Row) -> Result<()>,
) -> Result<()> {
    let mut row = Row { header, ..Row::default() };
    let mut titles = ByteRecord::new();
    for _ in 0..row.header.rows {
        records.next(&mut titles)?;
    }
    ensure!(titles.len() >= row.header.width, "the file changed while it was read");
    while let Some(line_after) = records.next(&mut row.fields)? {
        // Files that were joined repeat their header.
        if row.fields.iter().all(|field| field.trim_ascii().is_empty()) || row.fields == titles {
            continue;
        }
        let (width, wanted) = (row.fields.len(), row.header.width);
        row.asked = 0;
        let outcome = if width >= wanted && (titles.len()..width).all(|place| row.fields[place].is_empty()) {
            each(&mut row)
        } else {
            Err(anyhow!("it has {width} fields, and the header {wanted}"))
        };
        if let Some(column) = row.doubled {
            bail!("line {}: two columns are called {column}", titles.position().map_or(1, csv::Position::line));
        }
        outcome.map_err(|error| explain(error, &row, &titles, line_after, &mut records))?;
    }
    if row.long_times >= ROUND_NUMBERS && !row.has_exact_time {
        tracing::warn!(
            "{name}: every time has zeros after its 15th digit; if a spreadsheet has saved it, those digits are lost"
        );
    }
    Ok(())
}
