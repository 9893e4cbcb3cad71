//! The calls that look at what runs: logs, figures, test calls, dead letters and the console.

use std::io;

use fissile_model::report::{Figures, LogLine, LogQuery, TestAnswer, TestCall};
use fissile_model::{Function, ObjectName, Resource};
use futures_util::TryStreamExt;
use futures_util::stream::BoxStream;
use reqwest::Method;
use serde_json::Value;
use tokio::io::{AsyncBufRead, AsyncBufReadExt};
use tokio_util::io::StreamReader;

use super::{Client, Error};
use fissile_model::api::{DEAD_LETTERS_HERE, SESSIONS, TICKETS};

impl Client {
    pub async fn logs(
        &self,
        function: &ObjectName,
        query: &LogQuery,
    ) -> Result<Vec<LogLine>, Error> {
        self.fetch(self.about(Method::GET, Function::KIND, function, Some("logs"))?.query(query))
            .await
    }

    /// The stream ends when the function is deleted.
    pub async fn follow_logs(
        &self,
        function: &ObjectName,
        query: &LogQuery,
    ) -> Result<BoxStream<'static, Result<LogLine, Error>>, Error> {
        let request = self.about(Method::GET, Function::KIND, function, Some("logs/follow"))?;
        self.lines(request.query(query)).await
    }

    /// Of the last seconds or, with a `range`, of so many.
    pub async fn figures(
        &self,
        namespace: Option<&str>,
        range: Option<u64>,
    ) -> Result<Vec<Figures>, Error> {
        let request =
            self.request(Method::GET, "/v2/figures", &[]).query(&[("namespace", namespace)]);
        self.fetch(request.query(&[("range", range)])).await
    }

    /// Returns the head of the function's response, and its body as it comes.
    pub async fn test(
        &self,
        function: &ObjectName,
        call: &TestCall,
    ) -> Result<(TestAnswer, impl AsyncBufRead + Unpin + use<>), Error> {
        let request = self.about(Method::POST, Function::KIND, function, Some("test"))?.json(call);
        let mut body =
            StreamReader::new(self.send(request).await?.bytes_stream().map_err(io::Error::other));
        let mut first = String::new();
        body.read_line(&mut first).await.map_err(|error| self.unreachable(&error))?;
        Ok((serde_json::from_str(&first).map_err(|error| self.unexpected(error))?, body))
    }

    /// With a body it is a POST.
    pub async fn dead_letters(
        &self,
        action: &str,
        query: &[(&str, &str)],
        body: Option<Value>,
    ) -> Result<Value, Error> {
        let request = match body {
            Some(body) => self.request(Method::POST, DEAD_LETTERS_HERE, &[action]).json(&body),
            None => self.request(Method::GET, DEAD_LETTERS_HERE, &[action]),
        };
        self.parse(self.send(request.query(query)).await?).await
    }

    pub async fn sign_out_all(&self) -> Result<(), Error> {
        self.send(self.request(Method::DELETE, SESSIONS, &[]).timeout(super::PATIENCE))
            .await
            .map(drop)
    }

    /// An address that opens the console signed in, once.
    pub async fn console_link(&self) -> Result<String, Error> {
        let answer: Value = self.fetch(self.request(Method::POST, TICKETS, &[])).await?;
        let ticket = answer["ticket"].as_str().ok_or_else(|| self.unexpected("no ticket"))?;
        Ok(format!("{}/console/#ticket={ticket}", self.url()))
    }
}
