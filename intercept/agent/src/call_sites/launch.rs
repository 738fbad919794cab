//! What happens at each launch, on the launching thread.

use std::sync::atomic::Ordering::Relaxed;

use gputap_ring::record::Phase;

use super::autograd::{Claim, NewNodes, Node};
use super::frames::Interpreter;
use super::known::{KnownLaunch, Sighting};
use super::launches::{Caller, Cursor};
use super::memory::mix;
use super::operators::{self, Observation};
use super::pytorch::PyTorch;
use super::stacks::{Role, Walk};
use super::{Origin, Shared, xla};
use crate::collectives::OPEN_CAPTURES;
use crate::sys::lock;
use crate::thread::Thread;

/// Further launches of the same kernel by one instruction count as one launch that is repeated, as in a loop.
const MAX_REPEATS: u64 = 3;
/// A fingerprint is taken from the first of so many frames that holds a tensor.
const FINGERPRINT_FRAMES: usize = 3;

/// What is launched.
#[derive(Clone, Copy)]
pub(crate) struct Work {
    /// Tells it from the other kernels and copies of the same instruction.
    pub(crate) identity: u64,
    pub(crate) is_kernel: bool,
}

/// The consecutive launches of one Python instruction, or of one node of the backward pass.
#[derive(Default)]
struct Instruction {
    key: u64,
    /// The identity of each of its first kinds of work, and how often that was launched.
    counts: [(u64, u64); 6],
    kinds: usize,
    /// The window in which it began, or 0. An operator that began before its window was not seen to begin.
    window: u64,
    has_made_nodes: bool,
}

impl Instruction {
    /// Counts a launch, and returns how many equal ones came before it.
    #[inline]
    fn count(&mut self, identity: u64) -> u64 {
        if let Some((_, count)) = self.counts[..self.kinds].iter_mut().find(|kind| kind.0 == identity) {
            *count = (*count + 1).min(MAX_REPEATS);
            return *count;
        }
        if let Some(place) = self.counts.get_mut(self.kinds) {
            *place = (identity, 0);
            self.kinds += 1;
        }
        0
    }
}

/// One thread's part of the call sites.
#[derive(Default)]
pub(crate) struct ThreadSites {
    instruction: Instruction,
    cursor: Cursor,
    new_nodes: NewNodes,
    /// The window that was open at the end of the thread's last launch, or 0.
    last_window: u64,
    has_run_backward: bool,
    /// Until the thread has opened the range of a compiled function, its ranges need not be looked at.
    pub(crate) has_run_xla: bool,
    /// Whether gputap has been told how to read the thread's stack.
    pub(crate) is_described: bool,
}

/// Where the calling thread is.
struct Position {
    caller: Caller,
    /// In the backward pass, the sequence number of the running node.
    sequence: Option<u64>,
    /// That node, if a forward launch has claimed it.
    node: Option<Node>,
}

impl Position {
    #[inline]
    fn own(&self) -> Origin {
        Origin { stack: self.caller.stack.id, module: self.caller.module }
    }

    /// Whether the launch belongs to its own stack, as in the forward pass and in a recomputation.
    #[inline]
    fn is_own(&self) -> bool {
        self.sequence.is_none() || self.caller.stack.role == Role::Model
    }

    /// The same at the same place in every step.
    #[inline]
    fn key(&self, shared: &Shared) -> u64 {
        let forward = match (self.sequence, &self.node) {
            (None, _) => 0,
            (Some(_), Some(node)) => node.key,
            (Some(_), None) => shared.backward_call.key() | 1,
        };
        mix(self.own().key(), forward)
    }

    #[cold]
    fn origin(&self, shared: &mut Shared) -> Origin {
        let forward = self.node.map(|node| shared.nodes.origin_of(&node));
        match (self.is_own(), forward) {
            (true, None) => self.own(),
            (true, Some(forward)) => {
                Origin { stack: shared.stacks.recomputation(self.own().stack, forward.stack), ..self.own() }
            }
            (false, Some(forward)) => forward,
            (false, None) if shared.backward_call.stack != 0 => shared.backward_call,
            (false, None) => self.own(),
        }
    }

    fn phase(&self, has_made_nodes: bool) -> Phase {
        match self.caller.stack.role {
            Role::Optimizer => Phase::Optimizer,
            role if role == Role::BackwardCall || self.sequence.is_some() => Phase::Backward,
            role if role == Role::Model || has_made_nodes => Phase::Forward,
            _ => Phase::Unknown,
        }
    }
}

