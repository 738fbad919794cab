//! The live source: one thread that reads the rings of all the job's processes. Whatever can block has a thread of its
//! own: attachments, control requests, the GPUs' readings, the samples of stacks and Arm NN.

mod armnn;
mod attachments;
mod decode;
mod hangs;
mod health;
mod life;
mod pauses;
mod process;
mod ranks;
mod readings;
mod requests;
mod settings;
mod shutdown;
mod socket;
mod stacks;
mod warnings;
mod watchdog;

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use gputap_config::{Capture, Trace};
use gputap_core::correlate::LaunchBudget;
use gputap_core::steps::StepReporters;
use gputap_core::{CodeObjects, DumpSignal, Gauge, Run, Source, SourceOutput};
use gputap_ring::{Attachment, Settings};
use gputap_tables::{Metric, Origin, Table, printable, unix_now_ns};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::process::{Pid, Resource, Rlimit};

use crate::control::Order;
use armnn::ArmNn;
pub use armnn::{ARMNN_ADVICE, check_armnn};
use attachments::Attachments;
use decode::{DecodeState, Decoder};
use hangs::Signs;
use health::Health;
use life::End;
pub(crate) use life::Life;
use pauses::ExternalPauses;
use process::Process;
use ranks::Ranks;
use readings::Readings;
use requests::Requests;
pub use requests::Status;
use shutdown::GRACE;
pub use shutdown::{CaptureTotals, Shutdown};
use socket::{Connection, NewProcess, Socket};
use stacks::Sampler;
use warnings::Warnings;
use watchdog::Limits;

/// Writers never wake the reader, which would cost them a system call, so it polls this often.
const POLL_EVERY: Timespec = Timespec { tv_sec: 0, tv_nsec: 5_000_000 };
/// Each poll is a wake-up with cold caches. While the buffers have room for many times what comes, polls are rarer.
const QUIET_POLL_EVERY: Timespec = Timespec { tv_sec: 0, tv_nsec: 33_000_000 };
const QUIET_BUFFER_WORDS: u64 = 1 << 18;
/// A job that has just filled a buffer quickly may only be waiting for a core, so one empty sweep does not end its burst.
const BURST_POLL_EVERY: Timespec = Timespec { tv_sec: 0, tv_nsec: 500_000 };
const BURST_LASTS: Duration = Duration::from_millis(20);
/// How long a row may wait for its batch to fill.
const FLUSH_EVERY: Duration = Duration::from_millis(400);

/// What the live source shares with the rest of the pipeline, beside rows.
pub struct PipelineLinks {
    /// Where the job's code objects go.
    pub code_objects: CodeObjects,
    /// Where the processes that report their own steps are named.
    pub step_reporters: StepReporters,
    /// Is raised by a hang, and by `gputap dump`.
    pub dumps: DumpSignal,
    /// The bytes in the fullest queue before a sink, for gputap's own metrics.
    pub queue_bytes: Gauge,
    /// The bytes in the spools, for gputap's own metrics.
    pub spool_bytes: Gauge,
    /// Answers `gputap top`.
    pub status: Status,
}

/// Links to nothing, for a source that only checks whether it can listen.
impl Default for PipelineLinks {
    fn default() -> Self {
        Self {
            code_objects: CodeObjects::default(),
            step_reporters: StepReporters::default(),
            dumps: DumpSignal::default(),
            queue_bytes: Gauge::default(),
            spool_bytes: Gauge::default(),
            status: Box::new(|_| String::new()),
        }
    }
}

