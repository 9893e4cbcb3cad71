//! Paths: decoded for matching, rewritten, and checked against a runtime's own.

use regex_automata::meta::Regex;
use smallvec::SmallVec;

use super::Refusal;

/// Stands for `%2F` in a decoded path, so that it does not end a segment. `%00` is refused.
const ENCODED_SLASH: u8 = 0;

/// What needs no escape in a path, besides letters, digits and `-._~`.
pub(crate) const IN_PATH: &[u8] = b"/!$&'()*+,;=:@";
pub(crate) const BAD_ESCAPE: Refusal = Refusal::Malformed("the path has a bad %-escape");

pub type Scratch = SmallVec<[u8; 256]>;

/// `None` if an escape is malformed.
pub fn decode<'a>(path: &'a [u8], scratch: &'a mut Scratch) -> Option<&'a [u8]> {
    if memchr::memchr(b'%', path).is_none() {
        return Some(path);
    }
    let mut rest = path;
    while let Some((&byte, after)) = rest.split_first() {
        let (byte, after) = if byte == b'%' {
            (unescape(rest).filter(|&b| b != 0)?, &rest[3..])
        } else {
            (byte, after)
        };
        scratch.push(if byte == b'/' && rest[0] == b'%' { ENCODED_SLASH } else { byte });
        rest = after;
    }
    Some(scratch)
}

fn unescape(text: &[u8]) -> Option<u8> {
    let [b'%', high, low, ..] = *text else { return None };
    Some((char::from(high).to_digit(16)? * 16 + char::from(low).to_digit(16)?) as u8)
}

/// Appends part of a decoded path as a header value. What a header cannot hold stays escaped.
pub(crate) fn write_value(value: &[u8], out: &mut Vec<u8>) {
    const DIGITS: &[u8; 16] = b"0123456789ABCDEF";
    for (index, &byte) in value.iter().enumerate() {
        let at_an_end = index == 0 || index + 1 == value.len();
        match byte {
            ENCODED_SLASH => out.push(b'/'),
            _ if byte.is_ascii_control() || (byte == b' ' && at_an_end) => {
                out.extend_from_slice(&[
                    b'%',
                    DIGITS[usize::from(byte >> 4)],
                    DIGITS[usize::from(byte & 15)],
                ]);
            }
            _ => out.push(byte),
        }
    }
}

/// A decoded path as nginx reads it: `%2F` is a slash, slashes are merged, and `.` and `..` are
/// resolved. `None` if it is like that already.
pub(crate) fn normalize<'a>(path: &[u8], scratch: &'a mut Scratch) -> Option<&'a [u8]> {
    let suspect = |pair: &[u8]| matches!(pair, [b'/', b'/' | b'.'] | [_, ENCODED_SLASH]);
    if !path.windows(2).any(suspect) {
        return None;
    }
    let mut is_folder = false;
    for segment in path.split(|byte| matches!(*byte, b'/' | ENCODED_SLASH)) {
        is_folder = matches!(segment, b"" | b"." | b"..");
        match segment {
            b".." => scratch.truncate(memchr::memrchr(b'/', scratch).unwrap_or(0)),
            _ if is_folder => {}
            _ => scratch.extend([b'/'].iter().chain(segment).copied()),
        }
    }
    scratch.extend(is_folder.then_some(b'/'));
    (**scratch != *path).then_some(scratch)
}

/// Escapes all but letters, digits, `-._~` and what is to be `kept`.
pub(crate) fn escape(text: &[u8], kept: &[u8]) -> String {
    let is_plain =
        |byte: &u8| byte.is_ascii_alphanumeric() || b"-._~".contains(byte) || kept.contains(byte);
    text.iter().fold(String::new(), |mut escaped, byte| {
        match is_plain(byte) {
            true => escaped.push(char::from(*byte)),
            false => escaped += &format!("%{byte:02X}"),
        }
        escaped
    })
}

