//! What an instance prints. It goes to the pod's log behind the instance's tag, and its newest lines
//! are kept, because a neighbour can push them out of that log.

use std::collections::VecDeque;
use std::sync::OnceLock;
use std::time::{SystemTime, UNIX_EPOCH};

use parking_lot::Mutex;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader};

use crate::pod::Line;

/// Container runtimes cut lines at 16 KiB, and the rest would have no tag.
const LONGEST_LINE: usize = 15 * 1024;
const BYTES_KEPT: usize = 256 * 1024;
const LINES_KEPT: usize = 1000;
const TAIL_LINES: usize = 20;

#[derive(Default)]
pub struct Output {
    /// Set once it has a function.
    pub tag: OnceLock<String>,
    /// With the sum of their lengths.
    kept: Mutex<(VecDeque<Line>, usize)>,
}

/// `None` at the end. `rest` is what a cut has left of the line before.
async fn next_line(from: &mut (impl AsyncBufRead + Unpin), rest: &mut Vec<u8>) -> Option<String> {
    from.take(LONGEST_LINE.saturating_sub(rest.len()).max(1) as u64)
        .read_until(b'\n', rest)
        .await
        .ok()?;
    let is_cut = rest.len() >= LONGEST_LINE && !rest.ends_with(b"\n");
    let unfinished =
        rest.utf8_chunks().last().filter(|_| is_cut).map_or(0, |it| it.invalid().len());
    let line = Vec::from_iter(rest.drain(..rest.len() - unfinished));
    let mut text = String::from_utf8_lossy(&line).trim_end_matches(['\r', '\n']).to_owned();
    // A replacement character is longer than the byte that it stands for.
    text.truncate(text.floor_char_boundary(LONGEST_LINE));
    (!line.is_empty()).then_some(text)
}

impl Output {
    /// Lasts until every process that has the pipe has closed it.
    pub async fn copy(&self, from: impl AsyncRead + Unpin) {
        static TURN: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
        let (mut from, mut rest, mut batch) = (BufReader::new(from), Vec::new(), String::new());
        while let Some(text) = next_line(&mut from, &mut rest).await {
            batch.extend([self.tag.get().map_or("[runtime] ", String::as_str), &text, "\n"]);
            self.keep(text);
            if !from.buffer().contains(&b'\n') {
                let (_turn, mut log) = (TURN.lock().await, tokio::io::stdout());
                let _ = log
                    .write_all(std::mem::take(&mut batch).as_bytes())
                    .await
                    .and(log.flush().await);
            }
        }
    }

    fn keep(&self, text: String) {
        let (lines, bytes) = &mut *self.kept.lock();
        let now = SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |it| it.as_nanos() as u64);
        *bytes += text.len();
        lines.push_back(Line {
            nanos: now.max(lines.back().map_or(0, |last| last.nanos + 1)),
            text,
        });
        while *bytes > BYTES_KEPT || lines.len() > LINES_KEPT {
            *bytes -= lines.pop_front().map_or(0, |line| line.text.len());
        }
    }

    pub fn after(&self, nanos: u64) -> Vec<Line> {
        self.kept.lock().0.iter().filter(|line| line.nanos > nanos).cloned().collect()
    }

    /// For the end of a message.
    pub fn tail(&self) -> String {
        let lines = &self.kept.lock().0;
        let last = lines.iter().skip(lines.len().saturating_sub(TAIL_LINES));
        let text: String = last.flat_map(|line| ["\n", &line.text]).collect();
        if text.is_empty() { text } else { format!(":{text}") }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_long_line_is_cut_between_characters_and_nothing_is_lost() {
        let long = format!("a{}", "é".repeat(LONGEST_LINE));
        let printed = format!("one\r\n\n{long}\nlast");
        let (mut from, mut rest, mut lines) = (printed.as_bytes(), Vec::new(), Vec::new());
        while let Some(line) = next_line(&mut from, &mut rest).await {
            lines.push(line);
        }
        assert!(lines.iter().all(|line| line.len() <= LONGEST_LINE));
        assert_eq!(
            [&*lines[0], &lines[1], &lines[2..5].concat(), &lines[5]],
            ["one", "", &long, "last"]
        );
    }
}
