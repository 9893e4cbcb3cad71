//! The console's sessions, and the tickets that open them.
//!
//! Only what is on record is good, so a record that is lost signs people out and lets nobody in. A
//! session's record is an empty file, which can be removed on a full disk too. Its name is signed
//! with the install's token: it does not give the session away, and a new token ends them all.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::path::PathBuf;

use fissile_keys::Key;
use parking_lot::Mutex;

const TICKET_SECONDS: i64 = 120;
const SESSION_SECONDS: i64 = 12 * 3600;

pub struct Sessions {
    key: Key,
    folder: PathBuf,
    /// The expiry of each that is unused, by its signature.
    tickets: Mutex<HashMap<String, i64>>,
}

fn now() -> i64 {
    jiff::Timestamp::now().as_second()
}

fn random() -> String {
    [(); 2].map(|()| uuid::Uuid::new_v4().simple().to_string()).concat()
}

/// A session and the name of its record both start with it.
fn expiry(text: &str) -> Option<i64> {
    text.split_once('.')?.0.parse().ok()
}

impl Sessions {
    pub fn new(folder: PathBuf, token: &str) -> Self {
        Self { key: Key::derive(token, "console"), folder, tickets: Mutex::default() }
    }

    pub(super) fn ticket(&self) -> String {
        let (mut tickets, ticket, now) = (self.tickets.lock(), random(), now());
        tickets.retain(|_, expiry| *expiry > now);
        tickets.insert(self.key.sign(&ticket), now + TICKET_SECONDS);
        ticket
    }

    /// A ticket stands in an address, and so in a browser's history. Hence it is good only once.
    pub(super) fn redeem(&self, ticket: &str) -> bool {
        self.tickets.lock().remove(&self.key.sign(ticket)).is_some_and(|expiry| now() < expiry)
    }

    /// Returns a new session with its expiry.
    pub(super) fn open(&self) -> io::Result<(String, i64)> {
        let now = now();
        fs::create_dir_all(&self.folder)?;
        self.remove_where(|expiry| expiry <= now)?;
        let session = format!("{}.{}", now + SESSION_SECONDS, random());
        File::create(self.record(&session).ok_or(io::ErrorKind::InvalidInput)?)?;
        Ok((session, now + SESSION_SECONDS))
    }

    pub(super) fn is_open(&self, session: &str) -> bool {
        self.record(session).is_some_and(|record| record.exists())
    }

    pub(super) fn revoke(&self, session: &str) -> io::Result<()> {
        match self.record(session).map(fs::remove_file) {
            Some(Ok(())) => File::open(&self.folder)?.sync_all(),
            Some(Err(error)) if error.kind() != io::ErrorKind::NotFound => Err(error),
            _ => Ok(()),
        }
    }

    pub(super) fn revoke_all(&self) -> io::Result<()> {
        self.tickets.lock().clear();
        fs::create_dir_all(&self.folder)?;
        self.remove_where(|_| true)?;
        File::open(&self.folder)?.sync_all()
    }

    /// `None` once it has expired.
    fn record(&self, session: &str) -> Option<PathBuf> {
        let expiry = expiry(session).filter(|expiry| now() < *expiry)?;
        Some(self.folder.join(format!("{expiry}.{}", self.key.sign(session))))
    }

    fn remove_where(&self, is_due: impl Fn(i64) -> bool) -> io::Result<()> {
        for entry in fs::read_dir(&self.folder)? {
            let entry = entry?;
            if entry.file_name().to_str().and_then(expiry).is_some_and(&is_due)
                && let Err(error) = fs::remove_file(entry.path())
                && error.kind() != io::ErrorKind::NotFound
            {
                return Err(error);
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_session_is_good_only_for_its_token_its_time_and_until_it_is_revoked() {
        let folder = tempfile::tempdir().unwrap();
        let started = |token| Sessions::new(folder.path().join("sessions"), token);
        let [(first, expiry), (second, _)] = [(); 2].map(|()| started("one").open().unwrap());
        assert!(started("one").is_open(&first) && !started("two").is_open(&first));
        for other in ["1", "99999999999"] {
            assert!(!started("one").is_open(&first.replace(&expiry.to_string(), other)));
        }
        started("one").revoke(&first).unwrap();
        assert_eq!([&first, &second].map(|it| started("one").is_open(it)), [false, true]);
        started("one").revoke_all().unwrap();
        assert!(!started("one").is_open(&second));
    }

    #[test]
    fn a_ticket_is_good_once_and_is_no_session() {
        let folder = tempfile::tempdir().unwrap();
        let sessions = Sessions::new(folder.path().into(), "one");
        let (used, revoked) = (sessions.ticket(), sessions.ticket());
        assert!(!sessions.is_open(&used));
        assert_eq!([&used, &used].map(|it| sessions.redeem(it)), [true, false]);
        sessions.revoke_all().unwrap();
        assert!(!sessions.redeem(&revoked));
    }
}
