//! The data plane: it matches a request to a route, takes a slot in one of the function's
//! instances or chooses an endpoint of a Service, proxies, and counts.
//!
//! Each module uses only those that are declared before it, which `tests/router/layers.rs` checks.

// What a request is, and what is known before it comes.
mod config;

mod http_client;

mod spare;

pub mod message;

mod metrics;

pub mod admission;

mod filter;

pub mod table;

pub mod catalog;

mod telemetry;

// Every rule about a request, without I/O.
pub mod decision;

// The transports, and the one exchange between them.
mod net;

mod body;

pub mod http1;

mod http2;

pub mod mux;

mod upstream;

mod exchange;

mod server;

pub use admission::Lender;
pub use config::{Auth, Config, IngressSettings, Limits, Tracing};
pub use filter::lets_anyone_in;
pub use server::{Error, Listener, LocalClient, Progress, Router, Tls};
