//! A webhook's `clientConfig`: where it leads, and whether it is valid.
//!
//! Upstream: `pkg/util/webhook` in `k8s.io/apiserver`.

use std::time::Duration;

use base64::Engine;
use towtank_machinery::json::{Value, text};

use crate::error::FieldError;
use crate::names;
use crate::options::{Options, WebhookCall};

const FORM: &str = "; desired format: https://host[/path]";

#[derive(Clone, Debug)]
pub struct Endpoint {
    pub(super) url: String,
    ca_bundle: Vec<u8>,
    timeout: Duration,
}

impl Endpoint {
    pub fn new(client_config: &Value, timeout_seconds: u64) -> Self {
        let service = &client_config["service"];
        let (host, path) = match client_config["url"].as_str().map(Url::split) {
            Some(url) => (url.authority.to_owned(), url.path),
            None => {
                // Escaped, so that a name cannot put another host in the URL.
                let label = |key| String::from_iter(form_urlencoded::byte_serialize(text(&service[key]).as_bytes()));
                let port = service["port"].as_u64().unwrap_or(443);
                (format!("{}.{}.svc:{port}", label("name"), label("namespace")), text(&service["path"]))
            }
        };
        Self {
            url: format!("https://{host}/{}?timeout={timeout_seconds}s", clean(path)),
            ca_bundle: base64::prelude::BASE64_STANDARD.decode(text(&client_config["caBundle"])).unwrap_or_default(),
            timeout: Duration::from_secs(timeout_seconds),
        }
    }

    pub fn is_routed(&self, options: &Options) -> bool {
        options.webhook_transport.as_ref().is_some_and(|transport| transport.has_route(&self.url))
    }

    pub(super) fn call(&self, body: Vec<u8>) -> WebhookCall {
        let Self { url, ca_bundle, timeout } = self.clone();
        WebhookCall { url, ca_bundle, timeout, body }
    }
}

/// As Go's `path.Clean` does to a rooted path, but without the root.
fn clean(path: &str) -> String {
    let mut segments = Vec::new();
    for segment in path.split('/') {
        match segment {
            "" | "." => {}
            ".." => drop(segments.pop()),
            _ => segments.push(segment),
        }
    }
    segments.join("/")
}

/// The parts of a URL that may be malformed. Those that it lacks are empty.
struct Url<'a> {
    scheme: &'a str,
    authority: &'a str,
    path: &'a str,
    query: &'a str,
    fragment: &'a str,
}

impl<'a> Url<'a> {
    fn split(url: &'a str) -> Self {
        let until = |text: &'a str, mark: char| text.split_once(mark).unwrap_or((text, ""));
        let (url, fragment) = until(url, '#');
        let (url, query) = until(url, '?');
        let (scheme, rest) = url.split_once("://").unwrap_or(("", ""));
        let (authority, path) = until(rest, '/');
        Self { scheme, authority, path, query, fragment }
    }
}

pub fn validate_client_config(config: &Value, field: &str) -> Vec<FieldError> {
    match (config["url"].as_str(), config.get("service").filter(|service| !service.is_null())) {
        (Some(url), None) => validate_url(&Url::split(url), &format!("{field}.url")),
        (None, Some(service)) => validate_service(service, &format!("{field}.service")),
        _ => vec![FieldError::required(field, "exactly one of url or service is required")],
    }
}

fn validate_url(url: &Url<'_>, field: &str) -> Vec<FieldError> {
    let (user, host) = url.authority.rsplit_once('@').unwrap_or(("", url.authority));
    let is_https = url.scheme.eq_ignore_ascii_case("https");
    let rules = [
        (is_https, url.scheme, "'https' is the only allowed URL scheme", FORM),
        (!host.is_empty(), host, "host must be specified", FORM),
        (host == url.authority, user, "user information is not permitted in the URL", ""),
        (url.fragment.is_empty(), url.fragment, "fragments are not permitted in the URL", ""),
        (url.query.is_empty(), url.query, "query parameters are not permitted in the URL", ""),
    ];
    let broken = rules.into_iter().filter(|(holds, ..)| !holds);
    broken.map(|(_, part, why, form)| FieldError::invalid(field, part, format_args!("{why}{form}"))).collect()
}

fn validate_service(service: &Value, field: &str) -> Vec<FieldError> {
    let missing = ["name", "namespace"].into_iter().filter(|key| text(&service[*key]).is_empty());
    let mut errors: Vec<_> = missing.map(|key| FieldError::required(format_args!("{field}.{key}"), "")).collect();
    if let Some(port) = service["port"].as_i64().filter(|port| !(1..=65535).contains(port)) {
        let why = "port is not valid: must be between 1 and 65535, inclusive";
        errors.push(FieldError::invalid(format_args!("{field}.port"), port, why));
    }
    let path = text(&service["path"]);
    let mut refuse = |why: String| errors.push(FieldError::invalid(format_args!("{field}.path"), path, why));
    let mut rest = path.chars();
    if rest.next().is_some_and(|first| first != '/') {
        refuse("must start with a '/'".into());
    }
    for (index, segment) in rest.as_str().split_terminator('/').enumerate() {
        match segment {
            "" => refuse(format!("segment[{index}] may not be empty")),
            _ => names::subdomain(segment).iter().for_each(|why| refuse(format!("segment[{index}]: {why}"))),
        }
    }
    errors
}
