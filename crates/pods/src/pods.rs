//! The executor's pods, as the API server last told of them.

use std::collections::{BTreeMap, HashSet};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use fissile_model::ObjectName;
use fissile_reconcile::{Change, Mirror};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::watch;

use super::manifest::{FETCHER, GROUP, MAIN_CONTAINER};

/// Why a container waits, when waiting longer is unlikely to help.
const HOPELESS: [&str; 8] = [
    "CrashLoopBackOff",
    "CreateContainerConfigError",
    "CreateContainerError",
    "ErrImageNeverPull",
    "ErrImagePull",
    "ImagePullBackOff",
    "InvalidImageName",
    "RunContainerError",
];

/// The kubelet says this of a Secret or ConfigMap that it has not read yet, and tries again.
const STILL_READING: &str = "cache: timed out waiting for the condition";

/// What matters of a pod.
#[derive(Clone, Debug, Default)]
pub(super) struct Pod {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    /// The container that serves, and its port.
    pub container: String,
    pub port: u16,
    pub has_fetcher: bool,
    /// Its fetcher is in that container, and runs a process for each instance.
    pub is_host: bool,
    pub ip: Option<IpAddr>,
    /// The condition `Ready`. See [`Self::is_ready`].
    reported_ready: bool,
    /// Its node has stopped reporting. Kubernetes then takes back `Ready`, and nothing else.
    pub stranded: bool,
    /// It is stranded, and has not answered a probe.
    unreachable: bool,
    pub deleting: bool,
    /// What its deletion allows it to stop in.
    pub grace: Option<Duration>,
    /// How often that container or the fetcher has ended, and how one last did.
    pub endings: u64,
    pub ending: Option<String>,
    /// Something outside it ended it, so another in its place may fare better.
    pub struck: bool,
    /// What that container printed before it ended is in its previous log.
    pub restarted: bool,
    /// Why it will not become ready.
    pub trouble: Option<String>,
    /// Why it has no node yet.
    pub unscheduled: Option<String>,
}

impl Pod {
    pub fn read(object: &Value) -> Self {
        let (metadata, status) = (&object["metadata"], &object["status"]);
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let map = |value: &Value| serde_json::from_value(value.clone()).unwrap_or_default();
        let containers = &object["spec"]["containers"];
        // Injected sidecars may come first, so the pod names its own.
        let named = &metadata["annotations"][MAIN_CONTAINER];
        let main =
            items(containers).find(|found| found["name"] == *named).unwrap_or(&containers[0]);
        let condition = |name| items(&status["conditions"]).find(|found| found["type"] == name);
        let mut pod = Self {
            namespace: text(&metadata["namespace"]),
            name: text(&metadata["name"]),
            uid: text(&metadata["uid"]),
            labels: map(&metadata["labels"]),
            annotations: map(&metadata["annotations"]),
            container: text(&main["name"]),
            port: main["ports"][0]["containerPort"].as_u64().unwrap_or(0) as u16,
            has_fetcher: items(containers).skip(1).any(|other| other["name"] == FETCHER),
            ip: status["podIP"].as_str().and_then(|ip| ip.parse().ok()),
            reported_ready: condition("Ready").is_some_and(|ready| ready["status"] == "True"),
            deleting: !metadata["deletionTimestamp"].is_null(),
            grace: metadata["deletionGracePeriodSeconds"].as_u64().map(Duration::from_secs),
            unscheduled: condition("PodScheduled")
                .and_then(|c| Some(c["message"].as_str()?.into())),
            ..Self::default()
        };

        pod.is_host = pod.labels.contains_key(fissile_fetcher::pod::HOST_LABEL);
        pod.has_fetcher |= pod.is_host;
        pod.stranded = !pod.reported_ready
            && condition("ContainersReady").is_some_and(|ready| ready["status"] == "True")
            && object["spec"]["readinessGates"].is_null();
        items(&status["initContainerStatuses"]).for_each(|status| pod.note(status));
        items(&status["containerStatuses"]).for_each(|status| pod.note(status));
        if status["phase"] == "Failed" && !status["message"].is_null() {
            pod.ending = Some(format!("was ended by its node: {}", text(&status["message"])));
            (pod.endings, pod.struck) = (pod.endings + 1, true);
        }
        pod
    }

