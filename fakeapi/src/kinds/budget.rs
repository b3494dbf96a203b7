//! PodDisruptionBudgets.

use super::cells::{age, or, plain, row};
use super::check::At;
use super::rules::{PLAIN, Rules};
use super::values::{int_at, name};
use crate::resource::NameRule;
use crate::strategy::Write;

pub const BUDGET: Rules = Rules {
    name_rule: NameRule::PathSegment,
    has_generation: true,
    unconditional_update: false,
    validate,
    validate_status: |_, budget| {
        budget.at("status").all_non_negative(&[
            "disruptionsAllowed",
            "currentHealthy",
            "desiredHealthy",
            "expectedPods",
        ]);
        budget.at("status.conditions").conditions();
    },
    cells: Some(|budget, now| {
        let [least, most] = ["minAvailable", "maxUnavailable"].map(|field| or(plain(&budget["spec"][field]), "N/A"));
        row![name(budget), least, most, int_at(budget, "status.disruptionsAllowed"), age(budget, now)]
    }),
    ..PLAIN
};

fn validate(_: &Write<'_>, budget: At<'_>) {
    let spec = budget.at("spec");
    if spec.has("minAvailable") && spec.has("maxUnavailable") {
        spec.invalid("minAvailable and maxUnavailable cannot be both set");
    }
    for amount in [spec.at("minAvailable"), spec.at("maxUnavailable")] {
        amount.int_or_percent();
        amount.at_most_100_percent();
    }
    spec.at("selector").label_selector();
    spec.at("unhealthyPodEvictionPolicy").optional_one_of(&["AlwaysAllow", "IfHealthyBudget"]);
}
