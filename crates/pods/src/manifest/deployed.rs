//! A newdeploy or container function: a Deployment for each revision, and one Service and HPA.
//!
//! A revision's variables and files are copied into a Secret of its own. So each of its pods gets
//! what the first one got, and a broken change cannot reach the last good revision.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use bytes::Bytes;
use fissile_fetcher::pod as fetcher;
use fissile_model::{
    Base64, Container, Environment, File, ObjectMeta, ObjectName, Resources, Workload,
};
use fissile_store::kubernetes::OWNED;
use k8s_openapi::api::autoscaling::v2::{
    CrossVersionObjectReference, HorizontalPodAutoscaler, HorizontalPodAutoscalerSpec,
};
use serde_json::{Value, json};

use super::super::keeper::{Kind, Wanted};
use super::merge::{self, merge};
use super::runtime::serving_container;
use super::{
    GROUP, HOLDING, Identity, MAIN_CONTAINER, PodShape, Settings, function_labels, group_name,
    holding, shortened,
};
use fissile_executor::Launch;

/// A container function has no fetcher to hold its pod while routers withdraw it.
const WITHDRAWAL_SECONDS: u64 = 5;
const DEFAULT_CPU_PERCENT: i64 = 80;
const ORDER_FOLDER: &str = "/order";

type Snapshot = BTreeMap<String, Base64>;

fn executor_type(launch: &Launch) -> &'static str {
    launch.revision.blueprint.runtime().map_or("container", |_| "newdeploy")
}

pub(in super::super) fn deployed_group(launch: &Launch) -> ObjectName {
    let (function, revision) = (&launch.function, launch.revision.id);
    let stem =
        format!("{}-{}", executor_type(launch), launch.version.as_ref().unwrap_or(&function.name));
    function.sibling(&match &launch.version {
        None => group_name(&stem, &(&function.uid, revision)),
        Some(version) => group_name(&stem, &(&function.uid, revision, version)),
    })
}

fn selector(launch: &Launch) -> BTreeMap<String, String> {
    let mut labels = function_labels(&launch.callee(), &launch.function.uid);
    // The function's own Service must not select a version's pods.
    labels.retain(|key, _| launch.version.is_none() || key != "functionNamespace");
    labels.insert("executorType".into(), executor_type(launch).into());
    labels
}

/// A group's Deployment and Secret. Without a launch, they are left as they are.
pub(in super::super) fn deployment(
    settings: &Settings,
    group: &ObjectName,
    launch: Option<&Launch>,
    replicas: RangeInclusive<u32>,
) -> [Wanted; 2] {
    let secret = ObjectName::new(&group.namespace, &format!("fissile-{}", group.name));
    let Some(launch) = launch else {
        let keys = [(Kind::Secret, secret), (Kind::Deployment, group.clone())];
        return keys.map(|key| Wanted { key, object: None, replicas: None });
    };
    let mut snapshot = Snapshot::new();
    let mut template = template(settings, launch, &secret.name, &mut snapshot);
    set_variables(&mut template["spec"]["containers"][0], launch, &secret.name, &mut snapshot);
    let mut labels = launch.function.labels.clone();
    labels.extend(selector(launch));
    labels.extend([(GROUP.into(), group.name.clone()), (OWNED.into(), "true".into())]);
    let holding = json!(holding(launch, "".into())).to_string();
    merge(
        &mut template["metadata"],
        "",
        json!({ "labels": labels, "annotations": { HOLDING: holding } }),
    );
    let labels = serde_json::from_value(template["metadata"]["labels"].clone()).unwrap_or_default();
    let identity = Identity::of_function(group.clone(), &launch.function, labels);
    [
        Identity { name: secret, ..identity.clone() }.secret(snapshot),
        identity.deployment(super::labels([(GROUP, &group.name)]), template, replicas),
    ]
}

