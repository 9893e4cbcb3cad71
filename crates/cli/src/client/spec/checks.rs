//! What must hold for a spec folder: of each object, between them, and against the server.

use std::collections::{HashMap, HashSet};

use fissile_model::ingress::{Claim, Conflict, Conflicts, Page};
use fissile_model::validate::Problem;
use fissile_model::{
    CanaryConfig, ConfigMap, Environment, ExecutorType, Function, FunctionAlias, FunctionReference,
    FunctionVersion, HttpTrigger, ObjectName, Package, Resource, Secret, callee,
};
use serde_json::Value;

use super::folder::Folder;
use crate::client::manifest::{Class, Object, Report};
use crate::client::reconcile::Live;

impl Folder {
    pub fn check_each(&self, report: &mut Report) {
        let mut seen = HashMap::new();
        for object in &self.objects {
            match (object.class.validate)(object.json.clone()) {
                Ok(warnings) => warnings.iter().for_each(|warning| report.remark(object, warning)),
                Err(invalid) => {
                    invalid.0.iter().for_each(|problem| report.error(object.tell(problem)))
                }
            }
            if let Some(other) = seen.insert((object.class.kind.name, object.name()), object) {
                let location =
                    other.origin.as_ref().map(|origin| origin.location("")).unwrap_or_default();
                report.refuse(
                    object,
                    "metadata.name",
                    format!("is a duplicate of the one at {location}"),
                );
            }
        }
    }

    /// Without `live`, secrets and config maps that the folder lacks are taken on trust.
    pub fn check_references(&self, live: Option<&Live>, report: &mut Report) {
        let mut references = References { names: self.names(), live, used: HashSet::new(), report };
        for object in &self.objects {
            references.follow(object);
            if let Some(HttpTrigger { spec, .. }) = object.typed() {
                for (field, given) in [("spec.host", &spec.host), ("spec.method", &spec.method)] {
                    if !given.is_empty() {
                        let problem = Problem::new(field, "works, but is deprecated in Fission");
                        references.report.remark(object, &problem);
                    }
                }
            }
        }
        let References { used, report, .. } = references;
        for object in self.objects.iter().filter(|object| object.class.is::<Package>()) {
            if !used.contains(&object.name()) {
                report.remark(object, &Problem::new("", "is unused: no function has it"));
            }
        }
    }

    /// Against each other, and against the routes that are `staying` on the server.
    pub fn check_routes<'a>(
        &self,
        live: Option<&Live>,
        ledger: Option<&Page>,
        staying: impl Iterator<Item = &'a Value>,
        report: &mut Report,
    ) {
        let claim = |trigger: HttpTrigger| Claim::of_trigger("trigger", &trigger);
        let own_claim = |object: &Object| {
            let mut trigger: HttpTrigger = object.typed()?;
            let stored = live.and_then(|live| live.get(object.class, &object.name()));
            let stored = stored.and_then(|it| HttpTrigger::from_value(it.clone()).ok());
            let unmoved = stored.filter(|it| it.spec.shape() == trigger.spec.shape());
            trigger.metadata.creation_timestamp =
                unmoved.map_or(Claim::NEWEST.into(), |it| it.metadata.creation_timestamp);
            claim(trigger)
        };
        let own: Vec<_> =
            self.objects.iter().filter_map(|object| Some((own_claim(object)?, object))).collect();
        let claimants: HashMap<_, _> =
            own.iter().map(|(claim, object)| (&claim.owner, object)).collect();
        let others =
            staying.filter_map(|stored| claim(HttpTrigger::from_value(stored.clone()).ok()?));
        let others: Vec<_> = others.filter(|other| !claimants.contains_key(&other.owner)).collect();
        let all = own.iter().map(|(claim, _)| claim).chain(&others);
        let conflicts = Conflicts::among_triggers(all.clone(), ledger);
        for (loser, conflict) in all.filter_map(|claim| Some((claim, conflicts.get(claim)?))) {
            match (claimants.get(&loser.owner), conflict) {
                (Some(object), Conflict::Clash(_)) => report.refuse(
                    object,
                    "spec",
                    format!("{conflict}, and would be served instead"),
                ),
                (Some(object), Conflict::Trespass(_)) => {
                    report.refuse(object, "spec", conflict.to_string())
                }
                (None, Conflict::Clash(winner))
                    if let Some(object) = claimants.get(&winner.owner) =>
                {
                    let message =
                        format!("{} matches the same requests, and is not served", loser.owner);
                    report.remark(object, &Problem::new("spec", message));
                }
                (None, _) => {}
            }
        }
    }

    /// The objects to write. One that the server has from elsewhere is not, unless it `adopts`.
    pub fn writable(&self, live: &Live, adopts: bool, report: &mut Report) -> Vec<&Object> {
        let mut is_writable = |object: &&Object| {
            let stored = live.get(object.class, &object.name());
            let Some(stored) = stored.filter(|stored| !adopts && !self.owns(stored)) else {
                return true;
            };
            let whose = match Folder::owner(stored) {
                Some(uid) => format!("belongs to the spec folder with the uid '{uid}'"),
                None => "was not made from a spec folder".into(),
            };
            let (state, advice) =
                (format!("already exists, and {whose}"), "--allowconflicts takes it over");
            match object.class.is_configuration() {
                true => report.remark(
                    object,
                    &Problem::new("", format!("{state}, so it is left alone; {advice}")),
                ),
                false => report.refuse(object, "", format!("{state}; {advice}")),
            }
            false
        };
        self.objects.iter().filter(|object| is_writable(object)).collect()
    }
}

