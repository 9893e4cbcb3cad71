//! The HTTP client with which the router asks other services about a request.

use std::sync::OnceLock;
use std::time::Duration;

const PATIENCE: Duration = Duration::from_secs(10);
const LONGEST_IDLE: Duration = Duration::from_secs(3);

static AUTHORITIES: OnceLock<Vec<reqwest::Certificate>> = OnceLock::new();

thread_local! {
    /// Its connections live on the thread's own runtime.
    static CLIENT: Result<reqwest::Client, String> = build();
}

/// Besides the system's. Call it before the first request.
pub(crate) fn trust(authorities: &[reqwest::Certificate]) {
    AUTHORITIES.get_or_init(|| authorities.into());
}

pub(crate) fn client() -> Result<reqwest::Client, String> {
    CLIENT.with(Clone::clone)
}

fn build() -> Result<reqwest::Client, String> {
    // It fails only if a provider is installed already.
    #[allow(deprecated, reason = "ring is the provider that Pingora links")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let builder = || {
        let builder =
            reqwest::Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none());
        builder.timeout(PATIENCE).pool_idle_timeout(LONGEST_IDLE)
    };
    let own = || AUTHORITIES.get().into_iter().flatten().cloned();
    // A system without certificates can still ask over plain HTTP.
    builder()
        .tls_certs_merge(own())
        .build()
        .or_else(|_| builder().tls_certs_only(own()).build())
        .map_err(|error| error.to_string())
}