/// The target that `rewrite-target` makes of a decoded path. The query follows any that it has.
pub(crate) fn rewrite(path: &[u8], query: &str, regex: Option<&Regex>, template: &str) -> String {
    let mut scratch = Scratch::new();
    let path = normalize(path, &mut scratch).unwrap_or(path);
    let groups = regex.map(|regex| {
        let mut groups = regex.create_captures();
        regex.captures(path, &mut groups);
        groups
    });
    let mut parts = template.split('$');
    let mut target = parts.next().unwrap_or_default().to_owned();
    for (digit, rest) in parts.filter_map(|part| part.split_at_checked(1)) {
        let span = groups.as_ref().zip(digit.parse().ok()).and_then(|(all, n)| all.get_group(n));
        let kept: &[u8] = if target.contains('?') { b"/" } else { IN_PATH };
        target.extend([&escape(span.map_or(&[], |span| &path[span]), kept), rest]);
    }
    if !target.starts_with('/') {
        target.insert(0, '/');
    }
    match query.get(1..).filter(|query| !query.is_empty()) {
        // As in nginx, a `?` at the end drops the query.
        _ if template.ends_with('?') => target[..target.len() - 1].into(),
        Some(query) => format!("{target}{}{query}", if target.contains('?') { '&' } else { '?' }),
        None => target,
    }
}

/// Whether any server might take this path for `/specialize` or `/v2/specialize`.
///
/// Servers differ in how often they decode, in what they take for a slash, in whether case counts,
/// and in what they cut off. This takes each liberty that one of them takes.
pub fn is_control_path(path: &[u8]) -> bool {
    if memchr::memchr3(b'z', b'Z', b'%', path).is_none() {
        return false;
    }
    let mut path: Scratch = path.into();
    // Each round is one more layer of decoding. Nothing real has this many.
    for _ in 0..4 {
        if names_control_path(&path) {
            return true;
        }
        let (mut decoded, mut rest) = (Scratch::new(), &path[..]);
        while let Some(&byte) = rest.first() {
            let (byte, length) = unescape(rest).map_or((byte, 1), |byte| (byte, 3));
            decoded.push(byte);
            rest = &rest[length..];
        }
        if decoded.len() == path.len() {
            return false;
        }
        path = decoded;
    }
    true
}

fn names_control_path(path: &[u8]) -> bool {
    let cut = path.split(|byte| matches!(byte, b'?' | b'#' | 0)).next().unwrap_or(path);
    let is_slash = |byte: &u8| matches!(byte, b'/' | b'\\');
    // Some URL parsers read `//a/b` as host `a` and path `/b`.
    let after_host = cut.get(1).filter(|byte| is_slash(byte)).and_then(|_| {
        let host = cut.iter().position(|byte| !is_slash(byte))?;
        Some(&cut[host + cut[host..].iter().position(is_slash)?..])
    });
    let mut readings = [path, cut].into_iter().chain(after_host);
    readings.any(|path| {
        [(true, true), (true, false), (false, true), (false, false)]
            .into_iter()
            .any(|(backslashes, merged)| resolves_to_control_path(path, backslashes, merged))
    })
}

/// `merged`: repeated slashes count as one before `..` is resolved.
fn resolves_to_control_path(path: &[u8], backslashes: bool, merged: bool) -> bool {
    let mut segments: SmallVec<[&[u8]; 16]> = SmallVec::new();
    for segment in path.split(|&byte| byte == b'/' || (backslashes && byte == b'\\')) {
        match segment.split(|&byte| byte == b';').next().unwrap_or(segment).trim_ascii() {
            b"." => {}
            b"" if merged => {}
            b".." => drop(segments.pop()),
            segment => segments.push(segment),
        }
    }
    segments.retain(|segment| !segment.is_empty());
    match segments[..] {
        [last] => last.eq_ignore_ascii_case(b"specialize"),
        [version, last] => {
            version.eq_ignore_ascii_case(b"v2") && last.eq_ignore_ascii_case(b"specialize")
        }
        _ => false,
    }
}

/// A host in lower case, without the port or a final dot.
pub(crate) fn bare_host(host: &[u8]) -> Scratch {
    let end = match host.first() {
        Some(b'[') => memchr::memchr(b']', host).map(|bracket| bracket + 1),
        _ => memchr::memchr(b':', host),
    };
    let name = &host[..end.unwrap_or(host.len())];
    name.strip_suffix(b".").unwrap_or(name).iter().map(u8::to_ascii_lowercase).collect()
}
