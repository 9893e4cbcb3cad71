//! Reaches an install in a cluster with only a kubeconfig, by forwarding ports to its pods.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};
use fissile_client::Client;
use fissile_model::ingress::{LEDGER, Page};
use fissile_model::{Resource, Secret};
use fissile_store::Source;
use fissile_store::kubernetes::{Api, KubeStore};
use k8s_openapi::api::core::v1::Pod;
use kube::api::ListParams;
use tokio::net::{TcpListener, TcpStream};

use crate::folders::variable;
use crate::output;

pub const COMPONENT: &str = "app.kubernetes.io/component";
const OURS: &str = "app.kubernetes.io/name=fissile";

/// A selector of pods, and a port of theirs.
#[derive(Clone, Copy)]
pub struct Component(&'static str, u16);

const CONTROL: Component =
    Component("app.kubernetes.io/name=fissile,app.kubernetes.io/component=storagesvc", 8000);
pub const ROUTER: Component =
    Component("app.kubernetes.io/name=fissile,app.kubernetes.io/component=router", 8888);
pub const FISSIONS_STORAGE: Component =
    Component("application=fission-storage,app.kubernetes.io/name!=fissile", 8000);
const USUAL_NAMESPACE: &str = "fission";
const SERVICE_ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount/token";

pub struct Cluster {
    api: Api,
    /// The install's.
    namespace: String,
}

/// A pod's service account counts as one.
pub fn has_kubeconfig() -> bool {
    let usual = variable("HOME").map(|home| PathBuf::from(home).join(".kube/config"));
    variable("KUBECONFIG").is_some()
        || usual.is_some_and(|path| path.exists())
        || (variable("KUBERNETES_SERVICE_HOST").is_some()
            && PathBuf::from(SERVICE_ACCOUNT).exists())
}

pub async fn connect(context: Option<&str>) -> Result<Api> {
    let unusable = |error| match error {
        fissile_store::Error::Backend(cause) => anyhow!(cause),
        other => other.into(),
    };
    Api::connect(context).await.map_err(unusable).context("cannot use the kubeconfig")
}

/// Those of Fissile's own components, in every namespace.
pub async fn pods_of_installs(api: &Api) -> Result<Vec<Pod>> {
    let pods = kube::Api::<Pod>::all(api.client().clone());
    Ok(pods.list(&ListParams::default().labels(&format!("{OURS},{COMPONENT}"))).await?.items)
}

/// The install's ledger of routes. It is empty if the cluster has no install.
pub async fn ledger(api: &Api) -> Page {
    match Cluster::namespace_of_install(api).await {
        Ok(namespace) => Cluster::at(api.clone(), &namespace).ledger().await,
        Err(_) => Page::default(),
    }
}

impl Cluster {
    pub async fn find(context: Option<&str>) -> Result<Self> {
        let api = connect(context).await?;
        let namespace = Self::namespace_of_install(&api).await?;
        output::detail(format_args!("Using the cluster's install in namespace {namespace}"));
        Ok(Self { api, namespace })
    }

    /// All of its pages as one.
    pub async fn ledger(&self) -> Page {
        let store = KubeStore::new(self.api.clone(), &[]).labelled(LEDGER);
        let listing =
            store.list(Page::COLLECTION, Some(&self.namespace)).await.inspect_err(|error| {
                output::warn(format_args!(
                    "routes are ranked by age, as their ledger cannot be read: {error}"
                ))
            });
        let records = listing.into_iter().flat_map(|listing| listing.records);
        let pages = records.filter_map(|record| Page::from_json(&record.json));
        Page(pages.flat_map(|page| page.0).collect())
    }

    pub fn at(api: Api, namespace: &str) -> Self {
        Self { api, namespace: namespace.into() }
    }

    async fn namespace_of_install(api: &Api) -> Result<String> {
        if let Some(namespace) =
            variable("FISSILE_NAMESPACE").or_else(|| variable("FISSION_NAMESPACE"))
        {
            return Ok(namespace);
        }
        let pods = match kube::Api::<Pod>::all(api.client().clone()).list(&CONTROL.selector()).await
        {
            // Someone who may not look everywhere may still be allowed there.
            Err(kube::Error::Api(status)) if status.code == 403 => {
                return Ok(USUAL_NAMESPACE.into());
            }
            pods => pods.context(
                "cannot reach the kubeconfig's cluster, and no `fissile serve` answers here",
            )?,
        };
        let mut namespaces: BTreeSet<_> =
            pods.into_iter().filter_map(|pod| pod.metadata.namespace).collect();
        ensure!(
            namespaces.len() < 2,
            "the cluster has several installs: set FISSILE_NAMESPACE to one of {namespaces:?}"
        );
        namespaces.pop_first().context(
            "the kubeconfig's cluster has no Fissile install, and no `fissile serve` answers here",
        )
    }

    /// The namespace of the kubeconfig's context.
    pub fn default_namespace(&self) -> &str {
        self.api.namespace()
    }

    pub async fn control(&self) -> Result<Client> {
        let (namespace, name) = (&self.namespace, Secret::CREDENTIALS);
        let secret = async {
            let secret = self.api.get(Secret::KIND.plural, namespace, name).await;
            token_in(secret.with_context(|| format!("cannot read secret {namespace}/{name}"))?)
        };
        let token = async {
            match variable("FISSILE_TOKEN") {
                Some(token) => Ok(token),
                None => secret.await,
            }
        };
        let (url, token) = tokio::try_join!(self.forward(CONTROL), token)?;
        Ok(Client::new(&url, &token)?)
    }

    /// A URL on this machine that leads to one of the component's ready pods.
    pub async fn forward(&self, component: Component) -> Result<String> {
        let pods = kube::Api::<Pod>::namespaced(self.api.client().clone(), &self.namespace);
        let name = ready_pod(&pods, component).await?.with_context(|| {
            format!(
                "no pod with the labels {} is ready in namespace '{}'",
                component.0, self.namespace
            )
        })?;
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let url = format!("http://{}", listener.local_addr()?);
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                tokio::spawn(relay(socket, pods.clone(), name.clone(), component));
            }
        });
        Ok(url)
    }
}

