//! A route's own rules on who may use it: source ranges, rates and authentication.
//!
//! What takes time, a call to an authentication service or a password's hash, is a [`Check`]. The
//! exchange awaits it, and asks for a decision again with the [`Clearance`].

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use fissile_model::ObjectName;
use fissile_model::access::Access;
use ipnet::IpNet;

use super::rate::Limiter;
use super::{SecretSlot, Secrets, external, jwt, passwords};
use crate::message::{Fields, Refusal, Reply, Request};

pub(crate) struct Guard {
    /// No other has it, and it is not 0.
    pub id: u64,
    access: Access,
    limiters: Vec<Limiter>,
    validations: jwt::Validations,
    /// For basic authentication or JWTs.
    secret: Option<Arc<SecretSlot>>,
    /// The authentication service gets no header that a Service would not.
    is_for_service: bool,
}

/// What a request has passed so far.
#[derive(Default)]
pub struct Clearance {
    /// The guards on its way, by [`Guard::id`]: that of its route, and that of a route behind an
    /// Ingress. None of those is asked again, so none counts it twice.
    pub(crate) passed: [Option<u64>; 2],
    /// From the last of those.
    pub(crate) rejection: Option<Rejection>,
    /// From the authentication service, for the back end and for the client.
    pub(crate) request_headers: Fields,
    pub(crate) response_headers: Fields,
}

#[derive(Clone)]
pub(crate) enum Rejection {
    Reply(Box<Reply>),
    Refusal(Refusal),
}

pub struct Check {
    guard: Arc<Guard>,
    password: Option<passwords::Trial>,
    external: Option<external::Question>,
}

impl Guard {
    /// `None` if anyone may come at any rate.
    pub fn new(
        access: &Access,
        namespace: &str,
        is_for_service: bool,
        secrets: &mut Secrets,
    ) -> Option<Arc<Self>> {
        let basic = access.basic.as_ref().map(|basic| &basic.secret);
        let secret = basic.or(access.jwt.as_ref().map(|jwt| &jwt.secret));
        (*access != Access::default()).then(|| {
            static NEXT_ID: AtomicU64 = AtomicU64::new(1);
            Arc::new(Self {
                id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
                secret: secret.map(|name| secrets.slot(ObjectName::new(namespace, name))),
                limiters: access.rates.iter().map(Limiter::new).collect(),
                validations: Default::default(),
                access: access.clone(),
                is_for_service,
            })
        })
    }

    /// It then takes the place of the install's JWT.
    pub fn authenticates(&self) -> bool {
        self.secret.is_some() || self.access.external.is_some()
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

    /// It passes if there is nothing left to check.
    pub fn authenticate(
        self: &Arc<Self>,
        request: &Request<'_>,
        client: Option<IpAddr>,
    ) -> Result<Option<Box<Check>>, Rejection> {
        let secret = self.secret.as_ref().map(|slot| slot.material().ok_or(Refusal::NoCredentials));
        let secret = secret.transpose().map_err(Rejection::Refusal)?;
        if let Some((rule, secret)) = self.access.jwt.as_ref().zip(secret.as_ref()) {
            jwt::verify(rule, &self.validations, secret, request)?;
        }
        let password = match self.access.basic.as_ref().zip(secret) {
            Some((rule, secret)) => passwords::Trial::unless_known(rule, secret, request, client)?,
            None => None,
        };
        let external = self
            .access
            .external
            .as_ref()
            .map(|rule| external::Question::new(rule, request, client, self.is_for_service));
        let is_open = password.is_some() || external.is_some();
        Ok(is_open.then(|| Box::new(Check { guard: self.clone(), password, external })))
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
    pub async fn run(self: Box<Self>, clearance: &mut Clearance) {
        let Self { guard, password, external } = *self;
        let outcome = async {
            if let Some(trial) = password {
                trial.run().await?;
            }
            match external.zip(guard.access.external.as_ref()) {
                Some((question, rule)) => question.ask(rule, clearance).await,
                None => Ok(()),
            }
        };
        clearance.rejection = outcome.await.err();
    }
}
