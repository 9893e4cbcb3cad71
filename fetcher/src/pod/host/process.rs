//! Starts the runtime's processes in a pod that has several instances: forked, where the runtime can.

use std::collections::{BTreeMap, HashSet};
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use fissile_supervision::life::{Life, describe};
use fissile_supervision::spawn::{INHERITED, Options, spawn};
use fissile_supervision::{Channel, fork, tasks};
use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process};
use socket2::{Domain, Socket, Type};
use tokio::net::unix::pipe;
use tokio::sync::{mpsc, watch};

use super::folders::Folders;
use super::output::Output;
use crate::pod::{FORKS_VARIABLE, KEY_VARIABLE, RUNTIME_VARIABLE};

/// Below those that the kernel hands out, since a Procfile's server lets go of its port for a moment.
const PORTS: Range<u16> = 20_000..30_000;
const BACKLOG: i32 = 4096;
const GRACE: Duration = Duration::from_secs(4);
/// For what it printed as it ended.
const LAST_WORDS: Duration = Duration::from_millis(200);
/// For the rest of its group to end, and their children to pass to this process.
const ORPHANING: Duration = Duration::from_millis(100);

/// What can be known of a process, without keeping it alive.
#[derive(Clone)]
pub struct Observer {
    pub output: Arc<Output>,
    end: watch::Receiver<Option<String>>,
}

impl Observer {
    pub fn has_ended(&self) -> bool {
        self.end.borrow().is_some()
    }

    pub async fn end(mut self) -> String {
        let cause = self.end.wait_for(Option::is_some).await.ok().and_then(|it| it.clone());
        cause.unwrap_or_else(|| "was lost".into())
    }

    /// The same, with what it printed last.
    pub async fn explained_end(self) -> String {
        let output = self.output.clone();
        self.end().await + &output.tail()
    }
}

/// Dropping it kills the process's group.
pub struct Process {
    orders: mpsc::Sender<Duration>,
    pub observer: Observer,
}

impl Process {
    fn supervise(
        mut life: Life<()>,
        printed: io::PipeReader,
        tidy: impl FnOnce() + Send + 'static,
    ) -> io::Result<Self> {
        let ((orders, inbox), (ended, end)) = (mpsc::channel(1), watch::channel(None));
        let (output, printed) =
            (Arc::<Output>::default(), pipe::Receiver::from_owned_fd(printed.into())?);
        let observer = Observer { output: output.clone(), end };
        let copying = tokio::spawn(async move { output.copy(printed).await });
        tokio::spawn(async move {
            let (status, _) = life.supervise(inbox).await;
            drop(life);
            let _ = tokio::time::timeout(LAST_WORDS, copying).await;
            ended.send_replace(Some(describe(status, None)));
            tokio::task::spawn_blocking(tidy);
        });
        Ok(Self { orders, observer })
    }

    /// SIGTERM, and SIGKILL if that is not enough.
    pub async fn stop(self) {
        let _ = self.orders.try_send(GRACE);
        self.observer.clone().end().await;
    }
}

/// A runtime that has no function yet.
pub struct Runtime {
    pub process: Process,
    pub folders: Folders,
    pub port: u16,
    /// It loads a function only for a caller that shows this.
    pub bearer: String,
}

/// They are given out in turn, so that a call which is late for one instance reaches no other.
#[derive(Default)]
struct Ports {
    last: u16,
    taken: HashSet<u16>,
}

pub struct Starter {
    command: Vec<String>,
    namespace: String,
    /// The unspecified one of the pod's family.
    address: IpAddr,
    ports: Arc<Mutex<Ports>>,
    /// The processes that this one has started, and that have not ended.
    children: Arc<Mutex<HashSet<u32>>>,
    parent: Option<(Process, Channel)>,
}

impl Starter {
    pub fn new(
        command: Vec<String>,
        forks: bool,
        namespace: String,
        address: IpAddr,
    ) -> io::Result<Self> {
        let mut starter = Self {
            command,
            namespace,
            address,
            ports: Arc::default(),
            children: Arc::default(),
            parent: None,
        };
        if forks {
            let ((control, theirs), (printed, output)) = (Channel::pair()?, io::pipe()?);
            let mut command = starter.command(output.into())?;
            command.env(fork::CONTROL_VARIABLE, INHERITED.to_string());
            let life = starter
                .spawn(command, Options { inherited: Some(theirs), ..Options::default() })?;
            starter.parent = Some((Process::supervise(life, printed, || ())?, control));
        }
        Ok(starter)
    }

