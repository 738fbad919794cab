//! The variables of Azure's own tools, which object_store knows by other names or not at all.

use object_store::ClientConfigKey;
use object_store::azure::AzureConfigKey::{self, AccessKey, AccountName, Client, Endpoint, SasKey, UseEmulator};
use object_store::azure::MicrosoftAzureBuilder;

fn connection_string(text: &str) -> Vec<(AzureConfigKey, String)> {
    let pairs: Vec<_> = text.split(';').filter_map(|pair| pair.split_once('=')).collect();
    let value = |key: &str| pairs.iter().find(|pair| pair.0.trim().eq_ignore_ascii_case(key)).map(|pair| pair.1.trim());
    let protocol = value("DefaultEndpointsProtocol").unwrap_or("https");
    let composed = value("AccountName")
        .zip(value("EndpointSuffix"))
        .map(|(name, suffix)| format!("{protocol}://{name}.blob.{suffix}"));
    // One with a signature may name the account only in its endpoint.
    let in_endpoint = value("BlobEndpoint").and_then(|url| url.split_once("://")?.1.split('.').next());
    let values = [
        (AccountName, value("AccountName").or(in_endpoint)),
        (AccessKey, value("AccountKey")),
        (SasKey, value("SharedAccessSignature")),
        (Endpoint, value("BlobEndpoint").or(composed.as_deref())),
        (UseEmulator, value("UseDevelopmentStorage")),
    ];
    values.into_iter().filter_map(|(key, value)| Some((key, value?.to_owned()))).collect()
}

/// object_store's own variables come first. If they name another account, the others are not meant for this one.
pub(super) fn from_environment() -> MicrosoftAzureBuilder {
    let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    let plain = [(AccountName, "AZURE_STORAGE_ACCOUNT"), (AccessKey, "AZURE_STORAGE_KEY")];
    let plain = plain.into_iter().filter_map(|(key, name)| Some((key, variable(name)?)));
    let values =
        variable("AZURE_STORAGE_CONNECTION_STRING").map_or_else(|| plain.collect(), |text| connection_string(&text));
    let builder = MicrosoftAzureBuilder::from_env();
    let account = builder.get_config_value(&AccountName);
    if values.iter().any(|(key, name)| *key == AccountName && account.as_ref().is_some_and(|own| own != name)) {
        return builder;
    }
    values.into_iter().fold(builder, |builder, (key, value)| match builder.get_config_value(&key) {
        Some(_) if key != UseEmulator => builder,
        _ => builder.with_config(key, value),
    })
}

pub(super) fn with_plain_http(builder: MicrosoftAzureBuilder) -> MicrosoftAzureBuilder {
    let is_plain = builder.get_config_value(&Endpoint).is_some_and(|url| url.starts_with("http://"));
    if is_plain { builder.with_config(Client(ClientConfigKey::AllowHttp), "true") } else { builder }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_connection_string_gives_its_account_its_secret_and_its_endpoint() {
        let with_key = "DefaultEndpointsProtocol=https;AccountName=team;AccountKey=a2V5==;EndpointSuffix=example.net";
        let expected = [(AccountName, "team"), (AccessKey, "a2V5=="), (Endpoint, "https://team.blob.example.net")];
        assert_eq!(connection_string(with_key), expected.map(|(key, value)| (key, value.to_owned())));
        let signed = "BlobEndpoint=https://team.blob.example.net/; SharedAccessSignature=sv=1&sig=x;";
        let expected = [(AccountName, "team"), (SasKey, "sv=1&sig=x"), (Endpoint, "https://team.blob.example.net/")];
        assert_eq!(connection_string(signed), expected.map(|(key, value)| (key, value.to_owned())));
    }
}
