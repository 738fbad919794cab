//! Tells a signal that was sent to gputap alone from one that the job got too.
//!
//! Ctrl-C, `killpg` and a scheduler reach the whole group or cgroup, and passing such a signal on would give it to
//! the job twice. `kill` reaches gputap alone, and then it must be passed on. Nothing in the signal says which it
//! was. So an idle child of gputap's, with the signals blocked, is asked whether it got one as well.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::io;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;

/// How long a sender gets to go from gputap to the witness.
const PATIENCE_NS: libc::c_long = 100_000_000;

pub(super) struct Witness(UnixStream);

impl Witness {
    /// Starts the witness. It ends when this is dropped, or gputap dies.
    pub(super) fn start() -> io::Result<Self> {
        // SAFETY: `serve` makes only system calls.
        let ours = unsafe { crate::companion::start(c"signal-witness", serve) }?;
        ours.set_nonblocking(true)?;
        Ok(Self(UnixStream::from_std(ours)?))
    }

    /// Whether the witness got this signal too.
    pub(super) async fn saw(&mut self, signal: c_int) -> bool {
        self.0.write_u8(signal as u8).await.is_ok() && self.0.read_u8().await.is_ok_and(|answer| answer == 1)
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
