//! The routes for a function's log.

use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::http::Method;
use axum::response::Response;
use fissile_model::report::{LogLine, LogQuery};
use fissile_model::{Environment, Function, Resource};
use futures_util::{StreamExt, stream};

use super::document::Routes;
use super::error::{Name, Params};
use super::resources::Scope;
use super::{Api, ApiError, watch};
use crate::logs::Reader;

/// In a cluster each look asks the API server or InfluxDB.
const POLL: Duration = Duration::from_millis(100);
const CLUSTER_POLL: Duration = Duration::from_millis(500);
/// Of the looks that find nothing, every so many check that the function is still there.
const PRESENCE_CHECK: u32 = 10;
const LONGEST_FILTER: usize = 1024;

pub(super) fn add(routes: &mut Routes) {
    routes
        .describe(
            Method::GET,
            "/v2/functions/{name}/logs",
            "What a function's instances have printed",
        )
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
        .query::<Scope>()
        .query::<LogQuery>()
        .gives_lines::<LogLine>()
        .handle(follow);
}

async fn open(
    State(api): State<Api>,
    Name(name): Name,
    Params(scope): Params<Scope>,
    Params(mut query): Params<LogQuery>,
) -> Result<Reader, ApiError> {
    for text in [&mut query.since, &mut query.filter, &mut query.instance, &mut query.source] {
        text.take_if(|text| text.is_empty());
    }
    let since = query.since.as_deref().map(str::parse).transpose();
    let since =
        since.map_err(|_| ApiError::bad_request("since must be like 2030-01-01T12:00:00Z"))?;
    if query.filter.as_ref().is_some_and(|text| text.len() > LONGEST_FILTER) {
        return Err(ApiError::bad_request("filter must not be longer than 1024 bytes"));
    }
    let name = scope.of(&name);
    let function =
        Function::from_json(&api.record::<Function>(&name).await?.json).unwrap_or_default();
    let influx = match (query.source.as_deref(), &api.influx) {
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
    Ok(Reader { api, function: name, uid, influx, query, since, follows: false, untold: 0 })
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
    let first = reader.next(true).await.map_err(ApiError::unavailable)?;
    let later = stream::unfold((reader, 0), move |(mut reader, quiet): (Reader, u32)| async move {
        tokio::time::sleep(pause).await;
        // A source that is away is waited for.
        let lines = reader.next(false).await.unwrap_or_default();
        let quiet = (quiet + u32::from(lines.is_empty())) % PRESENCE_CHECK;
        if lines.is_empty() && quiet == 0 {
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
