//! A route's own rules on who may use it: source ranges, rates and authentication.
//!
//! What takes time, a call to an authentication service or a password's hash, is a [`Check`]. The
//! transport awaits it, and asks for a decision again with the [`Clearance`].

mod external;
mod jwt;
mod passwords;
mod rate;
mod vault;

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Instant;

use fissile_model::ObjectName;
use fissile_model::access::Access;
use ipnet::IpNet;
use rate::Limiter;
pub use vault::lets_anyone_in;
pub(crate) use vault::{SecretSlot, Vault};

use crate::decision::{Refusal, Reply, Request};

pub(crate) struct Guard {
    access: Access,
    limiters: Vec<Limiter>,
    /// For basic authentication or JWTs.
    secret: Option<Arc<SecretSlot>>,
}

/// What the checks of one request have come to.
#[derive(Clone, Default)]
pub struct Clearance {
    passed: Vec<Arc<Guard>>,
    pub(crate) denial: Option<Denial>,
    /// Header lines from the authentication service, for the back end and for the client.
    pub(crate) request_headers: Vec<u8>,
    pub(crate) response_headers: Vec<u8>,
}

#[derive(Clone)]
pub(crate) enum Denial {
    Reply(Box<Reply>),
    Refusal(Refusal),
}

pub struct Check {
    guard: Arc<Guard>,
    password: Option<passwords::Trial>,
    external: Option<external::Question>,
    clearance: Clearance,
}

impl Guard {
    /// `None` if anyone may come at any rate.
    pub fn new(access: &Access, namespace: &str, vault: &mut Vault) -> Option<Arc<Self>> {
        let basic = access.basic.as_ref().map(|basic| &basic.secret);
        let secret = basic.or(access.jwt.as_ref().map(|jwt| &jwt.secret));
        (*access != Access::default()).then(|| {
            Arc::new(Self {
                secret: secret.map(|name| vault.slot(ObjectName::new(namespace, name))),
                limiters: access.rates.iter().map(Limiter::new).collect(),
                access: access.clone(),
            })
        })
    }

    /// It then takes the place of the install's JWT.
    pub fn authenticates(&self) -> bool {
        self.secret.is_some() || self.access.external.is_some()
    }

    pub fn is_passed(self: &Arc<Self>, request: &Request<'_>) -> bool {
        request
            .clearance
            .is_some_and(|so_far| so_far.passed.iter().any(|one| Arc::ptr_eq(one, self)))
    }

    /// Counts the request against the client's rates. `None` is a client that a proxy has not named.
    pub fn screen(&self, client: Option<IpAddr>, now: Instant) -> Result<(), Refusal> {
        let Access { allowed, denied, unlimited, .. } = &self.access;
        let is_in =
            |list: &[IpNet]| client.is_some_and(|at| list.iter().any(|net| net.contains(&at)));
        if is_in(denied)
            || (client.is_none() && !denied.is_empty())
            || !(allowed.is_empty() || is_in(allowed))
        {
            return Err(Refusal::SourceDenied);
        }
        let mut limiters = self.limiters.iter().filter(|_| !is_in(unlimited));
        limiters.try_for_each(|limiter| limiter.take(client, now)).map_err(Refusal::RateLimited)
    }

    /// `outer` is a guard that the request has passed on its way here.
    pub fn authenticate(
        self: &Arc<Self>,
        request: &Request<'_>,
        client: Option<IpAddr>,
        outer: Option<&Arc<Self>>,
        is_ingress: bool,
    ) -> Result<Option<Box<Check>>, Denial> {
        let secret = self.secret.as_ref().map(|slot| slot.material().ok_or(Refusal::NoCredentials));
        let secret = secret.transpose().map_err(Denial::Refusal)?;
        if let Some((rule, secret)) = self.access.jwt.as_ref().zip(secret.as_ref()) {
            jwt::verify(rule, secret, request)?;
        }
        let password = match self.access.basic.as_ref().zip(secret) {
            Some((rule, secret)) => passwords::Trial::unless_known(rule, secret, request, client)?,
            None => None,
        };
        let external = self
            .access
            .external
            .as_ref()
            .map(|rule| external::Question::new(rule, request, client, is_ingress));
        Ok((password.is_some() || external.is_some()).then(|| {
            let mut clearance = request.clearance.cloned().unwrap_or_default();
            clearance.passed.extend(outer.into_iter().chain([self]).cloned());
            Box::new(Check { guard: self.clone(), password, external, clearance })
        }))
    }

    /// A bit for each header that the back end must not get from the client: a password, and what
    /// only the authentication service may say.
    pub fn withheld(&self, request: &Request<'_>) -> u128 {
        let vouched = self.access.external.as_ref().map_or(&[][..], |rule| &rule.headers);
        // To CGI and WSGI `_` is the same as `-`.
        let plain = |byte: u8| if byte == b'_' { b'-' } else { byte.to_ascii_lowercase() };
        request.headers_where(|name| {
            (self.access.basic.is_some() && name.eq_ignore_ascii_case("authorization"))
                || vouched.iter().any(|own| name.bytes().map(plain).eq(own.bytes().map(plain)))
        })
    }
}

impl Check {
    pub async fn run(self: Box<Self>) -> Box<Clearance> {
        let Self { guard, password, external, mut clearance } = *self;
        let outcome = async {
            if let Some(trial) = password {
                trial.run().await?;
            }
            match external.zip(guard.access.external.as_ref()) {
                Some((question, rule)) => question.ask(rule, &mut clearance).await,
                None => Ok(()),
            }
        };
        clearance.denial = outcome.await.err();
        Box::new(clearance)
    }
}
