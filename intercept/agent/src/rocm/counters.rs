//! Counters for each dispatch, by the SDK's dispatch counting.

use std::ffi::c_char;
use std::sync::{Arc, Mutex, OnceLock};

use gputap_ring::record::CounterValue;

use super::abi::*;
use super::gpus::Gpu;
use super::library::{Sdk, collect};
use super::tool::{self, CounterConfig, Tool};
use crate::guard::guard;
use crate::library::Library;
use crate::name::Name;
use crate::sys::lock;

struct Counter {
    id: u64,
    name: String,
    description: String,
}

fn list_counters(sdk: &Sdk, gpu: &Gpu) -> Result<Vec<Counter>, String> {
    let mut ids = Vec::<u64>::new();
    // SAFETY: the vector outlives the call, and the texts are static.
    unsafe {
        sdk.check("to list counters", (sdk.counters)(gpu.agent, collect, (&raw mut ids).cast()))?;
        let text = |text: *const c_char| String::from_utf8_lossy(Name::from_c(text).bytes).into_owned();
        let described = |id| {
            let mut info = CounterInfo::default();
            ((sdk.counter_info)(id, COUNTER_VERSION, &mut info) == SUCCESS).then(|| Counter {
                id,
                name: text(info.name),
                description: text(info.about),
            })
        };
        Ok(ids.into_iter().filter_map(described).collect())
    }
}

pub(super) fn counter_ids<'a>(sdk: &Sdk, gpu: &Gpu, names: impl Iterator<Item = &'a str>) -> Result<Vec<u64>, String> {
    let known = list_counters(sdk, gpu)?;
    let id = |name| {
        let unknown = || format!("{} has no counter {name:?}; `gputap run -L` lists them", gpu.architecture);
        known.iter().find(|counter| counter.name == name).map(|counter| counter.id).ok_or_else(unknown)
    };
    names.map(id).collect()
}

/// Adds the counters that a YAML file defines. It must come before any other use of counters.
pub(super) fn load_definitions(sdk: &Sdk, path: &str) -> Result<(), String> {
    let text = std::fs::read(path).map_err(|cause| format!("{path}: {cause}"))?;
    // SAFETY: it copies the text.
    sdk.check("to load them", unsafe { (sdk.define_counters)(text.as_ptr(), text.len(), APPEND_COUNTERS) })
}

fn config_for(tool: &Tool, agent: u64) -> Result<CounterConfig, String> {
    let gpu = tool.gpu(agent).ok_or("the SDK did not list this GPU")?;
    let ids = counter_ids(&tool.sdk, gpu, tool.settings.counters.split(' '))?;
    let mut config = 0;
    // SAFETY: it copies the ids.
    match unsafe { (tool.sdk.create_config)(agent, ids.as_ptr(), ids.len(), &mut config) } {
        EXCEEDS_HARDWARE => Err("the GPU cannot count all of these at once. Ask for fewer in each run".into()),
        status => {
            tool.sdk.check("to set counters up", status).map(|()| CounterConfig { handle: config, counter_ids: ids })
        }
    }
}

pub(super) fn configure(tool: &Tool) -> Result<(), String> {
    // SAFETY: the callbacks are never unloaded.
    tool.sdk.check("to count", unsafe { (tool.sdk.count)(tool.contexts.hardware, on_dispatch, 0, on_counted, 0) })
}

unsafe extern "C" fn on_dispatch(Counted { launch, .. }: Counted, config: *mut u64, _: *mut u64, _: usize) {
    tool::with_recording(|tool, recording| {
        recording.wants(tool, launch.kernel).then_some(())?;
        let report = |cause| recording.delivery().emitter.report_loss(&format!("counters are not read: {cause}"), 1);
        let make = || config_for(tool, launch.agent).map(Arc::new).map_err(report).ok();
        let handle = lock(&tool.counter_configs).entry(launch.agent).or_insert_with(make).as_ref()?.handle;
        // SAFETY: the SDK passes a place to write to.
        unsafe { *config = handle };
        Some(())
    });
}

/// A counter comes in one record for each unit of the hardware that has it.
unsafe extern "C" fn on_counted(Counted { launch, .. }: Counted, first: *const Count, count: usize, _: u64, _: usize) {
    tool::with_recording(|tool, recording| {
        let config = lock(&tool.counter_configs).get(&launch.agent)?.clone()?;
        let mut sums = vec![None; config.counter_ids.len()];
        // SAFETY: the SDK's contract.
        for record in unsafe { array(first, count) } {
            let mut id = 0;
            // SAFETY: it writes a handle.
            unsafe { (tool.sdk.counter_of)(record.instance, &mut id) };
            // Only the low bits are compared, since some releases add the GPU to the high bits of listed ids.
            if let Some(place) = config.counter_ids.iter().position(|&known| known as u16 == id as u16) {
                *sums[place].get_or_insert(0.0) += record.value;
            }
        }
        let total = sums.iter().flatten().count() as u64;
        let mut delivery = recording.delivery();
        for (name, sum) in tool.settings.counters.split(' ').map(|name| Name::new(name.as_bytes())).zip(sums) {
            match sum.map(f64::to_bits) {
                Some(value) => {
                    let record = CounterValue { token: launch.dispatch, counter: name.id, value, total };
                    delivery.emitter.emit(&record, &[name]);
                }
                None => delivery.emitter.report_loss("rocprofiler-sdk gave no value for a counter", 1),
            }
        }
        Some(())
    });
}

/// The first GPU's counters and what they count, by the SDK at this path. It starts the SDK, with a tool of its own.
pub(crate) fn available(path: &str) -> Result<Vec<(String, String)>, String> {
    static SDK: OnceLock<Sdk> = OnceLock::new();
    static ALL: Mutex<Option<Result<Vec<Counter>, String>>> = Mutex::new(None);
    extern "C" fn list() -> i32 {
        let of_first = |sdk| list_counters(sdk, Gpu::all(sdk)?.first().ok_or("rocprofiler-sdk finds no GPU")?);
        guard(|| *lock(&ALL) = SDK.get().map(of_first));
        0
    }
    extern "C" fn configure(version: u32, _: *const c_char, _: u32, _: *mut Client) -> *const Hooks {
        static HOOKS: Hooks = Hooks { size: size_of::<Hooks>(), start: Some(list), end: None, data: 0 };
        if version / 10_000 == MAJOR { &HOOKS } else { std::ptr::null() }
    }
    let loaded = Sdk::bind(Library::open(path, 0)?, path.into())?;
    let sdk = SDK.get_or_init(|| loaded);
    // SAFETY: the callback is never unloaded.
    sdk.check("to start", unsafe { (sdk.force_configure)(configure) })?;
    let all = lock(&ALL).take().ok_or_else(|| format!("{path} is not rocprofiler-sdk {MAJOR}.x"))??;
    Ok(all.into_iter().map(|counter| (counter.name, counter.description)).collect())
}
