//! The signatures that go with a revision's code.

use serde::{Deserialize, Serialize};

use crate::Package;
use crate::annotation::{DEPLOYMENT_SIGNATURE, SOURCE_SIGNATURE};
use crate::meta::is_unset;

/// Where a deployment came from. It goes with a revision, which may outlive its package's content.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Provenance {
    #[serde(skip_serializing_if = "is_unset")]
    pub signature: String,
    #[serde(skip_serializing_if = "is_unset")]
    pub source: Option<SignedSource>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SignedSource {
    pub digest: String,
    pub command: String,
    pub signature: String,
    pub seal: String,
}

impl Provenance {
    pub fn of(package: &Package) -> Self {
        let signature = |key| package.metadata.annotation(key).map(String::from);
        let source = signature(SOURCE_SIGNATURE).map(|signature| SignedSource {
            digest: package.spec.source.digest().unwrap_or_default(),
            command: package.spec.buildcmd.clone(),
            seal: package.kept_seal().unwrap_or(&package.status.build.seal).into(),
            signature,
        });
        Self { signature: signature(DEPLOYMENT_SIGNATURE).unwrap_or_default(), source }
    }
}
