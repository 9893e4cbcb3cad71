//! FunctionVersion: a snapshot of a function that never changes, and runs beside it.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::meta::is_unset;
use crate::resource::custom_resource;
use crate::snapshot::settings_of;
use crate::{
    Extra, Function, FunctionSpec, ObjectMeta, ObjectName, Package, PlainStatus, Resource,
    annotation,
};

custom_resource!(
    /// A function's code and settings as they were when it was published.
    FunctionVersion(FunctionVersionSpec, PlainStatus)
);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct FunctionVersionSpec {
    pub function_name: String,
    #[serde(rename = "functionUID")]
    pub function_uid: String,
    pub function_generation: i64,
    /// The number in its name.
    pub sequence: i64,
    /// The function's spec, with a package of the version's own.
    pub snapshot: FunctionSpec,
    /// `sha256:` and the digest of its code or, for a container function, of its container.
    pub package_digest: String,
    pub published_at: String,
    /// The environment's generation then.
    #[serde(skip_serializing_if = "is_unset")]
    pub env_observed_generation: i64,
    #[serde(skip_serializing_if = "is_unset")]
    pub env_runtime_image: String,
    #[serde(flatten)]
    pub extra: Extra,
}

/// Has versions published and collected without a command.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Versioning {
    /// `auto` publishes each change, and `manual` none.
    #[serde(skip_serializing_if = "is_unset")]
    pub mode: String,
    /// So many of the newest versions stay, besides those in use. 10 if unset.
    #[serde(skip_serializing_if = "is_unset")]
    pub retain: i64,
    #[serde(flatten)]
    pub extra: Extra,
}

impl Versioning {
    pub const USUAL_RETAIN: usize = 10;

    pub fn is_automatic(&self) -> bool {
        self.mode != "manual"
    }

    pub fn retained(&self) -> usize {
        usize::try_from(self.retain).ok().filter(|count| *count > 0).unwrap_or(Self::USUAL_RETAIN)
    }
}

impl FunctionVersion {
    /// Labels of a version, and the last of its pods too.
    pub const FUNCTION_NAME: &str = "fission.io/function-name";
    pub const FUNCTION_UID: &str = "fission.io/function-uid";
    pub const LABEL: &str = "fission.io/function-version";
    /// Its annotations.
    pub const DESCRIPTION: &str = "fission.io/description";
    pub const SOURCE_PACKAGE: &str = "fission.io/source-package";

    pub fn function(&self) -> ObjectName {
        self.metadata.sibling(&self.spec.function_name)
    }

    /// The name that it runs under.
    pub fn callee(&self) -> ObjectName {
        self.function().qualified(&self.metadata.name)
    }

    pub fn package_of(version: &ObjectName) -> ObjectName {
        ObjectName::new(&version.namespace, &format!("{}-pkg", version.name))
    }

    /// It was made for a canary, and nobody has published it since.
    pub fn is_draft(&self) -> bool {
        self.metadata.annotation(annotation::DRAFT).is_some()
    }

    /// The function that it was published from.
    pub fn as_function(&self) -> Function {
        let metadata = ObjectMeta {
            // After an import, the function is another object than it was.
            uid: self.metadata.owner(Function::KIND).unwrap_or(&self.spec.function_uid).into(),
            resource_version: self.metadata.resource_version.clone(),
            generation: self.spec.function_generation,
            annotations: settings_of(&self.metadata),
            ..ObjectMeta::named(&self.function())
        };
        let spec = FunctionSpec { provisioned_concurrency: None, ..self.spec.snapshot.clone() };
        Function::new(metadata, spec)
    }

    /// Its environment has been changed since.
    pub fn has_drifted(&self, environment: &crate::Environment) -> bool {
        ![0, environment.metadata.generation].contains(&self.spec.env_observed_generation)
    }
}

impl Package {
    /// As a version states it. `None` for a URL without a checksum, whose content may change.
    pub fn version_digest(&self) -> Option<String> {
        self.spec.deployment.digest().map(|sum| format!("sha256:{sum}"))
    }

    /// The version whose own it is.
    pub fn version(&self) -> Option<&str> {
        self.metadata.annotation(annotation::VERSION)
    }
}
