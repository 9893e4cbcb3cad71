//! What instances print, kept in memory for each function, within bounds. Lines are stored as they
//! were read, many at a time, so that a flood costs little.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use fissile_model::ObjectName;
use fissile_model::report::LogLine;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt};

/// A longer line is split.
const MAX_LINE: usize = 8 * 1024;
/// For each function, and for all together. The oldest lines go first.
const MAX_BYTES: usize = 512 * 1024;
const MAX_TOTAL: usize = 64 << 20;
/// What a line counts beside its text.
const LINE_OVERHEAD: usize = 96;
/// The most lines that are dropped together.
const PASSAGE_LINES: usize = 128;
/// Of what a process prints before it has a function.
const EARLY_BYTES: usize = 32 * 1024;
const TAIL_LINES: usize = 20;

/// Lines that were read together, each with a line break after it.
#[derive(Clone)]
struct Chunk {
    time: Timestamp,
    instance: Arc<str>,
    text: Arc<str>,
    lines: u64,
}

impl Chunk {
    fn new(instance: &Arc<str>, lines: &[impl AsRef<str>]) -> Self {
        let text: String = lines.iter().flat_map(|line| [line.as_ref(), "\n"]).collect();
        let (time, lines) = (Timestamp::now(), text.matches('\n').count() as u64);
        Self { time, instance: instance.clone(), text: text.into(), lines }
    }

    fn size(&self) -> usize {
        self.text.len() + LINE_OVERHEAD * self.lines as usize
    }
}

/// One function's. Its lines are numbered in turn.
struct Buffer {
    /// The number before its first line's. It is the time, so that numbers rise across restarts.
    start: u64,
    dropped: u64,
    chunks: VecDeque<Chunk>,
    bytes: usize,
}

impl Buffer {
    /// Returns the bytes that it freed.
    fn trim(&mut self, most: usize) -> usize {
        let before = self.bytes;
        while self.bytes > most
            && let Some(oldest) = self.chunks.pop_front()
        {
            self.bytes -= oldest.size();
            self.dropped += oldest.lines;
        }
        before - self.bytes
    }
}

/// Leads to one buffer, and not to that of a later function of the same name.
#[derive(PartialEq)]
struct Cursor {
    function: ObjectName,
    start: u64,
}

#[derive(Default)]
pub(super) struct Logs(Mutex<Buffers>);

#[derive(Default)]
struct Buffers {
    by_function: HashMap<ObjectName, Buffer>,
    bytes: usize,
}

impl Logs {
    fn open(&self, function: &ObjectName) -> Cursor {
        let mut buffers = self.0.lock();
        let buffer = buffers.by_function.entry(function.clone()).or_insert_with(|| Buffer {
            start: Timestamp::now().as_nanosecond() as u64,
            dropped: 0,
            chunks: VecDeque::new(),
            bytes: 0,
        });
        Cursor { function: function.clone(), start: buffer.start }
    }

    fn append(&self, Cursor { function, start }: &Cursor, chunk: &Chunk) {
        let Buffers { by_function, bytes } = &mut *self.0.lock();
        let Some(buffer) = by_function.get_mut(function).filter(|buffer| buffer.start == *start)
        else {
            return;
        };
        buffer.chunks.push_back(chunk.clone());
        buffer.bytes += chunk.size();
        *bytes += chunk.size();
        *bytes -= buffer.trim(MAX_BYTES);
        // The largest logs give way, and by so much that this is seldom needed.
        let (is_over, mut share) = (*bytes > MAX_TOTAL, MAX_BYTES);
        while is_over && *bytes > MAX_TOTAL / 8 * 7 {
            share = share / 4 * 3;
            *bytes -= by_function.values_mut().map(|buffer| buffer.trim(share)).sum::<usize>();
        }
    }

    pub fn note(&self, function: &ObjectName, text: &str) {
        self.append(
            &self.open(function),
            &Chunk::new(&"".into(), &[&text[..text.floor_char_boundary(MAX_LINE)]]),
        );
    }

    pub fn read(&self, function: &ObjectName, after: u64, count: usize) -> Vec<LogLine> {
        let buffer = self
            .0
            .lock()
            .by_function
            .get(function)
            .map(|it| (it.start, it.dropped, it.chunks.clone()));
        let (start, dropped, chunks) = buffer.unwrap_or_default();
        let mut last = start + dropped;
        let newest = last + chunks.iter().map(|chunk| chunk.lines).sum::<u64>();
        let floor = after.max(newest.saturating_sub(count as u64));
        let (missed, mut lines) = (last.saturating_sub(floor.max(start)), Vec::new());
        for Chunk { time, instance, text, lines: length } in chunks {
            if last + length > floor {
                let numbered = (last + 1..).zip(text.split_terminator('\n'));
                let wanted = numbered.filter(|(number, _)| *number > floor);
                lines.extend(
                    wanted.map(|(number, text)| LogLine::new(number, time, &instance, text)),
                );
            }
            last += length;
        }
        lines.iter_mut().take(1).for_each(|first| first.dropped = missed);
        lines
    }

    pub fn dropped(&self, function: &ObjectName) -> u64 {
        self.0.lock().by_function.get(function).map_or(0, |buffer| buffer.dropped)
    }

    pub fn forget(&self, function: &ObjectName) {
        let Buffers { by_function, bytes } = &mut *self.0.lock();
        *bytes -= by_function.remove(function).map_or(0, |buffer| buffer.bytes);
    }
}

/// One process's output, on its way to the logs of the functions that it has loaded.
pub(super) struct Output {
    logs: Arc<Logs>,
    instance: Arc<str>,
    /// Those functions, what waits for the first of them, and the lines that found no room there.
    readers: Mutex<(Vec<Cursor>, Vec<Chunk>, u64)>,
    tail: Mutex<VecDeque<String>>,
}

