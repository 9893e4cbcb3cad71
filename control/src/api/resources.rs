//! Create, read, update and delete, the same for every kind. What is stored is the JSON that came.

use axum::Extension;
use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderValue, Method, StatusCode, header};
use axum::response::{AppendHeaders, IntoResponse, Response};
use fissile_model::validate::{Invalid, Problem};
use fissile_model::{Function, FunctionVersion, ObjectMeta, ObjectName, Package, Resource, Secret};
use fissile_store::{Error, Record};
use serde::Deserialize;
use serde_json::Value;
use utoipa::IntoParams;

use super::access::{DryRun, Subject};
use super::admit::Admit;
use super::document::Routes;
use super::error::{Name, Params};
use super::objects::Written;
use super::rights::{Caller, Need};
use super::{Api, ApiError, MAX_OBJECT_SIZE, VERSION_HEADER, watch};

const MAX_WARNINGS: usize = 32;
const JSON: (header::HeaderName, &str) = (header::CONTENT_TYPE, "application/json");

#[derive(Deserialize, IntoParams)]
pub(super) struct Scope {
    /// `default` if it is not given.
    namespace: Option<String>,
}

impl Scope {
    pub fn of(&self, name: &str) -> ObjectName {
        ObjectName::new(self.given().unwrap_or("default"), name)
    }

    fn given(&self) -> Option<&str> {
        self.namespace.as_deref().filter(|namespace| !namespace.is_empty())
    }
}

#[derive(Deserialize, IntoParams)]
#[serde(rename_all = "camelCase")]
struct ListOptions {
    /// All namespaces if it is not given.
    namespace: Option<String>,
    /// `true` or `1` gives a stream of changes.
    watch: Option<String>,
    /// Where a watch starts. Without it, it starts by adding every object.
    resource_version: Option<u64>,
}

