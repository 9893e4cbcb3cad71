//! One link: what its calls share, and the task that writes and reads for all of them.

use std::cell::{RefCell, RefMut};
use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::rc::Rc;
use std::task::{Context, Poll, Waker, ready};

use super::frame;
use super::inbox::Inbox;
use crate::message::Fields;
use crate::net::{Buffer, Socket};

const SWITCHED: &[u8] = b"HTTP/1.1 101 ";
const MOST_OPENING: usize = 4096;
/// Enough for a head. What follows a large body is likely another, which is better read into place.
const READ_AFTER_BULK: usize = 2048;

#[derive(Clone)]
pub(crate) struct Link(Rc<RefCell<Shared>>);

#[derive(Default)]
pub(super) struct Shared {
    pub inbox: Inbox,
    /// As the runtime knows them.
    pub constants: Fields,
    /// The bytes that the socket has taken.
    pub written: u64,
    /// All that the runtime wrote can be read after its death.
    pub is_lossless: bool,
    /// It has answered the opening, which it does before it begins a call.
    pub has_switched: bool,
    /// It has answered the opening with something else, and so has read no call.
    pub has_declined: bool,
    /// It takes no more calls.
    pub is_closed: bool,
    /// The sweeps since a call last ended.
    pub idle_sweeps: u32,
    /// The last read went straight into a body.
    was_bulk: bool,
    output: Buffer,
    task: Option<Waker>,
}

impl Shared {
    /// To append frames to.
    pub fn output(&mut self) -> &mut Vec<u8> {
        self.task.take().into_iter().for_each(Waker::wake);
        self.output.open()
    }

    /// How many bytes come before the next frame.
    pub fn position(&self) -> u64 {
        self.written + self.output.len() as u64
    }

    /// Ends its task, which closes the socket.
    pub fn close(&mut self) {
        self.is_closed = true;
        self.inbox.close();
        self.task.take().into_iter().for_each(Waker::wake);
    }
}

impl Link {
    pub(super) fn start(mut socket: Socket, key: &str) -> Self {
        let output = Buffer::of(frame::opening(key).as_bytes());
        let shared = Shared { output, is_lossless: socket.is_unix(), ..Shared::default() };
        let link = Self(Rc::new(shared.into()));
        let (own, mut input) = (link.clone(), Buffer::default());
        tokio::task::spawn_local(poll_fn(move |cx| {
            let shared = &mut *own.shared();
            if !shared.is_closed {
                shared.write(cx, &socket);
                if shared.poll_read(cx, &mut socket, &mut input).is_pending() {
                    shared.task.get_or_insert_with(|| cx.waker().clone());
                    return Poll::Pending;
                }
            }
            shared.close();
            Poll::Ready(())
        }));
        link
    }

    pub fn has_switched(&self) -> bool {
        self.shared().has_switched
    }

    pub(super) fn shared(&self) -> RefMut<'_, Shared> {
        self.0.borrow_mut()
    }
}

impl Shared {
    /// A failure is left for reading to find, after the answers that came before it.
    fn write(&mut self, cx: &mut Context<'_>, socket: &Socket) {
        while !self.output.is_empty() {
            match socket.poll_send(cx, &[IoSlice::new(&self.output)], false) {
                Poll::Ready(Ok(count)) => {
                    self.written += count as u64;
                    self.output.consume(count);
                }
                Poll::Ready(Err(_)) => return socket.stop_receiving(),
                Poll::Pending => return self.output.reclaim(),
            }
        }
    }

    /// Ready when the link has ended.
    fn poll_read(
        &mut self,
        cx: &mut Context<'_>,
        socket: &mut Socket,
        input: &mut Buffer,
    ) -> Poll<io::Result<()>> {
        loop {
            if let Some((body, left @ Buffer::WORTH_A_READ..)) = self.inbox.body_in_progress() {
                let before = body.len();
                ready!(body.poll_fill(cx, socket, left))?;
                let count = body.len() - before;
                self.inbox.advance(count);
                self.was_bulk = true;
                // Its call sends it on while it is still in the processor's cache.
                if count == left {
                    cx.waker().wake_by_ref();
                    return Poll::Pending;
                }
                continue;
            }
            let most = if self.was_bulk { READ_AFTER_BULK } else { Buffer::READ };
            ready!(input.poll_fill(cx, socket, most))?;
            self.was_bulk = false;
            if !self.has_switched {
                match memchr::memmem::find(input, b"\r\n\r\n") {
                    Some(end) if input.starts_with(SWITCHED) => input.consume(end + 4),
                    None if input.len() < MOST_OPENING => continue,
                    _ => {
                        self.has_declined = true;
                        return Poll::Ready(Ok(()));
                    }
                }
                self.has_switched = true;
            }
            let used = self.inbox.receive(input).map_err(|_| {
                tracing::warn!("an instance broke the protocol of its link, which is closed");
                // What else it has written is never read.
                self.is_lossless = false;
                io::ErrorKind::InvalidData
            })?;
            input.consume(used);
        }
    }
}
