//! The sinks and stages that a config can name, and the pipeline that a config stands for.

use std::collections::BTreeMap;

use anyhow::Result;
use gputap_config::{Component, Config, Options};
use gputap_core::internal::{Outlet, Pipeline};
use gputap_core::{Run, Sink, Stage};

type Maker<T> = Box<dyn Fn(&Options, &Run) -> Result<Box<T>>>;

/// The sinks and stages that a config can name as a `type`. The default has the built-in ones.
pub struct Registry {
    sinks: BTreeMap<String, Maker<dyn Sink>>,
    stages: BTreeMap<String, Maker<dyn Stage>>,
}

impl Default for Registry {
    fn default() -> Self {
        let empty = Self { sinks: BTreeMap::new(), stages: BTreeMap::new() };
        empty.sink("parquet", gputap_sinks::parquet).sink("file", gputap_sinks::file)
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

    /// Validates the whole config, and touches nothing.
    pub(crate) fn build(&self, config: &Config, run: &Run) -> Result<Pipeline> {
        let stages =
            config.stages.iter().map(|stage| make(&self.stages, "stage", stage, run)).collect::<Result<_>>()?;
        let mut outlets = Vec::new();
        for (index, component) in config.sinks.iter().enumerate() {
            let name = match config.sinks[..index].iter().filter(|earlier| earlier.kind == component.kind).count() {
                0 => component.kind.clone(),
                earlier => format!("{} {}", component.kind, earlier + 1),
            };
            let sink = make(&self.sinks, "sink", component, run)?;
            outlets.push(Outlet { name: name.into(), sink, stages: Vec::new(), lossless: config.capture.lossless });
        }
        Ok(Pipeline { stages, outlets, drain_timeout: config.capture.drain_timeout.0 })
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
