//! Finds the most specific route for a path.
//!
//! A whole-path route beats any prefix, and a longer prefix a shorter one. At each segment, fixed
//! text beats an expression, that beats a plain variable, and that an expression that spans
//! segments. What is still equal goes to the oldest trigger or Ingress.

use std::cmp::Reverse;
use std::sync::Arc;

use fissile_model::path::{Expression, Reach, Segment};
use fissile_model::{Method, Methods, ObjectName};
use foldhash::HashMap;
use smallvec::SmallVec;

use super::route::next_segment;
use super::{Among, Query, Route};
use crate::decision::Cors;

type Routes = SmallVec<[Arc<Route>; 1]>;

/// A copy shares what lies below it, until that is changed.
#[derive(Clone, Default)]
pub(super) struct Node {
    /// The routes whose segments end here: whole paths first, then by seniority.
    routes: Routes,
    children: Option<Arc<Children>>,
}

#[derive(Clone, Default)]
struct Children {
    literal: HashMap<SmallVec<[u8; 16]>, Node>,
    matching: Vec<(Expression, Node)>,
    variable: Option<Node>,
    rest: Vec<(Expression, Node)>,
}

impl Node {
    pub fn insert(&mut self, route: &Arc<Route>) {
        let mut node = self;
        for segment in &route.segments {
            let children = Arc::make_mut(node.children.get_or_insert_default());
            node = match segment {
                Segment::Literal(text) => {
                    children.literal.entry(text.as_bytes().into()).or_default()
                }
                Segment::Variable => children.variable.get_or_insert_default(),
                Segment::Matching(expression) => branch(&mut children.matching, expression),
                Segment::Rest(expression) => branch(&mut children.rest, expression),
            };
        }
        let place = node.routes.partition_point(|other| rank(other) < rank(route));
        node.routes.insert(place, route.clone());
    }

    /// Takes out a route that [`is_movable`], with the nodes that only it needed.
    pub fn remove(&mut self, route: &Arc<Route>, segments: &[Segment]) {
        let Some((segment, rest)) = segments.split_first() else {
            return self.routes.retain(|other| !Arc::ptr_eq(other, route));
        };
        let Some(children) = self.children.as_mut().map(Arc::make_mut) else { return };
        let is_emptied = |child: &mut Self| {
            child.remove(route, rest);
            child.is_empty()
        };
        if let Segment::Literal(text) = segment {
            if children.literal.get_mut(text.as_bytes()).is_some_and(is_emptied) {
                children.literal.remove(text.as_bytes());
            }
        } else {
            children.variable.take_if(is_emptied);
        }
        if children.is_empty() {
            self.children = None;
        }
    }

    pub fn is_empty(&self) -> bool {
        self.routes.is_empty() && self.children.is_none()
    }
}

impl Children {
    fn is_empty(&self) -> bool {
        self.literal.is_empty()
            && self.matching.is_empty()
            && self.variable.is_none()
            && self.rest.is_empty()
    }
}

/// Whether a trigger's route can come and go at any time. An expression's place depends on the
/// order in which all routes were inserted.
pub(super) fn is_movable(route: &Route) -> bool {
    route.segments.iter().all(|it| matches!(it, Segment::Literal(_) | Segment::Variable))
}

fn rank(route: &Route) -> (bool, bool, &str) {
    (route.reach != Reach::Exact, route.reach != Reach::Below, &route.seniority)
}

/// Routes are inserted oldest first, so among equally specific expressions the older comes first.
fn branch<'a>(branches: &'a mut Vec<(Expression, Node)>, expression: &Expression) -> &'a mut Node {
    let index = branches
        .iter()
        .position(|(known, _)| known.source == expression.source)
        .unwrap_or_else(|| {
            let place = branches.partition_point(|(known, _)| {
                Reverse(known.fixed_len) <= Reverse(expression.fixed_len)
            });
            branches.insert(place, (expression.clone(), Node::default()));
            place
        });
    &mut branches[index].1
}