/// The source of a job that is running.
pub struct Live {
    /// When a sweep last found a buffer filling quickly.
    last_burst: Option<Instant>,
    settings: Settings,
    keeps_calls: bool,
    limits: Limits,
    /// When a rank was last seen to work on the CPU with nothing on its GPU.
    a_rank_was_busy: Option<Instant>,
    own: Origin,
    socket: Socket,
    requests: Requests,
    attachments: Attachments,
    readings: Option<Readings>,
    sampler: Sampler,
    began_ns: i64,
    armnn: Option<ArmNn>,
    health: Health,
    dumps: DumpSignal,
    processes: Vec<Process>,
    ranks: Ranks,
    state: DecodeState,
    launch_budget: LaunchBudget,
    warnings: Warnings,
    shutdown: Arc<Shutdown>,
    totals: CaptureTotals,
}

/// What a poll found.
struct Ready {
    has_connections: bool,
    exited: Vec<Pid>,
}

impl Live {
    /// Starts to listen for the job's processes. `attached` is the user of a process that is to be attached to.
    pub fn listen(capture: &Capture, run: &Run, attached: Option<u32>, links: PipelineLinks) -> Result<Self> {
        let settings = settings::of(capture, run, attached.is_some());
        let pauses = ExternalPauses::new(capture.collection_period.clone(), unix_now_ns());
        let shutdown = Arc::<Shutdown>::default();
        Ok(Self {
            last_burst: None,
            keeps_calls: capture.trace.contains(&Trace::Launch) || settings.api,
            a_rank_was_busy: None,
            limits: Limits {
                hang_after: capture.hang_after.0.max(capture.lag()),
                lag: capture.lag(),
                idle_is_hang: capture.idle_is_hang,
            },
            own: run.origin().clone(),
            armnn: capture
                .armnn
                .then(|| ArmNn::start(capture, &settings, run.origin(), shutdown.clone()))
                .transpose()?,
            socket: Socket::bind(&settings.socket, attached)
                .context("cannot make a socket for the job to connect to")?,
            requests: Requests::listen(run, links.status, links.dumps.clone())?,
            attachments: Attachments::start(capture, run.origin(), links.code_objects)?,
            readings: capture.device_readings.then(|| Readings::start(capture.read_every.0)).transpose()?,
            sampler: Sampler::default(),
            began_ns: unix_now_ns(),
            health: Health::new(capture.health_every.0, links.queue_bytes, links.spool_bytes),
            dumps: links.dumps,
            processes: Vec::new(),
            ranks: Ranks::default(),
            state: DecodeState::new(settings.ticks, pauses, links.step_reporters),
            launch_budget: LaunchBudget::default(),
            warnings: Warnings::default(),
            settings,
            shutdown,
            totals: CaptureTotals::default(),
        })
    }

    /// The handle that ends the source.
    pub fn shutdown_handle(&self) -> Arc<Shutdown> {
        self.shutdown.clone()
    }

    pub(crate) fn settings(&self) -> &Settings {
        &self.settings
    }

    pub(crate) fn set_command(&mut self, pid: Option<u32>) {
        self.shutdown.command_pid.get_or_init(|| pid.unwrap_or(0));
    }

    fn poll(&self, timeout: Timespec) -> Ready {
        let pidfds = self.processes.iter().filter_map(|process| process.life.pidfd.as_ref());
        let mut watched = vec![PollFd::from_borrowed_fd(self.socket.as_fd(), PollFlags::IN)];
        watched.extend(pidfds.map(|pidfd| PollFd::new(pidfd, PollFlags::IN)));
        // A signal only cuts the wait short.
        let _ = rustix::event::poll(&mut watched, Some(&timeout));
        let mut is_ready = watched.iter().map(|watched| !watched.revents().is_empty());
        let has_connections = is_ready.next() == Some(true);
        let has_exited = |process: &&Process| {
            if process.life.pidfd.is_some() { is_ready.next() == Some(true) } else { process.life.is_over() }
        };
        Ready {
            has_connections,
            exited: self.processes.iter().filter(has_exited).map(|process| process.life.pid).collect(),
        }
    }

