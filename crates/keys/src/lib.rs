//! The keys that follow from an install's token, and what is signed and sealed with them.

pub mod signing;

use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ring::rand::{SecureRandom, SystemRandom};
use ring::{hkdf, hmac};

/// Seconds by which the time of a signed request may differ from ours, as in Fission.
const SIGNATURE_SKEW: u64 = 60;
/// The same for a sealed message. Nodes' clocks are trusted less than one machine's.
const SEAL_SKEW: u64 = 600;

/// A key for one purpose. It tells nothing of the token, nor of the keys for other purposes.
#[derive(Clone)]
pub struct Key([u8; 32]);

impl Key {
    /// Fission's derivation, so that its clients can sign with the token as their master key.
    pub fn derive(token: &str, purpose: &str) -> Self {
        let master = hkdf::Salt::new(hkdf::HKDF_SHA256, &[]).extract(token.as_bytes());
        let (mut key, info) = ([0; 32], [b"fission-internal-v1:", purpose.as_bytes()]);
        let filled = master.expand(&info, hkdf::HKDF_SHA256).and_then(|okm| okm.fill(&mut key));
        filled.expect("HKDF can give one hash's length");
        Self(key)
    }

    pub fn from_hex(text: &str) -> Option<Self> {
        hex::decode(text.trim()).ok()?.try_into().ok().map(Self)
    }

    pub fn to_hex(&self) -> String {
        hex::encode(self.0)
    }

    pub fn sign(&self, text: &str) -> String {
        hex::encode(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &self.0), text.as_bytes()))
    }

    pub fn has_signed(&self, text: &str, signature: impl AsRef<[u8]>) -> bool {
        let key = hmac::Key::new(hmac::HMAC_SHA256, &self.0);
        hex::decode(signature).is_ok_and(|tag| hmac::verify(&key, text.as_bytes(), &tag).is_ok())
    }

    /// Encrypts a message, so that it opens only for this `recipient` and at about this time.
    pub fn seal(&self, recipient: &str, message: &[u8], now: u64) -> Option<Vec<u8>> {
        let (mut nonce, mut text) = ([0; NONCE_LEN], [&now.to_be_bytes(), message].concat());
        SystemRandom::new().fill(&mut nonce).ok()?;
        let once = Nonce::assume_unique_for_key(nonce);
        self.cipher()?.seal_in_place_append_tag(once, Aad::from(recipient), &mut text).ok()?;
        Some([&nonce[..], &text].concat())
    }

    pub fn open(&self, recipient: &str, sealed: &[u8], now: u64) -> Option<Vec<u8>> {
        let (nonce, text) = sealed.split_first_chunk()?;
        let (once, mut text) = (Nonce::assume_unique_for_key(*nonce), text.to_vec());
        let plain = self.cipher()?.open_in_place(once, Aad::from(recipient), &mut text).ok()?;
        let (time, message) = plain.split_first_chunk()?;
        (u64::from_be_bytes(*time).abs_diff(now) <= SEAL_SKEW).then(|| message.to_vec())
    }

    /// A key of its own, so that what is signed says nothing of what is sealed.
    fn cipher(&self) -> Option<LessSafeKey> {
        let key = Self::derive(&self.to_hex(), "seal");
        UnboundKey::new(&CHACHA20_POLY1305, &key.0).ok().map(LessSafeKey::new)
    }
}

/// The two headers with which Fission's clients sign a request.
pub struct Signature<'a> {
    time: u64,
    tag: &'a [u8],
}

impl<'a> Signature<'a> {
    const TIME: &'static str = "x-fission-auth-timestamp";
    const TAG: &'static str = "x-fission-auth-signature";

    /// Signs a request. The arguments are those of [`Self::check`].
    pub fn headers(
        key: &Key,
        method: &str,
        target: &str,
        body_sha256: &str,
        now: u64,
    ) -> [(&'static str, String); 2] {
        [
            (Self::TIME, now.to_string()),
            (Self::TAG, key.sign(&Self::text(method, target, body_sha256, now))),
        ]
    }

    fn text(method: &str, target: &str, body_sha256: &str, time: u64) -> String {
        format!("{method}\n{target}\n{body_sha256}\n{}", time - time % 60)
    }

    /// Does the checks that need no body. `now` is in Unix seconds.
    pub fn read(header: impl Fn(&str) -> Option<&'a [u8]>, now: u64) -> Result<Self, &'static str> {
        let time =
            header(Self::TIME).and_then(|text| str::from_utf8(text).ok()?.parse::<u64>().ok());
        let (Some(time), Some(tag)) = (time, header(Self::TAG)) else {
            return Err("this needs the install's token, or a signature");
        };
        if time.abs_diff(now) > SIGNATURE_SKEW {
            return Err("the signature's time is over 60 s from now");
        }
        Ok(Self { time, tag })
    }

    /// `target` is the path and query as they were sent.
    pub fn check(
        &self,
        key: &Key,
        method: &str,
        target: &str,
        body_sha256: &str,
    ) -> Result<(), &'static str> {
        let text = Self::text(method, target, body_sha256, self.time);
        key.has_signed(&text, self.tag).then_some(()).ok_or("the signature is wrong")
    }
}

/// Lets a pod download the archives that it is told to load, and no others. A grant names the
/// pod's namespace, to which the archive must belong.
#[derive(Clone)]
pub struct Grants(Key);

impl Grants {
    pub const ROUTE: &str = "/v2/downloads";

    pub fn new(token: &str) -> Self {
        Self(Key::derive(token, "downloads"))
    }

    pub fn url(&self, control: &str, namespace: &str, archive: &str) -> String {
        let grant = self.0.sign(&format!("{namespace}/{archive}"));
        format!("{control}{}/{archive}?namespace={namespace}&grant={grant}", Self::ROUTE)
    }

    pub fn allows(&self, namespace: &str, archive: &str, grant: &str) -> bool {
        self.0.has_signed(&format!("{namespace}/{archive}"), grant)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sealed_message_opens_only_unchanged_in_time_for_its_key_and_recipient() {
        let key = Key::derive("token", "fetcher:a");
        let mut sealed = key.seal("pod", b"the password", 1000).unwrap();
        assert!(!sealed.windows(8).any(|part| part == b"password"));
        assert_eq!(key.open("pod", &sealed, 1100).unwrap(), b"the password");
        assert_eq!(key.open("other pod", &sealed, 1000), None);
        assert_eq!(key.open("pod", &sealed, 2000), None);
        assert_eq!(key.open("pod", &sealed[..5], 1000), None);
        assert_eq!(Key::derive("token", "fetcher:b").open("pod", &sealed, 1000), None);
        sealed[20] ^= 1;
        assert_eq!(key.open("pod", &sealed, 1000), None);
    }

    #[test]
    fn a_grant_is_for_one_archive_and_one_namespace() {
        let grants = Grants::new("token");
        let url = grants.url("http://control", "a", "one");
        let (_, grant) = url.split_once("&grant=").unwrap();
        assert!(grants.allows("a", "one", grant));
        assert!(!grants.allows("a", "two", grant) && !grants.allows("b", "one", grant));
        assert!(!Grants::new("other").allows("a", "one", grant));
    }
}
