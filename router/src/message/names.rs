//! The headers that mean something to the router, told apart by name.

use fissile_model::call;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Name {
    Host,
    ContentLength,
    TransferEncoding,
    Connection,
    Upgrade,
    Te,
    Expect,
    HopByHop,
    Origin,
    AskedMethod,
    RequestId,
    Debug,
    InvokeMode,
    Carried,
    /// Only the triggers may set it.
    Delivery,
    /// Only the router may set it.
    Ours,
    ForwardedFor,
    ForwardedHost,
    ForwardedProto,
    /// Another claim about the original client.
    Forwarded,
    Other,
}

impl Name {
    pub(crate) fn of(name: &str) -> Self {
        let name = name.as_bytes();
        let is = |known: &[u8]| name.eq_ignore_ascii_case(known);
        match name.first().map_or(0, u8::to_ascii_lowercase) {
            b'h' if is(b"host") => Self::Host,
            b'h' if is(b"http2-settings") => Self::HopByHop,
            b'c' if is(b"content-length") => Self::ContentLength,
            b'c' if is(b"connection") => Self::Connection,
            b't' if is(b"transfer-encoding") => Self::TransferEncoding,
            b't' if is(b"te") => Self::Te,
            b'u' if is(b"upgrade") => Self::Upgrade,
            b'e' if is(b"expect") => Self::Expect,
            b'k' if is(b"keep-alive") => Self::HopByHop,
            // CGI would make HTTP_PROXY of it.
            b'p' if is(b"proxy")
                || is(b"proxy-connection")
                || is(b"proxy-authorization")
                || is(b"proxy-authenticate") =>
            {
                Self::HopByHop
            }
            b'o' if is(b"origin") => Self::Origin,
            b'a' if is(b"access-control-request-method") => Self::AskedMethod,
            b'f' if is(b"forwarded") => Self::ForwardedHost,
            b'x' => Self::of_extension(name),
            _ => Self::Other,
        }
    }

    /// To CGI and WSGI `_` is the same as `-`, so here it is too.
    fn of_extension(name: &[u8]) -> Self {
        let same = |(&given, &known): (&u8, &u8)| {
            given.to_ascii_lowercase() == known || (given, known) == (b'_', b'-')
        };
        let starts = |known: &[u8]| name.len() >= known.len() && name.iter().zip(known).all(same);
        let is = |known: &[u8]| name.len() == known.len() && starts(known);
        let reserved: [&[u8]; 7] = [
            b"x-fission-params-",
            b"x-fission-function-",
            b"x-fission-full-url",
            b"x-fission-auth-",
            b"x-fissile-token",
            b"x-fissile-key",
            b"x-fissile-mux",
        ];
        let of_deliveries: [&[u8]; 6] = [
            b"x-fissile-truncated",
            b"x-fission-invocation-",
            b"x-fission-mqtrigger-",
            b"x-fission-timer-name",
            b"x-fissile-tick-time",
            b"x-fissile-tombstone",
        ];
        match () {
            () if !starts(b"x-f") => {
                if is(b"x-real-ip") || is(b"x-scheme") || starts(b"x-original-forwarded-") {
                    Self::Forwarded
                } else if is(b"x-kubernetes-event-type") || is(b"x-kubernetes-object-type") {
                    Self::Delivery
                } else {
                    Self::Other
                }
            }
            () if is(b"x-forwarded-for") => Self::ForwardedFor,
            () if is(b"x-forwarded-host") => Self::ForwardedHost,
            () if is(b"x-forwarded-proto") => Self::ForwardedProto,
            () if starts(b"x-forwarded-") => Self::Forwarded,
            () if is(b"x-fission-request-id") => Self::RequestId,
            () if is(b"x-fission-debug") => Self::Debug,
            () if is(b"x-fission-invoke-mode") => Self::InvokeMode,
            () if starts(call::CARRIED.as_bytes()) => Self::Carried,
            () if of_deliveries.into_iter().any(starts) => Self::Delivery,
            () if reserved.into_iter().any(starts) => Self::Ours,
            () => Self::Other,
        }
    }
}

/// Appends a name as Go spells a header: each word with one capital.
pub(crate) fn capitalize(name: &str, out: &mut String) {
    let start = out.len();
    out.push_str(name);
    out[start..].make_ascii_lowercase();
    let word_starts = name.bytes().enumerate().filter(|(_, it)| *it == b'-').map(|(at, _)| at + 1);
    for at in std::iter::once(0).chain(word_starts).map(|at| start + at) {
        out.get_mut(at..=at).into_iter().for_each(str::make_ascii_uppercase);
    }
}
