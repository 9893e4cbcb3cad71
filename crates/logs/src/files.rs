//! One container's log files, as the kubelet keeps them: a file for each restart, renamed when it
//! is full and deleted later.
//!
//! Each stays open until it is deleted and has been read. Across runs a file is known by its first
//! line, because its name changes and its inode is used again.

use std::collections::HashMap;
use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;

use fissile_model::sha256_hex;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// From one file at a time, so that a flood does not starve the others.
const READ: usize = 256 * 1024;
/// Deleted files that are held for an InfluxDB that is away. They take the node's disk.
const MOST_DELETED: usize = 8;
/// The most time between the two parts of a line that a rotation has cut.
const ROTATION: std::time::Duration = std::time::Duration::from_secs(1);

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Position {
    offset: u64,
    /// The time of the line before. Lines of one time would replace each other, so each is later.
    nanos: i64,
}

pub(super) type Positions = HashMap<String, Position>;

struct LogFile {
    file: File,
    inode: u64,
    /// `None` until it has a whole line.
    key: Option<String>,
    /// What has been stored, and what has been read.
    stored: Position,
    read: Position,
}

pub(super) struct Container {
    folder: PathBuf,
    files: Vec<LogFile>,
}

impl Container {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, files: Vec::new() }
    }

    /// Opens new files and closes those that are done. Returns how many were given up unread.
    pub fn look(&mut self) -> usize {
        for entry in fs::read_dir(&self.folder).into_iter().flatten().flatten() {
            let path = entry.path();
            let is_known = |inode| self.files.iter().any(|known| known.inode == inode);
            if path.extension().is_none_or(|it| it != "gz" && it != "tmp")
                && path.metadata().is_ok_and(|facts| facts.is_file() && !is_known(facts.ino()))
                && let Ok((file, facts)) =
                    File::open(path).and_then(|it| it.metadata().map(|facts| (it, facts)))
                && !is_known(facts.ino())
            {
                let (stored, read) = Default::default();
                self.files.push(LogFile { file, inode: facts.ino(), key: None, stored, read });
            }
        }
        self.files.retain(|it| !it.is_deleted() || it.has_more());
        let lost =
            self.files.iter().filter(|it| it.is_deleted()).count().saturating_sub(MOST_DELETED);
        self.files.extract_if(.., |it| it.is_deleted()).take(lost).count()
    }

    /// Gives `each` the time and the text of new lines. Returns whether there may be more.
    ///
    /// An older file is finished first, or a follower would pass what it still holds.
    pub fn read(&mut self, saved: &Positions, mut each: impl FnMut(i64, &str)) -> bool {
        self.files.sort_by_cached_key(|it| it.file.metadata().and_then(|it| it.modified()).ok());
        let mut cut = None;
        let has_more = (0..self.files.len()).any(|at| {
            let is_followed =
                self.files.get(at + 1).is_some_and(|next| next.length() > next.read.offset);
            self.files[at].read(saved, (&mut cut, is_followed), &mut each)
        });
        cut.inspect(|(nanos, text)| each(*nanos, text));
        has_more
    }

    /// What was read has been stored, or else is to be read again.
    pub fn settle(&mut self, is_stored: bool) {
        for LogFile { stored, read, .. } in &mut self.files {
            if is_stored { *stored = *read } else { *read = *stored }
        }
    }

    pub fn has_more(&self) -> bool {
        self.files.iter().any(LogFile::has_more)
    }

    pub fn positions(&self) -> impl Iterator<Item = (String, Position)> {
        self.files.iter().filter_map(|file| Some((file.key.clone()?, file.stored)))
    }
}

impl LogFile {
    fn is_deleted(&self) -> bool {
        self.file.metadata().is_ok_and(|facts| facts.nlink() == 0)
    }

    fn length(&self) -> u64 {
        self.file.metadata().map_or(0, |facts| facts.len())
    }

    fn has_more(&self) -> bool {
        self.length() > self.stored.offset
    }

    fn bytes(&self) -> Vec<u8> {
        let mut bytes =
            vec![0; self.length().saturating_sub(self.read.offset).min(READ as u64) as usize];
        let count = if bytes.is_empty() {
            0
        } else {
            self.file.read_at(&mut bytes, self.read.offset).unwrap_or(0)
        };
        bytes.truncate(count);
        bytes
    }

    fn is_fresh(&self) -> bool {
        let modified = self.file.metadata().and_then(|facts| facts.modified());
        modified.is_ok_and(|time| time.elapsed().is_ok_and(|age| age < ROTATION))
    }

