//! Frames, and the heads in them.

use crate::http1::encode;
use crate::message::{Body, Fields, Header, Outgoing};

pub const HEADER: usize = 16;
pub const MOST_PAYLOAD: u32 = 1 << 20;
pub const MOST_HEAD: u32 = 64 * 1024;
pub const FIRST_WINDOW: u32 = 256 * 1024;

pub const CONSTANTS: u8 = 1;
pub const CALL: u8 = 2;
pub const WINDOW: u8 = 3;
pub const CANCEL: u8 = 4;
pub const ANSWER: u8 = 5;
pub const DATA: u8 = 6;
pub const TRAILERS: u8 = 7;
pub const RESET: u8 = 8;
pub const RETURN: u8 = 9;
pub const BEGIN: u8 = 10;

/// The flag of ANSWER and DATA.
pub const END: u8 = 1;
/// The flags of CALL.
pub const IN_TURN: u8 = 1;
pub const UNREPEATABLE: u8 = 2;
pub const ANNOUNCE: u8 = 4;

/// What comes before a payload.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Frame {
    pub length: u32,
    pub call: u32,
    pub count: u32,
    pub kind: u8,
    pub flags: u8,
    pub status: u16,
}

impl Frame {
    pub fn read(input: &[u8]) -> Option<Self> {
        let bits = u128::from_le_bytes(*input.first_chunk()?);
        Some(Self {
            length: bits as u32,
            call: (bits >> 32) as u32,
            count: (bits >> 64) as u32,
            kind: (bits >> 96) as u8,
            flags: (bits >> 104) as u8,
            status: (bits >> 112) as u16,
        })
    }

    pub fn to_bytes(self) -> [u8; HEADER] {
        let Self { length, call, count, kind, flags, status } = self;
        let last = u32::from(kind) | u32::from(flags) << 8 | u32::from(status) << 16;
        let words = [length, call, count, last].map(u128::from);
        (words[0] | words[1] << 32 | words[2] << 64 | words[3] << 96).to_le_bytes()
    }
}

/// The request that opens a link.
pub(super) fn opening(key: &str) -> String {
    format!(
        "GET / HTTP/1.1\r\nHost: localhost\r\nConnection: Upgrade\r\nUpgrade: fissile-mux/1\r\n\
         X-Fissile-Mux: {key}\r\n\r\n"
    )
}

/// Appends a frame whose head `write_head` appends.
fn write(frame: Frame, body: &[u8], out: &mut Vec<u8>, write_head: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    out.extend_from_slice(&[0; HEADER]);
    write_head(out);
    let head = (out.len() - start - HEADER) as u32;
    out.extend_from_slice(body);
    let count = if frame.kind == CALL { head } else { 0 };
    let frame = Frame { length: head + body.len() as u32, count, ..frame };
    out[start..start + HEADER].copy_from_slice(&frame.to_bytes());
}

pub(super) fn write_constants(constants: &Fields, out: &mut Vec<u8>) {
    write(Frame { kind: CONSTANTS, ..Frame::default() }, &[], out, |out| {
        constants.iter().for_each(|(name, value)| encode::field(name, value, out));
    });
}

pub(super) fn write_call(
    call: u32,
    flags: u8,
    head: &Outgoing<'_>,
    body: &[u8],
    out: &mut Vec<u8>,
) {
    write(Frame { kind: CALL, call, flags, ..Frame::default() }, body, out, |out| {
        for part in [head.method, " ", head.target[0], head.target[1], "\r\n"] {
            out.extend_from_slice(part.as_bytes());
        }
        encode::field(b"Host", head.host, out);
        head.edits.apply_varying(head.headers, |name, value| encode::field(name, value, out));
        if head.body != Body::None {
            encode::length(body.len() as u64, out);
        }
    });
}

/// `lines` have had an empty one added. `None` if they are not what HTTP allows.
pub fn read_lines<'a, 'input: 'a>(
    lines: &'input [u8],
    space: &'a mut [Header<'input>],
) -> Option<&'a [Header<'input>]> {
    match httparse::parse_headers(lines, space) {
        Ok(httparse::Status::Complete((size, headers))) if size == lines.len() => Some(headers),
        _ => None,
    }
}

/// An answer's reason phrase, and its lines.
pub fn split_reason(head: &[u8]) -> Option<(&str, &[u8])> {
    let (reason, rest) =
        head.split_at(head.iter().position(|it| it.is_ascii_control() && *it != b'\t')?);
    // As the HTTP/1 parser does, it gives up on a phrase that is not ASCII.
    let reason = str::from_utf8(reason).ok().filter(|text| text.is_ascii()).unwrap_or("");
    Some((reason, rest.strip_prefix(b"\r\n")?))
}
