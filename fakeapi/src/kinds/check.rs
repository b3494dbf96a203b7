//! A cursor for validation: a value, the way to it, and somewhere to complain. A path is spelled out only for an error.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::fmt::{self, Display};

use serde::Serialize;
use towtank_machinery::json::{self, Value, items, text};
use towtank_machinery::quantity::Quantity;

use super::values::{lookup, quantity};
use crate::error::FieldError;
use crate::names;

pub const NON_NEGATIVE: &str = "must be greater than or equal to 0";

#[derive(Clone, Copy)]
pub struct At<'a> {
    /// Null when absent.
    pub value: &'a Value,
    parent: Option<&'a At<'a>>,
    step: Step<'a>,
    errors: &'a RefCell<Vec<FieldError>>,
}

#[derive(Clone, Copy)]
enum Step<'a> {
    Field(&'a str),
    Key(&'a str),
    Index(usize),
}

pub fn errors_of(object: &Value, validate: impl FnOnce(At<'_>)) -> Vec<FieldError> {
    let errors = RefCell::default();
    validate(At { value: object, parent: None, step: Step::Field(""), errors: &errors });
    errors.into_inner()
}

/// Moving and reading.
impl<'a> At<'a> {
    fn step<'b>(&'b self, step: Step<'b>, value: &'b Value) -> At<'b> {
        At { value, parent: Some(self), step, errors: self.errors }
    }

    /// Follows field names joined by dots.
    pub fn at<'b>(&'b self, path: &'b str) -> At<'b> {
        self.step(Step::Field(path), lookup(self.value, path))
    }

    pub fn present<'b>(&'b self, path: &'b str) -> Option<At<'b>> {
        Some(self.at(path)).filter(At::exists)
    }

    /// Puts a value where upstream reports it, when that is not where it lies.
    pub fn shown_as<'b>(&'b self, path: &'b str, value: &'b Value) -> At<'b> {
        self.step(Step::Field(path), value)
    }

    pub fn key<'b>(&'b self, key: &'b str) -> At<'b> {
        self.step(Step::Key(key), &self.value[key])
    }

    pub fn index(&self, index: usize) -> At<'_> {
        self.step(Step::Index(index), &self.value[index])
    }

    pub fn items(&self) -> impl Iterator<Item = At<'_>> {
        (0..items(self.value).len()).map(|index| self.index(index))
    }

    pub fn entries(&self) -> impl Iterator<Item = (&str, At<'_>)> {
        self.value
            .as_object()
            .into_iter()
            .flatten()
            .map(|(key, value)| (key.as_str(), self.step(Step::Key(key), value)))
    }

    pub fn exists(&self) -> bool {
        !self.value.is_null()
    }

    pub fn has(&self, path: &str) -> bool {
        !lookup(self.value, path).is_null()
    }

    pub fn text(&self) -> &'a str {
        text(self.value)
    }

    pub fn text_at(&self, path: &str) -> &'a str {
        text(lookup(self.value, path))
    }

    /// Zero when absent.
    pub fn int(&self) -> i64 {
        self.value.as_i64().unwrap_or_default()
    }

    pub fn int_at(&self, path: &str) -> Option<i64> {
        lookup(self.value, path).as_i64()
    }

    pub fn quantity(&self) -> Quantity {
        quantity(self.value)
    }

    pub fn count(&self) -> usize {
        self.value.as_object().map_or(items(self.value).len(), json::Map::len)
    }
}

/// Complaining.
impl<'a> At<'a> {
    #[cold]
    pub fn report(&self, error: FieldError) {
        self.errors.borrow_mut().push(error);
    }

    pub fn error_count(&self) -> usize {
        self.errors.borrow().len()
    }

    /// Most fields that can be absent are strings, which Go shows as `""`.
    fn shown(&self) -> &Value {
        static EMPTY: Value = Value::String(json::Text::new_static(""));
        if self.exists() { self.value } else { &EMPTY }
    }

    #[cold]
    pub fn required(&self, detail: impl Display) {
        self.report(FieldError::required(self, detail));
    }

    #[cold]
    pub fn invalid(&self, detail: impl Display) {
        self.invalid_as(self.shown(), detail);
    }

    #[cold]
    pub fn invalid_as(&self, value: impl Serialize, detail: impl Display) {
        self.report(FieldError::invalid(self, value, detail));
    }

    /// Invalid, with no value shown.
    #[cold]
    pub fn refused(&self, detail: impl Display) {
        self.report(FieldError {
            reason: "FieldValueInvalid",
            field: self.to_string(),
            message: format!("Invalid value: {detail}"),
        });
    }

    #[cold]
    pub fn forbidden(&self, detail: impl Display) {
        self.report(FieldError::forbidden(self, detail));
    }

    #[cold]
    pub fn not_found(&self) {
        self.report(FieldError::not_found(self, self.shown()));
    }

    #[cold]
    pub fn unsupported(&self, supported: &[&str]) {
        self.report(FieldError::unsupported(self, self.shown(), supported));
    }

    #[cold]
    pub fn too_long(&self, limit: usize) {
        self.report(FieldError::too_long(self, limit));
    }

