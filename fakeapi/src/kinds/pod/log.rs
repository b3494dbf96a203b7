//! The log of a simulated pod: what its status says has happened to the container.

use std::future::poll_fn;

use bytes::Bytes;
use futures::{StreamExt, stream};
use towtank_machinery::json::Value;

use super::all_containers;
use crate::Body;
use crate::context::Context;
use crate::error::{ApiError, ApiResult};
use crate::kinds::values::{condition, items, items_at, text, text_at};
use crate::selector::Filter;
use crate::store::{Change, Item};
use crate::strategy::{Call, Payload};

const PLAIN: &str = "text/plain";

pub fn read(cx: &Context<'_>, call: &Call<'_>) -> ApiResult<Payload> {
    let pod = super::find(cx, call.namespace, call.name)?;
    let parameter = |name| call.query.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str());
    let container = choose_container(&pod, call.name, parameter("container").unwrap_or_default())?;
    if text_at(&pod, "spec.nodeName").is_empty() {
        return Ok(Payload::Raw { code: 204, content_type: PLAIN, body: Bytes::new() });
    }
    let is_set = |name| parameter(name).is_some_and(|flag| flag != "0" && !flag.eq_ignore_ascii_case("false"));
    let state = &status(&pod, container)[if is_set("previous") { "lastState" } else { "state" }];
    if is_set("previous") && state["terminated"].is_null() {
        let (name, pod) = (&container["name"], call.name);
        return Err(ApiError::bad_request(format!("previous terminated container {name} in pod {pod:?} not found")));
    }
    let lines = lifecycle(&pod, container, state);
    let tail = parameter("tailLines").and_then(|count| count.parse().ok()).unwrap_or(usize::MAX);
    let body = Bytes::from(lines[lines.len().saturating_sub(tail)..].concat());
    if is_set("follow") && state["terminated"].is_null() {
        return Ok(Payload::Stream { content_type: PLAIN, body: follow(cx, call, &pod, container, body) });
    }
    Ok(Payload::Raw { code: 200, content_type: PLAIN, body })
}

/// Goes on until this run of the container has ended, or the pod is gone.
fn follow(cx: &Context<'_>, call: &Call<'_>, pod: &Value, container: &Value, so_far: Bytes) -> Body {
    let mut store = cx.state.store.borrow_mut();
    let since = store.version();
    let feed = store.watch("pods", Filter::one(call.namespace, call.name), since, Vec::new());
    let news = stream::unfold(Some((feed.clone(), container.clone(), pod.clone())), |state| async {
        let (feed, container, seen) = state?;
        let Item::Object(change, stored) = poll_fn(|cx| feed.poll_next(cx)).await? else { return None };
        let (lines, is_over) = news(&seen, &stored.value, &container);
        let goes_on = !is_over && change != Change::Deleted;
        Some((Bytes::from(lines), goes_on.then(|| (feed, container, stored.value.clone()))))
    });
    let parts = stream::iter([so_far]).chain(news).filter(|part| std::future::ready(!part.is_empty()));
    Body::watch(parts.boxed(), feed)
}

/// The lines that a change of the pod adds, and whether they are the last.
fn news(before: &Value, pod: &Value, container: &Value) -> (String, bool) {
    let (then, now) = (status(before, container), status(pod, container));
    let has_ended = !now["state"]["terminated"].is_null();
    if !has_ended && now["lastState"]["terminated"] != then["lastState"]["terminated"] {
        return (end(container, &now["lastState"]["terminated"]).unwrap_or_default(), true);
    }
    let told = lifecycle(before, container, &then["state"]);
    (lifecycle(pod, container, &now["state"]).into_iter().filter(|line| !told.contains(line)).collect(), has_ended)
}

fn choose_container<'a>(pod: &'a Value, pod_name: &str, wanted: &str) -> ApiResult<&'a Value> {
    let spec = &pod["spec"];
    match items(&spec["containers"]) {
        [only] if wanted.is_empty() => Ok(only),
        _ if wanted.is_empty() => {
            let names: Vec<&str> = all_containers(spec).map(|container| text(&container["name"])).collect();
            let choices = names.join(" ");
            Err(ApiError::bad_request(format!(
                "a container name must be specified for pod {pod_name}, choose one of: [{choices}]"
            )))
        }
        _ => all_containers(spec)
            .find(|container| container["name"] == wanted)
            .ok_or_else(|| ApiError::bad_request(format!("container {wanted} is not valid for pod {pod_name}"))),
    }
}

fn status<'a>(pod: &'a Value, container: &Value) -> &'a Value {
    let mut statuses =
        items_at(pod, "status.containerStatuses").iter().chain(items_at(pod, "status.initContainerStatuses"));
    statuses.find(|status| status["name"] == container["name"]).unwrap_or(&Value::Null)
}

fn end(container: &Value, ended: &Value) -> Option<String> {
    let (time, name) = (ended["finishedAt"].as_str()?, text(&container["name"]));
    Some(format!("{time} {name} ended with exit code {}\n", ended["exitCode"]))
}

fn lifecycle(pod: &Value, container: &Value, state: &Value) -> Vec<String> {
    let (name, ended) = (text(&container["name"]), &state["terminated"]);
    let moments = [
        (&pod["metadata"]["creationTimestamp"], "the pod was created".to_owned()),
        (
            &condition(pod, "PodScheduled")["lastTransitionTime"],
            format!("it was bound to {}", text_at(pod, "spec.nodeName")),
        ),
        (state["running"].get("startedAt").unwrap_or(&ended["startedAt"]), format!("{name} started")),
    ];
    let mut lines = vec![format!(
        "This pod is simulated by towtank: no container runs, and {} was not pulled.\n",
        text(&container["image"])
    )];
    lines.extend(moments.iter().filter_map(|(time, what)| Some(format!("{} {what}\n", time.as_str()?))));
    lines.extend(end(container, ended));
    if let Some(reason) = state["waiting"]["reason"].as_str() {
        lines.push(format!("{name} is waiting: {reason}\n"));
    }
    lines
}
