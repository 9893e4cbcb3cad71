//! Follows the store, and builds route tables off the request threads.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fissile_model::kinds::RELEASES;
use fissile_reconcile::{Watches, vital};
use fissile_store::{Source, Version};
use futures_util::StreamExt;
use tokio::sync::watch;

use crate::catalog::Catalog;
use crate::config::Config;
use crate::decision::Core;

const BUILDER: &str = "the builder of route tables";
const NOTICEABLE: Duration = Duration::from_millis(2);
const LONGEST_REST: Duration = Duration::from_millis(100);

/// How far a router has caught up with the store.
#[derive(Clone)]
pub struct Progress(pub(super) watch::Receiver<Applied>);

/// The last version of each collection that the router follows.
pub(super) type Applied = BTreeMap<&'static str, Option<Version>>;

pub(super) fn nothing_applied(config: &Config) -> Applied {
    Catalog::collections(config).into_iter().map(|collection| (collection, None)).collect()
}

impl Progress {
    /// Resolves when requests are routed by this version of the collection, or a later one.
    pub async fn reached(mut self, collection: &str, version: Version) {
        let _ = self
            .0
            .wait_for(|all| all.get(collection).is_none_or(|last| *last >= Some(version)))
            .await;
    }

    /// Keeps what the executor is told of it, until the router drains.
    pub(super) async fn publish(
        mut self,
        to: watch::Sender<BTreeMap<String, Version>>,
        mut draining: watch::Receiver<bool>,
    ) {
        let following = async {
            loop {
                let all = self.0.borrow_and_update().clone();
                let now =
                    RELEASES.map(|it| (it.into(), all.get(it).copied().flatten().unwrap_or(0)));
                let now = BTreeMap::from(now);
                to.send_if_modified(|told| std::mem::replace(told, now) != *told);
                let Ok(()) = self.0.changed().await else { return };
            }
        };
        tokio::select! {
            () = following => {}
            _ = draining.wait_for(|is_draining| *is_draining) => {}
        }
        to.send_replace(BTreeMap::new());
    }

    pub(super) async fn loaded(mut self) {
        let _ = self.0.wait_for(|all| all.values().all(Option::is_some)).await;
    }
}

pub(super) async fn build_forever(
    core: Arc<Core>,
    mut catalog: Catalog,
    source: Arc<dyn Source>,
    progress: watch::Sender<Applied>,
) {
    let (_vital, mut applied) = (vital::Guard(BUILDER), progress.borrow().clone());
    let mut batches =
        Watches::default().require(source, &Catalog::collections(&core.config)).start();
    while let Some(batch) = batches.next().await {
        let (core, began) = (core.clone(), Instant::now());
        let build = move || {
            let _vital = vital::Guard(BUILDER);
            for (collection, change) in batch {
                applied.insert(collection, Some(change.version()));
                catalog.apply(collection, change);
            }
            if let Some((table, routes)) = catalog.build() {
                core.table.store(table);
                core.metrics.routes.set(routes as i64);
            }
            catalog.tidy();
            (catalog, applied)
        };
        let Ok(built) = tokio::task::spawn_blocking(build).await else { return };
        (catalog, applied) = built;
        progress.send_replace(applied.clone());
        // However fast changes come, building takes at most half a core.
        if began.elapsed() >= NOTICEABLE {
            tokio::time::sleep(began.elapsed().min(LONGEST_REST)).await;
        }
    }
}
