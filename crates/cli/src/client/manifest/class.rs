//! The kinds, for commands that handle objects of all of them as JSON.

use std::sync::LazyLock;

use fissile_model::validate::{Invalid, Problem};
use fissile_model::{Kind, Resource, each_kind, kinds, schema};
use serde_json::{Value, json};
use utoipa::ToSchema;

use crate::client::listing::Tabular;
use crate::output;

/// In the order in which they are written: what is referred to comes first.
pub static CLASSES: [Class; kinds::COUNT] = each_kind!(R => Class::new::<R>());

pub struct Class {
    pub kind: Kind,
    pub schema: LazyLock<Value>,
    /// The same object without what only means unset.
    pub canonical: fn(Value) -> Result<Value, Invalid>,
    pub validate: fn(Value) -> Result<Vec<Problem>, Invalid>,
    pub print: fn(Vec<Value>),
}

impl Class {
    const fn new<R: Tabular + ToSchema>() -> Self {
        Self {
            kind: R::KIND,
            schema: LazyLock::new(schema::structural::<R>),
            canonical: |object| {
                let mut object = json!(R::from_value(object)?);
                object["apiVersion"] = R::KIND.api_version.into();
                object["kind"] = R::KIND.name.into();
                Ok(object)
            },
            validate: |object| R::from_value(object)?.validate(None),
            print: |objects| {
                let rows = objects.into_iter().flat_map(R::from_value).map(|object| object.row());
                output::table(R::COLUMNS, rows);
            },
        }
    }

    pub fn named(kind: &str) -> Option<&'static Self> {
        CLASSES.iter().find(|class| class.kind.name == kind)
    }

    pub fn of<R: Resource>() -> &'static Self {
        Self::named(R::KIND.name).expect("every kind has a class")
    }

    pub fn is<R: Resource>(&self) -> bool {
        self.kind == R::KIND
    }

    /// Secrets and config maps are Kubernetes' own, and others write them too.
    pub fn is_configuration(&self) -> bool {
        !self.kind.is_custom()
    }
}
