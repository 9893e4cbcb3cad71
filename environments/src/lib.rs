//! The built-in runtimes and builders: which image name selects which, and how one is set up on a
//! machine.

mod install;
pub mod native;
mod step;
mod toolchain;

use std::io;
use std::path::PathBuf;

pub use install::{Command, Installer};

type Files = &'static [(&'static str, &'static [u8])];
type Progress<'a> = &'a (dyn Fn(&str) + Sync);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Language {
    Python,
    FastApi,
    Nodejs,
    Go,
    Dotnet,
    Php,
    Rust,
    Binary,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "unknown image '{0}': on one machine an image is one of python, fastapi, nodejs, go, \
         dotnet, php, rust and binary, Fission's name for one (such as node-env or go-builder), or \
         the absolute path of your own"
    )]
    UnknownImage(String),
    #[error(
        "cannot run '{program}': {cause}. Install {needed}, or set {variable} for \
         `fissile serve` to its path"
    )]
    Toolchain { program: String, cause: String, needed: &'static str, variable: &'static str },
    #[error("{step} failed:\n{output}")]
    Step { step: &'static str, output: String },
    #[error("cannot write the runtime to {path}: {source}")]
    Write { path: PathBuf, source: io::Error },
}

impl Language {
    pub const ALL: [Self; 8] = [
        Self::Python,
        Self::FastApi,
        Self::Nodejs,
        Self::Go,
        Self::Dotnet,
        Self::Php,
        Self::Rust,
        Self::Binary,
    ];

    /// For a runtime's image or a builder's. Ignores the registry, the tag, the digest and a suffix
    /// such as `-22` or `-debian`.
    pub fn of_image(image: &str) -> Result<Self, Error> {
        let name = image.split('@').next().and_then(|name| name.rsplit('/').next());
        let name = name.and_then(|name| name.split(':').next()).unwrap_or(image);
        let split = name.split_once("-env").or_else(|| name.split_once("-builder"));
        let (stem, suffix) = split.unwrap_or((name, ""));
        let is_name = !image.starts_with('/') && (suffix.is_empty() || suffix.starts_with('-'));
        match if is_name { stem } else { "" } {
            "python" | "python3" => Ok(Self::Python),
            "fastapi" | "python-fastapi" => Ok(Self::FastApi),
            "node" | "nodejs" => Ok(Self::Nodejs),
            "go" | "golang" => Ok(Self::Go),
            "csharp" | "dotnet" | "dotnet8" | "dotnet20" => Ok(Self::Dotnet),
            "php" | "php7" => Ok(Self::Php),
            "rust" => Ok(Self::Rust),
            "binary" => Ok(Self::Binary),
            _ => Err(Error::UnknownImage(image.to_owned())),
        }
    }

    /// Those of its source files.
    pub fn extensions(self) -> &'static [&'static str] {
        match self {
            Self::Python | Self::FastApi => &["py"],
            Self::Nodejs => &["js", "mjs", "cjs", "ts", "mts", "cts"],
            Self::Go => &["go"],
            Self::Dotnet => &["cs"],
            Self::Php => &["php"],
            Self::Rust => &["rs"],
            Self::Binary => &["sh"],
        }
    }

    /// Whether a source file must be built before it can be loaded.
    pub fn is_compiled(self) -> bool {
        matches!(self, Self::Go | Self::Dotnet | Self::Rust)
    }

    /// Whether its instances can be forked from a warmed parent.
    pub fn forks(self) -> bool {
        matches!(self, Self::Python | Self::FastApi)
    }

    /// Set if its functions are programs of their own.
    pub fn native(self) -> Option<native::Kind> {
        match self {
            Self::Go => Some(native::Kind::Go),
            Self::Rust => Some(native::Kind::Rust),
            Self::Binary => Some(native::Kind::Binary),
            _ => None,
        }
    }

    /// Its folder, which is also an image name for it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Python | Self::FastApi => "python",
            Self::Nodejs => "nodejs",
            Self::Go => "go",
            Self::Dotnet => "dotnet",
            Self::Php => "php",
            Self::Rust => "rust",
            Self::Binary => "binary",
        }
    }

    /// The usual name of its image on one machine, and the start of those of its published images.
    pub fn image_names(self) -> (&'static str, &'static str) {
        match self {
            Self::FastApi => ("fastapi", "python-fastapi"),
            Self::Nodejs => ("nodejs", "node"),
            _ => (self.name(), self.name()),
        }
    }

    fn files(self) -> Files {
        macro_rules! embedded {
            ($name:literal) => {
                include!(concat!(env!("OUT_DIR"), "/", $name, ".rs"))
            };
        }
        match self {
            Self::Python | Self::FastApi => embedded!("python"),
            Self::Nodejs => embedded!("nodejs"),
            Self::Go => embedded!("go"),
            Self::Dotnet => embedded!("dotnet"),
            Self::Php => embedded!("php"),
            Self::Rust => embedded!("rust"),
            Self::Binary => embedded!("binary"),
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
            ("python/go-builder-1.26", Some(Language::Go)),
            ("python/perl-env", None),
            ("/usr/bin/python", None),
            ("", None),
        ] {
            assert_eq!(Language::of_image(image).ok(), expected, "{image}");
        }
    }
}
