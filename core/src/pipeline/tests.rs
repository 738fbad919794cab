use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::bail;
use async_trait::async_trait;
use parking_lot::Mutex;

use super::*;
use crate::ledger::{Balance, Receipt};
use crate::table::Table;
use crate::table::declarations::{Kernel, Loss, Process};

impl<F: FnOnce(&mut Intake) + Send> Source for F {
    fn run(self: Box<Self>, intake: &mut Intake) -> Result<()> {
        self(intake);
        Ok(())
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Manner {
    Sound,
    Stalled,
    Panics,
    /// Fails its first write of each table.
    Stumbles,
    Forgetful,
}

pub(crate) type Stored = Arc<Mutex<Vec<Batch>>>;

struct Memory(Manner, Stored, Vec<Table>);

pub(crate) fn memory(manner: Manner, stored: &Stored) -> Box<dyn Sink> {
    Box::new(Memory(manner, stored.clone(), Vec::new()))
}

#[async_trait]
impl Sink for Memory {
    async fn write(&mut self, batch: Batch, receipt: Receipt) -> Result<()> {
        match self.0 {
            Manner::Stalled => std::future::pending().await,
            Manner::Panics => panic!("as the test wants"),
            Manner::Forgetful => std::mem::forget(receipt),
            Manner::Stumbles if !self.2.contains(&batch.table()) => {
                self.2.push(batch.table());
                bail!("as the test wants");
            }
            Manner::Sound | Manner::Stumbles => {
                self.1.lock().push(batch);
                receipt.written();
            }
        }
        Ok(())
    }
}

/// More than a sink's queue holds where no job is running.
const KERNELS: u64 = 100_000;

/// Runs a sound sink beside one of this manner. Returns the ledger and what each stored.
fn beside(manner: Manner, stages: Vec<Box<dyn Stage>>) -> (Report, [Vec<Batch>; 2]) {
    let stored: [Stored; 2] = Default::default();
    let outlet = |name: &str, manner, stored: &Stored, lossless| Outlet {
        name: name.into(),
        sink: memory(manner, stored),
        stages: Vec::new(),
        lossless,
    };
    let outlets = vec![outlet("sound", Manner::Sound, &stored[0], true), outlet("other", manner, &stored[1], false)];
    let run = Run::new(None, "test", 0);
    let origin = run.origin().clone();
    let source = move |intake: &mut Intake| {
        let kernel = Kernel::default();
        (0..KERNELS - 7).for_each(|_| intake.push(&origin, &kernel));
        intake.lost(&origin, Cause::new(text!("ring"), text!("full"), Some(Table::Kernels)), 7);
        intake.push(&origin, &Process::default());
    };
    let pipeline = Pipeline { stages, outlets, drain_timeout: Duration::from_secs(2) };
    let report = tokio::runtime::Runtime::new().unwrap().block_on(pipeline.run(&run, Box::new(source)));
    for Balance { produced, written, filtered, lost } in report.sinks.iter().flat_map(|(_, tables)| tables.values()) {
        assert_eq!(*produced, written + filtered + lost);
    }
    (report, stored.map(|stored| std::mem::take(&mut *stored.lock())))
}

fn kernels(batches: &[Batch]) -> u64 {
    batches.iter().filter(|batch| batch.table() == Table::Kernels).map(Batch::count).sum()
}

/// What the stored `losses` rows say of kernels, by reason.
fn losses(batches: &[Batch]) -> BTreeMap<String, u64> {
    let mut counts = BTreeMap::new();
    for (_, loss) in batches.iter().flat_map(Batch::rows::<Loss>) {
        if loss.table_name.as_deref() == Some("kernels") {
            *counts.entry(loss.reason.to_string()).or_default() += loss.count as u64;
        }
    }
    counts
}

#[test]
fn a_stalled_sink_loses_alone_and_the_other_records_its_losses() {
    let (report, [sound, _]) = beside(Manner::Stalled, Vec::new());
    assert_eq!(kernels(&sound), KERNELS - 7);
    let losses = losses(&sound);
    assert_eq!(losses.values().sum::<u64>(), KERNELS);
    assert!(losses["it was too slow"] > 0, "its queue is bounded");
    let pushed_out = |cause: &Cause| cause.table == Some(Table::Processes) && cause.reason == "it was too slow";
    assert!(!report.losses.keys().any(pushed_out), "small tables have room kept for them");
}

#[test]
fn a_sink_that_panics_or_settles_nothing_has_lost_everything() {
    for manner in [Manner::Panics, Manner::Forgetful] {
        let (report, [sound, _]) = beside(manner, Vec::new());
        assert_eq!(kernels(&sound), KERNELS - 7);
        assert_eq!(report.sinks[1].1[&Table::Kernels].lost, KERNELS);
    }
}

#[test]
fn counts_of_losses_that_a_sink_failed_to_write_are_offered_again() {
    let (report, [_, stumbler]) = beside(Manner::Stumbles, Vec::new());
    assert!(report.failed);
    assert!(kernels(&stumbler) > 0);
    assert_eq!(kernels(&stumbler) + losses(&stumbler).values().sum::<u64>(), KERNELS);
}

#[test]
fn a_stage_that_fails_loses_that_batch_alone() {
    struct FailsOnce(bool);
    impl Stage for FailsOnce {
        fn process(&mut self, batch: Batch, out: &mut Emitter) -> Result<()> {
            assert!(std::mem::replace(&mut self.0, true), "as the test wants");
            out.pass(batch);
            Ok(())
        }
    }
    let (_, [sound, _]) = beside(Manner::Sound, vec![Box::new(FailsOnce(false))]);
    assert_eq!((kernels(&sound), losses(&sound)["it failed"]), (KERNELS - 7 - 8192, 8192));
}

#[test]
fn rows_that_waited_for_their_step_and_come_all_at_once_fit_a_busy_sinks_queue() {
    struct Busy(Box<dyn Sink>, bool);
    #[async_trait]
    impl Sink for Busy {
        async fn write(&mut self, batch: Batch, receipt: Receipt) -> Result<()> {
            if std::mem::take(&mut self.1) {
                tokio::time::sleep(Duration::from_secs(2)).await;
            }
            self.0.write(batch, receipt).await
        }
    }
    let (run, stored) = (Run::new(None, "test", 0).live(Duration::from_secs(3600)), Stored::default());
    let (origin, sink) = (run.origin().clone(), Box::new(Busy(memory(Manner::Sound, &stored), true)));
    let source = move |intake: &mut Intake| {
        let batch = crate::table::batches((0..8192).map(|_| (&origin, Kernel::default()))).remove(0);
        (0..super::HELD_BYTES / batch.bytes()).for_each(|_| intake.send(batch.clone()));
    };
    let stages: Vec<Box<dyn Stage>> = vec![Box::new(crate::stages::Stepper::new("optimizer".parse().unwrap(), &run))];
    let outlets = vec![Outlet { name: "busy".into(), sink, stages: Vec::new(), lossless: false }];
    let pipeline = Pipeline { stages, outlets, drain_timeout: Duration::from_secs(600) };
    let report = tokio::runtime::Runtime::new().unwrap().block_on(pipeline.run(&run, Box::new(source)));
    assert!(report.losses.is_empty() && kernels(&stored.lock()) > 300_000, "{report:?}");
}
