//! Reads a spec folder, and knows which objects are its own.

use std::collections::HashSet;
use std::path::{Component, PathBuf};

use anyhow::{Result, ensure};
use fissile_model::validate::Problem;
use fissile_model::{HttpTrigger, ObjectName, annotation};
use ignore::gitignore::Gitignore;
use serde_json::{Value, json};

use super::uploads::Upload;
use crate::client::code::ignore_file;
use crate::client::manifest::{self, CLASSES, Class, Document, Object, Report, nearest};

pub const CONFIG: &str = "DeploymentConfig";
pub const IGNORE_FILE: &str = ".specignore";

#[derive(Clone, clap::Args)]
pub struct SpecDir {
    /// The spec folder
    #[arg(long, value_name = "DIR", default_value = "specs")]
    pub specdir: PathBuf,
}

#[derive(clap::Args)]
pub struct Location {
    #[command(flatten)]
    pub folder: SpecDir,
    /// A file in it that lists what to pass over, as .gitignore does
    #[arg(long, value_name = "FILE", default_value = IGNORE_FILE)]
    pub specignore: PathBuf,
}

impl SpecDir {
    /// The project's folder, which holds this one.
    pub fn root(&self) -> PathBuf {
        match (self.specdir.components().next_back(), self.specdir.parent()) {
            (Some(Component::Normal(_)), Some(parent)) if parent != "" => parent.into(),
            (Some(Component::Normal(_)), _) => ".".into(),
            _ => self.specdir.join(".."),
        }
    }
}

impl Location {
    fn ignored(&self) -> Result<Gitignore> {
        let path = self.folder.specdir.join(&self.specignore);
        if self.specignore == *IGNORE_FILE && !path.exists() {
            return Ok(Gitignore::empty());
        }
        ignore_file(&path, ".".as_ref())
    }
}

#[derive(Default)]
pub struct Folder {
    pub name: String,
    /// Empty if the folder has no `DeploymentConfig`.
    pub uid: String,
    pub uploads: Vec<Upload>,
    pub objects: Vec<Object>,
}

impl Folder {
    pub fn read(location: &Location, report: &mut Report) -> Result<Self> {
        let path = &location.folder.specdir;
        ensure!(
            path.is_dir(),
            "there is no spec folder {}: make it with `fissile spec init`, or give --specdir",
            path.display()
        );
        let (ignored, mut folder) = (location.ignored()?, Self::default());
        let is_wanted = |file: &std::path::Path, is_folder| {
            !ignored.matched(file.strip_prefix(path).unwrap_or(file), is_folder).is_ignore()
        };
        for file in manifest::files_in(path, &is_wanted)? {
            match manifest::read(&file, manifest::MOST_MEBIBYTES) {
                Ok(documents) => documents.into_iter().for_each(|one| folder.add(one, report)),
                Err(error) => report.error(format_args!("{error:#}")),
            }
        }
        if folder.uid.is_empty() && !report.has_errors() {
            report.warn(format_args!(
                "{} has no {CONFIG}, so nothing can be pruned: `fissile spec init` adds one",
                path.display()
            ));
        }
        Ok(folder)
    }

    fn add(&mut self, document: Document, report: &mut Report) {
        let tell = |field, message: &str| document.tell(&Problem::new(field, message));
        let kind = document.text("kind");
        let known = CLASSES.iter().map(|class| class.kind.name).chain([CONFIG, Upload::KIND]);
        match (kind, Class::named(kind)) {
            (_, Some(class)) => self.objects.extend(Object::read(class, document, report)),
            (Upload::KIND, _) => self.uploads.extend(Upload::read(document, report)),
            (CONFIG, _) => {
                let text = json!({ "type": "string" });
                document.conform(&json!({ "properties": { "name": text, "uid": text } }), report);
                match document.text("uid") {
                    "" => report.error(tell("uid", "is required")),
                    uid if !["", uid].contains(&self.uid.as_str()) => {
                        report.error(tell("uid", "differs from that of another one in the folder"));
                    }
                    uid => (self.uid, self.name) = (uid.into(), document.text("name").into()),
                }
            }
            ("", _)
                if document.has("metadata") || document.has("spec") || document.has("include") =>
            {
                report.error(tell("kind", "is required"));
            }
            ("", _) => report.warn(tell("", "this has no kind, and is passed over")),
            // With --delete, passing it over would delete the object.
            _ if let Some(near) = nearest(kind, known) => {
                report.error(tell("kind", &format!("is unknown; did you mean '{near}'?")));
            }
            _ => report.warn(tell("kind", "is not one that Fissile applies, and is passed over")),
        }
    }

    /// Gives the objects their namespaces, and marks them as this folder's.
    pub fn claim(&mut self, namespace: &str, force: bool) {
        for object in &mut self.objects {
            if object.settle(namespace, force) {
                object.annotate(annotation::SPEC_SCOPE, "namespace");
            }
            if let Some(HttpTrigger { spec, .. }) = object.typed() {
                object.annotate(annotation::APPLIED_FUNCTIONS, &spec.functionref.summary());
            }
            object.annotate(annotation::SPEC_NAME, &self.name);
            object.annotate(annotation::SPEC_UID, &self.uid);
        }
    }

    pub fn owner(stored: &Value) -> Option<&str> {
        stored["metadata"]["annotations"][annotation::SPEC_UID].as_str()
    }

    pub fn owns(&self, stored: &Value) -> bool {
        Self::owner(stored) == Some(&self.uid)
    }

    /// The kind and name of each object.
    pub fn names(&self) -> HashSet<(&'static str, ObjectName)> {
        self.objects.iter().map(|object| (object.class.kind.name, object.name())).collect()
    }
}
