//! Python functions, modules and operators as torch.profiler records them: events that enclose a launch on its thread.
//!
//! They are sorted among the other rows as rows of `api_calls`. A Python function has the domain [`PYTHON`], and is
//! not stored. An operator borrows two columns that are only filled in later: `marker` holds its call, if it is a
//! product, and `step` holds its autograd sequence number.

mod host;

use std::hash::BuildHasher;

use foldhash::{HashMap, HashSet};
use gputap_core::GenerationalCache;
use gputap_core::call_sites::{Product, add_product, locate};
use gputap_tables::{ApiCall, CallSite, Text, text};
use serde::Deserialize;
use serde_json::Value;

use super::number::Integer;

pub(crate) const PYTHON: &str = "python_function";
const MODULE_PREFIX: &str = "nn.Module: ";
const NODE_PREFIX: &str = "autograd::engine::evaluate_function: ";
const MAX_DEPTH: usize = 1024;
const MAX_FRAMES: usize = 256;
const MAX_THREADS: usize = 4096;
const MAX_DESCRIBED: usize = 1 << 18;
const FORWARD_BYTES: usize = 8 << 20;

/// The arguments of an operator's event.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct OperatorArguments {
    #[serde(rename = "Sequence number")]
    sequence: Integer,
    #[serde(rename = "Input Dims", alias = "Input dims")]
    sizes: Value,
    #[serde(rename = "Input type")]
    types: Value,
    #[serde(rename = "Concrete Inputs")]
    values: Value,
}

fn dtype_named(name: &str) -> String {
    match name.trim_start_matches("c10::") {
        "float" => "float32".into(),
        "double" => "float64".into(),
        "Half" => "float16".into(),
        "signed char" => "int8".into(),
        name => name.to_lowercase().replace([' ', '['], "_"),
    }
}

impl OperatorArguments {
    /// The call as [`Product::parse`] reads it. Of the values, only a convolution's geometry is taken.
    fn call(&self, operator: &str) -> Option<Text> {
        let input = |(place, sizes): (usize, &Value)| {
            let value = self.values[place].as_str().filter(|it| !it.is_empty() && operator.contains("convolution"));
            match (sizes.as_array().filter(|sizes| !sizes.is_empty()), value) {
                (Some(_), _) => format!("{}{sizes}", dtype_named(self.types[place].as_str().unwrap_or("other"))),
                (None, Some(value)) => {
                    let numbers = value.replace("True", "1").replace("False", "0").replace([' ', '[', ']'], "");
                    format!("[{numbers}]")
                }
                (None, None) => "_".to_owned(),
            }
        };
        let inputs: Vec<_> = self.sizes.as_array()?.iter().enumerate().map(input).collect();
        Some(format!("{operator} {}", inputs.join(" ")).into())
    }

    pub(super) fn add_to(&self, row: &mut ApiCall) {
        row.marker = Product::is_one(&row.name).then(|| self.call(&row.name)).flatten();
        row.step = self.sequence.0.filter(|&sequence| sequence >= 0);
    }
}

/// The stack and the module that a launch is blamed on.
#[derive(Clone, Default)]
struct Place {
    frames: Vec<Text>,
    module: Option<Text>,
}

enum Kind {
    /// As a line of the column `stack`.
    Frame(Text),
    Module(Text),
    /// A node of the backward pass, with its sequence number.
    Node(Option<i64>),
    Operator {
        makes_node: bool,
        product: Option<Product>,
        has_launched_a_kernel: bool,
    },
}

struct Scope {
    name: Text,
    start_ns: i64,
    end_ns: i64,
    kind: Kind,
}

/// Follows the scopes of one process in the order of time, and makes the call sites of its launches.
pub(crate) struct Scopes {
    threads: HashMap<Option<i64>, Vec<Scope>>,
    /// Where the operator with each sequence number was called.
    forward: GenerationalCache<i64, Place>,
    /// Where `backward` was last called.
    backward_call: Place,
    described: HashSet<i64>,
    /// The time up to which each thread has been sampled.
    sampled_until_ns: HashMap<Option<i64>, i64>,
}

