//! Writes a decoded dispatch as the folder that AMD's viewer reads, in version 3.0.0 of its layout, and as statistics.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::Serialize;
use serde_json::{Value, json};

use super::listing::{Line, Listing};
use super::records::{Counts, Occupancy, Pc, Wave, WaveLocation};
use super::totals::{Totals, WaveClock};
use super::waits::Waits;
use crate::common::spreadsheet::escape_formula;

const VERSION: &str = "3.0.0";

#[derive(Serialize)]
struct WaveFile<'a> {
    duration: i64,
    name: String,
    num_insts: usize,
    num_stitched: usize,
    wave: WaveBody<'a>,
}

#[derive(Serialize)]
struct WaveBody<'a> {
    begin: i64,
    cu: u8,
    end: i64,
    id: usize,
    /// Time, category, stall, duration and line.
    instructions: Vec<(i64, u32, u32, i32, usize)>,
    simd: u8,
    slot: u8,
    timeline: &'a [[i32; 2]],
    waitcnt: Vec<(usize, Vec<[usize; 2]>)>,
}

/// The waves of one SIMD, by slot and by the wave's number in that slot.
type Slots = BTreeMap<u8, BTreeMap<usize, Value>>;

pub(super) struct FolderWriter {
    path: PathBuf,
    pub(super) listing: Listing,
    /// The major version of the GPU.
    pub(super) gfx: usize,
    /// The shader engine whose stream is being decoded.
    pub(super) engine: u64,
    pub(super) warnings: BTreeSet<String>,
    /// Each wave's file name, first cycle and last cycle, by shader engine and SIMD.
    waves: BTreeMap<u64, BTreeMap<u8, Slots>>,
    /// For each state, how the count of waves in it changes at each time.
    states: BTreeMap<i32, BTreeMap<i64, i64>>,
    occupancy: BTreeMap<u64, Vec<[u64; 6]>>,
    /// By shader engine: the time, the four values, the compute unit and the bank.
    counts: BTreeMap<u64, Vec<[i64; 7]>>,
    kernels: Vec<Pc>,
}

impl FolderWriter {
    pub(super) fn new(path: PathBuf, listing: Listing) -> Result<Self> {
        std::fs::create_dir(&path)?;
        let (warnings, waves, states, occupancy, counts) = Default::default();
        Ok(Self {
            path,
            listing,
            gfx: 0,
            engine: 0,
            warnings,
            waves,
            states,
            occupancy,
            counts,
            kernels: vec![Pc::default()],
        })
    }

    fn write(&self, name: &str, content: &impl Serialize) -> Result<()> {
        let mut file = BufWriter::new(File::create(self.path.join(name))?);
        serde_json::to_writer(&mut file, content)?;
        Ok(file.flush()?)
    }

    pub(super) fn occupancy(&mut self, event: &Occupancy) {
        let kernel = self.kernels.iter().position(|&pc| pc == event.pc).unwrap_or_else(|| {
            self.kernels.push(event.pc);
            self.kernels.len() - 1
        });
        let WaveLocation { compute_unit, simd, slot } = event.location;
        let row = [event.time, compute_unit.into(), simd.into(), slot.into(), event.is_start().into(), kernel as u64];
        self.occupancy.entry(self.engine).or_default().push(row);
    }

    pub(super) fn counts(&mut self, readings: &[Counts]) {
        self.counts.entry(self.engine).or_default().extend(readings.iter().map(|reading| {
            let [a, b, c, d] = reading.values.map(i64::from);
            [reading.time, a, b, c, d, reading.compute_unit.into(), reading.bank.into()]
        }));
    }

