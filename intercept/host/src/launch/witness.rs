//! Tells a signal that was sent to gputap alone from one that the job got too.
//!
//! Ctrl-C, `killpg` and a scheduler reach the whole group or cgroup, and passing such a signal on would give it to
//! the job twice. `kill` reaches gputap alone, and then it must be passed on. Nothing in the signal says which it
//! was. So idle children of gputap's, with the signals blocked, are asked whether they got one as well.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::io;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;

/// How long a sender gets to go from gputap to the witness.
const PATIENCE_NS: libc::c_long = 100_000_000;

/// One witness in gputap's process group, and one in a group of its own, as a job may be.
pub(super) struct Witnesses {
    beside: UnixStream,
    apart: UnixStream,
}

impl Witnesses {
    /// Starts them. They end when this is dropped, or gputap dies.
    pub(super) fn start() -> io::Result<Self> {
        Ok(Self { beside: start(serve)?, apart: start(serve_apart)? })
    }

    /// Whether this signal also went to a process in gputap's group, or else to one outside it.
    pub(super) async fn saw(&mut self, signal: c_int, in_our_group: bool) -> bool {
        // Both are asked, or a signal would stay pending and be taken for the next.
        let (beside, apart) = tokio::join!(ask(&mut self.beside, signal), ask(&mut self.apart, signal));
        if in_our_group { beside } else { apart }
    }
}

fn start(serve: unsafe fn()) -> io::Result<UnixStream> {
    // SAFETY: both kinds of `serve` make only system calls.
    let ours = unsafe { crate::companion::start(c"signal-witness", serve) }?;
    ours.set_nonblocking(true)?;
    UnixStream::from_std(ours)
}

async fn ask(witness: &mut UnixStream, signal: c_int) -> bool {
    witness.write_u8(signal as u8).await.is_ok() && witness.read_u8().await.is_ok_and(|answer| answer == 1)
}

unsafe fn serve_apart() {
    // SAFETY: these are system calls on this process.
    unsafe {
        libc::setpgid(0, 0);
        serve();
    }
}

unsafe fn serve() {
    // SAFETY: these are system calls on this process's own memory and descriptors.
    unsafe {
        let mut byte = 0_u8;
        while libc::read(0, (&raw mut byte).cast(), 1) == 1 {
            let mut wanted = std::mem::zeroed();
            libc::sigaddset(&mut wanted, byte.into());
            let patience = libc::timespec { tv_sec: 0, tv_nsec: PATIENCE_NS };
            byte = (libc::sigtimedwait(&wanted, std::ptr::null_mut(), &patience) > 0).into();
            libc::write(0, (&raw const byte).cast(), 1);
        }
    }
}
