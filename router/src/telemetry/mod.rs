//! Access logs and traces. A request only puts its record in bounded buffers; what does not fit is
//! dropped and counted, so no disk or collector can hold a request up.

mod access_log;
mod context;
mod otlp;

use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub(crate) use context::Trace;
use fissile_model::{Method, ObjectName};
use parking_lot::Mutex;
use prometheus::{IntCounter, Registry};

use crate::config::Config;
use crate::message::Request;
use crate::metrics::Wait;
use crate::table::Route;

const BUFFER: usize = 16_384;
/// A client's text is cut there, so that the buffers are bounded in bytes too.
const LONGEST_TEXT: usize = 1024;
const FLUSH_PATIENCE: Duration = Duration::from_secs(2);
/// How far apart two clocks may be read and count as read together.
const TOGETHER: Duration = Duration::from_micros(20);
const CLOCK_ATTEMPTS: usize = 3;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot open the access log {path}: {cause}")]
    AccessLog { path: std::path::PathBuf, cause: std::io::Error },
    #[error("cannot register the router's metrics: {0}")]
    Metrics(#[from] prometheus::Error),
}

/// What is known of one request. Times count from its arrival.
pub(crate) struct RequestLog {
    time: jiff::Timestamp,
    arrived: Instant,
    client: Option<IpAddr>,
    method: Method,
    scheme: &'static str,
    host: String,
    path: String,
    user_agent: Option<String>,
    request_id: String,
    /// The pattern of the path that matched.
    route: Option<String>,
    function: Option<ObjectName>,
    service: Option<ObjectName>,
    trace: Option<Trace>,
    /// It stays 499 if the client leaves before an answer.
    status: u16,
    /// What it first waited for, and from when to when.
    wait: Option<(Wait, Duration, Duration)>,
    /// When it was sent on.
    sent: Option<Duration>,
    head: Option<Duration>,
    end: Duration,
}

/// Records that wait for one reader.
struct Buffer {
    records: Mutex<Vec<Arc<RequestLog>>>,
    dropped: IntCounter,
}

impl Buffer {
    fn register(registry: &Registry, name: &str, help: &str) -> prometheus::Result<Arc<Self>> {
        let dropped = IntCounter::new(name, help)?;
        registry.register(Box::new(dropped.clone()))?;
        Ok(Arc::new(Self { records: Mutex::default(), dropped }))
    }

    fn offer(&self, record: &Arc<RequestLog>) {
        let mut records = self.records.lock();
        if records.len() < BUFFER { records.push(record.clone()) } else { self.dropped.inc() }
    }

    /// They count against the bound until they are [`Self::done`].
    fn oldest(&self, most: usize) -> Vec<Arc<RequestLog>> {
        self.records.lock().iter().take(most).cloned().collect()
    }

    fn done(&self, count: usize, were_kept: bool) {
        self.records.lock().drain(..count);
        self.dropped.inc_by(if were_kept { 0 } else { count as u64 });
    }
}

pub(crate) struct Telemetry {
    lines: Option<Arc<Buffer>>,
    /// With the share that is sampled.
    spans: Option<(Arc<Buffer>, f64)>,
}

impl Telemetry {
    /// `None` if neither is asked for. Spans are sent from the caller's runtime.
    pub fn start(config: &Config, registry: &Registry) -> Result<Option<Arc<Self>>, Error> {
        let lines = Buffer::register(
            registry,
            "fissile_access_log_dropped_total",
            "Lines that were not written.",
        )?;
        let spans = Buffer::register(
            registry,
            "fissile_traces_dropped_total",
            "Requests whose spans were not sent.",
        )?;
        if let Some(path) = &config.access_log {
            let failed = |cause| Error::AccessLog { path: path.clone(), cause };
            access_log::start(path.clone(), Arc::downgrade(&lines)).map_err(failed)?;
        }
        if let Some(tracing) = &config.tracing {
            tokio::spawn(otlp::export(tracing.clone(), Arc::downgrade(&spans)));
        }
        let lines = config.access_log.as_ref().map(|_| lines);
        let spans = config.tracing.as_ref().map(|tracing| (spans, tracing.ratio));
        Ok((lines.is_some() || spans.is_some()).then(|| Arc::new(Self { lines, spans })))
    }

