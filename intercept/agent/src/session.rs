//! This process's connection to gputap, made when it first has something to say.

use std::io::ErrorKind;
use std::os::fd::AsFd;
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64};
use std::time::{Duration, Instant};

use gputap_ring::{Hello, SEATS, SETTINGS_VARIABLE, Segment, Settings};

use crate::ranges::Steps;

/// How long a process waits for its turn, when many connect at once.
const PATIENCE: Duration = Duration::from_millis(250);

pub(crate) struct Session {
    pub(crate) settings: Settings,
    pub(crate) segment: Segment,
    pub(crate) steps: Steps,
    pub(crate) pid: u32,
    /// The id of the last range that any thread may end.
    pub(crate) last_span: AtomicU64,
    taken: [AtomicBool; SEATS],
}

/// Null until the process has connected, and again in a forked child. A session is never freed.
static SESSION: AtomicPtr<Session> = AtomicPtr::new(null_mut());
static TRIED: AtomicBool = AtomicBool::new(false);
static SETTLED: AtomicBool = AtomicBool::new(false);

/// The session, connecting first if need be. `None` if there is no gputap to record for.
pub(crate) fn get() -> Option<&'static Session> {
    // Not a `OnceLock`: a forked child must be able to start over, even if it was forked while a thread was in here.
    if !SETTLED.load(Acquire) && !TRIED.swap(true, AcqRel) {
        if let Some(session) = crate::guard(Session::connect) {
            SESSION.store(Box::into_raw(Box::new(session)), Release);
        }
        SETTLED.store(true, Release);
    }
    while !SETTLED.load(Acquire) {
        std::thread::yield_now();
    }
    existing()
}

/// The session, if the process has connected.
pub(crate) fn existing() -> Option<&'static Session> {
    // SAFETY: the pointer is null or a leaked box.
    unsafe { SESSION.load(Acquire).as_ref() }
}

/// Stops all recording in this process.
pub(crate) fn abandon() {
    if let Some(session) = existing() {
        session.segment.close();
    }
}

/// Leaves the parent's ring, seats, open ranges and sent names behind.
extern "C" fn in_forked_child() {
    SESSION.store(null_mut(), Relaxed);
    TRIED.store(false, Relaxed);
    SETTLED.store(false, Relaxed);
    crate::thread::forget();
    crate::cuda::forget();
}

extern "C" fn at_exit() {
    if let Some(session) = existing() {
        session.segment.set_exited();
    }
}

impl Session {
    fn connect() -> Option<Self> {
        static HOOKED: AtomicBool = AtomicBool::new(false);
        if !HOOKED.swap(true, Relaxed) {
            // SAFETY: the handlers are in this library, which is never unloaded. A forked child inherits them.
            unsafe {
                libc::pthread_atfork(None, None, Some(in_forked_child));
                libc::atexit(at_exit);
            }
            // The hook is this library's own, and the job's stderr is not ours to write to.
            std::panic::set_hook(Box::new(|_| {}));
        }
        let settings = Settings::decode(&std::env::var(SETTINGS_VARIABLE).ok()?)?;
        let start = Instant::now();
        let socket = loop {
            match gputap_ring::connect(&settings) {
                Err(error)
                    if error.kind() == ErrorKind::WouldBlock && (settings.lossless || start.elapsed() < PATIENCE) =>
                {
                    crate::outlet::nap();
                }
                outcome => break outcome.ok()?,
            }
        };
        let (segment, file) =
            Segment::create(settings.lane_words).map_err(|cause| gputap_ring::excuse(&socket, &cause)).ok()?;
        segment.resumes().store((!settings.starts_paused).into(), Relaxed);
        gputap_ring::send(socket, &Hello::of_this_process(), file.as_fd()).ok()?;
        let steps = Steps::new(&settings.step_marker)?;
        let taken = [const { AtomicBool::new(false) }; SEATS];
        Some(Self { settings, segment, steps, pid: std::process::id(), last_span: AtomicU64::new(0), taken })
    }

    /// Closes the segment if gputap has died, which it cannot say itself. This makes system calls.
    pub(crate) fn check_reader(&self) {
        // A full backlog or a lack of descriptors says nothing about gputap.
        let gone = [ErrorKind::ConnectionRefused, ErrorKind::PermissionDenied];
        if gputap_ring::connect(&self.settings).is_err_and(|error| gone.contains(&error.kind())) {
            self.segment.close();
        }
    }

    /// The lowest free seat, since those have the lanes.
    pub(crate) fn take_seat(&self) -> Option<usize> {
        self.taken.iter().position(|taken| !taken.load(Relaxed) && !taken.swap(true, Acquire))
    }

    pub(crate) fn leave_seat(&self, seat: usize) {
        self.taken[seat].store(false, Release);
    }
}
