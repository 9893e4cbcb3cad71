//! Where processes listen: Unix sockets in a folder that only the server can enter, and loopback ports.

use std::collections::HashSet;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::unix::fs::{DirBuilderExt, FileTypeExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use fissile_link::Address;
use parking_lot::Mutex;
use socket2::{Domain, SockAddr, Socket, Type};

#[derive(Clone)]
pub(super) struct Addresses {
    folder: PathBuf,
    /// The ports of living processes, some of which may not have bound theirs yet.
    ports: Arc<Mutex<HashSet<u16>>>,
}

/// An address is free again when this is dropped.
pub(super) struct Lease {
    pub address: Address,
    /// `None` once another process has it.
    of: Option<Addresses>,
}

impl Addresses {
    pub fn new(folder: PathBuf) -> io::Result<Self> {
        fs::DirBuilder::new().mode(0o700).create(&folder)?;
        Ok(Self { folder, ports: Arc::default() })
    }

    /// `None` if the folder's path is too long for a socket's.
    fn path(&self) -> Option<(SockAddr, Lease)> {
        let path = self.folder.join(&uuid::Uuid::new_v4().simple().to_string()[..12]);
        let address = SockAddr::unix(&path).ok()?;
        Some((address, Lease { address: Address::Unix(path.into()), of: Some(self.clone()) }))
    }

    /// A socket that is bound to a path, or else to a port.
    pub fn socket(&self) -> io::Result<(Socket, Lease)> {
        let Some((address, lease)) = self.path() else { return self.port() };
        let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
        // Some file systems, such as those shared with a virtual machine, hold no sockets.
        if socket.bind(&address).is_ok() { Ok((socket, lease)) } else { self.port() }
    }

    /// The socket is bound to the port.
    pub fn port(&self) -> io::Result<(Socket, Lease)> {
        // Sockets that got a leased port stay open meanwhile, so that it is not offered again.
        let mut refused = Vec::new();
        loop {
            let socket = Socket::new(Domain::IPV4, Type::STREAM, None)?;
            socket.bind(&SocketAddr::from((Ipv4Addr::LOCALHOST, 0)).into())?;
            let address =
                socket.local_addr()?.as_socket().ok_or(io::ErrorKind::AddrNotAvailable)?;
            if self.ports.lock().insert(address.port()) {
                return Ok((socket, Lease { address: address.into(), of: Some(self.clone()) }));
            }
            refused.push(socket);
        }
    }

    /// For an address that another generation has handed over.
    pub fn resume(&self, address: Address) -> Lease {
        let lease = Lease { address, of: Some(self.clone()) };
        self.ports.lock().extend(Some(lease.port()).filter(|port| *port > 0));
        lease
    }

    /// Whether a process that sees its socket at `path` could bind it, and have it adopted.
    pub fn can_adopt(&self, path: &Path) -> bool {
        SockAddr::unix(path).is_ok() && self.path().is_some()
    }

    /// Moves a socket that a process has made out of its reach. Otherwise it could put a link to
    /// another's in its place, and have the router call that.
    pub fn adopt(&self, made: &Path) -> Option<Lease> {
        let is_socket =
            |path: &Path| path.symlink_metadata().is_ok_and(|it| it.file_type().is_socket());
        let (_, lease) = is_socket(made).then(|| self.path())??;
        let Address::Unix(path) = &lease.address else { return None };
        (fs::rename(made, path).is_ok() && is_socket(path)).then_some(lease)
    }
}

impl Lease {
    /// The address stays in use.
    pub fn hand_over(mut self) -> Address {
        self.of = None;
        self.address.clone()
    }

    pub fn port(&self) -> u16 {
        if let Address::Tcp(address) = self.address { address.port() } else { 0 }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let Some(of) = &self.of else { return };
        match &self.address {
            Address::Tcp(address) => drop(of.ports.lock().remove(&address.port())),
            Address::Unix(path) => drop(fs::remove_file(path)),
        }
    }
}

pub(super) async fn takes_connections(address: &Address) -> bool {
    match address {
        Address::Tcp(address) => tokio::net::TcpStream::connect(address).await.is_ok(),
        Address::Unix(path) => tokio::net::UnixStream::connect(path).await.is_ok(),
    }
}
