//! What the components have in common in a cluster.

use anyhow::{Context, Result};
use clap::builder::NonEmptyStringValueParser;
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

/// What a cluster's routers serve and read. Its control service must be told the same.
#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Ingress")]
pub struct Served {
    /// Serve the Ingresses of this class, and of any whose controller is fission.io/fissile; repeatable
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = NonEmptyStringValueParser::new())]
    pub ingress_class: Vec<String>,
    /// Let an ExternalName Service be a back end, with which its author reaches all that the router does
    #[arg(long, requires = "ingress_class")]
    pub allow_external_name: bool,
    /// Let routers read Secrets, for routes with passwords or keys; --ingress-class implies it
    #[arg(long)]
    read_secrets: bool,
    /// Let a newer route take requests that another namespace serves
    #[arg(long)]
    pub share_routes: bool,
}

impl Served {
    pub fn has_ingresses(&self) -> bool {
        !self.ingress_class.is_empty()
    }

    pub fn reads_secrets(&self) -> bool {
        self.read_secrets || self.has_ingresses()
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
