//! How a process's segment reaches gputap.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::net::{
    AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags, SocketAddrUnix, SocketFlags, SocketType, sockopt,
};

use crate::{Hello, Settings};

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
    let text = format!("{} {} {:.255}", hello.rank, hello.attempt, hello.program);
    let descriptors = [segment];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut ancillary = SendAncillaryBuffer::new(&mut space);
    ancillary.push(SendAncillaryMessage::ScmRights(&descriptors));
    rustix::net::sendmsg(socket, &[IoSlice::new(text.as_bytes())], &mut ancillary, SendFlags::NOSIGNAL)?;
    Ok(())
}

/// Says why there is no segment to send.
pub fn excuse(socket: impl AsFd, cause: &io::Error) {
    // There is no other way to be heard.
    let _ = rustix::net::send(socket, format!("it could not make its ring: {cause}").as_bytes(), SendFlags::NOSIGNAL);
}

/// Takes what [`send`] or [`excuse`] sent, without blocking. `None` is a peer that only looked whether gputap lives.
pub fn receive(socket: impl AsFd) -> io::Result<Option<(Hello, OwnedFd)>> {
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

fn parse(text: &str) -> Option<Hello> {
    let mut words = text.splitn(3, ' ');
    let (rank, attempt) = (words.next()?.parse().ok()?, words.next()?.parse().ok()?);
    Some(Hello { rank, attempt, program: words.next()?.to_owned() })
}
