//! From a well-formed request to its route, past that route's rules, and on to a back end.

use std::sync::Arc;
use std::time::Instant;

use fissile_model::call::NAMESPACE_HEADER;
use fissile_model::ingress::Redirect;

use super::call::{Extras, Terms};
use super::forward::{Head, Recipient};
use super::response::write_hsts;
use super::{Body, Call, Core, Decision, Door, Errand, Refusal, Reply, Request, path};
use crate::admission::TimeLimits;
use crate::guard::{Denial, Guard};
use crate::table::{
    ACME, Among, Destination, Forwarding, Found, IngressRule, Query, Role, Route, Table,
};

/// One request on its way through the table.
pub(super) struct Routing<'a> {
    pub core: &'a Core,
    pub table: &'a Table,
    pub request: &'a Request<'a>,
    /// Decoded.
    pub path: &'a [u8],
    pub now: Instant,
    /// Set if it has come through an Ingress that leads to the router.
    pub entrance: Option<&'a Route>,
}

impl<'a> Routing<'a> {
    fn query(&self) -> Query<'a> {
        let request = self.request;
        Query {
            host: request.host(),
            path: self.path,
            method: request.method,
            preflight: request.preflight(),
        }
    }

    pub fn internal(&self, head: &mut Vec<u8>) -> Result<Decision, Refusal> {
        self.follow(self.find_internal().ok_or_else(Default::default), head)
    }

    /// A call that states its namespace reaches no function of another, whatever its subpath.
    fn find_internal(&self) -> Option<&'a Arc<Route>> {
        let (request, query) = (self.request, self.query());
        let Some(namespace) = request.carries().then(|| request.header(NAMESPACE_HEADER)).flatten()
        else {
            return self.table.find_internal(query);
        };
        let words = if namespace == b"default" { 2 } else { 3 };
        let end = memchr::memchr_iter(b'/', self.path).nth(words).unwrap_or(self.path.len());
        let route = self.table.find_internal(Query { path: &self.path[..end], ..query })?;
        matches!(route.forwarding, Forwarding::WithoutSegments(cut) if cut == words)
            .then_some(route)
    }

    pub fn public(&self, head: &mut Vec<u8>) -> Result<Decision, Refusal> {
        let mut decision = self.admit(head)?;
        if let Decision::Reply(reply) = &mut decision
            && !reply.is_counted
        {
            write_hsts(self.hsts(), &mut reply.headers);
        }
        Ok(decision)
    }

    fn hsts(&self) -> Option<&'static str> {
        let value = self.core.config.ingress.as_ref()?.hsts;
        value.filter(|_| {
            self.request.peer.door == Door::Secure
                && self.table.certificates.cover(self.request.host())
        })
    }

    fn outer_guard(&self) -> Option<&'a Arc<Guard>> {
        self.entrance?.guard.as_ref()
    }

    /// The router's own paths go before every route but that of an Ingress for the request's host.
    /// The install's JWT is for functions, unless their route has authentication of its own.
    fn admit(&self, head: &mut Vec<u8>) -> Result<Decision, Refusal> {
        let (core, request, path, found) = (self.core, self.request, self.path, self.find());
        let route = found.ok();
        let is_claimed = route.is_some_and(|route| route.ingress.is_some() && route.host.is_some());
        let by_name = !is_claimed
            && core.config.public_function_paths
            && path.starts_with(b"/fission-function/");
        if !is_claimed && let Some(reply) = core.probe(request, path) {
            return Ok(Decision::Reply(reply));
        }
        if let Some(auth) = &core.auth {
            let guards = route.and_then(|route| route.guard.as_ref());
            let is_exempt = !by_name
                && (route.is_some_and(|route| route.ingress.is_some())
                    || guards.is_some_and(|one| one.authenticates()));
            let login = if is_claimed { None } else { auth.login(request, path) };
            if let Some(decision) =
                login.or_else(|| if is_exempt { None } else { auth.check(request) })
            {
                return Ok(decision);
            }
        }
        if by_name { self.internal(head) } else { self.follow(found, head) }
    }

    /// A Service resolves `..` and `//` itself, so its Ingress is chosen by the path that results.
    /// Otherwise `/open/../admin` would get past the rules of `/admin`.
    pub fn find(&self) -> Found<'a> {
        let (table, query) = (self.table, self.query());
        if !table.has_ingresses {
            return table.find(query);
        }
        if let Some(rule) = self.entrance.and_then(|route| route.ingress.as_ref()) {
            return table.find_among(
                query,
                if rule.trigger.is_some() { Among::Guests } else { Among::AllFunctions },
            );
        }
        if !self.path.starts_with(b"/") {
            return table.find_among(query, Among::Functions);
        }
        let (mut scratch, mut found) = (path::Scratch::new(), table.find(query));
        let normal = path::normalize(self.path, &mut scratch).map(|path| Query { path, ..query });
        if let Some(normal) = normal
            && !found.is_ok_and(|route| route.ingress.is_none())
        {
            found = (table.find_among(normal, Among::Ingresses))
                .or_else(|_| table.find_among(query, Among::Functions))
                .or_else(|methods| table.find_fallback(query.host).ok_or(methods));
        }
        if !table.has_entrances || found.is_ok_and(|route| route.role() == Some(Role::Proxy)) {
            return found;
        }
        // An Ingress that leads to functions applies to them, however specific their own routes are.
        // A function may read its path either way, so both ways must lead through the same one.
        let entrance = |query| {
            table.find_among(query, Among::Ingresses).ok().filter(|route| route.is_entrance())
        };
        match (entrance(query), normal.map(entrance)) {
            (one, Some(other)) if one.map(Arc::as_ptr) != other.map(Arc::as_ptr) => {
                Err(Default::default())
            }
            (Some(route), _) => Ok(route),
            (None, _) => found,
        }
    }

    fn follow(&self, found: Found<'_>, head: &mut Vec<u8>) -> Result<Decision, Refusal> {
        let (core, request) = (self.core, self.request);
        let route = match found {
            Ok(route) => route,
            Err(_) if !core.is_ready() => return Err(Refusal::NotReady),
            // A load balancer asks by address. A name that no Ingress has is not found.
            Err(methods)
                if methods.is_empty() && self.path == b"/" && self.is_for_unknown_host() =>
            {
                return Ok(Decision::Reply(Reply::not_found()));
            }
            Err(methods) => {
                return Ok(Decision::Reply(Reply::unrouted(request, self.path, methods)));
            }
        };
        if let Some(reply) = route.ingress.as_ref().and_then(|rule| self.turn_away(rule)) {
            return Ok(Decision::Reply(reply));
        }
        // Asked before the guard and the choice, because neither may happen twice.
        let is_counted = route.split.is_some() || route.guard.is_some() || route.ingress.is_some();
        let is_errand = self.is_async(route) && route.role() != Some(Role::Proxy);
        if is_errand
            && !core.config.async_header.unwrap_or(route.async_header)
            && !route.is_async
            && route.ingress.is_none()
            && request.peer.door != Door::Internal
        {
            return Err(Refusal::NotImplemented(match core.config.async_header {
                Some(_) => "only an async route takes async calls here (--no-async-header)",
                None => {
                    "the route takes no async calls: allow them with `route update --async-header`"
                }
            }));
        }
        if request.fast && (is_errand || (is_counted && route.needs_general_transport())) {
            return Ok(Decision::NeedsGeneral);
        }
        let guard = route.guard.as_ref().filter(|guard| !guard.is_passed(request));
        let client = guard.and_then(|_| request.client(&core.config));
        let screened = guard.map_or(Ok(()), |guard| guard.screen(client, self.now));
        // A browser sends no credentials with a preflight.
        if screened.is_ok()
            && let Some(reply) = route.cors.preflight(request, route.ingress.is_some())
        {
            return Ok(Decision::Reply(reply));
        }
        let outcome = screened.map_err(Denial::Refusal).and_then(|()| match guard {
            Some(guard) => {
                guard.authenticate(request, client, self.outer_guard(), route.ingress.is_some())
            }
            None => {
                request.clearance.and_then(|so_far| so_far.denial.clone()).map_or(Ok(None), Err)
            }
        });
        Ok(match outcome {
            Ok(Some(check)) => Decision::NeedsCheck(check),
            Ok(None) => match route.ingress.as_deref() {
                Some(rule) => return self.through(route, rule, head),
                None => self.to_function(route, head),
            },
            Err(denial) => Decision::Reply(self.deny(route, denial)),
        })
    }

    fn is_async(&self, route: &Route) -> bool {
        route.is_async || self.request.facts.is_async
    }

    fn is_for_unknown_host(&self) -> bool {
        let name = self.request.host_name();
        let is_address = name.starts_with('[') || name.parse::<std::net::Ipv4Addr>().is_ok();
        self.core.config.ingress.is_some() && !is_address && !["", "localhost"].contains(&&*name)
    }

    fn turn_away(&self, rule: &IngressRule) -> Option<Box<Reply>> {
        let (request, can_be_secure) = (self.request, self.core.config.has_tls);
        let redirects = match rule.options.redirect {
            _ if matches!(rule.role, Role::Refused | Role::Closed) => {
                return Some(Reply::not_found());
            }
            Redirect::Never => false,
            Redirect::Always => true,
            Redirect::WithTls => {
                can_be_secure
                    && request.peer.door == Door::Plain
                    && self.table.certificates.cover(request.host())
            }
        };
        // A certificate must be had before it can be served.
        let is_challenge = || request.normal_target().starts_with(ACME);
        (redirects && request.scheme() == "http" && !is_challenge()).then(|| {
            Reply::new(308)
                .header("Location", &format!("https://{}{}", request.host_name(), request.target))
        })
    }

    /// With the route's CORS headers, or a browser's script could not read it.
    fn deny(&self, route: &Route, denial: Denial) -> Box<Reply> {
        let mut reply = match denial {
            Denial::Reply(reply) => reply,
            Denial::Refusal(refusal) => self.core.refuse_request(&refusal, self.request),
        };
        let (origin, asked) = (route.cors.origin(self.request), self.request.facts.origin);
        route.cors.write(origin, asked.unwrap_or_default(), false, &mut reply.headers);
        reply
    }

    fn through(
        &self,
        route: &Arc<Route>,
        rule: &IngressRule,
        head: &mut Vec<u8>,
    ) -> Result<Decision, Refusal> {
        let (request, options) = (self.request, &*rule.options);
        let rewritten = options.rewrite.as_ref().filter(|_| rule.rewrites);
        let rewritten = rewritten
            .map(|to| path::rewrite(self.path, request.query(), rule.regex.as_deref(), to));
        let target = rewritten.as_deref().unwrap_or(request.target);
        if rule.role == Role::Functions {
            let (inner, mut scratch) = (request.with_target(target), path::Scratch::new());
            let path =
                path::decode(inner.path().as_bytes(), &mut scratch).ok_or(path::BAD_ESCAPE)?;
            return Routing { request: &inner, path, entrance: Some(route), ..*self }.admit(head);
        }
        let cookie =
            options.affinity.as_ref().and_then(|affinity| request.cookie(&affinity.cookie));
        let wanted = cookie.and_then(|tag| u64::from_str_radix(str::from_utf8(tag).ok()?, 16).ok());
        let backend = route.split.as_ref().map_or(0, |split| {
            let upstream = |at: usize| match &route.backends[at].to {
                Destination::Service(upstream) => Some(upstream),
                Destination::Function(_) => None,
            };
            let kept = wanted
                .and_then(|tag| (0..2).find(|at| upstream(*at).is_some_and(|to| to.has(tag))));
            let has_canary = upstream(1).is_some_and(|canary| canary.endpoint_count() > 0);
            let chosen = || split.pinned(request).unwrap_or_else(|| split.next());
            kept.or_else(|| has_canary.then(chosen)).unwrap_or(0)
        });
        let terms = Terms {
            time_limits: TimeLimits::Streaming { idle: options.timeouts.read, most: None },
            http2: options.protocol.http2,
            extras: Extras::of(request, route, options.affinity.as_ref().map(|_| wanted)),
        };
        let call = self.call(route, backend, terms);
        if matches!(request.facts.body, Body::Length(length) if options.body_size.is_some_and(|most| length > most))
        {
            return Ok(Decision::Reply(call.fail(self.core, &Refusal::BodyTooLarge)));
        }
        let recipient = Recipient::Service { target, client: request.client(&self.core.config) };
        Head { request, route, recipient, call: &call, withheld: self.withheld(route) }.write(head);
        Ok(Decision::Forward(call))
    }

    fn to_function(&self, route: &Arc<Route>, head: &mut Vec<u8>) -> Decision {
        let request = self.request;
        // A cookie may name a function that has been deleted, and so may a weight.
        let exists = |at: &usize| matches!(&route.backends[*at].to, Destination::Function(to) if to.settings.load().is_some());
        let backend = route.split.as_ref().map_or(0, |split| split.choose(request, exists));
        let Destination::Function(target) = &route.backends[backend].to else {
            return Decision::Reply(Reply::not_found());
        };
        let (settings, forwarded) =
            (target.settings.load(), path::forwarded(request.path(), route.forwarding));
        let Some(settings) = settings
            .as_ref()
            .filter(|s| !(s.has_runtime && path::is_control_path(forwarded.as_bytes())))
        else {
            return Decision::Reply(Reply::not_found());
        };
        if request.fast && settings.http2 {
            return Decision::NeedsGeneral;
        }
        let (time_limits, http2) = (settings.time_limits, settings.http2);
        let terms = Terms { time_limits, http2, extras: Extras::of(request, route, None) };
        let call = self.call(route, backend, terms);
        let told = request.facts.forwarded_for != 0 && request.header("x-real-ip").is_some();
        let client = told.then(|| request.client(&self.core.config));
        let recipient = Recipient::Function { settings, path: self.path, forwarded, client };
        Head { request, route, recipient, call: &call, withheld: self.withheld(route) }.write(head);
        if self.is_async(route) {
            let (function, target) = (&target.name, [forwarded, request.query()].concat());
            return Decision::Errand(Errand::store(request, call, function, target, head));
        }
        Decision::Forward(call)
    }

    fn call(&self, route: &Arc<Route>, backend: usize, terms: Terms) -> Call {
        let mut call = Call::new(self.core, self.request, route.clone(), backend, terms, self.now);
        call.hsts = self.hsts();
        call
    }

    /// No function may see the platform's token.
    fn withheld(&self, route: &Route) -> u128 {
        let request = self.request;
        if request.peer.door == Door::Internal && self.core.verifier.is_bearer(request) {
            return request.headers_where(|name| name.eq_ignore_ascii_case("authorization"));
        }
        let guards = route.guard.iter().chain(self.outer_guard());
        guards.fold(0, |bits, guard| bits | guard.withheld(request))
    }
}
