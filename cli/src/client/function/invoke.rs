//! `fissile function test`: one call through the router's internal listener.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use fissile_control::client::http_for;
use fissile_model::Function;
use reqwest::header::{HeaderName, HeaderValue};
use reqwest::{Method, Response};
use serde_json::Value;

use crate::client::session::{Listener, Session};
use crate::output;
use crate::values::{duration, pair};

const LOG_LINES: usize = 20;
/// What an instance prints as it fails reaches its log a moment after the response.
const LOG_DELAY: Duration = Duration::from_millis(50);

#[derive(clap::Args)]
pub struct Test {
    #[arg(long)]
    pub name: String,
    #[command(flatten)]
    pub call: Call,
}

#[derive(clap::Args)]
pub struct Call {
    #[arg(long, default_value = "GET")]
    method: String,
    /// A header; repeatable
    #[arg(short = 'H', long, value_name = "K:V", value_parser = header)]
    header: Vec<(HeaderName, HeaderValue)>,
    /// The request's body
    #[arg(short, long, allow_hyphen_values = true)]
    body: Option<String>,
    /// A query parameter; repeatable
    #[arg(short, long, value_name = "K=V", value_parser = pair)]
    query: Vec<(String, String)>,
    /// The path that the function sees
    #[arg(long, value_name = "PATH", default_value = "")]
    subpath: String,
    /// Give up after this long [default: the function's own limits]
    #[arg(short, long, value_name = "TIME", value_parser = duration)]
    timeout: Option<Duration>,
}

fn header(text: &str) -> Result<(HeaderName, HeaderValue), String> {
    let parsed = text
        .split_once(':')
        .and_then(|(name, value)| Some((name.trim().parse().ok()?, value.trim().parse().ok()?)));
    parsed.ok_or_else(|| "it must be NAME:VALUE, on one line".into())
}

impl Call {
    pub async fn run(&self, session: &Session, function: &str) -> Result<()> {
        let name = session.get::<Function>(function).await?.metadata.object_name();
        let mut response = self.send(session, function).await?;
        let id = response
            .headers()
            .get("x-fission-request-id")
            .and_then(|id| id.to_str().ok())
            .unwrap_or("")
            .to_owned();
        output::note(format_args!("Request ID: {id}"));
        let status = response.status();
        if status.as_u16() < 400 {
            while let Some(chunk) = response.chunk().await.context("the response broke off")? {
                output::write(&chunk);
            }
            return Ok(());
        }
        let body = response.text().await.unwrap_or_default();
        let cause =
            serde_json::from_str::<Value>(&body).ok().filter(|error| error["requestId"] == id);
        let cause =
            cause.and_then(|error| Some(error["message"].as_str()?.to_owned())).unwrap_or(body);
        tokio::time::sleep(LOG_DELAY).await;
        let lines = session.client.logs(&name, 0, Some(LOG_LINES)).await?;
        let log: String = lines.iter().flat_map(|line| ["\n  ", &line.text]).collect();
        let heading = if log.is_empty() { "" } else { "\nIts log ends with:" };
        Err(anyhow!("function '{function}' answered {status}: {}{heading}{log}", cause.trim_end()))
    }

    async fn send(&self, session: &Session, function: &str) -> Result<Response> {
        let method: Method = self
            .method
            .to_ascii_uppercase()
            .parse()
            .ok()
            .context("--method is not an HTTP method")?;
        let mut url = session.router_url(Listener::Internal).await?;
        let namespace = if session.namespace == "default" {
            String::new()
        } else {
            format!("{}/", session.namespace)
        };
        let base = format!("/fission-function/{namespace}{function}/");
        url.set_path(&format!("{base}{}", self.subpath.trim_start_matches('/')));
        anyhow::ensure!(
            url.path().starts_with(&base),
            "--subpath must not lead out of the function"
        );
        let mut request = http_for(&url)?
            .request(method, url)
            .query(&self.query)
            .headers(self.header.iter().cloned().collect());
        request = request.header("X-Fissile-Token", session.client.token());
        if let Some(body) = &self.body {
            request = request.body(body.clone());
        }
        if let Some(timeout) = self.timeout.filter(|timeout| !timeout.is_zero()) {
            request = request.timeout(timeout);
        }
        request.send().await.map_err(|error| {
            anyhow!("the call to the router failed: {}", fissile_fetcher::root_cause(&error))
        })
    }
}
