//! The route table: immutable, with a trie of path segments for each host.

mod catalog;
mod route;
mod trie;

use std::sync::Arc;

pub use catalog::Catalog;
use fissile_model::{Method, Methods};
use foldhash::HashMap;
pub use route::Route;
pub(crate) use route::{Backend, Forwarding};
use smallvec::SmallVec;
use trie::{Node, Search};

#[derive(Default)]
pub struct Table {
    hosts: HashMap<Box<[u8]>, Node>,
    any_host: Node,
    /// `/fission-function/...`, for the internal listener.
    internal: Node,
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

/// On a miss: the methods that the path would have matched with.
pub type Found<'a> = Result<&'a Arc<Route>, Methods>;

impl Table {
    fn insert(&mut self, route: &Arc<Route>) {
        let root = match &route.host {
            Some(host) => self.hosts.entry(host.as_bytes().into()).or_default(),
            None => &mut self.any_host,
        };
        root.insert(route);
    }

    pub fn find(&self, query: Query<'_>) -> Found<'_> {
        let mut search = Search::new(query);
        let of_host =
            if self.hosts.is_empty() { None } else { self.hosts.get(&*bare_host(query.host)) };
        let found =
            of_host.and_then(|root| search.run(root)).or_else(|| search.run(&self.any_host));
        found.ok_or(search.other_methods)
    }

    pub(crate) fn find_internal(&self, query: Query<'_>) -> Option<&Arc<Route>> {
        Search::new(query).run(&self.internal)
    }
}

/// In lower case, without the port or a final dot.
fn bare_host(host: &[u8]) -> SmallVec<[u8; 256]> {
    let name = &host[..memchr::memchr(b':', host).unwrap_or(host.len())];
    name.strip_suffix(b".").unwrap_or(name).iter().map(u8::to_ascii_lowercase).collect()
}
