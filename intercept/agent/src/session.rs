//! This process's connection to gputap, which is made when the process first has something to record.

use std::io::ErrorKind;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::time::{Duration, Instant};

use gputap_ring::{Attachment, Control, Hello, RankProspect, SETTINGS_VARIABLE, Segment, Settings, THREAD_SLOTS};

use crate::call_sites::CallSites;
use crate::host::Host;
use crate::python::{self, Python};
use crate::rank::RankSources;
use crate::sampling::Sampling;
use crate::steps::Steps;
use crate::sys::{AtomicRef, ForkHandler, sleep_briefly};

/// How long a process waits for its turn, when many connect at once.
const CONNECT_TIMEOUT: Duration = Duration::from_millis(250);

/// One recording by one gputap. Each attach makes a new session. None is ever freed, since callbacks may still use it.
pub(crate) struct Session {
    pub(crate) settings: Settings,
    pub(crate) segment: Segment,
    pub(crate) steps: Steps,
    pub(crate) python: Python,
    pub(crate) call_sites: CallSites,
    pub(crate) host: Host,
    /// `None` where everything is traced.
    pub(crate) sampling: Option<Sampling>,
    pub(crate) rank_sources: RankSources,
    pub(crate) pid: u32,
    /// The serial number of the latest span, which is a range that any thread may end.
    pub(crate) last_span: AtomicU64,
    /// Whether gputap has stepped aside for a profiler of the job's own. That counts as a pause.
    pub(crate) has_stepped_aside: AtomicBool,
    /// How many of the interceptor's threads must flush before `_exit` may end the process.
    pub(crate) exit_delays: AtomicUsize,
    pub(crate) is_exit_waiting: AtomicBool,
    /// Rises for as long as any thread is waiting for room in the ring.
    pub(crate) waits_for_room: AtomicUsize,
    has_activity_writer: AtomicBool,
    taken_slots: [AtomicBool; THREAD_SLOTS],
}

// These are not a `OnceLock`: a forked child must be able to start over, even if another thread was connecting.
static SESSION: AtomicRef<Session> = AtomicRef::none();
static CONNECT_BEGUN: AtomicBool = AtomicBool::new(false);
static CONNECT_ENDED: AtomicBool = AtomicBool::new(false);

/// The session, connecting first if need be. `None` if there is no gputap to record for.
pub(crate) fn get() -> Option<&'static Session> {
    if !CONNECT_ENDED.load(Acquire) && !CONNECT_BEGUN.swap(true, AcqRel) {
        let connect = || Session::connect(Settings::decode(&std::env::var(SETTINGS_VARIABLE).ok()?)?);
        // Other threads wait below, so a panic must not skip the end of this block.
        if let Ok(Some(session)) = std::panic::catch_unwind(connect) {
            SESSION.set(Box::leak(Box::new(session)));
        }
        CONNECT_ENDED.store(true, Release);
        let _ = std::panic::catch_unwind(|| existing().map(python::start));
    }
    while !CONNECT_ENDED.load(Acquire) {
        std::thread::yield_now();
    }
    existing()
}

/// The session, if the process has connected.
#[inline]
pub(crate) fn existing() -> Option<&'static Session> {
    SESSION.get()
}

/// Connects to a gputap that has attached, unless another is still recording.
pub(crate) fn replace(settings: Settings) -> Option<&'static Session> {
    if let Some(previous) = existing() {
        previous.close_if_reader_died();
        if !previous.control().is_closed() {
            gputap_ring::send_error(open_socket(&settings)?, "another gputap is recording it");
            return None;
        }
    }
    SESSION.set(Box::leak(Box::new(Session::connect(settings)?)));
    CONNECT_BEGUN.store(true, Release);
    CONNECT_ENDED.store(true, Release);
    existing().inspect(|session| python::start(session))
}

/// A forked child leaves its parent's ring behind, and connects anew when it has something to record.
extern "C" fn in_forked_child() {
    SESSION.take();
    CONNECT_BEGUN.store(false, Relaxed);
    CONNECT_ENDED.store(false, Relaxed);
}

extern "C" fn at_exit() {
    if let Some(session) = existing() {
        session.control().set_exited();
    }
}

fn install_process_hooks() {
    static FORK_HANDLER: ForkHandler = ForkHandler::new(in_forked_child);
    static IS_INSTALLED: AtomicBool = AtomicBool::new(false);
    if !IS_INSTALLED.swap(true, Relaxed) {
        FORK_HANDLER.register();
        // SAFETY: the handler is in this library, which is never unloaded.
        unsafe { libc::atexit(at_exit) };
        // The job's stderr is not ours to write to. The hook is this library's own, and affects no other Rust code.
        std::panic::set_hook(Box::new(|_| {}));
    }
}

