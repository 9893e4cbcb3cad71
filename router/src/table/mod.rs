//! The route table: immutable, with a trie of path segments for each host.
//!
//! A route for the request's own host goes before one for a wildcard, and that before one for any
//! host. Only if none of them has the path does a default back end get the request. But a host that
//! is named at the edge keeps its requests: nothing wider gets them.
//!
//! A copy shares all with the original, and a change copies only the nodes on its route's way.

mod certificates;
mod condition;
mod map;
mod route;
mod split;
mod trie;

use std::cmp::Reverse;
use std::sync::Arc;

use certificates::Certificates;
pub(crate) use certificates::Offer;
pub use condition::{Condition, Pattern};
use fissile_model::{Method, Methods, ObjectName};
use map::Map;
pub use route::Route;
pub(crate) use route::{
    Action, Backend, Destination, Filters, Invocation, Matches, PathFilter, PathMatch, Service,
    Stage,
};
pub(crate) use split::{Pins, Split};
use trie::{Node, Routes, Search};

use crate::message::Header;
use crate::message::path::bare_host;

/// Where cert-manager, and other ACME clients, put the answer to a challenge.
pub(crate) const ACME: &str = "/.well-known/acme-challenge/";

#[derive(Clone, Default)]
pub struct Table {
    hosts: Map<Box<[u8]>, Host>,
    any_host: Host,
    internal: Node,
    pub(crate) certificates: Certificates,
    /// How many routes have a wildcard, are at the edge, and lead from there to the functions.
    wildcards: usize,
    pub(crate) edge_routes: usize,
    pub(crate) entrances: usize,
}

#[derive(Clone, Default)]
struct Host {
    root: Node,
    /// The routes whose paths are regular expressions, the longest first.
    expressions: Arc<Routes>,
    /// Only the first is used.
    fallbacks: Arc<Routes>,
    /// How many routes at the edge name it.
    naming: usize,
    /// The owners whose routes without a host answer on it, behind an entrance.
    guests: Map<ObjectName, usize>,
}

/// What a request is matched by.
#[derive(Clone, Copy)]
pub struct Query<'a> {
    pub host: &'a [u8],
    /// Decoded.
    pub path: &'a [u8],
    pub query: &'a str,
    pub headers: &'a [Header<'a>],
    pub method: Method,
    /// For a CORS preflight, the method that it asks about.
    pub preflight: Option<Method>,
}

