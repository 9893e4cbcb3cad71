//! The shape of a kind, for its CRD, for readers of files and for the manual.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use utoipa::ToSchema;

const OPEN: &str = "x-kubernetes-preserve-unknown-fields";

/// A schema without references and alternatives, as Kubernetes wants it.
pub fn structural<R: ToSchema>() -> Value {
    let mut named = Vec::new();
    R::schemas(&mut named);
    let mut named: BTreeMap<_, _> =
        named.into_iter().map(|(name, schema)| (name, json!(schema))).collect();
    named.insert("Extra".into(), json!({}));
    plain(&json!(R::schema()), &named)
}

fn plain(schema: &Value, named: &BTreeMap<String, Value>) -> Value {
    let mut folded = json!({ "nullable": true });
    fold(schema, named, &mut folded);
    let closed = folded.get("additionalProperties").is_some();
    if folded["type"].is_null() || (folded["type"] == "object" && !closed) {
        folded[OPEN] = true.into();
    }
    folded
}

fn fold(schema: &Value, named: &BTreeMap<String, Value>, into: &mut Value) {
    if let Some(reference) = schema["$ref"].as_str() {
        fold(&named[reference.rsplit('/').next().unwrap_or_default()], named, into);
    }
    for part in ["allOf", "oneOf"].iter().filter_map(|key| schema[key].as_array()).flatten() {
        fold(part, named, into);
    }
    let types = schema["type"].as_array().cloned().unwrap_or(vec![schema["type"].clone()]);
    if let Some(kind) = types.into_iter().find(|kind| kind.is_string() && kind != "null") {
        into["type"] = kind;
    }
    if let Some(description) = schema["description"].as_str() {
        into["description"] = description.replace('\n', " ").into();
    }
    for key in ["items", "additionalProperties"] {
        if schema[key].is_object() {
            into[key] = plain(&schema[key], named);
        }
    }
    for (name, member) in schema["properties"].as_object().into_iter().flatten() {
        into["properties"][name] = plain(member, named);
    }
}
