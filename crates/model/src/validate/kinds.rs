//! The rules for environments, packages, functions, secrets and config maps.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;

use super::{Findings, NO_EFFECT, Validate, annotation_field, members_set};
use crate::{
    Archive, ConfigMap, Environment, ExecutorType, Function, LITERAL_LIMIT, ObjectMeta, Package,
    Reference, Secret, annotation, is_sha256, needs_a_shell,
};

/// The most that a secret or a config map may hold, as in Kubernetes.
const CONFIGURATION_LIMIT: usize = 1 << 20;
const STRATEGY: &str = "spec.InvokeStrategy.ExecutionStrategy";

impl Validate for Environment {
    fn check(&self, findings: &mut Findings) {
        let spec = &self.spec;
        findings.metadata(&self.metadata, Findings::label);
        use annotation::{BUILD_COMMAND, BUILD_TIMEOUT, FILE_EXTENSIONS, INSTANCES_PER_POD, POOL};
        let known = [BUILD_COMMAND, BUILD_TIMEOUT, FILE_EXTENSIONS, INSTANCES_PER_POD, POOL];
        findings.settings(&self.metadata, &known);
        if let Some(given) = self.metadata.annotation(INSTANCES_PER_POD) {
            let field = annotation_field(INSTANCES_PER_POD);
            let holds = given.parse().is_ok_and(|count: u32| (1..=1000).contains(&count));
            findings.require(holds, &field, "must be a number from 1 to 1000");
            findings.warn_if(
                self.is_shared(),
                &field,
                "has no effect where functions share one process",
            );
        }
        findings.choice(&self.metadata, POOL, &["auto"]);
        findings.within("spec.version", spec.version, 1, 3);
        findings.require(!spec.runtime.image.is_empty(), "spec.runtime.image", "is required");
        findings.not_negative("spec.poolsize", spec.poolsize);
        let grace = spec.termination_grace_period.unwrap_or(0);
        findings.not_negative("spec.terminationGracePeriod", grace);
        let sharing = &spec.allowed_functions_per_container;
        findings.one_of("spec.allowedFunctionsPerContainer", sharing, &["single", "infinite"]);
        for (field, container, pod) in [
            ("spec.runtime", &spec.runtime.container, &spec.runtime.podspec),
            ("spec.builder", &spec.builder.container, &spec.builder.podspec),
        ] {
            if let Some(container) = container {
                findings.container(&format!("{field}.container"), container);
            }
            if let Some(pod) = pod {
                findings.pod(&format!("{field}.podspec"), pod);
            }
        }
        findings.pod_annotations(&self.metadata.annotations);
        findings.secret_name("spec.imagepullsecret", &spec.imagepullsecret);
        findings.builder(self);
        findings.without_effect("spec", &spec.extra);
        findings.without_effect("spec.runtime", &spec.runtime.extra);
    }

    fn check_change(&self, old: &Self, findings: &mut Findings) {
        findings.require(self.spec.version == old.spec.version, "spec.version", "cannot change");
    }
}

impl Validate for Package {
    fn check(&self, findings: &mut Findings) {
        let spec = &self.spec;
        findings.metadata(&self.metadata, Findings::subdomain);
        use annotation::{
            BUILD_TIMEOUT, DEPLOYMENT_SIGNATURE, FILE_NAME, KEPT_BUILD, SOURCE_SIGNATURE, VERSION,
        };
        let known =
            [BUILD_TIMEOUT, DEPLOYMENT_SIGNATURE, FILE_NAME, KEPT_BUILD, SOURCE_SIGNATURE, VERSION];
        findings.settings(&self.metadata, &known);
        findings.number(&self.metadata, BUILD_TIMEOUT);
        findings.label("spec.environment.name", &spec.environment.name);
        let namespace = &spec.environment.namespace;
        findings.same_namespace("spec.environment.namespace", namespace, &self.metadata);
        findings.archive("spec.source", &spec.source);
        findings.archive("spec.deployment", &spec.deployment);
        findings.build_command("spec.buildcmd", &spec.buildcmd);
        findings.without_effect("spec", &spec.extra);
    }

    fn check_change(&self, old: &Self, findings: &mut Findings) {
        let Some(version) = old.version() else { return };
        let code = |package| crate::SavedPackage::of(package).identity();
        let message = format!("is the code of version '{version}', and cannot change");
        findings.require(code(self) == code(old) && self.version().is_some(), "spec", &message);
    }
}

