//! Basic authentication against the hashes that `htpasswd` and `openssl passwd` write.

use std::collections::{HashMap, HashSet};
use std::hash::BuildHasher;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use fissile_model::access::BasicAuth;
use md5::{Digest, Md5};
use parking_lot::Mutex;
use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, SHA256, digest};
use sha_crypt::{PasswordVerifier, ShaCrypt};
use subtle::ConstantTimeEq;
use tokio::sync::Semaphore;

use super::Rejection;
use super::secrets::Material;
use crate::message::{Refusal, Reply, Request};

const SCHEMES: [&str; 9] =
    ["$2a$", "$2b$", "$2y$", "$apr1$", "$1$", "$5$", "$6$", "{SHA}", "{PLAIN}"];
const MOST_REMEMBERED: usize = 4096;
/// SHA-crypt's work grows with the square of it.
const MAX_PASSWORD: usize = 256;
/// A hash is slow on purpose, and a flood of wrong passwords must not take every core.
static HASHING: Semaphore = Semaphore::const_new(2);
/// A password that has waited this long for its turn is refused.
const PATIENCE: Duration = Duration::from_secs(3);
/// Clients share this many queues, by a hash of their address.
const CLIENT_QUEUES: usize = 64;

pub(super) struct Users {
    hashes: HashMap<String, String>,
    /// Digests of the credentials that were right, so that a client pays for the hash only once.
    known: Mutex<HashSet<Vec<u8>>>,
    /// Made at the first login.
    turns: std::sync::OnceLock<Box<Turns>>,
}

/// A password waits for its client's turn, then for its secret's, and then for a core. So a flood
/// holds up another client, or another secret, by one hash.
struct Turns {
    clients: [Semaphore; CLIENT_QUEUES],
    hasher: std::hash::RandomState,
    secret: Semaphore,
}

impl Default for Turns {
    fn default() -> Self {
        let clients = std::array::from_fn(|_| Semaphore::new(1));
        Self { clients, hasher: Default::default(), secret: Semaphore::new(1) }
    }
}

impl Users {
    /// A user whose hash is of an unknown kind is left out.
    pub fn of(pairs: impl Iterator<Item = (String, String)>) -> Self {
        let is_known =
            |(_, hash): &(String, String)| SCHEMES.iter().any(|scheme| hash.starts_with(scheme));
        let hashes =
            pairs.map(|(user, hash)| (user, hash.trim().to_owned())).filter(is_known).collect();
        Self { hashes, known: Mutex::default(), turns: Default::default() }
    }

    pub fn of_file(text: &str) -> Self {
        let lines =
            text.trim_start_matches('\u{feff}').lines().filter(|line| !line.starts_with('#'));
        Self::of(lines.filter_map(|line| {
            let mut fields = line.split(':').map(String::from);
            fields.next().zip(fields.next())
        }))
    }

    fn knows(&self, credentials: &[u8]) -> bool {
        self.known.lock().contains(digest(&SHA256, credentials).as_ref())
    }

    pub fn is_empty(&self) -> bool {
        self.hashes.is_empty()
    }
}

/// A password that is yet to be hashed.
pub(super) struct Trial {
    secret: Arc<Material>,
    rule: BasicAuth,
    credentials: Vec<u8>,
    client: Option<IpAddr>,
}

impl Trial {
    pub fn unless_known(
        rule: &BasicAuth,
        secret: Arc<Material>,
        request: &Request<'_>,
        client: Option<IpAddr>,
    ) -> Result<Option<Self>, Rejection> {
        let users = if rule.is_map { &secret.map } else { &secret.file };
        if users.is_empty() {
            return Err(Rejection::Refusal(Refusal::NoCredentials));
        }
        let credentials =
            request.credentials(b"Basic ").and_then(|text| STANDARD.decode(text).ok());
        let credentials = credentials.ok_or_else(|| challenge(rule))?;
        let is_known = users.knows(&credentials);
        Ok((!is_known).then(|| Self { rule: rule.clone(), secret, credentials, client }))
    }

    fn users(&self) -> &Users {
        if self.rule.is_map { &self.secret.map } else { &self.secret.file }
    }

    pub async fn run(self) -> Result<(), Rejection> {
        let wrong = challenge(&self.rule);
        // In a task of its own, so that a client who leaves does not give up its turn in mid-hash.
        match tokio::spawn(Arc::new(self).take_turn()).await {
            Ok(Some(true)) => Ok(()),
            Ok(None) => Err(Rejection::Refusal(Refusal::TooManyLogins)),
            _ => Err(wrong),
        }
    }

