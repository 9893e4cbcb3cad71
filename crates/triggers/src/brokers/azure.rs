//! Azure Storage Queues, by their REST API. Microsoft's crate cannot sign with an account key.

use std::collections::BTreeMap;
use std::time::Duration;

use async_trait::async_trait;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use reqwest::{Method, Response, Url};
use ring::hmac;
use serde::Deserialize;

use super::{Message, Settings, WriteError, Writer, tls};
use crate::delivery::cause;
use crate::status::Problem;

const VERSION: &str = "2020-10-02";
const PATIENCE: Duration = Duration::from_secs(15);
const LARGEST_MESSAGE: usize = 64 * 1024;
/// Room for a whole batch, with every character escaped.
const LARGEST_ANSWER: usize = 16 << 20;
pub(crate) const LARGEST_BATCH: usize = 32;

pub(crate) struct Account {
    http: reqwest::Client,
    endpoint: Url,
    credential: Credential,
    pub is_base64: bool,
}

enum Credential {
    Key {
        account: String,
        key: hmac::Key,
    },
    /// A shared access signature, which is a query.
    Signature(String),
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Received {
    pub message_id: String,
    pub pop_receipt: String,
    pub dequeue_count: u32,
    #[serde(default)]
    pub message_text: String,
    /// As in an HTTP header.
    #[serde(default)]
    pub expiration_time: String,
}

pub(crate) struct Error {
    /// 0 if there was no answer.
    pub status: u16,
    pub message: String,
}

impl From<reqwest::Error> for Error {
    fn from(error: reqwest::Error) -> Self {
        Self { status: 0, message: format!("cannot reach Azure: {}", cause(&error.without_url())) }
    }
}

impl Account {
    pub fn new(settings: &Settings) -> Result<Self, Problem> {
        let pairs = settings.get("connection").unwrap_or_default().split(';');
        let all = (pairs.filter_map(|pair| pair.split_once('=')))
            .fold(settings.clone(), |all, (name, value)| all.with(name.trim(), value.trim()));
        let endpoint =
            match (all.get("endpoint").or(all.get("queueEndpoint")), all.get("accountName")) {
                (Some(endpoint), _) => endpoint.to_owned(),
                (None, Some(account)) => format!(
                    "{}://{account}.queue.{}",
                    all.get("defaultEndpointsProtocol").unwrap_or("https"),
                    all.get("endpointSuffix").unwrap_or("core.windows.net")
                ),
                (None, None) => {
                    return Err(Problem::settings(
                        "connection, or accountName and accountKey, is required",
                    ));
                }
            };
        let endpoint =
            endpoint.parse().ok().filter(|url: &Url| ["http", "https"].contains(&url.scheme()));
        let credential = match all.get("sharedAccessSignature") {
            Some(query) => Credential::Signature(query.trim_start_matches('?').into()),
            None => {
                let key = BASE64_STANDARD.decode(all.required("accountKey")?);
                let key = key.map_err(|_| Problem::settings("accountKey must be base64"))?;
                let account = all.required("accountName")?.into();
                Credential::Key { account, key: hmac::Key::new(hmac::HMAC_SHA256, &key) }
            }
        };
        let http = reqwest::Client::builder()
            .tls_backend_preconfigured(tls::client_config(settings)?)
            .redirect(reqwest::redirect::Policy::none())
            .pool_idle_timeout(Duration::from_secs(3))
            .timeout(PATIENCE);
        Ok(Self {
            http: http.build().map_err(Problem::settings)?,
            endpoint: endpoint.ok_or_else(|| Problem::settings("endpoint must be an HTTP URL"))?,
            is_base64: settings.choice("messageEncoding", &["none", "base64"])? == "base64",
            credential,
        })
    }

