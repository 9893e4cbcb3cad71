//! Builds: what an environment's builder is, and what a package's spec and status say of its build.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::meta::is_unset;
use crate::{Archive, Container, Environment, Package, PodSpec, annotation, sha256_hex};

/// The stems of the images that have a builder of the same name.
pub const BUILT_IN: [&str; 15] = [
    "binary",
    "csharp",
    "dotnet",
    "dotnet20",
    "dotnet8",
    "fastapi",
    "go",
    "golang",
    "node",
    "nodejs",
    "php",
    "php7",
    "python",
    "python-fastapi",
    "rust",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BuildStatus {
    Pending,
    Running,
    Succeeded,
    Failed,
    /// The deployment was given, not built.
    None,
}

impl BuildStatus {
    pub const ALL: [Self; 5] =
        [Self::Pending, Self::Running, Self::Succeeded, Self::Failed, Self::None];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Running => "running",
            Self::Succeeded => "succeeded",
            Self::Failed => "failed",
            Self::None => "none",
        }
    }

    pub fn is_underway(self) -> bool {
        matches!(self, Self::Pending | Self::Running)
    }
}

/// What `buildstatus` is about. Each member is a SHA-256, or empty.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct BuildRecord {
    /// Of the source, the command and the environment's name.
    pub inputs: String,
    /// Of the environment's builder.
    #[serde(skip_serializing_if = "is_unset")]
    pub builder: String,
    /// Of the deployment that the spec had. Any other, but for the output, is the user's own.
    #[serde(skip_serializing_if = "is_unset")]
    pub deployment: String,
    /// Of what the build gave.
    #[serde(skip_serializing_if = "is_unset")]
    pub output: String,
    /// The install's word that it built that output from that source.
    #[serde(skip_serializing_if = "is_unset")]
    pub seal: String,
}

impl Archive {
    /// The content's digest where it is known, and else one of the URL. Empty if there is neither.
    pub fn identity(&self) -> String {
        let of_url = || (!self.url.is_empty()).then(|| sha256_hex(self.url.as_bytes()));
        self.digest().or_else(of_url).unwrap_or_default()
    }
}

impl Package {
    /// The condition that tells how the build ended.
    pub const BUILT: &str = "BuildSucceeded";

    pub fn build_inputs(&self) -> String {
        let spec = &self.spec;
        digest(&(spec.source.identity(), &spec.buildcmd, &spec.environment.name))
    }

    /// The status that follows from the spec. The stored one counts only while it is about this
    /// spec, so a change shows at once, whoever wrote it.
    pub fn build_status(&self) -> BuildStatus {
        use BuildStatus::{Failed, None, Pending, Succeeded};
        let (spec, record) = (&self.spec, &self.status.build);
        if spec.source.is_empty() {
            return if spec.deployment.is_empty() { Failed } else { None };
        }
        let stored = BuildStatus::ALL.into_iter().find(|s| s.as_str() == self.status.buildstatus);
        let deployment = spec.deployment.identity();
        if record.inputs.is_empty() {
            // It is new, or Fission has built it.
            return if deployment.is_empty() { Pending } else { stored.unwrap_or(None) };
        }
        let is_restored = self.kept_seal().is_some() && record.inputs != self.build_inputs();
        if is_restored || !["", &record.deployment, &record.output].contains(&deployment.as_str()) {
            return None;
        }
        match stored.filter(|_| record.inputs == self.build_inputs()) {
            Some(Succeeded | None) if deployment.is_empty() => Pending,
            stored => stored.unwrap_or(Pending),
        }
    }

    /// The value of [`annotation::KEPT_BUILD`] for a copy of it.
    pub(crate) fn note_of_build(&self) -> String {
        format!("{} {}", self.digest_of_build(), self.status.build.seal).trim_end().into()
    }

    fn digest_of_build(&self) -> String {
        // Not a whole one, which would pass for the id of an archive.
        digest(&(self.build_inputs(), self.spec.deployment.identity()))[..16].into()
    }

