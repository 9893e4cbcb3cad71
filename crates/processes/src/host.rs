//! The machine that processes run on: what each is given, and the ways in which one starts.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::io::{self, PipeWriter};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;

use fissile_logs::LogStore;
use fissile_model::{Mount, Volume};
use fissile_supervision::fork;
use fissile_volumes::Volumes;
use rustix::process::Pid;
use serde_json::json;
use socket2::Socket;
use tokio::net::unix::pipe;

use super::addresses::{Addresses, Lease};
use super::child::{Allocation, Folder, Process, furnish};
use super::memory::Cgroups;
use super::output::Output;
use super::parent::{Life, Parent};
use super::quota::{Enforcer, Quota};
use super::sandbox::{self, Allowlist, FOLDERS, Plan, Role, Sandbox, View};
use super::spawn::{self, INHERITED};
use super::{Channel, Error, Machine};
use fissile_executor::Launch;

const BACKLOG: i32 = 4096;
/// In its folder, where a container function may listen.
pub(super) const OWN_SOCKET: &str = "tmp/.socket";

type Variables = BTreeMap<String, String>;

/// A command, and what it needs besides that which every process gets.
pub(super) struct Program {
    pub command: Command,
    pub variables: Variables,
    pub mounts: Vec<Mount>,
}

pub(super) struct Host {
    folder: PathBuf,
    router_url: String,
    is_successor: bool,
    pub logs: Arc<LogStore>,
    pub addresses: Addresses,
    pub sandbox: Option<Sandbox>,
    pub volumes: Volumes,
    quota: Quota,
    pub enforcer: Enforcer,
    pub cgroups: Option<Cgroups>,
}

impl Host {
    /// Says in the log what the system does not allow.
    pub fn new(machine: &Machine, scratch: &Path) -> Result<Self, Error> {
        let folder = scratch.join("instances");
        fs::create_dir_all(&folder)?;
        let cgroups = Cgroups::find()
            .inspect_err(|error| tracing::warn!("memory limits are not applied: {error}"));
        let mut sandbox = None;
        if machine.confine {
            let hidden = [&*machine.data, &machine.build_caches];
            let allowlist = Allowlist::new(
                hidden,
                [&machine.runtimes, machine.volumes.root()],
                &machine.readable,
            )?;
            let (root, example) = (scratch.join("root"), make_folder(&folder, "trial")?);
            sandbox =
                Some(Sandbox::new(root, allowlist, example.path()).map_err(Error::Unconfinable)?);
        } else {
            tracing::warn!(
                "functions are not confined (--no-confinement). They can read and write all that \
                 this user can, the data folder too, and find their own files by USERFUNCVOL, \
                 FISSILE_SECRETS_DIR and FISSILE_CONFIGS_DIR"
            );
        }
        Ok(Self {
            enforcer: Enforcer::start(machine.quota, folder.clone())?,
            router_url: machine.router_url.clone(),
            is_successor: machine.is_successor,
            logs: machine.logs.clone(),
            addresses: Addresses::new(scratch.join("sockets"))?,
            volumes: machine.volumes.clone(),
            quota: machine.quota,
            cgroups: cgroups.ok(),
            folder,
            sandbox,
        })
    }

    pub fn confines(&self) -> bool {
        self.sandbox.is_some()
    }

    pub fn has_namespaces(&self) -> bool {
        self.sandbox.as_ref().is_some_and(Sandbox::has_namespaces)
    }

    /// Why a function cannot have this mount, if it cannot.
    pub fn check_mount(&self, mount: &Mount) -> Result<(), String> {
        match &self.sandbox {
            Some(sandbox) => sandbox.check(mount),
            None if mount.host == mount.path && !mount.read_only => Ok(()),
            None => Err("the server runs with --no-confinement, so it can neither move a path nor guard one".into()),
        }
    }

