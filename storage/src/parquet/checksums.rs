//! The checksums in a Parquet file. They lie between its last row group and its footer, where no other reader looks.
//!
//! | Bytes | Hold |
//! |---|---|
//! | 4 for each | The CRC-32 of each block of 64 KiB of all that comes before |
//! | 8 | The length of those blocks together |
//! | 4 | The CRC-32 of the two fields above, and of all from the footer's start to the file's end |
//! | 8 | `gputapc1` |
//!
//! Numbers are little-endian. Parquet's own page checksums would leave out the footer, whose statistics answer queries.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use anyhow::{Result, ensure};
use bytes::Bytes;
use parquet::file::metadata::ParquetMetaDataReader;

use super::catch_damage;
use super::metadata::{CHECKSUMS_KEY, HOST_KEY, JOB_KEY, MERGED_KEY, TABLE_KEY};

const BLOCK_BYTES: u64 = 64 << 10;
const MAGIC: &[u8; 8] = b"gputapc1";
/// The three fields of fixed size.
const FIXED_BYTES: u64 = 20;
/// A whole file is verified in pieces of this size.
const PIECE_BYTES: u64 = 64 * BLOCK_BYTES;
/// gputap's own footers are below 1 MB.
const MAX_FOOTER_BYTES: u64 = 256 << 20;

/// Checksums a file's bytes as they are written.
pub(super) struct ChecksumWriter<W> {
    out: W,
    length: u64,
    block: crc32fast::Hasher,
    sums: Vec<u8>,
    /// The footer waits here, since the checksums go before it.
    footer: Option<Vec<u8>>,
}

impl<W: Write> ChecksumWriter<W> {
    pub(super) fn new(out: W) -> Self {
        Self { out, length: 0, block: crc32fast::Hasher::new(), sums: Vec::new(), footer: None }
    }

    /// All that is written from now on is the footer.
    pub(super) fn begin_footer(&mut self) {
        self.footer = Some(Vec::new());
    }

    fn end_block(&mut self) {
        self.sums.extend(std::mem::take(&mut self.block).finalize().to_le_bytes());
    }

    pub(super) fn finish(mut self) -> io::Result<W> {
        if !self.length.is_multiple_of(BLOCK_BYTES) {
            self.end_block();
        }
        let footer = self.footer.unwrap_or_default();
        self.sums.extend(self.length.to_le_bytes());
        let checksum = checksum_of(&self.sums, &footer).to_le_bytes();
        self.out.write_all(&[&self.sums[..], &checksum, MAGIC, &footer].concat())?;
        Ok(self.out)
    }
}

impl<W: Write> Write for ChecksumWriter<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if let Some(footer) = &mut self.footer {
            return footer.write(bytes);
        }
        let count = self.out.write(bytes)?;
        let mut rest = &bytes[..count];
        while !rest.is_empty() {
            let room = (BLOCK_BYTES - self.length % BLOCK_BYTES) as usize;
            let part;
            (part, rest) = rest.split_at(room.min(rest.len()));
            self.block.update(part);
            self.length += part.len() as u64;
            if part.len() == room {
                self.end_block();
            }
        }
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}

fn checksum_of(sums: &[u8], footer: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(sums);
    hasher.update(footer);
    hasher.finalize()
}

/// The checksums of a file's row groups.
#[derive(Debug)]
pub(crate) struct Checksums {
    length: u64,
    sums: Vec<u32>,
}

impl Checksums {
    /// What must be read to verify a range.
    pub(crate) fn whole_blocks(&self, range: &Range<u64>) -> Range<u64> {
        range.start / BLOCK_BYTES * BLOCK_BYTES..range.end.next_multiple_of(BLOCK_BYTES).min(self.length).max(range.end)
    }

    /// Whether these bytes, which were read from [`Self::whole_blocks`] at `start`, are as they were written.
    pub(crate) fn hold_for(&self, start: u64, bytes: &[u8]) -> bool {
        let covered = &bytes[..bytes.len().min(self.length.saturating_sub(start) as usize)];
        let sums = self.sums.iter().skip((start / BLOCK_BYTES) as usize);
        covered.chunks(BLOCK_BYTES as usize).zip(sums).all(|(block, &sum)| crc32fast::hash(block) == sum)
    }

