//! The routes about what runs, which the store knows nothing of.

use axum::Json;
use axum::extract::State;
use axum::extract::rejection::BytesRejection;
use axum::http::Method;
use axum::response::Response;
use fissile_link::Warming;
use fissile_model::report::{Figures, InstanceInfo, LONGEST_RANGE, Point, Progress};
use fissile_model::validate::{Invalid, Validate};
use fissile_model::{
    Blueprint, Environment, Function, FunctionStatus, ObjectName, Resource, callee,
};
use futures_util::stream;
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};

use super::document::Routes;
use super::error::{Name, Params, json_body};
use super::resources::{Scope, about};
use super::rights::{Caller, Need, Owner};
use super::{Api, ApiError, watch};

#[derive(Deserialize, IntoParams)]
struct Among {
    /// All if it is not given.
    namespace: Option<String>,
}

#[derive(Deserialize, IntoParams)]
struct Subject {
    /// A function. All of the install's together if it is not given.
    name: Option<String>,
}

#[derive(Deserialize, IntoParams)]
struct Range {
    /// The seconds up to now that it is about, at most 86400.
    range: Option<u32>,
}

impl Range {
    fn seconds(&self) -> Result<Option<u32>, ApiError> {
        match self.range {
            None | Some(1..=LONGEST_RANGE) => Ok(self.range),
            _ => Err(ApiError::bad_request(
                "range must be from 1 to 86400 seconds: figures are kept for a day",
            )),
        }
    }
}

