//! The sinks and stages that a config can name, and the pipeline that a config stands for.

use std::collections::BTreeMap;

use anyhow::Result;
use gputap_config::{Component, Config, Options};
use gputap_core::internal::{self, Outlet, Pipeline, Stepper};
use gputap_core::{Run, Sink, Stage};

use crate::totals::Summary;

type Maker<T> = Box<dyn Fn(&Options, &Run) -> Result<Box<T>>>;

/// The sinks and stages that a config can name as a `type`. The default has the built-in ones.
pub struct Registry {
    sinks: BTreeMap<String, Maker<dyn Sink>>,
    stages: BTreeMap<String, Maker<dyn Stage>>,
}

impl Default for Registry {
    fn default() -> Self {
        let empty = Self { sinks: BTreeMap::new(), stages: BTreeMap::new() };
        let sinks = empty
            .sink("parquet", gputap_sinks::parquet)
            .sink("otlp", gputap_sinks::otlp)
            .sink("file", gputap_sinks::file);
        sinks
            .stage("pc_decode", gputap_formats::pc_decode)
            .stage("filter", internal::filter)
            .stage("rename", internal::rename)
            .stage("aggregate", internal::aggregate)
            .stage("flight_recorder", internal::flight_recorder)
    }
}

impl Registry {
    /// Adds a sink. `make` gets the other keys of its table and validates them; it must touch nothing outside,
    /// since `gputap check` calls it too. That is for [`Sink::open`].
    #[must_use]
    pub fn sink(mut self, name: &str, make: impl Fn(&Options, &Run) -> Result<Box<dyn Sink>> + 'static) -> Self {
        self.sinks.insert(name.to_owned(), Box::new(make));
        self
    }

    /// Adds a stage, likewise.
    #[must_use]
    pub fn stage(mut self, name: &str, make: impl Fn(&Options, &Run) -> Result<Box<dyn Stage>> + 'static) -> Self {
        self.stages.insert(name.to_owned(), Box::new(make));
        self
    }

    /// Makes stages, and notes in `run` whether raw rows get past them.
    fn chain(&self, stages: &[Component], run: &mut Run) -> Result<Vec<Box<dyn Stage>>> {
        let next = |stage| {
            make(&self.stages, "stage", stage, run)
                .inspect(|stage| run.has_raw = if stage.drops_kernels() { Some(false) } else { run.has_raw })
        };
        stages.iter().map(next).collect()
    }

    /// Validates the whole config, and touches nothing.
    pub(crate) fn build(&self, config: &Config, run: &Run) -> Result<(Pipeline, Summary)> {
        let mut run = run.clone();
        let (mut stages, summary) = (self.chain(&config.stages, &mut run)?, Summary::default());
        let aggregate = config.stages.iter().rposition(|stage| stage.kind == "aggregate");
        stages.insert(aggregate.map_or(0, |index| index + 1), Box::new(summary.clone()));
        stages.insert(0, Box::new(Stepper::new(config.capture.step_kernel.clone(), &run)));

        let mut outlets = Vec::new();
        for (index, component) in config.sinks.iter().enumerate() {
            let name = match config.sinks[..index].iter().filter(|earlier| earlier.kind == component.kind).count() {
                0 => component.kind.clone(),
                earlier => format!("{} {}", component.kind, earlier + 1),
            };
            let mut run = run.clone();
            let stages = self.chain(&component.stages, &mut run)?;
            let sink = make(&self.sinks, "sink", component, &run)?;
            let lossless = run.lag().is_none() || (config.capture.lossless && sink.may_hold_up_the_job());
            outlets.push(Outlet { name: name.into(), sink, stages, lossless });
        }
        Ok((Pipeline { stages, outlets, drain_timeout: config.capture.drain_timeout.0 }, summary))
    }
}

fn make<T: ?Sized>(
    makers: &BTreeMap<String, Maker<T>>,
    what: &str,
    component: &Component,
    run: &Run,
) -> Result<Box<T>> {
    let Component { kind, options, .. } = component;
    let maker = makers.get(kind).ok_or_else(|| {
        let advice = gputap_config::nearest(kind, makers.keys().map(String::as_str));
        options.error("type", format!("unknown {what} `{kind}`; {advice}"))
    })?;
    maker(options, run)
}
