//! Leader election by a Lease. Only the length of time is trusted, never another machine's clock:
//! a lease has lapsed when it has been seen unchanged for its whole duration.
//!
//! A holder that cannot reach the API server goes on leading. Most often nobody can, and to stop
//! would turn that outage into one of the functions. So two may lead for a while, of whom only one
//! can write to the cluster.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout};

use super::Api;
use super::api::within;
use crate::Error;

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
    holder: String,
    /// As it was last read or written.
    object: Value,
    /// When the write that last renewed it was sent.
    renewed: Instant,
    /// How long others are asked to respect it.
    term: Duration,
}

impl Lease {
    /// Waits until the lease is free, has lapsed, or is this holder's from before a restart.
    pub async fn acquire(api: Api, namespace: &str, name: &str, holder: &str) -> Self {
        Self::take(api, namespace, name, holder, false).await
    }

    /// Takes it from its holder, and returns when that has had the time to notice.
    pub async fn seize(api: Api, namespace: &str, name: &str, holder: &str) -> Self {
        let lease = Self::take(api, namespace, name, holder, true).await;
        sleep(RENEWAL + 2 * POLL).await;
        lease
    }

    async fn take(api: Api, namespace: &str, name: &str, holder: &str, seizes: bool) -> Self {
        let object = json!({
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": { "namespace": namespace, "name": name },
        });
        let term = if seizes { LONG_DURATION } else { DURATION };
        let mut lease = Self { api, holder: holder.into(), object, renewed: Instant::now(), term };
        let (mut seen, mut complained) = ((Value::Null, Instant::now()), false);
        loop {
            match within(PATIENCE, lease.contend(namespace, name, &mut seen, seizes)).await {
                Ok(true) => return lease,
                Ok(false) | Err(Error::Conflict | Error::AlreadyExists) => {}
                Err(error) => {
                    // The holder could not renew it either, so its term starts anew.
                    seen.0 = Value::Null;
                    if !std::mem::replace(&mut complained, true) {
                        tracing::warn!("cannot take lease {name}: {error}; retrying");
                    }
                }
            }
            sleep(POLL).await;
        }
    }

    async fn contend(
        &mut self,
        namespace: &str,
        name: &str,
        seen: &mut (Value, Instant),
        seizes: bool,
    ) -> Result<bool, Error> {
        match self.api.get(LEASES, namespace, name).await {
            Err(Error::NotFound) => self.object["metadata"]["resourceVersion"] = Value::Null,
            found => self.object = found?,
        }
        let spec = &self.object["spec"];
        if seen.0 != *spec {
            *seen = (spec.clone(), Instant::now());
        }
        let current = spec["holderIdentity"].as_str().unwrap_or_default();
        let term = spec["leaseDurationSeconds"].as_u64().map_or(DURATION, Duration::from_secs);
        if !seizes && !current.is_empty() && current != self.holder && seen.1.elapsed() < term {
            return Ok(false);
        }
        self.object["spec"]["acquireTime"] = now().into();
        self.write(self.holder.clone()).await.map(|()| true)
    }

    async fn write(&mut self, holder: String) -> Result<(), Error> {
        let (sent, mut object) = (Instant::now(), self.object.clone());
        let spec = &mut object["spec"];
        spec["holderIdentity"] = holder.into();
        spec["leaseDurationSeconds"] = self.term.as_secs().into();
        spec["renewTime"] = now().into();
        self.object = match object["metadata"]["resourceVersion"].is_null() {
            true => self.api.create(LEASES, &object).await?,
            false => self.api.replace(LEASES, &object).await?,
        };
        self.renewed = sent;
        Ok(())
    }

    /// Reads it anew after a write whose answer was lost, and fails if it is another's now.
    async fn refresh(&mut self) -> Result<(), Error> {
        let (namespace, name) = crate::identity(&self.object)?;
        let current = self.api.get(LEASES, &namespace, &name).await?;
        if current["spec"]["holderIdentity"] != self.holder.as_str() {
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

fn now() -> String {
    format!("{:.6}", jiff::Timestamp::now())
}
