//! Registers each route together with its description, so that the OpenAPI document cannot omit
//! a route or describe one that is not there.

use std::collections::{BTreeMap, BTreeSet};

use axum::extract::{Request, State};
use axum::handler::Handler;
use axum::http::Method;
use axum::response::IntoResponse;
use axum::routing::{MethodFilter, on};
use fissile_model::api::ApiError;
use serde_json::{Value, json};
use utoipa::openapi::path::ParameterIn;
use utoipa::{IntoParams, ToSchema};

use super::Api;
use super::rights::Need;

#[derive(Default)]
pub(super) struct Routes {
    pub router: axum::Router<Api>,
    paths: BTreeMap<String, BTreeMap<String, Value>>,
    schemas: BTreeMap<String, Value>,
    /// The names of the schemas of resources and their parts.
    stored: BTreeSet<String>,
}

/// One route's description, being written.
pub(super) struct Operation<'a> {
    routes: &'a mut Routes,
    method: Method,
    path: String,
    need: Need,
    description: Value,
}

impl Routes {
    pub fn describe(&mut self, method: Method, path: &str, summary: &str) -> Operation<'_> {
        let named =
            path.split('/').filter_map(|segment| segment.strip_prefix('{')?.strip_suffix('}'));
        let parameters: Vec<_> =
            named.map(|name| json!({ "name": name, "in": "path", "required": true, "schema": { "type": "string" } })).collect();
        let failure = json!({ "description": "Why it failed.", "content": { "application/json": { "schema": self.schema::<ApiError>() } } });
        let description = json!({ "summary": summary, "parameters": parameters, "responses": { "default": failure } });
        Operation { routes: self, method, path: path.into(), need: Need::default(), description }
    }

    fn schema<T: ToSchema>(&mut self) -> Value {
        let mut all = vec![(T::name().into_owned(), T::schema())];
        T::schemas(&mut all);
        self.schemas.extend(all.into_iter().map(|(name, schema)| (name, json!(schema))));
        json!({ "$ref": format!("#/components/schemas/{}", T::name()) })
    }

    /// A resource is given back as it was written, and in it `null` stands for unset.
    pub fn stores<T: ToSchema>(&mut self) {
        let mut all = vec![(T::name().into_owned(), T::schema())];
        T::schemas(&mut all);
        self.stored.extend(all.into_iter().map(|(name, _)| name));
    }

    pub fn document(&self) -> Value {
        let mut schemas = self.schemas.clone();
        let stored = schemas.iter_mut().filter(|(name, _)| self.stored.contains(*name));
        stored.for_each(|(_, schema)| allow_null_members(schema));
        // Go writes this for one that is unset, and utoipa leaves aliases out.
        let types = schemas.get_mut("ExecutorType").and_then(|schema| schema.get_mut("enum"));
        types.and_then(Value::as_array_mut).into_iter().for_each(|names| names.push("".into()));
        json!({
            "openapi": "3.1.0",
            "info": { "title": "Fissile", "version": "2" },
            "security": [{ "token": [] }],
            "paths": self.paths,
            "components": {
                "securitySchemes": { "token": { "type": "http", "scheme": "bearer" } },
                "schemas": schemas,
            },
        })
    }
}

fn allow_null_members(schema: &mut Value) {
    if let Some(Value::Array(parts)) = schema.get_mut("allOf") {
        parts.iter_mut().for_each(allow_null_members);
    }
    let required = schema["required"].as_array().cloned().unwrap_or_default();
    if let Some(Value::Object(members)) = schema.get_mut("properties") {
        for (name, member) in members {
            if !required.contains(&Value::from(name.as_str())) {
                allow_null(member);
            }
        }
    }
}

fn allow_null(schema: &mut Value) {
    let Value::Object(keywords) = schema else { return };
    if let Some(values) = keywords.get_mut("additionalProperties") {
        allow_null(values);
    }
    if let Some(target) = keywords.remove("$ref") {
        keywords.insert("anyOf".into(), json!([{ "$ref": target }, { "type": "null" }]));
    } else if let Some(kind) = keywords.get_mut("type").filter(|kind| kind.is_string()) {
        *kind = Value::Array(vec![kind.take(), "null".into()]);
    }
}

impl Operation<'_> {
    pub fn needs(self, need: Need) -> Self {
        Self { need, ..self }
    }

    pub fn query<P: IntoParams>(mut self) -> Self {
        if let Some(parameters) = self.description["parameters"].as_array_mut() {
            parameters.extend(
                P::into_params(|| Some(ParameterIn::Query))
                    .iter()
                    .map(|parameter| json!(parameter)),
            );
        }
        self
    }

    pub fn takes<T: ToSchema>(self) -> Self {
        let schema = self.routes.schema::<T>();
        self.takes_content("application/json", schema)
    }

    pub fn takes_list<T: ToSchema>(self) -> Self {
        let schema = json!({ "type": "array", "items": self.routes.schema::<T>() });
        self.takes_content("application/json", schema)
    }

    pub fn takes_bytes(self) -> Self {
        self.takes_content(
            "application/octet-stream",
            json!({ "type": "string", "format": "binary" }),
        )
    }

    fn takes_content(mut self, media_type: &str, schema: Value) -> Self {
        self.description["requestBody"] =
            json!({ "required": true, "content": { media_type: { "schema": schema } } });
        self
    }

    pub fn gives<T: ToSchema>(self, status: u16) -> Self {
        let schema = self.routes.schema::<T>();
        self.gives_content(status, "application/json", schema)
    }

    pub fn gives_list<T: ToSchema>(self) -> Self {
        let schema = json!({ "type": "array", "items": self.routes.schema::<T>() });
        self.gives_content(200, "application/json", schema)
    }

    /// A stream with one JSON value on each line.
    pub fn gives_lines<T: ToSchema>(self) -> Self {
        let schema = self.routes.schema::<T>();
        self.gives_content(200, super::LINES, schema)
    }

    pub fn gives_bytes(self) -> Self {
        self.gives_content(
            200,
            "application/octet-stream",
            json!({ "type": "string", "format": "binary" }),
        )
    }

    pub fn gives_content(mut self, status: u16, media_type: &str, schema: Value) -> Self {
        self = self.gives_nothing(status);
        self.description["responses"][status.to_string()]["content"][media_type] =
            json!({ "schema": schema });
        self
    }

    pub fn gives_nothing(mut self, status: u16) -> Self {
        self.description["responses"][status.to_string()]["description"] = "Done.".into();
        self
    }

    pub fn without_token(mut self) -> Self {
        self.description["security"] = json!([]);
        self
    }

    pub fn handle<T: 'static>(self, handler: impl Handler<T, Api>) {
        let Self { routes, method, path, need, description } = self;
        let handler = async move |State(api): State<Api>, request: Request| match need
            .check(&api, &request)
        {
            Ok(()) => handler.call(request, api).await,
            Err(refusal) => refusal.into_response(),
        };
        let filter = MethodFilter::try_from(method.clone()).unwrap_or(MethodFilter::GET);
        routes.router = std::mem::take(&mut routes.router).route(&path, on(filter, handler));
        routes.paths.entry(path).or_default().insert(method.as_str().to_lowercase(), description);
    }
}
