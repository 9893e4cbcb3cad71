//! A route's own JWTs: signed with a shared secret, or with the private half of a public key.

use std::sync::OnceLock;

use fissile_model::access::JwtAuth;
use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::{Algorithm, DecodingKey, Validation};

use super::Rejection;
use super::secrets::Material;
use crate::message::{Refusal, Reply, Request};

/// The key decides which algorithms count, so a token cannot choose to be checked otherwise.
pub(super) struct Verifier(DecodingKey, Family);

#[derive(Clone, Copy)]
enum Family {
    Hmac,
    Rsa,
    Ecdsa,
    EdDsa,
}

/// A rule in the library's form, for each family of keys that it has met.
#[derive(Default)]
pub(super) struct Validations([OnceLock<Box<Validation>>; 4]);

impl Verifier {
    pub fn new(key: &[u8]) -> Option<Self> {
        if memchr::memmem::find(key, b"-----BEGIN").is_none() {
            // A file's last line break is no part of the secret.
            let secret = key
                .strip_suffix(b"\n")
                .map_or(key, |line| line.strip_suffix(b"\r").unwrap_or(line));
            let key = DecodingKey::from_secret(secret).ok().filter(|_| !secret.is_empty());
            return key.map(|key| Self(key, Family::Hmac));
        }
        (DecodingKey::from_rsa_pem(key).map(|key| Self(key, Family::Rsa)))
            .or_else(|_| DecodingKey::from_ec_pem(key).map(|key| Self(key, Family::Ecdsa)))
            .or_else(|_| DecodingKey::from_ed_pem(key).map(|key| Self(key, Family::EdDsa)))
            .ok()
    }
}

pub(super) fn verify(
    rule: &JwtAuth,
    validations: &Validations,
    secret: &Material,
    request: &Request<'_>,
) -> Result<(), Rejection> {
    let Verifier(key, family) =
        secret.jwt.as_ref().ok_or(Rejection::Refusal(Refusal::NoCredentials))?;
    let validation =
        validations.0[*family as usize].get_or_init(|| validation(rule, *family).into());
    check(request, key, validation).map_err(Rejection::Reply)
}

fn validation(rule: &JwtAuth, family: Family) -> Validation {
    use Algorithm::{
        ES256, ES384, EdDSA, HS256, HS384, HS512, PS256, PS384, PS512, RS256, RS384, RS512,
    };
    let algorithms = match family {
        Family::Hmac => vec![HS256, HS384, HS512],
        Family::Rsa => vec![RS256, RS384, RS512, PS256, PS384, PS512],
        Family::Ecdsa => vec![ES256, ES384],
        Family::EdDsa => vec![EdDSA],
    };
    let mut validation = Validation::new(algorithms[0]);
    validation.algorithms = algorithms;
    (validation.leeway, validation.validate_nbf) = (0, true);
    validation.validate_aud = rule.audience.is_some();
    validation.required_spec_claims.clear();
    if let Some(issuer) = &rule.issuer {
        validation.set_issuer(&[issuer]);
        validation.required_spec_claims.insert("iss".into());
    }
    if let Some(audience) = &rule.audience {
        validation.set_audience(&[audience]);
        validation.required_spec_claims.insert("aud".into());
    }
    validation
}

/// The error says what is wrong with the request's bearer token.
pub(super) fn check(
    request: &Request<'_>,
    key: &DecodingKey,
    validation: &Validation,
) -> Result<(), Box<Reply>> {
    let verify = |token| jsonwebtoken::decode::<serde::de::IgnoredAny>(token, key, validation);
    let outcome = request.bearer().map(|token| verify(token).map_err(|error| error.into_kind()));
    Err(Reply::unauthorized(match outcome {
        Some(Ok(_)) => return Ok(()),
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
        Some(Err(_)) => "malformed token",
        None => "no token: send the header 'Authorization: Bearer <token>'",
    }))
}
