//! The fetcher of a pod, called as the executor and the kubelet call it.

use std::net::SocketAddr;

use fissile_fetcher::pod::{
    CallError, Client, Holding, Holdings, Loader, Order, Runtimes, Sidecar, drained_path,
};
use fissile_fetcher::{RuntimeClient, plain_client};
use fissile_keys::Key;
use fissile_model::{Archive, Base64, File, ObjectMeta, ObjectName, RevisionId, Slots};
use tempfile::TempDir;

async fn serve(routes: axum::Router) -> SocketAddr {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(axum::serve(listener, routes).into_future());
    address
}

/// Beside a runtime that loads anything, and knows nothing of variables.
async fn pod() -> (Client, TempDir) {
    pod_that_offers("").await
}

async fn pod_that_offers(offers: &'static str) -> (Client, TempDir) {
    let (folder, key) = (tempfile::tempdir().unwrap(), Key::derive("token", "fetcher:default"));
    let [code, secrets, configs] =
        ["code", "secrets", "configs"].map(|name| folder.path().join(name));
    [&code, &secrets, &configs].into_iter().for_each(|path| std::fs::create_dir(path).unwrap());
    let runtime =
        serve(axum::Router::new().fallback(async move || [("x-fissile-offers", offers)])).await;
    let loader = Loader { code, secrets, configs, runtime, client: RuntimeClient::new().unwrap() };
    let address =
        serve(Sidecar::new(key.clone(), "uid".into(), Runtimes::One(loader)).routes()).await;
    (Client { http: plain_client().build().unwrap(), address, pod_uid: "uid".into(), key }, folder)
}

fn order() -> Order {
    let function = ObjectName::new("default", "hello");
    Order {
        metadata: ObjectMeta::named(&function),
        holding: Holding {
            instance: "pod".into(),
            function,
            function_uid: "f".into(),
            revision: RevisionId(1),
            slots: Slots::Once,
        },
        archive: Archive::inline("code"),
        stored_at: None,
        keep_archive: false,
        env_version: 2,
        shared: false,
        entry_point: String::new(),
        file_name: String::new(),
        variables: Default::default(),
        needs_variables: false,
        slots_default: false,
        volumes: Vec::new(),
        secrets: vec![File { path: "default/db/password".into(), content: Base64("hush".into()) }],
        configs: Vec::new(),
    }
}

#[tokio::test]
async fn a_pod_loads_one_function_and_says_which() {
    let (client, folder) = pod().await;
    assert_eq!(client.holdings().await, Ok(Holdings::default()));
    client.load(&order()).await.unwrap();
    let read = |path| std::fs::read_to_string(folder.path().join(path)).unwrap();
    assert_eq!([read("code/deployarchive"), read("secrets/default/db/password")], ["code", "hush"]);
    assert_eq!(client.load(&order()).await, Err(CallError::Closed));
    assert_eq!(client.holdings().await.unwrap().loaded, [order().holding]);
}

#[tokio::test]
async fn an_order_with_another_key_or_for_another_pod_changes_nothing() {
    let (mut client, _folder) = pod().await;
    let key = std::mem::replace(&mut client.key, Key::derive("token", "fetcher:other"));
    assert!(client.load(&order()).await.is_err());
    (client.key, client.pod_uid) = (key, "other".into());
    assert!(client.load(&order()).await.is_err());
    client.pod_uid = "uid".into();
    let guess = client.http.get(format!("http://{}/drained/00", client.address)).send().await;
    assert_eq!(guess.unwrap().status(), 401);
    assert_eq!(client.holdings().await, Ok(Holdings::default()));
}

#[tokio::test]
async fn a_pod_that_is_stopping_takes_no_order_and_waits_for_its_release() {
    let (client, _folder) = pod().await;
    client.load(&Order { shared: true, ..order() }).await.unwrap();
    let hook = format!("http://{}{}", client.address, drained_path(&client.key));
    let hook = tokio::spawn(client.http.get(hook).send());
    while !client.holdings().await.unwrap().closed {}
    assert_eq!(client.load(&Order { shared: true, ..order() }).await, Err(CallError::Closed));
    assert!(!hook.is_finished());
    client.release(Some(&order().holding.instance)).await.unwrap();
    assert_eq!(hook.await.unwrap().unwrap().status(), 200);
}

#[tokio::test]
async fn a_runtime_that_ignores_variables_does_not_get_to_serve_without_them() {
    let (client, _folder) = pod().await;
    let error = client.load(&Order { needs_variables: true, ..order() }).await.unwrap_err();
    assert!(error.to_string().contains("cannot take a function's variables"), "{error}");
    assert_eq!(client.holdings().await.unwrap().loaded, []);
}

#[tokio::test]
async fn calls_are_sent_ahead_only_to_a_link_with_one_slot_and_one_function() {
    for (offers, slots, shared, expected) in [
        ("", Slots::Limited(1), false, None),
        ("key", Slots::Limited(1), false, Some((false, false))),
        ("key, mux", Slots::Limited(1), false, Some((true, true))),
        ("key, mux", Slots::Limited(1), true, Some((true, false))),
        ("key, mux", Slots::Limited(2), false, Some((true, false))),
        ("key, mux", Slots::Once, false, Some((true, false))),
    ] {
        let ((client, _folder), holding) = (pod_that_offers(offers).await, order().holding);
        let order = Order { shared, holding: Holding { slots, ..holding }, ..order() };
        let offer = client.load(&order).await.unwrap();
        assert_eq!(offer.as_ref().map(|it| (it.mux, it.in_turn)), expected, "{offers} {slots:?}");
        assert_eq!(client.holdings().await.unwrap().offer, offer);
    }
}
