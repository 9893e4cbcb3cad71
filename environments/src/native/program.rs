//! Finds the program in a package, and works out how to start it.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};
use std::{env, fs, io};

use tokio::process::Command;

use super::listener::FD_VARIABLE;
use super::{KEY_VARIABLE, Kind, Load};

const ELF: &[u8] = b"\x7fELF";
/// The values of an ELF header's `e_machine` that this processor runs, where those are known.
const MACHINES: &[u16] = match env::consts::ARCH.as_bytes() {
    b"x86_64" => &[62, 3],
    b"aarch64" => &[183, 40],
    _ => &[],
};
/// What an empty entry point means in a package of several files.
const USUAL_NAMES: [&str; 4] = ["handler", "main", "main.sh", "handler.sh"];
const SYSTEM_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
const MOST_LISTED: usize = 20;

pub(super) struct Program {
    /// What messages call it.
    pub name: String,
    file: PathBuf,
    /// It is a script without a usable `#!` line.
    by_shell: bool,
    folder: PathBuf,
    variables: BTreeMap<OsString, OsString>,
}

impl Program {
    /// The error is for the function's author.
    pub fn find(kind: Kind, load: &Load) -> Result<Self, String> {
        // Go's entry point is a symbol.
        let entry = if kind == Kind::Go { "" } else { load.function_name.trim() };
        let (file, name) = match load.filepath.is_dir() {
            true => locate(&load.filepath, entry)?,
            false if load.file_name.is_empty() => (load.filepath.clone(), "the function".into()),
            false => (load.filepath.clone(), load.file_name.clone()),
        };
        let unusable = |error: io::Error| format!("Cannot use {name}: {error}");
        let mut start = Vec::new();
        fs::File::open(&file)
            .and_then(|file| file.take(20).read_to_end(&mut start))
            .map_err(unusable)?;
        if let Some(cause) = unsuitable(kind, &start) {
            return Err(format!("Cannot run {name}: {cause}."));
        }
        let by_shell = !start.starts_with(ELF) && !prepare_script(&file).map_err(unusable)?;
        make_executable(&file).map_err(unusable)?;
        let mut folder = file.parent().map(Path::to_owned).unwrap_or_default();
        // The builder keeps a server's own files there.
        if kind == Kind::Rust && folder.join("source/Cargo.toml").is_file() {
            folder.push("source");
        }
        let mut variables: BTreeMap<_, _> =
            load.env.iter().map(|(name, value)| (name.into(), value.into())).collect();
        let path = variables.remove(&OsString::from("PATH")).or_else(|| env::var_os("PATH"));
        let mut path = path.unwrap_or_else(|| SYSTEM_PATH.into());
        for own in [&folder, &load.filepath].into_iter().filter(|own| own.is_dir()) {
            path.extend([":".as_ref(), own.as_os_str()]);
        }
        variables.insert("PATH".into(), path);
        Ok(Self { name, file, by_shell, folder, variables })
    }

    /// Whether the function or its environment sets this variable.
    pub fn has_variable(&self, name: &str) -> bool {
        self.variables.contains_key(std::ffi::OsStr::new(name)) || env::var_os(name).is_some()
    }

    pub fn command(&self) -> Command {
        let mut command =
            Command::new(if self.by_shell { "/bin/sh".as_ref() } else { &*self.file });
        command.args(self.by_shell.then_some(&self.file)).current_dir(&self.folder);
        command.env_remove(KEY_VARIABLE).env_remove(FD_VARIABLE).envs(&self.variables);
        command
    }
}

/// The command of a load that has one.
pub(super) fn successor(load: &Load) -> Option<std::process::Command> {
    let (program, arguments) = load.command.split_first()?;
    let mut command = std::process::Command::new(program);
    let given = load.env.get("PATH").map(OsString::from).or_else(|| env::var_os("PATH"));
    let mut path = given.unwrap_or_else(|| SYSTEM_PATH.into());
    for own in [load.directory.join("bin"), load.directory.clone()] {
        path.extend([":".as_ref(), own.as_os_str()]);
    }
    command.args(arguments).current_dir(&load.directory);
    command.env_remove(KEY_VARIABLE).env_remove(FD_VARIABLE).envs(&load.env).env("PATH", path);
    Some(command)
}

