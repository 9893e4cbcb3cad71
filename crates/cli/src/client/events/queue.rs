//! `fissile mqtrigger`.

use anyhow::Result;
use fissile_model::{Conditions, QueueTrigger, QueueTriggerSpec, Secret};

use super::{Delete, EventTrigger, Shared};
use crate::client::Session;
use crate::client::flags::{Shown, set};
use crate::client::listing::{self, Listing, Tabular};
use crate::client::wait::Wait;
use crate::output::{self, say};
use crate::values::pair;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Call a function for each message of a topic
    #[command(mut_arg("function", |it| it.required(true)), mut_arg("topic", |it| it.required(true)))]
    Create {
        /// [default: a UUID]
        #[arg(long)]
        name: Option<String>,
        /// kafka, nats-jetstream or azure-storage-queue
        #[arg(long, value_name = "TYPE", default_value = "kafka")]
        mqtype: String,
        #[command(flatten)]
        settings: Settings,
    },
    /// Change what the flags name
    Update {
        #[arg(long)]
        name: String,
        #[command(flatten)]
        settings: Settings,
    },
    /// Show a trigger and its conditions
    Get(Shown),
    /// List triggers
    List(Listing),
    /// Wait until it has a condition
    Wait(Wait),
    /// Delete a trigger
    Delete(Delete),
}

#[derive(clap::Args)]
pub struct Settings {
    #[arg(long, value_name = "NAME")]
    function: Option<String>,
    /// The topic, subject or queue to consume
    #[arg(long)]
    topic: Option<String>,
    /// Gets the function's responses
    #[arg(long, value_name = "TOPIC")]
    resptopic: Option<String>,
    /// Gets the messages that failed [default: the dead letters]
    #[arg(long, value_name = "TOPIC")]
    errortopic: Option<String>,
    /// Further attempts after a failed call [default: 0]
    #[arg(long, value_name = "N")]
    maxretries: Option<u32>,
    /// The Content-Type that the function gets [default: application/json]
    #[arg(short, long, value_name = "TYPE")]
    contenttype: Option<String>,
    /// A setting of the broker, such as bootstrapServers=kafka:9092; repeatable. An empty value removes it
    #[arg(long, value_name = "K=V", value_parser = pair)]
    metadata: Vec<(String, String)>,
    /// A secret with more such settings
    #[arg(long, value_name = "NAME")]
    secret: Option<String>,
    /// The most calls at once in each replica [default: 32]
    #[arg(long, value_name = "N")]
    concurrency: Option<String>,
    /// keda takes any status from 200 to 299 as success, and fission only 200 [default: keda]
    #[arg(long, value_name = "KIND")]
    mqtkind: Option<String>,
    /// KEDA's; stored, and not used
    #[arg(long, value_name = "SECONDS")]
    pollinginterval: Option<u32>,
    /// KEDA's; stored, and not used
    #[arg(long, value_name = "SECONDS")]
    cooldownperiod: Option<u32>,
    /// KEDA's; stored, and not used
    #[arg(long, value_name = "N")]
    minreplicacount: Option<u32>,
    /// KEDA's; stored, and not used
    #[arg(long, value_name = "N")]
    maxreplicacount: Option<u32>,
    #[command(flatten)]
    shared: Shared,
}

impl Settings {
    fn apply(&self, trigger: &mut QueueTrigger) {
        let spec = &mut trigger.spec;
        super::point_to(&mut spec.functionref, &self.function);
        set(&mut spec.max_retries, &self.maxretries);
        for (field, flag) in [
            (&mut spec.topic, &self.topic),
            (&mut spec.resp_topic, &self.resptopic),
            (&mut spec.error_topic, &self.errortopic),
            (&mut spec.content_type, &self.contenttype),
            (&mut spec.secret, &self.secret),
            (&mut spec.mqtkind, &self.mqtkind),
        ] {
            set(field, flag);
        }
        for (field, flag) in [
            (&mut spec.polling_interval, self.pollinginterval),
            (&mut spec.cooldown_period, self.cooldownperiod),
            (&mut spec.min_replica_count, self.minreplicacount),
            (&mut spec.max_replica_count, self.maxreplicacount),
        ] {
            set(field, &flag.map(i64::from));
        }
        for (key, value) in &self.metadata {
            match value.is_empty() {
                true => spec.metadata.remove(key),
                false => spec.metadata.insert(key.clone(), value.clone()),
            };
        }
        self.shared.apply(&mut trigger.metadata, ("concurrency", &self.concurrency));
    }

    async fn warn_of_secret(&self, session: &Session) {
        if let Some(secret) = self.secret.as_ref().filter(|name| !name.is_empty())
            && session.exists::<Secret>(secret).await.is_ok_and(|exists| !exists)
        {
            output::warn(format_args!(
                "secret '{secret}' does not exist; the trigger waits for it"
            ));
        }
    }
}

impl Command {
    pub async fn run(self, session: &Session) -> Result<()> {
        match self {
            Self::Wait(wait) => wait.run::<QueueTrigger>(session).await,
            Self::Create { name, mqtype, settings } => {
                let spec = QueueTriggerSpec {
                    message_queue_type: mqtype,
                    mqtkind: "keda".into(),
                    content_type: "application/json".into(),
                    ..QueueTriggerSpec::default()
                };
                let mut trigger = QueueTrigger::new(super::named(session, name), spec);
                settings.apply(&mut trigger);
                settings.warn_of_secret(session).await;
                super::create(session, &trigger).await
            }
            Self::Update { name, settings } => {
                session.edit(&name, |trigger| settings.apply(trigger)).await?;
                settings.warn_of_secret(session).await;
                super::warn_unless_there(session, settings.function.as_deref()).await?;
                say(format_args!("message queue trigger '{name}' updated"));
                Ok(())
            }
            Self::Get(shown) => super::show::<QueueTrigger>(session, &shown).await,
            Self::List(listing) => listing.print::<QueueTrigger>(session, |_| true).await,
            Self::Delete(delete) => delete.run::<QueueTrigger>(session).await,
        }
    }
}

impl Tabular for QueueTrigger {
    const COLUMNS: &[&str] = &[
        "NAME",
        "FUNCTION_NAME",
        "MESSAGE_QUEUE_TYPE",
        "TOPIC",
        "RESPONSE_TOPIC",
        "ERROR_TOPIC",
        "MAX_RETRIES",
        "PUB_MSG_CONTENT_TYPE",
        "READY",
        "NAMESPACE",
    ];

    fn row(&self) -> Vec<String> {
        let spec = self.spec.clone();
        vec![
            self.metadata.name.clone(),
            self.function().callee(),
            spec.message_queue_type,
            spec.topic,
            spec.resp_topic,
            spec.error_topic,
            spec.max_retries.to_string(),
            self.content_type().into(),
            listing::ready(self.conditions()),
            self.metadata.namespace.clone(),
        ]
    }
}

impl EventTrigger for QueueTrigger {
    fn function(&self) -> &fissile_model::FunctionReference {
        &self.spec.functionref
    }

    fn conditions(&self) -> &Conditions {
        &self.status.conditions
    }
}
