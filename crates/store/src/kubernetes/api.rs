//! Calls to the API server, with JSON values in place of generated types, so that nothing in an
//! object is lost and any version of a kind will do.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::io::AsyncBufRead;
use http::{Method, Request, header};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::{Error, identity};

/// Whose the applied fields are.
const MANAGER: &str = "fissile";
const PATIENCE: Duration = Duration::from_secs(30);
/// Over two renewals of a lease.
const ABSENCE: Duration = Duration::from_secs(5);
/// A watch that is refused asks again well within this.
const REFUSAL: Duration = Duration::from_secs(8);

#[derive(Clone)]
pub struct Api(kube::Client, Arc<Mutex<Answers>>);

/// How the API server has answered.
#[derive(Default)]
struct Answers {
    written: Option<Instant>,
    /// When it last refused each namespace.
    refused: BTreeMap<String, Instant>,
}

impl Api {
    /// By the kubeconfig, in `context` if one is given; failing that, by the pod's service account.
    pub async fn connect(context: Option<&str>) -> Result<Self, Error> {
        // It fails only if a provider is installed already.
        #[allow(deprecated, reason = "ring is the provider that Pingora links")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let config = match context.map(str::to_owned) {
            None => kube::Config::infer().await.map_err(|error| Error::Backend(error.into()))?,
            context => {
                let options = kube::config::KubeConfigOptions { context, ..Default::default() };
                let config = kube::Config::from_kubeconfig(&options).await;
                config.map_err(|error| Error::Backend(error.into()))?
            }
        };
        Ok(Self(config.try_into()?, Arc::default()))
    }

    pub fn client(&self) -> &kube::Client {
        &self.0
    }

    /// The pod's own, or that of the kubeconfig's context.
    pub fn namespace(&self) -> &str {
        self.0.default_namespace()
    }

    /// It tells only in a process that holds a lease, and so keeps writing.
    pub fn is_away(&self) -> bool {
        self.1.lock().written.is_some_and(|then| then.elapsed() > ABSENCE)
    }

    /// One that is starting refuses everything, until it has read the roles.
    pub(super) async fn is_ready(&self) -> bool {
        self.read("/readyz").await.is_ok()
    }

    pub(super) fn refused(&self) -> Vec<String> {
        let all = &mut self.1.lock().refused;
        all.retain(|_, last| last.elapsed() < REFUSAL);
        all.keys().cloned().collect()
    }

    pub(super) fn note_refusal(&self, namespace: &str, why: &str) {
        let last = self.1.lock().refused.insert(namespace.into(), Instant::now());
        if last.is_none_or(|last| last.elapsed() >= REFUSAL) {
            tracing::warn!("namespace '{namespace}' is refused, and the others are served: {why}");
        }
    }

    pub async fn get(&self, plural: &str, namespace: &str, name: &str) -> Result<Value, Error> {
        Ok(serde_json::from_str(&self.read(&object(plural, namespace, name)?).await?)?)
    }

    pub async fn create(&self, plural: &str, new: &Value) -> Result<Value, Error> {
        let (namespace, _) = identity(new)?;
        match self.write(Method::POST, &collection(plural, Some(&namespace))?, new).await {
            Err(Error::NotFound) => Err(nowhere(plural, &namespace)),
            outcome => outcome,
        }
    }

    pub async fn replace(&self, plural: &str, new: &Value) -> Result<Value, Error> {
        let (namespace, name) = identity(new)?;
        self.write(Method::PUT, &object(plural, &namespace, &name)?, new).await
    }

    /// Applies a JSON merge patch, whose metadata names the object.
    pub async fn merge(&self, plural: &str, patch: &Value) -> Result<Value, Error> {
        let (namespace, name) = identity(patch)?;
        self.write(Method::PATCH, &object(plural, &namespace, &name)?, patch).await
    }

    /// Replaces one member of an object whole, with what others have added to it, unless the object
    /// is newer than `wanted` says.
    pub async fn overwrite(
        &self,
        plural: &str,
        wanted: &Value,
        member: &str,
    ) -> Result<Value, Error> {
        let ((namespace, name), version) =
            (identity(wanted)?, &wanted["metadata"]["resourceVersion"]);
        let steps = json!([
            { "op": "replace", "path": "/metadata/resourceVersion", "value": version },
            { "op": "add", "path": format!("/{member}"), "value": wanted[member] },
        ]);
        self.write(Method::PATCH, &object(plural, &namespace, &name)?, &steps).await
    }

    /// A server-side apply, which overrules other writers in the fields that `wanted` has.
    pub async fn apply(&self, plural: &str, wanted: &Value) -> Result<Value, Error> {
        let (namespace, name) = identity(wanted)?;
        let url =
            format!("{}?fieldManager={MANAGER}&force=true", object(plural, &namespace, &name)?);
        match self.send(Method::PATCH, &url, "application/apply-patch+yaml", wanted).await {
            Err(Error::NotFound) => Err(nowhere(plural, &namespace)),
            outcome => outcome,
        }
    }

    /// Makes the fields that an object's maker has set ours, so that the next apply removes those that
    /// are no longer wanted. Returns its new resource version.
    pub async fn take_over(
        &self,
        plural: &str,
        namespace: &str,
        name: &str,
    ) -> Result<Value, Error> {
        let mut metadata = self.get(plural, namespace, name).await?["metadata"].take();
        let mut entries = metadata["managedFields"].as_array().cloned().unwrap_or_default();
        let is_makers = |entry: &&mut Value| {
            entry["subresource"].is_null()
                && ["f:spec", "f:data"].iter().any(|it| !entry["fieldsV1"][it].is_null())
        };
        let is_ours = entries
            .iter()
            .any(|entry| entry["manager"] == MANAGER && entry["operation"] == "Apply");
        if let Some(maker) = entries.iter_mut().find(is_makers).filter(|_| !is_ours) {
            (maker["manager"], maker["operation"]) = (MANAGER.into(), "Apply".into());
            let version = &metadata["resourceVersion"];
            let patch = json!({ "namespace": namespace, "name": name, "resourceVersion": version, "managedFields": entries });
            metadata = self.merge(plural, &json!({ "metadata": patch })).await?["metadata"].take();
        }
        Ok(metadata["resourceVersion"].take())
    }

    pub async fn delete(
        &self,
        plural: &str,
        namespace: &str,
        name: &str,
        grace: Option<Duration>,
    ) -> Result<(), Error> {
        let options = json!({ "gracePeriodSeconds": grace.map(|grace| grace.as_secs()) });
        self.write(Method::DELETE, &object(plural, namespace, name)?, &options).await.map(drop)
    }

    /// `query` is sent as it is.
    pub async fn log(&self, namespace: &str, pod: &str, query: &str) -> Result<String, Error> {
        let request = get(&format!("{}/log?{query}", object("pods", namespace, pod)?))?;
        let reading = async {
            let mut bytes = Vec::new();
            let mut stream = std::pin::pin!(self.0.request_stream(request).await?);
            let read = futures_util::AsyncReadExt::read_to_end(&mut stream, &mut bytes).await;
            read.map_err(|error| Error::Backend(error.into()))?;
            Ok(String::from_utf8_lossy(&bytes).into_owned())
        };
        within(PATIENCE, reading).await
    }

    pub(super) async fn read(&self, url: &str) -> Result<String, Error> {
        within(PATIENCE, async { Ok(self.0.request_text(get(url)?).await?) }).await
    }

    pub(super) async fn stream(&self, url: &str) -> Result<impl AsyncBufRead + use<>, Error> {
        within(PATIENCE, async { Ok(self.0.request_stream(get(url)?).await?) }).await
    }

    pub(super) async fn write(
        &self,
        method: Method,
        url: &str,
        body: &Value,
    ) -> Result<Value, Error> {
        let media_type = match (method == Method::PATCH, body.is_array()) {
            (true, true) => "application/json-patch+json",
            (true, false) => "application/merge-patch+json",
            (false, _) => "application/json",
        };
        self.send(method, url, media_type, body).await
    }

    async fn send(
        &self,
        method: Method,
        url: &str,
        media_type: &str,
        body: &Value,
    ) -> Result<Value, Error> {
        let request = Request::builder().method(method).uri(url);
        let request =
            request.header(header::CONTENT_TYPE, media_type).body(body.to_string().into());
        let request = request.map_err(|error| Error::Backend(error.into()))?;
        let text = within(PATIENCE, async { Ok(self.0.request_text(request).await?) }).await?;
        self.1.lock().written = Some(Instant::now());
        Ok(serde_json::from_str(&text)?)
    }
}

