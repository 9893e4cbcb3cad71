//! The triggers' HTTP service: it stores the routers' async calls, and manages the dead letters.
//! Errors are plain text.

mod backup;

use axum::extract::{DefaultBodyLimit, Query, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use fissile_model::api::QueuePage;
use fissile_model::call::{self, Call, DeliveryState, Source, Time};
use fissile_model::callee;
use fissile_model::validate::is_label;
use futures_util::future::join_all;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::Triggers;
use crate::async_calls::LONGEST_CHAIN;
use crate::queue::{self, Filter};

const USUAL_PAGE: usize = 100;
const LARGEST_PAGE: usize = 1000;
/// Dead letters that are moved together, so that they share the disk's syncs.
const BATCH: usize = 32;

pub(crate) fn routes(triggers: Triggers) -> Router {
    let at = |action| [call::DEAD_LETTERS, action].concat();
    Router::new()
        .route(call::INTAKE, post(store))
        .route(&at("list"), get(list))
        .route(&at("show"), get(show))
        .route(&at("redrive"), post(redrive))
        .route(&at("purge"), post(purge))
        .route(&at("callees"), get(callees))
        .route(&at("export"), get(backup::export))
        .route(
            &at("import"),
            post(backup::import).layer(DefaultBodyLimit::max(QueuePage::MOST_BYTES)),
        )
        .with_state(triggers)
}

struct Refusal(StatusCode, String);

fn bad(message: impl ToString) -> Refusal {
    Refusal(StatusCode::BAD_REQUEST, message.to_string())
}

impl From<queue::Error> for Refusal {
    fn from(error: queue::Error) -> Self {
        match error {
            queue::Error::Full => Self(StatusCode::INSUFFICIENT_STORAGE, error.to_string()),
            _ => Self(StatusCode::SERVICE_UNAVAILABLE, error.to_string()),
        }
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.0, self.1 + "\n").into_response()
    }
}

fn decode(encoded: &Bytes) -> Result<Call, Refusal> {
    let call = Call::decode(encoded).map_err(bad)?;
    let is_named =
        is_label(&call.namespace) && callee::is_valid(&call.function) && call::is_id(&call.id);
    if !is_named || !call.target.starts_with('/') {
        return Err(bad("a call needs an id, a namespace, a function and a path"));
    }
    Ok(call)
}

async fn store(State(triggers): State<Triggers>, body: Bytes) -> Result<StatusCode, Refusal> {
    triggers.calls.store(&decode(&body)?).await?;
    Ok(StatusCode::ACCEPTED)
}

/// Those that have calls in the queue, so that their versions are not collected.
async fn callees(State(triggers): State<Triggers>) -> Result<Json<Value>, Refusal> {
    let lanes = triggers.core.queue.depth().await?.lanes;
    Ok(Json(json!({ "callees": Vec::from_iter(lanes.iter().filter_map(queue::Key::callee)) })))
}

/// An empty value is the same as none.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Asked {
    namespace: String,
    queue: String,
    id: String,
    limit: String,
    token: String,
}

impl Asked {
    fn filter(&self) -> Result<Filter, Refusal> {
        let namespace = Some(self.namespace.clone()).filter(|name| !name.is_empty());
        if namespace.as_deref().is_some_and(|name| !is_label(name)) {
            return Err(bad("namespace must be the name of one"));
        }
        let source = Some(&self.queue).filter(|name| !name.is_empty());
        let source = source.map(|name| serde_json::from_value::<Source>(json!(name))).transpose();
        let source = source.map_err(|_| bad("queue must be async, timer, mq or watch"))?;
        Ok(Filter { namespace, source, id: None })
    }

    /// What is not an id matches nothing.
    fn by_ids<'a>(
        &self,
        ids: impl IntoIterator<Item = &'a String>,
    ) -> Result<Vec<Filter>, Refusal> {
        let (filter, ids) = (self.filter()?, ids.into_iter().filter(|id| call::is_id(id)));
        Ok(ids.map(|id| Filter { id: Some(id.clone()), ..filter.clone() }).collect())
    }
}

fn number<T: std::str::FromStr>(name: &str, text: &str) -> Result<Option<T>, Refusal> {
    let given = Some(text).filter(|text| !text.is_empty());
    given.map(str::parse).transpose().map_err(|_| bad(format!("{name} must be a whole number")))
}

async fn list(
    State(triggers): State<Triggers>,
    Query(asked): Query<Asked>,
) -> Result<Json<Value>, Refusal> {
    let limit = number("limit", &asked.limit)?.filter(|limit| *limit > 0).unwrap_or(USUAL_PAGE);
    let (filter, mut after) = (asked.filter()?, number("token", &asked.token)?.unwrap_or(0));
    let (mut messages, mut token) = (Vec::new(), String::new());
    while let Some((number, letter)) = triggers.core.queue.next_dead(&filter, after).await? {
        if messages.len() == limit.min(LARGEST_PAGE) {
            token = after.to_string();
            break;
        }
        after = number;
        messages.push(json!({
            "id": letter.id,
            "queue": letter.source,
            "namespace": letter.namespace,
            "function": letter.function,
            "reason": letter.delivery.reason,
            "attempts": letter.delivery.attempts,
            "enqueuedAt": letter.enqueued_at,
            "diedAt": letter.delivery.died_at,
        }));
    }
    Ok(Json(json!({ "messages": messages, "nextToken": token })))
}

