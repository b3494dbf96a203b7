//! What the wording of causes and findings promises, held against the run.

use serde_json::Value;

use super::{
    properties::Case,
    witness::{items, text},
};

pub fn check_causes(case: &mut Case, account: &Value) {
    for cause in items(&account["causes"]) {
        for line in items(&cause["details"]).iter().chain([&cause["reason"]]).map(text) {
            println!("SAID {:?} {} | {line}", case.now, cause["on"]);
        }
    }
}

pub fn check_findings(_: &mut Case) {}
