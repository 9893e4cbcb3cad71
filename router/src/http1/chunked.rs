//! Decodes the chunked transfer coding, strictly, and encodes it afresh. Whatever tricks the
//! sender's framing holds, the receiver sees only ours.

use crate::message::{Fields, may_be_trailer};

/// The longest chunk-size line, with its extensions.
const MAX_LINE: usize = 4096;
const MAX_TRAILERS: usize = 16 * 1024;

#[derive(Debug, PartialEq, Eq)]
pub struct Malformed;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Decoder {
    #[default]
    Size,
    /// This many bytes of a chunk are still to come.
    Data(u64),
    /// The line break after a chunk.
    Break,
    Trailers,
    Done,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Piece<'a> {
    /// More input is needed.
    Incomplete,
    /// Framing, which carries nothing.
    Nothing,
    Data(&'a [u8]),
    /// The end, with the trailer lines and the empty line.
    End(&'a [u8]),
}

impl Decoder {
    /// The next piece, and the bytes of `input` that it used.
    pub fn next<'a>(&mut self, input: &'a [u8]) -> Result<(Piece<'a>, usize), Malformed> {
        let (next, piece, used) = match (*self, input) {
            (Self::Done, _) | (_, []) | (Self::Break, [b'\r']) => {
                return Ok((Piece::Incomplete, 0));
            }
            (Self::Break, [b'\r', b'\n', ..]) => (Self::Size, Piece::Nothing, 2),
            (Self::Break, _) => return Err(Malformed),
            (Self::Data(left), _) => {
                let count = input.len().min(usize::try_from(left).unwrap_or(usize::MAX));
                let left = left - count as u64;
                (
                    if left == 0 { Self::Break } else { Self::Data(left) },
                    Piece::Data(&input[..count]),
                    count,
                )
            }
            (Self::Size, _) => {
                let Some(line) = line(input, MAX_LINE)? else { return Ok((Piece::Incomplete, 0)) };
                let size = size(line).ok_or(Malformed)?;
                (
                    if size == 0 { Self::Trailers } else { Self::Data(size) },
                    Piece::Nothing,
                    line.len() + 2,
                )
            }
            (Self::Trailers, _) => {
                let Some(length) = trailers(input)? else { return Ok((Piece::Incomplete, 0)) };
                (Self::Done, Piece::End(&input[..length]), length)
            }
        };
        *self = next;
        Ok((piece, used))
    }
}

/// The first line, without its CRLF. It may hold no other control character than a tab.
fn line(input: &[u8], most: usize) -> Result<Option<&[u8]>, Malformed> {
    let allowed = &input[..input.len().min(most)];
    match allowed.iter().position(|&byte| byte.is_ascii_control() && byte != b'\t') {
        Some(end) => match input[end..] {
            [b'\r', b'\n', ..] => Ok(Some(&input[..end])),
            [b'\r'] => Ok(None),
            _ => Err(Malformed),
        },
        None if input.len() < most => Ok(None),
        None => Err(Malformed),
    }
}

fn size(line: &[u8]) -> Option<u64> {
    let (digits, rest) =
        line.split_at(line.iter().take_while(|byte| byte.is_ascii_hexdigit()).count());
    let sound =
        (1..=16).contains(&digits.len()) && matches!(rest.trim_ascii_start(), [] | [b';', ..]);
    let size = u64::from_str_radix(str::from_utf8(digits).ok().filter(|_| sound)?, 16).ok()?;
    (size < 1 << 60).then_some(size)
}

/// The length of a whole trailer section.
fn trailers(input: &[u8]) -> Result<Option<usize>, Malformed> {
    let mut length = 0;
    while let Some(line) = line(&input[length..], MAX_TRAILERS.saturating_sub(length))? {
        length += line.len() + 2;
        if line.is_empty() {
            return Ok(Some(length));
        }
        let name = &line[..line.iter().position(|&byte| byte == b':').ok_or(Malformed)?];
        let token = |byte: &u8| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(byte);
        if name.is_empty() || !name.iter().all(token) {
            return Err(Malformed);
        }
    }
    Ok(None)
}

/// The fields of what [`Piece::End`] gave, but for those that no trailer may be.
pub fn read_trailers(section: &[u8]) -> Fields {
    let fields = section.split(|&byte| byte == b'\n').filter_map(|line| {
        let (name, rest) = line.split_at(memchr::memchr(b':', line)?);
        Some((str::from_utf8(name).ok()?, rest[1..].trim_ascii()))
    });
    fields.filter(|(name, _)| may_be_trailer(name)).collect()
}

/// The line before a chunk's data, which a line break must follow.
pub fn write_size(size: usize, out: &mut Vec<u8>) {
    let digits = size.max(1).ilog(16) + 1;
    out.extend((0..digits).rev().map(|place| b"0123456789abcdef"[size >> (4 * place) & 15]));
    out.extend_from_slice(b"\r\n");
}

pub fn write_end(trailers: &Fields, out: &mut Vec<u8>) {
    out.extend_from_slice(b"0\r\n");
    trailers.iter().for_each(|(name, value)| super::encode::field(name, value, out));
    out.extend_from_slice(b"\r\n");
}

/// Whether the start of a chunked body is well-formed as far as it goes.
pub(super) fn starts_well(mut input: &[u8]) -> bool {
    let mut decoder = Decoder::default();
    loop {
        match decoder.next(input) {
            Ok((Piece::Incomplete, _)) => return true,
            Ok((_, used)) => input = &input[used..],
            Err(Malformed) => return false,
        }
    }
}
