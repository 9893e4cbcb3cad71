//! What every store must do, and what SQLite's does across restarts.
#![allow(clippy::unwrap_used)]

use std::sync::Arc;

use fissile_store::{Change, Error, EventKind, Record, Source, SqliteStore, Store, follow};
use futures_util::StreamExt;
use futures_util::future::join_all;
use serde_json::{Value, json};
use tempfile::TempDir;

const THINGS: &str = "things";

fn open() -> (Arc<dyn Store>, TempDir) {
    let folder = tempfile::tempdir().unwrap();
    (Arc::new(SqliteStore::open(&folder.path().join("store.db")).unwrap()), folder)
}

fn thing(name: &str, size: u32) -> Value {
    json!({ "metadata": { "namespace": "default", "name": name }, "spec": { "size": size } })
}

fn edited(record: &Record, member: &str, value: Value) -> Value {
    let mut object = record.to_value().unwrap();
    object[member] = value;
    object
}

#[tokio::test]
async fn an_object_is_created_once_and_deleted_once() {
    let (store, _folder) = open();
    let created = store.create(THINGS, thing("a", 1)).await.unwrap();
    assert!(matches!(store.create(THINGS, thing("a", 2)).await, Err(Error::AlreadyExists)));
    assert_eq!(store.get(THINGS, "default", "a").await.unwrap(), created);
    assert_eq!(Record::from_json(&created.json).unwrap(), created);
    assert!(matches!(store.get("others", "default", "a").await, Err(Error::NotFound)));
    assert!(store.list(THINGS, Some("elsewhere")).await.unwrap().records.is_empty());
    assert!(store.delete(THINGS, "default", "a").await.unwrap().version > created.version);
    assert!(matches!(store.delete(THINGS, "default", "a").await, Err(Error::NotFound)));
    assert!(matches!(store.update(THINGS, thing("a", 3)).await, Err(Error::NotFound)));
}

#[tokio::test]
async fn of_many_writers_with_one_version_exactly_one_wins() {
    let (store, _folder) = open();
    let created = store.create(THINGS, thing("a", 0)).await.unwrap();
    let outcomes = join_all(
        (1..=20)
            .map(|size| store.update(THINGS, edited(&created, "spec", json!({ "size": size })))),
    )
    .await;
    assert_eq!(
        outcomes.iter().filter(|outcome| matches!(outcome, Err(Error::Conflict))).count(),
        19
    );
    assert!(
        store.update(THINGS, thing("a", 99)).await.is_ok(),
        "without a version a write is unconditional"
    );
}

#[tokio::test]
async fn spec_and_status_are_written_apart_and_only_the_spec_counts_as_a_generation() {
    let (store, _folder) = open();
    let created = store.create(THINGS, thing("a", 1)).await.unwrap();
    let mut both = edited(&created, "status", json!("fine"));
    both["spec"] = json!("ignored");
    let first = store.update_status(THINGS, both).await.unwrap().to_value().unwrap();
    assert_eq!((&first["spec"]["size"], &first["metadata"]["generation"]), (&json!(1), &json!(1)));
    let second = store.update(THINGS, thing("a", 2)).await.unwrap();
    let stored = second.to_value().unwrap();
    assert_eq!((&stored["status"], &stored["metadata"]["generation"]), (&json!("fine"), &json!(2)));
    assert_eq!(stored["metadata"]["uid"], first["metadata"]["uid"]);
    assert_eq!(
        store.update(THINGS, thing("a", 2)).await.unwrap(),
        second,
        "no change makes no version"
    );
}

#[tokio::test]
async fn a_watch_from_a_list_misses_nothing_and_repeats_nothing() {
    let (store, _folder) = open();
    store.create(THINGS, thing("old", 1)).await.unwrap();
    let listing = store.list(THINGS, None).await.unwrap();
    store.create(THINGS, thing("a", 1)).await.unwrap();
    store.create("others", thing("b", 1)).await.unwrap();
    let events = store.watch(THINGS, listing.version).await.unwrap();
    store.update(THINGS, thing("a", 2)).await.unwrap();
    store.delete(THINGS, "default", "old").await.unwrap();
    let seen: Vec<_> =
        events.take(3).map(|event| event.map(|e| (e.kind, e.record.name)).unwrap()).collect().await;
    assert_eq!(
        seen,
        [
            (EventKind::Added, "a".into()),
            (EventKind::Modified, "a".into()),
            (EventKind::Deleted, "old".into())
        ]
    );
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
