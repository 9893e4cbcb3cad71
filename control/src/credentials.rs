//! Who may call the API besides the install's token: named tokens, the console's sessions, and the
//! tickets that open those. All are in one object of the store, so every replica knows them.
//!
//! Only what is on record is good, so a record that is lost lets nobody in. A record is found by a
//! signature of its secret, which does not give the secret away. A new install's token ends them all.

use std::collections::BTreeMap;
use std::sync::Arc;

use fissile_keys::Key;
use fissile_model::token::Token;
use fissile_store::kubernetes::{KubeStore, OWNED};
use fissile_store::{Error, Store};
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

const NAME: &str = "fissile-credentials";
const PREFIX: &str = Token::PREFIX;
const TICKET: SignedDuration = SignedDuration::from_mins(2);
const SESSION: SignedDuration = SignedDuration::from_hours(12);
/// Of named tokens, and of the others together, of which the oldest give way. A ConfigMap holds 1 MiB.
const MOST: usize = 500;
const MOST_CONFLICTS: usize = 50;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Credential {
    /// Each of these two has the second at which it expires.
    Ticket(i64),
    Session(i64),
    Token(Token),
}

impl Credential {
    pub fn has_expired(&self) -> bool {
        let now = Timestamp::now();
        match self {
            Self::Ticket(expiry) | Self::Session(expiry) => *expiry <= now.as_second(),
            Self::Token(token) => {
                token.expires.as_ref().is_some_and(|it| !it.parse().is_ok_and(|it| now < it))
            }
        }
    }

    fn token(&self) -> Option<&Token> {
        if let Self::Token(token) = self { Some(token) } else { None }
    }
}

type Records = BTreeMap<String, Credential>;

pub struct Credentials {
    store: Arc<dyn Store>,
    collection: &'static str,
    namespace: String,
    key: Key,
}

impl Credentials {
    /// In a collection that no route of the API leads to.
    pub fn on_machine(store: Arc<dyn Store>, token: &str) -> Self {
        Self {
            store,
            collection: "credentials",
            namespace: "fissile".into(),
            key: Key::derive(token, "credentials"),
        }
    }

    /// In a ConfigMap that is hidden from users by its label.
    pub fn in_cluster(store: &KubeStore, token: &str) -> Self {
        let home = Self::on_machine(Arc::new(store.at_home(Some("credentials"))), token);
        Self { collection: "configmaps", namespace: store.api().namespace().into(), ..home }
    }

    /// With the object's version, if it exists.
    async fn read(&self) -> Result<(Records, Option<String>), Error> {
        let record = match self.store.get(self.collection, &self.namespace, NAME).await {
            Err(Error::NotFound) => return Ok(Default::default()),
            found => found?,
        };
        let data = record.to_value()?["data"].take();
        let records =
            data["records"].as_str().filter(|_| data["issuer"] == self.key.sign("issuer"));
        Ok((serde_json::from_str(records.unwrap_or("{}"))?, Some(record.version.to_string())))
    }

    async fn change<T>(&self, edit: impl Fn(&mut Records) -> T) -> Result<T, Error> {
        for _ in 0..MOST_CONFLICTS {
            let (before, version) = self.read().await?;
            let mut records = before.clone();
            records.retain(|_, it| it.token().is_some() || !it.has_expired());
            let outcome = edit(&mut records);
            if records == before {
                return Ok(outcome);
            }
            let object: Value = json!({
                "apiVersion": "v1",
                "kind": "ConfigMap",
                "metadata": { "namespace": self.namespace, "name": NAME, "labels": { OWNED: "credentials" }, "resourceVersion": version },
                "data": { "issuer": self.key.sign("issuer"), "records": serde_json::to_string(&records)? },
            });
            let written = match version {
                Some(_) => self.store.update(self.collection, object).await,
                None => self.store.create(self.collection, object).await,
            };
            match written {
                Err(Error::Conflict | Error::AlreadyExists) => {}
                written => return written.map(|_| outcome),
            }
        }
        Err(Error::Conflict)
    }

    /// It ends with a signature, so a stranger's guess costs no look at the store.
    fn new_secret(&self) -> String {
        let random = format!("{PREFIX}{}", uuid::Uuid::new_v4().simple());
        format!("{random}_{}", self.key.sign(&random))
    }

    /// `None` for what this install has never given out.
    fn record_of(&self, secret: &str) -> Option<String> {
        let (random, signature) =
            secret.trim().rsplit_once('_').filter(|_| secret.trim().starts_with(PREFIX))?;
        self.key.has_signed(random, signature).then(|| self.key.sign(&format!("record:{random}")))
    }

    /// It may have expired.
    pub(crate) async fn find(&self, secret: &str) -> Result<Option<Credential>, Error> {
        let Some(key) = self.record_of(secret) else { return Ok(None) };
        Ok(self.read().await?.0.remove(&key))
    }

