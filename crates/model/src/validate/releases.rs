//! The rules for versions, aliases and provisioned instances.

use std::collections::BTreeSet;

use super::{Findings, Problem, Validate, annotation_field};
use crate::{
    ExecutorType, Function, FunctionAlias, FunctionVersion, Provisioning, Schedule, annotation,
    callee, is_sha256, parse_duration,
};

const MOST_WINDOWS: usize = 32;

impl Validate for FunctionVersion {
    fn check(&self, findings: &mut Findings) {
        let spec = &self.spec;
        findings.metadata(&self.metadata, Findings::subdomain);
        findings.label("spec.functionName", &spec.function_name);
        findings.within("spec.sequence", spec.sequence, 1, i32::MAX.into());
        let name = callee::version_name(&spec.function_name, spec.sequence);
        findings.require(self.metadata.name == name, "metadata.name", &format!("must be '{name}'"));
        findings.digest(&spec.package_digest);
        findings.without_effect("spec", &spec.extra);
        let in_snapshot = |Problem { field, message }| match field.strip_prefix("spec.") {
            Some(rest) => Some(Problem::new(format!("spec.snapshot.{rest}"), message)),
            None => field.contains("annotations").then_some(Problem { field, message }),
        };
        match self.as_function().validate(None) {
            Ok(warnings) => findings.warnings.extend(warnings.into_iter().filter_map(in_snapshot)),
            Err(invalid) => findings.errors.extend(invalid.0.into_iter().filter_map(in_snapshot)),
        }
    }

    fn check_change(&self, old: &Self, findings: &mut Findings) {
        let settings = |it: &Self| it.as_function().metadata.annotations;
        let is_same = self.spec == old.spec && settings(self) == settings(old);
        findings.require(is_same, "spec", "cannot change: publish another version");
    }
}

impl Validate for FunctionAlias {
    fn check(&self, findings: &mut Findings) {
        let (metadata, spec) = (&self.metadata, &self.spec);
        findings.metadata(metadata, Findings::label);
        findings.settings(metadata, &[annotation::PROVISIONED]);
        findings.label("spec.functionName", &spec.function_name);
        let is_version = |name: &str| callee::is_version_of(&spec.function_name, name);
        findings.require(!is_version(&metadata.name), "metadata.name", "is the name of a version");
        let has_one = spec.version.is_empty() != spec.package_digest.is_empty();
        findings.require(has_one, "spec", "must have a version or a packageDigest, and not both");
        for (field, name) in
            [("spec.version", &spec.version), ("spec.secondaryVersion", &spec.secondary_version)]
        {
            let message = format!(
                "'{}' is not a version of function '{function}', such as {function}-v1",
                name.escape_debug(),
                function = spec.function_name
            );
            findings.require(name.is_empty() || is_version(name), field, &message);
        }
        if !spec.package_digest.is_empty() {
            findings.digest(&spec.package_digest);
        }
        let (is_split, field) = (!spec.secondary_version.is_empty(), "spec.secondaryVersion");
        findings.within("spec.weight", spec.weight.unwrap_or(0), 0, 100);
        findings.require(
            is_split || spec.weight.is_none(),
            "spec.weight",
            "needs a secondaryVersion",
        );
        findings.warn_if(
            is_split && spec.weight.is_none(),
            field,
            "gets no calls without a weight",
        );
        let differs = !is_split || spec.secondary_version != spec.version;
        findings.require(differs, field, "must differ from version");
        let field = annotation_field(annotation::PROVISIONED);
        match self.provisioning() {
            Ok(given) => given.iter().for_each(|it| findings.provisioning(&field, it)),
            Err(error) => findings.error(&field, format!("must be like {{\"target\":2}}: {error}")),
        }
        findings.without_effect("spec", &spec.extra);
    }

    fn check_change(&self, old: &Self, findings: &mut Findings) {
        let is_same = self.spec.function_name == old.spec.function_name;
        findings.require(is_same, "spec.functionName", "cannot change: make another alias");
    }
}

impl Findings {
    fn digest(&mut self, digest: &str) {
        let holds = digest.strip_prefix("sha256:").is_some_and(is_sha256);
        let message = "must be sha256: and 64 lowercase hexadecimal digits";
        self.require(holds, "spec.packageDigest", message);
    }

    pub(super) fn releases(&mut self, function: &Function) {
        if let Some(versioning) = &function.spec.versioning {
            self.one_of("spec.versioning.mode", &versioning.mode, &["auto", "manual"]);
            self.not_negative("spec.versioning.retain", versioning.retain);
            self.without_effect("spec.versioning", &versioning.extra);
        }
        if let Some(provisioning) = &function.spec.provisioned_concurrency {
            let (field, most) = ("spec.provisionedConcurrency", function.max_instances());
            self.provisioning(field, provisioning);
            let is_pooled = function.executor_type() == ExecutorType::Poolmgr;
            self.warn_if(!is_pooled, field, "applies only to poolmgr functions: set MinScale");
            let mut targets =
                provisioning.windows.iter().map(|it| it.target).chain([provisioning.target]);
            let is_cut = is_pooled && targets.any(|target| target > most.into());
            self.warn_if(is_cut, field, &format!("is cut to the function's concurrency, {most}"));
        }
    }

    fn provisioning(&mut self, field: &str, provisioning: &Provisioning) {
        self.not_negative(&format!("{field}.target"), provisioning.target);
        let message = format!("must not be more than {MOST_WINDOWS}");
        self.require(
            provisioning.windows.len() <= MOST_WINDOWS,
            &format!("{field}.windows"),
            &message,
        );
        let mut names = BTreeSet::new();
        for (index, window) in provisioning.windows.iter().enumerate().take(MOST_WINDOWS) {
            let field = |member| format!("{field}.windows[{index}].{member}");
            self.require(!window.name.is_empty(), &field("name"), "is required");
            self.require(names.insert(&window.name), &field("name"), "is repeated");
            self.not_negative(&field("target"), window.target);
            if let Err(why) = Schedule::parse(&window.start) {
                self.error(&field("start"), why);
            }
            let holds = parse_duration(&window.duration)
                .is_some_and(|it| (1..=366 * 24 * 3600).contains(&it.as_secs()));
            self.require(
                holds,
                &field("duration"),
                "must be a duration such as 8h, from 1s to a year",
            );
        }
        self.without_effect(field, &provisioning.extra);
    }
}
