//! A client of the API, for the CLI and for routers that run on their own.

mod archives;
mod observing;
mod queue;
mod releases;
mod source;
mod tokens;
mod volumes;

use std::io;
use std::time::Duration;

use fissile_fetcher::{http_client, root_cause};
use fissile_model::report::{InstanceInfo, Progress, Rebuild, ServerInfo};
use fissile_model::token::Token;
use fissile_model::{Blueprint, Function, Kind, ObjectMeta, ObjectName, Package, Resource};
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use reqwest::{Method, RequestBuilder, Response, Url, header};
use serde::de::DeserializeOwned;
use tokio::io::AsyncBufReadExt;
use tokio_util::io::StreamReader;

use fissile_model::api::HEARTBEAT;
use fissile_model::api::{ApiError, MAX_OBJECT_SIZE};

/// For calls that do not load, install or carry an archive.
const PATIENCE: Duration = Duration::from_secs(30);
const RECONNECTS: u32 = 10;
const RECONNECT_PAUSE: Duration = Duration::from_millis(300);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot reach the Fissile server at {url}: {cause}. {advice}")]
    Unreachable { url: String, cause: String, advice: &'static str },
    #[error(
        "the server at {url} refused the token. Set FISSILE_TOKEN to the content of the file `token` in its data folder"
    )]
    Unauthorized { url: String },
    #[error("the server at {url} refused the token: it has expired, or has been revoked")]
    Revoked { url: String },
    #[error("{url} did not answer as a Fissile control service does: {cause}. Check FISSILE_URL")]
    Unexpected { url: String, cause: String },
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error("{0}")]
    Other(String),
}

impl Error {
    pub fn has_reason(&self, reason: &str) -> bool {
        matches!(self, Self::Api(error) if error.reason == reason)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Write {
    Create,
    Update,
}

pub struct Written {
    pub metadata: ObjectMeta,
    pub warnings: Vec<String>,
}

#[derive(Clone)]
pub struct Client {
    http: reqwest::Client,
    base: Url,
    token: String,
    /// What to do when the server cannot be reached.
    pub advice: &'static str,
}

/// An HTTP client for `url`: without a proxy for loopback, and without certificates unless needed.
pub fn http_for(url: &Url) -> Result<reqwest::Client, Error> {
    let mut builder = http_client().redirect(reqwest::redirect::Policy::none());
    if url.scheme() == "http" {
        builder = builder.tls_certs_only([]).no_proxy();
    }
    builder.build().map_err(|error| Error::Other(root_cause(&error)))
}

impl Client {
    pub fn new(url: &str, token: &str) -> Result<Self, Error> {
        let whole = if url.contains("://") { url.to_owned() } else { format!("http://{url}") };
        let base =
            whole.parse::<Url>().ok().filter(|base| matches!(base.scheme(), "http" | "https"));
        let base =
            base.ok_or_else(|| Error::Other(format!("'{url}' is not an http or https URL")))?;
        if !token.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(Error::Other(
                "the token must be visible ASCII characters, without spaces".into(),
            ));
        }
        let advice = "Start it with `fissile serve`, or set FISSILE_URL";
        Ok(Self { http: http_for(&base)?, base, token: token.to_owned(), advice })
    }

    pub fn url(&self) -> &str {
        self.base.as_str().trim_end_matches('/')
    }

    pub fn token(&self) -> &str {
        &self.token
    }

    /// `route` is ours; `rest` may be a user's text, and is escaped.
    fn request(&self, method: Method, route: &str, rest: &[&str]) -> RequestBuilder {
        let mut url = self.base.clone();
        if let Ok(mut path) = url.path_segments_mut() {
            path.pop_if_empty().extend(route.split('/').skip(1)).extend(rest);
        }
        self.http.request(method, url).bearer_auth(&self.token)
    }

    fn about(
        &self,
        method: Method,
        kind: Kind,
        name: &ObjectName,
        part: Option<&str>,
    ) -> Result<RequestBuilder, Error> {
        // A URL cannot hold these as a segment, and would name the collection instead.
        if matches!(name.name.as_str(), "" | "." | "..") {
            return Err(Error::Other(format!(
                "'{}' is not the name of a {}",
                name.name, kind.noun
            )));
        }
        let rest: Vec<&str> = [name.name.as_str()]
            .into_iter()
            .chain(part.into_iter().flat_map(|it| it.split('/')))
            .collect();
        Ok(self.request(method, kind.route, &rest).query(&[("namespace", &name.namespace)]))
    }

    async fn send(&self, request: RequestBuilder) -> Result<Response, Error> {
        let url = self.url().to_owned();
        let response = request.send().await.map_err(|error| self.unreachable(&error))?;
        match response.status() {
            status if status.is_success() => Ok(response),
            reqwest::StatusCode::UNAUTHORIZED if self.token.starts_with(Token::PREFIX) => {
                Err(Error::Revoked { url })
            }
            reqwest::StatusCode::UNAUTHORIZED => Err(Error::Unauthorized { url }),
            status => Err(response
                .json()
                .await
                .map_or(Error::Unexpected { url, cause: format!("status {status}") }, Error::Api)),
        }
    }

    fn unreachable(&self, error: &dyn std::error::Error) -> Error {
        Error::Unreachable { url: self.url().into(), cause: root_cause(error), advice: self.advice }
    }

    fn unexpected(&self, cause: impl ToString) -> Error {
        Error::Unexpected { url: self.url().into(), cause: cause.to_string() }
    }

    async fn parse<T: DeserializeOwned>(&self, response: Response) -> Result<T, Error> {
        let body = response.bytes().await.map_err(|error| self.unreachable(&error))?;
        serde_json::from_slice(&body).map_err(|error| self.unexpected(error))
    }

    async fn fetch<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T, Error> {
        self.parse(self.send(request.timeout(PATIENCE)).await?).await
    }

    async fn lines<T: DeserializeOwned>(
        &self,
        request: RequestBuilder,
    ) -> Result<BoxStream<'static, Result<T, Error>>, Error> {
        let response = tokio::time::timeout(PATIENCE, self.send(request))
            .await
            .map_err(|error| self.unreachable(&error))??;
        let lines = StreamReader::new(response.bytes_stream().map_err(io::Error::other)).lines();
        let values = stream::try_unfold((lines, self.clone()), async |(mut lines, client)| {
            loop {
                let line = tokio::time::timeout(3 * HEARTBEAT, lines.next_line())
                    .await
                    .map_err(io::Error::from)
                    .flatten();
                match line.map_err(|error| client.unreachable(&error))? {
                    None => return Ok(None),
                    Some(line) if line.is_empty() => {}
                    Some(line) => {
                        return Ok(Some((
                            serde_json::from_str(&line)
                                .map_err(|error| client.unexpected(error))?,
                            (lines, client),
                        )));
                    }
                }
            }
        });
        Ok(values.boxed())
    }

