//! `fissile check`: whether an install is healthy, and what would not carry over from Fission.

mod carrying;
mod health;
mod routes;

use std::fmt::Display;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use carrying::Inventory;

use super::{GlobalOptions, Session, cluster};
use crate::output::say;

#[derive(clap::Args)]
pub struct Check {
    /// YAML or JSON files, folders of them, or - for standard input [default: the server, or the
    /// kubeconfig's cluster]
    #[arg(value_name = "FILE", conflicts_with = "pre")]
    files: Vec<PathBuf>,
    /// Only check that the cluster is new enough
    #[arg(long)]
    pre: bool,
    /// Exit 1 if a check fails. With false it exits 0 all the same, as Fission's does
    #[arg(long, value_name = "BOOL", action = clap::ArgAction::Set, num_args = 0..=1, require_equals = true, default_value_t = true, default_missing_value = "true")]
    strict: bool,
}

/// Prints each as it comes.
#[derive(Default)]
struct Verdicts {
    failures: usize,
}

impl Verdicts {
    fn pass(&self, what: impl Display) {
        say(format_args!("√ {what}"));
    }

    fn fail(&mut self, what: impl Display, fix: impl Display) {
        self.failures += 1;
        let line = |text: String| say(text.replace(char::is_control, " "));
        line(format!("× {what}"));
        line(format!("  Fix: {fix}"));
    }

    /// Gives what passed.
    fn judge<T>(
        &mut self,
        what: &str,
        outcome: Result<T, impl Into<anyhow::Error>>,
        fix: &str,
    ) -> Option<T> {
        outcome
            .inspect(|_| self.pass(what))
            .map_err(|error| self.fail(format_args!("{what}: {:#}", error.into()), fix))
            .ok()
    }
}

impl Check {
    pub async fn run(self, options: GlobalOptions) -> Result<()> {
        let mut verdicts = Verdicts::default();
        if !self.files.is_empty() {
            Inventory::of_files(&self.files, &options.namespace_or("default"), &mut verdicts)?
                .judge(&mut verdicts);
        } else if self.pre || Session::prefers_a_cluster(&options).await? {
            self.of_cluster(&options, &mut verdicts).await;
        } else {
            let session = Session::open(options).await?;
            if let Some(install) = health::of_server(&session, &mut verdicts).await {
                Inventory::of_server(&session.client, install).await?.judge(&mut verdicts);
            }
        }
        ensure!(
            !self.strict || verdicts.failures == 0,
            "{} of the checks failed",
            verdicts.failures
        );
        Ok(())
    }

    async fn of_cluster(&self, options: &GlobalOptions, verdicts: &mut Verdicts) -> Option<()> {
        let api = health::of_kubernetes(
            cluster::connect(options.kube_context.as_deref()).await,
            verdicts,
        )
        .await?;
        if self.pre {
            return None;
        }
        let mut install = None;
        if let Some(session) = health::of_pods(&api, options.given_namespace(), verdicts).await {
            install = health::of_server(&session, verdicts).await;
        }
        let inventory = Inventory::of_cluster(api, install).await;
        verdicts
            .judge(
                "the cluster's resources can be read",
                inventory,
                "use an account that may list them in every namespace",
            )?
            .judge(verdicts);
        None
    }
}
