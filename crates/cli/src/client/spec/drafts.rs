//! `--spec` and `--dry`: a command reads and writes the spec folder in place of a server. Nothing is
//! written until the command has succeeded.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::fs;
use std::io::Write as _;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use fissile_client::Write;
use fissile_model::validate::Problem;
use fissile_model::{
    Archive, Environment, EnvironmentSpec, Function, ObjectMeta, ObjectName, Package, Resource,
    Secret,
};
use serde_json::{Value, json};

use super::folder::{Folder, IGNORE_FILE, Location, SpecDir};
use super::uploads::{SCHEME, Upload, stand_in};
use crate::client::code::Globs;
use crate::client::manifest::{self, Class, Document, Object, Report, relocate};
use crate::client::package::generated_name;
use crate::output::{self, say};

#[derive(clap::Args)]
#[command(next_help_heading = "Without a server")]
pub struct Drafting {
    /// Write it to the spec folder, for `spec apply`
    #[arg(long)]
    pub spec: bool,
    /// Only print its YAML
    #[arg(long)]
    pub dry: bool,
    #[command(flatten)]
    folder: SpecDir,
}

impl Drafting {
    /// Starts the spec folder if it is needed and missing.
    pub fn ensure_folder(&self) -> Result<()> {
        if self.dry || self.folder.specdir.exists() {
            Ok(())
        } else {
            super::init(&self.folder, None, None)
        }
    }
}

pub struct Drafts {
    flags: Drafting,
    folder: Folder,
    /// Whether new files name their namespace.
    is_placed: bool,
    /// What the command has created or changed.
    objects: RefCell<Vec<Object>>,
    uploads: RefCell<Vec<Value>>,
    has_missed: Cell<bool>,
}

impl Drafts {
    pub fn open(flags: Drafting, namespace: String, is_placed: bool) -> Result<Self> {
        let location = Location { folder: flags.folder.clone(), specignore: IGNORE_FILE.into() };
        let (mut report, mut folder) = (Report::default(), Folder::default());
        if flags.dry {
            output::warn_on_standard_error();
        }
        if !flags.dry || flags.folder.specdir.is_dir() {
            folder = Folder::read(&location, &mut report)?;
        }
        if report.has_errors() && !flags.dry {
            report.conclude()?;
        }
        for object in &mut folder.objects {
            object.settle(&namespace, false);
        }
        Ok(Self {
            flags,
            folder,
            is_placed,
            objects: RefCell::default(),
            uploads: RefCell::default(),
            has_missed: Cell::new(false),
        })
    }

    fn saved(&self, class: &Class, name: &ObjectName) -> Option<&Object> {
        self.folder
            .objects
            .iter()
            .find(|object| object.class.kind == class.kind && object.name() == *name)
    }

    pub fn all<R: Resource>(&self) -> Vec<R> {
        let drafted = self.objects.borrow();
        let typed = self.folder.objects.iter().chain(&*drafted).filter_map(Object::typed::<R>);
        let by_name: BTreeMap<_, _> =
            typed.map(|object| (object.metadata().object_name(), object)).collect();
        by_name.into_values().collect()
    }

    pub fn get<R: Resource>(&self, name: &ObjectName) -> Result<R> {
        let found =
            self.all::<R>().into_iter().find(|object| object.metadata().object_name() == *name);
        let folder = self.flags.folder.specdir.display();
        found.with_context(|| {
            format!("{} '{}' is not in the spec folder {folder}", R::KIND.noun, name.name)
        })
    }

    /// One that the folder lacks may be on the server.
    pub fn environment(&self, name: &ObjectName) -> Environment {
        self.get(name).unwrap_or_else(|missing| {
            if !self.has_missed.replace(true) && !self.flags.dry {
                output::warn(missing);
            }
            presumed_environment(name)
        })
    }

    /// Returns the warnings.
    pub fn check<R: Resource>(&self, write: Write, object: &R) -> Result<Vec<Problem>> {
        let (class, name, mut json) =
            (Class::of::<R>(), object.metadata().object_name(), json!(object));
        let saved = self.saved(class, &name).and_then(|saved| saved.origin.as_ref());
        if let Some(saved) = saved.filter(|_| write == Write::Create && !self.flags.dry) {
            bail!("{} '{}' already exists, at {}", R::KIND.noun, name.name, saved.location(""));
        }
        stand_in(R::KIND, &mut json);
        (class.validate)(json)
            .map_err(|invalid| anyhow!("the {} is invalid: {invalid}", R::KIND.noun))
    }