fn open_socket(settings: &Settings) -> Option<OwnedFd> {
    let start = Instant::now();
    loop {
        let may_wait = settings.lossless || start.elapsed() < CONNECT_TIMEOUT;
        match gputap_ring::connect(settings) {
            Err(error) if error.kind() == ErrorKind::WouldBlock && may_wait => sleep_briefly(),
            outcome => return outcome.ok(),
        }
    }
}

impl Session {
    fn connect(settings: Settings) -> Option<Self> {
        install_process_hooks();
        let socket = open_socket(&settings)?;
        let (segment, file) = match Segment::create(settings.buffer_words) {
            Ok(created) => created,
            Err(cause) => {
                gputap_ring::send_error(&socket, &format!("it could not make its ring: {cause}"));
                return None;
            }
        };
        segment.control().resume_count().store((!settings.starts_paused).into(), Relaxed);
        let hello = Hello::of_this_process();
        let rank_sources = RankSources::announce(segment.control(), &hello, python::can_be_asked());
        gputap_ring::send_hello(socket, &hello, file.as_fd()).ok()?;
        Some(Self {
            steps: Steps::new(&settings.step_marker, settings.attached)?,
            python: Python::new(),
            call_sites: CallSites::default(),
            host: Host::default(),
            sampling: Sampling::new(&settings),
            rank_sources,
            settings,
            segment,
            pid: std::process::id(),
            last_span: AtomicU64::new(0),
            has_stepped_aside: AtomicBool::new(false),
            exit_delays: AtomicUsize::new(0),
            is_exit_waiting: AtomicBool::new(false),
            waits_for_room: AtomicUsize::new(0),
            has_activity_writer: AtomicBool::new(false),
            taken_slots: [const { AtomicBool::new(false) }; THREAD_SLOTS],
        })
    }

    #[inline]
    pub(crate) fn control(&self) -> Control<'_> {
        self.segment.control()
    }

    /// The present tick of the clock that stamps ranges and calls.
    #[inline]
    pub(crate) fn now(&self) -> u64 {
        self.settings.ticks.now()
    }

    /// Whether the capture is paused from inside the job. gputap itself judges the pauses that come from outside.
    #[inline]
    pub(crate) fn is_paused(&self) -> bool {
        self.control().resume_count().load(Relaxed) == 0 || self.has_stepped_aside.load(Relaxed)
    }

    /// Whether the work that is launched now lies between two samples.
    #[inline]
    pub(crate) fn is_between_samples(&self) -> bool {
        self.sampling.as_ref().is_some_and(|sampling| !sampling.is_tracing())
    }

    pub(crate) fn end_step_range(&self, step: u32) {
        self.steps.end_range(step);
        self.sampling.iter().for_each(Sampling::step_ends);
        if self.python.has_allocator() && self.allocator_falls_due(step) {
            self.python.poll_after_next_launch();
        }
        // A process has joined the other ranks before it ends a step, if it ever does.
        self.control().rank().set_prospect(RankProspect::Settled);
    }

    /// Sends data that is too large for the ring, and returns whether it went.
    pub(crate) fn send_attachment(&self, attachment: Attachment, bytes: &[u8]) -> bool {
        open_socket(&self.settings)
            .is_some_and(|socket| gputap_ring::send_attachment(socket, attachment, bytes).is_ok())
    }

    /// Closes the segment if gputap has died, which it cannot say itself. This makes system calls.
    pub(crate) fn close_if_reader_died(&self) {
        // A full backlog or a lack of descriptors says nothing about gputap.
        let gone = [ErrorKind::ConnectionRefused, ErrorKind::PermissionDenied];
        if gputap_ring::connect(&self.settings).is_err_and(|error| gone.contains(&error.kind())) {
            self.control().close();
        }
    }

    /// Returns true for the first caller alone, who may then write to the activity buffer.
    pub(crate) fn claim_activity_buffer(&self) -> bool {
        !self.has_activity_writer.swap(true, Relaxed)
    }

    /// Takes the lowest free slot, since the low ones have buffers of their own.
    pub(crate) fn take_slot(&self) -> Option<usize> {
        self.taken_slots.iter().position(|taken| !taken.load(Relaxed) && !taken.swap(true, Acquire))
    }

    pub(crate) fn free_slot(&self, slot: usize) {
        self.taken_slots[slot].store(false, Release);
    }
}
