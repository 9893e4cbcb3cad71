//! The one way in which a status is written: by compare-and-swap, and only if it differs.
//!
//! It works on JSON, because an object may be too wrong to have a type, and because a status may hold
//! what other writers or a newer release have put there.

use fissile_model::{Conditions, ObjectName, Resource};
use fissile_store::{Error, Record, Store};
use serde::Serialize;
use serde_json::{Value, json};

const MOST_CONFLICTS: usize = 20;

/// `edit` gets the object as it is now, and may change its status. Returns the object as it then is.
pub async fn edit(
    store: &dyn Store,
    collection: &str,
    name: &ObjectName,
    mut edit: impl FnMut(&mut Value),
) -> Result<Record, Error> {
    for _ in 0..MOST_CONFLICTS {
        let record = store.get(collection, &name.namespace, &name.name).await?;
        match edit_version(store, collection, record, &mut edit).await {
            Err(Error::Conflict) => {}
            outcome => return outcome,
        }
    }
    Err(Error::Conflict)
}

/// As [`edit`], for a status that follows from one version of the object and holds for no other.
pub async fn edit_version(
    store: &dyn Store,
    collection: &str,
    record: Record,
    edit: impl FnOnce(&mut Value),
) -> Result<Record, Error> {
    let mut object = record.to_value()?;
    let before = object["status"].clone();
    edit(&mut object);
    if object["status"] == before {
        Ok(record)
    } else {
        store.update_status(collection, object).await
    }
}

/// As [`edit`], by the object's type. `describe` gives a new status, or `None` to leave it.
pub async fn replace<R: Resource, S: Serialize>(
    store: &dyn Store,
    name: &ObjectName,
    describe: impl Fn(R) -> Option<S>,
) -> Result<Record, Error> {
    edit(store, R::KIND.plural, name, |object| {
        if let Some(status) = R::from_value(object.clone()).ok().and_then(&describe) {
            object["status"] = json!(status);
        }
    })
    .await
}

/// Changes an object's conditions. Returns whether they differ now.
pub fn edit_conditions(object: &mut Value, edit: impl FnOnce(&mut Conditions)) -> bool {
    let before: Conditions =
        serde_json::from_value(object["status"]["conditions"].clone()).unwrap_or_default();
    let mut conditions = before.clone();
    edit(&mut conditions);
    if conditions != before {
        object["status"]["conditions"] = json!(conditions);
    }
    conditions != before
}

/// An object that is gone needs no status.
pub fn unless_gone<T>(outcome: Result<T, Error>) -> Result<(), Error> {
    match outcome {
        Ok(_) | Err(Error::NotFound) => Ok(()),
        Err(error) => Err(error),
    }
}
