//! One event of a trace, and the row that it becomes.

use std::borrow::Cow;

use anyhow::{Context, Result};
use gputap_tables::{AnyRow, ApiCall, Kernel, Marker, Text, Transfer, text};
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::number::{Integer, Pid, nanoseconds, whole_number};
use super::scopes::{OperatorArguments, PYTHON};
use crate::common::copies::copy_named;
use crate::common::extras::JsonObject;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Arguments {
    correlation: Integer,
    device: Integer,
    stream: Integer,
    bytes: Integer,
    grid: Value,
    block: Value,
    #[serde(rename = "registers per thread")]
    registers: Integer,
    #[serde(rename = "shared memory")]
    shared: Integer,
    #[serde(rename = "graph id")]
    graph: Integer,
    pub(super) name: Value,
    pub(super) gputap: Option<JsonObject>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Event<'a> {
    #[serde(borrow)]
    pub(super) ph: Cow<'a, str>,
    #[serde(borrow)]
    pub(super) cat: Cow<'a, str>,
    #[serde(borrow)]
    pub(super) name: Cow<'a, str>,
    pub(super) pid: Pid,
    pub(super) tid: Integer,
    #[serde(borrow)]
    ts: Option<&'a RawValue>,
    #[serde(borrow)]
    dur: Option<&'a RawValue>,
    #[serde(borrow)]
    args: Option<&'a RawValue>,
}

fn memory_kind(word: &str) -> Option<Text> {
    let kinds = [text!("pageable"), text!("pinned"), text!("device"), text!("managed")];
    kinds.into_iter().find(|kind| kind.eq_ignore_ascii_case(word.trim()))
}

impl Event<'_> {
    pub(super) fn arguments<T: Default + serde::de::DeserializeOwned>(&self) -> Result<T> {
        Ok(self.args.map_or(Ok(T::default()), |args| serde_json::from_str(args.get()))?)
    }

    /// Returns `None` for a kind of event that is not carried over.
    pub(super) fn row(&self, args: &Arguments) -> Result<Option<AnyRow>> {
        if self.ph != "X" {
            return Ok(None);
        }
        Ok(Some(match self.cat.to_ascii_lowercase().as_str() {
            "kernel" => self.kernel(args)?.into(),
            "gpu_memcpy" | "gpu_memset" | "memcpy" | "memset" => self.copy(args)?.into(),
            // Traces from AMD's GPUs say `cuda_runtime` too.
            "cuda_runtime" | "runtime" if self.name.starts_with("hip") => self.call(args, text!("hip_runtime"))?.into(),
            "cuda_runtime" | "runtime" => self.call(args, text!("cuda_runtime"))?.into(),
            "cuda_driver" => self.call(args, text!("cuda_driver"))?.into(),
            // Older releases call a step an operator.
            "cpu_op" | "operator" if self.name.starts_with("ProfilerStep#") && args.gputap.is_none() => {
                self.range()?.into()
            }
            "cpu_op" | "operator" => self.operator(args)?.into(),
            PYTHON => self.call(args, text!(PYTHON))?.into(),
            "user_annotation" => self.range()?.into(),
            _ => return Ok(None),
        }))
    }

    /// The start and the duration.
    fn times(&self) -> Result<(i64, Option<i64>)> {
        let time = |key: &str, value: Option<&RawValue>| {
            value.and_then(|value| nanoseconds(value.get())).with_context(|| format!("an event's `{key}` is no time"))
        };
        Ok((time("ts", self.ts)?, Some(time("dur", self.dur)?).filter(|&ns| ns >= 0)))
    }

    fn device(&self, args: &Arguments) -> Option<i32> {
        args.device.as_i32().or(self.pid.number.as_i32())
    }

    fn stream(&self, args: &Arguments) -> Option<i64> {
        args.stream.0.or(self.tid.0)
    }

    fn kernel(&self, args: &Arguments) -> Result<Kernel> {
        let (start_ns, duration_ns) = self.times()?;
        let block = |axis: usize| whole_number(&args.block[axis])?.try_into().ok();
        let grid_threads = |axis: usize| whole_number(&args.grid[axis])?.checked_mul(whole_number(&args.block[axis])?);
        Ok(Kernel {
            name: Text::from(&*self.name),
            start_ns,
            duration_ns,
            correlation_id: args.correlation.0,
            device: self.device(args),
            stream: self.stream(args),
            graph_id: args.graph.0.filter(|&id| id != 0),
            grid_threads_x: grid_threads(0),
            grid_threads_y: grid_threads(1),
            grid_threads_z: grid_threads(2),
            block_x: block(0),
            block_y: block(1),
            block_z: block(2),
            registers: args.registers.as_i32(),
            shared_bytes: args.shared.0,
            ..Kernel::default()
        })
    }

    /// A copy has a name such as `Memcpy HtoD (Pageable -> Device)` or `Memset (Device)`.
    fn copy(&self, args: &Arguments) -> Result<Transfer> {
        let (kind, memories) = self.name.split_once(" (").unwrap_or((&self.name, ""));
        let memories = memories.trim_end_matches(')');
        let (source, target) = memories.split_once("->").unwrap_or(("", memories));
        let (start_ns, duration_ns) = self.times()?;
        Ok(Transfer {
            start_ns,
            duration_ns,
            bytes: args.bytes.0,
            correlation_id: args.correlation.0,
            device: self.device(args),
            stream: self.stream(args),
            graph_id: args.graph.0.filter(|&id| id != 0),
            source_memory: memory_kind(source),
            target_memory: memory_kind(target),
            ..copy_named(kind)
        })
    }

    fn call(&self, args: &Arguments, domain: Text) -> Result<ApiCall> {
        let (start_ns, duration_ns) = self.times()?;
        let (name, correlation_id) = (Text::from(&*self.name), args.correlation.0);
        Ok(ApiCall { name, start_ns, duration_ns, domain, correlation_id, tid: self.tid.0, ..ApiCall::default() })
    }

    fn operator(&self, args: &Arguments) -> Result<ApiCall> {
        let mut row = self.call(args, text!("cpu_op"))?;
        if args.gputap.is_none() {
            self.arguments::<OperatorArguments>()?.add_to(&mut row);
        }
        Ok(row)
    }

    fn range(&self) -> Result<Marker> {
        let (start_ns, duration_ns) = self.times()?;
        let name = Text::from(&*self.name);
        Ok(Marker { name, start_ns, duration_ns, kind: text!("range"), tid: self.tid.0, ..Marker::default() })
    }
}
