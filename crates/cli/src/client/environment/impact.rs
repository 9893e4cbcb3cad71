//! `fissile environment impact`: what runs on an environment, and so changes with it.

use anyhow::Result;
use fissile_model::{Environment, Function, FunctionAlias, FunctionVersion, Resource, callee};
use serde::Serialize;

use crate::client::Session;
use crate::client::flags::Shown;
use crate::output;

#[derive(Serialize)]
struct User<'a> {
    kind: &'static str,
    name: &'a str,
    function: &'a str,
    /// Whether the environment has changed since it was published. A function never is.
    drift: Option<bool>,
}

pub async fn print(session: &Session, shown: &Shown) -> Result<()> {
    let environment: Environment = session.get(&shown.name).await?;
    let (mut functions, mut versions, aliases) = tokio::try_join!(
        session.all::<Function>(),
        session.all::<FunctionVersion>(),
        session.all::<FunctionAlias>()
    )?;
    functions.retain(|it| it.spec.environment.name == shown.name);
    versions.retain(|it| it.spec.snapshot.environment.name == shown.name);
    versions.sort_by_key(|it| it.spec.sequence);
    let mut users = Vec::new();
    for name in functions.iter().map(|it| &it.metadata.name) {
        users.push(User { kind: Function::KIND.name, name, function: name, drift: None });
    }
    for it in &versions {
        let (name, function, drift) =
            (&it.metadata.name, &it.spec.function_name, Some(it.has_drifted(&environment)));
        users.push(User { kind: FunctionVersion::KIND.name, name, function, drift });
    }
    for alias in &aliases {
        let shares = alias.status.shares();
        let served =
            versions.iter().filter(|it| shares.iter().any(|(name, _)| *name == it.metadata.name));
        if let drift @ Some(_) = served.map(|it| it.has_drifted(&environment)).max() {
            let (name, function) = (&alias.metadata.name, &alias.spec.function_name);
            users.push(User { kind: FunctionAlias::KIND.name, name, function, drift });
        }
    }
    users.sort_by_key(|user| user.function);
    if !output::structured(shown.output, &users)? {
        let row = |User { kind, name, function, drift }| {
            let drift = drift.map_or("<none>", |drift| if drift { "True" } else { "False" });
            [kind, name, function, drift].map(String::from).into()
        };
        output::table(&["KIND", "NAME", "FUNCTION", "ENVDRIFT"], users.into_iter().map(row));
    }
    Ok(())
}

/// As in "function 'hello'".
pub async fn first_user(session: &Session, environment: &str) -> Result<Option<String>> {
    let (functions, versions) =
        tokio::try_join!(session.all::<Function>(), session.all::<FunctionVersion>())?;
    let functions = functions.into_iter().map(|it| (it.metadata.name, it.spec));
    let mut all =
        functions.chain(versions.into_iter().map(|it| (it.callee().name, it.spec.snapshot)));
    Ok(all
        .find(|(_, spec)| spec.environment.name == environment)
        .map(|(name, _)| callee::describe(&name)))
}
