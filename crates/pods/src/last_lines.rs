//! The newest lines of a function's ended pods. They are in memory and, once a pod has crashed or
//! failed to load, in a Secret that the function owns. Logs may hold what a ConfigMap should not.

use std::sync::Arc;
use std::time::Duration;

use fissile_model::report::LogLine;
use fissile_model::{Base64, Function, Resource, Secret};
use fissile_store::Error;
use fissile_store::kubernetes::{OWNED, within};
use serde_json::json;

use super::Cluster;
use super::state::Identity;

const BYTES_KEPT: usize = 64 * 1024;
const LINE_OVERHEAD: usize = 128;
/// A pod's lines follow the note of its end. So they are saved at these times after it, if they have changed.
const PAUSES: [Duration; 3] =
    [Duration::from_millis(200), Duration::from_millis(800), Duration::from_secs(3)];
const PATIENCE: Duration = Duration::from_secs(2);
const KEY: &str = "lines.json";

#[derive(Default)]
pub(super) struct LastLines {
    pub lines: Vec<LogLine>,
    /// Those that there was no room for.
    pub dropped: u64,
    /// What an earlier executor saved is among them.
    is_restored: bool,
    is_saved: bool,
}

fn secret_name(function: &Identity) -> String {
    format!("fissile-log-{}", function.uid)
}

impl Cluster {
    /// `None` if the function is gone.
    fn with_last_lines<T>(
        &self,
        function: &Identity,
        act: impl FnOnce(&mut LastLines) -> T,
    ) -> Option<T> {
        let mut state = self.state.lock();
        let exists = state.identity(&function.name).as_ref() == Some(function);
        exists.then(|| act(state.last_lines.entry(function.name.clone()).or_default()))
    }

    pub(super) fn keep_lines(&self, function: &Identity, lines: Vec<LogLine>) {
        self.with_last_lines(function, |kept| {
            kept.is_saved &= lines.is_empty();
            kept.lines.extend(lines);
            kept.lines.sort_by_key(|line| line.sequence);
            kept.lines.dedup();
            let mut size = 0;
            let too_old = kept.lines.iter().rev().position(|line| {
                size += line.text.len() + LINE_OVERHEAD;
                size > BYTES_KEPT
            });
            // The newest stays, however long it is.
            let surplus = too_old.map_or(0, |fitting| kept.lines.len() - fitting.max(1));
            kept.dropped += kept.lines.drain(..surplus).count() as u64;
        });
    }

    /// Says whether that has been done.
    pub(super) async fn restore_last_lines(&self, function: &Identity) -> bool {
        if self.with_last_lines(function, |kept| kept.is_restored) != Some(false) {
            return true;
        }
        let (namespace, name) = (&function.name.namespace, secret_name(function));
        match within(PATIENCE, self.store.api().get(Secret::KIND.plural, namespace, &name)).await {
            Ok(mut secret) => {
                let saved = serde_json::from_value::<Base64>(secret["data"][KEY].take())
                    .unwrap_or_default();
                self.keep_lines(function, serde_json::from_slice(&saved.0).unwrap_or_default());
            }
            Err(Error::NotFound) => {}
            Err(_) => return false,
        }
        self.with_last_lines(function, |kept| kept.is_restored = true).is_some()
    }

    pub(super) fn save_last_lines(self: &Arc<Self>, function: &Identity) {
        let (cluster, function) = (self.clone(), function.clone());
        tokio::spawn(async move {
            for pause in PAUSES {
                tokio::time::sleep(pause).await;
                if cluster.restore_last_lines(&function).await
                    && let Err(error) = cluster.write_last_lines(&function).await
                {
                    tracing::warn!(
                        "cannot save the last lines of function {}: {error}",
                        function.name
                    );
                    cluster.with_last_lines(&function, |kept| kept.is_saved = false);
                }
            }
        });
    }

    async fn write_last_lines(&self, function: &Identity) -> Result<(), Error> {
        let take = |kept: &mut LastLines| {
            (!std::mem::replace(&mut kept.is_saved, true)).then(|| json!(kept.lines))
        };
        let Some(lines) = self.with_last_lines(function, take).flatten() else { return Ok(()) };
        let (kind, Identity { name, uid }) = (Function::KIND, function);
        let secret = json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {
                "namespace": name.namespace,
                "name": secret_name(function),
                "labels": { OWNED: "log" },
                "ownerReferences": [{ "apiVersion": kind.api_version, "kind": kind.name, "name": name.name, "uid": uid }],
            },
            "data": { KEY: Base64(lines.to_string().into()) },
        });
        self.store.api().apply(Secret::KIND.plural, &secret).await.map(drop)
    }
}
