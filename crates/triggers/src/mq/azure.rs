//! Consumes an Azure Storage Queue, which has to be polled.

use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::Handler;
use super::handler::Retrying;
use crate::brokers::azure::{Account, LARGEST_BATCH, Received};
use crate::brokers::{Message, Settings};
use crate::delivery::lease::{Hold, Lease, Settlement, room, under};
use crate::delivery::{Waits, rest};
use crate::status::Problem;

const VISIBILITY: Duration = Duration::from_secs(30);
/// The service counts in whole seconds, and by its own clock.
const EXPIRY_MARGIN: Duration = Duration::from_secs(1);
const LAG_CHECK: Duration = Duration::from_secs(5);

struct Session {
    handler: Arc<Handler>,
    account: Arc<Account>,
    term: Duration,
    stop: CancellationToken,
}

pub(super) async fn consume(
    handler: &Arc<Handler>,
    settings: &Settings,
    stop: &CancellationToken,
) -> Result<(), Problem> {
    let session = Arc::new(Session {
        handler: handler.clone(),
        account: handler.share(Account::new(settings)?),
        term: settings.lease("visibilityTimeout", VISIBILITY)?,
        stop: stop.clone(),
    });
    let tasks = TaskTracker::new();
    tokio::join!(session.pump(&tasks), stop.run_until_cancelled(session.measure()));
    tasks.close();
    tasks.wait().await;
    Ok(())
}

impl Session {
    fn queue(&self) -> &str {
        &self.handler.trigger.spec.topic
    }

    async fn measure(&self) {
        loop {
            let length = self.account.length(self.queue()).await;
            self.handler.scope.meters.set_lags(self.queue(), length.map(|length| (0, length)));
            tokio::time::sleep(LAG_CHECK).await;
        }
    }

    async fn pump(self: &Arc<Self>, tasks: &TaskTracker) {
        let (scope, calls) = (&self.handler.scope, self.handler.concurrency);
        let (all, mut idle) = (Arc::new(Semaphore::new(2 * calls)), Waits::default());
        let free = || room(&all, calls.div_ceil(2).min(LARGEST_BATCH), LARGEST_BATCH);
        while let Some(mut places) = self.stop.run_until_cancelled(free()).await {
            let lapse = Instant::now() + self.term;
            let received =
                self.account.receive(self.queue(), places.num_permits(), self.term).await;
            scope.set_ready(received.as_ref().map(drop).map_err(|error| match error.status {
                404 => Problem::topic(format!("queue '{}': {}", self.queue(), error.message)),
                _ => Problem::broker(&error.message),
            }));
            let messages = received.unwrap_or_default();
            if messages.is_empty() {
                idle.next(&self.stop).await;
            } else {
                idle = Waits::default();
            }
            for message in messages {
                let (session, place) = (self.clone(), places.split(1));
                tasks.spawn(async move {
                    session.work_on(message, lapse).await;
                    drop(place);
                });
            }
        }
    }

    async fn work_on(self: Arc<Self>, received: Received, lapse: Instant) {
        let Received { message_id, pop_receipt, dequeue_count, message_text, expiration_time } =
            received;
        let hold = Arc::new(Hold { expiry: expiry(&expiration_time), lapse: lapse.into() });
        let retrying = Retrying::InBroker(dequeue_count.saturating_sub(1));
        let (body, retrying) =
            match self.account.is_base64.then(|| BASE64_STANDARD.decode(&message_text)) {
                Some(Ok(bytes)) => (bytes, retrying),
                Some(Err(_)) => (message_text.into(), Retrying::Never("the message is not base64")),
                None => (message_text.into(), retrying),
            };
        let id = self.handler.id(&message_id);
        let message =
            Message { id, body: body.into(), hold: Some(hold.clone()), ..Message::default() };
        let held =
            AzureLease { session: self.clone(), id: message_id, receipt: pop_receipt.into(), hold };
        under(Box::new(held), self.handler.handle(message, retrying, &*self.account, &self.stop))
            .await;
    }
}

/// One that never expires has a year that no timestamp holds.
fn expiry(time: &str) -> Option<Instant> {
    let time = jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(time).ok()?;
    let left = Duration::try_from(time.duration_since(jiff::Timestamp::now())).unwrap_or_default();
    Instant::now().checked_add(left.saturating_sub(EXPIRY_MARGIN))
}

struct AzureLease {
    hold: Arc<Hold>,
    session: Arc<Session>,
    id: String,
    /// Each extension gives a new one.
    receipt: Mutex<String>,
}

impl AzureLease {
    /// The service refuses a time past the message's expiry.
    async fn hide(&self, time: Duration) {
        let (session, receipt) = (&self.session, self.receipt.lock().clone());
        let now = Instant::now();
        let time =
            self.hold.expiry.map_or(time, |expiry| time.min(expiry.saturating_duration_since(now)));
        let seconds = time.as_secs_f64().round() as u64;
        if let Ok(new) = session.account.hide(session.queue(), &self.id, &receipt, seconds).await {
            *self.receipt.lock() = new;
            *self.hold.lapse.lock() = now + time;
        }
    }

    /// A deletion that is lost means a second call, so an outage is waited out for a while.
    async fn delete(&self) {
        let (session, receipt) = (&self.session, self.receipt.lock().clone());
        let deleting = async {
            while let Err(error) = session.account.delete(session.queue(), &self.id, &receipt).await
                && error.status / 100 != 4
                && rest(&session.stop, Duration::from_millis(500)).await
            {}
        };
        let _ = tokio::time::timeout(VISIBILITY, deleting).await;
    }
}

#[async_trait]
impl Lease for AzureLease {
    fn term(&self) -> Duration {
        self.session.term
    }

    async fn extend(&self) {
        self.hide(self.session.term).await;
    }

    async fn settle(self: Box<Self>, settlement: Settlement) {
        match settlement {
            Settlement::Done => self.delete().await,
            Settlement::Later(_, pause) => self.hide(pause).await,
            Settlement::Release => self.hide(Duration::ZERO).await,
        }
    }
}