    pub async fn info(&self) -> Result<ServerInfo, Error> {
        self.fetch(self.request(Method::GET, "/", &[])).await
    }

    /// The object as it is stored.
    pub async fn get_json<R: Resource>(
        &self,
        name: &ObjectName,
    ) -> Result<serde_json::Value, Error> {
        self.get_of(R::KIND, name).await
    }

    pub async fn get_of(&self, kind: Kind, name: &ObjectName) -> Result<serde_json::Value, Error> {
        self.fetch(self.about(Method::GET, kind, name, None)?).await
    }

    pub async fn get<R: Resource>(&self, name: &ObjectName) -> Result<R, Error> {
        R::from_value(self.get_json::<R>(name).await?).map_err(|error| self.unexpected(error))
    }

    pub async fn list_json<R: Resource>(
        &self,
        namespace: Option<&str>,
    ) -> Result<Vec<serde_json::Value>, Error> {
        self.list_of(R::KIND, namespace).await
    }

    pub async fn list_of(
        &self,
        kind: Kind,
        namespace: Option<&str>,
    ) -> Result<Vec<serde_json::Value>, Error> {
        self.fetch(self.request(Method::GET, kind.route, &[]).query(&[("namespace", namespace)]))
            .await
    }

    pub async fn list<R: Resource>(&self, namespace: Option<&str>) -> Result<Vec<R>, Error> {
        let objects = self.list_json::<R>(namespace).await?.into_iter();
        objects
            .map(|object| R::from_value(object).map_err(|error| self.unexpected(error)))
            .collect()
    }

    /// With `dry_run`, the object is checked and not stored.
    pub async fn write<R: Resource>(
        &self,
        write: Write,
        object: &R,
        dry_run: bool,
    ) -> Result<Written, Error> {
        self.write_json(R::KIND, write, &serde_json::json!(object), dry_run).await
    }