async fn show(
    State(triggers): State<Triggers>,
    Query(asked): Query<Asked>,
) -> Result<Json<Value>, Refusal> {
    if asked.id.is_empty() {
        return Err(bad("id is required"));
    }
    for filter in asked.by_ids([&asked.id])? {
        if let Some((_, letter)) = triggers.core.queue.next_dead(&filter, 0).await? {
            let mut whole = json!(letter);
            whole["attempts"] = letter.delivery.attempts.into();
            whole["body"] = BASE64_STANDARD.encode(&letter.body).into();
            return Ok(Json(whole));
        }
    }
    Err(Refusal(
        StatusCode::NOT_FOUND,
        format!("dead letter '{}' not found", asked.id.escape_debug()),
    ))
}

/// A misspelled member must not turn a purge of one into a purge of all.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Chosen {
    ids: Option<Vec<String>>,
    all: bool,
}

impl Chosen {
    fn read(body: &[u8]) -> Result<Self, Refusal> {
        let wrong = |error| bad(format!("the body must be like {{\"ids\":[\"...\"]}}: {error}"));
        if body.trim_ascii().is_empty() {
            Ok(Self::default())
        } else {
            serde_json::from_slice(body).map_err(wrong)
        }
    }

    fn filters(&self, asked: &Asked) -> Result<Vec<Filter>, Refusal> {
        match &self.ids {
            Some(ids) if !self.all => asked.by_ids(ids),
            Some(ids) if !ids.is_empty() => Err(bad("give ids or all, not both")),
            _ if !asked.id.is_empty() => asked.by_ids([&asked.id]),
            _ => Ok(vec![asked.filter()?]),
        }
    }
}

async fn redrive(
    State(triggers): State<Triggers>,
    Query(asked): Query<Asked>,
    body: Bytes,
) -> Result<Json<Value>, Refusal> {
    let (chosen, began, mut count) = (Chosen::read(&body)?, Time::now(), 0);
    if chosen.ids.is_none() && !chosen.all {
        return Err(bad("give ids, or all"));
    }
    for filter in chosen.filters(&asked)? {
        if let Err(error) = revive_all(&triggers, &filter, began, &mut count).await {
            let Refusal(status, why) = error.into();
            return Err(Refusal(
                status,
                format!("{why}; {count} were redriven, and the rest stay"),
            ));
        }
    }
    Ok(Json(json!({ "count": count })))
}

/// Those that have died since `began` are left, or one that fails at once would go round for ever.
async fn revive_all(
    triggers: &Triggers,
    filter: &Filter,
    began: Time,
    count: &mut usize,
) -> Result<(), queue::Error> {
    let mut after = 0;
    loop {
        let mut batch = Vec::new();
        while batch.len() < BATCH
            && let Some((number, letter)) = triggers.core.queue.next_dead(filter, after).await?
            && letter
                .delivery
                .died_at
                .is_none_or(|died| died.0.as_millisecond() < began.0.as_millisecond())
        {
            after = number;
            batch.push(revive(triggers, number, letter));
        }
        let outcomes = join_all(batch).await;
        *count += outcomes.iter().flatten().filter(|was_ours| **was_ours).count();
        if outcomes.into_iter().collect::<Result<Vec<_>, _>>()?.len() < BATCH {
            return Ok(());
        }
    }
}

/// It is stored as a call before it is removed, so a crash between the two loses nothing. Of two who
/// redrive it at once, the queue takes one's call, and tells one that it has removed the letter.
async fn revive(triggers: &Triggers, number: u64, letter: Call) -> Result<bool, queue::Error> {
    let (died, place) =
        (letter.delivery.died_at.map(String::from).unwrap_or_default(), number.to_string());
    let key = call::id_of(&[&*letter.id, &died, &place].map(str::as_bytes));
    // Whoever redrives the end of too long a chain wants it made.
    let depth = letter.depth.min(LONGEST_CHAIN);
    let call = Call {
        delivery: DeliveryState::default(),
        enqueued_at: Time::now(),
        deduplicated: false,
        depth,
        ..letter
    };
    triggers.calls.store_once(&call, Some(&key)).await?;
    triggers.core.queue.remove_dead(number).await
}

async fn purge(
    State(triggers): State<Triggers>,
    Query(asked): Query<Asked>,
    body: Bytes,
) -> Result<Json<Value>, Refusal> {
    let mut count = 0;
    for filter in Chosen::read(&body)?.filters(&asked)? {
        count += triggers.core.queue.purge_dead(&filter).await?;
    }
    Ok(Json(json!({ "count": count })))
}
