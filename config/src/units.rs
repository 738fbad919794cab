//! Values that are checked as they are read, from a config or a flag.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Deserializer};

use crate::hardware::{CounterName, Iterations, LightPattern, TraceCounter};

/// Reads a type from a TOML string by its `FromStr`.
macro_rules! from_string {
    ($($type:ty),*) => {$(
        impl<'de> Deserialize<'de> for $type {
            fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
                String::deserialize(input)?.parse().map_err(serde::de::Error::custom)
            }
        }
    )*};
}
from_string!(Budget, Period, Length, Bytes, JobId, Pattern, CollectionPeriod, CounterName, LightPattern, Iterations);
from_string!(TraceCounter);

/// A length of time such as `"250ms"`, `"10s"` or `"1h 30m"`, from a millisecond to a year.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Period(pub Duration);

impl FromStr for Period {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let time = Duration::from_nanos(text.parse::<Length>()?.0 as u64);
        let in_range = (Duration::from_millis(1)..=Duration::from_secs(366 * 86_400)).contains(&time);
        in_range.then_some(Self(time)).ok_or_else(|| format!("`{text}` is not between 1ms and a year"))
    }
}

/// A share of the job's time, such as `"1%"`, which is 0.01.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Budget(pub f64);

impl FromStr for Budget {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let percent = text.trim().strip_suffix('%').and_then(|number| number.trim().parse::<f64>().ok());
        let budget = percent.filter(|percent| (0.01..=100.0).contains(percent)).map(|percent| Self(percent / 100.0));
        budget.ok_or_else(|| format!("`{text}` is not a percentage between 0.01% and 100%, such as \"1%\""))
    }
}

/// Any length of time, such as `"5us"`, in nanoseconds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Length(pub i64);

impl FromStr for Length {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let nanoseconds = humantime::parse_duration(text).ok().and_then(|time| time.as_nanos().try_into().ok());
        nanoseconds.map(Self).ok_or_else(|| format!("`{text}` is not a time such as \"10s\""))
    }
}

/// `DELAY:DURATION:REPEAT`: wait, record, and repeat both.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CollectionPeriod {
    /// How long to wait, in nanoseconds.
    pub delay: i64,
    /// How long to record, in nanoseconds.
    pub duration: i64,
    /// The number of times, or 0 for no end.
    pub repeat: u32,
}

impl CollectionPeriod {
    /// Parses a period. A time without a unit of its own is in `unit`.
    pub fn parse(text: &str, unit: &str) -> Result<Self, String> {
        let time = |part: &str| {
            let unit = if part.ends_with(|last: char| last.is_ascii_digit()) { unit } else { "" };
            Some(format!("{part}{unit}").parse::<Length>().ok()?.0)
        };
        let period = || {
            let [delay, duration, repeat] = text.split(':').collect::<Vec<_>>()[..] else { return None };
            Some(Self {
                delay: time(delay)?,
                duration: time(duration).filter(|&ns| ns > 0)?,
                repeat: repeat.parse().ok()?,
            })
        };
        period()
            .ok_or_else(|| format!("`{text}` is not DELAY:DURATION:REPEAT with a duration above 0, such as `50:10:0`"))
    }
}

impl FromStr for CollectionPeriod {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Self::parse(text, "sec")
    }
}

/// A regular expression.
#[derive(Clone, Debug)]
pub struct Pattern(pub regex::Regex);

impl FromStr for Pattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // regex's message shows the pattern on several lines. Only the cause at its end is kept.
        let cause = |error: regex::Error| error.to_string().rsplit("error: ").next().unwrap_or_default().to_owned();
        text.parse().map(Self).map_err(|error| format!("not a valid pattern: {}", cause(error)))
    }
}

/// A table of strings that no message may quote.
#[derive(Clone, Default)]
pub struct Secrets(pub BTreeMap<String, String>);

impl<'de> Deserialize<'de> for Secrets {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let advice = "write it as a table of strings, such as { name = \"value\" }";
        BTreeMap::deserialize(input).map(Self).map_err(|_| serde::de::Error::custom(advice))
    }
}

/// A size such as `"128 MB"` or `"2 MiB"`, above zero.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Bytes(pub u64);

impl FromStr for Bytes {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let bytes = text.parse::<bytesize::ByteSize>().ok().map(|size| size.as_u64()).filter(|&bytes| bytes > 0);
        bytes.map(Self).ok_or_else(|| format!("`{text}` is not a size such as \"128 MB\""))
    }
}

/// A job's id: any text that, percent-encoded, fits in the name of a folder.
#[derive(Clone, Debug, PartialEq)]
pub struct JobId(String);

impl JobId {
    /// The id as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for JobId {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        (1..=80).contains(&text.len()).then(|| Self(text.to_owned())).ok_or("a job's id takes 1 to 80 bytes")
    }
}
