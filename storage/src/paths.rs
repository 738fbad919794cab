//! Output folders, and the `%placeholders%` in their names.

use std::path::Path;
use std::sync::LazyLock;

use anyhow::{Context, Result};
use gputap_core::Run;
use regex::{Captures, Regex};

/// Where output goes when nothing names a place.
pub const DEFAULT_FOLDER: &str = "gputap-out";

/// The words that a path may hold between percent signs and that are the same for a whole run, with their values.
pub fn placeholders(run: &Run) -> [(&'static str, String); 4] {
    // A value is one part of a name, whatever it holds.
    let part = |value: &str| if value == ".." { "__".to_owned() } else { value.replace('/', "_") };
    [("tag", run.tag()), ("hostname", run.host()), ("job", run.job()), ("run", run.id())]
        .map(|(word, value)| (word, part(value)))
}

/// Fills in what depends on the environment alone, and spells out rocprofv3's short forms, such as `%p` for `%pid%`.
pub fn expand_variables(path: &str) -> String {
    static WORD: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"%([A-Za-z]{2,}|launch_[a-z]+)%|%([hpjrs])\b|%([hpjrs])_").expect("the pattern is valid")
    });
    let now = chrono::Utc::now();
    let size = ["WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE", "SLURM_NTASKS"];
    let size = size.into_iter().find_map(|name| std::env::var(name).ok()?.parse::<u32>().ok());
    let expand = |found: &Captures<'_>| {
        let word = match found.iter().skip(1).flatten().next().map_or("", |word| word.as_str()) {
            "h" => "%hostname%".to_owned(),
            "p" => "%pid%".to_owned(),
            "j" => "%job%".to_owned(),
            "r" => "%rank%".to_owned(),
            "s" | "size" => size.unwrap_or(1).to_string(),
            "nid" => if size > Some(1) { "%rank%" } else { "%pid%" }.to_owned(),
            "cwd" => std::env::current_dir().unwrap_or_default().display().to_string(),
            "launch_date" => now.format("%F").to_string(),
            "launch_time" => now.format("%F_%H.%M").to_string(),
            _ => found[0].to_owned(),
        };
        word + found.get(3).map_or("", |_| "_")
    };
    WORD.replace_all(&expand_environment(path), expand).into_owned()
}

/// Fills in each `%env{NAME}%`, and rocprofv3's other spellings of it. A variable that is not set is empty.
fn expand_environment(path: &str) -> String {
    const FORMS: [(&str, &str); 5] = [("%env{", "}%"), ("%ENV{", "}%"), ("%q{", "}"), ("$env{", "}"), ("$ENV{", "}")];
    let found = FORMS.iter().filter_map(|(open, close)| {
        let (before, rest) = path.split_once(open)?;
        rest.split_once(close).map(|(name, after)| (before, name, after))
    });
    let Some((before, name, after)) = found.min_by_key(|(before, ..)| before.len()) else { return path.to_owned() };
    format!("{before}{}{}", std::env::var(name).unwrap_or_default(), expand_environment(after))
}

/// A folder's name with its placeholders filled in. It holds all processes, so the pid and the rank are gputap's own.
pub fn expand_placeholders(folder: &str, run: &Run) -> String {
    let own = [("pid", run.origin().pid.to_string()), ("rank", run.origin().rank.to_string())];
    let words = placeholders(run).into_iter().chain(own);
    words.fold(expand_variables(folder), |folder, (word, value)| folder.replace(&format!("%{word}%"), &value))
}

/// Makes a folder if need be, and tries writing in it. Says whether it is a [mounted bucket](crate::mounted).
pub fn prepare_folder(folder: &Path) -> Result<bool> {
    if crate::mounted::is_bucket(folder)? {
        return Ok(true);
    }
    let prepared = std::fs::create_dir_all(folder).and_then(|()| tempfile::tempfile_in(folder));
    prepared.map(|_| false).with_context(|| format!("the folder {} is not writable", folder.display()))
}
