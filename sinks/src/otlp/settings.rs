//! The sink's config table, over the standard `OTEL_*` variables, over the defaults.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use gputap_config::{Options, Period, Secrets};
use gputap_tables::printable;
use percent_encoding::percent_decode_str;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use serde::Deserialize;
use url::Url;

#[derive(Clone, Copy, Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
pub(super) enum Protocol {
    Http,
    Grpc,
}

#[derive(Clone, Copy, Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
enum Compression {
    None,
    Gzip,
}

#[derive(Clone, Copy, Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
pub(super) enum Temporality {
    Cumulative,
    Delta,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Config {
    endpoint: Option<String>,
    protocol: Option<Protocol>,
    headers: Secrets,
    compression: Option<Compression>,
    certificate: Option<PathBuf>,
    client_certificate: Option<PathBuf>,
    client_key: Option<PathBuf>,
    timeout: Option<Period>,
    retry_for: Option<Period>,
    exit_timeout: Option<Period>,
    interval: Option<Period>,
    temporality: Option<Temporality>,
    metrics: Option<bool>,
    traces: Option<bool>,
    logs: Option<bool>,
    kernel_spans: bool,
    attributes: BTreeMap<String, String>,
}

/// Where and how one signal is sent.
pub(super) struct Target {
    pub(super) url: Url,
    pub(super) protocol: Protocol,
    pub(super) headers: HeaderMap,
    pub(super) gzip: bool,
    pub(super) certificate: Option<PathBuf>,
    /// A certificate and its key.
    pub(super) identity: Option<[PathBuf; 2]>,
    pub(super) timeout: Duration,
}

pub(super) struct Settings {
    pub(super) metrics: Option<Target>,
    pub(super) traces: Option<Target>,
    pub(super) logs: Option<Target>,
    pub(super) retry_for: Duration,
    pub(super) exit_timeout: Duration,
    pub(super) interval: Duration,
    pub(super) temporality: Temporality,
    pub(super) kernel_spans: bool,
    pub(super) attributes: BTreeMap<String, String>,
}

/// An empty variable counts as unset.
pub(super) fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

/// The specification has a variable with a bad value ignored, with a warning. It may be meant for another program.
fn unless_bad<T>(parsed: Result<T>) -> Option<T> {
    static WARNED: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    let warn = |error: &anyhow::Error| {
        let cause = printable(&format!("{error:#}"), 300).to_string();
        if WARNED.lock().is_ok_and(|mut warned| warned.insert(cause.clone())) {
            tracing::warn!("{cause}. It is ignored");
        }
    };
    parsed.inspect_err(warn).ok()
}

fn milliseconds(name: &str, text: &str) -> Option<Duration> {
    let period = format!("{text}ms").parse::<Period>().map(|period| period.0);
    unless_bad(period.map_err(|_| anyhow!("{name}: `{text}` is not a number of milliseconds, from 1 to a year's")))
}

/// `key=value,key=value`, percent-encoded. The error quotes none of it.
fn pairs(name: &str, text: &str) -> Vec<(String, String)> {
    let decoded = |text: &str| percent_decode_str(text.trim()).decode_utf8_lossy().into_owned();
    let pair = |pair: &str| pair.split_once('=').map(|(key, value)| (decoded(key), decoded(value)));
    let pairs: Option<_> = text.split(',').filter(|pair| !pair.trim().is_empty()).map(pair).collect();
    unless_bad(pairs.with_context(|| format!("{name} must be `key=value` pairs, parted by commas"))).unwrap_or_default()
}

impl Settings {
    pub(super) fn new(options: &Options) -> Result<Self> {
        let config: Config = options.parse()?;
        let is = |name: &str, word: &str| variable(name).is_some_and(|value| value.eq_ignore_ascii_case(word));
        let target = |signal: &'static str, wanted: Option<bool>| {
            let by_default = !is("OTEL_SDK_DISABLED", "true") && !is(&format!("OTEL_{signal}_EXPORTER"), "none");
            wanted.unwrap_or(by_default).then(|| Signal { signal, config: &config, options }.target()).transpose()
        };
        let (metrics, traces) = (target("METRICS", config.metrics)?, target("TRACES", config.traces)?);
        let logs = target("LOGS", config.logs)?;
        let temporalities =
            [("cumulative", Temporality::Cumulative), ("delta", Temporality::Delta), ("lowmemory", Temporality::Delta)];
        let of_metrics = Signal { signal: "METRICS", config: &config, options };
        let temporality = of_metrics.word(config.temporality, "TEMPORALITY_PREFERENCE", &temporalities);

        let listed = "OTEL_RESOURCE_ATTRIBUTES";
        let mut attributes: BTreeMap<_, _> = pairs(listed, &variable(listed).unwrap_or_default()).into_iter().collect();
        attributes.extend(variable("OTEL_SERVICE_NAME").map(|name| ("service.name".to_owned(), name)));
        attributes.extend(config.attributes);
        let every = "OTEL_METRIC_EXPORT_INTERVAL";
        let interval = || variable(every).and_then(|text| milliseconds(every, &text));
        Ok(Self {
            metrics,
            traces,
            logs,
            retry_for: config.retry_for.map_or(Duration::from_secs(60), |period| period.0),
            exit_timeout: config.exit_timeout.map_or(Duration::from_secs(5), |period| period.0),
            interval: config.interval.map(|period| period.0).or_else(interval).unwrap_or(Duration::from_secs(5)),
            temporality,
            kernel_spans: config.kernel_spans,
            attributes,
        })
    }
}

struct Signal<'a> {
    /// As the variables spell it.
    signal: &'static str,
    config: &'a Config,
    options: &'a Options,
}

