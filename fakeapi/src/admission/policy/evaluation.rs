//! Evaluates one policy's expressions on one request, with one parameter.
//!
//! Upstream: `Validate` in `pkg/admission/plugin/policy/validating/validator.go` of `k8s.io/apiserver`.

use towtank_machinery::json::{Value, items, text};

use crate::admission::matching::{conditions_hold, failed};
use crate::auth::{self, rbac};
use crate::cel::{self, CelValue, authorizer};
use crate::context::Attributes;
use crate::strategy::Write;

const MAX_MESSAGE_BYTES: usize = 5 * 1024;
const OUT_OF_BUDGET: &str =
    "validation failed due to running out of cost budget, no further validation rules will be run";

pub struct Failure {
    pub message: String,
    /// The validation's own, if it has one.
    pub reason: String,
    /// Nothing could be decided, so `failurePolicy` applies.
    pub is_error: bool,
}

impl Failure {
    pub fn error(message: String) -> Self {
        Self { message, reason: String::new(), is_error: true }
    }
}

#[derive(Default)]
pub struct Outcome {
    pub validations: Vec<Failure>,
    /// These deny whatever the binding's actions are.
    pub annotations: Vec<Failure>,
}

pub struct Evaluation<'a> {
    write: &'a Write<'a>,
    request: &'a Value,
    params: &'a Value,
    namespace: Value,
    /// Upstream evaluates each on first use, so an error counts only where the variable is read.
    variables: Vec<(&'a str, Result<CelValue, String>)>,
    spent: usize,
}

impl<'a> Evaluation<'a> {
    pub fn new(write: &'a Write<'a>, request: &'a Value, params: &'a Value) -> Self {
        Self { write, request, params, namespace: Value::Null, variables: Vec::new(), spent: 0 }
    }

    pub fn meets(&mut self, conditions: &Value) -> Result<bool, String> {
        conditions_hold(conditions, |source| match self.value(source)? {
            CelValue::Bool(verdict) => Ok(verdict),
            _ => Err("it must evaluate to a bool".into()),
        })
    }

    pub fn judge(mut self, spec: &'a Value) -> Outcome {
        let undecided = |why| Outcome { validations: vec![Failure::error(why)], ..Outcome::default() };
        match self.meets(&spec["matchConditions"]) {
            Ok(true) => {}
            Ok(false) => return Outcome::default(),
            Err(why) => return undecided(why),
        }
        self.namespace = self.write.cx.get("namespaces", "", self.write.namespace).unwrap_or_default();
        for variable in items(&spec["variables"]) {
            let value = self.value(text(&variable["expression"]));
            self.variables.push((text(&variable["name"]), value));
        }
        let validations = items(&spec["validations"]).iter().filter_map(|it| self.validate(it)).collect();
        let annotations = items(&spec["auditAnnotations"]).iter().map(|it| text(&it["valueExpression"]));
        let annotations = annotations.filter_map(|it| self.value(it).err().map(|why| Failure::error(failed(it, &why))));
        let outcome = Outcome { validations, annotations: annotations.collect() };
        if self.spent > cel::COST_BUDGET { undecided(OUT_OF_BUDGET.into()) } else { outcome }
    }

    fn validate(&mut self, validation: &Value) -> Option<Failure> {
        let source = text(&validation["expression"]);
        match self.value(source) {
            Ok(CelValue::Bool(true)) => return None,
            Ok(_) => {}
            Err(why) => return Some(Failure::error(failed(source, &why))),
        }
        let computed = match validation["messageExpression"].as_str().map(|source| self.value(source)) {
            Some(Ok(CelValue::String(message))) => message.trim().to_owned(),
            _ => String::new(),
        };
        let is_fit = |message: &&str| (1..=MAX_MESSAGE_BYTES).contains(&message.len()) && !message.contains('\n');
        let message = [computed.as_str(), text(&validation["message"]).trim()].into_iter().find(is_fit);
        let message = message.map_or_else(|| format!("failed expression: {}", source.trim()), str::to_owned);
        Some(Failure { message, reason: text(&validation["reason"]).into(), is_error: false })
    }

    fn value(&mut self, source: &str) -> Result<CelValue, String> {
        if self.spent > cel::COST_BUDGET {
            return Err(OUT_OF_BUDGET.into());
        }
        let (program, request) = (cel::compile(source)?, self.request);
        let inputs = [
            ("object", &request["object"]),
            ("oldObject", &request["oldObject"]),
            ("request", request),
            ("params", self.params),
            ("namespaceObject", &self.namespace),
        ];
        let read = |(name, value)| Some((name, cel::untyped(value, program.reads.field(name)?)));
        let mut bound: Vec<(&str, CelValue)> = inputs.into_iter().filter_map(read).collect();
        let is_read = |name: &str| program.reads.field("variables").is_some_and(|reads| reads.field(name).is_some());
        let used = || self.variables.iter().filter(|(name, _)| is_read(name));
        bound.push(("variables", cel::map(used().filter_map(|(name, it)| Some((name.to_string(), it.clone().ok()?))))));
        if program.reads.field("authorizer").is_some() {
            bound.push(("authorizer", authorizer::of(request)));
        }
        let cx = self.write.cx;
        let decide = |account: Option<&str>, attributes: &Attributes<'_>| {
            let user = account.map_or_else(|| cx.user.clone(), |account| auth::account(account).into());
            rbac::decide(cx, &user, attributes)
        };
        program.evaluate_with(bound, Some(&decide), &mut self.spent).map_err(|why| {
            let broken = used().find(|(name, _)| why.strip_prefix("no such key: ") == Some(name));
            match broken {
                Some((name, Err(cause))) => format!("composited variable {name:?} fails to evaluate: {cause}"),
                _ => why,
            }
        })
    }
}
