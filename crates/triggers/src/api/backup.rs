//! Gives the queue's content out a page at a time, and takes such pages in, while calls go on.

use axum::Json;
use axum::extract::{Query, State};
use bytes::Bytes;
use fissile_model::Base64;
use fissile_model::api::QueuePage;
use fissile_model::call::{self, Call};
use futures_util::future::try_join_all;
use serde_json::{Value, json};

use super::{Asked, Refusal, bad, decode, number};
use crate::Triggers;
use crate::queue::{self, Filter};

/// Before the number in a token, once the calls have all been given. They go first, so that one which
/// dies meanwhile is not missed.
const DEAD: &str = "dead-";

pub(super) async fn export(
    State(triggers): State<Triggers>,
    Query(asked): Query<Asked>,
) -> Result<Json<QueuePage>, Refusal> {
    let (queue, filter, of_dead) =
        (&triggers.core.queue, asked.filter()?, asked.token.strip_prefix(DEAD));
    let mut after = number("token", of_dead.unwrap_or(&asked.token))?.unwrap_or(0);
    let (mut calls, mut bytes, mut is_dead) = (Vec::new(), 0, of_dead.is_some());
    while calls.len() < QueuePage::MOST_CALLS && bytes < QueuePage::MOST_BYTES / 16 {
        let next = match is_dead {
            true => queue.next_dead(&filter, after).await?,
            false => queue.next_call(filter.namespace.as_deref(), after).await?,
        };
        match next {
            Some((number, call)) => {
                let encoded = call.encode();
                (after, bytes) = (number, bytes + encoded.len());
                calls.push(Base64(encoded));
            }
            None if is_dead => return Ok(Json(QueuePage { calls, next_token: String::new() })),
            None => (after, is_dead) = (0, true),
        }
    }
    Ok(Json(QueuePage { calls, next_token: format!("{}{after}", if is_dead { DEAD } else { "" }) }))
}

pub(super) async fn import(
    State(triggers): State<Triggers>,
    Query(asked): Query<Asked>,
    body: Bytes,
) -> Result<Json<Value>, Refusal> {
    let page: QueuePage = serde_json::from_slice(&body).map_err(bad)?;
    let calls =
        page.calls.iter().map(|encoded| decode(&encoded.0)).collect::<Result<Vec<_>, _>>()?;
    if calls.iter().any(|call| !asked.namespace.is_empty() && call.namespace != asked.namespace) {
        return Err(bad("a call is of another namespace than the query names"));
    }
    let count = try_join_all(calls.iter().map(|call| restore(&triggers, call))).await?.len();
    Ok(Json(json!({ "count": count })))
}

/// It keeps its time, so one from an old backup becomes a dead letter and does not run.
async fn restore(triggers: &Triggers, call: &Call) -> Result<(), queue::Error> {
    let (queue, namespace) = (&triggers.core.queue, Some(call.namespace.clone()));
    if call.delivery.died_at.is_none() {
        let key = call::id_of(&["import", &call.namespace, &call.id].map(str::as_bytes));
        return triggers.calls.store_once(call, Some(&key)).await;
    }
    let same = Filter { namespace, source: Some(call.source), id: Some(call.id.clone()) };
    let mut after = 0;
    while let Some((number, letter)) = queue.next_dead(&same, after).await? {
        if letter.delivery.died_at == call.delivery.died_at {
            return Ok(());
        }
        after = number;
    }
    queue.bury(call).await
}
