//! The routes to archives that take no bearer token: Fission's storage service, for its CLI, and
//! the downloads that pods have a grant for.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::request::Parts;
use axum::http::{Method, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{any, get};
use fissile_model::keys::{Grants, Key, Signature};
use futures_util::{StreamExt, TryStreamExt};
use serde::Deserialize;
use serde_json::json;
use sha2::{Digest, Sha256};
use tokio::fs::File;
use tokio::io::{AsyncSeekExt, AsyncWriteExt};
use tokio::sync::Semaphore;
use tokio_util::io::ReaderStream;

use super::error::{Name, Params};
use super::{Api, ApiError, archives};

/// Fission's limit. A signature covers the body, so it is on disk before its sender is known.
const UPLOAD_LIMIT: u64 = 256 << 20;
const UPLOADS_AT_ONCE: usize = 4;
const UPLOAD_SILENCE: std::time::Duration = std::time::Duration::from_secs(30);
const UPLOAD_FIELD: &str = "uploadfile";

pub struct StorageService {
    pub api: Api,
    pub token: String,
    /// Take Fission's storage calls from anyone.
    pub unsigned: bool,
    /// A folder for uploads whose signature is yet to be checked.
    pub spool: PathBuf,
}

#[derive(Deserialize)]
struct Granted {
    #[serde(default)]
    grant: String,
}

#[derive(Deserialize)]
struct Named {
    id: Option<String>,
}

impl StorageService {
    pub fn into_router(self) -> axum::Router {
        let (service, turns) = (Arc::new(self), Arc::new(Semaphore::new(UPLOADS_AT_ONCE)));
        let granted =
            async |State(service): State<Arc<Self>>, Name(id), Params(Granted { grant })| {
                if !Grants::new(&service.token).allows(&id, &grant) {
                    return Err(unauthorized("the grant is not for this archive"));
                }
                archives::download(State(service.api.clone()), Name(id)).await
            };
        let fissions = async move |State(service): State<Arc<Self>>,
                                   Params(Named { id }),
                                   request: Request| {
            let _turn = match *request.method() {
                Method::POST => turns.acquire().await.ok(),
                _ => None,
            };
            service.serve(id, request).await
        };
        axum::Router::new()
            .route(&format!("{}/{{id}}", Grants::ROUTE), get(granted))
            .route("/v1/archive", any(fissions))
            .with_state(service)
    }

    async fn serve(&self, id: Option<String>, request: Request) -> Result<Response, ApiError> {
        let ((parts, body), api) = (request.into_parts(), State(self.api.clone()));
        let header = |name: &str| parts.headers.get(name).map(|value| value.as_bytes());
        let trusted = self.unsigned || super::check_bearer(&parts.headers, &self.token).is_ok();
        let now = jiff::Timestamp::now().as_second().unsigned_abs();
        let signature = (!trusted).then(|| Signature::read(header, now)).transpose();
        let signature = signature.map_err(unauthorized)?;
        let limit = if parts.method == Method::POST { UPLOAD_LIMIT } else { 0 };
        let (file, digest) =
            self.spool(body, limit).await.map_err(|error| ApiError::archive("", error))?;
        if let Some(signature) = signature {
            let target = parts.uri.path_and_query().map_or("", |target| target.as_str());
            signature
                .check(&self.key(&parts), parts.method.as_str(), target, &digest)
                .map_err(unauthorized)?;
        }
        match (&parts.method, id) {
            (&Method::POST, _) => self.upload(&parts, file).await,
            (&Method::GET | &Method::HEAD, Some(id)) => {
                Ok(([("x-fission-storagetype", "local")], archives::download(api, Name(id)).await?)
                    .into_response())
            }
            (&Method::GET, None) => {
                Ok(Json(api.storage.ids().await.map_err(|error| ApiError::archive("", error))?)
                    .into_response())
            }
            (&Method::DELETE, Some(id)) => {
                Ok(archives::delete(api, Name(id)).await?.into_response())
            }
            (&Method::DELETE | &Method::HEAD, None) => {
                Err(ApiError::bad_request("the query needs an id"))
            }
            (method, _) => Err(super::not_allowed(method)),
        }
    }

    fn key(&self, parts: &Parts) -> Key {
        let namespace =
            parts.headers.get("x-fission-auth-namespace").and_then(|value| value.to_str().ok());
        let purpose =
            namespace.map_or("storagesvc".into(), |namespace| format!("storagesvc:{namespace}"));
        Key::derive(&self.token, &purpose)
    }

    /// Gives the body in a file without a name, and its SHA-256.
    async fn spool(&self, body: Body, limit: u64) -> io::Result<(File, String)> {
        let mut file = File::from_std(tempfile::tempfile_in(&self.spool)?);
        let (mut chunks, mut hasher, mut size) = (body.into_data_stream(), Sha256::new(), 0);
        let broken = |cause: String| io::Error::new(io::ErrorKind::ConnectionAborted, cause);
        while let Some(chunk) = tokio::time::timeout(UPLOAD_SILENCE, chunks.next())
            .await
            .map_err(|late| broken(late.to_string()))?
        {
            let chunk = chunk.map_err(|error| broken(error.to_string()))?;
            size += chunk.len() as u64;
            if size > limit {
                return Err(io::Error::new(
                    io::ErrorKind::FileTooLarge,
                    format!("the body is over {limit} bytes"),
                ));
            }
            hasher.update(&chunk);
            file.write_all(&chunk).await?;
        }
        file.flush().await?;
        file.rewind().await?;
        Ok((file, hex::encode(hasher.finalize())))
    }

    async fn upload(&self, parts: &Parts, body: File) -> Result<Response, ApiError> {
        let content_type =
            parts.headers.get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok());
        let boundary = multer::parse_boundary(content_type.unwrap_or_default())
            .map_err(ApiError::bad_request)?;
        let mut form = multer::Multipart::new(ReaderStream::with_capacity(body, 1 << 16), boundary);
        while let Some(field) = form.next_field().await.map_err(ApiError::bad_request)? {
            if field.name() == Some(UPLOAD_FIELD) {
                let content =
                    field.map_err(|error| io::Error::new(io::ErrorKind::ConnectionAborted, error));
                let id = self.api.storage.write(content.boxed()).await;
                return Ok(Json(
                    json!({ "id": id.map_err(|error| ApiError::archive("", error))? }),
                )
                .into_response());
            }
        }
        Err(ApiError::bad_request(format!("the form has no field {UPLOAD_FIELD}")))
    }
}

fn unauthorized(problem: &str) -> ApiError {
    ApiError::new(401, "Unauthorized", problem)
}
