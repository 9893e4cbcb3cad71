//! Finds the most specific route for a path.
//!
//! A whole-path route beats any prefix, and a longer prefix a shorter one. At each segment, fixed
//! text beats an expression, that beats a plain variable, and that an expression that spans
//! segments. What is still equal goes to the route with more conditions, and then to the oldest.

use std::cmp::Reverse;
use std::sync::Arc;

use fissile_model::path::{Expression, Reach, Segment};
use fissile_model::{Method, Methods, ObjectName};
use smallvec::SmallVec;

use super::route::next_segment;
use super::{Among, Map, Query, Route};

pub(super) type Routes = SmallVec<[Arc<Route>; 1]>;

/// A copy shares what lies below it, until that is changed.
#[derive(Clone, Default)]
pub(super) struct Node {
    /// The routes whose segments end here: whole paths first, then by seniority.
    routes: Routes,
    children: Option<Arc<Children>>,
}

#[derive(Clone, Default)]
struct Children {
    literal: Map<SmallVec<[u8; 16]>, Node>,
    matching: Vec<(Expression, Node)>,
    variable: Option<Node>,
    rest: Vec<(Expression, Node)>,
}

impl Node {
    /// Changes the routes that end at `segments`, and keeps only the nodes that some route needs.
    pub fn edit(&mut self, segments: &[Segment], edit: &mut dyn FnMut(&mut Routes)) {
        let Some((segment, rest)) = segments.split_first() else {
            edit(&mut self.routes);
            return self.routes.sort_by(|one, other| rank(one).cmp(&rank(other)));
        };
        let children = Arc::make_mut(self.children.get_or_insert_default());
        let mut edit = |child: &mut Self| {
            child.edit(rest, edit);
            !child.is_empty()
        };
        match segment {
            Segment::Literal(text) => children.literal.edit(text.as_bytes().into(), edit),
            Segment::Variable => {
                if !edit(children.variable.get_or_insert_default()) {
                    children.variable = None;
                }
            }
            Segment::Matching(expression) => edit_branch(&mut children.matching, expression, edit),
            Segment::Rest(expression) => edit_branch(&mut children.rest, expression, edit),
        }
        if children.is_empty() {
            self.children = None;
        }
    }

    pub fn is_empty(&self) -> bool {
        self.routes.is_empty() && self.children.is_none()
    }

    /// The seniority of the oldest route here or below.
    fn oldest(&self) -> Option<&str> {
        let below = self.children.iter().flat_map(|all| {
            let branches = all.matching.iter().chain(&all.rest).map(|(_, child)| child);
            all.literal.values().chain(&all.variable).chain(branches)
        });
        let own = self.routes.iter().map(|route| &*route.matches.seniority);
        own.chain(below.filter_map(Self::oldest)).min()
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

fn rank(route: &Route) -> impl Ord {
    let (reach, matches) = (route.reach(), &route.matches);
    (
        reach != Reach::Exact,
        reach != Reach::Below,
        Reverse(matches.conditions.len()),
        &matches.seniority,
    )
}

/// `edit` says whether the branch is still needed. Of equally specific ones, the older comes first.
fn edit_branch(
    branches: &mut Vec<(Expression, Node)>,
    expression: &Expression,
    edit: impl FnOnce(&mut Node) -> bool,
) {
    let known = branches.iter().position(|(known, _)| known.source == expression.source);
    let mut branch =
        known.map_or_else(|| (expression.clone(), Node::default()), |at| branches.remove(at));
    if edit(&mut branch.1) {
        let at = branches.partition_point(|(other, node)| {
            let by_age =
                || (node.oldest(), &other.source).cmp(&(branch.1.oldest(), &expression.source));
            expression.fixed_len.cmp(&other.fixed_len).then_with(by_age).is_lt()
        });
        branches.insert(at, branch);
    }
}

pub(super) struct Search<'q, 't> {
    query: Query<'q>,
    among: Among,
    /// If set, only these owners' routes count.
    pub only: Option<&'t Map<ObjectName, usize>>,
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
        (found.reach() != Reach::Exact).then(|| self.query.path.len() - left)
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
        let Query { method, preflight, headers, query, .. } = self.query;
        let is_wanted = |route: &Route| {
            (among == Among::All || route.is_at_edge() == (among == Among::Edge))
                && only.is_none_or(|owners| owners.get(&route.owner).is_some())
                && route.matches.conditions.iter().all(|it| it.holds(headers, query))
        };
        let mut fitting = routes.iter().filter(|route| reaches(route.reach()) && is_wanted(route));
        let first = |fits: &dyn Fn(&Route) -> bool| fitting.clone().find(|route| fits(route));
        let has_cors = |route: &Route| route.filters.cors.is_set();
        let found = preflight
            .and_then(|asked| {
                first(&|route| has_cors(route) && route.matches.methods.contains(asked))
            })
            .or_else(|| first(&|route| route.matches.methods.contains(method)))
            .or_else(|| match method {
                Method::Head => first(&|route| route.matches.methods.contains(Method::Get)),
                Method::Options => first(&has_cors),
                _ => None,
            });
        if found.is_none() {
            self.other_methods = fitting
                .by_ref()
                .fold(self.other_methods, |all, route| all.union(route.matches.methods));
        }
        found
    }
}
