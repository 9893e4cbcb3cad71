//! What stays in the first process for the server's whole life. It takes the signals, starts a
//! generation for each reload, and speaks to systemd.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use fissile_processes::Channel;
use futures_util::future::OptionFuture;
use rustix::process::{Pid, Signal, kill_process};
use sd_notify::NotifyState;
use tokio::process::Child;
use tokio::signal::unix::{self, SignalKind, signal};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};

use super::launch;
use super::orders::{Order, Report};
use super::upgrade::{Requester, UpgradeSocket};

/// For a new generation to get ready.
const PATIENCE: Duration = Duration::from_secs(60);

/// Counts the generations, from 0.
type Number = u32;

enum Event {
    Reported(Report),
    /// With how, unless that was well.
    Ended(Option<String>),
}

struct Generation {
    link: Arc<Channel>,
    /// `None` for the first.
    pid: Option<Pid>,
    is_eldest: bool,
    /// The cause that it has given for its end.
    failure: Option<String>,
}

struct Reload {
    number: Number,
    deadline: Instant,
    requesters: Vec<Requester>,
}

struct Supervisor {
    program: PathBuf,
    generations: BTreeMap<Number, Generation>,
    events: mpsc::UnboundedSender<(Number, Event)>,
    /// The one that has the sockets, and the last that was started.
    current: Number,
    newest: Number,
    is_ready: bool,
    socket: Option<UpgradeSocket>,
    /// A reload that has been asked for and has not begun, with those who wait for its outcome.
    wanted: Option<Vec<Requester>>,
    reload: Option<Reload>,
    is_stopping: bool,
    failure: Option<String>,
}

pub(super) struct Running(JoinHandle<Result<Supervisor>>);

/// Returns the first generation's end of its link too.
pub(super) fn start() -> Result<(Running, OwnedFd)> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let entered = runtime.enter();
    let [hangup, terminate, interrupt] =
        [SignalKind::hangup(), SignalKind::terminate(), SignalKind::interrupt()].map(signal);
    let (signals, (events, inbox)) = ([hangup?, terminate?, interrupt?], mpsc::unbounded_channel());
    let mut supervisor = Supervisor {
        program: launch::program()?,
        generations: BTreeMap::new(),
        events,
        current: 0,
        newest: 0,
        is_ready: false,
        socket: None,
        wanted: None,
        reload: None,
        is_stopping: false,
        failure: None,
    };
    let (link, theirs) = Channel::pair()?;
    supervisor.watch(link, None);
    drop(entered);
    let work = move || runtime.block_on(supervisor.run(signals, inbox));
    Ok((Running(std::thread::Builder::new().name("supervisor".into()).spawn(work)?), theirs))
}

impl Running {
    /// Waits for the last generation. `first` is how the first one has ended.
    pub fn finish(self, first: Result<()>) -> Result<()> {
        let last = self.0.join().map_err(|_| anyhow!("the supervisor has died"))??;
        match last.failure {
            _ if last.current == 0 => first,
            Some(cause) => Err(anyhow!("{cause}")),
            None => Ok(()),
        }
    }
}