struct References<'a> {
    names: HashSet<(&'static str, ObjectName)>,
    live: Option<&'a Live>,
    /// The packages that functions have.
    used: HashSet<ObjectName>,
    report: &'a mut Report,
}

impl References<'_> {
    fn follow(&mut self, object: &Object) {
        let spec = &object.json["spec"];
        if let Some(Function { metadata, spec, .. }) = object.typed() {
            if spec.invoke_strategy.execution_strategy.executor_type != ExecutorType::Container {
                let package = &spec.package.packageref.name;
                self.require::<Package>(object, "spec.package.packageref.name", package);
                self.used.insert(metadata.sibling(package));
            }
            for (at, secret) in spec.secrets.iter().enumerate() {
                self.expect::<Secret>(object, &format!("spec.secrets[{at}].name"), &secret.name);
            }
            for (at, map) in spec.configmaps.iter().enumerate() {
                self.expect::<ConfigMap>(object, &format!("spec.configmaps[{at}].name"), &map.name);
            }
        }
        if let Some(name) = spec["environment"]["name"].as_str()
            && self.lacks::<Environment>(object, name)
        {
            let message = format!("environment '{name}' is not declared in the spec folder");
            self.report.remark(object, &Problem::new("spec.environment.name", message));
        }
        if let Some(CanaryConfig { spec, .. }) = object.typed() {
            self.require::<HttpTrigger>(object, "spec.trigger", &spec.trigger);
            for (field, name) in
                [("spec.newfunction", &spec.newfunction), ("spec.oldfunction", &spec.oldfunction)]
            {
                // A canary that moves an alias names versions.
                let function = callee::of_version(&ObjectName::new("", name)).function().name;
                if !callee::is_version_of(&function, name)
                    || self.lacks::<Function>(object, &function)
                {
                    self.require::<Function>(object, field, name);
                }
            }
        }
        if let Some(FunctionAlias { spec, .. }) = object.typed() {
            self.require::<Function>(object, "spec.functionName", &spec.function_name);
        }
        if let Ok(reference) =
            serde_json::from_value::<FunctionReference>(spec["functionref"].clone())
        {
            for (name, _) in reference.weights() {
                let (function, qualifier) = callee::split(&name);
                self.require::<Function>(object, "spec.functionref.name", function);
                match qualifier {
                    Some(version) if callee::is_version_of(function, version) => {
                        self.expect::<FunctionVersion>(object, "spec.functionref.version", version)
                    }
                    Some(alias) => {
                        self.expect::<FunctionAlias>(object, "spec.functionref.alias", alias)
                    }
                    None => {}
                }
            }
        }
    }

    fn lacks<R: Resource>(&self, object: &Object, name: &str) -> bool {
        !self.names.contains(&(R::KIND.name, ObjectName::new(&object.name().namespace, name)))
    }

    fn require<R: Resource>(&mut self, object: &Object, field: &str, name: &str) {
        if self.lacks::<R>(object, name) {
            let (noun, namespace) = (R::KIND.noun, object.name().namespace);
            let message =
                format!("{noun} '{name}' of namespace '{namespace}' is not in the spec folder");
            self.report.refuse(object, field, message);
        }
    }

    fn expect<R: Resource>(&mut self, object: &Object, field: &str, name: &str) {
        let whole = ObjectName::new(&object.name().namespace, name);
        if self.lacks::<R>(object, name)
            && self.live.is_some_and(|live| live.get(Class::of::<R>(), &whole).is_none())
        {
            let message = format!(
                "{} '{name}' is neither in the spec folder nor on the server",
                R::KIND.noun
            );
            self.report.remark(object, &Problem::new(field, message));
        }
    }
}
