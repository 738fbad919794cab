//! One attempt to send a request, over HTTP or gRPC, and whether the protocol allows another.

use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use opentelemetry_proto::tonic::collector::logs::v1::logs_service_client::LogsServiceClient;
use opentelemetry_proto::tonic::collector::logs::v1::{ExportLogsServiceRequest, ExportLogsServiceResponse};
use opentelemetry_proto::tonic::collector::metrics::v1::metrics_service_client::MetricsServiceClient;
use opentelemetry_proto::tonic::collector::metrics::v1::{ExportMetricsServiceRequest, ExportMetricsServiceResponse};
use opentelemetry_proto::tonic::collector::trace::v1::trace_service_client::TraceServiceClient;
use opentelemetry_proto::tonic::collector::trace::v1::{ExportTraceServiceRequest, ExportTraceServiceResponse};
use prost::Message;
use reqwest::header::{CONTENT_ENCODING, CONTENT_TYPE, HeaderValue, RETRY_AFTER};
use serde::Deserialize;
use serde_json::Value;
use tonic::codec::CompressionEncoding::Gzip;
use tonic::metadata::MetadataMap;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Identity};
use tonic::{Code, Status};
use tonic_types::StatusExt;

use super::settings::{Protocol, Target};

const MAX_REPLY_BYTES: usize = 4 << 20;
const USER_AGENT: &str = concat!("gputap/", env!("CARGO_PKG_VERSION"));

pub(super) enum Request {
    Metrics(ExportMetricsServiceRequest),
    Traces(ExportTraceServiceRequest),
    Logs(ExportLogsServiceRequest),
}

/// The receiver has taken the request, less this many data points, spans or log records, and says this about it.
#[derive(Default)]
pub(super) struct Accepted {
    pub(super) rejected: i64,
    pub(super) message: String,
}

macro_rules! replies {
    ($($reply:ident.$rejected:ident),*) => {$(
        impl From<$reply> for Accepted {
            fn from(reply: $reply) -> Self {
                let part = reply.partial_success.unwrap_or_default();
                Self { rejected: part.$rejected, message: part.error_message }
            }
        }
    )*};
}
replies! {
    ExportMetricsServiceResponse.rejected_data_points,
    ExportTraceServiceResponse.rejected_spans,
    ExportLogsServiceResponse.rejected_log_records
}

pub(super) struct Failure {
    pub(super) cause: anyhow::Error,
    /// If the request may be sent again: how long the receiver wants us to wait at least.
    pub(super) retry_after: Option<Duration>,
}

impl From<anyhow::Error> for Failure {
    fn from(cause: anyhow::Error) -> Self {
        Self { cause, retry_after: None }
    }
}

impl From<reqwest::Error> for Failure {
    /// The protocol says to send again when the connection drops. A receiver that is only slow may yet take the request.
    fn from(error: reqwest::Error) -> Self {
        let is_retryable = error.is_connect() || (error.is_request() && !error.is_timeout());
        Self { retry_after: is_retryable.then_some(Duration::ZERO), cause: error.without_url().into() }
    }
}

impl From<Status> for Failure {
    fn from(status: Status) -> Self {
        let asked = status.get_details_retry_info().map(|info| info.retry_delay.unwrap_or_default());
        let retry_after = match status.code() {
            Code::Cancelled
            | Code::DeadlineExceeded
            | Code::Aborted
            | Code::OutOfRange
            | Code::Unavailable
            | Code::DataLoss => Some(asked.unwrap_or_default()),
            Code::ResourceExhausted => asked,
            _ => None,
        };
        let root = std::iter::successors(std::error::Error::source(&status), |error| error.source()).last();
        let detail = root.map_or_else(|| status.message().to_owned(), ToString::to_string);
        Self { cause: anyhow!("{:?}: {detail}", status.code()), retry_after }
    }
}

pub(super) enum Client {
    Http(reqwest::Client),
    Grpc(Channel),
}

fn read(path: &PathBuf) -> Result<Vec<u8>> {
    let pem = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(pem.windows(11).any(|bytes| bytes == b"-----BEGIN "), "{} is not in PEM form", path.display());
    Ok(pem)
}

impl Client {
    /// Connects to nothing yet: a collector that is away must not stop a job.
    pub(super) fn new(target: &Target) -> Result<Self> {
        let authority = target.certificate.as_ref().map(read).transpose()?;
        let identity = target
            .identity
            .as_ref()
            .map(|[certificate, key]| anyhow::Ok([read(certificate)?, read(key)?]))
            .transpose()?;
        let is_secure = target.url.scheme() == "https";
        if target.protocol == Protocol::Http {
            // A redirect would take the headers to another host.
            let mut client =
                reqwest::Client::builder().user_agent(USER_AGENT).redirect(reqwest::redirect::Policy::none());
            if authority.is_some() || !is_secure {
                client = client.tls_certs_only(reqwest::Certificate::from_pem_bundle(&authority.unwrap_or_default())?);
            }
            if let Some(identity) = identity {
                client = client.identity(reqwest::Identity::from_pem(&identity.join(&b'\n'))?);
            }
            return Ok(Self::Http(client.connect_timeout(target.timeout / 2).timeout(target.timeout).build()?));
        }
        // Without pings, a connection to a host that has vanished would be used for good.
        let endpoint = Channel::from_shared(target.shown())?.user_agent(USER_AGENT)?.connect_timeout(target.timeout);
        let mut endpoint = endpoint.http2_keep_alive_interval(Duration::from_secs(60));
        if is_secure {
            let mut tls = ClientTlsConfig::new();
            tls = if let Some(pem) = authority {
                tls.ca_certificate(Certificate::from_pem(pem))
            } else {
                tls.with_native_roots()
            };
            if let Some([certificate, key]) = identity {
                tls = tls.identity(Identity::from_pem(certificate, key));
            }
            endpoint = endpoint.tls_config(tls)?;
        }
        Ok(Self::Grpc(endpoint.connect_lazy()))
    }

