//! Counters for each dispatch, by the SDK's dispatch counting.

use std::collections::HashMap;
use std::ffi::c_char;
use std::sync::{Arc, Mutex, OnceLock};

use gputap_ring::record::CounterValue;

use super::Tool;
use super::abi::*;
use super::gpus::Gpu;
use super::library::{Sdk, collect};
use crate::library::Library;
use crate::lock;
use crate::name::Name;

/// What the SDK counts on one GPU: its handle of that, and each counter's id.
pub(super) struct Config(u64, Vec<u64>);

/// By agent. They are made at the first dispatch, as the SDK needs HSA for it. `None` is one that could not be.
pub(super) type Configs = HashMap<u64, Option<Arc<Config>>>;

/// Counters, each with its id, its name and what it counts.
type Listed = Vec<(u64, String, String)>;

/// Each counter's id, name and description.
fn listed(sdk: &Sdk, gpu: &Gpu) -> Result<Listed, String> {
    let mut ids = Vec::<u64>::new();
    // SAFETY: the vector outlives the call, and the texts are static.
    unsafe {
        sdk.check("to list counters", (sdk.counters)(gpu.agent, collect, (&raw mut ids).cast()))?;
        let text = |text: *const c_char| String::from_utf8_lossy(Name::from_c(text).bytes).into_owned();
        let described = |id| {
            let mut info = CounterInfo::default();
            ((sdk.counter_info)(id, COUNTER_VERSION, &mut info) == SUCCESS)
                .then(|| (id, text(info.name), text(info.about)))
        };
        Ok(ids.into_iter().filter_map(described).collect())
    }
}

fn config_for(tool: &Tool, agent: u64) -> Result<Config, String> {
    let gpu = tool.gpu(agent).ok_or("the SDK did not list this GPU")?;
    let known = listed(&tool.sdk, gpu)?;
    let id = |name| {
        let unknown = || format!("{} has no counter {name:?}; `gputap run -L` lists them", gpu.architecture());
        known.iter().find(|known| known.1 == name).map(|known| known.0).ok_or_else(unknown)
    };
    let (ids, mut config) = (tool.settings.counters.split(' ').map(id).collect::<Result<Vec<_>, _>>()?, 0);
    // SAFETY: it copies the ids.
    match unsafe { (tool.sdk.create_config)(agent, ids.as_ptr(), ids.len(), &mut config) } {
        EXCEEDS_HARDWARE => Err("the GPU cannot count all of these at once. Ask for fewer in each run".into()),
        status => tool.sdk.check("to set counters up", status).map(|()| Config(config, ids)),
    }
}

pub(super) fn configure(tool: &mut Tool) -> Result<(), String> {
    // SAFETY: the callbacks are never unloaded.
    tool.sdk.check("to count", unsafe { (tool.sdk.count)(tool.contexts.hardware, on_dispatch, 0, on_counted, 0) })
}

unsafe extern "C" fn on_dispatch(Counted { launch, .. }: Counted, config: *mut u64, _: *mut u64, _: usize) {
    super::visiting(|tool, visit| {
        visit.wants(tool, launch.kernel).then_some(())?;
        let tell = |cause| visit.delivery().outlet.lost(&format!("counters are not read: {cause}"), 1);
        let make = || config_for(tool, launch.agent).map(Arc::new).map_err(tell).ok();
        let handle = lock(&tool.configs).entry(launch.agent).or_insert_with(make).as_ref()?.0;
        // SAFETY: the SDK passes a place to write to.
        unsafe { *config = handle };
        Some(())
    });
}

/// A counter comes in one record for each unit of the hardware that has it.
unsafe extern "C" fn on_counted(Counted { launch, .. }: Counted, first: *const Count, count: usize, _: u64, _: usize) {
    super::visiting(|tool, visit| {
        let config = lock(&tool.configs).get(&launch.agent)?.clone()?;
        let mut sums = vec![None; config.1.len()];
        // SAFETY: the SDK's contract.
        for record in unsafe { array(first, count) } {
            let mut id = 0;
            // SAFETY: it writes a handle.
            unsafe { (tool.sdk.counter_of)(record.instance, &mut id) };
            // Some releases have the GPU in the higher bits of listed ids alone.
            if let Some(place) = config.1.iter().position(|&known| known as u16 == id as u16) {
                *sums[place].get_or_insert(0.0) += record.value;
            }
        }
        let (total, mut delivery) = (sums.iter().flatten().count() as u64, visit.delivery());
        for (name, sum) in tool.settings.counters.split(' ').map(|name| Name::new(name.as_bytes())).zip(sums) {
            match sum.map(f64::to_bits) {
                Some(value) => {
                    _ = delivery
                        .outlet
                        .emit(&CounterValue { token: launch.dispatch, counter: name.id, value, total }, &[name])
                }
                None => delivery.outlet.lost("rocprofiler-sdk gave no value for a counter", 1),
            }
        }
        Some(())
    });
}

/// The first GPU's counters and what they count, by the SDK at this path. It starts the SDK, with a tool of its own.
pub(crate) fn available(path: &str) -> Result<Vec<(String, String)>, String> {
    static SDK: OnceLock<Sdk> = OnceLock::new();
    static ALL: Mutex<Option<Result<Listed, String>>> = Mutex::new(None);
    extern "C" fn list() -> i32 {
        let of_first = |sdk| listed(sdk, Gpu::all(sdk)?.first().ok_or("rocprofiler-sdk finds no GPU")?);
        crate::guard(|| *lock(&ALL) = SDK.get().map(of_first));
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
    Ok(all.into_iter().map(|(_, name, about)| (name, about)).collect())
}
