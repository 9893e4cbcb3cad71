//! The hosts that are offered a certificate, and the secrets that hold those.

use std::sync::Arc;

use fissile_model::ingress::Tenants;
use rustls::sign::CertifiedKey;
use smallvec::SmallVec;

use super::{Map, host_key, wildcard_of};
use crate::filter::{SecretSlot, is_valid_for};
use crate::message::path::bare_host;

#[derive(Clone, Default)]
pub(crate) struct Certificates {
    /// The oldest comes first.
    offers: Map<Box<[u8]>, SmallVec<[Arc<Offer>; 1]>>,
    /// Where namespaces are guarded, only those that serve a host may give it a certificate.
    tenants: Map<Box<[u8]>, Option<Arc<Tenants>>>,
    pub default: Option<Arc<SecretSlot>>,
}

pub(crate) struct Offer {
    pub host: String,
    pub namespace: String,
    pub seniority: Arc<str>,
    /// Without one, the host has the default certificate.
    pub secret: Option<Arc<SecretSlot>>,
    /// It was asked for this host. Otherwise it counts only if the certificate is valid for that.
    pub is_listed: bool,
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
    pub fn set(&mut self, offer: &Arc<Offer>, is_in: bool) {
        self.offers.edit(host_key(&offer.host), |all| {
            all.retain(|other| !Arc::ptr_eq(other, offer));
            all.extend(is_in.then(|| offer.clone()));
            all.sort_by(|one, other| one.seniority.cmp(&other.seniority));
            !all.is_empty()
        });
    }

    /// Returns whether they differ from those that it had.
    pub fn set_tenants(&mut self, host: &str, tenants: Option<Tenants>) -> bool {
        let key = host_key(host);
        let differs = self.tenants.get(&key).and_then(Option::as_deref) != tenants.as_ref();
        if differs {
            self.tenants.edit(key, |kept| {
                *kept = tenants.map(Arc::new);
                kept.is_some()
            });
        }
        differs
    }

    /// Those of the namespace that has served the host longest come first.
    fn of(&self, host: &[u8]) -> impl Iterator<Item = &Offer> + Clone {
        let name = bare_host(host);
        let keys = || [Some(&name[..]), wildcard_of(&name)].into_iter().flatten();
        let tenants = keys().find_map(|key| self.tenants.get(key)?.as_deref());
        let precedence =
            |offer: &Offer| tenants.map_or(Some(0), |all| all.precedence(&offer.namespace));
        let offers = keys().filter_map(|key| self.offers.get(key)).flatten();
        let mut allowed: SmallVec<[_; 4]> =
            offers.filter_map(|it| Some((precedence(it)?, &**it))).collect();
        allowed.sort_by_key(|(precedence, _)| *precedence);
        allowed.into_iter().map(|(_, offer)| offer)
    }

    pub fn cover(&self, host: &[u8]) -> bool {
        !self.offers.is_empty()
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
