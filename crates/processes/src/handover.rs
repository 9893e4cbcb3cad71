//! Hands running instances to the next generation of the server: a message for each, with the
//! descriptors that tie it to the server's life and carry its output.
//!
//! The two may be different builds. So a member that is added here needs a default, and any other change
//! a new [`VERSION`], with which instances are replaced and not adopted.

use std::collections::HashMap;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use fissile_executor::{Adopted, Transfer};
use fissile_link::{Address, Offer};
use fissile_model::ObjectName;
use rustix::process::Pid;
use serde::{Deserialize, Serialize};
use tokio::net::unix::pipe;

use super::child::{Allocation, Folder, Parts, Process};
use super::loading::{Inspection, Serving};
use super::output::Output;
use super::parent::Life;
use super::parent::Parent;
use super::scratch::{Inherited, Scratch};
use super::{Channel, Loaded, ProcessBackend};
use fissile_supervision::Tether;
use fissile_supervision::life::{Witness, watch};

pub const VERSION: u32 = 1;

/// Each refers only to what came before it.
#[derive(Serialize, Deserialize)]
enum Message {
    /// With its lock.
    Scratch(PathBuf),
    /// With its handle, its output and its tether; then its channel to its parent, or a parent's control.
    Process(Box<Running>),
    Instance(Box<Instance>),
    End,
}

#[derive(Serialize, Deserialize)]
struct Running {
    name: String,
    pid: i32,
    folder: PathBuf,
    address: Address,
    key: String,
    /// Those whose logs get its output, each with its uid.
    functions: Vec<(ObjectName, String)>,
    cgroup: Option<(PathBuf, u64)>,
    opened: SystemTime,
    linked: Vec<fissile_fetcher::LinkedFile>,
    /// The name of the one that it was forked from.
    parent: Option<String>,
    is_parent: bool,
}

#[derive(Serialize, Deserialize)]
struct Instance {
    transfer: Transfer,
    process: String,
    grace: Duration,
    /// Its own folder, in a process that it shares.
    tenancy: Option<PathBuf>,
    offer: Option<Offer>,
    address: Option<Address>,
    lease: Option<Address>,
    inspection: Inspection,
}

struct Sender<'a> {
    scratch: Arc<Scratch>,
    to: &'a Channel,
    /// The folders of the processes, and the scratch folders.
    sent: std::collections::HashSet<PathBuf>,
}

impl Sender<'_> {
    /// False if it has ended.
    async fn process(&mut self, process: &Process, control: Option<&Channel>) -> io::Result<bool> {
        if self.sent.contains(&process.folder) {
            return Ok(true);
        }
        let Some((allocation, life)) = process.release().await else { return Ok(false) };
        let (Allocation { name, mut folder, lease, key, output, printed, cgroup }, mut last) =
            (allocation, control);
        let mut parent = None;
        if let Witness::Parent(channel, of) = &life.witness {
            if !Box::pin(self.process(&of.process, Some(&of.control))).await? {
                return Ok(false);
            }
            (parent, last) = (Some(of.process.name.clone()), Some(channel));
        }
        let inherited = folder.within.as_ref().and_then(|it| it.0.as_ref());
        let (scratch, Some(Tether([one, other]))) =
            (inherited.unwrap_or(&self.scratch), &life.tether)
        else {
            return Ok(false);
        };
        if self.sent.insert(scratch.path.clone()) {
            self.to.send(&Message::Scratch(scratch.path.clone()), &[scratch.lock.as_fd()]).await?;
        }
        let running = Running {
            name,
            pid: life.pid.as_raw_nonzero().get(),
            folder: folder.path.take().unwrap_or_default(),
            address: lease.hand_over(),
            key,
            functions: output.functions(),
            cgroup: cgroup.get().map(|it| it.describe()),
            opened: *process.account.opened.lock(),
            linked: process.linked.get().cloned().unwrap_or_default(),
            parent,
            is_parent: control.is_some(),
        };
        let mut descriptors =
            vec![life.handle.as_fd(), printed.as_fd(), one.as_fd(), other.as_fd()];
        descriptors.extend(last.map(Channel::as_fd));
        self.to.send(&Message::Process(running.into()), &descriptors).await?;
        Ok(self.sent.insert(process.folder.clone()))
    }
}

impl ProcessBackend {
    /// Call it when the executor has stopped. The instances that are not named here are ended.
    pub async fn hand_over(&self, transfers: Vec<Transfer>, to: &Channel) -> io::Result<()> {
        let mut all = std::mem::take(&mut *self.instances.lock());
        let scratch = self.scratch.lock().clone().ok_or(io::ErrorKind::NotFound)?;
        let mut sender = Sender { scratch, to, sent: Default::default() };
        for transfer in transfers {
            let Some(Loaded { process, grace, serving, tenancy, .. }) = all.remove(&transfer.id)
            else {
                continue;
            };
            if !sender.process(&process, None).await? {
                continue;
            }
            let Serving { offer, address, lease, shared_code, inspection } = serving;
            shared_code.into_iter().for_each(fissile_fetcher::Pinned::leave);
            let instance = Instance {
                transfer,
                process: process.name.clone(),
                grace,
                tenancy: tenancy.and_then(|(mut own, _)| own.path.take()),
                offer,
                address,
                lease: lease.map(|lease| lease.hand_over()),
                inspection,
            };
            to.send(&Message::Instance(instance.into()), &[]).await?;
        }
        self.runtimes.host.logs.flush().await;
        to.send(&Message::End, &[]).await
    }

