//! Carries pleas for slots between routers, while the executor is away.

use std::collections::HashSet;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fissile_link::{Handover, SLOTS_PATH, SlotRequest};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::Broker;

/// Between two pleas to one router.
const PAUSE: Duration = Duration::from_millis(5);
/// The same, after one that it could do nothing about.
const LONG_PAUSE: Duration = Duration::from_millis(50);
const FRESH: Duration = Duration::from_secs(2);
const BACKLOG: usize = 64;

type Asked = (SlotRequest, oneshot::Sender<Vec<Handover>>);

#[derive(Clone)]
pub struct Lender(mpsc::Sender<Asked>);

impl Lender {
    pub async fn answer(&self, wanted: SlotRequest) -> Vec<Handover> {
        let (reply, answer) = oneshot::channel();
        let _ = self.0.send((wanted, reply)).await;
        answer.await.unwrap_or_default()
    }
}

pub(crate) struct Peers {
    /// A host with an address for each router, and their port.
    name: Option<Arc<str>>,
    token: Arc<str>,
    pub pleas: mpsc::Receiver<Asked>,
    addresses: Vec<SocketAddr>,
    resolved: Option<Instant>,
    /// Those that are being asked, or have just been.
    busy: HashSet<SocketAddr>,
    calls: JoinSet<Outcome>,
}

enum Outcome {
    Resolved(Vec<SocketAddr>),
    Answered(SocketAddr, Vec<Handover>),
    Rested(SocketAddr),
}

impl Peers {
    pub fn new(name: Option<String>, token: &str) -> (Self, Lender) {
        let ((lender, pleas), (addresses, resolved, busy, calls)) =
            (mpsc::channel(BACKLOG), Default::default());
        (
            Self {
                name: name.map(Into::into),
                token: token.into(),
                pleas,
                addresses,
                resolved,
                busy,
                calls,
            },
            Lender(lender),
        )
    }

    /// The executor is back, and has been told what this router holds. What is on its way is nobody's.
    pub fn stop(&mut self) {
        (self.calls, self.busy, self.resolved) = Default::default();
    }

    /// Asks for what the broker needs, and returns when it has dealt with a request for slots or an answer.
    pub async fn step(&mut self, broker: &mut Broker) {
        if let Some((name, wanted)) =
            self.name.clone().and_then(|name| Some((name, broker.wanted()?)))
        {
            self.ask(name, &wanted);
        }
        let outcome = tokio::select! {
            Some((wanted, reply)) = self.pleas.recv(), if self.name.is_some() => {
                if !reply.is_closed() {
                    let _ = reply.send(broker.answer(wanted, Instant::now()));
                }
                return;
            }
            Some(Ok(outcome)) = self.calls.join_next() => outcome,
            else => std::future::pending().await,
        };
        match outcome {
            Outcome::Resolved(found) if found.is_empty() => {}
            Outcome::Resolved(found) => self.addresses = found,
            Outcome::Rested(peer) => drop(self.busy.take(&peer)),
            Outcome::Answered(peer, handovers) => {
                let pause = if handovers.is_empty() { LONG_PAUSE } else { PAUSE };
                handovers.into_iter().for_each(|handover| broker.accept(handover, Instant::now()));
                self.calls.spawn(async move {
                    sleep(pause).await;
                    Outcome::Rested(peer)
                });
            }
        }
    }

    fn ask(&mut self, name: Arc<str>, wanted: &SlotRequest) {
        if self.resolved.is_none_or(|then| then.elapsed() >= FRESH) {
            self.resolved = Some(Instant::now());
            self.calls.spawn(async move {
                Outcome::Resolved(
                    tokio::net::lookup_host(&*name).await.into_iter().flatten().collect(),
                )
            });
        }
        for &peer in self.addresses.iter().filter(|peer| self.busy.insert(**peer)) {
            let (wanted, token) = (wanted.clone(), self.token.clone());
            self.calls.spawn(async move {
                Outcome::Answered(peer, call(peer, &token, &wanted).await.unwrap_or_default())
            });
        }
    }
}

async fn call(peer: SocketAddr, token: &str, wanted: &SlotRequest) -> Option<Vec<Handover>> {
    let request = crate::http_client::client().ok()?.post(format!("http://{peer}{SLOTS_PATH}"));
    request.bearer_auth(token).json(wanted).send().await.ok()?.json().await.ok()
}
