//! Deletion: at once, after a grace period, or when the finalizers are gone.

use std::sync::Arc;

use http::Response;
use jiff::{SignedDuration, Timestamp};
use towtank_machinery::hooks::Operation;
use towtank_machinery::json::{Value, items, json, text};

use super::options::{DeleteOptions, Propagation};
use super::{Target, commit, metadata_mut, remove};
use crate::context::{Asked, Context, format_time};
use crate::error::{ApiError, ApiResult};
use crate::read::{self, Presenter};
use crate::request::Request;
use crate::resource::Resource;
use crate::store::Stored;
use crate::{Body, admission};

const ORPHAN: &str = "orphan";
const FOREGROUND: &str = "foregroundDeletion";
const GRACE: &str = "deletionGracePeriodSeconds";
const DEADLINE: &str = "deletionTimestamp";

pub struct Deletion {
    object: Arc<Stored>,
    gone: bool,
}

pub fn serve_delete(
    cx: &Context<'_>,
    request: &Request<'_>,
    target: Target<'_>,
    presenter: &Presenter,
) -> ApiResult<Response<Body>> {
    let options = DeleteOptions::of(request)?;
    let cx = &Context { asked: Asked::Deletion { options: &options.sent, of_collection: false }, ..cx.clone() };
    let uid = target.require(cx).map(|stored| stored.value["metadata"]["uid"].clone());
    let Deletion { object, gone } = delete(cx, target, &options)?;
    let resource = target.resource;
    if !gone || resource.returns_deleted {
        return presenter.object(cx.calls, if !gone && options.cascades { 202 } else { 200 }, &object);
    }
    let mut details = json!({"name": target.name, "kind": resource.plural, "uid": uid?});
    if !resource.group.is_empty() {
        details["group"] = resource.group.as_str().into();
    }
    let status = json!({"kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Success", "details": details});
    Ok(presenter.plain(200, &status))
}

pub fn serve_delete_collection(
    cx: &Context<'_>,
    request: &Request<'_>,
    target: Target<'_>,
    presenter: &Presenter,
) -> ApiResult<Response<Body>> {
    let options = DeleteOptions::of(request)?;
    let cx = &Context { asked: Asked::Deletion { options: &options.sent, of_collection: true }, ..cx.clone() };
    let page = read::select(cx, request, target)?;
    let mut outcome = Ok(());
    for stored in &page.objects {
        match delete(cx, Target { name: stored.namespace_and_name().1, ..target }, &options) {
            // Going on gathers the webhook calls for all the objects in one attempt.
            Err(error) if cx.calls.is_waiting() => outcome = Err(error),
            Err(error) if error.code != 404 => {
                cx.state.store.borrow_mut().publish();
                return Err(error);
            }
            _ => {}
        }
    }
    outcome?;
    presenter.list(cx.calls, &page.objects, page.metadata)
}

pub fn delete(cx: &Context<'_>, target: Target<'_>, options: &DeleteOptions) -> ApiResult<Deletion> {
    let cx = &Context { dry_run: cx.dry_run || options.dry_run, ..cx.clone() };
    let current = target.current(cx)?.ok_or_else(|| target.not_found())?;
    let (rules, old) = (target.rules(cx), current.for_rules(target));
    check_preconditions(&rules, &old["metadata"], options)?;
    if let Asked::Deletion { of_collection, .. } = cx.asked {
        // By now upstream has put the grace period that applies in the options.
        let mut settled = options.sent.clone();
        if let Some(seconds) = rules.strategy.grace_period(&old, options.grace_seconds) {
            settled["gracePeriodSeconds"] = seconds.into();
        }
        let cx = &Context { asked: Asked::Deletion { options: &settled, of_collection }, ..cx.clone() };
        admission::validate(&target.write(cx, &rules, Operation::Delete, Some(&old)), &old)?;
    }
    if rules.storage == "jobs.batch" && options.policy.is_none() {
        cx.warn(
            "child pods are preserved by default when jobs are deleted; set propagationPolicy=Background to remove them \
             or set propagationPolicy=Orphan to suppress this warning",
        );
    }
    let (object, lingers) = match plan(&rules, &old, options, cx.now) {
        Plan::Leave => (current.stored, true),
        Plan::Remove => (current.stored, false),
        Plan::Mark { object, lingers } => (commit(cx, &rules, object, Some(&current.stored))?, lingers),
    };
    Ok(Deletion { object: if lingers { object } else { remove(cx, &rules, &object) }, gone: !lingers })
}