    /// A rotation can cut a line in two. Its start goes from one file to the next in `cut`, and stays
    /// unread for a moment unless that one `is_followed` by lines in the next.
    fn read(
        &mut self,
        saved: &Positions,
        (cut, is_followed): (&mut Option<(i64, String)>, bool),
        each: &mut impl FnMut(i64, &str),
    ) -> bool {
        // It was emptied in place, as logrotate's copytruncate does.
        if self.length() < self.read.offset {
            (self.key, self.read.offset, self.stored.offset) = (None, 0, 0);
        }
        let mut bytes = self.bytes();
        if let (None, Some(end)) = (&self.key, bytes.iter().position(|byte| *byte == b'\n')) {
            let key = self.key.insert(sha256_hex(&bytes[..end])[..32].into());
            if let Some(position) = saved.get(key) {
                (self.stored, self.read) = (*position, *position);
                bytes = self.bytes();
            }
        }
        let whole = match bytes.iter().rposition(|byte| *byte == b'\n') {
            Some(end) => end + 1,
            None if bytes.len() == READ || self.is_deleted() => bytes.len(),
            None => 0,
        };
        for line in bytes[..whole].split_inclusive(|byte| *byte == b'\n') {
            let (length, line) = (line.len() as u64, String::from_utf8_lossy(line));
            let (nanos, text, is_partial) = parse(&line).unwrap_or((0, (*line).into(), false));
            let is_cut = is_partial && self.read.offset + length == self.length();
            if is_cut && !is_followed && self.is_fresh() {
                break;
            }
            (self.read.nanos, self.read.offset) =
                (nanos.max(self.read.nanos + 1), self.read.offset + length);
            let mut text = text.trim_end_matches(['\r', '\n']).to_owned();
            match cut.take() {
                Some((began, start)) if nanos - began < ROTATION.as_nanos() as i64 => {
                    text.insert_str(0, &start)
                }
                other => drop(other.inspect(|(began, start)| each(*began, start))),
            }
            if is_cut { *cut = Some((self.read.nanos, text)) } else { each(self.read.nanos, &text) }
        }
        bytes.len() == READ
    }
}

/// CRI's form, `TIME STREAM FLAGS TEXT`, or Docker's JSON. A long line comes as several, and
/// all but the last of them are partial.
fn parse(line: &str) -> Option<(i64, std::borrow::Cow<'_, str>, bool)> {
    #[derive(Deserialize)]
    struct Docker {
        log: String,
        time: String,
    }
    let nanos = |time: &str| time.parse::<Timestamp>().ok()?.as_nanosecond().try_into().ok();
    if line.starts_with('{') {
        let Docker { log, time } = serde_json::from_str(line).ok()?;
        return Some((nanos(&time)?, log.into(), false));
    }
    let mut parts = line.splitn(4, ' ');
    let (time, is_partial) = (nanos(parts.next()?)?, parts.nth(1) == Some("P"));
    Some((time, parts.next().unwrap_or_default().into(), is_partial))
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    fn drain(container: &mut Container, saved: &Positions, is_stored: bool) -> Vec<String> {
        let mut lines = Vec::new();
        container.look();
        container.read(saved, |nanos, text| lines.push((nanos, text.to_owned())));
        container.settle(is_stored);
        lines.sort();
        lines.into_iter().map(|(nanos, text)| format!("{nanos} {text}")).collect()
    }

    #[test]
    fn a_newer_file_waits_until_the_older_is_read() {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("0.log"), "new\n").unwrap();
        let mut rotated = File::create(folder.path().join("0.log.1")).unwrap();
        rotated.write_all("old\n".repeat(READ / 4 + 1).as_bytes()).unwrap();
        rotated.set_modified(std::time::UNIX_EPOCH).unwrap();
        let (mut container, none) = (Container::new(folder.path().into()), Positions::new());
        assert!(drain(&mut container, &none, true).iter().all(|line| line.ends_with("old")));
        assert_eq!(drain(&mut container, &none, true), ["1 new", &format!("{} old", READ / 4 + 1)]);
    }

    #[test]
    fn a_line_that_a_rotation_cuts_is_one_and_a_last_line_without_an_end_is_not_held_for_ever() {
        let folder = tempfile::tempdir().unwrap();
        let print = |name: &str, text: &str, age: u64| {
            let mut file = File::create(folder.path().join(name)).unwrap();
            file.write_all(text.replace('@', "1970-01-01T00:00:00.0000000").as_bytes()).unwrap();
            file.set_modified(std::time::SystemTime::now() - std::time::Duration::from_secs(age))
                .unwrap();
        };
        let (mut container, none) = (Container::new(folder.path().into()), Positions::new());
        print("0.log.1", "@10Z stdout F one\n@20Z stdout P tw\n", 9);
        print("0.log", "@30Z stdout F o\n@40Z stdout P three\n", 5);
        assert_eq!(drain(&mut container, &none, true), ["10 one", "30 two", "40 three"]);
    }

    #[test]
    fn no_line_is_lost_or_repeated_through_rotation_an_outage_and_a_restart() {
        let folder = tempfile::tempdir().unwrap();
        let (live, rotated) = (folder.path().join("0.log"), folder.path().join("0.log.1"));
        let print = |text: &str| {
            let mut file = fs::OpenOptions::new().create(true).append(true).open(&live).unwrap();
            file.write_all(text.replace('@', "1970-01-01T00:00:00.0000000").as_bytes()).unwrap();
        };
        let (mut container, none) = (Container::new(folder.path().into()), Positions::new());
        print("@10Z stdout F a b\n@10Z stderr F \n@20Z stdout F ha");
        assert_eq!(drain(&mut container, &none, true), ["10 a b", "11 "]);
        print("lf\n");
        fs::rename(&live, &rotated).unwrap();
        print("@30Z stdout F new\n");
        assert_eq!(drain(&mut container, &none, false), ["20 half", "30 new"]);
        fs::remove_file(&rotated).unwrap();
        assert_eq!(drain(&mut container, &none, true), ["20 half", "30 new"]);
        print("{\"log\":\"last\\n\",\"time\":\"@40Z\"}\n");
        let saved = container.positions().collect();
        assert_eq!(drain(&mut Container::new(folder.path().into()), &saved, true), ["40 last"]);
    }
}
