//! The request threads. Each has a runtime of its own, and a connection stays on one for life.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::JoinHandle;

use fissile_reconcile::vital;
use tokio::runtime::Builder;
use tokio::sync::{mpsc, oneshot, watch};

use crate::decision::Core;
use crate::message::Port;

/// A count of things that are going on.
#[derive(Default)]
pub(crate) struct Gauge(AtomicUsize);

impl Gauge {
    pub fn get(&self) -> usize {
        self.0.load(Relaxed)
    }

    pub fn enter(&self) -> Presence<&Self> {
        Presence::new(self)
    }
}

/// Counts as one on a gauge until it is dropped.
pub(crate) struct Presence<G: std::ops::Deref<Target = Gauge>>(G);

impl<G: std::ops::Deref<Target = Gauge>> Presence<G> {
    pub fn new(gauge: G) -> Self {
        gauge.0.fetch_add(1, Relaxed);
        Self(gauge)
    }
}

impl<G: std::ops::Deref<Target = Gauge>> Drop for Presence<G> {
    fn drop(&mut self) {
        self.0.0.fetch_sub(1, Relaxed);
    }
}

/// One thread's work, in a cache line of its own.
#[derive(Default)]
#[repr(align(128))]
pub(crate) struct Load {
    pub connections: Gauge,
    /// Counted apart, so that public clients cannot keep the triggers out.
    pub internal_connections: Gauge,
    /// From a request's first byte to its response's last.
    pub requests: Gauge,
    pub http2_connections: Gauge,
}

impl Load {
    pub fn connections(&self, port: Port) -> &Gauge {
        if port == Port::Internal { &self.internal_connections } else { &self.connections }
    }
}

pub(crate) struct Worker {
    pub core: Arc<Core>,
    pub load: Load,
    pub draining: watch::Receiver<bool>,
    jobs: mpsc::UnboundedSender<Box<dyn FnOnce() + Send>>,
}

impl Worker {
    pub(super) fn spawn(
        index: usize,
        core: &Arc<Core>,
        draining: watch::Receiver<bool>,
    ) -> io::Result<(Arc<Self>, Thread)> {
        let ((jobs, mut inbox), (stop, stopped)) =
            (mpsc::unbounded_channel::<Box<dyn FnOnce() + Send>>(), oneshot::channel());
        let (report, started) = std::sync::mpsc::channel();
        let work = move || {
            let _vital = vital::Guard("a request thread");
            let runtime =
                match Builder::new_current_thread().enable_all().build_local(Default::default()) {
                    Ok(runtime) => runtime,
                    Err(error) => return drop(report.send(error)),
                };
            drop(report);
            runtime.spawn_local(vital::watched(
                "the sweep of idle connections",
                crate::upstream::sweep_idle_connections(),
            ));
            runtime.spawn_local(async move {
                while let Some(job) = inbox.recv().await {
                    job();
                }
            });
            let _ = runtime.block_on(stopped);
        };
        let handle = std::thread::Builder::new().name(format!("router-{index}")).spawn(work)?;
        started.recv().map_or(Ok(()), Err)?;
        Ok((
            Arc::new(Self { core: core.clone(), load: Load::default(), draining, jobs }),
            Thread { handle, stop },
        ))
    }

    pub fn is_running(&self) -> bool {
        !self.jobs.is_closed()
    }

    /// Calls `job` on this thread, where it can start tasks that stay there.
    pub fn run(&self, job: impl FnOnce() + Send + 'static) {
        let _ = self.jobs.send(Box::new(job));
    }
}

/// Dropping it ends the thread, and with it every connection that it has.
pub(super) struct Thread {
    handle: JoinHandle<()>,
    stop: oneshot::Sender<()>,
}

impl Thread {
    pub async fn end(self) {
        drop(self.stop);
        let _ = tokio::task::spawn_blocking(|| self.handle.join()).await;
    }
}
