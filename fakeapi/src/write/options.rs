//! The options of a write.

use std::sync::LazyLock;

use towtank_machinery::json::{Value, items, json, text};

use super::body;
use crate::error::{ApiError, ApiResult, FieldError};
use crate::request::Request;
use crate::schema::{self, Schema};

pub const APPLY: &str = "application/apply-patch+yaml";

/// Checks the query of a create, an update or a patch.
pub fn validate(request: &Request<'_>) -> ApiResult<()> {
    let (query, mut errors) = (request.query, Vec::new());
    if query.0.is_empty() && request.content_type() != APPLY {
        return Ok(());
    }
    let manager = query.text("fieldManager");
    let kind = match request.attributes.verb {
        "create" => "CreateOptions",
        "update" => "UpdateOptions",
        _ => "PatchOptions",
    };
    if request.content_type() == APPLY && manager.is_empty() {
        errors.push(FieldError::required("fieldManager", "is required for apply patch"));
    }
    if kind == "PatchOptions" && request.content_type() != APPLY && query.get("force").is_some() {
        errors.push(FieldError::forbidden("force", "may not be specified for non-apply patch"));
    }
    if manager.len() > 128 {
        errors.push(FieldError::too_long("fieldManager", 128));
    }
    for (at, character) in manager.char_indices().filter(|(_, character)| character.is_control()) {
        let why = format!("invalid character U+{:04X} (at position {at})", u32::from(character));
        errors.push(FieldError::invalid("fieldManager", manager, why));
    }
    errors.extend(check_dry_run(query.all("dryRun").collect()));
    let (validation, known) = (query.text("fieldValidation"), ["", "Ignore", "Strict", "Warn"]);
    if !known.contains(&validation) {
        errors.push(FieldError::unsupported("fieldValidation", validation, &known));
    }
    verdict(kind, errors)
}

fn check_dry_run(values: Vec<&str>) -> Option<FieldError> {
    values.iter().any(|value| *value != "All").then(|| FieldError::unsupported("dryRun", &values, &["All"]))
}

fn verdict(kind: &str, errors: Vec<FieldError>) -> ApiResult<()> {
    if errors.is_empty() { Ok(()) } else { Err(ApiError::invalid("meta.k8s.io", kind, "", errors)) }
}

#[derive(Default)]
pub struct DeleteOptions {
    pub grace_seconds: Option<i64>,
    pub policy: Option<Propagation>,
    /// The old way to ask for no orphans, which is answered with 202 if the object lingers.
    pub cascades: bool,
    pub uid: Option<String>,
    pub version: Option<String>,
    pub dry_run: bool,
    /// As they were decoded.
    pub sent: Value,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Propagation {
    Orphan,
    Background,
    Foreground,
}

impl DeleteOptions {
    /// From the body, or without one from the query.
    pub fn of(request: &Request<'_>) -> ApiResult<Self> {
        if !request.body.is_empty() || request.sent().is_some() {
            let options = body::parse(request, true)?.value;
            if !matches!(text(&options["kind"]), "" | "DeleteOptions") {
                return Err(ApiError::bad_request("decoded object cannot be converted to DeleteOptions"));
            }
            return Self::parse(options);
        }
        let query = request.query;
        let grace = query.get("gracePeriodSeconds").map(|seconds| {
            let malformed = |_| ApiError::bad_request(format!("strconv.ParseInt: parsing {seconds:?}: invalid syntax"));
            seconds.parse::<i64>().map_err(malformed)
        });
        let (uid, version) = (query.get("uid"), query.get("resourceVersion"));
        Self::parse(json!({
            "gracePeriodSeconds": grace.transpose()?,
            "propagationPolicy": query.get("propagationPolicy"),
            "orphanDependents": query.flag("orphanDependents"),
            "preconditions": uid.or(version).map(|_| json!({"uid": uid, "resourceVersion": version})),
            "dryRun": query.all("dryRun").collect::<Vec<_>>(),
        }))
    }

    pub fn parse(mut options: Value) -> ApiResult<Self> {
        static SCHEMA: LazyLock<&Schema> =
            LazyLock::new(|| Schema::builtin("meta/v1", "DeleteOptions").unwrap_or(Schema::any()));
        schema::decode(&SCHEMA, &mut options).map_err(|error| ApiError::bad_request(error.0))?;
        let (named, orphans) = (options["propagationPolicy"].as_str(), options["orphanDependents"].as_bool());
        let mut errors = Vec::new();
        if named.is_some() && orphans.is_some() {
            let why = "orphanDependents and deletionPropagation cannot be both set";
            errors.push(FieldError::invalid("propagationPolicy", named, why));
        }
        let policy = match named {
            None => orphans.map(|orphans| if orphans { Propagation::Orphan } else { Propagation::Background }),
            Some("Orphan") => Some(Propagation::Orphan),
            Some("Background") => Some(Propagation::Background),
            Some("Foreground") => Some(Propagation::Foreground),
            Some(_) => {
                errors.push(FieldError::unsupported(
                    "propagationPolicy",
                    named,
                    &["Foreground", "Background", "Orphan", "nil"],
                ));
                None
            }
        };
        let dry_run = items(&options["dryRun"]);
        errors.extend(check_dry_run(dry_run.iter().map(text).collect()));
        verdict("DeleteOptions", errors)?;
        let precondition = |key| options["preconditions"][key].as_str().map(str::to_owned);
        Ok(Self {
            grace_seconds: options["gracePeriodSeconds"].as_i64().map(|seconds| if seconds < 0 { 1 } else { seconds }),
            policy,
            cascades: orphans == Some(false),
            uid: precondition("uid"),
            version: precondition("resourceVersion"),
            dry_run: !dry_run.is_empty(),
            sent: options.clone(),
        })
    }
}
