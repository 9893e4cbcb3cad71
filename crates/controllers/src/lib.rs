//! The loops that run beside the control service. Each works from watches, so it does not matter
//! whether an object came by the API or by `kubectl`.

pub mod builds;
pub mod canary;
pub mod exposure;
pub mod garbage;
mod metrics;
pub mod releases;
pub mod routes;
pub mod validity;

pub use metrics::Metrics;
