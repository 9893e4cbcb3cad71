//! `fissile token`.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use fissile_client::http_for;
use fissile_model::token::{Role, Token};
use reqwest::StatusCode;
use serde_json::{Value, json};

use super::{GlobalOptions, Session};
use crate::folders::variable;
use crate::output;
use crate::values::duration;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make a named token for the API and print it, once; or log in at the router, with --username
    Create(Create),
    /// The named tokens
    List {
        #[arg(short, long, value_name = "FORMAT")]
        output: Option<output::Format>,
    },
    /// End a named token at once
    #[command(visible_alias = "delete")]
    Revoke {
        #[arg(long)]
        name: String,
    },
}

#[derive(clap::Args)]
pub struct Create {
    /// What the server's log calls it
    #[arg(
        long,
        requires = "role",
        required_unless_present = "username",
        conflicts_with = "username"
    )]
    name: Option<String>,
    /// read changes nothing and sees no Secret's values; deploy does all within its namespaces
    #[arg(long, value_parser = ["read", "deploy"], requires = "name")]
    role: Option<String>,
    /// Those that it is for [default: that of --namespace, or for reading all]
    #[arg(long, value_name = "NAMES", value_delimiter = ',', requires = "name")]
    namespaces: Vec<String>,
    /// After how long it ends, such as 720h [default: never]
    #[arg(long, value_name = "TIME", value_parser = duration, requires = "name")]
    expires: Option<Duration>,
    #[arg(long, requires = "password", help_heading = LOGIN)]
    username: Option<String>,
    #[arg(long, requires = "username", help_heading = LOGIN)]
    password: Option<String>,
    /// The login path
    #[arg(long, value_name = "PATH", env = "FISSION_AUTH_URI", default_value = "/auth/login", help_heading = LOGIN)]
    authuri: String,
}

const LOGIN: &str = "For a router with --auth";

impl Command {
    pub async fn run(self, global: GlobalOptions) -> Result<()> {
        match self {
            Self::Create(create) if create.username.is_some() => {
                return create.log_in(global).await;
            }
            Self::Create(create) => return create.name_one(global).await,
            Self::List { output } => {
                let all = Session::open(global).await?.client.tokens().await?;
                if !output::structured(output, &all)? {
                    output::table(
                        &["NAME", "ROLE", "NAMESPACES", "CREATED", "EXPIRES"],
                        all.into_iter().map(row),
                    );
                }
            }
            Self::Revoke { name } => {
                Session::open(global).await?.client.revoke_token(&name).await?;
                output::say(format_args!("token '{name}' revoked"));
            }
        }
        Ok(())
    }
}

fn row(Token { name, role, namespaces, expires, created, .. }: Token) -> Vec<String> {
    let role = if role == Role::Read { "read" } else { "deploy" };
    let namespaces = if namespaces.is_empty() { "all".into() } else { namespaces.join(",") };
    vec![name, role.into(), namespaces, created, expires.unwrap_or_else(|| "never".into())]
}

impl Create {
    async fn name_one(mut self, global: GlobalOptions) -> Result<()> {
        if self.namespaces.is_empty() {
            self.namespaces.extend(global.given_namespace().map(String::from));
        }
        // A time is kept to the second, and is rounded up.
        let end = |length| jiff::Timestamp::now().checked_add(length + Duration::from_millis(999));
        let token = Token {
            name: self.name.unwrap_or_default(),
            role: if self.role.as_deref() == Some("deploy") { Role::Deploy } else { Role::Read },
            namespaces: self.namespaces,
            expires: self
                .expires
                .map(end)
                .transpose()
                .context("--expires is too long")?
                .map(|it| format!("{it:.0}")),
            created: String::new(),
            secret: None,
        };
        let made = Session::open(global).await?.client.create_token(&token).await?;
        output::say(made.secret.context("the answer has no token")?);
        output::note("This is the only time that it is shown. Use it as FISSILE_TOKEN.");
        Ok(())
    }

    async fn log_in(self, global: GlobalOptions) -> Result<()> {
        let Self { username, password, authuri, .. } = self;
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
