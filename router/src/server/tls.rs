//! Certificates by server name: from Ingresses' secrets, and from files, which are read again when
//! they change.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use arc_swap::ArcSwap;
use rustls::ServerConfig;
use rustls::pki_types::PrivateKeyDer;
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use tokio_rustls::TlsAcceptor;

use super::Error;
use crate::decision::Core;
use crate::filter::{certified, is_valid_for, provider};

const RELOAD_INTERVAL: Duration = Duration::from_secs(1);

/// The router's certificates. A client gets the first that is valid for the name that it asks
/// for, or else the very first.
#[derive(Debug)]
pub struct Tls {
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
        let load = |(chain, key): (PathBuf, PathBuf)| {
            Ok(Pair { current: ArcSwap::from_pointee(read(&chain, &key)?), chain, key })
        };
        Ok(Self { pairs: files.into_iter().map(load).collect::<Result<_, Error>>()? })
    }

    pub(super) fn acceptor(self: &Arc<Self>, core: Arc<Core>) -> Result<TlsAcceptor, Error> {
        self.accepting(Some(core), &[b"h2", b"http/1.1", b"http/1.0"])
    }

    /// For a service other than the router, which speaks HTTP/1.1.
    pub fn plain_acceptor(self: &Arc<Self>) -> Result<TlsAcceptor, Error> {
        self.accepting(None, &[b"http/1.1"])
    }

    fn accepting(
        self: &Arc<Self>,
        core: Option<Arc<Core>>,
        protocols: &[&[u8]],
    ) -> Result<TlsAcceptor, Error> {
        let builder = ServerConfig::builder_with_provider(provider().into())
            .with_safe_default_protocol_versions()?;
        let resolver = Resolver { files: self.clone(), core, last_resort: OnceLock::new() };
        let mut config = builder.with_no_client_auth().with_cert_resolver(Arc::new(resolver));
        config.alpn_protocols = protocols.iter().map(|name| name.to_vec()).collect();
        Ok(Arc::new(config).into())
    }

    /// Files that do not make a pair, as in the middle of a renewal, leave the old one in use.
    pub async fn reload_forever(self: Arc<Self>) {
        let mut seen = vec![None; self.pairs.len()];
        loop {
            for (pair, seen) in self.pairs.iter().zip(&mut seen) {
                let content = Some([&pair.chain, &pair.key].map(|path| std::fs::read(path).ok()));
                if std::mem::replace(seen, content) == *seen {
                    continue;
                }
                match read(&pair.chain, &pair.key) {
                    Ok(renewed) => pair.current.store(Arc::new(renewed)),
                    Err(error) => tracing::warn!("{error}; the previous certificate stays in use"),
                }
            }
            tokio::time::sleep(RELOAD_INTERVAL).await;
        }
    }
}

fn read(chain: &Path, key: &Path) -> Result<CertifiedKey, Error> {
    let unusable = |path: &Path, cause: String| Error::Certificate { path: path.to_owned(), cause };
    let [chain_pem, key_pem] = [chain, key]
        .map(|path| std::fs::read(path).map_err(|error| unusable(path, error.to_string())));
    certified(&chain_pem?, &key_pem?)
        .map_err(|(is_key, cause)| unusable(if is_key { key } else { chain }, cause))
}

/// An Ingress's secret goes before the files, and the default secret before the first file.
struct Resolver {
    files: Arc<Tls>,
    core: Option<Arc<Core>>,
    last_resort: OnceLock<Option<Arc<CertifiedKey>>>,
}

impl std::fmt::Debug for Resolver {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.files.fmt(f)
    }
}

impl ResolvesServerCert for Resolver {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let mut files = self.files.pairs.iter().map(|pair| pair.current.load_full());
        let Some(table) = self.core.as_ref().map(|core| core.table.load()) else {
            return files.next();
        };
        let of_name = hello.server_name().and_then(|host| {
            let is_valid = |certified: &Arc<CertifiedKey>| is_valid_for(certified, host.as_bytes());
            table.certificates.find(host).or_else(|| files.clone().find(is_valid))
        });
        let given = of_name.or_else(|| table.certificates.fallback()).or_else(|| files.next());
        given.or_else(|| self.last_resort.get_or_init(self_signed).clone())
    }
}

/// Nobody trusts it. But health checks that send no name, and clients that check nothing, get through.
fn self_signed() -> Option<Arc<CertifiedKey>> {
    let key = rcgen::KeyPair::generate().ok()?;
    let mut content = rcgen::CertificateParams::new(["fissile.invalid".into()]).ok()?;
    content.distinguished_name.push(rcgen::DnType::CommonName, "Fissile fallback certificate");
    let chain = vec![content.self_signed(&key).ok()?.der().clone()];
    let key = PrivateKeyDer::Pkcs8(key.serialize_der().into());
    CertifiedKey::from_der(chain, key, &provider()).ok().map(Arc::new)
}
