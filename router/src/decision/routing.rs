//! From a well-formed request to its route, past that route's rules, and on to a back end.

use std::sync::Arc;
use std::time::Instant;

use fissile_model::Method;
use fissile_model::call::NAMESPACE_HEADER;
use fissile_model::ingress::{Protocol, Redirect};

use super::call::{Extras, Terms};
use super::forward::{Editor, Target};
use super::response::HSTS;
use super::{Call, Clearance, Core, Decision, ForTriggers, Forward, Question, rebase};
use crate::admission::TimeLimits;
use crate::filter::Rejection;
use crate::message::{Body, Port, Refusal, Reply, Request, path};
use crate::table::{
    ACME, Action, Among, Backend, Found, Invocation, PathFilter, Query, Route, Service, Stage,
    Table,
};

/// One request on its way through the table.
#[derive(Clone, Copy)]
pub(super) struct Routing<'a> {
    core: &'a Core,
    table: &'a Table,
    request: &'a Request<'a>,
    body: Option<&'a [u8]>,
    /// Decoded.
    path: &'a [u8],
    now: Instant,
    /// Set if it has come through a route that leads to the functions.
    entrance: Option<&'a Route>,
}

impl<'a> Routing<'a> {
    pub fn new(
        core: &'a Core,
        Question { table, request, body, now }: Question<'a>,
        path: &'a [u8],
    ) -> Self {
        Self { core, table, request, body, path, now, entrance: None }
    }

