//! The one validator. It judges an object alone; what depends on other objects goes to status.

mod canary;
mod events;
mod kinds;
mod near_miss;
mod pod;
mod releases;
mod trigger;

pub(crate) use near_miss::misplaced_rule;
use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;
pub(crate) use trigger::is_origin;
use utoipa::ToSchema;

use crate::access::Reader;
use crate::{Extra, ObjectMeta, annotation};

const NO_EFFECT: &str = "is kept, but has no effect";

pub trait Validate {
    fn check(&self, findings: &mut Findings);

    /// Rules for a change from `_old` to `self`.
    fn check_change(&self, _old: &Self, _findings: &mut Findings) {}

    /// The warnings about a valid object: settings that are kept but have no effect.
    fn validate(&self, old: Option<&Self>) -> Result<Vec<Problem>, Invalid> {
        let mut findings = Findings::default();
        self.check(&mut findings);
        if let Some(old) = old {
            self.check_change(old, &mut findings);
        }
        if findings.errors.is_empty() {
            Ok(findings.warnings)
        } else {
            Err(Invalid(findings.errors))
        }
    }
}

/// Something wrong with one field.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Problem {
    /// A path such as `spec.runtime.image`.
    pub field: String,
    pub message: String,
}

impl Problem {
    pub fn new(field: impl Into<String>, message: impl Into<String>) -> Self {
        Self { field: field.into(), message: message.into() }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.field, self.message)
    }
}

/// All that is wrong with an object.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{}", .0.iter().map(Problem::to_string).collect::<Vec<_>>().join("; "))]
pub struct Invalid(pub Vec<Problem>);

impl Invalid {
    pub fn field(field: impl Into<String>, message: impl Into<String>) -> Self {
        Self(vec![Problem::new(field, message)])
    }
}

#[derive(Default)]
pub struct Findings {
    errors: Vec<Problem>,
    warnings: Vec<Problem>,
}

impl Findings {
    fn error(&mut self, field: &str, message: impl Into<String>) {
        self.errors.push(Problem::new(field, message));
    }

    fn require(&mut self, holds: bool, field: &str, message: &str) {
        if !holds {
            self.error(field, message);
        }
    }

    fn warn_if(&mut self, holds: bool, field: &str, message: &str) {
        if holds {
            self.warnings.push(Problem::new(field, message));
        }
    }

    fn within(&mut self, field: &str, value: i64, least: i64, most: i64) {
        if !(least..=most).contains(&value) {
            self.error(field, format!("must be from {least} to {most}, not {value}"));
        }
    }

    fn not_negative(&mut self, field: &str, value: i64) {
        self.within(field, value, 0, i32::MAX.into());
    }

    /// The empty string stands for unset, and always passes.
    fn one_of(&mut self, field: &str, value: &str, allowed: &[&str]) {
        if !value.is_empty() && !allowed.contains(&value) {
            self.error(field, format!("must be one of {}, not '{value}'", allowed.join(", ")));
        }
    }

    fn label(&mut self, field: &str, name: &str) {
        self.name(field, name, is_label(name), "at most 63 lowercase letters, digits and '-'");
    }

    fn subdomain(&mut self, field: &str, name: &str) {
        let rule = "at most 253 lowercase letters, digits, '-' and '.'";
        self.name(field, name, is_subdomain(name), rule);
    }

    fn name(&mut self, field: &str, name: &str, valid: bool, rule: &str) {
        if name.is_empty() {
            self.error(field, "is required");
        } else if !valid {
            let ends = "start and end with a letter or digit";
            self.error(field, format!("'{name}' must be {rule}, and {ends}"));
        }
    }

    fn metadata(&mut self, metadata: &ObjectMeta, name_rule: fn(&mut Self, &str, &str)) {
        name_rule(self, "metadata.name", &metadata.name);
        self.label("metadata.namespace", &metadata.namespace);
    }

    fn same_namespace(&mut self, field: &str, namespace: &str, metadata: &ObjectMeta) {
        if !namespace.is_empty() && namespace != metadata.namespace {
            let own = &metadata.namespace;
            self.error(field, format!("must be '{own}': a reference stays in its namespace"));
        }
    }

    /// Warns of annotations under `fissile/` that mean nothing on this kind.
    fn settings(&mut self, metadata: &ObjectMeta, known: &[&str]) {
        for key in metadata.annotations.keys() {
            let unknown = key.starts_with("fissile/")
                && !known.contains(&key.as_str())
                && ![annotation::AUTHOR, annotation::SPEC_SCOPE].contains(&key.as_str());
            if unknown {
                self.warn_if(true, &annotation_field(key), &unknown_setting(key, known));
            }
        }
    }

    /// The same for a kind whose settings a reader has asked for, or are among the `others`.
    fn read(&mut self, metadata: &ObjectMeta, reader: Reader<'_>, others: &[&str]) {
        let known: Vec<_> =
            reader.asked.iter().map(String::as_str).chain(others.iter().copied()).collect();
        self.settings(metadata, &known);
        self.errors.extend(reader.problems);
    }

    fn choice(&mut self, metadata: &ObjectMeta, key: &str, allowed: &[&str]) {
        self.one_of(&annotation_field(key), metadata.annotation(key).unwrap_or(""), allowed);
    }

    fn without_effect(&mut self, parent: &str, extra: &Extra) {
        for key in members_set(extra) {
            self.warn_if(true, &format!("{parent}.{key}"), NO_EFFECT);
        }
    }
}

/// The members that hold something other than Go's zero values.
pub fn members_set(extra: &Extra) -> impl Iterator<Item = &str> {
    extra.0.iter().filter(|(_, value)| !is_zero(value)).map(|(key, _)| key.as_str())
}

/// Whether it is only what Go writes for what is unset.
pub fn is_zero(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Bool(set) => !set,
        Value::Number(number) => number.as_f64() == Some(0.0),
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(members) => members.values().all(is_zero),
    }
}

fn unknown_setting(key: &str, known: &[&str]) -> String {
    let nearest = known.iter().map(|known| (strsim::damerau_levenshtein(key, known), known)).min();
    let name = key.trim_start_matches(annotation::PREFIX);
    let rules = crate::access::RULES.into_iter().chain([("query-max", Some("query"))]);
    match (nearest, rules.into_iter().find(|(rule, _)| *rule == name)) {
        (_, Some((_, Some(needed)))) => format!(
            "has no effect without '{}{needed}': add that, or remove this",
            annotation::PREFIX
        ),
        (Some((..=2, meant)), _) => format!("has no effect: did you mean '{meant}'?"),
        _ => "has no effect on this kind of object: remove it, or correct its name".into(),
    }
}

fn annotation_field(key: &str) -> String {
    format!("metadata.annotations.{key}")
}

pub fn is_label(name: &str) -> bool {
    name.len() <= 63 && has_label_characters(name)
}

fn is_subdomain(name: &str) -> bool {
    name.len() <= 253 && name.split('.').all(has_label_characters)
}

fn has_label_characters(name: &str) -> bool {
    let allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
    !name.is_empty() && name.bytes().all(allowed) && !name.starts_with('-') && !name.ends_with('-')
}
