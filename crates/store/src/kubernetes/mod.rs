//! The store on a Kubernetes API server.

mod api;
mod watch;

use std::sync::Arc;

pub use api::{Api, within};
use async_trait::async_trait;
use futures_util::{StreamExt, stream};
use http::Method;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::{Error, Events, Listing, Record, Source, Store, Version, identity};

/// The label of what Fissile itself has made. It is `true` on what the executor keeps.
pub const OWNED: &str = "fissile/owned";
const PAGE: u32 = 250;
const MOST_CONFLICTS: usize = 20;

#[derive(Clone)]
pub struct KubeStore {
    api: Api,
    /// Empty for all.
    namespaces: Arc<[String]>,
    view: View,
}

#[derive(Clone, PartialEq)]
enum View {
    /// All but Fissile's own secrets and config maps, and Helm's large records of releases.
    Users,
    /// Those whose label [`OWNED`] has this value.
    Owned(&'static str),
    /// The pods on this node that have a function.
    Node(Arc<str>),
}

impl KubeStore {
    /// Users' objects in these namespaces, or in all if none is given.
    pub fn new(api: Api, namespaces: &[String]) -> Self {
        let mut namespaces = namespaces.to_vec();
        namespaces.sort();
        namespaces.dedup();
        Self { api, namespaces: namespaces.into(), view: View::Users }
    }

    /// A store that lists and watches only what the executor has made.
    pub fn owned(&self) -> Self {
        self.labelled("true")
    }

    /// A store of the install's own namespace, or of what has this value of [`OWNED`] there.
    pub fn at_home(&self, owned: Option<&'static str>) -> Self {
        let home = Self::new(self.api.clone(), &[self.api.namespace().into()]);
        owned.map_or(home.clone(), |owned| home.labelled(owned))
    }

    /// The same namespaces, and only what has this value of [`OWNED`].
    pub fn labelled(&self, owned: &'static str) -> Self {
        Self { view: View::Owned(owned), ..self.clone() }
    }

    /// A store that lists and watches only the executor's pods on a node.
    pub fn on_node(&self, node: &str) -> Self {
        Self { view: View::Node(node.into()), ..self.clone() }
    }

    /// The same, and of one more namespace.
    pub fn with_namespace(&self, namespace: &str) -> Self {
        let more = self.namespaces.iter().cloned().chain([namespace.into()]);
        let namespaces: Vec<_> = more.filter(|_| !self.namespaces.is_empty()).collect();
        Self::new(self.api.clone(), &namespaces)
    }

    pub fn api(&self) -> &Api {
        &self.api
    }

    fn selector(&self, collection: &str) -> String {
        match &self.view {
            View::Node(node) => {
                format!("labelSelector={OWNED}%3Dtrue&fieldSelector=spec.nodeName%3D{node}")
            }
            View::Owned(value) => format!("labelSelector={OWNED}%3D{value}"),
            View::Users if collection == "secrets" => {
                format!("labelSelector=%21{OWNED},owner%21%3Dhelm")
            }
            View::Users if collection == "configmaps" => format!("labelSelector=%21{OWNED}"),
            View::Users => String::new(),
        }
    }

    fn hides(&self, collection: &str, object: &Value) -> bool {
        let labels = &object["metadata"]["labels"];
        self.view == View::Users
            && match collection {
                "secrets" => labels.get(OWNED).is_some() || labels["owner"] == "helm",
                "configmaps" => labels.get(OWNED).is_some(),
                _ => false,
            }
    }

    /// What has to be asked for, one by one. `None` stands for all namespaces.
    fn scopes<'a>(&'a self, namespace: Option<&'a str>) -> Vec<Option<&'a str>> {
        if self.namespaces.is_empty() {
            return vec![namespace];
        }
        let watched = self.namespaces.iter().map(String::as_str);
        watched.filter(|own| namespace.is_none_or(|asked| asked == *own)).map(Some).collect()
    }

    fn scopes_of<'a>(
        &'a self,
        collection: &str,
        namespace: Option<&'a str>,
    ) -> Vec<Option<&'a str>> {
        if collection == "ingressclasses" { vec![None] } else { self.scopes(namespace) }
    }

    pub fn watches(&self, namespace: &str) -> bool {
        !self.scopes(Some(namespace)).is_empty()
    }

    fn require_watched(&self, namespace: &str) -> Result<(), Error> {
        match self.watches(namespace) {
            true => Ok(()),
            false => Err(Error::Refused(format!("Fissile does not watch namespace '{namespace}'"))),
        }
    }

    /// Adds one scope to a listing, as it was at the listing's version if that has one already.
    async fn gather(
        &self,
        collection: &str,
        scope: Option<&str>,
        listing: &mut Listing,
    ) -> Result<(), Error> {
        let (path, selector) = (api::collection(collection, scope)?, self.selector(collection));
        let mut place = match listing.version {
            0 => String::new(),
            version => format!("resourceVersion={version}&resourceVersionMatch=Exact"),
        };
        loop {
            let text = self.api.read(&format!("{path}?limit={PAGE}&{selector}&{place}")).await?;
            let page: Page<'_> = serde_json::from_str(&text)?;
            listing.version = page.version()?;
            for item in &page.items {
                // The items of a built-in kind come without their kind.
                let mut object: Value = serde_json::from_str(item.get())?;
                object["apiVersion"] = page.api_version.as_str().into();
                object["kind"] = page.kind.trim_end_matches("List").into();
                listing.records.push(record(object)?);
            }
            if page.metadata.r#continue.is_empty() {
                return Ok(());
            }
            place = format!("continue={}", page.metadata.r#continue);
        }
    }

    /// A namespace that has been deleted has lost its roles too, and must not hold up the others.
    async fn gather_unless_refused(
        &self,
        collection: &str,
        namespace: &str,
        listing: &mut Listing,
    ) -> Result<(), Error> {
        let (known, mut is_sure) = (listing.records.len(), false);
        loop {
            let outcome = self.gather(collection, Some(namespace), listing).await;
            let Err(Error::Refused(why)) = &outcome else { return outcome };
            listing.records.truncate(known);
            if is_sure {
                self.api.note_refusal(namespace, why);
                listing.refused.push(namespace.into());
                return Ok(());
            }
            is_sure = self.api.is_ready().await;
            if !is_sure {
                return outcome;
            }
        }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Page<'a> {
    api_version: String,
    kind: String,
    metadata: PageMeta,
    #[serde(borrow)]
    items: Vec<&'a RawValue>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PageMeta {
    resource_version: String,
    r#continue: String,
}

