//! Writes heads. Nothing of the sender's framing is copied.

use crate::message::{Body, Edits, KEY, Outgoing, Response};

/// Appends several byte strings. A macro, so that the lengths of literals are constants.
macro_rules! put {
    ($out:expr, $($part:expr),+) => {{ $($out.extend_from_slice($part.as_ref());)+ }};
}

#[inline]
pub(crate) fn field(name: &[u8], value: &[u8], out: &mut Vec<u8>) {
    put!(out, name, b": ", value, b"\r\n");
}

pub(crate) fn length(length: u64, out: &mut Vec<u8>) {
    put!(out, b"Content-Length: ", itoa::Buffer::new().format(length), b"\r\n");
}

pub fn request(head: &Outgoing<'_>, out: &mut Vec<u8>) {
    put!(
        out,
        head.method,
        b" ",
        head.target[0],
        head.target[1],
        b" HTTP/1.1\r\nHost: ",
        head.host,
        b"\r\n"
    );
    head.edits.apply(head.headers, |name, value| field(name, value, out));
    head.key.inspect(|key| field(KEY.as_bytes(), key.as_bytes(), out));
    match head.body {
        Body::None => {}
        Body::Length(size) => length(size, out),
        Body::Unsized => put!(out, b"Transfer-Encoding: chunked\r\n"),
    }
    if let Some(protocol) = head.upgrade {
        put!(out, b"Connection: Upgrade\r\nUpgrade: ", protocol, b"\r\n");
    }
    put!(out, b"\r\n");
}

/// `own` are whole lines about the connection and its framing.
pub fn response(head: &Response<'_>, edits: &Edits, own: [&str; 2], out: &mut Vec<u8>) {
    let digits = [head.status / 100, head.status / 10 % 10, head.status % 10]
        .map(|digit| b'0' + digit as u8);
    put!(out, b"HTTP/1.1 ", digits, b" ", head.reason, b"\r\n");
    edits.apply(head.headers, |name, value| field(name, value, out));
    head.length.inspect(|size| length(*size, out));
    put!(out, own[0], own[1], b"\r\n");
}
