//! Versions, aliases and rollbacks. Several of these wait for instances, and so have no time limit.

use fissile_model::api::{Publication, Published, Rollback, RolledBack, VersionsCollected};
use fissile_model::{Function, FunctionAlias, Kind, ObjectName, Resource};
use reqwest::Method;
use serde_json::Value;

use super::{Client, Error, PATIENCE};

impl Client {
    pub async fn publish(
        &self,
        function: &ObjectName,
        what: &Publication,
    ) -> Result<Published, Error> {
        self.fetch(self.about(Method::POST, Function::KIND, function, Some("publish"))?.json(what))
            .await
    }

    pub async fn collect_versions(
        &self,
        function: &ObjectName,
        keep: Option<usize>,
    ) -> Result<VersionsCollected, Error> {
        let request = self.about(Method::POST, Function::KIND, function, Some("gc-versions"))?;
        self.parse(self.send(request.query(&[("keep", keep)])).await?).await
    }

    /// Of a function or of an alias.
    pub async fn roll_back<R: Resource>(
        &self,
        name: &ObjectName,
        how: &Rollback,
    ) -> Result<RolledBack, Error> {
        let request = self.about(Method::POST, R::KIND, name, Some("rollback"))?;
        self.parse(self.send(request.json(how)).await?).await
    }

    /// Returns when every router routes by the alias's spec.
    pub async fn resolve(&self, alias: &ObjectName) -> Result<(), Error> {
        self.send(self.about(Method::POST, FunctionAlias::KIND, alias, Some("resolve"))?)
            .await
            .map(drop)
    }

    pub async fn restore_history(
        &self,
        kind: Kind,
        name: &ObjectName,
        entries: &[Value],
    ) -> Result<(), Error> {
        let request = self.about(Method::PUT, kind, name, Some("history"))?;
        self.send(request.json(entries).timeout(PATIENCE)).await.map(drop)
    }
}
