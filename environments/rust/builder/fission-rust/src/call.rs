//! One call on a link: its request from a frame, and its response into frames.

use std::future::poll_fn;
use std::panic::AssertUnwindSafe;
use std::pin::{Pin, pin};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};

use axum::body::{Body, Bytes, HttpBody};
use axum::extract::Request;
use axum::http::{HeaderMap, HeaderName, HeaderValue, Method, Uri};
use futures_util::FutureExt;
use futures_util::task::AtomicWaker;
use tower_service::Service;

use crate::link::{Frame, Kind, Link, lock};
use crate::{Instance, surviving_panics};

const FIRST_WINDOW: usize = 256 * 1024;
const IN_TURN: u8 = 1;
pub const UNREPEATABLE: u8 = 2;
pub const ANNOUNCE: u8 = 4;

pub struct Call {
    pub link: Arc<Link>,
    pub number: u32,
    pub flags: u8,
    pub window: Arc<Window>,
}

/// How much more of a body may be sent. `None` once the call is cancelled.
pub struct Window(Mutex<Option<usize>>, AtomicWaker);

impl Default for Window {
    fn default() -> Self {
        Self(Some(FIRST_WINDOW).into(), AtomicWaker::new())
    }
}

impl Window {
    pub fn grant(&self, credit: usize) {
        lock(&self.0).iter_mut().for_each(|room| *room += credit);
        self.1.wake();
    }

    pub fn cancel(&self) {
        *lock(&self.0) = None;
        self.1.wake();
    }

    pub fn is_cancelled(&self) -> bool {
        lock(&self.0).is_none()
    }

    /// [`Call::run`] has the task woken when there is more.
    fn take(&self, most: usize) -> Poll<usize> {
        let mut room = lock(&self.0);
        let Some(room) = room.as_mut().filter(|room| **room > 0 || most == 0) else {
            return Poll::Pending;
        };
        let taken = most.min(*room).min(FIRST_WINDOW);
        *room -= taken;
        Poll::Ready(taken)
    }
}

/// Takes a line off `rest`, and gives it without its CRLF.
fn next_line(rest: &mut Bytes) -> Option<Bytes> {
    let mut line = rest.split_to(rest.iter().position(|byte| *byte == b'\n')? + 1);
    line.truncate(line.len().checked_sub(2)?);
    Some(line)
}

pub fn read_lines(mut lines: Bytes, into: &mut HeaderMap) -> Option<()> {
    while !lines.is_empty() {
        let line = next_line(&mut lines)?;
        let colon = line.iter().position(|byte| *byte == b':').filter(|at| at + 2 <= line.len())?;
        let value = HeaderValue::from_maybe_shared(line.slice(colon + 2..)).ok()?;
        into.try_append(HeaderName::from_bytes(&line[..colon]).ok()?, value).ok()?;
    }
    Some(())
}

/// The request of a CALL whose head has this size. It is `Err` if the `http` crate refuses its target.
pub fn read(mut body: Bytes, size: usize, constants: &HeaderMap) -> Option<Result<Request, ()>> {
    let mut head = (size <= body.len()).then(|| body.split_to(size))?;
    let (line, mut headers) = (next_line(&mut head)?, HeaderMap::with_capacity(24));
    read_lines(head, &mut headers)?;
    for (name, value) in constants {
        headers.try_append(name, value.clone()).ok()?;
    }
    let space = line.iter().position(|byte| *byte == b' ')?;
    let Ok(uri) = Uri::from_maybe_shared(line.slice(space + 1..)) else { return Some(Err(())) };
    let mut request = Request::new(if body.is_empty() { Body::empty() } else { body.into() });
    *request.method_mut() = Method::from_bytes(&line[..space]).ok()?;
    (*request.uri_mut(), *request.headers_mut()) = (uri, headers);
    Some(Ok(request))
}

impl Call {
    pub fn start(self, request: Result<Request, ()>, instance: &Arc<Instance>) {
        let Ok(request) = request else {
            return self.send(Frame { status: 400, ..Frame::bare(Kind::Answer) });
        };
        if self.flags & IN_TURN != 0 {
            return instance.turns.join(self, request, instance);
        }
        let router = instance.router.clone();
        instance.runtime.spawn(async move {
            let last = self.run(router, request).await;
            self.end(last);
        });
    }

    pub fn send(&self, frame: Frame<'_>) {
        self.link.send(self.number, frame);
    }

    /// Sends all of the answer but the frame that ends it. A call that is cancelled is dropped, as it
    /// is when an HTTP client leaves.
    pub async fn run(&self, router: axum::Router, request: Request) -> Last {
        let mut answering = pin!(AssertUnwindSafe(self.answer(router, request)).catch_unwind());
        poll_fn(|cx: &mut Context<'_>| {
            self.window.1.register(cx.waker());
            match self.window.is_cancelled() {
                true => Poll::Ready(Last::Reset),
                false => answering.as_mut().poll(cx).map(|last| last.unwrap_or(Last::Reset)),
            }
        })
        .await
    }

    pub fn end(&self, last: Last) {
        self.send(match &last {
            Last::Data(body) => Frame { body, ..Frame::bare(Kind::Data) },
            Last::Trailers(lines) => Frame { lines: Some(lines), ..Frame::bare(Kind::Trailers) },
            Last::Reset => Frame::bare(Kind::Reset),
        });
    }

    async fn answer(&self, mut router: axum::Router, request: Request) -> Last {
        let is_head = request.method() == Method::HEAD;
        let called = async { router.call(request).await.unwrap_or_else(|never| match never {}) };
        let (head, mut body) = surviving_panics(called).await.into_parts();
        let (status, lines) = (head.status.as_u16(), Some(&head.headers));
        if status < 200 || !fits(&head.headers) {
            return Last::Reset;
        }
        self.send(Frame { status, lines, ends: false, ..Frame::bare(Kind::Answer) });
        if is_head || matches!(status, 204 | 304) {
            return Last::Data(Bytes::new());
        }
        while let Some(frame) = poll_fn(|cx| Pin::new(&mut body).poll_frame(cx)).await {
            let mut data = match frame.map(|frame| frame.into_data()) {
                Ok(Ok(data)) => data,
                Ok(Err(other)) => {
                    return other
                        .into_trailers()
                        .ok()
                        .filter(fits)
                        .map_or(Last::Reset, Last::Trailers);
                }
                Err(_) => return Last::Reset,
            };
            while !data.is_empty() {
                let piece = data.split_to(poll_fn(|_| self.window.take(data.len())).await);
                if data.is_empty() && body.is_end_stream() {
                    return Last::Data(piece);
                }
                self.send(Frame { body: &piece, ends: false, ..Frame::bare(Kind::Data) });
            }
        }
        Last::Data(Bytes::new())
    }
}

/// A head past the protocol's limits would close the link, and fail its other calls.
fn fits(lines: &HeaderMap) -> bool {
    let size: usize = lines.iter().map(|(name, value)| name.as_str().len() + value.len() + 4).sum();
    let fits = lines.len() <= 128 && size + 2 <= 64 * 1024;
    if !fits {
        eprintln!("a response has over 128 headers, or over 64 KiB of them");
    }
    fits
}

/// What ends a call.
pub enum Last {
    Data(Bytes),
    Trailers(HeaderMap),
    Reset,
}
