//! Authentication on the internal listener: the install's token, or Fission's request signature
//! with that token as the master key.

use ring::{hkdf, hmac};
use subtle::ConstantTimeEq;

use super::request::parse_length;
use super::{Body, Decision, Reply, Request};

const KEY_INFO: &[u8] = b"fission-internal-v1:router-internal";
const ALLOWED_SKEW: u64 = 60;
/// A signature covers the body, which is therefore held whole until it has been checked.
const SIGNED_BODY_LIMIT: u64 = 64 << 20;

pub(super) struct Verifier {
    token: Box<[u8]>,
    /// `None` if there is no token, and so no way in.
    key: Option<hmac::Key>,
}

impl Verifier {
    pub fn new(token: &str) -> Self {
        let master = hkdf::Salt::new(hkdf::HKDF_SHA256, &[]).extract(token.as_bytes());
        let key = master.expand(&[KEY_INFO], hmac::HMAC_SHA256).ok().map(hmac::Key::from);
        Self { token: token.as_bytes().into(), key: key.filter(|_| !token.is_empty()) }
    }

    fn is_token(&self, given: Option<&[u8]>) -> bool {
        self.key.is_some() && given.is_some_and(|given| given.ct_eq(&self.token).into())
    }

    pub fn is_bearer(&self, request: &Request<'_>) -> bool {
        self.is_token(request.bearer())
    }

    /// `None` lets the request pass.
    pub fn check(&self, request: &Request<'_>) -> Option<Decision> {
        if self.is_token(request.header("x-fissile-token")) || self.is_bearer(request) {
            return None;
        }
        let refuse = |problem| Some(Decision::Reply(Reply::unauthorized(problem)));
        let time = request.header("x-fission-auth-timestamp").and_then(parse_length);
        let signature =
            request.header("x-fission-auth-signature").and_then(|text| hex::decode(text).ok());
        let (Some(key), Some(time), Some(signature)) = (&self.key, time, signature) else {
            return refuse("the internal listener needs the install's token, or a signature");
        };
        if time.abs_diff(jsonwebtoken::get_current_timestamp()) > ALLOWED_SKEW {
            return refuse("the signature's time is over 60 s from now");
        }
        let body = match (request.content, request.facts.body) {
            (Some(body), _) => body,
            (None, Body::None) => &[],
            (None, _) => return Some(Decision::NeedsBody(SIGNED_BODY_LIMIT)),
        };
        let digest = fissile_model::sha256_hex(body);
        let signed =
            format!("{}\n{}\n{digest}\n{}", request.method_name, request.target, time - time % 60);
        hmac::verify(key, signed.as_bytes(), &signature)
            .map_or_else(|_| refuse("the signature is wrong"), |()| None)
    }
}
