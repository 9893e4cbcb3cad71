//! An environment's builder: a Deployment of one pod, and its Service.
//!
//! The fetcher is copied into the builder's own container and serves builds from there, so any image
//! with a build command will do. A change to the builder makes a Deployment of another name.

use fissile_fetcher::build::{FOLDER, GROUP_VARIABLE};
use fissile_fetcher::pod as fetcher;
use fissile_keys::Key;
use fissile_model::{Base64, BuilderShape, Environment, ObjectName};
use fissile_store::kubernetes::OWNED;
use serde_json::{Value, json};

use super::super::keeper::Wanted;
use super::merge::{self, merge};
use super::{
    GROUP, Identity, MAIN_CONTAINER, Settings, group_name, labels, owned_by, startup_probe,
};
use super::{security, tools};

/// The value of the label `owner`, as in Fission.
pub(in super::super) const BUILD_MANAGER: &str = "buildermgr";
const KEY_SECRET: &str = "fissile-builder";
/// A build that is cut short starts again elsewhere.
const GRACE_SECONDS: u32 = 5;

/// The name of the Deployment and of the Service.
pub fn builder_group(namespace: &str, builder: &BuilderShape) -> ObjectName {
    ObjectName::new(namespace, &group_name(&format!("builder-{}", builder.environment), builder))
}

/// It opens nothing but jobs for that namespace's builders.
pub fn builder_key(token: &str, namespace: &str) -> Key {
    Key::derive(token, &format!("builds:{namespace}"))
}

pub(in super::super) fn builder(
    settings: &Settings,
    namespace: &str,
    builder: &BuilderShape,
    replicas: std::ops::RangeInclusive<u32>,
) -> Vec<Wanted> {
    let group = builder_group(namespace, builder);
    let selector = labels([(GROUP, &group.name)]);
    let mut labels = labels([
        ("envName", &builder.environment),
        ("envNamespace", namespace),
        ("owner", BUILD_MANAGER),
        (OWNED, "true"),
    ]);
    labels.extend(selector.clone());
    let template = json!({
        "metadata": { "labels": labels, "annotations": { MAIN_CONTAINER: BuilderShape::CONTAINER } },
        "spec": pod(settings, &group, builder),
    });
    let owner = Some(owned_by::<Environment>(&builder.environment, &builder.environment_uid));
    let identity = Identity { name: group, labels, owner };
    let key = Base64(builder_key(&settings.token, namespace).to_hex().into());
    vec![
        Identity::unowned(namespace, KEY_SECRET).secret([("key".into(), key)]),
        identity.clone().deployment(selector.clone(), template, replicas),
        identity.service(selector, "fetcher-port", fetcher::PORT, fetcher::PORT),
    ]
}

fn pod(settings: &Settings, group: &ObjectName, builder: &BuilderShape) -> Value {
    let mut main = json!({
        "image": builder.image,
        "imagePullPolicy": "IfNotPresent",
        "volumeMounts": [{ "name": "packages", "mountPath": FOLDER }],
        "securityContext": { "allowPrivilegeEscalation": false },
        "terminationMessagePolicy": "FallbackToLogsOnError",
    });
    builder.containers.iter().for_each(|part| merge(&mut main, "", merge::allowed(part)));
    let key = json!({ "secretKeyRef": { "name": KEY_SECRET, "key": "key" } });
    let ours = json!({
        "name": BuilderShape::CONTAINER,
        "command": [tools::FETCHER, "builder"],
        "args": [],
        "ports": [{ "name": "fetcher-port", "containerPort": fetcher::PORT }],
        "env": [
            { "name": fetcher::KEY_VARIABLE, "valueFrom": key },
            { "name": GROUP_VARIABLE, "value": group.name },
        ],
        "volumeMounts": [tools::mount()],
        "startupProbe": startup_probe("httpGet", json!({ "path": fetcher::READINESS, "port": fetcher::PORT })),
    });
    merge(&mut main, "", ours);
    let mut spec = json!({
        "automountServiceAccountToken": false,
        "enableServiceLinks": false,
        // The pod's first process then collects what builds leave behind.
        "shareProcessNamespace": true,
        "terminationGracePeriodSeconds": GRACE_SECONDS,
        "imagePullSecrets": settings.pull_secrets_with(&builder.pull_secret),
        "initContainers": [tools::installer(settings)],
        "containers": [main],
        "volumes": [{ "name": "packages", "emptyDir": {} }, tools::volume()],
    });
    merge::pod(&mut spec, &builder.pod, &[]);
    security::restrict(&mut spec, settings);
    spec
}
