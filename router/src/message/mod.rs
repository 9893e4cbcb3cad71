//! Requests and responses as every protocol gives and takes them.
//!
//! A head is borrowed from the buffer that it was read into. What the router changes is a list of
//! [`Edits`] beside it, which each protocol's encoder applies as it writes.

mod client;
mod fields;
mod id;
mod names;
pub mod path;
mod refusal;
mod reply;
mod request;

pub use fields::{Edits, Fields};
pub use httparse::Header;
pub(crate) use id::{RequestId, random};
pub(crate) use names::{Name, capitalize};
pub use refusal::{Denial, Refusal};
pub use reply::Reply;
pub use request::{Peer, Port, Request, Version};
pub(crate) use request::{list, nominated, parse_length};

/// How much body follows a head.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Body {
    #[default]
    None,
    Length(u64),
    /// Its end is known only when it comes.
    Unsized,
}

impl Body {
    pub fn is_empty(self) -> bool {
        matches!(self, Self::None | Self::Length(0))
    }
}

/// A response's head.
pub struct Response<'a> {
    pub status: u16,
    pub reason: &'a str,
    pub headers: &'a [Header<'a>],
    /// Its `Content-Length`, which an answer to HEAD has without a body.
    pub length: Option<u64>,
    pub has_body: bool,
}

impl<'a> Response<'a> {
    /// `length` is what its sender has stated.
    pub fn new(
        (status, reason): (u16, &'a str),
        headers: &'a [Header<'a>],
        length: Option<u64>,
        to: fissile_model::Method,
    ) -> Self {
        let length = length.filter(|_| status >= 200 && status != 204);
        let is_bodiless = to == fissile_model::Method::Head || matches!(status, ..200 | 204 | 304);
        Self { status, reason, headers, length, has_body: !is_bodiless && length != Some(0) }
    }

    pub fn is_interim(&self) -> bool {
        self.status < 200 && self.status != 101
    }
}

/// A request's head as its back end is to get it.
#[derive(Clone, Copy)]
pub struct Outgoing<'a> {
    pub method: &'a str,
    /// The path, and the query with its `?`.
    pub target: [&'a str; 2],
    pub host: &'a [u8],
    pub headers: &'a [Header<'a>],
    pub edits: &'a Edits,
    pub body: Body,
    pub upgrade: Option<&'a [u8]>,
    pub accepts_trailers: bool,
    /// For an instance that wants one, in the header [`KEY`].
    pub key: Option<&'a str>,
}

pub(crate) const KEY: &str = "X-Fissile-Key";

/// A trailer must not change how a message is framed or routed.
pub(crate) fn may_be_trailer(name: &str) -> bool {
    use Name::{Connection, ContentLength, HopByHop, Host, Te, TransferEncoding, Upgrade};
    !matches!(
        Name::of(name),
        Connection | ContentLength | HopByHop | Host | Te | TransferEncoding | Upgrade
    )
}
