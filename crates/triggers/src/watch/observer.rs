//! Follows a collection, and stores each event before it moves its checkpoint past it. The checkpoint is
//! saved a little later, so a crash repeats some events, and the queue drops those as duplicates.

use std::collections::HashSet;
use std::time::Duration;

use fissile_model::WatchTrigger;
use fissile_model::call::{Call, Source, header, id_of};
use futures_util::StreamExt;
use kube::Client;
use kube::api::{ListParams, WatchEvent, WatchParams};
use kube::core::Request;
use serde_json::Value;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout, timeout_at};

use super::checkpoint::{ADDED, Checkpoint, DELETED, MODIFIED, member};
use super::discovery::{self, Kind};
use super::failed;
use crate::delivery::rest;
use crate::queue::{Error, Key};
use crate::status::Problem;
use crate::supervise::Scope;

const PATIENCE: Duration = Duration::from_secs(30);
const AFTER_FAILURE: Duration = Duration::from_secs(2);
const SAVE_INTERVAL: Duration = Duration::from_secs(1);
/// The server ends a watch after this long, so one that lasts much longer has lost its connection.
const WATCH_SECONDS: u32 = 120;
const PAGE: u32 = 250;
/// On an event whose object was too large for the queue.
const TRUNCATED: &str = "X-Fissile-Truncated";

struct Observer<'a> {
    client: &'a Client,
    trigger: &'a WatchTrigger,
    scope: &'a Scope,
    /// Is told of each event.
    stored: &'a Notify,
    key: Key,
    /// `None` until it has been read from the queue.
    checkpoint: Option<Checkpoint>,
}

/// Returns when the scope stops.
pub(super) async fn observe(
    client: &Client,
    trigger: &WatchTrigger,
    scope: &Scope,
    stored: &Notify,
) {
    let key = Key::trigger(&trigger.metadata);
    let mut observer = Observer { client, trigger, scope, stored, key, checkpoint: None };
    while let Some(Err(trouble)) = scope.stop.run_until_cancelled(observer.follow()).await {
        scope.set_ready(Err(trouble));
        rest(&scope.stop, AFTER_FAILURE).await;
    }
    let _ = observer.save().await;
}

async fn in_time<T, E: ToString>(call: impl Future<Output = Result<T, E>>) -> Result<T, Problem> {
    timeout(PATIENCE, call).await.map_err(|_| late())?.map_err(failed)
}

fn late() -> Problem {
    failed("the API server did not answer in time")
}

/// The library's text for a refusal repeats it as a dump of the whole status.
fn plainly(error: kube::Error) -> String {
    match error {
        kube::Error::Api(status) => status.message,
        other => other.to_string(),
    }
}

/// Enough of an object to ask the API server for the rest.
fn outline(object: &Value) -> Value {
    let names = ["name", "namespace", "uid", "resourceVersion", "labels"];
    let metadata: Value =
        names.into_iter().map(|name| (name, object["metadata"][name].clone())).collect();
    serde_json::json!({ "apiVersion": object["apiVersion"], "kind": object["kind"], "metadata": metadata })
}

