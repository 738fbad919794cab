//! A job's call sites, for labels and searches, and the source files that the job names.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::Result;
use foldhash::HashMap;
use gputap_analysis::Row;
use gputap_core::call_sites::frames_of;

use crate::snapshot::Snapshot;

pub(crate) struct Site {
    pub(crate) file: String,
    pub(crate) line: i64,
    /// In lower case: all that a search looks at.
    words: String,
}

pub(crate) struct Sites(pub(crate) HashMap<i64, Site>);

pub(crate) type NamedFiles = BTreeSet<String>;

impl Site {
    fn of(row: &Row) -> Self {
        let [file, line, model_file, model_line, function, module, operator] =
            ["file", "line", "model_file", "model_line", "function", "module", "operator"]
                .map(|column| row.text(column));
        let words = format!("{file}:{line}\n{model_file}:{model_line}\n{function}\n{module}\n{operator}\n");
        Self { file, line: row.whole("line"), words: words.to_lowercase() }
    }

    /// `train.py:88`, or `None` where the file is unknown.
    pub(crate) fn short(&self) -> Option<String> {
        let name = self.file.rsplit('/').next().filter(|name| !name.is_empty())?;
        Some(format!("{name}:{}", self.line))
    }

    pub(crate) fn matches(&self, search: &Search) -> bool {
        search.is_in(&self.words)
    }
}

/// What the user looks for. Case does not matter, `*` stands for anything, and `train.py:3` is not line 36.
#[derive(Clone)]
pub(crate) struct Search(String);

impl Search {
    pub(crate) fn new(text: &str) -> Option<Self> {
        let text = text.trim().to_lowercase();
        let is_line = text.rsplit_once(':').is_some_and(|(_, line)| line.parse::<u32>().is_ok());
        (!text.is_empty()).then(|| Self(if is_line { text + "\n" } else { text }))
    }

    fn is_in(&self, words: &str) -> bool {
        let has_all =
            |line: &str| self.0.split('*').try_fold(line, |rest, part| Some(rest.split_once(part)?.1)).is_some();
        words.split_inclusive('\n').any(has_all)
    }

    pub(crate) fn matches_name(&self, name: &str) -> bool {
        self.is_in(&(name.to_lowercase() + "\n"))
    }
}

impl Snapshot {
    pub(crate) async fn sites(&self) -> Result<Arc<Sites>> {
        let read = async || {
            let rows = self.tables.rows(None, include_str!("../sql/sites.sql")).await?;
            anyhow::Ok(Arc::new(Sites(rows.iter().map(|row| (row.whole("call_site"), Site::of(row))).collect())))
        };
        self.sites.get_or_try_init(read).await.cloned()
    }

    pub(crate) async fn named_files(&self) -> Result<&NamedFiles> {
        let read = async || {
            let mut files = NamedFiles::new();
            for row in self.tables.rows(None, include_str!("../sql/named_files.sql")).await? {
                files.extend(frames_of(&row.text("stack")).map(|frame| frame.file.to_owned()));
                files.extend(row.has("file").then(|| row.text("file")));
            }
            anyhow::Ok(files)
        };
        self.named_files.get_or_try_init(read).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_search_ignores_case_takes_a_folded_module_and_tells_lines_apart() {
        let finds = |text| Search::new(text).unwrap().is_in("/a/train.py:36\nblocks.3.mlp\naten::addmm\n");
        assert_eq!(["TRAIN.py:36", "blocks.*.mlp", " addmm ", "train.py"].map(finds), [true; 4]);
        assert_eq!(["train.py:3", "blocks.*.addmm", "attention"].map(finds), [false; 3]);
    }
}
