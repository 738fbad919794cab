//! A real MinIO. Every client is given keys and the local endpoint, so none looks for a cloud.

use std::process::Command;

use super::{Outcome, Running, Scratch, eventually, free_port, python, tool};

pub(crate) const USER: &str = "tester";
pub(crate) const PASSWORD: &str = "right-hunter2";

pub(crate) struct Minio {
    port: u16,
    /// `None` during an outage.
    pub(crate) server: Option<Running>,
}

impl Minio {
    pub(crate) fn start(scratch: &Scratch) -> Self {
        let mut minio = Self { port: free_port(), server: None };
        minio.come_back(scratch);
        eventually(|| Outcome::of(minio.client().arg("make")).status.success().then_some(()));
        minio
    }

    pub(crate) fn come_back(&mut self, scratch: &Scratch) {
        let mut server = scratch.command(tool("minio"));
        server
            .envs([("MINIO_ROOT_USER", USER), ("MINIO_ROOT_PASSWORD", PASSWORD)])
            .env("HOME", scratch.path("minio-home"));
        server.envs(["MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"].map(|name| (name, "off")));
        server.args(["server", "--quiet", "--address", &format!("127.0.0.1:{}", self.port), "minio"]);
        self.server = Some(Running::start(&mut server).serving(self.port));
    }

    pub(crate) fn client(&self) -> Command {
        let mut client = python("bucket.py");
        client.env("AWS_EC2_METADATA_DISABLED", "true").args([&self.port.to_string(), USER, PASSWORD]);
        client
    }

    /// Where it is, and a home folder that has no profile.
    pub(crate) fn place(&self, scratch: &Scratch) -> [(&str, String); 4] {
        let url = format!("http://127.0.0.1:{}", self.port);
        [
            ("AWS_ENDPOINT_URL", url.clone()),
            ("AWS_METADATA_ENDPOINT", url),
            ("AWS_EC2_METADATA_DISABLED", "true".to_owned()),
            ("HOME", scratch.path("").display().to_string()),
        ]
    }
}