    /// Whether it is right. `None` if its turn did not come.
    async fn take_turn(self: Arc<Self>) -> Option<bool> {
        let Turns { clients, hasher, secret } = &**self.users().turns.get_or_init(Box::default);
        let client = &clients[hasher.hash_one(self.client) as usize % CLIENT_QUEUES];
        let turn =
            async { (client.acquire().await, secret.acquire().await, HASHING.acquire().await) };
        let turn = tokio::time::timeout(PATIENCE, turn).await;
        // A browser sends the same password on several connections at once.
        if self.users().knows(&self.credentials) {
            return Some(true);
        }
        let (_turn, trial) = (turn.ok()?, self.clone());
        Some(tokio::task::spawn_blocking(move || trial.is_right()).await.unwrap_or(false))
    }

    fn is_right(&self) -> bool {
        let users = self.users();
        let mut parts = self.credentials.splitn(2, |byte| *byte == b':');
        let (user, password) =
            (String::from_utf8_lossy(parts.next().unwrap_or_default()), parts.next());
        let Some(password) = password.filter(|password| password.len() <= MAX_PASSWORD) else {
            return false;
        };
        // An unknown user takes as long as a known one.
        let (own, any) = (users.hashes.get(&*user), users.hashes.values().next());
        if !own.or(any).is_some_and(|hash| matches(password, hash)) || own.is_none() {
            return false;
        }
        let mut known = users.known.lock();
        if known.len() == MOST_REMEMBERED {
            known.clear();
        }
        known.insert(digest(&SHA256, &self.credentials).as_ref().into());
        true
    }
}

fn challenge(rule: &BasicAuth) -> Rejection {
    let reply = Reply::text(401, "unauthorized: a user name and password are required");
    Rejection::Reply(reply.header("WWW-Authenticate", &format!("Basic realm=\"{}\"", rule.realm)))
}

fn matches(password: &[u8], hash: &str) -> bool {
    let same = |ours: &[u8], theirs: &str| bool::from(ours.ct_eq(theirs.as_bytes()));
    match (hash.split_once('}'), &hash.split('$').collect::<Vec<_>>()[..]) {
        (Some(("{PLAIN", plain)), _) => same(password, plain),
        (Some(("{SHA", sum)), _) => {
            same(STANDARD.encode(digest(&SHA1_FOR_LEGACY_USE_ONLY, password)).as_bytes(), sum)
        }
        (_, ["", kind @ ("apr1" | "1"), salt, sum]) => {
            same(&md5_crypt(password, kind, salt.as_bytes()), sum)
        }
        (_, ["", "5" | "6", ..]) => ShaCrypt::default().verify_password(password, hash).is_ok(),
        _ => bcrypt::verify(password, hash).unwrap_or(false),
    }
}

/// `htpasswd`'s default, which no maintained crate has.
fn md5_crypt(password: &[u8], kind: &str, salt: &[u8]) -> Vec<u8> {
    const DIGITS: &[u8] = b"./0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
    let of = |parts: &[&[u8]]| -> [u8; 16] { Md5::digest(parts.concat()).into() };
    let filler: Vec<u8> =
        of(&[password, salt, password]).into_iter().cycle().take(password.len()).collect();
    let lengths = std::iter::successors(Some(password.len()), |bits| Some(bits >> 1));
    let bits = lengths
        .take_while(|bits| *bits > 0)
        .map(|bits| if bits & 1 == 1 { 0 } else { password[0] });
    let mut sum =
        of(&[password, b"$", kind.as_bytes(), b"$", salt, &filler, &bits.collect::<Vec<_>>()]);
    for round in 0..1000 {
        let (first, last) =
            if round % 2 == 1 { (password, &sum[..]) } else { (&sum[..], password) };
        let unless = |divisor, part| if round % divisor == 0 { &[][..] } else { part };
        sum = of(&[first, unless(3, salt), unless(7, password), last]);
    }
    let groups: [&[usize]; 6] =
        [&[0, 6, 12], &[1, 7, 13], &[2, 8, 14], &[3, 9, 15], &[4, 10, 5], &[11]];
    let encode = |group: &[usize]| {
        let value = group.iter().fold(0, |value, index| value << 8 | usize::from(sum[*index]));
        (0..=group.len()).map(move |place| DIGITS[value >> (6 * place) & 63])
    };
    groups.into_iter().flat_map(encode).collect()
}
