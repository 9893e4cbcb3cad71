//! `wait`, the same for every kind: until an object has a condition.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use fissile_model::{Conditions, Function, FunctionReference, Package, Resource};
use serde_json::Value;
use tokio::time::Instant;

use super::Session;
use super::function::build_and_load;
use crate::output::say;
use crate::values::duration;

const POLL: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub struct Wait {
    #[arg(long)]
    name: String,
    /// condition=TYPE, or condition=TYPE=STATUS for False or Unknown
    #[arg(long = "for", value_name = "CONDITION", value_parser = condition)]
    condition: (String, &'static str),
    #[arg(long, value_name = "TIME", value_parser = duration, default_value = "60s")]
    timeout: Duration,
}

fn condition(text: &str) -> Result<(String, &'static str), &'static str> {
    let form = "it must be condition=TYPE, perhaps with =True, =False or =Unknown after it";
    let rest = text.strip_prefix("condition=").ok_or(form)?;
    let (name, given) = rest.split_once('=').unwrap_or((rest, "True"));
    let status = ["True", "False", "Unknown"].into_iter().find(|it| it.eq_ignore_ascii_case(given));
    Ok((name.into(), status.filter(|_| !name.is_empty()).ok_or(form)?))
}

impl Wait {
    /// The object need not exist yet.
    pub async fn run<R: Resource>(self, session: &Session) -> Result<()> {
        let (subject, (name, wanted)) =
            (format!("{}/{}", R::KIND.name, self.name), &self.condition);
        let (deadline, mut has_loaded) = (Instant::now() + self.timeout, false);
        let is_about_loading = *wanted == "True"
            && ["Ready", Function::LOADED].iter().any(|it| it.eq_ignore_ascii_case(name));
        let late =
            || format!("{subject}: timed out after {:?} waiting for {name}={wanted}", self.timeout);
        loop {
            let last = match session.client.get_json::<R>(&session.name(&self.name)).await {
                Err(error) if error.has_reason("NotFound") => error.to_string(),
                Err(error) => return Err(error.into()),
                Ok(object) if is_about_loading && !has_loaded => {
                    let loading = tokio::time::timeout_at(deadline, load::<R>(session, object));
                    loading
                        .await
                        .ok()
                        .with_context(|| late() + ": the code has not loaded yet")??;
                    has_loaded = true;
                    continue;
                }
                Ok(object) => {
                    let conditions = current::<R>(object);
                    match conditions.0.iter().find(|found| found.r#type.eq_ignore_ascii_case(name))
                    {
                        Some(found) if found.status == *wanted => break,
                        Some(found) => {
                            format!("it is {} ({}) {}", found.status, found.reason, found.message)
                        }
                        None => {
                            let types: Vec<_> = conditions.0.iter().map(|it| &*it.r#type).collect();
                            format!("it has no such condition, only [{}]", types.join(", "))
                        }
                    }
                }
            };
            if Instant::now() >= deadline {
                bail!("{}: {}", late(), last.trim_end());
            }
            tokio::time::sleep_until(deadline.min(Instant::now() + POLL)).await;
        }
        say(format_args!("{subject} condition met: {name}={wanted}"));
        Ok(())
    }
}

/// A status may be older than the code, or of the last good revision, and says nothing of a function
/// that was never called. So a function is loaded, as are those of a trigger that never were.
async fn load<R: Resource>(session: &Session, object: Value) -> Result<()> {
    if R::KIND == Function::KIND {
        return build_and_load(session, &Function::from_value(object)?).await;
    }
    let reference =
        serde_json::from_value::<FunctionReference>(object["spec"]["functionref"].clone());
    for (name, _) in reference.iter().flat_map(|it| it.weights()).filter(|(_, weight)| *weight > 0)
    {
        if !name.contains(':')
            && let Ok(function) = session.get::<Function>(&name).await
            && function.status.conditions.get("Ready").is_none_or(|ready| ready.status != "True")
            && function.status.last_good.is_none()
        {
            build_and_load(session, &function).await?;
        }
    }
    Ok(())
}

/// Just after a new source, a package's conditions are still those of its last build.
fn current<R: Resource>(object: Value) -> Conditions {
    let conditions = serde_json::from_value(object["status"]["conditions"].clone());
    let package = (R::KIND == Package::KIND).then(|| Package::from_value(object).ok()).flatten();
    let is_stale = package.is_some_and(|it| it.build_status().as_str() != it.status.buildstatus);
    conditions.ok().filter(|_| !is_stale).unwrap_or_default()
}
