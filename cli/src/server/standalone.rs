//! `fissile router`: a router in a process of its own.

use std::sync::Arc;

use anyhow::{Result, ensure};
use fissile_control::client::Error;
use fissile_router::{Config, Router};

use super::router_options::{Bound, RouterOptions};
use super::{Signals, listen};
use crate::{client, output};

#[derive(clap::Args)]
pub struct Standalone {
    #[command(flatten)]
    router: RouterOptions,
}

impl Standalone {
    pub async fn run(self) -> Result<()> {
        let (mut signals, client, registry) =
            (Signals::watch()?, client::connect()?, prometheus::Registry::new());
        let (url, config) = (
            client.url().to_owned(),
            Config { token: client.token().into(), ..self.router.config()? },
        );
        ensure!(
            url.starts_with("http://"),
            "a router needs the server's own http:// URL, not {url}"
        );
        let Bound { listeners, metrics, info } = self.router.bind()?;
        let router = Router::start(config, listeners, Arc::new(client.clone()), url, &registry)?;
        listen::serve(metrics, listen::metrics(registry))?;
        output::say(serde_json::to_string(&info)?);
        // A server that is away may come back. A wrong token stays wrong.
        let refused = async {
            match client.info().await {
                Err(error @ Error::Unauthorized { .. }) => error,
                _ => std::future::pending().await,
            }
        };
        tokio::select! {
            error = refused => Err(error.into()),
            () = signals.serve_until_told(router, format!("ready: functions at {}", info.router)) => Ok(()),
        }
    }
}
