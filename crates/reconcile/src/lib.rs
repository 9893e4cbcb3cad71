//! What every controller runs on. It knows objects' names, versions and conditions, and not what
//! any of them means.
//!
//! A controller [follows](Watches) collections into [mirrors](Mirror), and puts the names that a
//! change [concerns](Dependents) on a [work queue](WorkQueue). The queue calls it for each name until
//! that succeeds, and it tells the outcome through the [status writer](status).

mod apply;
mod backoff;
mod dependents;
mod follow;
mod lease;
mod mirror;
mod queue;
pub mod status;
pub mod vital;

pub use apply::Declared;
pub use backoff::Backoff;
pub use dependents::{Dependents, Input};
pub use follow::{Batch, Change, Watches, follow};
pub use lease::Lease;
pub use mirror::{Mirror, name_of};
pub use queue::{Requeue, WorkQueue};
