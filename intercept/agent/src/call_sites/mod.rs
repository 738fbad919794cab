//! Finds the call site of each launch: its stack, its module, its operator and its phase.
//!
//! The stack is read at every launch, which is cheap (`frames`, `stacks`). The backward pass gets the stack of the
//! forward pass (`autograd`). Operators and shapes are dear, so they are observed in short windows (`operators`,
//! `learning`) and remembered for the launches in between (`known`).

mod autograd;
mod frames;
mod host;
mod known;
mod launch;
mod launches;
mod learning;
mod memory;
mod modules;
mod native;
mod operators;
mod pytorch;
mod stacks;
mod xla;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Mutex, OnceLock};

use crate::emitter::Emitter;
use crate::name::Name;
use crate::sys::lock;
use autograd::Nodes;
use frames::Interpreter;
use known::Sites;
pub(crate) use launch::{ThreadSites, Work};
use launches::Launches;
use learning::Learning;
use memory::mix;
use modules::Modules;
use pytorch::{Input, PyTorch, Record};
use stacks::Stacks;

/// With more than this remembered, all of it is forgotten and learned again.
const MAX_BYTES: usize = 6 << 20;

/// The stack and the module that a launch is blamed on.
#[derive(Clone, Copy, Default)]
struct Origin {
    stack: u64,
    module: Option<&'static Name<'static>>,
}

impl Origin {
    #[inline]
    fn key(&self) -> u64 {
        // A name is interned, so its address tells it from the others.
        mix(self.stack, self.module.map_or(0, |name| std::ptr::from_ref(name) as u64))
    }
}

/// What all threads share, since the backward pass has a thread of its own.
#[derive(Default)]
struct Shared {
    stacks: Stacks,
    nodes: Nodes,
    launches: Launches,
    sites: Sites,
    learning: Learning,
    modules: Modules,
    /// Where `backward` was last called. Nodes that no forward operator made, such as those that add up gradients, go there.
    backward_call: Origin,
}

impl Shared {
    #[cold]
    fn keep_to_budget(&mut self) {
        if self.launches.bytes() + self.stacks.bytes() + self.nodes.bytes() + self.sites.bytes() > MAX_BYTES {
            (self.stacks, self.launches, self.backward_call) = Default::default();
            self.nodes.forget_learned();
            self.sites.forget_learned();
        }
    }
}

/// A session's call sites.
#[derive(Default)]
pub(crate) struct CallSites {
    python: OnceLock<Option<Interpreter>>,
    /// The code object through which every module is called, or 0.
    module_code: AtomicUsize,
    wants_module_names: AtomicBool,
    /// An interpreter that shuts down frees the frames of all threads but the main one, even while they launch.
    is_shutting_down: AtomicBool,
    /// `benches/call_sites.py` switches them off and on within one process.
    pub(crate) is_switched_off: AtomicBool,
    shared: Mutex<Shared>,
}

impl CallSites {
    #[inline]
    fn python(&self, emitter: &mut Emitter) -> Option<&Interpreter> {
        let find = || {
            Interpreter::find().unwrap_or_else(|version| {
                emitter.notice(&format!("the frames of Python {version} cannot be read, so there are no call sites"));
                None
            })
        };
        self.python.get_or_init(find).as_ref()
    }

    /// Starts to follow PyTorch's modules, operators and backward passes. Returns false if this PyTorch does not allow it.
    pub(crate) fn follow_pytorch(&self, tensor_metaclass: usize, emitter: &mut Emitter) -> bool {
        if self.python(emitter).is_none() {
            // That has been said, and there is nothing to add.
            return true;
        }
        let is_known = operators::install(tensor_metaclass);
        lock(&self.shared).learning.begin_window();
        is_known
    }

    pub(crate) fn follow_module_calls(&self, code: usize) {
        self.module_code.store(code, Relaxed);
    }

    /// An empty path says that the module has been freed.
    pub(crate) fn name_module(&self, address: usize, path: &[u8]) {
        lock(&self.shared).modules.name(address, path);
    }

    /// Whether a module with no name has launched since this was last asked.
    pub(crate) fn take_request_for_names(&self) -> bool {
        self.wants_module_names.swap(false, Relaxed)
    }

    /// The kernels of a graph are launched only once, so their operators have to be observed now.
    pub(crate) fn capture_begins(&self) {
        if self.python.get().is_some_and(Option::is_some) {
            lock(&self.shared).learning.begin_window();
        }
    }

    /// Between samples no launch is seen that would end a window of operators.
    pub(crate) fn sample_ends(&self) {
        operators::set_on(false);
    }

    pub(crate) fn interpreter_shuts_down(&self) {
        self.is_shutting_down.store(true, Relaxed);
    }

    /// Looks among the calling frame's variables for the Python tensor that wraps one of an operator's inputs.
    fn find_tensor_layout(&self, pytorch: &PyTorch, operator: Record) {
        let Some(Some(python)) = self.python.get().filter(|_| !self.is_shutting_down.load(Relaxed)) else { return };
        for input in pytorch.inputs_of(operator, false) {
            if let (Input::Tensor(tensor), Some(frame)) = (input, python.frames().next()) {
                python.locals(frame).for_each(|object| pytorch.compare(object, tensor));
            }
        }
    }
}