fn nowhere(plural: &str, namespace: &str) -> Error {
    Error::Refused(format!(
        "namespace '{namespace}' does not exist, or the cluster does not know {plural}"
    ))
}

fn get(url: &str) -> Result<Request<Vec<u8>>, Error> {
    Request::get(url).body(Vec::new()).map_err(|error| Error::Backend(error.into()))
}

/// Fails a call to the API server that takes longer than `limit`.
pub async fn within<T>(
    limit: Duration,
    call: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    let late = |_| Error::Backend("the API server did not answer in time".into());
    tokio::time::timeout(limit, call).await.map_err(late)?
}

pub(super) fn collection(plural: &str, namespace: Option<&str>) -> Result<String, Error> {
    let group = match plural {
        "configmaps" | "events" | "persistentvolumeclaims" | "pods" | "secrets" | "services" => {
            "api/v1"
        }
        "deployments" => "apis/apps/v1",
        "horizontalpodautoscalers" => "apis/autoscaling/v2",
        "endpointslices" => "apis/discovery.k8s.io/v1",
        "httproutes" => "apis/gateway.networking.k8s.io/v1",
        "ingressclasses" | "ingresses" => "apis/networking.k8s.io/v1",
        "leases" => "apis/coordination.k8s.io/v1",
        _ => "apis/fission.io/v1",
    };
    Ok(match namespace {
        Some(namespace) => format!("/{group}/namespaces/{}/{plural}", segment(namespace)?),
        None => format!("/{group}/{plural}"),
    })
}