    pub fn put<R: Resource>(&self, write: Write, object: &R) -> Result<ObjectMeta> {
        self.check(write, object)?.iter().for_each(output::warn);
        let class = Class::of::<R>();
        self.objects.borrow_mut().push(Object::new(class, (class.canonical)(json!(object))?));
        Ok(object.metadata().clone())
    }

    /// Adds an upload of the paths or globs, which are relative to the current folder.
    pub fn archive(&self, globs: &Globs, is_code: bool) -> Result<Archive> {
        let paths = &globs.include;
        let (root, here) = (self.flags.folder.root().canonicalize()?, std::env::current_dir()?);
        let include: Vec<_> = paths.iter().map(|path| relative(&here.join(path), &root)).collect();
        let first = paths.first().map_or("", |path| path.split(['*', '?']).next().unwrap_or(path));
        let is_taken =
            |name: &String| self.folder.uploads.iter().any(|upload| upload.document.name() == name);
        let name = std::iter::repeat_with(|| generated_name(first))
            .find(|name| !is_taken(name))
            .unwrap_or_default();
        let mut upload = json!({ "kind": Upload::KIND, "name": name, "include": include });
        let rooted = |glob: &String| match glob.contains('/') {
            true => relative(&here.join(glob), &root),
            false => glob.into(),
        };
        if !globs.exclude.is_empty() {
            upload["exclude"] = json!(globs.exclude.iter().map(rooted).collect::<Vec<_>>());
        }
        if is_code {
            upload["code"] = true.into();
        }
        self.uploads.borrow_mut().push(upload);
        Ok(Archive::remote(&format!("{SCHEME}{name}"), None))
    }

    pub fn finish(self) -> Result<()> {
        let (objects, mut new) = (self.objects.take(), self.uploads.take());
        let mut edits: Vec<(&Document, Option<Value>)> = Vec::new();
        let mut files: Vec<(PathBuf, Vec<Value>)> = Vec::new();
        for object in &objects {
            let saved = self.saved(object.class, &object.name()).filter(|_| !self.flags.dry);
            match saved.and_then(|saved| Some((saved, saved.origin.as_ref()?))) {
                Some((saved, _)) if saved.json == object.json => {}
                Some((_, document)) => {
                    let had_namespace = document.has_namespace();
                    edits.push((document, Some(self.written(object, had_namespace))));
                }
                None => {
                    new.push(self.written(object, self.is_placed));
                    // A function's file holds its package too.
                    if !object.class.is::<Package>()
                        || !objects.iter().any(|it| it.class.is::<Function>())
                    {
                        let name =
                            format!("{}-{}.yaml", object.class.kind.file_stem, object.name().name);
                        files
                            .push((self.flags.folder.specdir.join(name), std::mem::take(&mut new)));
                    }
                }
            }
        }
        if self.flags.dry {
            output::write(yaml(files.iter().flat_map(|(_, documents)| documents))?.as_bytes());
            return Ok(());
        }
        edits.extend(self.abandoned(&objects).map(|upload| (&upload.document, None)));
        let mut texts = edited(edits, &new)?;
        for (path, documents) in files {
            // It may have an object of that name in another namespace, or a user's own.
            let before = if path.exists() {
                format!("{}\n", read(&path)?.trim_end())
            } else {
                String::new()
            };
            texts.insert(path, before + &yaml(&documents)?);
        }
        let is_secret = objects.iter().any(|object| object.class.is::<Secret>());
        for (path, text) in texts {
            let mut options = fs::File::options();
            let options = options.write(true).create(true).truncate(true).mode(if is_secret {
                0o600
            } else {
                0o666
            });
            let writing = options.open(&path).and_then(|mut file| file.write_all(text.as_bytes()));
            writing.with_context(|| format!("cannot write {}", path.display()))?;
            say(format_args!("Saved {}", path.display()));
        }
        Ok(())
    }

    fn written(&self, object: &Object, names_its_namespace: bool) -> Value {
        let mut json = object.json.clone();
        if !names_its_namespace {
            relocate(object.class.kind, &mut json, "", true);
            json["metadata"].as_object_mut().map(|metadata| metadata.remove("namespace"));
        }
        json
    }

