//! The commands that talk to a server. Their names, flags, columns and success lines are Fission's.

mod alias;
mod archive;
mod backup;
mod callee;
mod canary;
mod check;
mod cluster;
mod code;
mod configuration;
mod console;
mod deploy;
mod env_file;
mod environment;
mod events;
mod flags;
mod function;
mod handover;
mod ingress;
mod listing;
mod manifest;
mod package;
mod provisioning;
mod reconcile;
mod route;
mod session;
mod spec;
mod support;
mod token;
mod top;
mod version;
mod volume;
mod wait;

use anyhow::Result;
pub use cluster::token_in;
pub use env_file::read as read_variables;
use fissile_model::{ConfigMap, Secret};
#[cfg(test)]
pub use manifest::CLASSES;
use session::Session;
pub use session::{GlobalOptions, connect};
pub use spec::Drafting;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Build the app in a folder, serve it, and print its URL. Run again, it updates
    Deploy(Box<deploy::Deploy>),
    /// Language runtimes
    #[command(subcommand, visible_alias = "env")]
    Environment(Box<environment::Command>),
    /// The code of functions
    #[command(subcommand, visible_alias = "pkg")]
    Package(Box<package::Command>),
    /// Code that is too large to be inline
    #[command(subcommand, visible_alias = "ar")]
    Archive(archive::Command),
    /// Functions
    #[command(subcommand, visible_alias = "fn")]
    Function(Box<function::Command>),
    /// Names for versions of functions, which can be moved and rolled back
    #[command(subcommand)]
    Alias(Box<alias::Command>),
    /// Routes from URLs to functions
    #[command(subcommand, visible_aliases = ["route", "ht"])]
    Httptrigger(Box<route::Command>),
    /// Calls on a schedule
    #[command(subcommand, visible_aliases = ["tt", "timer"])]
    Timetrigger(Box<events::timer::Command>),
    /// Calls for the messages of a broker
    #[command(subcommand, visible_alias = "mqt")]
    Mqtrigger(Box<events::queue::Command>),
    /// Calls for changes of Kubernetes objects
    #[command(subcommand, visible_alias = "w")]
    Watch(Box<events::watch::Command>),
    /// Stepwise moves of a route's traffic to a new function
    #[command(subcommand, visible_alias = "canary-config")]
    Canary(Box<canary::Command>),
    /// An application as a folder of files
    #[command(subcommand, visible_alias = "specs")]
    Spec(spec::Command),
    /// Kubernetes Ingresses
    #[command(subcommand)]
    Ingress(ingress::Command),
    /// Confidential values for functions
    #[command(subcommand)]
    Secret(configuration::Command),
    /// Settings for functions
    #[command(subcommand, visible_alias = "cm")]
    Configmap(configuration::Command),
    /// Functions' folders that last, on one machine
    #[command(subcommand)]
    Volume(volume::Command),
    /// Show each function's rate, errors, latency, instances and backlog, live
    Top(top::Top),
    /// Open the web console, signed in
    Console(console::Console),
    /// Named tokens for the API, and tokens for a router that wants a JWT
    #[command(subcommand)]
    Token(token::Command),
    /// Save resources, secrets, archives, volumes and queued calls to a file: a backup, or a way to another install
    Export(backup::Export),
    /// Create what such a file holds
    Import(backup::Import),
    /// Check an install's health, and list what would not carry over from Fission
    Check(check::Check),
    /// Print the versions of this program and of the server
    Version(version::Version),
    /// For asking for help
    #[command(subcommand)]
    Support(support::Command),
}

pub fn run(command: Command, global: GlobalOptions, drafting: Option<Drafting>) -> Result<()> {
    if let (Command::Deploy(_), Some(drafting)) = (&command, &drafting) {
        drafting.ensure_folder()?;
    }
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        // It is not opened for a command that needs no server.
        let mut opened = None;
        let session = async {
            let session = match drafting {
                Some(drafting) => Session::drafting(&global, drafting)?,
                None => Session::open(global.clone()).await?,
            };
            anyhow::Ok(&*opened.insert(session))
        };
        dispatch(command, global.clone(), session).await?;
        opened.and_then(|session| session.drafts).map_or(Ok(()), spec::Drafts::finish)
    })
}

async fn dispatch<'a>(
    command: Command,
    global: GlobalOptions,
    session: impl Future<Output = Result<&'a Session>>,
) -> Result<()> {
    match command {
        Command::Deploy(deploy) => deploy.run(session.await?).await,
        Command::Volume(command) => command.run(session.await?).await,
        Command::Environment(command) => command.run(session.await?).await,
        Command::Package(command) => command.run(session.await?).await,
        Command::Archive(archive::Command::FromFission(handover)) => {
            handover.run(handover::Direction::FromFission, global).await
        }
        Command::Archive(archive::Command::ToFission(handover)) => {
            handover.run(handover::Direction::ToFission, global).await
        }
        Command::Archive(archive::Command::Stored(command)) => command.run(session.await?).await,
        Command::Function(command) => match *command {
            function::Command::RunLocal(local) => local.run().await,
            command => command.run(session.await?).await,
        },
        Command::Alias(command) => command.run(session.await?).await,
        Command::Httptrigger(command) => command.run(session.await?).await,
        Command::Timetrigger(command) => match *command {
            events::timer::Command::Showschedule(preview) => preview.run(),
            command => command.run(session.await?).await,
        },
        Command::Mqtrigger(command) => command.run(session.await?).await,
        Command::Watch(command) => command.run(session.await?).await,
        Command::Canary(command) => command.run(session.await?).await,
        Command::Spec(command) => command.run(global).await,
        Command::Ingress(command) => command.run(global).await,
        Command::Secret(command) => command.run::<Secret>(session.await?).await,
        Command::Configmap(command) => command.run::<ConfigMap>(session.await?).await,
        Command::Top(top) => top.run(session.await?).await,
        Command::Console(console) => console.run(session.await?).await,
        Command::Token(command) => command.run(global).await,
        Command::Export(export) => export.run(global).await,
        Command::Import(import) => import.run(global).await,
        Command::Check(check) => check.run(global).await,
        Command::Version(version) => version.run(global).await,
        Command::Support(command) => command.run(global).await,
    }
}
