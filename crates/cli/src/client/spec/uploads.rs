//! `ArchiveUploadSpec`: which of the project's files go into a package.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use anyhow::{Context, Result};
use fissile_keys::signing::Signer;
use fissile_model::validate::Problem;
use fissile_model::{Archive, Environment, Kind, Package, annotation};
use serde::Deserialize;
use serde_json::{Value, json};

use super::drafts::presumed_environment;
use super::folder::Folder;
use crate::client::code::{Globs, Input, Take, needs_a_build, uninstalled};
use crate::client::manifest::{Document, Object, Report, for_each_archive, nearest, placeholder};
use crate::client::reconcile::StagedArchives;

/// What a package's URL starts with when it names one.
pub const SCHEME: &str = "archive://";

pub struct Upload {
    pub document: Document,
    files: Files,
}

#[derive(Deserialize)]
struct Files {
    rootdir: Option<String>,
    include: Option<Vec<String>>,
    exclude: Option<Vec<String>>,
    /// As `--code`: it is a project's folder, and is built whenever its files call for that.
    code: Option<bool>,
}

#[derive(Clone)]
struct Packed {
    archive: Archive,
    /// If it is one file, and no zip.
    file_name: Option<String>,
    is_source: bool,
}

impl Upload {
    pub const KIND: &str = "ArchiveUploadSpec";

    pub fn read(document: Document, report: &mut Report) -> Option<Self> {
        let (text, list) = (json!({ "type": "string" }), json!({ "items": { "type": "string" } }));
        let fields = json!({ "name": text, "rootdir": text, "include": list, "exclude": list, "code": { "type": "boolean" } });
        let value = document.conform(&json!({ "properties": fields }), report);
        let problem = match serde_path_to_error::deserialize::<_, Files>(value) {
            Err(error) => Problem::new(error.path().to_string(), error.inner().to_string()),
            Ok(_) if document.name().is_empty() => Problem::new("name", "is required"),
            Ok(files) if files.include.iter().all(Vec::is_empty) => {
                Problem::new("include", "must list at least one file, folder or glob")
            }
            Ok(files) => return Some(Self { document, files }),
        };
        report.error(document.tell(&problem));
        None
    }

    fn pack(
        &self,
        root: &Path,
        (is_source, environment): (bool, &Environment),
        parcels: &StagedArchives,
        report: &mut Report,
    ) -> Result<Packed> {
        let Files { rootdir, include, exclude, code } = &self.files;
        let is_code = *code == Some(true) && !is_source;
        // They may have been written on Windows.
        let portable = |paths: &Option<Vec<String>>| {
            paths.iter().flatten().map(|path| path.replace('\\', "/")).collect::<Vec<_>>()
        };
        let (include, exclude) = (portable(include), portable(exclude));
        let rootdir = rootdir.as_deref().unwrap_or_default().replace('\\', "/");
        let take = if is_source || is_code { Take::Source } else { Take::Everything };
        let gather = |base: &Path| {
            let (include, exclude) = (include.clone(), exclude.clone());
            Input::gather(Globs { root: base.join(&rootdir), include, exclude }, take, None, true)
        };
        // Fission looks for a given `rootdir`, and for a lone zip, from the current folder.
        let from_here =
            || gather(".".as_ref()).ok().filter(|input| input.is_given_zip || !rootdir.is_empty());
        let input = gather(root).or_else(|error| from_here().ok_or(error))?;
        let is_source = is_source
            || (is_code && !input.is_given_zip && needs_a_build(environment, &input.names));
        let input = match (is_source, is_code) {
            (true, _) => input.zipped()?,
            (_, true) => input.with_libraries()?,
            _ => input,
        };
        input.left_out.announce();
        if let Some(file) = uninstalled(&input.names).filter(|_| !is_source && !input.is_given_zip)
        {
            let message = format!(
                "has {file}, but is deployed as it is: to install what that lists, add `code: true`"
            );
            report.warn(self.document.tell(&Problem::new("include", message)));
        }
        let file_name = input.file_name();
        let archive = input.set_aside(parcels).context("cannot keep a copy")?;
        Ok(Packed { archive, file_name, is_source })
    }
}

