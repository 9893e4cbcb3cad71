//! The function of `call-rust`.

use std::time::Duration;

use axum::Json;
use axum::body::to_bytes;
use axum::extract::{Query, Request};
use axum::response::{IntoResponse, Response};
use serde::{Deserialize, Serialize};

static DOWNLOAD: [u8; 102_400] = [b'x'; 102_400];

#[derive(Deserialize)]
pub struct Parameters {
    task: String,
}

#[derive(Serialize)]
struct Answer<'a> {
    task: &'a str,
    caller: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    received: Option<usize>,
}

pub async fn handler(Query(parameters): Query<Parameters>, request: Request) -> Response {
    let (head, body) = request.into_parts();
    let caller = head.headers.get("x-caller").and_then(|value| value.to_str().ok());
    let mut answer =
        Answer { task: &parameters.task, caller: caller.unwrap_or(""), received: None };
    match answer.task {
        "upload" => answer.received = to_bytes(body, usize::MAX).await.ok().map(|all| all.len()),
        "download" => return DOWNLOAD.as_slice().into_response(),
        "wait" => tokio::time::sleep(Duration::from_millis(10)).await,
        _ => {}
    }
    Json(answer).into_response()
}
