//! Brings the fetcher into a container of another image, by way of a volume.

use serde_json::{Value, json};

use super::{Settings, security};

const VOLUME: &str = "fissile-tools";
const FOLDER: &str = "/.fissile";
pub(super) const FETCHER: &str = "/.fissile/fissile-fetcher";

pub(super) fn volume() -> Value {
    json!({ "name": VOLUME, "emptyDir": {} })
}

pub(super) fn mount() -> Value {
    json!({ "name": VOLUME, "mountPath": FOLDER, "readOnly": true })
}

/// An init container.
pub(super) fn installer(settings: &Settings) -> Value {
    json!({
        "name": "fissile-install",
        "image": settings.fetcher_image,
        "imagePullPolicy": settings.pull_policy,
        "args": ["install", FETCHER],
        "resources": { "requests": { "cpu": "10m", "memory": "16Mi" } },
        "volumeMounts": [{ "name": VOLUME, "mountPath": FOLDER }],
        "securityContext": security::of_fetcher(),
    })
}
