//! The flags for archives, builds, signatures and canaries, and the control service that they set up.

use std::net::{SocketAddr, TcpListener};
use std::num::{NonZeroU32, NonZeroUsize};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use fissile_control::api::Api;
use fissile_control::storage::{Collector, Location, Storage};
use fissile_control::{Credentials, Platform};
use fissile_controllers::builds::{BuildLimits, Builds};
use fissile_controllers::canary::{self, Prometheus};
use fissile_controllers::{Metrics, garbage, releases, routes};
use fissile_keys::signing::{PublicKeys, Trust};
use fissile_reconcile::vital;
use fissile_router::Tls;
use fissile_store::Store;
use tokio::task::JoinSet;

use super::listen::{self, Serving};
use super::sockets::Sockets;

#[derive(clap::Args)]
#[command(next_help_heading = "Archives and builds")]
pub struct ControlOptions {
    /// Where archives are kept: disk; s3://BUCKET/PREFIX, with the AWS_* variables; or none
    #[arg(long, value_name = "PLACE", env = "FISSILE_STORAGE", default_value = "disk")]
    storage: Location,
    /// Between removals of the archives that nothing needs; 0 leaves that to `archive gc`
    #[arg(long, value_name = "SECONDS", default_value_t = 3600)]
    gc_interval: u32,
    /// How long an archive is kept for a package that is yet to come
    #[arg(long, value_name = "SECONDS", default_value_t = 600)]
    archive_grace: u32,
    /// Builds that run at the same time
    #[arg(long, value_name = "N", default_value = "4")]
    max_builds: NonZeroUsize,
    /// For one build, unless the annotation fissile/build-timeout says otherwise
    #[arg(long, value_name = "SECONDS", default_value = "900")]
    build_timeout: NonZeroU32,
    #[command(flatten)]
    pub keys: TrustedKeys,
    /// The Prometheus that answers canaries' queries
    #[arg(long, value_name = "URL", value_parser = Prometheus::new, help_heading = "Canaries")]
    prometheus_url: Option<Prometheus>,
    /// Where the API and the console are served over TLS, besides their plain address
    #[arg(long, value_name = "ADDR", value_parser = listen::address, requires_all = ["control_tls_cert", "control_tls_key"], help_heading = API_TLS)]
    control_tls_addr: Option<SocketAddr>,
    /// Its PEM certificate chain, which is read again when it changes
    #[arg(long, value_name = "FILE", requires = "control_tls_addr", help_heading = API_TLS)]
    control_tls_cert: Option<PathBuf>,
    /// The PEM key for that
    #[arg(long, value_name = "FILE", requires = "control_tls_addr", help_heading = API_TLS)]
    control_tls_key: Option<PathBuf>,
}

const API_TLS: &str = "The API over TLS";

pub struct ApiListeners {
    pub plain: TcpListener,
    secure: Option<(TcpListener, Arc<Tls>)>,
}

impl ApiListeners {
    pub fn serve(self, api: axum::Router) -> Result<Vec<Serving>> {
        let mut all = vec![listen::serve(self.plain, api.clone())?];
        if let Some((socket, tls)) = self.secure {
            all.push(listen::serve_with(socket, Some(tls.plain_acceptor()?), api)?);
            vital::spawn("the reloading of the API's certificate", tls.reload_forever());
        }
        Ok(all)
    }
}

/// What differs between one machine and a cluster.
pub struct Parts {
    pub store: Arc<dyn Store>,
    pub storage: Arc<Storage>,
    pub platform: Arc<dyn Platform>,
    pub credentials: Credentials,
}

pub struct Control {
    pub api: Api,
    pub metrics: Metrics,
    builds: Arc<Builds>,
    gc_interval: Duration,
    prometheus: Option<Prometheus>,
}

