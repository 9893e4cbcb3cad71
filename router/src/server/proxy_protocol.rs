//! The PROXY protocol, versions 1 and 2, by which a load balancer names the client before its bytes.

use std::future::poll_fn;
use std::net::IpAddr;
use std::time::Duration;

use ppp::{v1, v2};
use tokio::io::AsyncReadExt;

use crate::net::Socket;

const TEXT: &[u8] = b"PROXY ";
const MAX_TEXT: usize = 107;
/// A socket stays readable while a part is unread, so the rest cannot be awaited.
const PAUSE: Duration = Duration::from_millis(2);

/// Takes the header off a connection, if it starts with one, and gives the client's address. That is
/// `peer` itself without a header, or for the balancer's own health check. `None` is a bad header.
pub(super) async fn read(socket: &mut Socket, peer: IpAddr) -> Option<IpAddr> {
    let mut start = [0; MAX_TEXT];
    let length = loop {
        let count =
            poll_fn(|cx| socket.poll_peek(cx, &mut start)).await.ok().filter(|count| *count > 0)?;
        let seen = &start[..count];
        let may_be = |mark: &[u8]| mark.starts_with(&seen[..count.min(mark.len())]);
        let length = match (may_be(TEXT), may_be(v2::PROTOCOL_PREFIX)) {
            (false, false) => return Some(peer),
            (true, _) => memchr::memchr(b'\n', seen).map(|end| end + 1),
            (_, true) => seen
                .get(14..16)
                .map(|size| 16 + usize::from(u16::from_be_bytes([size[0], size[1]]))),
        };
        match length {
            Some(length) => break length,
            None if count == MAX_TEXT => return None,
            None => tokio::time::sleep(PAUSE).await,
        }
    };
    let mut header = vec![0; length];
    socket.read_exact(&mut header).await.ok()?;
    Some(match ppp::HeaderResult::parse(&header) {
        ppp::HeaderResult::V1(header) => match header.ok()?.addresses {
            v1::Addresses::Tcp4(both) => both.source_address.into(),
            v1::Addresses::Tcp6(both) => both.source_address.into(),
            v1::Addresses::Unknown => peer,
        },
        ppp::HeaderResult::V2(header) => {
            match header.ok().map(|all| (all.command, all.addresses))? {
                (v2::Command::Proxy, v2::Addresses::IPv4(both)) => both.source_address.into(),
                (v2::Command::Proxy, v2::Addresses::IPv6(both)) => both.source_address.into(),
                _ => peer,
            }
        }
    })
}
