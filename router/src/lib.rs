//! The data plane: it matches a request to a route, takes a slot in one of the function's
//! instances or chooses an endpoint of a Service, proxies, and counts.
//!
//! [`decision`] holds every rule about a request. Two transports carry out what it decides:
//! [`fast`] for ordinary HTTP/1.1, and `general`, on Pingora's `ProxyHttp`, for everything else.

pub mod admission;
mod asking;
mod config;
pub mod decision;
pub mod fast;
mod general;
mod guard;
mod metrics;
mod server;
pub mod table;
mod telemetry;

pub use admission::Lender;
pub use config::{Auth, Config, IngressSettings, Limits, Tracing};
pub use guard::lets_anyone_in;
pub use server::{Error, Listeners, Progress, Router, Tls};