    /// `None` if nothing would be told of the request.
    pub fn observe(
        self: &Arc<Self>,
        request: &Request<'_>,
        config: &Config,
        (route, backend): (Option<&Route>, Option<usize>),
        request_id: &str,
        arrived: Instant,
    ) -> Option<Box<Observation>> {
        let trace = Trace::of(request, self.spans.as_ref().map(|(_, ratio)| *ratio));
        if self.lines.is_none() && !trace.is_some_and(|trace| trace.is_recorded) {
            return None;
        }
        let text = |bytes: &[u8]| {
            String::from_utf8_lossy(&bytes[..bytes.len().min(LONGEST_TEXT)]).into_owned()
        };
        let chosen = route.and_then(|route| route.backends.get(backend.unwrap_or(0)));
        let function = chosen.filter(|_| backend.is_some()).and_then(|it| it.function());
        let record = RequestLog {
            time: wall_time(|| arrived.elapsed(), jiff::Timestamp::now),
            client: request.client(config),
            method: request.method,
            scheme: request.scheme(),
            host: text(request.host()),
            path: text(request.path.as_bytes()),
            user_agent: request.header("user-agent").map(text),
            request_id: request_id.into(),
            route: route.and_then(|route| route.pattern.as_deref()).map(String::from),
            service: chosen.and_then(|it| it.service()).map(|it| it.name.clone()),
            status: 499,
            wait: None,
            sent: None,
            head: None,
            end: Duration::ZERO,
            arrived,
            function: function.map(|it| it.name.clone()),
            trace,
        };
        Some(Box::new(Observation { telemetry: self.clone(), record: Some(record).into(), trace }))
    }

    /// Waits a little for what is in the buffers.
    pub async fn flush(&self) {
        let buffers = || self.lines.iter().chain(self.spans.iter().map(|(buffer, _)| buffer));
        let began = Instant::now();
        while began.elapsed() < FLUSH_PATIENCE && buffers().any(|it| !it.records.lock().is_empty())
        {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }
}

/// The time of day at which `elapsed` was zero. A thread that loses its core between the two
/// clocks would be off by that pause, so it then reads them again.
fn wall_time(elapsed: impl Fn() -> Duration, now: impl Fn() -> jiff::Timestamp) -> jiff::Timestamp {
    let mut attempts = 1..CLOCK_ATTEMPTS;
    loop {
        let (before, time) = (elapsed(), now());
        if elapsed() - before <= TOGETHER || attempts.next().is_none() {
            return time - before;
        }
    }
}

/// A request's record while it goes on. It is told when this is dropped.
pub(crate) struct Observation {
    telemetry: Arc<Telemetry>,
    record: Mutex<Option<RequestLog>>,
    pub trace: Option<Trace>,
}

impl Observation {
    pub fn waited(&self, wait: Wait, from: Instant, to: Instant) {
        if let Some(record) = &mut *self.record.lock() {
            let [from, to] = [from, to].map(|at| at.saturating_duration_since(record.arrived));
            record.wait.get_or_insert((wait, from, to)).2 = to;
        }
    }

    /// `sent` is when it was sent on, if it was.
    pub fn answered(&self, status: u16, sent: Option<Instant>, now: Instant) {
        if let Some(record) = &mut *self.record.lock() {
            let since = |at: Instant| at.saturating_duration_since(record.arrived);
            (record.status, record.sent, record.head) = (status, sent.map(since), Some(since(now)));
        }
    }
}

impl Drop for Observation {
    fn drop(&mut self) {
        let Some(record) = self.record.get_mut().take() else { return };
        let record = Arc::new(RequestLog { end: record.arrived.elapsed(), ..record });
        self.telemetry.lines.iter().for_each(|lines| lines.offer(&record));
        if self.trace.is_some_and(|trace| trace.is_recorded) {
            self.telemetry.spans.iter().for_each(|(spans, _)| spans.offer(&record));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[test]
    fn a_pause_between_the_clocks_does_not_move_the_arrival() {
        let arrival = jiff::Timestamp::from_second(1000).unwrap();
        for paused_read in 0..3 {
            let reads = Cell::new(0);
            let elapsed = || {
                let is_after_pause = reads.replace(reads.get() + 1) >= paused_read;
                Duration::from_millis(if is_after_pause { 6 } else { 1 })
            };
            assert_eq!(wall_time(elapsed, || arrival + elapsed()), arrival, "{paused_read}");
        }
    }
}
