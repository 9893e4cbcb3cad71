//! A route: what it matches, the filters that a request then passes, and where that goes. It does not
//! say what kind of object it was compiled from.

use std::sync::Arc;

use fissile_model::ingress::{Affinity, Protocol, Redirect, Timeouts};
use fissile_model::path::{Expression, Reach, Segment};
use fissile_model::{Methods, ObjectName};
use regex_automata::Input;
use regex_automata::meta::Regex;
use regex_automata::util::primitives::NonMaxUsize;
use smallvec::{SmallVec, smallvec};

use super::{Condition, Split};
use crate::admission::{Counter, Target, Upstream};
use crate::filter::{Cors, Guard};
use crate::metrics::{Series, Traffic};

#[derive(Clone)]
pub struct Route {
    pub(crate) matches: Matches,
    pub(crate) filters: Filters,
    pub(crate) action: Action,
    pub(crate) backends: SmallVec<[Backend; 1]>,
    /// Set if it has several back ends.
    pub(crate) split: Option<Arc<Split>>,
    /// Where its requests are counted by their path, if they are.
    pub(crate) traffic: Option<Arc<Traffic>>,
    /// Its path as it is written, for logs and traces.
    pub(crate) pattern: Option<Box<str>>,
    pub owner: ObjectName,
}

#[derive(Clone)]
pub(crate) struct Matches {
    pub stage: Stage,
    /// Empty for any. A wildcard starts with `*`.
    pub host: Box<str>,
    pub path: PathMatch,
    pub methods: Methods,
    /// On headers and the query. All must hold.
    pub conditions: Box<[Condition]>,
    /// Of two routes that are equally specific, the one with the lower value wins.
    pub seniority: Arc<str>,
}

/// Routes are in two layers, and one at the edge may lead on to the other.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Stage {
    /// It is matched by the path with dots and slashes resolved. If it names a host, wider routes do
    /// not answer there, and the router's own paths are the route's.
    Edge,
    /// It is matched by the path as it came, and its back ends are functions.
    Functions,
    /// The same, on the internal listener.
    Internal,
}

#[derive(Clone)]
pub(crate) enum PathMatch {
    Segments(Box<[Segment]>, Reach),
    /// With the length of its source, by which it competes with prefixes.
    Regex(Arc<Regex>, usize),
    /// Whatever no other route of the host takes. One that is preferred goes before an older one.
    Rest {
        is_preferred: bool,
    },
}

#[derive(Clone)]
pub(crate) struct Filters {
    pub https: Redirect,
    /// The install's JWT applies to it, if there is one.
    pub needs_login: bool,
    pub guard: Option<Arc<Guard>>,
    pub cors: Cors,
    pub path: PathFilter,
    /// The prefix under which its function's redirects and links are kept. It is empty for none.
    pub base: Box<str>,
    /// The header for each of the path's variables.
    pub parameters: Box<[String]>,
    pub invocation: Invocation,
}

/// Which path the back end sees.
#[derive(Clone)]
pub(crate) enum PathFilter {
    Root,
    Whole,
    WithoutSegments(usize),
    /// With `$1` to `$9` for the groups of the route's expression.
    Rewrite(Arc<str>),
}

/// Whether a request is stored, and delivered later.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Invocation {
    Direct,
    /// If its client asks for that.
    Either,
    Async,
}

#[derive(Clone)]
pub(crate) enum Action {
    Forward,
    NotFound,
    /// The request goes on to the functions' routes, unless this is closed. On a named host those
    /// without a host take part too: all, or only the one that is given.
    Enter {
        only: Option<Box<ObjectName>>,
        is_open: bool,
    },
}

#[derive(Clone)]
pub(crate) struct Backend {
    pub to: Destination,
    pub series: Arc<Series>,
    /// Set for the functions of a weighted route, which a canary may be judging.
    pub tally: Option<Arc<Counter>>,
    /// The alias or the function that the route names, if this version stands in for that.
    pub named: Option<Arc<ObjectName>>,
}

#[derive(Clone)]
pub(crate) enum Destination {
    Function(Arc<Target>),
    Service(Arc<Service>),
}

/// A Service's port, and how a route uses it.
#[derive(Clone)]
pub(crate) struct Service {
    pub name: ObjectName,
    pub upstream: Arc<Upstream>,
    pub protocol: Protocol,
    pub timeouts: Timeouts,
    pub body_size: Option<u64>,
    /// Its cookie's path is set.
    pub affinity: Option<Box<Affinity>>,
}

impl Filters {
    pub fn with_path(path: PathFilter) -> Self {
        Self {
            https: Redirect::Never,
            needs_login: false,
            guard: None,
            cors: Cors::Off,
            path,
            base: Box::default(),
            parameters: Box::default(),
            invocation: Invocation::Direct,
        }
    }
}

impl Backend {
    pub fn function(&self) -> Option<&Arc<Target>> {
        if let Destination::Function(target) = &self.to { Some(target) } else { None }
    }

    /// The callee that the route names.
    pub fn name(&self) -> Option<&ObjectName> {
        self.named.as_deref().or(self.function().map(|target| &target.name))
    }

    pub fn service(&self) -> Option<&Service> {
        if let Destination::Service(service) = &self.to { Some(service) } else { None }
    }

    pub fn is_existing_function(&self) -> bool {
        self.function().is_some_and(|target| target.settings.load().is_some())
    }
}

impl Route {
    pub(crate) fn is_at_edge(&self) -> bool {
        self.matches.stage == Stage::Edge
    }

    pub(crate) fn is_entrance(&self) -> bool {
        matches!(self.action, Action::Enter { .. })
    }

    pub(crate) fn regex(&self) -> Option<(&Regex, usize)> {
        if let PathMatch::Regex(regex, length) = &self.matches.path {
            Some((regex, *length))
        } else {
            None
        }
    }

    pub(super) fn segments(&self) -> &[Segment] {
        if let PathMatch::Segments(segments, _) = &self.matches.path { segments } else { &[] }
    }

    pub(crate) fn reach(&self) -> Reach {
        if let PathMatch::Segments(_, reach) = self.matches.path { reach } else { Reach::Below }
    }

    /// Calls `found` with each variable's value in a path that this route has matched.
    pub(crate) fn capture(&self, mut path: &[u8], mut found: impl FnMut(&[u8])) {
        for segment in self.segments() {
            let Some((text, rest)) = next_segment(path) else { return };
            match segment {
                Segment::Literal(_) => {}
                Segment::Variable => found(text),
                Segment::Matching(expression) => groups(expression, text, &mut found),
                Segment::Rest(expression) => groups(expression, &path[1..], &mut found),
            }
            path = rest;
        }
    }
}

/// Splits `/a/b` into `a` and `/b`.
pub(super) fn next_segment(path: &[u8]) -> Option<(&[u8], &[u8])> {
    let after_slash = path.get(1..)?;
    Some(
        after_slash.split_at(
            after_slash.iter().position(|&byte| byte == b'/').unwrap_or(after_slash.len()),
        ),
    )
}

fn groups(expression: &Expression, text: &[u8], found: &mut impl FnMut(&[u8])) {
    let mut slots: SmallVec<[Option<NonMaxUsize>; 32]> =
        smallvec![None; expression.regex.group_info().slot_len()];
    expression.regex.search_slots(&Input::new(text), &mut slots);
    for group in &expression.groups {
        let span = slots[2 * group].zip(slots[2 * group + 1]);
        found(span.map_or(&[], |(start, end)| &text[start.get()..end.get()]));
    }
}
