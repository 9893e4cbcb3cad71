//! Keeps an app that takes itself to be at `/` under its route's prefix.

use crate::message::Request;

/// Where the path starts in a URL that is a path, or that names `host`.
fn path_start(url: &[u8], host: &[u8]) -> Option<usize> {
    let schemes = [&b"http://"[..], b"https://", b"//"];
    let Some(rest) = schemes.into_iter().find_map(|scheme| url.strip_prefix(scheme)) else {
        return url.starts_with(b"/").then_some(0);
    };
    let length = rest.iter().position(|byte| b"/?#".contains(byte)).unwrap_or(rest.len());
    rest[..length].eq_ignore_ascii_case(host).then_some(url.len() - rest.len() + length)
}

fn is_under(path: &[u8], base: &str) -> bool {
    path.strip_prefix(base.as_bytes())
        .is_some_and(|rest| matches!(rest, [] | [b'/' | b'?' | b'#', ..]))
}

/// Behind a proxy that has taken off a prefix of its own, the client's paths are that proxy's business.
pub(super) fn applies(request: &Request<'_>, base: &str) -> bool {
    !(base.is_empty() || request.peer.trusted && request.header("x-forwarded-prefix").is_some())
}

/// A `Location` with the prefix, if it leads out of that on the same host.
pub(super) fn location(given: &[u8], host: &[u8], base: &str) -> Option<Vec<u8>> {
    let (origin, path) = given.split_at(path_start(given, host)?);
    let slash = if path.starts_with(b"/") { "" } else { "/" };
    (!is_under(path, base)).then(|| [origin, base.as_bytes(), slash.as_bytes(), path].concat())
}

/// The path of the page on this host that a request comes from.
pub(super) fn referring_path<'a>(request: &Request<'a>) -> Option<&'a [u8]> {
    let page = request.header("referer")?;
    let path = &page[path_start(page, request.host())?..];
    path.split(|byte| *byte == b'?').next().filter(|path| path.starts_with(b"/"))
}

/// Where a page of the app under `base` meant a request to go.
pub(super) fn stray(request: &Request<'_>, base: &str) -> Option<String> {
    (applies(request, base) && !is_under(request.path.as_bytes(), base))
        .then(|| [base, request.path, request.query].concat())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_location_that_leaves_the_prefix_on_the_same_host_gets_it() {
        for (given, expected) in [
            ("/login?next=/", Some("/shop/login?next=/")),
            ("/", Some("/shop/")),
            ("/shopping", Some("/shop/shopping")),
            ("https://A.example:8443/a", Some("https://A.example:8443/shop/a")),
            ("http://a.example:8443?b", Some("http://a.example:8443/shop/?b")),
            ("/shop", None),
            ("/shop/items/", None),
            ("/shop?a", None),
            ("items", None),
            ("//b.example/a", None),
            ("https://a.example/a", None),
        ] {
            let found = location(given.as_bytes(), b"a.example:8443", "/shop");
            assert_eq!(found.as_deref(), expected.map(str::as_bytes), "{given}");
        }
    }
}
