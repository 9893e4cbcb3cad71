//! The resources' JSON, the validator, and revisions.
#![allow(clippy::unwrap_used)]

use fissile_model::{
    Archive, Blueprint, ConfigMap, Environment, Function, HttpTrigger, LITERAL_LIMIT, Lookup,
    ObjectName, Package, Resource, Revision, Secret, Slots, Workload,
};
use serde_json::{Value, json};

fn object(spec: Value) -> Value {
    json!({ "metadata": { "name": "x", "namespace": "default" }, "spec": spec })
}

fn environment() -> Value {
    object(json!({ "version": 3, "runtime": { "image": "python" } }))
}

fn package() -> Value {
    object(
        json!({ "environment": { "name": "x", "namespace": "" }, "deployment": { "literal": "aGk=" } }),
    )
}

fn function() -> Value {
    object(json!({
        "environment": { "name": "x" },
        "package": { "packageref": { "name": "x" } },
        "InvokeStrategy": { "ExecutionStrategy": { "ExecutorType": "poolmgr" } },
    }))
}

fn trigger() -> Value {
    object(
        json!({ "relativeurl": "/a", "methods": ["GET"], "functionref": { "type": "name", "name": "x" } }),
    )
}

/// Sets the member at a dotted path.
fn with(mut object: Value, path: &str, value: Value) -> Value {
    *path.split('.').fold(&mut object, |member, key| &mut member[key]) = value;
    object
}

/// Each case sets one member, and names the field that must be blamed, if it is another.
fn assert_refused<R: Resource>(valid: fn() -> Value, cases: &[(&str, Value, &str)]) {
    assert_eq!(R::from_value(valid()).unwrap().validate(None), Ok(Vec::new()));
    for (path, value, suffix) in cases {
        let outcome = R::from_value(with(valid(), path, value.clone()))
            .and_then(|object| object.validate(None));
        let problems = outcome.expect_err(&format!("{path} = {value} should be refused")).0;
        assert_eq!(problems[0].field, format!("{path}{suffix}"), "{problems:?}");
    }
}

#[test]
fn an_invalid_environment_is_refused_by_field() {
    let privileged = json!({ "name": "x", "securityContext": { "privileged": true } });
    assert_refused::<Environment>(
        environment,
        &[
            ("kind", json!("Function"), ""),
            ("metadata.name", json!("Python"), ""),
            ("metadata.name", json!("a".repeat(64)), ""),
            ("metadata.namespace", json!("../etc"), ""),
            ("spec.version", json!(4), ""),
            ("spec.version", json!("3"), ""),
            ("spec.poolsize", json!(-1), ""),
            ("spec.runtime.image", json!(""), ""),
            ("spec.allowedFunctionsPerContainer", json!("many"), ""),
            ("spec.runtime.podspec.hostNetwork", json!(true), ""),
            ("spec.runtime.podspec.securityContext.seccompProfile.type", json!("Unconfined"), ""),
            ("spec.runtime.container.securityContext.seLinuxOptions.type", json!("spc_t"), ""),
            ("spec.runtime.container.lifecycle.postStart.httpGet.host", json!("localhost"), ""),
            (
                "spec.runtime.podspec.volumes",
                json!([{ "hostPath": { "path": "/" } }]),
                "[0].hostPath",
            ),
            (
                "spec.runtime.podspec.initContainers",
                json!([privileged]),
                "[0].securityContext.privileged",
            ),
            ("spec.builder.container.securityContext.capabilities.add", json!(["SYS_ADMIN"]), ""),
        ],
    );
}

#[test]
fn an_invalid_package_is_refused_by_field() {
    let too_large = json!(Archive::inline(vec![0; LITERAL_LIMIT + 1]));
    assert_refused::<Package>(
        package,
        &[
            ("spec.environment.namespace", json!("other"), ""),
            ("spec.deployment.literal", json!("not base64!"), ""),
            ("spec.deployment", too_large, ".literal"),
            ("spec.source.url", json!("file:///etc/passwd"), ""),
            ("spec.source.url", json!("http://storagesvc/v1/archive?id=../token"), ""),
            ("spec.deployment.checksum", json!({ "type": "sha256", "sum": "AB" }), ".sum"),
        ],
    );
}

