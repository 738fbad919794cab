//! The socket at which the job's processes hand over their rings.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::time::{Duration, Instant};

use gputap_ring::{Hello, Segment, Settings};
use rustix::process::Pid;

/// A peer sends its greeting right after it connects. One that has not by now never will.
const GREETING_TIMEOUT: Duration = Duration::from_secs(30);
/// Taken at one time, so that a flood of connections cannot keep the rings from being read.
const AT_ONCE: usize = 256;

/// A process that has connected.
pub(super) struct Arrival {
    pub(super) pid: Pid,
    pub(super) hello: Hello,
    pub(super) segment: Segment,
}

pub(super) struct Socket {
    listener: UnixListener,
    silent: Vec<(UnixStream, Instant)>,
}

impl Socket {
    pub(super) fn bind(name: &str) -> io::Result<Self> {
        let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(name)?)?;
        listener.set_nonblocking(true)?;
        Ok(Self { listener, silent: Vec::new() })
    }

    pub(super) fn as_fd(&self) -> BorrowedFd<'_> {
        self.listener.as_fd()
    }

    /// The processes that have greeted since the last call, or why each was refused. `knocked` says that there are
    /// connections to accept.
    pub(super) fn arrivals(&mut self, knocked: bool, settings: &Settings) -> Vec<io::Result<Arrival>> {
        let mut arrivals = Vec::new();
        let accepted = self.listener.incoming().take(if knocked { AT_ONCE } else { 0 }).map_while(Result::ok);
        let peers = std::mem::take(&mut self.silent).into_iter().chain(accepted.map(|stream| (stream, Instant::now())));
        for (stream, since) in peers {
            match admit(&stream, settings) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    if since.elapsed() < GREETING_TIMEOUT && self.silent.len() < AT_ONCE {
                        self.silent.push((stream, since));
                    }
                }
                outcome => arrivals.extend(outcome.transpose()),
            }
        }
        arrivals
    }
}

fn admit(stream: &UnixStream, settings: &Settings) -> io::Result<Option<Arrival>> {
    let peer = rustix::net::sockopt::socket_peercred(stream)?;
    if peer.uid.as_raw() != settings.uid && !peer.uid.is_root() {
        return Err(io::Error::other(format!("it runs as another user ({})", peer.uid.as_raw())));
    }
    let Some((hello, file)) = gputap_ring::receive(stream)? else { return Ok(None) };
    Ok(Some(Arrival { pid: peer.pid, hello, segment: Segment::open(file, settings.lane_words)? }))
}
