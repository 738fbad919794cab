//! The values of the keys that set up counters and sampling.

use std::fmt;
use std::str::FromStr;

use serde::Deserialize;

/// The limit on `pmc`. It is more than a GPU reads in a few passes, and small enough for the job's environment.
pub const MAX_COUNTERS: usize = 100;

/// A counter's name.
#[derive(Clone, Debug, PartialEq)]
pub struct CounterName(pub String);

impl FromStr for CounterName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_name =
            (1..=200).contains(&text.len()) && text.chars().all(|c| c.is_ascii_alphanumeric() || "_.".contains(c));
        if !is_name {
            let shown = text.escape_debug().to_string();
            return Err(format!("`{shown:.60}` is no counter's name, which has letters, digits, `_` and `.`"));
        }
        Ok(Self(text.to_owned()))
    }
}

/// A counter in a thread trace: its name, and after a colon a mask of the SIMDs that it counts on, as in `SQ_INSTS:0x3`.
#[derive(Clone, Debug, PartialEq)]
pub struct TraceCounter {
    /// Its name.
    pub name: CounterName,
    /// A bit for each SIMD.
    pub simds: u8,
}

impl FromStr for TraceCounter {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, mask) = text.split_once(':').unwrap_or((text, "f"));
        let simds =
            u8::from_str_radix(mask.to_ascii_lowercase().trim_start_matches("0x"), 16).ok().filter(|&it| it < 16);
        Ok(Self { name: name.parse()?, simds: simds.ok_or("the mask of a counter's SIMDs is one hexadecimal digit")? })
    }
}

/// A regular expression that the interceptor matches with `regex_lite`. It reaches the job through the environment.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct LightPattern(pub String);

impl FromStr for LightPattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.len() > 4096 || text.contains(['\0', '\x1f']) {
            return Err("a pattern may be at most 4096 bytes, none of them NUL or a unit separator".to_owned());
        }
        regex_lite::Regex::new(text).map_err(|error| format!("not a valid pattern: {error}"))?;
        Ok(Self(text.to_owned()))
    }
}

/// Ranges of a kernel's launches, counted from 1, such as `1-3,7`. rocprofv3's brackets are allowed. An empty list means
/// that the key was not set.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Iterations(Vec<(u32, u32)>);

impl FromStr for Iterations {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let range = |word: &str| {
            let (first, last) = word.split_once('-').unwrap_or((word, word));
            first.parse().ok().zip(last.parse().ok()).filter(|&(first, last)| 1 <= first && first <= last)
        };
        let ranges = text.split([',', ' ', '[', ']']).filter(|word| !word.is_empty()).map(range);
        let ranges = ranges.collect::<Option<Vec<_>>>().filter(|ranges| (1..=200).contains(&ranges.len()));
        ranges
            .map(Self)
            .ok_or_else(|| format!("`{text:.60}` is not up to 200 ranges of launches from 1, such as `1-3,7`"))
    }
}

impl fmt::Display for Iterations {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|(first, last)| write!(out, "{first}-{last} "))
    }
}

macro_rules! choices {
    ($($(#[$doc:meta])* $name:ident { $($variant:ident $word:literal,)* })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum $name { $(#[doc = $word] #[serde(rename = $word)] $variant,)* }

        impl $name {
            /// The value as it is written in a config.
            pub fn word(self) -> &'static str {
                match self { $(Self::$variant => $word,)* }
            }
        }

        impl FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                match text { $($word => Ok(Self::$variant),)* _ => Err(crate::nearest(text, [$($word),*])) }
            }
        }
    )*};
}

choices! {
    /// How much of the GPU's work is traced.
    Preset { Full "full", Light "light", }
    /// How an AMD GPU is sampled.
    PcMethod { HostTrap "host_trap", Stochastic "stochastic", }
    /// The unit of the interval between two samples.
    PcUnit { Cycles "cycles", Instructions "instructions", Time "time", }
}
