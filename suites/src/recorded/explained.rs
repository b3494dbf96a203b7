//! Checks that whatever waits at the end of a case has a specific cause.

use crate::json::{items, text};
use serde_json::Value;
use towtank::{Objects, Result, Tank};

/// Reasons that say only that something waits.
const VAGUE: [&str; 2] = ["has not been tried yet", "has not looked at it"];

/// A complaint for each Job, Workload and pod that waits for no named cause.
pub async fn unexplained(tank: &Tank) -> Result<Vec<String>> {
    let mut complaints = Vec::new();
    for objects in ["jobs.batch", "workloads", "pods"].map(Objects::of) {
        let explanation = match tank.explain(&objects).await {
            Err(error) if error.message().starts_with("there is no") => continue,
            explanation => serde_json::to_value(explanation?).expect("an explanation is JSON"),
        };
        let waiting = items(&explanation["objects"]).iter().filter(|account| account["waits"] == true);
        let vague = waiting.filter(|account| !items(&account["causes"]).iter().any(is_specific));
        complaints.extend(
            vague.map(|account| format!("{} waits for no named cause: {}", account["subject"], account["causes"])),
        );
    }
    Ok(complaints)
}

fn is_specific(cause: &Value) -> bool {
    let reason = text(&cause["reason"]);
    let is_bare = reason.trim_end().ends_with(':') || reason.is_empty();
    !is_bare && !VAGUE.iter().any(|words| reason.contains(words))
}
