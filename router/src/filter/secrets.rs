//! What the router keeps of secrets: certificates, password hashes and keys for JWTs, and nothing
//! else. Routes hold a secret's slot, so a change takes effect without a new table.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, OnceLock};

use arc_swap::ArcSwapOption;
use bytes::Bytes;
use fissile_model::access::{JWT_KEY, PASSWORDS_KEY};
use fissile_model::{ObjectName, Resource, Secret};
use fissile_reconcile::{Change, Mirror, name_of};
use fissile_store::Record;
use rustls::sign::CertifiedKey;

use super::jwt;
use super::passwords::Users;

#[derive(Default)]
pub(crate) struct Secrets {
    /// Those that a route holds, or that have something of use.
    slots: HashMap<ObjectName, Arc<SecretSlot>>,
    useful: Mirror<()>,
}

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
            let outcome = super::certified(&self.pem[0], &self.pem[1]);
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

    fn fill(&self, record: &Record) {
        let values =
            Secret::from_json(&record.json).map(|secret| secret.values()).unwrap_or_default();
        let material = Material::of(&values);
        let is_useful =
            !material.file.is_empty() || !material.map.is_empty() || material.jwt.is_some();
        self.material.store(is_useful.then(|| material.into()));
        let pem = values.get("tls.crt").cloned().zip(values.get("tls.key").cloned());
        let pair = pem.map(|pem| {
            Arc::new(Pair { name: name_of(record), pem: pem.into(), parsed: OnceLock::new() })
        });
        // A renewal that does not make a pair leaves the old one in use.
        if self.pair.load().is_none() || pair.as_ref().is_some_and(|pair| pair.parsed().is_some()) {
            self.pair.store(pair);
        }
    }

    fn is_empty(&self) -> bool {
        self.material.load().is_none() && self.pair.load().is_none()
    }
}

impl Secrets {
    pub fn slot(&mut self, name: ObjectName) -> Arc<SecretSlot> {
        self.slots.entry(name).or_default().clone()
    }

    pub fn apply(&mut self, change: Change) {
        let Self { slots, useful } = self;
        let touched = useful.apply(change, |record, _| {
            let slot = slots.entry(name_of(record)).or_default();
            slot.fill(record);
            let is_useful = !slot.is_empty();
            if !is_useful && Arc::strong_count(slot) == 1 {
                slots.remove(&name_of(record));
            }
            is_useful.then_some(())
        });
        for slot in
            touched.iter().filter(|name| !useful.contains(name)).filter_map(|name| slots.get(name))
        {
            slot.material.store(None);
            slot.pair.store(None);
        }
    }

    pub fn prune(&mut self) {
        self.slots.retain(|_, slot| Arc::strong_count(slot) > 1 || !slot.is_empty());
    }
}
