//! The routes that make, list and revoke named tokens.

use axum::extract::State;
use axum::extract::rejection::BytesRejection;
use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use fissile_model::api::TOKENS;
use fissile_model::token::{Role, Token};
use fissile_model::validate::is_label;
use jiff::Timestamp;

use super::access::Subject;
use super::document::Routes;
use super::error::{Name, json_body};
use super::rights::{Caller, Owner};
use super::{Api, ApiError};

const MOST_NAMESPACES: usize = 20;

pub(super) fn add(routes: &mut Routes) {
    routes.describe(Method::GET, TOKENS, "The named tokens").gives_list::<Token>().handle(
        async |_: Owner, State(api): State<Api>| {
            api.credentials
                .tokens()
                .await
                .map(Json)
                .map_err(|error| ApiError::store("the tokens", error))
        },
    );
    routes
        .describe(Method::POST, TOKENS, "Make a named token; only this answer has its secret")
        .takes::<Token>()
        .gives::<Token>(201)
        .handle(create);
    routes
        .describe(Method::DELETE, &format!("{TOKENS}/{{name}}"), "Revoke a named token")
        .gives_nothing(200)
        .handle(async |_: Owner, State(api): State<Api>, Name(name)| {
            api.credentials.revoke_token(&name).await.map_err(about(&name))
        });
}

fn about(name: &str) -> impl Fn(fissile_store::Error) -> ApiError {
    move |error| ApiError::store(&format!("token '{}'", name.escape_debug()), error)
}

fn problem(api: &Api, token: &Token) -> Option<&'static str> {
    let expires = token.expires.as_ref().map(|time| time.parse::<Timestamp>());
    let (deploys, home) = (token.role == Role::Deploy, api.platform.info().namespace);
    Some(match expires {
        _ if !is_label(&token.name) => {
            "its name must be up to 63 lowercase letters, digits and hyphens"
        }
        _ if Caller::RESERVED.contains(&&*token.name) => {
            "its name must not be admin or console, which stand in the log for others"
        }
        _ if token.namespaces.len() > MOST_NAMESPACES => "it may have at most 20 namespaces",
        _ if deploys && token.namespaces.is_empty() => "a deploying token needs its namespaces",
        _ if deploys && home.is_some_and(|home| token.covers(&home)) => {
            "a deploying token cannot have the install's own namespace, where the install's token is"
        }
        Some(Err(_)) => "expires must be like 2030-01-01T12:00:00Z",
        Some(Ok(time)) if time <= Timestamp::now() => "it would have expired already",
        _ => return None,
    })
}

async fn create(
    _: Owner,
    State(api): State<Api>,
    body: Result<bytes::Bytes, BytesRejection>,
) -> Result<Response, ApiError> {
    let token =
        Token { created: format!("{:.0}", Timestamp::now()), secret: None, ..json_body(body)? };
    let misnamed = token.namespaces.iter().find(|name| !is_label(name));
    let misnamed =
        misnamed.map(|name| format!("'{}' is not the name of a namespace", name.escape_debug()));
    if let Some(problem) = misnamed.as_deref().or_else(|| problem(&api, &token)) {
        return Err(ApiError::new(422, "Invalid", format!("the token is invalid: {problem}")));
    }
    let secret = Some(api.credentials.add_token(token.clone()).await.map_err(about(&token.name))?);
    let subject = Extension(Subject(token.name.clone()));
    Ok((StatusCode::CREATED, subject, Json(Token { secret, ..token })).into_response())
}
