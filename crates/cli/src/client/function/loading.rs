//! Finds out whether functions load, by loading them.

use anyhow::Result;
use fissile_model::{ExecutorType, Function, ObjectName};
use futures_util::{StreamExt, TryStreamExt, stream};

use crate::client::{Session, package};

/// The server starts only a few instances at a time anyway.
const AT_ONCE: usize = 8;

/// Returns those that do not load, each with the error.
pub async fn load_all(
    session: &Session,
    names: Vec<ObjectName>,
) -> Result<Vec<(ObjectName, String)>> {
    let loads = stream::iter(names).map(async |name| match session.client.load(&name).await {
        Ok(()) => Ok(None),
        Err(error) if error.has_reason("LoadFailed") => Ok(Some((name, error.to_string()))),
        Err(error) => Err(error),
    });
    let outcomes: Vec<_> = loads.buffered(AT_ONCE).try_collect().await?;
    Ok(outcomes.into_iter().flatten().collect())
}

/// Waits for its package's build first. Fails with the error of either.
pub async fn build_and_load(session: &Session, function: &Function) -> Result<()> {
    if function.executor_type() != ExecutorType::Container {
        let name = &function.spec.package.packageref.name;
        let package: fissile_model::Package = session.get(name).await?;
        if package.build_status().is_underway() {
            package::await_build(session, name).await?;
        }
    }
    Ok(session.client.load(&function.metadata.object_name()).await?)
}
