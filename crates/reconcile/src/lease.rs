//! Leader election by a Lease. Only the length of time is trusted, never another machine's clock:
//! a lease has lapsed when it has been seen unchanged for its whole duration.
//!
//! A holder that cannot reach the API server goes on leading. Most often nobody can, and to stop
//! would turn that outage into one of the functions. So two may lead for a while, of whom only one
//! can write to the cluster.

use std::time::Duration;

use fissile_store::Error;
use fissile_store::kubernetes::{Api, within};
use k8s_openapi::api::coordination::v1::{self as coordination, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta};
use serde_json::json;
use tokio::time::{Instant, sleep, timeout};

const LEASES: &str = "leases";
const DURATION: Duration = Duration::from_secs(8);
/// For one that is seized, and has to outlast those that stand by.
const LONG_DURATION: Duration = Duration::from_secs(20);
/// A call that takes longer may be on a dead connection, and is made again.
const PATIENCE: Duration = Duration::from_secs(3);
const RENEWAL: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(250);

pub struct Lease {
    api: Api,
    name: String,
    holder: String,
    /// As it was last read or written.
    object: coordination::Lease,
    /// When the write that last renewed it was sent.
    renewed: Instant,
    /// How long others are asked to respect it.
    term: Duration,
}

impl Lease {
    /// Waits until the lease of this name in the install's namespace is free, has lapsed, or is this
    /// holder's from before a restart.
    pub async fn acquire(api: Api, name: &str, holder: &str) -> Self {
        Self::take(api, name, holder, false).await
    }

    /// Who has it now, as far as it says.
    pub async fn holder(api: &Api, name: &str) -> Option<String> {
        let lease = within(PATIENCE, api.get(LEASES, api.namespace(), name)).await.ok()?;
        lease["spec"]["holderIdentity"].as_str().map(String::from)
    }

    /// Takes it from its holder, and returns when that has had the time to notice.
    pub async fn seize(api: Api, name: &str, holder: &str) -> Self {
        let lease = Self::take(api, name, holder, true).await;
        sleep(RENEWAL + 2 * POLL).await;
        lease
    }

    async fn take(api: Api, name: &str, holder: &str, seizes: bool) -> Self {
        let mut lease = Self {
            api,
            name: name.into(),
            holder: holder.into(),
            object: Default::default(),
            renewed: Instant::now(),
            term: if seizes { LONG_DURATION } else { DURATION },
        };
        let (mut seen, mut complained) = (None, false);
        loop {
            match within(PATIENCE, lease.contend(&mut seen, seizes)).await {
                Ok(true) => return lease,
                Ok(false) | Err(Error::Conflict | Error::AlreadyExists) => {}
                Err(error) => {
                    // The holder could not renew it either, so its term starts anew.
                    seen = None;
                    if !std::mem::replace(&mut complained, true) {
                        tracing::warn!("cannot take lease {name}: {error}; retrying");
                    }
                }
            }
            sleep(POLL).await;
        }
    }

    /// `seen` is what the lease said last, and since when.
    async fn contend(
        &mut self,
        seen: &mut Option<(LeaseSpec, Instant)>,
        seizes: bool,
    ) -> Result<bool, Error> {
        self.object = match self.read().await {
            Err(Error::NotFound) => {
                let (namespace, name) =
                    (Some(self.api.namespace().into()), Some(self.name.clone()));
                coordination::Lease {
                    metadata: ObjectMeta { namespace, name, ..Default::default() },
                    spec: None,
                }
            }
            found => found?,
        };
        let spec = self.object.spec.get_or_insert_default();
        seen.take_if(|(before, _)| before != spec);
        let (_, since) = seen.get_or_insert_with(|| (spec.clone(), Instant::now()));
        let current = spec.holder_identity.as_deref().unwrap_or_default();
        let term = spec.lease_duration_seconds.map(|seconds| seconds.unsigned_abs().into());
        let is_valid = since.elapsed() < term.map_or(DURATION, Duration::from_secs);
        if !seizes && !current.is_empty() && current != self.holder && is_valid {
            return Ok(false);
        }
        spec.acquire_time = now();
        self.write(self.holder.clone()).await.map(|()| true)
    }

    async fn read(&self) -> Result<coordination::Lease, Error> {
        Ok(serde_json::from_value(self.api.get(LEASES, self.api.namespace(), &self.name).await?)?)
    }

    async fn write(&mut self, holder: String) -> Result<(), Error> {
        let (sent, mut object) = (Instant::now(), self.object.clone());
        let spec = object.spec.get_or_insert_default();
        spec.holder_identity = Some(holder);
        spec.lease_duration_seconds = Some(self.term.as_secs() as i32);
        spec.renew_time = now();
        let written = match object.metadata.resource_version {
            None => self.api.create(LEASES, &json!(object)).await?,
            Some(_) => self.api.replace(LEASES, &json!(object)).await?,
        };
        (self.object, self.renewed) = (serde_json::from_value(written)?, sent);
        Ok(())
    }

    /// Reads it anew after a write whose answer was lost, and fails if it is another's now.
    async fn refresh(&mut self) -> Result<(), Error> {
        let current = self.read().await?;
        if current.spec.as_ref().and_then(|spec| spec.holder_identity.as_ref())
            != Some(&self.holder)
        {
            return Err(Error::Conflict);
        }
        self.object = current;
        Ok(())
    }

    /// Renews the lease, and returns when it is another's. The holder must then stop at once.
    pub async fn hold(&mut self) {
        loop {
            tokio::time::sleep_until(self.renewed + RENEWAL).await;
            let mut complained = false;
            while let Err(error) = within(PATIENCE, self.write(self.holder.clone())).await {
                sleep(POLL).await;
                if let Err(Error::Conflict | Error::NotFound) =
                    within(PATIENCE, self.refresh()).await
                {
                    return;
                }
                if !std::mem::replace(&mut complained, true) {
                    tracing::warn!("cannot renew the lease: {error}; leading on, and retrying");
                }
            }
        }
    }

    /// Lets the next holder begin without waiting for the lease to lapse.
    pub async fn release(mut self) {
        let releasing = async {
            self.refresh().await?;
            self.write(String::new()).await
        };
        if !matches!(timeout(RENEWAL, releasing).await, Ok(Ok(()))) {
            tracing::warn!("cannot release the lease; it lapses within {DURATION:?}");
        }
    }
}

fn now() -> Option<MicroTime> {
    Some(MicroTime(k8s_openapi::jiff::Timestamp::now()))
}