    /// Why a function cannot have this volume, if it cannot.
    pub fn check_volume(&self, volume: &Volume) -> Result<(), String> {
        match self.sandbox.as_ref().filter(|sandbox| sandbox.has_namespaces()) {
            Some(sandbox) => sandbox.check_target(&volume.mount_path()),
            None if volume.path.is_relative() => Ok(()),
            None => Err(format!(
                "this server has no mount namespaces, and so cannot show a volume at {}: give a path in the package, as in {}:data",
                volume.path.display(),
                volume.name
            )),
        }
    }

    /// Makes a function's volume if it is missing.
    pub fn open_volume(&self, launch: &Launch, volume: &Volume) -> io::Result<Mount> {
        let host = self.volumes.open(&launch.function.sibling(&volume.name))?;
        let path = if self.has_namespaces() { volume.mount_path() } else { host.clone() };
        Ok(Mount { host, path, read_only: false })
    }

    /// Its mounts and its volumes.
    pub fn mounts_of(&self, launch: &Launch) -> io::Result<Vec<Mount>> {
        let blueprint = &launch.revision.blueprint;
        let volumes = blueprint.volumes.iter().map(|volume| self.open_volume(launch, volume));
        blueprint.mounts.iter().cloned().map(Ok).chain(volumes).collect()
    }

    /// `None` for an unconfined process, which sees everything.
    pub fn view(&self, mounts: &[Mount]) -> Option<View> {
        self.sandbox.as_ref().map(|sandbox| sandbox.allowlist.view(mounts))
    }

    /// Where the process that has `folder` sees something in it.
    pub fn seen(&self, folder: &Path, part: impl AsRef<Path>) -> PathBuf {
        let mounted = |(name, at): (&str, &str)| {
            let rest = part.as_ref().strip_prefix(name).ok()?;
            Some(Path::new(at).components().chain(rest.components()).collect())
        };
        let inside = FOLDERS.into_iter().find_map(mounted).filter(|_| self.has_namespaces());
        inside.unwrap_or_else(|| folder.join(&part))
    }

