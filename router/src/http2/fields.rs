//! Between the router's headers and the library's.

use http::{HeaderMap, HeaderName, HeaderValue};

use crate::message::{Edits, Fields, Header, may_be_trailer};

pub(super) fn borrowed(map: &HeaderMap) -> impl Iterator<Item = Header<'_>> {
    map.iter().map(|(name, value)| Header { name: name.as_str(), value: value.as_bytes() })
}

/// What the router adds to most messages. The library would allocate for each of these names.
fn own_name(name: &[u8]) -> Option<HeaderName> {
    macro_rules! known {
        ($($spelled:literal => $lower:literal,)+) => {
            match name {
                $($spelled => const { HeaderName::from_static($lower) },)+
                _ => return None,
            }
        };
    }
    Some(known! {
        b"X-Content-Type-Options" => "x-content-type-options",
        b"X-Fission-Full-Url" => "x-fission-full-url",
        b"X-Fission-Function-Name" => "x-fission-function-name",
        b"X-Fission-Function-Namespace" => "x-fission-function-namespace",
        b"X-Fission-Function-Resourceversion" => "x-fission-function-resourceversion",
        b"X-Fission-Function-Uid" => "x-fission-function-uid",
        b"X-Fission-Request-Id" => "x-fission-request-id",
        b"X-Forwarded-For" => "x-forwarded-for",
        b"X-Forwarded-Host" => "x-forwarded-host",
        b"X-Forwarded-Proto" => "x-forwarded-proto",
    })
}

/// What one parser has accepted, so does the other.
pub(super) fn append(map: &mut HeaderMap, name: &[u8], value: &[u8]) {
    let parsed = own_name(name).or_else(|| HeaderName::from_bytes(name).ok());
    if let (Some(parsed), Ok(mut value)) = (parsed, HeaderValue::from_bytes(value)) {
        // An id never comes again, and would only push others out of the compression's table.
        value.set_sensitive(matches!(name, b"X-Fission-Request-Id" | b"X-Request-ID"));
        map.append(parsed, value);
    }
}

/// With room for `more`.
pub(super) fn edited(
    headers: &[Header<'_>],
    edits: &Edits,
    length: Option<u64>,
    more: usize,
) -> HeaderMap {
    let mut map = HeaderMap::with_capacity(headers.len() + more);
    edits.apply(headers, |name, value| append(&mut map, name, value));
    map.extend(length.map(|length| (http::header::CONTENT_LENGTH, length.into())));
    map
}

pub(super) fn read_trailers(map: &HeaderMap) -> Fields {
    borrowed(map).filter(|it| may_be_trailer(it.name)).map(|it| (it.name, it.value)).collect()
}

pub(super) fn write_trailers(fields: &Fields) -> HeaderMap {
    let mut map = HeaderMap::new();
    fields.iter().for_each(|(name, value)| append(&mut map, name, value));
    map
}
