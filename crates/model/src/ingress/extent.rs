//! The paths that a route matches, in a form in which two routes can be compared.

use std::sync::Arc;

use super::plan::{has_alternatives, plain_start};
use crate::path::{PathPattern, Reach, Segment};

#[derive(Clone, Debug)]
pub(super) enum Extent {
    Segments(Arc<[Segment]>, Reach),
    /// An Ingress's: what all its matches start with, in lower case, and its written length.
    Expression(String, usize),
}

impl Extent {
    pub fn of(pattern: &PathPattern) -> Self {
        Self::Segments(pattern.segments.as_slice().into(), pattern.reach)
    }

    pub fn of_expression(source: &str) -> Self {
        let start = if has_alternatives(source) { "" } else { plain_start(source) };
        Self::Expression(start.to_ascii_lowercase(), source.len())
    }

    /// Whether it surely matches every path that the other does.
    pub fn covers(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Segments(own, reach), Self::Segments(other, _)) if *reach != Reach::Exact => {
                let is_alike = |pair: (&Segment, &Segment)| match pair {
                    (Segment::Literal(own), Segment::Literal(other)) => own == other,
                    _ => false,
                };
                own.len() < other.len() + usize::from(*reach == Reach::Subtree)
                    && own.iter().zip(other.iter()).all(is_alike)
            }
            _ => false,
        }
    }

    /// What every path that it matches starts with, in lower case.
    pub fn start(&self) -> String {
        match self {
            Self::Expression(start, _) => start.clone(),
            Self::Segments(segments, _) => {
                let fixed = segments.iter().map_while(|segment| match segment {
                    Segment::Literal(text) => Some(format!("/{}", text.to_ascii_lowercase())),
                    _ => None,
                });
                fixed.collect()
            }
        }
    }

    fn is_fixed(&self) -> bool {
        matches!(self, Self::Segments(all, _) if all.iter().all(|it| matches!(it, Segment::Literal(_))))
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Segments(own, reach), Self::Segments(others, other_reach)) => {
                for pair in own.iter().zip(others.iter()) {
                    match pair {
                        (Segment::Rest(_), _) | (_, Segment::Rest(_)) => return true,
                        (Segment::Literal(text), any) | (any, Segment::Literal(text))
                            if !fits(any, text) =>
                        {
                            return false;
                        }
                        _ => {}
                    }
                }
                match own.len().cmp(&others.len()) {
                    std::cmp::Ordering::Less => *reach != Reach::Exact,
                    std::cmp::Ordering::Greater => *other_reach != Reach::Exact,
                    std::cmp::Ordering::Equal => !matches!(
                        (reach, other_reach),
                        (Reach::Exact, Reach::Below) | (Reach::Below, Reach::Exact)
                    ),
                }
            }
            (Self::Expression(start, _), any) | (any, Self::Expression(start, _)) => {
                let fixed = any.start();
                let goes_on = |rest: &str| match any {
                    Self::Segments(_, Reach::Exact) if any.is_fixed() => false,
                    Self::Segments(..) => rest.starts_with('/'),
                    Self::Expression(..) => true,
                };
                fixed.starts_with(start) || start.strip_prefix(&fixed).is_some_and(goes_on)
            }
        }
    }

    /// As the router's table has it: a whole path, then the longer prefix, then fixed text.
    pub fn goes_before(&self, other: &Self) -> bool {
        let rank = |segments: &[Segment], reach: Reach| {
            let kinds = segments.iter().map(|segment| match segment {
                Segment::Literal(_) => (3, 0),
                Segment::Matching(expression) => (2, expression.fixed_len),
                Segment::Variable => (1, 0),
                Segment::Rest(expression) => (0, expression.fixed_len),
            });
            let length = if reach == Reach::Exact { usize::MAX } else { segments.len() };
            (length, Vec::from_iter(kinds), reach == Reach::Below)
        };
        match (self, other) {
            (Self::Segments(own, reach), Self::Segments(others, other_reach)) => {
                rank(own, *reach) > rank(others, *other_reach)
            }
            (Self::Expression(_, own), Self::Expression(_, other)) => own > other,
            (Self::Expression(_, length), Self::Segments(_, reach)) => {
                *reach != Reach::Exact && *length > other.start().len()
            }
            (Self::Segments(_, reach), Self::Expression(_, length)) => {
                *reach == Reach::Exact || !self.is_fixed() || self.start().len() >= *length
            }
        }
    }
}

fn fits(segment: &Segment, text: &str) -> bool {
    match segment {
        Segment::Literal(own) => **own == *text,
        Segment::Variable => !text.is_empty(),
        Segment::Matching(expression) | Segment::Rest(expression) => {
            expression.regex.is_match(text)
        }
    }
}
