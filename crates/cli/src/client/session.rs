//! The server that a command talks to, and the ways of writing to it that commands share.

use std::fmt::Display;
use std::fs;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use fissile_client::{Client, Write};
use fissile_model::ingress::Page;
use fissile_model::report::ServerInfo;
use fissile_model::token::Token;
use fissile_model::{ObjectMeta, ObjectName, Resource, Secret};
use reqwest::Url;

use super::cluster::{self, Cluster};
use super::flags::Deletion;
use super::spec::{Drafting, Drafts};
use crate::folders::{self, ADDRESSES_FILE, TOKEN_FILE, variable};
use crate::output;

const DEFAULT_URL: &str = "http://127.0.0.1:8889";
/// A status write between reading an object and writing it back is no reason to fail.
pub const MOST_CONFLICTS: usize = 20;
/// A script may run `fissile serve &` just before.
const START: Duration = Duration::from_secs(2);
const START_POLL: Duration = Duration::from_millis(25);

/// `FISSILE_URL` and `FISSILE_TOKEN`; without them, the server of the default data folder.
pub fn connect() -> Result<Client> {
    let local = |name| fs::read_to_string(folders::data().ok()?.join(name)).ok();
    let announced = local(ADDRESSES_FILE)
        .and_then(|text| serde_json::from_str::<ServerInfo>(&text).ok()?.control);
    let configured = || {
        variable("FISSILE_CONTROL_ADDR").map(|address| match address.rsplit_once(':') {
            Some(("" | "0.0.0.0" | "[::]", port)) => format!("127.0.0.1:{port}"),
            _ => address,
        })
    };
    let url = variable("FISSILE_URL")
        .or(announced)
        .or_else(configured)
        .unwrap_or_else(|| DEFAULT_URL.into());
    let token =
        variable("FISSILE_TOKEN").or_else(|| local(TOKEN_FILE).filter(|_| is_loopback(&url)));
    Ok(Client::new(&url, token.as_deref().unwrap_or("").trim())?)
}

/// This machine's token is never offered to another.
fn is_loopback(url: &str) -> bool {
    let host = Client::new(url, "")
        .ok()
        .and_then(|client| Some(client.url().parse::<Url>().ok()?.host_str()?.to_owned()));
    host.is_some_and(|host| {
        host == "localhost"
            || host
                .trim_matches(['[', ']'])
                .parse()
                .is_ok_and(|ip: std::net::IpAddr| ip.is_loopback())
    })
}

/// Whether something listens where the client points.
async fn answers(client: &Client) -> bool {
    let addresses = client.url().parse::<Url>().ok().and_then(|url| url.socket_addrs(|| None).ok());
    tokio::net::TcpStream::connect(&*addresses.unwrap_or_default()).await.is_ok()
}

#[derive(Clone, clap::Args)]
pub struct GlobalOptions {
    /// The namespace of the resources [default: $FISSION_DEFAULT_NAMESPACE, that of the kubeconfig's context, or default]
    #[arg(short, long, global = true, display_order = 1000)]
    namespace: Option<String>,
    /// Use the cluster of this kubeconfig context
    #[arg(long, global = true, value_name = "NAME", display_order = 1000)]
    pub(super) kube_context: Option<String>,
}

impl GlobalOptions {
    /// By the flag alone. An empty one, as a script's unset variable gives, is none.
    pub fn given_namespace(&self) -> Option<&str> {
        self.namespace.as_deref().filter(|namespace| !namespace.is_empty())
    }

    pub fn namespace(&self) -> Option<String> {
        self.given_namespace().map(String::from).or_else(|| variable("FISSION_DEFAULT_NAMESPACE"))
    }

    pub fn namespace_or(&self, default: &str) -> String {
        self.namespace().unwrap_or_else(|| default.into())
    }
}

pub struct Session {
    pub client: Client,
    pub namespace: String,
    /// With `--spec` or `--dry`, these take the place of the server's objects.
    pub drafts: Option<Drafts>,
    cluster: Option<Cluster>,
}

impl Session {
    pub const ROUTER_VARIABLE: &str = "FISSION_ROUTER_URL";

