//! Asking a Python job's frameworks for its steps and its rank.
//!
//! The package `_gputap`, whose source this library carries, runs in the job's interpreter and hooks into PyTorch,
//! Transformers and JAX. It tells the interceptor what it learns through the functions of `native.rs`.

pub(crate) mod abi;
mod interpreter;
mod native;
pub(crate) mod steps;
pub(crate) mod xla;

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64};

use crate::library::Library;
use crate::session::Session;
use crate::sys::{AtomicFn, AtomicRef};
use crate::thread::Thread;
use abi::Api;
use xla::XlaSteps;

const OLDEST_PYTHON: (u32, u32) = (3, 8);

// What the next launch or range has to do besides being recorded. Nearly every one finds none of them set.
/// Tell gputap that the process has work.
const REPORT_FIRST_WORK: u8 = 1;
/// Start the package, for which the interpreter was not ready before.
const START: u8 = 1 << 1;
/// Have the package's `poll` called, if the launch is on the main thread.
const POLL: u8 = 1 << 2;
/// Begin a step, if a forward pass has begun.
const WAIT_FOR_FORWARD: u8 = 1 << 3;
/// Wait for the thread that loads the package, so that a loop off the main thread does not run ahead of the hooks.
const WAIT_FOR_LOADER: u8 = 1 << 4;

/// `at::sequence_number::peek`: how many autograd nodes the calling thread has made.
type AutogradNodes = unsafe extern "C" fn() -> u64;

/// CPython's functions, if the process has them. It takes no lock, which a fork could leave held.
fn api() -> Option<&'static Api> {
    static API: AtomicRef<Api> = AtomicRef::none();
    if API.get().is_none() {
        API.set(Box::leak(Box::new(Api::find()?)));
    }
    API.get()
}

/// Whether the process has a Python in which the package can run.
pub(crate) fn can_be_asked() -> bool {
    api().and_then(Api::version).is_some_and(|version| version >= OLDEST_PYTHON)
}

/// Has the package started in the job's interpreter, if it has one. Called once the session is the process's.
pub(crate) fn start(session: &'static Session) {
    let Some(api) = api() else { return };
    if !can_be_asked() {
        let (major, minor) = api.version().unwrap_or_default();
        let text = format!("Python {major}.{minor} cannot be asked for its steps, so they come from its kernels");
        return crate::emitter::report_loss(session, &text, 0);
    }
    let has_started = interpreter::request_start(api, session, is_main_thread(session));
    session.python.tasks.fetch_or(if has_started { WAIT_FOR_LOADER } else { START }, Release);
}

fn is_main_thread(session: &Session) -> bool {
    // SAFETY: it takes no arguments and cannot fail.
    unsafe { libc::syscall(libc::SYS_gettid) as u32 == session.pid }
}

/// What a session knows of the job's interpreter.
pub(crate) struct Python {
    tasks: AtomicU8,
    /// Whether a thread of ours is loading the package, or running it.
    is_loading: AtomicBool,
    /// Whether the main thread has been asked to wait for such a thread, and has run no Python since.
    is_wait_pending: AtomicBool,
    /// PyTorch's function, once it has been found.
    autograd_nodes: AtomicFn<AutogradNodes>,
    /// What that function returned when the wait for a forward pass began.
    nodes_before_forward: AtomicU64,
    /// Whether the package has found an allocator to read.
    has_allocator: AtomicBool,
    xla: XlaSteps,
}

impl Python {
    pub(crate) fn new() -> Self {
        Self {
            tasks: AtomicU8::new(REPORT_FIRST_WORK),
            is_loading: AtomicBool::new(false),
            is_wait_pending: AtomicBool::new(false),
            autograd_nodes: AtomicFn::none(),
            nodes_before_forward: AtomicU64::new(0),
            has_allocator: AtomicBool::new(false),
            xla: XlaSteps::default(),
        }
    }

    #[inline]
    pub(crate) fn before_work(&self, thread: &Thread) {
        let tasks = self.tasks.load(Acquire);
        if tasks != 0 {
            self.do_tasks(tasks, thread);
        }
    }

    /// Takes a task for the calling thread, unless another has.
    fn take(&self, task: u8) -> bool {
        self.tasks.fetch_and(!task, Relaxed) & task != 0
    }

    #[cold]
    fn do_tasks(&self, tasks: u8, thread: &Thread) {
        let session = thread.session;
        if tasks & REPORT_FIRST_WORK != 0 && self.take(REPORT_FIRST_WORK) {
            session.control().rank().set_worked();
        }
        if tasks & START != 0 && self.take(START) {
            start(session);
        }
        if tasks & WAIT_FOR_LOADER != 0 && api().is_some_and(|api| interpreter::wait_for_loader(api, session)) {
            self.take(WAIT_FOR_LOADER);
        }
        if tasks & WAIT_FOR_FORWARD != 0
            && self.autograd_nodes() != Some(self.nodes_before_forward.load(Relaxed))
            && self.take(WAIT_FOR_FORWARD)
        {
            session.steps.begin_framework_step(session.now());
        }
        if tasks & POLL != 0
            && thread.tid == session.pid
            && api().is_some_and(|api| interpreter::request_poll(api, session))
        {
            self.take(POLL);
        }
    }

    pub(crate) fn has_allocator(&self) -> bool {
        self.has_allocator.load(Relaxed)
    }

    pub(crate) fn poll_after_next_launch(&self) {
        self.tasks.fetch_or(POLL, Relaxed);
    }

    /// Has the package name the modules that are running, while the launching thread is still in them.
    #[cold]
    pub(crate) fn request_module_names(&self, thread: &Thread) {
        if thread.tid == thread.session.pid {
            self.poll_after_next_launch();
        } else if !self.is_loading.load(Relaxed) {
            api().inspect(|api| interpreter::request_names_on_own_thread(api, thread.session));
        }
    }

    /// How many autograd nodes this thread has made. Only a forward pass makes any.
    fn autograd_nodes(&self) -> Option<u64> {
        if self.autograd_nodes.get().is_none() {
            let pytorch = Library::open("libtorch_cpu.so", libc::RTLD_NOLOAD).ok()?;
            // SAFETY: this is the function's type in PyTorch's headers.
            self.autograd_nodes.set(unsafe { pytorch.function(c"_ZN2at15sequence_number4peekEv") });
        }
        // SAFETY: the function only reads a variable of the thread's.
        self.autograd_nodes.get().map(|function| unsafe { function() })
    }

    /// Has a step begin at the first launch of the next forward pass. Returns false if that cannot be told.
    fn wait_for_forward(&self) -> bool {
        let Some(nodes) = self.autograd_nodes() else { return false };
        self.nodes_before_forward.store(nodes, Relaxed);
        self.tasks.fetch_or(WAIT_FOR_FORWARD, Release);
        true
    }

    fn cancel_wait_for_forward(&self) {
        self.take(WAIT_FOR_FORWARD);
    }
}
