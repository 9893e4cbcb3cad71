//! Asks the triggers, for an async call or about dead letters.

use std::time::{Duration, Instant};

use bytes::Bytes;
use fissile_model::call::{self, Call};
use reqwest::{Method, StatusCode};
use tokio::time::timeout;

use crate::decision::{Core, ForTriggers};
use crate::message::{Refusal, Reply};

/// Between tries. A replica that is replaced must not fail a call.
const PAUSES: [Duration; 3] =
    [Duration::from_millis(10), Duration::from_millis(200), Duration::from_millis(800)];
const STORE_PATIENCE: Duration = Duration::from_secs(15);
const RELAY_PATIENCE: Duration = Duration::from_secs(600);
const NO_TRIGGERS: Refusal =
    Refusal::NotImplemented("this install has no triggers, which async calls need");

/// `body` reads the request's, once there is room for it.
pub(super) async fn ask(
    core: &Core,
    mut request: ForTriggers,
    body: impl Future<Output = Result<Bytes, Refusal>>,
) -> Box<Reply> {
    let (permit, began) = (core.trigger_calls.try_acquire(), Instant::now());
    let outcome = async {
        let base = core.config.triggers_url.as_deref().ok_or(NO_TRIGGERS)?;
        if permit.is_err() {
            return Err(Refusal::QueueAway("too many calls wait to be stored".into()));
        }
        let body = body.await.map_err(|refusal| match refusal {
            Refusal::HeldBodyTooLarge => Refusal::AsyncBodyTooLarge,
            other => other,
        })?;
        let client = || crate::http_client::client().map_err(|why| Refusal::QueueAway(why.into()));
        let ask = |client: &reqwest::Client, method, target: &str| {
            client.request(method, [base, target].concat()).bearer_auth(&core.config.token)
        };
        match &mut request {
            ForTriggers::Store(call, _) => {
                let call = Call { body, ..std::mem::take(call) };
                let reply = Reply::json(202, &serde_json::json!({ "invocationId": call.id }))
                    .header("X-Fission-Invocation-Id", &call.id);
                match core.intake.get() {
                    Some(intake) => {
                        timeout(STORE_PATIENCE, intake(call)).await.unwrap_or_else(|_| {
                            Err(Refusal::QueueAway("the queue does not answer".into()))
                        })?
                    }
                    None => {
                        let client = client()?;
                        store(|| ask(&client, Method::POST, call::INTAKE), &call).await?
                    }
                }
                Ok(reply)
            }
            ForTriggers::Relay { method, target } => {
                relay(ask(&client()?, method.clone(), target).body(body)).await
            }
        }
    };
    let outcome = outcome.await;
    request.answer(core, outcome, began)
}

/// A repeat has the same id, so at worst the call is delivered twice, as any may be.
async fn store(ask: impl Fn() -> reqwest::RequestBuilder, call: &Call) -> Result<(), Refusal> {
    let (encoded, mut pauses) = (call.encode(), PAUSES.into_iter());
    let response = loop {
        match (ask().body(encoded.clone()).timeout(STORE_PATIENCE).send().await, pauses.next()) {
            (Err(error), Some(pause)) if !error.is_timeout() => tokio::time::sleep(pause).await,
            (outcome, _) => break outcome.map_err(away)?,
        }
    };
    match response.status() {
        StatusCode::ACCEPTED => Ok(()),
        StatusCode::INSUFFICIENT_STORAGE => Err(Refusal::QueueFull),
        _ => Err(Refusal::QueueAway(response.text().await.map_err(away)?.trim().into())),
    }
}

async fn relay(request: reqwest::RequestBuilder) -> Result<Box<Reply>, Refusal> {
    let response = request.timeout(RELAY_PATIENCE).send().await.map_err(away)?;
    let status = response.status();
    let media_type = if status.is_success() { "application/json" } else { "text/plain" };
    Ok(Reply::new(status.as_u16()).content(media_type, response.bytes().await.map_err(away)?))
}

fn away(error: reqwest::Error) -> Refusal {
    Refusal::QueueAway(format!("the triggers do not answer: {}", error.without_url()).into())
}