    fn query(&self) -> Query<'a> {
        let request = self.request;
        Query {
            host: request.host(),
            path: self.path,
            query: request.query,
            headers: request.headers,
            method: request.method,
            preflight: request.preflight(),
        }
    }

    pub fn internal(&self, clearance: &mut Clearance) -> Result<Decision, Refusal> {
        self.follow(self.find_internal().ok_or_else(Default::default), clearance)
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
        matches!(route.filters.path, PathFilter::WithoutSegments(cut) if cut == words)
            .then_some(route)
    }

    pub fn public(&self, clearance: &mut Clearance) -> Result<Decision, Refusal> {
        let mut decision = self.admit(clearance)?;
        if let Decision::Reply(reply) = &mut decision
            && !reply.is_counted
        {
            self.hsts().inspect(|value| reply.headers.push(HSTS, value));
        }
        Ok(decision)
    }

    fn hsts(&self) -> Option<&'static str> {
        let value = self.core.config.ingress.as_ref()?.hsts;
        value.filter(|_| {
            self.request.peer.port == Port::Tls
                && self.table.certificates.cover(self.request.host())
        })
    }

    /// The router's own paths go before every route but one at the edge for the request's host.
    fn admit(&self, clearance: &mut Clearance) -> Result<Decision, Refusal> {
        let Self { core, request, path, .. } = *self;
        let found = self.find();
        let is_claimed =
            found.is_ok_and(|route| route.is_at_edge() && !route.matches.host.is_empty());
        let by_name = !is_claimed
            && core.config.public_function_paths
            && path.starts_with(b"/fission-function/");
        if !is_claimed && let Some(reply) = core.probe(request, path) {
            return Ok(Decision::Reply(reply));
        }
        if let Some(login) = &core.login {
            let needs_token = by_name || found.map_or(true, |route| route.filters.needs_login);
            let stop = (!is_claimed).then(|| login.answer(request, path, self.body)).flatten();
            if let Some(stop) = stop.or_else(|| needs_token.then(|| login.check(request))?) {
                return Ok(stop.into());
            }
        }
        if by_name { self.internal(clearance) } else { self.follow(found, clearance) }
    }

    /// A Service resolves `..` and `//` itself, so a route at the edge is chosen by the path that results.
    /// Otherwise `/open/../admin` would get past the rules of `/admin`.
    pub fn find(&self) -> Found<'a> {
        let (table, query) = (self.table, self.query());
        if table.edge_routes == 0 {
            return table.find(query);
        }
        if let Some(Route { action: Action::Enter { only, .. }, .. }) = self.entrance {
            return table.find_among(
                query,
                if only.is_some() { Among::Guests } else { Among::AllFunctions },
            );
        }
        if !self.path.starts_with(b"/") {
            return table.find_among(query, Among::Functions);
        }
        let (mut scratch, mut found) = (path::Scratch::new(), table.find(query));
        let normal = path::normalize(self.path, &mut scratch).map(|path| Query { path, ..query });
        if let Some(normal) = normal
            && !found.is_ok_and(|route| !route.is_at_edge())
        {
            found = (table.find_among(normal, Among::Edge))
                .or_else(|_| table.find_among(query, Among::Functions))
                .or_else(|methods| table.find_fallback(query.host).ok_or(methods));
        }
        let is_proxied =
            |route: &Arc<Route>| route.is_at_edge() && matches!(route.action, Action::Forward);
        if table.entrances == 0 || found.is_ok_and(is_proxied) {
            return found;
        }
        // An entrance to the functions applies to them, however specific their own routes are.
        // A function may read its path either way, so both ways must lead through the same one.
        let entrance =
            |query| table.find_among(query, Among::Edge).ok().filter(|route| route.is_entrance());
        match (entrance(query), normal.map(entrance)) {
            (one, Some(other)) if one.map(Arc::as_ptr) != other.map(Arc::as_ptr) => {
                Err(Default::default())
            }
            (Some(route), _) => Ok(route),
            (None, _) => found,
        }
    }

    fn follow(&self, found: Found<'_>, clearance: &mut Clearance) -> Result<Decision, Refusal> {
        let (core, request) = (self.core, self.request);
        let route = match found {
            Ok(route) => route,
            Err(_) if !core.is_ready() && core.started.elapsed() < super::STARTING => {
                return Ok(Decision::NeedsRoutes);
            }
            Err(_) if !core.is_ready() => return Err(Refusal::NotReady),
            Err(methods)
                if methods.is_empty()
                    && let Some(reply) = self.lead_back() =>
            {
                return Ok(Decision::Reply(reply));
            }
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
        if let Some(reply) = self.turn_away(route) {
            return Ok(Decision::Reply(reply));
        }
        self.check_invocation(route)?;
        if let Some(decision) = self.guard(route, clearance) {
            return Ok(decision);
        }
        match route.backends.first().map(Backend::service) {
            None => self.enter(route, clearance),
            Some(Some(service)) => Ok(self.call_service(route, service, clearance)),
            Some(None) => Ok(self.call_function(route, clearance)),
        }
    }

    /// For a request without a route that a page of a rebased app has made.
    fn lead_back(&self) -> Option<Box<Reply>> {
        let mut scratch = path::Scratch::new();
        let page = path::decode(rebase::referring_path(self.request)?, &mut scratch)?;
        let query = Query { path: page, method: Method::Get, preflight: None, ..self.query() };
        let target = rebase::stray(self.request, &self.table.find(query).ok()?.filters.base)?;
        (self.request.peer.port != Port::Internal).then(|| {
            Reply::new(307).header("Location", &target).header("Cache-Control", "no-store")
        })
    }

    /// A public client may ask for an async call only where that is allowed.
    fn check_invocation(&self, route: &Route) -> Result<(), Refusal> {
        let is_asked = self.request.facts.is_async
            && route.matches.stage != Stage::Edge
            && self.request.peer.port != Port::Internal;
        Err(Refusal::NotImplemented(
            match (route.filters.invocation, self.core.config.async_header) {
                _ if !is_asked => return Ok(()),
                (Invocation::Async, _) | (Invocation::Either, None) | (_, Some(true)) => {
                    return Ok(());
                }
                (_, Some(false)) => {
                    "only an async route takes async calls here (--no-async-header)"
                }
                (_, None) => {
                    "the route takes no async calls: allow them with `route update --async-header`"
                }
            },
        ))
    }

    /// Source ranges and rates, a preflight's answer, and authentication. `None` lets it pass.
    fn guard(&self, route: &Route, clearance: &mut Clearance) -> Option<Decision> {
        let (request, position) = (self.request, usize::from(self.entrance.is_some()));
        let deny = |rejection| Some(Decision::Reply(self.deny(route, rejection)));
        let guard = route.filters.guard.as_ref();
        let id = guard.map_or(0, |guard| guard.id);
        match clearance.passed[position].replace(id) {
            None => {}
            Some(passed) if passed == id => {
                let is_last = position == 1 || clearance.passed[1].is_none();
                return clearance.rejection.take_if(|_| is_last).and_then(deny);
            }
            Some(_) => {
                *clearance = Clearance::default();
                return Some(Decision::Outdated);
            }
        }
        let client = guard.and_then(|_| request.client(&self.core.config));
        if let Some(Err(refusal)) = guard.map(|guard| guard.screen(client, self.now)) {
            return deny(Rejection::Refusal(refusal));
        }
        // A browser sends no credentials with a preflight.
        if let Some(reply) = route.filters.cors.preflight(request) {
            return Some(Decision::Reply(reply));
        }
        guard?
            .authenticate(request, client)
            .map_or_else(deny, |check| check.map(Decision::NeedsCheck))
    }

    fn is_async(&self, route: &Route) -> bool {
        route.filters.invocation == Invocation::Async || self.request.facts.is_async
    }

    fn is_for_unknown_host(&self) -> bool {
        let name = self.request.host_name();
        let is_address = name.starts_with('[') || name.parse::<std::net::Ipv4Addr>().is_ok();
        self.core.config.ingress.is_some() && !is_address && !["", "localhost"].contains(&&*name)
    }

    fn turn_away(&self, route: &Route) -> Option<Box<Reply>> {
        let (request, can_be_secure) = (self.request, self.core.config.has_tls);
        let redirects = match route.filters.https {
            _ if matches!(
                route.action,
                Action::NotFound | Action::Enter { is_open: false, .. }
            ) =>
            {
                return Some(Reply::not_found());
            }
            Redirect::Never => false,
            Redirect::Always => true,
            Redirect::WithTls => {
                can_be_secure
                    && request.peer.port == Port::Plain
                    && self.table.certificates.cover(request.host())
            }
        };
        // A certificate must be had before it can be served.
        let is_challenge = || request.normal_target().starts_with(ACME);
        (redirects && request.scheme() == "http" && !is_challenge()).then(|| {
            Reply::new(308)
                .header("Location", &format!("https://{}{}", request.host_name(), request.target()))
        })
    }

    /// With the route's CORS headers, or a browser's script could not read it.
    fn deny(&self, route: &Route, rejection: Rejection) -> Box<Reply> {
        let mut reply = match rejection {
            Rejection::Reply(reply) => reply,
            Rejection::Refusal(refusal) => self.core.refuse_request(&refusal, self.request),
        };
        let (cors, asked) = (&route.filters.cors, self.request.facts.origin.unwrap_or_default());
        cors.write(cors.origin(self.request), asked, false, &mut reply.headers);
        reply
    }

    /// The target that a route's path filter leaves. What it keeps is spelled as the client spelled it.
    fn target(&self, route: &Route) -> Target {
        let Request { path, query, .. } = self.request;
        match &route.filters.path {
            PathFilter::Whole => Target::From(0),
            PathFilter::Root => Target::From(path.len()),
            PathFilter::WithoutSegments(count) => Target::From(
                memchr::memchr_iter(b'/', path.as_bytes()).nth(*count).unwrap_or(path.len()),
            ),
            PathFilter::Rewrite(template) => {
                let regex = route.regex().map(|(regex, _)| regex);
                Target::Replaced(path::rewrite(self.path, query, regex, template))
            }
        }
    }

    fn enter(&self, route: &Route, clearance: &mut Clearance) -> Result<Decision, Refusal> {
        let inside = Routing { entrance: Some(route), ..*self };
        let Target::Replaced(target) = self.target(route) else { return inside.admit(clearance) };
        let (request, mut scratch) = (&self.request.with_target(&target), path::Scratch::new());
        let path = path::decode(request.path.as_bytes(), &mut scratch).ok_or(path::BAD_ESCAPE)?;
        let mut decision = Routing { request, path, ..inside }.admit(clearance)?;
        if let Decision::Forward(_, forward) = &mut decision {
            forward.target = Target::Replaced(forward.target.of(request).concat());
        }
        Ok(decision)
    }

    /// `main` is the first back end, whose terms hold for a canary too.
    fn call_service(&self, route: &Arc<Route>, main: &Service, clearance: &Clearance) -> Decision {
        let (core, request) = (self.core, self.request);
        let cookie = main.affinity.as_ref().and_then(|affinity| request.cookie(&affinity.cookie));
        let wanted = cookie.and_then(|tag| u64::from_str_radix(str::from_utf8(tag).ok()?, 16).ok());
        let backend = route.split.as_ref().map_or(0, |split| {
            let upstream =
                |at: usize| route.backends[at].service().map(|service| &service.upstream);
            let kept = wanted
                .and_then(|tag| (0..2).find(|at| upstream(*at).is_some_and(|to| to.has(tag))));
            let has_canary = upstream(1).is_some_and(|canary| canary.endpoint_count() > 0);
            let chosen = || split.pinned(request).unwrap_or_else(|| split.next());
            kept.or_else(|| has_canary.then(chosen)).unwrap_or(0)
        });
        let affinity = main.affinity.as_ref().map(|_| wanted);
        let terms = Terms {
            time_limits: TimeLimits::Streaming { idle: main.timeouts.read, most: None },
            protocol: main.protocol,
            hsts: self.hsts(),
            extras: Extras::of(request, route, &clearance.response_headers, affinity),
            host: None,
        };
        let mut call = Call::new(core, request, route.clone(), backend, terms, self.now);
        if matches!(request.facts.body, Body::Length(length) if main.body_size.is_some_and(|most| length > most))
        {
            return Decision::Reply(call.fail(core, &Refusal::BodyTooLarge));
        }
        let editor = Editor::new(request, &call, self.withheld(route), &clearance.request_headers);
        let edits = editor.for_service(request.client(&core.config));
        Decision::Forward(call, Forward { target: self.target(route), edits })
    }

    fn call_function(&self, route: &Arc<Route>, clearance: &Clearance) -> Decision {
        let (core, request) = (self.core, self.request);
        // A cookie may name a function that has been deleted, and so may a weight.
        let exists = |at: &usize| route.backends[*at].is_existing_function();
        let backend = route.split.as_ref().map_or(0, |split| split.choose(request, exists));
        let Some(function) = route.backends[backend].function() else {
            return Decision::Reply(Reply::not_found());
        };
        let (settings, target) = (function.settings.load(), self.target(route));
        let is_control_path = || path::is_control_path(target.of(request)[0].as_bytes());
        let Some(settings) = settings.as_ref().filter(|it| !(it.has_runtime && is_control_path()))
        else {
            return Decision::Reply(Reply::not_found());
        };
        let terms = Terms {
            time_limits: settings.time_limits,
            protocol: Protocol { tls: false, http2: settings.http2 },
            hsts: self.hsts(),
            extras: Extras::of(request, route, &clearance.response_headers, None),
            host: rebase::applies(request, &route.filters.base).then(|| request.host().into()),
        };
        let call = Call::new(core, request, route.clone(), backend, terms, self.now);
        let is_told = request.facts.forwarded_for != 0 && request.header("x-real-ip").is_some();
        let client = is_told.then(|| request.client(&core.config));
        let mut editor =
            Editor::new(request, &call, self.withheld(route), &clearance.request_headers);
        if let (PathFilter::WithoutSegments(1..), Target::From(cut)) =
            (&route.filters.path, &target)
            && request.peer.port != Port::Internal
        {
            editor.add_prefix(&request.path[..*cut]);
        }
        let forward =
            Forward { target, edits: editor.for_function(route, settings, self.path, client) };
        if !self.is_async(route) {
            return Decision::Forward(call, forward);
        }
        let vouched = &clearance.request_headers;
        Decision::ForTriggers(ForTriggers::store(request, call, &function.name, &forward, vouched))
    }

    /// No function may see the platform's token.
    fn withheld(&self, route: &Route) -> u128 {
        let request = self.request;
        if request.peer.port == Port::Internal && self.core.verifier.is_bearer(request) {
            return request.headers_where(|name| name.eq_ignore_ascii_case("authorization"));
        }
        let guards =
            [route].into_iter().chain(self.entrance).filter_map(|it| it.filters.guard.as_ref());
        guards.fold(0, |bits, guard| bits | guard.withheld(request))
    }
}
