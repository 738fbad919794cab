//! The call sites of graphs' nodes. A replay launches all of them at once, so each keeps that of its capture.

use std::collections::HashMap;
use std::sync::Mutex;

use foldhash::fast::FixedState;

use super::abi::{GraphData, NODE_CLONED, NODE_CREATED, SUCCESS};
use super::library::Cupti;
use crate::call_sites::Work;
use crate::sys::lock;
use crate::thread::{self, Thread};

pub(super) const CALLBACKS: [u32; 2] = [NODE_CREATED, NODE_CLONED];
/// A generation's table stays at 2 MB. Nodes that are not replayed while two generations fill get the replay's call site.
const GENERATION: usize = 114_000;

#[derive(Default)]
struct Generations {
    young: HashMap<u64, u64, FixedState>,
    old: HashMap<u64, u64, FixedState>,
}

impl Generations {
    fn insert(&mut self, node: u64, site: u64) {
        if self.young.len() == GENERATION {
            self.old = std::mem::take(&mut self.young);
        }
        self.young.insert(node, site);
    }

    fn get(&mut self, node: u64) -> Option<u64> {
        self.young.get(&node).copied().or_else(|| self.old.remove(&node).inspect(|&site| self.insert(node, site)))
    }
}

/// Call sites by CUPTI's ids of nodes.
#[derive(Default)]
pub(super) struct GraphNodes(Mutex<Generations>);

/// The call site of the launch that is being captured, or of the call that adds a node by hand.
fn site_of_new_node(thread: &mut Thread) -> u64 {
    match thread.calls.entries().iter().find(|call| call.call_site != 0) {
        Some(launch) => launch.call_site,
        None => thread.call_site(Work { identity: 0, is_kernel: true }),
    }
}

impl GraphNodes {
    /// CUPTI calls back on the thread that makes the node. Making a graph executable clones its nodes.
    #[cold]
    #[inline(never)]
    pub(super) fn on_node(&self, cupti: &Cupti, callback: u32, data: &GraphData) {
        let id_of = |node: usize| {
            let mut id = 0;
            // SAFETY: CUPTI has just named the node, and writes one number.
            (node != 0 && unsafe { cupti.node_id?(node, &mut id) } == SUCCESS).then_some(id)
        };
        let site = match callback {
            NODE_CLONED => id_of(data.original_node).and_then(|original| lock(&self.0).get(original)),
            _ => thread::with(None, site_of_new_node),
        };
        if let Some((node, site)) = id_of(data.node).zip(site.filter(|&site| site != 0)) {
            lock(&self.0).insert(node, site);
        }
    }

    /// 0 for work that is no node, or whose capture was not seen.
    #[inline]
    pub(super) fn site_of(&self, node: u64) -> u64 {
        if node == 0 { 0 } else { lock(&self.0).get(node).unwrap_or(0) }
    }
}