impl Component {
    fn selector(self) -> ListParams {
        ListParams::default().labels(self.0)
    }
}

pub fn is_ready(pod: &Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    pod.metadata.deletion_timestamp.is_none()
        && conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
}

async fn ready_pod(pods: &kube::Api<Pod>, component: Component) -> Result<Option<String>> {
    let listed =
        pods.list(&component.selector()).await.context("cannot list the install's pods")?;
    Ok(listed.into_iter().filter(is_ready).find_map(|pod| pod.metadata.name))
}

/// If the pod has gone, another replica takes the connection.
async fn relay(mut socket: TcpStream, pods: kube::Api<Pod>, pod: String, component: Component) {
    let (port, _) = (component.1, socket.set_nodelay(true));
    let mut forwarding = pods.portforward(&pod, &[port]).await;
    if forwarding.is_err()
        && let Ok(Some(other)) = ready_pod(&pods, component).await
    {
        forwarding = pods.portforward(&other, &[port]).await;
    }
    match forwarding.map(|mut forwarder| (forwarder.take_stream(port), forwarder)) {
        Ok((Some(mut stream), _forwarder)) => {
            drop(tokio::io::copy_bidirectional(&mut socket, &mut stream).await)
        }
        Ok(_) => {}
        Err(kube::Error::Api(status)) => {
            output::note(format_args!("cannot forward a port to pod {pod}: {}", status.message))
        }
        Err(error) => output::note(format_args!("cannot forward a port to pod {pod}: {error}")),
    }
}

/// The token in an install's credentials.
pub fn token_in(secret: serde_json::Value) -> Result<String> {
    let token =
        Secret::from_value(secret)?.values().remove("secret").filter(|token| !token.is_empty());
    let token = token.and_then(|token| String::from_utf8(token.into()).ok());
    let token = token.with_context(|| {
        format!("secret {} has no text under the key 'secret'", Secret::CREDENTIALS)
    })?;
    Ok(token.trim().into())
}
