//! The control service's end of the call to a builder's pod.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use fissile_keys::Key;
use futures_util::{StreamExt, TryStreamExt, stream};
use sha2::{Digest, Sha256};
use tokio::io::{AsyncBufReadExt, AsyncReadExt};
use tokio::time::Instant;
use tokio_util::io::{ReaderStream, StreamReader};

use super::pod::HEARTBEAT;
use super::{Error, Frame, Job, Log, Output, PATH, built_text};
use crate::pod::{recipient, unix_time};
use crate::{Chunks, plain_client, root_cause};

/// A Service reaches a pod some moments after it is ready.
const ROUTING_PATIENCE: Duration = Duration::from_secs(10);
const CONNECTING: Duration = Duration::from_secs(1);
const PAUSE: Duration = Duration::from_millis(100);
const MAX_FRAME: u64 = 1 << 16;

pub struct Client {
    pub address: SocketAddr,
    pub group: String,
    pub key: Key,
}

impl Client {
    /// It has no time limit: the caller sets one. Dropping the future ends the build.
    pub async fn build(&self, job: &Job, log: Log<'_>) -> Result<Output, Error> {
        let seal = |json: Vec<u8>| self.key.seal(&recipient(&self.group, PATH), &json, unix_time());
        let sealed = serde_json::to_vec(job).ok().and_then(seal);
        let sealed = sealed.ok_or_else(|| Error::failed("cannot seal the job"))?;
        let response = self.send(&sealed).await.map_err(|error| interrupted(&error))?;
        if !response.status().is_success() {
            return Err(Error::Interrupted(crate::words(response).await));
        }
        let mut answer = StreamReader::new(response.bytes_stream().map_err(io::Error::other));
        loop {
            let mut line = String::new();
            let read = (&mut answer).take(MAX_FRAME).read_line(&mut line).await;
            read.map_err(|error| interrupted(&error))?;
            match serde_json::from_str(&line).map_err(|error| interrupted(&error))? {
                Frame::Line(line) => log(&line),
                Frame::Alive => {}
                Frame::Failed(cause) => return Err(Error::Failed(cause)),
                Frame::Built { size, digest, signature } => {
                    if !self.key.has_signed(&built_text(&sealed, &digest), signature) {
                        return Err(Error::failed("the output is not signed by the builder"));
                    }
                    let content = ReaderStream::with_capacity(answer.take(size), 1 << 16).boxed();
                    return Ok(Output { size, content: checked(content, digest) });
                }
            }
        }
    }

    async fn send(&self, sealed: &[u8]) -> reqwest::Result<reqwest::Response> {
        // A builder that is short of CPU may miss a few heartbeats.
        let http =
            plain_client().connect_timeout(CONNECTING).read_timeout(12 * HEARTBEAT).build()?;
        let (url, deadline) =
            (format!("http://{}{PATH}", self.address), Instant::now() + ROUTING_PATIENCE);
        loop {
            match http.post(&url).body(sealed.to_vec()).send().await {
                Err(error) if error.is_connect() && Instant::now() < deadline => {
                    tokio::time::sleep(PAUSE).await;
                }
                outcome => return outcome,
            }
        }
    }
}

fn interrupted(error: &dyn std::error::Error) -> Error {
    Error::Interrupted(root_cause(error))
}

/// Ends with an error unless all that came has this SHA-256.
fn checked(content: Chunks, expected: String) -> Chunks {
    let next = async |(mut content, mut hasher, expected): (Chunks, Sha256, String)| {
        let broken = |cause| io::Error::new(io::ErrorKind::ConnectionAborted, cause);
        match content.try_next().await.map_err(|error| broken(root_cause(&error)))? {
            Some(chunk) => {
                hasher.update(&chunk);
                Ok(Some((chunk, (content, hasher, expected))))
            }
            None if hex::encode(hasher.finalize()) == expected => Ok(None),
            None => Err(broken("the output changed on its way".into())),
        }
    };
    stream::try_unfold((content, Sha256::new(), expected), next).boxed()
}
