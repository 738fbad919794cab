//! The `path` of a file sink, and the file names that it stands for.

use std::path::{Path, PathBuf};

use gputap_core::Run;
use gputap_core::internal::Origin;
use gputap_formats::Format;

#[derive(Clone, PartialEq)]
enum Part {
    Text(String),
    Pid,
    Rank,
}

/// A path in which all is filled in but the process and the rank.
pub(super) struct Template(Vec<Part>);

/// What tells one of a sink's files from another: the pid and the rank, where the path has them.
pub(super) type Key = (Option<i64>, Option<i32>);

impl Template {
    pub(super) fn parse(path: &str, format: &Format, run: &Run) -> Result<Self, String> {
        if path.contains("://") {
            return Err("only Parquet can go to a URL; give this format a local folder".to_owned());
        }
        // A value is one part of a name, whatever it holds.
        let text = |value: &str| Part::Text(value.replace('/', "_"));
        let keys = [
            ("tag", text(run.tag())),
            ("hostname", text(run.host())),
            ("job", text(run.job())),
            ("run", text(run.id())),
            ("pid", Part::Pid),
            ("rank", Part::Rank),
        ];
        let (mut parts, mut rest) = (Vec::new(), path);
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
        if path.is_empty() || path.ends_with('/') {
            return Err("it must end in a file's name".to_owned());
        }
        let whole = Path::new(path).extension().is_some_and(|extension| extension == format.extension);
        parts.push(Part::Text(if whole { rest.to_owned() } else { format!("{rest}_results.{}", format.extension) }));
        Ok(Self(parts))
    }

    pub(super) fn splits(&self) -> bool {
        self.0.iter().any(|part| !matches!(part, Part::Text(_)))
    }

    pub(super) fn key(&self, pid: i64, rank: i32) -> Key {
        (self.0.contains(&Part::Pid).then_some(pid), self.0.contains(&Part::Rank).then_some(rank))
    }

    pub(super) fn path(&self, (pid, rank): Key) -> PathBuf {
        let fill = |part: &Part| match part {
            Part::Text(text) => text.clone(),
            Part::Pid => pid.unwrap_or_default().to_string(),
            Part::Rank => rank.unwrap_or_default().to_string(),
        };
        self.0.iter().map(fill).collect::<String>().into()
    }

    /// The deepest folder that all the files are under.
    pub(super) fn folder(&self) -> PathBuf {
        let fixed: String =
            self.0.iter().map_while(|part| if let Part::Text(text) = part { Some(&**text) } else { None }).collect();
        fixed.rfind('/').map_or(".", |end| &fixed[..=end]).into()
    }
}

/// The names to try in turn, so that no file is ever overwritten: the path itself, then with gputap's host and pid,
/// then with a number as well.
pub(super) fn alternatives<'a>(path: &'a Path, own: &'a Origin) -> impl Iterator<Item = PathBuf> + 'a {
    let (stem, extension) =
        (path.file_stem().unwrap_or_default().display(), path.extension().unwrap_or_default().display());
    let numbers = [String::new()].into_iter().chain((2..).map(|number| format!("-{number}")));
    let others =
        numbers.map(move |number| path.with_file_name(format!("{stem}-{}-{}{number}.{extension}", own.host, own.pid)));
    [path.to_owned()].into_iter().chain(others)
}
