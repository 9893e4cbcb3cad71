//! `fissile httptrigger`.

mod access;
mod cors;
mod exposure;
mod naming;

pub use access::Access;
use anyhow::{Result, bail, ensure};
pub use cors::Cors;
use fissile_client::Write;
use fissile_model::access::RULES;
use fissile_model::ingress::{Claim, Conflicts};
use fissile_model::{
    FunctionReference, HttpTrigger, HttpTriggerSpec, Method, ObjectMeta, Secret, annotation,
};
pub use naming::NewRoute;

use super::flags::{Deletion, Meta, Shown, annotate, set};
use super::listing::{self, Listing, Tabular};
use super::wait::Wait;
use super::{Session, callee};
use crate::output::{self, say};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Create a route
    Create {
        /// [default: its function's, with a number if that is taken]
        #[arg(long)]
        name: Option<String>,
        #[command(flatten)]
        settings: Settings,
    },
    /// Change what the flags name
    Update {
        #[arg(long)]
        name: String,
        #[command(flatten)]
        settings: Settings,
    },
    /// Show a route
    Get(Shown),
    /// List routes
    List {
        /// Only those of this function
        #[arg(long)]
        function: Option<String>,
        #[command(flatten)]
        listing: Listing,
    },
    /// Wait until it has a condition
    Wait(Wait),
    /// Delete a route
    Delete {
        #[arg(long, required_unless_present = "function", conflicts_with = "function")]
        name: Option<String>,
        /// Every route of this function
        #[arg(long)]
        function: Option<String>,
        #[command(flatten)]
        deletion: Deletion,
    },
}

/// What a route matches.
#[derive(clap::Args)]
pub struct Matching {
    /// A whole path; it may hold {name} and {name:regex}
    #[arg(long, value_name = "PATH", conflicts_with = "prefix")]
    url: Option<String>,
    /// A path and everything below it
    #[arg(long, value_name = "PATH")]
    prefix: Option<String>,
    /// As in GET,POST, or ANY for all; repeatable [default: GET]
    #[arg(long, num_args = 1.., value_delimiter = ',')]
    method: Vec<String>,
}

#[derive(clap::Args)]
pub struct Settings {
    /// The function, or NAME:ALIAS; repeat it, with a --weight each, to split traffic
    #[arg(long, value_name = "NAME")]
    function: Vec<String>,
    /// Call this alias of it. An update with only --function calls the function itself again
    #[arg(long, value_name = "NAME", conflicts_with = "function_version")]
    function_alias: Option<String>,
    /// Call this version of it: NAME-v3, v3 or 3
    #[arg(long, value_name = "VERSION")]
    function_version: Option<String>,
    /// Each function's share; together 100
    #[arg(long, value_name = "PERCENT", requires = "function")]
    weight: Vec<u8>,
    #[command(flatten)]
    matching: Matching,
    /// Leave the prefix on the path that the function sees
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    keepprefix: Option<bool>,
    /// Match only this host
    #[arg(long)]
    host: Option<String>,
    /// async stores each request, answers 202, and calls the function later [default: sync]
    #[arg(long, value_name = "MODE", value_parser = ["sync", "async", ""], hide_possible_values = true)]
    invocation_mode: Option<String>,
    /// Let a public client ask for that by the header X-Fission-Invoke-Mode: async
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    async_header: Option<bool>,
    #[command(flatten)]
    meta: Meta,
    #[command(flatten)]
    access: Access,
    #[command(flatten)]
    cors: Cors,
    #[command(flatten)]
    exposure: exposure::Exposure,
}

pub fn rooted(path: &str) -> String {
    if path.starts_with('/') || path.is_empty() { path.into() } else { format!("/{path}") }
}

/// Fission's objects can only list methods.
pub fn every_method() -> Vec<String> {
    let served = Method::NAMED.into_iter().filter(|method| *method != Method::Connect);
    served.map(|method| method.as_str().into()).collect()
}

impl Matching {
    fn apply(&self, spec: &mut HttpTriggerSpec) {
        if self.url.is_some() || self.prefix.is_some() {
            spec.relativeurl = self.url.as_deref().map(rooted).unwrap_or_default();
            spec.prefix = self.prefix.as_deref().map(rooted).unwrap_or_default();
        }
        if !self.method.is_empty() {
            let named = self.method.iter().map(|method| method.trim().to_ascii_uppercase());
            spec.methods = named.filter(|method| !method.is_empty()).collect();
            if spec.methods.iter().any(|method| method == "ANY") {
                spec.methods = every_method();
            }
            spec.method.clear();
        }
    }

    /// The route that `function create` makes along with a function, if the flags ask for one.
    pub async fn route_for(&self, session: &Session, function: &str) -> Result<Option<NewRoute>> {
        if self.url.is_none() && self.prefix.is_none() {
            if !self.method.is_empty() {
                output::warn("--method needs --url or --prefix, so no route is made");
            }
            return Ok(None);
        }
        let mut route = NewRoute::blank(session, None, function).await?;
        route.trigger.spec.functionref = FunctionReference::to(function);
        self.apply(&mut route.trigger.spec);
        Ok(Some(route))
    }
}

