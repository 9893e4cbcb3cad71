//! Waits for a slot or an endpoint, when there was none at once.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use tokio::time::{sleep, timeout};

use crate::admission::{Attempt, Denial, Target};
use crate::body::Downstream;
use crate::decision::Call;
use crate::message::Refusal;
use crate::table::Destination;

const ENDPOINT_POLL: Duration = Duration::from_millis(10);
/// A client that only closes its sending side does so at once. One that does later has left.
const HALF_CLOSE: Duration = Duration::from_millis(100);
const PRESENCE_CHECK: Duration = Duration::from_secs(1);

pub(super) async fn wait(
    call: &mut Call,
    client: &mut impl Downstream,
) -> Result<Attempt, Refusal> {
    match call.backend().to.clone() {
        Destination::Function(target) => queue(call, &target, client).await,
        Destination::Service(service) => {
            while service.upstream.is_settling(Instant::now()) {
                sleep(ENDPOINT_POLL).await;
            }
            call.is_delayed = true;
            call.try_admit().ok_or_else(|| call.lack_of_endpoints())
        }
    }
}

async fn queue(
    call: &Call,
    target: &Arc<Target>,
    client: &mut impl Downstream,
) -> Result<Attempt, Refusal> {
    let bounds = target.settings.load().as_ref().map(|it| (it.queue_length, it.patience));
    let (length, patience) = bounds.ok_or(Refusal::Denied(Denial::Deleted))?;
    let mut waiter = pin!(async {
        let _permit = match call.upload() {
            Some(_) if target.uploads().len() > length + target.in_flight() => {
                return Err(Denial::QueueFull);
            }
            Some(upload) => target.uploads().permit(upload).await,
            None => None,
        };
        target.enqueue(length, call.ahead(), Instant::now())?.await
    });
    let (joined, counted, mut half_closed) = (Instant::now(), call.waiting(target), None);
    loop {
        let waiting = poll_fn(|cx| match client.poll_cancelled(cx) {
            true => Poll::Ready(Err(Refusal::ClientLeft)),
            false => waiter.as_mut().poll(cx).map_err(Refusal::Denied),
        });
        let outcome =
            timeout(if half_closed.is_none() { HALF_CLOSE } else { PRESENCE_CHECK }, waiting).await;
        if half_closed == Some(false) && client.has_hung_up() {
            return Err(Refusal::ClientLeft);
        }
        match outcome {
            Ok(outcome) => {
                // The wait ends before the attempt begins.
                drop(counted);
                return outcome.map(|slot| Attempt::at_function(slot, Instant::now()));
            }
            Err(_) if joined.elapsed() >= patience => {
                return Err(Refusal::QueueTimeout { busy: target.has_open_instance() });
            }
            Err(_) => half_closed = half_closed.or_else(|| Some(client.has_hung_up())),
        }
    }
}
