//! Parquet in object stores. Every server is on 127.0.0.1, and no client is left to look for a cloud.

mod azurite;
mod credentials;
mod minio;
mod mounted;
