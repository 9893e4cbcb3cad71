//! A warmed runtime from which instances are forked.

use std::io;
use std::sync::Arc;

use fissile_supervision::fork::{Request, fork};

use super::Channel;
use super::child::Process;
use super::sandbox::View;

pub(super) type Life = fissile_supervision::life::Life<Arc<Parent>>;

pub(super) struct Parent {
    pub process: Process,
    pub control: Channel,
    /// What it sees, and so its children do, unless it is unconfined.
    pub view: Option<View>,
}

impl Parent {
    pub async fn fork(self: Arc<Self>, request: Request) -> io::Result<Life> {
        if let Some(life) = fork(&self.control, self.clone(), request).await? {
            return Ok(life);
        }
        let cause = self.process.end().await;
        Err(io::Error::other(format!("the runtime {cause}{}", self.process.output.tail())))
    }
}
