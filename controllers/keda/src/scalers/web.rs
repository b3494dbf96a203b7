//! The prometheus and metrics-api triggers, which read the scenario unless their server is a live one.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::{
    Blueprint, Source,
    live::{Network, Query, Reading},
    parameters::Parameters,
};

const TIMEOUT: Duration = Duration::from_secs(3);

pub fn prometheus(parameters: &Parameters<'_>, network: &Network) -> Result<Blueprint, String> {
    let (server, expression) = (parameters.required("serverAddress")?, parameters.required("query")?);
    let target = parameters.number("threshold", parameters.feeds_formula.then_some(0.0))?;
    // No `time` is sent: the cluster's would mean nothing to a real server.
    let mut arguments = vec![("query".to_owned(), expression.to_owned())];
    arguments.extend(parameters.text("namespace").map(|namespace| ("namespace".into(), namespace.into())));
    arguments.extend(parameters.pairs("queryParameters")?);
    let query = Query {
        // Upstream keeps a last slash, and follows the server's redirect.
        url: with_arguments(&format!("{}/api/v1/query", server.trim_end_matches('/')), &arguments),
        headers: parameters.pairs("customHeaders")?,
        ca: Vec::new(),
        timeout: parameters.duration("timeout", TIMEOUT)?,
        reading: Reading::Prometheus {
            query: expression.into(),
            ignore_null: parameters.flag("ignoreNullValues", true)?,
        },
    };
    let source = source(parameters, network, query, vec![expression.into()])?;
    Ok(Blueprint::new("prometheus".into(), target, parameters.number("activationThreshold", Some(0.0))?, source))
}

pub fn metrics_api(parameters: &Parameters<'_>, network: &Network) -> Result<Blueprint, String> {
    let (url, location) = (parameters.required("url")?, parameters.required("valueLocation")?);
    let target = parameters.number("targetValue", Some(0.0))?;
    if target == 0.0 && !parameters.feeds_formula {
        return Err("no targetValue given in metadata".into());
    }
    let format = parameters.one_of("format", &["json", "prometheus", "xml", "yaml"])?;
    let reading = Reading::Document { format, location: location.into() };
    let query = Query { url: url.into(), headers: Vec::new(), ca: Vec::new(), timeout: TIMEOUT, reading };
    let source = source(parameters, network, query, vec![location.into(), url.into()])?;
    let activation = parameters.number("activationTargetValue", Some(0.0))?;
    Ok(Blueprint::new(format!("metric-api-{location}"), target, activation, source))
}

fn source(
    parameters: &Parameters<'_>,
    network: &Network,
    mut query: Query,
    names: Vec<String>,
) -> Result<Source, String> {
    if !network.may_reach(&query.url) {
        return Ok(Source::Named(names));
    }
    authenticate(parameters, &mut query)?;
    for flag in ["unsafeSsl", "aggregateFromKubeServiceEndpoints"] {
        if parameters.flag(flag, false)? {
            parameters.not_modelled(flag);
        }
    }
    if !parameters.identity.is_empty() {
        parameters.not_modelled("the pod identity");
    }
    Ok(Source::Live { query, answer: Err("the server has not been asked yet".into()) })
}

fn authenticate(parameters: &Parameters<'_>, query: &mut Query) -> Result<(), String> {
    let modes = parameters.anywhere("authModes").or(parameters.anywhere("authMode")).unwrap_or_default();
    query.ca = parameters.secret("ca").unwrap_or_default().into();
    for mode in modes.split(',').map(str::trim).filter(|mode| !mode.is_empty()) {
        let needed =
            |key: &str| parameters.secret(key).ok_or_else(|| format!("{key} is required when {mode} auth is enabled"));
        let (name, value) = match mode {
            "bearer" => ("Authorization", format!("Bearer {}", needed("token").or_else(|_| needed("bearerToken"))?)),
            "basic" => {
                let pair = format!("{}:{}", needed("username")?, parameters.secret("password").unwrap_or_default());
                ("Authorization", format!("Basic {}", BASE64_STANDARD.encode(pair)))
            }
            "custom" => (needed("customAuthHeader")?, needed("customAuthValue")?.into()),
            "apiKey" if parameters.anywhere("method") == Some("query") => {
                let name = parameters.anywhere("keyParamName").unwrap_or("api_key");
                query.url = with_arguments(&query.url, &[(name.into(), needed("apiKey")?.into())]);
                continue;
            }
            "apiKey" => (parameters.anywhere("keyParamName").unwrap_or("X-API-KEY"), needed("apiKey")?.into()),
            other => {
                parameters.not_modelled(&format!("the auth mode {other}"));
                continue;
            }
        };
        query.headers.push((name.into(), value));
    }
    Ok(())
}

fn with_arguments(url: &str, arguments: &[(String, String)]) -> String {
    let encoded = form_urlencoded::Serializer::new(String::new()).extend_pairs(arguments).finish();
    format!("{url}{}{encoded}", if url.contains('?') { '&' } else { '?' })
}