#[cold]
fn look_up_caller(python: &Interpreter, walk: &Walk, key: u64, shared: &mut Shared) -> Caller {
    let running = walk.modules.iter().take_while(|&&address| address != 0);
    let named = running.enumerate().find_map(|(depth, address)| Some((depth, shared.modules.path_of(*address)?)));
    Caller {
        key,
        stack: shared.stacks.python(python, walk.key),
        module: named.map(|(_, name)| name),
        lacks_module_name: walk.modules[0] != 0 && named.is_none_or(|(depth, _)| depth > 0),
    }
}

/// A hash of the shapes of the tensors in the calling frame, or 0 if they do not include the operator's first operand.
#[inline]
fn fingerprint(python: &Interpreter, pytorch: &PyTorch, operand_elements: Option<i64>) -> u64 {
    for frame in python.frames().take(FINGERPRINT_FRAMES) {
        let (mut hash, mut has_operand) = (0, operand_elements.is_none());
        for shape in python.locals(frame).filter_map(|object| pytorch.shape_of_object(object)) {
            hash =
                shape.sizes().iter().fold(mix(hash, shape.dtype.as_ptr() as u64), |all, &it| mix(all, it as u64)) | 1;
            has_operand |= operand_elements == Some(shape.elements);
        }
        if hash != 0 {
            return if has_operand { hash } else { 0 };
        }
    }
    0
}

