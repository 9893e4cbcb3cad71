//! Whether the cluster and the parts of an install are in order.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result};
use fissile_client::http_for;
use fissile_store::kubernetes::Api;

use super::Verdicts;
use super::carrying::Install;
use crate::client::Session;
use crate::client::cluster::{self, COMPONENT, Cluster, is_ready};
use crate::client::version::VERSION;
use crate::output::say;

const LEAST_KUBERNETES: (u32, u32) = (1, 30);
const PATIENCE: Duration = Duration::from_secs(10);

pub async fn of_kubernetes(api: Result<Api>, verdicts: &mut Verdicts) -> Option<Api> {
    let asking = async {
        let api = api?;
        let version = tokio::time::timeout(PATIENCE, api.client().apiserver_version()).await;
        anyhow::Ok((version.context("it did not answer in time")??, api))
    };
    let fix = "set KUBECONFIG or --kube-context to a cluster that runs, or start `fissile serve`";
    let (version, api) = verdicts.judge("Kubernetes answers", asking.await, fix)?;
    let number = |text: &str| text.trim_end_matches('+').parse().unwrap_or(0);
    let ((major, minor), found) = (LEAST_KUBERNETES, &version.git_version);
    match (number(&version.major), number(&version.minor)) >= LEAST_KUBERNETES {
        true => verdicts.pass(format_args!("Kubernetes {found} is new enough")),
        false => verdicts.fail(
            format_args!("Kubernetes {found} is too old"),
            format_args!("upgrade to {major}.{minor} or later"),
        ),
    }
    Some(api)
}

/// Scripts give Fission's namespace, so an install elsewhere is checked if there is none in it.
pub async fn of_pods(
    api: &Api,
    namespace: Option<&str>,
    verdicts: &mut Verdicts,
) -> Option<Session> {
    let pods = cluster::pods_of_installs(api).await;
    let pods = verdicts.judge(
        "pods can be listed",
        pods,
        "use an account that may list them in every namespace",
    )?;
    let mut installs = BTreeMap::<_, BTreeMap<_, Vec<_>>>::new();
    for pod in &pods {
        let component = pod.metadata.labels.as_ref().and_then(|labels| labels.get(COMPONENT));
        let components = installs.entry(pod.metadata.namespace.as_deref()?).or_default();
        components.entry(component.map_or("", String::as_str)).or_default().push(is_ready(pod));
    }
    let named = namespace.and_then(|namespace| installs.remove_entry(namespace));
    let Some((namespace, mut components)) = named.or_else(|| installs.pop_first()) else {
        say("Fissile is not installed in this cluster, so only its resources are checked");
        return None;
    };
    for needed in ["executor", "router", "storagesvc"] {
        components.entry(needed).or_default();
    }
    for (component, states) in components {
        let ready = states.iter().filter(|is_ready| **is_ready).count();
        let what =
            format!("{component} in {namespace}: {ready} of {} pods are ready", states.len());
        let fix = format!(
            "see why with `kubectl --namespace {namespace} describe pods --selector {COMPONENT}={component}`"
        );
        if ready > 0 && ready == states.len() {
            verdicts.pass(what)
        } else {
            verdicts.fail(what, fix)
        }
    }
    let session = Session::in_cluster(Cluster::at(api.clone(), namespace), None).await;
    verdicts.judge(
        "the control service can be reached",
        session,
        "use an account that may forward ports and read the install's Secret",
    )
}

/// `None` if it does not answer.
pub async fn of_server(session: &Session, verdicts: &mut Verdicts) -> Option<Install> {
    let (client, log) = (&session.client, "see the server's log");
    let info = verdicts.judge(
        "the API answers",
        client.info().await,
        "start `fissile serve`, or set FISSILE_URL and FISSILE_TOKEN",
    )?;
    let release = |version| str::rsplit_once(version, '.').map(|(release, _)| release);
    let versions = format!("the server has version {}, and this program {VERSION}", info.version);
    match release(&info.version) == release(VERSION) {
        true => verdicts.pass(versions),
        false => verdicts.fail(versions, "use the program of the server's release"),
    }
    for namespace in &info.refused_namespaces {
        verdicts.fail(
            format_args!("namespace '{namespace}' is refused, and so is not served"),
            "take it off watchNamespaces, or make it again and run `helm upgrade` for its Roles",
        );
    }
    verdicts.judge(
        "the executor answers",
        client.figures(Some(&session.namespace), None).await,
        log,
    );
    // The router of a server on another machine may not be meant to be reached from here.
    if let Ok(mut url) = session.router_url().await {
        url.set_path("/readyz");
        let probe = async {
            anyhow::Ok(
                http_for(&url)?
                    .get(url.clone())
                    .timeout(PATIENCE)
                    .send()
                    .await?
                    .error_for_status()?,
            )
        };
        verdicts.judge("the router is ready", probe.await, log);
    }
    let listing = async { verdicts.judge("archive storage answers", client.archives().await, log) };
    let archives = if info.inline_only { None } else { listing.await };
    Some((info, archives.into_iter().flatten().collect()))
}