impl Observer<'_> {
    fn checkpoint(&mut self) -> &mut Checkpoint {
        self.checkpoint.get_or_insert_default()
    }

    async fn follow(&mut self) -> Result<std::convert::Infallible, Problem> {
        let WatchTrigger { metadata, spec, .. } = self.trigger;
        let finding = discovery::find(self.client, &spec.r#type, &metadata.namespace);
        let kind = timeout(PATIENCE, finding).await.map_err(|_| late())??;
        if self.checkpoint.is_none() {
            let (saved, _) = self.scope.core.queue.mark(&self.key).await.map_err(Problem::queue)?;
            self.checkpoint = serde_json::from_slice(&saved).ok();
        }
        let subject = format!("{}?{}", kind.path, self.trigger.selector());
        if self.checkpoint().subject != subject {
            self.checkpoint = Some(Checkpoint { subject, ..Checkpoint::default() });
        }
        loop {
            // Also before the first event: a lane is cleared up only if it has a mark.
            self.save().await?;
            match self.checkpoint().version.is_empty() {
                true => self.list(&kind).await?,
                false => self.watch(&kind).await?,
            }
        }
    }

    async fn save(&mut self) -> Result<(), Problem> {
        let Some(checkpoint) = &mut self.checkpoint else { return Ok(()) };
        loop {
            let value = serde_json::to_vec(checkpoint).unwrap_or_default().into();
            match self.scope.core.queue.set_mark(&self.key, value, None).await {
                Err(Error::TooLarge) if !checkpoint.known.is_empty() => checkpoint.known.clear(),
                outcome => return outcome.map(drop).map_err(Problem::queue),
            }
        }
    }

    async fn list(&mut self, kind: &Kind) -> Result<(), Problem> {
        let mut page = ListParams::default().labels(&self.trigger.selector()).limit(PAGE);
        let (mut listed, namespace) = (HashSet::new(), &self.trigger.metadata.namespace);
        let version = loop {
            let request = Request::new(&kind.path).list(&page).map_err(failed)?;
            let asking = async { self.client.request::<Value>(request).await.map_err(plainly) };
            let mut list = in_time(asking).await?;
            let items = list["items"].as_array_mut().map(std::mem::take).unwrap_or_default();
            listed.extend(items.iter().map(|object| member(object, "uid").to_owned()));
            // An object's end comes before the start of another with its name.
            let names: HashSet<_> = items.iter().map(|object| member(object, "name")).collect();
            let is_replaced = |uid: &str, name: &str| names.contains(name) && !listed.contains(uid);
            for object in self.checkpoint().gone(namespace, is_replaced) {
                self.store(kind, DELETED, object).await?;
            }
            for object in items {
                if let Some(event) = self.checkpoint().news(&object) {
                    self.store(kind, event, object).await?;
                }
            }
            match member(&list, "continue") {
                "" => break member(&list, "resourceVersion").to_owned(),
                token => page = page.continue_token(token),
            }
        };
        for object in self.checkpoint().gone(namespace, |uid, _| !listed.contains(uid)) {
            self.store(kind, DELETED, object).await?;
        }
        self.checkpoint().version = version;
        Ok(())
    }

    /// Returns when the watch ends, or its version has expired.
    async fn watch(&mut self, kind: &Kind) -> Result<(), Problem> {
        let options =
            WatchParams::default().labels(&self.trigger.selector()).timeout(WATCH_SECONDS);
        let request =
            Request::new(&kind.path).watch(&options, &self.checkpoint().version).map_err(failed)?;
        let answer = timeout(PATIENCE, self.client.request_events::<Value>(request)).await;
        let mut events = match answer.map_err(|_| late())? {
            Ok(events) => events.boxed(),
            Err(kube::Error::Api(status)) if status.code == 410 => {
                self.checkpoint().version.clear();
                return Ok(());
            }
            Err(error) => return Err(failed(plainly(error))),
        };
        let end = Instant::now() + Duration::from_secs(WATCH_SECONDS.into()) + PATIENCE;
        // A refusal may come as the first event, so a watch that is quiet for a moment has begun.
        let mut due = Some(Instant::now() + SAVE_INTERVAL / 4);
        while Instant::now() < end {
            if due.take_if(|due| *due <= Instant::now()).is_some() {
                self.save().await?;
                self.scope.set_ready(Ok(()));
            }
            let Ok(next) = timeout_at(due.unwrap_or(end), events.next()).await else { continue };
            let (event, object) = match next {
                Some(Ok(WatchEvent::Added(object))) => (ADDED, object),
                Some(Ok(WatchEvent::Modified(object))) => (MODIFIED, object),
                Some(Ok(WatchEvent::Deleted(object))) => (DELETED, object),
                Some(Ok(WatchEvent::Bookmark(mark))) => {
                    self.checkpoint().version = mark.metadata.resource_version;
                    continue;
                }
                Some(Ok(WatchEvent::Error(status)) | Err(kube::Error::Api(status))) => {
                    // The second is what a server that was restored from a backup says.
                    if status.code != 410 && !status.message.contains("Too large resource version")
                    {
                        return Err(failed(status.message));
                    }
                    self.checkpoint().version.clear();
                    break;
                }
                Some(Err(error)) => return Err(failed(error)),
                None => break,
            };
            let version = member(&object, "resourceVersion").to_owned();
            self.store(kind, event, object).await?;
            self.checkpoint().version = version;
            due.get_or_insert_with(|| Instant::now() + SAVE_INTERVAL);
        }
        Ok(())
    }

    /// Waits for the queue with the event in hand, which the API server might not give again.
    async fn store(&mut self, kind: &Kind, event: &str, mut object: Value) -> Result<(), Problem> {
        let WatchTrigger { metadata, spec, .. } = self.trigger;
        // The items of a list do not say what they are.
        object["apiVersion"] = kind.api_version.as_str().into();
        object["kind"] = kind.name.as_str().into();
        let parts =
            [&metadata.uid, member(&object, "uid"), member(&object, "resourceVersion"), event];
        let id = id_of(&parts.map(str::as_bytes));
        let mut call = Call {
            deduplicated: true,
            trigger: metadata.name.clone(),
            headers: vec![
                header("Content-Type", "application/json"),
                header("X-Kubernetes-Event-Type", event),
                header("X-Kubernetes-Object-Type", &*kind.name),
            ],
            body: serde_json::to_vec_pretty(&object).map_err(failed)?.into(),
            ..Call::new(id, Source::Watch, metadata.sibling(&spec.functionref.callee()))
        };
        while let Err(error) = self.scope.core.queue.push(&self.key, &call).await {
            if error == Error::TooLarge && call.headers.iter().all(|(name, _)| name != TRUNCATED) {
                call.body = serde_json::to_vec_pretty(&outline(&object)).map_err(failed)?.into();
                call.headers.push(header(TRUNCATED, "true"));
                continue;
            }
            self.scope.set_ready(Err(Problem::queue(format!("cannot store an event: {error}"))));
            tokio::time::sleep(AFTER_FAILURE).await;
        }
        self.checkpoint().note(event, &object);
        self.stored.notify_one();
        Ok(())
    }
}
