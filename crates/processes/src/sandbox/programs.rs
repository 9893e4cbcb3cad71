//! What has to be in sight for a program of the machine's to run: its installation, wherever that
//! is, and not the folders around it that hold a user's other files.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::FileTypeExt;
use std::path::{Component, Path, PathBuf};
use std::{env, fs};

use fissile_model::{Container, Mount};

use super::shown;

/// Links and interpreters that are followed.
const DEPTH: usize = 12;
const SHARED: [&str; 14] = [
    "/", "/dev", "/dev/shm", "/etc", "/home", "/media", "/mnt", "/opt", "/proc", "/root", "/run",
    "/srv", "/tmp", "/var",
];
const SHARED_IN_VAR: [&str; 4] = ["/var/lib", "/var/log", "/var/run", "/var/tmp"];
const SHARED_AT_HOME: [&str; 7] =
    [".cache", ".cargo", ".config", ".local", ".local/share", "Desktop", "Downloads"];

/// Whether a folder holds the files of many programs, and so belongs to none.
fn is_shared(folder: &Path) -> bool {
    let Ok(folder) = folder.canonicalize() else { return true };
    let home = env::home_dir().and_then(|home| home.canonicalize().ok());
    SHARED.iter().chain(&SHARED_IN_VAR).any(|shared| folder == **shared)
        || folder.parent() == Some("/home".as_ref())
        || home.is_some_and(|home| {
            home.starts_with(&folder) || SHARED_AT_HOME.iter().any(|name| folder == home.join(name))
        })
}

/// Without `.` and `..`, which a mount's path cannot have.
fn plain(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for part in path.components() {
        if part == Component::ParentDir {
            plain.pop();
        } else {
            plain.push(part);
        }
    }
    plain
}

/// A name without a slash is looked for on the server's `PATH`.
fn find(program: &Path, working: &Path) -> Option<PathBuf> {
    if program.components().count() > 1 {
        return Some(plain(&working.join(program)));
    }
    let folders = env::split_paths(&crate::host::search_path()).collect::<Vec<_>>();
    let folders = folders.into_iter().filter(|folder| folder.is_absolute());
    folders.map(|folder| plain(&folder.join(program))).find(|path| path.is_file())
}

/// Paths to be shown read-only.
#[derive(Default)]
pub(crate) struct Needs(BTreeSet<PathBuf>);

impl Needs {
    /// Its installation, and those of what it links to and of its interpreter.
    pub fn program(&mut self, program: impl AsRef<Path>) -> &mut Self {
        find(program.as_ref(), "/".as_ref()).inspect(|path| self.follow(path, DEPTH));
        self
    }

    /// The installation that a folder of programs belongs to.
    pub fn tools(&mut self, folder: &Path) -> &mut Self {
        self.path(folder).installation(folder, DEPTH);
        self.program(folder.join("build"))
    }

    /// A file or a folder, unless it is a shared one.
    pub fn path(&mut self, path: &Path) -> &mut Self {
        self.0.extend((path.is_file() || !is_shared(path)).then(|| plain(path)));
        self
    }

    /// A file, with the others beside it.
    pub fn with_folder(&mut self, file: &Path) -> &mut Self {
        self.path(file).path(file.parent().filter(|_| file.is_file()).unwrap_or(file))
    }

    /// The paths and `file:` URLs that a variable's value names.
    pub fn named_in(&mut self, value: &str) -> &mut Self {
        for word in value.split([' ', ',', '|', '=']).flat_map(|word| word.split(':')) {
            let path = Path::new(word.strip_prefix("//").unwrap_or(word));
            if path.is_absolute() && path.exists() {
                self.path(path);
            }
        }
        self
    }

    fn follow(&mut self, path: &Path, depth: usize) {
        let (Some(folder), Some(depth)) = (path.parent(), depth.checked_sub(1)) else { return };
        self.path(path).installation(folder, depth);
        let next = fs::read_link(path).ok().map(|target| plain(&folder.join(target)));
        next.or_else(|| interpreter(path)).inspect(|next| self.follow(next, depth));
    }

    fn installation(&mut self, folder: &Path, depth: usize) {
        let Some(prefix) = folder.parent() else { return };
        if ["bin", "sbin", "shims"].iter().any(|name| folder.ends_with(name)) {
            self.path(folder).path(prefix).path(&prefix.join("lib"));
            // A virtual environment borrows its interpreter.
            let python = folder.join("python");
            if prefix.join("pyvenv.cfg").is_file() && !self.0.contains(&python) {
                self.follow(&python, depth);
            }
        } else if prefix.ends_with("lib") {
            self.path(prefix);
        }
    }

    pub fn mounts(&self) -> Vec<Mount> {
        self.0.iter().map(|path| shown(path, true)).collect()
    }
}

fn interpreter(script: &Path) -> Option<PathBuf> {
    let mut line = String::new();
    BufReader::new(fs::File::open(script).ok()?.take(256)).read_line(&mut line).ok()?;
    let mut words = line.strip_prefix("#!")?.split_whitespace();
    let first = words.next()?;
    let name =
        if first.ends_with("/env") { words.find(|word| !word.starts_with('-'))? } else { first };
    find(name.as_ref(), "/".as_ref())
}

/// A container function's own folder, its program, and what its arguments name.
pub(crate) fn of_container(container: &Container) -> Vec<Mount> {
    let (mut needs, working) = (Needs::default(), Path::new("/").join(&container.working_dir));
    let mut words = container.command.iter().chain(&container.args);
    if let Some(program) = words.next().and_then(|program| find(program.as_ref(), &working)) {
        needs.program(&program).with_folder(&program);
    }
    for word in words.filter_map(|word| word.rsplit('=').next()).filter(|word| !word.is_empty()) {
        let path = plain(&working.join(word));
        if path.metadata().is_ok_and(|it| it.is_file() || it.is_dir() || it.file_type().is_socket())
        {
            needs.with_folder(&path);
        }
    }
    let mut mounts = needs.mounts();
    mounts.extend((!is_shared(&working)).then(|| shown(plain(&working), false)));
    mounts
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_script_brings_its_interpreters_installation_and_nothing_around_it() {
        let folder = tempfile::tempdir().unwrap();
        let at = |path: &str| folder.path().join(path);
        for path in ["app/bin", "lang/bin", "other"] {
            fs::create_dir_all(at(path)).unwrap();
        }
        fs::write(at("lang/bin/lang3"), "").unwrap();
        std::os::unix::fs::symlink("../../lang/bin/lang3", at("app/bin/lang")).unwrap();
        fs::write(at("other/serve"), format!("#!{} -u\n", at("app/bin/lang").display())).unwrap();
        let needs = std::mem::take(Needs::default().program(at("other/serve"))).0;
        assert!(["other/serve", "app", "lang"].iter().all(|path| needs.contains(&at(path))));
        assert!(!needs.contains(&at("other")) && !needs.contains(folder.path()));
    }

    #[test]
    fn a_container_started_in_a_shared_folder_does_not_get_it() {
        for shared in [env::home_dir().unwrap(), "/".into(), "/tmp".into()] {
            let (command, working_dir) =
                (vec!["/bin/sh".into(), ".".into()], shared.display().to_string());
            let mounts = of_container(&Container { command, working_dir, ..Container::default() });
            assert!(mounts.iter().all(|mount| !shared.starts_with(&mount.host)), "{mounts:?}");
        }
    }
}
