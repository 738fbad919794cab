//! rocprofv3's JSON and YAML input files. Each has a list of jobs, and a job's keys are the names of flags.

use std::ffi::OsString;
use std::path::Path;

use anyhow::{Result, bail, ensure};
use gputap_tables::printable;
use serde::Deserialize;
use serde_json::{Map, Value};

#[derive(Deserialize)]
struct File {
    jobs: Vec<Map<String, Value>>,
}

fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|own| own.eq_ignore_ascii_case(extension))
}

/// As rocprofv3 does, this goes by the name. Any other file has `pmc:` lines.
pub(crate) fn has_jobs(path: &Path) -> bool {
    ["json", "yaml", "yml"].iter().any(|extension| has_extension(path, extension))
}

fn flags(job: Map<String, Value>) -> Result<Vec<OsString>> {
    let mut words = Vec::new();
    for (key, value) in job {
        let is_name = key.len() > 1 && key.bytes().all(|byte| byte.is_ascii_lowercase() || b"_-".contains(&byte));
        ensure!(is_name && key != "input", "`{}` is no key of a job", printable(&key, 60));
        let values = if let Value::Array(values) = value { values } else { vec![value] };
        for value in values {
            let text = match value {
                Value::Null => continue,
                Value::String(text) => text,
                Value::Object(_) => bail!("`{key}` must be a text, a number, a truth value or a list"),
                other => other.to_string(),
            };
            words.push(format!("--{}={text}", key.replace('_', "-")).into());
        }
    }
    Ok(words)
}

/// The flags of each job.
pub(super) fn read(path: &Path) -> Result<Vec<Vec<OsString>>> {
    let text = crate::counters::read_text(path)?;
    let File { jobs } =
        if has_extension(path, "json") { serde_json::from_str(&text)? } else { serde_saphyr::from_str(&text)? };
    ensure!(!jobs.is_empty(), "`jobs` is empty");
    jobs.into_iter().map(flags).collect()
}
