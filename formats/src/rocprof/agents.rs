//! The agents of a file. rocprofv3 numbers the host and the GPUs in one sequence from 0, and each type on its own too.

use std::collections::BTreeMap;

use gputap_tables::{Allocation, AnyRow, Counter, Device, Kernel};

use crate::common::allocations::is_scratch;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Agent {
    Host,
    Gpu(i32),
}

impl Agent {
    pub(super) fn gpu(device: Option<i32>) -> Self {
        Self::Gpu(device.unwrap_or(0))
    }

    /// A free has no agent.
    pub(super) fn of_allocation(row: &Allocation) -> Option<Self> {
        (row.name != "free" || is_scratch(row)).then(|| row.device.map_or(Self::Host, Self::Gpu))
    }

    pub(super) fn type_name(self) -> &'static str {
        if self == Self::Host { "CPU" } else { "GPU" }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Numbers {
    pub(super) node: i32,
    pub(super) of_type: i32,
}

/// What a file says of one agent.
pub(super) struct Description {
    pub(super) agent: Agent,
    pub(super) numbers: Numbers,
    /// It is empty for the host.
    pub(super) gpu: Device,
    pub(super) cpu_cores: i32,
}

#[derive(Default)]
pub(super) struct Agents {
    numbers: BTreeMap<Agent, Numbers>,
    gpus: BTreeMap<i32, Device>,
    cpu_cores: Option<i32>,
}

impl Agents {
    /// A GPU's node is its `device`. The host gets the lowest free one, and so does a GPU whose own the host has taken.
    pub(super) fn numbers(&mut self, agent: Agent) -> Numbers {
        if let Some(&known) = self.numbers.get(&agent) {
            return known;
        }
        let own = if let Agent::Gpu(device) = agent { Some(device) } else { None };
        let is_free = |node: &i32| self.numbers.values().all(|taken| taken.node != *node);
        let node = own.into_iter().chain(0..).find(is_free).unwrap_or_default();
        let of_type = own.map_or(0, |_| self.numbers.range(Agent::Gpu(i32::MIN)..).count() as i32);
        *self.numbers.entry(agent).or_insert(Numbers { node, of_type })
    }

    /// Takes what the rows of `devices` and `processes` say.
    pub(super) fn learn(&mut self, row: &AnyRow) {
        match row {
            AnyRow::Device(gpu) => {
                self.numbers(Agent::Gpu(gpu.device));
                self.gpus.insert(gpu.device, gpu.clone());
            }
            AnyRow::Process(process) => self.cpu_cores = process.cpu_cores.or(self.cpu_cores),
            _ => {}
        }
    }

    /// The `device` of a row that a reader takes from the agent's number, if that number is another.
    pub(super) fn hidden_device(&mut self, row: &AnyRow, is_by_type: bool) -> Option<i32> {
        let (AnyRow::Kernel(Kernel { device, .. }) | AnyRow::Counter(Counter { device, .. })) = row else {
            return None;
        };
        let numbers = self.numbers(Agent::gpu(*device));
        device.filter(|&device| device != if is_by_type { numbers.of_type } else { numbers.node })
    }

    /// In the order of their nodes.
    pub(super) fn all(&mut self) -> Vec<Description> {
        self.numbers(Agent::Host);
        let describe = |(&agent, &numbers)| match agent {
            Agent::Host => {
                Description { agent, numbers, gpu: Device::default(), cpu_cores: self.cpu_cores.unwrap_or(0) }
            }
            Agent::Gpu(device) => {
                Description { agent, numbers, gpu: self.gpus.get(&device).cloned().unwrap_or_default(), cpu_cores: 0 }
            }
        };
        let mut all: Vec<_> = self.numbers.iter().map(describe).collect();
        all.sort_by_key(|it| it.numbers.node);
        all
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nodes_leave_no_gap_and_a_gpu_keeps_its_own_unless_the_host_has_it() {
        let numbered = |order: &[Agent]| {
            let mut agents = Agents::default();
            Vec::from_iter(order.iter().map(|&agent| agents.numbers(agent)).map(|it| (it.node, it.of_type)))
        };
        assert_eq!(numbered(&[Agent::Gpu(0), Agent::Gpu(1), Agent::Host]), [(0, 0), (1, 1), (2, 0)]);
        assert_eq!(numbered(&[Agent::Gpu(1), Agent::Gpu(2), Agent::Host]), [(1, 0), (2, 1), (0, 0)]);
        assert_eq!(numbered(&[Agent::Gpu(0), Agent::Host, Agent::Gpu(1)]), [(0, 0), (1, 0), (2, 1)]);
    }
}
