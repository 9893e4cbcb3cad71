//! The commands that talk to a server. Their names, flags, columns and success lines are Fission's.

mod cluster;
mod code;
mod configuration;
mod environment;
mod flags;
mod function;
mod listing;
mod package;
mod route;
mod session;
mod token;

use anyhow::Result;
pub use cluster::token_in;
use fissile_model::{ConfigMap, Secret};
use session::Session;
pub use session::{Place, connect};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Language runtimes
    #[command(subcommand, visible_alias = "env")]
    Environment(environment::Command),
    /// The code of functions
    #[command(subcommand, visible_alias = "pkg")]
    Package(package::Command),
    /// Functions
    #[command(subcommand, visible_alias = "fn")]
    Function(Box<function::Command>),
    /// Routes from URLs to functions
    #[command(subcommand, visible_aliases = ["route", "ht"])]
    Httptrigger(route::Command),
    /// Confidential values for functions
    #[command(subcommand)]
    Secret(configuration::Command),
    /// Settings for functions
    #[command(subcommand, visible_alias = "cm")]
    Configmap(configuration::Command),
    /// Tokens for a router that wants a JWT
    #[command(subcommand)]
    Token(token::Command),
}

pub fn run(command: Command, place: Place) -> Result<()> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        // It needs no server, and must not go looking for one.
        let command = match command {
            Command::Function(function) => match *function {
                function::Command::RunLocal(local) => return local.run().await,
                other => Command::Function(other.into()),
            },
            other => other,
        };
        let session = &Session::open(place).await?;
        match command {
            Command::Environment(command) => command.run(session).await,
            Command::Package(command) => command.run(session).await,
            Command::Function(command) => command.run(session).await,
            Command::Httptrigger(command) => command.run(session).await,
            Command::Secret(command) => command.run::<Secret>(session).await,
            Command::Configmap(command) => command.run::<ConfigMap>(session).await,
            Command::Token(command) => command.run(session).await,
        }
    })
}
