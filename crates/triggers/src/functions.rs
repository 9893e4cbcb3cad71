//! What the triggers need to know of each function.

use std::sync::Arc;

use fissile_model::validate::Validate;
use fissile_model::{Function, Invocation, ObjectName, Resource};
use fissile_reconcile::Mirror;
use fissile_reconcile::follow;
use fissile_store::{Record, Source};
use futures_util::StreamExt;
use tokio::sync::watch;

use crate::status::Problem;

#[derive(PartialEq)]
struct Entry {
    /// What it asks for its async calls, if anything.
    invocation: Option<Arc<Invocation>>,
    outage: Option<String>,
}

/// `None` until the functions have been listed.
#[derive(Default)]
pub(crate) struct Functions(watch::Sender<Option<Mirror<Entry>>>);

impl Functions {
    /// Never returns.
    pub async fn follow(&self, source: Arc<dyn Source>) {
        let mut changes = follow(source, Function::KIND.plural);
        while let Some(change) = changes.next().await {
            self.0.send_if_modified(|all| {
                let is_first = all.is_none();
                !all.get_or_insert_default().update(change, |record| Some(read(record))).is_empty()
                    || is_first
            });
        }
    }

    pub async fn listed(&self) {
        let _ = self.0.subscribe().wait_for(Option::is_some).await;
    }

    pub fn invocation(&self, function: &ObjectName) -> Arc<Invocation> {
        let all = self.0.borrow();
        all.as_ref().and_then(|all| all.get(function)?.invocation.clone()).unwrap_or_default()
    }

    /// Tells whether a function can be called, now and after each change. Never returns.
    pub async fn observe(&self, function: &ObjectName, tell: impl Fn(Result<(), Problem>)) {
        let mut changes = self.0.subscribe();
        loop {
            let state = changes.borrow_and_update().as_ref().map(|all| match all.get(function) {
                Some(Entry { outage: None, .. }) => Ok(()),
                Some(Entry { outage: Some(why), .. }) => Err(Problem::new("FunctionNotReady", why)),
                None => {
                    let why = format!("function '{}' does not exist", function.name);
                    Err(Problem::new("FunctionNotFound", why))
                }
            });
            state.into_iter().for_each(&tell);
            let _ = changes.changed().await;
        }
    }
}

fn read(record: &Record) -> Entry {
    // Most have none, and are not worth parsing.
    let json = Some(&record.json).filter(|json| json.contains("\"invocation\""));
    let function = json.and_then(|json| Function::from_json(json).ok());
    let invocation =
        function.filter(|it| it.validate(None).is_ok()).map(|it| it.spec.invocation.into());
    Entry { invocation, outage: Function::outage_in(&record.json) }
}
