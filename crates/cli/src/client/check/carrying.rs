//! What Fissile would refuse or pass over in some objects, and what to do about each.

use std::collections::HashSet;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use fissile_client::Client;
use fissile_model::ingress::{self, Classes, Ingress};
use fissile_model::report::ServerInfo;
use fissile_model::validate::Problem;
use fissile_model::{Archive, CanaryConfig, Conditions, ObjectName, Package};
use fissile_store::kubernetes::{Api, KubeStore};
use fissile_store::{Error, Source};
use serde_json::Value;

use super::{Verdicts, routes};
use crate::client::manifest::{
    self, CLASSES, Class, Object, Report, for_each_archive, placeholder,
};
use crate::client::reconcile::Live;
use crate::client::spec::stand_in;
use crate::output;

/// Fission's kinds that Fissile lacks, and what to do without them.
const LACKING: [(&str, &str); 2] = [
    ("Workflow", "chain its functions with async destinations, or keep the namespace on Fission"),
    ("FissionTenant", "list its namespace in the chart's watchNamespaces"),
];

#[derive(Default)]
pub struct Inventory {
    objects: Vec<Object>,
    /// Each object of a lacking kind, and its fix.
    foreign: Vec<(String, &'static str)>,
    /// The ids in Fissile's storage, unless the objects are from files.
    archives: Option<HashSet<String>>,
    /// Whether Fissile keeps all the statuses. In a cluster, some may be Fission's.
    is_served: bool,
    /// Those that the install serves.
    ingresses: Vec<Ingress>,
    ledger: fissile_model::ingress::Page,
    info: ServerInfo,
}

/// An install's settings, and the ids of its archives.
pub type Install = (ServerInfo, HashSet<String>);

fn new_cluster() -> ServerInfo {
    ServerInfo { kubernetes: true, ..ServerInfo::default() }
}

impl Inventory {
    pub fn of_files(paths: &[PathBuf], namespace: &str, verdicts: &mut Verdicts) -> Result<Self> {
        let mut inventory = Self { info: new_cluster(), ..Self::default() };
        for document in manifest::read_all(paths)? {
            let (kind, mut report) = (document.text("kind"), Report::default());
            if let Some((_, fix)) = LACKING.iter().find(|(lacking, _)| *lacking == kind) {
                inventory.foreign.push((
                    format!("{}: {kind} '{}'", document.location(""), document.name()),
                    fix,
                ));
            } else if let Some(class) = Class::named(kind) {
                // Which of two routes is served depends on it.
                let created = document.to_value()["metadata"]["creationTimestamp"].clone();
                inventory.objects.extend(Object::read(class, document, &mut report).map(
                    |mut object| {
                        if created.is_string() {
                            object.json["metadata"]["creationTimestamp"] = created;
                        }
                        object
                    },
                ));
                report.into_errors().for_each(|error| verdicts.fail(error, "correct the field"));
            }
        }
        ensure!(
            inventory.objects.len() + inventory.foreign.len() + verdicts.failures > 0,
            "the files hold none of Fission's resources"
        );
        for object in &mut inventory.objects {
            object.settle(namespace, false);
            stand_in(object.class.kind, &mut object.json);
        }
        Ok(inventory)
    }

    pub async fn of_server(client: &Client, (info, archives): Install) -> Result<Self> {
        let live = Live::fetch(client).await?;
        let own = live.all().filter(|(class, ..)| !class.is_configuration());
        let objects = own
            .map(|(class, _, stored)| Object { class, json: stored.clone(), origin: None })
            .collect();
        Ok(Self { objects, archives: Some(archives), is_served: true, info, ..Self::default() })
    }

    pub async fn of_cluster(api: Api, install: Option<Install>) -> Result<Self> {
        let (info, archives) = install.unwrap_or_else(|| (new_cluster(), HashSet::new()));
        let (store, mut inventory) =
            (KubeStore::new(api, &[]), Self { archives: Some(archives), info, ..Self::default() });
        inventory.ledger = crate::client::cluster::ledger(store.api()).await;
        let list = async |plural: &str| match store.list(plural, None).await {
            Err(Error::NotFound) => Ok(Vec::new()),
            listing => listing
                .map(|listing| listing.records)
                .with_context(|| format!("cannot list {plural}")),
        };
        for class in CLASSES.iter().filter(|class| !class.is_configuration()) {
            for record in list(class.kind.plural).await? {
                inventory.objects.push(Object { class, json: record.to_value()?, origin: None });
            }
        }
        let classes = list(ingress::CLASSES).await?;
        let classes =
            Classes::new(&inventory.info.ingress_classes, classes.iter().map(|it| &*it.json));
        let ingresses = list(ingress::INGRESSES)
            .await?
            .into_iter()
            .filter_map(|it| Ingress::from_json(&it.json).ok());
        inventory.ingresses.extend(ingresses.filter(|ingress| classes.include(ingress.class())));
        for (kind, fix) in LACKING {
            let plural =
                format!("{}{}", kind.to_lowercase(), if kind.ends_with('s') { "es" } else { "s" });
            for record in list(&plural).await? {
                let name = ObjectName::new(&record.namespace, &record.name).to_string();
                inventory.foreign.push((format!("{kind} {}", name.trim_start_matches('/')), fix));
            }
        }
        Ok(inventory)
    }

