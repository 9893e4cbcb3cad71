//! `fissile watch`.

use anyhow::Result;
use fissile_model::{Conditions, FunctionReference, WatchTrigger, WatchTriggerSpec};

use super::{Delete, EventTrigger, Shared};
use crate::client::Session;
use crate::client::flags::Shown;
use crate::client::listing::{self, Listing, Tabular};
use crate::client::wait::Wait;
use crate::values::pair;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Call a function for each change of a kind of object in its namespace
    Create {
        /// [default: a UUID]
        #[arg(long)]
        name: Option<String>,
        #[arg(long, value_name = "NAME")]
        function: String,
        /// A kind, a plural or a short name, with .GROUP after it if need be
        #[arg(long, value_name = "KIND", default_value = "pod")]
        r#type: String,
        /// Only objects with these labels, as k=v,k=v
        #[arg(long, value_name = "K=V", value_parser = pair, value_delimiter = ',')]
        selector: Vec<(String, String)>,
        /// Further attempts after a failed call [default: 9]
        #[arg(long, value_name = "N")]
        maxretries: Option<String>,
        #[command(flatten)]
        shared: Shared,
    },
    /// Show a watch and its conditions
    Get(Shown),
    /// List watches
    List(Listing),
    /// Wait until it has a condition
    Wait(Wait),
    /// Delete a watch, and its events that have not been delivered
    Delete(Delete),
}

impl Command {
    pub async fn run(self, session: &Session) -> Result<()> {
        match self {
            Self::Wait(wait) => wait.run::<WatchTrigger>(session).await,
            Self::Create { name, function, r#type, selector, maxretries, shared } => {
                let spec = WatchTriggerSpec {
                    namespace: session.namespace.clone(),
                    labelselector: selector.into_iter().collect(),
                    functionref: FunctionReference::to(&function),
                    r#type,
                    ..WatchTriggerSpec::default()
                };
                let mut trigger = WatchTrigger::new(super::named(session, name), spec);
                shared.apply(&mut trigger.metadata, ("max-retries", &maxretries));
                super::create(session, &trigger).await
            }
            Self::Get(shown) => super::show::<WatchTrigger>(session, &shown).await,
            Self::List(listing) => listing.print::<WatchTrigger>(session, |_| true).await,
            Self::Delete(delete) => delete.run::<WatchTrigger>(session).await,
        }
    }
}

impl Tabular for WatchTrigger {
    const COLUMNS: &[&str] = &["NAME", "NAMESPACE", "OBJTYPE", "LABELS", "FUNCTION_NAME", "READY"];

    fn row(&self) -> Vec<String> {
        let (name, namespace) = (self.metadata.name.clone(), self.metadata.namespace.clone());
        let (kind, ready) = (self.spec.r#type.clone(), listing::ready(self.conditions()));
        vec![name, namespace, kind, self.selector(), self.function().callee(), ready]
    }
}

impl EventTrigger for WatchTrigger {
    fn function(&self) -> &FunctionReference {
        &self.spec.functionref
    }

    fn conditions(&self) -> &Conditions {
        &self.status.conditions
    }
}
