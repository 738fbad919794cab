//! The socket at which the job's processes hand over their rings.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::time::{Duration, Instant};

use gputap_ring::{Attachment, Hello, Message, Segment, Settings};
use rustix::process::{Pid, Resource};

/// A peer sends its greeting right after it connects. One that has not by now never will.
const GREETING_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_AWAITING_GREETING: usize = 256;

/// How many descriptors each kind of thing that grows with the job may hold, so that the sinks never lack one.
pub(super) fn descriptor_share() -> usize {
    rustix::process::getrlimit(Resource::Nofile).current.map_or(usize::MAX, |limit| limit as usize / 4)
}

/// A process that has connected.
pub(super) struct NewProcess {
    pub(super) pid: Pid,
    pub(super) hello: Hello,
    pub(super) segment: Segment,
}

/// What a peer came with.
pub(super) enum Connection {
    Process(NewProcess),
    Attachment(Pid, Attachment, File),
    /// Why a process is not recorded. It comes once for each process.
    Refused(io::Error),
}

pub(super) struct Socket {
    /// The user whose processes may connect, besides gputap's own and root.
    attached_user: Option<u32>,
    listener: UnixListener,
    awaiting_greeting: Vec<(UnixStream, Instant)>,
    max_awaiting_greeting: usize,
    refused: HashSet<Option<Pid>>,
}

impl Socket {
    pub(super) fn bind(name: &str, attached_user: Option<u32>) -> io::Result<Self> {
        let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(name)?)?;
        listener.set_nonblocking(true)?;
        let max_awaiting_greeting = MAX_AWAITING_GREETING.min(descriptor_share() / 2);
        Ok(Self {
            attached_user,
            listener,
            awaiting_greeting: Vec::new(),
            max_awaiting_greeting,
            refused: HashSet::new(),
        })
    }

    pub(super) fn as_fd(&self) -> BorrowedFd<'_> {
        self.listener.as_fd()
    }

    /// What has come since the last call. At most `count` new connections are accepted, and the others wait their turn.
    pub(super) fn accept(&mut self, count: usize, settings: &Settings) -> Vec<Connection> {
        let mut connections = self.greet_all(settings);
        for _ in 0..count {
            let has_room = self.awaiting_greeting.len() < self.max_awaiting_greeting;
            let Some(Ok((stream, _))) = has_room.then(|| self.listener.accept()) else { break };
            self.awaiting_greeting.push((stream, Instant::now()));
            connections.extend(self.greet_all(settings));
        }
        connections
    }

    /// The newest is read first. If its greeting is there, so is that of its parent, which then comes before it.
    fn greet_all(&mut self, settings: &Settings) -> Vec<Connection> {
        let newest_first = std::mem::take(&mut self.awaiting_greeting).into_iter().rev();
        let mut connections = Vec::from_iter(newest_first.filter_map(|(it, since)| self.greet(it, since, settings)));
        self.awaiting_greeting.reverse();
        connections.reverse();
        connections
    }

    fn greet(&mut self, stream: UnixStream, since: Instant, settings: &Settings) -> Option<Connection> {
        let cause = match read_greeting(&stream, self.attached_user, settings) {
            Ok(connection) => return connection,
            Err(error) if error.kind() != ErrorKind::WouldBlock => error,
            Err(_) if since.elapsed() >= GREETING_TIMEOUT => io::Error::other("it never handed over its ring"),
            Err(_) => {
                self.awaiting_greeting.push((stream, since));
                return None;
            }
        };
        let pid = rustix::net::sockopt::socket_peercred(&stream).ok().map(|peer| peer.pid);
        self.refused.insert(pid).then_some(Connection::Refused(cause))
    }
}

fn read_greeting(
    stream: &UnixStream,
    attached_user: Option<u32>,
    settings: &Settings,
) -> io::Result<Option<Connection>> {
    let peer = rustix::net::sockopt::socket_peercred(stream)?;
    if ![Some(settings.uid), Some(0), attached_user].contains(&Some(peer.uid.as_raw())) {
        return Err(io::Error::other(format!("it runs as another user ({})", peer.uid.as_raw())));
    }
    let Some((greeting, file)) = gputap_ring::receive(stream)? else { return Ok(None) };
    Ok(Some(match greeting {
        Message::Hello(hello) => Connection::Process(NewProcess {
            pid: peer.pid,
            hello,
            segment: Segment::open(file, settings.buffer_words)?,
        }),
        // Only a memfd has seals, and reading one never waits.
        Message::Attachment(attachment) => {
            rustix::fs::fcntl_get_seals(&file).map(|_| Connection::Attachment(peer.pid, attachment, file.into()))?
        }
    }))
}
