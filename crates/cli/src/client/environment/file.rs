//! Reads an environment from a YAML or JSON file: the resource, or the short form.

use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use fissile_client::Error;
use fissile_model::validate::Problem;
use fissile_model::{Environment, Resource, annotation, needs_a_shell};
use serde_json::{Map, Value, json};

use crate::client::manifest::{self, Class, Document, Object, Report};

pub fn read(path: &Path) -> Result<Document> {
    let count = |all: Vec<_>| {
        anyhow!(
            "{}: it must hold one Environment, and holds {} documents",
            path.display(),
            all.len()
        )
    };
    let [document] = manifest::read(path, 1)?.try_into().map_err(count)?;
    Ok(document)
}

pub fn parse(document: &Document) -> Result<Environment> {
    let (class, mut report) = (Class::of::<Environment>(), Report::default());
    let mut schema = class.schema.clone();
    for name in ["runtimeImage", "builderImage", "buildCommand", "fileExtensions", "fileExtentions"]
    {
        schema["properties"]["spec"]["properties"][name] = json!({ "items": { "type": "string" } });
    }
    let object = Object::new(class, document.conform(&schema, &mut report)).json;
    report.conclude()?;
    expand(object).map_err(|error| match error.downcast_ref::<fissile_model::validate::Invalid>() {
        Some(invalid) => told(&invalid.0, document),
        None => error.context(document.location("")),
    })
}

/// Adds the file's lines to the server's refusal.
pub fn locate(error: anyhow::Error, document: Option<&Document>) -> anyhow::Error {
    match (error.downcast_ref(), document) {
        (Some(Error::Api(refusal)), Some(document)) if !refusal.problems.is_empty() => {
            told(&refusal.problems, document)
        }
        _ => error,
    }
}

fn told(problems: &[Problem], document: &Document) -> anyhow::Error {
    anyhow!(
        "{}",
        problems.iter().map(|problem| document.tell(problem)).collect::<Vec<_>>().join("\n")
    )
}

fn expand(object: Value) -> Result<Environment> {
    let Value::Object(mut object) = object else { bail!("it is not an Environment") };
    let kind = object.remove("type").or_else(|| object.remove("kind")).unwrap_or_default();
    ensure!(kind == "Environment", "its kind or type must be Environment, not {kind}");
    let mut part = |name: &str| match object.remove(name) {
        Some(Value::Object(members)) => Ok(members),
        None | Some(Value::Null) => Ok(Map::new()),
        Some(_) => bail!("{name} must be a mapping"),
    };
    let (metadata, mut spec) = (part("metadata")?, part("spec")?);
    let short = Short::take(&mut spec)?;
    spec.entry("version").or_insert(3.into());
    let has_pool_size = spec.contains_key("poolsize");
    object.extend([("metadata".into(), metadata.into()), ("spec".into(), spec.into())]);
    object.insert("kind".into(), kind);
    let mut environment = Environment::from_value(object.into())?;
    environment.api_version = Environment::KIND.api_version.into();
    if !has_pool_size && short.runtime.is_some() {
        super::size_pool_automatically(&mut environment);
    }
    short.apply(&mut environment);
    Ok(environment)
}

/// The short form's members.
struct Short {
    runtime: Option<String>,
    builder: Option<String>,
    command: Vec<String>,
    extensions: Vec<String>,
}

impl Short {
    fn take(spec: &mut Map<String, Value>) -> Result<Self> {
        let mut word = |name: &str| {
            serde_json::from_value(spec.remove(name).unwrap_or_default())
                .with_context(|| format!("spec.{name} must be a string"))
        };
        let (runtime, builder) = (word("runtimeImage")?, word("builderImage")?);
        let mut list = |name: &str| match spec.remove(name).unwrap_or_default() {
            Value::Null => Ok(Vec::new()),
            Value::String(text) => Ok(text.split_whitespace().map(String::from).collect()),
            other => serde_json::from_value(other)
                .with_context(|| format!("spec.{name} must be a list of strings")),
        };
        let command = list("buildCommand")?;
        let extensions = [list("fileExtensions")?, list("fileExtentions")?].concat();
        Ok(Self { runtime, builder, command, extensions })
    }

    fn apply(self, environment: &mut Environment) {
        let (annotations, spec) = (&mut environment.metadata.annotations, &mut environment.spec);
        crate::client::flags::set(&mut spec.runtime.image, &self.runtime);
        crate::client::flags::set(&mut spec.builder.image, &self.builder);
        let joined = self.command.join(" ");
        if !joined.split_whitespace().eq(&self.command) || needs_a_shell(&joined) {
            annotations.insert(annotation::BUILD_COMMAND.into(), json!(self.command).to_string());
        } else if !joined.is_empty() {
            spec.builder.command = joined;
        }
        if !self.extensions.is_empty() {
            annotations.insert(annotation::FILE_EXTENSIONS.into(), self.extensions.join(","));
        }
    }
}
