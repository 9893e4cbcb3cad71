//! Reads certificates and their keys.

use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::server::ParsedCertificate;
use rustls::sign::CertifiedKey;

/// From a chain and a key in PEM. The error says whether the key is at fault, and why.
pub(crate) fn certified(chain: &[u8], key: &[u8]) -> Result<CertifiedKey, (bool, String)> {
    let certificates = CertificateDer::pem_slice_iter(chain).collect::<Result<Vec<_>, _>>();
    let certificates = certificates.map_err(|error| (false, error.to_string()))?;
    if certificates.is_empty() {
        return Err((false, "it holds no PEM certificate".into()));
    }
    let private = PrivateKeyDer::from_pem_slice(key)
        .map_err(|error| (true, format!("no PEM key: {error}")))?;
    CertifiedKey::from_der(certificates, private, &provider()).map_err(|error| match error {
        rustls::Error::InconsistentKeys(_) => {
            (true, format!("it is not the key of its certificate: {error}"))
        }
        rustls::Error::InvalidCertificate(_) => (false, format!("it must be X.509 v3: {error}")),
        _ => (true, "it must be RSA of 2,048 to 4,096 bits, P-256, P-384 or Ed25519".into()),
    })
}

pub(crate) fn provider() -> CryptoProvider {
    #[allow(deprecated, reason = "ring is the provider that Pingora links")]
    rustls::crypto::ring::default_provider()
}

pub(crate) fn is_valid_for(certified: &CertifiedKey, host: &[u8]) -> bool {
    let leaf = certified.end_entity_cert().and_then(ParsedCertificate::try_from);
    let both = leaf.ok().zip(ServerName::try_from(host).ok());
    both.is_some_and(|(leaf, name)| rustls::client::verify_server_name(&leaf, &name).is_ok())
}
