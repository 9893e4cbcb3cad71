//! JWT authentication on the public listeners, and the login that issues tokens.

use fissile_model::Method;
use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header, Validation};
use serde::Deserialize;
use subtle::ConstantTimeEq;

use super::{Cors, Decision, Reply, Request};
use crate::Auth;

const LOGIN_BODY_LIMIT: u64 = 16 * 1024;

pub(super) struct Authenticator {
    auth: Auth,
    key: DecodingKey,
    signer: EncodingKey,
    validation: Validation,
}

#[derive(Deserialize)]
struct Login {
    #[serde(default)]
    username: String,
    #[serde(default)]
    password: String,
}

impl Authenticator {
    pub fn new(auth: Auth) -> jsonwebtoken::errors::Result<Self> {
        // Only the signature and the times count, as in Fission.
        let mut validation = Validation::new(Algorithm::HS256);
        (validation.leeway, validation.validate_nbf, validation.validate_aud) = (0, true, false);
        validation.required_spec_claims.clear();
        let secret = auth.signing_key.as_bytes();
        Ok(Self {
            key: DecodingKey::from_secret(secret)?,
            signer: EncodingKey::from_secret(secret)?,
            validation,
            auth,
        })
    }

    /// `None` unless the request is for the login's path.
    pub fn login(&self, request: &Request<'_>, path: &[u8]) -> Option<Decision> {
        (path == self.auth.login_path.as_bytes()).then(|| match (request.method, request.content) {
            (Method::Post, None) => Decision::NeedsBody(LOGIN_BODY_LIMIT),
            (Method::Post, Some(body)) => Decision::Reply(self.issue(body)),
            _ => Decision::Reply(
                Cors::Forbidden
                    .preflight(request, false)
                    .unwrap_or_else(|| Reply::not_allowed(Method::Post.into())),
            ),
        })
    }

    /// `None` lets the request pass.
    pub fn check(&self, request: &Request<'_>) -> Option<Decision> {
        let problem = jwt_problem(request, &self.key, &self.validation)?;
        Some(Decision::Reply(Reply::unauthorized(problem)))
    }

    fn issue(&self, body: &[u8]) -> Box<Reply> {
        let Ok(Login { username, password }) = serde_json::from_slice(body) else {
            return Reply::text(400, "the body must be JSON with a username and a password");
        };
        let Auth { username: user, password: secret, issuer, lifetime, .. } = &self.auth;
        if !bool::from(
            username.as_bytes().ct_eq(user.as_bytes())
                & password.as_bytes().ct_eq(secret.as_bytes()),
        ) {
            return Reply::unauthorized("invalid username or password");
        }
        let now = jsonwebtoken::get_current_timestamp();
        let claims =
            serde_json::json!({ "exp": now + lifetime.as_secs(), "nbf": now, "iss": issuer });
        match jsonwebtoken::encode(&Header::new(Algorithm::HS256), &claims, &self.signer) {
            Ok(token) => Reply::json(
                201,
                &serde_json::json!({ "accesstoken": token, "tokentype": "Bearer" }),
            ),
            Err(error) => Reply::text(500, &format!("cannot sign the token: {error}")),
        }
    }
}

/// What is wrong with the request's bearer token, if anything.
pub(crate) fn jwt_problem(
    request: &Request<'_>,
    key: &DecodingKey,
    validation: &Validation,
) -> Option<&'static str> {
    let verify = |token| jsonwebtoken::decode::<serde::de::IgnoredAny>(token, key, validation);
    Some(
        match request.bearer().map(verify).map(|outcome| outcome.map_err(|error| error.into_kind()))
        {
            Some(Ok(_)) => return None,
            Some(Err(ErrorKind::ExpiredSignature | ErrorKind::ImmatureSignature)) => {
                "token is either expired or not active yet"
            }
            Some(Err(ErrorKind::InvalidSignature | ErrorKind::InvalidAlgorithm)) => {
                "token signature is invalid"
            }
            Some(Err(
                ErrorKind::InvalidIssuer
                | ErrorKind::InvalidAudience
                | ErrorKind::MissingRequiredClaim(_),
            )) => "token has another issuer or audience",
            _ => "malformed token",
        },
    )
}

impl<'a> Request<'a> {
    pub(super) fn bearer(&self) -> Option<&'a [u8]> {
        self.credentials(b"Bearer ")
    }
}

impl Reply {
    pub(crate) fn unauthorized(problem: &str) -> Box<Self> {
        Self::text(401, &format!("unauthorized: {problem}")).header("WWW-Authenticate", "Bearer")
    }
}
