//! Uploads and downloads of archives that are too large to be inline, both streamed; and the
//! collection of those that nothing needs.

use std::io;
use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::http::{Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use fissile_fetcher::{Archives, Chunks, Uploads};
use fissile_model::Archive;
use fissile_model::api::Collection;
use fissile_model::report::Collected;
use futures_util::{StreamExt, TryStreamExt};
use serde::Deserialize;
use utoipa::IntoParams;

use super::document::Routes;
use super::error::{Name, Params};
use super::resources::is_on;
use super::rights::{Caller, Need};
use super::{ARCHIVES, Api, ApiError, GARBAGE};

#[derive(Deserialize, IntoParams)]
#[serde(rename_all = "camelCase")]
struct CollectOptions {
    /// `true` or `1` first deletes the packages that no function uses.
    packages: Option<String>,
    /// Of those packages. All namespaces if it is not given.
    namespace: Option<String>,
    /// Seconds for which what is new is spared, in place of the install's `--archive-grace`.
    grace: Option<u32>,
    /// `true` or `1` says what would go, and changes nothing.
    dry_run: Option<String>,
}

#[derive(Deserialize, IntoParams)]
struct Owner {
    /// In a cluster, the one that it belongs to. Without it, the first whose package names it.
    namespace: Option<String>,
}

#[derive(Deserialize, IntoParams)]
struct Among {
    /// In a cluster, only those that belong to it.
    namespace: Option<String>,
}

pub(super) fn add(routes: &mut Routes) {
    let one = format!("{ARCHIVES}/{{id}}");
    routes
        .describe(
            Method::POST,
            ARCHIVES,
            "Store an archive; the answer goes into a package as it is",
        )
        .needs(Need::Handler)
        .query::<Owner>()
        .takes_bytes()
        .gives::<Archive>(201)
        .handle(upload);
    routes
        .describe(Method::GET, ARCHIVES, "The ids of all archives")
        .needs(Need::Handler)
        .query::<Among>()
        .gives_list::<String>()
        .handle(list);
    routes
        .describe(Method::GET, &one, "Read an archive by its SHA-256")
        .needs(Need::Handler)
        .gives_bytes()
        .handle(download);
    routes
        .describe(Method::DELETE, &one, "Delete an archive that nothing uses")
        .gives_nothing(200)
        .handle(delete);
    routes
        .describe(Method::POST, GARBAGE, "Remove the archives that nothing needs")
        .query::<CollectOptions>()
        .gives::<Collected>(200)
        .handle(collect);
}

pub(super) fn chunks(body: Body) -> Chunks {
    let broken = |error| io::Error::new(io::ErrorKind::ConnectionAborted, error);
    body.into_data_stream().map_err(broken).boxed()
}

async fn upload(
    State(api): State<Api>,
    caller: Caller,
    Params(owner): Params<Owner>,
    body: Body,
) -> Result<Response, ApiError> {
    let namespace = owner.namespace.as_deref().filter(|namespace| !namespace.is_empty());
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || letter == '-';
    if namespace.is_some_and(|name| name.len() > 63 || !name.chars().all(is_plain)) {
        return Err(ApiError::bad_request("namespace is not the name of one"));
    }
    let of_token =
        caller.token().iter().flat_map(|it| &it.namespaces).map(String::as_str).collect();
    let owners: Vec<_> = namespace.map_or(of_token, |one| vec![one]);
    let storing = async {
        let id = api.storage.write(chunks(body), owners.first().copied()).await?;
        for owner in owners.iter().filter(|_| caller.token().is_some()) {
            api.storage.give_for_token(&id, owner).await?;
        }
        Ok(id)
    };
    let id = storing.await.map_err(|error| ApiError::archive("", error))?;
    Ok((
        StatusCode::CREATED,
        axum::Extension(super::access::Subject(id.clone())),
        Json(Archive::stored(&id)),
    )
        .into_response())
}

async fn list(
    State(api): State<Api>,
    caller: Caller,
    Params(among): Params<Among>,
) -> Result<Json<Vec<String>>, ApiError> {
    let ids = api.storage.ids(among.namespace.as_deref().filter(|name| !name.is_empty())).await;
    let mut ids = ids.map_err(|error| ApiError::archive("", error))?;
    if let Some(token) = caller.token().filter(|token| !token.namespaces.is_empty()) {
        let own = api.archives_of(token).await?;
        ids.retain(|id| own.contains(id));
    }
    Ok(Json(ids))
}

async fn download(
    State(api): State<Api>,
    caller: Caller,
    Name(id): Name,
) -> Result<Response, ApiError> {
    caller.require_deploying()?;
    if let Some(token) = caller.token()
        && !api.archives_of(token).await?.contains(&id)
    {
        return Err(super::rights::forbidden(format!(
            "the archive is not of the namespaces of token '{}'",
            token.name
        )));
    }
    read(&api, &id).await
}

pub(super) async fn read(api: &Api, id: &str) -> Result<Response, ApiError> {
    let found = tokio::try_join!(api.storage.size(id), api.storage.read(id));
    let (size, chunks) = found.map_err(|error| ApiError::archive(id, error))?;
    let kind = [(header::CONTENT_TYPE, "application/octet-stream")];
    Ok((kind, [(header::CONTENT_LENGTH, size)], Body::from_stream(chunks)).into_response())
}

pub(super) async fn delete(State(api): State<Api>, Name(id): Name) -> Result<(), ApiError> {
    let outcome = api.collector.delete(&id).await.map_err(|error| ApiError::archive(&id, error))?;
    outcome.map_err(|user| ApiError::new(409, "InUse", format!("{user} uses the archive")))
}

async fn collect(
    State(api): State<Api>,
    Params(options): Params<CollectOptions>,
) -> Result<Json<Collected>, ApiError> {
    let collection = Collection {
        packages: is_on(&options.packages),
        namespace: options.namespace.filter(|namespace| !namespace.is_empty()),
        grace: options.grace.map(|seconds| Duration::from_secs(seconds.into())),
        dry_run: is_on(&options.dry_run),
    };
    api.collector.collect(&collection).await.map(Json).map_err(|error| ApiError::archive("", error))
}
