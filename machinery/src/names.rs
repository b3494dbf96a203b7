//! The grammar of names, label keys and label values. Each check gives upstream's complaints, or none.

use crate::json::Value;

use crate::field::FieldError;

const MAX_ANNOTATION_BYTES: usize = 256 * 1024;

pub fn dns_label(name: &str) -> Vec<String> {
    let mut problems = longer_than(name, 63);
    if !is_label(name.as_bytes()) {
        problems.push(if is_dotted(name) {
            "must not contain dots".into()
        } else {
            "a lowercase RFC 1123 label must consist of lower case alphanumeric characters or '-', and must start and \
             end with an alphanumeric character (e.g. 'my-name',  or '123-abc', regex used for validation is \
             '[a-z0-9]([-a-z0-9]*[a-z0-9])?')"
                .into()
        });
    }
    problems
}

pub fn letter_label(name: &str) -> Vec<String> {
    let mut problems = longer_than(name, 63);
    if !is_label(name.as_bytes()) || name.starts_with(|first: char| first.is_ascii_digit()) {
        problems.push(
            "a DNS-1035 label must consist of lower case alphanumeric characters or '-', start with an alphabetic \
             character, and end with an alphanumeric character (e.g. 'my-name',  or 'abc-123', regex used for \
             validation is '[a-z]([-a-z0-9]*[a-z0-9])?')"
                .into(),
        );
    }
    problems
}

pub fn subdomain(name: &str) -> Vec<String> {
    let mut problems = longer_than(name, 253);
    if !is_dotted(name) {
        problems.push(
            "a lowercase RFC 1123 subdomain must consist of lower case alphanumeric characters, '-' or '.', and must \
             start and end with an alphanumeric character (e.g. 'example.com', regex used for validation is \
             '[a-z0-9]([-a-z0-9]*[a-z0-9])?(\\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*')"
                .into(),
        );
    }
    problems
}

/// Whether only a cluster's DNS can know the host, as with `web.default.svc`.
pub fn is_cluster_host(host: &str) -> bool {
    let host = host.trim_end_matches('.').to_ascii_lowercase();
    host.ends_with(".svc") || host.ends_with(".cluster.local")
}

pub fn path_segment(name: &str) -> Vec<String> {
    if name == "." || name == ".." {
        return vec![format!("may not be '{name}'")];
    }
    ['/', '%']
        .iter()
        .filter(|banned| name.contains(**banned))
        .map(|banned| format!("may not contain '{banned}'"))
        .collect()
}

/// A label key, a finalizer or a resource name: `example.com/Name`.
pub fn qualified_name(key: &str) -> Vec<String> {
    const GRAMMAR: &str = "must consist of alphanumeric characters, '-', '_' or '.', and must start and end with an \
        alphanumeric character (e.g. 'MyName',  or 'my.name',  or '123-abc', regex used for validation is \
        '([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9]')";
    let (mut problems, name) = match key.split_once('/') {
        None => (Vec::new(), key),
        Some((_, name)) if name.contains('/') => {
            return vec![format!(
                "a qualified name {GRAMMAR} with an optional DNS subdomain prefix and '/' (e.g. 'example.com/MyName')"
            )];
        }
        Some(("", name)) => (vec!["prefix part must be non-empty".into()], name),
        Some((prefix, name)) => {
            (subdomain(prefix).iter().map(|problem| format!("prefix part {problem}")).collect(), name)
        }
    };
    if name.is_empty() {
        problems.push("name part must be non-empty".into());
    } else if name.len() > 63 {
        problems.push("name part must be no more than 63 characters".into());
    }
    if !is_word(name) {
        problems.push(format!("name part {GRAMMAR}"));
    }
    problems
}

pub fn label_value(value: &str) -> Vec<String> {
    let mut problems = longer_than(value, 63);
    if !value.is_empty() && !is_word(value) {
        problems.push(
            "a valid label must be an empty string or consist of alphanumeric characters, '-', '_' or '.', and must \
             start and end with an alphanumeric character (e.g. 'MyValue',  or 'my_value',  or '12345', regex used for \
             validation is '(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])?')"
                .into(),
        );
    }
    problems
}

/// Adds an `Invalid value` error for each complaint of `check`.
pub fn validate(
    check: fn(&str) -> Vec<String>,
    value: &str,
    field: impl std::fmt::Display,
    errors: &mut Vec<FieldError>,
) {
    errors.extend(check(value).into_iter().map(|problem| FieldError::invalid(&field, value, problem)));
}

/// As C has it. A device's attributes are named so.
pub fn is_identifier(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

/// By semver.org 2.0.0.
pub fn is_semver(version: &str) -> bool {
    let is_digits = |part: &str| part.bytes().all(|byte| byte.is_ascii_digit());
    let is_word =
        |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
    let is_unpadded = |part: &str| is_word(part) && !(is_digits(part) && part.len() > 1 && part.starts_with('0'));
    let (version, build) = version.split_once('+').unwrap_or((version, "0"));
    let (core, early) = version.split_once('-').unwrap_or((version, "0"));
    core.split('.').count() == 3
        && core.split('.').all(|part| is_digits(part) && is_unpadded(part))
        && early.split('.').all(is_unpadded)
        && build.split('.').all(is_word)
}

pub fn validate_labels(labels: &Value, field: impl std::fmt::Display, errors: &mut Vec<FieldError>) {
    for (key, value) in labels.as_object().into_iter().flatten() {
        validate(qualified_name, key, &field, errors);
        validate(label_value, value.as_str().unwrap_or_default(), &field, errors);
    }
}

pub fn validate_annotations(annotations: &Value, field: impl std::fmt::Display, errors: &mut Vec<FieldError>) {
    let mut bytes = 0;
    for (key, value) in annotations.as_object().into_iter().flatten() {
        let problems = qualified_name(&key.to_ascii_lowercase());
        errors.extend(problems.into_iter().map(|problem| FieldError::invalid(&field, key, problem)));
        bytes += key.len() + value.as_str().map_or(0, str::len);
    }
    if bytes > MAX_ANNOTATION_BYTES {
        errors.push(FieldError::too_long(field, MAX_ANNOTATION_BYTES));
    }
}

fn longer_than(text: &str, limit: usize) -> Vec<String> {
    if text.len() > limit { vec![format!("must be no more than {limit} characters")] } else { Vec::new() }
}

fn is_dotted(text: &str) -> bool {
    text.as_bytes().split(|byte| *byte == b'.').all(is_label)
}

fn is_label(text: &[u8]) -> bool {
    !matches!(text, [] | [b'-', ..] | [.., b'-'])
        && text.iter().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
}

fn is_word(text: &str) -> bool {
    let bytes = text.as_bytes();
    bytes.first().is_some_and(u8::is_ascii_alphanumeric)
        && bytes.last().is_some_and(u8::is_ascii_alphanumeric)
        && bytes.iter().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_' | b'.'))
}
