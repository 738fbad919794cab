//! The GPUs among the SDK's agents.

use std::ffi::c_void;

use gputap_ring::record::Device;

use super::abi::*;
use super::library::{Sdk, collect};
use crate::emitter::Emitter;
use crate::name::Name;

// The bits of an agent's visibility.
const SEEN_BY_HSA: u32 = 1;
const SEEN_BY_HIP: u32 = 2;

pub(super) struct Gpu {
    pub(super) agent: u64,
    /// Its index among the host's GPUs.
    pub(super) device: u32,
    pub(super) gfx: u32,
    /// Whether the job's variables leave it to HIP.
    pub(super) is_used: bool,
    product: String,
    pub(super) architecture: String,
    uuid: String,
    memory_bytes: u64,
    compute_units: u32,
    simds: u32,
    waves_per_simd: u16,
    wave_size: u16,
    render_minor: u32,
}

impl Gpu {
    pub(super) fn all(sdk: &Sdk) -> Result<Vec<Self>, String> {
        let mut agents = Vec::<*const c_void>::new();
        // SAFETY: the SDK's agents live as long as it does, and it takes any size up to its own.
        unsafe {
            let status = (sdk.agents)(AGENT_VERSION, collect, size_of::<Agent>(), (&raw mut agents).cast());
            sdk.check("to list the GPUs", status)?;
            let agents = agents.into_iter().filter_map(|agent| sized::<Agent>(agent));
            let gpus = agents.filter(|agent| agent.kind == GPU && agent.visibility & SEEN_BY_HSA != 0);
            Ok(gpus.map(|agent| Self::new(agent)).collect())
        }
    }

    unsafe fn new(agent: &Agent) -> Self {
        // SAFETY: the pointers are those of an agent of the SDK's.
        let (text, banks) = unsafe {
            let text = |text| String::from_utf8_lossy(Name::from_c(text).bytes).into_owned();
            (text, array(agent.banks, agent.bank_count as usize))
        };
        let uuid = match agent.uuid[0] {
            0 => format!("PCI-{:04x}-{:04x}", agent.domain, agent.location),
            serial => format!("GPU-{serial:016x}"),
        };
        Self {
            agent: agent.id,
            device: agent.index,
            gfx: agent.gfx,
            is_used: agent.visibility & SEEN_BY_HIP != 0,
            product: text(agent.product),
            architecture: text(agent.architecture),
            uuid,
            memory_bytes: banks.iter().map(|bank| bank.bytes).sum(),
            compute_units: agent.compute_units,
            simds: agent.simds,
            waves_per_simd: agent.waves_per_simd as u16,
            wave_size: agent.wave_size as u16,
            render_minor: agent.render_minor,
        }
    }

    pub(super) fn write(&self, emitter: &mut Emitter) {
        let names = [&self.product, &self.architecture, &self.uuid].map(|name| Name::new(name.as_bytes()));
        let [name, architecture, uuid] = names.map(|name| name.id);
        let Self { device, memory_bytes, compute_units, simds, waves_per_simd, wave_size, .. } = *self;
        let record = Device {
            name,
            architecture,
            uuid,
            memory_bytes,
            render_minor: self.render_minor.into(),
            device,
            compute_units,
            simds,
            waves_per_simd,
            wave_size,
        };
        emitter.emit(&record, &names);
    }
}
