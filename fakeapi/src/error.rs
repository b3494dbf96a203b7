//! Failures, worded as kube-apiserver words them.

use std::borrow::Cow;
use std::fmt::Display;

pub use towtank_machinery::field::{FieldError, aggregate};
use towtank_machinery::json::{Map, Value, json};

use crate::resource::Resource;

pub type ApiResult<T> = Result<T, ApiError>;

/// A failure `Status`.
#[derive(Clone, Debug, PartialEq)]
pub struct ApiError {
    pub code: u16,
    pub reason: Cow<'static, str>,
    pub message: String,
    pub details: Option<Box<Details>>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Details {
    pub name: String,
    pub group: String,
    pub kind: String,
    pub causes: Vec<Cause>,
    pub retry_after_seconds: u32,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Cause {
    pub reason: String,
    pub message: String,
    pub field: String,
}

impl ApiError {
    #[cold]
    pub fn new(code: u16, reason: &'static str, message: impl Into<String>) -> Self {
        Self { code, reason: reason.into(), message: message.into(), details: None }
    }

    /// With the reason that usually goes with the code.
    #[cold]
    pub fn with_code(code: u16, message: impl Into<String>) -> Self {
        let reason = match code {
            400 => "BadRequest",
            401 => "Unauthorized",
            403 => "Forbidden",
            404 => "NotFound",
            409 => "Conflict",
            422 => "Invalid",
            429 => "TooManyRequests",
            500 => "InternalError",
            503 => "ServiceUnavailable",
            _ => "",
        };
        Self::new(code, reason, message)
    }

    #[cold]
    pub fn too_large(why: impl Display) -> Self {
        Self::new(413, "RequestEntityTooLarge", format!("Request entity too large: {why}"))
    }

    pub fn body_too_large() -> Self {
        Self::too_large(format_args!("limit is {}", crate::MAX_BODY_BYTES))
    }

    #[cold]
    pub fn bad_request(message: impl Into<String>) -> Self {
        Self::new(400, "BadRequest", message)
    }

    pub fn unauthorized() -> Self {
        Self::new(401, "Unauthorized", "Unauthorized")
    }

    #[cold]
    pub fn forbidden(resource: &Resource, name: &str, why: impl Display) -> Self {
        let subject = resource.qualified_name();
        let message = if name.is_empty() {
            format!("{subject} is forbidden: {why}")
        } else {
            format!("{subject} {name:?} is forbidden: {why}")
        };
        Self::new(403, "Forbidden", message).about(&resource.group, &resource.plural, name)
    }

    #[cold]
    pub fn not_found(resource: &Resource, name: &str) -> Self {
        let message = format!("{} {name:?} not found", resource.qualified_name());
        Self::new(404, "NotFound", message).about(&resource.group, &resource.plural, name)
    }

    pub fn unknown_path() -> Self {
        Self::new(404, "NotFound", "the server could not find the requested resource").about("", "", "")
    }

    #[cold]
    pub fn method_not_allowed() -> Self {
        Self::new(405, "MethodNotAllowed", "the server does not allow this method on the requested resource")
            .about("", "", "")
    }

    #[cold]
    pub fn already_exists(resource: &Resource, name: &str) -> Self {
        let message = format!("{} {name:?} already exists", resource.qualified_name());
        Self::new(409, "AlreadyExists", message).about(&resource.group, &resource.plural, name)
    }

    #[cold]
    pub fn conflict(resource: &Resource, name: &str, why: impl Display) -> Self {
        let message = format!("Operation cannot be fulfilled on {} {name:?}: {why}", resource.qualified_name());
        Self::new(409, "Conflict", message).about(&resource.group, &resource.plural, name)
    }

    #[cold]
    pub fn invalid(group: &str, kind: &str, name: &str, errors: Vec<FieldError>) -> Self {
        let subject = if group.is_empty() { kind.to_owned() } else { format!("{kind}.{group}") };
        let message = format!("{subject} {name:?} is invalid: {}", aggregate(&errors));
        let mut error = Self::new(422, "Invalid", message).about(group, kind, name);
        for FieldError { reason, field, message } in errors {
            error = error.with_cause(reason, message, field);
        }
        error
    }

    #[cold]
    pub fn internal(why: impl Display) -> Self {
        let why = why.to_string();
        Self::new(500, "InternalError", format!("Internal error occurred: {why}")).with_cause("", why, "")
    }

    /// What a plain Go error turns into: 500, with no reason.
    #[cold]
    pub fn unclassified(message: impl Into<String>) -> Self {
        Self::new(500, "", message)
    }

    /// Sets `details`. `kind` is the plural resource, except in a 422.
    pub fn about(mut self, group: &str, kind: &str, name: &str) -> Self {
        let details = self.details.get_or_insert_default();
        (details.group, details.kind, details.name) = (group.into(), kind.into(), name.into());
        self
    }

    pub fn with_cause(mut self, reason: &str, message: impl Into<String>, field: impl Into<String>) -> Self {
        let cause = Cause { reason: reason.into(), message: message.into(), field: field.into() };
        self.details.get_or_insert_default().causes.push(cause);
        self
    }

    pub fn retry_after(mut self, seconds: u32) -> Self {
        self.details.get_or_insert_default().retry_after_seconds = seconds;
        self
    }

    pub fn to_status(&self) -> Value {
        let mut status = without_empty([("message", self.message.as_str()), ("reason", &self.reason)]);
        status.extend([
            ("kind".into(), "Status".into()),
            ("apiVersion".into(), "v1".into()),
            ("metadata".into(), json!({})),
            ("status".into(), "Failure".into()),
            ("code".into(), self.code.into()),
        ]);
        if let Some(details) = &self.details {
            status.insert("details".into(), details.to_value());
        }
        status.into()
    }
}

impl Details {
    fn to_value(&self) -> Value {
        let mut details = without_empty([("name", &self.name), ("group", &self.group), ("kind", &self.kind)]);
        if !self.causes.is_empty() {
            let causes = self.causes.iter().map(|Cause { reason, message, field }| {
                Value::from(without_empty([("reason", reason), ("message", message), ("field", field)]))
            });
            details.insert("causes".into(), causes.collect());
        }
        if self.retry_after_seconds > 0 {
            details.insert("retryAfterSeconds".into(), self.retry_after_seconds.into());
        }
        details.into()
    }
}

fn without_empty<const N: usize>(fields: [(&str, &str); N]) -> Map {
    fields.into_iter().filter(|(_, text)| !text.is_empty()).map(|(key, text)| (key.into(), text.into())).collect()
}
