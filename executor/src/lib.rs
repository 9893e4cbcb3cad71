//! Keeps instances of functions running, as many as their traffic needs, and shares their slots
//! among routers. [`scheduler`] decides; a [`Backend`] starts and stops.

mod backend;
mod catalog;
mod driver;
mod figures;
mod handle;
mod history;
mod ledger;
mod link;
mod metrics;
mod pool_size;
mod record;
mod remote;
pub mod scheduler;
mod standing;
mod status;

pub use backend::{Adopted, Backend, Checks, Launch, Pool, Running, Standing, Transfer};
pub use handle::Executor;
pub use history::History;
pub use remote::Remote;
