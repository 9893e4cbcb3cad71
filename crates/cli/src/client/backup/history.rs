//! The histories of functions and aliases in an export. They are in the status, which no object there has.

use anyhow::Result;
use fissile_model::{Function, FunctionAlias, HistoryEntry, ObjectName, Resource};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::client::Session;
use crate::client::manifest::{Class, Object, relocate};
use crate::client::reconcile::Live;
use crate::output;

#[derive(Serialize, Deserialize)]
pub struct History {
    kind: String,
    #[serde(flatten)]
    name: ObjectName,
    entries: Vec<Value>,
}

impl History {
    pub fn of(live: &Live, object: &Object, with_functions: bool) -> Option<Self> {
        let is_wanted =
            object.class.is::<FunctionAlias>() || (with_functions && object.class.is::<Function>());
        let entries =
            live.get(object.class, &object.name()).filter(|_| is_wanted)?["status"]["history"]
                .as_array()?;
        Some(Self {
            kind: object.class.kind.name.into(),
            name: object.name(),
            entries: entries.clone(),
        })
    }

    fn revisions(&self) -> impl Iterator<Item = HistoryEntry> {
        self.entries.iter().filter_map(|entry| HistoryEntry::deserialize(entry).ok())
    }

    pub fn archives(&self) -> Vec<String> {
        self.revisions()
            .flat_map(|entry| Vec::from_iter(entry.snapshot.archives().map(String::from)))
            .collect()
    }

    /// Leaves out the entries whose code is lost, since an import could not put those back.
    pub fn forget(&mut self, lost: &[String]) {
        let is_whole = |entry: HistoryEntry| {
            entry.snapshot.archives().all(|id| !lost.iter().any(|it| it == id))
        };
        self.entries.retain(|entry| HistoryEntry::deserialize(entry).is_ok_and(is_whole));
    }

    /// The function as each entry has it.
    pub fn as_objects(&self) -> impl Iterator<Item = Object> {
        let function = |entry: HistoryEntry| {
            Function::new(fissile_model::ObjectMeta::named(&self.name), entry.snapshot.spec)
        };
        self.revisions().map(move |entry| {
            Object::new(Class::of::<Function>(), serde_json::json!(function(entry)))
        })
    }

    pub async fn restore(mut self, session: &Session, into: Option<&str>) -> Result<()> {
        let Some(kind) = Class::named(&self.kind).map(|class| class.kind) else { return Ok(()) };
        if let Some(namespace) = into {
            self.name.namespace = namespace.into();
            for entry in &mut self.entries {
                for pointer in ["/snapshot", "/snapshot/package"] {
                    entry
                        .pointer_mut(pointer)
                        .into_iter()
                        .for_each(|it| relocate(Function::KIND, it, namespace, true));
                }
            }
        }
        match session.client.restore_history(kind, &self.name, &self.entries).await {
            // It was skipped.
            Err(error) if error.has_reason("NotFound") => {}
            Err(error) if error.has_reason("Forbidden") => output::warn(format_args!(
                "the history of {} {} is left out: {error}",
                kind.noun, self.name
            )),
            outcome => outcome?,
        }
        Ok(())
    }
}
