//! HTTP/1.0 and 1.1, towards clients and towards back ends. A warm request takes no lock and
//! allocates nothing.

mod backend;
pub mod chunked;
mod client;
mod connection;
pub mod encode;
pub mod head;
pub(crate) mod pool;

pub(crate) use backend::ToBackend;
pub(crate) use client::ToClient;
pub(crate) use connection::Connection;
