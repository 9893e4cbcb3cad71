//! The order in which namespaces came to serve their hosts and paths.
//!
//! An object's creation time cannot tell that, because an old object can be edited. So the control
//! service keeps a ledger in ConfigMaps of the install's namespace, which routers read.

use std::collections::{BTreeMap, HashSet};

use sha2::{Digest, Sha256};

use super::Claim;

/// The value of the label `fissile/owned` on the ledger's pages.
pub const LEDGER: &str = "tenure";

/// A digest of a claim's namespace, kind, host and path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TenureKey([u8; 16]);

impl TenureKey {
    pub(super) fn of(claim: &Claim) -> Self {
        let Claim { namespace, kind, shape, .. } = claim;
        let text = format!("{namespace} {} {} {}", *kind as u8, shape.host, shape.path);
        Self(Sha256::digest(text).first_chunk().copied().unwrap_or_default())
    }
}

/// A part of the ledger. A lower number was served earlier.
#[derive(Clone, Default, PartialEq)]
pub struct Page(pub BTreeMap<TenureKey, u64>);

impl Page {
    pub const COLLECTION: &str = "configmaps";
    pub const SIZE: u64 = 1000;

    /// The name of the ConfigMap on which a number belongs.
    pub fn name_for(number: u64) -> String {
        format!("fissile-tenure-{}", number / Self::SIZE)
    }

    pub fn from_json(config_map: &str) -> Option<Self> {
        let object: serde_json::Value = serde_json::from_str(config_map).ok()?;
        let entry = |(key, number): (&String, &serde_json::Value)| {
            let key = TenureKey(hex::FromHex::from_hex(key).ok()?);
            Some((key, number.as_str()?.parse().ok()?))
        };
        Some(Self(object["data"].as_object().into_iter().flatten().filter_map(entry).collect()))
    }

    pub fn to_data(&self) -> BTreeMap<String, String> {
        self.0.iter().map(|(key, number)| (hex::encode(key.0), number.to_string())).collect()
    }
}

/// The namespaces that serve a host.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tenants {
    /// The one that came first is first.
    pub(super) namespaces: Vec<String>,
    /// Those with which one of them shares, or `*`.
    pub(super) guests: HashSet<String>,
}

impl Tenants {
    /// Whose certificate goes first: the lower value's. `None` for a namespace that has no say.
    pub fn precedence(&self, namespace: &str) -> Option<usize> {
        let is_guest = self.guests.contains("*") || self.guests.contains(namespace);
        let own = self.namespaces.iter().position(|it| it == namespace);
        own.or(is_guest.then_some(usize::MAX))
    }
}
