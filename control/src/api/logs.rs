//! The routes for a function's log.

use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::http::Method;
use axum::response::Response;
use fissile_logs::Selection;
use fissile_model::report::{LogLine, LogQuery};
use fissile_model::{Environment, Function, Resource};
use futures_util::{StreamExt, stream};

use super::document::Routes;
use super::error::{Name, Params};
use super::resources::Scope;
use super::rights::Need;
use super::{Api, ApiError, watch};
use crate::logs::Reader;

/// In a cluster each look asks the API server or InfluxDB.
const POLL: Duration = Duration::from_millis(100);
const CLUSTER_POLL: Duration = Duration::from_millis(500);
/// Of the looks that find nothing, every so many check that the function is still there.
const PRESENCE_CHECK: u32 = 10;

pub(super) fn add(routes: &mut Routes) {
    routes
        .describe(
            Method::GET,
            "/v2/functions/{name}/logs",
            "What a function's instances have printed",
        )
        .needs(Need::Namespace)
        .query::<Scope>()
        .query::<LogQuery>()
        .gives_list::<LogLine>()
        .handle(async |api, name, scope, query| {
            let mut reader = open(api, name, scope, query).await?;
            reader.next(true).await.map(Json).map_err(ApiError::unavailable)
        });
    routes
        .describe(
            Method::GET,
            "/v2/functions/{name}/logs/follow",
            "The same, and then each new line",
        )
        .needs(Need::Namespace)
        .query::<Scope>()
        .query::<LogQuery>()
        .gives_lines::<LogLine>()
        .handle(follow);
}

async fn open(
    State(api): State<Api>,
    Name(name): Name,
    Params(scope): Params<Scope>,
    Params(query): Params<LogQuery>,
) -> Result<Reader, ApiError> {
    let selection = Selection::of(&query).map_err(ApiError::bad_request)?;
    let name = scope.of(&name);
    let function =
        Function::from_json(&api.record::<Function>(&name).await?.json).unwrap_or_default();
    let influx = match (query.source.as_deref().filter(|it| !it.is_empty()), &api.influx) {
        (Some("pods"), _) | (None, None) => None,
        (None, Some(_)) if is_shared(&api, &function).await => None,
        (Some("influxdb") | None, Some(influx)) => Some(influx.clone()),
        (Some("influxdb"), None) => {
            return Err(ApiError::bad_request(
                "InfluxDB is not set up: the server has no --influxdb-url",
            ));
        }
        (Some(_), _) => return Err(ApiError::bad_request("source must be influxdb or pods")),
    };
    let uid = function.metadata.uid;
    Ok(Reader { api, function: name, uid, influx, selection, follows: false })
}

/// A pod that holds many functions carries the label of none, so no logger follows it.
async fn is_shared(api: &Api, function: &Function) -> bool {
    let record = api
        .record::<Environment>(&function.metadata.sibling(&function.spec.environment.name))
        .await;
    record.is_ok_and(|it| Environment::from_json(&it.json).is_ok_and(|it| it.is_shared()))
}

async fn follow(
    api: State<Api>,
    name: Name,
    scope: Params<Scope>,
    query: Params<LogQuery>,
) -> Result<Response, ApiError> {
    let pause = if api.platform.info().kubernetes { CLUSTER_POLL } else { POLL };
    let mut reader = Reader { follows: true, ..open(api, name, scope, query).await? };
    if reader.selection.context > 0 || reader.selection.until.is_some() {
        return Err(ApiError::bad_request("a follower takes neither context nor until"));
    }
    let first = reader.next(true).await.map_err(ApiError::unavailable)?;
    let later = stream::unfold((reader, 0), move |(mut reader, quiet): (Reader, u32)| async move {
        // The store gives a page at a time, so there may be more at once.
        if quiet > 0 || reader.api.logs.is_none() {
            tokio::time::sleep(pause).await;
        }
        // A source that is away is waited for.
        let lines = reader.next(false).await.unwrap_or_default();
        let quiet = if lines.is_empty() { quiet % PRESENCE_CHECK + 1 } else { 0 };
        if quiet == PRESENCE_CHECK {
            let record = reader.api.record::<Function>(&reader.function).await;
            if record.map_or_else(|error| error.is_not_found(), |it| !it.json.contains(&reader.uid))
            {
                return None;
            }
        }
        Some((stream::iter(lines), (reader, quiet)))
    });
    Ok(watch::lines(stream::iter(first).chain(later.flatten())))
}
