//! Fits a document to a schema: names get their proper case, what should be text becomes text, and
//! unknown fields are pointed out.

use fissile_model::validate::{Problem, is_zero};
use fissile_model::{Container, PodSpec};
use serde_json::{Map, Value};

use super::tree::{Content, Node};
use super::{Document, Report};

/// What a server adds to an object's metadata, and `get -o yaml` therefore prints.
const OF_SERVERS: &[&str] = &[
    "deletionGracePeriodSeconds",
    "deletionTimestamp",
    "finalizers",
    "generateName",
    "managedFields",
    "ownerReferences",
    "selfLink",
];
/// Below these, Kubernetes has many fields that the schema leaves out. The validator judges them.
const OF_PODS: [&str; 4] = ["podspec", "container", "resources", "valueFrom"];

impl Document {
    /// The status is left out.
    pub fn conform(&self, schema: &Value, report: &mut Report) -> Value {
        Conformer { document: self, report }.fit(&self.root, schema, "")
    }
}

struct Conformer<'a> {
    document: &'a Document,
    report: &'a mut Report,
}

impl Conformer<'_> {
    fn fit(&mut self, node: &Node, schema: &Value, path: &str) -> Value {
        match &node.content {
            Content::Bare(_, spelled) if schema["type"] == "string" => spelled.as_str().into(),
            Content::List(items) => {
                let item = |(at, item)| self.fit(item, &schema["items"], &format!("{path}[{at}]"));
                items.iter().enumerate().map(item).collect()
            }
            Content::Map(members) => match schema["properties"].as_object() {
                Some(known) => self.fields(members, known, path).into(),
                None => {
                    let each = &schema["additionalProperties"];
                    let member = |(name, node): &(String, _)| {
                        (name.clone(), self.fit(node, each, &format!("{path}.{name}")))
                    };
                    members.iter().map(member).collect()
                }
            },
            _ => node.to_value(),
        }
    }

    fn fields(
        &mut self,
        members: &[(String, Node)],
        known: &Map<String, Value>,
        path: &str,
    ) -> Map<String, Value> {
        let names = || known.keys().map(String::as_str).chain(passed_on(path).iter().copied());
        let mut fitted = Map::new();
        for (given, node) in members {
            let proper = names().find(|name| name.eq_ignore_ascii_case(given));
            let name = proper.unwrap_or(given);
            let field = if path.is_empty() { name.into() } else { format!("{path}.{name}") };
            if field == "status" {
                continue;
            }
            let value = self.fit(node, known.get(name).unwrap_or(&Value::Null), &field);
            if proper.is_none() && !is_zero(&value) {
                let is_of_a_pod = path.split(['.', '[']).any(|part| OF_PODS.contains(&part));
                let message = match nearest(given, names()) {
                    Some(near) => Some(format!("is an unknown field; did you mean '{near}'?")),
                    None if is_of_a_pod => None,
                    None => Some("is an unknown field, and has no effect".into()),
                };
                if let Some(message) = message {
                    self.report.warn_about(self.document, &Problem::new(&field, message));
                }
            }
            if fitted.insert(name.into(), value).is_some() {
                let message = format!("is given twice, the second time on line {}", node.line);
                self.report.error(self.document.tell(&Problem::new(field, message)));
            }
        }
        fitted
    }
}

/// The fields at a path that are in order, though the schema does not describe them.
fn passed_on(path: &str) -> &'static [&'static str] {
    let last = path.rsplit('.').next().and_then(|last| last.split('[').next());
    match last.unwrap_or_default() {
        "" => &["apiVersion", "kind", "type", "immutable"],
        "metadata" => OF_SERVERS,
        "podspec" => PodSpec::ALLOWED,
        "container" | "containers" => Container::ALLOWED,
        "ExecutionStrategy" => &["hpaMetrics", "hpaBehavior"],
        _ => &[],
    }
}

/// The name that `given` may be a slip for.
pub fn nearest<'a>(given: &str, names: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let bare = |name: &str| name.replace(['-', '_'], "").to_lowercase();
    let given = bare(given);
    let distance = |name| (strsim::damerau_levenshtein(&given, &bare(name)), name);
    let close = names.filter(|name| name.len().abs_diff(given.len()) <= 3).map(distance);
    close.min().filter(|(slips, _)| *slips <= (given.len() / 4).clamp(1, 3)).map(|(_, name)| name)
}
