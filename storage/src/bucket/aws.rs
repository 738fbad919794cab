//! S3 as AWS's own tools reach it: by the profile, the SDK's chain of credentials, and the bucket's own region.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use aws_config::default_provider::credentials::DefaultCredentialsChain;
use aws_config::profile::ProfileSet;
use aws_config::provider_config::ProviderConfig;
use aws_config::{BehaviorVersion, Region as AwsRegion};
use aws_credential_types::provider::ProvideCredentials;
use object_store::aws::AmazonS3ConfigKey::*;
use object_store::aws::{AmazonS3Builder, AwsCredential};
use object_store::{ClientConfigKey, CredentialProvider};

use super::credentials_error;

/// Keys that name no end are looked up again this often, since another program may be renewing them in their file.
const KEEP_ENDLESS_KEYS: Duration = Duration::from_secs(5);
/// Others are renewed this long before their end, or halfway there if that is later.
const RENEW_AHEAD: Duration = Duration::from_secs(300);
const REGION_TIMEOUT: Duration = Duration::from_secs(3);
const SOURCES_OF_CREDENTIALS: [&str; 5] =
    ["aws_access_key_id", "role_arn", "sso_session", "sso_start_url", "credential_process"];

fn profiles() -> Result<ProfileSet> {
    let (files, variables, paths) = Default::default();
    // It only reads files, and waits for nothing.
    futures::executor::block_on(aws_config::profile::load(&files, &variables, &paths, None))
        .context("cannot read ~/.aws")
}

pub(super) fn endpoint(builder: &AmazonS3Builder) -> Option<String> {
    builder.get_config_value(&S3Endpoint).or(builder.get_config_value(&Endpoint))
}

/// Adds the region and the endpoint of the profile, and plain HTTP where the endpoint asks for it.
pub(super) fn with_profile(mut builder: AmazonS3Builder) -> Result<AmazonS3Builder> {
    let profiles = profiles()?;
    for (name, key) in [("region", Region), ("endpoint_url", Endpoint)] {
        if let Some(value) = profiles.get(name).filter(|_| builder.get_config_value(&key).is_none()) {
            builder = builder.with_config(key, value);
        }
    }
    let is_plain = endpoint(&builder).is_some_and(|url| url.starts_with("http://"));
    Ok(if is_plain { builder.with_config(Client(ClientConfigKey::AllowHttp), "true") } else { builder })
}

/// Leaves the credentials to the SDK's chain, unless object_store has been told where they are.
pub(super) fn with_credentials(builder: AmazonS3Builder) -> Result<AmazonS3Builder> {
    let is_set = |key| builder.get_config_value(&key).is_some();
    if is_set(AccessKeyId) || is_set(WebIdentityTokenFile) {
        return Ok(builder);
    }
    let (profiles, is_named) = (profiles()?, std::env::var("AWS_PROFILE").is_ok_and(|name| !name.is_empty()));
    let name = profiles.selected_profile();
    ensure!(!is_named || profiles.get_profile(name).is_some(), "there is no AWS profile `{name}`");
    let has_profile = SOURCES_OF_CREDENTIALS.iter().any(|key| profiles.get(key).is_some());
    let has_service = [MetadataEndpoint, ContainerCredentialsRelativeUri, ContainerAuthorizationTokenFile].map(is_set);
    if !has_profile && has_service.contains(&true) {
        return Ok(builder);
    }
    let region = builder.get_config_value(&Region).unwrap_or_else(|| "us-east-1".to_owned());
    Ok(builder.with_credentials(Arc::new(Chain { region, kept: Default::default() })))
}

/// Asks the store for the bucket's region, which any answer names. Another store than AWS is asked only if none is set.
pub(super) async fn with_buckets_region(builder: AmazonS3Builder, bucket: &str) -> AmazonS3Builder {
    let server = match (endpoint(&builder), builder.get_config_value(&Region)) {
        (Some(_), Some(_)) => return builder,
        (Some(endpoint), None) => endpoint,
        (None, region) => format!("https://s3.{}.amazonaws.com", region.as_deref().unwrap_or("us-east-1")),
    };
    let region = async {
        let client = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none()).timeout(REGION_TIMEOUT);
        let answer =
            client.build().ok()?.head(format!("{}/{bucket}", server.trim_end_matches('/'))).send().await.ok()?;
        let region = answer.headers().get("x-amz-bucket-region")?.to_str().ok()?;
        // It becomes a part of a host's name.
        let is_name = !region.is_empty() && region.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
        is_name.then(|| region.to_owned())
    };
    region.await.into_iter().fold(builder, AmazonS3Builder::with_region)
}

#[derive(Debug)]
struct Keys {
    keys: Arc<AwsCredential>,
    renew_at: SystemTime,
    end: Option<SystemTime>,
}

#[derive(Debug)]
struct Chain {
    region: String,
    kept: tokio::sync::Mutex<Option<Keys>>,
}

impl Chain {
    /// With a new chain each time, since one reads the profile only once.
    async fn look_up(&self) -> object_store::Result<Keys> {
        let config = ProviderConfig::without_region().with_behavior_version(Some(BehaviorVersion::latest()));
        let chain = DefaultCredentialsChain::builder().configure(config).region(AwsRegion::new(self.region.clone()));
        let found = chain.build().await.provide_credentials().await.map_err(credentials_error)?;
        let (now, end) = (SystemTime::now(), found.expiry());
        let left = end.map(|end| end.duration_since(now).unwrap_or_default());
        let keys = AwsCredential {
            key_id: found.access_key_id().to_owned(),
            secret_key: found.secret_access_key().to_owned(),
            token: found.session_token().map(str::to_owned),
        };
        let kept_for = left.map_or(KEEP_ENDLESS_KEYS, |left| left.saturating_sub(RENEW_AHEAD).max(left / 2));
        Ok(Keys { keys: Arc::new(keys), renew_at: now + kept_for, end })
    }
}

#[async_trait]
impl CredentialProvider for Chain {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        let mut kept = self.kept.lock().await;
        if let Some(kept) = kept.as_ref().filter(|kept| SystemTime::now() < kept.renew_at) {
            return Ok(kept.keys.clone());
        }
        match (self.look_up().await, kept.as_ref()) {
            (Ok(fresh), _) => Ok(kept.insert(fresh).keys.clone()),
            (Err(_), Some(old)) if old.end.is_some_and(|end| SystemTime::now() < end) => Ok(old.keys.clone()),
            (Err(error), _) => Err(error),
        }
    }
}
