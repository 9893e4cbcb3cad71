//! Passes a request on to the process that leads. One process at a time runs builds and decides which
//! archives may go, so what touches those is its to answer. Any replica answers the rest.

use std::net::SocketAddr;
use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::extract::{Request, State};
use axum::http::{HeaderValue, Method, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use fissile_fetcher::{plain_client, root_cause};
use fissile_model::{Function, FunctionAlias, FunctionVersion, Package, Resource};
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, timeout};

use super::storage::FISSIONS_ARCHIVES;
use super::{ARCHIVES, Api, ApiError, GARBAGE, LINES, access};
use crate::Standing;

/// Long enough for a Lease to lapse and another replica to take it.
const PATIENCE: Duration = Duration::from_secs(25);
const CONNECTING: Duration = Duration::from_secs(1);
const PAUSE: Duration = Duration::from_millis(100);

fn is_the_leaders(method: &Method, path: &str) -> bool {
    let is_about = |route| {
        path.strip_prefix(route).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    };
    let names_code = [Package::KIND, Function::KIND, FunctionAlias::KIND]
        .into_iter()
        .any(|it| is_about(it.route))
        && [Method::POST, Method::PUT].contains(method)
        && !(path.matches('/').count() > 3 && (path.ends_with("/load") || path.ends_with("/test")));
    names_code
        || (is_about(FunctionVersion::KIND.route) && !method.is_safe())
        || [ARCHIVES, FISSIONS_ARCHIVES, GARBAGE].into_iter().any(is_about)
        || path.ends_with("/build")
}

pub(super) async fn route(State(api): State<Api>, request: Request, next: Next) -> Response {
    let is_ours = match api.platform.standing() {
        Standing::Leader => true,
        Standing::Follower => !is_the_leaders(request.method(), request.uri().path()),
        Standing::Replaced => false,
    };
    let leader = if is_ours { Ok(None) } else { find_leader(&api).await };
    let mut response = match leader {
        Ok(None) => next.run(request).await,
        Ok(Some(address)) => pass_on(address, request).await,
        Err(error) => error.into_response(),
    };
    if api.stopping.is_cancelled() && response.status() != 101 {
        response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
    }
    // These streams never end by themselves, and their clients come back.
    match response.headers().get(header::CONTENT_TYPE).is_some_and(|kind| kind == LINES) {
        true => response.map(|body| access::until(body, api.stopping.cancelled_owned())),
        false => response,
    }
}

/// `None` if this process has come to lead. A body cannot be sent twice, so it first tries the address.
pub(super) async fn find_leader(api: &Api) -> Result<Option<SocketAddr>, ApiError> {
    let deadline = Instant::now() + PATIENCE;
    while api.platform.standing() != Standing::Leader {
        if let Some(address) = api.platform.leader().await
            && let Ok(Ok(_)) = timeout(CONNECTING, TcpStream::connect(address)).await
        {
            return Ok(Some(address));
        }
        if Instant::now() >= deadline {
            return Err(ApiError::unavailable("no replica of the control service leads just now"));
        }
        sleep(PAUSE).await;
    }
    Ok(None)
}

pub(super) async fn pass_on(to: SocketAddr, request: Request) -> Response {
    let (mut parts, body) = request.into_parts();
    let url =
        format!("http://{to}{}", parts.uri.path_and_query().map_or("/", |target| target.as_str()));
    for own in [header::CONNECTION, header::TRANSFER_ENCODING, header::EXPECT] {
        parts.headers.remove(own);
    }
    let sending = async {
        let client = plain_client().redirect(reqwest::redirect::Policy::none()).build()?;
        let request = client.request(parts.method, url).headers(parts.headers);
        match body.is_end_stream() {
            true => request.send().await,
            false => request.body(reqwest::Body::wrap_stream(body.into_data_stream())).send().await,
        }
    };
    match sending.await {
        Ok(mut answer) => {
            let mut headers = std::mem::take(answer.headers_mut());
            headers.remove(header::CONNECTION);
            headers.remove(header::TRANSFER_ENCODING);
            (answer.status(), headers, Body::from_stream(answer.bytes_stream())).into_response()
        }
        Err(error) => {
            let cause = root_cause(&error);
            ApiError::unavailable(format!("the leading control service did not answer: {cause}"))
                .into_response()
        }
    }
}
