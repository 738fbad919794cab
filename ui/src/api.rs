//! The routes. Each takes `job`, and its own parameters.

use std::sync::Arc;

use anyhow::Context;
use axum::extract::{FromRequestParts, Query};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Router, middleware};
use serde::Deserialize;

use crate::access::{self, Access};
use crate::catalog::{self, Catalog};
use crate::snapshot::Snapshot;
use crate::{assets, compare, export, item, overview, places, selection, sources, sql, timeline};

/// An error, as the page shows it.
pub(crate) struct Failure(pub(crate) StatusCode, pub(crate) String);

pub(crate) type Reply<T = axum::Json<serde_json::Value>> = Result<T, Failure>;

impl<E: Into<anyhow::Error>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self(StatusCode::INTERNAL_SERVER_ERROR, format!("{:#}", error.into()))
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        (self.0, self.1).into_response()
    }
}

#[derive(Deserialize)]
pub(crate) struct Chosen {
    pub(crate) job: Option<String>,
}

/// The job that a request is about.
pub(crate) struct Job(pub(crate) Arc<Snapshot>);

impl FromRequestParts<Arc<Catalog>> for Job {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, catalog: &Arc<Catalog>) -> Reply<Self> {
        let Query(Chosen { job }) = Query::try_from_uri(&parts.uri)?;
        Ok(Self(catalog.current(job).await?.context("there is no job yet")?))
    }
}

pub(crate) fn routes(catalog: Arc<Catalog>, access: Arc<Access>) -> Router {
    let private = Router::new()
        .route("/api/state", get(catalog::state))
        .route("/api/overview", get(overview::charts))
        .route("/api/report", get(overview::report))
        .route("/api/place", get(places::of_finding))
        .route("/api/timeline", get(timeline::window))
        .route("/api/find", get(timeline::find))
        .route("/api/item", get(item::describe))
        .route("/api/totals", get(selection::totals))
        .route("/api/code", get(selection::code))
        .route("/api/source", get(sources::file))
        .route("/api/jobs", get(compare::choices))
        .route("/api/diff", get(compare::jobs))
        .route("/api/steps", get(compare::steps))
        .route("/api/perfetto", get(export::perfetto))
        .route("/api/sql", post(sql::table))
        .route("/api/csv", post(sql::csv))
        .route("/{*path}", get(assets::file));
    Router::new()
        .route("/", get(assets::first_page(&access.token)))
        .nest(&format!("/{}", access.token), private)
        .layer(middleware::from_fn_with_state(access, access::guard))
        .with_state(catalog)
}
