//! What is passed on to the router's internal listener, so that clients need only this service:
//! test calls, questions about dead letters, and the queue for a backup.

use std::time::{Duration, Instant};

use axum::Json;
use axum::body::Body;
use axum::extract::rejection::BytesRejection;
use axum::extract::{RawQuery, State};
use axum::http::{HeaderMap, HeaderName, HeaderValue, Method, header};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use fissile_fetcher::{plain_client, root_cause};
use fissile_model::api::{DEAD_LETTERS_HERE, QUEUE, QueuePage};
use fissile_model::call::{DEAD_LETTERS, NAMESPACE_HEADER};
use fissile_model::report::{TestAnswer, TestCall};
use futures_util::{StreamExt, stream};
use reqwest::Url;
use serde_json::{Value, json};
use utoipa::{IntoParams, ToSchema};

use super::document::Routes;
use super::error::{Name, Params, json_body};
use super::resources::Scope;
use super::rights::{Caller, Need};
use super::{Api, ApiError};

const TIMED_OUT: Duration = Duration::from_secs(3);

#[derive(IntoParams)]
#[allow(dead_code, reason = "it describes a query that is passed on unread")]
struct Letters {
    /// All if it is not given.
    namespace: Option<String>,
    /// `async`, `timer`, `mq` or `watch`. All if it is not given.
    queue: Option<String>,
    /// For `show`.
    id: Option<String>,
    /// For `list`: the most in one page, up to 1000.
    limit: Option<u32>,
    /// For `list`: the last page's `nextToken`.
    token: Option<String>,
}

#[derive(IntoParams)]
#[allow(dead_code, reason = "it describes a query that is passed on unread")]
struct Pages {
    /// All if it is not given.
    namespace: Option<String>,
    /// The last page's `nextToken`.
    token: Option<String>,
}

#[derive(ToSchema)]
#[allow(dead_code, reason = "it describes a body that is passed on unread")]
struct ChosenLetters {
    ids: Option<Vec<String>>,
    all: Option<bool>,
}

pub(super) fn add(routes: &mut Routes) {
    let summary = "Call a function, or FUNCTION:NAME for an alias or a version. The answer is a line of JSON with status, headers and seconds, and then the body";
    routes
        .describe(Method::POST, "/v2/functions/{name}/test", summary)
        .query::<Scope>()
        .needs(Need::Namespace)
        .takes::<TestCall>()
        .gives_bytes()
        .handle(test);
    for (method, action, summary) in [
        (Method::GET, "list", "A page of dead letters, oldest first"),
        (Method::GET, "show", "One dead letter, whole"),
        (Method::POST, "redrive", "Deliver dead letters again"),
        (Method::POST, "purge", "Delete dead letters"),
    ] {
        let path = format!("{DEAD_LETTERS_HERE}/{action}");
        let operation = routes
            .describe(method.clone(), &path, summary)
            .needs(Need::NamespaceOrAll)
            .query::<Letters>();
        if method == Method::POST { operation.takes::<ChosenLetters>() } else { operation }
            .gives_content(200, "application/json", json!({ "type": "object" }))
            .handle(
                async move |api, caller: Caller, query, body: Result<Bytes, BytesRejection>| {
                    if action != "list" {
                        caller.require_deploying()?;
                    }
                    ask_triggers(api, method, action, query, body?).await
                },
            );
    }
    routes
        .describe(
            Method::GET,
            QUEUE,
            "A page of the queued calls and then the dead letters, for a backup",
        )
        .needs(Need::NamespaceOrAll)
        .query::<Pages>()
        .gives::<QueuePage>(200)
        .handle(async |api, caller: Caller, query| {
            caller.require_deploying()?;
            ask_triggers(api, Method::GET, "export", query, Bytes::new()).await
        });
    // A stored call has headers that only the router may set, so no named token can bring one.
    routes
        .describe(Method::POST, QUEUE, "Put such a page's calls and dead letters into the queue")
        .takes::<QueuePage>()
        .gives_content(200, "application/json", json!({ "type": "object" }))
        .handle(async |api, query, body: Body| {
            let body = axum::body::to_bytes(body, QueuePage::MOST_BYTES)
                .await
                .map_err(ApiError::bad_request)?;
            ask_triggers(api, Method::POST, "import", query, body).await
        });
}

fn internal_url(api: &Api, path: &str) -> Result<Url, ApiError> {
    let mut url: Url = api.platform.info().internal.parse().map_err(ApiError::internal)?;
    url.set_path(path);
    Ok(url)
}

