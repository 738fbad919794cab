//! The sinks and stages that a config can name, and the pipeline that a config stands for.

use std::collections::BTreeMap;

use anyhow::Result;
use gputap_config::{Component, Config, Options, Trace};
use gputap_core::call_sites::NativeFrames;
use gputap_core::findings::LiveFindings;
use gputap_core::rollup::Rollup;
use gputap_core::steps::StepFinder;
use gputap_core::{Gauge, Ledger, Pipeline, Run, Sink, SinkNode, Stage, stages};
use gputap_sinks::ParquetSetup;

use crate::totals::Summary;
use crate::wiring::Wiring;

type Factory<T> = Box<dyn Fn(&Options, &Wiring) -> Result<Box<T>>>;

/// The sinks and stages that a config can name as a `type`. The default has the built-in ones.
pub struct Registry {
    sinks: BTreeMap<String, Factory<dyn Sink>>,
    stages: BTreeMap<String, Factory<dyn Stage>>,
}

impl Default for Registry {
    fn default() -> Self {
        let parquet = |options: &Options, wiring: &Wiring| {
            let setup = ParquetSetup {
                inputs: wiring.inputs.clone(),
                conversion: wiring.conversion.clone(),
                is_lossless: wiring.is_lossless,
                waits_for_bucket: wiring.continues_on_error,
                drain_timeout: wiring.drain_timeout,
                dumps: wiring.dumps.listen(),
                spool_bytes: wiring.spool_bytes.clone(),
            };
            gputap_sinks::parquet(options, &wiring.run, setup)
        };
        let sinks: [(&str, Factory<dyn Sink>); _] = [
            ("parquet", Box::new(parquet)),
            ("otlp", Box::new(|options, wiring| gputap_sinks::otlp(options, &wiring.run, wiring.gets_raw))),
            (
                "file",
                Box::new(|options, it| gputap_sinks::file(options, &it.run, it.inputs.clone(), it.settings.clone())),
            ),
        ];
        let flight_recorder = |options: &Options, wiring: &Wiring| {
            stages::flight_recorder(
                options,
                wiring.run.lag().unwrap_or_default(),
                wiring.is_lossless,
                wiring.dumps.listen(),
            )
        };
        let stages: [(&str, Factory<dyn Stage>); _] = [
            ("pc_decode", Box::new(|options, wiring| stages::pc_decode(options, wiring.code_objects.clone()))),
            ("filter", Box::new(|options, _| stages::filter(options))),
            ("rename", Box::new(|options, _| stages::rename(options))),
            ("aggregate", Box::new(|options, it| stages::aggregate(options, it.run.lag(), it.gets_raw == Some(true)))),
            ("flight_recorder", Box::new(flight_recorder)),
        ];
        Self {
            sinks: sinks.map(|(name, factory)| (name.to_owned(), factory)).into(),
            stages: stages.map(|(name, factory)| (name.to_owned(), factory)).into(),
        }
    }
}

impl Registry {
    /// Adds a sink. `make` gets the other keys of its table and validates them; it must touch nothing outside,
    /// since `gputap check` calls it too. That is for [`Sink::open`].
    #[must_use]
    pub fn sink(mut self, name: &str, make: impl Fn(&Options, &Run) -> Result<Box<dyn Sink>> + 'static) -> Self {
        self.sinks.insert(name.to_owned(), Box::new(move |options, wiring| make(options, &wiring.run)));
        self
    }

    /// Adds a stage. `make` is as for [`Self::sink`].
    #[must_use]
    pub fn stage(mut self, name: &str, make: impl Fn(&Options, &Run) -> Result<Box<dyn Stage>> + 'static) -> Self {
        self.stages.insert(name.to_owned(), Box::new(move |options, wiring| make(options, &wiring.run)));
        self
    }

    /// Makes stages, and notes in `wiring` whether raw rows get past them.
    fn chain(&self, components: &[Component], wiring: &mut Wiring) -> Result<Vec<Box<dyn Stage>>> {
        let mut stages = Vec::new();
        for component in components {
            let stage = make(&self.stages, "stage", component, wiring)?;
            if stage.drops_kernels() {
                wiring.gets_raw = Some(false);
            }
            stages.push(stage);
        }
        Ok(stages)
    }

    /// Validates the whole config, and touches nothing. The stages of a `cut` come before the rollup, since they choose
    /// what the input is.
    pub(crate) fn build(
        &self,
        config: &Config,
        wiring: &Wiring,
        cut: Vec<Box<dyn Stage>>,
    ) -> Result<(Pipeline, Summary)> {
        let lag = wiring.run.lag();
        let mut wiring = wiring.clone();
        let summary = Summary::default();
        let mut configured = self.chain(&config.stages, &mut wiring)?;
        let aggregate = config.stages.iter().rposition(|stage| stage.kind == "aggregate");
        configured.insert(aggregate.map_or(0, |index| index + 1), Box::new(summary.clone()));

        let steps =
            StepFinder::new(config.capture.step_kernel.clone(), lag).with_reporters(wiring.step_reporters.clone());
        let mut stages: Vec<Box<dyn Stage>> = vec![Box::new(steps)];
        if config.capture.native_call_sites && lag.is_some() {
            stages.push(Box::new(NativeFrames::default()));
        }
        stages.extend(cut);
        stages.push(Box::new(
            Rollup::new(lag).with_kernels(lag.is_none() || config.capture.trace.contains(&Trace::Kernel)),
        ));
        if lag.is_some() {
            stages.push(Box::new(LiveFindings::default()));
        }
        stages.extend(configured);

        let mut sinks = Vec::new();
        for (index, component) in config.sinks.iter().enumerate() {
            let name = match config.sinks[..index].iter().filter(|earlier| earlier.kind == component.kind).count() {
                0 => component.kind.clone(),
                earlier => format!("{} {}", component.kind, earlier + 1),
            };
            let mut wiring = wiring.clone();
            let stages = self.chain(&component.stages, &mut wiring)?;
            let sink = make(&self.sinks, "sink", component, &wiring)?;
            let lossless = lag.is_none() || (config.capture.lossless && sink.may_hold_up_the_job());
            sinks.push(SinkNode { name: name.into(), sink, stages, lossless });
        }
        let pipeline = Pipeline {
            stages,
            sinks,
            ledger: Ledger::new(wiring.run.origin().clone()),
            queue_bytes: Gauge::default(),
            is_live: lag.is_some(),
            drain_timeout: config.capture.drain_timeout.0,
        };
        Ok((pipeline, summary))
    }
}

fn make<T: ?Sized>(
    factories: &BTreeMap<String, Factory<T>>,
    what: &str,
    component: &Component,
    wiring: &Wiring,
) -> Result<Box<T>> {
    let Component { kind, options, .. } = component;
    let factory = factories.get(kind).ok_or_else(|| {
        let advice = gputap_config::nearest(kind, factories.keys().map(String::as_str));
        options.error("type", format!("unknown {what} `{kind}`; {advice}"))
    })?;
    factory(options, wiring)
}
