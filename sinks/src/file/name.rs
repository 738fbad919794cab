//! The `path` of a file sink, and the file names that it stands for.

use std::path::{Path, PathBuf};

use gputap_core::Run;
use gputap_formats::Format;
use gputap_tables::Origin;

#[derive(Clone, PartialEq)]
enum Part {
    Text(String),
    Pid,
    Rank,
}

/// A path in which all is filled in but the process and the rank.
pub(super) struct Template {
    parts: Vec<Part>,
    suffix: &'static str,
}

/// What tells one of a sink's files from another: the pid and the rank, where the path has them.
pub(super) type Key = (Option<i64>, Option<i32>);

impl Template {
    pub(super) fn parse(path: &str, format: &Format, run: &Run) -> Result<Self, String> {
        let path = &gputap_storage::expand_variables(path)[..];
        if path.contains("://") {
            return Err("only Parquet can go to a URL; give this format a local folder".to_owned());
        }
        if path.is_empty() || path.ends_with('/') {
            return Err("it must end in a file's name".to_owned());
        }
        // A name with the format's extension is the whole name, unless the format is a set of files.
        let extension = &format.suffix[format.suffix.rfind('.').unwrap_or(0)..];
        let is_whole = path.ends_with(extension) && !["csv", "config"].contains(&format.names[0]);
        let (mut rest, suffix) =
            (path.strip_suffix(extension).unwrap_or(path), if is_whole { extension } else { format.suffix });

        let keys: Vec<_> = gputap_storage::placeholders(run)
            .map(|(word, value)| (word, Part::Text(value)))
            .into_iter()
            .chain([("pid", Part::Pid), ("rank", Part::Rank)])
            .collect();
        let mut parts = Vec::new();
        while let Some((before, after)) = rest.split_once('%') {
            parts.push(Part::Text(before.to_owned()));
            let is_word = |word: &str| !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_alphabetic());
            let Some((word, tail)) = after.split_once('%').filter(|(word, _)| is_word(word)) else {
                parts.push(Part::Text("%".to_owned()));
                rest = after;
                continue;
            };
            let unknown =
                || format!("unknown `%{word}%`; {}", gputap_config::nearest(word, keys.iter().map(|key| key.0)));
            parts.push(keys.iter().find(|key| key.0 == word).ok_or_else(unknown)?.1.clone());
            rest = tail;
        }
        parts.push(Part::Text(rest.to_owned()));
        Ok(Self { parts, suffix })
    }

    pub(super) fn splits(&self) -> bool {
        self.parts.iter().any(|part| !matches!(part, Part::Text(_)))
    }

    pub(super) fn key(&self, pid: i64, rank: i32) -> Key {
        (self.parts.contains(&Part::Pid).then_some(pid), self.parts.contains(&Part::Rank).then_some(rank))
    }

    /// The names to try in turn, so that no file is overwritten: the path itself, then with gputap's host and pid,
    /// then with a number as well.
    pub(super) fn paths(&self, (pid, rank): Key, own: &Origin) -> impl Iterator<Item = PathBuf> + use<> {
        let fill = |part: &Part| match part {
            Part::Text(text) => text.clone(),
            Part::Pid => pid.unwrap_or_default().to_string(),
            Part::Rank => rank.unwrap_or_default().to_string(),
        };
        let (stem, suffix, ours) =
            (self.parts.iter().map(fill).collect::<String>(), self.suffix, format!("-{}-{}", own.host, own.pid));
        let marks =
            [String::new(), ours.clone()].into_iter().chain((2..).map(move |number| format!("{ours}-{number}")));
        marks.map(move |mark| format!("{stem}{mark}{suffix}").into())
    }

    /// The path as messages give it.
    pub(super) fn shown(&self) -> String {
        let parts = self.parts.iter().map(|part| match part {
            Part::Text(text) => text.as_str(),
            Part::Pid => "%pid%",
            Part::Rank => "%rank%",
        });
        String::from_iter(parts.chain([self.suffix])).replace("_agent_info.csv", "_*.csv")
    }

    /// The deepest folder that all the files are under.
    pub(super) fn folder(&self) -> PathBuf {
        let fixed: String = self
            .parts
            .iter()
            .map_while(|part| if let Part::Text(text) = part { Some(&**text) } else { None })
            .collect();
        Path::new(fixed.rfind('/').map_or(".", |end| &fixed[..=end])).to_owned()
    }
}
