//! Which namespaces each archive belongs to, in a cluster. A digest is no secret, and whoever may
//! write a package there need not have the install's token.
//!
//! The record is one empty file for each, `DIGEST.NAMESPACE`, on a blob store beside the archives.

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use fissile_model::{Function, Package, Resource};
use fissile_store::Store;
use tokio::sync::{Mutex, MutexGuard, OnceCell};

use super::BlobStore;
use super::collect::digests;

/// Stands for the next namespace that names the archive. No namespace has this name.
const NEXT: &str = "_next";

type Table = HashMap<String, BTreeSet<String>>;

pub(super) struct Owners {
    pub blobs: Box<dyn BlobStore>,
    pub archives: Arc<dyn BlobStore>,
    pub store: Arc<dyn Store>,
    pub scratch: PathBuf,
    /// Only the leader uses it and writes, so the blob store is read once.
    pub table: OnceCell<Mutex<Table>>,
}

impl Owners {
    async fn table(&self) -> io::Result<MutexGuard<'_, Table>> {
        let read = async || {
            let mut table = Table::new();
            for mark in self.blobs.list().await? {
                let Some((id, owner)) = mark.id.split_once('.') else { continue };
                table.entry(id.into()).or_default().insert(owner.into());
            }
            self.adopt(&mut table).await?;
            io::Result::Ok(table.into())
        };
        Ok(self.table.get_or_try_init(read).await?.lock().await)
    }

    /// An archive without a record, from a backup or an earlier release, belongs to all that name it.
    async fn adopt(&self, table: &mut Table) -> io::Result<()> {
        let mut unowned: BTreeSet<_> =
            self.archives.list().await?.into_iter().map(|it| it.id).collect();
        unowned.retain(|id| !table.contains_key(id));
        for kind in [Package::KIND, Function::KIND] {
            for record in
                self.store.list(kind.plural, None).await.map_err(io::Error::other)?.records
            {
                for id in digests(&record).filter(|id| unowned.contains(*id)).collect::<Vec<_>>() {
                    self.add(table, id, &record.namespace).await?;
                }
            }
        }
        Ok(())
    }

    /// To one who has shown that they have the content, or the install's token. `None` is the next.
    pub async fn give(&self, id: &str, namespace: Option<&str>) -> io::Result<()> {
        let table = &mut *self.table().await?;
        match namespace {
            Some(namespace) => self.settle(table, id, namespace).await,
            None => self.add(table, id, NEXT).await,
        }
    }

    /// Whether a namespace may use an archive that exists. It gets one that waits for the next.
    pub async fn claim(&self, id: &str, namespace: &str) -> io::Result<bool> {
        let table = &mut *self.table().await?;
        if !table.contains_key(id) {
            self.adopt(table).await?;
        }
        let has = |owner| table.get(id).is_some_and(|owners| owners.contains(owner));
        match (has(namespace), has(NEXT)) {
            (false, true) => self.settle(table, id, namespace).await.map(|()| true),
            (is_owner, _) => Ok(is_owner),
        }
    }

    pub async fn has(&self, id: &str, namespace: &str) -> io::Result<bool> {
        Ok(self.table().await?.get(id).is_some_and(|owners| owners.contains(namespace)))
    }

    pub async fn archives_of(&self, namespace: &str) -> io::Result<Vec<String>> {
        let table = self.table().await?;
        Ok(table
            .iter()
            .filter(|(_, owners)| owners.contains(namespace))
            .map(|(id, _)| id.clone())
            .collect())
    }

    pub async fn is_recorded(&self, id: &str, namespace: &str) -> bool {
        self.blobs.find(&format!("{id}.{namespace}")).await.is_ok()
    }

    /// Whether every package and function that may name the archive can be seen.
    pub async fn are_in_sight(&self, id: &str, refused: &[String]) -> io::Result<bool> {
        let is_seen = |owner: &String| {
            owner == NEXT || (self.store.covers(Some(owner)) && !refused.contains(owner))
        };
        Ok(match self.table().await?.get(id) {
            Some(owners) => owners.iter().all(is_seen),
            None => self.store.covers(None),
        })
    }

    /// Call it once the archive is gone.
    pub async fn forget(&self, id: &str) -> io::Result<()> {
        let owners = self.table().await?.remove(id);
        for owner in owners.into_iter().flatten() {
            self.blobs.delete(&format!("{id}.{owner}")).await?;
        }
        Ok(())
    }

    async fn settle(&self, table: &mut Table, id: &str, namespace: &str) -> io::Result<()> {
        self.add(table, id, namespace).await?;
        match table.get_mut(id).is_some_and(|owners| owners.remove(NEXT)) {
            true => self.blobs.delete(&format!("{id}.{NEXT}")).await,
            false => Ok(()),
        }
    }

    async fn add(&self, table: &mut Table, id: &str, owner: &str) -> io::Result<()> {
        if table.get(id).is_none_or(|owners| !owners.contains(owner)) {
            let empty = tempfile::NamedTempFile::new_in(&self.scratch)?.into_temp_path();
            self.blobs.put(&format!("{id}.{owner}"), empty).await?;
            table.entry(id.into()).or_default().insert(owner.into());
        }
        Ok(())
    }
}
