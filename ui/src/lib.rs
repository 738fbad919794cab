//! `gputap ui`: a server on 127.0.0.1, and the pages in `web/` that it serves. None of this crate's Rust API is stable.
//!
//! The overview and the timeline must answer at once, so they read Parquet directly: `index` knows each row group's
//! time and ranks, and `summary` holds the whole run in bins. Everything else is SQL, through `snapshot`.
#![forbid(unsafe_code)]

mod access;
mod api;
mod assets;
mod bins;
mod catalog;
mod compare;
mod export;
mod index;
mod item;
mod overview;
mod places;
mod selection;
mod sites;
mod snapshot;
mod sources;
mod sql;
mod summary;
mod timeline;
mod workers;

use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use gputap_storage::StoreConfig;
use tokio::net::TcpListener;

use access::Access;
use catalog::Catalog;

/// A place that has jobs.
pub struct Input {
    /// The folders, files or URL, as the user gave them.
    pub names: Vec<String>,
    /// Where the tables are.
    pub store: StoreConfig,
    /// Whether the tables were made from other formats, and so never change.
    pub is_converted: bool,
}

/// What to serve.
pub struct Settings {
    /// The first is shown. The jobs of all can be compared.
    pub inputs: Vec<Input>,
    /// The job that is shown first, or else the latest.
    pub job: Option<String>,
    /// 0 for any free one.
    pub port: u16,
    /// The only folders from which source files are shown.
    pub source_folders: Vec<PathBuf>,
    /// What the queries on one job may take together.
    pub memory_bytes: usize,
}

/// A server that listens, and has opened its first job.
pub struct Server {
    listener: TcpListener,
    port: u16,
    access: Arc<Access>,
    catalog: Arc<Catalog>,
}

impl Server {
    /// Fails if the port is taken, or the first input cannot be read.
    pub async fn bind(settings: Settings) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, settings.port)).await;
        let listener = listener.with_context(|| format!("cannot listen on port {}", settings.port))?;
        let catalog = Arc::new(Catalog::new(settings)?);
        catalog.current(None).await?;
        Ok(Self { port: listener.local_addr()?.port(), listener, access: Arc::new(Access::new()?), catalog })
    }

    /// The address of the first page, with the token.
    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}/?token={}", self.port, self.access.token)
    }

    /// An address that leads to [`Self::url`] once. It is for a command line, which other users can read.
    pub fn one_time_url(&self) -> String {
        format!("http://127.0.0.1:{}/?token={}", self.port, self.access.one_time_token())
    }

    /// Serves until `stop`. Requests that are under way are dropped.
    pub async fn serve(self, stop: impl Future<Output = ()>) -> Result<()> {
        let routes = api::routes(self.catalog.clone(), self.access);
        tokio::select! {
            outcome = axum::serve(self.listener, routes).into_future() => outcome?,
            () = stop => {}
        }
        self.catalog.close().await;
        Ok(())
    }
}
