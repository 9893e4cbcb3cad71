//! What the names of files say: which environment they are for, and whether they must be built.

use std::path::Path;

use anyhow::{Result, bail};
use fissile_environments::Language;
use fissile_model::{BuilderShape, Environment};

/// The files that list dependencies, and the folder in which those would be if they were given.
pub(super) const MANIFESTS: [(&str, &str); 4] = [
    ("pyproject.toml", ".libraries"),
    ("requirements.txt", ".libraries"),
    ("package.json", "node_modules"),
    ("composer.json", "vendor"),
];

fn extension(name: &str) -> String {
    Path::new(name).extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

fn language(environment: &Environment) -> Option<Language> {
    Language::of_image(&environment.spec.runtime.image).ok()
}

fn is_of(language: Language, name: &str) -> bool {
    language.extensions().contains(&&*extension(name))
}

/// The names, a level of folders at a time. Libraries further down may hold any language.
fn levels<'a>(names: &'a [&'a str]) -> impl Iterator<Item = &'a [&'a str]> {
    names.chunk_by(|a, b| a.matches('/').count() == b.matches('/').count())
}

/// An environment that declares an extension goes before a built-in one that only implies it.
pub fn choose(environments: &[Environment], names: &[&str]) -> Result<String> {
    let declares = |one: &Environment, name: &str| one.file_extensions().contains(&extension(name));
    let implies = |one: &Environment, name: &str| {
        // A script beside another language's files is more likely that language's build script.
        let fits = |found| {
            is_of(found, name) && (found != Language::Binary || built_in(names) == Some(found))
        };
        one.file_extensions().is_empty() && language(one).is_some_and(fits)
    };
    for level in levels(names) {
        for fits in [&declares as &dyn Fn(&Environment, &str) -> bool, &implies] {
            let fitting =
                environments.iter().filter(|one| level.iter().any(|name| fits(one, name)));
            match &fitting.map(|one| one.metadata.name.as_str()).collect::<Vec<_>>()[..] {
                [] => {}
                [only] => return Ok((*only).into()),
                several => bail!("--env is required: the files fit {}", several.join(", ")),
            }
        }
    }
    bail!("--env is required: no environment has the extension of these files")
}

/// The built-in language that the files are in.
pub fn built_in(names: &[&str]) -> Option<Language> {
    let of = |name: &&str| Language::ALL.into_iter().find(|language| is_of(*language, name));
    names.iter().filter_map(of).min_by_key(|language| *language == Language::Binary)
}

pub fn needs_a_build(environment: &Environment, names: &[String]) -> bool {
    let (language, declared) = (language(environment), environment.file_extensions());
    let is_source = |name: &String| match language.filter(|language| is_of(*language, name)) {
        Some(language) => {
            language.is_compiled() || (extension(name).ends_with("ts") && !name.contains(".d."))
        }
        None => declared.contains(&extension(name)),
    };
    BuilderShape::of(environment).is_ok()
        && (names.iter().any(is_source) || dependency_file(names).is_some())
}

/// The first file near the top that lists dependencies.
fn dependency_file(names: &[String]) -> Option<(&str, &'static str)> {
    names.iter().filter(|name| name.matches('/').count() <= 1).find_map(|name| {
        let listed = MANIFESTS.iter().find(|(list, _)| Path::new(name).ends_with(list));
        listed.map(|(_, libraries)| (name.as_str(), *libraries))
    })
}

/// Such a file, if its libraries are not among the others.
pub fn uninstalled(names: &[String]) -> Option<&str> {
    let (file, libraries) = dependency_file(names)?;
    let is_library = |part: &str| part == libraries || part.ends_with(".dist-info");
    (!names.iter().any(|name| name.split('/').any(is_library))).then_some(file)
}
