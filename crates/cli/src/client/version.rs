//! `fissile version`, in the form that Fission gives it.

use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};

use super::{GlobalOptions, Session};
use crate::output::{self, Format};

pub const VERSION: &str = env!("CARGO_PKG_VERSION");
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct Version {
    /// Ask no server
    #[arg(long)]
    client_only: bool,
}

impl Version {
    /// Scripts expect it to succeed without a server too.
    pub async fn run(self, global: GlobalOptions) -> Result<()> {
        let mut server = None;
        if !self.client_only {
            let asking = async { anyhow::Ok(Session::open(global).await?.client.info().await?) };
            match tokio::time::timeout(PATIENCE, asking)
                .await
                .unwrap_or_else(|late| Err(late.into()))
            {
                Ok(info) => server = Some(info.version),
                Err(error) => {
                    output::note(format_args!("The server's version is unknown: {error:#}"))
                }
            }
        }
        output::structured(Some(Format::Yaml), &versions(server.as_deref())).map(drop)
    }
}

/// A release archive's build sets the date and the commit.
pub fn versions(server: Option<&str>) -> Value {
    let core = |version: &str, date: Option<&str>, commit: Option<&str>| {
        let (date, commit) = (date.unwrap_or_default(), commit.unwrap_or_default());
        json!({ "fission/core": { "BuildDate": date, "GitCommit": commit, "Version": version } })
    };
    json!({
        "client": core(VERSION, option_env!("FISSILE_BUILD_DATE"), option_env!("FISSILE_COMMIT")),
        "server": server.map_or(json!({}), |version| core(version, None, None)),
    })
}