    pub fn judge(mut self, verdicts: &mut Verdicts) {
        let mut sound = 0;
        for object in &mut self.objects {
            let before = verdicts.failures;
            let status = object.json.as_object_mut().and_then(|members| members.remove("status"));
            for (problem, fix) in findings(object, self.archives.as_ref()) {
                verdicts.fail(object.tell(&problem), fix);
            }
            if let Some(fault) = status
                .filter(|_| self.is_served && verdicts.failures == before)
                .and_then(|status| fault(object, status))
            {
                verdicts.fail(object.tell(&fault), remedy(object));
            }
            sound += usize::from(verdicts.failures == before);
        }
        for (object, fix) in &self.foreign {
            verdicts.fail(format_args!("{object}: Fissile does not have this kind"), fix);
        }
        let triggers: Vec<_> = self.objects.iter().filter_map(Object::typed).collect();
        routes::judge(&triggers, &self.ingresses, &self.ledger, &self.info, verdicts);
        let all = output::count(self.objects.len() + self.foreign.len(), "object");
        verdicts.pass(format_args!("{sound} of {all} can be served as they are"));
    }
}

/// Why it does not work. A build that is under way is no fault, nor is a canary that has ended.
fn fault(object: &Object, mut status: Value) -> Option<Problem> {
    let conditions: Conditions =
        serde_json::from_value(status.get_mut("conditions")?.take()).ok()?;
    let name = if object.class.is::<Package>() { Package::BUILT } else { "Ready" };
    let unmet = ["RevisionLoaded", name]
        .into_iter()
        .find_map(|name| conditions.get(name).filter(|condition| condition.status == "False"))?;
    let is_fault = !object.class.is::<CanaryConfig>() && status["phase"] != "Building";
    is_fault.then(|| {
        Problem::new(
            "",
            format!("{}: {}", unmet.reason, unmet.message.lines().last().unwrap_or_default()),
        )
    })
}

/// For an object whose status tells of a fault.
fn remedy(object: &Object) -> String {
    let ObjectName { namespace, name } = object.name();
    let which = format!("--name {name} -n {namespace}");
    if object.class.is::<Package>() {
        format!(
            "read the build's log with `fissile pkg info {which}`, correct the source, and deploy it again"
        )
    } else if object.class.is::<fissile_model::Function>() {
        format!(
            "read the whole error with `fissile fn describe {which}`, correct the code or the setting that it names, and deploy again"
        )
    } else {
        format!(
            "create or correct what this names, or delete the {} if it is not needed",
            object.class.kind.noun
        )
    }
}

fn findings(object: &Object, archives: Option<&HashSet<String>>) -> Vec<(Problem, String)> {
    let (mut json, mut found, namespace) =
        (object.json.clone(), Vec::new(), object.name().namespace);
    for_each_archive(object.class.kind, &mut json, |part, archive| {
        let id = archive.storage_id()?;
        let is_fissions = archive.url != Archive::stored(id).url;
        if archives.map_or(is_fissions, |stored| !stored.contains(id)) {
            let (state, fix) = match is_fissions {
                true => (
                    "is only in Fission's storage",
                    format!("run `fissile archive from-fission --namespace {namespace}`"),
                ),
                false => (
                    "is not in storage",
                    "give the package its code again, or import a backup".into(),
                ),
            };
            found.push((
                Problem::new(format!("spec.{part}.url"), format!("the archive {state}")),
                fix,
            ));
        }
        Some(placeholder(None))
    });
    let (problems, is_refused) = match (object.class.validate)(json) {
        Ok(warnings) => (warnings, false),
        Err(invalid) => (invalid.0, true),
    };
    found.extend(problems.into_iter().map(|problem| {
        let fix = fix(&problem, is_refused, &namespace);
        (problem, fix)
    }));
    found
}

fn fix(Problem { field, message }: &Problem, is_refused: bool, namespace: &str) -> String {
    let advice = match field.rsplit('.').next().unwrap_or_default() {
        "namespace" if field == "spec.namespace" => {
            "move the watch and its function to the namespace that it watches"
        }
        "namespace" if message.contains("stays in its namespace") => {
            return format!(
                "copy what it refers to into namespace '{namespace}', and refer to the copy"
            );
        }
        "oci" => {
            "give the package its code as an archive, or run the image with `fn run-container`"
        }
        "state" => "keep the state in a database of your own",
        "mountPath" => "read the files under <namespace>/<name>",
        "messageQueueType" => {
            "use Kafka, NATS JetStream or Azure Storage Queues, or keep its connector and let it call a route"
        }
        _ if is_refused && (field.contains("podspec") || field.contains("container")) => {
            "remove it: pod settings pass an allowlist"
        }
        _ if is_refused => "correct it, for the object is not served until then",
        _ => "remove it, or do without; the object is served all the same",
    };
    advice.into()
}
