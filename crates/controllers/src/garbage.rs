//! Has unused archives collected from time to time, and tells the collector what packages let go of.

use std::time::Duration;

use fissile_control::storage::{Collector, digests};
use fissile_model::api::Collection;
use fissile_model::report::Collected;
use fissile_model::{Package, Resource};
use fissile_reconcile::{Mirror, Watches};

/// Never returns. A zero interval leaves collecting to requests.
pub async fn run(collector: Collector, interval: Duration) {
    let timer = async {
        while !interval.is_zero() {
            tokio::time::sleep(interval).await;
            match collector.collect(&Collection::default()).await {
                Ok(Collected { archives, .. }) if archives.is_empty() => {}
                Ok(Collected { archives, bytes, .. }) => {
                    tracing::info!("removed {} unused archives, {bytes} bytes", archives.len());
                }
                Err(error) => tracing::warn!("cannot collect unused archives: {error}"),
            }
        }
    };
    let mut named = Mirror::<Vec<String>>::default();
    let packages = Watches::default().require(collector.store.clone(), &[Package::KIND.plural]);
    let noting = packages.run(|batch| {
        let mut released = Vec::new();
        for (_, change) in batch {
            named.apply(change, |record, before| {
                let now: Vec<_> = digests(record).map(String::from).collect();
                released.extend(before.into_iter().flatten().filter(|id| !now.contains(id)));
                (!now.is_empty()).then_some(now)
            });
        }
        collector.note_released(released);
    });
    tokio::join!(timer, noting);
}
