//! `fissile function test`: one call, which the control service passes on to the router.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use fissile_model::Base64;
use fissile_model::report::{LogQuery, TestCall};
use reqwest::header::{HeaderName, HeaderValue};
use reqwest::{Method, StatusCode, Url};
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncReadExt};

use crate::client::Session;
use crate::client::callee::Qualifier;
use crate::output;
use crate::values::{duration, pair};

/// Of a response that is a failure.
const LONGEST_QUOTE: u64 = 1 << 20;
const LOG_LINES: usize = 20;
/// What an instance prints as it fails reaches its log a moment after the response.
const LOG_DELAY: Duration = Duration::from_millis(50);

#[derive(clap::Args)]
pub struct Test {
    #[arg(long)]
    name: String,
    #[command(flatten)]
    qualifier: Qualifier,
    /// Store the call, and print its id in place of a response
    #[arg(long = "async")]
    is_async: bool,
    /// The log of a failed call is always read from the instances
    #[arg(long, value_name = "SOURCE", hide = true)]
    dbtype: Option<String>,
    #[command(flatten)]
    call: Call,
}

impl Test {
    pub async fn run(mut self, session: &Session) -> Result<()> {
        if self.is_async {
            let mode = HeaderName::from_static("x-fission-invoke-mode");
            self.call.header.push((mode, HeaderValue::from_static("async")));
        }
        self.call.run(session, &self.qualifier.callee(&self.name)?).await
    }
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
    #[arg(short, long, value_name = "K=V", value_parser = parameter)]
    query: Vec<(String, String)>,
    /// The path that the function sees
    #[arg(long, value_name = "PATH", default_value = "")]
    subpath: String,
    /// Give up after this long [default: the function's own limits]
    #[arg(short, long, value_name = "TIME", value_parser = duration)]
    timeout: Option<Duration>,
}

fn parameter(text: &str) -> Result<(String, String), String> {
    if text.contains('=') { pair(text) } else { Ok((text.into(), String::new())) }
}

fn header(text: &str) -> Result<(HeaderName, HeaderValue), String> {
    let parsed = text
        .split_once(':')
        .and_then(|(name, value)| Some((name.trim().parse().ok()?, value.trim().parse().ok()?)));
    parsed.ok_or_else(|| "it must be NAME:VALUE, on one line".into())
}

impl Call {
    pub async fn run(&self, session: &Session, function: &str) -> Result<()> {
        let limit = self.timeout.filter(|limit| !limit.is_zero()).unwrap_or(Duration::MAX);
        let late = |_| anyhow!("the call timed out after {limit:?} (--timeout)");
        tokio::time::timeout(limit, self.make(session, function)).await.map_err(late)?
    }

    async fn make(&self, session: &Session, function: &str) -> Result<()> {
        let name = session.name(function);
        let (answer, mut body) = session.client.test(&name, &self.request()?).await?;
        let header =
            |wanted| answer.headers.iter().find(|(name, _)| name == wanted).map(|it| &*it.1);
        let id = header("x-fission-request-id").unwrap_or_default();
        output::note(format_args!("Request ID: {id}"));
        let is_async = self.header.iter().any(|(name, _)| name == "x-fission-invoke-mode");
        if let Some(id) = header("x-fission-invocation-id").filter(|_| is_async) {
            output::say(format_args!("Invocation ID: {id}"));
            return Ok(());
        }
        if answer.status < 400 {
            while let part @ [_, ..] = body.fill_buf().await.context("the response broke off")? {
                let length = part.len();
                output::write(part);
                body.consume(length);
            }
            return Ok(());
        }
        let mut text = Vec::new();
        let _ = body.take(LONGEST_QUOTE).read_to_end(&mut text).await;
        let error = serde_json::from_slice::<Value>(&text).ok().filter(|it| it["requestId"] == id);
        let cause = error.and_then(|error| Some(error["message"].as_str()?.to_owned()));
        let cause = cause.unwrap_or_else(|| String::from_utf8_lossy(&text).into());
        tokio::time::sleep(LOG_DELAY).await;
        // InfluxDB would not have the last lines yet.
        let source = Some("pods".into());
        let query = LogQuery { count: Some(LOG_LINES), source, ..LogQuery::default() };
        let lines = session.client.logs(&name.function(), &query).await?;
        let log: String = lines.iter().flat_map(|line| ["\n  ", &line.text]).collect();
        let heading = if log.is_empty() { "" } else { "\nIts log ends with:" };
        let status = StatusCode::from_u16(answer.status)?;
        Err(anyhow!("function '{function}' answered {status}: {}{heading}{log}", cause.trim_end()))
    }

    fn request(&self) -> Result<TestCall> {
        ensure!(self.method.parse::<Method>().is_ok(), "--method is not an HTTP method");
        // The URL only does the escaping.
        let mut url = Url::parse("http://function")?;
        url.set_path(&format!("/own/{}", self.subpath.trim_start_matches('/')));
        if !self.query.is_empty() {
            url.query_pairs_mut().extend_pairs(&self.query);
        }
        let path = url.as_str().strip_prefix("http://function/own/");
        let text = |value: &HeaderValue| String::from_utf8_lossy(value.as_bytes()).into_owned();
        Ok(TestCall {
            method: self.method.clone(),
            path: path.context("--subpath must not lead out of the function")?.into(),
            headers: self
                .header
                .iter()
                .map(|(name, value)| (name.to_string(), text(value)))
                .collect(),
            body: Base64(self.body.clone().unwrap_or_default().into()),
        })
    }
}
