//! A router's multiplexed link, in the protocol `fissile-mux/1`: its frames in, and its frames out.
//!
//! Reading and writing never block and need no runtime, so that the thread which watches calls in
//! turn can do both while a function keeps the runtime busy.

use std::collections::HashMap;
use std::io::{self, ErrorKind, Read, Write};
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use axum::body::Bytes;
use axum::http::HeaderMap;
use tokio::io::Interest;
use tokio::net::TcpStream;
use tokio::sync::Notify;

use crate::Instance;
use crate::call::{self, Call, Window};

const SWITCHING: &[u8] =
    b"HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: fissile-mux/1\r\n\r\n";
const HEADER: usize = 16;
const MOST_PAYLOAD: usize = 1 << 20;
const READ: usize = 64 * 1024;

const CONSTANTS: u8 = 1;
const CALL: u8 = 2;
const WINDOW: u8 = 3;
const CANCEL: u8 = 4;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Answer = 5,
    Data,
    Trailers,
    Reset,
    Return,
    Begin,
}

/// A frame to write. It `ends` its call.
pub struct Frame<'a> {
    pub kind: Kind,
    pub status: u16,
    pub lines: Option<&'a HeaderMap>,
    pub body: &'a [u8],
    pub ends: bool,
}

impl Frame<'_> {
    pub fn bare(kind: Kind) -> Self {
        Self { kind, status: 0, lines: None, body: &[], ends: kind != Kind::Begin }
    }
}

/// Nothing that holds one of these locks leaves its data half changed.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[derive(Default)]
pub struct Links(Mutex<Vec<Arc<Link>>>);

impl Links {
    pub fn all(&self) -> Vec<Arc<Link>> {
        lock(&self.0).clone()
    }

    /// Waits until every call has ended, and its answer is written.
    pub async fn drained(&self) {
        let is_busy = |link: &Arc<Link>| {
            let output = lock(&link.output);
            !output.calls.is_empty() || !output.bytes.is_empty()
        };
        while self.all().iter().any(is_busy) {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    }
}

pub struct Link {
    /// It tells when `socket`, which is the same one, is ready.
    readiness: TcpStream,
    socket: std::net::TcpStream,
    input: Mutex<Input>,
    output: Mutex<Output>,
    has_output: Notify,
}

struct Input {
    buffer: Vec<u8>,
    filled: usize,
    constants: HeaderMap,
}

#[derive(Default)]
struct Output {
    bytes: Vec<u8>,
    /// Those that have not ended.
    calls: HashMap<u32, Arc<Window>>,
}

pub async fn serve(readiness: TcpStream, instance: Arc<Instance>) -> io::Result<()> {
    let link = Arc::new(Link {
        socket: readiness.as_fd().try_clone_to_owned()?.into(),
        readiness,
        input: Input { buffer: vec![0; READ], filled: 0, constants: HeaderMap::new() }.into(),
        output: Output { bytes: SWITCHING.into(), ..Output::default() }.into(),
        has_output: Notify::new(),
    });
    link.flush().await?;
    lock(&instance.links.0).push(link.clone());
    let reading = link.readiness.async_io(Interest::READABLE, || link.receive(&instance));
    let writing = async {
        loop {
            link.has_output.notified().await;
            // Other calls that are ready add their answers first.
            tokio::task::yield_now().await;
            link.flush().await?;
        }
    };
    let outcome = tokio::select! { outcome = reading => outcome, outcome = writing => outcome };
    lock(&instance.links.0).retain(|other| !Arc::ptr_eq(other, &link));
    lock(&link.output).calls.values().for_each(|window| window.cancel());
    outcome
}

impl Link {
    /// Takes in all that has come. It ends with `WouldBlock`, unless the link has ended.
    pub fn receive(self: &Arc<Self>, instance: &Arc<Instance>) -> io::Result<()> {
        let outcome = self.read_all(&mut lock(&self.input), instance);
        if !outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::WouldBlock) {
            let _ = self.socket.shutdown(Shutdown::Both);
        }
        outcome
    }

