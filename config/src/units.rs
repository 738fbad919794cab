//! Values that are checked as they are read, from a config or a flag.

use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Deserializer};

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
from_string!(Period, Bytes, JobId);

/// A length of time such as `"250ms"`, `"10s"` or `"1h 30m"`, from a millisecond to a year.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Period(pub Duration);

impl FromStr for Period {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let time = humantime::parse_duration(text).map_err(|_| format!("`{text}` is not a time such as \"10s\""))?;
        let in_range = (Duration::from_millis(1)..=Duration::from_secs(366 * 86_400)).contains(&time);
        in_range.then_some(Self(time)).ok_or_else(|| format!("`{text}` is not between 1ms and a year"))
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
    /// The id.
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
