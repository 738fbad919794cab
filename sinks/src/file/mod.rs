//! The `file` sink: drives a format's writer, into one file or one for each process or rank.

mod name;

use std::collections::hash_map::Entry;
use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use async_trait::async_trait;
use gputap_config::Options;
use gputap_core::internal::Origin;
use gputap_core::{Batch, Receipt, Run, Sink, Table};
use gputap_formats::{FORMATS, Format, Writer};
use serde::Deserialize;
use tokio::task::block_in_place;

use name::{Key, Template};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Config {
    format: String,
    path: String,
}

/// Makes a `file` sink.
pub fn file(options: &Options, run: &Run) -> Result<Box<dyn Sink>> {
    let Config { format, path } = options.parse()?;
    let format = FORMATS.iter().find(|known| known.name == format).ok_or_else(|| {
        let advice = gputap_config::nearest(&format, FORMATS.iter().map(|known| known.name));
        options.error("format", format!("unknown format `{format}`; {advice}"))
    })?;
    let template = Template::parse(&path, format, run).map_err(|cause| options.error("path", cause))?;
    let own = run.origin().clone();
    Ok(Box::new(FileSink { format, template, own, open: HashMap::new(), ended: Vec::new(), first: None, files: 0 }))
}

struct FileSink {
    format: &'static Format,
    template: Template,
    own: Origin,
    open: HashMap<Key, Box<dyn Writer>>,
    /// Files of processes that have ended, oldest first. They stay open a while, for late rows about them.
    ended: Vec<Key>,
    first: Option<PathBuf>,
    files: usize,
}

const ENDED_BUT_OPEN: usize = 64;

impl FileSink {
    fn writer(&mut self, key: Key) -> Result<&mut Box<dyn Writer>> {
        let vacant = match self.open.entry(key) {
            Entry::Occupied(open) => return Ok(open.into_mut()),
            Entry::Vacant(vacant) => vacant,
        };
        let wanted = self.template.path(key);
        let (file, path) = create(&wanted, &self.own).with_context(|| format!("cannot create {}", wanted.display()))?;
        if path != wanted {
            tracing::warn!("{} exists, so this run writes {}", wanted.display(), path.display());
        }
        self.files += 1;
        self.first.get_or_insert(path);
        Ok(vacant.insert((self.format.writer)(file)))
    }

    fn store(&mut self, batch: &Batch, mut receipt: Receipt) -> Result<()> {
        let origins = batch.column("pid").into_iter().zip(batch.column("rank"));
        let keys: Vec<_> = origins.map(|(pid, rank)| self.template.key(pid.unwrap_or(0), rank.unwrap_or(0))).collect();
        for key in keys.iter().copied().collect::<BTreeSet<_>>() {
            let part = batch.filter(keys.iter().map(|other| *other == key))?;
            self.writer(key)?.write(&part)?;
            receipt.split(part.count()).written();
            if batch.table() == Table::Processes && key.0.is_some() {
                self.ended.push(key);
            }
        }
        for key in self.ended.drain(..self.ended.len().saturating_sub(ENDED_BUT_OPEN)) {
            self.open.remove(&key);
        }
        Ok(())
    }
}

fn create(wanted: &Path, own: &Origin) -> io::Result<(File, PathBuf)> {
    std::fs::create_dir_all(wanted.parent().unwrap_or(wanted))?;
    // A named pipe is there to be written to.
    if wanted.metadata().is_ok_and(|found| !found.is_file()) {
        return Ok((File::options().write(true).open(wanted)?, wanted.to_owned()));
    }
    let mut tries = name::alternatives(wanted, own).map(|path| Ok::<_, io::Error>((File::create_new(&path)?, path)));
    let free = tries.find(|tried| !tried.as_ref().is_err_and(|error| error.kind() == ErrorKind::AlreadyExists));
    free.unwrap_or(Err(ErrorKind::AlreadyExists.into()))
}

#[async_trait]
impl Sink for FileSink {
    async fn open(&mut self) -> Result<()> {
        if self.template.splits() {
            return crate::prepare_folder(&self.template.folder());
        }
        block_in_place(|| self.writer((None, None)).map(drop))
    }

    async fn write(&mut self, batch: Batch, receipt: Receipt) -> Result<()> {
        block_in_place(|| self.store(&batch, receipt))
    }

    fn location(&self) -> Vec<String> {
        let more = if self.files > 1 { format!(" and {} more", self.files - 1) } else { String::new() };
        self.first.iter().map(|path| format!("Wrote {}{more}", path.display())).collect()
    }
}
