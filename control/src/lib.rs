//! The control service: a plain REST API for resources, archives and logs, and the console. It runs
//! no loop, and has no part in a request to a function but for the test calls that it passes on.

pub mod api;
mod credentials;
mod logs;
mod platform;
pub mod storage;

pub use credentials::Credentials;
pub use platform::{Builds, Platform, Standing};
