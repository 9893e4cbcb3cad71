//! Between the router's headers and the library's.

use http::{HeaderMap, HeaderName, HeaderValue};

use crate::message::{Edits, Fields, Header, may_be_trailer};

pub(super) fn borrowed(map: &HeaderMap) -> impl Iterator<Item = Header<'_>> {
    map.iter().map(|(name, value)| Header { name: name.as_str(), value: value.as_bytes() })
}

/// What one parser has accepted, so does the other.
fn append(map: &mut HeaderMap, name: &[u8], value: &[u8]) {
    if let (Ok(name), Ok(value)) = (HeaderName::from_bytes(name), HeaderValue::from_bytes(value)) {
        map.append(name, value);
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
