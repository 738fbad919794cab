//! How a process's segment and its parcels reach gputap.

use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::net::{
    AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags, SocketAddrUnix, SocketFlags, SocketType, sockopt,
};

use crate::{Hello, Settings};

/// What a memfd of plain bytes holds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Parcel {
    /// A cubin or an AMD code object, and the key by which samples know it.
    Code(u64),
    /// An AMD code object, the id by which thread traces know it, its GPU's version, as in 90402 for gfx942,
    /// and where it is loaded.
    #[allow(missing_docs)]
    TracedCode { id: u64, gfx: u32, place: [u64; 3] },
    /// One shader engine's thread trace of one dispatch.
    #[allow(missing_docs)]
    Stream { agent: u64, device: u32, engine: u64, dispatch: u64 },
}

/// What comes with a descriptor.
pub enum Greeting {
    /// It is a process's segment.
    Hello(Hello),
    /// It is a parcel.
    Parcel(Parcel),
}

/// Connects to gputap without ever blocking. Whether this succeeds also tells whether gputap still lives.
pub fn connect(settings: &Settings) -> io::Result<OwnedFd> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = rustix::net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?;
    rustix::net::connect(&socket, &SocketAddrUnix::new_abstract_name(settings.socket.as_bytes())?)?;
    // Anyone can take an abstract name once its owner has gone.
    if sockopt::socket_peercred(&socket)?.uid.as_raw() != settings.uid {
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    Ok(socket)
}

/// Sends the greeting and the segment as one message. The kernel holds both even if the sender then exits.
pub fn send(socket: impl AsFd, hello: &Hello, segment: BorrowedFd<'_>) -> io::Result<()> {
    send_with(socket, &format!("{} {} {:.255}", hello.rank, hello.attempt, hello.program), segment)
}

/// Sends a copy of some bytes.
pub fn send_parcel(socket: impl AsFd, parcel: Parcel, bytes: &[u8]) -> io::Result<()> {
    let mut file = File::from(crate::segment::memory_file(bytes.len())?);
    file.write_all(bytes)?;
    let text = match parcel {
        Parcel::Code(key) => format!("code {key}"),
        Parcel::TracedCode { id, gfx, place: [base, size, delta] } => {
            format!("traced {id} {gfx} {base} {size} {delta}")
        }
        Parcel::Stream { agent, device, engine, dispatch } => format!("stream {agent} {device} {engine} {dispatch}"),
    };
    send_with(socket, &text, file.as_fd())
}

fn send_with(socket: impl AsFd, text: &str, file: BorrowedFd<'_>) -> io::Result<()> {
    let descriptors = [file];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut ancillary = SendAncillaryBuffer::new(&mut space);
    ancillary.push(SendAncillaryMessage::ScmRights(&descriptors));
    rustix::net::sendmsg(socket, &[IoSlice::new(text.as_bytes())], &mut ancillary, SendFlags::NOSIGNAL)?;
    Ok(())
}

/// Says why there is no segment to send.
pub fn excuse(socket: impl AsFd, cause: &str) {
    // There is no other way to be heard.
    let _ = rustix::net::send(socket, cause.as_bytes(), SendFlags::NOSIGNAL);
}

/// Takes what was sent, without blocking. `None` is a peer that only looked whether gputap lives.
pub fn receive(socket: impl AsFd) -> io::Result<Option<(Greeting, OwnedFd)>> {
    let mut bytes = [0; 2048];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut ancillary = RecvAncillaryBuffer::new(&mut space);
    let flags = RecvFlags::CMSG_CLOEXEC | RecvFlags::DONTWAIT;
    let length = rustix::net::recvmsg(socket, &mut [IoSliceMut::new(&mut bytes)], &mut ancillary, flags)?.bytes;
    if length == 0 {
        return Ok(None);
    }
    let segment = ancillary.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
        _ => None,
    });
    let text = String::from_utf8_lossy(&bytes[..length]);
    let segment = segment.ok_or_else(|| io::Error::other(text.as_ref()))?;
    let greeting = parse(&text).map(|hello| (hello, segment));
    greeting.map(Some).ok_or_else(|| io::Error::new(io::ErrorKind::InvalidData, "its greeting is not gputap's"))
}

fn parse(text: &str) -> Option<Greeting> {
    let (first, rest) = text.split_once(' ')?;
    if let Ok(rank) = first.parse() {
        let (attempt, program) = rest.split_once(' ')?;
        return Some(Greeting::Hello(Hello { rank, attempt: attempt.parse().ok()?, program: program.to_owned() }));
    }
    let numbers: Vec<u64> = rest.split(' ').map(|word| word.parse().ok()).collect::<Option<_>>()?;
    Some(Greeting::Parcel(match (first, &numbers[..]) {
        ("code", &[key]) => Parcel::Code(key),
        ("traced", &[id, gfx, base, size, delta]) => {
            Parcel::TracedCode { id, gfx: gfx as u32, place: [base, size, delta] }
        }
        ("stream", &[agent, device, engine, dispatch]) => {
            Parcel::Stream { agent, device: device as u32, engine, dispatch }
        }
        _ => return None,
    }))
}
