//! `fissile token`.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use fissile_client::http_for;
use reqwest::StatusCode;
use serde_json::{Value, json};

use super::{GlobalOptions, Session};
use crate::folders::variable;
use crate::output;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Log in at the router, and print the token
    Create {
        #[arg(long)]
        username: String,
        #[arg(long)]
        password: String,
        /// The login path
        #[arg(long, value_name = "PATH", env = "FISSION_AUTH_URI", default_value = "/auth/login")]
        authuri: String,
    },
}

impl Command {
    pub async fn run(self, global: GlobalOptions) -> Result<()> {
        let Self::Create { username, password, authuri } = self;
        // Who only logs in has no right to the install's own credentials.
        let session = match variable(Session::ROUTER_VARIABLE) {
            Some(_) => Session::of(super::connect()?),
            None => Session::open(global).await?,
        };
        let mut url = session.router_url().await?;
        url.set_path(&authuri);
        let login = http_for(&url)?
            .post(url.clone())
            .json(&json!({ "username": username, "password": password }));
        let response = login
            .timeout(Duration::from_secs(30))
            .send()
            .await
            .context("cannot reach the router")?;
        match response.status() {
            StatusCode::CREATED => output::say(
                response.json::<Value>().await?["accesstoken"]
                    .as_str()
                    .context("the answer has no token")?,
            ),
            StatusCode::UNAUTHORIZED => bail!("{}", response.text().await?.trim()),
            status => bail!("{url} answered {status}; is the router running with --auth?"),
        }
        Ok(())
    }
}
