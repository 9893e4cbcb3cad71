//! Keeps instances of functions running, as many as their traffic needs, and shares their slots
//! among routers. [`scheduler`] decides; a [`Backend`] starts and stops.

mod backend;
mod catalog;
mod driver;
mod handle;
mod link;
mod metrics;
mod pool_size;
pub mod process;
pub mod scheduler;
mod status;

pub use backend::{Adopted, Backend, Launch, Pool, Running};
pub use handle::Executor;
