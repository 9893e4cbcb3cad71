//! The router's stream to the executor: it connects, reconnects, and carries the broker's messages.

use std::time::{Duration, Instant};

use fissile_link::{self as link, HEARTBEAT, SILENCE, STATS_INTERVAL, ToExecutor, ToRouter};
use futures_util::{SinkExt, StreamExt};
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::time::{sleep, sleep_until, timeout};
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::tungstenite::protocol::WebSocketConfig;
use tokio_tungstenite::tungstenite::{self, Message};
use tokio_tungstenite::{MaybeTlsStream, WebSocketStream, connect_async_with_config};

use super::Broker;
use super::peers::Peers;

const RECONNECT_PAUSE: Duration = Duration::from_millis(200);
/// For a goodbye, which may have to wait for the next executor.
const PARTING: Duration = Duration::from_secs(2);

/// How often the counts of weighted routes are passed on.
const TALLY: Duration = Duration::from_millis(200);

type Socket = WebSocketStream<MaybeTlsStream<TcpStream>>;

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error(transparent)]
    Socket(#[from] tungstenite::Error),
    #[error(transparent)]
    Encoding(#[from] serde_json::Error),
    #[error("{0}")]
    Other(&'static str),
}

pub(crate) struct Link {
    pub broker: Broker,
    pub peers: Peers,
    /// The executor's base URL, starting with `http://`.
    pub executor: String,
    pub token: String,
    /// Set once the executor has answered a hello.
    pub synced: watch::Sender<bool>,
    /// As [`ToExecutor::Routes`] has them.
    pub routes: watch::Receiver<std::collections::BTreeMap<String, u64>>,
}

impl Link {
    /// Runs until `drained` resolves, and then says goodbye if it resolves to `true`.
    pub async fn run(mut self, drained: impl Future<Output = bool>) {
        let (mut socket, mut complained) = (None, false);
        let keep_up = async {
            loop {
                let (began, mut heard) = (Instant::now(), Instant::now());
                let Err(error) = self.converse(&mut socket, &mut heard).await;
                self.broker.disconnected(heard);
                // After a reload, the next executor is at the same address already.
                if socket.take().is_some() && began.elapsed() >= RECONNECT_PAUSE {
                    complained = false;
                    continue;
                }
                if !std::mem::replace(&mut complained, true) {
                    tracing::warn!(
                        "no link to the executor at {}: {error}; retrying",
                        self.executor
                    );
                }
                self.meanwhile(sleep(RECONNECT_PAUSE)).await;
            }
        };
        let clean = tokio::select! {
            () = keep_up => false,
            clean = drained => clean,
        };
        // An executor that takes over would otherwise keep this router's slots for it.
        let parting = async {
            if let Some(socket) = socket
                && self.say_goodbye(socket).await
            {
                return;
            }
            if let Ok(mut socket) = self.connect().await
                && send(&mut socket, &[self.broker.hello(Instant::now())]).await.is_ok()
            {
                self.say_goodbye(socket).await;
            }
        };
        if clean {
            let _ = timeout(PARTING, parting).await;
        }
    }

    /// Returns whether the executor has heard it.
    async fn say_goodbye(&mut self, mut socket: Socket) -> bool {
        let mut last = self.broker.poll(Instant::now() + HEARTBEAT);
        let stats = self.broker.targets.has_stats().then(|| self.broker.targets.take_stats());
        last.extend(self.tallies().into_iter().chain(stats.map(ToExecutor::CallStats)));
        last.push(ToExecutor::Goodbye);
        let is_farewell = |text: &str| {
            serde_json::from_str(text).is_ok_and(|it: ToRouter| it == ToRouter::Farewell)
        };
        let is_sent = send(&mut socket, &last).await.is_ok();
        while is_sent && let Some(Ok(message)) = socket.next().await {
            if message.to_text().is_ok_and(is_farewell) {
                return true;
            }
        }
        false
    }

    async fn connect(&mut self) -> Result<Socket, Error> {
        let mut request = format!("{}{}", self.executor.replacen("http", "ws", 1), link::PATH)
            .into_client_request()?;
        let bearer = format!("Bearer {}", self.token)
            .parse()
            .map_err(|_| Error::Other("the token is malformed"))?;
        request.headers_mut().insert(http::header::AUTHORIZATION, bearer);
        let config = WebSocketConfig::default().read_buffer_size(8192);
        let connecting = timeout(SILENCE, connect_async_with_config(request, Some(config), true));
        Ok(self.meanwhile(connecting).await.map_err(|_| Error::Other("it does not answer"))??.0)
    }

    async fn converse(
        &mut self,
        socket: &mut Option<Socket>,
        heard: &mut Instant,
    ) -> Result<std::convert::Infallible, Error> {
        let socket = socket.insert(self.connect().await?);
        self.peers.stop();
        let (mut outgoing, mut spoke) = (vec![self.broker.hello(Instant::now())], Instant::now());
        *heard = spoke;
        self.routes.mark_changed();
        let (mut tallied, mut stats_sent) = (spoke, spoke);
        // What was served without a stream would pass for one second's.
        self.broker.targets.take_stats();
        loop {
            if !outgoing.is_empty() {
                send(socket, &outgoing).await?;
                spoke = Instant::now();
            }
            let tally = (!self.broker.targets.tallies.is_empty()).then_some(tallied + TALLY);
            let stats = self.broker.targets.has_stats().then_some(stats_sent + STATS_INTERVAL);
            let wake = self
                .broker
                .due()
                .into_iter()
                .chain(tally)
                .chain(stats)
                .fold(spoke + HEARTBEAT, Instant::min);
            let mut routes = None;
            tokio::select! {
                biased;
                Ok(()) = self.routes.changed() => routes = Some(self.routes.borrow().clone()),
                message = socket.next() => {
                    *heard = Instant::now();
                    self.receive(&message.ok_or(Error::Other("it closed the stream"))??, *heard);
                }
                () = self.broker.alerted() => {}
                // Its slots are the executor's to move.
                Some(_) = self.peers.pleas.recv() => {}
                () = sleep_until(wake.into()) => {}
            }
            if heard.elapsed() >= SILENCE {
                return Err(Error::Other("it has gone silent"));
            }
            outgoing = self.broker.poll(Instant::now());
            outgoing.extend(routes.map(ToExecutor::Routes));
            if tallied.elapsed() >= TALLY {
                tallied = Instant::now();
                outgoing.extend(self.tallies());
            }
            if stats_sent.elapsed() >= STATS_INTERVAL && self.broker.targets.has_stats() {
                stats_sent = Instant::now();
                outgoing.push(ToExecutor::CallStats(self.broker.targets.take_stats()));
            }
            if outgoing.is_empty() && spoke.elapsed() >= HEARTBEAT {
                outgoing.push(ToExecutor::Tap(Vec::new()));
            }
        }
    }

    fn tallies(&self) -> Option<ToExecutor> {
        Some(self.broker.targets.tallies.take())
            .filter(|all| !all.is_empty())
            .map(ToExecutor::Tallies)
    }

    /// Skips messages that it does not know, which a newer executor may send.
    fn receive(&mut self, message: &Message, now: Instant) {
        let Message::Text(text) = message else { return };
        let Ok(message) = serde_json::from_str::<ToRouter>(text) else { return };
        if message == ToRouter::Synced && !*self.synced.borrow() {
            self.synced.send_replace(true);
        }
        self.broker.receive(message, now);
    }

    /// Keeps the broker running while there is no stream, so that it trades slots with other routers and
    /// turns hopeless waiters away.
    async fn meanwhile<T>(&mut self, work: impl Future<Output = T>) -> T {
        let (mut work, targets) = (std::pin::pin!(work), self.broker.targets.clone());
        loop {
            self.broker.poll(Instant::now());
            tokio::select! {
                done = &mut work => return done,
                () = targets.alerts.raised.notified() => {}
                () = self.peers.step(&mut self.broker) => {}
                () = sleep(RECONNECT_PAUSE) => {}
            }
        }
    }
}

async fn send(socket: &mut Socket, messages: &[ToExecutor]) -> Result<(), Error> {
    let sending = async {
        for message in messages {
            socket.feed(Message::text(serde_json::to_string(message)?)).await?;
        }
        Ok(socket.flush().await?)
    };
    timeout(SILENCE, sending).await.unwrap_or(Err(Error::Other("it does not read")))
}
