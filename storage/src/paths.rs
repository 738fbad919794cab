//! Output folders, and the `%placeholders%` in their names.

use std::path::Path;

use anyhow::{Context, Result};
use gputap_core::Run;

/// Where output goes when nothing names a place.
pub const DEFAULT_FOLDER: &str = "gputap-out";

/// The words that a path may hold between percent signs and that are the same for a whole run, with their values.
pub fn placeholders(run: &Run) -> [(&'static str, String); 4] {
    // A value is one part of a name, whatever it holds.
    let part = |value: &str| if value == ".." { "__".to_owned() } else { value.replace('/', "_") };
    [("tag", run.tag()), ("hostname", run.host()), ("job", run.job()), ("run", run.id())]
        .map(|(word, value)| (word, part(value)))
}

/// Fills in each `%env{NAME}%`, and rocprofv3's other spellings of it. A variable that is not set is empty.
pub fn expand_variables(path: &str) -> String {
    const FORMS: [(&str, &str); 5] = [("%env{", "}%"), ("%ENV{", "}%"), ("%q{", "}"), ("$env{", "}"), ("$ENV{", "}")];
    let found = FORMS.iter().filter_map(|(open, close)| {
        let (before, rest) = path.split_once(open)?;
        rest.split_once(close).map(|(name, after)| (before, name, after))
    });
    let Some((before, name, after)) = found.min_by_key(|(before, ..)| before.len()) else { return path.to_owned() };
    format!("{before}{}{}", std::env::var(name).unwrap_or_default(), expand_variables(after))
}

/// A folder's name with its placeholders filled in. It holds all processes, so the pid and the rank are gputap's own.
pub fn expand_placeholders(folder: &str, run: &Run) -> String {
    let own = [("pid", run.origin().pid.to_string()), ("rank", run.origin().rank.to_string())];
    let words = placeholders(run).into_iter().chain(own);
    words.fold(expand_variables(folder), |folder, (word, value)| folder.replace(&format!("%{word}%"), &value))
}

/// Makes a folder if need be, and tries writing in it.
pub fn prepare_folder(folder: &Path) -> Result<()> {
    let prepared = std::fs::create_dir_all(folder).and_then(|()| tempfile::tempfile_in(folder));
    prepared.map(drop).with_context(|| format!("the folder {} is not writable", folder.display()))
}
