//! Accepts connections, and tells a router's link from one that speaks HTTP.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use axum::serve::Listener;
use tokio::io::AsyncReadExt;
use tokio::net::{TcpListener, TcpStream, UnixListener};
use tokio::sync::mpsc;

use crate::{Instance, link};

const OPENER: &[u8] = b"\r\nX-Fissile-Mux: ";

/// Those that speak HTTP. A Unix socket is read and written as a TCP socket is, so it passes for one.
pub struct Connections(mpsc::UnboundedReceiver<TcpStream>);

impl Listener for Connections {
    type Io = TcpStream;
    type Addr = ();

    async fn accept(&mut self) -> (TcpStream, ()) {
        match self.0.recv().await {
            Some(client) => (client, ()),
            None => std::future::pending().await,
        }
    }

    fn local_addr(&self) -> io::Result<()> {
        Ok(())
    }
}

pub fn start(socket: OwnedFd, instance: Arc<Instance>) -> io::Result<Connections> {
    let (http, connections) = mpsc::unbounded_channel();
    let socket = std::net::TcpListener::from(socket);
    socket.set_nonblocking(true)?;
    let sort = move |client| drop(tokio::spawn(sort(client, instance.clone(), http.clone())));
    // Only a Unix socket has no such address.
    if socket.local_addr().is_ok() {
        tokio::spawn(accept_all(TcpListener::from_std(socket)?, move |client| {
            client.set_nodelay(true).map(|()| sort(client))
        }));
    } else {
        tokio::spawn(accept_all(
            UnixListener::from_std(OwnedFd::from(socket).into())?,
            move |client| TcpStream::from_std(OwnedFd::from(client.into_std()?).into()).map(&sort),
        ));
    }
    Ok(Connections(connections))
}

async fn accept_all<L: Listener>(mut listener: L, take: impl Fn(L::Io) -> io::Result<()>) {
    loop {
        if let Err(error) = take(listener.accept().await.0) {
            eprintln!("cannot take a connection: {error}");
        }
    }
}

/// A router writes the request that opens a link in one piece.
async fn sort(
    mut client: TcpStream,
    instance: Arc<Instance>,
    http: mpsc::UnboundedSender<TcpStream>,
) -> io::Result<()> {
    let mut start = [0; 512];
    let count = client.peek(&mut start).await?;
    match opening(&start[..count]).filter(|(key, _)| instance.has_key(key)) {
        Some((_, size)) => {
            client.read_exact(&mut start[..size]).await?;
            link::serve(client, instance).await
        }
        None => http.send(client).map_err(io::Error::other),
    }
}

/// The key that a request shows for a link, and the size of that request.
fn opening(start: &[u8]) -> Option<(&[u8], usize)> {
    let head = &start[..start.windows(4).position(|it| it == b"\r\n\r\n")?];
    let key = &head[head.windows(OPENER.len()).position(|it| it == OPENER)? + OPENER.len()..];
    Some((key.split(|byte| *byte == b'\r').next()?, head.len() + 4))
}
