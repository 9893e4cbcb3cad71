//! Gathers all that is wrong with some files, so that one run tells all of it.

use std::collections::HashSet;

use anyhow::{Result, bail};
use fissile_model::validate::Problem;

use super::{Document, Object};
use crate::output;

/// Of warnings, and of errors.
const MOST_SHOWN: usize = 50;

#[derive(Default)]
pub struct Report {
    errors: Vec<String>,
    warnings: Vec<String>,
    /// The reader, the validator and the server may each remark on a field. The first is kept.
    remarked: HashSet<String>,
}

impl Report {
    pub fn error(&mut self, text: impl ToString) {
        self.errors.push(text.to_string());
    }

    pub fn warn(&mut self, text: impl ToString) {
        self.warnings.push(text.to_string());
    }

    pub fn refuse(&mut self, object: &Object, field: &str, message: impl Into<String>) {
        self.error(object.tell(&Problem::new(field, message)));
    }

    pub fn warn_about(&mut self, document: &Document, problem: &Problem) {
        let (location, name) = (document.location(""), document.name());
        if self.remarked.insert(format!("{location} {name} {}", problem.field)) {
            self.warn(document.tell(problem));
        }
    }

    pub fn remark(&mut self, object: &Object, problem: &Problem) {
        match &object.origin {
            Some(document) => self.warn_about(document, problem),
            None => self.warn(object.tell(problem)),
        }
    }

    pub fn has_errors(&self) -> bool {
        !self.errors.is_empty()
    }

    pub fn into_errors(self) -> impl Iterator<Item = String> {
        self.errors.into_iter()
    }

    /// Prints the warnings so far, and fails with the errors.
    pub fn conclude(&mut self) -> Result<()> {
        shortened(std::mem::take(&mut self.warnings)).for_each(output::warn);
        match self.errors.len() {
            0 => Ok(()),
            1 => bail!("{}", self.errors.remove(0)),
            count => {
                let lines: Vec<_> = shortened(std::mem::take(&mut self.errors)).collect();
                bail!("there are {count} errors:\n  {}", lines.join("\n  "))
            }
        }
    }
}

fn shortened(lines: Vec<String>) -> impl Iterator<Item = String> {
    let more = (lines.len() > MOST_SHOWN).then(|| format!("and {} more", lines.len() - MOST_SHOWN));
    lines.into_iter().take(MOST_SHOWN).map(|line| line.replace(char::is_control, " ")).chain(more)
}

/// Without the names of Rust's types. A problem of the whole object has no field to name.
pub fn wording(problem: &Problem) -> String {
    let message = match problem.message.rsplit_once(", expected ") {
        Some((found, "i64")) => format!("{found}, expected a whole number"),
        Some((found, "a sequence")) => format!("{found}, expected a list"),
        Some((found, name)) if name.starts_with("struct ") => {
            format!("{found}, expected a mapping")
        }
        Some((found, "a map")) => format!("{found}, expected a mapping"),
        _ if problem.message == "missing field `metadata`" => "metadata.name: is required".into(),
        _ => problem.message.clone(),
    };
    match problem.field.as_str() {
        "" | "." => message,
        field => format!("{field}: {message}"),
    }
}
