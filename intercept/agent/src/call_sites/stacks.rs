//! Stacks as text, remembered by the addresses of their frames.

use std::collections::HashMap;
use std::fmt::Write;

use foldhash::fast::FixedState;

use super::frames::{Frame, Interpreter, Location, code_epoch};
use super::memory::mix;
use super::native;
use crate::name::Name;

/// The frames that lie further out than this are left out.
const MAX_FRAMES: usize = 256;
const MAX_TEXT_BYTES: usize = 16 << 10;
/// With this many modules around it and none of them named, a launch has no module.
const MAX_MODULES: usize = 4;

/// What one pass over the calling thread's frames finds.
#[derive(Default)]
pub(super) struct Walk {
    /// A hash of where each frame is, and of the epoch of those addresses. It is 0 if there are no frames.
    pub(super) key: u64,
    /// The addresses of the innermost running modules, and then zeros.
    pub(super) modules: [usize; MAX_MODULES],
}

impl Walk {
    /// `module_code` is the code through which every `nn.Module` is called.
    #[inline(always)]
    pub(super) fn of(python: &Interpreter, module_code: usize) -> Self {
        let (mut walk, mut modules, epoch) = (Self::default(), 0, code_epoch());
        let mut frames = python.frames().take(MAX_FRAMES).peekable();
        frames.peek().inspect(|innermost| innermost.prefetch_callers());
        for frame in frames {
            walk.key = mix(walk.key, python.instruction(frame)) | 1;
            if python.code(frame) == module_code && module_code != 0 && modules < MAX_MODULES {
                walk.modules[modules] = python.local(frame, 0);
                modules += 1;
            }
        }
        walk.key = if walk.key == 0 { 0 } else { mix(walk.key, epoch) | 1 };
        walk
    }
}

/// What a stack's own frames say of the part of the step that it is in.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Role {
    #[default]
    Other,
    Optimizer,
    /// It is a call of `backward`, with no frame of the job's inside that.
    BackwardCall,
    /// It runs a model, and not a backward pass within that. Under a node of the backward pass, this is recomputation.
    Model,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Stack {
    /// The hash of its text, and 0 for no stack.
    pub(super) id: u64,
    pub(super) role: Role,
}

#[derive(Default)]
pub(super) struct Stacks {
    by_key: HashMap<u64, Stack, FixedState>,
    texts: HashMap<u64, Box<str>, FixedState>,
    /// The stacks of recomputations, by the ids of their two parts.
    joined: HashMap<(u64, u64), u64, FixedState>,
    code_epoch: u64,
    text_bytes: usize,
}

fn is_checkpoint(file: &str) -> bool {
    file.contains("torch/utils/checkpoint.py")
}

fn is_module_call(location: &Location) -> bool {
    location.file.ends_with("torch/nn/modules/module.py") && location.function.contains("call_impl")
}

/// `None` for a frame that says nothing.
fn role_of(location: &Location, is_innermost: bool) -> Option<Role> {
    let Location { file, function, .. } = location;
    let is_engine = file.ends_with("torch/autograd/graph.py") || file.ends_with("torch/autograd/__init__.py");
    if is_engine && ["backward", "grad", "_engine_run_backward", "_make_grads"].contains(&function.as_str()) {
        Some(if is_innermost { Role::BackwardCall } else { Role::Other })
    } else if is_module_call(location) || is_checkpoint(file) {
        Some(Role::Model)
    } else {
        (file.contains("torch/optim/") || (function == "step" && file.contains("optim"))).then_some(Role::Optimizer)
    }
}

impl Stacks {
    pub(super) fn bytes(&self) -> usize {
        self.text_bytes + 64 * (self.by_key.len() + self.texts.len() + self.joined.len())
    }

    pub(super) fn text(&self, id: u64) -> Name<'_> {
        self.texts.get(&id).map_or_else(Name::default, |text| Name { id, bytes: text.as_bytes() })
    }

    fn add_text(&mut self, mut text: String) -> u64 {
        if text.len() > MAX_TEXT_BYTES {
            text.truncate(text.as_bytes()[..MAX_TEXT_BYTES].iter().rposition(|&byte| byte == b'\n').unwrap_or(0));
        }
        let text = text.trim_end();
        let id = Name::new(text.as_bytes()).id;
        self.texts.entry(id).or_insert_with(|| {
            self.text_bytes += text.len();
            text.into()
        });
        id
    }

    /// The calling thread's Python stack, whose [`Walk`] has this key.
    #[inline]
    pub(super) fn python(&mut self, python: &Interpreter, key: u64) -> Stack {
        let epoch = code_epoch();
        if epoch != std::mem::replace(&mut self.code_epoch, epoch) {
            self.by_key.clear();
        }
        match self.by_key.get(&key) {
            Some(&stack) => stack,
            None => self.read(python.frames().take(MAX_FRAMES), python, key),
        }
    }

    #[cold]
    fn read(&mut self, frames: impl Iterator<Item = Frame>, python: &Interpreter, key: u64) -> Stack {
        let (mut text, mut role) = (String::new(), None);
        for location in frames.filter_map(|frame| python.location(frame)).filter(|it| !it.file.starts_with("<gputap>"))
        {
            role = role.or(role_of(&location, text.is_empty()));
            // Every module is called through these, so they tell nothing apart.
            if !is_module_call(&location) {
                let _ = writeln!(text, "{} ({}:{})", location.function, location.file, location.line);
            }
        }
        let stack = Stack { id: self.add_text(text), role: role.unwrap_or_default() };
        self.by_key.insert(key, stack);
        stack
    }

    /// The calling thread's native stack.
    #[inline(never)]
    pub(super) fn native(&mut self) -> Stack {
        let addresses = native::return_addresses();
        let key = addresses.iter().fold(0, |key, &address| mix(key, address as u64));
        if !self.by_key.contains_key(&key) {
            let id = self.add_text(native::describe(&addresses));
            self.by_key.insert(key, Stack { id, role: Role::Other });
        }
        self.by_key[&key]
    }

    /// A recomputation's own frames, within those of the forward pass that called the checkpoint.
    pub(super) fn recomputation(&mut self, own: u64, forward: u64) -> u64 {
        if let Some(&id) = self.joined.get(&(own, forward)) {
            return id;
        }
        let [own_lines, forward_lines] = [own, forward].map(|id| self.texts.get(&id).map_or("", |text| text).lines());
        let inner = own_lines.take_while(|line| !is_checkpoint(line) && !line.contains("torch/autograd/graph.py"));
        let outer = forward_lines.clone().position(is_checkpoint).unwrap_or(0);
        let id = self.add_text(inner.chain(forward_lines.skip(outer)).collect::<Vec<_>>().join("\n"));
        self.joined.insert((own, forward), id);
        id
    }
}