impl Page<'_> {
    fn version(&self) -> Result<Version, Error> {
        self.metadata.resource_version.parse().map_err(|_| Error::Malformed("no version"))
    }
}

/// Without `managedFields`, which often outweigh the object.
pub fn record(mut object: Value) -> Result<Record, Error> {
    remove_metadata(&mut object, &["managedFields"]);
    Record::from_json(&object.to_string())
}

fn remove_metadata(object: &mut Value, members: &[&str]) {
    if let Some(metadata) = object["metadata"].as_object_mut() {
        metadata.retain(|key, _| !members.contains(&key.as_str()));
    }
}

fn given_version(object: &Value) -> Option<&str> {
    object["metadata"]["resourceVersion"].as_str().filter(|version| !version.is_empty())
}

#[async_trait]
impl Source for KubeStore {
    async fn list(&self, collection: &str, namespace: Option<&str>) -> Result<Listing, Error> {
        namespace.map_or(Ok(()), |namespace| self.require_watched(namespace))?;
        let mut listing = Listing::default();
        for scope in self.scopes_of(collection, namespace) {
            match scope.filter(|_| namespace.is_none()) {
                Some(one) => self.gather_unless_refused(collection, one, &mut listing).await?,
                None => self.gather(collection, scope, &mut listing).await?,
            }
        }
        listing.records.sort_by(|a, b| (&a.namespace, &a.name).cmp(&(&b.namespace, &b.name)));
        Ok(listing)
    }

    /// Changes in different namespaces may overtake each other if only some are watched.
    async fn watch(&self, collection: &str, since: Version) -> Result<Events, Error> {
        let mut streams = Vec::new();
        for scope in self.scopes_of(collection, None) {
            let url =
                format!("{}?{}", api::collection(collection, scope)?, self.selector(collection));
            streams.push(watch::events(self.api.clone(), url, scope.map(Into::into), since));
        }
        Ok(stream::select_all(streams).boxed())
    }
}

#[async_trait]
impl Store for KubeStore {
    async fn get(&self, collection: &str, namespace: &str, name: &str) -> Result<Record, Error> {
        self.require_watched(namespace)?;
        let object = self.api.get(collection, namespace, name).await?;
        if self.hides(collection, &object) { Err(Error::NotFound) } else { record(object) }
    }

    async fn create(&self, collection: &str, mut object: Value) -> Result<Record, Error> {
        self.require_watched(&identity(&object)?.0)?;
        remove_metadata(
            &mut object,
            &["resourceVersion", "uid", "creationTimestamp", "generation"],
        );
        record(self.api.create(collection, &object).await?)
    }

    async fn update(&self, collection: &str, mut object: Value) -> Result<Record, Error> {
        let (namespace, name) = identity(&object)?;
        self.require_watched(&namespace)?;
        remove_metadata(&mut object, &["uid", "creationTimestamp", "generation"]);
        if given_version(&object).is_some() {
            return record(self.api.replace(collection, &object).await?);
        }
        // The API server takes no write to a custom resource without a version.
        for _ in 0..MOST_CONFLICTS {
            let current = self.get(collection, &namespace, &name).await?;
            object["metadata"]["resourceVersion"] = current.version.to_string().into();
            match self.api.replace(collection, &object).await {
                Err(Error::Conflict) => {}
                outcome => return record(outcome?),
            }
        }
        Err(Error::Conflict)
    }

    async fn update_status(&self, collection: &str, object: Value) -> Result<Record, Error> {
        let (namespace, name) = identity(&object)?;
        let mut steps = vec![json!({ "op": "add", "path": "/status", "value": object["status"] })];
        steps.extend(given_version(&object).map(
            |version| json!({ "op": "replace", "path": "/metadata/resourceVersion", "value": version }),
        ));
        let path = format!("{}/status", api::object(collection, &namespace, &name)?);
        record(self.api.write(Method::PATCH, &path, &steps.into()).await?)
    }

    async fn delete(&self, collection: &str, namespace: &str, name: &str) -> Result<Record, Error> {
        let last = self.get(collection, namespace, name).await?;
        self.api.delete(collection, namespace, name, None).await?;
        // The answer to a deletion has no version, but a list made afterwards has.
        let path = api::collection(collection, Some(namespace))?;
        let text = self.api.read(&format!("{path}?limit=1")).await?;
        Ok(Record { version: serde_json::from_str::<Page<'_>>(&text)?.version()?, ..last })
    }

    fn covers(&self, namespace: Option<&str>) -> bool {
        namespace.map_or(self.namespaces.is_empty(), |namespace| self.watches(namespace))
    }

    fn refused(&self) -> Vec<String> {
        self.api.refused()
    }
}
