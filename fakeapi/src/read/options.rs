//! The query of a list or a watch.

use crate::context::Context;
use crate::crd::built_in;
use crate::error::{ApiError, ApiResult, FieldError};
use crate::request::Query;
use crate::selector::Filter;
use crate::write::Target;

pub struct ListOptions<'a> {
    pub filter: Filter,
    pub version: Option<u64>,
    pub exact: bool,
    /// Zero for none, as is `timeout_seconds`.
    pub limit: usize,
    pub timeout_seconds: u64,
    pub continue_token: &'a str,
    pub send_initial_events: Option<bool>,
}

impl<'a> ListOptions<'a> {
    pub fn parse(cx: &Context<'_>, query: &'a Query, target: Target<'_>, watch: bool) -> ApiResult<Self> {
        let mut filter = Filter::new(query, target, &target.rules(cx))?;
        if built_in::are_hidden(cx, target.resource) {
            filter.exclude_label(built_in::LABEL);
        }
        let (limit, timeout_seconds) = (count(query, "limit")?, count(query, "timeoutSeconds")?);
        let errors = if watch { validate_watch(query) } else { validate_list(query) };
        if !errors.is_empty() {
            return Err(ApiError::invalid("meta.k8s.io", "ListOptions", "", errors));
        }
        let (version, matching) = (version(query, !watch)?, query.text("resourceVersionMatch"));
        Ok(Self {
            filter,
            version,
            exact: matching == "Exact"
                || matching.is_empty() && limit > 0 && version.is_some_and(|version| version > 0),
            limit: usize::try_from(limit).unwrap_or(0),
            timeout_seconds,
            continue_token: query.text("continue"),
            send_initial_events: query.flag("sendInitialEvents"),
        })
    }
}

fn count(query: &Query, name: &'static str) -> ApiResult<u64> {
    let Some(text) = query.get(name).filter(|text| !text.is_empty()) else { return Ok(0) };
    let malformed = |_| ApiError::bad_request(format!("strconv.ParseInt: parsing {text:?}: invalid syntax"));
    Ok(text.parse::<i64>().map_err(malformed)?.try_into().unwrap_or(0))
}

/// Only a list counts a malformed version as the caller's fault.
pub fn version(query: &Query, lists: bool) -> ApiResult<Option<u64>> {
    let Some(text) = query.get("resourceVersion").filter(|text| !text.is_empty()) else { return Ok(None) };
    text.parse().map(Some).map_err(|_| {
        let error = FieldError::invalid(
            "resourceVersion",
            text,
            format!("strconv.ParseUint: parsing {text:?}: invalid syntax"),
        );
        if lists {
            ApiError::bad_request(format!("invalid resource version: {error}"))
        } else {
            ApiError::unclassified(error.to_string())
        }
    })
}

/// Refuses a version from the future.
pub fn reached(cx: &Context<'_>, version: u64) -> ApiResult<()> {
    let current = cx.state.store.borrow().version();
    if version <= current {
        return Ok(());
    }
    let message = format!("Timeout: Too large resource version: {version}, current: {current}");
    let error = ApiError::new(504, "Timeout", message).retry_after(1);
    Err(error.with_cause("ResourceVersionTooLarge", "Too large resource version", ""))
}

const MATCH: &str = "resourceVersionMatch";

fn validate_list(query: &Query) -> Vec<FieldError> {
    let (mut errors, matching) = (Vec::new(), query.text(MATCH));
    if !matching.is_empty() {
        if query.text("resourceVersion").is_empty() {
            errors.push(FieldError::forbidden(
                MATCH,
                "resourceVersionMatch is forbidden unless resourceVersion is provided",
            ));
        }
        errors.extend(forbid_continue(query));
        if !matches!(matching, "Exact" | "NotOlderThan") {
            errors.push(FieldError::unsupported(MATCH, matching, &["Exact", "NotOlderThan", ""]));
        }
        if matching == "Exact" && query.text("resourceVersion") == "0" {
            errors.push(FieldError::forbidden(
                MATCH,
                "resourceVersionMatch \"exact\" is forbidden for resourceVersion \"0\"",
            ));
        }
    }
    if query.get("sendInitialEvents").is_some() {
        errors.push(FieldError::forbidden("sendInitialEvents", "sendInitialEvents is forbidden for list"));
    }
    errors
}

fn validate_watch(query: &Query) -> Vec<FieldError> {
    let (mut errors, matching) = (Vec::new(), query.text(MATCH));
    let streams = query.get("sendInitialEvents").is_some();
    if streams && matching != "NotOlderThan" {
        errors.push(FieldError::forbidden(
            MATCH,
            "sendInitialEvents requires setting resourceVersionMatch to NotOlderThan",
        ));
    }
    if !matching.is_empty() {
        if !streams {
            let why = "resourceVersionMatch is forbidden for watch unless sendInitialEvents is provided";
            errors.push(FieldError::forbidden(MATCH, why));
        }
        if matching != "NotOlderThan" {
            errors.push(FieldError::unsupported(MATCH, matching, &["NotOlderThan"]));
        }
        errors.extend(forbid_continue(query));
    }
    errors
}

fn forbid_continue(query: &Query) -> Option<FieldError> {
    let continues = !query.text("continue").is_empty();
    continues.then(|| FieldError::forbidden(MATCH, "resourceVersionMatch is forbidden when continue is provided"))
}
