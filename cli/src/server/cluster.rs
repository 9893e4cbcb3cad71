//! What the components have in common in a cluster.

use anyhow::{Context, Result};
use fissile_store::kubernetes::{Api, KubeStore};

use crate::folders::variable;

#[derive(clap::Args)]
pub struct Watched {
    /// A namespace whose resources are served; repeatable [default: all]
    #[arg(long, value_name = "NAMESPACE", value_delimiter = ',')]
    watch_namespace: Vec<String>,
}

impl Watched {
    pub fn is_all(&self) -> bool {
        self.watch_namespace.is_empty()
    }

    pub async fn store(&self) -> Result<KubeStore> {
        let api = Api::connect(None).await.context("cannot find a cluster")?;
        Ok(KubeStore::new(api, &self.watch_namespace))
    }
}

pub fn token() -> Result<String> {
    variable("FISSILE_TOKEN").context("FISSILE_TOKEN must hold the install's token")
}

/// The base URL of another component.
pub fn base_url(text: &str) -> Result<String, String> {
    let is_plain = text.parse::<reqwest::Url>().is_ok_and(|url| url.scheme() == "http");
    is_plain
        .then(|| text.trim_end_matches('/').into())
        .ok_or_else(|| "it must be an http:// URL".into())
}
