//! `fissile volume`.

use anyhow::{Result, ensure};
use fissile_model::{Function, FunctionVersion};
use indicatif::HumanBytes;

use super::Session;
use super::flags::Named;
use crate::output::{self, say};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List volumes, with their sizes and functions
    List,
    /// Delete a volume, with all that is in it
    Delete(Named),
}

impl Command {
    pub async fn run(self, session: &Session) -> Result<()> {
        ensure!(
            !session.client.info().await?.kubernetes,
            "in a cluster a volume is a claim: use `kubectl get pvc` or `kubectl delete pvc`"
        );
        match self {
            Self::List => {
                let (volumes, mut functions) =
                    (session.client.volumes().await?, session.all::<Function>().await?);
                for version in session.all::<FunctionVersion>().await? {
                    let mut function = version.as_function();
                    function.metadata.name = version.callee().name;
                    functions.push(function);
                }
                let rows = volumes.into_iter().filter(|it| it.namespace == session.namespace).map(
                    |volume| {
                        let uses = |it: &&Function| {
                            it.volumes()
                                .unwrap_or_default()
                                .iter()
                                .any(|own| own.name == volume.name)
                        };
                        let users: Vec<_> = functions
                            .iter()
                            .filter(uses)
                            .map(|it| it.metadata.name.as_str())
                            .collect();
                        vec![
                            volume.name,
                            HumanBytes(volume.bytes).to_string(),
                            users.join(","),
                            volume.namespace,
                        ]
                    },
                );
                output::table(&["NAME", "SIZE", "FUNCTIONS", "NAMESPACE"], rows);
            }
            Self::Delete(Named { name }) => {
                session.client.delete_volume(&session.name(&name)).await?;
                say(format_args!("volume '{name}' deleted"));
            }
        }
        Ok(())
    }
}
