//! What each kind adds to the validator when it is written: the checks that depend on this install.

use std::io;

use fissile_keys::signing;
use fissile_model::author::Authored;
use fissile_model::references::uses;
use fissile_model::validate::{Invalid, Problem};
use fissile_model::{
    BuilderShape, CanaryConfig, ConfigMap, Environment, ExecutorType, Function, FunctionAlias,
    FunctionVersion, HttpTrigger, Kind, ObjectName, Package, QueueTrigger, Resource, Secret,
    TimeTrigger, WatchTrigger, callee,
};
use fissile_reconcile::name_of;
use fissile_store::{Error, Record};
use serde_json::{Value, json};
use utoipa::ToSchema;

use super::reach::pod_settings;
use super::{Api, ApiError};

#[derive(Debug, thiserror::Error)]
pub enum Rejection {
    #[error(transparent)]
    Invalid(#[from] Invalid),
    /// The object may be in order.
    #[error("archive storage failed: {0}")]
    Storage(io::Error),
}

pub trait Admit: Resource + ToSchema {
    /// It makes an archive or a package needed, so the collector must wait while it is written.
    const NAMES_CODE: bool = false;

    /// Returns warnings.
    fn admit(&self, api: &Api) -> impl Future<Output = Result<Vec<Problem>, Rejection>> + Send {
        async {
            Ok(Vec::from_iter(api.platform.lacks(Self::KIND).map(|why| Problem::new("spec", why))))
        }
    }

    /// Its settings that choose which of the machine's files code can see, and what to call them.
    fn host_access(&self) -> Option<(&'static str, Value)> {
        None
    }

    /// Its settings that reach past its namespace, each with what to call it.
    fn reach(&self) -> Vec<(&'static str, Value)> {
        Vec::new()
    }

    fn as_route(&self) -> Option<&HttpTrigger> {
        None
    }

    /// The stored archives that it names, each with its field.
    fn archives(&self) -> Vec<(&'static str, &str)> {
        Vec::new()
    }

    /// The versions that must exist, each with its field.
    fn versions(&self) -> Vec<(&'static str, &str)> {
        Vec::new()
    }

    /// What would break if the object of this name were deleted, where that is refused.
    fn users(_: &Api, _: &ObjectName) -> impl Future<Output = Result<Vec<String>, Error>> + Send {
        async { Ok(Vec::new()) }
    }

    /// The version that it is to write into its function, whose settings its writer must be allowed.
    fn promotes(&self) -> Option<ObjectName> {
        None
    }

    /// Deletes what goes with an object that has just been deleted.
    fn deleted(_: &Api, _: &Record) -> impl Future<Output = Result<(), ApiError>> + Send {
        async { Ok(()) }
    }

    /// Set if a history tells who has written it.
    fn authored(&self) -> Option<&dyn Authored> {
        None
    }

    /// What `?raw=1` gives in place of the object.
    fn raw(&self) -> Option<bytes::Bytes> {
        None
    }
}

impl Admit for Environment {
    async fn admit(&self, api: &Api) -> Result<Vec<Problem>, Rejection> {
        Ok(api.platform.check_environment(self).await?)
    }

    fn reach(&self) -> Vec<(&'static str, Value)> {
        let (runtime, builder) = (&self.spec.runtime, &self.spec.builder);
        let pods = runtime.podspec.iter().chain(&builder.podspec);
        Vec::from_iter(pod_settings(pods, runtime.container.iter().chain(&builder.container)))
    }

    fn host_access(&self) -> Option<(&'static str, Value)> {
        let variables = BuilderShape::of(self).map(|it| it.plain_variables()).unwrap_or_default();
        let named = [&self.spec.runtime.image, &self.spec.builder.image].into_iter();
        let mut paths: Vec<_> = named.filter(|image| image.starts_with('/')).collect();
        paths.extend(variables.values().filter(|value| value.contains('/')));
        (!paths.is_empty()).then(|| ("a path as an image or in a builder's variable", json!(paths)))
    }
}

impl Admit for Package {
    const NAMES_CODE: bool = true;