    pub(super) async fn send(&self, target: &Target, request: &Request) -> Result<Accepted, Failure> {
        match (self, request) {
            (Self::Http(client), Request::Metrics(body)) => {
                post::<ExportMetricsServiceResponse>(client, target, body).await
            }
            (Self::Http(client), Request::Traces(body)) => {
                post::<ExportTraceServiceResponse>(client, target, body).await
            }
            (Self::Http(client), Request::Logs(body)) => post::<ExportLogsServiceResponse>(client, target, body).await,
            (Self::Grpc(channel), _) => {
                let reply = tokio::time::timeout(target.timeout, call(channel, target, request)).await;
                Ok(reply.unwrap_or_else(|_| Err(Status::deadline_exceeded("it did not answer")))?)
            }
        }
    }
}

async fn call(channel: &Channel, target: &Target, request: &Request) -> Result<Accepted, Status> {
    macro_rules! export {
        ($client:ident, $body:ident) => {{
            let client =
                $client::new(channel.clone()).max_decoding_message_size(MAX_REPLY_BYTES).accept_compressed(Gzip);
            let mut client = if target.gzip { client.send_compressed(Gzip) } else { client };
            let metadata = MetadataMap::from_headers(target.headers.clone());
            client
                .export(tonic::Request::from_parts(metadata, Default::default(), $body.clone()))
                .await?
                .into_inner()
                .into()
        }};
    }
    Ok(match request {
        Request::Metrics(body) => export!(MetricsServiceClient, body),
        Request::Traces(body) => export!(TraceServiceClient, body),
        Request::Logs(body) => export!(LogsServiceClient, body),
    })
}

async fn post<Reply: Message + Default + Into<Accepted>>(
    client: &reqwest::Client,
    target: &Target,
    body: &impl Message,
) -> Result<Accepted, Failure> {
    let mut bytes = body.encode_to_vec();
    let mut request =
        client.post(target.url.clone()).headers(target.headers.clone()).header(CONTENT_TYPE, "application/x-protobuf");
    if target.gzip {
        let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        bytes = packer.write_all(&bytes).and_then(|()| packer.finish()).context("cannot compress")?;
        request = request.header(CONTENT_ENCODING, "gzip");
    }
    let (mut response, mut reply) = (request.body(bytes).send().await?, Vec::new());
    while let Some(chunk) = response.chunk().await? {
        reply.extend(chunk);
        if reply.len() > MAX_REPLY_BYTES {
            return Err(anyhow!("its reply is larger than 4 MiB").into());
        }
    }
    let status = response.status();
    if status.is_success() {
        return Ok(accepted::<Reply>(response.headers().get(CONTENT_TYPE), &reply).with_context(|| status.to_string())?);
    }
    let message = tonic_types::pb::Status::decode(&reply[..])
        .map_or_else(|_| String::from_utf8_lossy(&reply).into(), |status| status.message);
    let asked = response.headers().get(RETRY_AFTER).and_then(retry_after).unwrap_or_default();
    Err(Failure {
        cause: anyhow!("{status} {}", message.trim()),
        retry_after: [429, 502, 503, 504].contains(&status.as_u16()).then_some(asked),
    })
}

/// Reads the body of a successful reply. A login page or a proxy's notice comes with status 200 too, and is an error.
fn accepted<Reply: Message + Default + Into<Accepted>>(kind: Option<&HeaderValue>, body: &[u8]) -> Result<Accepted> {
    /// The protocol asks for protobuf, but some receivers answer every request in its JSON encoding.
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields, rename_all = "camelCase")]
    struct JsonReply {
        #[serde(default, alias = "partial_success")]
        partial_success: Option<serde_json::Map<String, Value>>,
    }
    let kind = kind.and_then(|kind| kind.to_str().ok()).unwrap_or_default().to_ascii_lowercase();
    if let Ok(JsonReply { partial_success }) = serde_json::from_slice(body) {
        let part = partial_success.unwrap_or_default();
        let field = |start| part.iter().find(|(key, _)| key.starts_with(start)).map(|(_, value)| value);
        let rejected = field("rejected").and_then(|count| count.as_i64().or_else(|| count.as_str()?.parse().ok()));
        let message = field("error").and_then(Value::as_str).unwrap_or_default().to_owned();
        return Ok(Accepted { rejected: rejected.unwrap_or(0), message });
    }
    let may_be_protobuf = body.is_empty() || !["text/", "json", "xml"].iter().any(|other| kind.contains(other));
    let reply = Reply::decode(body).ok().filter(|_| may_be_protobuf && !kind.contains("html"));
    Ok(reply.with_context(|| format!("its reply (`{kind}`) is not OTLP. Is this a login page?"))?.into())
}

/// It is a number of seconds, or a date.
fn retry_after(header: &HeaderValue) -> Option<Duration> {
    let text = header.to_str().ok()?.trim();
    let until_date = || (chrono::DateTime::parse_from_rfc2822(text).ok()?.to_utc() - chrono::Utc::now()).to_std().ok();
    text.parse().ok().map(Duration::from_secs).or_else(until_date)
}
