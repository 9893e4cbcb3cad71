//! The pod that has several instances. Its fetcher is the first program of the runtime's container.

use fissile_fetcher::pod as fetcher;
use serde_json::{Value, json};

use super::merge::merge;
use super::{Settings, security, tools};

/// Makes one of the pod of a runtime and its fetcher.
pub(super) fn convert(template: &mut Value, settings: &Settings) {
    template["metadata"]["labels"][fetcher::HOST_LABEL] = "true".into();
    let spec = &mut template["spec"];
    let Some(containers) = spec["containers"].as_array_mut() else { return };
    let (mut sidecar, main) = (containers.remove(1), &mut containers[0]);
    let words = |list: &str| main[list].as_array().cloned().unwrap_or_default();
    let mode = if words("command").is_empty() { "host" } else { "host-command" };
    let arguments = [vec![mode.into()], words("command"), words("args")].concat();
    // These ask one runtime's port.
    main.as_object_mut()
        .into_iter()
        .for_each(|members| members.retain(|key, _| !key.ends_with("Probe") && key != "ports"));
    let field =
        |name, path| json!({ "name": name, "valueFrom": { "fieldRef": { "fieldPath": path } } });
    let own = [
        field(fetcher::NAMESPACE_VARIABLE, "metadata.namespace"),
        field(fetcher::ADDRESS_VARIABLE, "status.podIP"),
    ];
    merge(&mut sidecar["env"], "env", json!(own));
    let ours = json!({
        "command": [tools::FETCHER],
        "args": arguments,
        "env": sidecar["env"],
        "ports": sidecar["ports"],
        "startupProbe": sidecar["startupProbe"],
        "volumeMounts": [tools::mount()],
    });
    merge(main, "", ours);
    merge(
        spec,
        "",
        json!({ "initContainers": [tools::installer(settings)], "volumes": [tools::volume()] }),
    );
    security::restrict(spec, settings);
}
