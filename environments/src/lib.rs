//! The built-in runtimes: which image name selects which, and how one is set up on a machine.

mod install;

use std::io;
use std::path::PathBuf;

pub use install::{Command, Installer};

type Files = &'static [(&'static str, &'static [u8])];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Language {
    Python,
    FastApi,
    Nodejs,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "unknown image '{0}': on one machine an image names a built-in runtime, one of python \
         (or python-env), fastapi (or python-fastapi-env) and nodejs (or node-env)"
    )]
    UnknownImage(String),
    #[error(
        "cannot run the interpreter '{program}': {cause}. Install {needed}, or set {variable} for \
         `fissile serve` to its path"
    )]
    Interpreter { program: String, cause: String, needed: &'static str, variable: &'static str },
    #[error("{step} failed:\n{output}")]
    Step { step: &'static str, output: String },
    #[error("cannot write the runtime to {path}: {source}")]
    Write { path: PathBuf, source: io::Error },
}

impl Language {
    /// Ignores the registry, the tag, the digest and a suffix such as `-22` or `-debian`.
    pub fn of_image(image: &str) -> Result<Self, Error> {
        let name = image.split('@').next().and_then(|name| name.rsplit('/').next());
        let name = name.and_then(|name| name.split(':').next()).unwrap_or(image);
        let (stem, suffix) = name.split_once("-env").unwrap_or((name, ""));
        match (stem, suffix.is_empty() || suffix.starts_with('-')) {
            ("python" | "python3", true) => Ok(Self::Python),
            ("fastapi" | "python-fastapi", true) => Ok(Self::FastApi),
            ("node" | "nodejs", true) => Ok(Self::Nodejs),
            _ => Err(Error::UnknownImage(image.to_owned())),
        }
    }

    /// Whether its instances can be forked from a warmed parent.
    pub fn forks(self) -> bool {
        self != Self::Nodejs
    }

    fn name(self) -> &'static str {
        match self {
            Self::Python | Self::FastApi => "python",
            Self::Nodejs => "nodejs",
        }
    }

    fn files(self) -> Files {
        match self {
            Self::Python | Self::FastApi => include!(concat!(env!("OUT_DIR"), "/python.rs")),
            Self::Nodejs => include!(concat!(env!("OUT_DIR"), "/nodejs.rs")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_image_name_selects_a_runtime() {
        for (image, expected) in [
            ("python", Some(Language::Python)),
            ("ghcr.io/fission/python-env", Some(Language::Python)),
            ("localhost:5000/fission/python-env-3.13:1.2", Some(Language::Python)),
            ("fission/node-env-22@sha256:00", Some(Language::Nodejs)),
            ("nodejs", Some(Language::Nodejs)),
            ("ghcr.io/fission/python-fastapi-env", Some(Language::FastApi)),
            ("python-envy", None),
            ("python/go-env", None),
            ("", None),
        ] {
            assert_eq!(Language::of_image(image).ok(), expected, "{image}");
        }
    }
}
