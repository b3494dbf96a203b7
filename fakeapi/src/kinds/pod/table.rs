//! A pod's row in `kubectl get`.

use jiff::Timestamp;
use towtank_machinery::json::{Value, json};

use crate::kinds::cells::{age, or, or_none, row, since};
use crate::kinds::values::{condition, holds, int_at, items, items_at, name, text, text_at, time_at};

pub fn cells(pod: &Value, now: Timestamp) -> Vec<Value> {
    let sidecars: Vec<&Value> =
        items_at(pod, "spec.initContainers").iter().filter(|init| init["restartPolicy"] == "Always").collect();
    let is_sidecar = |status: &&Value| sidecars.iter().any(|sidecar| sidecar["name"] == status["name"]);
    let (init, main) = (items_at(pod, "status.initContainerStatuses"), items_at(pod, "status.containerStatuses"));

    let initializing = initialization(pod, &is_sidecar);
    let past_init = initializing.is_none() || holds(pod, "Initialized");
    let counted: Vec<&Value> =
        if past_init { init.iter().filter(is_sidecar).chain(main).collect() } else { init.iter().collect() };
    let ready =
        counted.iter().filter(|status| is_running_and_ready(status) && (past_init || is_sidecar(status))).count();
    let restarts: i64 = counted.iter().map(|status| int_at(status, "restartCount")).sum();
    let restarts = match counted.iter().filter_map(|status| time_at(status, "lastState.terminated.finishedAt")).max() {
        Some(last) if restarts > 0 => format!("{restarts} ({} ago)", since(Some(last), now)),
        _ => restarts.to_string(),
    };

    let gates = items_at(pod, "spec.readinessGates");
    let open = gates.iter().filter(|gate| holds(pod, text(&gate["conditionType"]))).count();
    row![
        name(pod),
        format!("{ready}/{}", items_at(pod, "spec.containers").len() + sidecars.len()),
        status(pod, initializing, past_init),
        restarts,
        age(pod, now),
        or_none(text_at(pod, "status.podIP")),
        or_none(text_at(pod, "spec.nodeName")),
        or_none(text_at(pod, "status.nominatedNodeName")),
        if gates.is_empty() { "<none>".to_owned() } else { format!("{open}/{}", gates.len()) },
    ]
}

pub fn conditions(pod: &Value) -> Option<Value> {
    let phase = text_at(pod, "status.phase");
    let message = if phase == "Failed" { "The pod failed." } else { "The pod has completed successfully." };
    super::is_finished(pod)
        .then(|| json!([{"type": "Completed", "status": "True", "reason": phase, "message": message}]))
}

fn is_running_and_ready(status: &Value) -> bool {
    status["ready"] == true && status["state"].get("running").is_some()
}

fn status(pod: &Value, initializing: Option<String>, past_init: bool) -> String {
    let reason = text_at(pod, "status.reason");
    if pod["metadata"].get("deletionTimestamp").is_some() {
        if reason == "NodeLost" {
            return "Unknown".into();
        } else if !super::is_finished(pod) {
            return "Terminating".into();
        }
    }
    let containers = if past_init { items_at(pod, "status.containerStatuses") } else { &[] };
    let gated = (condition(pod, "PodScheduled")["reason"] == "SchedulingGated").then(|| "SchedulingGated".to_owned());
    let status = containers.iter().find_map(trouble).or(initializing).or(gated);
    let status = status.unwrap_or_else(|| or(reason, text_at(pod, "status.phase")));
    if status != "Completed" || !containers.iter().any(is_running_and_ready) {
        return status;
    }
    if holds(pod, "Ready") { "Running" } else { "NotReady" }.into()
}

/// Why a container is not running.
fn trouble(status: &Value) -> Option<String> {
    if let Some(reason) = status["state"]["waiting"]["reason"].as_str() {
        return Some(reason.to_owned());
    }
    let ended = status["state"].get("terminated")?;
    Some(match (ended["reason"].as_str(), ended.get("signal")) {
        (Some(reason), _) => reason.to_owned(),
        (None, Some(signal)) => format!("Signal:{signal}"),
        (None, None) => format!("ExitCode:{}", ended["exitCode"]),
    })
}

/// How far the init containers have come, unless they are through.
fn initialization(pod: &Value, is_sidecar: &dyn Fn(&&Value) -> bool) -> Option<String> {
    let is_through = |status: &&Value| {
        status["state"]["terminated"]["exitCode"] == 0 || is_sidecar(status) && status["started"] == true
    };
    let (index, current) =
        items_at(pod, "status.initContainerStatuses").iter().enumerate().find(|(_, status)| !is_through(status))?;
    Some(match trouble(current).filter(|reason| reason != "PodInitializing") {
        Some(reason) => format!("Init:{reason}"),
        None => format!("Init:{index}/{}", items(&pod["spec"]["initContainers"]).len()),
    })
}
