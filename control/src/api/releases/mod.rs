//! Versions, aliases and rollbacks. Commands and controllers both come here, so it does not matter
//! whether a change is made by the API or by `kubectl`.

mod alias;
mod publish;
mod restore;
mod retention;

use std::sync::atomic::AtomicU64;

pub use alias::Resolution;
use axum::Json;
use axum::extract::State;
use axum::extract::rejection::BytesRejection;
use axum::http::Method;
use bytes::Bytes;
use fissile_model::api::{Publication, Published, Rollback, RolledBack, VersionsCollected};
use fissile_model::{
    AliasMove, Function, FunctionAlias, FunctionVersion, HistoryEntry, ObjectName, callee,
};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use utoipa::IntoParams;

use super::document::Routes;
use super::error::{Name, Params, json_body};
use super::resources::Scope;
use super::rights::{Caller, Need, Owner};
use super::{Api, ApiError};

type Body = Result<Bytes, BytesRejection>;

/// What the leader keeps of its work on versions.
#[derive(Default)]
pub struct Publishing {
    /// Held while a version is numbered and written.
    turn: tokio::sync::Mutex<()>,
    pub deleted: AtomicU64,
    pub skipped: AtomicU64,
    /// Automatic ones that made a version, found one, and had to wait for a build.
    pub outcomes: [AtomicU64; 3],
}

#[derive(Deserialize, IntoParams)]
struct Keep {
    /// So many of the newest stay. The function's `retain` if it is not given.
    keep: Option<usize>,
}

/// No body is as an empty object.
fn options<T: DeserializeOwned + Default>(body: Body) -> Result<T, ApiError> {
    if body.as_ref().is_ok_and(Bytes::is_empty) { Ok(T::default()) } else { json_body(body) }
}

pub(super) fn add(routes: &mut Routes) {
    routes
        .describe(
            Method::POST,
            "/v2/functions/{name}/publish",
            "Make a version of a function, unless its newest is the same",
        )
        .needs(Need::Namespace)
        .query::<Scope>()
        .takes::<Publication>()
        .gives::<Published>(200)
        .handle(
            async |State(api): State<Api>,
                   caller: Caller,
                   Name(name),
                   Params(scope): Params<Scope>,
                   body: Body| {
                api.publish(&caller, &scope.of(&name), options(body)?).await.map(Json)
            },
        );
    routes
        .describe(
            Method::POST,
            "/v2/functions/{name}/gc-versions",
            "Delete its older versions that nothing needs",
        )
        .needs(Need::Namespace)
        .query::<Scope>()
        .query::<Keep>()
        .gives::<VersionsCollected>(200)
        .handle(
            async |State(api): State<Api>,
                   Name(name),
                   Params(scope): Params<Scope>,
                   Params(Keep { keep })| {
                let function: Function = api.get(&scope.of(&name)).await?;
                let keep = keep.unwrap_or(function.spec.versioning.unwrap_or_default().retained());
                api.collect_versions(&scope.of(&name), Some(keep), false).await.map(Json)
            },
        );
    routes
        .describe(
            Method::POST,
            "/v2/functions/{name}/rollback",
            "Give it the code and settings of an earlier revision, and load those",
        )
        .needs(Need::Namespace)
        .query::<Scope>()
        .takes::<Rollback>()
        .gives::<RolledBack>(200)
        .handle(
            async |State(api): State<Api>,
                   caller: Caller,
                   Name(name),
                   Params(scope): Params<Scope>,
                   body: Body| {
                let Rollback { to, .. } = options(body)?;
                detached(async move { api.roll_back(&caller, &scope.of(&name), &to).await })
                    .await
                    .map(Json)
            },
        );
    routes
        .describe(
            Method::POST,
            "/v2/functionaliases/{name}/resolve",
            "Wait until its versions are warm, and every router routes by its spec",
        )
        .needs(Need::Namespace)
        .query::<Scope>()
        .gives_nothing(200)
        .handle(async |State(api): State<Api>, Name(name), Params(scope): Params<Scope>| {
            api.resolve_and_route(&scope.of(&name)).await
        });
    routes
        .describe(
            Method::POST,
            "/v2/functionaliases/{name}/rollback",
            "Move it to an earlier version, and wait likewise",
        )
        .needs(Need::Namespace)
        .query::<Scope>()
        .takes::<Rollback>()
        .gives::<RolledBack>(200)
        .handle(
            async |State(api): State<Api>,
                   caller: Caller,
                   Name(name),
                   Params(scope): Params<Scope>,
                   body: Body| {
                api.roll_back_alias(&caller, &scope.of(&name), &options(body)?).await.map(Json)
            },
        );
    routes
        .describe(
            Method::PUT,
            "/v2/functions/{name}/history",
            "Give a function its history from a backup",
        )
        .query::<Scope>()
        .takes_list::<HistoryEntry>()
        .gives_nothing(200)
        .handle(
            async |_: Owner,
                   State(api): State<Api>,
                   Name(name),
                   Params(scope): Params<Scope>,
                   body: Body| {
                api.restore_history(&scope.of(&name), json_body(body)?).await
            },
        );
    routes
        .describe(
            Method::PUT,
            "/v2/functionaliases/{name}/history",
            "Give an alias its history from a backup",
        )
        .needs(Need::Namespace)
        .query::<Scope>()
        .takes_list::<AliasMove>()
        .gives_nothing(200)
        .handle(
            async |State(api): State<Api>, Name(name), Params(scope): Params<Scope>, body: Body| {
                api.restore_moves(&scope.of(&name), json_body(body)?).await
            },
        );
}

/// For work of several writes, which must not stop between them when its client leaves.
async fn detached<T: Send + 'static>(
    work: impl Future<Output = Result<T, ApiError>> + Send + 'static,
) -> Result<T, ApiError> {
    tokio::spawn(work).await.map_err(ApiError::internal)?
}

impl Api {
    /// Oldest first. Those of an earlier function of the same name are left out.
    async fn versions_of(&self, function: &Function) -> Result<Vec<FunctionVersion>, ApiError> {
        let name = function.metadata.object_name();
        let mut all: Vec<FunctionVersion> = self.mentioning(&name).await?;
        all.retain(|version| {
            version.function() == name && retention::may_be_of(&version.metadata, Some(function))
        });
        all.sort_by_key(|version| version.spec.sequence);
        Ok(all)
    }

    pub(super) async fn require_callee(&self, name: &ObjectName) -> Result<(), ApiError> {
        self.record::<Function>(&name.function()).await?;
        let Some(qualifier) = name.qualifier() else { return Ok(()) };
        let (function, own) = (name.function().name, ObjectName::new(&name.namespace, qualifier));
        let record = match callee::is_version_of(&function, qualifier) {
            true => self.record::<FunctionVersion>(&own).await?,
            false => self.record::<FunctionAlias>(&own).await?,
        };
        let missing = || ApiError::new(404, "NotFound", callee::missing(&name.name));
        (callee::function_in(&record.json) == Some(function)).then_some(()).ok_or_else(missing)
    }
}