    /// Of the process that instances are forked from. They end with it.
    pub fn parent(&self) -> Option<Observer> {
        self.parent.as_ref().map(|(process, _)| process.observer.clone())
    }

    fn command(&self, output: OwnedFd) -> io::Result<Command> {
        let (program, arguments) = self.command.split_first().ok_or(io::ErrorKind::InvalidInput)?;
        let mut command = Command::new(program);
        command.args(arguments).stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output);
        for name in [KEY_VARIABLE, RUNTIME_VARIABLE, FORKS_VARIABLE] {
            command.env_remove(name);
        }
        Ok(command)
    }

    fn spawn(&self, command: Command, options: Options) -> io::Result<Life<()>> {
        let failed = |error: io::Error| {
            io::Error::new(error.kind(), format!("cannot run {}: {error}", self.command.join(" ")))
        };
        let mut children = self.children.lock();
        let pid = spawn(command, options).map_err(failed)?;
        children.insert(number(pid));
        Life::of_child(pid)
    }

    fn listen(&self) -> io::Result<(Socket, u16)> {
        let Ports { last, taken } = &mut *self.ports.lock();
        for port in (PORTS.start.max(*last + 1)..PORTS.end)
            .chain(PORTS)
            .filter(|port| !taken.contains(port))
        {
            let address = SocketAddr::new(self.address, port);
            let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
            socket.set_reuse_address(true)?;
            if socket.bind(&address.into()).and_then(|()| socket.listen(BACKLOG)).is_ok() {
                *last = port;
                taken.insert(port);
                return Ok((socket, port));
            }
        }
        Err(io::ErrorKind::AddrInUse.into())
    }

    pub async fn start(&self) -> io::Result<Runtime> {
        let (folders, bearer) = (Folders::make()?, uuid::Uuid::new_v4().simple().to_string());
        let ((listener, port), (printed, output)) = (self.listen()?, io::pipe()?);
        let mut variables = BTreeMap::from(
            folders.variables().map(|(name, path)| (name, path.display().to_string())),
        );
        variables.insert("FISSILE_SPECIALIZE_KEY", bearer.clone());
        let (numbered, ruleset) = (folders.descriptors(&self.namespace)?, folders.ruleset()?);
        let life = if let Some((_, control)) = &self.parent {
            let (numbers, numbered): (Vec<_>, Vec<_>) = numbered.into_iter().unzip();
            let settings = serde_json::json!({ "folder": folders.home(), "variables": variables, "descriptors": numbers });
            let descriptors = ruleset.map(|it| it.0).into_iter().chain(numbered).collect();
            let request = fork::Request {
                settings: settings.to_string(),
                descriptors,
                listener: listener.into(),
                output: output.into(),
            };
            fork::fork(control, (), request)
                .await?
                .ok_or_else(|| io::Error::other("the runtime has ended"))?
        } else {
            let mut command = self.command(output.into())?;
            command
                .envs(variables)
                .env("FISSILE_LISTEN_FD", INHERITED.to_string())
                .current_dir(folders.home());
            let sandbox = ruleset.map(|it| Box::new(it) as _);
            self.spawn(
                command,
                Options {
                    inherited: Some(listener.into()),
                    numbered,
                    sandbox,
                    keeps_orphans: true,
                    ..Options::default()
                },
            )?
        };
        let (ports, children, own, pid) =
            (self.ports.clone(), self.children.clone(), folders.clone(), life.pid);
        let tidy = move || {
            children.lock().remove(&number(pid));
            std::thread::sleep(ORPHANING);
            kill_orphans(&children.lock());
            ports.lock().taken.remove(&port);
            own.remove();
        };
        Ok(Runtime { process: Process::supervise(life, printed, tidy)?, folders, port, bearer })
    }
}

fn number(pid: Pid) -> u32 {
    pid.as_raw_nonzero().get().unsigned_abs()
}

/// An instance keeps its own for as long as it runs. So those that have come to this process are of
/// one that has ended, and had left its group.
fn kill_orphans(started: &HashSet<u32>) {
    let children = tasks::of_process(std::process::id()).flat_map(|task| tasks::children(&task));
    let strays = children
        .filter(|child| !started.contains(child))
        .flat_map(|it| tasks::of_tree(it, usize::MAX));
    for pid in Vec::from_iter(strays).into_iter().filter_map(|(pid, _)| Pid::from_raw(pid as i32)) {
        let _ = kill_process(pid, Signal::KILL);
    }
}
