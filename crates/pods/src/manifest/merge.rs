//! Lays users' pod settings over ours. Only what the allowlist names gets through.

use fissile_model::{Container, PodSpec, Resources};
use serde_json::{Value, json};

use super::FETCHER;

/// The member that tells a list's entries apart. Other lists are only added to.
fn identity(list: &str) -> Option<&'static str> {
    match list {
        "env" | "volumes" | "imagePullSecrets" | "initContainers" => Some("name"),
        "volumeMounts" => Some("mountPath"),
        "ports" => Some("containerPort"),
        _ => None,
    }
}

/// Objects merge, lists grow, and anything else is replaced unless the new value is unset.
pub(super) fn merge(base: &mut Value, name: &str, overlay: Value) {
    let replaces = name.ends_with("Probe") || matches!(name, "command" | "args" | "preStop");
    match (base, overlay) {
        (_, Value::Null) => {}
        (_, Value::String(text)) if text.is_empty() => {}
        (base @ Value::Object(_), Value::Object(members)) if !replaces => {
            for (key, value) in members.into_iter().filter(|(_, value)| !value.is_null()) {
                merge(&mut base[&key], &key, value);
            }
        }
        (Value::Array(entries), Value::Array(more)) if !replaces => {
            let kept = |entry: &Value| {
                identity(name).is_none_or(|key| more.iter().all(|new| new[key] != entry[key]))
            };
            entries.retain(kept);
            entries.extend(more);
        }
        (base, overlay) => *base = overlay,
    }
}

pub(super) fn allowed(container: &Container) -> Value {
    let mut container = container.clone();
    container.extra.0.retain(|key, _| Container::ALLOWED.contains(&key.as_str()));
    json!(container)
}

/// A container that is named like one of `main` merges into the first; others become sidecars.
pub(super) fn pod(spec: &mut Value, overlay: &PodSpec, main: &[&str]) {
    for (key, value) in
        overlay.extra.0.iter().filter(|(key, _)| PodSpec::ALLOWED.contains(&key.as_str()))
    {
        let mut value = value.clone();
        if key == "initContainers" {
            let containers: Vec<Container> = serde_json::from_value(value).unwrap_or_default();
            value = containers.iter().map(allowed).collect();
        }
        merge(&mut spec[key], key, value);
    }
    let Some(containers) = spec["containers"].as_array_mut() else { return };
    for container in &overlay.containers {
        let mut settings = allowed(container);
        if main.contains(&container.name.as_str()) {
            settings["name"] = Value::Null;
            merge(&mut containers[0], "", settings);
            continue;
        }
        // The fetcher holds a key, so nothing may change what it runs.
        if container.name == FETCHER {
            settings = json!({ "name": FETCHER, "resources": settings["resources"] });
        }
        match containers.iter_mut().skip(1).find(|found| found["name"] == container.name) {
            Some(found) => merge(found, "", settings),
            None if container.name == FETCHER => {}
            None => containers.push(settings),
        }
    }
}

/// A function's amounts win over its environment's. Go writes zero for one that is unset.
pub(super) fn resources(environment: &Resources, function: &Resources) -> Resources {
    let mut merged = environment.clone();
    let is_set = |amount: &Value| amount != "0" && amount != 0;
    for (all, own) in
        [(&mut merged.requests, &function.requests), (&mut merged.limits, &function.limits)]
    {
        all.retain(|_, amount| is_set(amount));
        all.extend(own.clone().into_iter().filter(|(_, amount)| is_set(amount)));
    }
    merged
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_is_allowed_reaches_the_pod_and_the_fetcher_takes_only_resources() {
        let mut spec = json!({
            "automountServiceAccountToken": false,
            "containers": [
                { "name": "py", "image": "ours", "env": [{ "name": "A", "value": "1" }] },
                { "name": "fetcher", "image": "ours" },
            ],
        });
        let overlay = json!({
            "automountServiceAccountToken": true,
            "hostNetwork": true,
            "nodeSelector": { "disk": "fast" },
            "containers": [
                { "name": "py", "image": "", "env": [{ "name": "A", "value": "2" }, { "name": "B" }] },
                { "name": "fetcher", "image": "theirs", "resources": { "limits": { "cpu": 1 } } },
                { "name": "proxy", "image": "theirs", "volumeDevices": [{ "name": "disk" }] },
            ],
        });
        pod(&mut spec, &serde_json::from_value(overlay).unwrap(), &["py"]);
        let expected = json!({
            "automountServiceAccountToken": false,
            "nodeSelector": { "disk": "fast" },
            "containers": [
                { "name": "py", "image": "ours", "env": [{ "name": "A", "value": "2" }, { "name": "B" }] },
                { "name": "fetcher", "image": "ours", "resources": { "limits": { "cpu": 1 } } },
                { "name": "proxy", "image": "theirs" },
            ],
        });
        assert_eq!(spec, expected);
    }
}
