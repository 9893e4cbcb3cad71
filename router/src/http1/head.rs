//! Reads HTTP/1 heads, strictly.

use std::mem::MaybeUninit;

use fissile_model::Method;
use httparse::Status;

use crate::config::Limits;
use crate::message::{Header, Name, Peer, Refusal, Request, Response, Version, list, parse_length};
use crate::spare::Spares;

const HTTP2_PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
const MAX_RESPONSE_HEAD: usize = 64 * 1024;

thread_local!(static SPARE: Spares<Vec<Header<'static>>> = const { Spares::new(1024) });

/// Room for a head's headers, which is not on the stack because an idle connection would then hold it.
pub struct HeaderSpace<'a>(pub Vec<Header<'a>>);

impl HeaderSpace<'_> {
    pub fn take() -> Self {
        Self(Spares::take(&SPARE).unwrap_or_else(|| Vec::with_capacity(Limits::MOST_HEADERS)))
    }

    /// Keeps it for the next head.
    pub fn release(mut self) {
        self.0.clear();
        // The standard library collects this in place.
        Spares::give(&SPARE, self.0.into_iter().map(|_| httparse::EMPTY_HEADER).collect());
    }
}

#[expect(clippy::large_enum_variant, reason = "boxing the request would allocate")]
pub enum Head<'a> {
    Partial,
    Http2,
    /// A well-formed request, and the length of its head.
    Whole(Request<'a>, usize),
}

/// A head that is malformed, too large, or ambiguous about its body is refused here.
pub fn read<'a, 'input: 'a>(
    input: &'input [u8],
    space: &'a mut HeaderSpace<'input>,
    peer: &'a Peer,
    limits: &Limits,
) -> Result<Head<'a>, Refusal> {
    let allowed = &input[..input.len().min(limits.head_size)];
    let mut parsed = httparse::Request::new(&mut []);
    let length = match parsed
        .parse_with_uninit_headers(allowed, &mut space.0.spare_capacity_mut()[..limits.headers])
    {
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
    let version = if parsed.version == Some(0) { Version::Http10 } else { Version::Http11 };
    let (method, target) = (parsed.method.unwrap_or_default(), parsed.path.unwrap_or_default());
    let request = Request::new(version, method, target, parsed.headers, peer);
    request.flaw().map_or(Ok(Head::Whole(request, length)), Err)
}

/// A response's head, and what it says of its connection.
pub struct ResponseHead<'a> {
    pub response: Response<'a>,
    pub size: usize,
    pub is_chunked: bool,
    pub keeps_alive: bool,
}

/// The head is not HTTP, is too large, or could be read in more than one way.
#[derive(Debug)]
pub struct Invalid;

/// `None` if more is needed. `to` is the request's method.
pub fn read_response<'a, 'input: 'a>(
    input: &'input [u8],
    space: &'a mut [MaybeUninit<Header<'input>>; Limits::MOST_HEADERS],
    to: Method,
) -> Result<Option<ResponseHead<'a>>, Invalid> {
    let (mut parsed, allowed) =
        (httparse::Response::new(&mut []), &input[..input.len().min(MAX_RESPONSE_HEAD)]);
    let size = match httparse::ParserConfig::default().parse_response_with_uninit_headers(
        &mut parsed,
        allowed,
        space,
    ) {
        Ok(Status::Complete(size)) => size,
        Ok(Status::Partial) if input.len() < MAX_RESPONSE_HEAD => return Ok(None),
        _ => return Err(Invalid),
    };
    let status = parsed.code.filter(|status| *status >= 100).ok_or(Invalid)?;
    let (mut length, mut is_chunked, mut keeps_alive) = (None, false, parsed.version == Some(1));
    for &Header { name, value } in &*parsed.headers {
        match Name::of(name) {
            Name::ContentLength => {
                let stated =
                    parse_length(value).filter(|it| length.is_none_or(|earlier| earlier == *it));
                length = Some(stated.ok_or(Invalid)?);
            }
            Name::TransferEncoding if is_chunked || !value.eq_ignore_ascii_case(b"chunked") => {
                return Err(Invalid);
            }
            Name::TransferEncoding => is_chunked = true,
            Name::Connection => {
                keeps_alive &= !list(value).any(|it| it.eq_ignore_ascii_case(b"close"))
            }
            _ => {}
        }
    }
    // Chunks go before a length, but whoever sends both is not trusted with another request.
    keeps_alive &= length.take_if(|_| is_chunked).is_none();
    let response = Response::new((status, parsed.reason.unwrap_or("")), parsed.headers, length, to);
    Ok(Some(ResponseHead { response, size, is_chunked, keeps_alive }))
}

/// Whether `input`, of which the first `seen` bytes held no whole head, can hold one now. This
/// keeps a head that trickles in from being parsed over and over.
pub(crate) fn may_be_complete(input: &[u8], seen: usize) -> bool {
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