    /// The uploads that a package had before the command, and none has after it.
    fn abandoned<'a>(&'a self, drafted: &[Object]) -> impl Iterator<Item = &'a Upload> {
        let is_replaced = |saved: &&Object| {
            drafted.iter().any(|it| it.class.kind == saved.class.kind && it.name() == saved.name())
        };
        let urls = |object: &Object| {
            ["source", "deployment"].map(|part| object.json["spec"][part]["url"].clone())
        };
        let (replaced, kept): (Vec<_>, Vec<_>) = self.folder.objects.iter().partition(is_replaced);
        let after: Vec<_> = kept.into_iter().chain(drafted).flat_map(urls).collect();
        let gone: Vec<_> =
            replaced.into_iter().flat_map(urls).filter(|url| !after.contains(url)).collect();
        (self.folder.uploads.iter()).filter(move |upload| {
            gone.contains(&json!(format!("{SCHEME}{}", upload.document.name())))
        })
    }
}

/// One that is not at hand is taken to be what its name says, and to have a builder.
pub(super) fn presumed_environment(name: &ObjectName) -> Environment {
    let mut spec = EnvironmentSpec { version: 3, ..EnvironmentSpec::default() };
    (spec.runtime.image, spec.builder.image) = (name.name.clone(), name.name.clone());
    Environment::new(ObjectMeta::named(name), spec)
}

fn yaml<'a>(documents: impl IntoIterator<Item = &'a Value>) -> Result<String> {
    documents.into_iter().map(|one| Ok(format!("---\n{}", serde_saphyr::to_string(one)?))).collect()
}

fn read(path: &Path) -> Result<String> {
    manifest::decode(&fs::read(path)?)
        .map_err(|(line, cause)| anyhow!("{}:{line}: {cause}", path.display()))
}

/// The files' new texts, in which the other documents stay as they were typed. `added` goes into the
/// first.
fn edited(
    mut edits: Vec<(&Document, Option<Value>)>,
    added: &[Value],
) -> Result<BTreeMap<PathBuf, String>> {
    let mut texts = BTreeMap::<PathBuf, String>::new();
    edits.sort_by_key(|(document, _)| std::cmp::Reverse(document.line()));
    for (document, replacement) in edits {
        let text = texts.remove(&*document.file).map_or_else(|| read(&document.file), Ok)?;
        let (lines, first) =
            (text.split_inclusive('\n').collect::<Vec<_>>(), document.line() as usize - 1);
        ensure!(
            first < lines.len(),
            "{}: save it with LF or CRLF line endings",
            document.location("")
        );
        let is_divider = |line: &&str| line.starts_with("---");
        let end =
            lines[first..].iter().position(is_divider).map_or(lines.len(), |length| first + length);
        let is_commented = |line: &&str| line.starts_with('#') || line.contains(" #");
        ensure!(
            !lines[first..end].iter().any(is_commented)
                && lines[first].starts_with(char::is_alphabetic),
            "{}: this has comments, or is JSON or part of a list, and rewriting it would lose that: \
             edit it by hand",
            document.location("")
        );
        let (mut start, mut new) = (first, String::new());
        match replacement {
            Some(object) => new = serde_saphyr::to_string(&object)?,
            None => start -= usize::from(lines[..first].last().is_some_and(is_divider)),
        }
        texts.insert(
            document.file.to_path_buf(),
            [lines[..start].concat(), new, lines[end..].concat()].concat(),
        );
    }
    if let Some(text) = texts.values_mut().next() {
        *text = format!("{}\n{}", text.trim_end(), yaml(added)?);
    }
    Ok(texts)
}

/// Both are absolute.
fn relative(path: &Path, to: &Path) -> PathBuf {
    let mut parts = Vec::new();
    for part in path.components() {
        match part {
            Component::ParentDir => drop(parts.pop()),
            part => parts.push(part),
        }
    }
    let shared = parts.iter().zip(to.components()).take_while(|(a, b)| *a == b).count();
    let way: PathBuf = to
        .components()
        .skip(shared)
        .map(|_| Component::ParentDir)
        .chain(parts.drain(shared..))
        .collect();
    if way.as_os_str().is_empty() { ".".into() } else { way }
}
