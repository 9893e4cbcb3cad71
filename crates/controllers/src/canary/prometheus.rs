//! Instant queries to Prometheus.

use std::time::Duration;

use fissile_fetcher::root_cause;
use reqwest::Url;
use serde_json::Value;

use super::judge::Answer;
use fissile_client::{Error, http_for};

const PATIENCE: Duration = Duration::from_secs(10);
const LARGEST_ANSWER: usize = 1 << 20;

#[derive(Clone)]
pub struct Prometheus {
    http: reqwest::Client,
    endpoint: Url,
}

impl Prometheus {
    /// `base` may have a path, and a user and a password.
    pub fn new(base: &str) -> Result<Self, Error> {
        let endpoint = format!("{}/api/v1/query", base.trim_end_matches('/')).parse::<Url>().ok();
        let endpoint = endpoint.filter(|url| matches!(url.scheme(), "http" | "https"));
        let endpoint =
            endpoint.ok_or_else(|| Error::Other("it must be an http or https URL".into()))?;
        Ok(Self { http: http_for(&endpoint)?, endpoint })
    }

    pub(super) async fn largest(&self, query: &str) -> Answer {
        let unreachable = |error: reqwest::Error| {
            format!("cannot reach Prometheus: {}", root_cause(&error.without_url()))
        };
        let request = self.http.get(self.endpoint.clone()).query(&[("query", query)]);
        let mut response = request.timeout(PATIENCE).send().await.map_err(unreachable)?;
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(unreachable)? {
            body.extend(chunk);
            if body.len() > LARGEST_ANSWER {
                return Err("its result is over 1 MiB; put it inside max()".into());
            }
        }
        let answer = serde_json::from_slice(&body);
        largest(
            &answer
                .map_err(|_| format!("Prometheus answered {}, without JSON", response.status()))?,
        )
    }
}

fn largest(answer: &Value) -> Answer {
    let result = &answer["data"]["result"];
    let points = match (answer["error"].as_str(), answer["data"]["resultType"].as_str()) {
        (Some(error), _) => return Err(error.chars().take(300).collect()),
        (_, Some("scalar")) => vec![result],
        (_, Some("vector")) => {
            result.as_array().into_iter().flatten().map(|series| &series["value"]).collect()
        }
        _ => return Err("its result must be a scalar or an instant vector".into()),
    };
    // A rate divided by no traffic is NaN.
    let values = points.into_iter().filter_map(|point| point[1].as_str()?.parse::<f64>().ok());
    values.filter(|value| !value.is_nan()).reduce(f64::max).ok_or_else(|| "it gives no data".into())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_worst_series_counts_and_nan_is_no_data() {
        let of = |values: &[&str]| {
            let series: Vec<_> =
                values.iter().map(|value| json!({ "value": [0, value] })).collect();
            largest(&json!({ "data": { "resultType": "vector", "result": series } })).ok()
        };
        assert_eq!(of(&["1", "NaN", "2.5"]), Some(2.5));
        assert_eq!(of(&["1", "+Inf"]), Some(f64::INFINITY));
        assert_eq!((of(&["NaN"]), of(&[])), (None, None));
    }
}
