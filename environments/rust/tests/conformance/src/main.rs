//! The function of the link's conformance suite.

use std::collections::{BTreeMap, HashMap};
use std::convert::Infallible;
use std::path::Path;
use std::pin::Pin;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::task::{Context, Poll};
use std::time::Duration;

use axum::Json;
use axum::body::{Body, Bytes};
use axum::extract::Query;
use axum::http::{HeaderMap, Method, StatusCode};
use axum::response::{AppendHeaders, IntoResponse, Response};
use futures_util::{StreamExt, stream};
use http_body::Frame;
use serde_json::json;

static RUNNING: AtomicU32 = AtomicU32::new(0);
static MOST: AtomicU32 = AtomicU32::new(0);

struct Frames(std::vec::IntoIter<Frame<Bytes>>);

impl http_body::Body for Frames {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        Poll::Ready(self.0.next().map(Ok))
    }
}

async fn wait_for(file: &str) {
    while !Path::new(file).exists() {
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}

async fn handler(
    method: Method,
    Query(query): Query<HashMap<String, String>>,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    query.get("mark").inspect(|mark| std::fs::write(mark, "").unwrap());
    let number = |name: &str| query[name].parse::<usize>().unwrap();
    match &*query["do"] {
        "echo" => {
            let latin1 = |bytes: &[u8]| bytes.iter().copied().map(char::from).collect::<String>();
            let headers: BTreeMap<_, _> = headers
                .iter()
                .map(|(name, value)| (name.as_str(), latin1(value.as_bytes())))
                .collect();
            let body: String = body.iter().map(|byte| format!("{byte:02x}")).collect();
            Json(json!({ "method": method.as_str(), "q": query.get("q"), "headers": headers, "body": body })).into_response()
        }
        "bytes" => "x".repeat(number("size")).into_response(),
        "stream" => {
            let (size, until) = (number("size"), query.get("until").cloned());
            let pieces = stream::iter(0..number("pieces")).then(move |index| {
                let until = until.clone().filter(|_| index > 0);
                async move {
                    if let Some(file) = until {
                        wait_for(&file).await;
                    }
                    Ok::<_, Infallible>("x".repeat(size))
                }
            });
            Body::from_stream(pieces).into_response()
        }
        "wait" => {
            wait_for(&query["until"]).await;
            "done".into_response()
        }
        "spin" => {
            while !Path::new(&query["until"]).exists() {}
            "done".into_response()
        }
        "overlap" => {
            MOST.fetch_max(RUNNING.fetch_add(1, SeqCst) + 1, SeqCst);
            tokio::task::yield_now().await;
            RUNNING.fetch_sub(1, SeqCst);
            Json(MOST.load(SeqCst)).into_response()
        }
        "status" => {
            let cookies = AppendHeaders([("set-cookie", "a=1"), ("set-cookie", "b=2")]);
            (StatusCode::from_u16(number("code") as u16).unwrap(), cookies).into_response()
        }
        "break" => Body::from_stream(stream::iter([Ok("x"), Err("broken")])).into_response(),
        "die" => {
            let kill = format!("kill -KILL {}", std::process::id());
            std::process::Command::new("sh").args(["-c", &kill]).status().unwrap();
            std::future::pending().await
        }
        "trailers" => {
            let trailers = HeaderMap::from_iter([("x-sum".parse().unwrap(), 1.into())]);
            Body::new(Frames(vec![Frame::data("x".into()), Frame::trailers(trailers)].into_iter()))
                .into_response()
        }
        _ => panic!("as it was asked to"),
    }
}

/// With one worker, a function that computes leaves nothing else running but the watching thread.
#[tokio::main(worker_threads = 1)]
async fn main() {
    fission_rust::serve(handler).await;
}
