//! A pair of sockets that carries whole messages between two processes, with descriptors.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::net::{
    AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketFlags, SocketType, recv, recvmsg, sendmsg, socketpair,
};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use super::life::watch;

const SPACE: usize = rustix::cmsg_space!(ScmRights(8));

pub struct Channel(AsyncFd<OwnedFd>);

impl Channel {
    pub fn ends() -> io::Result<(OwnedFd, OwnedFd)> {
        Ok(socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?)
    }

    pub fn new(end: OwnedFd) -> io::Result<Self> {
        watch(end).map(Self)
    }

    /// With the other side's end.
    pub fn pair() -> io::Result<(Self, OwnedFd)> {
        let (ours, theirs) = Self::ends()?;
        Ok((Self::new(ours)?, theirs))
    }

    pub async fn send_bytes(
        &self,
        message: &[u8],
        descriptors: &[BorrowedFd<'_>],
    ) -> io::Result<()> {
        let send = |socket: &OwnedFd| {
            let mut space = [MaybeUninit::uninit(); SPACE];
            let mut extra = SendAncillaryBuffer::new(&mut space);
            extra.push(SendAncillaryMessage::ScmRights(descriptors));
            let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
            Ok(sendmsg(socket, &[IoSlice::new(message)], &mut extra, flags)?)
        };
        self.0.async_io(Interest::WRITABLE, send).await.map(drop)
    }

    /// The message is empty once the other end has closed.
    pub async fn receive_bytes(&self) -> io::Result<(Vec<u8>, Vec<OwnedFd>)> {
        let receive = |socket: &OwnedFd| {
            let peek = RecvFlags::DONTWAIT | RecvFlags::PEEK | RecvFlags::TRUNC;
            let mut message = vec![0; recv(socket, &mut [0_u8; 0], peek)?.1];
            let mut space = [MaybeUninit::uninit(); SPACE];
            let mut extra = RecvAncillaryBuffer::new(&mut space);
            let flags = RecvFlags::DONTWAIT | RecvFlags::CMSG_CLOEXEC;
            recvmsg(socket, &mut [IoSliceMut::new(&mut message)], &mut extra, flags)?;
            let descriptors = extra.drain().filter_map(|message| match message {
                RecvAncillaryMessage::ScmRights(descriptors) => Some(descriptors),
                _ => None,
            });
            Ok((message, descriptors.flatten().collect()))
        };
        self.0.async_io(Interest::READABLE, receive).await
    }

    /// As JSON.
    pub async fn send(
        &self,
        message: &impl Serialize,
        descriptors: &[BorrowedFd<'_>],
    ) -> io::Result<()> {
        self.send_bytes(&serde_json::to_vec(message)?, descriptors).await
    }

    /// It fails once the other end has closed.
    pub async fn receive<T: DeserializeOwned>(&self) -> io::Result<(T, Vec<OwnedFd>)> {
        let (message, descriptors) = self.receive_bytes().await?;
        if message.is_empty() {
            return Err(io::Error::new(
                io::ErrorKind::UnexpectedEof,
                "the other process has ended",
            ));
        }
        Ok((serde_json::from_slice(&message)?, descriptors))
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