impl<'a> Query<'a> {
    pub fn get(host: &'a str, path: &'a str) -> Self {
        let (host, path) = (host.as_bytes(), path.as_bytes());
        Self { host, path, query: "", headers: &[], method: Method::Get, preflight: None }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Among {
    All,
    Functions,
    /// Those, and the host's guests.
    Guests,
    /// Those, and all that have no host.
    AllFunctions,
    /// Without their default back ends.
    Edge,
}

/// On a miss: the methods that the path would have matched with.
pub type Found<'a> = Result<&'a Arc<Route>, Methods>;

impl Table {
    /// Puts a route in, or takes out the very one that was put in.
    pub(crate) fn set(&mut self, route: &Arc<Route>, is_in: bool) {
        let name = &*route.matches.host;
        count(&mut self.wildcards, name.starts_with('*'), is_in);
        count(&mut self.edge_routes, route.is_at_edge(), is_in);
        count(&mut self.entrances, route.is_entrance(), is_in);
        if route.matches.stage == Stage::Internal {
            // A path has one function, so any route with that path stands for it.
            self.internal.edit(route.segments(), &mut |routes| {
                *routes = Routes::from_iter(is_in.then(|| route.clone()))
            });
        } else if name.is_empty() {
            self.any_host.set(route, is_in);
        } else {
            self.hosts.edit(host_key(name), |host| {
                host.set(route, is_in);
                !(host.root.is_empty() && host.expressions.is_empty() && host.fallbacks.is_empty())
            });
        }
    }

    pub fn find(&self, query: Query<'_>) -> Found<'_> {
        self.find_among(query, Among::All)
    }

    pub(crate) fn find_among(&self, query: Query<'_>, among: Among) -> Found<'_> {
        let (mut search, hosts) = (Search::new(query, among), self.hosts_for(query.host));
        for host in hosts.into_iter().flatten() {
            let found = search.run(&host.root);
            if let Some(route) = host.unless_outdone(found, &search, query, among) {
                return Ok(route);
            }
            if host.naming > 0 && among != Among::AllFunctions {
                search.only = Some(&host.guests);
                match (among == Among::Guests).then(|| search.run(&self.any_host.root)).flatten() {
                    Some(route) => return Ok(route),
                    None => break,
                }
            }
        }
        let fallback =
            self.fallback(hosts).filter(|_| among == Among::All && search.other_methods.is_empty());
        fallback.ok_or(search.other_methods)
    }

    pub(crate) fn find_fallback(&self, host: &[u8]) -> Option<&Arc<Route>> {
        self.fallback(self.hosts_for(host))
    }

    fn fallback<'t>(&self, hosts: [Option<&'t Host>; 3]) -> Option<&'t Arc<Route>> {
        hosts
            .into_iter()
            .flatten()
            .find(|host| host.naming > 0 || !host.fallbacks.is_empty())?
            .fallbacks
            .first()
    }

    fn hosts_for(&self, host: &[u8]) -> [Option<&Host>; 3] {
        if self.hosts.is_empty() {
            return [None, None, Some(&self.any_host)];
        }
        let name = bare_host(host);
        let wildcard = (self.wildcards > 0).then(|| self.hosts.get(wildcard_of(&name)?)).flatten();
        [self.hosts.get(&*name).filter(|_| !name.starts_with(b".")), wildcard, Some(&self.any_host)]
    }

    pub(crate) fn find_internal(&self, query: Query<'_>) -> Option<&Arc<Route>> {
        Search::new(query, Among::All).run(&self.internal)
    }
}

impl Host {
    fn set(&mut self, route: &Arc<Route>, is_in: bool) {
        let is_naming = route.is_at_edge() && !route.matches.host.is_empty();
        count(&mut self.naming, is_naming, is_in);
        if is_naming && let Action::Enter { only: Some(guest), .. } = &route.action {
            self.guests.edit(ObjectName::clone(guest), |entrances| {
                count(entrances, true, is_in);
                *entrances > 0
            });
        }
        let list = match &route.matches.path {
            PathMatch::Segments(segments, _) => {
                return self.root.edit(segments, &mut |routes| toggle(routes, route, is_in));
            }
            PathMatch::Regex(..) => Arc::make_mut(&mut self.expressions),
            PathMatch::Rest { .. } => Arc::make_mut(&mut self.fallbacks),
        };
        toggle(list, route, is_in);
        list.sort_by_key(|route| {
            let Matches { path, conditions, seniority, .. } = &route.matches;
            let is_preferred = matches!(path, PathMatch::Rest { is_preferred: true });
            let length = route.regex().map(|(_, length)| length);
            (Reverse((length, is_preferred, conditions.len())), seniority.clone())
        });
    }

    /// An expression loses to a whole path, and to a prefix that is as long as it is written.
    fn unless_outdone<'t>(
        &'t self,
        found: Option<&'t Arc<Route>>,
        search: &Search<'_, 't>,
        query: Query<'_>,
        among: Among,
    ) -> Option<&'t Arc<Route>> {
        if self.expressions.is_empty() || !matches!(among, Among::All | Among::Edge) {
            return found;
        }
        let beaten = found.map_or(0, |route| search.prefix_length(route).unwrap_or(usize::MAX));
        let all = self.expressions.iter().filter_map(|route| Some((route, route.regex()?)));
        let mut longer = all.take_while(|(_, (_, length))| *length > beaten);
        let fits = |Matches { methods, conditions, .. }: &Matches| {
            methods.contains(query.method)
                && conditions.iter().all(|it| it.holds(query.headers, query.query))
        };
        let matching =
            longer.find(|(route, (regex, _))| fits(&route.matches) && regex.is_match(query.path));
        matching.map(|(route, _)| route).or(found)
    }
}

fn toggle(routes: &mut Routes, route: &Arc<Route>, is_in: bool) {
    routes.retain(|other| !Arc::ptr_eq(other, route));
    routes.extend(is_in.then(|| route.clone()));
}

fn count(counter: &mut usize, applies: bool, adds: bool) {
    *counter = if adds { *counter + usize::from(applies) } else { *counter - usize::from(applies) };
}

/// A wildcard is kept without its `*`.
fn host_key(name: &str) -> Box<[u8]> {
    name.trim_start_matches('*').as_bytes().into()
}

/// The name without its first label, which is all that a wildcard stands for.
fn wildcard_of(name: &[u8]) -> Option<&[u8]> {
    memchr::memchr(b'.', name).filter(|dot| *dot > 0).map(|dot| &name[dot..])
}