fn notify(states: &[NotifyState<'_>]) {
    if let Err(error) = sd_notify::notify(false, states) {
        tracing::warn!("cannot notify systemd: {error}");
    }
}

impl Supervisor {
    async fn run(
        mut self,
        [mut hangup, mut terminate, mut interrupt]: [unix::Signal; 3],
        mut inbox: mpsc::UnboundedReceiver<(Number, Event)>,
    ) -> Result<Self> {
        let mut has_been_signalled = false;
        while let Some(mut eldest) = self.generations.first_entry() {
            if !std::mem::replace(&mut eldest.get_mut().is_eldest, true) {
                let _ = eldest.get().link.send(&Order::Eldest, &[]).await;
            }
            // The process of a reload that was given up has to go first.
            if self.is_ready
                && self.generations.keys().next_back() == Some(&self.current)
                && !self.is_stopping
                && self.reload.is_none()
                && let Some(requesters) = self.wanted.take()
            {
                self.begin_reload(requesters).await;
            }
            let deadline = self.untried().map(|reload| sleep_until(reload.deadline));
            tokio::select! {
                Some((number, event)) = inbox.recv() => self.handle(number, event).await,
                _ = hangup.recv() => drop(self.wanted.get_or_insert_default()),
                Some(requester) = OptionFuture::from(self.socket.as_ref().map(UpgradeSocket::accept)) => {
                    self.wanted.get_or_insert_default().push(requester);
                }
                Some(()) = OptionFuture::from(deadline) => self.give_up("the new process was not ready within a minute"),
                () = async { tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} } } => {
                    self.stop().await;
                    if std::mem::replace(&mut has_been_signalled, true) {
                        self.tell_all(&Order::Abort).await;
                    }
                }
            }
        }
        Ok(self)
    }

    /// The reload under way, while the old generation can still go on.
    fn untried(&self) -> Option<&Reload> {
        self.reload.as_ref().filter(|reload| reload.number != self.current)
    }

    fn watch(&mut self, link: Channel, mut child: Option<Child>) {
        let (number, link, events) = (self.newest, Arc::new(link), self.events.clone());
        let pid = child.as_ref().and_then(|child| Pid::from_raw(child.id()? as i32));
        self.generations.insert(
            number,
            Generation { link: link.clone(), pid, is_eldest: false, failure: None },
        );
        tokio::spawn(async move {
            let reports = async {
                loop {
                    match link.receive().await {
                        Ok((report, _)) => drop(events.send((number, Event::Reported(report)))),
                        // The kernel says once that the other end had orders unread, and then goes on.
                        Err(error)
                            if [ErrorKind::InvalidData, ErrorKind::ConnectionReset]
                                .contains(&error.kind()) => {}
                        Err(_) => return,
                    }
                }
            };
            let mut end = std::pin::pin!(OptionFuture::from(child.as_mut().map(Child::wait)));
            let status = tokio::select! {
                biased;
                () = reports => end.await,
                // What it has started may still hold its end of the link.
                Some(status) = &mut end, if pid.is_some() => Some(status),
            };
            let how = status.and_then(|status| match status {
                Ok(status) => {
                    (!status.success()).then(|| format!("the process ended with {status}"))
                }
                Err(error) => Some(format!("the process was lost: {error}")),
            });
            events.send((number, Event::Ended(how)))
        });
    }

    async fn tell_all(&self, order: &Order) {
        for generation in self.generations.values() {
            let _ = generation.link.send(order, &[]).await;
        }
    }

    async fn begin_reload(&mut self, requesters: Vec<Requester>) {
        notify(&Vec::from_iter(
            [NotifyState::Reloading].into_iter().chain(NotifyState::monotonic_usec_now()),
        ));
        self.newest += 1;
        self.reload =
            Some(Reload { number: self.newest, deadline: Instant::now() + PATIENCE, requesters });
        if let Err(error) = self.start_successor().await {
            self.give_up(&format!("{error:#}"));
        }
    }

    async fn start_successor(&mut self) -> Result<()> {
        if self.newest == 1 {
            tokio::spawn(fissile_processes::adopt_orphans()?);
        }
        let ((link, theirs), (old_end, new_end)) = (Channel::pair()?, Channel::ends()?);
        link.send(&Order::Meet, &[new_end.as_fd()]).await?;
        let child = launch::successor(&self.program, theirs).spawn();
        self.watch(
            link,
            Some(child.with_context(|| format!("cannot start {}", self.program.display()))?),
        );
        let old =
            self.generations.get(&self.current).ok_or(io::Error::from(ErrorKind::NotFound))?;
        Ok(old.link.send(&Order::Meet, &[old_end.as_fd()]).await?)
    }

    /// The old generation then finds that the new one has gone, and serves on.
    fn give_up(&mut self, cause: &str) {
        let new = self.reload.as_ref().and_then(|reload| self.generations.get(&reload.number)?.pid);
        new.map(|pid| kill_process(pid, Signal::KILL));
        self.end_reload(Err(cause));
    }

    fn end_reload(&mut self, outcome: Result<(), &str>) {
        let Some(Reload { requesters, .. }) = self.reload.take() else { return };
        match outcome {
            Ok(()) => tracing::info!("reloaded: {} serves now", self.program.display()),
            Err(cause) => tracing::error!("cannot reload: {cause}"),
        }
        if !self.is_stopping {
            notify(&[NotifyState::Ready]);
        }
        requesters.into_iter().for_each(|requester| requester.answer(outcome));
    }

    async fn stop(&mut self) {
        if std::mem::replace(&mut self.is_stopping, true) {
            return;
        }
        notify(&[NotifyState::Stopping]);
        (self.socket, self.wanted) = (None, None);
        if self.untried().is_some() {
            self.give_up("the server is stopping");
        }
        self.tell_all(&Order::Drain).await;
    }

    async fn handle(&mut self, number: Number, event: Event) {
        let is_new = self.reload.as_ref().is_some_and(|reload| reload.number == number);
        match event {
            Event::Reported(Report::Serving(_)) if is_new => {
                self.current = number;
                self.end_reload(Ok(()));
            }
            Event::Reported(Report::Serving(folder)) if number == 0 && !self.is_stopping => {
                let socket = UpgradeSocket::bind(&folder);
                self.socket = socket
                    .inspect_err(|why| tracing::warn!("`fissile upgrade` will not work: {why}"))
                    .ok();
                self.is_ready = true;
                notify(&[NotifyState::Ready]);
            }
            Event::Reported(Report::HandingOver) => {
                let may = number == self.current && self.untried().is_some();
                self.current = if may { self.newest } else { self.current };
                if let Some(old) = self.generations.get(&number) {
                    let _ = old.link.send(&Order::Proceed(may), &[]).await;
                }
            }
            Event::Reported(Report::Stopping) if number == self.current => self.stop().await,
            Event::Reported(Report::Failed(cause)) => {
                self.generations.entry(number).and_modify(|it| it.failure = Some(cause));
            }
            Event::Reported(_) => {}
            Event::Ended(how) => {
                let failure = self.generations.remove(&number).and_then(|it| it.failure).or(how);
                if is_new {
                    self.end_reload(Err(failure
                        .as_deref()
                        .unwrap_or("the new process ended without serving")));
                }
                if number == self.current {
                    self.failure = failure;
                    self.stop().await;
                }
            }
        }
    }
}