    pub fn at_most_items(&self, limit: usize) {
        if self.count() > limit {
            self.report(FieldError::too_many(self, self.count(), limit));
        }
    }

    /// Whether the string or list has any content. If not, it is reported as required.
    pub fn require(&self) -> bool {
        let given = self.exists() && self.value != "";
        if !given {
            self.required("");
        }
        given
    }

    pub fn one_of(&self, supported: &[&str]) {
        if !supported.contains(&self.text()) {
            self.unsupported(supported);
        }
    }

    pub fn optional_one_of(&self, supported: &[&str]) {
        if self.exists() {
            self.one_of(supported);
        }
    }

    pub fn required_one_of(&self, supported: &[&str]) {
        if self.require() {
            self.one_of(supported);
        }
    }

    pub fn check(&self, grammar: fn(&str) -> Vec<String>) {
        self.check_text(self.text(), grammar);
    }

    pub fn check_text(&self, text: &str, grammar: fn(&str) -> Vec<String>) {
        for problem in grammar(text) {
            self.invalid_as(text, problem);
        }
    }

    pub fn check_optional(&self, grammar: fn(&str) -> Vec<String>) {
        if !self.text().is_empty() {
            self.check(grammar);
        }
    }

    pub fn check_required(&self, grammar: fn(&str) -> Vec<String>) {
        if self.require() {
            self.check(grammar);
        }
    }

    pub fn unique(&self, seen: &mut BTreeSet<String>) {
        if !seen.insert(self.text().to_owned()) {
            self.report(FieldError::duplicate(self, self.shown()));
        }
    }

    pub fn non_negative(&self) {
        if self.int() < 0 {
            self.invalid(NON_NEGATIVE);
        }
    }

    pub fn all_non_negative(&self, fields: &[&str]) {
        fields.iter().for_each(|field| self.at(field).non_negative());
    }

    pub fn within(&self, low: i64, high: i64) {
        if self.exists() && !(low..=high).contains(&self.int()) {
            self.invalid(format_args!("must be between {low} and {high}, inclusive"));
        }
    }

    /// The field at `path` must be as it is in `old`, an earlier version of this value.
    pub fn immutable(&self, path: &str, old: &Value) {
        let (new, old) = (self.at(path), lookup(old, path));
        if new.value != old {
            new.invalid_as(if old.is_string() { new.shown() } else { new.value }, "field is immutable");
        }
    }

    pub fn labels(&self) {
        names::validate_labels(self.value, self, &mut self.errors.borrow_mut());
    }

    pub fn annotations(&self) {
        names::validate_annotations(self.value, self, &mut self.errors.borrow_mut());
    }

    pub fn label_selector(&self) {
        self.at("matchLabels").labels();
        for requirement in self.at("matchExpressions").items() {
            requirement.operator_and_values();
            requirement.at("key").check(names::qualified_name);
            requirement.at("values").items().for_each(|value| value.check(names::label_value));
        }
    }

    /// The rules that label and node selectors share.
    pub fn operator_and_values(&self) {
        let values = self.at("values");
        match self.text_at("operator") {
            "In" | "NotIn" if values.count() == 0 => {
                values.required("must be specified when `operator` is 'In' or 'NotIn'")
            }
            "Exists" | "DoesNotExist" if values.count() > 0 => {
                values.forbidden("may not be specified when `operator` is 'Exists' or 'DoesNotExist'");
            }
            "In" | "NotIn" | "Exists" | "DoesNotExist" => {}
            _ => self.at("operator").invalid("not a valid selector operator"),
        }
    }

    /// A list of the standard `Condition` type.
    pub fn conditions(&self) {
        let mut kinds = BTreeSet::new();
        for condition in self.items() {
            condition.at("type").unique(&mut kinds);
            condition.at("type").check(names::qualified_name);
            condition.at("status").one_of(&["False", "True", "Unknown"]);
            condition.at("lastTransitionTime").require();
            condition.at("reason").require();
        }
    }

    /// A count or a percentage, which is not negative. Gives the number in it.
    pub fn int_or_percent(&self) -> i64 {
        let Some(text) = self.value.as_str() else {
            self.non_negative();
            return self.int();
        };
        percent(text).unwrap_or_else(|| {
            self.invalid(
                "a valid percent string must be a numeric string followed by an ending '%' (e.g. '1%',  or '93%', \
                 regex used for validation is '[0-9]+%')",
            );
            0
        })
    }

    pub fn at_most_100_percent(&self) {
        if percent(self.text()).is_some_and(|percent| percent > 100) {
            self.invalid("must not be greater than 100%");
        }
    }
}

fn percent(text: &str) -> Option<i64> {
    text.strip_suffix('%').filter(|digits| digits.bytes().all(|byte| byte.is_ascii_digit()))?.parse().ok()
}

impl Display for At<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(parent) = self.parent else { return Ok(()) };
        match self.step {
            Step::Field("") => write!(f, "{parent}"),
            Step::Field(name) if parent.parent.is_none() => f.write_str(name),
            Step::Field(name) => write!(f, "{parent}.{name}"),
            Step::Key(key) => write!(f, "{parent}[{key}]"),
            Step::Index(index) => write!(f, "{parent}[{index}]"),
        }
    }
}
