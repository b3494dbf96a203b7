//! Cases of raw HTTP exchanges: each reply is compared with the recorded one.

mod normalise;
mod select;

use std::{collections::BTreeMap, time::Duration};

use crate::json;
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use futures::{FutureExt, StreamExt};
use serde::Deserialize;
use serde_json::{Value, json};

use self::{normalise::Normaliser, select::select};
use super::{
    Body, Broken, Result, abridged,
    client::{Client, Headers, Reply},
    paired_fields,
};

/// A retry or a watch event is awaited for ten seconds in all.
const PAUSE: Duration = Duration::from_millis(50);
const MOST_PAUSES: usize = 200;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Exchange {
    method: String,
    path: String,
    headers: Headers,
    #[serde(alias = "text")]
    body: Value,
    base64: Option<String>,
    #[serde(rename = "as")]
    name: Option<String>,
    from: Option<String>,
    padding: usize,
    retry: bool,
    open: Option<String>,
    read: Option<String>,
    count: Option<usize>,
    expect: BTreeMap<String, Value>,
}

pub async fn replay(client: &Client<'_>, exchanges: &[Exchange]) -> Result<Vec<String>> {
    let mut conversation =
        Conversation { client, replies: json!({}), watches: BTreeMap::new(), normaliser: Normaliser::default() };
    for (number, exchange) in (1..).zip(exchanges) {
        let found = conversation.check(exchange).await?;
        if !found.is_empty() {
            let what = match &exchange.read {
                Some(watch) => format!("watch {watch}"),
                None => format!("{} {}", exchange.method, exchange.path),
            };
            return Ok(found.iter().map(|line| format!("exchange {number} ({what}): {line}")).collect());
        }
    }
    Ok(Vec::new())
}

struct Conversation<'a> {
    client: &'a Client<'a>,
    /// Named bodies.
    replies: Value,
    watches: BTreeMap<String, Watch>,
    normaliser: Normaliser,
}

impl Conversation<'_> {
    async fn check(&mut self, exchange: &Exchange) -> Result<Vec<String>> {
        let numbers = self.normaliser.numbers.clone();
        let mut found = self.attempt(exchange).await?;
        for _ in 0..MOST_PAUSES {
            if found.is_empty() || !exchange.retry {
                break;
            }
            self.client.advance(PAUSE).await;
            // A failed attempt uses up no number.
            self.normaliser.numbers = numbers.clone();
            found = self.attempt(exchange).await?;
        }
        Ok(found)
    }

    async fn attempt(&mut self, exchange: &Exchange) -> Result<Vec<String>> {
        let reply = match &exchange.read {
            Some(name) => {
                let watch = self.watches.get_mut(name).ok_or_else(|| Broken(format!("no watch is named {name}")))?;
                json!({"body": watch.events(self.client, exchange.count).await?})
            }
            None => self.send(exchange).await?,
        };
        let code = exchange.expect.get("code").unwrap_or(&Value::Null);
        if reply["code"] != *code {
            return Ok(vec![format!("recorded {code}, got {} {}", reply["code"], abridged(&reply["body"]))]);
        }
        let mut found = Vec::new();
        for (selector, recorded) in &exchange.expect {
            let actual = self.normaliser.apply(&select(&reply, selector)?, selector);
            compare(recorded, &actual, selector, &mut found);
        }
        Ok(found)
    }

    /// The reply, as selectors see it.
    async fn send(&mut self, exchange: &Exchange) -> Result<Value> {
        let path = self.expand(&exchange.path, 0, url_encoded)?;
        let mut headers = exchange.headers.clone();
        for value in headers.values_mut().flatten() {
            *value = self.expand(value, 0, str::to_owned)?;
        }
        let reply = match &exchange.open {
            Some(name) => {
                let (head, body) =
                    self.client.open(&exchange.method, &path, &headers, Bytes::new()).await?.into_parts();
                self.watches.insert(name.clone(), Watch { body: body.fuse().boxed_local(), unread: Vec::new() });
                Reply { code: head.status.as_u16(), headers: head.headers, body: Value::Null }
            }
            None => self.client.request(&exchange.method, &path, &headers, self.body(exchange)?.into()).await?,
        };
        self.normaliser.learn(&reply.body);
        if let Some(name) = &exchange.name {
            self.replies[name] = reply.body.clone();
        }
        let text = |value: &http::HeaderValue| String::from_utf8_lossy(value.as_bytes()).into_owned();
        let headers: BTreeMap<_, _> = reply.headers.iter().map(|(name, value)| (name.as_str(), text(value))).collect();
        let warnings: Vec<_> = reply.headers.get_all("warning").iter().map(text).collect();
        Ok(json!({"code": reply.code, "headers": headers, "warnings": warnings, "body": reply.body}))
    }

    fn body(&self, exchange: &Exchange) -> Result<Vec<u8>> {
        if let Some(encoded) = &exchange.base64 {
            return BASE64_STANDARD.decode(encoded).map_err(|error| Broken(format!("base64: {error}")));
        }
        let mut body = exchange.body.clone();
        self.fill(&mut body, exchange.padding)?;
        if let Some(name) = &exchange.from {
            let changes = std::mem::replace(&mut body, self.replies[name].clone());
            if !changes.is_null() {
                json::merge(&mut body, &changes);
            }
        }
        Ok(match body {
            Value::Null => Vec::new(),
            Value::String(text) => text.into_bytes(),
            other => other.to_string().into_bytes(),
        })
    }

    fn fill(&self, value: &mut Value, padding: usize) -> Result<()> {
        match value {
            Value::Object(fields) => fields.values_mut().try_for_each(|field| self.fill(field, padding)),
            Value::Array(items) => items.iter_mut().try_for_each(|item| self.fill(item, padding)),
            Value::String(text) => self.expand(text, padding, str::to_owned).map(|expanded| *text = expanded),
            _ => Ok(()),
        }
    }

    /// Replaces each `${...}`.
    fn expand(&self, mut text: &str, padding: usize, escape: fn(&str) -> String) -> Result<String> {
        let mut expanded = String::new();
        while let Some((before, after)) = text.split_once("${")
            && let Some((selector, rest)) = after.split_once('}')
        {
            let value = match select(&self.replies, selector)? {
                _ if selector == "padding" => "x".repeat(padding),
                Value::Null => return Err(Broken(format!("the reply has no {selector}"))),
                Value::String(text) => text,
                other => other.to_string(),
            };
            expanded.extend([before, &escape(&value)]);
            text = rest;
        }
        Ok(expanded + text)
    }
}

