//! The routes to archives that take no bearer token: Fission's storage service, for its CLI, and
//! the downloads that pods have a grant for.

use std::io;
use std::sync::Arc;

use axum::Json;
use axum::extract::{Request, State};
use axum::http::request::Parts;
use axum::http::{HeaderValue, Method, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{any, get};
use fissile_fetcher::{Chunks, Uploads, chunks_of};
use fissile_keys::{Grants, Key, Signature};
use fissile_model::Archive;
use futures_util::{StreamExt, TryStreamExt, stream};
use serde::Deserialize;
use serde_json::json;
use tokio::fs::File;
use tokio::io::AsyncSeekExt;
use tokio::sync::Semaphore;

use super::error::{Name, Params};
use super::{Api, ApiError, archives, forward};
use crate::Standing;
use crate::storage::{Location, receive};

/// Fission's limit. A signature covers the body, so it is on disk before its sender is known.
const SIGNED_LIMIT: u64 = 256 << 20;
const SIGNED_AT_ONCE: usize = 4;
const UPLOAD_FIELD: &str = "uploadfile";
/// The most of a form that is not the file. The parser holds a part's head in memory.
pub(super) const FORM_OVERHEAD: u64 = 1 << 20;
pub(super) const FISSIONS_ARCHIVES: &str = "/v1/archive";

pub(super) struct StorageService {
    api: Api,
    unsigned: bool,
    turns: Semaphore,
}

#[derive(Deserialize)]
struct Granted {
    #[serde(default)]
    grant: String,
    #[serde(default)]
    namespace: String,
}

#[derive(Deserialize)]
struct Named {
    id: Option<String>,
}

impl StorageService {
    /// With `unsigned`, it takes Fission's storage calls from anyone.
    pub fn routes(api: Api, unsigned: bool) -> axum::Router {
        let service = Self { api, unsigned, turns: Semaphore::new(SIGNED_AT_ONCE) };
        let granted = async |State(service): State<Arc<Self>>,
                             Name(id),
                             Params(Granted { grant, namespace }),
                             request: Request| {
            if !Grants::new(&service.api.token).allows(&namespace, &id, &grant) {
                return Err(unauthorized("the grant is not for this archive"));
            }
            let storage = &service.api.storage;
            // Only the leader can make a namespace the owner of an archive.
            if service.api.platform.standing() != Standing::Leader {
                if storage.is_recorded(&id, &namespace).await {
                    return archives::read(&service.api, &id).await;
                } else if let Some(leader) = forward::find_leader(&service.api).await? {
                    return Ok(forward::pass_on(leader, request).await);
                }
            }
            let claim = async {
                storage.size(&id).await?;
                storage.claim(&id, &namespace).await
            };
            if !claim.await.map_err(|error| ApiError::archive(&id, error))? {
                return Err(ApiError::new(
                    403,
                    "Forbidden",
                    "the archive belongs to another namespace",
                ));
            }
            archives::read(&service.api, &id).await
        };
        let fissions = async |State(service): State<Arc<Self>>, Params(Named { id }), request| {
            let serve = async |request| service.serve(id, request).await.into_response();
            super::access::audited("admin", request, serve).await
        };
        super::oversize::refuse(axum::Router::new().route(FISSIONS_ARCHIVES, any(fissions)))
            .route(&format!("{}/{{id}}", Grants::ROUTE), get(granted))
            .with_state(Arc::new(service))
    }

    async fn serve(&self, id: Option<String>, request: Request) -> Result<Response, ApiError> {
        let ((parts, body), api) = (request.into_parts(), State(self.api.clone()));
        let mut body = archives::chunks(body);
        if !self.unsigned && super::access::check_bearer(&parts.headers, &self.api.token).is_err() {
            body = self.check_signature(&parts, body).await?;
        }
        let id = id.map(|id| Name(id.trim_start_matches(Archive::IN_BUCKET).into()));
        match (&parts.method, id) {
            (&Method::POST, _) => self.upload(&parts, body).await,
            (&Method::GET | &Method::HEAD, Some(id)) => {
                Ok(self.with_kind(archives::read(&api, &id.0).await?))
            }
            (&Method::GET, None) => {
                let ids =
                    api.storage.ids(None).await.map_err(|error| ApiError::archive("", error))?;
                Ok(Json(Vec::from_iter(ids.iter().map(|id| self.outward(id)))).into_response())
            }
            (&Method::DELETE, Some(id)) => match archives::delete(api, id).await {
                Err(unknown) if unknown.is_not_found() => {
                    Err(ApiError(fissile_model::api::ApiError { code: 400, ..unknown.0 }))
                }
                outcome => outcome.map(IntoResponse::into_response),
            },
            (&Method::DELETE | &Method::HEAD, None) => {
                Err(ApiError::bad_request("the query needs an id"))
            }
            (method, _) => Err(super::not_allowed(method)),
        }
    }

    /// Fission's CLI makes a bucket's URL of an id. The prefix shows that the URL is ours.
    fn outward(&self, id: &str) -> String {
        let in_bucket = matches!(self.api.storage.place(), Location::S3 { .. });
        format!("{}{id}", if in_bucket { Archive::IN_BUCKET } else { "" })
    }

    fn with_kind(&self, mut response: Response) -> Response {
        let (headers, mut kind) = (response.headers_mut(), "local");
        if let Location::S3 { bucket, .. } = self.api.storage.place() {
            kind = "s3";
            HeaderValue::from_str(bucket).ok().map(|name| headers.insert("x-fission-bucket", name));
        }
        headers.insert("x-fission-storagetype", HeaderValue::from_static(kind));
        response
    }

    /// Gives the body back, from a file without a name.
    async fn check_signature(&self, parts: &Parts, body: Chunks) -> Result<Chunks, ApiError> {
        let header = |name: &str| parts.headers.get(name).map(|value| value.as_bytes());
        let now = jiff::Timestamp::now().as_second().unsigned_abs();
        let signature = Signature::read(header, now).map_err(unauthorized)?;
        let (limit, _turn) = match parts.method {
            Method::POST => (SIGNED_LIMIT, self.turns.acquire().await.ok()),
            _ => (0, None),
        };
        let spool = async {
            let mut file = File::from_std(tempfile::tempfile_in(self.api.storage.incoming())?);
            let digest = receive(body, &mut file, limit).await?;
            file.rewind().await.map(|_| (file, digest))
        };
        let (file, digest) = spool.await.map_err(|error| ApiError::archive("", error))?;
        let purpose = text(parts, "x-fission-auth-namespace")
            .map_or("storagesvc".into(), |namespace| format!("storagesvc:{namespace}"));
        let target = parts.uri.path_and_query().map_or("", |target| target.as_str());
        signature
            .check(&Key::derive(&self.api.token, &purpose), parts.method.as_str(), target, &digest)
            .map_err(unauthorized)?;
        Ok(chunks_of(file))
    }

    async fn upload(&self, parts: &Parts, body: Chunks) -> Result<Response, ApiError> {
        let stated = text(parts, "x-file-size").and_then(|size| size.trim().parse::<u64>().ok());
        let stated =
            stated.ok_or_else(|| ApiError::bad_request("X-File-Size must give the file's size"))?;
        let boundary =
            multer::parse_boundary(text(parts, header::CONTENT_TYPE.as_str()).unwrap_or(""))
                .map_err(ApiError::bad_request)?;
        // The parser reads ahead for as long as there is data, so it is given a chunk at a time.
        // The end is paced too: with the first chunk, it would be taken for a form that broke off.
        let paced = body.chain(stream::iter([Ok(Default::default())])).then(async |chunk| {
            tokio::task::yield_now().await;
            chunk
        });
        let limit = multer::SizeLimit::new().whole_stream(stated.saturating_add(FORM_OVERHEAD));
        let limits = multer::Constraints::new().size_limit(limit);
        let mut form = multer::Multipart::with_constraints(paced, boundary, limits);
        while let Some(field) = form.next_field().await.map_err(ApiError::bad_request)? {
            if field.name() == Some(UPLOAD_FIELD) {
                let content =
                    field.map_err(|error| io::Error::new(io::ErrorKind::ConnectionAborted, error));
                let id = self.api.storage.write(content.boxed(), None).await;
                let id = id.map_err(|error| ApiError::archive("", error))?;
                return Ok(Json(json!({ "id": self.outward(&id) })).into_response());
            }
        }
        Err(ApiError::bad_request(format!("the form has no field {UPLOAD_FIELD}")))
    }
}

fn text<'a>(parts: &'a Parts, header: &str) -> Option<&'a str> {
    parts.headers.get(header)?.to_str().ok()
}

fn unauthorized(problem: &str) -> ApiError {
    ApiError::new(401, "Unauthorized", problem)
}
