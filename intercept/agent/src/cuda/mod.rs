//! NVIDIA GPUs, through CUPTI: its start, the timer that flushes it, and its end.

pub(crate) mod abi;
mod activity;
mod buffers;
mod calls;
mod library;

use std::ffi::{c_char, c_void};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use crate::name::Name;
use crate::outlet::Outlet;
use crate::session::{self, Session};
use abi::*;
use activity::Delivery;
pub(crate) use calls::OpenCalls;
use library::Cupti;

/// More than any release has functions in the driver's API.
const CALLBACK_IDS: u32 = 4096;
/// PyTorch launches from the main thread and from that of the backward pass.
const LAUNCHING_THREADS: usize = 2;
/// How often the timer looks whether buffers fill so fast that it should flush early.
const GLANCE: Duration = Duration::from_millis(50);

struct Tracer {
    cupti: Cupti,
    session: &'static Session,
    subscriber: usize,
    delivery: Mutex<Delivery>,
    /// Held around each flush. False once CUPTI must not be called again.
    running: Mutex<bool>,
}

static TRACER: OnceLock<Tracer> = OnceLock::new();
static INHERITED: AtomicBool = AtomicBool::new(false);
/// Whether the last flush has been made. Later exit handlers can still launch work, which then never arrives.
static EXITED: AtomicBool = AtomicBool::new(false);

fn tracer() -> Option<&'static Tracer> {
    TRACER.get().filter(|_| !INHERITED.load(Relaxed))
}

