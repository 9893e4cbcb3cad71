//! Which secrets and config maps an object names. It reads JSON, so that it serves every kind, and
//! the parts of a pod that the model has no types for.

use serde_json::Value;

use crate::{Kind, ObjectName, Resource, Secret, annotation};

#[derive(Clone, Debug, PartialEq)]
pub struct Use {
    pub name: ObjectName,
    /// The object works without it.
    pub is_optional: bool,
}

/// `kind` is that of secrets or of config maps. A function's last good revision counts while it
/// serves in place of the spec.
pub fn uses(object: &Value, kind: Kind) -> Vec<Use> {
    let word = if kind == Secret::KIND { "secret" } else { "configmap" };
    let mut names = Vec::new();
    gather(&object["spec"], word, false, &mut names);
    let conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    let is_unloaded = |it: &Value| it["type"] == crate::Function::LOADED && it["status"] == "False";
    if conditions.into_iter().any(is_unloaded) {
        gather(&object["status"]["lastGood"], word, false, &mut names);
    }
    let annotations = object["metadata"]["annotations"].as_object().into_iter().flatten();
    let guards =
        annotations.filter(|(key, _)| key.starts_with(annotation::PREFIX) && key.contains(word));
    names.extend(guards.filter_map(|(_, name)| Some((name.as_str()?, false))));
    let namespace = ObjectName::of(object).namespace;
    let used = |(name, is_optional): (&str, bool)| {
        let bare = name.rsplit('/').next().unwrap_or(name).trim();
        Use { name: ObjectName::new(&namespace, bare), is_optional }
    };
    names.into_iter().map(used).collect()
}

fn gather<'a>(value: &'a Value, word: &str, is_reference: bool, names: &mut Vec<(&'a str, bool)>) {
    match value {
        Value::String(name) if is_reference => names.push((name, false)),
        Value::Array(items) => items.iter().for_each(|it| gather(it, word, is_reference, names)),
        Value::Object(members) if is_reference => {
            let name = ["name", "secretName"].iter().find_map(|key| members.get(*key)?.as_str());
            names.extend(name.map(|name| (name, value["optional"] == true)));
        }
        Value::Object(members) => {
            // The keys of a revision's variables are the user's own words.
            for (key, member) in members.iter().filter(|(key, _)| *key != "variables") {
                gather(member, word, key.to_lowercase().contains(word), names);
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::ConfigMap;

    #[test]
    fn each_way_of_naming_one_is_found_under_its_own_kind() {
        let object = json!({
            "metadata": { "namespace": "shop", "annotations": { "fissile/jwt-secret": "shop/a" } },
            "spec": {
                "secret": "b",
                "secrets": [{ "namespace": "shop", "name": "c" }],
                "configmaps": [{ "name": "d" }],
                "env": [{ "name": "X", "valueFrom": { "secretKeyRef": { "name": "e", "optional": true } } }],
                "podspec": { "volumes": [{ "name": "v", "secret": { "secretName": "f" } }] },
            },
            "status": { "lastGood": { "secrets": ["old"] } },
        });
        let names = |object: &Value, kind| {
            let mut found: Vec<_> = uses(object, kind).into_iter().collect();
            found.sort_by(|a, b| a.name.cmp(&b.name));
            let word =
                |it: &Use| format!("{}{}", it.name.name, if it.is_optional { "?" } else { "" });
            found.iter().map(word).collect::<Vec<_>>().join(" ")
        };
        assert_eq!(names(&object, Secret::KIND), "a b c e? f");
        assert_eq!(names(&object, ConfigMap::KIND), "d");
        let mut failing = object;
        failing["status"]["conditions"] = json!([{ "type": "RevisionLoaded", "status": "False" }]);
        assert_eq!(names(&failing, Secret::KIND), "a b c e? f old");
    }
}
