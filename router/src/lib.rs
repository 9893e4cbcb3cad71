//! The data plane: it matches a request to a route, takes a slot in one of the function's
//! instances, proxies, and counts.
//!
//! [`decision`] holds every rule about a request. Two transports carry out what it decides:
//! [`fast`] for ordinary HTTP/1.1, and `general`, on Pingora's `ProxyHttp`, for everything else.

pub mod admission;
mod config;
pub mod decision;
pub mod fast;
mod general;
mod metrics;
mod server;
pub mod table;

pub use config::{Auth, Config, Limits};
pub use server::{Error, Listeners, Progress, Router, Tls};