    /// Takes new connections, and ends the processes that have exited. A process's last attachments come before its end.
    fn update_processes(&mut self, ready: &Ready, output: &mut SourceOutput) {
        let room = if ready.has_connections { self.attachments.room() } else { 0 };
        let connections = self.socket.accept(room, &self.settings);
        let has_backlog = ready.has_connections && connections.len() >= room;
        for connection in connections {
            match connection {
                Connection::Process(new) => self.add_process(new, output),
                Connection::Attachment(_, Attachment::Stream { .. }, _) if self.requests.is_paused() => {
                    output.filtered(Table::ThreadTraces);
                }
                Connection::Attachment(pid, attachment, file) => self.attachments.add(pid, attachment, file),
                Connection::Refused(cause) => {
                    self.warnings.once(format!("a process is not recorded: {cause}").into());
                    output.lost_process(&self.own, printable(&cause.to_string(), 200).into());
                    self.shutdown.answered.get_or_init(|| false);
                }
            }
        }
        if has_backlog && room == 0 {
            // The socket stays ready, so the next poll would not wait.
            std::thread::sleep(Duration::from_millis(1));
        }
        let mut index = 0;
        while let Some(process) = self.processes.get(index).filter(|_| !has_backlog) {
            let end =
                ready.exited.contains(&process.life.pid).then(|| self.shutdown.end_of(process.life.pid)).flatten();
            match end.filter(|_| process.life.is_over()) {
                Some(end) => self.finish_process(index, end, output),
                None => index += 1,
            }
        }
    }

    fn add_process(&mut self, NewProcess { pid, hello, segment }: NewProcess, output: &mut SourceOutput) {
        if let Some(index) = self.processes.iter().position(|process| process.life.pid == pid) {
            self.finish_process(index, End::Exec, output);
        }
        if hello.rank.is_none() {
            // A process that has only just ended leaves its rank to this one, unless it was its parent.
            let is_parent = |process: &Process| process.life.pid.as_raw_pid() as u32 == hello.parent;
            for process in self.processes.iter().filter(|process| process.life.is_over() && !is_parent(process)) {
                self.ranks.ended(process.decoder.serial);
            }
        }
        self.totals.processes += 1;
        self.ranks.connected(self.totals.processes, hello.rank);
        let life = Life::new(pid, hello);
        let origin = life.origin(&self.own);
        let decoder =
            Decoder::new(origin, self.totals.processes, &self.settings, self.keeps_calls, &self.launch_budget);
        let mut process = Process::new(life, segment, decoder);
        // Until a process has ended, all that has run since the command began is start-up, such as a launcher.
        let is_of_first_start = self.totals.processes == self.processes.len() as u64 + 1;
        let born_ns = process.life.born_ns().unwrap_or(i64::MAX).min(process.life.connected_ns()).max(self.began_ns);
        process.began_ns = (!self.settings.attached).then_some(if is_of_first_start { self.began_ns } else { born_ns });
        if self.settings.att {
            // Thread traces do not wait in the ring.
            process.settle_rank(&mut self.ranks, output);
        }
        self.attachments.process_began(pid, process.origin());
        process.segment.control().request_release(self.requests.is_released());
        if self.requests.is_resumed() {
            process.resume();
        }
        if self.requests.is_paused() {
            process.mark_pause(true, output);
        }
        self.processes.push(process);
        self.shutdown.answered.get_or_init(|| true);
    }

    fn finish_process(&mut self, index: usize, end: End, output: &mut SourceOutput) {
        let mut process = self.processes.remove(index);
        process.settle_rank(&mut self.ranks, output);
        self.ranks.ended(process.decoder.serial);
        self.attachments.process_ended(process.life.pid);
        let counts = process.finish(end, &self.settings, &mut self.state, &mut self.warnings, output);
        self.totals.unjoined += counts.unjoined as u64;
        self.totals.paused += counts.paused_kernels;
    }

