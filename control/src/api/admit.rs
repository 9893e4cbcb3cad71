//! What each kind adds to the validator when it is written: its stored defaults, and the checks
//! that depend on this install.

use fissile_model::validate::{Invalid, Problem};
use fissile_model::{ConfigMap, Environment, Function, HttpTrigger, Package, Resource, Secret};
use serde_json::Value;
use utoipa::ToSchema;

use super::Api;

pub(crate) trait Admit: Resource + ToSchema {
    /// Writes into `object` the defaults that Fission stores too.
    fn store_defaults(&self, _object: &mut Value) {}

    /// Returns warnings.
    fn admit(&self, _api: &Api) -> impl Future<Output = Result<Vec<Problem>, Invalid>> + Send {
        async { Ok(Vec::new()) }
    }

    /// What `?raw=1` gives in place of the object.
    fn raw(&self) -> Option<bytes::Bytes> {
        None
    }
}

impl Admit for Environment {
    fn store_defaults(&self, object: &mut Value) {
        if self.spec.termination_grace_period.is_none() {
            object["spec"]["terminationGracePeriod"] = Self::GRACE_PERIOD.into();
        }
    }

    async fn admit(&self, api: &Api) -> Result<Vec<Problem>, Invalid> {
        api.platform.check_environment(self).await
    }
}

impl Admit for Package {
    async fn admit(&self, api: &Api) -> Result<Vec<Problem>, Invalid> {
        for (field, archive) in
            [("spec.source.url", &self.spec.source), ("spec.deployment.url", &self.spec.deployment)]
        {
            if let Some(id) = archive.storage_id()
                && let Err(error) = api.storage.size(id).await
            {
                return Err(Invalid::field(
                    field,
                    format!("archive {id} is not in storage: {error}"),
                ));
            }
        }
        Ok(Vec::new())
    }

    fn raw(&self) -> Option<bytes::Bytes> {
        Some(self.spec.deployment.literal.0.clone())
    }
}

impl Admit for Function {
    fn store_defaults(&self, object: &mut Value) {
        if self.spec.streaming.as_ref().is_some_and(|streaming| streaming.protocol.is_empty()) {
            object["spec"]["streaming"]["protocol"] = "auto".into();
        }
    }

    async fn admit(&self, api: &Api) -> Result<Vec<Problem>, Invalid> {
        api.platform.check_function(self)
    }
}

impl Admit for HttpTrigger {}
impl Admit for Secret {}
impl Admit for ConfigMap {}
