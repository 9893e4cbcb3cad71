//! Reads HTTP/1 heads, strictly.

use std::mem::MaybeUninit;

use bytes::BytesMut;
use httparse::{Header, Status};

use crate::Limits;
use crate::decision::{Body, Peer, Refusal, Request};

const HTTP2_PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";

pub type HeaderSpace<'a> = [MaybeUninit<Header<'a>>; Limits::MOST_HEADERS];

pub fn header_space<'a>() -> HeaderSpace<'a> {
    [const { MaybeUninit::uninit() }; Limits::MOST_HEADERS]
}

#[expect(clippy::large_enum_variant, reason = "boxing the request would allocate")]
pub enum Head<'a> {
    Partial,
    Http2,
    /// A well-formed request, and where it ends.
    Whole(Request<'a>, Extent),
}

/// Where a request ends on its connection.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Extent {
    pub head: usize,
    pub body: Body,
    /// If the function agrees, what follows is no longer HTTP.
    pub upgrade: bool,
    /// The fast path understands it fully.
    pub ordinary: bool,
}

/// A head that is malformed, too large, or ambiguous about its body is refused here, before
/// another parser can read it more generously.
pub fn read<'a>(
    input: &'a [u8],
    space: &'a mut HeaderSpace<'a>,
    peer: &'a Peer,
    limits: &Limits,
) -> Result<Head<'a>, Refusal> {
    let allowed = &input[..input.len().min(limits.head_size)];
    let mut parsed = httparse::Request::new(&mut []);
    let length = match parsed.parse_with_uninit_headers(allowed, &mut space[..limits.headers]) {
        Ok(Status::Complete(length)) => length,
        Ok(Status::Partial) if input.len() < limits.head_size => return Ok(Head::Partial),
        Ok(Status::Partial) if parsed.path.is_none() => return Err(Refusal::TargetTooLong),
        Ok(Status::Partial) => return Err(Refusal::HeadTooLarge),
        Err(httparse::Error::TooManyHeaders) => return Err(Refusal::TooManyHeaders),
        Err(_) if input.starts_with(HTTP2_PREFACE) => return Ok(Head::Http2),
        Err(_) if HTTP2_PREFACE.starts_with(input) => return Ok(Head::Partial),
        Err(httparse::Error::Version) if names_other_version(allowed) => {
            return Err(Refusal::Version);
        }
        Err(httparse::Error::HeaderName | httparse::Error::HeaderValue) => {
            return Err(Refusal::Malformed("a header is malformed"));
        }
        Err(_) => return Err(Refusal::Malformed("the request line is malformed")),
    };
    if has_bare_line_feed(&input[..length]) {
        return Err(Refusal::Framing("a line ends without a carriage return"));
    }
    let target = parsed.path.unwrap_or_default();
    let mut request = Request::new(parsed.method.unwrap_or_default(), target, parsed.headers, peer);
    request.http_1_0 = parsed.version == Some(0);
    if let Some(flaw) = request.flaw() {
        return Err(flaw);
    }
    let (body, upgrade) = (request.facts.body, request.facts.upgrade.is_some());
    request.fast = !request.http_1_0 && target.starts_with('/') && !upgrade;
    let extent = Extent { head: length, body, upgrade, ordinary: request.fast };
    Ok(Head::Whole(request, extent))
}

/// A request as Pingora can read it. Its parser refuses four characters in a target that careless
/// clients send and other servers take, so those are percent-encoded, as a browser would.
pub fn for_pingora(input: &[u8], extent: &mut Extent) -> BytesMut {
    let start = memchr::memchr(b' ', input).unwrap_or(0);
    let end = start + input[start..].iter().skip(1).take_while(|&&byte| byte != b' ').count() + 1;
    let mut escaped = BytesMut::from(&input[..start]);
    for &byte in &input[start..end] {
        match byte {
            b'"' => escaped.extend_from_slice(b"%22"),
            b'<' => escaped.extend_from_slice(b"%3C"),
            b'>' => escaped.extend_from_slice(b"%3E"),
            b'`' => escaped.extend_from_slice(b"%60"),
            _ => escaped.extend_from_slice(&[byte]),
        }
    }
    extent.head += escaped.len() - end;
    escaped.extend_from_slice(&input[end..]);
    escaped
}

/// Whether `input`, of which the first `seen` bytes held no whole head, can hold one now. This
/// keeps a head that trickles in from being parsed over and over.
pub(super) fn may_be_complete(input: &[u8], seen: usize) -> bool {
    let fresh = &input[seen.saturating_sub(2)..];
    seen < HTTP2_PREFACE.len()
        || memchr::memchr_iter(b'\n', fresh)
            .any(|at| matches!(fresh[at + 1..], [b'\n', ..] | [b'\r', b'\n', ..]))
}

fn has_bare_line_feed(head: &[u8]) -> bool {
    // Without an early exit, so that it compiles to vector instructions.
    let pairs = head.iter().zip(&head[1..]);
    head[0] == b'\n'
        || pairs
            .fold(false, |found, (&before, &byte)| found | ((byte == b'\n') & (before != b'\r')))
}

fn names_other_version(head: &[u8]) -> bool {
    let line = head.trim_ascii_start().split(|&byte| byte == b'\r').next().unwrap_or_default();
    let version =
        line.split(|&byte| byte == b' ').nth(2).and_then(|word| word.strip_prefix(b"HTTP/"));
    matches!(version, Some([b'0' | b'2'..=b'9', b'.', b'0'..=b'9'] | [b'1', b'.', b'2'..=b'9']))
}