fn url_encoded(text: &str) -> String {
    form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>().replace('+', "%20")
}

struct Watch {
    body: Body,
    unread: Vec<u8>,
}

impl Watch {
    /// A watch that stays silent for too long gives a last event of the type `(silence)`.
    async fn events(&mut self, client: &Client<'_>, count: Option<usize>) -> Result<Vec<Value>> {
        let (mut events, mut pauses) = (Vec::new(), 0);
        while Some(events.len()) != count {
            if let Some(end) = self.unread.iter().position(|byte| *byte == b'\n') {
                let line: Vec<_> = self.unread.drain(..=end).collect();
                events.push(
                    serde_json::from_slice(&line)
                        .map_err(|error| Broken(format!("a watch event is not JSON: {error}")))?,
                );
                pauses = 0;
                continue;
            }
            match self.body.next().now_or_never() {
                Some(Some(chunk)) => self.unread.extend(chunk.map_err(Broken)?),
                Some(None) if self.unread.is_empty() => break,
                Some(None) => self.unread.push(b'\n'),
                None if pauses == MOST_PAUSES => {
                    events.push(json!({"type": "(silence)"}));
                    break;
                }
                None => {
                    pauses += 1;
                    client.advance(PAUSE).await;
                }
            }
        }
        Ok(events)
    }
}

fn compare(recorded: &Value, actual: &Value, at: &str, found: &mut Vec<String>) {
    if let Some(fields) = paired_fields(recorded, actual) {
        for (key, recorded, actual) in fields {
            compare(recorded, actual, &format!("{at}.{key}"), found);
        }
        return;
    }
    match (recorded, actual) {
        (Value::Array(recorded), Value::Array(actual)) if recorded.len() == actual.len() => {
            for (index, (recorded, actual)) in recorded.iter().zip(actual).enumerate() {
                compare(recorded, actual, &format!("{at}[{index}]"), found);
            }
        }
        (Value::String(pattern), Value::String(text)) if fits(pattern, text) => {}
        _ if recorded == actual => {}
        _ => found.push(format!("{at}: recorded {}, got {}", abridged(recorded), abridged(actual))),
    }
}

/// Whether the text is the pattern, with anything for each `<any>`.
fn fits(pattern: &str, text: &str) -> bool {
    let Some((first, rest)) = pattern.split_once("<any>") else { return pattern == text };
    let (middle, last) = rest.rsplit_once("<any>").unwrap_or(("", rest));
    let between = text.strip_prefix(first).and_then(|text| text.strip_suffix(last));
    between.and_then(|text| middle.split("<any>").try_fold(text, |text, part| Some(text.split_once(part)?.1))).is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_stands_for_any_text_and_the_rest_must_match_whole() {
        assert!(fits("a<any>c<any>e", "abcde") && fits("a<any>", "a") && fits("<any>b", "a\nb"));
        assert!(!fits("a<any>a", "a") && !fits("a", "ab") && !fits("a<any>x<any>e", "abcde"));
    }

    #[test]
    fn null_equals_absence_but_no_type_equals_another() {
        let mut found = Vec::new();
        compare(&json!({"a": null, "b": [1, "2"]}), &json!({"b": [1.0, 2], "c": false}), "body", &mut found);
        let wanted =
            ["body.b[0]: recorded 1, got 1.0", "body.b[1]: recorded \"2\", got 2", "body.c: recorded null, got false"];
        assert_eq!(found, wanted);
    }
}
