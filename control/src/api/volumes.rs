//! The volumes of one machine: their list, their copies for backups, and their deletion.

use std::io::{self, Seek};

use axum::Json;
use axum::body::Body;
use axum::extract::{FromRequestParts, State};
use axum::http::request::Parts;
use axum::http::{Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use fissile_fetcher::chunks_of;
use fissile_model::api::VOLUMES;
use fissile_model::{Function, FunctionVersion, ObjectName, Resource, StoredVolume};
use fissile_volumes::Volumes;
use futures_util::TryStreamExt;
use serde::Deserialize;
use tokio::io::AsyncWriteExt;
use utoipa::IntoParams;

use super::archives::chunks;
use super::document::Routes;
use super::error::{Name, Params};
use super::rights::{Caller, Need};
use super::{Api, ApiError};

#[derive(Deserialize, IntoParams)]
struct Within {
    /// `default` if it is not given.
    namespace: Option<String>,
}

impl Within {
    fn named(&self, name: &str) -> ObjectName {
        ObjectName::new(self.namespace.as_deref().unwrap_or("default"), name)
    }
}

/// As an extractor, it refuses those who may not have a volume's content.
struct Keeper;

impl FromRequestParts<Api> for Keeper {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, api: &Api) -> Result<Self, ApiError> {
        match Caller::from_request_parts(parts, api).await? {
            named @ Caller::Named(_) => named.require_deploying(),
            other => other.require_owner(),
        }
        .map(|()| Self)
    }
}

pub(super) fn add(routes: &mut Routes) {
    let one = format!("{VOLUMES}/{{name}}");
    routes
        .describe(Method::GET, VOLUMES, "The volumes on this machine; none in a cluster")
        .needs(Need::Handler)
        .gives_list::<StoredVolume>()
        .handle(list);
    routes
        .describe(Method::GET, &one, "A volume's content as a tar")
        .needs(Need::Namespace)
        .query::<Within>()
        .gives_bytes()
        .handle(download);
    routes
        .describe(Method::POST, &one, "Make a volume from a tar")
        .needs(Need::Namespace)
        .query::<Within>()
        .takes_bytes()
        .gives_nothing(201)
        .handle(upload);
    routes
        .describe(Method::DELETE, &one, "Delete a volume that no function names")
        .needs(Need::Namespace)
        .query::<Within>()
        .gives_nothing(200)
        .handle(delete);
}

fn failure(name: &str, error: io::Error) -> ApiError {
    use io::ErrorKind::{
        AlreadyExists, ConnectionAborted, InvalidInput, NotFound, Other, StorageFull,
    };
    match error.kind() {
        NotFound => ApiError::new(404, "NotFound", format!("volume '{name}' not found")),
        AlreadyExists => {
            ApiError::new(409, "AlreadyExists", format!("volume '{name}' already exists"))
        }
        InvalidInput | ConnectionAborted | Other => {
            ApiError::bad_request(format!("volume '{name}': {error}"))
        }
        StorageFull => {
            ApiError::new(507, "StorageFull", format!("the server's disk is full: {error}"))
        }
        _ => ApiError::internal(format!("volume '{name}': {error}")),
    }
}

async fn with_volumes<T: Send + 'static>(
    api: &Api,
    name: &str,
    job: impl FnOnce(Volumes) -> io::Result<T> + Send + 'static,
) -> Result<T, ApiError> {
    let in_a_cluster = || {
        ApiError::new(
            404,
            "NotFound",
            "in a cluster a volume is a PersistentVolumeClaim: use kubectl",
        )
    };
    let volumes = api.volumes.clone().ok_or_else(in_a_cluster)?;
    let outcome = tokio::task::spawn_blocking(move || job(volumes)).await;
    outcome.map_err(ApiError::internal)?.map_err(|error| failure(name, error))
}

async fn list(State(api): State<Api>, caller: Caller) -> Result<Json<Vec<StoredVolume>>, ApiError> {
    let all = match api.volumes {
        Some(_) => with_volumes(&api, "", |volumes| volumes.list()).await?,
        None => Vec::new(),
    };
    Ok(Json(all.into_iter().filter(|volume| caller.sees(&volume.namespace)).collect()))
}

async fn download(
    State(api): State<Api>,
    _: Keeper,
    Name(name): Name,
    Params(within): Params<Within>,
) -> Result<Response, ApiError> {
    let volume = within.named(&name);
    let tar = with_volumes(&api, &name, move |volumes| volumes.pack(&volume)).await?;
    let size = tar.metadata().map_err(ApiError::internal)?.len();
    let kind = [(header::CONTENT_TYPE, "application/octet-stream")];
    Ok((kind, [(header::CONTENT_LENGTH, size)], Body::from_stream(chunks_of(tar.into())))
        .into_response())
}

async fn upload(
    State(api): State<Api>,
    _: Keeper,
    Name(name): Name,
    Params(within): Params<Within>,
    body: Body,
) -> Result<StatusCode, ApiError> {
    let mut file =
        tokio::fs::File::from(with_volumes(&api, &name, |volumes| volumes.scratch_file()).await?);
    let saving = async {
        let mut content = chunks(body);
        while let Some(chunk) = content.try_next().await? {
            file.write_all(&chunk).await?;
        }
        file.flush().await
    };
    saving.await.map_err(|error| failure(&name, error))?;
    let (volume, mut tar) = (within.named(&name), file.into_std().await);
    let unpack = move |volumes: Volumes| {
        tar.rewind().and_then(|()| volumes.unpack(&volume, io::BufReader::new(tar)))
    };
    with_volumes(&api, &name, unpack).await.map(|()| StatusCode::CREATED)
}

async fn delete(
    State(api): State<Api>,
    _: Keeper,
    Name(name): Name,
    Params(within): Params<Within>,
) -> Result<(), ApiError> {
    let volume = within.named(&name);
    let listing = api.store.list(Function::KIND.plural, Some(&volume.namespace)).await;
    for record in listing.map_err(|error| ApiError::store("the functions", error))?.records {
        let Ok(function) = Function::from_json(&record.json) else { continue };
        let (wanted, good) =
            (function.volumes().unwrap_or_default(), function.status.last_good.iter());
        if wanted.iter().chain(good.flat_map(|it| &it.volumes)).any(|it| it.name == name) {
            let user = &function.metadata.name;
            let advice = format!(
                "first run `fissile fn update --name {user} --volume {name}-`, or delete the function"
            );
            return Err(ApiError::new(
                409,
                "InUse",
                format!("function '{user}' uses volume '{name}': {advice}"),
            ));
        }
    }
    let listing = api.store.list(FunctionVersion::KIND.plural, Some(&volume.namespace)).await;
    for record in listing.map_err(|error| ApiError::store("the versions", error))?.records {
        let Ok(version) = FunctionVersion::from_json(&record.json) else { continue };
        if version.as_function().volumes().unwrap_or_default().iter().any(|it| it.name == name) {
            let (user, function) = (&version.metadata.name, &version.spec.function_name);
            let advice = format!(
                "publish function '{function}' without it, and collect that version with `fn gc-versions`"
            );
            return Err(ApiError::new(
                409,
                "InUse",
                format!("version '{user}' uses volume '{name}': {advice}"),
            ));
        }
    }
    with_volumes(&api, &name, move |volumes| volumes.delete(&volume)).await
}