    fn archives(&self) -> Vec<(&'static str, &str)> {
        let both = [
            ("spec.source.url", &self.spec.source),
            ("spec.deployment.url", &self.spec.deployment),
        ];
        both.into_iter()
            .filter_map(|(field, archive)| Some((field, archive.storage_id()?)))
            .collect()
    }

    async fn admit(&self, api: &Api) -> Result<Vec<Problem>, Rejection> {
        for (field, id) in self.archives() {
            if let Err(error) = api.storage.size(id).await {
                return Err(match error.kind() {
                    io::ErrorKind::NotFound | io::ErrorKind::Unsupported => {
                        Invalid::field(field, format!("archive {id} is not in storage: {error}"))
                            .into()
                    }
                    _ => Rejection::Storage(error),
                });
            }
        }
        let refused = |why: signing::Error| Invalid::field("metadata.annotations", why.to_string());
        api.trust.may_store(self).map_err(refused)?;
        Ok(Vec::new())
    }

    async fn users(api: &Api, name: &ObjectName) -> Result<Vec<String>, Error> {
        let package = api.find::<Self>(name).await.ok().flatten();
        let Some(version) = package.as_ref().and_then(Self::version) else { return Ok(Vec::new()) };
        let found = api.find::<FunctionVersion>(&ObjectName::new(&name.namespace, version)).await?;
        Ok(Vec::from_iter(found.map(|_| format!("version '{version}'"))))
    }

    fn authored(&self) -> Option<&dyn Authored> {
        Some(self)
    }

    fn raw(&self) -> Option<bytes::Bytes> {
        Some(self.spec.deployment.literal.0.clone())
    }
}

impl Admit for Function {
    const NAMES_CODE: bool = true;

    async fn admit(&self, api: &Api) -> Result<Vec<Problem>, Rejection> {
        if let Some(name) = self.package_name().filter(|it| it.name.ends_with("-pkg"))
            && let Ok(Some(package)) = api.find::<Package>(&name).await
            && let Some(version) = package.version()
        {
            let message = format!(
                "is the code of version '{version}', and goes when that does: copy it with `pkg getdeploy`"
            );
            return Err(Invalid::field("spec.package.packageref.name", message).into());
        }
        Ok(api.platform.check_function(self)?)
    }

    async fn deleted(api: &Api, record: &Record) -> Result<(), ApiError> {
        api.delete_orphans(&name_of(record), true).await
    }

    fn authored(&self) -> Option<&dyn Authored> {
        Some(self)
    }

    fn reach(&self) -> Vec<(&'static str, Value)> {
        let spec = json!(self.spec);
        let topics =
            ["onSuccess", "onFailure"].map(|outcome| &spec["invocation"][outcome]["topic"]);
        let topics = topics
            .into_iter()
            .filter(|it| !it.is_null())
            .map(|it| ("a topic of the install's broker", it.clone()));
        topics.chain(pod_settings(self.spec.podspec.iter(), std::iter::empty())).collect()
    }

    fn host_access(&self) -> Option<(&'static str, Value)> {
        let pod =
            self.spec.podspec.iter().filter(|_| self.executor_type() == ExecutorType::Container);
        let containers = pod.flat_map(|pod| &pod.containers);
        let mut all: Vec<_> =
            containers.map(|it| json!([it.command, it.args, it.working_dir])).collect();
        all.extend(self.mounts().into_iter().flatten().map(|mount| json!(mount)));
        (!all.is_empty()).then(|| ("a mount or a container's command", all.into()))
    }
}

impl Admit for FunctionVersion {
    const NAMES_CODE: bool = true;

    async fn admit(&self, api: &Api) -> Result<Vec<Problem>, Rejection> {
        Ok(api.platform.check_function(&self.as_function()).map(|_| Vec::new())?)
    }

    fn reach(&self) -> Vec<(&'static str, Value)> {
        self.as_function().reach()
    }

    fn host_access(&self) -> Option<(&'static str, Value)> {
        self.as_function().host_access()
    }

    async fn users(api: &Api, name: &ObjectName) -> Result<Vec<String>, Error> {
        let function = callee::of_version(name).function();
        let mut needs = api.needs_of(&function).await?;
        needs.extend(api.queued_versions(&function).await?);
        Ok(needs
            .into_iter()
            .filter(|(version, _)| *version == name.name)
            .map(|(_, user)| user)
            .collect())
    }

