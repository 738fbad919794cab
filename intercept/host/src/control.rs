//! How `gputap pause` and `top` reach a running capture: one line each way, over an abstract socket, for the same user
//! or root.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use gputap_core::Run;

const PREFIX: &str = "gputap-control/";
/// A client writes as soon as it has connected, and no other is served meanwhile.
const REQUEST_TIMEOUT: Duration = Duration::from_millis(200);
const REPLY_TIMEOUT: Duration = Duration::from_secs(10);
const STATUS_TIMEOUT: Duration = Duration::from_secs(2);
const STATUS_BYTES: u64 = 1 << 20;
const DONE: &str = "done";

/// What a running capture can be told.
#[derive(Clone, Copy, PartialEq)]
pub enum Order {
    /// Leave out what is launched from now on.
    Pause,
    /// Pause, and leave CUPTI to another profiler.
    Release,
    /// Record again.
    Resume,
    /// Write out the flight recorder, and close the open files.
    Dump,
    /// Answer with the line that `gputap top` shows.
    Status,
}

impl Order {
    fn word(self) -> &'static str {
        match self {
            Self::Pause => "pause",
            Self::Release => "release",
            Self::Resume => "resume",
            Self::Dump => "dump",
            Self::Status => "status",
        }
    }
}

/// The job's id is in the socket's name, so that captures can be told apart without connecting to any of them.
fn job_key(job: &str) -> String {
    use std::hash::BuildHasher;
    format!("{:016x}", foldhash::quality::FixedState::default().hash_one(job))
}

fn read_line(stream: &UnixStream, timeout: Duration, bytes: u64) -> io::Result<String> {
    let mut line = String::new();
    stream.set_read_timeout(Some(timeout))?;
    BufReader::new(stream.take(bytes)).read_line(&mut line)?;
    Ok(line.trim_end().to_owned())
}

/// The socket on which a running capture listens.
pub(crate) struct Server(pub(crate) UnixListener);

impl Server {
    pub(crate) fn bind(run: &Run) -> io::Result<Self> {
        let (uid, pid) = (rustix::process::geteuid().as_raw(), std::process::id());
        let name = format!("{PREFIX}{uid}/{pid}/{}/{}", job_key(run.job()), run.id());
        let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(name)?)?;
        listener.set_nonblocking(true)?;
        Ok(Self(listener))
    }

    /// Takes one client's order.
    pub(crate) fn accept(&self) -> io::Result<(Order, Client)> {
        let (mut stream, _) = self.0.accept()?;
        let uid = rustix::net::sockopt::socket_peercred(&stream)?.uid;
        if uid != rustix::process::geteuid() && !uid.is_root() {
            return Err(ErrorKind::PermissionDenied.into());
        }
        let word = read_line(&stream, REQUEST_TIMEOUT, 100)?;
        let orders = [Order::Pause, Order::Release, Order::Resume, Order::Dump, Order::Status];
        match orders.into_iter().find(|order| order.word() == word) {
            Some(order) => Ok((order, Client(stream))),
            None => writeln!(stream, "it does not know this order").and(Err(ErrorKind::InvalidInput.into())),
        }
    }
}

/// A connected `gputap pause` or `top` that waits for its answer.
pub(crate) struct Client(UnixStream);

impl Client {
    pub(crate) fn confirm(self) {
        self.answer(DONE);
    }

    /// Never blocks, since the client may have stopped reading.
    pub(crate) fn answer(mut self, line: &str) {
        let _ = self.0.set_nonblocking(true).and_then(|()| writeln!(self.0, "{line}"));
    }
}

/// A running capture.
pub struct Capture {
    /// The pid of its gputap.
    pub pid: u32,
    /// The id of its run.
    pub run: String,
    job_key: String,
    socket: String,
}

impl Capture {
    /// This user's captures in this network namespace.
    pub fn all() -> Result<Vec<Self>> {
        let sockets = std::fs::read("/proc/net/unix").context("cannot list the sockets in /proc/net/unix")?;
        let prefix = format!("{PREFIX}{}/", rustix::process::geteuid().as_raw());
        let capture = |line: &str| {
            let socket = line.split_once(" @")?.1;
            let [pid, job_key, run] = socket.strip_prefix(&prefix)?.split('/').collect::<Vec<_>>()[..] else {
                return None;
            };
            Some(Self { pid: pid.parse().ok()?, run: run.into(), job_key: job_key.into(), socket: socket.into() })
        };
        let mut all: Vec<_> = String::from_utf8_lossy(&sockets).lines().filter_map(capture).collect();
        all.sort_by(|a, b| a.socket.cmp(&b.socket));
        all.dedup_by(|a, b| a.socket == b.socket);
        Ok(all)
    }

    /// Whether it records this job.
    pub fn is_of(&self, job: &str) -> bool {
        self.job_key == job_key(job)
    }

    /// Whether both record the same job.
    pub fn shares_job_with(&self, other: &Self) -> bool {
        self.job_key == other.job_key
    }

    /// On a crowded host, the capture may have given up on the connection before the order is written.
    fn send(&self, order: Order) -> Result<UnixStream> {
        let start = Instant::now();
        loop {
            let mut stream = UnixStream::connect_addr(&SocketAddr::from_abstract_name(&self.socket)?)?;
            let owner = rustix::net::sockopt::socket_peercred(&stream)?.uid;
            ensure!(owner == rustix::process::geteuid(), "its socket is another user's");
            match stream.write_all(format!("{}\n", order.word()).as_bytes()) {
                Err(error) if error.kind() == ErrorKind::BrokenPipe && start.elapsed() < REPLY_TIMEOUT => {}
                written => return Ok(written.map(|()| stream)?),
            }
        }
    }

    /// Its answer to [`Order::Status`].
    pub fn status(&self) -> Result<String> {
        Ok(read_line(&self.send(Order::Status)?, STATUS_TIMEOUT, STATUS_BYTES)?)
    }

    /// Sends an order, and returns once it has taken effect.
    pub fn tell(&self, order: Order) -> Result<()> {
        let reply = read_line(&self.send(order)?, REPLY_TIMEOUT, 100)
            .context("it did not answer; it may be stopped, or waiting for a sink")?;
        ensure!(reply == DONE, "it answered `{}`", reply.escape_debug());
        Ok(())
    }
}
