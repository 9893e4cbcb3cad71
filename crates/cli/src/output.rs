//! What commands print: lines, tables, JSON, YAML and progress.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU8, Ordering::Relaxed};
use std::time::Duration;

use anyhow::Result;
use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;

static VERBOSITY: AtomicU8 = AtomicU8::new(1);
static WARNS_ASIDE: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    /// The table, with each object's age
    Wide,
    Json,
    Yaml,
}

/// Writes to standard output. If its reader has gone, as `head` does, there is nothing left to do.
pub fn write(bytes: &[u8]) {
    let mut out = io::stdout().lock();
    if let Err(error) = out.write_all(bytes).and_then(|()| out.flush()) {
        let quiet = error.kind() == io::ErrorKind::BrokenPipe;
        if !quiet {
            note(format_args!("Error: cannot write the output: {error}"));
        }
        std::process::exit((!quiet).into());
    }
}

pub fn say(line: impl Display) {
    write(format!("{line}\n").as_bytes());
}

/// On standard output, as in Fission.
pub fn warn(text: impl Display) {
    let line = format!("Warning: {text}");
    if WARNS_ASIDE.load(Relaxed) { note(line) } else { say(line) }
}

/// For a command whose standard output is a document.
pub fn warn_on_standard_error() {
    WARNS_ASIDE.store(true, Relaxed);
}

pub fn set_verbosity(level: u8) {
    VERBOSITY.store(level, Relaxed);
}

/// Only at the highest verbosity.
pub fn detail(line: impl Display) {
    if VERBOSITY.load(Relaxed) > 1 {
        note(line);
    }
}

/// As in `1 function` and `2 functions`.
pub fn count(number: usize, noun: &str) -> String {
    format!(
        "{number} {}",
        if number == 1 { noun.into() } else { fissile_model::kinds::plural(noun) }
    )
}

/// Whether standard output or standard error is redirected to this file.
pub fn goes_to(path: &Path) -> bool {
    let identity = |path: &Path| path.metadata().ok().map(|facts| (facts.dev(), facts.ino()));
    let own = identity(path);
    own.is_some() && ["/dev/stdout", "/dev/stderr"].iter().any(|out| identity(out.as_ref()) == own)
}

pub fn note(line: impl Display) {
    let _ = writeln!(io::stderr(), "{line}");
}

/// The error and its causes, each once.
pub fn complain(error: &anyhow::Error) {
    let join = |text: String, cause: String| {
        if text.contains(&cause) { text } else { format!("{text}: {cause}") }
    };
    note(format_args!(
        "Error: {}",
        error.chain().map(ToString::to_string).reduce(join).unwrap_or_default()
    ));
}

/// Prints `value` if the format is JSON or YAML, and says whether it did.
pub fn structured(format: Option<Format>, value: &impl Serialize) -> Result<bool> {
    match format {
        Some(Format::Json) => say(serde_json::to_string_pretty(value)?),
        Some(Format::Yaml) => say(serde_saphyr::to_string(value)?.trim_end()),
        Some(Format::Wide) | None => return Ok(false),
    }
    Ok(true)
}

/// Left-aligned, with one space of padding, as in Fission.
pub fn table(columns: &[&str], rows: impl IntoIterator<Item = Vec<String>>) {
    let head = columns.iter().map(ToString::to_string).collect();
    let on_one_line =
        |row: Vec<String>| row.iter().map(|cell| cell.replace(char::is_control, " ")).collect();
    let rows: Vec<Vec<String>> = [head].into_iter().chain(rows).map(on_one_line).collect();
    let widths: Vec<usize> = (0..columns.len())
        .map(|at| rows.iter().map(|row| row[at].chars().count()).max().unwrap_or(0))
        .collect();
    for row in &rows {
        say(row
            .iter()
            .zip(&widths)
            .map(|(cell, width)| format!("{cell:width$} "))
            .collect::<String>()
            .trim_end());
    }
}

/// A bar on standard error, if that is a terminal.
pub fn transfer(verb: &'static str, bytes: u64) -> ProgressBar {
    let style =
        ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes} {bytes_per_sec}");
    let bar =
        if VERBOSITY.load(Relaxed) == 0 { ProgressBar::hidden() } else { ProgressBar::new(bytes) };
    let bar = bar.with_message(verb);
    bar.with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
}

/// Shows the steps of a long job on standard error: in place on a terminal, else line by line.
#[derive(Default)]
pub struct Steps(Option<ProgressBar>);

impl Steps {
    pub fn show(&mut self, step: &str) {
        if VERBOSITY.load(Relaxed) == 0 {
            return;
        }
        if !io::stderr().is_terminal() {
            return note(step);
        }
        let spinner = self.0.get_or_insert_with(ProgressBar::new_spinner);
        spinner.enable_steady_tick(Duration::from_millis(100));
        spinner.set_message(step.to_owned());
    }
}