impl Settings {
    fn is_pinned(&self) -> bool {
        self.function_alias.is_some() || self.function_version.is_some()
    }

    fn apply(&self, trigger: &mut HttpTrigger) -> Result<()> {
        if !self.function.is_empty() {
            trigger.spec.functionref = reference(&self.function, &self.weight)?;
        }
        if self.is_pinned() {
            let reference = &mut trigger.spec.functionref;
            ensure!(
                reference.r#type != FunctionReference::BY_WEIGHT,
                "--function-alias and --function-version are for one function; with weights, give each as NAME:ALIAS"
            );
            let name = self.function.first().unwrap_or(&reference.name);
            let (alias, version) =
                (self.function_alias.as_deref(), self.function_version.as_deref());
            *reference = FunctionReference::to(&callee::qualified(name, alias, version)?);
        }
        self.matching.apply(&mut trigger.spec);
        set(&mut trigger.spec.keep_prefix, &self.keepprefix);
        set(&mut trigger.spec.host, &self.host);
        let mode =
            self.invocation_mode.as_deref().map(|mode| if mode == "sync" { "" } else { mode });
        set(&mut trigger.spec.invocation_mode, &mode);
        let allowed = self.async_header.map(|on| if on { "true" } else { "" }.into());
        annotate(&mut trigger.metadata, [("async-header", &allowed)]);
        self.access.apply(&mut trigger.metadata);
        self.meta.apply(&mut trigger.metadata);
        self.cors.apply(&mut trigger.spec)?;
        self.exposure.apply(&mut trigger.spec)
    }

    async fn prepare(
        &self,
        session: &Session,
        write: Write,
        trigger: &mut HttpTrigger,
    ) -> Result<()> {
        self.apply(trigger)?;
        check(session, write, trigger).await?;
        let callees = trigger.spec.functionref.weights();
        let consequence = match callees.len() {
            1 => "; the route answers 404 until it does",
            _ => "; the others take its share until it does",
        };
        for (name, _) in callees.iter().filter(|_| self.is_pinned() || !self.function.is_empty()) {
            callee::warn_unless_there(session, name, consequence).await?;
        }
        warn_of_missing_secrets(session, trigger).await
    }
}

pub async fn warn_of_missing_secrets(session: &Session, trigger: &HttpTrigger) -> Result<()> {
    for (secret, _) in trigger.options().access.secrets() {
        if !session.exists::<Secret>(secret).await? {
            output::warn(format_args!(
                "secret '{secret}' does not exist; the route lets nobody in until it does"
            ));
        }
    }
    Ok(())
}

/// An empty value removes a rule. A new route has none, so it is likely an unset variable.
pub fn refuse_empty_rules(apply_flags: impl Fn(&mut ObjectMeta)) -> Result<()> {
    let keys = RULES.map(|(rule, _)| format!("{}{rule}", annotation::PREFIX));
    let annotations = keys.iter().map(|key| (key.clone(), String::new())).collect();
    let mut guarded = ObjectMeta { annotations, ..ObjectMeta::default() };
    apply_flags(&mut guarded);
    match RULES.iter().zip(&keys).find(|(_, key)| guarded.annotation(key).is_none()) {
        Some(((rule, _), _)) => {
            bail!("{rule} is empty, and would guard nothing: give it a value, or leave it out")
        }
        None => Ok(()),
    }
}

fn reference(functions: &[String], weights: &[u8]) -> Result<FunctionReference> {
    if let ([only], [] | [100]) = (functions, weights) {
        return Ok(FunctionReference::to(only));
    }
    let mut reference = FunctionReference::default();
    ensure!(functions.len() == weights.len(), "give one --weight for each --function");
    reference.r#type = FunctionReference::BY_WEIGHT.into();
    reference.functionweights =
        functions.iter().cloned().zip(weights.iter().copied().map(i64::from)).collect();
    ensure!(reference.functionweights.len() == functions.len(), "a --function is given twice");
    ensure!(
        reference.functionweights.values().sum::<i64>() == 100,
        "the weights must add up to 100"
    );
    Ok(reference)
}

/// Fails if the trigger is invalid, or another one has its requests already.
pub async fn check(session: &Session, write: Write, trigger: &HttpTrigger) -> Result<()> {
    session.check(write, trigger).await?;
    let (name, shape, methods) =
        (trigger.metadata.object_name(), trigger.spec.shape(), trigger.spec.listed_methods());
    let others = session.list::<HttpTrigger>(None).await?;
    for other in &others {
        let rival = other.metadata.object_name();
        if rival != name
            && other.spec.listed_methods().overlaps(methods)
            && other.spec.shape() == shape
        {
            bail!(
                "trigger {rival} already has the route [{}] {}",
                other.spec.listed_methods(),
                other.spec.path()
            );
        }
    }
    if others.iter().all(|other| other.metadata.namespace == name.namespace) {
        return Ok(());
    }
    let Some(ledger) = session.ledger().await? else { return Ok(()) };
    let mut own = trigger.clone();
    let stored = others.iter().find(|other| other.metadata.object_name() == name);
    if stored.is_none_or(|stored| stored.spec.shape() != shape) {
        own.metadata.creation_timestamp = Claim::NEWEST.into();
    }
    let all = [&own]
        .into_iter()
        .chain(others.iter().filter(|other| other.metadata.object_name() != name));
    let claims: Vec<_> = all.filter_map(|it| Claim::of_trigger("trigger", it)).collect();
    let conflicts = Conflicts::among_triggers(claims.iter(), Some(&ledger));
    let conflict = claims.first().and_then(|own| conflicts.get(own));
    conflict.map_or(Ok(()), |conflict| bail!("the route would not be served: {conflict}"))
}

