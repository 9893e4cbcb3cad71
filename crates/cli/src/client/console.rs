//! `fissile console`: opens the web console, signed in.

use std::process::{Command, Stdio};

use anyhow::Result;

use super::Session;
use crate::folders::variable;
use crate::output;

#[derive(clap::Args)]
pub struct Console {
    /// Only print the link, which works once and for two minutes
    #[arg(long)]
    no_open: bool,
    /// Open nothing, but end every browser's session and revoke unused links
    #[arg(long, conflicts_with = "no_open")]
    sign_out_all: bool,
}

impl Console {
    pub async fn run(self, session: &Session) -> Result<()> {
        if self.sign_out_all {
            session.client.sign_out_all().await?;
            output::say("Every console session has ended");
            return Ok(());
        }
        let link = session.client.console_link().await?;
        output::say(&link);
        if !self.no_open && !open(&link) {
            output::note("No browser was found. Open the link within two minutes.");
        }
        if session.is_forwarded() {
            output::note("The console is forwarded from the cluster until Ctrl-C.");
            std::future::pending::<()>().await;
        }
        Ok(())
    }
}

fn open(link: &str) -> bool {
    let chosen = variable("BROWSER").unwrap_or_default();
    let system = if cfg!(target_os = "macos") { "open" } else { "xdg-open" };
    chosen.split(':').chain([system]).filter(|program| !program.is_empty()).any(|program| {
        let mut command = Command::new(program);
        command.arg(link).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        command.env_remove("FISSILE_TOKEN").spawn().is_ok()
    })
}
