//! `fissile router`: a router in a process of its own.

use std::sync::Arc;

use anyhow::{Result, ensure};
use async_trait::async_trait;
use axum::Json;
use axum::routing::post;
use fissile_client::Error;
use fissile_control::api::behind_token;
use fissile_link as link;
use fissile_model::ingress::{LEDGER, Page};
use fissile_model::{Function, HttpTrigger, ObjectName, Resource, exposure};
use fissile_router::{Config, IngressSettings, Router};
use fissile_store::kubernetes::KubeStore;
use fissile_store::{Events, Listing, Source, Version};

use super::cluster::{self, Served, Watched, base_url};
use super::metrics::{gathered, routes_with};
use super::router_options::{Bound, RouterOptions};
use super::{Signals, listen};
use crate::{client, output};

#[derive(clap::Args)]
pub struct Standalone {
    /// Take routes from the cluster, not from a `fissile serve`
    #[arg(long, requires = "executor_url")]
    kubernetes: bool,
    /// The cluster's executor
    #[arg(long, value_name = "URL", value_parser = base_url, requires = "kubernetes")]
    executor_url: Option<String>,
    /// The cluster's triggers, which store async calls
    #[arg(long, value_name = "URL", value_parser = base_url, requires = "kubernetes")]
    triggers_url: Option<String>,
    #[command(flatten)]
    watched: Watched,
    #[command(flatten)]
    router: RouterOptions,
    #[command(flatten)]
    served: Served,
    /// The TLS Secret for names that no Ingress has a certificate for
    #[arg(long, value_name = "NAMESPACE/NAME", value_parser = object_name, requires = "ingress_class")]
    default_certificate: Option<ObjectName>,
    /// The Strict-Transport-Security of hosts under an Ingress's tls; empty for none
    #[arg(long, value_name = "VALUE", value_parser = header_value, default_value = "max-age=31536000; includeSubDomains")]
    hsts: String,
    /// The routers' headless Service and metrics port. They hand slots over while the executor is away
    #[arg(long, value_name = "HOST:PORT")]
    peers: Option<String>,
}

fn header_value(text: &str) -> Result<String, &'static str> {
    let is_plain = text.bytes().all(|byte| byte == b' ' || byte.is_ascii_graphic());
    is_plain.then(|| text.trim().into()).ok_or("it must be plain ASCII on one line")
}

fn object_name(text: &str) -> Result<ObjectName, &'static str> {
    let parts =
        text.split_once('/').filter(|(namespace, name)| !namespace.is_empty() && !name.is_empty());
    parts
        .map(|(namespace, name)| ObjectName::new(namespace, name))
        .ok_or("it must be NAMESPACE/NAME")
}

impl Standalone {
    pub async fn run(self) -> Result<()> {
        let (signals, config) =
            (Signals::watch()?, Config { peers: self.peers.clone(), ..self.router.config()? });
        if let Some(executor) = self.executor_url.clone() {
            let (token, store) = (cluster::token()?, self.watched.store().await?);
            let home = store.api().namespace().to_owned();
            let ingress = self.served.has_ingresses().then(|| IngressSettings {
                classes: self.served.ingress_class.clone(),
                allows_external_names: self.served.allow_external_name,
                own_service: Some(ObjectName::new(&home, exposure::ROUTER.0)),
                default_certificate: self.default_certificate.clone(),
                hsts: (!self.hsts.is_empty()).then(|| &*self.hsts.clone().leak()),
            });
            let others =
                if ingress.is_some() { store.with_namespace(&home) } else { store.clone() };
            let config = Config {
                token,
                ingress,
                triggers_url: self.triggers_url.clone(),
                reads_secrets: self.served.reads_secrets(),
                guards_namespaces: !self.served.share_routes,
                ..config
            };
            return self
                .serve(
                    signals,
                    Arc::new(Scopes {
                        ledger: store.at_home(Some(LEDGER)),
                        functions: store,
                        others,
                    }),
                    executor,
                    config,
                )
                .await;
        }
        ensure!(!self.served.has_ingresses(), "--ingress-class needs --kubernetes");
        ensure!(self.watched.is_all(), "--watch-namespace needs --kubernetes");
        let client = client::connect()?;
        let (url, token) = (client.url().to_owned(), client.token().to_owned());
        ensure!(
            url.starts_with("http://"),
            "a router needs the server's own http:// URL, not {url}"
        );
        let config = Config { token, triggers_url: Some(url.clone()), ..config };
        // A server that is away may come back. A wrong token stays wrong.
        let refused = async {
            match client.info().await {
                Err(error @ Error::Unauthorized { .. }) => error,
                _ => std::future::pending().await,
            }
        };
        tokio::select! {
            error = refused => Err(error.into()),
            outcome = self.serve(signals, Arc::new(client.clone()), url, config) => outcome,
        }
    }

    async fn serve(
        &self,
        mut signals: Signals,
        source: Arc<dyn Source>,
        executor: String,
        config: Config,
    ) -> Result<()> {
        let registry = prometheus::Registry::new();
        let Bound { listeners, metrics, info } =
            self.router.bind(&mut Default::default(), config.ingress.is_some())?;
        let token = config.token.clone();
        let router = Router::start(config, listeners, source, executor, &registry)?;
        let (series, lender) = (router.series(), router.lender());
        let lend = async move |Json(wanted)| Json(lender.answer(wanted).await);
        let slots = behind_token(axum::Router::new().route(link::SLOTS_PATH, post(lend)), &token);
        listen::serve(
            metrics,
            routes_with(registry, move || gathered(series.clone())).merge(slots),
        )?;
        output::say(serde_json::to_string(&info)?);
        signals.serve_until_told(router, format!("ready: functions at {}", info.router)).await;
        Ok(())
    }
}

/// The Ingresses that triggers ask for are in the install's namespace, where functions may not be.
struct Scopes {
    functions: KubeStore,
    others: KubeStore,
    ledger: KubeStore,
}

impl Scopes {
    fn of(&self, collection: &str) -> &KubeStore {
        match collection {
            Page::COLLECTION => &self.ledger,
            _ if [Function::KIND.plural, HttpTrigger::KIND.plural].contains(&collection) => {
                &self.functions
            }
            _ => &self.others,
        }
    }
}

#[async_trait]
impl Source for Scopes {
    async fn list(
        &self,
        collection: &str,
        namespace: Option<&str>,
    ) -> Result<Listing, fissile_store::Error> {
        self.of(collection).list(collection, namespace).await
    }

    async fn watch(
        &self,
        collection: &str,
        since: Version,
    ) -> Result<Events, fissile_store::Error> {
        self.of(collection).watch(collection, since).await
    }
}
