//! Named tokens for the API, which have less than all rights.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    /// It changes nothing, and sees no Secret's values.
    Read,
    /// It does all within its namespaces that cannot reach past them.
    Deploy,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Token {
    pub name: String,
    pub role: Role,
    /// All if there is none, which only a reading token may have.
    #[serde(default)]
    pub namespaces: Vec<String>,
    /// As in RFC 3339. Never if it is not given.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expires: Option<String>,
    /// The server sets it.
    #[serde(default)]
    pub created: String,
    /// What its holder shows. Only the answer to its creation has it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secret: Option<String>,
}

impl Token {
    /// Of every secret. Scanners for leaked secrets can tell one by it.
    pub const PREFIX: &str = "fsl_";

    pub fn covers(&self, namespace: &str) -> bool {
        self.namespaces.is_empty() || self.namespaces.iter().any(|own| own == namespace)
    }
}
