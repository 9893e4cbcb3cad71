//! What a project's folder says of itself: its name, its language, and whether it is a server.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use fissile_environments::Language;
use fissile_fetcher::procfile;

use crate::client::{code, manifest};

/// The files that mark a language. Many projects have a `package.json` only for their pages' scripts, so it is last.
const MARKS: [(Language, &[&str]); 6] = [
    (Language::Go, &["go.mod"]),
    (Language::Rust, &["Cargo.toml"]),
    (Language::Dotnet, &[".csproj"]),
    (Language::Php, &["composer.json", "index.php"]),
    (Language::Python, &["requirements.txt", "pyproject.toml", "manage.py"]),
    (Language::Nodejs, &["package.json"]),
];
const MOST_LISTED: usize = 12;

pub struct Project {
    pub folder: PathBuf,
    /// The names at its top.
    entries: Vec<String>,
}

impl Project {
    pub fn open(folder: &Path) -> Result<Self> {
        ensure!(
            !folder.is_file(),
            "{0} is a file: give its folder, or use `fissile fn create --code {0}`",
            folder.display()
        );
        let entries =
            names_in(folder).with_context(|| format!("cannot read {}", folder.display()))?;
        let is_home = std::env::home_dir()
            .is_some_and(|home| folder.canonicalize().is_ok_and(|it| home.starts_with(it)));
        ensure!(
            !is_home,
            "this would upload your whole home folder: run it in a project's folder, or name one"
        );
        Ok(Self { folder: folder.components().collect(), entries })
    }

    /// The folder's name, as a function's may be.
    pub fn name(&self) -> Result<String> {
        let real = self.folder.canonicalize()?;
        let own = real.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        let words = own
            .split(|letter: char| !letter.is_ascii_alphanumeric())
            .filter(|word| !word.is_empty());
        let name = words.collect::<Vec<_>>().join("-");
        let is_faithful = !own.chars().any(|letter| letter.is_alphanumeric() && !letter.is_ascii());
        ensure!(
            is_faithful && fissile_model::validate::is_label(&name),
            "no function's name can be made of '{own}': give one with --name"
        );
        Ok(name)
    }

    pub fn has(&self, name: &str) -> bool {
        self.entries.iter().any(|entry| entry == name)
    }

    /// The command with which its Procfile starts a web server. Heroku's for PHP is the runtime's own job.
    pub fn web_command(&self) -> Option<String> {
        procfile::web_command(&fs::read(self.folder.join(procfile::NAME)).ok()?)
            .filter(|command| !command.contains("heroku-php-"))
    }

    fn text(&self, name: &str) -> String {
        fs::read(self.folder.join(name))
            .ok()
            .and_then(|saved| manifest::decode(&saved).ok())
            .unwrap_or_default()
    }

    pub fn language(&self) -> Result<Language> {
        let mark = |(language, marks): (Language, &[&str])| {
            let is_mark = |name: &&String| {
                marks
                    .iter()
                    .any(|mark| *name == mark || (mark.starts_with('.') && name.ends_with(mark)))
            };
            self.entries.iter().find(is_mark).map(|name| (language, name.as_str()))
        };
        let mut marked: Vec<_> = MARKS.into_iter().filter_map(mark).collect();
        let starts = || {
            serde_json::from_str::<serde_json::Value>(&self.text("package.json"))
                .is_ok_and(|it| it["scripts"]["start"].is_string())
        };
        if marked.len() > 1 && !starts() {
            marked.retain(|(language, _)| *language != Language::Nodejs);
        }
        let found = match marked[..] {
            [] if self.folder.join("public/index.php").is_file() => Language::Php,
            [] => self.by_extensions()?,
            [(only, _)] => only,
            [(one, first), (other, second), ..] => bail!(
                "it has both {first} and {second}: choose with --env {} or --env {}",
                one.name(),
                other.name()
            ),
        };
        Ok(if found == Language::Python && self.names_fastapi() {
            Language::FastApi
        } else {
            found
        })
    }

    /// Of the files at its top, or else one folder down.
    fn by_extensions(&self) -> Result<Language> {
        let visible = self.entries.iter().filter(|name| !name.starts_with('.'));
        let below: Vec<_> = visible
            .clone()
            .flat_map(|name| names_in(&self.folder.join(name)).unwrap_or_default())
            .collect();
        let top: Vec<_> = visible.map(String::as_str).collect();
        let of_server = || self.web_command().map(|_| Language::Binary);
        let found = code::built_in(&top)
            .or_else(of_server)
            .or_else(|| code::built_in(&Vec::from_iter(below.iter().map(String::as_str))));
        found.with_context(|| {
            let held = if top.is_empty() { "nothing".into() } else { top[..top.len().min(MOST_LISTED)].join(", ") };
            format!(
                "no app was found in {}, which holds {held}. A project needs one of requirements.txt, pyproject.toml, package.json, go.mod, \
                 composer.json, Cargo.toml or a .csproj; a source file in one of those languages; or a Procfile with a `web:` line",
                self.folder.display()
            )
        })
    }

    /// That environment has the framework loaded before an instance is needed.
    fn names_fastapi(&self) -> bool {
        let lists: Vec<_> =
            ["requirements.txt", "pyproject.toml"].into_iter().filter(|it| self.has(it)).collect();
        let sources = self
            .entries
            .iter()
            .map(String::as_str)
            .filter(|name| lists.is_empty() && name.ends_with(".py"));
        let text = lists
            .iter()
            .copied()
            .chain(sources)
            .map(|name| self.text(name))
            .collect::<String>()
            .to_lowercase();
        (text.contains("fastapi") || text.contains("starlette")) && !text.contains("flask")
    }
}

fn names_in(folder: &Path) -> std::io::Result<Vec<String>> {
    let entries =
        fs::read_dir(folder)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()));
    let mut names = entries.collect::<std::io::Result<Vec<_>>>()?;
    names.sort();
    Ok(names)
}