fn template(settings: &Settings, launch: &Launch, secret: &str, snapshot: &mut Snapshot) -> Value {
    let (blueprint, function) = (&launch.revision.blueprint, launch.function.object_name());
    let runtime = match &blueprint.workload {
        Workload::Code { runtime, .. } => runtime,
        Workload::Container(container) => {
            return container_template(settings, launch, container, secret, snapshot);
        }
    };
    let mut template = PodShape::of_function(&function, runtime, blueprint).template(settings);
    if let Some(mut order) = settings.order(launch, "".into()) {
        // The rest of the metadata changes with every write of the status.
        order.metadata = ObjectMeta { uid: order.metadata.uid, ..ObjectMeta::named(&function) };
        snapshot.insert("order".into(), Base64(json!(order).to_string().into()));
    }
    let items = json!([{ "key": "order", "path": "order" }]);
    let volume =
        json!({ "name": "fissile-order", "secret": { "secretName": secret, "items": items } });
    merge(&mut template["spec"], "", json!({ "volumes": [volume] }));
    let self_specializing = json!({
        "env": [{ "name": fetcher::ORDER_VARIABLE, "value": format!("{ORDER_FOLDER}/order") }],
        "volumeMounts": [{ "name": "fissile-order", "mountPath": ORDER_FOLDER, "readOnly": true }],
    });
    merge(&mut template["spec"]["containers"][1], "", self_specializing);
    template
}

fn container_template(
    settings: &Settings,
    launch: &Launch,
    container: &Container,
    secret: &str,
    snapshot: &mut Snapshot,
) -> Value {
    let (revision, port) = (&launch.revision, port(launch));
    let mut main = serving_container(settings, port);
    let defaults = json!({
        "name": launch.function.name,
        "env": [{ "name": "PORT", "value": port.to_string() }],
        "lifecycle": { "preStop": { "sleep": { "seconds": WITHDRAWAL_SECONDS } } },
    });
    merge(&mut main, "", defaults);
    merge(&mut main, "", merge::allowed(container));
    let resources = merge::resources(&Resources::default(), &revision.blueprint.resources);
    merge(&mut main["resources"], "", json!(resources));
    let mut volumes = Vec::new();
    for (name, path, files) in [
        ("secrets", fetcher::SECRETS, &revision.secrets),
        ("configmaps", fetcher::CONFIGS, &revision.configs),
    ] {
        let item = |(index, file): (usize, &File)| {
            snapshot.insert(format!("{name}.{index}"), file.content.clone());
            json!({ "key": format!("{name}.{index}"), "path": file.path })
        };
        let items: Vec<_> = files.iter().enumerate().map(item).collect();
        if !items.is_empty() {
            volumes
                .push(json!({ "name": name, "secret": { "secretName": secret, "items": items } }));
            merge(&mut main, "", json!({ "volumeMounts": [{ "name": name, "mountPath": path }] }));
        }
    }
    let metadata = json!({ "labels": {}, "annotations": { MAIN_CONTAINER: main["name"] } });
    let mut spec = json!({
        "automountServiceAccountToken": false,
        "enableServiceLinks": false,
        "containers": [main],
        "volumes": volumes,
    });
    merge::pod(&mut spec, &revision.blueprint.pod, &[]);
    // Fission's CLI writes 0 when it is given none.
    let grace = Some(launch.grace.as_secs())
        .filter(|&seconds| seconds > 0)
        .unwrap_or(Environment::GRACE_PERIOD as u64);
    spec["terminationGracePeriodSeconds"] = (grace + WITHDRAWAL_SECONDS).into();
    let mut template = json!({ "metadata": metadata, "spec": spec });
    super::volumes::mount(&mut template, &revision.blueprint.volumes);
    template
}

/// What the container does not have as plain text already comes from the snapshot. Kubernetes
/// expands `$(NAME)` in plain text, and not in a value from a Secret.
fn set_variables(container: &mut Value, launch: &Launch, secret: &str, snapshot: &mut Snapshot) {
    let variables = &launch.revision.variables;
    let stays = |entry: &&Value| match variables.get(entry["name"].as_str().unwrap_or_default()) {
        Some(value) => {
            entry["valueFrom"].is_null() && entry["value"].as_str().unwrap_or("") == value
        }
        None => ["secretKeyRef", "configMapKeyRef"]
            .iter()
            .all(|from| entry["valueFrom"][from].is_null()),
    };
    let plain: Vec<_> =
        container["env"].as_array().into_iter().flatten().filter(stays).cloned().collect();
    let rest =
        variables.iter().filter(|(name, _)| plain.iter().all(|entry| entry["name"] != **name));
    let copied = rest.enumerate().map(|(index, (name, value))| {
        let key = format!("variable.{index}");
        snapshot.insert(key.clone(), Base64(Bytes::from(value.clone())));
        json!({ "name": name, "valueFrom": { "secretKeyRef": { "name": secret, "key": key } } })
    });
    container["env"] = copied.chain(plain.iter().cloned()).collect();
    container["envFrom"] = Value::Null;
}

