//! Tells a file's format by its content.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Result, ensure};

use crate::reading::{InputFile, InputFormat};
use crate::rocprof::csv;
use crate::{armnn, nsight, perfetto, xplane};

const GZIP_MAGIC: &[u8] = b"\x1f\x8b";

/// A JSON document is of the format whose key comes first in it.
const JSON_KEYS: [(&str, InputFormat); 3] = [
    (r#""rocprofiler-sdk-tool""#, InputFormat::RocprofJson),
    (r#""traceEvents""#, InputFormat::Kineto),
    (r#""ph""#, InputFormat::Kineto),
];

fn json_format(path: &Path, head: &[u8]) -> Option<InputFormat> {
    let text = String::from_utf8_lossy(head);
    if !text.trim_start().starts_with(['{', '[']) {
        return None;
    }
    if text.starts_with(r#"{"table":"#) || path.to_string_lossy().ends_with(csv::NOTES_SUFFIX) {
        return Some(InputFormat::JsonLines);
    }
    let found = JSON_KEYS.into_iter().filter_map(|(key, format)| Some((text.find(key)?, format)));
    found.min().map(|(_, format)| format)
}

fn format(path: &Path, head: &[u8]) -> Option<InputFormat> {
    if head.starts_with(b"PAR1") {
        Some(InputFormat::Parquet)
    } else if head.starts_with(b"SQLite format 3\0") {
        Some(InputFormat::Sqlite)
    } else if head.starts_with(nsight::REPORT_MAGIC) {
        Some(InputFormat::NsightReport)
    } else if armnn::codec::recognizes(head) {
        Some(InputFormat::ArmNn)
    } else if xplane::recognizes(head) {
        Some(InputFormat::XPlane)
    } else {
        let text = json_format(path, head).or_else(|| csv::recognizes(head).then_some(InputFormat::Csv));
        text.or_else(|| perfetto::recognizes(head).then_some(InputFormat::Perfetto))
    }
}

/// Returns `None` if gputap does not read the file's format.
pub(super) fn recognize(path: &Path) -> Result<Option<InputFile>> {
    let metadata = path.metadata()?;
    ensure!(metadata.is_file(), "it is no regular file, and gputap must read it more than once");
    let mut magic = Vec::new();
    File::open(path)?.take(GZIP_MAGIC.len() as u64).read_to_end(&mut magic)?;
    // The format is a placeholder until the head has been read.
    let file = InputFile {
        path: path.to_owned(),
        format: InputFormat::Csv,
        bytes: metadata.len(),
        is_gzipped: magic == GZIP_MAGIC,
    };
    Ok(format(path, &file.head()?).map(|format| InputFile { format, ..file }))
}