impl Validate for Function {
    fn check(&self, findings: &mut Findings) {
        let (metadata, spec) = (&self.metadata, &self.spec);
        findings.metadata(metadata, Findings::label);
        let namespace = &spec.environment.namespace;
        findings.same_namespace("spec.environment.namespace", namespace, metadata);
        let package = &spec.package.packageref;
        findings.same_namespace("spec.package.packageref.namespace", &package.namespace, metadata);
        if self.executor_type() == ExecutorType::Container {
            let single = spec.podspec.as_ref().is_some_and(|pod| pod.containers.len() == 1);
            findings.require(single, "spec.podspec", "must have exactly one container");
        } else {
            findings.label("spec.environment.name", &spec.environment.name);
            findings.subdomain("spec.package.packageref.name", &package.name);
        }
        if let Some(pod) = &spec.podspec {
            findings.pod("spec.podspec", pod);
        }
        findings.mounts("spec.secrets", &spec.secrets, self);
        for (index, secret) in spec.secrets.iter().enumerate() {
            findings.secret_name(&format!("spec.secrets[{index}].name"), &secret.name);
        }
        findings.mounts("spec.configmaps", &spec.configmaps, self);
        findings.function_variables(&spec.env, &spec.env_from);
        findings.scaling(self);
        findings.releases(self);
        findings.time_limits(self);
        findings.function_settings(self);
        findings.invocation(&spec.invocation);
        findings.without_effect("spec", &spec.extra);
        findings.without_effect("spec.package", &spec.package.extra);
    }
}

impl Validate for Secret {
    fn check(&self, findings: &mut Findings) {
        findings.secret_name("metadata.name", &self.metadata.name);
        findings.metadata(&self.metadata, Findings::subdomain);
        findings.values(&self.values());
    }
}

impl Validate for ConfigMap {
    fn check(&self, findings: &mut Findings) {
        findings.metadata(&self.metadata, Findings::subdomain);
        findings.values(&self.values());
    }
}

impl Findings {
    fn number(&mut self, metadata: &ObjectMeta, key: &str) {
        let valid = |text: &str| text.parse().is_ok_and(|n: u32| (1..=1_000_000).contains(&n));
        let holds = metadata.annotation(key).is_none_or(valid);
        self.require(holds, &annotation_field(key), "must be a number from 1 to 1000000");
    }

    fn builder(&mut self, environment: &Environment) {
        let (metadata, builder) = (&environment.metadata, &environment.spec.builder);
        let unused = environment.spec.version == 1 && !builder.image.is_empty();
        self.warn_if(unused, "spec.builder", "has no effect at version 1");
        self.build_command("spec.builder.command", &builder.command);
        self.without_effect("spec.builder", &builder.extra);
        self.number(metadata, annotation::BUILD_TIMEOUT);
        let is_list = |text| serde_json::from_str::<Vec<String>>(text).is_ok_and(|l| !l.is_empty());
        let holds = metadata.annotation(annotation::BUILD_COMMAND).is_none_or(is_list);
        let field = annotation_field(annotation::BUILD_COMMAND);
        self.require(holds, &field, "must be a JSON list of strings, with the program first");
    }

    fn build_command(&mut self, field: &str, command: &str) {
        let message = "is run without a shell, so it cannot hold ; | & $ ( ) < > ` or a line \
                       break: put those in a script";
        self.require(!needs_a_shell(command), field, message);
    }