#[test]
fn an_invalid_function_is_refused_by_field() {
    let scale = json!({ "ExecutorType": "newdeploy", "MinScale": 3, "MaxScale": 2 });
    assert_refused::<Function>(
        function,
        &[
            ("spec.InvokeStrategy.ExecutionStrategy.ExecutorType", json!("lambda"), ""),
            ("spec.InvokeStrategy.ExecutionStrategy", scale, ".MaxScale"),
            ("spec.package.packageref.namespace", json!("other"), ""),
            ("spec.functionTimeout", json!(-1), ""),
            ("spec.requestsPerPod", json!(1_u64 << 40), ""),
            ("spec.secrets", json!([{ "name": "s", "namespace": "other" }]), "[0].namespace"),
            ("spec.env", json!([{ "name": "LD_PRELOAD", "value": "x" }]), "[0].name"),
            ("spec.env", json!([{ "name": "A=B" }]), "[0].name"),
            (
                "spec.streaming",
                json!({ "idleTimeoutSeconds": 9, "maxDurationSeconds": 3 }),
                ".maxDurationSeconds",
            ),
            ("metadata.annotations.fissile/queue-length", json!("many"), ""),
        ],
    );
}

#[test]
fn an_invalid_trigger_is_refused_by_field() {
    let paths = [
        "",
        "a",
        "/a/../b",
        "/readyz",
        "/fission-function/x",
        "/{",
        "/}",
        "/{a-b}",
        "/{a}/{A}",
        "/{a:(}",
        "/{a:x)(y}",
        "/a\n",
    ];
    let mut cases = Vec::from(paths.map(|path| ("spec.relativeurl", json!(path), "")));
    cases.extend([
        ("spec.methods", json!(["get"]), "[0]"),
        ("spec.host", json!("a b"), ""),
        ("spec.functionref.type", json!(""), ""),
        (
            "spec.functionref",
            json!({ "type": "function-weights", "functionweights": { "a": 0 } }),
            ".functionweights",
        ),
        (
            "spec.corsConfig",
            json!({ "allowOrigins": ["*"], "allowCredentials": true }),
            ".allowOrigins[0]",
        ),
        ("spec.corsConfig.allowHeaders", json!(["a\r\nSet-Cookie: b"]), "[0]"),
        ("spec.corsConfig.maxAge", json!("soon"), ""),
    ]);
    assert_refused::<HttpTrigger>(trigger, &cases);
}

#[test]
fn a_secrets_key_cannot_name_a_path() {
    let secret = || json!({ "metadata": { "name": "s", "namespace": "default" } });
    assert_refused::<Secret>(
        secret,
        &[("data", json!({ "../x": "" }), ""), ("data", json!({ "..": "" }), "")],
    );
}

#[test]
fn an_environments_version_cannot_change() {
    use fissile_model::validate::Validate;
    let [old, new] = [3, 2].map(|version| {
        Environment::from_value(with(environment(), "spec.version", json!(version))).unwrap()
    });
    assert_eq!(new.validate(Some(&old)).unwrap_err().to_string(), "spec.version: cannot change");
}

#[test]
fn gos_zero_values_read_as_unset_and_draw_no_warning() {
    use fissile_model::validate::Validate;
    let mut written = function();
    for (path, zero) in [
        ("metadata.creationTimestamp", Value::Null),
        ("spec.secrets", Value::Null),
        ("spec.resources", json!({})),
        ("spec.functionTimeout", json!(0)),
        ("spec.requestsPerPod", json!(0)),
        ("spec.tool", json!({ "description": "" })),
        ("spec.InvokeStrategy.ExecutionStrategy.ExecutorType", json!("")),
    ] {
        written = with(written, path, zero);
    }
    let read = Function::from_value(written.clone()).unwrap();
    assert_eq!(
        (read.timeout().as_secs(), read.slots(), read.idle_timeout().as_secs()),
        (60, Slots::Limited(1), 120)
    );
    assert_eq!(read.validate(None), Ok(Vec::new()));
    assert!(
        Function::from_value(with(written, "spec.idletimeout", json!(0)))
            .unwrap()
            .idle_timeout()
            .is_zero()
    );
}

