//! Leader election by a Lease. Only the length of time is trusted, never another machine's clock:
//! a lease has lapsed when it has been seen unchanged for its whole duration.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout_at};

use super::Api;
use crate::Error;

const LEASES: &str = "leases";
const DURATION: Duration = Duration::from_secs(8);
/// A holder that cannot renew gives up this much before anyone else may take over.
const MARGIN: Duration = Duration::from_secs(1);
const RENEWAL: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(250);

pub struct Lease {
    api: Api,
    holder: String,
    /// As it was last read or written.
    object: Value,
    /// When the write that last renewed it was sent.
    renewed: Instant,
}

impl Lease {
    /// Waits until the lease is free, has lapsed, or is this holder's from before a restart.
    pub async fn acquire(api: Api, namespace: &str, name: &str, holder: &str) -> Self {
        let object = json!({
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": { "namespace": namespace, "name": name },
        });
        let mut lease = Self { api, holder: holder.into(), object, renewed: Instant::now() };
        let (mut seen, mut complained) = ((Value::Null, Instant::now()), false);
        loop {
            match lease.contend(namespace, name, &mut seen).await {
                Ok(true) => return lease,
                Ok(false) | Err(Error::Conflict | Error::AlreadyExists) => {}
                Err(_) if std::mem::replace(&mut complained, true) => {}
                Err(error) => tracing::warn!("cannot take lease {name}: {error}; retrying"),
            }
            sleep(POLL).await;
        }
    }

    async fn contend(
        &mut self,
        namespace: &str,
        name: &str,
        seen: &mut (Value, Instant),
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

        if !current.is_empty() && current != self.holder && seen.1.elapsed() < DURATION {
            return Ok(false);
        }
        self.object["spec"]["acquireTime"] = now().into();
        self.write(self.holder.clone()).await.map(|()| true)
    }

    async fn write(&mut self, holder: String) -> Result<(), Error> {
        let (sent, mut object) = (Instant::now(), self.object.clone());
        let spec = &mut object["spec"];
        spec["holderIdentity"] = holder.into();
        spec["leaseDurationSeconds"] = DURATION.as_secs().into();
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

    /// Renews the lease, and returns when it is lost. The holder must then stop at once.
    pub async fn hold(&mut self) {
        loop {
            tokio::time::sleep_until(self.renewed + RENEWAL).await;
            let deadline = self.renewed + DURATION - MARGIN;
            let renewing = async {
                while self.write(self.holder.clone()).await.is_err() {
                    sleep(POLL).await;
                    if let Err(Error::Conflict | Error::NotFound) = self.refresh().await {
                        return false;
                    }
                }
                true
            };
            if timeout_at(deadline, renewing).await != Ok(true) {
                return;
            }
        }
    }

    /// Lets the next holder begin without waiting for the lease to lapse.
    pub async fn release(mut self) {
        let releasing = async {
            self.refresh().await?;
            self.write(String::new()).await
        };
        if !matches!(tokio::time::timeout(RENEWAL, releasing).await, Ok(Ok(()))) {
            tracing::warn!("cannot release the lease; it lapses within {DURATION:?}");
        }
    }
}

fn now() -> String {
    format!("{:.6}", jiff::Timestamp::now())
}
