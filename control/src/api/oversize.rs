//! Refuses a body by the length that it declares, before its sender is told to go on.

use std::time::Duration;

use axum::extract::Request;
use axum::http::header;
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use fissile_fetcher::MAX_SIZE;
use fissile_model::api::{QUEUE, QueuePage};
use futures_util::StreamExt;

use super::storage::{FISSIONS_ARCHIVES, FORM_OVERHEAD};
use super::{ARCHIVES, ApiError, MAX_OBJECT_SIZE};

/// Many clients read no answer before they have sent all. So a body up to this size is read first.
const DRAINED: u64 = 64 << 20;
const DRAIN_PATIENCE: Duration = Duration::from_secs(10);

pub(super) fn refuse<S: Clone + Send + Sync + 'static>(routes: axum::Router<S>) -> axum::Router<S> {
    routes.layer(middleware::from_fn(check))
}

async fn check(request: Request, next: Next) -> Response {
    let (limit, advice) = match request.uri().path() {
        ARCHIVES => (MAX_SIZE, ""),
        path if path.starts_with(fissile_model::api::VOLUMES) => (u64::MAX, ""),
        QUEUE => (QueuePage::MOST_BYTES as u64, ""),
        FISSIONS_ARCHIVES => (MAX_SIZE + FORM_OVERHEAD, ""),
        _ => (MAX_OBJECT_SIZE as u64, "; upload large archives to /v2/archives"),
    };
    let declared = request.headers().get(header::CONTENT_LENGTH);
    let declared = declared.and_then(|length| length.to_str().ok()?.parse::<u64>().ok());
    let Some(length) = declared.filter(|length| *length > limit) else {
        return next.run(request).await;
    };
    if length <= DRAINED && !request.headers().contains_key(header::EXPECT) {
        let draining = request.into_body().into_data_stream().all(async |part| part.is_ok());
        let _ = tokio::time::timeout(DRAIN_PATIENCE, draining).await;
    }
    let message =
        format!("the body has {length} bytes, and may have at most {} MiB{advice}", limit >> 20);
    ApiError::new(413, "TooLarge", message).into_response()
}
