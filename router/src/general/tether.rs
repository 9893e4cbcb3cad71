//! A second handle on an HTTP/1 upstream connection, for what `ProxyHttp` lacks: a limit on a
//! whole exchange, noticing a refused upload, and staying with a function whose client has left.

use std::io;
use std::net::{Shutdown, TcpStream};
use std::os::fd::{AsRawFd, RawFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use pingora_core::protocols::l4::ext::get_tcp_info;
use tokio::task::AbortHandle;
use tokio::time::{sleep, sleep_until};

use crate::server::duplicate;

const LOOKOUT: Duration = Duration::from_millis(100);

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
    ///
    /// Pingora does not read while a write is blocked, so it would miss the answer of a function
    /// that refuses an upload and stops reading. While `uploading`, this looks out for one, and
    /// then ends the upload, as RFC 9112 section 9.5 asks.
    pub fn cut_at(&mut self, deadline: Instant, uploading: bool) {
        let socket = self.socket.clone();
        let alarm = tokio::spawn(async move {
            let mut noticed = false;
            while uploading && Instant::now() + LOOKOUT < deadline {
                sleep(LOOKOUT).await;
                if std::mem::replace(&mut noticed, has_unread_refusal(&socket)) && noticed {
                    let _ = socket.shutdown(Shutdown::Write);
                }
            }
            sleep_until(deadline.into()).await;
            let _ = socket.shutdown(Shutdown::Both);
        });
        self.alarm.replace(alarm.abort_handle()).inspect(AbortHandle::abort);
    }

    /// Whether an answer has begun. The kernel counts the end of a stream as one byte.
    pub fn has_heard(&self) -> bool {
        get_tcp_info(self.socket.as_raw_fd())
            .is_ok_and(|info| info.tcpi_bytes_received > self.received + 1)
    }

    /// After Pingora has let go: the connection, if the instance has not answered on it yet.
    pub fn into_unanswered(self) -> Option<tokio::net::TcpStream> {
        let silent =
            get_tcp_info(self.socket.as_raw_fd()).ok()?.tcpi_bytes_received == self.received;
        silent.then(|| self.socket.try_clone().and_then(tokio::net::TcpStream::from_std).ok())?
    }
}

fn has_unread_refusal(socket: &TcpStream) -> bool {
    let mut start = [0; 10];
    socket.peek(&mut start).is_ok()
        && start.starts_with(b"HTTP/1.")
        && matches!(start[9], b'4' | b'5')
}

impl Drop for Tether {
    fn drop(&mut self) {
        self.alarm.take().inspect(AbortHandle::abort);
    }
}
