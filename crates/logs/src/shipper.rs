//! Sends the logs of a node's function pods to InfluxDB, to an OTLP collector, or to both. The files
//! are its only buffer: a position moves when each has the lines before it.

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use fissile_exposition::{Family, Pieces, joined};
use fissile_fetcher::pod::{HOST_LABEL, Tag};
use fissile_model::report::LogLine;
use fissile_model::{FunctionVersion, ObjectMeta, ObjectName, callee};
use fissile_reconcile::{Change, Mirror, Watches};
use fissile_store::{Record, Source};
use futures_util::StreamExt;
use tokio::task::block_in_place;

use super::files::{Container, Positions};
use super::influx::{Author, Influx, WriteError};
use crate::{Assembler, Otlp};

const POLL: Duration = Duration::from_millis(250);
const AFTER_FAILURE: Duration = Duration::from_secs(1);
const SAVE_INTERVAL: Duration = Duration::from_secs(2);
const BATCH_BYTES: usize = 1 << 20;
const POINT_OVERHEAD: usize = 160;
/// A pod that was deleted without grace may still be printing.
const LINGER: Duration = Duration::from_secs(60);
/// Deleted pods whose files are held for an InfluxDB that is away.
const MOST_GONE: usize = 1024;

pub struct Shipper {
    pub influx: Option<Influx>,
    pub otlp: Option<Otlp>,
    /// The kubelet's.
    pub log_folder: PathBuf,
    pub positions_file: PathBuf,
    /// For a database that has to be made.
    pub retention: Duration,
    /// Lines stored, lines refused, and files given up.
    pub counts: [AtomicU64; 3],
}

/// Whose lines a pod has.
enum Authors {
    One(Arc<Author>),
    /// Each line's tag says.
    Several(ObjectName),
}

impl Authors {
    /// With what the lines of that author have in common, and the line's own text.
    fn of<'a>(
        &self,
        line: &'a str,
    ) -> Option<(&'a str, &'a str, impl FnOnce() -> Option<Arc<Author>>)> {
        let (tag, text) = match self {
            Self::One(_) => (None, line),
            Self::Several(_) => Tag::split(line).map(|(tag, text)| (Some(tag), text))?,
        };
        let key = tag.as_ref().map_or("", |tag| tag.suffix);
        let author = move || match self {
            Self::One(author) => Some(author.clone()),
            Self::Several(pod) => tag.map(|tag| {
                let (function, version) = callee::split(tag.callee);
                let (function, instance) = (
                    ObjectName::new(&pod.namespace, function),
                    LogLine::source(&tag.instance(&pod.name), version),
                );
                Author { function, uid: tag.function_uid.into(), instance }.into()
            }),
        };
        Some((key, text, author))
    }
}

struct Pod {
    authors: Authors,
    container: Container,
    gone: Option<Instant>,
}

/// By uid.
type Pods = BTreeMap<String, Pod>;

impl Shipper {
    pub fn series(&self) -> Pieces {
        let families = [
            Family("fissile_logger_lines_total", "counter", "Records stored or sent on."),
            Family("fissile_logger_dropped_lines_total", "counter", "Records that were refused."),
            Family("fissile_logger_lost_files_total", "counter", "Files given up unread."),
        ];
        let counts = self.counts.each_ref().map(|count| count.load(Relaxed));
        joined(families.into_iter().zip(counts).map(|(family, count)| family.single(count)))
    }

    /// `source` gives the function pods of this node. Never returns.
    pub async fn run(&self, source: Arc<dyn Source>) {
        let text = std::fs::read(&self.positions_file).unwrap_or_default();
        let at_start: Positions = serde_json::from_slice(&text).unwrap_or_default();
        let (mut changes, mut pods) =
            (Watches::default().require(source, &["pods"]).start(), Pods::new());
        let mut uids = Mirror::default();
        let (mut saved, mut has_failed) = ((Instant::now(), Positions::new()), false);
        let mut pause = Duration::MAX;
        loop {
            if let Ok(Some(batch)) = tokio::time::timeout(pause, changes.next()).await {
                batch.into_iter().for_each(|(_, change)| self.apply(&mut uids, &mut pods, change));
            }
            block_in_place(|| self.look(&mut pods));
            let outcome = self.ship(&mut pods, &at_start).await;
            pause = match (&outcome, std::mem::replace(&mut has_failed, outcome.is_err())) {
                (Ok(has_more), _) => {
                    if *has_more {
                        Duration::ZERO
                    } else {
                        POLL
                    }
                }
                (Err(_), true) => AFTER_FAILURE,
                (Err(why), false) => {
                    tracing::warn!("cannot store logs: {why}; retrying");
                    AFTER_FAILURE
                }
            };
            if outcome.is_ok() && saved.0.elapsed() >= SAVE_INTERVAL {
                let now: Positions =
                    pods.values().flat_map(|pod| pod.container.positions()).collect();
                if now != saved.1 {
                    block_in_place(|| self.save(&now));
                }
                saved = (Instant::now(), now);
            }
        }
    }

    /// To lose the positions only means writing the same points again.
    fn save(&self, positions: &Positions) {
        let draft = self.positions_file.with_extension("new");
        let written = std::fs::write(&draft, serde_json::to_vec(positions).unwrap_or_default());
        if let Err(error) = written.and_then(|()| std::fs::rename(draft, &self.positions_file)) {
            tracing::warn!("cannot write {}: {error}", self.positions_file.display());
        }
    }

    /// A pod's files outlast it, so `pods` also has those that `uids` no longer has.
    fn apply(&self, uids: &mut Mirror<String>, pods: &mut Pods, change: Change) {
        let changed = uids.update(change, |record| {
            let (uid, pod) = self.pod(record)?;
            pods.entry(uid.clone()).or_insert(pod);
            Some(uid)
        });
        if !changed.is_empty() {
            let present: HashSet<_> = uids.values().collect();
            for (uid, pod) in pods {
                pod.gone = (!present.contains(uid)).then(|| pod.gone.unwrap_or_else(Instant::now));
            }
        }
    }

