//! The flags for access logs and traces, and for sending functions' logs on.

use std::path::PathBuf;

use anyhow::{Context, Result};
use fissile_logs::Otlp;
use fissile_router::Tracing;
use reqwest::Url;
use reqwest::header::{HeaderMap, HeaderName};

use crate::folders::variable;

#[derive(clap::Args)]
#[command(next_help_heading = "Access log and traces")]
pub struct TelemetryOptions {
    /// Write a line of JSON for each request; - is standard output
    #[arg(long, value_name = "FILE")]
    pub access_log: Option<PathBuf>,
    /// Send spans by OTLP over HTTP, as to http://collector:4318, with OTEL_EXPORTER_OTLP_HEADERS
    #[arg(long, value_name = "URL", env = "OTEL_EXPORTER_OTLP_ENDPOINT", hide_env_values = true)]
    otlp_endpoint: Option<String>,
    /// The share of requests that are traced, of those whose caller has not decided
    #[arg(long, value_name = "RATIO", default_value = "1", value_parser = ratio)]
    trace_ratio: f64,
}

fn ratio(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|ratio| (0.0..=1.0).contains(ratio)).ok_or("it must be from 0 to 1")
}

impl TelemetryOptions {
    pub fn tracing(&self) -> Result<Option<Tracing>> {
        let Some(endpoint) = self.otlp_endpoint.as_ref().filter(|url| !url.is_empty()) else {
            return Ok(None);
        };
        let is_http =
            endpoint.parse().is_ok_and(|url: Url| ["http", "https"].contains(&url.scheme()));
        anyhow::ensure!(is_http, "--otlp-endpoint must be a URL such as http://collector:4318");
        let base = endpoint.trim_end_matches('/').trim_end_matches("/v1/traces");
        Ok(Some(Tracing {
            url: format!("{base}/v1/traces"),
            headers: otlp_headers()?,
            service: variable("OTEL_SERVICE_NAME").unwrap_or_else(|| "fissile-router".into()),
            ratio: self.trace_ratio,
        }))
    }
}

#[derive(clap::Args)]
pub struct OtlpLogOptions {
    /// Send functions' logs on by OTLP over HTTP, as to http://loki:3100/otlp/v1/logs, with OTEL_EXPORTER_OTLP_HEADERS
    #[arg(
        long,
        value_name = "URL",
        env = "OTEL_EXPORTER_OTLP_LOGS_ENDPOINT",
        hide_env_values = true
    )]
    otlp_logs_url: Option<String>,
}

impl OtlpLogOptions {
    pub fn open(&self) -> Result<Option<Otlp>> {
        let Some(given) = self.otlp_logs_url.as_ref().filter(|url| !url.is_empty()) else {
            return Ok(None);
        };
        let url = given.parse().ok().filter(|url: &Url| ["http", "https"].contains(&url.scheme()));
        let mut url =
            url.context("--otlp-logs-url must be a URL such as http://collector:4318/v1/logs")?;
        if url.path() == "/" {
            url.set_path("/v1/logs");
        }
        Ok(Some(Otlp::new(url, otlp_headers()?)?))
    }
}

fn otlp_headers() -> Result<HeaderMap> {
    let given = variable("OTEL_EXPORTER_OTLP_HEADERS").unwrap_or_default();
    headers(&given).context("OTEL_EXPORTER_OTLP_HEADERS must be like a=1,b=2")
}

/// The values are percent-encoded.
fn headers(text: &str) -> Option<HeaderMap> {
    let pair = |item: &str| {
        let (name, value) = item.split_once('=')?;
        let value = percent_encoding::percent_decode_str(value.trim()).decode_utf8().ok()?;
        Some((name.trim().parse::<HeaderName>().ok()?, value.parse().ok()?))
    };
    text.split(',').filter(|item| !item.trim().is_empty()).map(pair).collect()
}
