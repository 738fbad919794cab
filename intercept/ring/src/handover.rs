//! How a process's segment and its attachments reach gputap.

use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::net::{
    AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags, SocketAddrUnix, SocketFlags, SocketType, sockopt,
};

use crate::{Hello, Settings};

/// Describes a memfd of plain bytes, which carries data that is too large for records.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Attachment {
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

/// What a process sends to gputap's socket, along with one descriptor.
pub enum Message {
    /// The descriptor is the process's segment.
    Hello(Hello),
    /// The descriptor holds an attachment's bytes.
    Attachment(Attachment),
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

/// Sends the hello and the segment as one message. The kernel holds both even if the sender then exits.
pub fn send_hello(socket: impl AsFd, hello: &Hello, segment: BorrowedFd<'_>) -> io::Result<()> {
    let rank = hello.rank.unwrap_or(-1);
    send_with(socket, &format!("{rank} {} {} {:.255}", hello.attempt, hello.parent, hello.program), segment)
}

/// Sends a copy of some bytes.
pub fn send_attachment(socket: impl AsFd, attachment: Attachment, bytes: &[u8]) -> io::Result<()> {
    let mut file = File::from(crate::segment::memory_file(bytes.len())?);
    file.write_all(bytes)?;
    let text = match attachment {
        Attachment::Code(key) => format!("code {key}"),
        Attachment::TracedCode { id, gfx, place: [base, size, delta] } => {
            format!("traced {id} {gfx} {base} {size} {delta}")
        }
        Attachment::Stream { agent, device, engine, dispatch } => {
            format!("stream {agent} {device} {engine} {dispatch}")
        }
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
pub fn send_error(socket: impl AsFd, cause: &str) {
    // If this fails too, there is no other way to report it.
    let _ = rustix::net::send(socket, cause.as_bytes(), SendFlags::NOSIGNAL);
}

/// Takes a message without blocking. Returns `None` for a peer that connected only to see whether gputap lives.
pub fn receive(socket: impl AsFd) -> io::Result<Option<(Message, OwnedFd)>> {
    let mut bytes = [0; 2048];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut ancillary = RecvAncillaryBuffer::new(&mut space);
    let flags = RecvFlags::CMSG_CLOEXEC | RecvFlags::DONTWAIT;
    let length = rustix::net::recvmsg(socket, &mut [IoSliceMut::new(&mut bytes)], &mut ancillary, flags)?.bytes;
    if length == 0 {
        return Ok(None);
    }
    let file = ancillary.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
        _ => None,
    });
    let text = String::from_utf8_lossy(&bytes[..length]);
    // Text with no descriptor comes from `send_error`.
    let file = file.ok_or_else(|| io::Error::other(text.as_ref()))?;
    let message =
        parse(&text).ok_or_else(|| io::Error::new(io::ErrorKind::InvalidData, "its greeting is not gputap's"))?;
    Ok(Some((message, file)))
}

fn parse(text: &str) -> Option<Message> {
    let (first, rest) = text.split_once(' ')?;
    if let Ok(rank) = first.parse::<i32>() {
        let rank = (rank >= 0).then_some(rank);
        let (attempt, program) = rest.split_once(' ')?;
        let (parent, program) = program.split_once(' ')?;
        return Some(Message::Hello(Hello {
            rank,
            attempt: attempt.parse().ok()?,
            parent: parent.parse().ok()?,
            program: program.to_owned(),
        }));
    }
    let numbers: Vec<u64> = rest.split(' ').map(|word| word.parse().ok()).collect::<Option<_>>()?;
    Some(Message::Attachment(match (first, &numbers[..]) {
        ("code", &[key]) => Attachment::Code(key),
        ("traced", &[id, gfx, base, size, delta]) => {
            Attachment::TracedCode { id, gfx: gfx as u32, place: [base, size, delta] }
        }
        ("stream", &[agent, device, engine, dispatch]) => {
            Attachment::Stream { agent, device: device as u32, engine, dispatch }
        }
        _ => return None,
    }))
}
