//! Takes the store's changes into the catalog.

use std::sync::Arc;

use fissile_model::ingress::{self, Classes, Ingress, Owner, Page};
use fissile_model::kinds::RELEASES;
use fissile_model::{
    Function, FunctionVersion, HttpTrigger, ObjectMeta, ObjectName, Resource, Secret,
};
use fissile_reconcile::{Change, Input, Mirror, name_of};

use super::{Catalog, Compiled, Compiler};
use crate::admission::Settings;
use crate::config::Config;

#[derive(Default)]
pub(super) struct Sources {
    functions: Mirror<()>,
    triggers: Mirror<Entry>,
    ingresses: Mirror<Entry>,
    /// Those that are served whatever the IngressClasses say.
    named_classes: Vec<String>,
    class_objects: Mirror<Arc<str>>,
    classes: Classes,
    ledger: Mirror<Page>,
}

struct Entry {
    /// A hash of what it was made from, so that a change of status alone compiles nothing.
    source: Input,
    /// `None` for an Ingress of another class.
    compiled: Option<Compiled>,
    /// An Ingress is kept if an IngressClass decides whether it is served.
    json: Option<Arc<str>>,
}

fn source_of(metadata: &ObjectMeta) -> Input {
    Input::of((&metadata.uid, metadata.generation, &metadata.annotations, &metadata.labels))
}

impl Sources {
    pub fn new(named_classes: Vec<String>) -> Self {
        Self {
            classes: Classes::new(&named_classes, [].into_iter()),
            named_classes,
            ..Self::default()
        }
    }

    pub fn has_function(&self, name: &ObjectName) -> bool {
        self.functions.contains(name)
    }

    pub fn trigger_mut(&mut self, owner: &Owner) -> Option<&mut Compiled> {
        let Owner::Trigger(name) = owner else { return None };
        self.triggers.get_mut(name)?.compiled.as_mut()
    }

    pub fn compiled(&self, owner: &Owner) -> Option<&Compiled> {
        match owner {
            Owner::Trigger(name) => self.triggers.get(name)?.compiled.as_ref(),
            Owner::Ingress(name) => self.ingresses.get(name)?.compiled.as_ref(),
        }
    }
}

impl Catalog {
    /// The collections that it is made from, those that others refer to first.
    pub(crate) fn collections(config: &Config) -> Vec<&'static str> {
        let of_ingresses =
            [ingress::CLASSES, ingress::SERVICES, ingress::ENDPOINT_SLICES, ingress::INGRESSES];
        let mut all = Vec::from_iter(config.guards_namespaces.then_some(Page::COLLECTION));
        all.extend(config.reads_secrets.then_some(Secret::KIND.plural));
        all.push(Function::KIND.plural);
        all.extend(RELEASES);
        all.push(HttpTrigger::KIND.plural);
        all.extend(config.ingress.iter().flat_map(|_| of_ingresses));
        all
    }

    pub fn apply(&mut self, collection: &'static str, change: Change) {
        let changed = match collection {
            ingress::INGRESSES => self.apply_ingress(change),
            ingress::CLASSES => self.apply_class(change),
            ingress::SERVICES => return self.compiler.services.apply_service(change),
            ingress::ENDPOINT_SLICES => return self.compiler.services.apply_slice(change),
            Page::COLLECTION => return self.apply_page(change),
            _ if collection == Secret::KIND.plural => return self.compiler.secrets.apply(change),
            _ if collection == Function::KIND.plural => self.apply_function(change),
            _ if collection == FunctionVersion::KIND.plural => self.apply_version(change),
            _ if RELEASES.contains(&collection) => self.apply_division(collection, change),
            _ => self.apply_trigger(change),
        };
        changed.into_iter().for_each(|owner| self.revisit(owner));
    }

    fn apply_function(&mut self, change: Change) -> Vec<Owner> {
        let Self { compiler, sources, .. } = self;
        let came_or_went = sources.functions.revise(change, |record, before| {
            let name = name_of(record);
            match Function::from_json(&record.json) {
                Ok(function) => {
                    compiler.targets.get(&name).configure(Some(Settings::of(&function, None)))
                }
                // As in the executor. A trigger's update may have been meant to close it, though.
                Err(error) => {
                    tracing::warn!("function {name} is unreadable, and stays as it was: {error}");
                    return (before, false);
                }
            }
            (Some(()), before.is_none())
        });
        for name in &came_or_went {
            self.set_internal(name);
            if !self.sources.has_function(name) {
                self.compiler.targets.get(name).configure(None);
                self.deleted_functions.push(name.clone());
                self.litter += 1;
            }
        }
        self.dependents.of(Function::KIND.plural, &came_or_went).into_iter().collect()
    }

    /// A trigger that is not valid is left out.
    fn apply_trigger(&mut self, change: Change) -> Vec<Owner> {
        let changed = self.sources.triggers.revise(change, |record, before| {
            let trigger = HttpTrigger::from_json(&record.json);
            let source =
                trigger.as_ref().map_or(Input::of(record.version), |it| source_of(&it.metadata));
            if before.as_ref().is_some_and(|known| known.source == source) {
                return (before, false);
            }
            // While the old route lasts, since its counts last only as long as a route holds them.
            let compiled = trigger.and_then(|trigger| self.compiler.trigger(&trigger));
            let complain =
                |error: &_| tracing::warn!("trigger {} is left out: {error}", name_of(record));
            (
                Some(Entry { source, compiled: compiled.inspect_err(complain).ok(), json: None }),
                true,
            )
        });
        changed.into_iter().map(Owner::Trigger).collect()
    }

    fn apply_ingress(&mut self, change: Change) -> Vec<Owner> {
        let Sources { ingresses, named_classes, classes, .. } = &mut self.sources;
        let changed = ingresses.revise(change, |record, before| {
            let Ok(ingress) = Ingress::from_json(&record.json) else { return (None, true) };
            let source = source_of(&ingress.metadata);
            if before.as_ref().is_some_and(|known| known.source == source) {
                return (before, false);
            }
            let is_named =
                ingress.class().is_some_and(|class| named_classes.iter().any(|ours| ours == class));
            let compiled = self.compiler.ingress_of(classes, &ingress);
            (Some(Entry { source, compiled, json: (!is_named).then(|| record.json.clone()) }), true)
        });
        changed.into_iter().map(Owner::Ingress).collect()
    }

    fn apply_class(&mut self, change: Change) -> Vec<Owner> {
        let Sources { ingresses, named_classes, class_objects, classes, .. } = &mut self.sources;
        class_objects.apply(change, |record, _| Some(record.json.clone()));
        let now = Classes::new(named_classes, class_objects.values().map(|json| &**json));
        let mut changed = Vec::new();
        if std::mem::replace(classes, now) != *classes {
            for entry in ingresses.values_mut() {
                let Some(Ok(ingress)) = entry.json.as_deref().map(Ingress::from_json) else {
                    continue;
                };
                entry.compiled = self.compiler.ingress_of(classes, &ingress);
                changed.push(Owner::Ingress(ingress.metadata.object_name()));
            }
        }
        changed
    }

    fn apply_page(&mut self, change: Change) {
        let ledger = &mut self.sources.ledger;
        for name in ledger.update(change, |record| Page::from_json(&record.json)) {
            self.arbiter.set_page(&name.name, ledger.get(&name));
        }
    }
}

impl Compiler {
    fn ingress_of(&mut self, classes: &Classes, ingress: &Ingress) -> Option<Compiled> {
        classes.include(ingress.class()).then(|| self.ingress(ingress))
    }
}
