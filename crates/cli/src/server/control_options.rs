//! The flags for archives, builds, signatures and canaries, and the control service that they set up.

use std::num::{NonZeroU32, NonZeroUsize};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use fissile_control::Platform;
use fissile_control::api::{Api, Sessions};
use fissile_control::storage::{Collector, Location, Storage};
use fissile_controllers::builds::{BuildLimits, Builds};
use fissile_controllers::canary::{self, Prometheus};
use fissile_controllers::{Metrics, garbage, routes};
use fissile_keys::signing::{PublicKeys, Trust};
use fissile_reconcile::vital;
use fissile_store::Store;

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

    /// Starts all that works in the background.
    pub fn start(
        &self,
        data: &Path,
        store: Arc<dyn Store>,
        storage: Arc<Storage>,
        platform: Arc<dyn Platform>,
        token: &str,
        routes: routes::Settings,
    ) -> (Api, Metrics) {
        let seconds = |count: u32| Duration::from_secs(count.into());
        let limits =
            BuildLimits { at_once: self.max_builds.get(), time: seconds(self.build_timeout.get()) };
        let trust = self.keys.trust(token);
        let builds =
            Builds::new(store.clone(), storage.clone(), platform.clone(), trust.clone(), limits);
        let grace = seconds(self.archive_grace);
        let collector = Collector { store: store.clone(), storage: storage.clone(), grace };
        vital::spawn("the manager of builds", builds.clone().run());
        vital::spawn(
            "the collector of archives",
            garbage::run(collector.clone(), seconds(self.gc_interval)),
        );
        vital::spawn("the controller of routes", routes::run(store.clone(), routes));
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
            token: token.into(),
            sessions: Sessions::new(data.join("sessions"), token).into(),
        };
        vital::spawn("the controller of canaries", canary::run(api.clone(), prometheus));
        (api.clone(), Metrics::new(api, builds))
    }
}
