//! Keeps an object in a cluster as it is wanted, by server-side apply, and only when it differs.

use fissile_model::{ObjectName, sha256_hex};
use fissile_store::kubernetes::Api;
use fissile_store::{Error, Record};
use serde_json::Value;

/// On the object, a digest of what was applied. It tells of a field that is no longer wanted.
const APPLIED: &str = "fissile/applied";

/// An object as it is to be applied.
pub struct Declared(pub Value);

impl Declared {
    pub fn new(mut object: Value) -> Self {
        fissile_model::drop_nulls(&mut object);
        object["metadata"]["annotations"][APPLIED] =
            sha256_hex(object.to_string().as_bytes())[..16].into();
        Self(object)
    }

    /// What the API server or others have added does not count.
    pub fn is_met_by(&self, actual: &Value) -> bool {
        holds(actual, &self.0)
    }

    /// An apply leaves what others have added to a spec, and this removes it.
    pub async fn restore(
        mut self,
        api: &Api,
        plural: &str,
        actual: &Value,
    ) -> Result<Record, Error> {
        self.0["metadata"]["resourceVersion"] = actual["metadata"]["resourceVersion"].clone();
        let member = if actual["spec"].is_null() { "data" } else { "spec" };
        fissile_store::kubernetes::record(api.overwrite(plural, &self.0, member).await?)
    }

    /// For an object that others may not add to, as what they add could open it to requests. Its
    /// finalizers stay, because a load balancer's controller holds it by one until it has cleaned up.
    pub async fn replace(
        mut self,
        api: &Api,
        plural: &str,
        actual: &Value,
    ) -> Result<Record, Error> {
        for member in ["resourceVersion", "finalizers"] {
            self.0["metadata"][member] = actual["metadata"][member].clone();
        }
        fissile_store::kubernetes::record(api.replace(plural, &self.0).await?)
    }

    /// `actual` is the object as it was last seen, and the write fails if it has changed since.
    pub async fn apply(
        mut self,
        api: &Api,
        plural: &str,
        actual: Option<&Value>,
    ) -> Result<Record, Error> {
        if let Some(metadata) = actual.map(|actual| &actual["metadata"]) {
            let ObjectName { namespace, name } = ObjectName::of(&self.0);
            self.0["metadata"]["resourceVersion"] = match metadata["annotations"][APPLIED] {
                Value::Null => api.take_over(plural, &namespace, &name).await?,
                _ => metadata["resourceVersion"].clone(),
            };
        }
        fissile_store::kubernetes::record(api.apply(plural, &self.0).await?)
    }
}

fn holds(whole: &Value, part: &Value) -> bool {
    match (whole, part) {
        (_, Value::Object(members)) => members.iter().all(|(key, part)| holds(&whole[key], part)),
        (Value::Array(wholes), Value::Array(parts)) => {
            wholes.len() == parts.len() && wholes.iter().zip(parts).all(|(a, b)| holds(a, b))
        }
        // The API server leaves out what is empty.
        (Value::Null, Value::Array(parts)) => parts.is_empty(),
        (Value::Null, Value::String(text)) => text.is_empty(),
        _ => whole == part,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn what_others_add_is_no_drift_and_a_change_on_either_side_is() {
        let declared = |spec| Declared::new(json!({ "metadata": { "name": "a" }, "spec": spec }));
        let wanted = declared(json!({ "image": "one", "args": [], "port": 1, "user": null }));
        let mut actual = wanted.0.clone();
        actual["spec"] = json!({ "image": "one", "port": 1, "policy": "default" });
        assert!(wanted.is_met_by(&actual));
        assert!(!declared(json!({ "image": "one", "args": [] })).is_met_by(&actual));
        actual["spec"]["image"] = "two".into();
        assert!(!wanted.is_met_by(&actual));
    }
}
