//! What SQLite's store does beyond the suite: when a watch falls behind, and across restarts.

use std::sync::Arc;

use fissile_reconcile::{Change, follow};
use fissile_store::{Error, Source, SqliteStore, Store};
use futures_util::StreamExt;
use serde_json::Value;
use tempfile::TempDir;

use crate::suite::THINGS;

pub fn open() -> (Arc<dyn Store>, TempDir) {
    let folder = tempfile::tempdir().unwrap();
    (Arc::new(SqliteStore::open(&folder.path().join("store.db")).unwrap()), folder)
}

fn thing(name: &str, size: u32) -> Value {
    crate::suite::thing("default", name, size)
}

#[tokio::test]
async fn a_follower_that_falls_too_far_behind_lists_again() {
    let (store, _folder) = open();
    store.create(THINGS, thing("gone", 1)).await.unwrap();
    let mut changes = follow(store.clone(), THINGS);
    assert!(
        matches!(changes.next().await, Some(Change::Reset(listing)) if listing.has("default", "gone"))
    );
    let deleted = store.delete(THINGS, "default", "gone").await.unwrap();
    let created = store.create(THINGS, thing("big", 0)).await.unwrap();
    for round in 0..10 {
        let mut object = thing("big", round);
        object["padding"] = "x".repeat(1 << 20).into();
        store.update(THINGS, object).await.unwrap();
    }
    assert!(matches!(store.watch(THINGS, deleted.version).await, Err(Error::Expired)));
    let Some(Change::Reset(listing)) = changes.next().await else {
        panic!("it should have listed again")
    };
    assert!(
        listing.version > created.version
            && listing.has("default", "big")
            && !listing.has("default", "gone")
    );
}

#[tokio::test]
async fn versions_go_on_after_a_restart_and_only_a_current_watch_resumes() {
    let (store, folder) = open();
    let kept = store.create(THINGS, thing("a", 1)).await.unwrap();
    store.create(THINGS, thing("b", 1)).await.unwrap();
    let last = store.delete(THINGS, "default", "b").await.unwrap().version;
    drop(store);
    let store = SqliteStore::open(&folder.path().join("store.db")).unwrap();
    assert!(matches!(store.watch(THINGS, kept.version).await, Err(Error::Expired)));
    assert!(matches!(store.watch(THINGS, last + 1).await, Err(Error::Expired)));
    let mut events = store.watch(THINGS, last).await.unwrap();
    assert_eq!(store.list(THINGS, None).await.unwrap().records, [kept]);
    store.create(THINGS, thing("c", 1)).await.unwrap();
    assert_eq!(events.next().await.unwrap().unwrap().record.version, last + 1);
}