impl Control {
    /// Starts the controllers, which one process at a time may run. Dropping the set stops them.
    pub fn start(&self, routes: routes::Settings) -> JoinSet<()> {
        let (mut all, api) = (JoinSet::new(), &self.api);
        all.spawn(vital::watched("the manager of builds", self.builds.clone().run()));
        all.spawn(vital::watched(
            "the collector of archives",
            garbage::run(api.collector.clone(), self.gc_interval),
        ));
        all.spawn(vital::watched(
            "the controller of routes",
            routes::run(api.store.clone(), routes),
        ));
        all.spawn(vital::watched(
            "the controller of canaries",
            canary::run(api.clone(), self.prometheus.clone()),
        ));
        all.spawn(vital::watched("the controller of versions", releases::run(api.clone())));
        all
    }
}

#[derive(clap::Args)]
pub struct TrustedKeys {
    /// Build and load only code that such an Ed25519 public key has signed: a PEM file, or its
    /// text; repeatable
    #[arg(long, value_name = "FILE", env = "FISSILE_TRUSTED_KEY", value_parser = public_keys, allow_hyphen_values = true)]
    trusted_key: Vec<PublicKeys>,
}

fn public_keys(given: &str) -> Result<PublicKeys, String> {
    let text = match given.contains("-----BEGIN") {
        true => given.into(),
        false => std::fs::read(given).map_err(|error| error.to_string())?,
    };
    PublicKeys::from_pem(&String::from_utf8_lossy(&text)).map_err(|error| error.to_string())
}

impl TrustedKeys {
    pub fn trust(&self, token: &str) -> Trust {
        Trust::new(&self.trusted_key, token)
    }
}

impl ControlOptions {
    pub fn open_storage(
        &self,
        data: &Path,
        cluster: Option<Arc<dyn Store>>,
    ) -> Result<Arc<Storage>> {
        let storage = Storage::open(self.storage.clone(), data.join("archives"), cluster)
            .with_context(|| format!("cannot open archive storage for {}", data.display()))?;
        let storage = Arc::new(storage);
        // Inline functions need no storage, so an outage does not keep the rest from starting.
        if matches!(self.storage, Location::S3 { .. }) {
            let storage = storage.clone();
            tokio::spawn(async move {
                let _ = storage
                    .list()
                    .await
                    .inspect_err(|error| tracing::error!("cannot use the bucket: {error}"));
            });
        }
        Ok(storage)
    }

    pub fn bind(
        &self,
        sockets: &mut Sockets,
        plain: SocketAddr,
        flag: &str,
    ) -> Result<ApiListeners> {
        let (plain, files) = (
            sockets.bind(plain, flag)?,
            self.control_tls_cert.clone().zip(self.control_tls_key.clone()),
        );
        let secure = |address| {
            anyhow::Ok((sockets.bind(address, "--control-tls-addr")?, Tls::load(files)?.into()))
        };
        Ok(ApiListeners { plain, secure: self.control_tls_addr.map(secure).transpose()? })
    }

    pub fn assemble(
        &self,
        Parts { store, storage, platform, credentials }: Parts,
        token: &str,
    ) -> Control {
        let seconds = |count: u32| Duration::from_secs(count.into());
        let limits =
            BuildLimits { at_once: self.max_builds.get(), time: seconds(self.build_timeout.get()) };
        let trust = self.keys.trust(token);
        let builds =
            Builds::new(store.clone(), storage.clone(), platform.clone(), trust.clone(), limits);
        let grace = seconds(self.archive_grace);
        let collector = Collector { store: store.clone(), storage: storage.clone(), grace };
        let prometheus = self.prometheus_url.clone();
        let api = Api {
            store,
            storage,
            volumes: None,
            collector,
            builds: builds.clone(),
            trust,
            platform,
            has_prometheus: prometheus.is_some(),
            influx: None,
            logs: None,
            publishing: Default::default(),
            token: token.into(),
            credentials: credentials.into(),
            stopping: Default::default(),
        };
        let (metrics, gc_interval) =
            (Metrics::new(api.clone(), builds.clone()), seconds(self.gc_interval));
        Control { api, metrics, builds, gc_interval, prometheus }
    }
}