pub(super) fn object(plural: &str, namespace: &str, name: &str) -> Result<String, Error> {
    Ok(format!("{}/{}", collection(plural, Some(namespace))?, segment(name)?))
}

/// Text that would not stay one segment of a path is the name of nothing.
fn segment(name: &str) -> Result<&str, Error> {
    let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-.".contains(&byte);
    let valid = name.bytes().all(plain) && name.starts_with(|first: char| first != '.');
    if valid { Ok(name) } else { Err(Error::NotFound) }
}

pub(super) fn from_status(code: u64, reason: &str, message: &str) -> Error {
    match code {
        404 => Error::NotFound,
        409 if reason == "AlreadyExists" => Error::AlreadyExists,
        409 => Error::Conflict,
        410 => Error::Expired,
        // What a server says of a version that it has not reached, as after a restore.
        504 if message.contains("Too large resource version") => Error::Expired,
        // The API server takes 3 MiB, and passes etcd's lower limit on as a fault of its own.
        500 if message.contains("request is too large") || message.contains("larger than max") => {
            Error::Refused(format!("the object is too large for the cluster: {message}"))
        }
        400 | 401 | 403 | 413 | 422 => Error::Refused(message.into()),
        _ => Error::Backend(format!("the API server answered {code}: {message}").into()),
    }
}

impl From<kube::Error> for Error {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => {
                from_status(status.code.into(), &status.reason, &status.message)
            }
            kube::Error::Service(_) | kube::Error::HyperError(_) => {
                let causes = std::iter::successors(std::error::Error::source(&error), |&cause| {
                    cause.source()
                });
                let cause = causes.last().map(|cause| cause.to_string()).unwrap_or_default();
                Self::Backend(format!("the API server did not answer: {cause}").into())
            }
            other => Self::Backend(other.into()),
        }
    }
}