    async fn deleted(api: &Api, record: &Record) -> Result<(), ApiError> {
        api.delete_package_of(&name_of(record)).await
    }

    fn authored(&self) -> Option<&dyn Authored> {
        Some(self)
    }
}

impl Admit for FunctionAlias {
    /// The collector of versions waits while it is written.
    const NAMES_CODE: bool = true;

    fn versions(&self) -> Vec<(&'static str, &str)> {
        let both = [
            ("spec.version", &*self.spec.version),
            ("spec.secondaryVersion", &self.spec.secondary_version),
        ];
        both.into_iter().filter(|(_, name)| !name.is_empty()).collect()
    }
}

impl Admit for HttpTrigger {
    async fn admit(&self, api: &Api) -> Result<Vec<Problem>, Rejection> {
        Ok(api.platform.check_trigger(self))
    }

    fn reach(&self) -> Vec<(&'static str, Value)> {
        Vec::from_iter(self.exposure("").map(|(_, object)| {
            (
                "an Ingress or an HTTPRoute",
                json!([object["spec"], object["metadata"]["annotations"]]),
            )
        }))
    }

    fn as_route(&self) -> Option<&HttpTrigger> {
        Some(self)
    }
}

impl Admit for CanaryConfig {
    fn promotes(&self) -> Option<ObjectName> {
        self.function().map(|_| self.metadata.sibling(&self.spec.newfunction))
    }

    fn authored(&self) -> Option<&dyn Authored> {
        self.function().map(|_| self as _)
    }

    async fn admit(&self, api: &Api) -> Result<Vec<Problem>, Rejection> {
        let problem = Problem::new("metadata.annotations.fissile/query", Self::NO_PROMETHEUS);
        Ok(Vec::from_iter((self.gates().query.is_some() && !api.has_prometheus).then_some(problem)))
    }

    fn reach(&self) -> Vec<(&'static str, Value)> {
        Vec::from_iter(
            self.metadata
                .annotation("fissile/query")
                .map(|it| ("a query of Prometheus", it.into())),
        )
    }
}

impl Admit for TimeTrigger {}
impl Admit for WatchTrigger {}

impl Admit for QueueTrigger {
    fn reach(&self) -> Vec<(&'static str, Value)> {
        let spec = &self.spec;
        let topics =
            || json!([spec.topic, spec.resp_topic, spec.error_topic, spec.metadata, spec.secret]);
        let what = "a topic of the install's broker, as without bootstrapServers in the metadata,";
        Vec::from_iter(self.may_use_the_installs_broker().then(|| (what, topics())))
    }
}

impl Admit for Secret {
    /// Kubernetes fills one of this type with the token of the account that it names.
    fn reach(&self) -> Vec<(&'static str, Value)> {
        let account = self.metadata.annotation("kubernetes.io/service-account.name");
        Vec::from_iter(account.map(|name| ("a service account's token", name.into())))
    }

    async fn users(api: &Api, name: &ObjectName) -> Result<Vec<String>, Error> {
        users_of(api, Self::KIND, name).await
    }
}

impl Admit for ConfigMap {
    async fn users(api: &Api, name: &ObjectName) -> Result<Vec<String>, Error> {
        users_of(api, Self::KIND, name).await
    }
}

async fn users_of(api: &Api, kind: Kind, name: &ObjectName) -> Result<Vec<String>, Error> {
    const MOST_NAMED: usize = 10;
    let mut users = Vec::new();
    for of in [
        Function::KIND,
        FunctionVersion::KIND,
        Environment::KIND,
        HttpTrigger::KIND,
        QueueTrigger::KIND,
    ] {
        let records = api.store.list(of.plural, Some(&name.namespace)).await?.records;
        for record in records.iter().filter(|record| record.json.contains(&name.name)) {
            if uses(&record.to_value()?, kind).iter().any(|it| it.name == *name && !it.is_optional)
            {
                users.push(format!("{} '{}'", of.noun, record.name));
            }
        }
    }
    if users.len() > MOST_NAMED {
        let more = users.split_off(MOST_NAMED).len();
        users.push(format!("and {more} more"));
    }
    Ok(users)
}
