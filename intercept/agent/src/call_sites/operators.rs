//! Which of PyTorch's operators a thread is in. The callbacks that tell slow a job that is bound by launches by a
//! fifth, so they are on only in short windows.

use std::cell::RefCell;
use std::ffi::CStr;
use std::io::Write;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};

use super::pytorch::{Callback, Input, PyTorch, Record};
use crate::guard::guard;
use crate::sys::AtomicRef;
use crate::{session, thread};

const MAX_DEPTH: usize = 24;
const MAX_NAME_BYTES: usize = 80;
const MAX_INPUT_BYTES: usize = 512;
/// A window ends by itself on a thread that runs this many operators and launches nothing.
const MAX_OPERATORS_WITHOUT_LAUNCH: u32 = 20_000;
const ENGINE_PREFIX: &[u8] = b"autograd::engine::evaluate_function: ";

static PYTORCH: AtomicRef<PyTorch> = AtomicRef::none();
static HANDLE: AtomicU64 = AtomicU64::new(0);
static IS_ON: AtomicBool = AtomicBool::new(false);
/// How many windows have begun.
static WINDOWS: AtomicU64 = AtomicU64::new(0);

/// Text in a fixed buffer, since a thread's variables here may have no destructor.
#[derive(Clone, Copy)]
pub(super) struct ShortText<const N: usize> {
    bytes: [u8; N],
    length: usize,
}

impl<const N: usize> ShortText<N> {
    const EMPTY: Self = Self { bytes: [0; N], length: 0 };

    fn of(text: &[u8]) -> Self {
        let mut short = Self { length: text.len().min(N), ..Self::EMPTY };
        short.bytes[..short.length].copy_from_slice(&text[..short.length]);
        short
    }

    pub(super) fn bytes(&self) -> &[u8] {
        &self.bytes[..self.length]
    }
}

/// An open matrix product, convolution or attention. Those within it are its parts.
#[derive(Clone, Copy)]
pub(super) struct Product {
    depth: usize,
    /// The operator's name and its inputs, as `gputap_ring::record::CallSite` describes them.
    pub(super) call: ShortText<MAX_INPUT_BYTES>,
    /// The number of elements in its first operand.
    pub(super) elements: i64,
    pub(super) has_launched_a_kernel: bool,
}

struct OpenOperators {
    entries: [(Record, ShortText<MAX_NAME_BYTES>); MAX_DEPTH],
    depth: usize,
    product: Option<Product>,
    since_launch: u32,
}

thread_local!(static OPEN: RefCell<OpenOperators> = const {
    let entries = [(Record::NONE, ShortText::EMPTY); MAX_DEPTH];
    RefCell::new(OpenOperators { entries, depth: 0, product: None, since_launch: 0 })
});

/// What a launch was seen to be part of.
pub(super) struct Observation {
    /// The innermost operator. It is empty for a launch outside any.
    pub(super) operator: ShortText<MAX_NAME_BYTES>,
    pub(super) product: Option<Product>,
    /// Whether the launch does the product's own work, and not for example a copy that prepares an operand.
    pub(super) is_product: bool,
}

impl Observation {
    /// Whether it holds even if the outer operators began before the window, and so were not seen.
    pub(super) fn is_telling(&self) -> bool {
        self.is_product || !(self.operator.bytes().is_empty() || is_backend(self.operator.bytes()))
    }
}

#[inline]
pub(super) fn pytorch() -> Option<&'static PyTorch> {
    PYTORCH.get()
}

/// Finds PyTorch and adds the callbacks, once in the life of the process. The caller has the GIL.
pub(super) fn install(tensor_metaclass: usize) -> bool {
    if pytorch().is_none() {
        let Some(found) = PyTorch::find(tensor_metaclass) else { return false };
        let scopes = std::array::from_fn(|scope| scope == 0);
        let callback = Callback { begin, end, probability: 1.0, scopes, needs: [true, false, false] };
        // SAFETY: the callbacks are never unloaded.
        unsafe {
            HANDLE.store((found.add_callback)(callback), Relaxed);
            (found.disable_callback)(HANDLE.load(Relaxed));
        }
        PYTORCH.set(Box::leak(Box::new(found)));
    }
    true
}

/// The number of the present window, or `None` between two.
#[inline]
pub(super) fn window() -> Option<u64> {
    IS_ON.load(Acquire).then(|| WINDOWS.load(Relaxed))
}

