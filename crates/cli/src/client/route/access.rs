//! The flags for who may use a route. Each stands for the annotation of its name.

use fissile_model::ObjectMeta;

use crate::client::flags::annotate;

#[derive(clap::Args)]
#[command(next_help_heading = "Access (an empty value removes a setting)")]
pub struct Access {
    /// Requests a second from one address, at each router (429)
    #[arg(long, value_name = "N")]
    limit_rps: Option<String>,
    /// How many more may come at once [default: five times --limit-rps]
    #[arg(long, value_name = "N")]
    limit_burst: Option<String>,
    /// Let only these addresses in (403)
    #[arg(long, value_name = "CIDR,...")]
    allow_source_range: Option<String>,
    /// Keep these addresses out (403)
    #[arg(long, value_name = "CIDR,...")]
    deny_source_range: Option<String>,
    /// Want a password from the htpasswd file under this secret's key `auth`
    #[arg(long, value_name = "NAME")]
    basic_auth_secret: Option<String>,
    /// Want a JWT that this secret's key `jwt-key` verifies
    #[arg(long, value_name = "NAME")]
    jwt_secret: Option<String>,
    /// Ask this service about each request; 2xx lets it in
    #[arg(long, value_name = "URL")]
    auth_url: Option<String>,
    /// A header whose value keeps a client with one of the weighted functions, or names one
    #[arg(long, value_name = "NAME")]
    pin_header: Option<String>,
    /// The same for a cookie
    #[arg(long, value_name = "NAME")]
    pin_cookie: Option<String>,
}

impl Access {
    pub fn apply(&self, metadata: &mut ObjectMeta) {
        let flags = [
            ("limit-rps", &self.limit_rps),
            ("limit-burst", &self.limit_burst),
            ("allow-source-range", &self.allow_source_range),
            ("deny-source-range", &self.deny_source_range),
            ("basic-auth-secret", &self.basic_auth_secret),
            ("jwt-secret", &self.jwt_secret),
            ("auth-url", &self.auth_url),
            ("pin-header", &self.pin_header),
            ("pin-cookie", &self.pin_cookie),
        ];
        annotate(metadata, flags);
    }
}
