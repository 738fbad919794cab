//! The journal of one Parquet file that is not closed yet. This comment specifies version 1.
//!
//! A journal is a sequence of frames, one for each batch, and each can be read by itself. Numbers are little-endian.
//!
//! | Bytes | Hold |
//! |---|---|
//! | 7 | `gputapj` |
//! | 1 | The version |
//! | 8 | How many rows the frames before this one have |
//! | 4 | How many this one has |
//! | 4 | The length of its body |
//! | 4 | The CRC-32 of its body |
//! | 4 | The CRC-32 of the 28 bytes before |
//! | | The body: an Arrow IPC stream of the batch, with its schema, compressed by Zstandard |
//!
//! Columns are read by name, as in Parquet. After damage, a reader looks for the next frame whose checksums hold.

use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Seek, SeekFrom, Write};

use anyhow::{Result, ensure};
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use gputap_core::{Batch, Table};

const MAGIC: &[u8; 7] = b"gputapj";
const VERSION: u8 = 1;
const HEADER_BYTES: usize = 32;
const MAX_BODY_BYTES: usize = 1 << 30;
const LEVEL: i32 = 1;

/// A journal that is being written.
pub struct Journal {
    file: File,
    bytes: u64,
    rows: u64,
    synced: u64,
    /// Kept for its room, which the allocator would else map anew for each batch.
    plain: Vec<u8>,
}

impl Journal {
    /// `file` is empty.
    pub fn new(file: File) -> Self {
        Self { file, bytes: 0, rows: 0, synced: 0, plain: Vec::new() }
    }

    /// Its size.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// Adds a batch, which then outlives this process. After an error the journal is as it was.
    pub fn append(&mut self, batch: &Batch) -> Result<()> {
        self.plain.clear();
        let mut stream = StreamWriter::try_new(&mut self.plain, batch.records().schema_ref())?;
        stream.write(batch.records())?;
        let body = zstd::bulk::compress(stream.into_inner()?, LEVEL)?;
        let mut frame = [&MAGIC[..], &[VERSION], &self.rows.to_le_bytes()].concat();
        frame.extend(
            [batch.count() as u32, body.len() as u32, crc32fast::hash(&body)].map(u32::to_le_bytes).as_flattened(),
        );
        frame.extend(crc32fast::hash(&frame).to_le_bytes());
        frame.extend(body);
        let written = self.file.seek(SeekFrom::Start(self.bytes)).and_then(|_| self.file.write_all(&frame));
        // What stays of the frame if that fails too is overwritten by the next.
        written.inspect_err(|_| _ = self.file.set_len(self.bytes))?;
        (self.bytes, self.rows) = (self.bytes + frame.len() as u64, self.rows + batch.count());
        Ok(())
    }

    /// Has what was added outlive the machine too.
    pub fn sync(&mut self) -> io::Result<()> {
        if self.synced != self.bytes {
            self.file.sync_data()?;
            self.synced = self.bytes;
        }
        Ok(())
    }
}

/// Whether all of `bytes` could be read.
fn fill(input: &mut impl Read, bytes: &mut [u8]) -> io::Result<bool> {
    input
        .read_exact(bytes)
        .map(|()| true)
        .or_else(|error| if error.kind() == ErrorKind::UnexpectedEof { Ok(false) } else { Err(error) })
}

fn decode(body: &[u8], table: Table) -> Option<Batch> {
    Batch::new(table, &StreamReader::try_new(zstd::Decoder::new(body).ok()?, None).ok()?.next()?.ok()?).ok()
}

/// Gives each whole batch to `each`, and returns how many rows are lost. Damage at the very end counts as one at least.
pub fn read(file: File, table: Table, mut each: impl FnMut(Batch) -> Result<()>) -> Result<u64> {
    let (end, mut input) = (file.metadata()?.len(), BufReader::new(file));
    // The rows up to the end of the last header, and where that frame ends.
    let (mut rows, mut accounted, mut whole) = (0, 0, 0);
    let mut header = [0; HEADER_BYTES];
    while input.skip_until(MAGIC[0])? > 0 && fill(&mut input, &mut header[1..])? {
        header[0] = MAGIC[0];
        let word = |index: usize| u32::from_le_bytes(header.as_chunks().0[index]);
        if !header.starts_with(MAGIC) || crc32fast::hash(&header[..28]) != word(7) || word(5) as usize > MAX_BODY_BYTES
        {
            input.seek_relative(1 - HEADER_BYTES as i64)?;
            continue;
        }
        ensure!(header[7] == VERSION, "its version is {}, which needs a newer gputap", header[7]);
        let (start, mut body) = (input.stream_position()?, Vec::new());
        let before = u64::from_le_bytes(header.as_chunks().0[1]);
        (&mut input).take(word(5).into()).read_to_end(&mut body)?;
        // A frame that comes again, as a block that a disk wrote twice, is read once.
        let is_new = before >= rows;
        (rows, accounted) = (rows.max(before.saturating_add(word(4).into())), start + u64::from(word(5)));
        match Some(body).filter(|body| is_new && crc32fast::hash(body) == word(6)).and_then(|body| decode(&body, table))
        {
            Some(batch) => {
                whole += batch.count();
                each(batch)?;
            }
            None => _ = input.seek(SeekFrom::Start(start))?,
        }
    }
    Ok(rows.saturating_sub(whole) + u64::from(accounted < end))
}
