//! An input file, which may be compressed with gzip, as a stream of bytes.

use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, anyhow};
use flate2::bufread::MultiGzDecoder;

/// The limit on the size of one line, event or record.
pub(crate) const MAX_RECORD_BYTES: usize = 4 << 20;
/// A file's format must show within this many bytes of its start.
const HEAD_BYTES: u64 = 1 << 20;

/// A gzip file may always unpack to this size. Past it, the ratios below are the limit.
const FREE_UNPACKED_BYTES: u64 = 64 << 20;
/// Deflate packs distinct records at most about 150 to 1, and only a run of one pattern more tightly.
const MAX_STREAM_RATIO: u64 = 200;
/// For what is unpacked into the temporary folder. Databases pack about 10 to 1, and Parquet hardly at all.
const MAX_FILE_RATIO: u64 = 50;

/// Where several files hold the same run, the format that is listed first here is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum InputFormat {
    Parquet,
    /// rocpd, or an export of Nsight Systems.
    Sqlite,
    RocprofJson,
    JsonLines,
    XPlane,
    Kineto,
    Csv,
    Perfetto,
    ArmNn,
    NsightReport,
}

/// A callback that gets the number of bytes of each read from disk.
pub(crate) type Progress = Arc<dyn Fn(u64) + Send + Sync>;

pub(crate) struct InputFile {
    pub(crate) path: PathBuf,
    pub(crate) format: InputFormat,
    /// The size on disk.
    pub(crate) bytes: u64,
    pub(crate) is_gzipped: bool,
}

struct ProgressReader {
    file: File,
    progress: Progress,
    bytes: u64,
}

impl Read for ProgressReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read(buffer)?;
        self.bytes += count as u64;
        (self.progress)(count as u64);
        Ok(count)
    }
}

/// Unpacks gzip, and fails as soon as that has given too much for the bytes that it has read.
struct BoundedGunzip {
    decoder: MultiGzDecoder<BufReader<ProgressReader>>,
    unpacked_bytes: u64,
    max_ratio: u64,
}

impl Read for BoundedGunzip {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.decoder.read(buffer)?;
        self.unpacked_bytes += count as u64;
        if self.unpacked_bytes > FREE_UNPACKED_BYTES.max(self.max_ratio * self.decoder.get_ref().get_ref().bytes) {
            let ratio = self.max_ratio;
            return Err(io::Error::other(format!(
                "it unpacks to more than {ratio} times its size, which is the limit. If that is right, gunzip it first"
            )));
        }
        Ok(count)
    }
}

pub(crate) fn skip_byte_order_mark(stream: &mut impl BufRead) -> io::Result<()> {
    let mark = "\u{feff}".as_bytes();
    if stream.fill_buf()?.starts_with(mark) {
        stream.consume(mark.len());
    }
    Ok(())
}

impl InputFile {
    /// The content, decompressed and without a byte-order mark.
    pub(crate) fn stream(&self, progress: &Progress) -> io::Result<Box<dyn BufRead + Send>> {
        let file = ProgressReader { file: File::open(&self.path)?, progress: progress.clone(), bytes: 0 };
        let file = BufReader::with_capacity(1 << 16, file);
        let mut stream: Box<dyn BufRead + Send> = if self.is_gzipped {
            let needs_file =
                matches!(self.format, InputFormat::Parquet | InputFormat::Sqlite | InputFormat::NsightReport);
            let max_ratio = if needs_file { MAX_FILE_RATIO } else { MAX_STREAM_RATIO };
            let gunzip = BoundedGunzip { decoder: MultiGzDecoder::new(file), unpacked_bytes: 0, max_ratio };
            Box::new(BufReader::with_capacity(1 << 16, gunzip))
        } else {
            Box::new(file)
        };
        skip_byte_order_mark(&mut stream)?;
        Ok(stream)
    }

    /// For readers that need to seek: calls `read` with the path of a file that holds the decompressed content.
    pub(crate) fn with_plain_file(&self, progress: &Progress, read: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
        if !self.is_gzipped {
            return read(&self.path).map(|()| progress(self.bytes));
        }
        let mut plain = tempfile::NamedTempFile::new()?;
        // Half of a database is of no use, so the error must not pass for that of a truncated stream.
        io::copy(&mut self.stream(progress)?, &mut plain).map_err(|error| anyhow!("cannot unpack it: {error}"))?;
        read(plain.path())
    }

    /// The start of the content, by which the format is recognized.
    pub(crate) fn head(&self) -> io::Result<Vec<u8>> {
        let mut head = Vec::new();
        match self.stream(&(Arc::new(|_| {}) as Progress))?.take(HEAD_BYTES).read_to_end(&mut head) {
            Err(error) if error.kind() != ErrorKind::UnexpectedEof => Err(error),
            _ => Ok(head),
        }
    }
}
