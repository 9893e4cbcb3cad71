//! What all kinds share: their names, and the one way from JSON to a type.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use crate::kinds::Registered;
use crate::meta::is_unset;
use crate::validate::{Invalid, Validate};
use crate::{Conditions, Extra, Kind, ObjectMeta};

pub trait Resource:
    Registered + Validate + Clone + Serialize + DeserializeOwned + Send + Sync + 'static
{
    const KIND: Kind = <Self as Registered>::ENTRY;

    fn metadata(&self) -> &ObjectMeta;

    fn metadata_mut(&mut self) -> &mut ObjectMeta;

    /// Reads an object without validating it. `null` means unset, wherever it stands.
    fn from_value(value: Value) -> Result<Self, Invalid> {
        for (field, expected) in [("apiVersion", Self::KIND.api_version), ("kind", Self::KIND.name)]
        {
            if value
                .get(field)
                .is_some_and(|given| !given.is_null() && given != "" && given != expected)
            {
                return Err(Invalid::field(field, format!("must be '{expected}'")));
            }
        }
        read(value)
    }

    fn from_json(json: &str) -> Result<Self, Invalid> {
        let value = serde_json::from_str(json).map_err(|e| Invalid::field(".", e.to_string()))?;
        Self::from_value(value)
    }
}

pub(crate) fn read<T: DeserializeOwned>(mut value: Value) -> Result<T, Invalid> {
    drop_nulls(&mut value);
    serde_path_to_error::deserialize(value)
        .map_err(|error| Invalid::field(error.path().to_string(), error.inner().to_string()))
}

/// Removes the members that are `null`, at any depth.
pub fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(members) => {
            members.retain(|_, member| !member.is_null());
            members.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

/// A status that holds only conditions.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct PlainStatus {
    #[serde(skip_serializing_if = "is_unset")]
    pub conditions: Conditions,
    #[serde(skip_serializing_if = "is_unset")]
    pub observed_generation: i64,
    #[serde(flatten)]
    pub extra: Extra,
}

/// Defines a `fission.io/v1` kind from its spec and status.
macro_rules! custom_resource {
    ($(#[$doc:meta])* $type:ident($spec:ident, $status:ident)) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
        pub struct $type {
            #[serde(default, rename = "apiVersion")]
            pub api_version: String,
            #[serde(default)]
            pub kind: String,
            pub metadata: $crate::ObjectMeta,
            pub spec: $spec,
            #[serde(default, skip_serializing_if = "is_unset")]
            pub status: $status,
            #[serde(flatten)]
            pub extra: Extra,
        }

        impl $type {
            pub fn new(metadata: $crate::ObjectMeta, spec: $spec) -> Self {
                let kind = <Self as $crate::Resource>::KIND;
                let (api_version, kind) = (kind.api_version.into(), kind.name.into());
                Self { api_version, kind, metadata, spec, ..Self::default() }
            }
        }

        impl $crate::Resource for $type {
            fn metadata(&self) -> &$crate::ObjectMeta {
                &self.metadata
            }

            fn metadata_mut(&mut self) -> &mut $crate::ObjectMeta {
                &mut self.metadata
            }
        }
    };
}
pub(crate) use custom_resource;
