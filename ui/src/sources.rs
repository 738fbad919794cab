//! The job's source files. A profile may come from a stranger, so its naming a file is not enough to have that served.

use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result};
use axum::Json;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use gputap_analysis::is_source_file;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::api::{Failure, Job, Reply};
use crate::catalog::Catalog;
use crate::snapshot::Snapshot;

const REFUSAL: &str =
    "gputap shows only the source files that the job names, from the current folder and from --sources";

/// The folders that may be read, with no links in their paths.
pub(crate) struct Sources(Vec<PathBuf>);

#[derive(Deserialize)]
pub(crate) struct Wanted {
    file: String,
}

impl Sources {
    pub(crate) fn new(folders: &[PathBuf]) -> Result<Self> {
        let real =
            |folder: &PathBuf| folder.canonicalize().with_context(|| format!("cannot open {}", folder.display()));
        Ok(Self(folders.iter().map(real).collect::<Result<_>>()?))
    }

    /// Where a file that the job names is here. The job may have run in another folder, so the longest end of its path
    /// that is in one of the folders will do.
    pub(crate) fn find(&self, named: &str) -> Option<PathBuf> {
        let parts: Vec<_> = Path::new(named).components().filter(|part| *part != Component::RootDir).collect();
        let ends = (0..parts.len()).map(|first| PathBuf::from_iter(&parts[first..]));
        let moved = ends.flat_map(|end| self.0.iter().map(move |folder| folder.join(&end)));
        let allowed = |path: &PathBuf| self.0.iter().any(|folder| path.starts_with(folder)) && is_source_file(path);
        match Path::new(named).canonicalize() {
            // A file that is here and may not be shown has no namesake shown in its place.
            Ok(real) if !allowed(&real) => moved
                .take(parts.len().saturating_sub(1) * self.0.len())
                .filter_map(|it| it.canonicalize().ok())
                .find(allowed),
            Ok(real) => Some(real),
            Err(_) => moved.filter_map(|path| path.canonicalize().ok()).find(allowed),
        }
    }

    /// The lines of a file that the job names, and whether they may have changed since it ran.
    pub(crate) fn read(&self, named: &str, snapshot: &Snapshot) -> Option<(Vec<String>, Value)> {
        let path = self.find(named)?;
        let began = UNIX_EPOCH + Duration::from_nanos(snapshot.summary.extent().start.max(0) as u64);
        let (is_newer, bytes) = (path.metadata().ok()?.modified().ok()? > began, std::fs::read(&path).ok()?);
        let lines = String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').lines().map(str::to_owned).collect();
        let is_elsewhere = Path::new(named).canonicalize().ok().as_ref() != Some(&path);
        Some((lines, json!({"path": path.to_string_lossy(), "is_newer": is_newer, "is_elsewhere": is_elsewhere})))
    }
}

pub(crate) async fn file(
    State(catalog): State<Arc<Catalog>>,
    Job(snapshot): Job,
    Query(wanted): Query<Wanted>,
) -> Reply {
    let is_named = snapshot.named_files().await?.contains(&wanted.file);
    let found = is_named.then(|| catalog.sources.read(&wanted.file, &snapshot)).flatten();
    let (lines, about) = found.ok_or(Failure(StatusCode::FORBIDDEN, REFUSAL.into()))?;
    Ok(Json(json!({"lines": lines, "about": about})))
}