    pub fn of(client: Client) -> Self {
        Self { client, namespace: "default".into(), drafts: None, cluster: None }
    }

    pub fn drafting(global: &GlobalOptions, drafting: Drafting) -> Result<Self> {
        let drafts = Drafts::open(
            drafting,
            global.namespace_or("default"),
            global.given_namespace().is_some(),
        )?;
        Ok(Self {
            namespace: global.namespace_or("default"),
            drafts: Some(drafts),
            ..Self::of(connect()?)
        })
    }

    /// `--kube-context`; else `FISSILE_URL`; else this machine's server; else the kubeconfig's cluster.
    pub async fn prefers_a_cluster(global: &GlobalOptions) -> Result<bool> {
        let falls_back = variable("FISSILE_URL").is_none() && cluster::has_kubeconfig();
        Ok(global.kube_context.is_some() || (falls_back && !answers(&connect()?).await))
    }

    pub async fn open(global: GlobalOptions) -> Result<Self> {
        if Self::prefers_a_cluster(&global).await? {
            return Self::of_kubeconfig(global).await;
        }
        let (mut client, began) = (connect()?, Instant::now());
        while variable("FISSILE_URL").is_none()
            && began.elapsed() < START
            && (client.token().is_empty() || !answers(&client).await)
        {
            tokio::time::sleep(START_POLL).await;
            client = connect()?;
        }
        output::detail(format_args!("Using the server at {}", client.url()));
        // A token for one namespace can mean no other.
        let is_named = global.namespace().is_none() && client.token().starts_with(Token::PREFIX);
        let token = if is_named { client.info().await?.token } else { None };
        let only = token.as_ref().map(|it| &it.namespaces[..]).filter(|all| all.len() == 1);
        Ok(Self {
            namespace: global.namespace_or(only.map_or("default", |it| &it[0])),
            ..Self::of(client)
        })
    }

    /// For a command that is about a cluster, whether or not this machine has a server too.
    pub async fn open_remote(global: GlobalOptions) -> Result<Self> {
        match variable("FISSILE_URL") {
            Some(_) => Self::open(global).await,
            None => Self::of_kubeconfig(global).await,
        }
    }

    async fn of_kubeconfig(global: GlobalOptions) -> Result<Self> {
        Self::in_cluster(Cluster::find(global.kube_context.as_deref()).await?, global.namespace())
            .await
    }

    pub async fn in_cluster(cluster: Cluster, namespace: Option<String>) -> Result<Self> {
        let namespace = namespace.unwrap_or_else(|| cluster.default_namespace().into());
        let mut client = cluster.control().await?;
        client.advice = "That port is forwarded to the control service's pod, which may have just ended: try again";
        Ok(Self { client, namespace, drafts: None, cluster: Some(cluster) })
    }

    /// The order in which namespaces came to their routes. `None` if they may take each other's.
    pub async fn ledger(&self) -> Result<Option<Page>> {
        Ok(match &self.cluster {
            _ if !self.client.info().await?.guards_namespaces() => None,
            Some(cluster) => Some(cluster.ledger().await),
            None => Some(Page::default()),
        })
    }

    pub fn is_drafting(&self) -> bool {
        self.drafts.is_some()
    }

    /// A success line, which a draft does not get.
    pub fn announce(&self, line: impl Display) {
        if !self.is_drafting() {
            output::say(line);
        }
    }

    pub fn name(&self, name: &str) -> ObjectName {
        ObjectName::new(&self.namespace, name)
    }

    pub fn metadata(&self, name: &str) -> ObjectMeta {
        ObjectMeta::named(&self.name(name))
    }

    pub async fn get<R: Resource>(&self, name: &str) -> Result<R> {
        match &self.drafts {
            Some(drafts) => drafts.get(&self.name(name)),
            None => Ok(self.client.get(&self.name(name)).await?),
        }
    }

    pub async fn exists<R: Resource>(&self, name: &str) -> Result<bool> {
        if let Some(drafts) = &self.drafts {
            // Secrets are seldom kept with the files.
            return Ok(R::KIND == Secret::KIND || drafts.get::<R>(&self.name(name)).is_ok());
        }
        match self.client.get_json::<R>(&self.name(name)).await {
            Err(error) if error.has_reason("NotFound") => Ok(false),
            outcome => Ok(outcome.map(|_| true)?),
        }
    }