#[derive(Deserialize, IntoParams)]
struct InstallOptions {
    image: String,
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct Restoration {
    /// As a function's status has it.
    #[schema(value_type = Object)]
    last_good: Box<Blueprint>,
}

pub(super) fn add(routes: &mut Routes) {
    routes
        .describe(Method::GET, "/v2/functions/{name}/pods", "A function's instances")
        .needs(Need::Namespace)
        .query::<Scope>()
        .gives_list::<InstanceInfo>()
        .handle(async |api, name, scope| {
            instances::<Function>(api, name, scope, |info| &info.function).await
        });
    routes
        .describe(
            Method::GET,
            "/v2/environments/{name}/pods",
            "An environment's instances, warm and loaded",
        )
        .needs(Need::Namespace)
        .query::<Scope>()
        .gives_list::<InstanceInfo>()
        .handle(async |api, name, scope| {
            instances::<Environment>(api, name, scope, |info| &info.environment).await
        });
    routes
        .describe(Method::GET, "/v2/figures", "How each function is doing just now")
        .needs(Need::Handler)
        .query::<Among>()
        .query::<Range>()
        .gives_list::<Figures>()
        .handle(figures);
    routes
        .describe(
            Method::GET,
            "/v2/figures/history",
            "The last five minutes or up to a day, where there was traffic",
        )
        .query::<Scope>()
        .query::<Subject>()
        .query::<Range>()
        .needs(Need::Handler)
        .gives_list::<Point>()
        .handle(history);
    routes
        .describe(
            Method::POST,
            "/v2/functions/{name}/load",
            "Load a function now; afterwards no new request sees older code",
        )
        .needs(Need::Namespace)
        .query::<Scope>()
        .gives_nothing(200)
        .handle(load);
    routes
        .describe(
            Method::POST,
            "/v2/functions/{name}/restore",
            "Give a function the revision that serves for as long as its spec does not load",
        )
        .query::<Scope>()
        .takes::<Restoration>()
        .gives_nothing(200)
        .handle(restore);
    routes
        .describe(Method::POST, "/v2/runtimes", "Install what an image needs, with progress")
        .needs(Need::Handler)
        .query::<InstallOptions>()
        .gives_lines::<Progress>()
        .handle(install);
}

pub(super) async fn existing<R: Resource>(
    api: &Api,
    Name(name): Name,
    Params(scope): Params<Scope>,
) -> Result<ObjectName, ApiError> {
    let name = scope.of(&name);
    api.record::<R>(&name).await.map(|_| name)
}

async fn instances<R: Resource>(
    State(api): State<Api>,
    name: Name,
    scope: Params<Scope>,
    owner: fn(&InstanceInfo) -> &String,
) -> Result<Json<Vec<InstanceInfo>>, ApiError> {
    let name = existing::<R>(&api, name, scope).await?;
    let mut all = api.platform.instances().await.map_err(ApiError::unavailable)?;
    all.retain(|info| info.namespace == name.namespace && *owner(info) == name.name);
    Ok(Json(all))
}

async fn figures(
    State(api): State<Api>,
    caller: Caller,
    Params(among): Params<Among>,
    Params(range): Params<Range>,
) -> Result<Json<Vec<Figures>>, ApiError> {
    let all = api
        .platform
        .figures(among.namespace.filter(|name| !name.is_empty()), range.seconds()?)
        .await;
    let mut all = all.map_err(ApiError::unavailable)?;
    all.retain(|figures| caller.sees(&figures.namespace));
    all.sort_by(|a, b| (&a.namespace, &a.name).cmp(&(&b.namespace, &b.name)));
    Ok(Json(all))
}

async fn history(
    State(api): State<Api>,
    scope: Params<Scope>,
    Params(Subject { name }): Params<Subject>,
    caller: Caller,
    Params(range): Params<Range>,
) -> Result<Json<Vec<Point>>, ApiError> {
    let name = name.filter(|name| !name.is_empty());
    caller.require(name.as_ref().map(|name| scope.0.of(name).namespace).as_deref())?;
    let function = match name {
        Some(name) => Some(existing::<Function>(&api, Name(name), scope).await?),
        None => None,
    };
    api.platform.history(function, range.seconds()?).await.map(Json).map_err(ApiError::unavailable)
}

async fn load(State(api): State<Api>, name: Name, scope: Params<Scope>) -> Result<(), ApiError> {
    api.load(existing::<Function>(&api, name, scope).await?.into()).await
}

impl Api {
    pub async fn load(&self, order: Warming) -> Result<(), ApiError> {
        let subject = callee::describe(&order.callee.name);
        let failed = |failure| {
            ApiError::new(422, "LoadFailed", format!("{subject} does not load:\n{failure}"))
        };
        self.platform.load(order).await.map_err(ApiError::unavailable)?.map_err(failed)
    }
}

async fn restore(
    _: Owner,
    State(api): State<Api>,
    name: Name,
    scope: Params<Scope>,
    body: Result<bytes::Bytes, BytesRejection>,
) -> Result<(), ApiError> {
    let name = existing::<Function>(&api, name, scope).await?;
    let Restoration { last_good } = json_body(body)?;
    last_good.validate(None).map_err(|invalid| ApiError::invalid(Function::KIND, invalid))?;
    api.trust.may_run(&last_good).map_err(|why| {
        ApiError::invalid(Function::KIND, Invalid::field("status.lastGood", why.to_string()))
    })?;
    let _hold = api.storage.hold().await;
    if let Some(id) = last_good.storage_id() {
        api.storage.size(id).await.map_err(|error| ApiError::archive(id, error))?;
        api.storage
            .give(id, Some(&name.namespace))
            .await
            .map_err(|error| ApiError::archive(id, error))?;
    }
    let restored = uuid::Uuid::new_v4().to_string();
    let describe = |function: Function| {
        let (last_good, restored) = (Some(last_good.clone()), restored.clone());
        Some(FunctionStatus { last_good, restored, ..function.status })
    };
    let written = fissile_reconcile::status::replace(&*api.store, &name, describe).await;
    written.map(drop).map_err(about::<Function>(&name))
}

/// The install goes on if the caller leaves.
async fn install(
    State(api): State<Api>,
    Params(InstallOptions { image }): Params<InstallOptions>,
) -> Response {
    let (steps, mut received) = tokio::sync::mpsc::channel(256);
    tokio::spawn(async move {
        let outcome = api
            .platform
            .install(&image, &|step| drop(steps.try_send(Progress::Step(step.into()))))
            .await;
        let _ =
            steps
                .send(outcome.map_or_else(
                    |failure| Progress::Failed(failure.to_string()),
                    |()| Progress::Done,
                ))
                .await;
    });
    watch::lines(stream::poll_fn(move |cx| received.poll_recv(cx)))
}
