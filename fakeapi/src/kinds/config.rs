//! ConfigMaps, Secrets and ServiceAccounts.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use towtank_machinery::json::Value;

use super::cells::{age, row};
use super::check::At;
use super::rules::{PLAIN, Rules};
use super::values::{entries, fill, items, name, take, text};
use crate::strategy::Write;

const MAX_BYTES: usize = 1 << 20;

pub const CONFIG_MAP: Rules = Rules {
    validate: validate_config_map,
    cells: Some(|map, now| {
        row![name(map), entries(&map["data"]).chain(entries(&map["binaryData"])).count(), age(map, now)]
    }),
    ..PLAIN
};

pub const SECRET: Rules = Rules {
    fields: &["type"],
    defaults: |secret| {
        fill(secret, "type", "Opaque");
        for (key, value) in entries(&take(secret, "stringData")) {
            secret["data"][key] = BASE64_STANDARD.encode(text(value)).into();
        }
    },
    validate: validate_secret,
    cells: Some(|secret, now| {
        row![name(secret), text(&secret["type"]), entries(&secret["data"]).count(), age(secret, now)]
    }),
    ..PLAIN
};

pub const SERVICE_ACCOUNT: Rules = Rules {
    returns_deleted: true,
    cells: Some(|account, now| row![name(account), items(&account["secrets"]).len(), age(account, now)]),
    call: crate::auth::token::request,
    ..PLAIN
};

pub fn key_name(key: &str) -> Vec<String> {
    let mut problems = Vec::new();
    if key.len() > 253 {
        problems.push("must be no more than 253 characters".into());
    }
    if key.is_empty() || !key.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_' | b'.')) {
        problems.push(
            "a valid config key must consist of alphanumeric characters, '-', '_' or '.' (e.g. 'key.name',  or \
             'KEY_NAME',  or 'key-name', regex used for validation is '[-._a-zA-Z0-9]+')"
                .into(),
        );
    }
    match key {
        "." | ".." => problems.push(format!("must not be '{key}'")),
        _ if key.starts_with("..") => problems.push("must not start with '..'".into()),
        _ => {}
    }
    problems
}

fn decoded_size(encoded: &Value) -> usize {
    entries(encoded).map(|(_, value)| text(value).trim_end_matches('=').len() * 3 / 4).sum()
}

fn validate_config_map(write: &Write<'_>, map: At<'_>) {
    frozen(write, map);
    let (data, binary) = (map.at("data"), map.at("binaryData"));
    for (key, entry) in data.entries().chain(binary.entries()) {
        entry.check_text(key, key_name);
    }
    for (key, entry) in data.entries().filter(|(key, _)| binary.value.get(key).is_some()) {
        entry.invalid_as(key, "duplicate of key present in binaryData");
    }
    if data.entries().map(|(_, entry)| entry.text().len()).sum::<usize>() + decoded_size(binary.value) > MAX_BYTES {
        map.at("[]").too_long(MAX_BYTES);
    }
}

fn validate_secret(write: &Write<'_>, secret: At<'_>) {
    if let Some(old) = write.old {
        secret.immutable("type", old);
    }
    frozen(write, secret);
    let data = secret.at("data");
    data.entries().for_each(|(key, entry)| entry.check_text(key, key_name));
    if decoded_size(data.value) > MAX_BYTES {
        data.too_long(MAX_BYTES);
    }
    let needed: &[&str] = match secret.text_at("type") {
        "kubernetes.io/tls" => &["tls.crt", "tls.key"],
        "kubernetes.io/ssh-auth" => &["ssh-privatekey"],
        "kubernetes.io/basic-auth" if !data.has("username") && !data.has("password") => &["username", "password"],
        "kubernetes.io/dockercfg" => &[".dockercfg"],
        "kubernetes.io/dockerconfigjson" => &[".dockerconfigjson"],
        "kubernetes.io/service-account-token" => {
            secret.at("metadata.annotations").key("kubernetes.io/service-account.name").require();
            &[]
        }
        _ => &[],
    };
    for key in needed {
        let entry = data.key(key);
        if !entry.exists() {
            entry.required("");
        } else if key.starts_with(".docker") {
            let content = BASE64_STANDARD.decode(entry.text()).unwrap_or_default();
            if let Err(error) = serde_json::from_slice::<towtank_machinery::json::Map>(&content) {
                entry.invalid_as("<secret contents redacted>", error);
            }
        }
    }
}

fn frozen(write: &Write<'_>, object: At<'_>) {
    let Some(old) = write.old.filter(|old| old["immutable"] == true) else { return };
    for field in ["immutable", "data", "binaryData"].into_iter().filter(|field| object.value[field] != old[field]) {
        object.at(field).forbidden("field is immutable when `immutable` is set");
    }
}
