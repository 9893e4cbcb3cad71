//! Reads and writes objects for the routes. Every write passes the same checks, whichever route makes it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use fissile_model::author::ADMIN;
use fissile_model::validate::{Invalid, Problem};
use fissile_model::{
    Function, FunctionVersion, ObjectMeta, ObjectName, Resource, annotation, schema,
};
use fissile_store::{Error, Record};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::admit::{Admit, Rejection};
use super::resources::about;
use super::rights::Caller;
use super::{Api, ApiError};

/// A write is answered once the router acts on it, or after this long.
const ROUTING_PATIENCE: Duration = Duration::from_secs(1);
const MOST_CONFLICTS: usize = 20;

pub(super) struct Written {
    pub object: Value,
    pub warnings: Vec<Problem>,
}

impl Api {
    pub(super) async fn record<R: Resource>(&self, name: &ObjectName) -> Result<Record, ApiError> {
        self.store.get(R::KIND.plural, &name.namespace, &name.name).await.map_err(about::<R>(name))
    }

    pub(super) async fn get<R: Resource>(&self, name: &ObjectName) -> Result<R, ApiError> {
        R::from_json(&self.record::<R>(name).await?.json)
            .map_err(|it| ApiError::invalid(R::KIND, it))
    }

    pub async fn find<R: Resource>(&self, name: &ObjectName) -> Result<Option<R>, ApiError> {
        match self.get(name).await {
            Err(error) if error.is_not_found() => Ok(None),
            outcome => outcome.map(Some),
        }
    }

    /// Those of a namespace in which this name stands. Only they are parsed.
    pub(super) async fn mentioning<R: Resource>(
        &self,
        name: &ObjectName,
    ) -> Result<Vec<R>, ApiError> {
        let listing = self.store.list(R::KIND.plural, Some(&name.namespace)).await;
        let records = listing.map_err(|error| ApiError::store(R::KIND.plural, error))?.records;
        let quoted = format!("\"{}", name.name);
        let records = records.iter().filter(|record| record.json.contains(&quoted));
        Ok(records.filter_map(|record| R::from_json(&record.json).ok()).collect())
    }

    pub(super) async fn routed<R: Resource>(&self, record: &Record) {
        let routing = self.platform.routed(R::KIND.plural, record.version);
        let _ = tokio::time::timeout(ROUTING_PATIENCE, routing).await;
    }

    pub(super) async fn create<R: Admit>(
        &self,
        caller: &Caller,
        object: &R,
    ) -> Result<R, ApiError> {
        let written = self.put::<R>(caller, json!(object), None, false).await?;
        R::from_value(written.object).map_err(ApiError::internal)
    }

    /// Changes only what `edit` changes, whoever else writes meanwhile.
    pub(super) async fn edit<R: Admit>(
        &self,
        caller: &Caller,
        name: &ObjectName,
        edit: impl Fn(&mut R) -> Result<(), ApiError>,
    ) -> Result<R, ApiError> {
        for _ in 0..MOST_CONFLICTS {
            let mut object = self.get(name).await?;
            edit(&mut object)?;
            match self.put::<R>(caller, json!(object), Some(&name.name), false).await {
                Err(error) if error.0.reason == "Conflict" => {}
                outcome => return R::from_value(outcome?.object).map_err(ApiError::internal),
            }
        }
        Err(about::<R>(name)(Error::Conflict))
    }

