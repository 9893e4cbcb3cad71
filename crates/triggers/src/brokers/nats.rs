//! NATS JetStream: connecting, pulling messages under a lease, and confirmed writes.

use std::time::Duration;

use async_nats::jetstream::consumer::PullConsumer;
use async_nats::jetstream::consumer::pull::BatchConfig;
use async_nats::jetstream::context::PublishErrorKind;
use async_nats::jetstream::message::PublishMessage;
use async_nats::jetstream::{self, AckKind, Context};
use async_nats::{
    Client, ConnectOptions, HeaderMap, HeaderName, HeaderValue, ServerAddr, StatusCode,
};
use async_trait::async_trait;
use fissile_model::call::{Octets, id_of};
use futures_util::{Stream, StreamExt};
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
    context: &Context,
    consumer: &PullConsumer,
    most: usize,
    wait: Duration,
    mut each: impl FnMut(NatsLease),
) -> Result<(), String> {
    let (client, config) = (context.client(), &consumer.cached_info().config);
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
            let (expires, max_bytes) = (Some(wait), bytes);
            let request = BatchConfig {
                batch: count,
                max_bytes,
                expires,
                no_wait: true,
                ..Default::default()
            };
            let inbox = client.new_inbox();
            let replies = client.subscribe(inbox.clone()).await.map_err(|it| it.to_string())?;
            consumer.request_batch(request, inbox.into()).await.map_err(|it| it.to_string())?;
            let lease = |message| {
                let message = jetstream::Message { message, context: context.clone() };
                each(NatsLease { message, term });
            };
            if read_batch(replies, count, lease).await? != Batch::FirstIsTooLarge {
                break;
            }
        }
        Ok(())
    };
    timeout(wait + PATIENCE, pulling).await.map_err(|_| "NATS did not answer")?
}

#[derive(Debug, PartialEq)]
enum Batch {
    Read,
    FirstIsTooLarge,
}

/// Reads the replies to a request for `count` messages. A replicated consumer sends a message only
/// once its peers know of it, so the status that ends a batch can overtake the batch. The library's
/// reader would stop there; this one goes on until it has all that the status says were sent.
async fn read_batch(
    mut replies: impl Stream<Item = async_nats::Message> + Unpin,
    count: usize,
    mut each: impl FnMut(async_nats::Message),
) -> Result<Batch, String> {
    let (mut sent, mut read) = (count, 0);
    while read < sent {
        let reply = replies.next().await.ok_or("the connection is closed")?;
        let Some(status) = reply.status.filter(|it| *it != StatusCode::OK) else {
            read += 1;
            each(reply);
            continue;
        };
        let unsent = reply.headers.as_ref().and_then(|all| all.get("Nats-Pending-Messages"));
        let unsent = unsent.and_then(|it| it.as_str().parse::<usize>().ok());
        sent = unsent.map_or(read, |unsent| count.saturating_sub(unsent));
        match (status, reply.description.as_deref().unwrap_or_default()) {
            (_, "Message Size Exceeds MaxBytes") if sent == 0 => return Ok(Batch::FirstIsTooLarge),
            (_, "Message Size Exceeds MaxBytes" | "Batch Completed") => {}
            (StatusCode::NOT_FOUND | StatusCode::TIMEOUT, _) => {}
            (_, why) => return Err(format!("NATS refused to deliver: {status} {why}")),
        }
    }
    Ok(Batch::Read)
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

#[cfg(test)]
mod tests {
    use super::*;

    fn message() -> async_nats::Message {
        async_nats::Message {
            subject: "orders".into(),
            reply: None,
            payload: "x".into(),
            headers: None,
            status: None,
            description: None,
            length: 1,
        }
    }

    fn end(code: u16, description: &str, unsent: usize) -> async_nats::Message {
        let mut headers = HeaderMap::new();
        headers.insert("Nats-Pending-Messages", unsent.to_string());
        async_nats::Message {
            status: StatusCode::from_u16(code).ok(),
            description: Some(description.into()),
            headers: Some(headers),
            ..message()
        }
    }

    #[tokio::test]
    async fn a_batch_is_read_whole_wherever_its_status_arrives() {
        let too_large = "Message Size Exceeds MaxBytes";
        for (code, description, sent, expected) in [
            (409, "Batch Completed", 4, Batch::Read),
            (408, "Request Timeout", 3, Batch::Read),
            (409, too_large, 2, Batch::Read),
            (409, too_large, 0, Batch::FirstIsTooLarge),
        ] {
            for place in 0..=sent {
                let (mut replies, mut read) = (vec![message(); sent], 0);
                replies.insert(place, end(code, description, 4 - sent));
                let batch = read_batch(futures_util::stream::iter(replies), 4, |_| read += 1).await;
                assert_eq!((batch.as_ref(), read), (Ok(&expected), sent), "{description}");
            }
        }
    }
}
