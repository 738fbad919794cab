//! A prefix in S3, GCS or Azure, with the credentials that each one's own tools would use.

mod aws;
mod azure;
mod google;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use gputap_config::Secrets;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::azure::{AzureConfigKey, MicrosoftAzureBuilder};
use object_store::gcp::{GoogleCloudStorageBuilder, GoogleConfigKey};
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt, ObjectStoreScheme, RetryConfig};
use regex::Regex;
use url::Url;

/// The job waits for the trial.
const TRIAL_TIMEOUT: Duration = Duration::from_secs(20);

enum Builder {
    /// With whether the options name the region.
    Amazon(AmazonS3Builder, bool),
    Google(GoogleCloudStorageBuilder),
    Azure(MicrosoftAzureBuilder),
}

pub(crate) struct Bucket {
    pub(crate) url: Url,
    pub(crate) root: Path,
    builder: Box<Builder>,
}

fn parsed<Key: std::str::FromStr>(options: &Secrets) -> Result<Vec<(Key, &String)>> {
    let key = |key: &String| key.to_lowercase().parse().map_err(|_| anyhow!("this store has no option `{key}`"));
    options.0.iter().map(|(name, value)| Ok((key(name)?, value))).collect()
}

impl Bucket {
    pub(crate) fn parse(url: Url, options: &Secrets) -> Result<Self> {
        let has_user = !url.username().is_empty() && !url.scheme().starts_with("abfs");
        ensure!(
            !has_user && url.password().is_none() && url.query().is_none(),
            "credentials go in the environment or in `options`, not in the URL"
        );
        let unknown =
            || anyhow!("`{}://` is no store that gputap writes to; there are s3://, gs:// and az://", url.scheme());
        let (scheme, root) = ObjectStoreScheme::parse(&url).map_err(|_| unknown())?;
        // The builders share no trait.
        macro_rules! configured {
            ($from_environment:expr, $key:ty) => {{
                let mut builder = $from_environment;
                for (key, value) in parsed::<$key>(options)? {
                    builder = builder.with_config(key, value);
                }
                builder.with_url(url.as_str())
            }};
        }
        let builder = match scheme {
            ObjectStoreScheme::AmazonS3 => {
                let names_region = parsed(options)?.iter().any(|(key, _)| matches!(key, AmazonS3ConfigKey::Region));
                Builder::Amazon(configured!(AmazonS3Builder::from_env(), AmazonS3ConfigKey), names_region)
            }
            ObjectStoreScheme::GoogleCloudStorage => {
                Builder::Google(configured!(GoogleCloudStorageBuilder::from_env(), GoogleConfigKey))
            }
            ObjectStoreScheme::MicrosoftAzure => Builder::Azure(configured!(azure::from_environment(), AzureConfigKey)),
            _ => return Err(unknown()),
        };
        Ok(Self { url, root, builder: Box::new(builder) })
    }

    /// Tells it from a bucket of the same name in another store.
    pub(crate) fn identity(&self) -> Result<String> {
        let place = match &*self.builder {
            Builder::Amazon(builder, _) => aws::endpoint(&aws::with_profile(builder.clone())?),
            Builder::Google(_) => None,
            Builder::Azure(builder) => builder.get_config_value(&AzureConfigKey::AccountName),
        };
        // An endpoint can have a password in it.
        let place = place.map(|place| format!("-{:08x}", crc32fast::hash(place.trim_end_matches('/').as_bytes())));
        Ok(format!("{}{}", self.url.as_str().trim_end_matches('/'), place.unwrap_or_default()))
    }

    /// Requests are given up soon, since the spool sends a file again.
    pub(crate) async fn connect(&self) -> Result<Arc<dyn ObjectStore>> {
        let retry = RetryConfig { max_retries: 3, ..RetryConfig::default() };
        Ok(match &*self.builder {
            Builder::Amazon(builder, names_region) => {
                let mut builder = aws::with_credentials(aws::with_profile(builder.clone())?)?;
                if !names_region && self.url.scheme() != "https" {
                    builder = aws::with_buckets_region(builder, self.url.host_str().unwrap_or_default()).await;
                }
                Arc::new(builder.with_retry(retry).build()?)
            }
            Builder::Google(builder) => Arc::new(google::with_credentials(builder.clone())?.with_retry(retry).build()?),
            Builder::Azure(builder) => Arc::new(azure::with_plain_http(builder.clone()).with_retry(retry).build()?),
        })
    }

    /// Stores an object and removes it, with little patience.
    pub(crate) async fn try_out(&self, objects: &dyn ObjectStore, run: &str) -> Result<()> {
        let trial = self.root.clone().join(format!(".{run}.trial"));
        let stored = tokio::time::timeout(TRIAL_TIMEOUT, objects.put(&trial, "".into())).await;
        let stored = stored.context("it did not answer").and_then(|stored| Ok(stored?));
        stored.with_context(|| format!("a trial write to {} failed", self.url)).map_err(redacted)?;
        // Credentials may allow writing alone.
        let _ = tokio::time::timeout(TRIAL_TIMEOUT, objects.delete(&trial)).await;
        Ok(())
    }
}

fn credentials_error(cause: impl std::error::Error + Send + Sync + 'static) -> object_store::Error {
    object_store::Error::Generic { store: "credentials", source: format!("{:#}", anyhow!(cause)).into() }
}

/// An error without what may be secret. A URL's query can hold a signature, and a store's answer can quote the request.
pub(crate) fn redacted(error: anyhow::Error) -> anyhow::Error {
    let mut text = String::new();
    // Each of object_store's errors repeats its cause.
    for cause in error.chain().map(ToString::to_string) {
        if !text.contains(&cause) {
            text = if text.is_empty() { cause } else { format!("{text}: {cause}") };
        }
    }
    let rules = [
        (r"(?s)(?:<\?xml[^>]*>\s*)?<Error>.*?<Code>([^<]*)</Code>.*?<Message>([^<\n]*).*", "$1: $2"),
        (r"(?s)<Error>.*", ""),
        (r"(://[^\s?]*)\?\S*", "$1"),
        (r"://[^\s/]*:[^\s/]*@", "://"),
    ];
    for (pattern, with) in rules {
        text =
            Regex::new(pattern).map_or_else(|_| String::new(), |pattern| pattern.replace_all(&text, with).into_owned());
    }
    anyhow!(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_keeps_its_cause_and_loses_signatures_and_quoted_requests() {
        let answer = "<?xml version=\"1.0\"?>\n<Error><Code>Denied</Code><Message>No.</Message><Request>token:SECRET</Request></Error>";
        let error = anyhow!("PUT https://user:SECRET@host/a?sig=SECRET gave 403: {answer}").context("it failed");
        assert_eq!(redacted(error).to_string(), "it failed: PUT https://host/a gave 403: Denied: No.");
    }

    #[test]
    fn each_clouds_url_gives_its_prefix() {
        for url in [
            "s3://b/some/where",
            "gs://b/some/where/",
            "az://c/some/where",
            "abfss://c@a.dfs.core.windows.net/some/where",
        ] {
            assert_eq!(Bucket::parse(url.parse().unwrap(), &Secrets::default()).unwrap().root.as_ref(), "some/where");
        }
    }
}
