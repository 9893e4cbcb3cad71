//! Authentication on the internal listener: the install's token, or Fission's request signature
//! with that token as the master key.

use fissile_keys::{Key, Signature};
use subtle::ConstantTimeEq;

use super::Stop;
use crate::message::{Body, Reply, Request};

/// A signature covers the body, which is therefore held whole until it has been checked.
const SIGNED_BODY_LIMIT: u64 = 64 << 20;
/// Of all such bodies together: one of the largest, and room beside it.
pub(crate) const UNVERIFIED_BYTES: usize = 96 << 20;

pub(crate) struct Verifier {
    token: Box<[u8]>,
    /// `None` if there is no token, and so no way in.
    key: Option<Key>,
}

impl Verifier {
    pub fn new(token: &str) -> Self {
        let key = (!token.is_empty()).then(|| Key::derive(token, "router-internal"));
        Self { token: token.as_bytes().into(), key }
    }

    fn is_token(&self, given: Option<&[u8]>) -> bool {
        self.key.is_some() && given.is_some_and(|given| given.ct_eq(&self.token).into())
    }

    pub fn is_bearer(&self, request: &Request<'_>) -> bool {
        self.is_token(request.bearer())
    }

    /// `None` lets the request pass.
    pub fn check(&self, request: &Request<'_>, body: Option<&[u8]>) -> Option<Stop> {
        if self.is_token(request.header("x-fissile-token")) || self.is_bearer(request) {
            return None;
        }
        self.check_signature(request, body)
            .unwrap_or_else(|problem| Some(Stop::Reply(Reply::unauthorized(problem))))
    }

    fn check_signature(
        &self,
        request: &Request<'_>,
        body: Option<&[u8]>,
    ) -> Result<Option<Stop>, &'static str> {
        let now = jsonwebtoken::get_current_timestamp();
        let signature = Signature::read(|name| request.header(name), now)?;
        let key = self.key.as_ref().ok_or("the router has no token")?;
        let body = match (body, request.facts.body) {
            (Some(body), _) => body,
            (None, Body::None) => &[],
            (None, _) => return Ok(Some(Stop::NeedsBody(SIGNED_BODY_LIMIT))),
        };
        let digest = fissile_model::sha256_hex(body);
        signature.check(key, request.method_name, &request.target(), &digest).map(|()| None)
    }
}
