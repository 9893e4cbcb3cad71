//! `fissile function`.

mod dead_letters;
mod inspect;
mod invocation;
mod invoke;
mod loading;
mod local;
mod log;
mod settings;
mod writing;

use anyhow::Result;
use fissile_model::Function;
pub use loading::{build_and_load, load_all};
pub use settings::{Loading, Settings};
pub use writing::{Source, create, update};

use super::Session;
use super::flags::{Deletion, Named, Shown};
use super::listing::Listing;
use super::wait::Wait;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Create a function and load it; if it does not load, nothing is kept
    Create(writing::Create),
    /// Change what the flags name, and load it; if it does not load, the last good code serves on
    Update(writing::Update),
    /// Create a function from any HTTP server, which must listen on $PORT
    #[command(visible_alias = "runc")]
    RunContainer(writing::Container),
    /// Change such a function
    #[command(visible_alias = "updatec")]
    UpdateContainer(writing::Container),
    /// Print its code
    Get(Shown),
    /// Show its labels, annotations and conditions
    Getmeta(Shown),
    /// Show its status, its package and its instances
    Describe(Named),
    /// List functions
    List(Listing),
    /// Delete a function; its package and routes stay
    Delete {
        #[arg(long)]
        name: String,
        #[command(flatten)]
        deletion: Deletion,
    },
    /// Wait until it has a condition
    Wait(Wait),
    /// List its instances
    #[command(visible_aliases = ["pod", "po"])]
    Pods(Shown),
    /// Print what its instances have printed
    #[command(visible_alias = "logs")]
    Log(log::Log),
    /// Call it, without a route
    Test(invoke::Test),
    /// Dead letters: the calls and messages that were given up
    #[command(subcommand)]
    Dlq(dead_letters::Command),
    /// Run a file or a folder here, with no server
    #[command(visible_alias = "runl")]
    RunLocal(local::Local),
}

impl Command {
    pub async fn run(self, session: &Session) -> Result<()> {
        match self {
            Self::Wait(wait) => wait.run::<Function>(session).await,
            Self::Create(create) => create.run(session).await,
            Self::Update(update) => update.run(session).await,
            Self::RunContainer(container) => container.create(session).await,
            Self::UpdateContainer(container) => container.update(session).await,
            Self::Get(shown) => inspect::code(session, &shown).await,
            Self::Getmeta(shown) => inspect::metadata(session, &shown).await,
            Self::Describe(Named { name }) => inspect::describe(session, &name).await,
            Self::List(listing) => listing.print::<Function>(session, |_| true).await,
            Self::Delete { name, deletion } => {
                session.delete::<Function>("function", &name, &deletion).await
            }
            Self::Pods(shown) => shown.print_instances::<Function>(session, None).await,
            Self::Log(log) => log.run(session).await,
            Self::Test(test) => test.run(session).await,
            Self::Dlq(command) => command.run(session).await,
            Self::RunLocal(local) => local.run().await,
        }
    }
}