    pub async fn write_json(
        &self,
        kind: Kind,
        write: Write,
        object: &serde_json::Value,
        dry_run: bool,
    ) -> Result<Written, Error> {
        let request = match write {
            Write::Create => self.request(Method::POST, kind.route, &[]),
            Write::Update => self.about(Method::PUT, kind, &ObjectName::of(object), None)?,
        };
        let (body, most) = (object.to_string(), MAX_OBJECT_SIZE);
        // The server would refuse it before it is sent, which looks like a broken connection.
        if body.len() > most {
            let message = format!("the {} is over {} MiB as JSON", kind.noun, most >> 20);
            return Err(ApiError::new(413, "TooLarge", message).into());
        }
        let request = request.header(header::CONTENT_TYPE, "application/json").body(body);
        let response = self.send(request.query(&[("dryRun", dry_run)]).timeout(PATIENCE)).await?;
        let warnings = response.headers().get_all(header::WARNING).iter();
        let warnings = warnings
            .filter_map(|value| {
                serde_json::from_slice(value.as_bytes().strip_prefix(b"299 - ")?).ok()
            })
            .collect();
        Ok(Written { warnings, metadata: self.parse(response).await? })
    }

    pub async fn delete<R: Resource>(&self, name: &ObjectName) -> Result<(), Error> {
        self.delete_of(R::KIND, name, false).await
    }

    /// With `force`, even a secret or a config map that is in use.
    pub async fn delete_of(&self, kind: Kind, name: &ObjectName, force: bool) -> Result<(), Error> {
        let request = self.about(Method::DELETE, kind, name, None)?.query(&[("force", force)]);
        self.send(request.timeout(PATIENCE)).await.map(drop)
    }

    pub async fn restore(&self, function: &ObjectName, last_good: &Blueprint) -> Result<(), Error> {
        let request = self.about(Method::POST, Function::KIND, function, Some("restore"))?;
        let body = serde_json::json!({ "lastGood": last_good });
        self.send(request.json(&body).timeout(PATIENCE)).await.map(drop)
    }

    pub async fn load(&self, function: &ObjectName) -> Result<(), Error> {
        self.send(self.about(Method::POST, Function::KIND, function, Some("load"))?).await.map(drop)
    }

    /// The instances of a function or of an environment.
    pub async fn instances<R: Resource>(
        &self,
        name: &ObjectName,
    ) -> Result<Vec<InstanceInfo>, Error> {
        self.fetch(self.about(Method::GET, R::KIND, name, Some("pods"))?).await
    }

    pub async fn install(&self, image: &str, progress: impl FnMut(&str)) -> Result<(), Error> {
        let request = self.request(Method::POST, "/v2/runtimes", &[]).query(&[("image", image)]);
        self.steps(request, progress).await?.map_err(Error::Other)
    }

    /// Gives the log's lines as they come. The inner error is why the build failed.
    pub async fn follow_build(
        &self,
        package: &ObjectName,
        log: impl FnMut(&str),
    ) -> Result<Result<(), String>, Error> {
        self.steps(self.about(Method::GET, Package::KIND, package, Some("build"))?, log).await
    }

    pub async fn rebuild(&self, package: &ObjectName, force: bool) -> Result<Rebuild, Error> {
        let request = self.about(Method::POST, Package::KIND, package, Some("build"))?;
        self.fetch(request.query(&[("force", force)])).await
    }

    async fn steps(
        &self,
        request: RequestBuilder,
        mut progress: impl FnMut(&str),
    ) -> Result<Result<(), String>, Error> {
        // The work goes on in the server that takes this one's place, so a broken stream is asked for again.
        let mut chances = 0;
        loop {
            let again =
                request.try_clone().ok_or_else(|| Error::Other("the request has a body".into()))?;
            let following = async {
                let mut steps = self.lines(again).await?;
                chances = RECONNECTS;
                loop {
                    match steps
                        .try_next()
                        .await?
                        .ok_or_else(|| self.unexpected("the answer broke off"))?
                    {
                        Progress::Step(step) => progress(&step),
                        Progress::Done => return Ok(Ok(())),
                        Progress::Failed(cause) => return Ok(Err(cause)),
                    }
                }
            };
            match following.await {
                Err(Error::Unreachable { .. }) if chances > 0 => chances -= 1,
                outcome => return outcome,
            }
            tokio::time::sleep(RECONNECT_PAUSE).await;
        }
    }
}