    /// Set if its deployment is known to be an earlier build of its source.
    pub fn kept_seal(&self) -> Option<&str> {
        let note = self.metadata.annotation(annotation::KEPT_BUILD)?;
        note.strip_prefix(&self.digest_of_build()).map(str::trim)
    }

    /// Why the build failed, if it did.
    pub fn build_failure(&self) -> Option<&str> {
        let told = self.status.conditions.get(Self::BUILT).map(|built| built.message.as_str());
        let cause = told.filter(|cause| !cause.is_empty()).unwrap_or("see its build log");
        (self.build_status() == BuildStatus::Failed).then_some(cause)
    }

    /// The package's own limit on a build, or else its environment's.
    pub fn build_timeout(&self, environment: &Environment) -> Option<Duration> {
        let given = [&self.metadata, &environment.metadata]
            .into_iter()
            .find_map(|metadata| metadata.annotation(annotation::BUILD_TIMEOUT));
        given?.parse().ok().map(Duration::from_secs)
    }
}

/// All that an environment says about its builds.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct BuilderShape {
    pub environment: String,
    pub environment_uid: String,
    pub image: String,
    /// For the builder's container, in the order in which they merge.
    pub containers: Vec<Container>,
    /// The rest of the pod.
    pub pod: PodSpec,
    pub pull_secret: String,
}

impl BuilderShape {
    /// The name of the builder's container.
    pub const CONTAINER: &str = "builder";

    /// The error says why the environment builds nothing.
    pub fn of(environment: &Environment) -> Result<Self, String> {
        let (name, spec) = (&environment.metadata.name, &environment.spec);
        if spec.version < 2 {
            return Err(format!("environment '{name}' is of version 1, which has no builder"));
        }
        let named = Some(spec.builder.image.clone()).filter(|image| !image.is_empty());
        let image = named.or_else(|| builder_of(&spec.runtime.image)).ok_or_else(|| {
            format!("environment '{name}' has no builder: give it one with --builder")
        })?;
        let mut pod = spec.builder.podspec.clone().unwrap_or_default();
        let in_pod = pod.containers.extract_if(.., |found| found.name == Self::CONTAINER);
        Ok(Self {
            environment: name.clone(),
            environment_uid: environment.metadata.uid.clone(),
            image,
            containers: spec.builder.container.iter().cloned().chain(in_pod).collect(),
            pod,
            pull_secret: spec.imagepullsecret.clone(),
        })
    }

    pub fn plain_variables(&self) -> BTreeMap<String, String> {
        let all = self.containers.iter().flat_map(|container| &container.env);
        let plain = all.filter(|variable| is_unset(&variable.value_from));
        plain.map(|variable| (variable.name.clone(), variable.value.clone())).collect()
    }
}

/// How one package is built in one environment.
#[derive(Clone, Debug, PartialEq)]
pub struct Recipe {
    pub builder: BuilderShape,
    /// The program and its arguments.
    pub command: Vec<String>,
    pub keep_archive: bool,
}

impl Recipe {
    pub fn of(package: &Package, environment: &Environment) -> Result<Self, String> {
        let words = |text: &str| text.split_whitespace().map(String::from).collect::<Vec<_>>();
        let listed = environment.metadata.annotation(annotation::BUILD_COMMAND);
        let commands = [
            words(&package.spec.buildcmd),
            listed.and_then(|list| serde_json::from_str(list).ok()).unwrap_or_default(),
            words(&environment.spec.builder.command),
        ];
        let command = commands.into_iter().find(|command| !command.is_empty());
        Ok(Self {
            builder: BuilderShape::of(environment)?,
            command: command.unwrap_or_else(|| vec!["build".into()]),
            keep_archive: environment.spec.keeparchive,
        })
    }