impl Output {
    pub fn new(logs: Arc<Logs>, instance: &str) -> Self {
        Self { logs, instance: instance.into(), readers: Mutex::default(), tail: Mutex::default() }
    }

    pub fn attribute_to(&self, function: ObjectName) {
        let function = self.logs.open(&function);
        let (functions, early, lost) = &mut *self.readers.lock();
        if let count @ 1.. = std::mem::take(lost) {
            let note =
                format!("[fissile] {count} lines were dropped before the function was loaded");
            early.push(Chunk::new(&self.instance, &[note]));
        }
        std::mem::take(early).iter().for_each(|chunk| self.logs.append(&function, chunk));
        if !functions.contains(&function) {
            functions.push(function);
        }
    }

    pub async fn copy(&self, mut pipe: impl AsyncRead + Unpin) {
        let (mut pending, mut has_ended) = (Vec::new(), false);
        while !has_ended {
            pending.reserve_exact(MAX_LINE);
            has_ended = !matches!(pipe.read_buf(&mut pending).await, Ok(1..));
            let (mut lines, mut rest) = (Vec::new(), &pending[..]);
            while let Some((line, after)) = next_line(rest, has_ended) {
                lines.push(String::from_utf8_lossy(line.strip_suffix(b"\r").unwrap_or(line)));
                rest = after;
            }
            lines
                .chunks(PASSAGE_LINES)
                .for_each(|some| self.keep(&Chunk::new(&self.instance, some)));
            let mut tail = self.tail.lock();
            tail.extend(
                lines[lines.len().saturating_sub(TAIL_LINES)..].iter().map(|it| it.to_string()),
            );
            while tail.len() > TAIL_LINES {
                tail.pop_front();
            }
            let used = pending.len() - rest.len();
            pending.drain(..used);
        }
    }

    fn keep(&self, chunk: &Chunk) {
        let (functions, early, lost) = &mut *self.readers.lock();
        functions.iter().for_each(|function| self.logs.append(function, chunk));
        if functions.is_empty() {
            match early.iter().map(Chunk::size).sum::<usize>() < EARLY_BYTES {
                true => early.push(chunk.clone()),
                false => *lost += chunk.lines,
            }
        }
    }

    pub fn note(&self, text: &str) {
        self.keep(&Chunk::new(&self.instance, &[text]));
    }

    /// The last lines, each after a line break.
    pub fn tail(&self) -> String {
        self.tail.lock().iter().flat_map(|line| ["\n", line]).collect()
    }
}

/// A line and what follows it, if a whole one is there. A long one is not cut inside a character.
fn next_line(bytes: &[u8], has_ended: bool) -> Option<(&[u8], &[u8])> {
    match bytes.iter().take(MAX_LINE + 1).position(|byte| *byte == b'\n') {
        Some(end) => Some((&bytes[..end], &bytes[end + 1..])),
        None if bytes.len() > MAX_LINE => {
            let end = (MAX_LINE - 3..=MAX_LINE).rfind(|at| bytes[*at] & 0xc0 != 0x80);
            Some(bytes.split_at(end.unwrap_or(MAX_LINE)))
        }
        None => (has_ended && !bytes.is_empty()).then_some((bytes, &[])),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn every_line_is_kept_from_the_first_or_counted_as_dropped() {
        let (logs, name) = (Arc::<Logs>::default(), ObjectName::new("a", "f"));
        let output = Output::new(logs.clone(), "i");
        output.copy(format!("early\r\n\nx{}\nend", "é".repeat(MAX_LINE / 2)).as_bytes()).await;
        output.attribute_to(name.clone());
        let first = logs.read(&name, 0, usize::MAX);
        assert_eq!(
            first.iter().map(|it| it.text.len()).collect::<Vec<_>>(),
            [5, 0, MAX_LINE - 1, 2, 3]
        );
        output.copy("line\n".repeat(50_000).as_bytes()).await;
        let rest = logs.read(&name, first[4].sequence, usize::MAX);
        assert_eq!(
            (rest[0].dropped + rest.len() as u64, logs.dropped(&name)),
            (50_000, rest[0].dropped + 5)
        );
        assert_eq!(logs.read(&name, 0, 2), rest[rest.len() - 2..]);
    }

    #[tokio::test]
    async fn what_a_warm_process_prints_past_its_bound_is_told_of() {
        let (logs, name) = (Arc::<Logs>::default(), ObjectName::new("a", "f"));
        let output = Output::new(logs.clone(), "i");
        output.copy("line\n".repeat(1000).as_bytes()).await;
        output.attribute_to(name.clone());
        let lines = logs.read(&name, 0, usize::MAX);
        let told = format!("[fissile] {} lines were dropped", 1001 - lines.len());
        assert!(lines[lines.len() - 1].text.starts_with(&told));
    }

    #[test]
    fn many_loud_functions_share_one_bound_and_a_quiet_one_keeps_its_lines() {
        let (logs, name) = (Logs::default(), |at: usize| ObjectName::new("a", &at.to_string()));
        logs.note(&name(0), "quiet");
        let loud = Chunk::new(&"i".into(), &["x".repeat(MAX_LINE)]);
        for at in (1..200).flat_map(|at| [at; 64]) {
            logs.append(&logs.open(&name(at)), &loud);
        }
        assert!(logs.0.lock().bytes <= MAX_TOTAL && logs.dropped(&name(1)) > 1);
        assert_eq!(logs.read(&name(0), 0, 9).len(), 1);
    }
}
