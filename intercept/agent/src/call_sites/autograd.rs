//! Ties the backward pass, which runs no Python, to the forward pass.
//!
//! Each forward launch claims the autograd nodes that its thread has made since its last launch, and a backward launch
//! looks its node up. Views make nodes and launch nothing, so the next launch claims theirs too. Where those really
//! come from is learned while operators are observed.

use std::collections::HashMap;

use foldhash::fast::FixedState;

use super::Origin;
use super::memory::{mix, prefetch};
use super::pytorch::NodeId;

/// A node is forgotten once its thread has made this many more.
const NODES: usize = 1 << 16;
/// A launch claims no more than this many. More were made by work on the CPU.
const MAX_CLAIMED: u64 = 256;
/// Most launches are fewer nodes apart than this.
const FETCHED_AHEAD: usize = 8;

/// What a backward launch learns from its node.
#[derive(Clone, Copy, Default)]
pub(super) struct Node {
    /// The node's id, mixed.
    tag: u64,
    /// The same for the same node of every step.
    pub(super) key: u64,
    origin: Origin,
    /// Stands for the shapes of the forward operator's inputs; 0 if they are unknown.
    pub(super) fingerprint: u64,
}

/// The nodes that one thread has made since its last launch.
#[derive(Default)]
pub(super) struct NewNodes {
    /// The thread's number in PyTorch, once it has made a node.
    thread: u64,
    first: u64,
    /// For each observed operator that made nodes: the sequence number after its last, and where it was called.
    observed: Vec<(u64, Origin)>,
}

impl NewNodes {
    /// Whether the nodes before `next` include any whose origin has not been observed.
    pub(super) fn has_unobserved(&self, next: u64) -> bool {
        next != self.observed.last().map_or(self.first, |last| last.0)
    }

    pub(super) fn observe(&mut self, next: u64, origin: Origin) {
        if self.observed.len() == MAX_CLAIMED as usize {
            self.observed.remove(0);
        }
        self.observed.push((next, origin));
    }

    #[inline]
    pub(super) fn any_before(&self, next: u64) -> bool {
        next != self.first
    }
}

#[derive(Default)]
pub(super) struct Nodes {
    /// Empty until the first node is claimed.
    slots: Vec<Node>,
    /// By the key of a node that a later launch claims.
    true_origins: HashMap<u64, Origin, FixedState>,
}

/// The tag and the slot of a node. A thread's consecutive nodes have consecutive slots.
#[inline]
fn place_of(node: NodeId) -> (u64, usize) {
    let thread = mix(1, node.thread);
    (thread ^ node.sequence, ((thread >> 32).wrapping_add(node.sequence)) as usize % NODES)
}

impl Nodes {
    pub(super) fn bytes(&self) -> usize {
        64 * self.true_origins.len()
    }

    pub(super) fn forget_learned(&mut self) {
        self.true_origins = HashMap::default();
    }

    /// Gives the thread's nodes before `next` to the launch with this key.
    #[inline]
    pub(super) fn claim(&mut self, new: &mut NewNodes, next: u64, thread: impl FnOnce() -> u64, launch: Claim) {
        if self.slots.is_empty() {
            self.slots = vec![Node::default(); NODES];
        }
        if new.thread == 0 {
            new.thread = thread();
        }
        for sequence in new.first.max(next.saturating_sub(MAX_CLAIMED))..next {
            let key = mix(launch.key, next - sequence);
            if let Some(&(_, origin)) = new.observed.iter().find(|(after, _)| sequence < *after)
                && origin.key() != launch.origin.key()
            {
                self.true_origins.insert(key, origin);
            }
            let (tag, slot) = place_of(NodeId { thread: new.thread, sequence });
            self.slots[slot] = Node { tag, key, origin: launch.origin, fingerprint: launch.fingerprint };
        }
        let (_, slot) = place_of(NodeId { thread: new.thread, sequence: next });
        self.slots.get(slot + 1..slot + 1 + FETCHED_AHEAD).inspect(|&later| prefetch(later));
        new.first = next;
        new.observed.clear();
    }

    #[inline]
    pub(super) fn find(&self, node: NodeId) -> Option<Node> {
        let (tag, slot) = place_of(node);
        // The backward pass runs its nodes from the last to the first.
        self.slots.get(slot.wrapping_sub(FETCHED_AHEAD)..slot).inspect(|&earlier| prefetch(earlier));
        self.slots.get(slot).filter(|found| found.tag == tag).copied()
    }

    /// Where the operator that made a node was called.
    pub(super) fn origin_of(&self, node: &Node) -> Origin {
        self.true_origins.get(&node.key).copied().unwrap_or(node.origin)
    }
}

/// The launch that claims nodes.
pub(super) struct Claim {
    pub(super) key: u64,
    pub(super) origin: Origin,
    pub(super) fingerprint: u64,
}
