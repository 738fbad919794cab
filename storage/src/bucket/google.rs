//! The kinds of Google's credentials that object_store does not know: workload identity, and impersonation.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use google_cloud_auth::credentials::{AccessTokenCredentials, external_account, impersonated};
use object_store::CredentialProvider;
use object_store::gcp::{GcpCredential, GoogleCloudStorageBuilder, GoogleConfigKey};
use serde_json::Value;

use super::credentials_error;

/// The library renews its token by itself.
#[derive(Debug)]
struct Tokens(AccessTokenCredentials);

#[async_trait]
impl CredentialProvider for Tokens {
    type Credential = GcpCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<GcpCredential>> {
        Ok(Arc::new(GcpCredential { bearer: self.0.access_token().await.map_err(credentials_error)?.token }))
    }
}

pub(super) fn with_credentials(builder: GoogleCloudStorageBuilder) -> Result<GoogleCloudStorageBuilder> {
    use GoogleConfigKey::{ApplicationCredentials, BearerToken, ServiceAccount, ServiceAccountKey};
    if [ServiceAccount, ServiceAccountKey, BearerToken].iter().any(|key| builder.get_config_value(key).is_some()) {
        return Ok(builder);
    }
    let usual = || Some(std::env::home_dir()?.join(".config/gcloud/application_default_credentials.json"));
    let path = builder.get_config_value(&ApplicationCredentials).map(PathBuf::from).or_else(usual);
    // object_store says what is wrong with a file that cannot be read.
    let file: Value = path.and_then(|path| serde_json::from_slice(&std::fs::read(path).ok()?).ok()).unwrap_or_default();
    let tokens = match file["type"].as_str() {
        Some("external_account") => external_account::Builder::new(file).build_access_token_credentials()?,
        Some("impersonated_service_account") => impersonated::Builder::new(file).build_access_token_credentials()?,
        _ => return Ok(builder),
    };
    Ok(builder.with_credentials(Arc::new(Tokens(tokens))))
}