    fn read_all(self: &Arc<Self>, input: &mut Input, instance: &Arc<Instance>) -> io::Result<()> {
        let Input { buffer, filled, constants } = input;
        loop {
            if *filled == buffer.len() {
                buffer.resize(2 * *filled, 0);
            }
            match (&self.socket).read(&mut buffer[*filled..])? {
                0 => return Ok(()),
                count => *filled += count,
            }
            let mut rest = &buffer[..*filled];
            while let Some((header, after)) = rest.split_first_chunk::<HEADER>() {
                let header = u128::from_le_bytes(*header);
                let length = Some(header as u32 as usize).filter(|it| *it <= MOST_PAYLOAD);
                let Some((payload, after)) =
                    after.split_at_checked(length.ok_or(ErrorKind::InvalidData)?)
                else {
                    break;
                };
                self.take(header, payload, constants, instance).ok_or(ErrorKind::InvalidData)?;
                rest = after;
            }
            let used = *filled - rest.len();
            buffer.copy_within(used..*filled, 0);
            *filled -= used;
        }
    }

    /// `None` if the frame is malformed.
    fn take(
        self: &Arc<Self>,
        header: u128,
        payload: &[u8],
        constants: &mut HeaderMap,
        instance: &Arc<Instance>,
    ) -> Option<()> {
        let (number, count) = ((header >> 32) as u32, (header >> 64) as u32 as usize);
        let window = || lock(&self.output).calls.get(&number).cloned();
        match (header >> 96) as u8 {
            CONSTANTS => {
                constants.clear();
                call::read_lines(Bytes::copy_from_slice(payload), constants)?;
            }
            CALL => {
                let request = call::read(Bytes::copy_from_slice(payload), count, constants)?;
                let (window, flags) = (Arc::<Window>::default(), (header >> 104) as u8);
                lock(&self.output).calls.insert(number, window.clone());
                Call { link: self.clone(), number, flags, window }.start(request, instance);
            }
            WINDOW => window().into_iter().for_each(|window| window.grant(count)),
            CANCEL => window().into_iter().for_each(|window| window.cancel()),
            _ => return None,
        }
        Some(())
    }

    pub fn send(&self, number: u32, Frame { kind, status, lines, body, ends }: Frame<'_>) {
        let Output { bytes, calls } = &mut *lock(&self.output);
        let start = bytes.len();
        bytes.extend_from_slice(&[0; HEADER]);
        if kind == Kind::Answer {
            bytes.extend_from_slice(b"\r\n");
        }
        for (name, value) in lines.into_iter().flatten() {
            for part in [name.as_str().as_bytes(), b": ", value.as_bytes(), b"\r\n"] {
                bytes.extend_from_slice(part);
            }
        }
        let head = (bytes.len() - start - HEADER) as u128;
        bytes.extend_from_slice(body);
        let count = if kind == Kind::Answer { head } else { 0 };
        let flags = u128::from(ends && matches!(kind, Kind::Answer | Kind::Data));
        let last = kind as u128 | (flags << 8) | (u128::from(status) << 16);
        let header =
            (head + body.len() as u128) | (u128::from(number) << 32) | (count << 64) | (last << 96);
        bytes[start..start + HEADER].copy_from_slice(&header.to_le_bytes());
        if ends {
            calls.remove(&number);
        }
        if start == 0 {
            self.has_output.notify_one();
        }
    }

    /// Writes as much as the socket takes.
    pub fn write(&self) -> io::Result<()> {
        let bytes = &mut lock(&self.output).bytes;
        while !bytes.is_empty() {
            let count = (&self.socket).write(bytes)?;
            bytes.drain(..count);
        }
        Ok(())
    }

    pub async fn flush(&self) -> io::Result<()> {
        match self.write() {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                self.readiness.async_io(Interest::WRITABLE, || self.write()).await
            }
            outcome => outcome,
        }
    }
}
