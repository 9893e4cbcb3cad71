//! Writes the ledger that says in which order namespaces came to serve their hosts and paths.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use fissile_model::ObjectName;
use fissile_model::ingress::{Arbiter, LEDGER, Owner, Page, TenureKey};
use fissile_reconcile::{Change, Mirror, Requeue};
use fissile_store::kubernetes::{self, KubeStore, OWNED};
use fissile_store::{Error, Record, Store, Version};
use serde_json::json;

use super::{Controller, State};

/// An entry lapses when two sweeps in a row find it unused, so that a route which is deleted and
/// made again keeps its place.
const SWEEP_INTERVAL: Duration = Duration::from_secs(60);
/// After a write, so that a burst of routes takes few.
const PAUSE: Duration = Duration::from_millis(50);

#[derive(Default)]
pub(super) struct Ledger {
    pages: Mirror<(Version, Page)>,
    next_number: u64,
    swept: Option<Instant>,
    unused: HashSet<TenureKey>,
    lapsed: HashSet<TenureKey>,
}

impl Ledger {
    pub fn note(&mut self, change: Change, arbiter: &mut Arbiter<Owner>) {
        for name in self.pages.apply(change, |record, _| read(record)) {
            self.publish(&name, arbiter);
        }
    }

    fn publish(&mut self, name: &ObjectName, arbiter: &mut Arbiter<Owner>) {
        let page = self.pages.get(name).map(|(_, page)| page);
        let after_last = page.and_then(|page| page.0.values().max()).map_or(0, |last| last + 1);
        self.next_number = self.next_number.max(after_last);
        arbiter.set_page(&name.name, page);
    }

    fn sweep(&mut self, arbiter: &Arbiter<Owner>) {
        let keys = self.pages.values().flat_map(|(_, page)| page.0.keys().copied());
        let unused: HashSet<_> = keys.filter(|key| !arbiter.is_in_use(*key)).collect();
        self.lapsed = &unused & &self.unused;
        (self.unused, self.swept) = (unused, Some(Instant::now()));
    }

    /// A page as it should be, if one is not, with the version that it replaces.
    fn next_write(
        &mut self,
        home: &str,
        arbiter: &Arbiter<Owner>,
    ) -> Option<(ObjectName, Option<Version>, Page)> {
        let room = Page::SIZE - self.next_number % Page::SIZE;
        let new = arbiter.unrecorded(room as usize);
        if !new.is_empty() {
            let name = ObjectName::new(home, &Page::name_for(self.next_number));
            let (version, page) = self.pages.get(&name).cloned().unzip();
            let mut page = page.unwrap_or_default();
            for (key, number) in new.into_iter().zip(self.next_number..) {
                page.0.entry(key).or_insert(number);
            }
            return Some((name, version, page));
        }
        self.lapsed.retain(|key| !arbiter.is_in_use(*key));
        let mut pages = self.pages.iter().take_while(|_| !self.lapsed.is_empty());
        let Some((name, (version, page))) =
            pages.find(|(_, (_, page))| page.0.keys().any(|key| self.lapsed.contains(key)))
        else {
            self.lapsed.clear();
            return None;
        };
        let mut page = page.clone();
        page.0.retain(|key, _| !self.lapsed.contains(key));
        Some((name.clone(), Some(*version), page))
    }
}

fn read(record: &Record) -> Option<(Version, Page)> {
    Some((record.version, Page::from_json(&record.json)?))
}

impl Controller {
    pub(super) async fn keep_ledger(&self, cluster: &KubeStore) -> Result<Requeue, Error> {
        let api = cluster.api();
        let (write, until_sweep) = {
            let State { ledger, arbiter, .. } = &mut *self.state.lock();
            // The routes of a namespace that cannot be read are unknown, not gone.
            if ledger.swept.is_none_or(|at| at.elapsed() >= SWEEP_INTERVAL)
                && cluster.refused().is_empty()
            {
                ledger.sweep(arbiter);
            }
            let left = ledger.swept.and_then(|at| SWEEP_INTERVAL.checked_sub(at.elapsed()));
            (ledger.next_write(api.namespace(), arbiter), left.unwrap_or(SWEEP_INTERVAL))
        };
        let Some((name, version, page)) = write else { return Ok(Requeue::After(until_sweep)) };
        if page.0.is_empty() {
            api.delete(Page::COLLECTION, &name.namespace, &name.name, None).await?;
            return Ok(Requeue::After(until_sweep));
        }
        let metadata = json!({
            "namespace": name.namespace,
            "name": name.name,
            "labels": { OWNED: LEDGER },
            "resourceVersion": version.map(|version| version.to_string()),
        });
        let object = json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": page.to_data() });
        let written = kubernetes::record(match version {
            Some(_) => api.replace(Page::COLLECTION, &object).await?,
            None => api.create(Page::COLLECTION, &object).await?,
        })?;
        {
            let State { ledger, arbiter, .. } = &mut *self.state.lock();
            ledger.pages.put(&written, |record, _| (read(record), true));
            ledger.publish(&name, arbiter);
            self.queue.extend(arbiter.settle().owners);
        }
        tokio::time::sleep(PAUSE).await;
        Ok(Requeue::After(Duration::ZERO))
    }
}
