//! The executor's end of the calls to a pod's fetcher.

use std::net::SocketAddr;
use std::time::Duration;

use fissile_keys::Key;
use fissile_link::{InstanceId, Offer};
use reqwest::{Response, StatusCode};
use serde::Serialize;

use super::{
    END, HOLDINGS, Holdings, INSPECT, LOAD, LOG, Line, Listener, Order, RELEASE, START, recipient,
    unix_time,
};
use crate::root_cause;

/// For the calls that do no work.
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum CallError {
    #[error("the pod is in use, or is stopping")]
    Closed,
    #[error("the pod's fetcher did not answer: {0}")]
    Unreachable(String),
    #[error("{0}")]
    Failed(String),
}

/// For one pod.
pub struct Client {
    pub http: reqwest::Client,
    pub address: SocketAddr,
    pub pod_uid: String,
    pub key: Key,
}

impl Client {
    /// It has no time limit: the caller sets one.
    pub async fn load(&self, order: &Order) -> Result<Option<Offer>, CallError> {
        let answer = self.call(LOAD, order, None).await?.bytes().await.map_err(unreachable)?;
        Ok(serde_json::from_slice(&answer).unwrap_or_default())
    }

    /// The same, where each instance is a process. That ends if the call is dropped.
    pub async fn start(&self, order: &Order) -> Result<Listener, CallError> {
        self.call(START, order, None).await?.json().await.map_err(unreachable)
    }

    /// Resolves to the cause when such a process ends.
    pub async fn end(&self, instance: &InstanceId) -> Result<String, CallError> {
        self.call(END, instance, None).await?.json().await.map_err(unreachable)
    }

    /// The newest lines that it has printed, if they are later than `after`.
    pub async fn log(&self, instance: &InstanceId, after: u64) -> Result<Vec<Line>, CallError> {
        self.call(LOG, &(instance, after), Some(PATIENCE)).await?.json().await.map_err(unreachable)
    }

    pub async fn holdings(&self) -> Result<Holdings, CallError> {
        self.call(HOLDINGS, &(), Some(PATIENCE)).await?.json().await.map_err(unreachable)
    }

    /// A warning about the files that an instance has written.
    pub async fn inspect(&self, instance: &InstanceId) -> Result<Option<String>, CallError> {
        self.call(INSPECT, instance, Some(PATIENCE)).await?.json().await.map_err(unreachable)
    }

    /// Says that one instance gets no more requests, or that none does and the pod may stop.
    pub async fn release(&self, instance: Option<&InstanceId>) -> Result<(), CallError> {
        self.call(RELEASE, &instance, Some(PATIENCE)).await.map(drop)
    }

    async fn call(
        &self,
        path: &str,
        message: &impl Serialize,
        limit: Option<Duration>,
    ) -> Result<Response, CallError> {
        let seal =
            |json: Vec<u8>| self.key.seal(&recipient(&self.pod_uid, path), &json, unix_time());
        let sealed = serde_json::to_vec(message).ok().and_then(seal);
        let sealed = sealed.ok_or_else(|| CallError::Failed("cannot seal the message".into()))?;
        let mut request = self.http.post(format!("http://{}{path}", self.address)).body(sealed);
        if let Some(limit) = limit {
            request = request.timeout(limit);
        }
        let response = request.send().await.map_err(unreachable)?;
        match response.status() {
            StatusCode::OK => Ok(response),
            // A pod that was given another key, before the install's token changed, is of no use.
            StatusCode::CONFLICT | StatusCode::UNAUTHORIZED => Err(CallError::Closed),
            StatusCode::BAD_GATEWAY => Err(CallError::Unreachable(crate::words(response).await)),
            _ => Err(CallError::Failed(crate::words(response).await)),
        }
    }
}

fn unreachable(error: reqwest::Error) -> CallError {
    CallError::Unreachable(root_cause(&error))
}
