//! What a route may ask of a request's headers and query.

use regex_automata::meta::Regex;

use crate::message::Header;

#[derive(Clone)]
pub enum Condition {
    Header(Box<str>, Pattern),
    /// Of the first parameter with that name, decoded.
    Query(Box<str>, Pattern),
}

#[derive(Clone)]
pub enum Pattern {
    Exact(Box<str>),
    Regex(Regex),
}

impl Condition {
    /// `query` starts with its `?`, if there is one.
    pub(super) fn holds(&self, headers: &[Header<'_>], query: &str) -> bool {
        match self {
            Self::Header(name, pattern) => headers
                .iter()
                .any(|it| it.name.eq_ignore_ascii_case(name) && pattern.fits(it.value)),
            Self::Query(name, pattern) => {
                let mut all = form_urlencoded::parse(query.get(1..).unwrap_or("").as_bytes());
                all.find(|(own, _)| *own == **name)
                    .is_some_and(|(_, value)| pattern.fits(value.as_bytes()))
            }
        }
    }
}

impl Pattern {
    fn fits(&self, value: &[u8]) -> bool {
        match self {
            Self::Exact(text) => text.as_bytes() == value,
            Self::Regex(regex) => regex.is_match(value),
        }
    }
}
