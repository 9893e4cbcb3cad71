//! Keeps the status of HTTP triggers and Ingresses true, so that routers need no right to write.
//! The two kinds share one table, so one controller judges both, with the arbiter that routers use.

mod ingress;
mod ledger;
mod review;
mod trigger;

use std::collections::BTreeSet;
use std::sync::Arc;

use fissile_model::exposure::ROUTER;
use fissile_model::ingress::{
    Arbiter, CLASSES, Classes, INGRESSES, LEDGER, Owner, Page, SERVICES, Service,
};
use fissile_model::{
    Function, FunctionAlias, FunctionVersion, HttpTrigger, ObjectName, Resource, Secret, callee,
};
use fissile_reconcile::{Change, Dependents, Mirror, Watches, WorkQueue, name_of};
use fissile_store::Store;
use fissile_store::kubernetes::KubeStore;
use parking_lot::Mutex;
use serde_json::Value;

const FUNCTIONS: &str = Function::KIND.plural;
const VERSIONS: &str = FunctionVersion::KIND.plural;
const ALIASES: &str = FunctionAlias::KIND.plural;
const SECRETS: &str = Secret::KIND.plural;
const TRIGGERS: &str = HttpTrigger::KIND.plural;
const WRITES_AT_ONCE: usize = 4;

/// All but the addresses must be what the routers have. The default is for one machine.
#[derive(Default)]
pub struct Settings {
    pub cluster: Option<KubeStore>,
    /// No route may take requests from an older one of another namespace, unless that allows it.
    pub guards_namespaces: bool,
    /// Empty if the routers serve no Ingress.
    pub classes: Vec<String>,
    pub allows_external_names: bool,
    /// For Ingresses' status. Empty means those of the router's Service.
    pub addresses: Vec<String>,
}

struct Controller {
    store: Arc<dyn Store>,
    settings: Settings,
    /// The router's Service.
    router: ObjectName,
    state: Mutex<State>,
    queue: WorkQueue<Owner>,
}

struct State {
    functions: trigger::Callees,
    /// Each one's keys.
    secrets: Mirror<Vec<String>>,
    services: Mirror<Service>,
    class_objects: Mirror<Arc<str>>,
    classes: Classes,
    /// What a served Ingress's status should have.
    addresses: Vec<Value>,
    triggers: Mirror<trigger::Entry>,
    ingresses: Mirror<ingress::Entry>,
    /// The Ingresses that are no canaries, on their hosts and paths.
    mains: Dependents,
    dependents: Dependents<Owner>,
    arbiter: Arbiter<Owner>,
    ledger: ledger::Ledger,
}

/// Never returns.
pub async fn run(store: Arc<dyn Store>, settings: Settings) {
    let mut watches = Watches::default()
        .require(store.clone(), &[FUNCTIONS, VERSIONS, ALIASES, SECRETS, TRIGGERS]);
    let home = settings.cluster.as_ref().map_or("", |cluster| cluster.api().namespace());
    if let Some(cluster) = settings.cluster.as_ref().filter(|_| !settings.classes.is_empty()) {
        watches = watches
            .require(Arc::new(cluster.with_namespace(home)), &[CLASSES, SERVICES, INGRESSES]);
    }
    let keeps_ledger = settings.cluster.clone().filter(|_| settings.guards_namespaces);
    if let Some(cluster) = &keeps_ledger {
        watches = watches.require(Arc::new(cluster.at_home(Some(LEDGER))), &[Page::COLLECTION]);
    }
    let state = State {
        functions: Default::default(),
        secrets: Mirror::default(),
        services: Mirror::default(),
        class_objects: Mirror::default(),
        classes: Classes::new(&settings.classes, std::iter::empty()),
        addresses: settings.addresses.iter().map(|text| ingress::address(text)).collect(),
        triggers: Mirror::default(),
        ingresses: Mirror::default(),
        mains: Dependents::default(),
        dependents: Dependents::default(),
        arbiter: Arbiter::new(settings.guards_namespaces),
        ledger: ledger::Ledger::default(),
    };
    let router = ObjectName::new(home, ROUTER.0);
    let controller =
        &Controller { store, settings, router, state: state.into(), queue: WorkQueue::default() };
    let ledger_queue = WorkQueue::default();
    let watching = watches.run(|batch| {
        let (mut state, mut concerned) = (controller.state.lock(), BTreeSet::new());
        for (collection, change) in batch {
            concerned.extend(controller.note(&mut state, collection, change));
        }
        for owner in concerned.clone() {
            match owner {
                Owner::Trigger(name) => state.enter_trigger(name),
                Owner::Ingress(name) => concerned.extend(state.enter_ingress(name)),
            }
        }
        controller.queue.extend(concerned.into_iter().chain(state.arbiter.settle().owners));
        ledger_queue.push("the ledger of routes");
    });
    let reporting =
        controller.queue.run("write the status of", WRITES_AT_ONCE, |owner| async move {
            match owner {
                Owner::Trigger(name) => controller.report_on_trigger(&name).await,
                Owner::Ingress(name) => controller.report_on_ingress(&name).await,
            }
        });
    let recording = keeps_ledger
        .as_ref()
        .map(|cluster| ledger_queue.run("write", 1, |_| controller.keep_ledger(cluster)));
    tokio::join!(watching, reporting, futures_util::future::OptionFuture::from(recording));
}

impl Controller {
    /// Returns the routes that the change concerns.
    fn note(&self, state: &mut State, collection: &str, change: Change) -> Vec<Owner> {
        let mut concerns_all = false;
        let changed = match collection {
            TRIGGERS => {
                let changed = state.triggers.apply(change, |record, _| trigger::Entry::of(record));
                return changed.into_iter().map(Owner::Trigger).collect();
            }
            INGRESSES => {
                let read = |record: &_, before| ingress::Entry::of(record, before, &self.router);
                return state
                    .ingresses
                    .apply(change, read)
                    .into_iter()
                    .map(Owner::Ingress)
                    .collect();
            }
            FUNCTIONS => state
                .functions
                .live
                .update(change, |record| Some(Function::outage_in(&record.json))),
            VERSIONS | ALIASES => {
                let known = &mut state.functions.qualifiers[usize::from(collection == ALIASES)];
                let changed = known.update(change, |record| callee::function_in(&record.json));
                return state.dependents.of(ALIASES, &changed).into_iter().collect();
            }
            SECRETS => state.secrets.update(change, |record| {
                Some(
                    Secret::from_json(&record.json)
                        .map(|it| it.values().into_keys().collect())
                        .unwrap_or_default(),
                )
            }),
            SERVICES => state.services.apply(change, |record, _| {
                let object = record.to_value().ok()?;
                if name_of(record) == self.router && self.settings.addresses.is_empty() {
                    let before =
                        std::mem::replace(&mut state.addresses, ingress::addresses_of(&object));
                    concerns_all |= before != state.addresses;
                }
                Some(Service::of(&object))
            }),
            CLASSES => {
                concerns_all = !state
                    .class_objects
                    .update(change, |record| Some(record.json.clone()))
                    .is_empty();
                state.classes = Classes::new(
                    &self.settings.classes,
                    state.class_objects.values().map(|json| &**json),
                );
                Vec::new()
            }
            _ => {
                state.ledger.note(change, &mut state.arbiter);
                Vec::new()
            }
        };
        let all = state
            .ingresses
            .iter()
            .take_while(|_| concerns_all)
            .map(|(name, _)| Owner::Ingress(name.clone()));
        all.chain(state.dependents.of(collection, &changed)).collect()
    }
}
