//! A route's path, parsed into segments: `/users/{id}/files/{rest:.*}`.

use regex_automata::meta::Regex;
use regex_automata::util::syntax;
use regex_syntax::hir::{Class, Hir, HirKind};

/// The most memory that one compiled expression may take.
const REGEX_SIZE_LIMIT: usize = 1 << 20;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum PathError {
    #[error("must start with '/'")]
    Relative,
    #[error("must not hold '?' or '#': a route matches the path alone, and any query is passed on")]
    Query,
    #[error("has unbalanced braces")]
    Braces,
    #[error("variable name '{0}' must be letters, digits and '_'")]
    Name(String),
    #[error("variable '{0}' appears twice")]
    Repeated(String),
    #[error("has an invalid regular expression: {0}")]
    Regex(String),
}

#[derive(Clone, Debug)]
pub struct PathPattern {
    pub segments: Vec<Segment>,
    pub reach: Reach,
    /// The variables' names, from left to right.
    pub variables: Vec<String>,
}

/// What may follow a pattern's segments.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    /// Nothing.
    Exact,
    /// Nothing, or further segments: `prefix: /a`.
    Subtree,
    /// At least one further segment, which may be empty: `prefix: /a/`.
    Below,
}

#[derive(Clone, Debug)]
pub enum Segment {
    Literal(Box<str>),
    /// `{name}`: any segment that is not empty.
    Variable,
    /// One segment that must match an expression.
    Matching(Box<Expression>),
    /// The rest of the path, because its expression can span slashes. Always the last.
    Rest(Box<Expression>),
}

#[derive(Clone, Debug)]
pub struct Expression {
    /// Anchored at both ends.
    pub regex: Regex,
    /// The capture group of each variable.
    pub groups: Vec<usize>,
    /// Equal sources match the same paths.
    pub source: String,
    /// Of two expressions, the one with more fixed text is the more specific.
    pub fixed_len: usize,
}

#[derive(Clone, Copy)]
enum Part<'a> {
    Text(&'a str),
    Variable(Option<&'a str>),
}

impl PathPattern {
    pub fn parse(path: &str, prefix: bool) -> Result<Self, PathError> {
        let body = path.strip_prefix('/').ok_or(PathError::Relative)?;
        let mut variables = Vec::new();
        let mut pieces = split(body, &mut variables)?;
        let mut reach = if prefix { Reach::Subtree } else { Reach::Exact };
        if prefix && pieces.pop_if(|last| last.is_empty()).is_some() {
            reach = Reach::Below;
        }
        let mut segments = Vec::new();
        for (index, parts) in pieces.iter().enumerate() {
            if can_span_slashes(parts)? {
                let rest = pieces[index..].join(&Part::Text("/"));
                let tail = match reach {
                    Reach::Exact => "",
                    Reach::Subtree => "(?:/(?s-u:.)*)?",
                    Reach::Below => "/(?s-u:.)*",
                };
                segments.push(Segment::Rest(compile(&rest, tail)?));
                break;
            }
            segments.push(match parts[..] {
                [] => Segment::Literal("".into()),
                [Part::Text(text)] => Segment::Literal(text.into()),
                [Part::Variable(None)] => Segment::Variable,
                _ => Segment::Matching(compile(parts, "")?),
            });
        }
        Ok(Self { segments, reach, variables })
    }

    pub(crate) fn shape(&self) -> String {
        let segments = self.segments.iter().map(|segment| match segment {
            Segment::Literal(text) => text,
            Segment::Variable => "{}",
            Segment::Matching(expression) | Segment::Rest(expression) => &expression.source,
        });
        format!("{:?}/{}", self.reach, segments.collect::<Vec<_>>().join("/"))
    }
}

/// Splits at the slashes that stand outside braces.
fn split<'a>(path: &'a str, variables: &mut Vec<String>) -> Result<Vec<Vec<Part<'a>>>, PathError> {
    let (mut pieces, mut parts) = (Vec::new(), Vec::new());
    let (mut start, mut depth, mut escaped) = (0, 0_usize, false);
    for (at, character) in path.char_indices().chain([(path.len(), '/')]) {
        match (character, depth) {
            _ if escaped => escaped = false,
            ('\\', 1..) => escaped = true,
            ('/' | '{', 0) => {
                parts.extend((start < at).then(|| Part::Text(&path[start..at])));
                start = at + 1;
                match character {
                    '/' => pieces.push(std::mem::take(&mut parts)),
                    _ => depth = 1,
                }
            }
            ('?' | '#', 0) => return Err(PathError::Query),
            ('{', _) => depth += 1,
            ('}', 0) => return Err(PathError::Braces),
            ('}', 1) => {
                parts.push(variable(&path[start..at], variables)?);
                (start, depth) = (at + 1, 0);
            }
            ('}', _) => depth -= 1,
            _ => {}
        }
    }
    if depth == 0 { Ok(pieces) } else { Err(PathError::Braces) }
}

