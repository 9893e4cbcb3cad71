//! What users ask of builds: to follow one to its end, and to have one again.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use fissile_model::report::{Progress, Rebuild};
use fissile_model::{BuildStatus, ObjectName, Package, PackageStatus};
use fissile_store::Error;
use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use tokio::sync::broadcast::error::RecvError;
use tokio::sync::mpsc;

use super::log::gap;
use super::record::{PackageWriter, set_state};
use super::{Builds, Need};

/// The least time between two looks at a package, however much else changes.
const PAUSE: Duration = Duration::from_millis(10);
const BACKLOG: usize = 256;

#[async_trait]
impl fissile_control::Builds for Builds {
    fn follow(self: Arc<Self>, name: ObjectName) -> BoxStream<'static, Progress> {
        let (steps, mut received) = mpsc::channel(BACKLOG);
        tokio::spawn(async move {
            tokio::select! {
                () = steps.closed() => {}
                outcome = self.relay(&name, &steps) => {
                    let end = match outcome {
                        Ok(end) => end,
                        Err(Error::NotFound) => Progress::Failed("the package was deleted".into()),
                        Err(error) => Progress::Failed(format!("its state is unknown: {error}")),
                    };
                    let _ = steps.send(end).await;
                }
            }
        });
        stream::poll_fn(move |cx| received.poll_recv(cx)).boxed()
    }

    async fn rebuild(&self, name: &ObjectName, force: bool) -> Result<Rebuild, Error> {
        let (package, environment) = self.read(name).await?;
        if package.spec.source.is_empty() {
            return Err(Error::Refused("it has no source to build".into()));
        }
        let recipe = self.recipe(&package, environment.as_ref());
        let is_built = package.build_status() == BuildStatus::Succeeded;
        if !force && is_built && self.earlier_output(&package, &recipe).await.is_some() {
            return Ok(Rebuild { skipped: true });
        }
        let ask = |now: &Package, status: &mut PackageStatus| {
            if !now.build_status().is_underway() {
                (status.build.inputs, status.build.deployment) =
                    (now.build_inputs(), now.spec.deployment.identity());
                status.build.output.clear();
                set_state(status, BuildStatus::Pending, "", now.metadata.generation);
            }
        };
        PackageWriter { store: &*self.store, package: &package }.status(ask).await?;
        Ok(Rebuild { skipped: false })
    }
}

impl Builds {
    async fn relay(
        &self,
        name: &ObjectName,
        steps: &mpsc::Sender<Progress>,
    ) -> Result<Progress, Error> {
        let tell = async |text: &str| {
            for line in text.lines() {
                let _ = steps.send(Progress::Step(line.into())).await;
            }
        };
        let (mut news, mut has_followed) = (self.news.subscribe(), false);
        loop {
            news.mark_unchanged();
            let live = self.logs.lock().get(name).map(|log| log.follow());
            if let Some((so_far, mut lines)) = live {
                if std::mem::replace(&mut has_followed, true) {
                    tell("The package or its builder has changed, so a new build takes over").await;
                }
                tell(&so_far).await;
                loop {
                    match lines.recv().await {
                        Ok(line) => drop(steps.send(Progress::Step(line)).await),
                        Err(RecvError::Lagged(count)) => tell(&gap(count)).await,
                        Err(RecvError::Closed) => break,
                    }
                }
                continue;
            }
            let (package, environment) = self.read(name).await?;
            if !matches!(
                self.need(&package, self.recipe(&package, environment.as_ref())),
                Need::Build(_)
            ) {
                let (log, cause) = (&package.status.buildlog, package.build_failure());
                if !has_followed && package.build_status() != BuildStatus::None {
                    let ending = cause.map(|cause| format!("{cause}\n")).unwrap_or_default();
                    tell(log.strip_suffix(&ending).unwrap_or(log)).await;
                }
                return Ok(cause.map_or(Progress::Done, |cause| Progress::Failed(cause.into())));
            }
            let _ = news.changed().await;
            tokio::time::sleep(PAUSE).await;
        }
    }
}
