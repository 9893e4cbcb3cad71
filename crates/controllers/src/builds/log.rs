//! A build's log: its start and its end are kept, and every line goes to those who follow it.

use std::collections::VecDeque;

use parking_lot::Mutex;
use tokio::sync::broadcast;

/// In bytes. A compiler's first error is at the start, and a package manager's at the end.
const HEAD: usize = 16 * 1024;
const TAIL: usize = 48 * 1024;
/// The lines by which a follower may fall behind.
const BACKLOG: usize = 4096;

pub(super) struct BuildLog(Mutex<Lines>);

struct Lines {
    head: String,
    left_out: u64,
    tail: VecDeque<String>,
    tail_size: usize,
    followers: broadcast::Sender<String>,
}

impl BuildLog {
    pub fn new() -> Self {
        let (head, left_out, tail, tail_size) = Default::default();
        let followers = broadcast::Sender::new(BACKLOG);
        Self(Mutex::new(Lines { head, left_out, tail, tail_size, followers }))
    }

    pub fn write(&self, text: &str) {
        let kept = &mut *self.0.lock();
        for line in text.split('\n').map(plain) {
            let _ = kept.followers.send(line.clone());
            if kept.tail.is_empty() && kept.head.len() + line.len() < HEAD {
                kept.head.extend([&line, "\n"]);
                continue;
            }
            kept.tail_size += line.len() + 1;
            kept.tail.push_back(line);
            while kept.tail_size > TAIL
                && let Some(oldest) = kept.tail.pop_front()
            {
                kept.tail_size -= oldest.len() + 1;
                kept.left_out += 1;
            }
        }
    }

    pub fn text(&self) -> String {
        self.0.lock().text()
    }

    /// What has been written, and all that comes after it.
    pub fn follow(&self) -> (String, broadcast::Receiver<String>) {
        let kept = self.0.lock();
        (kept.text(), kept.followers.subscribe())
    }
}

impl Lines {
    fn text(&self) -> String {
        let gap = (self.left_out > 0).then(|| gap(self.left_out));
        let rest = gap.iter().chain(&self.tail).flat_map(|line| [line, "\n"]);
        [self.head.as_str()].into_iter().chain(rest).collect()
    }
}

pub(super) fn gap(lines: u64) -> String {
    format!("[{lines} lines are left out]")
}

/// A line as a terminal would have left it, without the sequences that would act on the reader's.
fn plain(line: &str) -> String {
    let last = line.rsplit('\r').find(|part| !part.is_empty()).unwrap_or_default();
    let mut parts = last.split("\x1b[");
    let first = parts.next().unwrap_or_default();
    let rest = parts.filter_map(|part| Some(part.split_once(|c| ('@'..='~').contains(&c))?.1));
    let letters = [first].into_iter().chain(rest).flat_map(str::chars);
    letters.filter(|letter| *letter == '\t' || !letter.is_control()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_log_keeps_its_start_and_its_end_and_counts_the_rest() {
        let log = BuildLog::new();
        (0..100_000).for_each(|number| log.write(&format!("line {number}")));
        let text = log.text();
        assert!(text.len() < HEAD + TAIL + 100);
        assert!(text.starts_with("line 0\n") && text.ends_with("line 99999\n"));
        let kept = text.lines().count() as u64 - 1;
        assert!(text.contains(&gap(100_000 - kept)));
    }

    #[test]
    fn a_line_cannot_act_on_a_terminal() {
        assert_eq!(plain("10%\r\x1b[1;31merror\x1b[0m:\té\x1b]0;x\x07\r"), "error:\té]0;x");
    }
}
