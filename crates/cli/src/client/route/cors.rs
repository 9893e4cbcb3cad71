//! The flags for which other sites' pages may call a route.

use anyhow::{Result, ensure};
use fissile_model::{CorsConfig, HttpTriggerSpec};

use crate::client::flags::set;

/// Without these, a page could send neither JSON nor a token.
const USUAL_HEADERS: [&str; 2] = ["Authorization", "Content-Type"];

#[derive(clap::Args)]
#[command(next_help_heading = "CORS")]
pub struct Cors {
    /// Let pages of these origins call it, as in https://app.example.com, or * for all. An empty value leaves CORS to the function
    #[arg(long, value_name = "ORIGIN,...", value_delimiter = ',')]
    cors_origin: Option<Vec<String>>,
    /// The methods that they may use [default: the route's]
    #[arg(long, value_name = "METHOD,...", value_delimiter = ',')]
    cors_methods: Option<Vec<String>>,
    /// The headers that they may send [default: Authorization,Content-Type]
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    cors_headers: Option<Vec<String>>,
    /// The response's headers that they may read
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    cors_expose_headers: Option<Vec<String>>,
    /// Let them send cookies
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    cors_credentials: Option<bool>,
    /// How long a browser may remember that, as in 10m
    #[arg(long, value_name = "TIME")]
    cors_max_age: Option<String>,
}

fn list(given: &Option<Vec<String>>, tidy: fn(&str) -> String) -> Option<Vec<String>> {
    let items = given.as_ref()?.iter().map(|item| tidy(item.trim()));
    Some(items.filter(|item| !item.is_empty()).collect())
}

impl Cors {
    pub fn apply(&self, spec: &mut HttpTriggerSpec) -> Result<()> {
        // A browser's address bar shows an origin with a slash, and its requests name it without.
        match list(&self.cors_origin, |origin| origin.trim_end_matches('/').to_ascii_lowercase()) {
            Some(origins) if origins.is_empty() => spec.cors_config = None,
            Some(origins) => {
                let usual = || CorsConfig {
                    allow_headers: USUAL_HEADERS.map(String::from).into(),
                    ..CorsConfig::default()
                };
                spec.cors_config.get_or_insert_with(usual).allow_origins = origins;
            }
            None => {}
        }
        let mut unused = CorsConfig::default();
        let config = spec.cors_config.as_mut().unwrap_or(&mut unused);
        set(&mut config.allow_methods, &list(&self.cors_methods, str::to_ascii_uppercase));
        set(&mut config.allow_headers, &list(&self.cors_headers, str::to_owned));
        set(&mut config.expose_headers, &list(&self.cors_expose_headers, str::to_owned));
        set(&mut config.allow_credentials, &self.cors_credentials);
        set(&mut config.max_age, &self.cors_max_age);
        ensure!(unused == CorsConfig::default(), "the other --cors flags need --cors-origin");
        Ok(())
    }
}
