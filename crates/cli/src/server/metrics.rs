//! Serves `/metrics`, and counts the requests of a component's own HTTP service.

use std::convert::Infallible;
use std::io;

use axum::body::Body;
use axum::extract::{MatchedPath, Request};
use axum::http::{HeaderMap, StatusCode, header};
use axum::middleware::{self, Next};
use axum::routing::get;
use fissile_exposition::{Format, Pieces, joined};
use fissile_model::Method;
use futures_util::{Stream, stream};
use prometheus::{
    HistogramOpts, HistogramVec, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry,
};
use tokio::sync::mpsc;

/// Smaller pieces are joined, since each chunk costs a wake-up and a system call.
const LEAST_CHUNK: usize = 64 << 10;
const CHUNKS_AHEAD: usize = 8;

pub fn routes(registry: Registry) -> axum::Router {
    routes_with(registry, async || joined([]))
}

/// `more` gives the series that are not in the registry.
pub fn routes_with<F: Future<Output = Pieces> + Send>(
    registry: Registry,
    more: impl Fn() -> F + Clone + Send + Sync + 'static,
) -> axum::Router {
    let scrape = move |headers: HeaderMap| async move {
        let accept = headers.get(header::ACCEPT).and_then(|value| value.to_str().ok());
        let format = Format::for_accept(accept.unwrap_or_default());
        ahead(joined([Pieces::of_registry(registry), more().await]), format)
            .map(|it| ([(header::CONTENT_TYPE, format.media_type())], Body::from_stream(it)))
            .map_err(|error| {
                (StatusCode::SERVICE_UNAVAILABLE, format!("no thread for the scrape: {error}\n"))
            })
    };
    axum::Router::new().route("/metrics", get(scrape)).route("/healthz", get(health))
}

pub async fn health() -> Result<(), (StatusCode, String)> {
    let dead = fissile_reconcile::vital::dead();
    dead.map_or(Ok(()), |task| Err((StatusCode::SERVICE_UNAVAILABLE, format!("{task} has died\n"))))
}

/// Gathers series off the runtime's threads, since that takes time in step with the functions.
pub async fn gathered(series: impl FnOnce() -> Pieces + Send + 'static) -> Pieces {
    joined(tokio::task::spawn_blocking(series).await.ok())
}

/// Writes a scrape on a thread of its own, a bounded way ahead of the client. The runtime's threads
/// also carry the executor's link, which a long scrape must not hold up.
fn ahead(
    mut pieces: Pieces,
    format: Format,
) -> io::Result<impl Stream<Item = Result<Vec<u8>, Infallible>>> {
    let (written, mut ready) = mpsc::channel(CHUNKS_AHEAD);
    std::thread::Builder::new().name("scrape".into()).spawn(move || {
        loop {
            let mut chunk = Vec::with_capacity(LEAST_CHUNK * 8);
            while chunk.len() < LEAST_CHUNK && pieces.write_next(format, &mut chunk) {}
            if chunk.is_empty() || written.blocking_send(Ok(chunk)).is_err() {
                break;
            }
        }
    })?;
    Ok(stream::poll_fn(move |context| ready.poll_recv(context)))
}

/// Fission's `http_requests_*`.
#[derive(Clone)]
pub struct Requests {
    total: IntCounterVec,
    times: HistogramVec,
    in_flight: IntGaugeVec,
}

/// A request may be dropped halfway.
struct InFlight(IntGauge);

impl Drop for InFlight {
    fn drop(&mut self) {
        self.0.dec();
    }
}

impl Requests {
    pub fn register(registry: &Registry) -> prometheus::Result<Self> {
        let total = Opts::new("http_requests_total", "Requests, by the pattern of their path.");
        let times =
            HistogramOpts::new("http_requests_duration_seconds", "Time to their response's head.");
        let in_flight = Opts::new("http_requests_in_flight", "Those that have not ended.");
        let requests = Self {
            total: IntCounterVec::new(total, &["path", "method", "code"])?,
            times: HistogramVec::new(times, &["path", "method"])?,
            in_flight: IntGaugeVec::new(in_flight, &["path", "method"])?,
        };
        registry.register(Box::new(requests.total.clone()))?;
        registry.register(Box::new(requests.times.clone()))?;
        registry.register(Box::new(requests.in_flight.clone()))?;
        Ok(requests)
    }

    pub fn count(self, service: axum::Router) -> axum::Router {
        service.layer(middleware::from_fn(move |request: Request, next: Next| {
            let Self { total, times, in_flight } = self.clone();
            async move {
                let pattern = request.extensions().get::<MatchedPath>().cloned();
                let path = pattern.as_ref().map_or("<not found>", MatchedPath::as_str);
                let method = Method::parse(request.method().as_str()).as_str();
                let counted = InFlight(in_flight.with_label_values(&[path, method]));
                counted.0.inc();
                let _timer = times.with_label_values(&[path, method]).start_timer();
                let response = next.run(request).await;
                total.with_label_values(&[path, method, response.status().as_str()]).inc();
                response
            }
        }))
    }
}