/// In a forked child: what CUPTI holds is the parent's to report, and the locks may be held for good.
pub(crate) fn forget() {
    INHERITED.store(TRACER.get().is_some(), Relaxed);
    buffers::set_delivery_waits(false);
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Called by the driver as CUDA starts. It always reports success: the job must run either way.
#[unsafe(no_mangle)]
extern "C" fn InitializeInjection() -> i32 {
    static CALLED: AtomicBool = AtomicBool::new(false);
    crate::guard(|| {
        if let Some(session) = session::get().filter(|session| session.settings.gpu && !CALLED.swap(true, Relaxed))
            && let Err(cause) = start(session)
        {
            Outlet::new(session, None, 0).notice(&format!("GPU work is not recorded: {cause}"));
        }
    });
    1
}

fn start(session: &'static Session) -> Result<(), String> {
    let cupti = Cupti::load()?;
    let mut subscriber = 0;
    // SAFETY: the callback is never unloaded.
    match unsafe { (cupti.subscribe)(&mut subscriber, calls::on_call, std::ptr::null_mut()) } {
        // Going on would take the other tool's buffers from it.
        ALREADY_SUBSCRIBED => return Err("another profiler in the job holds CUPTI, which serves one at a time".into()),
        result => cupti.check("to subscribe", result)?,
    }
    let (delivery, running) = (Mutex::new(Delivery::new(session)), Mutex::new(true));
    let tracer = TRACER.get_or_init(|| Tracer { cupti, session, subscriber, delivery, running });
    let started = tracer.enable_activities().and_then(|()| tracer.enable_callbacks()).and_then(|()| {
        spawn_without_signals(|| tracer.flush_on_a_timer())
            .map_err(|error| format!("its thread did not start: {error}"))
    });
    started.inspect_err(|_| tracer.disable())?;
    // SAFETY: the handler is never unloaded. It runs before those that the driver has registered so far.
    unsafe { libc::atexit(at_exit) };
    Ok(())
}

impl Tracer {
    fn activities(&self) -> impl Iterator<Item = u32> {
        let settings = &self.session.settings;
        let copies = [MEMCPY, PEER_MEMCPY, MEMSET].map(|kind| (kind, settings.copies));
        let others = [(DEVICE, true), (KERNEL, settings.kernels), (MEMORY, settings.allocations)];
        others.into_iter().chain(copies).filter_map(|(kind, wanted)| wanted.then_some(kind))
    }

    fn enable_activities(&self) -> Result<(), String> {
        let cupti = &self.cupti;
        let (mut yes, mut size) = (1_u8, 1);
        // SAFETY: the attribute is one byte, and the callbacks are never unloaded.
        unsafe {
            // Should this fail, CUPTI only zeroes the buffers a second time.
            (cupti.set_attribute)(BUFFERS_ARE_ZEROED, &mut size, (&raw mut yes).cast());
            cupti.check("to take buffers", (cupti.register_callbacks)(buffer_requested, buffer_completed))?;
            self.activities().try_for_each(|kind| cupti.check("to start tracing", (cupti.enable)(kind)))
        }
    }

    /// Every launch passes through the driver, so by default the runtime's callbacks are not paid for.
    fn enable_callbacks(&self) -> Result<(), String> {
        let (cupti, doing) = (&self.cupti, "to follow API calls");
        // SAFETY: the subscriber is ours, and a callback's name is a static string.
        unsafe {
            if self.session.settings.api {
                let enable = |domain| cupti.check(doing, (cupti.enable_domain)(1, self.subscriber, domain));
                return enable(DRIVER_API).and_then(|()| enable(RUNTIME_API));
            }
            for id in 1..CALLBACK_IDS {
                let mut name = std::ptr::null();
                if (cupti.callback_name)(DRIVER_API, id, &mut name) == SUCCESS
                    && calls::Role::of(Name::from_c(name).bytes) != calls::Role::Other
                {
                    cupti.check(doing, (cupti.enable_callback)(1, self.subscriber, DRIVER_API, id))?;
                }
            }
        }
        Ok(())
    }

    fn disable(&self) {
        // SAFETY: the subscriber is ours.
        unsafe {
            (self.cupti.enable_domain)(0, self.subscriber, DRIVER_API);
            (self.cupti.enable_domain)(0, self.subscriber, RUNTIME_API);
            self.activities().for_each(|kind| _ = (self.cupti.disable)(kind));
        }
    }

    /// CUPTI's own flush period does not bound how late a record comes.
    fn flush_on_a_timer(&self) {
        // The first touch of a page is dear, and dearer in a virtual machine. The job's threads should not pay for it.
        buffers::prepare();
        self.session.segment.populate(LAUNCHING_THREADS);
        let period = Duration::from_millis(self.session.settings.flush_ms);
        loop {
            let (start, lent) = (Instant::now(), buffers::lent());
            while start.elapsed() < period && buffers::lent() - lent < buffers::FLUSH_AFTER {
                std::thread::sleep(period.min(GLANCE));
            }
            self.session.check_reader();
            let mut running = lock(&self.running);
            if !*running {
                return;
            }
            // SAFETY: this is neither a signal handler nor a callback of CUPTI's, and the process is not exiting.
            unsafe {
                (self.cupti.flush)(0);
                if self.session.segment.is_closed() {
                    *running = false;
                    self.disable();
                } else if buffers::over_limit() {
                    (self.cupti.flush)(FLUSH_FORCED);
                }
            }
        }
    }
}

extern "C" fn at_exit() {
    crate::guard(|| {
        let Some(tracer) = tracer() else { return };
        if std::mem::take(&mut *lock(&tracer.running)) {
            // SAFETY: CUPTI's documentation asks for this call here.
            unsafe { (tracer.cupti.flush)(FLUSH_FORCED) };
            EXITED.store(true, Relaxed);
        }
    });
}

unsafe extern "C" fn buffer_requested(buffer: *mut *mut u8, size: *mut usize, max_records: *mut usize) {
    // SAFETY: CUPTI passes three places to write to.
    crate::guard(|| unsafe { (*buffer, *size, *max_records) = (buffers::lend(), buffers::BYTES, 0) });
}

unsafe extern "C" fn buffer_completed(_: *mut c_void, _: u32, buffer: *mut u8, size: usize, valid: usize) {
    crate::guard(|| {
        let Some(tracer) = tracer().filter(|_| !buffer.is_null()) else { return };
        // SAFETY: CUPTI's contract. A buffer of another size is not one of ours, and is left alone.
        unsafe {
            lock(&tracer.delivery).deliver(&tracer.cupti, buffer, valid);
            if size == buffers::BYTES {
                buffers::take_back(buffer, valid);
            }
        }
    });
}

/// The job's signals must go to its own threads, as they would without us.
fn spawn_without_signals(body: impl FnOnce() + Send + 'static) -> std::io::Result<()> {
    // SAFETY: the sets are plain data, and the calling thread gets its mask back.
    unsafe {
        let (mut all, mut before) = (std::mem::zeroed(), std::mem::zeroed());
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
        let spawned = std::thread::Builder::new().name("gputap-flush".into()).spawn(|| crate::guard(body));
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, std::ptr::null_mut());
        spawned.map(drop)
    }
}

/// For `gputap doctor`: reports each of the driver and CUPTI as this library would find it in a job, without
/// starting either. `report` gets what was looked for, whether it was found, and a line about it.
#[unsafe(no_mangle)]
extern "C" fn gputap_probe(
    context: *mut c_void,
    report: extern "C" fn(*mut c_void, *const c_char, bool, *const c_char),
) {
    crate::guard(|| {
        let driver = library::driver_major().map(|major| format!("serves CUDA {major}"));
        let driver = driver.ok_or_else(|| "libcuda.so.1 does not load. Install NVIDIA's driver".to_owned());
        let cupti = Cupti::load().map(|cupti| cupti.path.display().to_string());
        for (subject, outcome) in [(c"NVIDIA driver", driver), (c"CUPTI", cupti)] {
            let (Ok(text) | Err(text)) = &outcome;
            let text = std::ffi::CString::new(text.as_str()).unwrap_or_default();
            report(context, subject.as_ptr(), outcome.is_ok(), text.as_ptr());
        }
    });
}
