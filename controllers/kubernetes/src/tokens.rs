//! Fills the Secrets that ask for a ServiceAccount's token, and deletes them with the account.
//!
//! Upstream: `syncSecret` in `pkg/controller/serviceaccount/tokens_controller.go`.

use std::{collections::BTreeMap, sync::Arc};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::Deserialize;
use towtank_runtime::{
    json::{Value, json},
    *,
};

/// For a cluster that has no socket. It has signed nothing, and its key is lost.
pub const STAND_IN_AUTHORITY: &str = include_str!("../data/ca.crt");
const ACCOUNTS: Resource = Resource::new("v1", "ServiceAccount", "serviceaccounts");
const ACCOUNT_NAME: &str = "kubernetes.io/service-account.name";
const ACCOUNT_UID: &str = "kubernetes.io/service-account.uid";

/// What upstream reads from `--root-ca-file` and `--service-account-private-key-file`.
#[derive(Clone)]
pub struct Credentials {
    /// PEM.
    pub authority: String,
    /// Makes a token of its claims.
    pub sign: Arc<dyn Fn(&Value) -> String + Send + Sync>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Secret {
    metadata: Meta,
    #[serde(rename = "type")]
    kind: String,
    data: BTreeMap<String, String>,
}

object!(Secret, "v1", "Secret", "secrets", link = |secret| secret.annotation(ACCOUNT_NAME).unwrap_or_default());

pub fn install(manager: &Manager, credentials: Credentials) {
    let make = move |cx: Context| Tokens {
        secrets: cx.feed(),
        accounts: cx.feed_of(&ACCOUNTS),
        credentials: credentials.clone(),
        cx,
    };
    manager.add_on_demand("serviceaccount-token", [Secret::RESOURCE], |it| it.annotation(ACCOUNT_NAME).is_some(), make);
}

struct Tokens {
    cx: Context,
    credentials: Credentials,
    secrets: Feed<Secret>,
    accounts: Feed<Partial>,
}

impl Tokens {
    /// The entries that the Secret lacks, and the authority if it has another.
    fn missing(&self, secret: &Secret, account: &Partial) -> BTreeMap<&'static str, String> {
        let claims = json!({
            "iss": "kubernetes/serviceaccount",
            "sub": format!("system:serviceaccount:{}:{}", secret.namespace(), account.name()),
            "kubernetes.io/serviceaccount/namespace": secret.namespace(),
            "kubernetes.io/serviceaccount/secret.name": secret.name(),
            "kubernetes.io/serviceaccount/service-account.name": account.name(),
            "kubernetes.io/serviceaccount/service-account.uid": account.uid(),
        });
        let Credentials { authority, sign } = &self.credentials;
        let all = [("ca.crt", authority.clone()), ("namespace", secret.namespace().into()), ("token", sign(&claims))];
        let is_missing = |(key, value): &(&str, String)| {
            secret.data.get(*key).is_none_or(|held| held.is_empty() || *key == "ca.crt" && held != value)
        };
        all.into_iter().map(|(key, value)| (key, BASE64_STANDARD.encode(value))).filter(is_missing).collect()
    }
}

impl Controller for Tokens {
    type Key = Key;

    fn observe(&mut self, queue: &mut Queue<Key>) {
        self.secrets.drain().iter().for_each(|change| queue.add(change.latest().key()));
        for change in self.accounts.drain() {
            self.secrets.linked_to(change.latest().name()).iter().for_each(|secret| queue.add(secret.key()));
        }
    }

    async fn reconcile(&mut self, key: &Key) -> Result<Wake, ApiError> {
        let is_for_a_token =
            |secret: &Arc<Secret>| secret.kind == "kubernetes.io/service-account-token" && !secret.is_deleting();
        let Some(secret) = self.secrets.get(key).filter(is_for_a_token) else { return Ok(Wake::OnChange) };
        let is_meant = |account: &Arc<Partial>| {
            secret.annotation(ACCOUNT_UID).is_none_or(|uid| uid.is_empty() || uid == account.uid())
        };
        let Some(account) = self.accounts.find(&key.namespace, secret.link()).filter(is_meant) else {
            self.cx.delete(&secret, Delete::Gracefully).await?;
            return Ok(Wake::OnChange);
        };
        let data = self.missing(&secret, &account);
        if !data.is_empty() {
            let patch = json!({"metadata": {"annotations": {ACCOUNT_UID: account.uid()}}, "data": data});
            self.cx.patch(&secret, if_unchanged(&secret, patch)).await?;
        }
        Ok(Wake::OnChange)
    }
}