    /// Whether they hold for the whole file.
    pub(crate) async fn verify<F: Future<Output = Result<Bytes>>>(
        &self,
        read: impl Fn(Range<u64>) -> F,
    ) -> Result<bool> {
        for start in (0..self.length).step_by(PIECE_BYTES as usize) {
            if !self.hold_for(start, &read(start..self.length.min(start + PIECE_BYTES)).await?) {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

/// What the end of a Parquet file says of it.
#[derive(Debug)]
pub(crate) struct Footer {
    pub(crate) rows: u64,
    /// The table, the job and the host are there if gputap wrote the file.
    pub(crate) table: Option<String>,
    pub(crate) job: Option<String>,
    pub(crate) host: Option<String>,
    /// The name and the rows of each file that it stands for, if it is a merged one.
    pub(crate) merged: BTreeMap<String, u64>,
    /// The same for two copies of a file.
    pub(crate) fingerprint: (u64, u32),
    /// Files of gputap 0.1.0 have none.
    pub(crate) checksums: Option<Checksums>,
}

/// Makes `tail` hold at least the last `count` bytes of a file. Returns false if the file is shorter.
async fn grow_tail<F: Future<Output = Result<Bytes>>>(
    tail: &mut Vec<u8>,
    count: u64,
    size: u64,
    read: &impl Fn(Range<u64>) -> F,
) -> Result<bool> {
    if (tail.len() as u64) < count && count <= size {
        // Most files then take one request.
        let more = read(size.saturating_sub(count + BLOCK_BYTES)..size - tail.len() as u64).await?;
        tail.splice(..0, more);
    }
    Ok(tail.len() as u64 >= count)
}

impl Footer {
    /// `None` if the file's end is damaged or cut off. Errors are those of `read`.
    pub(crate) async fn read<F: Future<Output = Result<Bytes>>>(
        size: u64,
        read: impl Fn(Range<u64>) -> F,
    ) -> Result<Option<Self>> {
        fn last(tail: &[u8], count: u64) -> &[u8] {
            &tail[tail.len() - count as usize..]
        }
        let word = |bytes: &[u8]| bytes.first_chunk().map_or(0, |&bytes| u32::from_le_bytes(bytes));
        let mut tail = Vec::new();
        if !grow_tail(&mut tail, 8, size, &read).await? || !tail.ends_with(b"PAR1") {
            return Ok(None);
        }
        let footer_bytes = u64::from(word(last(&tail, 8))) + 8;
        let fixed_bytes = footer_bytes + FIXED_BYTES;
        if footer_bytes > MAX_FOOTER_BYTES
            || !grow_tail(&mut tail, fixed_bytes.min(size).max(footer_bytes), size, &read).await?
        {
            return Ok(None);
        }
        let mut checksums = None;
        if fixed_bytes <= size && last(&tail, footer_bytes + 8).starts_with(MAGIC) {
            let length = last(&tail, fixed_bytes).first_chunk().map_or(0, |&bytes| u64::from_le_bytes(bytes));
            let sums_bytes = 4 * length.div_ceil(BLOCK_BYTES);
            if length.checked_add(sums_bytes + fixed_bytes) != Some(size)
                || !grow_tail(&mut tail, sums_bytes + fixed_bytes, size, &read).await?
            {
                return Ok(None);
            }
            let (sums, rest) = last(&tail, sums_bytes + fixed_bytes).split_at(sums_bytes as usize + 8);
            if checksum_of(sums, last(&tail, footer_bytes)) != word(rest) {
                return Ok(None);
            }
            checksums = Some(Checksums { length, sums: sums[..sums.len() - 8].chunks(4).map(word).collect() });
        }
        let footer = &last(&tail, footer_bytes)[..footer_bytes as usize - 8];
        let Ok(metadata) = catch_damage(|| Ok(ParquetMetaDataReader::decode_metadata(footer)?)) else {
            return Ok(None);
        };
        let pairs = metadata.file_metadata().key_value_metadata();
        let value = |key| pairs?.iter().find(|pair| pair.key == key)?.value.clone();
        // Another program may keep the keys of a file that it rewrites, but it signs the file as its own.
        let is_ours = metadata.file_metadata().created_by().is_some_and(|name| name.starts_with("parquet-rs"));
        if is_ours && checksums.is_none() && value(CHECKSUMS_KEY).is_some() {
            return Ok(None);
        }
        Ok(Some(Self {
            rows: metadata.file_metadata().num_rows().max(0) as u64,
            merged: value(MERGED_KEY).and_then(|names| serde_json::from_str(&names).ok()).unwrap_or_default(),
            table: value(TABLE_KEY),
            job: value(JOB_KEY),
            host: value(HOST_KEY),
            fingerprint: (size, crc32fast::hash(footer)),
            checksums,
        }))
    }
}

/// Reads a whole file, and fails unless it is as it was written.
pub fn verify(file: &File) -> Result<()> {
    let read = |range: Range<u64>| {
        let mut bytes = vec![0; (range.end - range.start) as usize];
        std::future::ready(file.read_exact_at(&mut bytes, range.start).map(|()| bytes.into()).map_err(Into::into))
    };
    futures::executor::block_on(async {
        let is_whole = match Footer::read(file.metadata()?.len(), read).await? {
            Some(Footer { checksums: Some(checksums), .. }) => checksums.verify(read).await?,
            footer => footer.is_some(),
        };
        ensure!(is_whole, "it is damaged or cut off");
        Ok(())
    })
}
