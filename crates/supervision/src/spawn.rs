//! Starts a command as the leader of a new group, in a sandbox if there is one.
//!
//! Only a new process can be the first of a PID namespace. So with namespaces, the process that the
//! standard library forks clones a sibling, tells its number and ends, and the sibling runs the
//! command. No process stands between the server and an instance.
//!
//! An instance must outlast a generation of the server that a reload has started. So there the clone
//! is an ordinary child, which passes to the server's first process when the go-between ends.
#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::mpsc;

use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{
    Pid, PidfdFlags, Resource, Rlimit, Signal, WaitOptions, getpid, pidfd_open,
    set_child_subreaper, set_parent_process_death_signal, setpgid, setrlimit, waitpid,
};

/// The number that an inherited descriptor gets. Node.js hands high ones on to its children.
pub const INHERITED: RawFd = 3;
const NAMESPACES: libc::c_int =
    libc::CLONE_NEWUSER | libc::CLONE_NEWNS | libc::CLONE_NEWPID | libc::CLONE_NEWIPC;

/// What a new process does to confine itself, before it runs its command.
pub trait Confinement: Send + Sync {
    /// Whether it is to start in namespaces of its own.
    fn has_namespaces(&self) -> bool;

    /// It runs between fork and exec, and so may neither allocate nor lock.
    fn carry_out(&self) -> io::Result<()>;
}

#[derive(Default)]
pub struct Options {
    pub inherited: Option<OwnedFd>,
    /// Further ones, each with the number that it gets. None may have such a number now.
    pub numbered: Vec<(RawFd, OwnedFd)>,
    pub sandbox: Option<Box<dyn Confinement>>,
    /// The list of processes of the cgroup that it is to be in.
    pub cgroup: Option<File>,
    /// All that it starts is to stay its descendant, where that can be counted.
    pub keeps_orphans: bool,
    /// The most processes and threads in its user namespace, if it gets one. Root has no such limit.
    pub tasks: Option<u64>,
    /// It is to be the child of the server's first process, which this is not.
    pub passes_up: bool,
}

/// The caller must wait for the process. It is killed when the thread that started it ends, so that
/// is one which never does.
pub fn spawn(command: Command, options: Options) -> io::Result<Pid> {
    type Order = (Command, Options, mpsc::Sender<io::Result<Pid>>);
    static ORDERS: Mutex<Option<mpsc::Sender<Order>>> = Mutex::new(None);
    let (mut orders, (reply, outcome)) = (ORDERS.lock(), mpsc::channel());
    if orders.is_none() {
        let (sender, inbox) = mpsc::channel::<Order>();
        let work = move || {
            for (command, options, reply) in inbox {
                let _ = reply.send(start(command, options));
            }
        };
        std::thread::Builder::new().name("spawner".into()).spawn(work)?;
        *orders = Some(sender);
    }
    if let Some(orders) = &*orders {
        let _ = orders.send((command, options, reply));
    }
    drop(orders);
    outcome.recv().map_err(io::Error::other)?
}

fn start(mut command: Command, options: Options) -> io::Result<Pid> {
    let (server, (mut numbers, teller)) = (pidfd_open(getpid(), PidfdFlags::empty())?, io::pipe()?);
    let confined = options.sandbox.as_ref().is_some_and(|it| it.has_namespaces());
    let has_go_between = confined || options.passes_up;
    let prepare = move || {
        if let Some(members) = &options.cgroup {
            rustix::io::write(members, b"0")?;
        }
        if has_go_between {
            let go_between = pidfd_open(getpid(), PidfdFlags::empty())?;
            let flags = libc::SIGCHLD
                | if confined { NAMESPACES } else { 0 }
                | if options.passes_up { 0 } else { libc::CLONE_PARENT };
            // SAFETY: without a stack or shared memory this is a fork, by a process of one thread.
            match unsafe { libc::syscall(libc::SYS_clone, flags, 0, 0, 0, 0) } {
                -1 => return Err(io::Error::last_os_error()),
                // The signal at a parent's death must not be for the go-between's.
                0 if options.passes_up => {
                    rustix::io::retry_on_intr(|| {
                        poll(&mut [PollFd::new(&go_between, PollFlags::IN)], None)
                    })?;
                }
                0 => {}
                sibling => {
                    let _ = rustix::io::write(&teller, &(sibling as i32).to_ne_bytes());
                    // SAFETY: it ends this process without running any of the server's code.
                    unsafe { libc::_exit(0) }
                }
            }
        }
        options.sandbox.as_ref().map_or(Ok(()), |it| it.carry_out())?;
        if let Some(most) = options.tasks.filter(|_| confined) {
            // It fails if the server's own limit is lower.
            let _ = setrlimit(Resource::Nproc, Rlimit { current: Some(most), maximum: Some(most) });
        }
        if options.keeps_orphans {
            set_child_subreaper(Some(getpid()))?;
        }
        // The server may have been started with these ignored, as in a shell's background or under nohup.
        for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT] {
            // SAFETY: it installs no handler.
            unsafe { libc::signal(signal, libc::SIG_DFL) };
        }
        setpgid(None, None)?;
        set_parent_process_death_signal(Some(Signal::KILL))?;
        // The server may have ended before that took effect.
        if poll(&mut [PollFd::new(&server, PollFlags::IN)], Some(&Timespec::default()))? > 0 {
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        // SAFETY: it only marks what the server itself has inherited, so that exec closes it.
        unsafe {
            libc::syscall(
                libc::SYS_close_range,
                INHERITED,
                libc::c_uint::MAX,
                libc::CLOSE_RANGE_CLOEXEC,
            )
        };
        let numbered = options.numbered.iter().map(|(number, descriptor)| (*number, descriptor));
        for (number, descriptor) in
            numbered.chain(options.inherited.iter().map(|it| (INHERITED, it)))
        {
            // SAFETY: whatever had that number is the server's, and exec would close it.
            unsafe {
                libc::dup2(descriptor.as_raw_fd(), number);
                libc::fcntl(number, libc::F_SETFD, 0);
            }
        }
        Ok(())
    };
    // SAFETY: between fork and exec the closure makes only system calls, and neither allocates
    // nor locks.
    let forked = unsafe { command.pre_exec(prepare) }.spawn();
    drop(command);
    let mut number = [0; 4];
    let sibling = has_go_between.then(|| {
        numbers
            .read_exact(&mut number)
            .ok()
            .and_then(|()| Pid::from_raw(i32::from_ne_bytes(number)))
    });
    match (forked, sibling) {
        (Ok(child), None) => Ok(Pid::from_child(&child)),
        (Ok(mut go_between), Some(sibling)) => {
            go_between.wait()?;
            sibling.ok_or_else(|| io::Error::other("it was lost as it started"))
        }
        (Err(error), sibling) => {
            let _ = sibling.flatten().map(|failed| waitpid(Some(failed), WaitOptions::empty()));
            Err(error)
        }
    }
}
