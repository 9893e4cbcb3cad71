//! Finds a language's interpreter or compiler on this machine.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use crate::{Error, Language};

pub(crate) struct Toolchain {
    /// The real program, not a version manager's shim, which a clean environment would break.
    pub path: PathBuf,
    pub version: String,
}

struct Probe {
    program: &'static str,
    /// Names another program.
    variable: &'static str,
    needed: &'static str,
    least: [u32; 2],
    /// Arguments for which it prints its version, and then, if it can tell, where it is.
    version: &'static [&'static str],
    place: Location,
}

enum Location {
    /// It follows the version, after a space.
    Told,
    /// It is `bin/<program>` in the folder that these arguments print.
    Under(&'static [&'static str]),
    OnPath,
}

impl Probe {
    fn of(language: Language) -> Option<Self> {
        let probe = |program, variable, needed, least, version, place| {
            Some(Self { program, variable, needed, least, version, place })
        };
        match language {
            Language::Python | Language::FastApi => probe(
                "python3",
                "FISSILE_PYTHON",
                "Python 3.10 or newer",
                [3, 10],
                &["-c", "import sys; print(sys.version.split()[0], sys.executable)"],
                Location::Told,
            ),
            Language::Nodejs => probe(
                "node",
                "FISSILE_NODE",
                "Node.js 20.6 or newer",
                [20, 6],
                &["-p", "process.versions.node + ' ' + process.execPath"],
                Location::Told,
            ),
            Language::Php => probe(
                "php",
                "FISSILE_PHP",
                "PHP 8.2 or newer (Debian's php-cli)",
                [8, 2],
                &["-r", "echo PHP_VERSION, ' ', PHP_BINARY;"],
                Location::Told,
            ),
            Language::Go => probe(
                "go",
                "FISSILE_GO",
                "Go 1.22 or newer",
                [1, 22],
                &["env", "GOVERSION"],
                Location::Under(&["env", "GOROOT"]),
            ),
            Language::Rust => probe(
                "rustc",
                "FISSILE_RUSTC",
                "Rust 1.85 or newer",
                [1, 85],
                &["--version"],
                Location::Under(&["--print", "sysroot"]),
            ),
            Language::Dotnet => probe(
                "dotnet",
                "FISSILE_DOTNET",
                "the .NET SDK, 8 or newer",
                [8, 0],
                &["--list-sdks"],
                Location::OnPath,
            ),
            Language::Binary => None,
        }
    }

    async fn find(&self, program: &str) -> Result<Toolchain, String> {
        let listed = on_path(program).ok_or("it was not found")?;
        // A version manager goes by the name that it is called with.
        let called = if matches!(self.place, Location::OnPath) {
            listed.canonicalize().unwrap_or(listed)
        } else {
            listed
        };
        let answer = ask(&called, self.version).await?;
        // Of several, the last is the newest.
        let line = answer.lines().last().unwrap_or_default();
        let from_version = line.trim_start_matches(|letter: char| !letter.is_ascii_digit());
        let (version, rest) = from_version.split_once(' ').unwrap_or((from_version, ""));
        let numbers = version.split(|letter: char| !letter.is_ascii_digit());
        match &numbers.map_while(|part| part.parse().ok()).collect::<Vec<u32>>()[..] {
            [] => return Err("it did not tell its version".into()),
            numbers if *numbers < self.least[..] => return Err(format!("it is version {version}")),
            _ => {}
        }
        let path = match self.place {
            Location::Told => Some(rest.into()),
            Location::Under(arguments) => {
                Some(Path::new(&ask(&called, arguments).await?).join("bin").join(self.program))
            }
            Location::OnPath => None,
        };
        let path = path.filter(|path| path.is_file()).unwrap_or(called);
        Ok(Toolchain { path, version: version.into() })
    }
}

impl Toolchain {
    pub async fn find(language: Language) -> Result<Self, Error> {
        let Some(probe) = Probe::of(language) else {
            return Ok(Self { path: "/bin/sh".into(), version: String::new() });
        };
        let Probe { needed, variable, .. } = probe;
        let program = env::var(variable).unwrap_or_else(|_| probe.program.to_owned());
        let found = probe.find(&program).await;
        found.map_err(|cause| Error::Toolchain { program, cause, needed, variable })
    }

    /// This process's `PATH`, after the toolchain's folder.
    pub fn search_path(&self) -> OsString {
        let mut folders = Vec::from_iter(self.path.parent().map(Path::to_owned));
        folders.extend(env::split_paths(&env::var_os("PATH").unwrap_or_default()));
        env::join_paths(folders).unwrap_or_default()
    }
}

async fn ask(program: &Path, arguments: &[&str]) -> Result<String, String> {
    let mut command = tokio::process::Command::new(program);
    let output = command.args(arguments).stdin(Stdio::null()).kill_on_drop(true).output().await;
    match output {
        Ok(output) if output.status.success() => {
            Ok(String::from_utf8_lossy(&output.stdout).trim().into())
        }
        Ok(output) => Err(format!("it did not tell its version ({})", output.status)),

        Err(error) => Err(error.to_string()),
    }
}

fn on_path(program: &str) -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let folders = env::split_paths(&path).filter(|_| !program.contains('/'));
    // conda's .NET puts nothing in its `bin`.
    let places =
        |folder: PathBuf| [folder.join(program), folder.join("../lib").join(program).join(program)];
    let mut candidates =
        folders.flat_map(places).chain(program.contains('/').then(|| program.into()));
    candidates
        .find(|candidate| candidate.is_file())
        .and_then(|found| std::path::absolute(found).ok())
}