#[derive(Deserialize, IntoParams)]
struct ReadOptions {
    /// For a package, `1` gives the deployment literal.
    raw: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[serde(rename_all = "camelCase")]
struct WriteOptions {
    /// `true`, `1` or `All` does every check, and changes nothing.
    dry_run: Option<String>,
}

#[derive(Deserialize, IntoParams)]
struct DeleteOptions {
    /// `true` or `1` deletes a secret or a config map even if it is in use, and so for a version or its package.
    force: Option<String>,
}

pub(super) fn is_on(switch: &Option<String>) -> bool {
    switch.as_deref().is_some_and(|value| !matches!(value, "" | "0" | "false"))
}

pub(super) fn add<R: Admit>(routes: &mut Routes) {
    let (all, one, noun) = (R::KIND.route, format!("{}/{{name}}", R::KIND.route), R::KIND.noun);
    routes.stores::<R>();
    routes
        .describe(Method::GET, all, &format!("List or watch {}", R::KIND.nouns()))
        .needs(Need::Handler)
        .query::<ListOptions>()
        .gives_list::<R>()
        .gives_lines::<fissile_model::api::WatchEvent>()
        .handle(list::<R>);
    routes
        .describe(Method::POST, all, &format!("Create one {noun}"))
        .query::<Scope>()
        .query::<WriteOptions>()
        .needs(Need::Handler)
        .takes::<R>()
        .gives::<ObjectMeta>(201)
        .handle(async |api, caller, scope, options, body| {
            write::<R>(api, caller, None, scope, options, body).await
        });
    let read = routes
        .describe(Method::GET, &one, &format!("Read one {noun}"))
        .query::<Scope>()
        .needs(Need::Namespace)
        .gives::<R>(200);
    let has_literal = R::KIND == Package::KIND;
    if has_literal { read.query::<ReadOptions>().gives_bytes() } else { read }.handle(get::<R>);
    routes
        .describe(
            Method::PUT,
            &one,
            &format!("Replace one {noun}, if its resourceVersion is current or absent"),
        )
        .query::<Scope>()
        .query::<WriteOptions>()
        .needs(Need::Handler)
        .takes::<R>()
        .gives::<ObjectMeta>(200)
        .handle(async |api, caller, Name(name), scope, options, body| {
            write::<R>(api, caller, Some(name), scope, options, body).await
        });
    routes
        .describe(Method::DELETE, &one, &format!("Delete one {noun}"))
        .query::<Scope>()
        .query::<WriteOptions>()
        .query::<DeleteOptions>()
        .needs(Need::Namespace)
        .gives_nothing(200)
        .handle(delete::<R>);
}

pub(super) fn about<R: Resource>(name: &ObjectName) -> impl Fn(Error) -> ApiError {
    move |error| {
        let place = if name.namespace == "default" {
            String::new()
        } else {
            format!(" in namespace '{}'", name.namespace)
        };
        ApiError::store(&format!("{} '{}'{place}", R::KIND.noun, name.name), error)
    }
}

/// What a caller may see of an object. A reading token gets neither a Secret's values nor a package's code.
fn shown<R: Resource>(caller: &Caller, record: Record) -> Option<Record> {
    let record = Some(record).filter(|record| caller.sees(&record.namespace))?;
    if !caller.only_reads() || ![Secret::KIND, Package::KIND, Function::KIND].contains(&R::KIND) {
        return Some(record);
    }
    let mut object = record.to_value().ok()?;
    if R::KIND == Secret::KIND {
        for part in ["/data", "/stringData"] {
            let values =
                object.pointer_mut(part).and_then(Value::as_object_mut).into_iter().flatten();
            values.for_each(|(_, value)| *value = "".into());
        }
    }
    // A password that was moved from a variable into a secret must not stay in sight.
    object
        .pointer_mut("/status/history")
        .into_iter()
        .for_each(|history| blank(history, &["value"]));
    // Inline archives, and the copy of the object that `kubectl apply` keeps.
    blank(&mut object, &["literal", "kubectl.kubernetes.io/last-applied-configuration"]);
    Some(Record { json: object.to_string().into(), ..record })
}

/// Empties the members of these names, wherever they stand.
fn blank(value: &mut Value, names: &[&str]) {
    value.as_array_mut().into_iter().flatten().for_each(|item| blank(item, names));
    for (key, member) in value.as_object_mut().into_iter().flatten() {
        if names.contains(&&**key) { *member = "".into() } else { blank(member, names) }
    }
}

async fn list<R: Admit>(
    State(api): State<Api>,
    caller: Caller,
    Params(options): Params<ListOptions>,
) -> Result<Response, ApiError> {
    let (plural, namespace) =
        (R::KIND.plural, options.namespace.filter(|namespace| !namespace.is_empty()));
    if is_on(&options.watch) {
        let show = move |record| shown::<R>(&caller, record);
        let response =
            watch::respond(&*api.store, plural, namespace, options.resource_version, show).await;
        return response.map_err(|error| ApiError::store(plural, error));
    }
    let listing = api
        .store
        .list(plural, namespace.as_deref())
        .await
        .map_err(|error| ApiError::store(plural, error))?;
    let objects: Vec<_> =
        listing.records.into_iter().filter_map(|it| Some(shown::<R>(&caller, it)?.json)).collect();
    Ok(([JSON], [(VERSION_HEADER, listing.version)], format!("[{}]", objects.join(",")))
        .into_response())
}

async fn get<R: Admit>(
    State(api): State<Api>,
    Name(name): Name,
    Params(scope): Params<Scope>,
    caller: Caller,
    Params(options): Params<ReadOptions>,
) -> Result<Response, ApiError> {
    if is_on(&options.raw) {
        caller.require_deploying()?;
    }
    let name = scope.of(&name);
    let record = shown::<R>(&caller, api.record::<R>(&name).await?)
        .ok_or_else(|| about::<R>(&name)(Error::NotFound))?;
    Ok(match is_on(&options.raw).then(|| R::from_json(&record.json).ok()?.raw()).flatten() {
        Some(literal) => literal.into_response(),
        None => ([JSON], record.json.to_string()).into_response(),
    })
}

async fn delete<R: Admit>(
    State(api): State<Api>,
    Name(name): Name,
    Params(scope): Params<Scope>,
    Params(options): Params<WriteOptions>,
    Params(DeleteOptions { force }): Params<DeleteOptions>,
) -> Result<(Option<Extension<DryRun>>, ()), ApiError> {
    let name = scope.of(&name);
    // Nothing may come to name it between the look and the deletion.
    let alone =
        if R::KIND == FunctionVersion::KIND { Some(api.storage.hold_alone().await) } else { None };
    if !is_on(&force)
        && let users @ [_, ..] = &R::users(&api, &name).await.map_err(about::<R>(&name))?[..]
    {
        api.record::<R>(&name).await?;
        let (noun, users) = (R::KIND.noun, users.join(", "));
        let message =
            format!("{noun} '{}' is used by {users}; --force deletes it anyway", name.name);
        return Err(ApiError::new(409, "InUse", message));
    }
    if is_on(&options.dry_run) {
        return api.record::<R>(&name).await.map(|_| (Some(Extension(DryRun)), ()));
    }
    let record = api
        .store
        .delete(R::KIND.plural, &name.namespace, &name.name)
        .await
        .map_err(about::<R>(&name))?;
    drop(alone);
    R::deleted(&api, &record).await?;
    api.routed::<R>(&record).await;
    Ok((None, ()))
}

/// Replaces the object called `existing`, or creates one.
async fn write<R: Admit>(
    State(api): State<Api>,
    caller: Caller,
    existing: Option<String>,
    Params(scope): Params<Scope>,
    Params(options): Params<WriteOptions>,
    body: Body,
) -> Result<Response, ApiError> {
    let mut object = read_json(body).await?;
    complete::<R>(&mut object, &scope).map_err(|invalid| ApiError::invalid(R::KIND, invalid))?;
    let is_dry = is_on(&options.dry_run);
    let Written { mut object, warnings } =
        api.put::<R>(&caller, object, existing.as_deref(), is_dry).await?;
    let name = ObjectName::of(&object);
    let status = if existing.is_some() { StatusCode::OK } else { StatusCode::CREATED };
    let warnings = warnings
        .iter()
        .take(MAX_WARNINGS)
        .filter_map(warning)
        .map(|value| (header::WARNING, value));
    let marks = (Extension(Subject(name.to_string())), is_dry.then_some(Extension(DryRun)));
    Ok((status, marks, AppendHeaders(warnings), axum::Json(object["metadata"].take()))
        .into_response())
}

async fn read_json(body: Body) -> Result<Value, ApiError> {
    let too_large = |_| {
        ApiError::new(
            413,
            "TooLarge",
            "the body broke off, or is over 2 MiB; upload large archives to /v2/archives",
        )
    };
    let bytes = axum::body::to_bytes(body, MAX_OBJECT_SIZE).await.map_err(too_large)?;
    let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
    serde_json::from_slice(text)
        .map_err(|error| ApiError::bad_request(format!("the body is not JSON in UTF-8: {error}")))
}

/// Fills in what the route and the query imply.
fn complete<R: Resource>(object: &mut Value, scope: &Scope) -> Result<(), Invalid> {
    if !object.get("metadata").is_some_and(Value::is_object) {
        return Err(Invalid::field("metadata", "is required, and must be an object"));
    }
    let fill = |member: &mut Value, implied: &str| {
        if member.is_null() || member == "" {
            *member = implied.into();
        }
    };
    fill(&mut object["apiVersion"], R::KIND.api_version);
    fill(&mut object["kind"], R::KIND.name);
    let namespace = &mut object["metadata"]["namespace"];
    fill(namespace, &scope.of("").namespace);
    match scope.given() {
        Some(given) if namespace != given => {
            Err(Invalid::field("metadata.namespace", format!("must be '{given}', as in the query")))
        }
        _ => Ok(()),
    }
}

/// In the form that Kubernetes gives its warnings.
fn warning(problem: &Problem) -> Option<HeaderValue> {
    let text: String = problem.to_string().chars().take(512).collect();
    HeaderValue::from_bytes(format!("299 - {}", Value::from(text)).as_bytes()).ok()
}
