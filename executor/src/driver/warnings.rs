//! Has instances inspected, after a load that someone waits for and then now and again, and puts
//! what is found in their functions' status.

use std::sync::Arc;
use std::time::Duration;

use fissile_link::InstanceId;
use fissile_model::ObjectName;
use tokio::sync::oneshot;

use super::{Driver, Event, Events};
use crate::Backend;

const FIRST_PAUSE: Duration = Duration::from_secs(2);
/// Well within the time after which an idle instance stops.
const LONGEST_PAUSE: Duration = Duration::from_secs(45);

pub(crate) struct Inspection {
    function: ObjectName,
    found: Option<(InstanceId, String)>,
    /// Told once the status is written.
    waiter: Option<oneshot::Sender<()>>,
}

/// It never returns.
pub(super) async fn keep_inspecting(
    backend: Arc<dyn Backend>,
    events: Events,
    function: ObjectName,
    instance: InstanceId,
) -> String {
    let mut pause = FIRST_PAUSE;
    let warning = loop {
        tokio::time::sleep(pause).await;
        pause = LONGEST_PAUSE.min(pause * 2);
        if let Some(warning) = backend.inspect(&instance).await {
            break warning;
        }
    };
    let inspection = Inspection { function, found: Some((instance, warning)), waiter: None };
    let _ = events.send(Event::Inspected(inspection)).await;
    std::future::pending().await
}

impl Driver {
    pub(super) fn inspect_and_write_status(
        &self,
        function: ObjectName,
        waiter: oneshot::Sender<()>,
    ) {
        let instance = self.scheduler.good_instances(&function).last().map(|it| it.id.clone());
        let (backend, events) = (self.backend.clone(), self.events.clone());
        tokio::spawn(async move {
            let mut found = None;
            if let Some(instance) = instance {
                found = backend.inspect(&instance).await.map(|warning| (instance, warning));
            }
            let inspection = Inspection { function, found, waiter: Some(waiter) };
            events.send(Event::Inspected(inspection)).await.is_ok()
        });
    }

    pub(super) fn inspected(&mut self, Inspection { function, found, waiter }: Inspection) {
        if let Some((id, warning)) = found
            && let Some(instance) = self.scheduler.good_instances(&function).find(|it| it.id == id)
            && self.warning(&function).is_none()
        {
            self.backend.note(&function, &format!("[fissile] warning: {warning}"));
            self.warnings.insert(function.clone(), (instance.revision, warning));
        }
        self.write_status(function, Vec::from_iter(waiter));
    }

    /// About its last good revision.
    pub(super) fn warning(&self, function: &ObjectName) -> Option<&str> {
        let (revision, warning) = self.warnings.get(function)?;
        (self.scheduler.good(function)?.id == *revision).then_some(warning)
    }
}