    /// Asks the interceptor to leave the processes that it was attached to, and ends each once it has.
    fn detach(&mut self, output: &mut SourceOutput) {
        self.processes.iter().for_each(|process| process.segment.control().request_detach());
        while let Some(index) = self.processes.iter().position(|process| process.segment.control().has_exited()) {
            let end = if self.processes[index].life.is_over() { End::Died(None) } else { End::Running };
            self.finish_process(index, end, output);
        }
    }

    /// Follows requests and the collection periods. It runs only between sweeps, so that no record from after a request
    /// is judged without it.
    fn update_pause(&mut self, output: &mut SourceOutput) {
        let request = self.requests.next();
        let is_resume = request == Some(Order::Resume);
        if request.is_some() {
            self.state.external_pauses.requests.set(!is_resume, unix_now_ns());
            self.processes.iter().for_each(|it| it.segment.control().request_release(self.requests.is_released()));
        }
        if is_resume {
            self.processes.iter_mut().for_each(Process::resume);
            self.armnn.iter_mut().for_each(|armnn| armnn.own_pauses.set(false, unix_now_ns()));
        }
        let is_paused = self.state.external_pauses.paused_at(unix_now_ns());
        if self.requests.set_paused(is_paused) || (is_resume && !is_paused) {
            self.processes.iter_mut().for_each(|process| process.mark_pause(is_paused, output));
        }
        if !self.processes.iter().any(|process| process.segment.control().is_release_pending()) {
            self.requests.confirm();
        }
    }

    /// Reads every process's ring, and returns how full the fullest buffer was, in words.
    fn sweep(&mut self, output: &mut SourceOutput) -> u64 {
        let mut fullest = 0;
        let busy_ranks = self.processes.iter_mut().map(|process| process.is_busy_on_the_host(self.limits));
        if busy_ranks.filter(|&is_busy| is_busy).count() > 0 {
            self.a_rank_was_busy = Some(Instant::now());
        }
        // The ranks that wait go on only a while after the busy one does.
        let a_rank_is_busy = self.a_rank_was_busy.is_some_and(|when| when.elapsed() < self.limits.hang_after);
        for process in &mut self.processes {
            process.follow_python_threads(&mut self.sampler, &mut self.warnings);
            if process.rank_wait.as_mut().is_some_and(|wait| !wait.is_over(&process.segment)) {
                continue;
            }
            process.settle_rank(&mut self.ranks, output);
            let has_flushed = process.segment.control().has_flushed();
            let signs = Signs { limits: self.limits, has_flushed, a_rank_is_busy };
            fullest = fullest.max(process.read(false, &mut self.state, &mut self.warnings, output));
            let is_watched = self.settings.kernels && !process.segment.control().is_closed();
            if is_watched && process.watch(signs, &mut self.state, output) {
                self.dumps.request();
            }
        }
        self.health.swept(fullest as f64 / self.settings.buffer_words as f64, self.state.oldest_ns.take());
        if let Some(first) = self.processes.iter().find(|process| process.rank_wait.is_none()) {
            self.health.report(first.origin(), output);
        }
        self.limit_names();
        fullest
    }

    /// Runs only between whole sweeps, so that every record from before the last name epoch has been read.
    fn limit_names(&mut self) {
        let names = &mut self.state.names;
        if names.is_full() {
            for segment in self.processes.iter().map(|process| &process.segment) {
                // A process that is killed cannot send the names of its open ranges again.
                for range in segment.range_stacks().flat_map(|stack| stack.open_ranges()) {
                    names.get(range.name);
                    names.get(range.domain);
                }
                segment.control().start_name_epoch();
            }
            names.start_epoch();
        }
    }

