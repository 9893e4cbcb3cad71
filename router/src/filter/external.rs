//! Asks an authentication service about a request, as nginx's `auth_request` does: 2xx lets it pass,
//! 401 and 403 go to the client, and anything else is a failure.

use std::net::IpAddr;

use fissile_model::access::{ExternalAuth, URL_VARIABLES};
use http::header::{SET_COOKIE, WWW_AUTHENTICATE};
use http::{HeaderMap, HeaderName, HeaderValue};

use super::{Clearance, Rejection};
use crate::message::path::{escape, is_control_path};
use crate::message::{Fields, Refusal, Reply, Request};

/// A longer body is not read, and its connection is not used again.
const MOST_DRAINED: u64 = 16 * 1024;

pub(super) struct Question {
    url: String,
    signin: Option<String>,
    headers: HeaderMap,
}

impl Question {
    pub fn new(
        rule: &ExternalAuth,
        request: &Request<'_>,
        client: Option<IpAddr>,
        is_for_service: bool,
    ) -> Self {
        let (scheme, authority) = (request.scheme(), String::from_utf8_lossy(request.host()));
        let (host, uri, target) = (request.host_name(), request.normal_target(), request.target());
        // The port is the client's to choose, so the service's own address never has it.
        let fill = |template: &str, authority: &str| {
            let mut parts = template.split('$');
            let values = [&escape(target.as_bytes(), b""), &uri, authority, &host, scheme];
            let start = parts.next().unwrap_or_default().to_owned();
            parts.fold(start, |filled, part| {
                let mut known = URL_VARIABLES.iter().zip(values);
                let found = known.find_map(|(name, value)| Some([value, part.strip_prefix(name)?]));
                filled + &found.unwrap_or_default().concat()
            })
        };
        let original = format!("{scheme}://{authority}{target}");
        let signin = rule.signin.as_ref().map(|template| match fill(template, &authority) {
            url if template.contains("?rd=") || template.contains("&rd=") => url,
            url => format!(
                "{url}{}rd={}",
                if url.contains('?') { '&' } else { '?' },
                escape(original.as_bytes(), b"")
            ),
        });
        let client = client.map(|address| address.to_string()).unwrap_or_default();
        let ours = [
            ("x-original-url", &*original),
            ("x-original-uri", &target),
            ("x-original-method", request.method_name),
            ("x-auth-request-redirect", &target),
            ("x-forwarded-host", &authority),
            ("x-forwarded-proto", scheme),
            ("x-forwarded-for", &client),
            ("x-real-ip", &client),
        ];
        let header = |name: &str, value: &[u8]| {
            name.parse::<HeaderName>().ok().zip(HeaderValue::from_bytes(value).ok())
        };
        let withheld = if is_for_service { request.forgeable_headers() } else { 0 };
        let theirs = request.passed_headers(withheld).filter(|given| {
            !ours.iter().any(|(name, _)| given.name.replace('_', "-").eq_ignore_ascii_case(name))
        });
        let theirs = theirs.filter_map(|given| header(given.name, given.value));
        let mut headers = HeaderMap::new();
        for (name, value) in
            theirs.chain(ours.iter().filter_map(|(name, value)| header(name, value.as_bytes())))
        {
            headers.append(name, value);
        }
        Self { url: fill(&rule.url, &host), signin, headers }
    }

    pub async fn ask(
        self,
        rule: &ExternalAuth,
        clearance: &mut Clearance,
    ) -> Result<(), Rejection> {
        let failed = |cause: String| Rejection::Refusal(Refusal::AuthFailed(cause.into()));
        // NetworkPolicies let the router into every function's pod, whoever wrote this URL.
        if reqwest::Url::parse(&self.url).is_ok_and(|url| is_control_path(url.path().as_bytes())) {
            return Err(failed("the authentication service's path is a runtime's own".into()));
        }
        let method = rule.method.parse().unwrap_or(http::Method::GET);
        let request = crate::http_client::client().map_err(failed)?.request(method, &self.url);
        let response = request.headers(self.headers).send().await;
        let mut response = response.map_err(|error| failed(error.without_url().to_string()))?;
        let (status, headers) =
            (response.status().as_u16(), std::mem::take(response.headers_mut()));
        if response.content_length().is_some_and(|length| length <= MOST_DRAINED) {
            let _ = response.bytes().await;
        }
        let copy = |name: &str, into: &mut Fields| {
            headers.get_all(name).iter().for_each(|value| into.push(name, value));
        };
        let mut reply = match (status, self.signin) {
            (200..300, _) => {
                rule.headers.iter().for_each(|name| copy(name, &mut clearance.request_headers));
                copy(SET_COOKIE.as_str(), &mut clearance.response_headers);
                return Ok(());
            }
            (401, Some(signin)) => Reply::new(302).header("Location", &signin),
            (401, None) => Reply::text(401, "unauthorized"),
            (403, _) => Reply::text(403, "forbidden"),
            _ => return Err(failed(format!("the authentication service answered {status}"))),
        };
        [WWW_AUTHENTICATE, SET_COOKIE]
            .iter()
            .for_each(|name| copy(name.as_str(), &mut reply.headers));
        Err(Rejection::Reply(reply))
    }
}