#[test]
fn unknown_fields_survive_a_round_trip_and_are_reported() {
    use fissile_model::validate::Validate;
    let paths = [
        "future",
        "metadata.finalizers",
        "spec.state",
        "spec.package.packageref.x",
        "spec.InvokeStrategy.ExecutionStrategy.hpaMetrics",
    ];
    let written =
        paths.iter().fold(function(), |object, path| with(object, path, json!([{ "a": 1 }])));
    let read = Function::from_value(written).unwrap();
    let again = json!(read);
    for path in paths {
        assert_eq!(
            again.pointer(&format!("/{}", path.replace('.', "/"))),
            Some(&json!([{ "a": 1 }])),
            "{path}"
        );
    }
    assert_eq!(read.validate(None).unwrap()[0].field, "spec.state");
}

#[test]
fn routes_that_differ_only_in_variable_names_have_one_shape() {
    let shape = |key, path| {
        HttpTrigger::from_value(with(trigger(), key, json!(path))).unwrap().spec.shape().unwrap()
    };
    assert_eq!(
        shape("spec.relativeurl", "/a/{x}/{y:[0-9]{2}}"),
        shape("spec.relativeurl", "/a/{p}/{q:[0-9]{2}}")
    );
    assert_ne!(shape("spec.relativeurl", "/a"), shape("spec.prefix", "/a"));
    assert_ne!(shape("spec.prefix", "/a/"), shape("spec.prefix", "/a"));
}

struct OneSecret(Secret);

impl Lookup for OneSecret {
    fn secret(&self, name: &ObjectName) -> Option<&Secret> {
        Some(&self.0).filter(|_| name.name == "s")
    }

    fn config_map(&self, _: &ObjectName) -> Option<&ConfigMap> {
        None
    }
}

fn resolve(
    function: Value,
    environment: Value,
    package: Value,
    secret: &str,
) -> Result<Revision, String> {
    let blueprint = Blueprint::for_code(
        &Function::from_value(with(function, "spec.secrets", json!([{ "name": "s" }]))).unwrap(),
        &Environment::from_value(environment).unwrap(),
        &Package::from_value(package).unwrap(),
    );
    blueprint.resolve(
        "default",
        &OneSecret(Secret {
            string_data: [("k".into(), secret.into())].into(),
            ..Secret::default()
        }),
    )
}

#[test]
fn a_revision_changes_with_what_an_instance_loads_and_with_nothing_else() {
    let id = |function, environment, package, secret| {
        resolve(function, environment, package, secret).unwrap().id
    };
    let variable = || json!([{ "name": "A", "value": "1" }]);
    let all = [
        id(function(), environment(), package(), "v"),
        id(function(), environment(), package(), "w"),
        id(
            function(),
            environment(),
            with(package(), "spec.deployment.literal", json!("aG8=")),
            "v",
        ),
        id(
            function(),
            with(environment(), "spec.runtime.container.env", variable()),
            package(),
            "v",
        ),
        id(with(function(), "spec.env", variable()), environment(), package(), "v"),
        id(
            with(function(), "spec.package.functionName", json!("f")),
            environment(),
            package(),
            "v",
        ),
        id(with(function(), "spec.requestsPerPod", json!(2)), environment(), package(), "v"),
    ];
    assert_eq!(all.iter().collect::<std::collections::HashSet<_>>().len(), all.len());
    let tuned =
        with(with(function(), "spec.concurrency", json!(3)), "spec.functionTimeout", json!(5));
    assert_eq!(id(tuned, with(environment(), "spec.poolsize", json!(9)), package(), "v"), all[0]);
}