    fn note(&mut self, status: &Value) {
        let (name, waiting) = (status["name"].as_str().unwrap_or("?"), &status["state"]["waiting"]);
        let message = waiting["message"].as_str().unwrap_or_default();
        if let Some(reason) = waiting["reason"].as_str().filter(|why| HOPELESS.contains(why))
            && !message.ends_with(STILL_READING)
        {
            self.trouble = Some(format!("container {name} cannot start ({reason}): {message}"));
        }
        if name != self.container && name != FETCHER {
            return;
        }
        let (now, before) = (&status["state"]["terminated"], &status["lastState"]["terminated"]);
        let down = !now.is_null() || (!before.is_null() && !waiting.is_null());
        self.endings += status["restartCount"].as_u64().unwrap_or(0) + u64::from(down);
        self.restarted |= name == self.container && !before.is_null();
        // In a pod that is being deleted, the newest end is the kubelet's doing.
        let end = if now.is_null() || (self.deleting && !before.is_null()) { before } else { now };
        // If the runtime has died, the fetcher has only that to say.
        if !end.is_null() && (name == self.container || self.ending.is_none()) {
            self.ending = Some(describe(end, name != self.container));
            self.struck = end["exitCode"] == 137 && end["reason"] != "OOMKilled";
        }
    }

    pub fn object_name(&self) -> ObjectName {
        ObjectName::new(&self.namespace, &self.name)
    }

    pub fn label(&self, key: &str) -> &str {
        self.labels.get(key).map_or("", String::as_str)
    }

    /// A runtime or a fetcher that has restarted no longer holds what the other believes.
    pub fn is_spoiled(&self) -> bool {
        self.has_fetcher && self.endings > 0
    }

    /// A node also misses its reports when the API server is away, so a stranded pod is ready for as
    /// long as it answers.
    pub fn is_ready(&self) -> bool {
        self.reported_ready || (self.stranded && !self.unreachable)
    }

    /// Routers may have requests in it.
    pub fn can_serve(&self) -> bool {
        self.is_ready() && self.ip.is_some() && !self.is_spoiled()
    }

    pub fn is_usable(&self) -> bool {
        self.can_serve() && !self.deleting
    }

    /// Why a start should not wait for it.
    pub fn failure(&self) -> Option<String> {
        let ended = self.ending.as_ref().filter(|_| !self.is_usable());
        let when = if self.has_fetcher { "" } else { "before it listened on $PORT, " };
        ended
            .map(|ending| format!("{when}pod {} {ending}", self.name))
            .or_else(|| self.trouble.clone())
            .or_else(|| {
                self.unreachable.then(|| format!("the node of pod {} does not answer", self.name))
            })
    }
}

