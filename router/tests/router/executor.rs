//! A stand-in for the executor.

use fissile_link::{Assignment, Endpoint, Grant, ToRouter};
use fissile_model::ObjectName;
use futures_util::{SinkExt, StreamExt};
use serde_json::json;
use tokio::net::TcpListener;

pub fn assignment(function: &ObjectName, endpoint: Endpoint, slots: u32) -> ToRouter {
    let grants = (slots > 0).then(|| Grant {
        instance: "i".into(),
        endpoint,
        slots,
        once: false,
        adopted: false,
    });
    ToRouter::Assign(Assignment {
        function: function.clone(),
        sequence: 1,
        grants: grants.into_iter().collect(),
        backlog_limit: None,
    })
}

/// Grants one slot at `origin`, and then keeps the link alive.
pub async fn start(origin: Endpoint) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        let mut link =
            tokio_tungstenite::accept_async(listener.accept().await.unwrap().0).await.unwrap();
        let mut first = Some(assignment(&ObjectName::new("default", "f"), origin, 1));
        while let Some(Ok(_)) = link.next().await {
            for message in first.take().into_iter().chain([ToRouter::Synced]) {
                let _ = link.send(json!(message).to_string().into()).await;
            }
        }
    });
    url
}