    /// A GPU's readings go to the first process that uses it.
    fn take_readings(&mut self, output: &mut SourceOutput) {
        let Some(readings) = &self.readings else { return };
        for process in &mut self.processes {
            process.decoder.gpus.fresh.drain(..).for_each(|gpu| readings.watch(gpu));
        }
        for round in readings.rounds.try_iter() {
            for reading in round.map_err(|cause| self.warnings.once(cause.into())).into_iter().flatten() {
                let number = |process: &Process| process.decoder.gpus.number_of(reading.uuid.as_ref()?);
                if reading.name == "gpu_utilization_ratio" {
                    let users = self.processes.iter_mut().filter(|process| number(process).is_some());
                    users.for_each(|process| process.decoder.gpu_is_idle = reading.value == 0.0);
                }
                if let Some(process) = self.processes.iter().find(|process| number(process).is_some()) {
                    output.push(process.origin(), &Metric { device: number(process), ..reading.clone() });
                }
            }
        }
    }

    /// How long to wait before the next sweep, given how full the last one found the buffers.
    fn next_timeout(&mut self, fullest: u64) -> Timespec {
        match self.settings.buffer_words as u64 {
            size if fullest >= size / 16 => {
                self.last_burst = Some(Instant::now());
                Timespec::default()
            }
            _ if self.last_burst.is_some_and(|time| time.elapsed() < BURST_LASTS) => BURST_POLL_EVERY,
            size @ QUIET_BUFFER_WORDS.. if fullest < size / 24 && self.armnn.is_none() => QUIET_POLL_EVERY,
            _ => POLL_EVERY,
        }
    }

    /// Processes that outlive the command are read for a little longer, but a stream of them cannot keep gputap waiting.
    fn is_done(&self, since_end: Duration, ready: &Ready) -> bool {
        let is_quiet = !ready.has_connections && (self.processes.is_empty() || since_end > GRACE);
        self.armnn.as_ref().is_none_or(ArmNn::has_ended) && (is_quiet || since_end > 2 * GRACE)
    }
}

impl Source for Live {
    fn run(mut self: Box<Self>, output: &mut SourceOutput) -> Result<()> {
        // Each process takes a descriptor, as far as they reach. The job has started, and does not inherit this.
        let limit = rustix::process::getrlimit(Resource::Nofile).maximum;
        let _ = rustix::process::setrlimit(Resource::Nofile, Rlimit { current: limit, maximum: limit });

        let mut timeout = POLL_EVERY;
        let mut flushed = Instant::now();
        let mut ended = None;
        loop {
            // Noted first, so that whoever connected before the command ended is still taken below.
            ended = ended.or_else(|| self.shutdown.is_requested().then(Instant::now));
            let ready = self.poll(timeout);
            self.update_processes(&ready, output);
            if self.settings.attached && ended.is_some() {
                self.detach(output);
            }
            self.update_pause(output);
            if ended.is_some_and(|when| self.is_done(when.elapsed(), &ready)) {
                break;
            }
            let fullest = self.sweep(output);
            // A process that has just connected may begin with a burst.
            if ready.has_connections {
                self.last_burst = Some(Instant::now());
            }
            timeout = if ended.is_some() { BURST_POLL_EVERY } else { self.next_timeout(fullest) };
            self.take_readings(output);
            self.attachments.take_rows(&mut self.warnings, output);
            if let Some(armnn) = &self.armnn {
                self.totals.paused += armnn.take(&self.state.external_pauses, &mut self.warnings, output);
            }
            if flushed.elapsed() > FLUSH_EVERY {
                output.flush();
                flushed = Instant::now();
            }
        }
        while !self.processes.is_empty() {
            self.finish_process(0, End::Running, output);
        }
        let Self { attachments, armnn, state, mut warnings, shutdown, mut totals, .. } = *self;
        attachments.finish(&mut warnings, output);
        let served = armnn.map_or(Ok(0), |armnn| {
            totals.paused += armnn.take(&state.external_pauses, &mut warnings, output);
            armnn.finish()
        });
        totals.processes += served.as_ref().unwrap_or(&0);
        totals.own_profilers = state.own_profilers;
        shutdown.totals.get_or_init(|| totals);
        served.map(drop)
    }
}