pub(super) fn set_on(is_on: bool) {
    let Some(pytorch) = pytorch().filter(|_| IS_ON.load(Relaxed) != is_on) else { return };
    WINDOWS.fetch_add(is_on.into(), Relaxed);
    // SAFETY: PyTorch allows these on any thread, also inside an operator.
    unsafe { (if is_on { pytorch.enable_callback } else { pytorch.disable_callback })(HANDLE.load(Relaxed)) };
    IS_ON.store(is_on, Release);
}

/// The place of the first operand of an operator whose FLOPs gputap knows.
fn first_operand(operator: &[u8]) -> Option<usize> {
    match operator.strip_prefix(b"aten::")? {
        b"mm" | b"bmm" | b"_scaled_mm" | b"convolution" => Some(0),
        b"addmm" | b"baddbmm" | b"_addmm_activation" | b"convolution_backward" => Some(1),
        name => [&b"flash"[..], b"efficient", b"cudnn"]
            .iter()
            .any(|kind| name.strip_prefix(b"_scaled_dot_product_").is_some_and(|rest| rest.starts_with(kind)))
            .then_some(0),
    }
}

/// Whether an operator that is called within a product does the product's work.
fn is_backend(operator: &[u8]) -> bool {
    let name = String::from_utf8_lossy(operator);
    name.contains("conv") || name.contains("attention") || name.contains("mm")
}

fn describe(pytorch: &PyTorch, record: Record, name: &[u8], first_operand: usize, depth: usize) -> Option<Product> {
    // The layout of tensors is learned from the operand. A bias comes before that, and has too few dimensions to show it.
    let Input::Tensor(operand) = pytorch.inputs_of(record, false).nth(first_operand)? else { return None };
    let (mut call, elements) = (name.to_vec(), pytorch.shape_of(operand)?.elements);
    let takes_lists = name.starts_with(b"aten::convolution");
    let list = |numbers: &[i64]| format!("{numbers:?}").replace(' ', "");
    for input in pytorch.inputs_of(record, takes_lists) {
        let shape = if let Input::Tensor(tensor) = input { pytorch.shape_of(tensor) } else { None };
        match (input, shape) {
            (_, Some(shape)) => write!(call, " {}{}", shape.dtype, list(shape.sizes())),
            (Input::Numbers(numbers), _) if takes_lists => write!(call, " {}", list(&numbers)),
            _ => write!(call, " _"),
        }
        .ok()?;
    }
    Some(Product { depth, call: ShortText::of(&call), elements, has_launched_a_kernel: false })
}

unsafe extern "C" fn begin(context: *mut usize, record: Record) -> *mut usize {
    guard(|| {
        let Some(pytorch) = pytorch() else { return };
        // SAFETY: the name lives as long as the record.
        let name = unsafe { CStr::from_ptr(pytorch.name_of(record)) }.to_bytes();
        let is_idle = OPEN.with_borrow_mut(|open| {
            if open.depth < MAX_DEPTH {
                if let Some(operand) = first_operand(name).filter(|_| open.product.is_none()) {
                    open.product = describe(pytorch, record, name, operand, open.depth);
                }
                open.entries[open.depth] = (record, ShortText::of(name.strip_prefix(ENGINE_PREFIX).unwrap_or(name)));
                open.depth += 1;
            }
            open.since_launch = (open.since_launch + 1) % MAX_OPERATORS_WITHOUT_LAUNCH;
            open.since_launch == 0
        });
        // A forked worker inherits the window, and has no session.
        match session::existing().filter(|session| !is_idle && !session.control().is_closed()) {
            Some(session) if !pytorch.knows_python_tensors() => session.call_sites.find_tensor_layout(pytorch, record),
            Some(_) => {}
            None => set_on(false),
        }
    });
    // SAFETY: this is the place for the function's result.
    unsafe { context.write(0) };
    context
}

unsafe extern "C" fn end(record: Record, _: usize) {
    guard(|| {
        OPEN.with_borrow_mut(|open| {
            if let Some(depth) = open.entries[..open.depth].iter().rposition(|entry| entry.0 == record) {
                open.depth = depth;
                open.product.take_if(|product| product.depth >= depth);
            }
        });
        if session::existing().is_some() {
            thread::with(None, |thread| thread.operator_ended());
        }
    });
}

/// What the calling thread is in, during a window.
pub(super) fn observe(is_kernel: bool) -> Observation {
    OPEN.with_borrow_mut(|open| {
        open.since_launch = 0;
        let operator = open.entries[..open.depth].last().map_or(ShortText::EMPTY, |entry| entry.1);
        let product = open.product;
        let is_product = product.is_some() && is_backend(operator.bytes());
        if let Some(product) = &mut open.product {
            product.has_launched_a_kernel |= is_product && is_kernel;
        }
        Observation { operator, product, is_product }
    })
}
