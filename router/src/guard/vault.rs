//! What the router keeps of secrets: certificates, password hashes and keys for JWTs, and nothing
//! else. Routes hold a secret's slot, so a change takes effect without a new table.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, OnceLock};

use arc_swap::ArcSwapOption;
use bytes::Bytes;
use fissile_model::access::{JWT_KEY, PASSWORDS_KEY};
use fissile_model::{ObjectName, Resource, Secret};
use fissile_store::{Change, Record};
use rustls::sign::CertifiedKey;

use super::jwt;
use super::passwords::Users;

#[derive(Default)]
pub(crate) struct Vault(HashMap<ObjectName, Arc<SecretSlot>>);

/// Empty while the secret does not exist.
#[derive(Default)]
pub(crate) struct SecretSlot {
    material: ArcSwapOption<Material>,
    pair: ArcSwapOption<Pair>,
}

pub(super) struct Material {
    /// From the key `auth`, and from all keys.
    pub file: Users,
    pub map: Users,
    pub jwt: Option<jwt::Verifier>,
}

impl Material {
    fn of(values: &BTreeMap<String, Bytes>) -> Self {
        let text = |bytes: &Bytes| String::from_utf8_lossy(bytes).into_owned();
        Self {
            file: Users::of_file(&values.get(PASSWORDS_KEY).map(text).unwrap_or_default()),
            map: Users::of(values.iter().map(|(user, hash)| (user.clone(), text(hash)))),
            jwt: values.get(JWT_KEY).and_then(|key| jwt::Verifier::new(key)),
        }
    }
}

/// Whether a guard could pass a client with a secret of these values. `key` is the one that it reads.
pub fn lets_anyone_in(values: &BTreeMap<String, Bytes>, key: Option<&str>) -> bool {
    let material = Material::of(values);
    match key {
        Some(JWT_KEY) => material.jwt.is_some(),
        Some(_) => !material.file.is_empty(),
        None => !material.map.is_empty(),
    }
}

/// It is parsed when it is first needed, as most of a cluster's never are.
struct Pair {
    name: ObjectName,
    pem: [Bytes; 2],
    parsed: OnceLock<Option<Arc<CertifiedKey>>>,
}

impl Pair {
    fn parsed(&self) -> Option<Arc<CertifiedKey>> {
        let parse = || {
            let outcome = crate::server::certified(&self.pem[0], &self.pem[1]);
            let complain = |(_, why): &(_, String)| {
                tracing::warn!("cannot use secret {} for TLS: {why}", self.name)
            };
            outcome.inspect_err(complain).ok().map(Arc::new)
        };
        self.parsed.get_or_init(parse).clone()
    }
}

impl SecretSlot {
    pub(super) fn material(&self) -> Option<Arc<Material>> {
        self.material.load_full()
    }

    pub fn certificate(&self) -> Option<Arc<CertifiedKey>> {
        self.pair.load().as_ref()?.parsed()
    }

    fn is_empty(&self) -> bool {
        self.material.load().is_none() && self.pair.load().is_none()
    }
}

impl Vault {
    pub fn slot(&mut self, name: ObjectName) -> Arc<SecretSlot> {
        self.0.entry(name).or_default().clone()
    }

    pub fn apply(&mut self, change: Change) {
        match change {
            Change::Put(record) => self.put(&record),
            Change::Delete(Record { namespace, name, .. }) => {
                self.clear(&ObjectName { namespace, name })
            }
            Change::Reset(listing) => {
                let gone = self.0.keys().filter(|name| !listing.has(&name.namespace, &name.name));
                gone.cloned().collect::<Vec<_>>().iter().for_each(|name| self.clear(name));
                listing.records.iter().for_each(|record| self.put(record));
            }
        }
    }

    pub fn prune(&mut self) {
        self.0.retain(|_, slot| Arc::strong_count(slot) > 1 || !slot.is_empty());
    }

    fn clear(&mut self, name: &ObjectName) {
        if let Some(slot) = self.0.get(name) {
            slot.material.store(None);
            slot.pair.store(None);
        }
        self.drop_if_unused(name);
    }

    fn drop_if_unused(&mut self, name: &ObjectName) {
        if self.0.get(name).is_some_and(|slot| Arc::strong_count(slot) == 1 && slot.is_empty()) {
            self.0.remove(name);
        }
    }

    fn put(&mut self, record: &Record) {
        let name = ObjectName::new(&record.namespace, &record.name);
        let values =
            Secret::from_json(&record.json).map(|secret| secret.values()).unwrap_or_default();
        let material = Material::of(&values);
        let is_useful =
            !material.file.is_empty() || !material.map.is_empty() || material.jwt.is_some();
        let slot = self.slot(name.clone());
        slot.material.store(is_useful.then(|| material.into()));
        let pem = values.get("tls.crt").cloned().zip(values.get("tls.key").cloned());
        let pair = pem.map(|pem| {
            Arc::new(Pair { name: name.clone(), pem: pem.into(), parsed: OnceLock::new() })
        });
        // A renewal that does not make a pair leaves the old one in use.
        if slot.pair.load().is_none() || pair.as_ref().is_some_and(|pair| pair.parsed().is_some()) {
            slot.pair.store(pair);
        }
        drop(slot);
        self.drop_if_unused(&name);
    }
}