    /// Of what can change the output. Where the builder runs, and on how much, cannot.
    pub fn digest(&self) -> String {
        let containers = self.builder.containers.iter();
        let variables: Vec<_> = containers.clone().flat_map(|container| &container.env).collect();
        let sources: Vec<_> = containers.flat_map(|container| &container.env_from).collect();
        digest(&(&self.builder.image, &self.command, self.keep_archive, variables, sources))
    }
}

/// Whether a build command would need a shell, which it does not get.
pub fn needs_a_shell(command: &str) -> bool {
    command.contains([';', '|', '&', '$', '(', ')', '<', '>', '`', '\n', '\r'])
}

/// `registry/go-env-1.26:tag` has `registry/go-builder-1.26:tag`. A digest names one image only.
fn builder_of(runtime: &str) -> Option<String> {
    let (place, name) = runtime.split_at(runtime.rfind('/').map_or(0, |slash| slash + 1));
    let (name, tag) = name.split_at(name.find(':').unwrap_or(name.len()));
    let (stem, suffix) = name.split_once("-env").unwrap_or((name, ""));
    let known = BUILT_IN.contains(&stem.trim_end_matches('3'))
        && (suffix.is_empty() || suffix.starts_with('-'));
    (known && !runtime.contains('@') && !runtime.starts_with('/'))
        .then(|| format!("{place}{stem}-builder{suffix}{tag}"))
}

fn digest(value: &impl Serialize) -> String {
    sha256_hex(&serde_json::to_vec(value).unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::BuildStatus::{Failed, None, Pending, Running, Succeeded};
    use super::*;

    #[test]
    fn a_built_in_runtime_implies_its_builder() {
        for (runtime, builder) in [
            ("python3", Some("python3-builder")),
            ("ghcr.io/fission/node-env-22", Some("ghcr.io/fission/node-builder-22")),
            ("localhost:5000/go-env:1.2", Some("localhost:5000/go-builder:1.2")),
            ("fission/go-env@sha256:00", Option::None),
            ("fission/perl-env", Option::None),
            ("/opt/python", Option::None),
        ] {
            assert_eq!(builder_of(runtime).as_deref(), builder, "{runtime}");
        }
    }

    /// A package whose status is about the source `a`, which had `old` and was built to `out`.
    fn status(source: &'static str, deployment: &'static str, stored: &str) -> BuildStatus {
        let mut package = Package::default();
        package.spec.source = Archive::inline("a");
        package.status.buildstatus = stored.into();
        package.status.build = BuildRecord {
            inputs: package.build_inputs(),
            deployment: sha256_hex(b"old"),
            output: sha256_hex(b"out"),
            ..BuildRecord::default()
        };
        package.spec.source = Archive::inline(source);
        package.spec.deployment = Archive::inline(deployment);
        package.build_status()
    }

    #[test]
    fn the_stored_status_counts_only_while_it_is_about_the_spec() {
        for (source, deployment, stored, expected) in [
            ("a", "out", "succeeded", Succeeded),
            ("a", "old", "running", Running),
            ("a", "old", "failed", Failed),
            ("a", "out", "pending", Pending),
            ("a", "", "succeeded", Pending),
            ("b", "out", "succeeded", Pending),
            ("b", "old", "failed", Pending),
            ("a", "the user's", "running", None),
            ("b", "the user's", "succeeded", None),
            ("", "out", "succeeded", None),
            ("", "", "succeeded", Failed),
        ] {
            assert_eq!(status(source, deployment, stored), expected, "{source} {deployment}");
        }
    }

    #[test]
    fn without_a_record_a_deployment_is_taken_as_it_is() {
        let mut package = Package::default();
        package.spec.source = Archive::inline("a");
        assert_eq!(package.build_status(), Pending);
        package.spec.deployment = Archive::inline("given");
        assert_eq!(package.build_status(), None);
        package.status.buildstatus = "succeeded".into();
        assert_eq!(package.build_status(), Succeeded);
    }
}