fn unsuitable(kind: Kind, start: &[u8]) -> Option<&'static str> {
    match (kind, start) {
        _ if start.starts_with(ELF) => {
            let machine = start.get(18..20).map(|bytes| u16::from_le_bytes([bytes[0], bytes[1]]));
            let is_foreign =
                !MACHINES.is_empty() && !machine.is_some_and(|own| MACHINES.contains(&own));
            is_foreign.then_some("it is a program for another kind of processor")
        }
        (_, [0xcf | 0xca, 0xfa | 0xfe, ..]) => Some("it is a program for macOS, not for Linux"),
        (_, [b'M', b'Z', 0x80.. | 0x78, ..]) => Some("it is a program for Windows, not for Linux"),
        (_, [b'P', b'K', 3, 4, ..]) => {
            Some("it is a zip, so the environment must not have keeparchive")
        }
        (Kind::Binary, _) | (_, [b'#', b'!', ..]) => None,
        _ => Some(
            "it is not a compiled program. Source is built only if it is given with --src, or with \
             --code under its usual extension, to an environment of version 2 or 3",
        ),
    }
}

/// The file and its name. A package that holds only a folder is looked for there too.
fn locate(root: &Path, entry: &str) -> Result<(PathBuf, String), String> {
    let stays = |part| matches!(part, Component::Normal(_) | Component::CurDir);
    if !Path::new(entry).components().all(stays) {
        return Err(format!("The entry point '{entry}' must be a path inside the package."));
    }
    let mut folder = root.to_owned();
    loop {
        let all = fs::read_dir(&folder).into_iter().flatten().flatten();
        let mut names: Vec<String> =
            all.map(|one| one.file_name().to_string_lossy().into()).collect();
        names.retain(|name| !name.starts_with('.'));
        names.sort();
        let files: Vec<&str> =
            names.iter().map(String::as_str).filter(|name| folder.join(name).is_file()).collect();
        let found = match (entry, &files[..]) {
            ("", [only]) => Some(*only),
            ("", _) => USUAL_NAMES.into_iter().find(|usual| files.contains(usual)),
            _ if folder.join(entry).is_file() => Some(entry),
            // The builder saves a project's only binary under this name, whatever its own.
            (_, ["handler"]) => Some("handler"),
            _ => None,
        };
        match (found, &names[..]) {
            (Some(name), _) => return Ok((folder.join(name), name.into())),
            (None, [only]) if folder.join(only).is_dir() && !folder.join(only).is_symlink() => {
                folder.push(only);
            }
            (None, _) => {
                names.truncate(MOST_LISTED);
                let problem = match entry {
                    "" => "Name the program with --entrypoint".into(),
                    _ => format!("The package has no file '{entry}'"),
                };
                return Err(format!("{problem}. It holds: {}.", names.join(", ")));
            }
        }
    }
}

/// Undoes what saving on Windows does to a script, in this instance's copy. Says whether its `#!`
/// line names a program that exists.
fn prepare_script(file: &Path) -> io::Result<bool> {
    let saved = fs::read(file)?;
    let wide = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        let units: Vec<u16> = rest.as_chunks().0.iter().copied().map(unit).collect();
        String::from_utf16_lossy(&units).into_bytes()
    };
    let mut script = match &saved[..] {
        [0xef, 0xbb, 0xbf, rest @ ..] => rest.to_vec(),
        [0xff, 0xfe, rest @ ..] => wide(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => wide(rest, u16::from_be_bytes),
        all => all.to_vec(),
    };
    let first_line = |script: &[u8]| script.split(|byte| *byte == b'\n').next().map(<[u8]>::to_vec);
    if first_line(&script).is_some_and(|line| line.ends_with(b"\r")) {
        let lines = script.split(|byte| *byte == b'\n');
        script = lines
            .map(|line| line.strip_suffix(b"\r").unwrap_or(line))
            .collect::<Vec<_>>()
            .join(&b'\n');
    }
    if script != saved {
        fs::write(file, &script)?;
    }
    let line = String::from_utf8_lossy(&first_line(&script).unwrap_or_default()).into_owned();
    let Some(interpreter) = line.strip_prefix("#!").and_then(|rest| rest.split_whitespace().next())
    else {
        return Ok(false);
    };
    // Fission runs every script with /bin/sh, so one may name a shell that is not there.
    match Path::new(interpreter).exists() {
        false if !interpreter.ends_with("sh") => {
            Err(io::Error::other(format!("its #! line names {interpreter}, which does not exist")))
        }
        exists => Ok(exists),
    }
}

/// In a pod the file is the fetcher's, so a copy of our own takes its place.
fn make_executable(file: &Path) -> io::Result<()> {
    let executable = || fs::Permissions::from_mode(0o755);
    if rustix::fs::access(file, rustix::fs::Access::EXEC_OK).is_ok()
        || fs::set_permissions(file, executable()).is_ok()
    {
        return Ok(());
    }
    let copy = file.with_added_extension("executable");
    fs::copy(file, &copy)?;
    fs::set_permissions(&copy, executable())?;
    fs::rename(copy, file)
}