    /// Replaces the object called `existing`, or creates one.
    pub(super) async fn put<R: Admit>(
        &self,
        caller: &Caller,
        mut object: Value,
        existing: Option<&str>,
        is_dry: bool,
    ) -> Result<Written, ApiError> {
        let invalid = |invalid| ApiError::invalid(R::KIND, invalid);
        let typed = R::from_value(object.clone()).map_err(invalid)?;
        if let Some(field) = misplaced_list(&object, &schema_of::<R>()) {
            return Err(invalid(Invalid::field(
                field.trim_start_matches('.'),
                "must be an object",
            )));
        }
        let name = typed.metadata().object_name();
        caller.require(Some(&name.namespace))?;
        if let Some(expected) = existing.filter(|expected| *expected != name.name) {
            let message = format!("must be '{expected}', as in the path");
            return Err(invalid(Invalid::field("metadata.name", message)));
        }
        let old = match (self.record::<R>(&name).await, existing) {
            (Ok(record), Some(_)) if is_stale(typed.metadata(), &record) => {
                return Err(about::<R>(&name)(Error::Conflict));
            }
            (Ok(record), Some(_)) => R::from_json(&record.json).ok(),
            (Ok(_), None) => return Err(about::<R>(&name)(Error::AlreadyExists)),
            (Err(error), None) if error.is_not_found() => None,
            (Err(error), _) => return Err(error),
        };
        let mut warnings = typed.validate(old.as_ref()).map_err(invalid)?;
        self.authorize(caller, &typed, old.as_ref()).await?;
        // Whoever may write it may abort it.
        let is_the_same = old.as_ref().is_some_and(|old| {
            old.promotes() == typed.promotes() && json!(old)["spec"] == json!(typed)["spec"]
        });
        let only_aborts = is_the_same && typed.metadata().annotation(annotation::ABORT).is_some();
        if let Some(version) = typed.promotes().filter(|_| !only_aborts)
            && let Some(version) = self.find::<FunctionVersion>(&version).await?
        {
            let live = self.find::<Function>(&version.function()).await?;
            self.authorize(caller, &version.as_function(), live.as_ref()).await?;
        }
        let hold = if R::NAMES_CODE { Some(self.storage.hold().await) } else { None };
        warnings.extend(typed.admit(self).await.map_err(|rejection| match rejection {
            Rejection::Invalid(problems) => invalid(problems),
            Rejection::Storage(error) => ApiError::archive("", error),
        })?);
        fissile_model::store_defaults(R::KIND, &mut object);
        if is_dry {
            return Ok(Written { object, warnings });
        }
        // Not in a dry run, which an import makes of all its objects before it writes any.
        for (field, version) in typed.versions() {
            if self.find::<FunctionVersion>(&typed.metadata().sibling(version)).await?.is_none() {
                return Err(invalid(Invalid::field(
                    field,
                    format!("version '{version}' does not exist"),
                )));
            }
        }
        self.note_author(caller, &mut object, old.as_ref());
        // The caller has every namespace, or one whose archives these are.
        for (_, id) in typed.archives() {
            let given = self.storage.give(id, Some(&name.namespace)).await;
            given.map_err(|error| ApiError::archive(id, error))?;
        }
        let record = match existing {
            Some(_) => self.store.update(R::KIND.plural, object).await,
            None => self.store.create(R::KIND.plural, object).await,
        };
        drop(hold);
        let record = record.map_err(about::<R>(&name))?;
        self.routed::<R>(&record).await;
        Ok(Written { object: record.to_value().map_err(ApiError::internal)?, warnings })
    }

    async fn authorize<R: Admit>(
        &self,
        caller: &Caller,
        new: &R,
        old: Option<&R>,
    ) -> Result<(), ApiError> {
        if let Some((what, wanted)) = new.host_access().filter(|_| caller.require_owner().is_err())
            && old.and_then(|old| old.host_access()).is_none_or(|(_, had)| had != wanted)
            && !self.platform.info().kubernetes
        {
            let message = format!(
                "{what} can open the server's files to code, so only the holder of the install's token may set that"
            );
            return Err(ApiError::new(403, "Forbidden", message));
        }
        match caller.token() {
            Some(token) => self.confine(token, new, old).await,
            None => Ok(()),
        }
    }

    /// A write that changes nothing keeps the author. On one machine the install's token goes unnamed.
    fn note_author<R: Admit>(&self, caller: &Caller, object: &mut Value, old: Option<&R>) {
        let Ok(new) = R::from_value(object.clone()) else { return };
        let Some(work) = new.authored() else { return };
        let same = old.filter(|old| old.authored().is_some_and(|it| it.work() == work.work()));
        let is_named = caller.name() != ADMIN || self.platform.info().kubernetes;
        let note = match same {
            Some(old) => old.metadata().annotation(annotation::AUTHOR).map(String::from),
            None => (is_named && !caller.name().is_empty()).then(|| work.note_by(caller.name())),
        };
        match (note, object.pointer_mut("/metadata/annotations").and_then(Value::as_object_mut)) {
            (Some(note), _) => object["metadata"]["annotations"][annotation::AUTHOR] = note.into(),
            (None, annotations) => drop(annotations.map(|all| all.remove(annotation::AUTHOR))),
        }
    }
}

fn schema_of<R: Admit>() -> Arc<Value> {
    static KNOWN: Mutex<BTreeMap<&str, Arc<Value>>> = Mutex::new(BTreeMap::new());
    KNOWN.lock().entry(R::KIND.route).or_insert_with(|| schema::structural::<R>().into()).clone()
}

/// Serde reads a struct from a list too, which neither a cluster nor the CLI would take back.
fn misplaced_list(value: &Value, schema: &Value) -> Option<String> {
    match value {
        Value::Array(_) if schema["type"] == "object" => Some(String::new()),
        Value::Array(items) => items.iter().enumerate().find_map(|(index, item)| {
            Some(format!("[{index}]{}", misplaced_list(item, &schema["items"])?))
        }),
        Value::Object(members) => members.iter().find_map(|(key, member)| {
            Some(format!(".{key}{}", misplaced_list(member, schema["properties"].get(key)?)?))
        }),
        _ => None,
    }
}

/// The store checks this too, but not in a dry run.
fn is_stale(given: &ObjectMeta, stored: &Record) -> bool {
    !given.resource_version.is_empty() && given.resource_version != stored.version.to_string()
}
