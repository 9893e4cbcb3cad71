//! Follows the store, and builds route tables off the request threads.

use std::sync::Arc;
use std::time::{Duration, Instant};

use fissile_model::{Function, HttpTrigger, Resource};
use fissile_store::{Source, Version, batches, follow};
use futures_util::{StreamExt, stream};
use tokio::sync::watch;

use crate::decision::Core;
use crate::table::Catalog;

/// However many changes have come meanwhile, up to this, make one table.
const BATCH: usize = 4096;
const NOTICEABLE: Duration = Duration::from_millis(2);
const LONGEST_REST: Duration = Duration::from_millis(100);

/// How far a router has caught up with the store.
#[derive(Clone)]
pub struct Progress(pub(super) watch::Receiver<Applied>);

#[derive(Clone, Copy, Default)]
pub(super) struct Applied {
    functions: Option<Version>,
    triggers: Option<Version>,
}

impl Progress {
    /// Resolves when requests are routed by this version of the collection, or a later one.
    pub async fn reached(mut self, collection: &str, version: Version) {
        let applied = |applied: &Applied| match collection {
            _ if collection == Function::KIND.plural => applied.functions >= Some(version),
            _ if collection == HttpTrigger::KIND.plural => applied.triggers >= Some(version),
            _ => true,
        };
        let _ = self.0.wait_for(applied).await;
    }

    pub(super) async fn loaded(self) {
        self.clone().reached(Function::KIND.plural, 0).await;
        self.reached(HttpTrigger::KIND.plural, 0).await;
    }
}

pub(super) async fn build_forever(
    core: Arc<Core>,
    mut catalog: Catalog,
    source: Arc<dyn Source>,
    progress: watch::Sender<Applied>,
) {
    let functions = follow(source.clone(), Function::KIND.plural).map(|change| (true, change));
    let triggers = follow(source, HttpTrigger::KIND.plural).map(|change| (false, change));
    let (mut batches, mut applied) =
        (batches(stream::select(functions, triggers), BATCH), Applied::default());
    while let Some(batch) = batches.next().await {
        let (core, began) = (core.clone(), Instant::now());
        let build = move || {
            for (is_function, change) in batch {
                let version = Some(change.version());
                if is_function {
                    applied.functions = version;
                    catalog.apply_function(change);
                } else {
                    applied.triggers = version;
                    catalog.apply_trigger(change);
                }
            }
            if let Some((table, routes)) = catalog.build() {
                core.table.store(Arc::new(table));
                core.metrics.routes.set(routes as i64);
                catalog.tidy();
            }
            (catalog, applied)
        };
        let Ok(built) = tokio::task::spawn_blocking(build).await else { return };
        (catalog, applied) = built;
        progress.send_replace(applied);
        // However fast changes come, building takes at most half a core.
        if began.elapsed() >= NOTICEABLE {
            tokio::time::sleep(began.elapsed().min(LONGEST_REST)).await;
        }
    }
}