    fn pod(&self, record: &Record) -> Option<(String, Pod)> {
        let object = record.to_value().ok()?;
        let metadata: ObjectMeta = serde_json::from_value(object["metadata"].clone()).ok()?;
        let ObjectMeta { namespace, name, uid, labels, .. } = &metadata;
        // Injected sidecars may come first, so the pod names its own.
        let named = metadata.annotation("kubectl.kubernetes.io/default-container");
        let named = named.filter(|name| fissile_model::validate::is_label(name));
        let container = named.or(object["spec"]["containers"][0]["name"].as_str())?;
        let label = |key| labels.get(key).filter(|value| !value.is_empty()).cloned();
        let authors = match label(HOST_LABEL) {
            Some(_) => Authors::Several(metadata.object_name()),
            None => Authors::One(Arc::new(Author {
                function: metadata.sibling(&label("functionName")?),
                uid: label("functionUid")?,
                instance: LogLine::source(name, label(FunctionVersion::LABEL).as_deref()),
            })),
        };
        let folder = self.log_folder.join(format!("{namespace}_{name}_{uid}")).join(container);
        Some((uid.clone(), Pod { authors, container: Container::new(folder), gone: None }))
    }

    fn look(&self, pods: &mut Pods) {
        let mut lost: usize = pods.values_mut().map(|pod| pod.container.look()).sum();
        let is_over = |pod: &Pod| pod.gone.is_some_and(|since| since.elapsed() >= LINGER);
        pods.retain(|_, pod| !is_over(pod) || pod.container.has_more());
        let surplus = pods.values().filter(|pod| is_over(pod)).count().saturating_sub(MOST_GONE);
        lost += pods.extract_if(.., |_, pod| is_over(pod)).take(surplus).count();
        self.counts[2].fetch_add(lost as u64, Relaxed);
    }

    /// Gives every pod one turn. Returns whether one has more.
    async fn ship(&self, pods: &mut Pods, saved: &Positions) -> Result<bool, String> {
        let (mut waiting, mut has_more) = (pods.values_mut().peekable(), false);
        while waiting.peek().is_some() {
            let (mut records, mut taken, mut bytes) = (Vec::new(), Vec::new(), 0);
            block_in_place(|| {
                while bytes < BATCH_BYTES
                    && let Some(Pod { authors, container, .. }) = waiting.next()
                {
                    let mut open = BTreeMap::<String, (Arc<Author>, Assembler)>::new();
                    has_more |= container.read(saved, |nanos, line| {
                        let Some((key, text, author)) = authors.of(line) else { return };
                        if !open.contains_key(key) {
                            open.extend(
                                author().map(|author| (key.into(), (author, Assembler::default()))),
                            );
                        }
                        let Some((author, assembler)) = open.get_mut(key) else { return };
                        let time =
                            jiff::Timestamp::from_nanosecond(nanos.into()).unwrap_or_default();
                        records.extend(
                            assembler.push(time, text).map(|record| (author.clone(), record)),
                        );
                        bytes += text.len() + POINT_OVERHEAD;
                    });
                    records.extend(
                        open.into_values()
                            .filter_map(|(author, mut it)| Some((author, it.finish()?))),
                    );
                    taken.push(container);
                }
            });
            let outcome = if records.is_empty() { Ok(()) } else { self.deliver(&records).await };
            taken.into_iter().for_each(|container| container.settle(outcome.is_ok()));
            outcome?;
        }
        Ok(has_more)
    }

    /// InfluxDB goes first, because it keeps only once what it is sent again.
    async fn deliver(&self, records: &[(Arc<Author>, crate::Record)]) -> Result<(), String> {
        let mut refused = 0;
        if let Some(influx) = &self.influx {
            let points: Vec<_> =
                records.iter().map(|(author, record)| author.point(record)).collect();
            refused = self.store(influx, &points).await?;
        }
        if let Some(otlp) = &self.otlp {
            let all = records.iter().map(|(of, record)| (&of.function, &*of.instance, record));
            refused = refused.max(otlp.send(&Vec::from_iter(all)).await? as u64);
        }
        self.counts[0].fetch_add(records.len() as u64 - refused, Relaxed);
        self.counts[1].fetch_add(refused, Relaxed);
        Ok(())
    }

    /// Returns how many were refused. What is too large for InfluxDB, or for a proxy before it, is
    /// sent in halves.
    async fn store(&self, influx: &Influx, points: &[String]) -> Result<u64, String> {
        let (mut outcome, lines) = (influx.write(points.concat()).await, points.len() as u64);
        if matches!(outcome, Err(WriteError::NoDatabase)) {
            influx.create_database(self.retention).await?;
            outcome = influx.write(points.concat()).await;
        }
        Ok(match outcome {
            Ok(()) => 0,
            Err(WriteError::TooLarge) if lines > 1 => {
                let (first, second) = points.split_at(points.len() / 2);
                Box::pin(self.store(influx, first)).await?
                    + Box::pin(self.store(influx, second)).await?
            }
            Err(WriteError::TooLarge) => 1,
            Err(WriteError::Rejected(why)) => {
                tracing::warn!("lines are dropped: {why}");
                let count = why.rsplit_once("dropped=").and_then(|(_, count)| count.parse().ok());
                count.filter(|count| *count > 0).unwrap_or(lines).min(lines)
            }
            Err(WriteError::NoDatabase) => return Err("the database does not exist".into()),
            Err(WriteError::Away(why)) => return Err(why),
        })
    }
}
