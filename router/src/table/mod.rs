//! The route table: immutable, with a trie of path segments for each host.
//!
//! A route for the request's own host goes before one for a wildcard, and that before one for any
//! host. Only if none of them has the path does a default back end get the request. But a host that
//! an Ingress names keeps its requests: nothing wider gets them.

mod catalog;
mod certificates;
mod ingresses;
mod route;
mod services;
mod split;
#[cfg(test)]
mod tests;
mod trie;

use std::sync::Arc;

pub use catalog::Catalog;
use certificates::Certificates;
pub(crate) use certificates::is_valid_for;
use fissile_model::{Method, Methods, ObjectName};
use foldhash::HashMap;
pub(crate) use ingresses::{ACME, IngressRule, Role};
pub use route::Route;
pub(crate) use route::{Backend, Destination, Forwarding};
use smallvec::SmallVec;
use trie::{Node, Search};

#[derive(Clone, Default)]
pub struct Table {
    /// A wildcard is here without its `*`.
    hosts: HashMap<Box<[u8]>, Host>,
    any_host: Host,
    /// `/fission-function/...`, for the internal listener.
    internal: Node,
    pub(crate) certificates: Certificates,
    has_wildcards: bool,
    pub(crate) has_ingresses: bool,
    /// Some Ingress leads to the router itself.
    pub(crate) has_entrances: bool,
}

#[derive(Clone, Default)]
struct Host {
    root: Node,
    /// The Ingress paths that are regular expressions, the longest first.
    expressions: Vec<Arc<Route>>,
    fallback: Option<Arc<Route>>,
    /// By an Ingress.
    is_named: bool,
    /// The triggers that have an Ingress of their own for it.
    guests: Vec<ObjectName>,
}

/// What a request is matched by. The path is decoded.
#[derive(Clone, Copy)]
pub struct Query<'a> {
    pub host: &'a [u8],
    pub path: &'a [u8],
    pub method: Method,
    /// For a CORS preflight, the method that it asks about.
    pub preflight: Option<Method>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Among {
    All,
    Functions,
    /// Those, and behind a trigger's own Ingress the host's guests.
    Guests,
    /// Those, and behind an Ingress that was made by hand all that have no host.
    AllFunctions,
    /// Without their default back ends.
    Ingresses,
}

/// On a miss: the methods that the path would have matched with.
pub type Found<'a> = Result<&'a Arc<Route>, Methods>;

impl Table {
    fn host_of(&mut self, route: &Route) -> &mut Host {
        self.has_ingresses |= route.ingress.is_some();
        self.has_entrances |= route.is_entrance();
        let Some(host) = &route.host else { return &mut self.any_host };
        self.has_wildcards |= host.starts_with('*');
        let host = self.hosts.entry(host.trim_start_matches('*').as_bytes().into()).or_default();
        host.is_named |= route.ingress.is_some();
        host.guests
            .extend(route.ingress.iter().filter_map(|rule| rule.trigger.as_deref()).cloned());
        host
    }

    /// Call it for the oldest first, unless the route is [movable](trie::is_movable).
    fn insert(&mut self, route: &Arc<Route>) {
        let host = self.host_of(route);
        let Some((_, length)) = expression(route) else { return host.root.insert(route) };
        let is_no_shorter =
            |other: &Arc<Route>| expression(other).is_some_and(|(_, own)| own >= length);
        host.expressions.insert(host.expressions.partition_point(is_no_shorter), route.clone());
    }

    /// Takes out a [movable](trie::is_movable) route.
    fn remove(&mut self, route: &Arc<Route>) {
        let host = self.host_of(route);
        host.root.remove(route, &route.segments);
        let is_bare =
            host.root.is_empty() && host.expressions.is_empty() && host.fallback.is_none();
        if is_bare && let Some(name) = &route.host {
            self.hosts.remove(name.trim_start_matches('*').as_bytes());
        }
    }

    fn insert_fallback(&mut self, route: &Arc<Route>) {
        self.host_of(route).fallback.get_or_insert_with(|| route.clone());
    }

    pub fn find(&self, query: Query<'_>) -> Found<'_> {
        self.find_among(query, Among::All)
    }

    pub(crate) fn find_among(&self, query: Query<'_>, among: Among) -> Found<'_> {
        let (mut search, hosts) = (Search::new(query, among), self.hosts_for(query.host));
        for host in hosts.into_iter().flatten() {
            let found = search.run(&host.root);
            if let Some(route) = host.unless_outdone(found, &search, query.path, among) {
                return Ok(route);
            }
            if host.is_named && among != Among::AllFunctions {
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
            .find(|host| host.is_named || host.fallback.is_some())?
            .fallback
            .as_ref()
    }

    fn hosts_for(&self, host: &[u8]) -> [Option<&Host>; 3] {
        if self.hosts.is_empty() {
            return [None, None, Some(&self.any_host)];
        }
        let name = bare_host(host);
        let wildcard = self.has_wildcards.then(|| self.hosts.get(wildcard_of(&name)?)).flatten();
        [self.hosts.get(&*name).filter(|_| !name.starts_with(b".")), wildcard, Some(&self.any_host)]
    }

    pub(crate) fn find_internal(&self, query: Query<'_>) -> Option<&Arc<Route>> {
        Search::new(query, Among::All).run(&self.internal)
    }
}

impl Host {
    /// An expression loses to a whole path, and to a prefix that is as long as it is written.
    fn unless_outdone<'t>(
        &'t self,
        found: Option<&'t Arc<Route>>,
        search: &Search<'_, 't>,
        path: &[u8],
        among: Among,
    ) -> Option<&'t Arc<Route>> {
        if self.expressions.is_empty() || !matches!(among, Among::All | Among::Ingresses) {
            return found;
        }
        let beaten = found.map_or(0, |route| search.prefix_length(route).unwrap_or(usize::MAX));
        let all = self.expressions.iter().filter_map(|route| Some((route, expression(route)?)));
        let mut longer = all.take_while(|(_, (_, length))| *length > beaten);
        longer.find(|(_, (regex, _))| regex.is_match(path)).map(|(route, _)| route).or(found)
    }
}

fn expression(route: &Route) -> Option<(&regex_automata::meta::Regex, usize)> {
    let rule = route.ingress.as_ref()?;
    Some((rule.regex.as_deref()?, rule.path.len()))
}

/// In lower case, without the port or a final dot.
pub(crate) fn bare_host(host: &[u8]) -> SmallVec<[u8; 256]> {
    let end = match host.first() {
        Some(b'[') => memchr::memchr(b']', host).map(|bracket| bracket + 1),
        _ => memchr::memchr(b':', host),
    };
    let name = &host[..end.unwrap_or(host.len())];
    name.strip_suffix(b".").unwrap_or(name).iter().map(u8::to_ascii_lowercase).collect()
}

/// The name without its first label, which is all that a wildcard stands for.
fn wildcard_of(name: &[u8]) -> Option<&[u8]> {
    memchr::memchr(b'.', name).filter(|dot| *dot > 0).map(|dot| &name[dot..])
}
