//! `--wait`: whether what was written builds and loads.

use std::collections::HashSet;

use anyhow::{Result, ensure};
use fissile_client::Error;
use fissile_model::references::uses;
use fissile_model::{
    ConfigMap, Environment, Function, FunctionAlias, ObjectName, Package, Resource, Secret,
};

use super::{Plan, package_of};
use crate::client::manifest::{Class, Object};
use crate::client::{Session, function, package};
use crate::output::{self, say};

impl Plan<'_> {
    /// The functions among `excused` are known not to load.
    pub async fn await_outcome(
        &self,
        session: &Session,
        objects: &[Object],
        excused: &[ObjectName],
    ) -> Result<()> {
        let (mut failures, unbuilt): (Vec<_>, HashSet<_>) =
            self.await_builds(session, objects).await?.into_iter().unzip();
        let due = self.unproven(objects).filter(|object| {
            !excused.contains(&object.name())
                && package_of(object).is_none_or(|it| !unbuilt.contains(&it))
        });
        let unloaded = function::load_all(session, due.map(Object::name).collect()).await?;
        failures.extend(unloaded.into_iter().map(|(_, failure)| failure));
        for alias in objects.iter().filter(|object| object.class.is::<FunctionAlias>()) {
            match session.client.resolve(&alias.name()).await {
                Err(Error::Api(refusal)) => {
                    failures.push(format!("alias '{}': {}", alias.name().name, refusal.message))
                }
                outcome => outcome?,
            }
        }
        ensure!(failures.is_empty(), "{}", failures.join("\n"));
        Ok(())
    }

    fn written<R: Resource>(&self) -> HashSet<ObjectName> {
        self.steps(Class::of::<R>()).map(|step| step.object.name()).collect()
    }

    /// Follows the builds that the plan started, and those of `objects` that were under way. Returns
    /// each failure with its package.
    async fn await_builds(
        &self,
        session: &Session,
        objects: &[Object],
    ) -> Result<Vec<(String, ObjectName)>> {
        let (written, mut failed) = (self.written::<Package>(), Vec::new());
        let environments = self.written::<Environment>();
        for package in objects.iter().filter_map(Object::typed::<Package>) {
            let name = package.metadata.object_name();
            let stored = self.live.get(Class::of::<Package>(), &name);
            let stored = stored.and_then(|stored| Package::from_value(stored.clone()).ok());
            let is_due = written.contains(&name)
                || environments.contains(&package.metadata.sibling(&package.spec.environment.name))
                || stored.is_some_and(|it| it.build_status().is_underway());
            if is_due && package.build_status().is_underway() {
                output::note(format_args!("Building package '{}'", name.name));
                match package::follow_build(session, &name).await? {
                    Ok(()) => say(format_args!("Package '{}' built", name.name)),
                    Err(failure) => failed.push((failure, name)),
                }
            }
        }
        Ok(failed)
    }

    /// The functions that are not known to load as they now are.
    fn unproven<'a>(&'a self, objects: &'a [Object]) -> impl Iterator<Item = &'a Object> {
        let (functions, environments) = (self.written::<Function>(), self.written::<Environment>());
        let configuration = [
            (Secret::KIND, self.written::<Secret>()),
            (ConfigMap::KIND, self.written::<ConfigMap>()),
        ];
        objects.iter().filter(|object| object.class.is::<Function>()).filter(move |object| {
            let stored = self.live.get(object.class, &object.name());
            let Some(Ok(Function { metadata, spec, status, .. })) =
                stored.cloned().map(Function::from_value)
            else {
                return true;
            };
            let environment = metadata.sibling(&spec.environment.name);
            let mut readers =
                self.live.get(Class::of::<Environment>(), &environment).into_iter().chain(stored);
            functions.contains(&metadata.object_name())
                || environments.contains(&environment)
                || status.observed_generation != metadata.generation
                || status.conditions.get(Function::LOADED).is_none_or(|it| it.status != "True")
                || readers.any(|reader| {
                    configuration.iter().any(|(kind, written)| {
                        uses(reader, *kind).iter().any(|it| written.contains(&it.name))
                    })
                })
        })
    }
}
