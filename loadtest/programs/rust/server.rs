//! What the function does, on hyper alone. The argument is the Unix socket.

use std::error::Error;
use std::time::Duration;

use http_body_util::{BodyExt, Full};
use hyper::body::{Bytes, Incoming};
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use serde::{Deserialize, Serialize};
use tokio::net::UnixListener;

type Failure = Box<dyn Error + Send + Sync>;

static DOWNLOAD: [u8; 102_400] = [b'x'; 102_400];

#[derive(Deserialize)]
struct Parameters {
    task: String,
}

#[derive(Serialize)]
struct Answer<'a> {
    task: &'a str,
    caller: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    received: Option<usize>,
}

async fn handle(request: Request<Incoming>) -> Result<Response<Full<Bytes>>, Failure> {
    let (head, body) = request.into_parts();
    let parameters: Parameters = serde_urlencoded::from_str(head.uri.query().unwrap_or(""))?;
    let caller = head.headers.get("x-caller").and_then(|value| value.to_str().ok());
    let mut answer =
        Answer { task: &parameters.task, caller: caller.unwrap_or(""), received: None };
    match answer.task {
        "upload" => answer.received = Some(body.collect().await?.to_bytes().len()),
        "download" => {
            return Ok(respond("application/octet-stream", Bytes::from_static(&DOWNLOAD)));
        }
        "wait" => tokio::time::sleep(Duration::from_millis(10)).await,
        _ => {}
    }
    Ok(respond("application/json", Bytes::from(serde_json::to_vec(&answer)?)))
}

fn respond(content_type: &'static str, body: Bytes) -> Response<Full<Bytes>> {
    let mut response = Response::new(Full::new(body));
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Failure> {
    let socket = std::env::args().nth(1).ok_or("usage: server SOCKET")?;
    let listener = UnixListener::bind(socket)?;
    loop {
        let (stream, _) = listener.accept().await?;
        let stream = TokioIo::new(stream);
        tokio::spawn(http1::Builder::new().serve_connection(stream, service_fn(handle)));
    }
}
