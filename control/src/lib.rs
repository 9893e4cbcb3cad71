//! The control service: a plain REST API for resources and archives, the status of routes and
//! packages, and a client for that API. It has no part in any request to a function.

pub mod api;
mod archives;
pub mod client;
mod platform;
pub mod status;
pub mod validity;

pub use archives::DiskArchives;
pub use platform::Platform;
