//! What makes our pods meet the Pod Security Standard `restricted`. None names a user, because
//! OpenShift chooses that itself.

use serde_json::{Value, json};

use super::Settings;

/// That of the fetcher's image.
pub(super) const FETCHER_USER: u32 = 65532;

/// For a container whose image runs as another user than root.
pub(super) fn restricted() -> Value {
    json!({
        "runAsNonRoot": true,
        "allowPrivilegeEscalation": false,
        "capabilities": { "drop": ["ALL"] },
        "seccompProfile": { "type": "RuntimeDefault" },
    })
}

pub(super) fn of_fetcher() -> Value {
    let mut context = restricted();
    context["readOnlyRootFilesystem"] = true.into();
    context
}

/// Gives a pod's first container what its users have left unset, if its image is one of ours.
/// Others may need root, as Fission's do, and so may one that is told to be root.
pub(super) fn restrict(spec: &mut Value, settings: &Settings) {
    let of_pod = spec["securityContext"].clone();
    // The fetcher stays as it is in a pod that is root's.
    for list in ["initContainers", "containers"].into_iter().filter(|_| of_pod["runAsUser"] == 0) {
        let all = spec.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten();
        for fetcher in all.filter(|container| container["image"] == *settings.fetcher_image) {
            fetcher["securityContext"]["runAsUser"] = FETCHER_USER.into();
        }
    }
    let main = &mut spec["containers"][0];
    let is_root = |context: &Value| context["runAsUser"] == 0 || context["runAsNonRoot"] == false;
    let image = main["image"].as_str().unwrap_or_default();
    if !is_ours(image, &settings.fetcher_image)
        || is_root(&of_pod)
        || is_root(&main["securityContext"])
    {
        return;
    }
    let own = &mut main["securityContext"];
    for (key, value) in restricted().as_object().into_iter().flatten() {
        match key.as_str() {
            "capabilities" => own[key]["drop"] = value["drop"].clone(),
            _ if own[key].is_null() && of_pod[key].is_null() => own[key] = value.clone(),
            _ => {}
        }
    }
}

/// Ours are published side by side.
fn is_ours(image: &str, fetcher: &str) -> bool {
    let [(place, name), (home, _)] =
        [image, fetcher].map(|it| it.rsplit_once('/').unwrap_or(("", it)));
    let name = name.split([':', '@']).next().unwrap_or(name);
    let language = name.strip_suffix("-env").or(name.strip_suffix("-builder"));
    place == home && language.is_some_and(|language| fissile_model::BUILT_IN.contains(&language))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_image_is_ours_by_its_place_and_its_name() {
        let is_ours = |image| is_ours(image, "example.com:5000/fissile/fetcher:1");
        assert!(is_ours("example.com:5000/fissile/python-env:2"));
        assert!(is_ours("example.com:5000/fissile/go-builder@sha256:00"));
        assert!(
            !is_ours("example.com:5000/fissile/shop-env") && !is_ours("ghcr.io/fission/python-env")
        );
    }
}
