//! A trigger's parameters, from its metadata, its authentication and the target's environment.

use std::{cell::RefCell, time::Duration};

use towtank_runtime::{Labels, duration};

use crate::api::{Trigger, parse_bool};

pub struct Parameters<'a> {
    pub trigger: &'a Trigger,
    pub authentication: Labels,
    pub environment: Labels,
    /// The provider of the pod identity, or empty.
    pub identity: String,
    /// Whether the trigger feeds a formula, so that it needs no target of its own.
    pub feeds_formula: bool,
    /// What would change the outcome upstream, but not here.
    pub unmodelled: RefCell<Vec<String>>,
}

impl Parameters<'_> {
    pub fn text(&self, key: &str) -> Option<&str> {
        filled(&self.trigger.metadata, key)
    }

    pub fn required(&self, key: &str) -> Result<&str, String> {
        self.text(key).ok_or_else(|| format!("missing required parameter {key:?} in [triggerMetadata]"))
    }

    /// From the authentication, or else the variable that `KEYFromEnv` names.
    pub fn secret(&self, key: &str) -> Option<&str> {
        self.in_authentication(key).or_else(|| self.in_environment(key))
    }

    pub fn in_authentication(&self, key: &str) -> Option<&str> {
        filled(&self.authentication, key)
    }

    pub fn in_environment(&self, key: &str) -> Option<&str> {
        filled(&self.environment, self.text(&format!("{key}FromEnv"))?)
    }

    pub fn anywhere(&self, key: &str) -> Option<&str> {
        self.text(key).or_else(|| self.secret(key))
    }

    /// With no default, it is required.
    pub fn number(&self, key: &str, default: Option<f64>) -> Result<f64, String> {
        self.parsed(key, default, "a number", |text| text.parse().ok().filter(|number: &f64| number.is_finite()))
    }

    pub fn integer(&self, key: &str, default: Option<f64>) -> Result<f64, String> {
        self.parsed(key, default, "a whole number", |text| Some(text.parse::<i64>().ok()? as f64))
    }

    pub fn flag(&self, key: &str, default: bool) -> Result<bool, String> {
        self.parsed(key, Some(default), "a boolean", parse_bool)
    }

    /// A bare number is milliseconds.
    pub fn duration(&self, key: &str, default: Duration) -> Result<Duration, String> {
        let parse = |text: &str| text.parse().map(Duration::from_millis).or_else(|_| duration::parse(text)).ok();
        self.parsed(key, Some(default), "a duration", parse).map(|given| if given.is_zero() { default } else { given })
    }

    /// `a=1,b=2`
    pub fn pairs(&self, key: &str) -> Result<Vec<(String, String)>, String> {
        let pair = |pair: &str| pair.split_once('=').map(|(name, value)| (name.trim().into(), value.trim().into()));
        self.parsed(key, Some(Vec::new()), "a list of key=value", |text| text.split(',').map(pair).collect())
    }

    /// The first choice is the default.
    pub fn one_of(&self, key: &str, choices: &[&'static str]) -> Result<&'static str, String> {
        let given = self.text(key).unwrap_or(choices[0]);
        let known = choices.iter().copied().find(|choice| *choice == given);
        known.ok_or_else(|| format!("parameter {key:?} value {given:?} must be one of [{}]", choices.join(" ")))
    }

    pub fn not_modelled(&self, what: &str) {
        self.unmodelled.borrow_mut().push(format!("{what} of a {} trigger", self.trigger.kind));
    }

    fn parsed<T>(
        &self,
        key: &str,
        default: Option<T>,
        wanted: &str,
        parse: impl Fn(&str) -> Option<T>,
    ) -> Result<T, String> {
        match (self.required(key), default) {
            (Ok(text), _) => {
                parse(text).ok_or_else(|| format!("unable to set param {key:?} value {text:?}: it is not {wanted}"))
            }
            (Err(missing), default) => default.ok_or(missing),
        }
    }
}

fn filled<'a>(map: &'a Labels, key: &str) -> Option<&'a str> {
    map.get(key).map(|value| value.trim()).filter(|value| !value.is_empty())
}
