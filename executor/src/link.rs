//! The executor's end of a router's stream.

use axum::extract::ws::{Message, WebSocket};
use fissile_link::{HEARTBEAT, SILENCE, ToExecutor, ToRouter};
use tokio::sync::mpsc;
use tokio::time::{Instant, interval, timeout};

use crate::driver::{Event, Events, Session};

/// A router that falls this many messages behind is cut off, and catches up by reconnecting.
const BACKLOG: usize = 65_536;

pub(crate) async fn serve(mut socket: WebSocket, events: Events) {
    let Ok(Some(ToExecutor::Hello { version, router, holdings })) =
        timeout(SILENCE, receive(&mut socket)).await
    else {
        return;
    };
    let (outbox, mut outgoing) = mpsc::channel(BACKLOG);
    let session = Session { router, id: uuid::Uuid::new_v4() };
    if events.send(Event::Hello { session: session.clone(), holdings, outbox }).await.is_err() {
        return;
    }
    let (mut heartbeat, mut heard, mut synced) = (interval(HEARTBEAT), Instant::now(), false);
    heartbeat.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    loop {
        let outgoing = tokio::select! {
            biased;
            message = outgoing.recv() => message,
            message = receive(&mut socket) => {
                let Some(message) = message else { break };
                heard = Instant::now();
                if events.send(Event::Received(session.clone(), message)).await.is_err() {
                    break;
                }
                continue;
            }
            _ = heartbeat.tick(), if synced => (heard.elapsed() < SILENCE).then_some(ToRouter::Synced),
        };
        synced |= outgoing == Some(ToRouter::Synced);
        let Some(Ok(text)) = outgoing.map(|it| serde_json::to_string(&it.for_version(version)))
        else {
            break;
        };
        if !matches!(timeout(SILENCE, socket.send(Message::text(text))).await, Ok(Ok(()))) {
            break;
        }
    }
    let _ = events.send(Event::Disconnected(session)).await;
}

/// Skips messages that it does not know, which a newer router may send.
async fn receive(socket: &mut WebSocket) -> Option<ToExecutor> {
    loop {
        if let Message::Text(text) = socket.recv().await?.ok()?
            && let Ok(message) = serde_json::from_str(&text)
        {
            return Some(message);
        }
    }
}
