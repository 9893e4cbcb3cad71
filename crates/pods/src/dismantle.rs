//! Removes all that executors have made, for an uninstall. Pods that stayed would go on running
//! without their NetworkPolicy.

use std::time::Duration;

use fissile_store::{Error, Record, Source};
use futures_util::{StreamExt, TryStreamExt, stream};

use super::KubeBackend;
use super::instance::LONGEST_GRACE;
use super::keeper::Kind;
use super::pods::Pod;

const PODS: &str = "pods";
const AT_ONCE: usize = 16;
const POLL: Duration = Duration::from_millis(500);

impl KubeBackend {
    /// Call it with the lease held. It returns when nothing is left.
    pub async fn dismantle(&self) -> Result<(), Error> {
        // Pods go before their Deployments, which would give them their whole grace period.
        let others =
            [Kind::Autoscaler, Kind::Deployment, Kind::Service, Kind::Secret].map(Kind::plural);
        loop {
            let mut found = 0;
            for plural in [PODS].into_iter().chain(others) {
                let records = self.cluster.store.list(plural, None).await?.records;
                found += records.len();
                let deletions = stream::iter(records).map(|record| self.remove(plural, record));
                deletions.buffer_unordered(AT_ONCE).try_collect::<()>().await?;
            }
            if found == 0 {
                return Ok(());
            }
            tokio::time::sleep(POLL).await;
        }
    }

    async fn remove(&self, plural: &str, record: Record) -> Result<(), Error> {
        let (api, grace) = (self.cluster.store.api(), (plural == PODS).then_some(LONGEST_GRACE));
        // Its `preStop` hook waits for this.
        if plural == PODS
            && let Some(fetcher) = self.cluster.fetcher(&Pod::read(&record.to_value()?))
        {
            let _ = fetcher.release(None).await;
        }
        match api.delete(plural, &record.namespace, &record.name, grace).await {
            Err(Error::NotFound) => Ok(()),
            outcome => outcome,
        }
    }
}