/// `model.py(88): forward` as `forward (model.py:88)`. The line is the first of the function.
fn frame_of(name: &str) -> Option<Text> {
    let (place, function) = name.split_once("): ")?;
    let (file, line) = place.rsplit_once('(')?;
    let is_module_call = file.ends_with("torch/nn/modules/module.py") && function.contains("call_impl");
    (!is_module_call).then(|| format!("{function} ({file}:{})", line.parse().unwrap_or(0)).replace('\n', " ").into())
}

fn is_checkpoint(frame: &Text) -> bool {
    frame.contains("torch/utils/checkpoint.py")
}

fn place_of(scopes: &[Scope]) -> Place {
    let frame = |scope: &Scope| if let Kind::Frame(frame) = &scope.kind { Some(frame.clone()) } else { None };
    let modules = scopes.iter().filter_map(|it| if let Kind::Module(name) = &it.kind { Some(&name[..]) } else { None });
    let module = Some(modules.collect::<Vec<_>>().join(".")).filter(|path| !path.is_empty()).map(Text::from);
    Place { frames: scopes.iter().rev().filter_map(frame).take(MAX_FRAMES).collect(), module }
}

impl Scopes {
    pub(crate) fn new() -> Self {
        let (threads, backward_call, described, sampled_until_ns) = Default::default();
        Self { threads, forward: GenerationalCache::new(FORWARD_BYTES), backward_call, described, sampled_until_ns }
    }

    fn close_before(&mut self, tid: Option<i64>, time_ns: i64) {
        if let Some(scopes) = self.threads.get_mut(&tid) {
            scopes.retain(|scope| time_ns < scope.end_ns);
        }
    }

    /// Opens a Python function or an operator.
    pub(crate) fn open(&mut self, row: &ApiCall) {
        let kind = match (row.domain == PYTHON, row.name.strip_prefix(MODULE_PREFIX)) {
            (true, Some(module)) => Kind::Module(module.into()),
            (true, None) => {
                let Some(frame) = frame_of(&row.name) else { return };
                Kind::Frame(frame)
            }
            _ if row.name.starts_with(NODE_PREFIX) => Kind::Node(row.step),
            _ => {
                let product = row.marker.as_deref().and_then(Product::parse);
                Kind::Operator { makes_node: row.step.is_some(), product, has_launched_a_kernel: false }
            }
        };
        self.close_before(row.tid, row.start_ns);
        if self.threads.len() == MAX_THREADS {
            self.threads.retain(|_, scopes| scopes.iter().any(|scope| row.start_ns < scope.end_ns));
        }
        let is_backward_call =
            matches!(&kind, Kind::Frame(it) if it.starts_with("backward (") && it.contains("torch/_tensor.py"));
        let made_node = row.step.filter(|_| matches!(kind, Kind::Operator { .. }));
        let scopes = self.threads.entry(row.tid).or_default();
        if scopes.len() < MAX_DEPTH {
            let end_ns = row.start_ns.saturating_add(row.duration_ns.unwrap_or(0));
            scopes.push(Scope { name: row.name.clone(), start_ns: row.start_ns, end_ns, kind });
        }
        if is_backward_call {
            self.backward_call = place_of(scopes);
        }
        // Operators that make no node have the number of the next one, so the last with a number is its maker. The
        // events of the backward pass have their own node's number.
        let is_node_itself = scopes.iter().any(|it| matches!(it.kind, Kind::Node(node) if node == made_node));
        if let Some(sequence) = made_node.filter(|_| !is_node_itself) {
            let (place, _) = self.blame(row.tid);
            let bytes = size_of_val(&place.frames[..]) + place.module.as_ref().map_or(0, |module| module.len());
            self.forward.keep(sequence, place, bytes);
        }
    }