    fn archive(&mut self, field: &str, archive: &Archive) {
        self.one_of(&format!("{field}.type"), &archive.r#type, &["literal", "url", "oci"]);
        let size = archive.literal.0.len();
        if size > LITERAL_LIMIT {
            let message = format!("is {size} bytes; over {LITERAL_LIMIT} it must be uploaded");
            self.error(&format!("{field}.literal"), message);
        }
        let url = &archive.url;
        let on_the_web =
            url.is_empty() || url.starts_with("http://") || url.starts_with("https://");
        self.require(on_the_web, &format!("{field}.url"), "must be an http or https URL");
        self.require(size == 0 || url.is_empty(), field, "must have a literal or a url, not both");
        if archive.storage_id().is_some_and(|id| !is_sha256(id)) {
            self.error(&format!("{field}.url"), "does not name a stored archive; `fissile archive from-fission` copies one of Fission's");
        }
        let checksum = &archive.checksum;
        if !checksum.r#type.is_empty() || !checksum.sum.is_empty() {
            let field = format!("{field}.checksum");
            self.require(checksum.r#type == "sha256", &format!("{field}.type"), "must be sha256");
            let message = "must be 64 lowercase hexadecimal digits";
            self.require(is_sha256(&checksum.sum), &format!("{field}.sum"), message);
        }
        self.without_effect(field, &archive.extra);
    }

    fn mounts(&mut self, field: &str, references: &[Reference], function: &Function) {
        let mut seen = BTreeSet::new();
        for (index, reference) in references.iter().enumerate() {
            let field = format!("{field}[{index}]");
            self.subdomain(&format!("{field}.name"), &reference.name);
            self.require(seen.insert(&reference.name), &format!("{field}.name"), "is repeated");
            let namespace = format!("{field}.namespace");
            self.same_namespace(&namespace, &reference.namespace, &function.metadata);
            self.without_effect(&field, &reference.extra);
        }
    }

    fn scaling(&mut self, function: &Function) {
        let (spec, strategy) = (&function.spec, function.strategy());
        let kind = &spec.invoke_strategy.strategy_type;
        self.one_of("spec.InvokeStrategy.StrategyType", kind, &["execution"]);
        self.not_negative("spec.concurrency", spec.concurrency);
        self.not_negative("spec.requestsPerPod", spec.requests_per_pod);
        self.not_negative("spec.retainPods", spec.retain_pods);
        let target = format!("{STRATEGY}.TargetCPUPercent");
        self.within(&target, strategy.target_cpu_percent, 0, 100);
        if function.executor_type() == ExecutorType::Poolmgr {
            return;
        }
        self.not_negative(&format!("{STRATEGY}.MinScale"), strategy.min_scale);
        let least = strategy.min_scale.max(1);
        self.within(&format!("{STRATEGY}.MaxScale"), strategy.max_scale, least, i32::MAX.into());
        let message = "applies only to poolmgr functions";
        self.warn_if(spec.once_only, "spec.onceOnly", message);
        self.warn_if(spec.retain_pods > 0, "spec.retainPods", message);
        self.warn_if(spec.requests_per_pod > 1, "spec.requestsPerPod", message);
    }

    fn time_limits(&mut self, function: &Function) {
        let spec = &function.spec;
        self.not_negative("spec.functionTimeout", spec.function_timeout);
        self.not_negative("spec.idletimeout", spec.idletimeout.unwrap_or(0));
        let loading = function.strategy().specialization_timeout;
        let field = format!("{STRATEGY}.SpecializationTimeout");
        self.not_negative(&field, loading);
        let message = "counts as 120; the annotation fissile/load-timeout sets a lower limit";
        self.warn_if((1..Function::LEAST_LOAD_TIME).contains(&loading), &field, message);
        let Some(streaming) = &spec.streaming else { return };
        let protocols = ["auto", "sse", "chunked", "websocket"];
        self.one_of("spec.streaming.protocol", &streaming.protocol, &protocols);
        let (idle, most) = (streaming.idle_timeout_seconds, streaming.max_duration_seconds);
        self.not_negative("spec.streaming.idleTimeoutSeconds", idle);
        let field = "spec.streaming.maxDurationSeconds";
        self.not_negative(field, most);
        self.require(most == 0 || most >= idle, field, "must not be below idleTimeoutSeconds");
        self.without_effect("spec.streaming", &streaming.extra);
    }

    fn function_settings(&mut self, function: &Function) {
        use annotation::{
            EXCLUDE, LOAD_TIMEOUT, MAX_REQUESTS, MOUNTS, PROTOCOL, QUEUE_LENGTH, VOLUMES,
        };
        let metadata = &function.metadata;
        self.settings(
            metadata,
            &[EXCLUDE, LOAD_TIMEOUT, MAX_REQUESTS, MOUNTS, PROTOCOL, QUEUE_LENGTH, VOLUMES],
        );
        self.volumes(function);
        self.access_rules_of_function(metadata);
        if let Err(error) = function.mounts() {
            let message = format!("must be a JSON list of HOST:PATH[:ro]: {error}");
            self.error(&annotation_field(MOUNTS), message);
        }
        self.choice(metadata, PROTOCOL, &["http1", "h2c"]);
        for key in [LOAD_TIMEOUT, MAX_REQUESTS, QUEUE_LENGTH] {
            self.number(metadata, key);
        }
        let pooled = function.executor_type() == ExecutorType::Poolmgr;
        let ignored = pooled && metadata.annotation(MAX_REQUESTS).is_some();
        self.warn_if(ignored, &annotation_field(MAX_REQUESTS), "poolmgr uses requestsPerPod");
        for key in members_set(&function.strategy().extra) {
            let unknown = !key.starts_with("hpa");
            self.warn_if(unknown, &format!("{STRATEGY}.{key}"), NO_EFFECT);
        }
    }

    fn volumes(&mut self, function: &Function) {
        let field = annotation_field(annotation::VOLUMES);
        let volumes = match function.volumes() {
            Ok(volumes) => volumes,
            Err(error) => {
                return self.error(&field, format!("must be a JSON list of NAME:PATH: {error}"));
            }
        };
        let has_package = function.executor_type() != ExecutorType::Container;
        for (index, volume) in volumes.iter().enumerate() {
            let message = format!(
                "'{volume}' needs an absolute path, as a container function has no package"
            );
            self.require(has_package || volume.path.is_absolute(), &field, &message);
            let overlaps = |other: &&crate::Volume| {
                other.path.starts_with(&volume.path) || volume.path.starts_with(&other.path)
            };
            if let Some(other) = volumes[..index].iter().find(overlaps) {
                self.error(
                    &field,
                    format!("'{volume}' and '{other}' overlap: give each a path of its own"),
                );
            }
        }
    }

    /// Keys become file names.
    fn values(&mut self, values: &BTreeMap<String, Bytes>) {
        let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
        for key in values.keys() {
            let dots = key == "." || key.starts_with("..");
            if dots || !(1..=253).contains(&key.len()) || !key.bytes().all(allowed) {
                let rule = "letters, digits, '-', '_' and '.', and not start with '..'";
                self.error("data", format!("key '{key}' must be {rule}"));
            }
        }
        let size: usize = values.values().map(Bytes::len).sum();
        self.require(size <= CONFIGURATION_LIMIT, "data", "must not exceed 1 MiB");
    }
}