async fn send(
    api: &Api,
    method: Method,
    url: Url,
    mut headers: HeaderMap,
    body: Bytes,
) -> Result<reqwest::Response, ApiError> {
    headers.insert("x-fissile-token", api.token.parse().map_err(ApiError::internal)?);
    let client = plain_client().redirect(reqwest::redirect::Policy::none()).build();
    let request = client.map_err(ApiError::internal)?.request(method, url).headers(headers);
    let request = if body.is_empty() { request } else { request.body(body) };
    request.send().await.map_err(away)
}

fn away(error: reqwest::Error) -> ApiError {
    ApiError::unavailable(format!("the call to the router failed: {}", root_cause(&error)))
}

/// The function's answer is wrapped, so that a browser neither follows it nor stores its cookies.
async fn test(
    State(api): State<Api>,
    name: Name,
    scope: Params<Scope>,
    body: Result<Bytes, BytesRejection>,
) -> Result<Response, ApiError> {
    let function = scope.0.of(&name.0);
    api.require_callee(&function).await?;
    let TestCall { method, path, headers: given, body } = json_body(body)?;
    let method =
        if method.is_empty() { Ok(Method::GET) } else { method.to_ascii_uppercase().parse() };
    let method = method.map_err(|_| ApiError::bad_request("the method is not an HTTP method"))?;
    let base = match &*function.namespace {
        "default" => format!("/fission-function/{}/", function.name),
        _ => format!("/fission-function/{function}/"),
    };
    let (path, query) =
        path.split_once('?').map_or((&*path, None), |(path, query)| (path, Some(query)));
    let mut url = internal_url(&api, &[&base, path.trim_start_matches('/')].concat())?;
    url.set_query(query);
    if !url.path().starts_with(&base) {
        return Err(ApiError::bad_request("the subpath must not lead out of the function"));
    }
    let mut headers = HeaderMap::new();
    for (name, value) in given.iter().take(256) {
        let pair =
            name.parse::<HeaderName>().ok().zip(HeaderValue::from_bytes(value.as_bytes()).ok());
        let wrong =
            || ApiError::bad_request(format!("'{}' is not a valid header", name.escape_debug()));
        let (name, value) = pair.ok_or_else(wrong)?;
        headers.append(name, value);
    }
    headers.remove(header::CONTENT_LENGTH);
    headers.insert(NAMESPACE_HEADER, function.namespace.parse().map_err(ApiError::internal)?);
    let began = Instant::now();
    let response = send(&api, method, url, headers, body.0).await?;
    let text = |value: &HeaderValue| String::from_utf8_lossy(value.as_bytes()).into_owned();
    let answer = TestAnswer {
        status: response.status().as_u16(),
        headers: response
            .headers()
            .iter()
            .map(|(name, value)| (name.to_string(), text(value)))
            .collect(),
        seconds: began.elapsed().as_secs_f64(),
    };
    let first = stream::iter([Ok(Bytes::from(format!("{}\n", json!(answer))))]);
    let body = Body::from_stream(first.chain(response.bytes_stream()));
    Ok(([(header::CONTENT_TYPE, "application/octet-stream")], body).into_response())
}

pub(super) async fn ask_triggers(
    State(api): State<Api>,
    method: Method,
    action: &str,
    RawQuery(query): RawQuery,
    body: Bytes,
) -> Result<Json<Value>, ApiError> {
    let mut url = internal_url(&api, &[DEAD_LETTERS, action].concat())?;
    url.set_query(query.as_deref());
    let (ask, began) = (
        || send(&api, method.clone(), url.clone(), HeaderMap::new(), body.clone()),
        Instant::now(),
    );
    let mut response = ask().await?;
    // A read that has timed out may have met an election among the queue's servers.
    if method == Method::GET && response.status() == 503 && began.elapsed() >= TIMED_OUT {
        response = ask().await?;
    }
    let (status, text) = (response.status(), response.text().await.map_err(away)?);
    let answer: Value = serde_json::from_str(&text).unwrap_or_default();
    let message = answer["message"].as_str().unwrap_or(text.trim());
    match status.as_u16() {
        200 => Ok(Json(answer)),
        400 | 413 => Err(ApiError::bad_request(message)),
        404 => Err(ApiError::new(404, "NotFound", message)),
        501 => Err(ApiError::new(503, "NoTriggers", message)),
        507 => Err(ApiError::new(507, "QueueFull", message)),
        _ => Err(ApiError::unavailable(message)),
    }
}
