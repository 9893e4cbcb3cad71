//! Removes all that executors have made, for an uninstall. Pods that stayed would go on running
//! without their NetworkPolicy.

use std::time::Duration;

use fissile_store::kubernetes::KubeStore;
use fissile_store::{Error, Source};
use futures_util::{StreamExt, TryStreamExt, stream};

use super::instance::LONGEST_GRACE;
use super::keeper::Kind;

const PODS: &str = "pods";
const AT_ONCE: usize = 16;
const POLL: Duration = Duration::from_millis(500);

/// Call it with the lease held. It returns when nothing is left.
pub async fn dismantle(store: &KubeStore) -> Result<(), Error> {
    let store = &store.owned();
    let owners = [Kind::Autoscaler, Kind::Deployment, Kind::Service].map(Kind::plural);
    loop {
        let mut found = 0;
        for plural in owners.into_iter().chain([PODS, Kind::Secret.plural()]) {
            let records = store.list(plural, None).await?.records;
            let grace = (plural == PODS).then_some(LONGEST_GRACE);
            found += records.len();
            let deletions = stream::iter(records).map(|one| async move {
                match store.api().delete(plural, &one.namespace, &one.name, grace).await {
                    Err(Error::NotFound) => Ok(()),
                    outcome => outcome,
                }
            });
            deletions.buffer_unordered(AT_ONCE).try_collect::<()>().await?;
        }
        if found == 0 {
            return Ok(());
        }
        tokio::time::sleep(POLL).await;
    }
}
