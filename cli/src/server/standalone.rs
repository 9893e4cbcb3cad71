//! `fissile router`: a router in a process of its own.

use std::sync::Arc;

use anyhow::{Result, ensure};
use fissile_control::client::Error;
use fissile_router::{Config, Router};
use fissile_store::Source;

use super::cluster::{self, Watched, base_url};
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
    #[command(flatten)]
    watched: Watched,
    #[command(flatten)]
    router: RouterOptions,
}

impl Standalone {
    pub async fn run(self) -> Result<()> {
        let signals = Signals::watch()?;
        if let Some(executor) = self.executor_url.clone() {
            let (token, store) = (cluster::token()?, self.watched.store().await?);
            return self.serve(signals, Arc::new(store), executor, token).await;
        }
        ensure!(self.watched.is_all(), "--watch-namespace needs --kubernetes");
        let client = client::connect()?;
        let (url, token) = (client.url().to_owned(), client.token().to_owned());
        ensure!(
            url.starts_with("http://"),
            "a router needs the server's own http:// URL, not {url}"
        );
        // A server that is away may come back. A wrong token stays wrong.
        let refused = async {
            match client.info().await {
                Err(error @ Error::Unauthorized { .. }) => error,
                _ => std::future::pending().await,
            }
        };
        tokio::select! {
            error = refused => Err(error.into()),
            outcome = self.serve(signals, Arc::new(client.clone()), url, token) => outcome,
        }
    }

    async fn serve(
        &self,
        mut signals: Signals,
        source: Arc<dyn Source>,
        executor: String,
        token: String,
    ) -> Result<()> {
        let (config, registry) =
            (Config { token, ..self.router.config()? }, prometheus::Registry::new());
        let Bound { listeners, metrics, info } = self.router.bind()?;
        let router = Router::start(config, listeners, source, executor, &registry)?;
        listen::serve(metrics, listen::metrics(registry))?;
        output::say(serde_json::to_string(&info)?);
        signals.serve_until_told(router, format!("ready: functions at {}", info.router)).await;
        Ok(())
    }
}
