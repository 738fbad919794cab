//! `gputap ui`: its server by plain requests, and its pages in Chromium.

mod access;
mod answers;
mod browser;

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::Value;

use crate::support::{Running, Scratch, eventually};

struct Viewer {
    process: Running,
    url: String,
    port: u16,
    token: String,
}

struct Reply {
    status: u16,
    head: String,
    body: String,
}

impl Viewer {
    fn start(scratch: &Scratch, arguments: &str) -> Self {
        Self::of(Running::start(&mut scratch.gputap(&format!("ui --no-open {arguments}"))))
    }

    fn of(mut process: Running) -> Self {
        let url = process.line();
        let (port, token) = url.strip_prefix("http://127.0.0.1:").unwrap().split_once("/?token=").unwrap();
        Self { port: port.parse().unwrap(), token: token.into(), url, process }
    }

    /// `request` is the method and the path.
    fn send(&self, request: &str, headers: &str, body: &str) -> Reply {
        let (mut connection, mut reply) = (TcpStream::connect(("127.0.0.1", self.port)).unwrap(), Vec::new());
        write!(connection, "{request} HTTP/1.0\r\n{headers}Content-Length: {}\r\n\r\n{body}", body.len()).unwrap();
        connection.read_to_end(&mut reply).unwrap();
        let reply = String::from_utf8_lossy(&reply);
        let (head, body) = reply.split_once("\r\n\r\n").unwrap();
        Reply { status: head[9..12].parse().unwrap(), head: head.into(), body: body.into() }
    }

    fn api(&self, method: &str, path: &str, body: &str) -> Reply {
        self.send(&format!("{method} /{}/api/{path}", self.token), "Host: localhost\r\n", body)
    }

    #[track_caller]
    fn get(&self, path: &str) -> Value {
        let Reply { status, body, .. } = self.api("GET", path, "");
        assert_eq!(status, 200, "{body}");
        serde_json::from_str(&body).unwrap()
    }

    /// The job's first and last time, once all of it has been read.
    fn extent(&self) -> (i64, i64) {
        let state = eventually(|| Some(self.get("state")).filter(|state| state["progress"] == 1.0));
        let first_ns: i64 = state["first_ns"].as_str().unwrap().parse().unwrap();
        (first_ns, first_ns + state["length_ns"].as_i64().unwrap())
    }
}