    /// Where a build sees its cache.
    pub fn seen_cache<'a>(&self, cache: &'a Path) -> &'a Path {
        if self.has_namespaces() { sandbox::CACHE.as_ref() } else { cache }
    }

    /// A runtime inherits its listening socket, so connections queue even before it is up.
    pub fn start_runtime(&self, stem: &str, program: Program) -> io::Result<Process> {
        let (allocation, socket, output) = self.listening_allocation(stem)?;
        let (mut command, view) = self.equip(program, &allocation);
        command
            .env("FISSILE_LISTEN_FD", INHERITED.to_string())
            .env("FISSILE_SPECIALIZE_KEY", &allocation.key);
        self.run(allocation, command, output, Some(socket.into()), (Role::Instance, view.as_ref()))
    }

    /// A server binds the number in `PORT` or the path in `FISSILE_SOCKET`, and has its function's files from the start.
    pub fn start_server(&self, launch: &Launch, program: Program) -> io::Result<Process> {
        let (allocation, output) =
            self.allocation(&launch.function.name, self.addresses.port()?.1)?;
        furnish(allocation.folder.path(), &allocation.output, launch)?;
        let (mut command, view) = self.equip(program, &allocation);
        command.env("PORT", allocation.lease.port().to_string());
        let socket = self.seen(allocation.folder.path(), OWN_SOCKET);
        command.envs(self.addresses.can_adopt(&socket).then_some(("FISSILE_SOCKET", &socket)));
        if let Some((cgroups, bytes)) =
            self.cgroups.as_ref().zip(launch.revision.blueprint.resources.memory_limit())
        {
            let _ = allocation.cgroup.set(cgroups.make(&allocation.name, bytes)?);
        }
        self.run(allocation, command, output, None, (Role::Instance, view.as_ref()))
    }

    /// A runtime of the user's own binds the number in `PORT` too.
    pub fn start_own_runtime(&self, stem: &str, program: Program) -> io::Result<Process> {
        let (allocation, output) = self.allocation(stem, self.addresses.port()?.1)?;
        let (mut command, view) = self.equip(program, &allocation);
        command
            .envs(["PORT", "RUNTIME_PORT"].map(|name| (name, allocation.lease.port().to_string())));
        command.env("FISSILE_SPECIALIZE_KEY", &allocation.key);
        self.run(allocation, command, output, None, (Role::Instance, view.as_ref()))
    }

    pub fn start_parent(&self, stem: &str, program: Program) -> io::Result<Parent> {
        let ((allocation, output), (control, theirs)) =
            (self.allocation(stem, self.addresses.port()?.1)?, Channel::pair()?);
        let (mut command, view) = self.equip(program, &allocation);
        command.env(fork::CONTROL_VARIABLE, INHERITED.to_string());
        command.env("FISSILE_NAMESPACES", if self.has_namespaces() { "1" } else { "" });
        let confinement = (Role::Parent(&self.folder), view.as_ref());
        Ok(Parent {
            process: self.run(allocation, command, output, Some(theirs), confinement)?,
            control,
            view,
        })
    }

    /// Gives what [`Self::start_runtime`] gives.
    pub async fn fork(&self, stem: &str, parent: Arc<Parent>) -> io::Result<Process> {
        let (allocation, socket, output) = self.listening_allocation(stem)?;
        let folder = allocation.folder.path();
        let paths =
            self.paths(folder).map(|(name, path)| (name, path.to_string_lossy().into_owned()));
        let mut variables = BTreeMap::from(paths);
        variables.insert("FISSILE_SPECIALIZE_KEY", allocation.key.clone());
        let (mut mounts, mut ruleset) = (Vec::new(), None);
        if let Some((sandbox, view)) = self.sandbox.as_ref().zip(parent.view.as_ref()) {
            if sandbox.has_namespaces() {
                mounts = sandbox::mounts_of_fork(folder, view)?;
            } else if let Plan::Landlock(made) =
                sandbox.plan(folder, folder, Role::Instance, view)?
            {
                ruleset = Some(made.0);
            }
        }
        let settings = json!({
            "folder": self.seen(folder, "home").to_string_lossy(),
            "variables": variables,
            "mounts": mounts,
            "hidden": sandbox::INSTANCES,
        });
        // In a task of its own, so that a start that is dropped leaves no child without an owner.
        let (settings, descriptors) = (settings.to_string(), Vec::from_iter(ruleset));
        let request =
            fork::Request { settings, descriptors, listener: socket.into(), output: output.into() };
        let forking =
            tokio::spawn(
                async move { Process::supervise(allocation, parent.fork(request).await?) },
            );
        forking.await?
    }

    /// Puts a runtime under a limit, unless it has one. What it has used so far does not count.
    pub async fn limit_memory(&self, process: &Process, bytes: Option<u64>) -> io::Result<()> {
        let Some((cgroups, bytes)) =
            self.cgroups.as_ref().zip(bytes).filter(|_| process.cgroup.get().is_none())
        else {
            return Ok(());
        };
        let (_, cgroup, pid) = (
            process.cgroup.set(cgroups.make(&process.name, bytes)?),
            process.cgroup.clone(),
            process.pid,
        );
        // The kernel takes some milliseconds to move a process.
        tokio::task::spawn_blocking(move || cgroup.get().map_or(Ok(()), |cgroup| cgroup.add(pid)))
            .await?
    }

    fn listening_allocation(&self, stem: &str) -> io::Result<(Allocation, Socket, PipeWriter)> {
        let (socket, lease) = self.addresses.socket()?;
        socket.listen(BACKLOG)?;
        self.allocation(stem, lease).map(|(allocation, output)| (allocation, socket, output))
    }

    fn allocation(&self, stem: &str, lease: Lease) -> io::Result<(Allocation, PipeWriter)> {
        let name = format!("{stem}-{}", &uuid::Uuid::new_v4().simple().to_string()[..10]);
        let (reader, writer) = io::pipe()?;
        let allocation = Allocation {
            folder: make_folder(&self.folder, &name)?,
            key: uuid::Uuid::new_v4().simple().to_string(),
            output: Arc::new(Output::new(self.logs.clone(), &name)),
            printed: pipe::Receiver::from_owned_fd(reader.into())?,
            cgroup: Arc::default(),
            name,
            lease,
        };
        Ok((allocation, writer))
    }

    fn paths(&self, folder: &Path) -> [(&'static str, PathBuf); 5] {
        let parts = [
            ("HOME", "home"),
            ("TMPDIR", "tmp"),
            ("USERFUNCVOL", "userfunc"),
            ("FISSILE_SECRETS_DIR", "secrets"),
            ("FISSILE_CONFIGS_DIR", "configs"),
        ];
        parts.map(|(variable, part)| (variable, self.seen(folder, part)))
    }

    /// Of this process's own variables, an instance gets `PATH` alone.
    fn equip(&self, program: Program, allocation: &Allocation) -> (Command, Option<View>) {
        let (Program { mut command, variables, mounts }, path) = (program, search_path());
        let view = self.view(&mounts);
        command
            .env_clear()
            .env("PATH", view.as_ref().map_or(path.clone(), |view| view.search_path(&path)))
            .env("LANG", "C.UTF-8")
            .env("FISSILE_ROUTER_URL", &self.router_url);
        command.envs(self.paths(allocation.folder.path())).envs(variables);
        (command, view)
    }

    fn run(
        &self,
        allocation: Allocation,
        mut command: Command,
        output: PipeWriter,
        inherited: Option<OwnedFd>,
        confinement: (Role<'_>, Option<&View>),
    ) -> io::Result<Process> {
        command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output);
        let cgroup = allocation.cgroup.get().map(|cgroup| cgroup.members()).transpose()?;
        let keeps_orphans = matches!(confinement.0, Role::Instance);
        // It only holds the line until the quota's next look, which gives the reason.
        let tasks = keeps_orphans.then_some(2 * self.quota.processes as u64);
        let passes_up = self.is_successor;
        let options = spawn::Options {
            inherited,
            cgroup,
            keeps_orphans,
            tasks,
            passes_up,
            ..Default::default()
        };
        let pid = self.spawn(allocation.folder.path(), command, confinement, options)?;
        Process::supervise(allocation, Life::of_child(pid)?)
    }

    /// The caller must wait for the process.
    pub fn spawn(
        &self,
        folder: &Path,
        mut command: Command,
        (role, view): (Role<'_>, Option<&View>),
        options: spawn::Options,
    ) -> io::Result<Pid> {
        let working =
            command.get_current_dir().map_or_else(|| self.seen(folder, "home"), Path::to_owned);
        let plan = |(sandbox, view): (&Sandbox, _)| sandbox.plan(folder, &working, role, view);
        let sandbox =
            self.sandbox.as_ref().zip(view).map(plan).transpose()?.map(|plan| Box::new(plan) as _);
        // With namespaces it enters a folder that exists only in its own root.
        command.current_dir(if self.has_namespaces() { Path::new("/") } else { &working });
        spawn::spawn(command, spawn::Options { sandbox, ..options })
    }
}

pub(super) fn search_path() -> OsString {
    std::env::var_os("PATH").unwrap_or_else(|| "/usr/local/bin:/usr/bin:/bin".into())
}

fn make_folder(parent: &Path, name: &str) -> io::Result<Folder> {
    fs::create_dir(parent.join(name))?;
    let folder = Folder { path: Some(parent.join(name)), within: None };
    FOLDERS.iter().try_for_each(|(part, _)| fs::create_dir(folder.path().join(part)))?;
    Ok(folder)
}
