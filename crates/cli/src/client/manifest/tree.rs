//! A parsed document that knows its lines, and how its numbers and booleans were spelled.

use std::fmt;

use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::Value;
use serde_saphyr::{NonFiniteFloatPolicy, Spanned, UserMessageFormatter};

use super::limits::{self, MOST_LEVELS, MOST_NODES};

pub struct Node {
    /// Of a member, its name's.
    pub line: u64,
    pub content: Content,
}

pub enum Content {
    Null,
    Text(String),
    /// A number or a boolean, unless text is expected there.
    Bare(Value, String),
    List(Vec<Node>),
    Map(Vec<(String, Node)>),
}

/// The error has a line and a cause.
pub fn parse(text: &str) -> Result<Vec<Node>, (u64, String)> {
    limits::check(text)?;
    // The parser's own limits are lower.
    let budget = serde_saphyr::budget! {
        max_depth: MOST_LEVELS,
        max_nodes: MOST_NODES,
        max_events: 3 * MOST_NODES,
        max_recorded_anchor_events: 3 * MOST_NODES,
        max_documents: MOST_NODES,
        max_aliases: MOST_NODES,
        max_anchors: MOST_NODES,
        max_merge_keys: MOST_NODES,
        enforce_alias_anchor_ratio: false,
    };
    let alias_limits = serde_saphyr::alias_limits! { max_total_replayed_events: 3 * MOST_NODES };
    let options = serde_saphyr::options! { budget: budget, alias_limits: alias_limits, with_snippet: false, non_finite_float_policy: NonFiniteFloatPolicy::PassThrough };
    match serde_saphyr::from_multiple_with_options::<Spanned<Raw>>(text, options) {
        Ok(roots) => Ok(roots.into_iter().map(|root| Node::of(root, text)).collect()),
        Err(error) => {
            let line = error.location().map_or(1, |at| at.line());
            Err(super::syntax::explain(
                text,
                line,
                &error.render_with_formatter(&UserMessageFormatter),
            ))
        }
    }
}

impl Node {
    fn of(raw: Spanned<Raw>, source: &str) -> Self {
        let span = raw.defined.span();
        let range = span.byte_offset().zip(span.byte_len());
        let spelled =
            range.and_then(|(start, length)| source.get(start as usize..(start + length) as usize));
        let content = match raw.value {
            Raw::Scalar(Value::Null) => Content::Null,
            Raw::Scalar(Value::String(text)) => Content::Text(text),
            Raw::Scalar(value) => {
                let spelled = spelled.map_or_else(|| value.to_string(), Into::into);
                Content::Bare(value, spelled)
            }
            Raw::Huge => Content::Text(spelled.unwrap_or_default().into()),
            Raw::List(items) => {
                Content::List(items.into_iter().map(|item| Self::of(item, source)).collect())
            }
            Raw::Map(members) => {
                let member = |(name, value): (Spanned<String>, _)| {
                    (name.value, Self { line: name.referenced.line(), ..Self::of(value, source) })
                };
                Content::Map(members.into_iter().map(member).collect())
            }
        };
        Self { line: raw.referenced.line(), content }
    }

    fn members(&self) -> &[(String, Self)] {
        if let Content::Map(members) = &self.content { members } else { &[] }
    }

    pub fn member(&self, name: &str) -> Option<&Self> {
        self.members().iter().find(|(own, _)| own.eq_ignore_ascii_case(name)).map(|(_, node)| node)
    }

    pub fn take(&mut self, name: &str) -> Option<Self> {
        let Content::Map(members) = &mut self.content else { return None };
        let index = members.iter().position(|(own, _)| own.eq_ignore_ascii_case(name))?;
        Some(members.remove(index).1)
    }

    /// Unless it has that member.
    pub fn put(&mut self, name: &str, text: &str) {
        if self.member(name).is_none()
            && let Content::Map(members) = &mut self.content
        {
            members
                .push((name.into(), Self { line: self.line, content: Content::Text(text.into()) }));
        }
    }

    pub fn text(&self) -> Option<&str> {
        if let Content::Text(text) | Content::Bare(_, text) = &self.content {
            Some(text)
        } else {
            None
        }
    }