    pub async fn all<R: Resource>(&self) -> Result<Vec<R>> {
        self.list(Some(&self.namespace)).await
    }

    pub async fn list<R: Resource>(&self, namespace: Option<&str>) -> Result<Vec<R>> {
        let Some(drafts) = &self.drafts else { return Ok(self.client.list(namespace).await?) };
        let is_wanted =
            |object: &R| namespace.is_none_or(|only| object.metadata().namespace == only);
        Ok(drafts.all().into_iter().filter(is_wanted).collect())
    }

    /// Fails as the write would, but for a conflict, and changes nothing.
    pub async fn check<R: Resource>(&self, write: Write, object: &R) -> Result<()> {
        if let Some(drafts) = &self.drafts {
            return drafts.check(write, object).map(drop);
        }
        let mut object = object.clone();
        object.metadata_mut().resource_version.clear();
        Ok(self.client.write(write, &object, true).await.map(drop)?)
    }

    pub async fn create<R: Resource>(&self, object: &R) -> Result<ObjectMeta> {
        if let Some(drafts) = &self.drafts {
            return drafts.put(Write::Create, object);
        }
        let written = self.client.write(Write::Create, object, false).await?;
        written.warnings.iter().for_each(output::warn);
        Ok(written.metadata)
    }

    /// Changes only what `edit` changes, whoever else writes meanwhile.
    pub async fn update<R: Resource>(
        &self,
        name: &str,
        edit: impl Fn(&mut R) -> Result<()>,
    ) -> Result<ObjectMeta> {
        let mut conflicts = 0;
        loop {
            let mut object = self.get(name).await?;
            edit(&mut object)?;
            if let Some(drafts) = &self.drafts {
                return drafts.put(Write::Update, &object);
            }
            match self.client.write(Write::Update, &object, false).await {
                Err(error) if error.has_reason("Conflict") && conflicts < MOST_CONFLICTS => {
                    conflicts += 1
                }
                outcome => {
                    let written = outcome?;
                    written.warnings.iter().for_each(output::warn);
                    return Ok(written.metadata);
                }
            }
        }
    }

    /// The same, for a change that cannot fail.
    pub async fn edit<R: Resource>(&self, name: &str, edit: impl Fn(&mut R)) -> Result<ObjectMeta> {
        self.update(name, |object| {
            edit(object);
            Ok(())
        })
        .await
    }

    /// `noun` is what the success line calls it.
    pub async fn delete<R: Resource>(
        &self,
        noun: &str,
        name: &str,
        deletion: &Deletion,
    ) -> Result<()> {
        self.delete_forcing::<R>(noun, name, deletion, false).await
    }

    /// With `force`, even if it is in use.
    pub async fn delete_forcing<R: Resource>(
        &self,
        noun: &str,
        name: &str,
        deletion: &Deletion,
        force: bool,
    ) -> Result<()> {
        match self.client.delete_of(R::KIND, &self.name(name), force).await {
            Err(error) if deletion.ignorenotfound && error.has_reason("NotFound") => Ok(()),
            outcome => Ok(outcome.map(|()| output::say(format_args!("{noun} '{name}' deleted")))?),
        }
    }

    /// Whether the server is reached through a port that this process forwards.
    pub fn is_forwarded(&self) -> bool {
        self.cluster.is_some()
    }

    /// The URL of the router's public listener, unless Fission's variable gives it.
    pub async fn router_url(&self) -> Result<Url> {
        let name = Self::ROUTER_VARIABLE;
        let url = match (variable(name), &self.cluster) {
            (Some(url), _) => url,
            (None, Some(cluster)) => cluster.forward(cluster::ROUTER).await?,
            (None, None) => {
                let info = self.client.info().await?;
                let reachable = info.kubernetes || is_loopback(self.client.url());
                anyhow::ensure!(
                    reachable,
                    "the server is on another machine: set {name} to its router's URL"
                );
                info.router
            }
        };
        url.parse().with_context(|| format!("'{url}' is not a URL"))
    }
}