    async fn issue(&self, credential: Credential) -> Result<String, Error> {
        let secret = self.new_secret();
        let add = |records: &mut Records| {
            let expiry = |(key, it): (&String, &Credential)| match it {
                Credential::Ticket(expiry) | Credential::Session(expiry) => {
                    Some((*expiry, key.clone()))
                }
                Credential::Token(_) => None,
            };
            let all: Vec<_> = records.iter().filter_map(expiry).collect();
            all.iter()
                .min()
                .filter(|_| all.len() >= MOST)
                .map(|(_, oldest)| records.remove(oldest));
            records.extend(self.record_of(&secret).map(|key| (key, credential.clone())));
        };
        self.change(add).await.map(|()| secret.clone())
    }

    pub(crate) async fn ticket(&self) -> Result<String, Error> {
        self.issue(Credential::Ticket((Timestamp::now() + TICKET).as_second())).await
    }

    /// A ticket stands in an address, and so in a browser's history. Hence it is good only once.
    pub(crate) async fn redeem(&self, ticket: &str) -> Result<bool, Error> {
        self.remove(ticket, |it| matches!(it, Credential::Ticket(_))).await
    }

    /// Returns a new session with its expiry.
    pub(crate) async fn open_session(&self) -> Result<(String, i64), Error> {
        let expiry = (Timestamp::now() + SESSION).as_second();
        Ok((self.issue(Credential::Session(expiry)).await?, expiry))
    }

    pub(crate) async fn end_session(&self, session: &str) -> Result<(), Error> {
        self.remove(session, |it| matches!(it, Credential::Session(_))).await.map(drop)
    }

    async fn remove(&self, secret: &str, is_meant: fn(&Credential) -> bool) -> Result<bool, Error> {
        let Some(key) = self.record_of(secret) else { return Ok(false) };
        self.change(|records| {
            records.get(&key).is_some_and(is_meant) && records.remove(&key).is_some()
        })
        .await
    }

    pub(crate) async fn end_all_sessions(&self) -> Result<(), Error> {
        self.change(|records| records.retain(|_, it| it.token().is_some())).await
    }

    /// Returns its secret.
    pub(crate) async fn add_token(&self, token: Token) -> Result<String, Error> {
        let secret = self.new_secret();
        let add = |records: &mut Records| {
            let tokens = || records.values().filter_map(Credential::token);
            if tokens().any(|known| known.name == token.name) {
                return Err(Error::AlreadyExists);
            } else if tokens().count() >= MOST {
                return Err(Error::Refused(format!("there are {MOST} tokens already: revoke one")));
            }
            records
                .extend(self.record_of(&secret).map(|key| (key, Credential::Token(token.clone()))));
            Ok(secret.clone())
        };
        self.change(add).await?
    }

    /// By name. Those that have expired stay until they are revoked.
    pub(crate) async fn tokens(&self) -> Result<Vec<Token>, Error> {
        let mut all =
            Vec::from_iter(self.read().await?.0.values().filter_map(Credential::token).cloned());
        all.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(all)
    }

    pub(crate) async fn revoke_token(&self, name: &str) -> Result<(), Error> {
        let is_it =
            |_: &String, it: &mut Credential| it.token().is_some_and(|token| token.name == name);
        self.change(|records| records.extract_if(.., is_it).next().map(drop))
            .await?
            .ok_or(Error::NotFound)
    }
}

#[cfg(test)]
mod tests {
    use fissile_store::SqliteStore;

    use super::*;

    #[tokio::test]
    async fn a_secret_is_good_only_for_its_install_its_purpose_and_until_it_is_revoked() {
        let folder = tempfile::tempdir().unwrap();
        let store = Arc::new(SqliteStore::open(&folder.path().join("store.db")).unwrap());
        let [own, other] =
            ["one", "two"].map(|token| Credentials::on_machine(store.clone(), token));
        let ((session, _), ticket) =
            (own.open_session().await.unwrap(), own.ticket().await.unwrap());
        let token: Token = serde_json::from_value(json!({ "name": "ci", "role": "read" })).unwrap();
        let named = own.add_token(token.clone()).await.unwrap();
        assert!(matches!(own.add_token(token.clone()).await, Err(Error::AlreadyExists)));
        assert_eq!(
            (other.find(&session).await.unwrap(), other.tokens().await.unwrap()),
            (None, Vec::new())
        );
        for (secret, is_redeemed) in
            [(&session, false), (&named, false), (&ticket, true), (&ticket, false)]
        {
            assert_eq!(own.redeem(secret).await.unwrap(), is_redeemed);
        }
        assert!(matches!(own.find(&session).await.unwrap(), Some(Credential::Session(_))));
        own.end_all_sessions().await.unwrap();
        assert_eq!(own.find(&session).await.unwrap(), None);
        assert_eq!(own.find(&named).await.unwrap(), Some(Credential::Token(token)));
        own.revoke_token("ci").await.unwrap();
        assert_eq!(own.find(&named).await.unwrap(), None);
    }
}
