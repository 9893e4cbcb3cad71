//! Which of a folder's files go into an archive.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Context, Result, anyhow};
use ignore::Match;
use ignore::gitignore::{Gitignore, GitignoreBuilder};

use super::fit::MANIFESTS;
use crate::client::manifest;

/// In each folder, the first that is there counts.
const IGNORE_FILES: [&str; 2] = [".fissileignore", ".gitignore"];
const NEVER_CODE: [&str; 2] = [".git", "__pycache__"];

#[derive(Clone, Copy, PartialEq)]
pub enum Take {
    /// All that is not excluded.
    Everything,
    /// A project's own files, without the libraries that a build installs.
    Source,
    SourceAndLibraries,
}

pub struct Selection {
    take: Take,
    /// What the globs are relative to.
    root: PathBuf,
    exclude: Vec<glob::Pattern>,
    /// Outside a repository, no ignore file above these counts.
    tops: RefCell<Vec<PathBuf>>,
    /// The rules for what each folder holds, nearest first.
    rules: RefCell<HashMap<PathBuf, Vec<Rc<Gitignore>>>>,
    left_out: RefCell<Vec<PathBuf>>,
    lacks_libraries: Cell<bool>,
    failure: RefCell<Option<anyhow::Error>>,
}

/// What a selection did not take.
#[derive(Default)]
pub struct LeftOut {
    pub paths: Vec<PathBuf>,
    pub has_libraries: bool,
}

impl Selection {
    /// One of `exclude` without a slash is of a name, in any folder.
    pub fn new(take: Take, root: &Path, exclude: &[String]) -> Result<Self> {
        let pattern = |text: &String| {
            let whole = text.trim_start_matches("./").trim_end_matches('/');
            glob::Pattern::new(whole).with_context(|| format!("'{text}' is not a glob"))
        };
        Ok(Self {
            exclude: exclude.iter().map(pattern).collect::<Result<_>>()?,
            tops: Vec::from_iter(Path::new(".").join(root).canonicalize()).into(),
            root: root.into(),
            rules: RefCell::default(),
            left_out: RefCell::default(),
            lacks_libraries: false.into(),
            failure: RefCell::default(),
            take,
        })
    }

    /// For a path that was spelled out. Ignore files do not hide it. A shell may have put it among
    /// others, though, so that is no reason to take a virtual environment.
    pub fn takes_named(&self, path: &Path, is_alone: bool) -> bool {
        self.tops.borrow_mut().extend(path.canonicalize().ok().filter(|path| path.is_dir()));
        let is_taken = !self.is_excluded(path)
            && (is_alone
                || !path.is_dir()
                || self.verdict(path) == Some(true)
                || !self.is_generated(path));
        self.note(path, is_taken)
    }

    pub fn takes(&self, path: &Path) -> bool {
        let is_taken = || self.verdict(path).unwrap_or_else(|| !self.is_generated(path));
        self.note(path, !self.is_excluded(path) && is_taken())
    }

    /// Fails if an ignore file could not be read, since it may have listed a secret.
    pub fn finish(self) -> Result<LeftOut> {
        let (paths, has_libraries) = (self.left_out.take(), self.lacks_libraries.get());
        self.failure.take().map_or(Ok(LeftOut { paths, has_libraries }), Err)
    }

    fn note(&self, path: &Path, is_taken: bool) -> bool {
        if !is_taken {
            self.lacks_libraries.set(self.lacks_libraries.get() || holds_libraries(path));
            self.left_out.borrow_mut().push(self.inner(path).components().collect());
        }
        is_taken
    }

