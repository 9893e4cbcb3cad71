//! NATS JetStream: connecting, pulling messages under a lease, and confirmed writes.

use std::time::Duration;

use async_nats::jetstream::consumer::PullConsumer;
use async_nats::jetstream::context::PublishErrorKind;
use async_nats::jetstream::message::PublishMessage;
use async_nats::jetstream::{self, AckKind, Context};
use async_nats::{Client, ConnectOptions, HeaderMap, HeaderName, HeaderValue, ServerAddr};
use async_trait::async_trait;
use fissile_model::call::{Octets, id_of};
use futures_util::StreamExt;
use tokio::time::timeout;

use super::{Message, Settings, WriteError, Writer, tls};
use crate::delivery::lease::{Lease, Settlement};
use crate::status::Problem;

/// A server that has gone silent is noticed after three of these.
const PING: Duration = Duration::from_secs(5);
const RECONNECT: Duration = Duration::from_millis(500);
const PATIENCE: Duration = Duration::from_secs(3);
/// In bytes. The server cuts off a client for which it has 64 MiB waiting.
const LARGEST_PULL: usize = 16 << 20;

/// The client reconnects by itself once it has been connected.
pub(crate) async fn connect(settings: &Settings) -> Result<Client, Problem> {
    let servers = settings.required("natsServer")?.split(',').map(|url| url.trim().parse());
    let servers: Vec<ServerAddr> = servers.collect::<Result<_, _>>().map_err(|_| {
        Problem::settings("natsServer must be URLs such as nats://host:4222, with commas between")
    })?;
    let mut options = ConnectOptions::new()
        .name("fissile")
        .ping_interval(PING)
        .reconnect_delay_callback(|attempt| if attempt > 1 { RECONNECT } else { Duration::ZERO });
    let in_url = servers.first().map_or((None, None), |url| (url.username(), url.password()));
    match (settings.get("username").or(in_url.0), settings.get("password").or(in_url.1)) {
        (Some(user), Some(password)) => {
            options = options.user_and_password(user.into(), password.into())
        }
        (Some(token), None) if settings.get("username").is_none() => {
            options = options.token(token.into())
        }
        (None, None) => {}
        _ => return Err(Problem::settings("username and password go together")),
    }
    if let Some(token) = settings.get("token") {
        options = options.token(token.into());
    }
    if let Some(seed) = settings.get("nkey") {
        options = options.nkey(seed.into());
    }
    if let Some(text) = settings.get("creds") {
        let wrong = |_| Problem::settings("creds must be the text of a credentials file");
        options = options.credentials(&format!("{text}\n")).map_err(wrong)?;
    }
    // A server may ask for TLS though the settings do not.
    options = options.require_tls(settings.wants_tls()?);
    if settings.get("ca").or(settings.get("cert")).is_some() {
        options = options.tls_client_config(tls::client_config(settings)?);
    }
    let connected = options.connect(servers).await;
    connected.map_err(|error| Problem::broker(format!("cannot connect to NATS: {error}")))
}

/// Waits a little for acknowledgements to be sent.
pub(crate) async fn flush(client: &Client) {
    let _ = timeout(PATIENCE, client.flush()).await;
}

/// Gives `each` the messages that are there, up to `most`, or else waits for some.
pub(crate) async fn pull(
    consumer: &PullConsumer,
    most: usize,
    wait: Duration,
    mut each: impl FnMut(NatsLease),
) -> Result<(), String> {
    let config = &consumer.cached_info().config;
    let within = |limit: i64, ours: usize| {
        usize::try_from(limit).ok().filter(|it| *it > 0).map_or(ours, |it| it.min(ours))
    };
    let bounds = (within(config.max_batch, most), within(config.max_bytes, LARGEST_PULL));
    let wait = if config.max_expires.is_zero() { wait } else { wait.min(config.max_expires) };
    // The steps of a consumer's own back-off take the place of its wait for acknowledgements.
    let term = config.backoff.iter().copied().fold(config.ack_wait, Duration::min);
    let pulling = async {
        // A message that is itself over the bound is asked for alone, and without one.
        for (count, bytes) in [bounds, (1, 0)] {
            let request = consumer.fetch().max_messages(count).max_bytes(bytes).expires(wait);
            let mut batch = request.messages().await.map_err(|error| error.to_string())?;
            let mut is_empty = true;
            loop {
                match batch.next().await.map(|next| next.map_err(|error| error.to_string())) {
                    Some(Ok(message)) => each(NatsLease { message, term }),
                    // The library gives this ordinary end as an error, and only as text.
                    Some(Err(why)) if !why.contains("Exceeds MaxBytes") => return Err(why),
                    Some(Err(_)) if is_empty => break,
                    _ => return Ok(()),
                }
                is_empty = false;
            }
        }
        Ok(())
    };
    timeout(wait + PATIENCE, pulling).await.map_err(|_| "NATS did not answer")?
}

pub(crate) struct NatsLease {
    pub message: jetstream::Message,
    term: Duration,
}

impl NatsLease {
    pub fn earlier_deliveries(&self) -> u32 {
        self.message.info().map_or(0, |info| (info.delivered - 1).try_into().unwrap_or(0))
    }

    async fn answer(&self, kind: AckKind) {
        let _ = timeout(PATIENCE, self.message.ack_with(kind)).await;
    }
}

#[async_trait]
impl Lease for NatsLease {
    fn term(&self) -> Duration {
        self.term
    }

    async fn extend(&self) {
        self.answer(AckKind::Progress).await;
    }

    async fn settle(self: Box<Self>, settlement: Settlement) {
        self.answer(match settlement {
            Settlement::Done => AckKind::Ack,
            Settlement::Later(_, pause) => AckKind::Nak(Some(pause)),
            Settlement::Release => AckKind::Nak(None),
        })
        .await;
    }
}

#[async_trait]
impl Writer for Context {
    async fn write(&self, subject: &str, message: &Message) -> Result<(), WriteError> {
        let mut headers = HeaderMap::new();
        // Those that start with Nats- are orders to the server, which may even purge a stream.
        let is_order =
            |name: &str| name.get(..5).is_some_and(|it| it.eq_ignore_ascii_case("nats-"));
        for (name, value) in message.headers.iter().filter(|(name, _)| !is_order(name)) {
            if let (Ok(name), Octets::Text(text)) = (name.parse::<HeaderName>(), value) {
                headers.append(name, HeaderValue::from_lossy(text));
            }
        }
        // With it the server drops what a redelivery writes a second time.
        let id = id_of(&[message.id.as_bytes(), subject.as_bytes()]);
        let publish =
            PublishMessage::build().headers(headers).payload(message.body.clone()).message_id(id);
        let stored = async { self.send_publish(subject.to_owned(), publish).await?.await };
        let receipt = stored.await.map_err(|error| match error.kind() {
            PublishErrorKind::MaxPayloadExceeded => WriteError::Unfit(error.to_string()),
            PublishErrorKind::StreamNotFound => {
                WriteError::Refused("no stream holds this subject".into())
            }
            PublishErrorKind::Other => WriteError::Refused(error.to_string()),
            _ => WriteError::Outage(error.to_string()),
        })?;
        (receipt.sequence > 0)
            .then_some(())
            .ok_or_else(|| WriteError::Outage("it is not confirmed".into()))
    }
}
