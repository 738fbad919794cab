//! rocprofv3's statistics: the durations of each name in each domain.

use std::collections::BTreeMap;

use foldhash::HashMap;
use gputap_tables::{AnyRow, Text, text};
use serde_json::{Value, json};

use super::records::allocation_operation;
use crate::common::allocations::allocation_key;
use crate::common::api_calls::ApiFamily;
use crate::common::copies::copy_operation;

/// Once the names take this much memory, all further names are counted as one.
const MAX_NAME_BYTES: usize = 16 << 20;

/// The durations of some records, in nanoseconds.
#[derive(Clone, Copy)]
pub struct Sums {
    /// How many there are.
    pub calls: u64,
    /// Their sum.
    pub total: u128,
    squares: u128,
    /// The shortest.
    pub min: u64,
    /// The longest.
    pub max: u64,
}

impl Sums {
    fn merged(self, other: Self) -> Self {
        let (calls, total, squares) =
            (self.calls + other.calls, self.total + other.total, self.squares.saturating_add(other.squares));
        Self { calls, total, squares, min: self.min.min(other.min), max: self.max.max(other.max) }
    }

    /// The mean duration.
    pub fn mean(self) -> f64 {
        self.total as f64 / self.calls as f64
    }

    /// The standard deviation, in its sample form.
    pub fn deviation(self) -> f64 {
        let calls = self.calls as f64;
        let spread = self.squares as f64 - self.total.saturating_mul(self.total) as f64 / calls;
        (spread / (calls - 1.0).max(1.0)).max(0.0).sqrt()
    }

    /// Their share of a total, in percent.
    pub fn percent_of(self, all: u128) -> f64 {
        self.total as f64 / all.max(1) as f64 * 100.0
    }

    fn csv_line(self, name: &str, all: u128) -> [String; 8] {
        let number = |value: f64| if value > 0.01 { format!("{value:.6}") } else { scientific(value, 8) };
        let percentage = match self.percent_of(all) {
            share @ 1.0.. => format!("{share:.2}"),
            share if share > 0.01 => format!("{share:.4}"),
            share => scientific(share, 3),
        };
        let [count, sum, min, max] =
            [self.calls.into(), self.total, self.min.into(), self.max.into()].map(|value: u128| value.to_string());
        [name.to_owned(), count, sum, number(self.mean()), percentage, min, max, number(self.deviation())]
    }

    fn json(self) -> Value {
        json!({
            "count": self.calls, "sum": u64::try_from(self.total).unwrap_or(u64::MAX), "sqr": self.squares as f64,
            "min": self.min, "max": self.max, "mean": self.mean(), "stddev": self.deviation(),
            "variance": self.deviation().powi(2),
        })
    }
}

/// Formats a number as C++ does, such as `1.250e-03`.
fn scientific(value: f64, digits: usize) -> String {
    let text = format!("{value:.digits$e}");
    let (mantissa, exponent) = text.split_once('e').unwrap_or((&text, "0"));
    format!("{mantissa}e{:+03}", exponent.parse::<i32>().unwrap_or(0))
}

fn longest_first(mut names: Vec<(Text, Sums)>) -> Vec<(Text, Sums)> {
    names.sort_by(|a, b| b.1.total.cmp(&a.1.total).then(a.0.cmp(&b.0)));
    names
}

/// One kind of record.
pub struct Domain {
    /// Its name in the names of files, such as `hip_api`.
    pub key: &'static str,
    /// Its name in a table, such as `HIP_API`.
    pub title: String,
    /// Of all its names together.
    pub sums: Sums,
    /// With the longest total first.
    pub names: Vec<(Text, Sums)>,
}

/// The statistics of the rows so far.
#[derive(Default)]
pub struct Statistics {
    domains: BTreeMap<&'static str, HashMap<Text, Sums>>,
    name_bytes: usize,
}

impl Statistics {
    pub(super) const CSV_HEADER: [&str; 8] =
        ["Name", "Calls", "TotalDurationNs", "AverageNs", "Percentage", "MinNs", "MaxNs", "StdDev"];

    /// Counts a row, if it has a duration.
    pub fn add(&mut self, row: &AnyRow) {
        let (domain, name, duration_ns) = match row {
            AnyRow::Kernel(row) => ("kernel", row.name.clone(), row.duration_ns),
            AnyRow::Transfer(row) => ("memory_copy", copy_operation(row).into(), row.duration_ns),
            AnyRow::Allocation(row) => (allocation_key(row), allocation_operation(row).1.into(), row.duration_ns),
            AnyRow::ApiCall(row) => (ApiFamily::of(&row.domain).key, row.name.clone(), row.duration_ns),
            AnyRow::Marker(row) => ("marker_api", row.name.clone(), row.duration_ns),
            _ => return,
        };
        let Some(duration) = duration_ns.and_then(|duration_ns| u64::try_from(duration_ns).ok()) else { return };
        let sums_of_row = Sums {
            calls: 1,
            total: duration.into(),
            squares: u128::from(duration).pow(2),
            min: duration,
            max: duration,
        };
        let names = self.domains.entry(domain).or_default();
        let is_new = !names.contains_key(&name);
        self.name_bytes += if is_new { name.len() + 200 } else { 0 };
        let name = if is_new && self.name_bytes > MAX_NAME_BYTES { text!("(other names)") } else { name };
        names.entry(name).and_modify(|sums| *sums = sums.merged(sums_of_row)).or_insert(sums_of_row);
    }

    /// Those that have a record, in the order of their keys.
    pub fn domains(&self) -> Vec<Domain> {
        let domain = |(&key, names): (&&'static str, &HashMap<Text, Sums>)| {
            let title = if key == "kernel" { "KERNEL_DISPATCH".to_owned() } else { key.to_uppercase() };
            let sums = names.values().copied().reduce(Sums::merged)?;
            Some(Domain { key, title, sums, names: longest_first(names.clone().into_iter().collect()) })
        };
        self.domains.iter().filter_map(domain).collect()
    }

    /// Each CSV file's name and lines. The file of the domains is called `domain`.
    pub(super) fn csv_tables(&self) -> Vec<(&'static str, Vec<[String; 8]>)> {
        let lines = |names: &[(Text, Sums)]| {
            let all = names.iter().map(|(_, sums)| sums.total).sum();
            names.iter().map(|(name, sums)| sums.csv_line(name, all)).collect()
        };
        let domains = self.domains();
        let totals = longest_first(domains.iter().map(|domain| (domain.title.as_str().into(), domain.sums)).collect());
        domains.iter().map(|domain| (domain.key, lines(&domain.names))).chain([("domain", lines(&totals))]).collect()
    }

    /// The JSON format's `summary`.
    pub(super) fn json(&self) -> Value {
        let entry = |domain: Domain| {
            let mut stats = domain.sums.json();
            let operation = |(name, sums): &(Text, Sums)| json!({"key": name.as_str(), "value": sums.json()});
            stats["operations"] = domain.names.iter().map(operation).collect();
            json!({"domain": domain.title, "stats": stats})
        };
        self.domains().into_iter().map(entry).collect()
    }
}
