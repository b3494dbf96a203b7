//! What admission adds to a pod.

use towtank_machinery::json::{Value, json};

use super::{NOT_READY, PRIORITY_CLASSES, Verdict, limit_range};
use crate::context::Context;
use crate::kinds::values::{amounts, entries, fill, int_at, items, list_at, name, text};

const TOLERATED_SECONDS: i32 = 300;

pub fn admit_new(cx: &Context<'_>, namespace: &str, pod: &mut Value) -> Verdict {
    let options = cx.options;
    if options.runs("LimitRanger") {
        limit_range::fill_in(cx, namespace, pod);
    }
    let spec = &mut pod["spec"];
    if *options.flags.admission_plugins.get("ServiceAccount").unwrap_or(&options.service_account_admission) {
        service_account(cx, namespace, spec)?;
    }
    if options.runs("Priority") {
        priority(cx, spec)?;
    }
    default_tolerations(cx, spec);
    if options.runs("RuntimeClass") { runtime_class(cx, spec) } else { Ok(()) }
}

/// A client that sends its own copy again need not know what admission added.
pub fn admit_update(cx: &Context<'_>, pod: &mut Value, old: &Value) {
    for field in ["priority", "preemptionPolicy"] {
        if let Some(value) = old["spec"].get(field).filter(|_| cx.options.runs("Priority")) {
            fill(&mut pod["spec"], field, value.clone());
        }
    }
    default_tolerations(cx, &mut pod["spec"]);
}

/// `default` counts as present, so no pod waits for it. No token is mounted, as nothing runs that could read it.
fn service_account(cx: &Context<'_>, namespace: &str, spec: &mut Value) -> Verdict {
    fill(spec, "serviceAccountName", "default");
    fill(spec, "serviceAccount", "default");
    let name = text(&spec["serviceAccountName"]);
    match cx.get("serviceaccounts", namespace, name) {
        Some(account) => account
            .get("imagePullSecrets")
            .into_iter()
            .for_each(|secrets| fill(spec, "imagePullSecrets", secrets.clone())),
        None if name == "default" => {}
        None => {
            return Err(format!(
                "error looking up service account {namespace}/{name}: serviceaccount {name:?} not found"
            ));
        }
    }
    Ok(())
}

fn priority(cx: &Context<'_>, spec: &mut Value) -> Verdict {
    let class = match spec["priorityClassName"].as_str() {
        Some(name) => Some(
            cx.get(PRIORITY_CLASSES, "", name).ok_or_else(|| format!("no PriorityClass with name {name} was found"))?,
        ),
        None => cx.list(PRIORITY_CLASSES, "").into_iter().find(|class| class.get("globalDefault").is_some()),
    };
    let (value, policy) = class
        .as_ref()
        .map_or((0, "PreemptLowerPriority"), |class| (int_at(class, "value"), text(&class["preemptionPolicy"])));
    if let Some(given) = spec.get("priority").filter(|given| **given != value) {
        return Err(format!(
            "the integer value of priority ({given}) must not be provided in pod spec; priority admission controller \
             computed {value} from the given PriorityClass name"
        ));
    }
    if let Some(given) = spec["preemptionPolicy"].as_str().filter(|given| *given != policy) {
        return Err(format!(
            "the string value of PreemptionPolicy ({given}) must not be provided in pod spec; priority admission \
             controller computed {policy} from the given PriorityClass name"
        ));
    }
    spec["priority"] = value.into();
    spec["preemptionPolicy"] = policy.into();
    if let Some(class) = &class {
        fill(spec, "priorityClassName", name(class));
    }
    Ok(())
}

fn default_tolerations(cx: &Context<'_>, spec: &mut Value) {
    if !cx.options.runs("DefaultTolerationSeconds") {
        return;
    }
    let tolerations = list_at(spec, &[], "tolerations");
    for key in [NOT_READY, "node.kubernetes.io/unreachable"] {
        let covers = |toleration: &Value| {
            ["", key].contains(&text(&toleration["key"])) && matches!(text(&toleration["effect"]), "" | "NoExecute")
        };
        if !tolerations.iter().any(covers) {
            tolerations.push(json!({
                "key": key,
                "operator": "Exists",
                "effect": "NoExecute",
                "tolerationSeconds": TOLERATED_SECONDS,
            }));
        }
    }
}

fn runtime_class(cx: &Context<'_>, spec: &mut Value) -> Verdict {
    let class = spec["runtimeClassName"].as_str().map(|name| {
        cx.get("runtimeclasses.node.k8s.io", "", name)
            .ok_or_else(|| format!("pod rejected: RuntimeClass {name:?} not found"))
    });
    let class = class.transpose()?;
    let class = class.unwrap_or_default();
    match (class["overhead"].get("podFixed"), spec.get("overhead")) {
        (Some(fixed), None) => spec["overhead"] = fixed.clone(),
        (Some(fixed), Some(given)) if amounts(fixed) != amounts(given) => {
            return Err("pod rejected: Pod's Overhead doesn't match RuntimeClass's defined Overhead".into());
        }
        (None, Some(_)) => {
            return Err("pod rejected: Pod Overhead set without corresponding RuntimeClass defined Overhead".into());
        }
        _ => {}
    }
    for (key, wanted) in entries(&class["scheduling"]["nodeSelector"]) {
        fill(&mut spec["nodeSelector"], key, wanted.clone());
        if spec["nodeSelector"][key] != *wanted {
            let (wanted, given) = (text(wanted), text(&spec["nodeSelector"][key]));
            return Err(format!(
                "conflict: runtimeClass.scheduling.nodeSelector[{key}] = {wanted}; pod.spec.nodeSelector[{key}] \
                 = {given}"
            ));
        }
    }
    for toleration in items(&class["scheduling"]["tolerations"]) {
        let tolerations = list_at(spec, &[], "tolerations");
        if !tolerations.contains(toleration) {
            tolerations.push(toleration.clone());
        }
    }
    Ok(())
}
