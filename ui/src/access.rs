//! Who may ask, and what the browser may do with the answers.
//!
//! The token is in the first page's query, and then the first part of every path. A cookie would also go to every other
//! server on the same host.

use std::sync::Arc;

use anyhow::Result;
use axum::extract::{Request, State};
use axum::http::header::{self, HeaderName};
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Redirect, Response};
use parking_lot::Mutex;
use subtle::ConstantTimeEq;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";
const HEADERS: [(HeaderName, &str); 5] = [
    (header::CONTENT_SECURITY_POLICY, POLICY),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "no-referrer"),
    (header::CACHE_CONTROL, "no-store"),
    (HeaderName::from_static("cross-origin-resource-policy"), "same-origin"),
];

pub(crate) struct Access {
    pub(crate) token: String,
    one_time_token: String,
    /// Whether the one-time token has been given out, and not used yet.
    awaits_browser: Mutex<bool>,
}

fn random_token() -> Result<String> {
    Ok(format!("{:016x}{:016x}", getrandom::u64()?, getrandom::u64()?))
}

/// Any port will do, since `ssh -L` can change it. Another name would be a page that has pointed its own at this host.
fn is_local(headers: &HeaderMap) -> bool {
    let Some(host) = headers.get(header::HOST).and_then(|host| host.to_str().ok()) else { return false };
    let name = host.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok()).map_or(host, |(name, _)| name);
    ["127.0.0.1", "localhost", "[::1]"].contains(&name)
        && headers.get(header::ORIGIN).is_none_or(|origin| *origin == format!("http://{host}"))
}

impl Access {
    pub(crate) fn new() -> Result<Self> {
        Ok(Self { token: random_token()?, one_time_token: random_token()?, awaits_browser: Mutex::new(false) })
    }

    pub(crate) fn one_time_token(&self) -> &str {
        *self.awaits_browser.lock() = true;
        &self.one_time_token
    }

    /// The answer to a request that goes no further.
    fn intercept(&self, request: &Request) -> Option<Response> {
        if !is_local(request.headers()) {
            return Some(
                (StatusCode::FORBIDDEN, "gputap answers only its own pages, at 127.0.0.1 or localhost.\n")
                    .into_response(),
            );
        }
        let given = match request.uri().path() {
            "/" => {
                request.uri().query().and_then(|query| query.split('&').find_map(|pair| pair.strip_prefix("token=")))
            }
            path => path.split('/').nth(1),
        };
        let is = |token: &str| given.is_some_and(|given| given.as_bytes().ct_eq(token.as_bytes()).into());
        if is(&self.token) {
            None
        } else if is(&self.one_time_token) && std::mem::take(&mut *self.awaits_browser.lock()) {
            Some(Redirect::to(&format!("/?token={}", self.token)).into_response())
        } else {
            Some(
                (StatusCode::FORBIDDEN, "This needs the token. Open the whole URL that `gputap ui` printed.\n")
                    .into_response(),
            )
        }
    }
}

pub(crate) async fn guard(State(access): State<Arc<Access>>, request: Request, next: Next) -> Response {
    let mut response = match access.intercept(&request) {
        Some(response) => response,
        None => next.run(request).await,
    };
    response.headers_mut().extend(HEADERS.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}
