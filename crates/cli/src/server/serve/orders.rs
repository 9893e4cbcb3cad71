//! What the supervisor and a generation tell each other. They may be different builds, so each passes
//! over a message that it does not know.

use std::io::ErrorKind;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use fissile_processes::Channel;
use fissile_reconcile::vital;
use serde::{Deserialize, Serialize};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use crate::server::Signals;

#[derive(Serialize, Deserialize)]
pub(super) enum Order {
    /// With a channel to the other generation of a reload.
    Meet,
    /// Whether it may hand over, in answer to [`Report::HandingOver`].
    Proceed(bool),
    Drain,
    /// It is not to wait for requests any longer.
    Abort,
    /// No earlier generation is left that could have a request in one of its instances.
    Eldest,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Report {
    /// With its data folder.
    Serving(PathBuf),
    /// The next generation is ready. Once the supervisor agrees, there is no way back.
    HandingOver,
    /// It was signalled itself, or has lost a vital task.
    Stopping,
    Failed(String),
}

/// A generation's end of the link.
pub(super) struct Orders {
    link: Arc<Channel>,
    pub meetings: mpsc::UnboundedReceiver<Channel>,
    verdicts: mpsc::UnboundedReceiver<bool>,
    pub drain: CancellationToken,
    pub abort: CancellationToken,
    pub eldest: CancellationToken,
}

impl Orders {
    /// In the first process, signals are the supervisor's to hear.
    pub fn follow(link: Channel, is_successor: bool) -> Result<Self> {
        let ((meet, meetings), link) = (mpsc::unbounded_channel(), Arc::new(link));
        let (judge, verdicts) = mpsc::unbounded_channel();
        let tokens: [CancellationToken; 3] = Default::default();
        let ([drain, abort, eldest], heard) = (tokens.clone(), link.clone());
        tokio::spawn(async move {
            loop {
                match heard.receive().await {
                    Ok((Order::Meet, mut ends)) => drop(
                        ends.pop()
                            .map(Channel::new)
                            .into_iter()
                            .flatten()
                            .try_for_each(|it| meet.send(it)),
                    ),
                    Ok((Order::Proceed(may), _)) => judge.send(may).unwrap_or_default(),
                    Ok((Order::Drain, _)) => drain.cancel(),
                    Ok((Order::Abort, _)) => abort.cancel(),
                    Ok((Order::Eldest, _)) => eldest.cancel(),
                    Err(error) if error.kind() == ErrorKind::InvalidData => {}
                    // The first process has been killed, and the instances with it.
                    Err(_) => drop(rustix::process::kill_process(
                        rustix::process::getpid(),
                        rustix::process::Signal::KILL,
                    )),
                }
            }
        });
        let [drain, abort, eldest] = tokens;
        let signals = is_successor
            .then(|| anyhow::Ok((Signals::watch()?, signal(SignalKind::hangup())?)))
            .transpose()?;
        let (told, stop) = (link.clone(), drain.clone());
        tokio::spawn(async move {
            match signals {
                // A SIGHUP to every process of that name is one reload.
                Some((mut signals, _unheeded)) => signals.next().await,
                None => vital::death().await,
            }
            stop.cancel();
            told.send(&Report::Stopping, &[]).await
        });
        Ok(Self { link, meetings, verdicts, drain, abort, eldest })
    }

    pub async fn may_hand_over(&mut self) -> bool {
        self.report(&Report::HandingOver).await;
        self.verdicts.recv().await == Some(true)
    }

    pub async fn report(&self, report: &Report) {
        let _ = self.link.send(report, &[]).await;
    }
}
