//! A warmed runtime from which instances are forked. Its side of the exchange, and the reasons for
//! it, are in the Python runtime's `parent.py`.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::Arc;

use rustix::net::{
    AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketFlags, SocketType, recvmsg, sendmsg, socketpair,
};
use rustix::process::Pid;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use super::child::Process;
use super::life::{Life, watch};
use super::sandbox::View;

pub(super) struct Parent {
    pub process: Process,
    pub control: Channel,
    /// What it sees, and so its children do, unless it is unconfined.
    pub view: Option<View>,
}

impl Parent {
    /// The child keeps its parent alive, which alone can tell how it ends.
    pub async fn fork(
        self: Arc<Self>,
        settings: &[u8],
        listener: OwnedFd,
        output: OwnedFd,
        ruleset: Option<OwnedFd>,
    ) -> io::Result<Life> {
        let (channel, theirs) = Channel::pair()?;
        channel.send(settings, &Vec::from_iter(ruleset.as_ref().map(AsFd::as_fd))).await?;
        let asked =
            self.control.send(b"f", &[theirs.as_fd(), listener.as_fd(), output.as_fd()]).await;
        drop((theirs, listener, output));
        let handle = match asked.and(channel.receive().await) {
            Ok((_, Some(handle))) => handle,
            Ok((cause, None)) if !cause.is_empty() => return Err(io::Error::other(cause)),
            _ => {
                let cause = self.process.end().await;
                return Err(io::Error::other(format!(
                    "the runtime {cause}{}",
                    self.process.output.tail()
                )));
            }
        };
        let pid = number_of(&handle)
            .ok_or_else(|| io::Error::other("the instance ended as it started"))?;
        let status = async move {
            let (_parent, (status, _)) = (self, channel.receive().await?);
            status
                .parse()
                .map(ExitStatus::from_raw)
                .map_err(|_| io::Error::other("the process that it was forked from has ended"))
        };
        Ok(Life::new(pid, handle, Box::pin(status)))
    }
}

/// In this process's namespace, where the parent's numbers mean nothing.
fn number_of(handle: &OwnedFd) -> Option<Pid> {
    let facts =
        std::fs::read_to_string(format!("/proc/self/fdinfo/{}", handle.as_raw_fd())).ok()?;
    let number: u32 =
        facts.lines().find_map(|line| line.strip_prefix("Pid:"))?.trim().parse().ok()?;
    Pid::from_raw(number as i32)
}

/// Carries whole messages, with descriptors.
pub(super) struct Channel(AsyncFd<OwnedFd>);

impl Channel {
    pub fn pair() -> io::Result<(Self, OwnedFd)> {
        let (ours, theirs) =
            socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?;
        Ok((Self(watch(ours)?), theirs))
    }

    async fn send(&self, message: &[u8], descriptors: &[BorrowedFd<'_>]) -> io::Result<()> {
        let send = |socket: &OwnedFd| {
            let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(3))];
            let mut extra = SendAncillaryBuffer::new(&mut space);
            extra.push(SendAncillaryMessage::ScmRights(descriptors));
            Ok(sendmsg(
                socket,
                &[IoSlice::new(message)],
                &mut extra,
                SendFlags::DONTWAIT | SendFlags::NOSIGNAL,
            )?)
        };
        self.0.async_io(Interest::WRITABLE, send).await.map(drop)
    }

    /// The text is empty once the other end has closed.
    async fn receive(&self) -> io::Result<(String, Option<OwnedFd>)> {
        let receive = |socket: &OwnedFd| {
            let (mut text, mut space) =
                ([0; 256], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))]);
            let mut extra = RecvAncillaryBuffer::new(&mut space);
            let flags = RecvFlags::DONTWAIT | RecvFlags::CMSG_CLOEXEC;
            let length =
                recvmsg(socket, &mut [IoSliceMut::new(&mut text)], &mut extra, flags)?.bytes;
            let descriptor = extra.drain().find_map(|message| match message {
                RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
                _ => None,
            });
            Ok((String::from_utf8_lossy(&text[..length]).into_owned(), descriptor))
        };
        self.0.async_io(Interest::READABLE, receive).await
    }
}
