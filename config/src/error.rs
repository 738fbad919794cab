//! Errors that say where, and what was probably meant.

use std::fmt;

/// A fault in a config. It never quotes the line, which may hold a secret.
#[derive(Debug)]
pub struct Error {
    /// `file:line`, or less where less is known.
    pub(crate) place: Option<String>,
    pub(crate) message: String,
}

impl Error {
    pub(crate) fn in_file(name: &str, message: impl fmt::Display) -> Self {
        Self { place: Some(name.to_owned()), message: message.to_string() }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.place.iter().try_for_each(|place| write!(out, "{place}: "))?;
        out.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

/// The valid words, each with its likeness to `word` from 0 to 1, the likest first.
pub fn ranked<'a>(word: &str, valid: impl IntoIterator<Item = &'a str>) -> Vec<(f64, &'a str)> {
    // The first measure favours a shared start, and the second sees swapped letters in a short word.
    let measures = [strsim::jaro_winkler, |a: &str, b: &str| 1.0 - 0.2 * strsim::damerau_levenshtein(a, b) as f64];
    let word: String = word.to_lowercase().chars().take(100).collect();
    let likeness =
        |other: &str| measures.iter().map(|measure| measure(&word, &other.to_lowercase())).fold(0.0, f64::max);
    let mut ranked: Vec<_> = valid.into_iter().map(|other| (likeness(other), other)).collect();
    ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
    ranked
}

/// Advice on a word that is not among `valid`: the nearest one, or all of them if none is near.
pub fn nearest<'a>(word: &str, valid: impl IntoIterator<Item = &'a str>) -> String {
    let valid: Vec<_> = valid.into_iter().collect();
    match ranked(word, valid.iter().copied()).first() {
        Some(&(likeness, best)) if likeness > 0.75 => format!("did you mean `{best}`?"),
        Some(_) => format!("expected one of `{}`", valid.join("`, `")),
        None => "none is taken here".to_owned(),
    }
}

/// Puts one of serde's messages into a config's terms. serde lists the valid words, in backticks, after the wrong one.
pub(crate) fn reword(message: &str) -> String {
    for (theirs, ours) in [("unknown field `", "key"), ("unknown variant `", "value")] {
        if let Some((word, valid)) = message.strip_prefix(theirs).and_then(|rest| rest.split_once("`, ")) {
            return format!("unknown {ours} `{word}`; {}", nearest(word, valid.split('`').skip(1).step_by(2)));
        }
    }
    message.replace("missing field", "missing key")
}
