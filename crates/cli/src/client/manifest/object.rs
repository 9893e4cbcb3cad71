//! An object of any kind, as it should be: without what a server adds.

use std::collections::HashSet;

use fissile_model::validate::Problem;
use fissile_model::{
    Archive, FunctionAlias, FunctionVersion, Kind, ObjectName, Package, Resource, Secret,
    WatchTrigger, annotation,
};
use serde_json::{Value, json};

use super::report::wording;
use super::{Class, Document, Report};

const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

pub struct Object {
    pub class: &'static Class,
    pub json: Value,
    pub origin: Option<Document>,
}

impl Object {
    /// From what a server gave.
    pub fn new(class: &'static Class, mut json: Value) -> Self {
        if let Some(members) = json.as_object_mut() {
            members.remove("status");
        }
        if let Some(metadata) = json.get_mut("metadata").and_then(Value::as_object_mut) {
            metadata
                .retain(|key, _| ["name", "namespace", "labels", "annotations"].contains(&&**key));
            let is_released = class.is::<FunctionAlias>() || class.is::<FunctionVersion>();
            let of_function = [FunctionVersion::FUNCTION_NAME, FunctionVersion::FUNCTION_UID];
            let labels = if is_released { &of_function[..] } else { &[] };
            for (member, added) in
                [("annotations", &[LAST_APPLIED, annotation::AUTHOR][..]), ("labels", labels)]
            {
                if let Some(Value::Object(all)) = metadata.get_mut(member) {
                    all.retain(|key, _| !added.contains(&&**key));
                }
            }
        }
        Self { class, json, origin: None }
    }

    /// There is none if a field has the wrong type.
    pub fn read(class: &'static Class, document: Document, report: &mut Report) -> Option<Self> {
        match (class.canonical)(Self::new(class, document.conform(&class.schema, report)).json) {
            Ok(json) => Some(Self { class, json, origin: Some(document) }),
            Err(invalid) => {
                for mut problem in invalid.0 {
                    if let (Some(first), Some(last)) =
                        (problem.message.find(" \""), problem.message.rfind('"'))
                        && class.is::<Secret>()
                    {
                        problem.message.replace_range(first..=last, "");
                    }
                    report.error(document.tell(&problem));
                }
                None
            }
        }
    }

    pub fn name(&self) -> ObjectName {
        ObjectName::of(&self.json)
    }

    pub fn annotate(&mut self, key: &str, value: &str) {
        self.json["metadata"]["annotations"][key] = value.into();
    }

    /// If it is of that kind.
    pub fn typed<R: Resource>(&self) -> Option<R> {
        self.class.is::<R>().then(|| R::from_value(self.json.clone()).ok())?
    }

    pub fn tell(&self, problem: &Problem) -> String {
        match &self.origin {
            Some(document) => document.tell(problem),
            None => format!("{} {}: {}", self.class.kind.name, self.name(), wording(problem)),
        }
    }

    /// Gives the current namespace to an object that has none, or with `force` to any, and says
    /// whether it did. References without a namespace get the object's.
    pub fn settle(&mut self, current: &str, force: bool) -> bool {
        let own = self.name().namespace;
        let is_moved = force || own.is_empty();
        relocate(self.class.kind, &mut self.json, if is_moved { current } else { &own }, is_moved);
        is_moved
    }
}

/// Sets the namespaces in an object: `all` of them, or those that are empty.
pub fn relocate(kind: Kind, object: &mut Value, namespace: &str, all: bool) {
    let put = |holder: &mut Value| {
        if let Some(members) = holder.as_object_mut()
            && (all || members.get("namespace").is_none_or(|given| given.is_null() || given == ""))
        {
            members.insert("namespace".into(), namespace.into());
        }
    };
    let spec = if kind == FunctionVersion::KIND { "/spec/snapshot" } else { "/spec" };
    let references = ["environment", "package/packageref", "secrets", "configmaps"]
        .map(|it| format!("{spec}/{it}"));
    let watched = (kind == WatchTrigger::KIND).then(|| spec.into());
    for pointer in references.into_iter().chain(watched).chain(["/metadata".into()]) {
        match object.pointer_mut(&pointer) {
            Some(Value::Array(several)) => several.iter_mut().for_each(put),
            one => one.into_iter().for_each(put),
        }
    }
}

/// Takes the place of an archive that is not in storage yet, while its package is judged.
pub fn placeholder(sha256: Option<&str>) -> Archive {
    Archive::remote("http://upload.invalid", sha256)
}

/// Lets `visit` replace a package's archives. It is given `source` or `deployment`.
pub fn for_each_archive(
    kind: Kind,
    object: &mut Value,
    mut visit: impl FnMut(&'static str, Archive) -> Option<Archive>,
) {
    for part in ["source", "deployment"].into_iter().filter(|_| kind == Package::KIND) {
        if let Some(archive) = object.pointer_mut(&format!("/spec/{part}"))
            && archive["url"].is_string()
            && let Some(other) =
                serde_json::from_value(archive.clone()).ok().and_then(|it| visit(part, it))
        {
            *archive = json!(other);
        }
    }
}

/// The secrets and config maps that the objects name.
pub fn named_configuration(objects: &[Object]) -> HashSet<ObjectName> {
    fn gather(value: &Value, is_name: bool, names: &mut Vec<String>) {
        match value {
            Value::String(name) if is_name => names.push(name.clone()),
            Value::Array(items) => items.iter().for_each(|item| gather(item, is_name, names)),
            Value::Object(members) => {
                for (key, member) in
                    members.iter().filter(|(key, _)| !matches!(&***key, "namespace" | "key"))
                {
                    let key = key.to_lowercase();
                    gather(
                        member,
                        is_name || key.contains("secret") || key.contains("configmap"),
                        names,
                    );
                }
            }
            _ => {}
        }
    }
    let mut named = HashSet::new();
    for object in objects.iter().filter(|object| !object.class.is_configuration()) {
        let (mut names, namespace) = (Vec::new(), object.name().namespace);
        gather(&object.json, false, &mut names);
        named.extend(names.iter().map(|name| ObjectName::new(&namespace, name)));
    }
    named
}
