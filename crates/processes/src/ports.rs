//! Loopback ports for processes.

use std::collections::HashSet;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use parking_lot::Mutex;
use socket2::{Domain, Socket, Type};

/// The ports of living processes, some of which may not have bound theirs yet.
#[derive(Clone, Default)]
pub(super) struct Ports(Arc<Mutex<HashSet<u16>>>);

pub(super) struct Lease {
    pub address: SocketAddr,
    ports: Ports,
}

impl Ports {
    /// The socket is bound to the port.
    pub fn lease(&self) -> io::Result<(Socket, Lease)> {
        // Sockets that got a leased port stay open meanwhile, so that it is not offered again.
        let mut refused = Vec::new();
        loop {
            let socket = Socket::new(Domain::IPV4, Type::STREAM, None)?;
            socket.bind(&SocketAddr::from((Ipv4Addr::LOCALHOST, 0)).into())?;
            let address =
                socket.local_addr()?.as_socket().ok_or(io::ErrorKind::AddrNotAvailable)?;
            if self.0.lock().insert(address.port()) {
                return Ok((socket, Lease { address, ports: self.clone() }));
            }
            refused.push(socket);
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.ports.0.lock().remove(&self.address.port());
    }
}
