//! What a canary moves calls by: a trigger's weights, an alias's split, or a share of a function's calls.

use fissile_control::api::Api;
use fissile_link::Warming;
use fissile_model::{
    CanaryConfig, CanaryStatus, Function, FunctionAlias, FunctionReference, FunctionVersion,
    HttpTrigger, ObjectName, Resource, Tally, annotation,
};
use fissile_reconcile::status;
use fissile_store::{Error, Record};
use serde_json::json;

#[derive(Clone)]
enum Lever {
    None,
    Trigger(Box<HttpTrigger>),
    Alias(Box<FunctionAlias>),
    Function(Box<FunctionVersion>),
}

/// A canary's subject as it was last read.
#[derive(Clone)]
pub(super) struct Subject {
    lever: Lever,
    /// The new function's percentage, or why the subject is of no use.
    pub weight: Result<u32, String>,
    /// Routers count the calls of both sides, under this name and generation.
    pub counted: Option<(ObjectName, i64)>,
    pub routes_to_new: bool,
    pub has_new: bool,
    pub has_old: bool,
    pub ending: Option<Ending>,
}

/// What has been decided, whatever the evidence.
#[derive(Clone)]
pub(super) enum Ending {
    /// Only the status has yet to say so.
    Promoted,
    Unfit(String),
    Superseded(String),
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Move {
    To(u32),
    Promote,
    Revert,
}

/// The inner error is why the new code does not load.
pub(super) type Moved = Result<Result<i64, String>, Error>;

impl Subject {
    pub async fn read(api: &Api, canary: &CanaryConfig) -> Result<Self, Error> {
        let (spec, named) = (&canary.spec, |name: &str| canary.metadata.sibling(name));
        let missing = |noun, name| Self {
            lever: Lever::None,
            weight: Err(format!("{noun} '{name}' does not exist")),
            counted: None,
            routes_to_new: false,
            has_new: true,
            has_old: true,
            ending: None,
        };
        if let Some(function) = canary.function() {
            return Self::of_function(
                api,
                canary,
                &function,
                missing("version", &spec.newfunction),
            )
            .await;
        }
        let Some(trigger) = api.find::<HttpTrigger>(&named(&spec.trigger)).await? else {
            return Ok(missing("trigger", &spec.trigger));
        };
        let reference = &trigger.spec.functionref;
        if reference.alias.is_empty() {
            let exists =
                async |name| api.find::<Function>(&named(name)).await.map(|it| it.is_some());
            return Ok(Self {
                weight: canary.weight_in(&trigger),
                counted: Some((trigger.metadata.object_name(), trigger.metadata.generation)),
                routes_to_new: reference
                    .weights()
                    .iter()
                    .any(|(name, _)| *name == spec.newfunction),
                has_new: exists(&spec.newfunction).await?,
                has_old: exists(&spec.oldfunction).await?,
                ending: None,
                lever: Lever::Trigger(trigger.into()),
            });
        }
        let Some(alias) = api.find::<FunctionAlias>(&named(&reference.alias)).await? else {
            return Ok(missing("alias", &reference.alias));
        };
        let exists =
            async |name| api.find::<FunctionVersion>(&named(name)).await.map(|it| it.is_some());
        let (weight, is_split) =
            (canary.weight_in_alias(&alias), alias.spec.secondary_version == spec.newfunction);
        Ok(Self {
            counted: (is_split && alias.spec.weight.is_some()).then(|| {
                (Tally::of_alias(&alias.metadata.object_name()), alias.metadata.generation)
            }),
            routes_to_new: is_split,
            has_new: exists(&spec.newfunction).await?,
            has_old: exists(&spec.oldfunction).await?,
            ending: match &weight {
                Err(why) => Some(Ending::Unfit(why.clone())),
                Ok(_) => (alias.spec.version == spec.newfunction).then_some(Ending::Promoted),
            },
            weight,
            lever: Lever::Alias(alias.into()),
        })
    }

    async fn of_function(
        api: &Api,
        canary: &CanaryConfig,
        function: &ObjectName,
        missing: Self,
    ) -> Result<Self, Error> {
        let stored = api.find::<CanaryConfig>(&canary.metadata.object_name()).await?;
        let CanaryStatus { weight, promoting, .. } = stored.unwrap_or_default().status;
        let version =
            api.find::<FunctionVersion>(&canary.metadata.sibling(&canary.spec.newfunction)).await?;
        let Some(version) = version.filter(|it| it.function() == *function) else {
            let ending = missing.weight.clone().err().map(Ending::Unfit);
            return Ok(Self { routes_to_new: weight.is_some(), ending, ..missing });
        };
        let now = match api.snapshot(function).await.map_err(Error::from) {
            Err(Error::NotFound) => None,
            outcome => Some(outcome?),
        };
        let (new, digest) =
            (api.snapshot_of_version(&version).await?, now.as_ref().map(|it| it.digest()));
        let is_as_it_was = canary
            .metadata
            .annotation(annotation::REPLACES)
            .is_none_or(|was| Some(was) == digest.as_deref());
        // A promotion writes the package first, and a crash may come between the two.
        let has_its_code = now
            .is_some_and(|it| it.changes_since(&new).first().is_none_or(|first| first != "code"));
        let ending = match is_as_it_was {
            true => None,
            _ if promoting && has_its_code => Some(Ending::Promoted),
            _ => Some(Ending::Superseded(format!("function '{}' has been changed", function.name))),
        };
        Ok(Self {
            weight: Ok(weight.unwrap_or(0)),
            counted: weight.map(|weight| (Tally::of_function(function), weight.into())),
            routes_to_new: weight.is_some(),
            ending,
            lever: Lever::Function(version.into()),
            ..missing
        })
    }