fn describe(end: &Value, of_fetcher: bool) -> String {
    let words = end["message"].as_str().map(str::trim_end).filter(|words| !words.is_empty());
    let words = words.map(|words| format!(":\n{words}")).unwrap_or_default();
    match end["exitCode"].as_i64().unwrap_or(0) {
        _ if end["reason"] == "OOMKilled" => "was killed for exceeding its memory limit".into(),
        1 if of_fetcher => format!("could not load the function{words}"),
        137 => format!("was killed by SIGKILL, as happens when memory runs out{words}"),
        code => format!("exited with status {code}{words}"),
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// Tells of each change of one pod, and closes when the pod is gone.
pub(super) type Tracked = watch::Receiver<Arc<Pod>>;

#[derive(Default)]
pub(super) struct Pods {
    table: Mutex<Table>,
    changed: watch::Sender<()>,
}

#[derive(Default)]
struct Table {
    pods: Mirror<watch::Sender<Arc<Pod>>>,
    /// The pods that a start or an instance has, or has had. A claim is only this.
    taken: HashSet<ObjectName>,
}

impl Pods {
    /// Returns the pods that are new or have changed.
    pub fn apply(&self, change: Change) -> Vec<Arc<Pod>> {
        let (Table { pods: all, taken }, mut pods) = (&mut *self.table.lock(), Vec::new());
        let touched = all.apply(change, |record, before| {
            let (mut pod, tracker) =
                (Pod::read(&record.to_value().ok()?), before.unwrap_or_default());
            pod.unreachable = pod.stranded && tracker.borrow().unreachable;
            let pod = Arc::new(pod);
            tracker.send_replace(pod.clone());
            pods.push(pod);
            Some(tracker)
        });
        touched.iter().filter(|name| !all.contains(name)).for_each(|name| drop(taken.take(name)));
        self.changed.send_replace(());
        pods
    }

    /// Notes whether a stranded pod has answered a probe.
    pub fn set_reachable(&self, name: &ObjectName, has_answered: bool) {
        let note = |pod: &mut Arc<Pod>| {
            let unreachable = pod.stranded && !has_answered;
            std::mem::replace(&mut Arc::make_mut(pod).unreachable, unreachable) != unreachable
        };
        if self.table.lock().pods.get(name).is_some_and(|pod| pod.send_if_modified(note)) {
            self.changed.send_replace(());
        }
    }

    pub fn changes(&self) -> watch::Receiver<()> {
        self.changed.subscribe()
    }

    pub fn all(&self) -> Vec<Arc<Pod>> {
        self.table.lock().pods.values().map(|pod| pod.borrow().clone()).collect()
    }

    pub fn track(&self, name: &ObjectName) -> Option<Tracked> {
        self.table.lock().pods.get(name).map(watch::Sender::subscribe)
    }

    pub fn get(&self, name: &ObjectName) -> Option<Arc<Pod>> {
        self.table.lock().pods.get(name).map(|pod| pod.borrow().clone())
    }

    pub fn is_taken(&self, pod: &Pod) -> bool {
        self.table.lock().taken.contains(&pod.object_name())
    }

    /// Says whether it was free.
    pub fn take(&self, name: &ObjectName) -> bool {
        self.table.lock().taken.insert(name.clone())
    }

    /// For a pod that was taken in advance, and was never made or used.
    pub fn forget(&self, name: &ObjectName) {
        self.table.lock().taken.remove(name);
    }

    /// A group's pods that nobody has and that are not being deleted, the usable ones first.
    pub fn free(&self, group: &ObjectName) -> Vec<Arc<Pod>> {
        let table = self.table.lock();
        // Their names start with the group's.
        let near = table.pods.starting_with(group);
        let mut free: Vec<_> = near
            .filter(|(name, _)| !table.taken.contains(name))
            .map(|(_, pod)| pod.borrow().clone())
            .filter(|pod| pod.label(GROUP) == group.name && !pod.deleting)
            .collect();
        free.sort_by_key(|pod| (!pod.is_usable(), pod.ip.is_none()));
        free
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn pod(runtime: Value) -> Pod {
        let mut status = json!({ "name": "python" });
        status.as_object_mut().unwrap().extend(runtime.as_object().unwrap().clone());
        Pod::read(&json!({
            "metadata": { "name": "p" },
            "spec": { "containers": [{ "name": "python" }, { "name": "fetcher" }] },
            "status": {
                "podIP": "10.0.0.1",
                "conditions": [{ "type": "Ready", "status": "True" }],
                "containerStatuses": [status, { "name": "sidecar", "restartCount": 7 }],
            },
        }))
    }

    #[test]
    fn a_pod_whose_node_stops_reporting_is_ready_until_it_fails_a_probe() {
        let (pods, name) = (Pods::default(), ObjectName::new("n", "p"));
        let mut versions = 1..;
        let mut report = |ready: &str, containers: &str| {
            let conditions = json!([
                { "type": "Ready", "status": ready },
                { "type": "ContainersReady", "status": containers },
            ]);
            let version = versions.next().unwrap().to_string();
            let metadata = json!({ "namespace": "n", "name": "p", "resourceVersion": version });
            let object = json!({ "metadata": metadata, "status": { "conditions": conditions } });
            pods.apply(Change::Put(fissile_store::kubernetes::record(object).unwrap()));
        };
        let verdict = || pods.get(&name).map(|pod| (pod.is_ready(), pod.failure())).unwrap();
        let lost = (false, Some("the node of pod p does not answer".into()));

        report("False", "False");
        assert_eq!(verdict(), (false, None));
        report("False", "True");
        assert_eq!(verdict(), (true, None));
        pods.set_reachable(&name, false);
        assert_eq!(verdict(), lost);
        report("False", "True");
        assert_eq!(verdict(), lost);
        report("True", "True");
        pods.set_reachable(&name, false);
        assert_eq!(verdict(), (true, None));
    }

    #[test]
    fn a_secret_that_is_missing_fails_a_start_and_one_that_the_kubelet_has_yet_to_read_does_not() {
        let failure = |message: &str| {
            let waiting = json!({ "reason": "CreateContainerConfigError", "message": message });
            pod(json!({ "state": { "waiting": waiting } })).failure()
        };
        assert!(failure("secret \"key\" not found").unwrap().ends_with("not found"));
        assert_eq!(
            failure("failed to sync secret cache: timed out waiting for the condition"),
            None
        );
    }

    #[test]
    fn a_restarted_runtime_is_not_usable_however_ready_and_its_cause_is_told() {
        assert!(pod(json!({ "restartCount": 0 })).is_usable());
        let killed = json!({ "terminated": { "reason": "OOMKilled", "exitCode": 137 } });
        let restarted = pod(json!({ "restartCount": 1, "lastState": killed }));
        assert!(!restarted.is_usable() && !restarted.struck);
        assert_eq!(restarted.failure().unwrap(), "pod p was killed for exceeding its memory limit");
    }
}