enum Plan {
    /// It is already on its way.
    Leave,
    Remove,
    /// A pod with no grace is marked before it goes, and watchers see both.
    Mark {
        object: Value,
        lingers: bool,
    },
}

fn plan(rules: &Resource, old: &Value, options: &DeleteOptions, now: Timestamp) -> Plan {
    let metadata = &old["metadata"];
    let deadline = text(&metadata[DEADLINE]).parse::<Timestamp>().ok();
    let held = rules.strategy.holds_deletion(old);
    let grace = match (deadline, metadata[GRACE].as_i64().unwrap_or(0)) {
        (Some(_), _) if held => return Plan::Leave,
        (Some(_), 0) => None,
        (Some(deadline), granted) => match options.grace_seconds.filter(|asked| *asked < granted) {
            None => return Plan::Leave,
            Some(asked) if later(deadline, asked - granted) < now => Some((now, asked.min(1))),
            Some(asked) => Some((later(deadline, asked - granted), asked)),
        },
        (None, _) => {
            rules.strategy.grace_period(old, options.grace_seconds).map(|seconds| (later(now, seconds), seconds))
        }
    };
    let finalizers = finalizers(rules, metadata, options);
    let lingers = held || !finalizers.is_empty() || grace.is_some_and(|(_, seconds)| seconds > 0);
    if !lingers && grace.is_none() {
        return Plan::Remove;
    }
    let (due, seconds) = grace.unwrap_or((deadline.map_or(now, |deadline| deadline.min(now)), 0));
    let mut object = old.clone();
    let marked = metadata_mut(&mut object);
    marked.insert(DEADLINE.into(), format_time(due).into());
    marked.remove("finalizers");
    marked.extend((!finalizers.is_empty()).then(|| ("finalizers".into(), finalizers.into())));
    if !held {
        marked.insert(GRACE.into(), seconds.into());
        if let Some(generation) = metadata["generation"].as_i64().filter(|_| deadline.is_none()) {
            marked.insert("generation".into(), generation.saturating_add(1).into());
        }
    }
    if deadline.is_none() && lingers {
        rules.strategy.mark_deleted(&mut object);
    }
    Plan::Mark { object, lingers }
}

fn later(time: Timestamp, seconds: i64) -> Timestamp {
    time.saturating_add(SignedDuration::from_secs(seconds)).unwrap_or(time)
}

/// The object's finalizers, with the one for the garbage collector that the policy calls for.
fn finalizers<'a>(rules: &Resource, metadata: &'a Value, options: &DeleteOptions) -> Vec<&'a str> {
    let mut finalizers: Vec<&str> = items(&metadata["finalizers"]).iter().map(text).collect();
    let for_collector = |name: &&str| matches!(*name, ORPHAN | FOREGROUND);
    let wanted = match options.policy {
        _ if rules.storage == "events" => return finalizers,
        Some(Propagation::Orphan) => Some(ORPHAN),
        Some(Propagation::Foreground) => Some(FOREGROUND),
        Some(Propagation::Background) => None,
        None => finalizers.iter().copied().find(for_collector).or(rules.orphans_by_default.then_some(ORPHAN)),
    };
    finalizers.retain(|name| !for_collector(name) || Some(*name) == wanted);
    finalizers.extend(wanted.filter(|name| !finalizers.contains(name)));
    finalizers
}

fn check_preconditions(rules: &Resource, metadata: &Value, options: &DeleteOptions) -> ApiResult<()> {
    let preconditions = [
        ("UID", &options.uid, &metadata["uid"], "deleted and then recreated"),
        ("ResourceVersion", &options.version, &metadata["resourceVersion"], "modified"),
    ];
    for (what, wanted, actual, fate) in preconditions {
        let actual = text(actual);
        if let Some(wanted) = wanted.as_ref().filter(|wanted| *wanted != actual) {
            let why = format!(
                "the {what} in the precondition ({wanted}) does not match the {what} in record ({actual}). The object \
                 might have been {fate}"
            );
            // Upstream names the kind here, where every other conflict names the resource.
            let as_kind = Resource::new(&rules.group, &rules.version, &rules.kind, &rules.kind);
            return Err(ApiError::conflict(&as_kind, text(&metadata["name"]), why));
        }
    }
    Ok(())
}
