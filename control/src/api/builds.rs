//! The routes about a package's build.

use axum::Json;
use axum::extract::State;
use axum::http::Method;
use axum::response::Response;
use fissile_model::Package;
use fissile_model::report::{Progress, Rebuild};
use serde::Deserialize;
use utoipa::IntoParams;

use super::document::Routes;
use super::error::{Name, Params};
use super::resources::{Scope, about, is_on};
use super::rights::Need;
use super::running::existing;
use super::{Api, ApiError, watch};

#[derive(Deserialize, IntoParams)]
struct RebuildOptions {
    /// `true` or `1` builds even if the source, the builder and the command are unchanged.
    force: Option<String>,
}

pub(super) fn add(routes: &mut Routes) {
    let path = "/v2/packages/{name}/build";
    routes
        .describe(Method::GET, path, "A package's build log as it is written, and then the outcome")
        .needs(Need::Namespace)
        .query::<Scope>()
        .gives_lines::<Progress>()
        .handle(follow);
    routes
        .describe(Method::POST, path, "Build a package again")
        .needs(Need::Namespace)
        .query::<Scope>()
        .query::<RebuildOptions>()
        .gives::<Rebuild>(200)
        .handle(rebuild);
}

async fn follow(
    State(api): State<Api>,
    name: Name,
    scope: Params<Scope>,
) -> Result<Response, ApiError> {
    let name = existing::<Package>(&api, name, scope).await?;
    Ok(watch::lines(api.builds.clone().follow(name)))
}

async fn rebuild(
    State(api): State<Api>,
    Name(name): Name,
    Params(scope): Params<Scope>,
    Params(RebuildOptions { force }): Params<RebuildOptions>,
) -> Result<Json<Rebuild>, ApiError> {
    let name = scope.of(&name);
    if let Some(version) = api.get::<Package>(&name).await?.version() {
        let message = format!(
            "package '{}' is the code of version '{version}', and cannot change",
            name.name
        );
        return Err(ApiError::new(422, "Invalid", message));
    }
    api.builds.rebuild(&name, is_on(&force)).await.map(Json).map_err(about::<Package>(&name))
}
