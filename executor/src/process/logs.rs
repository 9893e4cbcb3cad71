//! What instances print, kept in memory for each function, within bounds.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use fissile_model::ObjectName;
use fissile_model::report::LogLine;
use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};

/// A longer line is split.
const MAX_LINE: u64 = 8 * 1024;
/// For each function; its oldest lines go first.
const MAX_BYTES: usize = 512 * 1024;
/// What a line costs beside its text.
const LINE_OVERHEAD: usize = 160;
const TAIL_LINES: usize = 20;

#[derive(Default)]
pub(super) struct Logs(Mutex<Book>);

#[derive(Default)]
struct Book {
    sequence: u64,
    functions: HashMap<ObjectName, (VecDeque<LogLine>, usize)>,
}

impl Logs {
    fn append(&self, function: &ObjectName, instance: &str, text: &str) {
        let Book { sequence, functions } = &mut *self.0.lock();
        let Some((lines, bytes)) = functions.get_mut(function) else { return };
        *sequence += 1;
        *bytes += text.len() + LINE_OVERHEAD;
        let time = format!("{:.3}", jiff::Timestamp::now());
        lines.push_back(LogLine {
            sequence: *sequence,
            time,
            instance: instance.into(),
            text: text.into(),
        });
        while *bytes > MAX_BYTES
            && let Some(oldest) = lines.pop_front()
        {
            *bytes -= oldest.text.len() + LINE_OVERHEAD;
        }
    }

    pub fn read(&self, function: &ObjectName, after: u64, count: usize) -> Vec<LogLine> {
        let book = self.0.lock();
        let Some((lines, _)) = book.functions.get(function) else { return Vec::new() };
        let first = lines.partition_point(|line| line.sequence <= after);
        lines.range(first.max(lines.len().saturating_sub(count))..).cloned().collect()
    }

    pub fn forget(&self, function: &ObjectName) {
        self.0.lock().functions.remove(function);
    }
}

/// One process's output, on its way to the logs of the functions that it has loaded.
pub(super) struct Output {
    logs: Arc<Logs>,
    instance: String,
    functions: Mutex<Vec<ObjectName>>,
    tail: Mutex<VecDeque<String>>,
}

impl Output {
    pub fn new(logs: Arc<Logs>, instance: &str) -> Self {
        Self {
            logs,
            instance: instance.into(),
            functions: Mutex::default(),
            tail: Mutex::default(),
        }
    }

    pub fn attribute_to(&self, function: ObjectName) {
        self.logs.0.lock().functions.entry(function.clone()).or_default();
        let mut functions = self.functions.lock();
        if !functions.contains(&function) {
            functions.push(function);
        }
    }

    pub async fn copy(&self, pipe: impl AsyncRead + Unpin) {
        let (mut pipe, mut line) = (BufReader::new(pipe), Vec::new());
        while let Ok(1..) = (&mut pipe).take(MAX_LINE).read_until(b'\n', &mut line).await {
            let text = String::from_utf8_lossy(&line).trim_end_matches(['\r', '\n']).to_owned();
            line.clear();
            self.note(&text);
            let mut tail = self.tail.lock();
            if tail.len() == TAIL_LINES {
                tail.pop_front();
            }
            tail.push_back(text);
        }
    }

    pub fn note(&self, text: &str) {
        for function in &*self.functions.lock() {
            self.logs.append(function, &self.instance, text);
        }
    }

    /// The last lines, each after a line break.
    pub fn tail(&self) -> String {
        self.tail.lock().iter().flat_map(|line| ["\n", line]).collect()
    }
}