    /// Whether a change of an object of this name calls for reading it again.
    pub fn concerns(&self, name: &str) -> bool {
        match &self.lever {
            Lever::Alias(alias) => alias.metadata.name == name,
            Lever::None => true,
            _ => false,
        }
    }

    /// Returns the generation of the new weights, once routers have them if it can know that.
    pub async fn carry_out(self, api: Api, canary: CanaryConfig, step: Move) -> Moved {
        let weight = match step {
            Move::To(weight) => weight,
            Move::Promote => 100,
            Move::Revert => 0,
        };
        match self.lever {
            Lever::Trigger(trigger) if self.weight == Ok(weight) => {
                Ok(Ok(trigger.metadata.generation))
            }
            Lever::Trigger(trigger) => set_weights(&api, &canary, &trigger, weight).await.map(Ok),
            Lever::Alias(alias) => move_alias(&api, &canary, *alias, step).await,
            Lever::Function(version) => move_function(&api, &canary, Some(&version), step).await,
            Lever::None if canary.function().is_some() => {
                move_function(&api, &canary, None, step).await
            }
            Lever::None => Err(Error::NotFound),
        }
    }
}

/// The rest of the object stays as it was written. It fails if that has changed since it was read.
async fn rewrite<R: Resource>(
    api: &Api,
    read: &R,
    edit: impl FnOnce(&mut serde_json::Value),
) -> Result<i64, Error> {
    let (plural, metadata) = (R::KIND.plural, read.metadata());
    let mut object =
        api.store.get(plural, &metadata.namespace, &metadata.name).await?.to_value()?;
    if object["metadata"]["generation"] != metadata.generation {
        return Err(Error::Conflict);
    }
    edit(&mut object);
    Ok(api.store.update(plural, object).await?.to_value()?["metadata"]["generation"]
        .as_i64()
        .unwrap_or(0))
}

/// A trigger that has been changed to other functions too only ever gets a weight of 0. The new
/// function's share then goes to the old one, and the others keep theirs.
async fn set_weights(
    api: &Api,
    canary: &CanaryConfig,
    trigger: &HttpTrigger,
    weight: u32,
) -> Result<i64, Error> {
    let (mut reference, spec) = (trigger.spec.functionref.clone(), &canary.spec);
    if reference.r#type == FunctionReference::BY_WEIGHT {
        let (weights, pair) =
            (&mut reference.functionweights, [&spec.newfunction, &spec.oldfunction]);
        let together = match canary.weight_in(trigger) {
            Ok(_) => 100,
            Err(_) => pair.into_iter().filter_map(|name| weights.get(name)).sum(),
        };
        weights.extend(
            pair.map(String::clone).into_iter().zip([weight.into(), together - i64::from(weight)]),
        );
    } else {
        reference.name.clone_from(&spec.oldfunction);
    }
    let edit = |object: &mut serde_json::Value| {
        object["metadata"]["annotations"][annotation::CANARY_WEIGHTS] = reference.summary().into();
        object["spec"]["functionref"] = json!(reference);
    };
    rewrite(api, trigger, edit).await
}

async fn move_alias(api: &Api, canary: &CanaryConfig, alias: FunctionAlias, step: Move) -> Moved {
    let (mut spec, new) = (alias.spec.clone(), &canary.spec.newfunction);
    match step {
        Move::To(weight) => {
            (spec.secondary_version, spec.weight) = (new.clone(), Some(100 - i64::from(weight)))
        }
        Move::Promote => spec.point_to(new),
        Move::Revert => spec.clear_split(),
    }
    let generation = rewrite(api, &alias, |object| object["spec"] = json!(spec)).await?;
    match api.resolve_and_route(&alias.metadata.object_name()).await {
        Err(error) if error.0.reason == "LoadFailed" && step != Move::Revert => {
            Ok(Err(error.0.message))
        }
        outcome => Ok(outcome.map(|()| Ok(generation))?),
    }
}

async fn move_function(
    api: &Api,
    canary: &CanaryConfig,
    version: Option<&FunctionVersion>,
    step: Move,
) -> Moved {
    let live = canary.metadata.sibling(&canary.spec.oldfunction);
    let new = live.qualified(&canary.spec.newfunction);
    let warm = |callee: &ObjectName, percent| {
        api.load(Warming {
            callee: callee.clone(),
            sources: vec![live.clone(), new.clone()],
            percent,
            least: 0,
        })
    };
    let (loaded, weight) = match (step, version) {
        (Move::To(weight), _) => (warm(&new, weight).await, Some(weight)),
        (Move::Promote, Some(version)) => {
            note(api, canary, |status| CanaryStatus { promoting: true, ..status }).await?;
            api.promote(canary, version).await?;
            warm(&live, 100).await?;
            (Ok(()), None)
        }
        // The calls go back even if the function gets no more instances for them.
        _ => (warm(&live, 100).await.or(Ok(())), None),
    };
    match loaded {
        Err(error) if error.0.reason == "LoadFailed" => return Ok(Err(error.0.message)),
        outcome => outcome?,
    }
    let record = note(api, canary, |status| CanaryStatus { weight, ..status }).await?;
    api.await_routers(CanaryConfig::KIND.plural, record.version).await?;
    Ok(Ok(weight.unwrap_or(0).into()))
}

async fn note(
    api: &Api,
    canary: &CanaryConfig,
    change: impl Fn(CanaryStatus) -> CanaryStatus,
) -> Result<Record, Error> {
    let describe = |stored: CanaryConfig| {
        (stored.metadata.uid == canary.metadata.uid).then(|| change(stored.status))
    };
    status::replace(&*api.store, &canary.metadata.object_name(), describe).await
}
