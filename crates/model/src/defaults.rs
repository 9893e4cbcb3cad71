//! The few defaults that are written into an object, because Fission stores them too.

use serde_json::Value;

use crate::{Environment, Function, Kind, Resource, TimeTrigger};

pub fn store_defaults(kind: Kind, object: &mut Value) {
    let mut fill = |place: &str, member: &str, default: Value| {
        if let Some(members) = object.pointer_mut(place).and_then(Value::as_object_mut)
            && members.get(member).is_none_or(|given| given.is_null() || given == "")
        {
            members.insert(member.into(), default);
        }
    };
    match kind {
        Environment::KIND => {
            fill("/spec", "terminationGracePeriod", Environment::GRACE_PERIOD.into())
        }
        Function::KIND => {
            fill("/spec/streaming", "protocol", "auto".into());
            fill("/spec/versioning", "mode", "auto".into());
        }
        TimeTrigger::KIND => {
            fill("/spec", "method", "POST".into());
            fill("/spec", "subpath", "/".into());
        }
        _ => {}
    }
}
