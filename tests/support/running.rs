//! A process that a test has started and talks to.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdout, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal};

/// It has a process group of its own, which is killed if the test fails.
pub(crate) struct Running {
    child: Child,
    output: BufReader<ChildStdout>,
}

impl Running {
    pub(crate) fn start(command: &mut Command) -> Self {
        Self::adopt(command.process_group(0).stdin(Stdio::piped()))
    }

    /// Starts a command that makes itself the leader of a group.
    pub(crate) fn adopt(command: &mut Command) -> Self {
        #[expect(
            unsafe_code,
            reason = "a test runner in the background has SIGINT ignored, which its children inherit"
        )]
        // SAFETY: `signal` is async-signal-safe, so it may be called between fork and exec.
        unsafe {
            command.pre_exec(|| {
                libc::signal(libc::SIGINT, libc::SIG_DFL);
                Ok(())
            });
        }
        let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
        Self { output: BufReader::new(child.stdout.take().unwrap()), child }
    }

    pub(crate) fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    pub(crate) fn line(&mut self) -> String {
        let mut line = String::new();
        self.output.read_line(&mut line).unwrap();
        line.trim_end().to_owned()
    }

    #[track_caller]
    pub(crate) fn expect(&mut self, wanted: &str) {
        assert_eq!(self.line(), wanted);
    }

    /// Waits until it listens on a port.
    pub(crate) fn serving(mut self, port: u16) -> Self {
        eventually(|| {
            assert_eq!(self.status(), None);
            TcpStream::connect(("127.0.0.1", port)).ok()
        });
        self
    }

    /// Lets the job go past a `listen`.
    pub(crate) fn go_on(&mut self) {
        self.child.stdin.as_mut().unwrap().write_all(b"\n").unwrap();
    }

    pub(crate) fn signal(&self, signal: Signal) {
        rustix::process::kill_process(self.pid(), signal).unwrap();
    }

    /// Closes its input, and gives its status and the rest of its output.
    pub(crate) fn finish(&mut self) -> (ExitStatus, String) {
        let (status, mut rest) = (self.wait(), String::new());
        self.output.read_to_string(&mut rest).unwrap();
        (status, rest)
    }

    pub(crate) fn wait(&mut self) -> ExitStatus {
        self.child.wait().unwrap()
    }

    /// Waits for it, and keeps its input open for its descendants.
    pub(crate) fn wait_alone(&mut self) -> ExitStatus {
        eventually(|| self.status())
    }

    /// How it ended, if it has.
    pub(crate) fn status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().unwrap()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if self.child.try_wait().unwrap().is_none() {
            let _ = rustix::process::kill_process_group(self.pid(), Signal::KILL);
            let _ = self.child.wait();
        }
    }
}

/// Waits for something that must come. The limit only turns a hang into a failure.
#[track_caller]
pub(crate) fn eventually<T>(mut look: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(start.elapsed() < Duration::from_secs(120), "it never came");
        std::thread::sleep(Duration::from_millis(20));
    }
}

pub(crate) fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}
