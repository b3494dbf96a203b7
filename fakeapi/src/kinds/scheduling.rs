//! PriorityClasses, RuntimeClasses and Leases.

use super::cells::{age, row};
use super::check::At;
use super::pod::{resources, tolerations};
use super::rules::{PLAIN, Rules};
use super::values::{fill, int_at, name, text, text_at};
use crate::names;
use crate::strategy::Write;

pub const SYSTEM_PRIORITIES: [(&str, i64); 2] =
    [("system-node-critical", 2_000_001_000), ("system-cluster-critical", 2_000_000_000)];
const HIGHEST_USER_PRIORITY: i64 = 1_000_000_000;

pub const PRIORITY_CLASS: Rules = Rules {
    has_generation: true,
    defaults: |class| fill(class, "preemptionPolicy", "PreemptLowerPriority"),
    validate: validate_priority,
    cells: Some(|class, now| {
        row![
            name(class),
            int_at(class, "value"),
            class["globalDefault"] == true,
            age(class, now),
            text(&class["preemptionPolicy"])
        ]
    }),
    ..PLAIN
};

pub const RUNTIME_CLASS: Rules = Rules {
    create_on_update: true,
    unconditional_update: false,
    validate: |write, class| {
        class.at("handler").check(names::dns_label);
        resources::validate_overhead(class, "overhead", &class.value["overhead"]["podFixed"]);
        class.at("scheduling.nodeSelector").labels();
        tolerations(class.shown_as("scheduling.tolerations.tolerations", &class.value["scheduling"]["tolerations"]));
        if let Some(old) = write.old {
            class.immutable("handler", old);
        }
    },
    cells: Some(|class, now| row![name(class), text(&class["handler"]), age(class, now)]),
    ..PLAIN
};

pub const LEASE: Rules = Rules {
    create_on_update: true,
    unconditional_update: false,
    validate: |_, lease| {
        if let Some(duration) = lease.present("spec.leaseDurationSeconds").filter(|duration| duration.int() <= 0) {
            duration.invalid("must be greater than 0");
        }
        lease.at("spec.leaseTransitions").non_negative();
    },
    cells: Some(|lease, now| row![name(lease), text_at(lease, "spec.holderIdentity"), age(lease, now)]),
    ..PLAIN
};

fn validate_priority(write: &Write<'_>, class: At<'_>) {
    let (name, value) = (name(class.value), class.at("value"));
    if let Some(old) = write.old {
        if *value.value != old["value"] {
            value.forbidden("may not be changed in an update.");
        }
        return class.immutable("preemptionPolicy", old);
    }
    if name.starts_with("system-") {
        let why = match SYSTEM_PRIORITIES.iter().find(|(known, _)| *known == name) {
            Some((_, fixed)) if *fixed == value.int() => return,
            Some((_, fixed)) => format!("value of {name} PriorityClass must be {fixed}"),
            None => format!("{name} is not a known system priority class"),
        };
        class.at("metadata.name").forbidden(format_args!(
            "priority class names with 'system-' prefix are reserved for system use only. error: {why}"
        ));
    } else if value.int() > HIGHEST_USER_PRIORITY {
        value.forbidden(format_args!("maximum allowed value of a user defined priority is {HIGHEST_USER_PRIORITY}"));
    }
    class.at("preemptionPolicy").required_one_of(&["PreemptLowerPriority", "Never"]);
}
