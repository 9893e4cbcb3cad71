//! The control service's part in a cluster's Ingresses: it reports on those that the routers serve,
//! and makes those that triggers ask for.

mod exposer;
mod review;
mod status;

use fissile_model::exposure::Shared;
use fissile_store::kubernetes::KubeStore;

use crate::status::Claims;

/// The first two must be what the routers have.
#[derive(Clone, Default)]
pub struct Settings {
    /// Empty if the routers serve no Ingress.
    pub classes: Vec<String>,
    pub allows_external_names: bool,
    /// For the status. Empty means those of the router's Service.
    pub addresses: Vec<String>,
    pub makes_http_routes: bool,
    pub shared: Shared,
}

/// Never returns.
pub async fn run(store: KubeStore, settings: Settings, claims: Claims) {
    let reporting = async {
        if !settings.classes.is_empty() {
            status::keep_current(&store, &settings, claims).await;
        }
    };
    tokio::join!(reporting, exposer::run(&store, settings.makes_http_routes, &settings.shared));
}