    fn inner<'a>(&self, path: &'a Path) -> &'a Path {
        // A glob drops a leading `./`.
        let below = |root: &Path| path.strip_prefix(root).ok();
        let inner = below(&self.root).or_else(|| below(self.root.strip_prefix(".").ok()?));
        let inner = inner.unwrap_or(path);
        inner.strip_prefix(".").unwrap_or(inner)
    }

    fn is_excluded(&self, path: &Path) -> bool {
        let options =
            glob::MatchOptions { require_literal_separator: true, ..glob::MatchOptions::new() };
        let inner: PathBuf = self.inner(path).components().collect();
        let parts = inner.ancestors().filter_map(|part| Some([part, part.file_name()?.as_ref()]));
        parts
            .flatten()
            .any(|part| self.exclude.iter().any(|it| it.matches_path_with(part, options)))
    }

    fn is_generated(&self, path: &Path) -> bool {
        self.take != Take::Everything
            && (NEVER_CODE.iter().any(|name| path.ends_with(name))
                || path.join("pyvenv.cfg").is_file()
                || (self.take == Take::Source && holds_libraries(path)))
    }

    /// Whether the ignore files take it, if they name it.
    fn verdict(&self, path: &Path) -> Option<bool> {
        if self.take == Take::Everything {
            return None;
        }
        // Nothing else would bring them, though nearly every project ignores them.
        if self.take == Take::SourceAndLibraries && path.ancestors().any(holds_libraries) {
            return Some(true);
        }
        let folder = Path::new(".").join(path.parent()?).canonicalize().ok()?;
        let (path, is_folder) = (folder.join(path.file_name()?), path.is_dir());
        self.rules_of(&folder).iter().find_map(|rules| match rules.matched(&path, is_folder) {
            Match::None => None,
            Match::Ignore(_) => Some(false),
            // Only a rule that names it takes back what is left out anyway, and not `!*/`.
            Match::Whitelist(rule) => {
                Some(!rule.original().contains('*') || !self.is_generated(&path))
            }
        })
    }

    fn rules_of(&self, folder: &Path) -> Vec<Rc<Gitignore>> {
        if let Some(known) = self.rules.borrow().get(folder) {
            return known.clone();
        }
        let file = IGNORE_FILES.iter().map(|name| folder.join(name)).find(|file| file.is_file());
        let own = file.and_then(|file| {
            ignore_file(&file, folder).map_err(|error| self.failure.replace(Some(error))).ok()
        });
        let is_repository = |folder: &Path| folder.join(".git").exists();
        let outer = folder.parent().filter(|outer| {
            let is_below_a_top = self.tops.borrow().iter().any(|top| outer.starts_with(top));
            !is_repository(folder) && (is_below_a_top || outer.ancestors().any(is_repository))
        });
        let mut rules = Vec::from_iter(own.map(Rc::new));
        rules.extend(outer.into_iter().flat_map(|outer| self.rules_of(outer)));
        self.rules.borrow_mut().insert(folder.into(), rules.clone());
        rules
    }
}

/// Whether it is where the dependencies go that a file beside it lists.
fn holds_libraries(path: &Path) -> bool {
    MANIFESTS
        .iter()
        .any(|(list, libraries)| path.ends_with(libraries) && path.with_file_name(list).is_file())
}

/// A file in the syntax of `.gitignore`, with rules for what is below `folder`.
pub fn ignore_file(path: &Path, folder: &Path) -> Result<Gitignore> {
    let saved = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let at = |line, cause| anyhow!("{}:{line}: {cause}", path.display());
    let text = manifest::decode(&saved).map_err(|(line, cause)| at(line, cause))?;
    let mut rules = GitignoreBuilder::new(folder);
    for (line, rule) in (1..).zip(text.replace("\r\n", "\n").split(['\n', '\r'])) {
        rules.add_line(None, rule).map_err(|error| at(line, error.to_string()))?;
    }
    Ok(rules.build()?)
}

impl LeftOut {
    pub fn announce(&self) {
        const MOST_NAMED: usize = 12;
        // There is one in every folder, and nobody misses it.
        let paths = self.paths.iter().filter(|path| !path.ends_with("__pycache__"));
        let mut names: Vec<_> = paths.map(|path| path.display().to_string()).collect();
        names.sort_by_key(|name| name.matches('/').count());
        if names.len() > MOST_NAMED {
            let more = names.split_off(MOST_NAMED).len();
            names.push(format!("and {more} more"));
        }
        if !names.is_empty() {
            crate::output::note(format_args!("Left out: {}", names.join(", ")));
        }
    }
}