fn port(launch: &Launch) -> u16 {
    match &launch.revision.blueprint.workload {
        Workload::Container(Container { ports, .. }) if !ports.is_empty() => {
            ports[0].container_port
        }
        _ => fetcher::RUNTIME_PORT,
    }
}

/// The Service and the HPA, under Fission's name. Routers use neither: they go to the pods.
pub(in super::super) fn front(launch: &Launch, deployment: &Wanted) -> [Wanted; 2] {
    let (function, strategy) = (&launch.function, &launch.strategy);
    let own = launch.version.as_ref().unwrap_or(&function.name);
    let stem = format!("{}-{own}-{}", executor_type(launch), function.namespace);
    let uid =
        &function.uid[function.uid.floor_char_boundary(function.uid.len().saturating_sub(17))..];
    let name = function.sibling(&match &launch.version {
        None => format!("{}-{uid}", shortened(&stem, 45)),
        Some(version) => group_name(&stem, &(uid, version)),
    });
    let identity = Identity::of_function(name, function, selector(launch));
    let (api_version, target) = (Some("apps/v1".into()), deployment.key.1.name.clone());
    let count = |replicas: i64| replicas.clamp(1, i32::MAX.into()) as i32;
    let spec = HorizontalPodAutoscalerSpec {
        scale_target_ref: CrossVersionObjectReference {
            api_version,
            kind: "Deployment".into(),
            name: target,
        },
        min_replicas: Some(count(strategy.min_scale)),
        max_replicas: count(strategy.max_scale.max(strategy.min_scale)),
        ..Default::default()
    };
    let mut autoscaler = identity.clone().wanted(Kind::Autoscaler, |metadata| {
        HorizontalPodAutoscaler { metadata, spec: spec.into(), status: None }
    });
    let container =
        deployment.object.as_ref().map(|it| &it["spec"]["template"]["spec"]["containers"][0]);
    // These two are the user's, and pass as they are written.
    let given = json!({ "metrics": metrics(launch, container.unwrap_or(&Value::Null)), "behavior": strategy.extra.get("hpaBehavior") });
    merge(&mut autoscaler.object.get_or_insert_default()["spec"], "", given);
    [identity.service(selector(launch), "http-env", 80, port(launch)), autoscaler]
}

/// CPU and memory are those of the function's container, without the fetcher's.
fn metrics(launch: &Launch, container: &Value) -> Vec<Value> {
    let given = launch.strategy.extra.get("hpaMetrics").and_then(Value::as_array);
    let (mut metrics, percent) =
        (given.cloned().unwrap_or_default(), launch.strategy.target_cpu_percent);
    if percent > 0 || metrics.is_empty() {
        let target = if percent > 0 { percent } else { DEFAULT_CPU_PERCENT };
        let target = json!({ "type": "Utilization", "averageUtilization": target });
        metrics
            .push(json!({ "type": "Resource", "resource": { "name": "cpu", "target": target } }));
    }
    let has_cpu =
        ["requests", "limits"].iter().any(|kind| !container["resources"][kind]["cpu"].is_null());
    for metric in metrics.iter_mut().filter(|metric| metric["type"] == "Resource") {
        let (name, mut target) =
            (&metric["resource"]["name"], metric["resource"]["target"].clone());
        // Without a request there is nothing to take a share of, but one core.
        if let Some(percent) =
            target["averageUtilization"].as_u64().filter(|_| name == "cpu" && !has_cpu)
        {
            target = json!({ "type": "AverageValue", "averageValue": format!("{}m", percent.saturating_mul(10)) });
        }
        let source = json!({ "name": name, "container": container["name"], "target": target });
        *metric = json!({ "type": "ContainerResource", "containerResource": source });
    }
    metrics
}
