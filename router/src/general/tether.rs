//! A second handle on an HTTP/1 upstream connection, for two things that `ProxyHttp` lacks: a
//! limit on a whole exchange, and staying with a function whose client has left.

use std::io;
use std::net::{Shutdown, TcpStream};
use std::os::fd::{AsRawFd, RawFd};
use std::sync::Arc;
use std::time::Instant;

use pingora_core::protocols::l4::ext::get_tcp_info;
use tokio::task::AbortHandle;
use tokio::time::sleep_until;

use crate::server::duplicate;

/// Drop it before the connection goes back to its pool.
pub(super) struct Tether {
    socket: Arc<TcpStream>,
    /// What the connection had received before this exchange.
    received: u64,
    alarm: Option<AbortHandle>,
}

impl Tether {
    pub fn new(connection: RawFd) -> io::Result<Self> {
        let received = get_tcp_info(connection)?.tcpi_bytes_received;
        Ok(Self { socket: Arc::new(duplicate(connection)?), received, alarm: None })
    }

    /// Breaks the connection at `deadline`, which Pingora then reports. It replaces an earlier one.
    pub fn cut_at(&mut self, deadline: Instant) {
        let socket = self.socket.clone();
        let alarm = tokio::spawn(async move {
            sleep_until(deadline.into()).await;
            let _ = socket.shutdown(Shutdown::Both);
        });
        self.alarm.replace(alarm.abort_handle()).inspect(AbortHandle::abort);
    }

    /// After Pingora has let go: the connection, if the instance has not answered on it yet.
    pub fn into_unanswered(self) -> Option<tokio::net::TcpStream> {
        let silent =
            get_tcp_info(self.socket.as_raw_fd()).ok()?.tcpi_bytes_received == self.received;
        silent.then(|| self.socket.try_clone().and_then(tokio::net::TcpStream::from_std).ok())?
    }
}

impl Drop for Tether {
    fn drop(&mut self) {
        self.alarm.take().inspect(AbortHandle::abort);
    }
}