    /// The names in `query` are in lower case.
    async fn send(
        &self,
        method: Method,
        path: &[&str],
        query: &[(&str, &str)],
        body: String,
    ) -> Result<Response, Error> {
        let mut url = self.endpoint.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(path);
        }
        let date = jiff::Timestamp::now().strftime("%a, %d %b %Y %T GMT").to_string();
        let mut headers = vec![("content-length", body.len().to_string())];
        match &self.credential {
            Credential::Signature(signature) => url.set_query(Some(signature)),
            Credential::Key { account, key } => {
                let length = if body.is_empty() { "" } else { &headers[0].1 };
                let mut text = format!(
                    "{method}\n\n\n{length}\n\n\n\n\n\n\n\n\n\
                     x-ms-date:{date}\nx-ms-version:{VERSION}\n/{account}{}",
                    url.path()
                );
                for (name, value) in query.iter().copied().collect::<BTreeMap<_, _>>() {
                    text.extend(["\n", name, ":", value]);
                }
                let signature = BASE64_STANDARD.encode(hmac::sign(key, text.as_bytes()));
                headers.push(("authorization", format!("SharedKey {account}:{signature}")));
            }
        }
        headers.extend([("x-ms-date", date), ("x-ms-version", VERSION.into())]);
        let request = self.http.request(method, url).query(query).body(body);
        let request =
            headers.into_iter().fold(request, |all, (name, value)| all.header(name, value));
        let response = request.send().await?;
        match response.status().as_u16() {
            200..300 => Ok(response),
            status => {
                let code = header(&response, "x-ms-error-code").unwrap_or_default();
                Err(Error { status, message: format!("Azure answered {status} {code}") })
            }
        }
    }

    /// They stay hidden from others for `term`.
    pub async fn receive(
        &self,
        queue: &str,
        most: usize,
        term: Duration,
    ) -> Result<Vec<Received>, Error> {
        #[derive(Deserialize)]
        struct List {
            #[serde(default, rename = "QueueMessage")]
            messages: Vec<Received>,
        }
        let (most, term) = (most.to_string(), term.as_secs().to_string());
        let query = [("numofmessages", &*most), ("visibilitytimeout", &*term)];
        let mut response =
            self.send(Method::GET, &[queue, "messages"], &query, String::new()).await?;
        let mut text = Vec::new();
        while let Some(part) = response.chunk().await?.filter(|_| text.len() < LARGEST_ANSWER) {
            text.extend_from_slice(&part);
        }
        let strange =
            |_| Error { status: 0, message: "the answer is not a list of messages".into() };
        quick_xml::de::from_reader(&text[..]).map(|list: List| list.messages).map_err(strange)
    }

    /// Hides a message for so many seconds from now, and returns its new receipt.
    pub async fn hide(
        &self,
        queue: &str,
        id: &str,
        receipt: &str,
        seconds: u64,
    ) -> Result<String, Error> {
        let query = [("popreceipt", receipt), ("visibilitytimeout", &seconds.to_string())];
        let response =
            self.send(Method::PUT, &[queue, "messages", id], &query, String::new()).await?;
        Ok(header(&response, "x-ms-popreceipt").unwrap_or(receipt).into())
    }

    pub async fn delete(&self, queue: &str, id: &str, receipt: &str) -> Result<(), Error> {
        let (path, query) = ([queue, "messages", id], [("popreceipt", receipt)]);
        self.send(Method::DELETE, &path, &query, String::new()).await.map(drop)
    }

    pub async fn length(&self, queue: &str) -> Option<i64> {
        let response =
            self.send(Method::GET, &[queue], &[("comp", "metadata")], String::new()).await;
        header(&response.ok()?, "x-ms-approximate-messages-count")?.parse().ok()
    }
}

fn header<'a>(response: &'a Response, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

#[async_trait]
impl Writer for Account {
    async fn write(&self, queue: &str, message: &Message) -> Result<(), WriteError> {
        let is_foreign =
            |c: char| (c < ' ' && !"\t\r\n".contains(c)) || "\u{fffe}\u{ffff}".contains(c);
        let text = match str::from_utf8(&message.body) {
            _ if self.is_base64 => BASE64_STANDARD.encode(&message.body),
            Ok(text) if !text.contains(is_foreign) => text.to_owned(),
            _ => {
                return Err(WriteError::Unfit(
                    "it is not text: set messageEncoding to base64".into(),
                ));
            }
        };
        if text.len() > LARGEST_MESSAGE {
            return Err(WriteError::Unfit("a message holds at most 64 KiB".into()));
        }
        let text = quick_xml::escape::escape(text).replace('\r', "&#13;");
        let body = format!("<QueueMessage><MessageText>{text}</MessageText></QueueMessage>");
        // Otherwise it would vanish after a week.
        let query = [("messagettl", "-1")];
        match self.send(Method::POST, &[queue, "messages"], &query, body).await {
            Ok(_) => Ok(()),
            Err(Error { status: 400 | 413, message }) => Err(WriteError::Unfit(message)),
            Err(Error { status: 401 | 403 | 404 | 409, message }) => {
                Err(WriteError::Refused(message))
            }
            Err(Error { message, .. }) => Err(WriteError::Outage(message)),
        }
    }
}
