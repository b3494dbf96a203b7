//! Webhooks whose server is a simulated pod. On a real cluster it would answer, so failing would block every write.

use towtank_machinery::json::{Value, items, text};

use super::webhooks::{MUTATING, VALIDATING};
use crate::calls::Endpoint;
use crate::context::Context;

/// Whether the webhook is taken to allow the request as it is.
pub fn consents(cx: &Context<'_>, webhook: &Value, endpoint: &Endpoint) -> bool {
    let service = &webhook["clientConfig"]["service"];
    if service.is_null() || endpoint.is_routed(cx.options) || !has_ready_pod(cx, service) {
        return false;
    }
    // If one of the Service's webhooks is mounted here, its program is imitated, and has had its say.
    let is_behind_it = |other: &&Value| {
        ["namespace", "name"].iter().all(|key| other["clientConfig"]["service"][*key] == service[*key])
    };
    let hooks = cx.state.hooks.borrow();
    let configurations = [cx.list(MUTATING, ""), cx.list(VALIDATING, "")].concat();
    let all = configurations.iter().flat_map(|configuration| items(&configuration["webhooks"]));
    if !all.filter(is_behind_it).any(|other| hooks.imitates(other)) {
        cx.warn(format!("nothing runs behind the webhook {}, so towtank takes it to allow this", webhook["name"]));
    }
    true
}

fn has_ready_pod(cx: &Context<'_>, reference: &Value) -> bool {
    let (namespace, name) = (text(&reference["namespace"]), text(&reference["name"]));
    let has_port = |service: &Value| items(&service["spec"]["ports"]).iter().any(|it| it["port"] == reference["port"]);
    let is_served = |subset: &Value| items(&subset["addresses"]).iter().any(|it| it["targetRef"]["kind"] == "Pod");
    cx.get("services", namespace, name).is_some_and(|service| has_port(&service))
        && cx.get("endpoints", namespace, name).is_some_and(|found| items(&found["subsets"]).iter().any(is_served))
}
