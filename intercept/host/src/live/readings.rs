//! Readings of the GPUs that the job uses, from NVML. A call can take milliseconds, so they have a thread of their own.

use std::collections::BTreeSet;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender, SyncSender};
use std::time::{Duration, Instant};

use gputap_core::internal::{Metric, Text, text, unix_now_ns};
use nvml_wrapper::bitmasks::device::ThrottleReasons;
use nvml_wrapper::enum_wrappers::device::{Clock, TemperatureSensor};
use nvml_wrapper::{Device, Nvml};

/// Rounds of readings that wait for the source. With more, the thread waits too.
const QUEUED: usize = 64;

/// One GPU's readings at one time, each with its `uuid`; or why there are none.
type Round = Result<Vec<Metric>, String>;

pub(super) struct Readings {
    wanted: Sender<Text>,
    pub(super) rounds: Receiver<Round>,
}

impl Readings {
    /// NVML is not loaded before a GPU is asked for. The thread ends when this is dropped.
    pub(super) fn start(every: Duration) -> std::io::Result<Self> {
        let ((wanted, asked), (done, rounds)) = (mpsc::channel(), mpsc::sync_channel(QUEUED));
        std::thread::Builder::new().name("readings".into()).spawn(move || read_on_a_timer(every, &asked, &done))?;
        Ok(Self { wanted, rounds })
    }

    pub(super) fn watch(&self, uuid: Text) {
        // If the thread has ended, it has said why.
        let _ = self.wanted.send(uuid);
    }
}

fn read_on_a_timer(every: Duration, asked: &Receiver<Text>, done: &SyncSender<Round>) -> Option<()> {
    let mut uuids = BTreeSet::from([asked.recv().ok()?]);
    let advice = "They need libnvidia-ml.so.1, which comes with NVIDIA's driver";
    let nvml = Nvml::init()
        .map_err(|error| done.send(Err(format!("there are no device readings: {error}. {advice}"))))
        .ok()?;
    loop {
        let due = Instant::now() + every;
        for uuid in &uuids {
            let device = nvml.device_by_uuid(uuid.as_str());
            let round = device
                .map(|device| read(&device, uuid))
                .map_err(|error| format!("there are no readings of {uuid}: {error}"));
            done.send(round).ok()?;
        }
        loop {
            match asked.recv_timeout(due.saturating_duration_since(Instant::now())) {
                Ok(uuid) => _ = uuids.insert(uuid),
                Err(RecvTimeoutError::Timeout) => break,
                Err(RecvTimeoutError::Disconnected) => return None,
            }
        }
    }
}

/// What a GPU does not support is left out.
fn read(device: &Device<'_>, uuid: &Text) -> Vec<Metric> {
    let (time_ns, load, memory) = (unix_now_ns(), device.utilization_rates().ok(), device.memory_info().ok());
    let scaled = |value: Option<u32>, unit: f64| value.map(|value| f64::from(value) * unit);
    let throttle = device.current_throttle_reasons().ok();
    let readings = [
        (text!("gpu_utilization_ratio"), load.as_ref().map(|load| f64::from(load.gpu) / 100.0)),
        (text!("memory_utilization_ratio"), load.as_ref().map(|load| f64::from(load.memory) / 100.0)),
        (text!("memory_used_bytes"), memory.as_ref().map(|memory| memory.used as f64)),
        (text!("memory_total_bytes"), memory.as_ref().map(|memory| memory.total as f64)),
        (text!("power_watts"), device.power_usage().ok().map(|milliwatts| f64::from(milliwatts) / 1e3)),
        (text!("temperature_celsius"), scaled(device.temperature(TemperatureSensor::Gpu).ok(), 1.0)),
        (text!("compute_clock_hertz"), scaled(device.clock_info(Clock::SM).ok(), 1e6)),
        (text!("memory_clock_hertz"), scaled(device.clock_info(Clock::Memory).ok(), 1e6)),
    ];
    let row = |name, value| Metric { name, time_ns, value, uuid: Some(uuid.clone()), ..Metric::default() };
    // An idle GPU lowers its clocks too, which holds nothing back.
    let throttle = throttle.map(|reasons| reasons - ThrottleReasons::GPU_IDLE).map(|reasons| {
        let words: Vec<_> = reasons.iter_names().map(|(name, _)| name.to_lowercase()).collect();
        Metric {
            detail: (!words.is_empty()).then(|| words.join(",").into()),
            ..row(text!("throttle_reasons"), reasons.bits() as f64)
        }
    });
    readings.into_iter().filter_map(|(name, value)| Some(row(name, value?))).chain(throttle).collect()
}