impl Command {
    pub async fn run(self, session: &Session) -> Result<()> {
        let serves = |trigger: &HttpTrigger, function: &Option<String>| {
            function.as_ref().is_none_or(|wanted| trigger.spec.functionref.leads_to(wanted))
        };
        match self {
            Self::Wait(wait) => wait.run::<HttpTrigger>(session).await?,
            Self::Create { name, settings } => {
                ensure!(!settings.function.is_empty(), "--function is required");
                ensure!(
                    settings.matching.url.is_some() || settings.matching.prefix.is_some(),
                    "give --url or --prefix"
                );
                refuse_empty_rules(|metadata| {
                    settings.access.apply(metadata);
                    settings.meta.apply(metadata);
                })?;
                let mut route = NewRoute::blank(session, name, &settings.function[0]).await?;
                settings.prepare(session, Write::Create, &mut route.trigger).await?;
                session
                    .announce(format_args!("trigger '{}' created", route.create(session).await?));
            }
            Self::Update { name, settings } => {
                settings.prepare(session, Write::Update, &mut session.get(&name).await?).await?;
                session.update(&name, |trigger| settings.apply(trigger)).await?;
                say(format_args!("trigger '{name}' updated"));
            }
            Self::Get(shown) => {
                if let Some(trigger) = shown.unless_printed::<HttpTrigger>(session).await? {
                    output::table(HttpTrigger::COLUMNS, [trigger.row()]);
                    say(format_args!(
                        "Guards: {}",
                        guards(&trigger).replace(char::is_control, " ")
                    ));
                    let usual = [("Ready", "True"), ("Exposed", "True"), ("Degraded", "False")];
                    for unmet in usual.into_iter().filter_map(|(name, usual)| {
                        trigger.status.conditions.get(name).filter(|one| one.status != usual)
                    }) {
                        say(format_args!("{}: {}", unmet.reason, unmet.message));
                    }
                }
            }
            Self::List { function, listing } => {
                listing.print(session, |trigger| serves(trigger, &function)).await?
            }
            Self::Delete { name: Some(name), deletion, .. } => {
                session.delete::<HttpTrigger>("trigger", &name, &deletion).await?
            }
            Self::Delete { name: None, function, deletion } => {
                let mut triggers = session.all::<HttpTrigger>().await?;
                triggers.retain(|trigger| serves(trigger, &function));
                ensure!(
                    deletion.ignorenotfound || !triggers.is_empty(),
                    "function '{}' has no route",
                    function.unwrap_or_default()
                );
                for trigger in triggers {
                    session
                        .delete::<HttpTrigger>("trigger", &trigger.metadata.name, &deletion)
                        .await?;
                }
            }
        }
        Ok(())
    }
}

fn guards(trigger: &HttpTrigger) -> String {
    Some(trigger.guards().join(",")).filter(|all| !all.is_empty()).unwrap_or_else(|| "none".into())
}

pub fn methods(spec: &HttpTriggerSpec) -> String {
    format!("[{}]", spec.method_names().collect::<Vec<_>>().join(" "))
}

impl Tabular for HttpTrigger {
    const COLUMNS: &[&str] = &[
        "NAME",
        "METHOD",
        "URL",
        "FUNCTION(s)",
        "INGRESS",
        "HOST",
        "PATH",
        "TLS",
        "ANNOTATIONS",
        "READY",
        "NAMESPACE",
    ];
    const WIDE_COLUMN: Option<&str> = Some("GUARDS");

    fn wide_cell(&self) -> Option<String> {
        Some(guards(self))
    }

    fn row(&self) -> Vec<String> {
        let (metadata, spec, ingress) = (&self.metadata, &self.spec, &self.spec.ingressconfig);
        let functions = spec.functionref.summary();
        let host = [&ingress.host, &spec.host]
            .into_iter()
            .find(|host| !host.is_empty())
            .map_or("*", String::as_str);
        let path = if ingress.path.is_empty() { spec.path() } else { &ingress.path };
        let annotations = ingress
            .annotations
            .iter()
            .map(|(key, value)| format!("{key}={value}"))
            .collect::<Vec<_>>()
            .join(",");
        let (methods, creates, ready) = (
            methods(spec),
            spec.createingress.to_string(),
            listing::ready(&self.status.conditions),
        );
        [
            &metadata.name,
            &methods,
            spec.path(),
            &functions,
            &creates,
            host,
            path,
            &ingress.tls,
            &annotations,
            &ready,
            &metadata.namespace,
        ]
        .map(String::from)
        .into()
    }
}