pub(super) struct Search<'q, 't> {
    query: Query<'q>,
    among: Among,
    /// If set, only these triggers count.
    pub only: Option<&'t [ObjectName]>,
    /// The best prefix so far, and how much of the path it leaves over.
    prefix: Option<(usize, &'t Arc<Route>)>,
    pub other_methods: Methods,
}

impl<'q, 't> Search<'q, 't> {
    pub fn new(query: Query<'q>, among: Among) -> Self {
        Self { query, among, only: None, prefix: None, other_methods: Methods::default() }
    }

    pub fn run(&mut self, root: &'t Node) -> Option<&'t Arc<Route>> {
        self.descend(root, self.query.path).or_else(|| Some(self.prefix?.1))
    }

    /// How much of the path a route that was found has matched, if it did so as a prefix.
    pub fn prefix_length(&self, found: &Arc<Route>) -> Option<usize> {
        let (left, _) =
            self.prefix.filter(|(_, route)| Arc::ptr_eq(route, found)).unwrap_or((0, found));
        (found.reach != Reach::Exact).then(|| self.query.path.len() - left)
    }

    /// Returns the first whole-path match, and notes prefixes on the way.
    fn descend(&mut self, node: &'t Node, path: &[u8]) -> Option<&'t Arc<Route>> {
        let Some((text, rest)) = next_segment(path) else {
            return self.choose(&node.routes, |reach| reach != Reach::Below);
        };
        self.note_prefix(node, path.len());
        let children = node.children.as_deref()?;
        if let Some(found) = children.literal.get(text).and_then(|child| self.descend(child, rest))
        {
            return Some(found);
        }
        let matching =
            children.matching.iter().filter(|(expression, _)| expression.regex.is_match(text));
        let variable = children.variable.iter().filter(|_| !text.is_empty());
        if let Some(found) = matching
            .map(|(_, child)| child)
            .chain(variable)
            .find_map(|child| self.descend(child, rest))
        {
            return Some(found);
        }
        children
            .rest
            .iter()
            .filter(|(expression, _)| expression.regex.is_match(&path[1..]))
            .find_map(|(_, child)| {
                self.note_prefix(child, path.len() - 1);
                self.choose(&child.routes, |reach| reach == Reach::Exact)
            })
    }

    fn note_prefix(&mut self, node: &'t Node, left: usize) {
        if !node.routes.is_empty()
            && let Some(route) = self.choose(&node.routes, |reach| reach != Reach::Exact)
            && self.prefix.is_none_or(|(best, _)| left < best)
        {
            self.prefix = Some((left, route));
        }
    }

    /// A route that lists the method comes before one that serves it by implication.
    fn choose(
        &mut self,
        routes: &'t Routes,
        reaches: impl Fn(Reach) -> bool,
    ) -> Option<&'t Arc<Route>> {
        let (among, only) = (self.among, self.only);
        let is_wanted = |route: &Route| {
            let is_it =
                |it: &ObjectName| it.name == *route.name && it.namespace == *route.namespace;
            (among == Among::All || route.ingress.is_some() == (among == Among::Ingresses))
                && only.is_none_or(|triggers| triggers.iter().any(is_it))
        };
        let mut fitting = routes.iter().filter(|route| reaches(route.reach) && is_wanted(route));
        let first = |fits: &dyn Fn(&Route) -> bool| fitting.clone().find(|route| fits(route));
        let has_cors = |route: &Route| !matches!(route.cors, Cors::Untouched);
        let Query { method, preflight, .. } = self.query;
        let found = preflight
            .and_then(|asked| first(&|route| has_cors(route) && route.methods.contains(asked)))
            .or_else(|| first(&|route| route.methods.contains(method)))
            .or_else(|| match method {
                Method::Head => first(&|route| route.methods.contains(Method::Get)),
                Method::Options => first(&has_cors),
                _ => None,
            });
        if found.is_none() {
            self.other_methods =
                fitting.by_ref().fold(self.other_methods, |all, route| all.union(route.methods));
        }
        found
    }
}
