//! What every store must do. Each rule gets an empty store with two namespaces.

use fissile_store::{Error, EventKind, Record, Store};
use futures_util::StreamExt;
use futures_util::future::join_all;
use serde_json::{Value, json};

/// Kinds that a cluster has. Nothing else is assumed of them.
pub const THINGS: &str = "httptriggers";
const OTHERS: &str = "configmaps";

pub fn thing(namespace: &str, name: &str, size: u32) -> Value {
    json!({ "apiVersion": "fission.io/v1", "kind": "HTTPTrigger", "metadata": { "namespace": namespace, "name": name }, "spec": { "size": size } })
}

fn edited(record: &Record, member: &str, value: Value) -> Value {
    let mut object = record.to_value().unwrap();
    object[member] = value;
    object
}

pub async fn an_object_is_created_once_and_deleted_once(
    store: &dyn Store,
    [here, there]: &[String; 2],
) {
    let thing = |name, size| thing(here, name, size);
    let created = store.create(THINGS, thing("a", 1)).await.unwrap();
    assert!(matches!(store.create(THINGS, thing("a", 2)).await, Err(Error::AlreadyExists)));
    assert_eq!(store.get(THINGS, here, "a").await.unwrap(), created);
    assert_eq!(Record::from_json(&created.json).unwrap(), created);
    assert!(matches!(store.get(OTHERS, here, "a").await, Err(Error::NotFound)));
    assert!(store.list(THINGS, Some(there)).await.unwrap().records.is_empty());
    assert!(store.delete(THINGS, here, "a").await.unwrap().version > created.version);
    assert!(matches!(store.delete(THINGS, here, "a").await, Err(Error::NotFound)));
    assert!(matches!(store.update(THINGS, thing("a", 3)).await, Err(Error::NotFound)));
}

pub async fn of_many_writers_with_one_version_exactly_one_wins(
    store: &dyn Store,
    [here, _]: &[String; 2],
) {
    let thing = |name, size| thing(here, name, size);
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

pub async fn spec_and_status_are_written_apart_and_only_the_spec_counts_as_a_generation(
    store: &dyn Store,
    [here, _]: &[String; 2],
) {
    let thing = |name, size| thing(here, name, size);
    let created = store.create(THINGS, thing("a", 1)).await.unwrap();
    let mut both = edited(&created, "status", json!({ "mood": "fine" }));
    both["spec"] = json!({ "size": 7 });
    let first = store.update_status(THINGS, both).await.unwrap().to_value().unwrap();
    assert_eq!((&first["spec"]["size"], &first["metadata"]["generation"]), (&json!(1), &json!(1)));
    let second = store.update(THINGS, thing("a", 2)).await.unwrap();
    let stored = second.to_value().unwrap();
    assert_eq!(
        (&stored["status"]["mood"], &stored["metadata"]["generation"]),
        (&json!("fine"), &json!(2))
    );
    assert_eq!(stored["metadata"]["uid"], first["metadata"]["uid"]);
    assert_eq!(
        store.update(THINGS, thing("a", 2)).await.unwrap(),
        second,
        "no change makes no version"
    );
}

pub async fn a_watch_from_a_list_misses_nothing_and_repeats_nothing(
    store: &dyn Store,
    [here, there]: &[String; 2],
) {
    let thing = |name, size| thing(here, name, size);
    store.create(THINGS, thing("old", 1)).await.unwrap();
    let listing = store.list(THINGS, None).await.unwrap();
    store.create(THINGS, thing("a", 1)).await.unwrap();
    store.create(OTHERS, json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "namespace": there, "name": "b" } })).await.unwrap();
    let events = store.watch(THINGS, listing.version).await.unwrap();
    store.update(THINGS, thing("a", 2)).await.unwrap();
    store.delete(THINGS, here, "old").await.unwrap();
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

pub async fn a_long_list_is_whole_and_in_order_across_namespaces(
    store: &dyn Store,
    namespaces: &[String; 2],
) {
    let mut names: Vec<_> =
        (0..300).map(|n| (namespaces[usize::from(n % 30 == 0)].clone(), format!("t{n}"))).collect();
    for some in names.chunks(20) {
        for outcome in join_all(
            some.iter().map(|(namespace, name)| store.create(THINGS, thing(namespace, name, 1))),
        )
        .await
        {
            outcome.unwrap();
        }
    }
    names.sort();
    let listed = store.list(THINGS, None).await.unwrap().records;
    assert_eq!(
        listed.into_iter().map(|record| (record.namespace, record.name)).collect::<Vec<_>>(),
        names
    );
}

pub async fn a_name_is_never_read_as_a_path(store: &dyn Store, [here, _]: &[String; 2]) {
    store.create(THINGS, thing(here, "a", 1)).await.unwrap();
    for name in ["", ".", "..", "a/status", "a?x=1", "b/../a", "é"] {
        assert!(matches!(store.get(THINGS, here, name).await, Err(Error::NotFound)), "{name}");
        assert!(matches!(store.delete(THINGS, here, name).await, Err(Error::NotFound)), "{name}");
    }
}
