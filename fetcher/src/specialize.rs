//! The calls to a runtime: version 1 and version 2 of Fission's specialization.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use fissile_model::ObjectMeta;
use reqwest::header::CONTENT_TYPE;
use serde::Serialize;

use crate::{Error, http_client, root_cause};

const MAX_MESSAGE_LEN: usize = 16 * 1024;
const FIRST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

/// What a runtime is to load.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Load<'a> {
    pub filepath: &'a Path,
    /// The entry point.
    pub function_name: &'a str,
    #[serde(rename = "FunctionMetadata")]
    pub function_metadata: &'a ObjectMeta,
    pub env_version: i64,
    /// Variables to set first. Fission's runtimes ignore this and `file_name`.
    pub env: &'a BTreeMap<String, String>,
    /// What error messages call a single-file package.
    #[serde(skip_serializing_if = "str::is_empty")]
    pub file_name: &'a str,
}

impl Load<'_> {
    /// The name, inside `/userfunc`, that runtimes of an environment version expect.
    pub fn target_name(env_version: i64) -> &'static str {
        if env_version == 1 { "user" } else { "deployarchive" }
    }
}

/// None of its calls has a time limit: the caller sets one.
#[derive(Clone)]
pub struct RuntimeClient(reqwest::Client);

impl RuntimeClient {
    pub fn new() -> Result<Self, Error> {
        let builder = http_client().tls_certs_only([]).no_proxy().pool_max_idle_per_host(0);
        builder.build().map(Self).map_err(unreachable)
    }

    /// Waits until a runtime that has been given a listening socket answers on it.
    pub async fn warmed(&self, runtime: SocketAddr) -> Result<(), Error> {
        self.0.get(format!("http://{runtime}/healthz")).send().await.map(drop).map_err(unreachable)
    }

    /// Retries for as long as the runtime does not listen yet.
    pub async fn specialize(
        &self,
        runtime: SocketAddr,
        key: &str,
        load: &Load<'_>,
    ) -> Result<(), Error> {
        let (path, content_type) = match load.env_version {
            1 => ("specialize", "text/plain"),
            _ => ("v2/specialize", "application/json"),
        };
        let mut pause = FIRST_PAUSE;
        let mut response = loop {
            let request = self.0.post(format!("http://{runtime}/{path}")).bearer_auth(key);
            match request.header(CONTENT_TYPE, content_type).json(load).send().await {
                Err(error) if error.is_connect() => tokio::time::sleep(pause).await,
                outcome => break outcome.map_err(unreachable)?,
            }
            pause = LONGEST_PAUSE.min(pause * 2);
        };
        let status = response.status();
        if status.as_u16() < 300 {
            return Ok(());
        }
        let mut message = Vec::new();
        while message.len() < MAX_MESSAGE_LEN
            && let Ok(Some(chunk)) = response.chunk().await
        {
            message.extend(chunk.iter().take(MAX_MESSAGE_LEN - message.len()));
        }
        Err(Error::Refused(match String::from_utf8_lossy(&message).trim_end() {
            "" => format!("the runtime answered {status}"),
            words => words.to_owned(),
        }))
    }
}

fn unreachable(error: reqwest::Error) -> Error {
    Error::Unreachable(root_cause(&error))
}
