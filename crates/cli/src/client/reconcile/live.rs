//! What a server has, and how a given object compares with it.

use std::collections::{BTreeMap, HashMap};

use anyhow::Result;
use fissile_client::Client;
use fissile_model::{
    Archive, Base64, BuildStatus, CanaryConfig, ConfigMap, HttpTrigger, ObjectName, Package,
    Resource, Secret, annotation, store_defaults,
};
use futures_util::future::try_join_all;
use serde_json::{Value, json};

use crate::client::manifest::{CLASSES, Class, Object};

const MARKER: &str = "/spec/package/packageref/resourceversion";

/// Every object of every namespace, as it is stored.
#[derive(Default)]
pub struct Live(HashMap<&'static str, BTreeMap<ObjectName, Value>>);

impl Live {
    pub async fn fetch(client: &Client) -> Result<Self> {
        let named = |object: Value| (ObjectName::of(&object), object);
        let lists = CLASSES.iter().map(async |class| {
            let objects = client.list_of(class.kind, None).await?;
            anyhow::Ok((class.kind.name, objects.into_iter().map(named).collect()))
        });
        Ok(Self(try_join_all(lists).await?.into_iter().collect()))
    }

    pub fn get(&self, class: &Class, name: &ObjectName) -> Option<&Value> {
        self.0.get(class.kind.name)?.get(name)
    }

    pub fn all(&self) -> impl Iterator<Item = (&'static Class, &ObjectName, &Value)> {
        CLASSES.iter().flat_map(|class| {
            let objects = self.0.get(class.kind.name).into_iter().flatten();
            objects.map(move |(name, object)| (class, name, object))
        })
    }

    /// Whether the server has another object of that name.
    pub fn contradicts(&self, object: &Object) -> bool {
        self.get(object.class, &object.name()).is_some_and(|stored| differs(object, stored))
    }
}

/// The object, with what the stored one has that is not the user's to say.
pub fn merged(object: &Object, stored: Option<&Value>) -> Value {
    let mut json = object.json.clone();
    store_defaults(object.class.kind, &mut json);
    let Some(stored) = stored else { return json };
    for member in ["resourceVersion", "finalizers", "ownerReferences"] {
        if let Some(value) = stored["metadata"].get(member) {
            json["metadata"][member] = value.clone();
        }
    }
    if let Some(reference) =
        json.pointer_mut("/spec/package/packageref").and_then(Value::as_object_mut)
    {
        reference.remove("resourceversion");
        reference.extend(
            stored.pointer(MARKER).map(|marker| ("resourceversion".into(), marker.clone())),
        );
    }
    if let Some(built) = object.typed().and_then(|package| build_to_keep(&package, stored)) {
        json["spec"]["deployment"] = json!(built);
    }
    let mut kept = None;
    if object.typed().is_some_and(|route| has_a_canarys_weights(&route, stored)) {
        json["spec"]["functionref"] = stored["spec"]["functionref"].clone();
        kept = Some(annotation::CANARY_WEIGHTS);
    }
    if let Some(CanaryConfig { spec, .. }) = object.typed()
        && CanaryConfig::from_value(stored.clone()).is_ok_and(|old| old.spec == spec)
    {
        kept = Some(annotation::ABORT);
    }
    if let Some((key, value)) =
        kept.and_then(|key| Some((key, stored["metadata"]["annotations"].get(key)?)))
    {
        json["metadata"]["annotations"][key] = value.clone();
    }
    json
}

/// Whether a canary wrote the stored weights, and the file's have not changed since the last apply.
fn has_a_canarys_weights(wanted: &HttpTrigger, stored: &Value) -> bool {
    HttpTrigger::from_value(stored.clone()).is_ok_and(|HttpTrigger { metadata, spec, .. }| {
        let says = |key, functions: String| metadata.annotation(key) == Some(&functions);
        says(annotation::CANARY_WEIGHTS, spec.functionref.summary())
            && says(annotation::APPLIED_FUNCTIONS, wanted.spec.functionref.summary())
            // An import gives the weights as they were, whoever wrote them.
            && wanted.metadata.annotation(annotation::CANARY_WEIGHTS).is_none()
    })
}

/// A build's output stays until a later build replaces it.
fn build_to_keep(wanted: &Package, stored: &Value) -> Option<Archive> {
    if wanted.spec.source.is_empty() {
        return None;
    }
    let stored = Package::from_value(stored.clone()).ok()?;
    let (record, given) = (&stored.status.build, wanted.spec.deployment.identity());
    let is_built = !stored.spec.source.is_empty() && stored.build_status() != BuildStatus::None;
    // Without a record, the old output would be taken for the new source's.
    let is_safe = !record.inputs.is_empty() || stored.build_inputs() == wanted.build_inputs();
    let is_kept = is_built && is_safe && (given.is_empty() || given == record.deployment);
    Some(stored.spec.deployment).filter(|built| is_kept && !built.is_empty())
}

pub fn differs(object: &Object, stored: &Value) -> bool {
    let mut old = Object::new(object.class, stored.clone()).json;
    store_defaults(object.class.kind, &mut old);
    let new = Object::new(object.class, merged(object, Some(stored))).json;
    old != new && essence(object.class, old) != essence(object.class, new)
}

/// What two objects are compared by.
fn essence(class: &Class, object: Value) -> Option<[Value; 5]> {
    let mut object = (class.canonical)(object).ok()?;
    let mut metadata = object["metadata"].take();
    let encoded = |values: BTreeMap<_, _>| {
        values.into_iter().map(|(key, value): (String, _)| (key, json!(Base64(value)))).collect()
    };
    object["metadata"] = json!({});
    let of_secret = Some(object["type"].take())
        .filter(|given| given != "Opaque" && given != "" && class.is::<Secret>());
    let is_fixed = class.is_configuration() && object["immutable"] == true;
    // Kubernetes moves a secret's `stringData` into its `data`.
    let content = match class.kind {
        Secret::KIND => encoded(Secret::from_value(object).ok()?.values()),
        ConfigMap::KIND => encoded(ConfigMap::from_value(object).ok()?.values()),
        _ => object["spec"].take(),
    };
    Some([
        metadata["labels"].take(),
        metadata["annotations"].take(),
        content,
        of_secret.into(),
        is_fixed.into(),
    ])
}
