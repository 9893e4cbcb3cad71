//! Sends spans to a collector, in OTLP's JSON form over HTTP.

use std::sync::Weak;
use std::time::Duration;

use serde_json::{Value, json};

use super::{Buffer, RequestLog};
use crate::config::Tracing;
use crate::metrics::Wait;

const PAUSE: Duration = Duration::from_millis(500);
const BATCH: usize = 256;
/// Of a batch that the collector did not take for a passing reason.
const ATTEMPTS: u32 = 3;
const INTERNAL: u8 = 1;
const SERVER: u8 = 2;
const CLIENT: u8 = 3;
const STATUS_ERROR: u8 = 2;

/// Ends with the buffer.
pub(super) async fn export(tracing: Tracing, buffer: Weak<Buffer>) {
    let mut has_failed = false;
    while let Some(buffer) = buffer.upgrade() {
        let records = buffer.oldest(BATCH);
        if !records.is_empty() {
            let spans: Vec<_> = records.iter().flat_map(|record| spans(record)).collect();
            let scope = json!({ "name": "fissile", "version": env!("CARGO_PKG_VERSION") });
            let body = json!({ "resourceSpans": [{
                "resource": { "attributes": [text("service.name", &tracing.service)] },
                "scopeSpans": [{ "scope": scope, "spans": spans }],
            }]});
            let sent = send(&tracing, body.to_string().into()).await;
            buffer.done(records.len(), sent.is_ok());
            if let (false, Err(why)) = (std::mem::replace(&mut has_failed, sent.is_err()), sent) {
                tracing::warn!("cannot export spans: {why}");
            }
        }
        if records.len() < BATCH {
            tokio::time::sleep(PAUSE).await;
        }
    }
}

async fn send(tracing: &Tracing, body: bytes::Bytes) -> Result<(), String> {
    let mut attempt = 1;
    loop {
        let request =
            crate::http_client::client()?.post(&tracing.url).headers(tracing.headers.clone());
        let request = request.header("Content-Type", "application/json").body(body.clone());
        let (why, may_pass) = match request.send().await {
            Ok(response) if response.status().is_success() => {
                return response.bytes().await.map(drop).or(Ok(()));
            }
            Ok(response) => (
                format!("the collector answered {}", response.status()),
                [429, 502, 503, 504].contains(&response.status().as_u16()),
            ),
            Err(error) if error.is_connect() => ("the collector takes no connection".into(), true),
            Err(error) => (error.without_url().to_string(), false),
        };
        if !may_pass || attempt == ATTEMPTS {
            return Err(why);
        }
        tokio::time::sleep(PAUSE * attempt).await;
        attempt += 1;
    }
}

fn text(key: &str, value: &str) -> Value {
    json!({ "key": key, "value": { "stringValue": value } })
}

/// With the names of OpenTelemetry's conventions, where it has some.
fn attributes(record: &RequestLog) -> Vec<Value> {
    let (function, service) = (record.function.as_ref(), record.service.as_ref());
    let method = if record.method == fissile_model::Method::Other {
        "_OTHER"
    } else {
        record.method.as_str()
    };
    let (client, status) = (record.client.map(|it| it.to_string()), record.status.to_string());
    let texts = [
        ("http.request.method", Some(method)),
        ("http.route", record.route.as_deref()),
        ("url.scheme", Some(record.scheme)),
        ("url.path", Some(&record.path)),
        ("server.address", Some(&record.host)),
        ("client.address", client.as_deref()),
        ("user_agent.original", record.user_agent.as_deref()),
        ("faas.invoked_name", function.map(|it| &*it.name)),
        ("fissile.service", service.map(|it| &*it.name)),
        ("fissile.namespace", function.or(service).map(|it| &*it.namespace)),
        ("fissile.request_id", Some(&record.request_id)),
    ];
    let status = json!({ "key": "http.response.status_code", "value": { "intValue": status } });
    texts.into_iter().filter_map(|(key, value)| Some(text(key, value?))).chain([status]).collect()
}

fn spans(record: &RequestLog) -> Vec<Value> {
    let Some(trace) = record.trace else { return Vec::new() };
    let nanos =
        |offset: Duration| (record.time.as_nanosecond() + offset.as_nanos() as i128).to_string();
    let span = |name: &str, kind: u8, (id, parent): (u64, u64), (from, to), has_failed: bool| {
        json!({
            "traceId": trace.id(),
            "spanId": format!("{id:016x}"),
            "parentSpanId": if parent == 0 { String::new() } else { format!("{parent:016x}") },
            "name": name,
            "kind": kind,
            "startTimeUnixNano": nanos(from),
            "endTimeUnixNano": nanos(to),
            "status": { "code": if has_failed { STATUS_ERROR } else { 0 } },
        })
    };
    let pattern = record.route.as_deref().unwrap_or("");
    let (name, has_failed) =
        (format!("{} {pattern}", record.method.as_str()), record.status >= 500);
    let whole = (Duration::ZERO, record.end);
    let mut request = span(name.trim_end(), SERVER, (trace.span, trace.parent), whole, has_failed);
    request["attributes"] = attributes(record).into();
    let wait = record.wait.map(|(wait, from, to)| {
        let name = if matches!(wait, Wait::ColdStart) { "cold start" } else { "queue" };
        let is_in_vain = record.sent.is_none();
        span(name, INTERNAL, (trace.wait_span(), trace.span), (from, to), is_in_vain)
    });
    let call = record.sent.map(|from| {
        span("call", CLIENT, (trace.call_span(), trace.span), (from, record.end), has_failed)
    });
    [request].into_iter().chain(wait).chain(call).collect()
}
