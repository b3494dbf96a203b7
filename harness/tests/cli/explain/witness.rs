//! What happens in a plain run, as a client that only watches sees it.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures::StreamExt;
use serde_json::Value;
use towtank::{Scenario, hours, kube::api::WatchEvent, minutes};

use super::generated::OWNER_LABEL;

const WATCHED: [&str; 6] = [
    "/api/v1/pods",
    "/api/v1/nodes",
    "/apis/batch/v1/jobs",
    "/apis/apps/v1/deployments",
    "/apis/autoscaling.x-k8s.io/v1/provisioningrequests",
    "/apis/karpenter.sh/v1/nodeclaims",
];

/// By kind and name.
pub type State = BTreeMap<(String, String), Arc<Value>>;

pub struct Record {
    /// At the end of each instant in which it changed.
    states: Vec<(Duration, State)>,
    /// From several times after the steps.
    pub findings: Vec<(Duration, String)>,
    pub timeline: String,
}

impl Record {
    pub fn of(scenario: &str, until: Duration) -> Self {
        let scenario = Scenario::from_yaml(scenario).unwrap();
        let record = Arc::new(Mutex::new(vec![(Duration::ZERO, State::new())]));
        let run = towtank::run(scenario.cluster().lean().target("fake").unwrap(), async |tank| {
            let began = tokio::time::Instant::now();
            for path in WATCHED {
                let request = http::Request::get(format!("{path}?watch=true")).body(Vec::new()).unwrap();
                let (client, record) = (tank.client(), record.clone());
                tokio::spawn(async move {
                    let mut events = std::pin::pin!(client.request_events::<Value>(request).await.unwrap());
                    while let Some(event) = events.next().await {
                        note(&mut record.lock().unwrap(), began.elapsed(), event.unwrap());
                    }
                });
            }
            tank.settle().await;
            tank.play(&scenario).await?;
            let mut findings = Vec::new();
            for time in [minutes(30), hours(3)].into_iter().filter(|time| *time < until) {
                tank.advance(time.saturating_sub(tank.elapsed())).await;
                findings.extend(tank.findings().await?.iter().map(|finding| (tank.elapsed(), finding.to_string())));
            }
            tank.advance(until.saturating_sub(tank.elapsed())).await;
            Ok((findings, tank.timeline()))
        });
        let (findings, timeline) = run.unwrap();
        Self { states: std::mem::take(&mut record.lock().unwrap()), findings, timeline }
    }

    pub fn at(&self, time: Duration) -> &State {
        &self.states.iter().rfind(|(at, _)| *at <= time).unwrap().1
    }

    /// The first time, from `since` on, at which something holds.
    pub fn first(&self, since: Duration, holds: impl Fn(&State) -> bool) -> Option<Duration> {
        let later = || self.states.iter().find(|(at, state)| *at > since && holds(state)).map(|(at, _)| *at);
        if holds(self.at(since)) { Some(since) } else { later() }
    }

    /// The start of the run that it is in at `moment` or has finished by then, or else its next start.
    pub fn start(&self, kind: &str, name: &str, moment: Duration) -> Option<Duration> {
        let is_done = |state: &State| pods_of(state, name).map(has_succeeded).reduce(|all, it| all && it) == Some(true);
        let waits = |state: &State| {
            !runs(state, name) && !is_done(state) && find(state, kind, name).is_some_and(|it| !has_ended(it))
        };
        if waits(self.at(moment)) {
            return self.first(moment, |state| runs(state, name));
        }
        let last_wait = self.states.iter().rfind(|(at, state)| *at <= moment && waits(state));
        self.first(last_wait.map_or(Duration::ZERO, |(at, _)| *at), |state| runs(state, name))
    }
}

fn note(record: &mut Vec<(Duration, State)>, now: Duration, event: WatchEvent<Value>) {
    if let Some((_, state)) = record.last().filter(|(at, _)| *at < now) {
        record.push((now, state.clone()));
    }
    let key = |object: &Value| (text(&object["kind"]).to_owned(), text(&object["metadata"]["name"]).to_owned());
    let state = &mut record.last_mut().unwrap().1;
    match event {
        WatchEvent::Added(object) | WatchEvent::Modified(object) => drop(state.insert(key(&object), object.into())),
        WatchEvent::Deleted(object) => drop(state.remove(&key(&object))),
        WatchEvent::Bookmark(_) => {}
        WatchEvent::Error(error) => panic!("{error:?}"),
    }
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub fn find<'a>(state: &'a State, kind: &str, name: &str) -> Option<&'a Value> {
    state.get(&(kind.to_owned(), name.to_owned())).map(|object| &**object)
}

pub fn holds(object: &Value, condition: &str) -> bool {
    items(&object["status"]["conditions"]).iter().any(|it| it["type"] == condition && it["status"] == "True")
}

pub fn is_deleted(object: &Value) -> bool {
    !object["metadata"]["deletionTimestamp"].is_null()
}

pub fn has_ended(object: &Value) -> bool {
    let has_run = matches!(text(&object["status"]["phase"]), "Succeeded" | "Failed");
    is_deleted(object) || has_run || holds(object, "Complete") || holds(object, "Failed")
}

fn has_succeeded(pod: &Value) -> bool {
    pod["status"]["phase"] == "Succeeded"
}

fn pods_of<'a>(state: &'a State, name: &'a str) -> impl Iterator<Item = &'a Value> {
    let pods = state.iter().filter(|((kind, _), _)| kind == "Pod").map(|(_, pod)| &**pod);
    pods.filter(move |pod| [OWNER_LABEL, "job-name"].iter().any(|key| pod["metadata"]["labels"][key] == name))
}

/// Whether it has pods, and all of them run.
pub fn runs(state: &State, name: &str) -> bool {
    let mut active = pods_of(state, name).filter(|pod| !has_ended(pod)).peekable();
    active.peek().is_some() && active.all(|pod| pod["status"]["phase"] == "Running")
}