impl Thread {
    /// The interpreter, if this thread's frames can be read now.
    #[inline]
    pub(super) fn readable_python(&mut self) -> Option<&'static Interpreter> {
        let call_sites = &self.session.call_sites;
        let is_safe = !call_sites.is_shutting_down.load(Relaxed) || self.tid == self.session.pid;
        call_sites.python(&mut self.emitter).filter(|_| is_safe)
    }

    #[inline(always)]
    fn position(&mut self, python: Option<&Interpreter>, shared: &mut Shared) -> Position {
        let caller = match python {
            Some(python) => self.python_caller(python, shared),
            None if self.session.settings.native_call_sites => {
                Caller { stack: shared.stacks.native(), ..Caller::default() }
            }
            None => Caller::default(),
        };
        let node = operators::pytorch().and_then(PyTorch::current_node);
        self.sites.has_run_backward |= node.is_some();
        // The engine's thread runs the callbacks at the end of a backward pass outside any node.
        let is_after_backward = self.sites.has_run_backward && caller.stack.id == 0;
        Position {
            caller,
            sequence: node.map(|node| node.sequence).or(is_after_backward.then_some(u64::MAX)),
            node: node.and_then(|node| shared.nodes.find(node)),
        }
    }

    #[inline(always)]
    fn python_caller(&self, python: &Interpreter, shared: &mut Shared) -> Caller {
        let walk = Walk::of(python, self.session.call_sites.module_code.load(Relaxed));
        if walk.key == 0 {
            return Caller::default();
        }
        let key = walk.modules.iter().fold(mix(walk.key, shared.modules.epoch), |key, &it| mix(key, it as u64)) | 1;
        let expected = shared.launches.expected_caller(self.sites.cursor, key);
        expected.unwrap_or_else(|| look_up_caller(python, &walk, key, shared))
    }

    /// The id of the call site of a launch that begins now, or 0 if it has none.
    #[inline]
    pub(crate) fn call_site(&mut self, work: Work) -> u64 {
        let session = self.session;
        if !session.settings.call_sites || session.call_sites.is_switched_off.load(Relaxed) {
            return 0;
        }
        // A graph's kernels get their call sites as it is captured, whenever that is.
        if session.is_between_samples() && OPEN_CAPTURES.load(Relaxed) == 0 {
            return 0;
        }
        let python = self.readable_python();
        if python.is_none() && !session.settings.native_call_sites {
            return 0;
        }
        let pytorch = operators::pytorch().filter(|_| python.is_some());
        let mut guard = lock(&session.call_sites.shared);
        let shared = &mut *guard;
        let position = self.position(python, shared);
        let xla_key = if self.sites.has_run_xla { xla::operation_key(&self.ranges) } else { 0 };
        if position.caller.stack.id == 0 && position.sequence.is_none() && xla_key == 0 {
            return 0;
        }
        if !self.sites.is_described && position.caller.stack.id != 0 {
            self.describe_python_thread();
        }
        if position.caller.stack.role == Role::BackwardCall && position.sequence.is_none() {
            shared.backward_call = position.own();
        }

        let place = mix(position.key(shared), xla_key);
        let next_node = pytorch.map(PyTorch::next_sequence).filter(|&next| self.sites.new_nodes.any_before(next));
        let key = self.sites.count_launch(place, position.sequence, next_node.is_some(), work);
        let observation = operators::window().and_then(|window| self.sites.observe(window, work));
        let found = shared.launches.find(self.sites.cursor, key);
        let is_new = found.is_none();
        let entry = found.unwrap_or_else(|| self.add_launch(key, &position, xla_key != 0, shared));
        let observed_origin = (observation.is_some() && xla_key == 0).then(|| position.origin(shared));
        let known = shared.launches.visit(&mut self.sites.cursor, entry, position.caller);
        if let Some(origin) = observed_origin {
            known.set_origin(origin);
        }

        let operand = observation.as_ref().and_then(|seen| seen.product.as_ref()).map(|product| product.elements);
        let fingerprint = match python.zip(pytorch) {
            _ if !position.is_own() => position.node.map_or(0, |node| node.fingerprint),
            Some((python, pytorch)) if known.needs_fingerprint || operand.is_some() => {
                let fingerprint = fingerprint(python, pytorch, operand);
                known.has_telling_frame &= operand.is_none() || fingerprint != 0 || !pytorch.knows_python_tensors();
                if known.has_telling_frame { fingerprint } else { 0 }
            }
            _ => 0,
        };
        let sighting = Sighting { key, is_kernel: work.is_kernel, fingerprint, observation: observation.as_deref() };
        let (site, unknown) = shared.sites.site_of(known, &sighting, &shared.stacks, &mut self.emitter);

        if let Some(pytorch) = pytorch {
            if let Some(next) = next_node {
                let claim = Claim { key, origin: known.origin, fingerprint };
                shared.nodes.claim(&mut self.sites.new_nodes, next, || pytorch.thread_number(), claim);
            }
            shared.learning.launched(unknown.filter(|_| xla_key == 0), OPEN_CAPTURES.load(Relaxed) > 0);
            self.sites.last_window = operators::window().unwrap_or(0);
        }
        let wants_names = position.caller.lacks_module_name && shared.modules.is_time_to_ask(is_new);
        if is_new || observation.is_some() {
            shared.keep_to_budget();
        }
        drop(guard);
        if wants_names {
            session.call_sites.wants_module_names.store(true, Relaxed);
            session.python.request_module_names(self);
        }
        site
    }

    #[cold]
    fn add_launch(&self, key: u64, position: &Position, is_in_xla: bool, shared: &mut Shared) -> u32 {
        let mut known =
            KnownLaunch::new(position.origin(shared), position.phase(self.sites.instruction.has_made_nodes));
        if is_in_xla {
            let xla = xla::operation(&self.ranges);
            (known.origin.module, known.operator, known.phase) = (xla.function, xla.operation, xla.phase);
        }
        shared.launches.add(key, known)
    }

    /// Notes where the nodes come from that an operator has made without launching anything.
    pub(super) fn operator_ended(&mut self) {
        let next = operators::pytorch().map(PyTorch::next_sequence);
        let Some(next) = next.filter(|&next| self.sites.new_nodes.has_unobserved(next)) else { return };
        let Some(python) = self.readable_python() else { return };
        let shared = &mut *lock(&self.session.call_sites.shared);
        let origin = self.position(Some(python), shared).origin(shared);
        self.sites.new_nodes.observe(next, origin);
        shared.keep_to_budget();
    }
}

impl ThreadSites {
    /// Returns the key under which the launch is remembered.
    #[inline]
    fn count_launch(&mut self, place: u64, sequence: Option<u64>, has_made_nodes: bool, work: Work) -> u64 {
        let key = mix(place, sequence.unwrap_or(0));
        if key != self.instruction.key {
            let Instruction { key: own, window, kinds, has_made_nodes, .. } = &mut self.instruction;
            (*own, *window, *kinds, *has_made_nodes) = (key, self.last_window, 0, false);
        }
        self.instruction.has_made_nodes |= has_made_nodes;
        mix(mix(place, work.identity), self.instruction.count(work.identity))
    }

    /// `None` where the launch's operator may have begun before the window. It is boxed to keep the usual path small.
    #[cold]
    fn observe(&self, window: u64, work: Work) -> Option<Box<Observation>> {
        let observation = operators::observe(work.is_kernel);
        (self.instruction.window == window || observation.is_telling()).then(|| observation.into())
    }
}
