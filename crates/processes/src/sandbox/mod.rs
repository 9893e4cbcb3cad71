//! Confines instances and builds to an allowlist of the machine's files: by namespaces where the
//! system allows them, and else by Landlock.

mod namespaces;
pub(super) mod overlay;
pub(super) mod programs;
mod view;

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{fs, io};

use fissile_model::Mount;
use fissile_supervision::landlock::{Landlock, Rules};
use fissile_supervision::spawn::{Confinement, Options, spawn};
pub(super) use namespaces::{CACHE, INSTANCES, mounts_of_fork};
use rustix::process::{WaitOptions, waitpid};
pub(super) use view::{Allowlist, View, shown};

/// An instance's folders, and where it sees them if it has namespaces.
pub(super) const FOLDERS: [(&str, &str); 5] = [
    ("userfunc", "/userfunc"),
    ("secrets", "/secrets"),
    ("configs", "/configs"),
    ("home", "/instance"),
    ("tmp", "/tmp"),
];

/// What a process is for, with the one further folder that this gives it.
#[derive(Clone, Copy)]
pub(super) enum Role<'a> {
    Instance,
    Parent(&'a Path),
    Build(&'a Path),
}

pub(super) struct Sandbox {
    pub allowlist: Allowlist,
    /// With namespaces: an empty folder, over which each process mounts its own root.
    root: Option<PathBuf>,
}

/// It is worked out ahead, because the process that carries it out may not allocate.
pub(super) enum Plan {
    Namespaces(namespaces::Plan),
    Landlock(Landlock),
}

impl Sandbox {
    /// Tries each means out on `example`, an instance's folder. The error says why neither works.
    pub fn new(root: PathBuf, allowlist: Allowlist, example: &Path) -> io::Result<Self> {
        fs::create_dir_all(&root)?;
        let mut sandbox = Self { allowlist, root: Some(root) };
        let Err(refusal) = sandbox.try_out(example) else { return Ok(sandbox) };
        sandbox.root = None;
        match sandbox.try_out(example) {
            Ok(()) => tracing::info!(
                "functions are confined by Landlock, as this system refuses user and mount \
                 namespaces: {refusal}. They find their own files by USERFUNCVOL, \
                 FISSILE_SECRETS_DIR and FISSILE_CONFIGS_DIR"
            ),
            Err(error) => {
                return Err(io::Error::other(format!(
                    "this system allows neither user namespaces ({refusal}) nor Landlock ({error})"
                )));
            }
        }
        Ok(sandbox)
    }

    fn try_out(&self, example: &Path) -> io::Result<()> {
        let mut command = Command::new("/bin/sh");
        command.args(["-c", ":"]).stdin(Stdio::null());
        let plan = self.plan(example, Path::new("/"), Role::Instance, &self.allowlist.view(&[]))?;
        let pid = spawn(command, Options { sandbox: Some(Box::new(plan)), ..Options::default() })?;
        match waitpid(Some(pid), WaitOptions::empty())? {
            Some((_, status)) if status.exit_status() == Some(0) => Ok(()),
            _ => Err(io::Error::other("a shell does not run there")),
        }
    }

    /// Whether it can show a folder at another path than its own.
    pub fn has_namespaces(&self) -> bool {
        self.root.is_some()
    }

    pub fn plan(
        &self,
        folder: &Path,
        working: &Path,
        role: Role<'_>,
        view: &View,
    ) -> io::Result<Plan> {
        match (&self.root, role) {
            (Some(root), _) => {
                namespaces::Plan::new(root, folder, working, role, view).map(Plan::Namespaces)
            }
            (None, Role::Instance) => ruleset(view, &[folder]).map(Plan::Landlock),
            (None, Role::Parent(more) | Role::Build(more)) => {
                ruleset(view, &[folder, more]).map(Plan::Landlock)
            }
        }
    }

    /// Why a function cannot have this mount, if it cannot.
    pub fn check(&self, mount: &Mount) -> Result<(), String> {
        let host = mount.host.display();
        let real =
            mount.host.canonicalize().map_err(|error| format!("{host} on the server: {error}"))?;
        if self.allowlist.is_the_servers(&real) {
            Err(format!("{host} is in the server's own folders, which no function may see"))
        } else if !self.has_namespaces() && mount.host != mount.path {
            Err(format!(
                "this server is confined by Landlock, which cannot move a path: use {host}:{host}"
            ))
        } else {
            self.check_target(&mount.path)
        }
    }

    /// Why nothing can be shown at this path, if nothing can.
    pub fn check_target(&self, target: &Path) -> Result<(), String> {
        let path = target.display();
        let is_own = FOLDERS.iter().map(|(_, at)| *at).chain(["/proc"]).any(|at| target == at);
        if self.has_namespaces() && is_own {
            Err(format!("{path} is the instance's own: choose a path below it, or another"))
        } else if !target.exists() && view::is_the_systems(target) {
            Err(format!("{path} does not exist, and cannot be made in the system's folders"))
        } else {
            Ok(())
        }
    }
}

/// `own` are the folders that it may write in.
fn ruleset(view: &View, own: &[&Path]) -> io::Result<Landlock> {
    let mut rules = Rules::default();
    own.iter().for_each(|folder| rules.allow(folder, false, &[]));
    view.mounts.iter().for_each(|mount| rules.allow(&mount.host, mount.read_only, &view.hidden));
    rules.make()?.ok_or_else(|| io::Error::other("this kernel does not offer it"))
}

impl Confinement for Plan {
    fn has_namespaces(&self) -> bool {
        matches!(self, Self::Namespaces(_))
    }

    fn carry_out(&self) -> io::Result<()> {
        match self {
            Self::Namespaces(plan) => plan.carry_out(),
            Self::Landlock(ruleset) => ruleset.carry_out(),
        }
    }
}
