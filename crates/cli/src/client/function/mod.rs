//! `fissile function`.

mod dead_letters;
mod diff;
mod history;
mod inspect;
mod invocation;
mod invoke;
mod loading;
mod local;
mod log;
mod settings;
mod versions;
mod writing;

use anyhow::Result;
use fissile_model::Function;
pub use loading::{build_and_load, load_all};
pub use settings::{Loading, Settings};
pub use writing::{Source, create, update};

use super::Session;
use super::callee::Qualifier;
use super::flags::{Deletion, Shown};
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
    UpdateContainer(writing::UpdateContainer),
    /// Print its code
    Get(inspect::Inspection),
    /// Show its labels, annotations and conditions
    Getmeta(Shown),
    /// Show its status, its package and its instances
    Describe {
        #[arg(long)]
        name: String,
        #[command(flatten)]
        qualifier: Qualifier,
    },
    /// List functions
    List(Listing),
    /// Delete a function; its versions and aliases go too, and its package and routes stay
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
    Pods(inspect::Inspection),
    /// Print what its instances have printed
    #[command(visible_alias = "logs")]
    Log(log::Log),
    /// Call it, without a route
    Test(invoke::Test),
    /// List its last revisions that loaded
    History(Shown),
    /// Show how the settings and the files of two revisions or versions differ
    Diff(diff::Diff),
    /// Put back its previous revision, or an alias's previous version
    Rollback(history::Rollback),
    /// Keep its code and settings as a version that never changes
    Publish(versions::Publish),
    /// List its versions
    Versions(versions::Versions),
    /// Delete its older versions that nothing needs
    GcVersions(versions::Collect),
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
            Self::UpdateContainer(update) => update.run(session).await,
            Self::Get(inspection) => inspection.code(session).await,
            Self::Getmeta(shown) => inspect::metadata(session, &shown).await,
            Self::Describe { name, qualifier } => {
                inspect::describe(session, &name, &qualifier).await
            }
            Self::List(listing) => listing.print::<Function>(session, |_| true).await,
            Self::Delete { name, deletion } => {
                session.delete::<Function>("function", &name, &deletion).await
            }
            Self::Pods(inspection) => inspection.instances(session).await,
            Self::History(shown) => history::list(session, &shown).await,
            Self::Diff(diff) => diff.run(session).await,
            Self::Rollback(rollback) => rollback.run(session).await,
            Self::Publish(publish) => publish.run(session).await,
            Self::Versions(versions) => versions.run(session).await,
            Self::GcVersions(collect) => collect.run(session).await,
            Self::Log(log) => log.run(session).await,
            Self::Test(test) => test.run(session).await,
            Self::Dlq(command) => command.run(session).await,
            Self::RunLocal(local) => local.run().await,
        }
    }
}