impl Signal<'_> {
    /// The name and value of this signal's own variable, else of the one for all signals.
    fn variable(&self, key: &str) -> Option<(String, String)> {
        let names = [format!("OTEL_EXPORTER_OTLP_{}_{key}", self.signal), format!("OTEL_EXPORTER_OTLP_{key}")];
        names.into_iter().find_map(|name| variable(&name).map(|value| (name, value)))
    }

    fn word<T: Copy>(&self, given: Option<T>, key: &str, words: &[(&str, T)]) -> T {
        let Some((name, value)) = self.variable(key).filter(|_| given.is_none()) else {
            return given.unwrap_or(words[0].1);
        };
        let found = words.iter().find(|word| word.0.eq_ignore_ascii_case(&value)).map(|word| word.1);
        let valid: Vec<_> = words.iter().map(|word| word.0).collect();
        let complaint = || format!("{name}: gputap does not send `{value}`, only `{}`", valid.join("` or `"));
        unless_bad(found.with_context(complaint)).unwrap_or(words[0].1)
    }

    fn target(&self) -> Result<Target> {
        let config = self.config;
        let protocol =
            self.word(config.protocol, "PROTOCOL", &[("http/protobuf", Protocol::Http), ("grpc", Protocol::Grpc)]);
        let compressions = [("none", Compression::None), ("gzip", Compression::Gzip)];
        let path = |given: &Option<PathBuf>, key| given.clone().or_else(|| Some(self.variable(key)?.1.into()));
        let identity =
            match (path(&config.client_certificate, "CLIENT_CERTIFICATE"), path(&config.client_key, "CLIENT_KEY")) {
                (Some(certificate), Some(key)) => Some([certificate, key]),
                (None, None) => None,
                _ => bail!(self.options.error("client_key", "it and `client_certificate` go together")),
            };
        let timeout = || self.variable("TIMEOUT").and_then(|(name, text)| milliseconds(&name, &text));
        Ok(Target {
            url: self.url(protocol)?,
            protocol,
            headers: self.headers()?,
            gzip: self.word(config.compression, "COMPRESSION", &compressions) == Compression::Gzip,
            certificate: path(&config.certificate, "CERTIFICATE"),
            identity,
            timeout: config.timeout.map(|period| period.0).or_else(timeout).unwrap_or(Duration::from_secs(10)),
        })
    }

    fn url(&self, protocol: Protocol) -> Result<Url> {
        let parse = |text: &str| {
            // gRPC's endpoints are often written without a scheme.
            let insecure = self.variable("INSECURE").is_some_and(|(_, value)| value.eq_ignore_ascii_case("true"));
            let scheme = if protocol == Protocol::Http || text.contains("://") {
                ""
            } else if insecure {
                "http://"
            } else {
                "https://"
            };
            let url =
                Url::parse(&format!("{scheme}{text}")).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
            let url = url.context("it must be a URL such as http://localhost:4318")?;
            ensure!(
                protocol == Protocol::Http || (url.username(), url.password()) == ("", None),
                "gRPC takes credentials as headers"
            );
            Ok(url)
        };
        let inherited = self.variable("ENDPOINT").filter(|_| self.config.endpoint.is_none());
        let inherited =
            inherited.and_then(|(name, text)| Some((unless_bad(parse(&text).context(name.clone()))?, name)));
        let (mut url, is_whole) = match (&self.config.endpoint, inherited) {
            (Some(text), _) => (parse(text).map_err(|cause| self.options.error("endpoint", cause))?, false),
            (None, Some((url, name))) => (url, name.contains(self.signal)),
            (None, None) => (
                parse(if protocol == Protocol::Http { "http://localhost:4318" } else { "http://localhost:4317" })?,
                false,
            ),
        };
        if protocol == Protocol::Http && !is_whole {
            // People paste the URL of one signal.
            let base =
                ["/", "/v1/metrics", "/v1/traces", "/v1/logs"].into_iter().fold(url.path(), str::trim_end_matches);
            url.set_path(&format!("{base}/v1/{}", self.signal.to_lowercase()));
        }
        Ok(url)
    }

    fn headers(&self) -> Result<HeaderMap> {
        const FORBIDDEN: &str = "one has a character that HTTP forbids";
        let header = |(key, value): (String, String)| HeaderName::try_from(key).ok().zip(value.try_into().ok());
        let inherited = self.variable("HEADERS").and_then(|(name, text)| {
            let all: Option<Vec<(HeaderName, HeaderValue)>> = pairs(&name, &text).into_iter().map(header).collect();
            unless_bad(all.with_context(|| format!("{name}: {FORBIDDEN}")))
        });
        let given: Option<Vec<_>> = self.config.headers.0.clone().into_iter().map(header).collect();
        let given = given.ok_or_else(|| self.options.error("headers", FORBIDDEN))?;
        let mut headers = HeaderMap::new();
        for (key, mut value) in inherited.into_iter().flatten().chain(given) {
            value.set_sensitive(true);
            headers.insert(key, value);
        }
        Ok(headers)
    }
}

impl Target {
    /// The receiver, without what may be secret.
    pub(super) fn shown(&self) -> String {
        self.url.origin().ascii_serialization()
    }

    /// A receiver may quote the credentials that it refuses.
    pub(super) fn redact(&self, text: &str) -> String {
        let values = self.headers.values().filter_map(|value| value.to_str().ok()).flat_map(str::split_whitespace);
        let in_query = self.url.query().into_iter().flat_map(|query| query.split(['&', '=']));
        let secrets = values.chain(self.url.password()).chain(in_query).filter(|secret| secret.len() > 3);
        // A URL's password is sent encoded.
        let text = text.split_inclusive("Basic ").next().unwrap_or_default();
        secrets.fold(text.to_owned(), |text, secret| text.replace(secret, "***"))
    }
}
