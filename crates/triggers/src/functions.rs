//! What the triggers need to know of each function, version and alias.

use std::sync::Arc;

use fissile_model::validate::Validate;
use fissile_model::{
    Function, FunctionAlias, FunctionVersion, Invocation, ObjectName, Resource, callee,
};
use fissile_reconcile::{Batch, Change, Mirror, Watches};
use fissile_store::{Record, Source};
use tokio::sync::watch;

use crate::status::Problem;

const FUNCTIONS: &str = Function::KIND.plural;
const ALIASES: &str = FunctionAlias::KIND.plural;

#[derive(PartialEq)]
struct Entry {
    /// What it asks for its async calls, if anything.
    invocation: Option<Arc<Invocation>>,
    outage: Option<String>,
}

#[derive(Default)]
struct Known {
    functions: Mirror<Entry>,
    /// Each with its function.
    versions: Mirror<(String, Entry)>,
    aliases: Mirror<String>,
}

impl Known {
    /// An alias has its function's policy for async calls.
    fn get(&self, callee: &ObjectName) -> Option<&Entry> {
        let Some(name) = callee.qualifier() else { return self.functions.get(callee) };
        let (name, function) = (ObjectName::new(&callee.namespace, name), callee.function());
        match self.versions.get(&name) {
            Some((of, entry)) if *of == function.name => Some(entry),
            _ => self
                .functions
                .get(&function)
                .filter(|_| self.aliases.get(&name) == Some(&function.name)),
        }
    }

    /// Returns whether anything has changed.
    fn note(&mut self, collection: &str, change: Change) -> bool {
        let function_in = |record: &Record| callee::function_in(&record.json);
        let changed = match collection {
            FUNCTIONS => self.functions.update(change, |record| Some(read(record))),
            ALIASES => self.aliases.update(change, function_in),
            _ => self.versions.update(change, |record| {
                let function = FunctionVersion::from_json(&record.json).ok()?.as_function();
                let name = function.metadata.name.clone();
                Some((name, Entry { invocation: invocation_of(function), outage: None }))
            }),
        };
        !changed.is_empty()
    }
}

/// `None` until they have been listed.
#[derive(Default)]
pub(crate) struct Functions(watch::Sender<Option<Known>>);

impl Functions {
    /// Never returns.
    pub async fn follow(&self, source: Arc<dyn Source>) {
        let collections = [FUNCTIONS, FunctionVersion::KIND.plural, ALIASES];
        let note = |batch: Batch| {
            self.0.send_if_modified(|all| {
                let (is_first, known) = (all.is_none(), all.get_or_insert_default());
                batch.into_iter().fold(is_first, |any, (of, change)| known.note(of, change) || any)
            });
        };
        Watches::default().require(source, &collections).run(note).await
    }

    pub async fn listed(&self) {
        let _ = self.0.subscribe().wait_for(Option::is_some).await;
    }

    pub fn has(&self, callee: &ObjectName) -> bool {
        self.0.borrow().as_ref().is_some_and(|all| all.get(callee).is_some())
    }

    pub fn invocation(&self, callee: &ObjectName) -> Arc<Invocation> {
        let all = self.0.borrow();
        all.as_ref().and_then(|all| all.get(callee)?.invocation.clone()).unwrap_or_default()
    }

    /// Tells whether a callee can be called, now and after each change. Never returns.
    pub async fn observe(&self, callee: &ObjectName, tell: impl Fn(Result<(), Problem>)) {
        let mut changes = self.0.subscribe();
        loop {
            let state = changes.borrow_and_update().as_ref().map(|all| match all.get(callee) {
                Some(Entry { outage: Some(why), .. }) if callee.qualifier().is_none() => {
                    Err(Problem::new("FunctionNotReady", why))
                }
                Some(_) => Ok(()),
                None => Err(Problem::new("FunctionNotFound", callee::missing(&callee.name))),
            });
            state.into_iter().for_each(&tell);
            let _ = changes.changed().await;
        }
    }
}

fn invocation_of(function: Function) -> Option<Arc<Invocation>> {
    function.validate(None).is_ok().then(|| function.spec.invocation.into())
}

fn read(record: &Record) -> Entry {
    // Most have none, and are not worth parsing.
    let json = Some(&record.json).filter(|json| json.contains("\"invocation\""));
    let function = json.and_then(|json| Function::from_json(json).ok());
    let invocation = function.and_then(invocation_of);
    Entry { invocation, outage: Function::outage_in(&record.json) }
}
