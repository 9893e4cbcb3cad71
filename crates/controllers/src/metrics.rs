//! The control service's Prometheus metrics: archives, builds, canaries and versions.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use fissile_control::api::Api;
use fissile_exposition::{Family, LONG, Pieces, joined};
use fissile_model::{CanaryConfig, Resource};
use parking_lot::Mutex;
use tokio::time::timeout;

use crate::builds::Builds;

/// Listing a bucket is slow and costs money, so it is done no more often.
const LISTING_INTERVAL: Duration = Duration::from_secs(30);
/// A scrape does not wait longer for a listing, and then gives the last one's figures.
const LISTING_PATIENCE: Duration = Duration::from_millis(50);
const STORE_PATIENCE: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Metrics {
    api: Api,
    builds: Arc<Builds>,
    archives: Arc<Mutex<Archives>>,
}

#[derive(Default)]
struct Archives {
    listed: Option<Instant>,
    count_and_bytes: Option<[u64; 2]>,
}

impl Metrics {
    pub fn new(api: Api, builds: Arc<Builds>) -> Self {
        Self { api, builds, archives: Arc::default() }
    }

    pub async fn series(&self) -> Pieces {
        let (archives, canaries) = tokio::join!(self.archives(), self.canaries());
        joined([archives, canaries, self.builds(), self.versions()])
    }

    async fn archives(&self) -> Pieces {
        let is_due = self.archives.lock().listed.is_none_or(|at| at.elapsed() >= LISTING_INTERVAL);
        if is_due {
            self.archives.lock().listed = Some(Instant::now());
            let Self { api, archives, .. } = self.clone();
            let listing = tokio::spawn(async move {
                let all = api.storage.list().await.ok();
                let sums = all.map(|all| [all.len() as u64, all.iter().map(|it| it.size).sum()]);
                archives.lock().count_and_bytes = sums;
            });
            let _ = timeout(LISTING_PATIENCE, listing).await;
        }
        let families = [
            Family("fission_archives", "gauge", "Archives in storage."),
            Family("fission_archive_memory_bytes", "gauge", "Their size."),
        ];
        let values = self.archives.lock().count_and_bytes.into_iter().flatten();
        joined(families.into_iter().zip(values).map(|(family, value)| family.single(value)))
    }

    async fn canaries(&self) -> Pieces {
        let listing = timeout(STORE_PATIENCE, self.api.store.list(CanaryConfig::KIND.plural, None));
        let records = listing.await.into_iter().flatten().flat_map(|listing| listing.records);
        let all: Arc<[_]> =
            records.filter_map(|it| CanaryConfig::from_json(&it.json).ok()).collect();
        fn named(CanaryConfig { metadata, .. }: &CanaryConfig) -> [(&str, &str); 2] {
            [("canary_name", &metadata.name), ("canary_namespace", &metadata.namespace)]
        }
        let weight = Family("fissile_canary_weight", "gauge", "The new function's percentage.");
        let state = Family("fissile_canary_state", "gauge", "1, with the state as a label.");
        joined([
            weight.of(&all, move |canary, lines| {
                lines.value(
                    &named(canary),
                    canary.status.steps.last().map_or(0, |it| it.weight.into()),
                )
            }),
            state.of(&all, move |canary, lines| {
                let [name, namespace] = named(canary);
                lines.value(&[name, namespace, ("state", canary.state())], 1)
            }),
        ])
    }

    fn versions(&self) -> Pieces {
        let counts = Arc::from([self.api.publishing.clone()]);
        let published = Family(
            "fission_autopublish_total",
            "counter",
            "Looks at functions whose versioning is auto.",
        );
        let deleted =
            Family("fission_versiongc_deleted_total", "counter", "Versions that were collected.");
        let skipped =
            Family("fission_versiongc_skipped_total", "counter", "Times that one was spared.");
        joined([
            published.of(&counts, |counts, lines| {
                for (result, count) in
                    ["created", "unchanged", "deferred"].into_iter().zip(&counts.outcomes)
                {
                    lines.value(&[("result", result)], count.load(Relaxed));
                }
            }),
            deleted.single(counts[0].deleted.load(Relaxed)),
            skipped.of(&counts, |it, lines| {
                lines.value(&[("reason", "referenced")], it.skipped.load(Relaxed))
            }),
        ])
    }

    fn builds(&self) -> Pieces {
        let builds = Arc::from([self.builds.clone()]);
        let ended = Family("fissile_builds_total", "counter", "Builds that have ended.");
        let times = Family("fissile_build_seconds", "histogram", "Their time, waits included.");
        let active =
            Family("fissile_builds_active", "gauge", "Builds that run or wait for a turn.");
        joined([
            ended.of(&builds, |builds, lines| {
                for (outcome, count) in ["failed", "succeeded"].into_iter().zip(&builds.ended) {
                    lines.value(&[("outcome", outcome)], count.load(Relaxed));
                }
            }),
            times.of(&builds, |builds, lines| lines.histogram(&[], &LONG, &builds.times)),
            active.single(self.builds.active() as u64),
        ])
    }
}
