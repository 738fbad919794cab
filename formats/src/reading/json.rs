//! Reads a JSON document of any size. The walker steps through objects and arrays, and hands each small value to serde.

use std::io::{self, BufRead, ErrorKind};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::file::MAX_RECORD_BYTES;
use super::repair::{NOT_FINITE, ends_a_string, repaired};

pub(crate) struct JsonWalker<R> {
    input: R,
    line: u64,
    value: Vec<u8>,
    /// How many values had names that were not escaped.
    pub(crate) repaired: u64,
}

impl<R: BufRead> JsonWalker<R> {
    pub(crate) fn new(input: R) -> Self {
        Self { input, line: 1, value: Vec::new(), repaired: 0 }
    }

    /// The current line, for an error message.
    pub(crate) fn position(&self) -> String {
        format!("line {}", self.line)
    }

    /// Consumes bytes until `stop` returns `Some`: 1 to consume that last byte too, or 0 to leave it. With `keep`, the
    /// bytes are added to `self.value`. Returns false if the input ended first.
    fn scan(&mut self, keep: bool, mut stop: impl FnMut(u8) -> Option<usize>) -> Result<bool> {
        loop {
            let buffer = self.input.fill_buf()?;
            let end = buffer.iter().enumerate().find_map(|(index, &byte)| Some(index + stop(byte)?));
            let (taken, is_last) = (&buffer[..end.unwrap_or(buffer.len())], buffer.is_empty());
            self.line += taken.iter().filter(|&&byte| byte == b'\n').count() as u64;
            if keep {
                self.value.extend(taken);
                ensure!(self.value.len() <= MAX_RECORD_BYTES, "a record is larger than 4 MiB");
            }
            let count = taken.len();
            self.input.consume(count);
            if end.is_some() || is_last {
                return Ok(!is_last);
            }
        }
    }

    /// The next byte that is not white space, unless the input has ended.
    pub(crate) fn peek(&mut self) -> Result<Option<u8>> {
        self.scan(false, |byte| (!byte.is_ascii_whitespace()).then_some(0))?;
        Ok(self.input.fill_buf()?.first().copied())
    }

    fn consume_if(&mut self, wanted: u8) -> Result<bool> {
        let found = self.peek()?.ok_or(io::Error::from(ErrorKind::UnexpectedEof))? == wanted;
        self.input.consume(found.into());
        Ok(found)
    }

    fn expect(&mut self, wanted: u8) -> Result<()> {
        ensure!(
            self.consume_if(wanted)?,
            "it is not the JSON that was expected: a `{}` should come here",
            wanted as char
        );
        Ok(())
    }

    /// Returns whether a string in the value may lack an escape.
    fn scan_value(&mut self, keep: bool) -> Result<bool> {
        self.value.clear();
        self.peek()?;
        let (mut depth, mut in_string, mut escaped, mut after_string, mut is_suspect) =
            (0_u64, false, false, false, false);
        let is_whole = self.scan(keep, |byte| {
            if after_string && !byte.is_ascii_whitespace() {
                (after_string, in_string) = (false, !ends_a_string(byte));
                is_suspect |= in_string;
            }
            match byte {
                _ if escaped => (escaped, is_suspect) = (false, is_suspect || !matches!(byte, b'"' | b'\\' | b'n')),
                b'\\' if in_string => escaped = true,
                b'"' => (in_string, after_string) = (!in_string, in_string),
                _ if in_string => is_suspect |= byte < b' ',
                b'{' | b'[' => depth += 1,
                b',' | b'}' | b']' if depth == 0 => return Some(0),
                b'}' | b']' => depth -= 1,
                _ => {}
            }
            (depth == 0 && !in_string && matches!(byte, b'"' | b'}' | b']')).then_some(1)
        })?;
        if !is_whole {
            bail!(io::Error::from(ErrorKind::UnexpectedEof));
        }
        Ok(is_suspect)
    }

    pub(crate) fn skip(&mut self) -> Result<()> {
        self.scan_value(false).map(drop)
    }

    /// Reads the next value. Profilers write names as they find them, so bytes that are not UTF-8 are replaced.
    pub(crate) fn read<'a, T: Deserialize<'a>>(&'a mut self) -> Result<T> {
        let is_suspect = self.scan_value(true)?;
        if std::str::from_utf8(&self.value).is_err() {
            self.value = String::from_utf8_lossy(&self.value).into_owned().into();
        }
        if (is_suspect || NOT_FINITE.is_match(&self.value))
            && serde_json::from_slice::<IgnoredAny>(&self.value).is_err()
        {
            self.value = repaired(&self.value);
            self.repaired += u64::from(is_suspect);
        }
        // serde's line and column count from the start of this value, and would mislead.
        let cause = |error: serde_json::Error| {
            anyhow::anyhow!(error.to_string().split(" at line ").next().unwrap_or_default().to_owned())
        };
        serde_json::from_slice(&self.value).map_err(cause).context("a record is malformed")
    }

    fn members(&mut self, [open, close]: [u8; 2], mut each: impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        self.expect(open)?;
        // A trailing comma is allowed, because tracers that write as they go leave one.
        while !self.consume_if(close)? {
            each(self)?;
            if !self.consume_if(b',')? {
                return self.expect(close);
            }
        }
        Ok(())
    }

    /// `each` must read or skip one element.
    pub(crate) fn array(&mut self, each: impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        self.members(*b"[]", each)
    }

    /// `each` must read or skip the key's value.
    pub(crate) fn object(&mut self, mut each: impl FnMut(&mut Self, &str) -> Result<()>) -> Result<()> {
        self.members(*b"{}", |json| {
            let key: String = json.read()?;
            json.expect(b':')?;
            each(json, &key)
        })
    }
}
