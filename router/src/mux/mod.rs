//! The multiplexed link to an instance of a built-in runtime. `docs/mux.md` has the protocol.
//!
//! Calls add their frames to the link's output and wake its task. That task runs after all others
//! that were ready, so one write takes what they have added, and nothing waits for a batch.

mod backend;
pub mod frame;
pub mod inbox;
mod link;
pub(crate) mod pool;

pub(crate) use backend::{Terms, ToBackend};
pub(crate) use link::Link;