    pub(super) fn wave(&mut self, wave: &Wave) -> Result<()> {
        let &Wave { location: WaveLocation { compute_unit: cu, simd, slot }, begin, end, .. } = wave;
        let timeline = wave.states();
        if wave.executions().is_empty() && timeline.len() < 3 {
            return Ok(());
        }
        let (mut clock, mut waits, mut instructions) = (WaveClock { busy_until: begin }, Waits::default(), Vec::new());
        for execution in wave.executions() {
            let line = (execution.pc != Pc::default()).then(|| self.listing.line(execution.pc).ok()).flatten();
            instructions.push((
                execution.time,
                execution.category(),
                execution.stall(),
                execution.duration,
                line.as_ref().map_or(0, |line| line.number),
            ));
            if let Some(line) = line {
                clock.count(&mut line.totals, execution.time, execution.stall().into(), execution.duration.into());
                waits.add(line.number, &line.text, self.gfx);
            }
        }
        let mut time = begin;
        for &[state, duration] in timeline {
            let changes = self.states.entry(state).or_default();
            *changes.entry(time).or_default() += 1;
            time += i64::from(duration);
            *changes.entry(time).or_default() -= 1;
        }
        let waves_of_slot =
            self.waves.entry(self.engine).or_default().entry(simd).or_default().entry(slot).or_default();
        let (id, count) = (waves_of_slot.len(), instructions.len());
        let file = format!("se{}_sm{simd}_sl{slot}_wv{id}.json", self.engine);
        waves_of_slot.insert(id, json!([file, begin, end]));
        let wave = WaveBody { begin, cu, end, id, instructions, simd, slot, timeline, waitcnt: waits.found };
        let name = format!("SE{}", self.engine);
        self.write(&file, &WaveFile { duration: end - begin, name, num_insts: count, num_stitched: count, wave })
    }

    fn write_statistics(&self, path: &Path) -> Result<()> {
        let mut out = csv::WriterBuilder::new().quote_style(csv::QuoteStyle::NonNumeric).from_path(path)?;
        out.write_record(["CodeObj", "Vaddr", "Instruction", "Hitcount", "Latency", "Stall", "Idle", "Source"])?;
        let mut lines: Vec<_> = self.listing.lines.iter().collect();
        lines.sort_by_key(|line| (line.pc.object, line.pc.address));
        for Line { pc, text, source, totals: Totals { hits, latency, stall, idle }, .. } in lines {
            let [text, source] = [text, source].map(|text| escape_formula(text));
            out.serialize((pc.object, pc.address, text, hits, latency, stall, idle, source))?;
        }
        Ok(out.flush()?)
    }

    /// Returns the decoder's warnings.
    pub(super) fn finish(mut self, counters: &[String], statistics: &Path) -> Result<Vec<String>> {
        self.write_statistics(statistics)?;
        let row = |Line { number, pc, text, source, totals: Totals { hits, latency, stall, idle }, .. }: &Line| {
            json!([text, 0, number, source, pc.object, pc.address, hits, latency, stall, idle])
        };
        let header = "ISA, _, LineNumber, Source, Codeobj, Vaddr, Hit, Latency, Stall, Idle";
        let code: Vec<_> = self.listing.lines.iter().map(row).collect();
        self.write("code.json", &json!({"code": code, "header": header, "version": VERSION}))?;

        let family = if self.gfx > 9 { "navi" } else { "vega" };
        let names = json!({"counter_names": counters, "gfxip": self.gfx, "gfxv": family, "global_begin_time": 0,
            "version": VERSION, "wave_filenames": self.waves});
        self.write("filenames.json", &names)?;
        for (engine, readings) in &self.counts {
            self.write(&format!("se{engine}_perfcounter.json"), &BTreeMap::from([("data", readings)]))?;
        }

        let mut occupancy = serde_json::to_value(&self.occupancy)?;
        for (id, &pc) in self.kernels.iter().enumerate() {
            let name = self.listing.function(pc).unwrap_or_else(|| format!("{} / {:#x}", pc.object, pc.address));
            occupancy["dispatches"][id.to_string()] = name.into();
        }
        occupancy["version"] = VERSION.into();
        self.write("occupancy.json", &occupancy)?;

        for (state, changes) in &self.states {
            let (mut count, mut counts) = (0, Vec::new());
            for change in changes.values() {
                count += change;
                counts.push(count);
            }
            let (name, times) = (format!("wstates{state}.json"), Vec::from_iter(changes.keys()));
            self.write(&name, &json!({"name": name, "state": counts, "time": times}))?;
        }
        Ok(self.warnings.into_iter().collect())
    }
}
