//! The hosts of the Ingresses that have `tls`, and the secrets with their certificates.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use rustls::pki_types::ServerName;
use rustls::server::ParsedCertificate;
use rustls::sign::CertifiedKey;
use smallvec::SmallVec;

use super::{bare_host, wildcard_of};
use crate::guard::SecretSlot;

#[derive(Clone, Default)]
pub(crate) struct Certificates {
    /// A wildcard is here without its `*`. The oldest Ingress's offer comes first.
    hosts: HashMap<Box<[u8]>, SmallVec<[Offer; 1]>>,
    pub(super) default: Option<Arc<SecretSlot>>,
}

/// An Ingress's certificate for a host.
#[derive(Clone)]
pub(super) struct Offer {
    /// Without one, the host has the default certificate.
    pub secret: Option<Arc<SecretSlot>>,
    /// Under `tls`. Otherwise only a rule names the host, and the certificate must be valid for it.
    pub is_listed: bool,
    /// For a wildcard's: the hosts of other namespaces, which it is not for.
    pub barred: Option<Arc<HashSet<Box<[u8]>>>>,
}

impl Offer {
    fn certificate(&self) -> Option<Arc<CertifiedKey>> {
        self.secret.as_ref()?.certificate()
    }

    fn valid_for(&self, host: &[u8]) -> Option<Arc<CertifiedKey>> {
        self.certificate().filter(|certified| is_valid_for(certified, &bare_host(host)))
    }
}

impl Certificates {
    pub(super) fn add(&mut self, host: &str, offer: Offer) {
        self.hosts.entry(host.trim_start_matches('*').as_bytes().into()).or_default().push(offer);
    }

    fn of(&self, host: &[u8]) -> impl Iterator<Item = &Offer> + Clone {
        let name = bare_host(host);
        let wildcard = wildcard_of(&name).and_then(|rest| self.hosts.get(rest));
        let all = [self.hosts.get(&*name), wildcard].into_iter().flatten().flatten();
        all.filter(move |offer| offer.barred.as_ref().is_none_or(|hosts| !hosts.contains(&*name)))
    }

    pub fn cover(&self, host: &[u8]) -> bool {
        !self.hosts.is_empty()
            && self.of(host).any(|it| it.is_listed || it.valid_for(host).is_some())
    }

    pub fn find(&self, host: &str) -> Option<Arc<CertifiedKey>> {
        let offers = self.of(host.as_bytes());
        let valid = offers.clone().find_map(|offer| offer.valid_for(host.as_bytes()));
        valid.or_else(|| offers.filter(|offer| offer.is_listed).find_map(Offer::certificate))
    }

    pub fn fallback(&self) -> Option<Arc<CertifiedKey>> {
        self.default.as_ref()?.certificate()
    }
}

pub(crate) fn is_valid_for(certified: &CertifiedKey, host: &[u8]) -> bool {
    let leaf = certified.end_entity_cert().and_then(ParsedCertificate::try_from);
    let both = leaf.ok().zip(ServerName::try_from(host).ok());
    both.is_some_and(|(leaf, name)| rustls::client::verify_server_name(&leaf, &name).is_ok())
}
