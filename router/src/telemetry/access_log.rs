//! Writes a line of JSON for each request, on a thread of its own.

use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Weak;
use std::time::Duration;

use serde::Serialize;

use super::{Buffer, RequestLog};

const PAUSE: Duration = Duration::from_millis(50);
const BATCH: usize = 1024;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Line<'a> {
    time: String,
    client: Option<std::net::IpAddr>,
    method: &'a str,
    host: &'a str,
    path: &'a str,
    status: u16,
    request_id: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    trace_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    user_agent: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    route: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    namespace: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    function: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    service: Option<&'a str>,
    wait_ms: f64,
    head_ms: f64,
    total_ms: f64,
}

fn line(record: &RequestLog) -> Line<'_> {
    let millis = |time: Duration| time.as_micros() as f64 / 1000.0;
    let (function, service) = (record.function.as_ref(), record.service.as_ref());
    Line {
        time: format!("{:.3}", record.time),
        client: record.client,
        method: record.method.as_str(),
        host: &record.host,
        path: &record.path,
        status: record.status,
        request_id: &record.request_id,
        trace_id: record.trace.map(|trace| trace.id()),
        user_agent: record.user_agent.as_deref(),
        route: record.route.as_deref(),
        namespace: function.or(service).map(|it| &*it.namespace),
        function: function.map(|it| &*it.name),
        service: service.map(|it| &*it.name),
        wait_ms: record.wait.map_or(0.0, |(_, from, to)| millis(to.saturating_sub(from))),
        head_ms: millis(record.head.unwrap_or(record.end)),
        total_ms: millis(record.end),
    }
}

fn is_stdout(path: &Path) -> bool {
    path.as_os_str() == "-"
}

fn open(path: &Path) -> io::Result<File> {
    match is_stdout(path) {
        true => io::stdout().as_fd().try_clone_to_owned().map(File::from),
        false => OpenOptions::new().create(true).append(true).open(path),
    }
}

/// The thread ends with the buffer.
pub(super) fn start(path: PathBuf, buffer: Weak<Buffer>) -> io::Result<()> {
    // To open a pipe waits for its reader.
    let is_pipe = path.metadata().is_ok_and(|facts| facts.file_type().is_fifo());
    let mut file = (!is_pipe).then(|| open(&path)).transpose()?;
    let work = move || {
        let mut has_failed = false;
        while let Some(buffer) = buffer.upgrade() {
            let records = buffer.oldest(BATCH);
            if !records.is_empty() {
                let written = write(&mut file, &path, records.iter().map(|record| line(record)));
                buffer.done(records.len(), written.is_ok());
                if let (false, Err(error)) =
                    (std::mem::replace(&mut has_failed, written.is_err()), written)
                {
                    tracing::warn!("cannot write the access log {}: {error}", path.display());
                }
            }
            if records.len() < BATCH {
                std::thread::sleep(PAUSE);
            }
        }
    };
    std::thread::Builder::new().name("access-log".into()).spawn(work).map(drop)
}

/// A file that has been moved away, as by logrotate, is opened anew.
fn write<'a>(
    kept: &mut Option<File>,
    path: &Path,
    lines: impl Iterator<Item = Line<'a>>,
) -> io::Result<()> {
    let inode = |facts: io::Result<std::fs::Metadata>| facts.map(|facts| facts.ino()).ok();
    let is_current =
        |file: &File| is_stdout(path) || inode(file.metadata()) == inode(path.metadata());
    let mut file = kept.take().filter(is_current).map_or_else(|| open(path), Ok)?;
    let mut text = Vec::new();
    for line in lines {
        serde_json::to_writer(&mut text, &line)?;
        text.push(b'\n');
    }
    file.write_all(&text)?;
    *kept = Some(file);
    Ok(())
}
