//! A second handle on an HTTP/1 upstream connection, for two things that `ProxyHttp` lacks: a
//! limit on a whole exchange, and staying with a function whose client has left.

use std::io;
use std::net::{Shutdown, TcpStream};
use std::os::fd::{AsRawFd, RawFd};
use std::sync::Arc;
use std::time::Instant;

use pingora_core::protocols::l4::ext::get_tcp_info;
use tokio::task::AbortHandle;
use tokio::time::{sleep_until, timeout_at};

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

    /// Whether the instance has sent anything in this exchange, or closed.
    pub fn has_heard(&self) -> bool {
        get_tcp_info(self.socket.as_raw_fd())
            .map_or(true, |info| info.tcpi_bytes_received > self.received)
    }

    /// After Pingora has let go: waits until the function answers, and says whether it did in time.
    /// `complete`: it has had the whole request; else it is told that no more will come.
    pub async fn outlast(self, complete: bool, deadline: Instant) -> bool {
        if self.has_heard() {
            return true;
        }
        if !complete {
            let _ = self.socket.shutdown(Shutdown::Write);
        }
        let Ok(socket) = self.socket.try_clone().and_then(tokio::net::TcpStream::from_std) else {
            return true;
        };
        drop(self);
        timeout_at(deadline.into(), socket.readable()).await.is_ok()
    }
}

impl Drop for Tether {
    fn drop(&mut self) {
        self.alarm.take().inspect(AbortHandle::abort);
    }
}