#[test]
fn a_blueprint_in_a_status_gives_the_same_revision_and_holds_no_secret() {
    let revision = resolve(function(), environment(), package(), "hunter2").unwrap();
    let mut kept = revision.blueprint.clone();
    let Workload::Code { archive, .. } = &mut kept.workload else { panic!("it has code") };
    *archive = Archive::stored(&archive.digest().unwrap());
    let text = json!(kept).to_string();
    let secret = OneSecret(Secret {
        string_data: [("k".into(), "hunter2".into())].into(),
        ..Secret::default()
    });
    assert_eq!(
        serde_json::from_str::<Blueprint>(&text).unwrap().resolve("default", &secret).unwrap().id,
        revision.id
    );
    assert!(!format!("{text}{revision:?}").contains("hunter2"));
}

#[test]
fn a_missing_key_is_named() {
    let from =
        json!([{ "name": "A", "valueFrom": { "secretKeyRef": { "name": "s", "key": "nope" } } }]);
    let outcome = resolve(with(function(), "spec.env", from), environment(), package(), "v");
    assert_eq!(outcome.unwrap_err(), "secret 's' has no key 'nope'");
}

#[test]
fn no_pod_setting_reaches_the_node_or_a_platform_credential() {
    let secret = json!({ "name": "fissile-fetcher", "key": "key" });
    let reads =
        json!({ "name": "c", "env": [{ "name": "A", "valueFrom": { "secretKeyRef": secret } }] });
    let volume = |source: Value| json!({ "volumes": [source] });
    let projected = |source: Value| volume(json!({ "projected": { "sources": [source] } }));
    let pod = "spec.podspec";
    assert_refused::<Function>(
        function,
        &[
            ("spec.secrets", json!([{ "name": "fission-internal-auth" }]), "[0].name"),
            ("spec.envFrom", json!([{ "secretRef": secret }]), "[0].secretRef.name"),
            (
                pod,
                json!({ "containers": [reads] }),
                ".containers[0].env[0].valueFrom.secretKeyRef.name",
            ),
            (
                pod,
                json!({ "initContainers": [reads] }),
                ".initContainers[0].env[0].valueFrom.secretKeyRef.name",
            ),
            (
                pod,
                json!({ "containers": [{ "ports": [{ "hostPort": 80 }] }] }),
                ".containers[0].ports[0].hostPort",
            ),
            (
                pod,
                volume(json!({ "secret": { "secretName": "fissile-x" } })),
                ".volumes[0].secret.secretName",
            ),
            (pod, volume(json!({ "gitRepo": {} })), ".volumes[0].gitRepo"),
            (
                pod,
                projected(json!({ "secret": secret })),
                ".volumes[0].projected.sources[0].secret.name",
            ),
            (
                pod,
                projected(json!({ "serviceAccountToken": {} })),
                ".volumes[0].projected.sources[0].serviceAccountToken",
            ),
        ],
    );
}

#[test]
fn the_urls_that_fissions_cli_writes_name_stored_archives_and_others_do_not() {
    for (host, stored) in [
        ("storagesvc", true),
        ("storagesvc.fission", true),
        ("storagesvc.fission.svc.cluster.local", true),
        ("storagesvc.example.com", false),
        ("storagesvc2", false),
    ] {
        let archive = Archive::remote(&format!("http://{host}/v1/archive?id=abc"), None);
        assert_eq!(archive.storage_id(), stored.then_some("abc"), "{host}");
    }
}

#[test]
fn an_archive_with_one_of_fissions_ids_is_found_by_its_checksum() {
    let (url, sum) = ("http://storagesvc.fission/v1/archive?id=%2Ffission%2F17", "a".repeat(64));
    assert_eq!(Archive::remote(url, Some(&sum)).storage_id(), Some(&*sum));
}

#[test]
fn a_memory_limit_is_read_in_every_form_of_quantity() {
    for (quantity, bytes) in [
        (json!("64Mi"), Some(64 << 20)),
        (json!("1.5Gi"), Some(3 << 29)),
        (json!("2k"), Some(2000)),
        (json!("12e6"), Some(12_000_000)),
        (json!(4096), Some(4096)),
        (json!("0"), None),
        (json!("much"), None),
    ] {
        let resources: fissile_model::Resources =
            serde_json::from_value(json!({ "limits": { "memory": quantity } })).unwrap();
        assert_eq!(resources.memory_limit(), bytes, "{quantity}");
    }
}
