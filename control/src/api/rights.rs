//! What each caller may do. A route says what it needs, and one that says nothing is closed to named tokens.

use std::sync::Arc;

use axum::extract::{FromRequestParts, Query, Request};
use axum::http::request::Parts;
use fissile_model::token::{Role, Token};
use serde::Deserialize;

use super::{Api, ApiError};

#[derive(Clone)]
pub(super) enum Caller {
    /// With the install's token.
    Owner,
    Console,
    Named(Arc<Token>),
    /// With all rights, for a change that the token of this name has been allowed. That may be unknown.
    Delegate(Arc<str>),
}

/// What a route asks of a named token. Besides, only a deploying one may do more than GET.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Need {
    #[default]
    Install,
    /// The one in the query, or else `default`.
    Namespace,
    /// The one in the query, or else all of them.
    NamespaceOrAll,
    /// The handler keeps to the caller's namespaces.
    Handler,
}

pub(super) fn forbidden(message: impl ToString) -> ApiError {
    ApiError::new(403, "Forbidden", message)
}

impl Caller {
    /// They stand for the other two in the log, so no token may have them.
    pub const RESERVED: [&str; 2] = [fissile_model::author::ADMIN, "console"];

    pub fn name(&self) -> &str {
        match self {
            Self::Owner => Self::RESERVED[0],
            Self::Console => Self::RESERVED[1],
            Self::Named(token) => &token.name,
            Self::Delegate(name) => name,
        }
    }

    pub fn delegate(&self) -> Self {
        Self::Delegate(self.name().into())
    }

    pub fn token(&self) -> Option<&Token> {
        if let Self::Named(token) = self { Some(token) } else { None }
    }

    pub fn sees(&self, namespace: &str) -> bool {
        self.token().is_none_or(|token| token.covers(namespace))
    }

    pub fn only_reads(&self) -> bool {
        self.token().is_some_and(|token| token.role == Role::Read)
    }

    /// `None` stands for all namespaces.
    pub fn require(&self, namespace: Option<&str>) -> Result<(), ApiError> {
        let Some(Token { name, namespaces, .. }) =
            self.token().filter(|it| !it.namespaces.is_empty())
        else {
            return Ok(());
        };
        let own = namespaces.join(", ");
        match namespace {
            Some(namespace) if self.sees(namespace) => Ok(()),
            Some(other) => Err(forbidden(format!(
                "token '{name}' is for {own}, and not for namespace '{}'",
                other.escape_debug()
            ))),
            None => Err(forbidden(format!(
                "token '{name}' is for {own}, and not for all namespaces: name one"
            ))),
        }
    }

    /// For code and users' data, which a reading token does not get.
    pub fn require_deploying(&self) -> Result<(), ApiError> {
        let refusal = || {
            forbidden(format!("token '{}' may only read settings, logs and figures", self.name()))
        };
        if self.only_reads() { Err(refusal()) } else { Ok(()) }
    }

    pub fn require_owner(&self) -> Result<(), ApiError> {
        match self {
            Self::Owner | Self::Delegate(_) => Ok(()),
            Self::Console => {
                Err(ApiError::new(401, "Unauthorized", "this needs the install's token"))
            }
            Self::Named(token) => {
                Err(forbidden(format!("this needs the install's token, and not '{}'", token.name)))
            }
        }
    }
}

impl<S: Sync> FromRequestParts<S> for Caller {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ApiError> {
        parts.extensions.get().cloned().ok_or_else(|| ApiError::internal("the caller is unknown"))
    }
}

/// As an extractor, it refuses all but the install's token.
pub(super) struct Owner;

impl FromRequestParts<Api> for Owner {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, api: &Api) -> Result<Self, ApiError> {
        Caller::from_request_parts(parts, api).await?.require_owner().map(|()| Self)
    }
}

impl Need {
    pub fn check(self, api: &Api, request: &Request) -> Result<(), ApiError> {
        #[derive(Deserialize)]
        struct Named {
            namespace: Option<String>,
        }
        let Some(caller @ Caller::Named(_)) = request.extensions().get() else { return Ok(()) };
        if !request.method().is_safe() {
            caller.require_deploying()?;
            if api.platform.info().unconfined {
                return Err(forbidden(UNCONFINED));
            }
        }
        let Query(Named { namespace }) = Query::try_from_uri(request.uri())
            .map_err(|error| ApiError::bad_request(error.body_text()))?;
        let namespace = namespace.as_deref().filter(|name| !name.is_empty());
        match self {
            Self::Install => caller.require_owner(),
            Self::Namespace => caller.require(namespace.or(Some("default"))),
            Self::NamespaceOrAll => caller.require(namespace),
            Self::Handler => namespace.map_or(Ok(()), |_| caller.require(namespace)),
        }
    }
}

const UNCONFINED: &str = "this server runs with --no-confinement, where code can read the install's token, so only that token may deploy";
