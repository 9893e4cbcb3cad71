//! The request threads. Each has a runtime of its own, and a connection stays on one for life.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::JoinHandle;

use fissile_store::vital;
use pingora_core::server::ShutdownWatch;
use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;

use crate::decision::{Core, Door};
use crate::general::General;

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
    pub fn connections(&self, door: Door) -> &Gauge {
        if door == Door::Internal { &self.internal_connections } else { &self.connections }
    }
}

pub(crate) struct Worker {
    pub core: Arc<Core>,
    pub load: Arc<Load>,
    pub(super) runtime: Handle,
    general: [Arc<General>; 3],
}

impl Worker {
    pub fn general(&self, door: Door) -> &Arc<General> {
        &self.general[door as usize]
    }

    pub(super) fn spawn(
        index: usize,
        core: &Arc<Core>,
        draining: &ShutdownWatch,
    ) -> io::Result<(Arc<Self>, Thread)> {
        let runtime = Builder::new_current_thread().enable_io().enable_time().build()?;
        let load = Arc::<Load>::default();
        let general =
            |door| Arc::new(General::new(core.clone(), door, load.clone(), draining.clone()));
        let general = [Door::Plain, Door::Secure, Door::Internal].map(general);
        let worker =
            Arc::new(Self { core: core.clone(), runtime: runtime.handle().clone(), load, general });
        runtime.spawn(vital::watched(
            "the sweep of idle connections",
            crate::fast::sweep_idle_connections(),
        ));
        let (stop, stopped) = oneshot::channel();
        let thread = std::thread::Builder::new().name(format!("router-{index}"));
        Ok((
            worker,
            Thread { handle: thread.spawn(move || drop(runtime.block_on(stopped)))?, stop },
        ))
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
