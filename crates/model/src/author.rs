//! Which token has written a function or its code. The note names what was written, so it lapses
//! when somebody changes that by other means.

use serde_json::json;

use crate::{
    CanaryConfig, Function, FunctionVersion, ObjectMeta, Package, Snapshot, annotation, sha256_hex,
};

/// The name of the install's own token.
pub const ADMIN: &str = "admin";

pub trait Authored {
    /// What its author is the author of.
    fn work(&self) -> String;

    /// The value of the annotation.
    fn note_by(&self, author: &str) -> String {
        format!("{author} {}", &sha256_hex(self.work().as_bytes())[..8])
    }

    fn author_in<'a>(&self, metadata: &'a ObjectMeta) -> Option<&'a str> {
        let note = metadata.annotation(annotation::AUTHOR)?;
        note.split(' ').next().filter(|author| self.note_by(author) == note)
    }
}

impl Authored for Function {
    fn work(&self) -> String {
        json!([Snapshot::of(self, None).settings(), self.spec.package.packageref.name]).to_string()
    }
}

impl Authored for Package {
    fn work(&self) -> String {
        if self.spec.source.is_empty() {
            self.spec.deployment.identity()
        } else {
            self.build_inputs()
        }
    }
}

impl Authored for FunctionVersion {
    fn work(&self) -> String {
        self.spec.published_at.clone()
    }
}

impl Authored for CanaryConfig {
    fn work(&self) -> String {
        self.spec.newfunction.clone()
    }
}
