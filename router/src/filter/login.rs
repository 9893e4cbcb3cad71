//! JWT authentication on the public listeners, and the login that issues tokens.

use fissile_model::Method;
use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header, Validation};
use serde::Deserialize;
use subtle::ConstantTimeEq;

use super::{Stop, jwt};
use crate::config::Auth;
use crate::message::{Reply, Request};

const LOGIN_BODY_LIMIT: u64 = 16 * 1024;

pub(crate) struct Login {
    auth: Auth,
    key: DecodingKey,
    signer: EncodingKey,
    validation: Validation,
}

#[derive(Deserialize)]
struct Credentials {
    #[serde(default)]
    username: String,
    #[serde(default)]
    password: String,
}

impl Login {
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
    pub fn answer(&self, request: &Request<'_>, path: &[u8], body: Option<&[u8]>) -> Option<Stop> {
        (path == self.auth.login_path.as_bytes()).then(|| match (request.method, body) {
            (Method::Post, None) => Stop::NeedsBody(LOGIN_BODY_LIMIT),
            (Method::Post, Some(body)) => Stop::Reply(self.issue(body)),
            _ => Stop::Reply(Reply::only_for(Method::Post, request)),
        })
    }

    /// `None` lets the request pass.
    pub fn check(&self, request: &Request<'_>) -> Option<Stop> {
        jwt::check(request, &self.key, &self.validation).err().map(Stop::Reply)
    }

    fn issue(&self, body: &[u8]) -> Box<Reply> {
        let Ok(Credentials { username, password }) = serde_json::from_slice(body) else {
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
