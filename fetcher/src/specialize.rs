//! The calls to a runtime: version 1 and version 2 of Fission's specialization.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use fissile_link::{Address, Offer};
use fissile_model::{ObjectMeta, Slots};
use reqwest::header::CONTENT_TYPE;
use serde::Serialize;

use crate::procfile::Server;
use crate::{Error, plain_client, root_cause};

/// On the answer of a runtime that reads `env`.
const VARIABLES_HEADER: &str = "x-fissile-variables";
const OFFERS_HEADER: &str = "x-fissile-offers";
const SLOTS_HEADER: &str = "x-fissile-slots";
/// Of a server that a Procfile starts, unless the function sets them.
const SERVER_SLOTS: u32 = 100;
const FIRST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

/// What a runtime is to load.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Load<'a> {
    pub filepath: &'a Path,
    /// The entry point.
    pub function_name: &'a str,
    #[serde(rename = "FunctionMetadata")]
    pub function_metadata: &'a ObjectMeta,
    pub env_version: i64,
    /// Variables to set first. Fission's runtimes ignore this and the rest.
    pub env: &'a BTreeMap<String, String>,
    /// What error messages call a single-file package.
    #[serde(skip_serializing_if = "str::is_empty")]
    pub file_name: &'a str,
    /// What it may ask of those who call the function.
    pub key: &'a str,
    #[serde(serialize_with = "as_number")]
    pub slots: Slots,
    /// An app may ask for more.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub slots_default: bool,
    /// Lines that the function prints are to carry their request and their level.
    pub log_marks: bool,
    /// To be run in place of a function.
    #[serde(flatten)]
    pub server: Option<&'a Server>,
    /// The runtime loads other functions too.
    #[serde(skip)]
    pub shared: bool,
}

fn as_number<S: serde::Serializer>(slots: &Slots, to: S) -> Result<S::Ok, S::Error> {
    to.serialize_u32(match slots {
        Slots::Limited(limit) => *limit,
        Slots::Once => 1,
        Slots::Unlimited => 0,
    })
}

impl Load<'_> {
    /// The name, inside `/userfunc`, that runtimes of an environment version expect.
    pub fn target_name(env_version: i64) -> &'static str {
        if env_version == 1 { "user" } else { "deployarchive" }
    }

    /// The version of the call. Version 1 has one place for code, which functions cannot share.
    pub fn protocol(env_version: i64, shared: bool) -> i64 {
        if shared { env_version.max(2) } else { env_version }
    }
}

/// What a runtime says once it has loaded a function.
#[derive(Debug)]
pub struct Loaded {
    pub set_variables: bool,
    pub offer: Option<Offer>,
}

/// None of its calls has a time limit: the caller sets one.
#[derive(Clone)]
pub struct RuntimeClient(reqwest::Client);

impl RuntimeClient {
    pub fn new() -> Result<Self, Error> {
        plain_client().build().map(Self).map_err(unreachable)
    }

    /// A client for this runtime, and the start of its URLs.
    fn reach(&self, runtime: &Address) -> Result<(reqwest::Client, String), Error> {
        Ok(match runtime {
            Address::Tcp(address) => (self.0.clone(), format!("http://{address}")),
            Address::Unix(path) => {
                let client = plain_client().unix_socket(&**path).build().map_err(unreachable)?;
                (client, "http://localhost".into())
            }
        })
    }

    /// Waits until a runtime answers, whatever it says.
    pub async fn warmed(&self, runtime: &Address) -> Result<(), Error> {
        let (client, url) = self.reach(runtime)?;
        send(|| client.get(format!("{url}/healthz"))).await.map(drop)
    }

    pub async fn specialize(
        &self,
        runtime: &Address,
        bearer: &str,
        load: &Load<'_>,
    ) -> Result<Loaded, Error> {
        let (path, content_type) = match load.env_version {
            1 => ("specialize", "text/plain"),
            _ => ("v2/specialize", "application/json"),
        };
        let (client, url) = self.reach(runtime)?;
        let request = || client.post(format!("{url}/{path}")).bearer_auth(bearer);
        let response = send(|| request().header(CONTENT_TYPE, content_type).json(load)).await?;
        if response.status().as_u16() >= 300 {
            return Err(Error::Refused(crate::words(response).await));
        }
        let offered = response.headers().get(OFFERS_HEADER).and_then(|list| list.to_str().ok());
        let offers =
            |wanted| offered.is_some_and(|list| list.split(',').any(|it| it.trim() == wanted));
        if load.server.is_some() && !offers("command") {
            return Err(Error::Refused("This runtime cannot run a Procfile. Give the package the environment of its language, or a binary one.".into()));
        }
        let asked =
            response.headers().get(SLOTS_HEADER).and_then(|it| it.to_str().ok()?.parse().ok());
        let slots = (load.server.map(|_| SERVER_SLOTS).or(asked))
            .filter(|slots| *slots > 1 && load.slots_default);
        let (mux, has_one_slot) =
            (offers("mux"), load.slots == Slots::Limited(1) && slots.is_none());
        let key = if offers("key") { load.key } else { "" }.into();
        let offer = Offer {
            key,
            mux: mux && offers("key"),
            in_turn: mux && has_one_slot && !load.shared,
            slots,
        };
        Ok(Loaded {
            set_variables: response.headers().contains_key(VARIABLES_HEADER),
            offer: (offers("key") || slots.is_some()).then_some(offer),
        })
    }
}

/// Retries for as long as the runtime does not listen yet.
async fn send(request: impl Fn() -> reqwest::RequestBuilder) -> Result<reqwest::Response, Error> {
    let mut pause = FIRST_PAUSE;
    loop {
        match request().send().await {
            Err(error) if error.is_connect() => tokio::time::sleep(pause).await,
            outcome => return outcome.map_err(unreachable),
        }
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}

fn unreachable(error: reqwest::Error) -> Error {
    Error::Unreachable(root_cause(&error))
}
