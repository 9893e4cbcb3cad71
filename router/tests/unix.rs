//! An instance may listen on a Unix socket. It runs in a process of its own, because `allocation`
//! counts what any router thread allocates.
#![allow(clippy::unwrap_used)]

#[path = "router/executor.rs"]
mod executor;

use std::sync::Arc;

use fissile_link::Address;
use fissile_router::{Config, Listener, Router};
use fissile_store::{SqliteStore, Store};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UnixListener};

#[tokio::test]
async fn a_request_reaches_an_instance_on_a_unix_socket() {
    let folder = tempfile::tempdir().unwrap();
    let store = Arc::new(SqliteStore::open(&folder.path().join("store.db")).unwrap());
    let route = json!({ "relativeurl": "/f", "method": "GET", "functionref": { "type": "name", "name": "f" } });
    for (collection, spec) in [("functions", json!({})), ("httptriggers", route)] {
        let object = json!({ "metadata": { "namespace": "default", "name": "f" }, "spec": spec });
        store.create(collection, object).await.unwrap();
    }
    let path = folder.path().join("instance");
    let instance = UnixListener::bind(&path).unwrap();
    let executor = executor::start(Address::Unix(path.into()).into()).await;
    let socket = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = socket.local_addr().unwrap();
    let listeners = vec![Listener { socket, is_internal: false, tls: None }];
    let router =
        Router::start(Config::default(), listeners, store, executor, &Default::default()).unwrap();
    router.open();
    router.ready().await;

    let mut client = TcpStream::connect(address).await.unwrap();
    client.write_all(b"GET /f HTTP/1.0\r\n\r\n").await.unwrap();
    let (mut call, _) = instance.accept().await.unwrap();
    let mut line = [0; 14];
    call.read_exact(&mut line).await.unwrap();
    assert_eq!(&line, b"GET / HTTP/1.1");
    call.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok").await.unwrap();
    let mut response = String::new();
    client.read_to_string(&mut response).await.unwrap();
    assert!(
        response.starts_with("HTTP/1.1 200 OK") && response.ends_with("\r\n\r\nok"),
        "{response}"
    );
}
