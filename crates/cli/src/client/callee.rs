//! How commands name a function, or one of its aliases or versions.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use fissile_model::{Function, FunctionAlias, FunctionVersion, HttpTrigger, callee};

use super::Session;
use crate::output;

/// A version's whole name, from that, `v3` or `3`.
pub fn version_name(function: &str, given: &str) -> String {
    let number = given.strip_prefix('v').unwrap_or(given).parse().ok();
    number.map_or_else(|| given.into(), |number| callee::version_name(function, number))
}

/// `name` may have an alias or a version already.
pub fn qualified(name: &str, alias: Option<&str>, version: Option<&str>) -> Result<String> {
    let version = version.map(|it| version_name(name, it));
    let Some(qualifier) = alias.or(version.as_deref()) else { return Ok(name.into()) };
    ensure!(!qualifier.is_empty(), "the alias or version of function '{name}' is empty");
    ensure!(callee::split(name).1.is_none(), "'{name}' has an alias or a version already");
    ensure!(
        callee::is_version_of(name, qualifier) == version.is_some(),
        "'{qualifier}' is not the name of {} of function '{name}'",
        if version.is_some() { "a version" } else { "an alias" }
    );
    Ok(callee::join(name, qualifier))
}

#[derive(clap::Args)]
pub struct Qualifier {
    /// This alias of it, as NAME:ALIAS does
    #[arg(long, value_name = "NAME", conflicts_with = "version")]
    alias: Option<String>,
    /// This version of it: NAME-v3, v3 or 3
    #[arg(long)]
    version: Option<String>,
}

impl Qualifier {
    pub fn callee(&self, name: &str) -> Result<String> {
        qualified(name, self.alias.as_deref(), self.version.as_deref())
    }

    /// The function, and the versions that are meant. There are none if the function itself is.
    pub async fn versions(&self, session: &Session, name: &str) -> Result<(String, Vec<String>)> {
        let whole = self.callee(name)?;
        let (function, qualifier) = callee::split(&whole);
        let versions = match qualifier {
            None => Vec::new(),
            Some(version) if callee::is_version_of(function, version) => vec![version.into()],
            Some(name) => {
                let shares = alias_of(session, function, name).await?.status.shares();
                ensure!(!shares.is_empty(), callee::missing(&whole));
                shares.into_iter().map(|(version, _)| version).collect()
            }
        };
        Ok((function.into(), versions))
    }
}

pub async fn alias_of(session: &Session, function: &str, name: &str) -> Result<FunctionAlias> {
    let alias: FunctionAlias = session.get(name).await?;
    let own = &alias.spec.function_name;
    ensure!(own == function, "alias '{name}' belongs to function '{own}', not to '{function}'");
    Ok(alias)
}

/// `consequence` follows the statement that it is missing.
pub async fn warn_unless_there(session: &Session, name: &str, consequence: &str) -> Result<()> {
    let exists = match callee::split(name) {
        (function, None) => session.exists::<Function>(function).await?,
        // A spec folder has no versions.
        (function, Some(version)) if callee::is_version_of(function, version) => {
            session.is_drafting() || session.exists::<FunctionVersion>(version).await?
        }
        (function, Some(alias)) => {
            session.exists::<FunctionAlias>(alias).await?
                && alias_of(session, function, alias).await.is_ok()
        }
    };
    if !exists {
        output::warn(format_args!("{} does not exist{consequence}", callee::describe(name)));
    }
    Ok(())
}

/// For a command that changes the function itself, when none of its routes would notice.
pub async fn warn_if_pinned(session: &Session, function: &str, advice: &str) -> Result<()> {
    let routes = session.all::<HttpTrigger>().await?;
    let callees =
        routes.iter().flat_map(|route| route.spec.functionref.weights()).map(|(name, _)| name);
    let own = BTreeSet::from_iter(callees.filter(|name| callee::split(name).0 == function));
    if !own.is_empty() && !own.contains(function) {
        let own = Vec::from_iter(own).join(", ");
        output::warn(format_args!(
            "the routes of function '{function}' call {own}, which this does not change: {advice}"
        ));
    }
    Ok(())
}
