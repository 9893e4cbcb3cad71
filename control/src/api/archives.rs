//! Uploads and downloads of archives that are too large to be inline. Both are streamed.

use std::io;

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::http::{Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use fissile_model::{Archive, Function, Package, Resource};
use futures_util::{StreamExt, TryStreamExt};

use super::document::Routes;
use super::error::Name;
use super::{ARCHIVES, Api, ApiError};

pub(super) fn add(routes: &mut Routes) {
    let one = format!("{ARCHIVES}/{{id}}");
    routes
        .describe(
            Method::POST,
            ARCHIVES,
            "Store an archive; the answer goes into a package as it is",
        )
        .takes_bytes()
        .gives::<Archive>(201)
        .handle(upload);
    routes
        .describe(Method::GET, &one, "Read an archive by its SHA-256")
        .gives_bytes()
        .handle(download);
    routes
        .describe(Method::DELETE, &one, "Delete an archive that nothing uses")
        .gives_nothing(200)
        .handle(delete);
}

async fn upload(State(api): State<Api>, body: Body) -> Result<Response, ApiError> {
    let chunks = body
        .into_data_stream()
        .map_err(|error| io::Error::new(io::ErrorKind::ConnectionAborted, error));
    let id =
        api.storage.write(chunks.boxed()).await.map_err(|error| ApiError::archive("", error))?;
    Ok((StatusCode::CREATED, Json(Archive::stored(&id))).into_response())
}

pub(super) async fn download(State(api): State<Api>, Name(id): Name) -> Result<Response, ApiError> {
    let found = tokio::try_join!(api.storage.size(&id), api.storage.read(&id));
    let (size, chunks) = found.map_err(|error| ApiError::archive(&id, error))?;
    let kind = [(header::CONTENT_TYPE, "application/octet-stream")];
    Ok((kind, [(header::CONTENT_LENGTH, size)], Body::from_stream(chunks)).into_response())
}

pub(super) async fn delete(State(api): State<Api>, Name(id): Name) -> Result<(), ApiError> {
    api.storage.size(&id).await.map_err(|error| ApiError::archive(&id, error))?;
    // A function holds one as its last good revision.
    for kind in [Package::KIND, Function::KIND] {
        let listing = api.store.list(kind.plural, None).await.map_err(ApiError::internal)?;
        if let Some(user) = listing.records.iter().find(|record| record.json.contains(&id)) {
            return Err(ApiError::new(
                409,
                "InUse",
                format!("{} '{}' uses the archive", kind.noun, user.name),
            ));
        }
    }
    api.storage.delete(&id).await.map_err(|error| ApiError::archive(&id, error))
}
