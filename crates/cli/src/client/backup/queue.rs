//! The queued calls and dead letters of an export and of an import. In the file, each is a line of
//! base64.

use std::collections::HashSet;
use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Write};

use anyhow::{Context, Result};
use fissile_client::Client;
use fissile_model::Base64;
use fissile_model::api::QueuePage;
use fissile_model::call::Call;

use crate::output::{self, count, say};

/// Returns how many there are.
pub async fn save(client: &Client, namespaces: &[Option<&str>], to: &File) -> Result<usize> {
    let (mut to, mut saved) = (BufWriter::new(to), 0);
    for namespace in namespaces {
        let write = |call: Base64| {
            saved += 1;
            anyhow::Ok(writeln!(to, "{}", serde_json::to_string(&call)?)?)
        };
        client
            .read_queue(*namespace, write)
            .await
            .context("cannot export the queue; --no-queue leaves it out")?;
    }
    Ok(to.flush().map(|()| saved)?)
}

pub struct Restore<'a> {
    pub into: Option<&'a str>,
    /// The calls may have been made since, or may yet be, by the functions that they were queued for.
    pub may_repeat: bool,
    pub dry_run: bool,
}

impl Restore<'_> {
    /// Returns whether there was anything to restore.
    pub async fn run(self, client: &Client, saved: File) -> Result<bool> {
        // A call that has died since the export is not queued again either.
        let mut present = HashSet::new();
        let note = |call: Base64| {
            let call = Call::decode(&call.0)?;
            present.extend(
                [None, call.delivery.died_at.map(String::from)]
                    .map(|it| (call.namespace.clone(), call.id.clone(), it)),
            );
            anyhow::Ok(())
        };
        client.read_queue(self.into, note).await?;
        let (mut page, mut bytes, [mut calls, mut letters, mut left]) =
            (QueuePage::default(), 0, [0; 3]);
        for line in BufReader::new(saved).lines() {
            let mut call = Call::decode(&serde_json::from_str::<Base64>(&line?)?.0)?;
            let died = call.delivery.died_at.map(String::from);
            call.namespace = self.into.map_or(call.namespace, String::from);
            match died {
                _ if present.contains(&(call.namespace.clone(), call.id.clone(), died.clone())) => {
                    continue;
                }
                Some(_) => letters += 1,
                None if self.may_repeat => {
                    left += 1;
                    continue;
                }
                None => calls += 1,
            }
            let encoded = call.encode();
            bytes += encoded.len();
            page.calls.push(Base64(encoded));
            if page.calls.len() == QueuePage::MOST_CALLS || bytes >= QueuePage::MOST_BYTES / 16 {
                self.send(client, std::mem::take(&mut page)).await?;
                bytes = 0;
            }
        }
        self.send(client, page).await?;
        if left > 0 {
            output::warn(format_args!(
                "left out {} that this install may have made already; --requeue brings such calls too",
                count(left, "queued call")
            ));
        }
        if calls + letters > 0 {
            let verb = if self.dry_run { "Would restore" } else { "Restored" };
            say(format_args!(
                "{verb} {} and {}",
                count(calls, "queued call"),
                count(letters, "dead letter")
            ));
        }
        Ok(calls + letters > 0)
    }

    async fn send(&self, client: &Client, page: QueuePage) -> Result<()> {
        if self.dry_run || page.calls.is_empty() {
            return Ok(());
        }
        client
            .add_to_queue(&page)
            .await
            .context("cannot restore the queue; --no-queue leaves it out")
    }
}
