//! Sockets, with or without TLS, and what their bytes pass through.

mod buffer;
mod pipe;
mod socket;
mod stream;
mod timer;

pub(crate) use buffer::Buffer;
pub(crate) use pipe::Pipe;
pub(crate) use socket::Socket;
pub(crate) use stream::Stream;
pub(crate) use timer::Timer;
