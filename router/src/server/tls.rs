//! Certificates by server name, read from files and read again when those change.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use rustls::ServerConfig;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::server::{ClientHello, ParsedCertificate, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use tokio_rustls::TlsAcceptor;

use super::Error;

const RELOAD_INTERVAL: Duration = Duration::from_secs(1);

/// The router's certificates. A client gets the first that is valid for the name that it asks
/// for, or else the very first.
#[derive(Debug)]
pub struct Tls {
    provider: Arc<CryptoProvider>,
    pairs: Vec<Pair>,
}

#[derive(Debug)]
struct Pair {
    chain: PathBuf,
    key: PathBuf,
    current: ArcSwap<CertifiedKey>,
}

impl Tls {
    /// Each pair is a PEM certificate chain and its PEM key.
    pub fn load(files: impl IntoIterator<Item = (PathBuf, PathBuf)>) -> Result<Self, Error> {
        #[allow(deprecated, reason = "ring is the provider that Pingora links")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let load = |(chain, key): (PathBuf, PathBuf)| {
            Ok(Pair { current: ArcSwap::from_pointee(read(&chain, &key, &provider)?), chain, key })
        };
        Ok(Self { pairs: files.into_iter().map(load).collect::<Result<_, Error>>()?, provider })
    }

    pub(super) fn acceptor(self: &Arc<Self>) -> Result<TlsAcceptor, Error> {
        let builder = ServerConfig::builder_with_provider(self.provider.clone())
            .with_safe_default_protocol_versions()?;
        let mut config = builder.with_no_client_auth().with_cert_resolver(self.clone());
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec(), b"http/1.0".to_vec()];
        Ok(Arc::new(config).into())
    }

    /// Files that do not make a pair, as in the middle of a renewal, leave the old one in use.
    pub(super) async fn reload_forever(self: Arc<Self>) {
        let mut seen = vec![None; self.pairs.len()];
        loop {
            for (pair, seen) in self.pairs.iter().zip(&mut seen) {
                let content = Some([&pair.chain, &pair.key].map(|path| std::fs::read(path).ok()));
                if std::mem::replace(seen, content) == *seen {
                    continue;
                }
                match read(&pair.chain, &pair.key, &self.provider) {
                    Ok(renewed) => pair.current.store(Arc::new(renewed)),
                    Err(error) => tracing::warn!("{error}; the previous certificate stays in use"),
                }
            }
            tokio::time::sleep(RELOAD_INTERVAL).await;
        }
    }
}

fn read(chain: &Path, key: &Path, provider: &CryptoProvider) -> Result<CertifiedKey, Error> {
    let unusable = |path: &Path, cause: String| Error::Certificate { path: path.to_owned(), cause };
    let certificates =
        CertificateDer::pem_file_iter(chain).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let certificates = certificates.map_err(|error| unusable(chain, error.to_string()))?;
    if certificates.is_empty() {
        return Err(unusable(chain, "it holds no PEM certificate".into()));
    }
    let private = PrivateKeyDer::from_pem_file(key)
        .map_err(|error| unusable(key, format!("no PEM key: {error}")))?;
    CertifiedKey::from_der(certificates, private, provider).map_err(|error| {
        unusable(key, format!("it is not the key of {}: {error}", chain.display()))
    })
}

impl ResolvesServerCert for Tls {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let mut certificates = self.pairs.iter().map(|pair| pair.current.load_full());
        let Some(name) = hello.server_name().and_then(|name| ServerName::try_from(name).ok())
        else {
            return certificates.next();
        };
        let is_valid = |certified: &Arc<CertifiedKey>| {
            let leaf = certified.end_entity_cert().and_then(ParsedCertificate::try_from);
            leaf.and_then(|leaf| rustls::client::verify_server_name(&leaf, &name)).is_ok()
        };
        certificates.clone().find(is_valid).or_else(|| certificates.next())
    }
}
