//! A TLS client's configuration from the settings `ca`, `cert` and `key`, which hold PEM text.

use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};

use super::Settings;
use crate::status::Problem;

/// Without `ca` it trusts what the system does.
pub(super) fn client_config(settings: &Settings) -> Result<ClientConfig, Problem> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(match settings.get("ca") {
        Some(_) => certificates(settings, "ca")?,
        None => rustls_native_certs::load_native_certs().certs,
    });
    #[allow(deprecated, reason = "ring is the provider that Pingora links")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let builder =
        ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let builder = builder.map_err(Problem::settings)?.with_root_certificates(roots);
    if settings.get("cert").or(settings.get("key")).is_none() {
        return Ok(builder.with_no_client_auth());
    }
    let key = PrivateKeyDer::from_pem_slice(settings.required("key")?.as_bytes());
    let key = key.map_err(|_| Problem::settings("key must be an unencrypted key in PEM form"))?;
    let config = builder.with_client_auth_cert(certificates(settings, "cert")?, key);
    config.map_err(|error| Problem::settings(format!("cert and key cannot be used: {error}")))
}

fn certificates(settings: &Settings, name: &str) -> Result<Vec<CertificateDer<'static>>, Problem> {
    let all: Result<Vec<_>, _> =
        CertificateDer::pem_slice_iter(settings.required(name)?.as_bytes()).collect();
    let wrong = || Problem::settings(format!("{name} must be certificates in PEM form"));
    all.ok().filter(|all| !all.is_empty()).ok_or_else(wrong)
}
