//! The API's one error body, and extractors that fail with it.

use std::io;

use axum::Json;
use axum::extract::rejection::BytesRejection;
use axum::extract::{FromRequestParts, Path, Query};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use fissile_model::validate::Invalid;
use fissile_model::{Kind, api};
use serde::de::DeserializeOwned;

#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct ApiError(pub api::ApiError);

/// For a controller's queue, which tries again sooner after a race than after a refusal.
impl From<ApiError> for fissile_store::Error {
    fn from(error: ApiError) -> Self {
        match error.0.code {
            404 => Self::NotFound,
            409 => Self::Conflict,
            ..500 => Self::Refused(error.0.message),
            _ => Self::Backend(error.into()),
        }
    }
}

impl ApiError {
    pub(super) fn new(code: u16, reason: &str, message: impl ToString) -> Self {
        Self(api::ApiError::new(code, reason, message))
    }

    pub(super) fn is_not_found(&self) -> bool {
        self.0.code == 404
    }

    pub(super) fn bad_request(message: impl ToString) -> Self {
        Self::new(400, "BadRequest", message)
    }

    pub(super) fn invalid(kind: Kind, invalid: Invalid) -> Self {
        let error = Self::new(422, "Invalid", format!("the {} is invalid: {invalid}", kind.noun));
        Self(api::ApiError { problems: invalid.0, ..error.0 })
    }

    /// `subject` is what the operation was about, such as `function 'hello'`.
    pub(super) fn store(subject: &str, error: fissile_store::Error) -> Self {
        use fissile_store::Error::{
            AlreadyExists, Conflict, Expired, Full, Malformed, NotFound, Refused,
        };
        let about = |code, reason| Self::new(code, reason, format!("{subject} {error}"));
        match error {
            NotFound => about(404, "NotFound"),
            AlreadyExists => about(409, "AlreadyExists"),
            Conflict => about(409, "Conflict"),
            Expired => Self::new(410, "Expired", error),
            Full => Self::new(507, "StorageFull", error),
            Refused(_) => about(422, "Refused"),
            Malformed(_) => Self::bad_request(error),
            _ => Self::internal(error),
        }
    }

    pub(super) fn archive(id: &str, error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::NotFound => {
                Self::new(404, "NotFound", format!("archive '{id}' not found"))
            }
            io::ErrorKind::FileTooLarge => Self::new(413, "TooLarge", error),
            io::ErrorKind::Unsupported => Self::new(501, "NoStorage", error),
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
                tracing::error!("archive storage is full: {error}");
                Self::new(
                    507,
                    "StorageFull",
                    format!("the server's disk is full, so nothing was stored: {error}"),
                )
            }
            io::ErrorKind::ConnectionAborted => {
                Self::bad_request(format!("the upload broke off: {error}"))
            }
            _ => Self::internal(format!("archive storage failed: {error}")),
        }
    }

    pub(super) fn unavailable(cause: impl ToString) -> Self {
        Self::new(503, "Unavailable", cause)
    }

    pub(super) fn internal(error: impl std::fmt::Display) -> Self {
        tracing::error!("{error}");
        Self::new(500, "InternalError", error)
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        (
            StatusCode::from_u16(self.0.code).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR),
            Json(self.0),
        )
            .into_response()
    }
}

/// The query's parameters.
pub(super) struct Params<T>(pub T);

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Params<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ApiError> {
        let Query(params) = Query::try_from_uri(&parts.uri)
            .map_err(|error| ApiError::bad_request(error.body_text()))?;
        Ok(Self(params))
    }
}

/// The path's one parameter.
pub(super) struct Name(pub String);

impl<S: Send + Sync> FromRequestParts<S> for Name {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, ApiError> {
        let path = Path::from_request_parts(parts, state).await;
        path.map(|Path(name)| Self(name)).map_err(|error| ApiError::bad_request(error.body_text()))
    }
}

impl From<BytesRejection> for ApiError {
    fn from(rejection: BytesRejection) -> Self {
        match rejection.status() {
            StatusCode::PAYLOAD_TOO_LARGE => Self::new(413, "TooLarge", "the body is over 2 MiB"),
            _ => Self::bad_request(rejection.body_text()),
        }
    }
}

pub(super) fn json_body<T: DeserializeOwned>(
    body: Result<bytes::Bytes, BytesRejection>,
) -> Result<T, ApiError> {
    serde_json::from_slice(&body?)
        .map_err(|error| ApiError::bad_request(format!("the body: {error}")))
}
