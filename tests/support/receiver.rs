//! `python/receiver.py`, and ways to read what it got.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde_json::Value;

use super::{Running, Scratch, python};

pub(crate) struct Receiver {
    pub(crate) port: u16,
    log: PathBuf,
    _process: Running,
}

pub(crate) fn items<'a>(parents: impl IntoIterator<Item = &'a Value>, path: &[&str]) -> Vec<&'a Value> {
    let children = |parents: Vec<&'a Value>, key: &&str| {
        parents.into_iter().flat_map(|parent| parent[key].as_array()).flatten().collect()
    };
    path.iter().fold(parents.into_iter().collect(), children)
}

/// An attribute's value as text, or nothing.
pub(crate) fn attribute(owner: &Value, key: &str) -> String {
    let found = items([owner], &["attributes"]).into_iter().find(|attribute| attribute["key"] == key);
    found.and_then(|found| found["value"].as_object()?.values().next()?.as_str()).unwrap_or_default().to_owned()
}

/// JSON has 64-bit integers as strings, and leaves out zeros.
pub(crate) fn count(value: &Value) -> usize {
    value.as_str().map_or(0, |text| text.parse().unwrap())
}

/// The latest point of each series, by metric, instance and the first attribute. Each has its metric's `unit` and `kind`.
pub(crate) fn series(requests: &[Value]) -> BTreeMap<(String, String, String), Value> {
    let mut latest = BTreeMap::new();
    for resource in items(requests.iter().map(|request| &request["body"]), &["resourceMetrics"]) {
        for metric in items([resource], &["scopeMetrics", "metrics"]) {
            let kind =
                ["gauge", "sum", "exponentialHistogram"].into_iter().find(|kind| metric[kind].is_object()).unwrap();
            assert!(kind == "gauge" || metric[kind]["aggregationTemporality"] == "AGGREGATION_TEMPORALITY_CUMULATIVE");
            for mut point in items([&metric[kind]], &["dataPoints"]).into_iter().cloned() {
                let label = point["attributes"][0]["value"]["stringValue"].as_str().unwrap_or_default().to_owned();
                let key = (
                    metric["name"].as_str().unwrap().to_owned(),
                    attribute(&resource["resource"], "service.instance.id"),
                    label,
                );
                point["unit"] = metric["unit"].clone();
                point["kind"] = if metric[kind]["isMonotonic"] == true { "counter" } else { kind }.into();
                let before = latest.insert(key, point.clone());
                assert!(
                    before.is_none_or(|before: Value| count(&before["count"]) <= count(&point["count"])),
                    "a series shrank"
                );
            }
        }
    }
    latest
}

impl Receiver {
    pub(crate) fn start(scratch: &Scratch, protocol: &str, options: &str) -> Self {
        let log = scratch.path("received.jsonl");
        let mut command = python("receiver.py");
        let mut process = Running::start(
            command.current_dir(scratch.path("")).arg(protocol).arg(&log).args(options.split_whitespace()),
        );
        Self { port: process.line().parse().unwrap(), log, _process: process }
    }

    /// The start of a sink's table that sends to it.
    pub(crate) fn sink(&self, protocol: &str) -> String {
        format!("[[sink]]\ntype = 'otlp'\nprotocol = '{protocol}'\nendpoint = 'http://127.0.0.1:{}'\n", self.port)
    }

    /// Every request of a signal so far, however it was answered.
    pub(crate) fn requests(&self, signal: &str) -> Vec<Value> {
        let log = std::fs::read_to_string(&self.log).unwrap_or_default();
        let requests = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        requests.filter(|request| request["signal"] == signal).collect()
    }

    pub(crate) fn taken(&self, signal: &str) -> Vec<Value> {
        self.requests(signal)
            .into_iter()
            .filter(|request| request["answer"] == "ok" || request["answer"] == "partial")
            .collect()
    }

    pub(crate) fn spans(&self) -> Vec<Value> {
        let requests = self.taken("traces");
        items(requests.iter().map(|request| &request["body"]), &["resourceSpans", "scopeSpans", "spans"])
            .into_iter()
            .cloned()
            .collect()
    }

    /// The calls of each kernel's series, over all ranks.
    pub(crate) fn kernel_calls(&self) -> BTreeMap<String, usize> {
        let mut calls = BTreeMap::new();
        for ((_, _, name), point) in
            series(&self.taken("metrics")).into_iter().filter(|(key, _)| key.0 == "gputap.kernel.duration")
        {
            let in_buckets: usize = items([&point["positive"]], &["bucketCounts"]).into_iter().map(count).sum();
            assert_eq!(in_buckets + count(&point["zeroCount"]), count(&point["count"]));
            *calls.entry(name).or_default() += in_buckets;
        }
        calls
    }
}