fn variable<'a>(inside: &'a str, variables: &mut Vec<String>) -> Result<Part<'a>, PathError> {
    let (name, regex) = inside.split_once(':').map_or((inside, None), |(n, r)| (n, Some(r)));
    if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') {
        return Err(PathError::Name(name.into()));
    }
    // They become header names, which have no case.
    if variables.iter().any(|seen| seen.eq_ignore_ascii_case(name)) {
        return Err(PathError::Repeated(name.into()));
    }
    if regex == Some("") {
        return Err(PathError::Regex(format!("that of '{name}' is empty")));
    }
    variables.push(name.into());
    Ok(Part::Variable(regex))
}

fn can_span_slashes(parts: &[Part<'_>]) -> Result<bool, PathError> {
    let mut spans = false;
    for part in parts {
        if let Part::Variable(Some(regex)) = part {
            spans |= matches_slash(&parse_regex(regex)?);
        }
    }
    Ok(spans)
}

fn matches_slash(hir: &Hir) -> bool {
    match hir.kind() {
        HirKind::Literal(literal) => literal.0.contains(&b'/'),
        HirKind::Class(Class::Bytes(class)) => {
            class.iter().any(|range| (range.start()..=range.end()).contains(&b'/'))
        }
        HirKind::Class(Class::Unicode(class)) => {
            class.iter().any(|range| (range.start()..=range.end()).contains(&'/'))
        }
        other => other.subs().iter().any(matches_slash),
    }
}

/// In RE2, which Fission uses, `\d` and `\w` are ASCII. Unicode mode is only for the expressions
/// that need it, such as `\p{L}`.
fn parse_regex(source: &str) -> Result<Hir, PathError> {
    let config = syntax::Config::new().utf8(false).dot_matches_new_line(true);
    if let Ok(hir) = syntax::parse_with(source, &config.unicode(false)) {
        return Ok(hir);
    }
    syntax::parse_with(source, &config).map_err(|error| {
        let text = error.to_string();
        PathError::Regex(text.rsplit("error: ").next().unwrap_or(&text).to_owned())
    })
}

pub(crate) fn regex(source: &str, any_case: bool) -> Result<Regex, PathError> {
    let config = Regex::config().utf8_empty(false).nfa_size_limit(Some(REGEX_SIZE_LIMIT));
    Regex::builder()
        // The DFAs would cost tens of kilobytes a route, and paths are short.
        .configure(config.dfa(false).hybrid(false).onepass(!any_case))
        .build_from_hir(&parse_regex(&format!("{}{source}", if any_case { "(?i)" } else { "" }))?)
        .map_err(|_| PathError::Regex("it is too large".into()))
}

fn compile(parts: &[Part<'_>], tail: &str) -> Result<Box<Expression>, PathError> {
    let (mut source, mut count, mut fixed_len) = (String::from("^"), 0, 0);
    for part in parts {
        match part {
            Part::Text(text) => {
                source += &regex_syntax::escape(text);
                fixed_len += text.len();
            }
            Part::Variable(regex) => {
                source += &format!("(?P<__{count}>{})", regex.unwrap_or("(?-u:[^/])+"));
                count += 1;
            }
        }
    }
    source = format!("{source}{tail}$");
    let regex = regex(&source, false)?;
    let group = |n| regex.group_info().to_index(regex_automata::PatternID::ZERO, &format!("__{n}"));
    let groups = (0..count).map(group).collect::<Option<_>>();
    let groups = groups.ok_or_else(|| PathError::Regex("it can never match".into()))?;
    Ok(Box::new(Expression { regex, groups, source, fixed_len }))
}
