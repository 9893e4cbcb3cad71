//! Sends records to a collector, in OTLP's JSON form over HTTP.

use std::time::Duration;

use fissile_fetcher::root_cause;
use fissile_model::ObjectName;
use fissile_model::report::{Level, LogLine};
use reqwest::Url;
use reqwest::header::HeaderMap;
use serde_json::{Value, json};

use crate::Record;

const PATIENCE: Duration = Duration::from_secs(15);

/// A record with its function and its instance.
pub(crate) type Sourced<'a> = (&'a ObjectName, &'a str, &'a Record);

#[derive(Clone)]
pub struct Otlp {
    http: reqwest::Client,
    url: Url,
    headers: HeaderMap,
}

impl Otlp {
    pub fn new(url: Url, headers: HeaderMap) -> Result<Self, fissile_client::Error> {
        Ok(Self { http: fissile_client::http_for(&url)?, url, headers })
    }

    /// Returns how many the collector has refused for good. After an error they may be sent again.
    pub(crate) async fn send(&self, all: &[Sourced<'_>]) -> Result<usize, String> {
        let resources: Vec<_> =
            all.chunk_by(|a, b| (a.0, a.1) == (b.0, b.1)).map(resource).collect();
        let request = self.http.post(self.url.clone()).headers(self.headers.clone());
        let sent =
            request.json(&json!({ "resourceLogs": resources })).timeout(PATIENCE).send().await;
        let away = |it: reqwest::Error| {
            format!("cannot reach the collector: {}", root_cause(&it.without_url()))
        };
        let response = sent.map_err(away)?;
        let (status, _) = (response.status(), response.bytes().await);
        match status.as_u16() {
            200..300 => Ok(0),
            413 if all.len() > 1 => {
                let (first, second) = all.split_at(all.len() / 2);
                Ok(Box::pin(self.send(first)).await? + Box::pin(self.send(second)).await?)
            }
            400 | 413 | 422 => {
                tracing::warn!(
                    "the collector answered {status}, so {} records are not sent on",
                    all.len()
                );
                Ok(all.len())
            }
            // A wrong address or credential can be put right, and the records wait for that.
            _ => Err(format!("the collector answered {status}")),
        }
    }
}

fn text(key: &str, value: &str) -> Value {
    json!({ "key": key, "value": { "stringValue": value } })
}

fn resource(all: &[Sourced<'_>]) -> Value {
    let (function, [instance, version]) = (all[0].0, LogLine::split(all[0].1));
    let record = |(.., record): &Sourced<'_>| {
        json!({
            "timeUnixNano": record.nanos().to_string(),
            "severityNumber": record.level.map_or(0, |level| 5 + 4 * level as u8),
            "severityText": record.level.map_or("", Level::as_str).to_uppercase(),
            "body": { "stringValue": record.text },
            "attributes": Vec::from_iter(record.request.iter().map(|id| text("request.id", id))),
        })
    };
    let mut attributes =
        vec![text("service.name", &function.name), text("service.namespace", &function.namespace)];
    attributes.extend((!instance.is_empty()).then(|| text("service.instance.id", instance)));
    attributes.extend((!version.is_empty()).then(|| text("service.version", version)));
    json!({
        "resource": { "attributes": attributes },
        "scopeLogs": [{ "scope": { "name": "fissile" }, "logRecords": Vec::from_iter(all.iter().map(record)) }],
    })
}
