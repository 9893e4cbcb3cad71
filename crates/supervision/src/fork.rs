//! Has a warmed runtime fork an instance. Its side of the exchange, and the reasons for it, are in
//! the Python runtime's `parent.py`.

use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use rustix::process::Pid;

use super::Channel;
use super::life::{Life, Witness};

/// The variable that tells a runtime to be a parent, with the descriptor of its control channel.
pub const CONTROL_VARIABLE: &str = "FISSILE_FORK_FD";

pub struct Request {
    /// JSON, which only the child reads.
    pub settings: String,
    /// A Landlock ruleset if there is one, and then those that the settings give numbers to.
    pub descriptors: Vec<OwnedFd>,
    pub listener: OwnedFd,
    pub output: OwnedFd,
}

/// `None` if the parent has ended. The child keeps `parent`, which alone can tell how it ends.
pub async fn fork<P>(
    control: &Channel,
    parent: P,
    request: Request,
) -> io::Result<Option<Life<P>>> {
    let ((channel, theirs), Request { settings, descriptors, listener, output }) =
        (Channel::pair()?, request);
    channel
        .send_bytes(settings.as_bytes(), &Vec::from_iter(descriptors.iter().map(AsFd::as_fd)))
        .await?;
    let asked = control.send_bytes(b"f", &[theirs.as_fd(), listener.as_fd(), output.as_fd()]).await;
    drop((theirs, listener, output));
    let handle = match asked.and(channel.receive_bytes().await) {
        Ok((_, mut handles)) if !handles.is_empty() => handles.remove(0),
        Ok((cause, _)) if !cause.is_empty() => {
            return Err(io::Error::other(String::from_utf8_lossy(&cause)));
        }
        _ => return Ok(None),
    };
    let pid =
        number_of(&handle).ok_or_else(|| io::Error::other("the instance ended as it started"))?;
    Ok(Some(Life::new(pid, handle, Witness::Parent(channel, parent))))
}

/// In this process's namespace, where the parent's numbers mean nothing.
fn number_of(handle: &OwnedFd) -> Option<Pid> {
    let facts =
        std::fs::read_to_string(format!("/proc/self/fdinfo/{}", handle.as_raw_fd())).ok()?;
    let number: u32 =
        facts.lines().find_map(|line| line.strip_prefix("Pid:"))?.trim().parse().ok()?;
    Pid::from_raw(number as i32)
}