/// For judging a package whose archives have not been made.
pub fn stand_in(kind: Kind, object: &mut Value) {
    for_each_archive(kind, object, |_, archive| {
        archive.url.starts_with(SCHEME).then(|| placeholder(None))
    });
}

impl Folder {
    /// Puts the archives into the packages that name them. Returns the uploads that none names.
    pub fn pack(
        &mut self,
        root: &Path,
        parcels: &StagedArchives,
        report: &mut Report,
    ) -> Vec<String> {
        let (mut uploads, mut packed) = (HashMap::new(), HashMap::new());
        for upload in &self.uploads {
            if let Some(other) = uploads.insert(upload.document.name(), upload) {
                let message =
                    format!("is a duplicate of the one at {}", other.document.location(""));
                report.error(upload.document.tell(&Problem::new("name", message)));
            }
        }
        // An upload may be missing only because its file has an error.
        let is_complete = !report.has_errors();
        let environments = self.objects.iter().filter_map(Object::typed::<Environment>);
        let environments: HashMap<_, _> =
            environments.map(|it| (it.metadata.object_name(), it)).collect();
        for object in &mut self.objects {
            let Some(Package { metadata, spec, .. }) = object.typed() else { continue };
            let of = metadata.sibling(&spec.environment.name);
            let environment =
                environments.get(&of).cloned().unwrap_or_else(|| presumed_environment(&of));
            let (mut unknown, mut file_name, mut is_built) = (Vec::new(), None, false);
            for_each_archive(object.class.kind, &mut object.json, |part, archive| {
                let name = archive.url.strip_prefix(SCHEME)?;
                let Some((name, upload)) = uploads.get_key_value(name) else {
                    unknown.push((part, name.to_owned()));
                    return None;
                };
                let is_source = part == "source";
                let made = packed.entry((*name, is_source, of.clone())).or_insert_with(|| {
                    let tell = |error| Problem::new("include", format!("{error:#}"));
                    let made = upload.pack(root, (is_source, &environment), parcels, report);
                    made.map_err(|error| report.error(upload.document.tell(&tell(error)))).ok()
                });
                made.clone().map(|made| {
                    (file_name, is_built) = (made.file_name, made.is_source && !is_source);
                    made.archive
                })
            });
            if is_built && let Some(parts) = object.json["spec"].as_object_mut() {
                let archive = parts.remove("deployment");
                parts.extend(archive.map(|archive| ("source".into(), archive)));
            }
            stand_in(object.class.kind, &mut object.json);
            file_name.inspect(|name| object.annotate(annotation::FILE_NAME, name));
            for (part, name) in unknown.into_iter().filter(|_| is_complete) {
                let near = nearest(&name, uploads.keys().copied());
                let hint = near.map(|near| format!("; did you mean '{near}'?")).unwrap_or_default();
                let message =
                    format!("unknown archive: no {} is named '{name}'{hint}", Upload::KIND);
                report.refuse(object, &format!("spec.{part}.url"), message);
            }
        }
        let used: HashSet<_> = packed.into_keys().map(|(name, ..)| name).collect();
        let unused = self.uploads.iter().filter(|upload| !used.contains(upload.document.name()));
        let problem = Problem::new("name", format!("is unused: no package has it after {SCHEME}"));
        unused.map(|upload| upload.document.tell(&problem)).collect()
    }
}

/// Does nothing to other kinds.
pub fn sign(object: &mut Object, signer: &Signer) -> Result<()> {
    let Some(mut package) = object.typed::<Package>() else { return Ok(()) };
    if !package.spec.source.is_empty() {
        signer.sign_source(&mut package)?;
    }
    if !package.spec.deployment.is_empty() {
        signer.sign_deployment(&mut package)?;
    }
    object.json = json!(package);
    Ok(())
}