    pub fn to_value(&self) -> Value {
        match &self.content {
            Content::Null => Value::Null,
            Content::Text(text) => text.as_str().into(),
            Content::Bare(value, _) => value.clone(),
            Content::List(items) => items.iter().map(Self::to_value).collect(),
            Content::Map(members) => {
                members.iter().map(|(name, node)| (name.as_str(), node.to_value())).collect()
            }
        }
    }

    /// `field` is like `spec.secrets[0].name`. A name may hold dots, as an annotation's does.
    pub fn line_of(&self, field: &str) -> u64 {
        let field = field.strip_prefix('.').unwrap_or(field);
        let item = || {
            let (index, rest) = field.strip_prefix('[')?.split_once(']')?;
            let Content::List(items) = &self.content else { return None };
            Some((items.get(index.parse::<usize>().ok()?)?, rest))
        };
        let members = self.members().iter().filter_map(|(name, node)| {
            let (start, rest) = field.split_at_checked(name.len())?;
            let is_whole = rest.is_empty() || rest.starts_with(['.', '[']);
            (is_whole && start.eq_ignore_ascii_case(name)).then_some((node, rest))
        });
        let inner = item().or_else(|| members.min_by_key(|(_, rest)| rest.len()));
        inner.map_or(self.line, |(node, rest)| node.line_of(rest))
    }
}

/// What the parser gives.
enum Raw {
    Scalar(Value),
    /// It looks like a number that JSON cannot hold, as a commit's hash may.
    Huge,
    List(Vec<Spanned<Raw>>),
    Map(Vec<(Spanned<String>, Spanned<Raw>)>),
}

impl<'de> Deserialize<'de> for Raw {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Anything)
    }
}

struct Anything;

macro_rules! scalars {
    ($($method:ident($type:ty)),*) => {
        $(fn $method<E>(self, value: $type) -> Result<Raw, E> {
            Ok(Raw::Scalar(value.into()))
        })*
    };
}

impl<'de> Visitor<'de> for Anything {
    type Value = Raw;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value that JSON can hold")
    }

    scalars!(visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_str(&str));

    fn visit_f64<E>(self, value: f64) -> Result<Raw, E> {
        Ok(if value.is_finite() { Raw::Scalar(value.into()) } else { Raw::Huge })
    }

    fn visit_i128<E>(self, _: i128) -> Result<Raw, E> {
        Ok(Raw::Huge)
    }

    fn visit_u128<E>(self, _: u128) -> Result<Raw, E> {
        Ok(Raw::Huge)
    }

    fn visit_unit<E>(self) -> Result<Raw, E> {
        Ok(Raw::Scalar(Value::Null))
    }

    fn visit_none<E>(self) -> Result<Raw, E> {
        Ok(Raw::Scalar(Value::Null))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Raw, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose())
            .collect::<Result<_, _>>()
            .map(Raw::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<Raw, A::Error> {
        std::iter::from_fn(|| members.next_entry().transpose())
            .collect::<Result<_, _>>()
            .map(Raw::Map)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_field_is_found_on_its_line_or_on_its_nearest_parents() {
        let text = "é: 1\nSpec:\n  list:\n    - a: 1\n    - a: 2\n      x.y/z: 1.10\n";
        let root = parse(text).unwrap().remove(0);
        for (field, line) in [
            ("spec", 2),
            ("spec.list[1].a", 5),
            ("spec.list[1].x.y/z", 6),
            ("spec.list[7].a", 3),
            ("", 1),
        ] {
            assert_eq!(root.line_of(field), line, "{field}");
        }
    }

    #[test]
    fn a_bare_scalar_keeps_its_spelling_through_aliases_and_merges() {
        let root = parse("é: &base\n  a: 1.10\n  on: no\nb:\n  <<: *base\n").unwrap().remove(0);
        let merged = root.member("b").unwrap();
        assert_eq!(merged.member("a").unwrap().text(), Some("1.10"));
        assert_eq!(merged.member("on").unwrap().text(), Some("no"));
    }
}