    /// What a thread's work is blamed on now, and its phase.
    fn blame(&mut self, tid: Option<i64>) -> (Place, Option<Text>) {
        let scopes = self.threads.get(&tid).map_or(&[][..], Vec::as_slice);
        let node =
            |(index, scope): (usize, &Scope)| if let Kind::Node(it) = scope.kind { Some((index, it)) } else { None };
        let Some((index, sequence)) = scopes.iter().enumerate().rev().find_map(node) else {
            let place = place_of(scopes);
            let has_frame = |part: &str| place.frames.iter().any(|frame| frame.contains(part));
            let makes_node = scopes.iter().any(|it| matches!(it.kind, Kind::Operator { makes_node: true, .. }));
            let phase = match () {
                () if has_frame("torch/optim/") => Some(text!("optimizer")),
                () if has_frame("torch/autograd/__init__.py") => Some(text!("backward")),
                () => (makes_node || place.module.is_some()).then_some(text!("forward")),
            };
            return (place, phase);
        };
        let forward = sequence.and_then(|sequence| self.forward.get(&sequence).cloned());
        let (forward, inner) = (forward.unwrap_or_else(|| self.backward_call.clone()), place_of(&scopes[index..]));
        if inner.module.is_none() && !inner.frames.iter().any(is_checkpoint) {
            return (forward, Some(text!("backward")));
        }
        // A recomputation has frames and modules of its own, within those that called the checkpoint.
        let outer = forward.frames.iter().skip(forward.frames.iter().position(is_checkpoint).unwrap_or(0));
        let frames = inner.frames.iter().take_while(|frame| !is_checkpoint(frame)).chain(outer).cloned().collect();
        let path = |inner: Text| {
            let (outer, top) =
                (forward.module.as_deref().unwrap_or_default(), inner.split('.').next().unwrap_or_default());
            outer
                .split('.')
                .take_while(|name| *name != top && !name.is_empty())
                .chain([&*inner])
                .collect::<Vec<_>>()
                .join(".")
        };
        let module = inner.module.map(|inner| path(inner).into()).or(forward.module.clone());
        (Place { frames, module }, Some(text!("backward")))
    }

    fn is_new(&mut self, call_site: i64) -> bool {
        if self.described.len() == MAX_DESCRIBED {
            self.described.clear();
        }
        self.described.insert(call_site)
    }

    /// The id of a launch's call site, and its row if that is new.
    pub(crate) fn launch(&mut self, launch: &ApiCall) -> Option<(i64, Option<CallSite>)> {
        self.site_at(launch.tid, launch.start_ns, launch.name.contains("Launch"))
    }

    fn site_at(&mut self, tid: Option<i64>, time_ns: i64, is_kernel: bool) -> Option<(i64, Option<CallSite>)> {
        self.close_before(tid, time_ns);
        self.threads.get(&tid).filter(|scopes| !scopes.is_empty())?;
        let (Place { frames, module }, phase) = self.blame(tid);
        let scopes = self.threads.get_mut(&tid)?;
        let operator = scopes.iter().rev().find(|it| matches!(it.kind, Kind::Operator { .. } | Kind::Node(_)));
        let operator =
            operator.map(|scope| scope.name.strip_prefix(NODE_PREFIX).map_or(scope.name.clone(), Text::from));
        let is_backend = operator.as_deref().is_some_and(Product::is_backend);
        let mut site = CallSite { module, operator, phase, ..CallSite::default() };
        for scope in scopes.iter_mut().filter(|_| is_backend) {
            if let Kind::Operator { product: Some(product), has_launched_a_kernel, .. } = &mut scope.kind {
                add_product(&mut site, product, is_kernel && !*has_launched_a_kernel);
                *has_launched_a_kernel |= is_kernel;
                break;
            }
        }
        let content = (&frames, &site.module, &site.operator, &site.phase, &site.shapes, &site.dtypes, site.flops);
        site.call_site = foldhash::quality::FixedState::default().hash_one(content) as i64;
        if !self.is_new(site.call_site) {
            return Some((site.call_site, None));
        }
        site.stack = (!frames.is_empty()).then(|| frames.join("\n").into());
        locate(&mut site);
        Some((site.call_site, Some(site)))
    }
}
