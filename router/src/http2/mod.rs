//! HTTP/2, towards clients and towards back ends, on the `h2` library that Pingora is built on.
//! Pingora's own sessions would replace `Date`, drop interim responses and close without GOAWAY.

mod backend;
mod body;
mod client;
mod fields;
mod io;
pub(crate) mod pool;

pub(crate) use backend::{ToBackend, encode};
pub(crate) use client::{ToClient, head_of, join_cookies};
pub(crate) use io::Io;

const STREAM_WINDOW: u32 = 256 * 1024;
/// What a stream may have waiting for its peer, besides one frame.
const SEND_BUFFER: usize = 128 * 1024;

/// For connections from clients.
pub(crate) fn server_options(limits: &crate::config::Limits) -> h2::server::Builder {
    let mut options = pingora_core::protocols::http::v2::server::default_h2_options();
    options
        .max_concurrent_streams(limits.h2_streams)
        // With room to spare, so that the refusal is ours and names the limit.
        .max_header_list_size(2 * limits.head_size as u32 + 32 * 1024)
        .initial_window_size(STREAM_WINDOW)
        // So that a stream that waits for a slot stalls no other.
        .initial_connection_window_size(
            STREAM_WINDOW.saturating_mul(limits.h2_streams).min(i32::MAX as u32),
        )
        .max_send_buffer_size(SEND_BUFFER);
    options
}
