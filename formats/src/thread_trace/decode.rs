//! Decodes the raw streams of one dispatch into a folder for AMD's viewer, and a file of statistics.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use gputap_tables::printable;

use super::decoder::Decoder;
use super::disassembler::Comgr;
use super::files::{CODE_OBJECT_INFIX, StreamName, parse_code_object_name};
use super::listing::Listing;
use super::write::FolderWriter;

/// The names of the two results in the staging folder.
const STAGED_FOLDER: &str = "ui";
const STAGED_STATISTICS: &str = "stats";

/// Gives `run_decoder` an empty staging folder, in which it must run [`decode`]. If that succeeds, moves the results
/// into `parent` under a free name, and returns the decoded folder.
pub fn decode_into(
    parent: &Path,
    streams: &[PathBuf],
    run_decoder: impl FnOnce(&Path) -> Result<Vec<String>>,
) -> Result<PathBuf> {
    let first = streams.first().and_then(|path| StreamName::parse(path)).context("it has no stream")?;
    let plain_name = first.dispatch_id().folder_name();
    std::fs::create_dir_all(parent).with_context(|| format!("cannot make {}", parent.display()))?;
    let staging = tempfile::Builder::new().prefix(".decoding").tempdir_in(parent)?;
    for warning in run_decoder(staging.path())? {
        tracing::warn!("{plain_name}: {}", printable(&warning, 300));
    }
    let numbered_names = (2..).map(|number| format!("{plain_name}-{number}"));
    let mut names = std::iter::once(plain_name.clone()).chain(numbered_names);
    let name = names.find(|name| !parent.join(name).exists()).unwrap_or_default();
    std::fs::rename(staging.path().join(STAGED_FOLDER), parent.join(&name))?;
    std::fs::rename(staging.path().join(STAGED_STATISTICS), parent.join(format!("stats_{name}.csv")))?;
    Ok(parent.join(name))
}

/// Runs AMD's decoder, which is looked for in `library_path` first, and returns its warnings. The decoder can crash on
/// a damaged stream, so call this in a process of its own.
pub fn decode(
    streams: &[PathBuf],
    library_path: &[PathBuf],
    counters: &[String],
    staging: &Path,
) -> Result<Vec<String>> {
    let decoder = Decoder::load(library_path)?;
    let names: Option<Vec<_>> = streams.iter().map(|path| StreamName::parse(path)).collect();
    let names = names.filter(|names| !names.is_empty()).context("these are no streams")?;
    let stem = &names[0].stem;
    let siblings = std::path::absolute(&streams[0])?.with_file_name("").read_dir()?.flatten().map(|entry| entry.path());
    let code_objects = siblings.filter_map(|path| {
        let (code_stem, id) = parse_code_object_name(&path)?;
        (code_stem == stem).then_some((id, path))
    });
    let listing = Listing::new(code_objects.collect(), Comgr::load(library_path)?)
        .with_context(|| format!("its code objects, {stem}_gfx*{CODE_OBJECT_INFIX}*.out, are not beside it"))?;
    let mut writer = FolderWriter::new(staging.join(STAGED_FOLDER), listing)?;
    for (path, name) in streams.iter().zip(&names) {
        writer.engine = name.engine;
        decoder.decode(&std::fs::read(path)?, &mut writer).with_context(|| name.to_string())?;
    }
    writer.finish(counters, &staging.join(STAGED_STATISTICS))
}
