//! An HTTP/2 stream, dressed as an HTTP/1.1 connection, so that the fast path's exchange can serve
//! it. Pingora still runs the HTTP/2 connection; what is saved is `ProxyHttp`.

use std::io;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker, ready};

use bytes::{Buf, Bytes};
use h2::SendStream;
use http::header::{CONTENT_LENGTH, TRANSFER_ENCODING};
use pingora_core::protocols::http::v2::server::HttpSession;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::convert;
use crate::decision::{Attempt, Body, Call, Refusal};
use crate::fast::chunked::{self, Decoder, Piece};
use crate::fast::{Downstream, Wire};

pub(super) struct Stream {
    session: HttpSession,
    /// How the rest of the request's body is to be framed; `Body::None` after its end.
    request: Body,
    unread: Bytes,
    response: Option<(SendStream<Bytes>, Rest)>,
}

/// What is still to come of the response.
enum Rest {
    Bytes(u64),
    Chunks(Decoder),
}

impl Stream {
    pub fn new(session: HttpSession, request: Body) -> Self {
        Self { session, request, unread: Bytes::new(), response: None }
    }

    fn poll_reset(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        match &mut self.response {
            Some((body, _)) => body.poll_reset(cx).map(drop),
            None => pin!(self.session.idle()).poll(cx).map(drop),
        }
    }

    /// `text` starts with a whole head. Pingora has no way to send an interim one.
    fn write_head(&mut self, text: &[u8]) -> io::Result<usize> {
        let length = memchr::memmem::find(text, b"\r\n\r\n").ok_or(io::ErrorKind::InvalidData)? + 4;
        let head = convert::response(text[..length].to_vec(), false).map_err(io::Error::other)?;
        if head.status.is_informational() {
            return Ok(length);
        }
        let stated =
            head.headers.get(CONTENT_LENGTH).and_then(|value| value.to_str().ok()?.parse().ok());
        let rest = match stated {
            _ if head.headers.contains_key(TRANSFER_ENCODING) => Rest::Chunks(Decoder::default()),
            Some(length)
                if head.status != 304 && self.session.req_header().method != http::Method::HEAD =>
            {
                Rest::Bytes(length)
            }
            _ => Rest::Bytes(0),
        };
        self.session
            .write_response_header(Box::new(head), matches!(rest, Rest::Bytes(0)))
            .map_err(io::Error::other)?;
        self.response = Some((
            self.session.take_response_body_writer().ok_or(io::ErrorKind::BrokenPipe)?,
            rest,
        ));
        Ok(length)
    }
}

/// How many of `wanted` bytes the client's window has room for.
fn poll_room(
    cx: &mut Context<'_>,
    body: &mut SendStream<Bytes>,
    wanted: usize,
) -> Poll<io::Result<usize>> {
    body.reserve_capacity(wanted);
    while body.capacity() == 0 {
        ready!(body.poll_capacity(cx))
            .ok_or(io::ErrorKind::BrokenPipe)?
            .map_err(io::Error::other)?;
    }
    Poll::Ready(Ok(body.capacity().min(wanted)))
}

impl AsyncWrite for Stream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        text: &[u8],
    ) -> Poll<io::Result<usize>> {
        let Some((body, rest)) = &mut self.response else {
            return Poll::Ready(self.write_head(text));
        };
        let (sent, used) = match rest {
            Rest::Bytes(left) => {
                let count = ready!(poll_room(cx, body, text.len()))?;
                *left = left.saturating_sub(count as u64);
                (body.send_data(Bytes::copy_from_slice(&text[..count]), *left == 0), count)
            }
            Rest::Chunks(decoder) => {
                let count = match *decoder {
                    Decoder::Data(left) => {
                        ready!(poll_room(cx, body, left.min(text.len() as u64) as usize))?
                    }
                    _ => text.len(),
                };
                match decoder.next(&text[..count]).map_err(|_| io::ErrorKind::InvalidData)? {
                    (Piece::Data(data), used) => {
                        (body.send_data(Bytes::copy_from_slice(data), false), used)
                    }
                    (Piece::End(b"\r\n"), used) => (body.send_data(Bytes::new(), true), used),
                    (Piece::End(trailers), used) => {
                        (body.send_trailers(convert::trailers(trailers)), used)
                    }
                    (Piece::Nothing | Piece::Incomplete, used) => (Ok(()), used),
                }
            }
        };
        Poll::Ready(sent.map(|()| used).map_err(io::Error::other))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

/// After the body, a reset reads as the end of the connection.
impl AsyncRead for Stream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        while self.unread.is_empty() {
            if self.request == Body::None {
                return self.poll_reset(cx).map(Ok);
            }
            let data = ready!(self.session.poll_read_body_bytes(cx))
                .transpose()
                .map_err(io::Error::other)?;
            let (chunked, mut framed) = (self.request == Body::Chunked, Vec::new());
            match &data {
                Some(data) if chunked && !data.is_empty() => {
                    chunked::write_chunk(data, &mut framed)
                }
                None if chunked => chunked::write_end(b"\r\n", &mut framed),
                _ => {}
            }
            if data.is_none() {
                self.request = Body::None;
            }
            self.unread = data.filter(|_| !chunked).unwrap_or(framed.into());
        }
        let count = self.unread.len().min(buffer.remaining());
        buffer.put_slice(&self.unread[..count]);
        self.unread.advance(count);
        Poll::Ready(Ok(()))
    }
}

impl Wire for Stream {
    fn plain(&self) -> Option<&tokio::net::TcpStream> {
        None
    }
}

impl Downstream for Stream {
    fn has_hung_up(&mut self) -> bool {
        self.poll_reset(&mut Context::from_waker(Waker::noop())).is_ready()
    }

    async fn admit(&mut self, call: &Call) -> Result<Attempt, Refusal> {
        super::admit_unless(call, self.session.idle()).await
    }
}
