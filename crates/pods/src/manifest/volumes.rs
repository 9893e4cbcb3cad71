//! A function's volumes in a cluster: a claim for each, and what its pods need to share them.

use fissile_model::Volume;
use serde_json::{Value, json};

use super::merge::merge;
use super::security::FETCHER_USER;

const SIZE: &str = "10Gi";

/// It has no owner, so it outlasts the function.
pub(in super::super) fn claim(namespace: &str, volume: &Volume) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "PersistentVolumeClaim",
        "metadata": { "namespace": namespace, "name": volume.name },
        "spec": { "accessModes": ["ReadWriteOnce"], "resources": { "requests": { "storage": SIZE } } },
    })
}

/// Gives a pod's first container the volumes, and its fetcher those that it links the package into.
/// The pods of a volume stay on one node, which most disks need, and file locks too.
pub(super) fn mount(template: &mut Value, volumes: &[Volume]) {
    for volume in volumes {
        let (name, label) =
            (format!("volume-{}", volume.name), format!("volume.fissile/{}", volume.name));
        let together = json!({ "topologyKey": "kubernetes.io/hostname", "labelSelector": { "matchLabels": { &label: "true" } } });
        let pod = json!({
            "metadata": { "labels": { label: "true" } },
            "spec": {
                "volumes": [{ "name": name, "persistentVolumeClaim": { "claimName": volume.name } }],
                "affinity": { "podAffinity": { "requiredDuringSchedulingIgnoredDuringExecution": [together] } },
            },
        });
        merge(template, "", pod);
        let (spec, mounts) =
            (&mut template["spec"], json!([{ "name": name, "mountPath": volume.mount_path() }]));
        for container in 0..=usize::from(volume.path.is_relative()) {
            merge(
                &mut spec["containers"][container]["volumeMounts"],
                "volumeMounts",
                mounts.clone(),
            );
        }
        // A new disk is root's.
        if spec["securityContext"]["fsGroup"].is_null() {
            let group = json!({ "fsGroup": FETCHER_USER, "fsGroupChangePolicy": "OnRootMismatch" });
            merge(&mut spec["securityContext"], "", group);
        }
    }
}
