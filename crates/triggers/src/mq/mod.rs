//! Message queue triggers. Each keeps a session with its broker, which it begins again after a
//! failure and when its secret changes.

mod azure;
mod handler;
mod kafka;
mod nats;
mod responder;

use std::sync::Arc;
use std::time::Duration;

use fissile_model::call::Source;
use fissile_model::{Broker, QueueTrigger, Resource, Secret};
use fissile_store::Error;
use handler::Handler;
pub(crate) use responder::{LARGEST_RESPONSE, Responders, responder};
use tokio_util::sync::CancellationToken;

use crate::brokers::Settings;
use crate::delivery::rest;
use crate::status::{Problem, Wording};
use crate::supervise::{Scope, Trigger};

const AFTER_FAILURE: Duration = Duration::from_secs(1);
const SECRET_CHECK: Duration = Duration::from_secs(10);
/// Someone is likely to be correcting the secret of a trigger that does not work.
const EAGER_SECRET_CHECK: Duration = Duration::from_secs(2);

impl Trigger for QueueTrigger {
    const SOURCE: Source = Source::Mq;
    const WORDING: Wording = Wording { twin: "BindingReady", ready: "Subscribed" };

    async fn run(self, scope: Arc<Scope>) {
        let broker = match self.broker() {
            Ok(broker) => broker,
            Err(advice) => return scope.set_ready(Err(Problem::new("UnsupportedType", advice))),
        };
        let handler = Arc::new(Handler::new(self, scope.clone()));
        while !scope.stop.is_cancelled() {
            if let Err(trouble) = session(&handler, broker).await {
                scope.set_ready(Err(trouble));
                rest(&scope.stop, AFTER_FAILURE).await;
            }
        }
    }
}

async fn session(handler: &Arc<Handler>, broker: Broker) -> Result<(), Problem> {
    let settings = read_settings(handler).await.map_err(|error| {
        Problem::settings(format!("secret '{}': {error}", handler.trigger.spec.secret))
    })?;
    let stop = handler.scope.stop.child_token();
    let consuming = async {
        let _end_of_watch = stop.clone().drop_guard();
        match broker {
            Broker::Kafka => kafka::consume(handler, &settings, &stop).await,
            Broker::Nats => nats::consume(handler, &settings, &stop).await,
            Broker::Azure => azure::consume(handler, &settings, &stop).await,
        }
    };
    let watching = stop.run_until_cancelled(stop_on_change(handler, &settings, &stop));
    tokio::join!(consuming, watching).0
}

async fn stop_on_change(handler: &Handler, old: &Settings, stop: &CancellationToken) {
    while !handler.trigger.spec.secret.is_empty() {
        let is_ready = handler.scope.is_ready();
        tokio::time::sleep(if is_ready { SECRET_CHECK } else { EAGER_SECRET_CHECK }).await;
        match read_settings(handler).await {
            Ok(new) if new != *old => stop.cancel(),
            Err(Error::NotFound) => stop.cancel(),
            // An API server that is away must not stop the messages.
            Ok(_) | Err(_) => {}
        }
    }
}

async fn read_settings(handler: &Handler) -> Result<Settings, Error> {
    let (QueueTrigger { metadata, spec, .. }, core) = (&handler.trigger, &handler.scope.core);
    let mut settings =
        spec.metadata.iter().fold(Settings::default(), |all, (name, value)| all.with(name, value));
    if !spec.secret.is_empty() {
        let record = core.store.get(Secret::KIND.plural, &metadata.namespace, &spec.secret).await?;
        let secret =
            Secret::from_json(&record.json).map_err(|_| Error::Malformed("is malformed"))?;
        for (name, value) in secret.values() {
            settings = settings.with(&name, &String::from_utf8_lossy(&value));
        }
    }
    // The install's credentials go only to the install's brokers, and on its terms.
    if !handler.trigger.may_use_the_installs_broker() || settings.get("bootstrapServers").is_some()
    {
        return Ok(settings);
    }
    let own = ["consumerGroup", "offsetResetPolicy"].into_iter();
    let own = own.filter_map(|name| Some((name, settings.get(name)?)));
    Ok(own.fold(core.settings.kafka.clone(), |all, (name, value)| all.with(name, value)))
}