    /// Call it before the executor starts, which then adopts them.
    pub async fn take_over(&self, from: &Channel) -> io::Result<()> {
        let (mut folders, mut parents, mut processes) =
            (Vec::new(), HashMap::new(), HashMap::new());
        // Their output is read only once the last generation has written all that it read.
        let mut messages = Vec::new();
        while !matches!(messages.last(), Some((Message::End, _))) {
            messages.push(from.receive().await?);
        }
        for message in messages {
            match message {
                (Message::End, _) => {}
                (Message::Scratch(path), mut lock) => {
                    folders.push(Arc::new(Inherited(
                        lock.pop().map(|it| Scratch { path, lock: it.into() }),
                    )));
                }
                (Message::Process(running), mut descriptors) => {
                    let last = descriptors
                        .drain(descriptors.len().min(4)..)
                        .next()
                        .map(Channel::new)
                        .transpose()?;
                    let (name, opened, linked) =
                        (running.name.clone(), running.opened, running.linked.clone());
                    let (control, parent) = match running.is_parent {
                        true => (last, None),
                        false => (
                            None,
                            last.zip(
                                running.parent.as_ref().and_then(|it| parents.get(it).cloned()),
                            ),
                        ),
                    };
                    let (allocation, life) =
                        self.resume(*running, descriptors, parent, &folders)?;
                    let process = Process::supervise(allocation, life)?;
                    if let Some(control) = control {
                        parents.insert(name, Arc::new(Parent { process, control, view: None }));
                        continue;
                    }
                    self.runtimes.host.enforcer.watch(&process.account);
                    *process.account.opened.lock() = opened;
                    process.keep_linked(linked);
                    processes.insert(name, Arc::new(process));
                }
                (Message::Instance(instance), _) => {
                    let process = processes.get(&instance.process).cloned();
                    self.inherited
                        .lock()
                        .extend(process.map(|process| self.adopted(*instance, process)));
                }
            }
        }
        Ok(())
    }

    fn resume(
        &self,
        running: Running,
        descriptors: Vec<OwnedFd>,
        parent: Option<(Channel, Arc<Parent>)>,
        folders: &[Arc<Inherited>],
    ) -> io::Result<Parts> {
        let (host, lacking) =
            (&self.runtimes.host, || io::Error::other("an instance came without its descriptors"));
        let [handle, printed, one, other] = descriptors.try_into().map_err(|_| lacking())?;
        let witness = match parent {
            Some((channel, parent)) => Witness::Parent(channel, parent),
            None => Witness::Kernel(watch(handle.try_clone()?)?),
        };
        let output = Output::new(host.logs.clone(), &running.name);
        running.functions.iter().for_each(|(function, uid)| output.attribute_to(function, uid));
        let holds_it =
            |it: &&Arc<Inherited>| it.0.iter().any(|it| running.folder.starts_with(&it.path));
        let cgroup = host.cgroups.as_ref().zip(running.cgroup).map(|(all, one)| all.resume(one));
        let allocation = Allocation {
            folder: Folder {
                within: folders.iter().find(holds_it).cloned(),
                path: Some(running.folder),
            },
            name: running.name,
            lease: host.addresses.resume(running.address),
            key: running.key,
            output: output.into(),
            printed: pipe::Receiver::from_owned_fd(printed)?,
            cgroup: cgroup.map_or_else(OnceLock::new, OnceLock::from).into(),
        };
        let pid = Pid::from_raw(running.pid).ok_or_else(lacking)?;
        Ok((allocation, Life { pid, handle, tether: Some(Tether([one, other])), witness }))
    }

    fn adopted(&self, instance: Instance, process: Arc<Process>) -> Adopted {
        let Instance { transfer, grace, tenancy, offer, address, lease, inspection, .. } = instance;
        let lease = lease.map(|address| self.runtimes.host.addresses.resume(address));
        let serving = Serving { offer, address, lease, shared_code: None, inspection };
        let own = tenancy.map(|path| Folder { path: Some(path), within: None });
        let mut running = self.register(grace, process, own, serving);
        if transfer.is_leaving {
            running.leaving = Box::pin(async {});
        }
        let Transfer { function, revision, slots, holders, .. } = transfer;
        Adopted { function, revision, slots, running, holders: Some(holders) }
    }
}
