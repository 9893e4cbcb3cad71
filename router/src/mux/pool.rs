//! Each thread's links, one for each instance that it uses.

use std::cell::RefCell;
use std::io;
use std::rc::Rc;

use foldhash::HashMap;
use tokio::sync::Mutex;

use super::Link;
use crate::net::Socket;

/// A runtime never closes a link that is idle, so one could stay. But its instance may be long gone,
/// with its node.
const MOST_IDLE_SWEEPS: u32 = 30;

thread_local!(static LINKS: RefCell<HashMap<u64, Entry>> = RefCell::default());

#[derive(Default)]
struct Entry {
    link: Option<Link>,
    /// Calls that find no link wait for one, and do not each make their own.
    connecting: Rc<Mutex<()>>,
}

pub(crate) fn find(instance: u64) -> Option<Link> {
    LINKS.with_borrow(|all| all.get(&instance)?.link.clone().filter(|it| !it.shared().is_closed))
}

/// For when [`find`] has found none. `connect` is awaited only if no other call has made one meanwhile.
pub(crate) async fn open(
    instance: u64,
    key: &str,
    connect: impl Future<Output = io::Result<Socket>>,
) -> io::Result<Link> {
    let lock = LINKS.with_borrow_mut(|all| all.entry(instance).or_default().connecting.clone());
    let _connecting = lock.lock().await;
    if let Some(link) = find(instance) {
        return Ok(link);
    }
    let link = Link::start(connect.await?, key);
    LINKS.with_borrow_mut(|all| all.entry(instance).or_default().link = Some(link.clone()));
    Ok(link)
}

pub(crate) fn sweep() {
    let is_kept = |link: &Link| {
        let mut shared = link.shared();
        shared.idle_sweeps += 1;
        if shared.idle_sweeps > MOST_IDLE_SWEEPS && !shared.inbox.is_used() {
            shared.close();
        }
        !shared.is_closed
    };
    LINKS.with_borrow_mut(|all| {
        all.retain(|_, it| {
            it.link.as_ref().is_some_and(is_kept) || Rc::strong_count(&it.connecting) > 1
        });
    });
}
