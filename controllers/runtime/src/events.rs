//! Kubernetes Events, written in the background so that no controller waits for them.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use futures::FutureExt;
use http::Method;
use jiff::Timestamp;
use tokio::sync::mpsc::UnboundedReceiver;

use crate::{
    Clock, Lookup, ObjectRef, Resource,
    api::Api,
    elapsed, first_of, join_all,
    json::{self, Value, json},
    later,
};

const EVENTS: Resource = Resource::new("v1", "Event", "events");
/// How many distinct events are remembered, so that a repeat raises a count.
const REMEMBERED: usize = 4096;
const BATCH: usize = 256;
/// client-go's `events` broadcaster writes a series at its second event. It looks at all of them this often, and writes
/// and forgets those that have been quiet for as long.
const FINISH_TIME: Duration = Duration::from_secs(6 * 60);
/// It writes the others at every fifth look.
const LOOKS_PER_REFRESH: u64 = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum EventType {
    Normal,
    Warning,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Event {
    pub subject: ObjectRef,
    pub source: &'static str,
    /// There for `events.k8s.io`, where a repeat has the same version of its subject, and need not have the same message.
    pub regarding_version: Option<u64>,
    pub kind: EventType,
    pub reason: String,
    pub message: String,
}

#[derive(Clone)]
struct Series {
    name: String,
    message: String,
    first: Timestamp,
    last: Timestamp,
    count: u32,
    stored: bool,
    /// The count at the last write.
    written: u32,
}

/// The number of the last look at or before a time.
fn look_at(clock: &Clock, time: Timestamp) -> u64 {
    elapsed(clock.started(), time).as_secs() / FINISH_TIME.as_secs()
}

impl Series {
    fn is_finished(&self, clock: &Clock, now: Timestamp) -> bool {
        look_at(clock, now) > look_at(clock, self.last) + 1
    }
}

pub(crate) async fn record(api: Api, clock: Clock, mut events: UnboundedReceiver<(Timestamp, Event)>) {
    let mut known: Lookup<Event, Series> = Lookup::default();
    let (mut arrived, mut serial) = (Vec::new(), 0);
    // The series whose counts are ahead of the stored ones.
    let mut unwritten: BTreeSet<Event> = BTreeSet::new();
    loop {
        let arrival = events.recv_many(&mut arrived, BATCH).map(Some);
        let look = look_at(&clock, clock.now()) + 1;
        let next_look = async {
            if unwritten.is_empty() {
                std::future::pending::<()>().await;
            }
            clock.sleep_until(later(clock.started(), Duration::from_secs(FINISH_TIME.as_secs() * look))).await;
            None
        };
        match first_of(next_look, arrival).await {
            Some(0) => return,
            Some(_) => {}
            None => {
                for event in std::mem::take(&mut unwritten) {
                    let Some(mut series) = known.get(&event).cloned() else { continue };
                    if look.is_multiple_of(LOOKS_PER_REFRESH) || series.is_finished(&clock, clock.now()) {
                        write(&api, &event, &mut series).await;
                    } else {
                        unwritten.insert(event);
                    }
                }
            }
        }
        let mut batch: BTreeMap<Event, Series> = BTreeMap::new();
        for (at, mut event) in arrived.drain(..) {
            let taken =
                event.regarding_version.filter(|version| *version > 0).map(|_| std::mem::take(&mut event.message));
            let series = batch.entry(event).or_insert_with_key(|event| {
                let goes_on = |series: &Series| event.regarding_version.is_none() || !series.is_finished(&clock, at);
                known.remove(event).filter(goes_on).unwrap_or_else(|| {
                    serial += 1;
                    let subject: String = event.subject.key.name.chars().take(230).collect();
                    let name = format!("{}.{:x}", subject.trim_end_matches(['-', '.']), at.as_nanosecond() + serial);
                    Series {
                        name,
                        message: taken.unwrap_or_else(|| event.message.clone()),
                        first: at,
                        last: at,
                        count: 0,
                        stored: false,
                        written: 0,
                    }
                })
            });
            (series.last, series.count) = (at, series.count + 1);
        }
        let due = batch.iter_mut().filter(|(event, series)| event.regarding_version.is_none() || series.written < 2);
        join_all(due.map(|(event, series)| write(&api, event, series))).await;
        unwritten
            .extend(batch.iter().filter(|(_, series)| series.written < series.count).map(|(event, _)| event.clone()));
        if known.len() > REMEMBERED {
            known.clear();
        }
        known.extend(batch);
    }
}

/// As upstream, an event that cannot be written is dropped.
async fn write(api: &Api, event: &Event, series: &mut Series) {
    let ObjectRef { resource, key, uid, .. } = &event.subject;
    let namespace = if key.namespace.is_empty() { "default" } else { &key.namespace };
    series.written = series.count;
    if series.stored {
        let (path, patch) = (EVENTS.named(namespace, &series.name).path(), repeats(event, series));
        match api.send(Method::PATCH, path, "application/merge-patch+json", patch).await {
            Err(expired) if expired.is_not_found() => {}
            _ => return,
        }
    }
    let mut object = json!({
        "apiVersion": "v1", "kind": "Event",
        "metadata": {"name": series.name, "namespace": namespace},
        "involvedObject": {
            "apiVersion": resource.api_version, "kind": resource.kind, "namespace": key.namespace, "name": key.name, "uid": uid,
        },
        "type": format!("{:?}", event.kind), "reason": event.reason, "message": series.message,
        "reportingComponent": event.source,
    });
    let origin = match event.regarding_version.is_some() {
        true => {
            json!({"eventTime": micro_time(series.first), "action": event.reason, "reportingInstance": event.source})
        }
        false => json!({"firstTimestamp": series.first, "source": {"component": event.source}}),
    };
    json::merge(&mut object, origin);
    json::merge(&mut object, repeats(event, series));
    series.stored = api.send(Method::POST, EVENTS.path(namespace), "application/json", object).await.is_ok();
}

fn repeats(event: &Event, series: &Series) -> Value {
    match (event.regarding_version.is_some(), series.count) {
        (false, count) => json!({"count": count, "lastTimestamp": series.last}),
        (true, 1) => json!({}),
        (true, count) => json!({"series": {"count": count, "lastObservedTime": micro_time(series.last)}}),
    }
}

fn micro_time(time: Timestamp) -> String {
    format!("{time:.6}")
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use parking_lot::Mutex;
    use tokio::sync::{mpsc, oneshot};

    use super::*;
    use crate::{
        Transport,
        handover::{Content, Request, Response},
    };

    /// The minute and count of each write.
    struct Writes(Clock, Mutex<Vec<(u64, i64)>>);

    impl Transport for Writes {
        fn send(&self, request: Request) -> oneshot::Receiver<Response> {
            let count = request.body.and_then(|body| body["series"]["count"].as_i64()).unwrap_or(1);
            self.1.lock().push((elapsed(self.0.started(), self.0.now()).as_secs() / 60, count));
            let (reply, replied) = oneshot::channel();
            let _ = reply.send(Response { code: 200, content: Content::Whole(Value::Null) });
            replied
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_series_is_written_at_its_second_event_and_when_it_has_ended() {
        let clock = Clock::new(Timestamp::UNIX_EPOCH);
        let writes = Arc::new(Writes(clock.clone(), Mutex::default()));
        let (events, recorded) = mpsc::unbounded_channel();
        tokio::spawn(record(
            Api { transport: writes.clone(), agent: "", setback: Arc::default() },
            clock.clone(),
            recorded,
        ));
        let (subject, reason, message) = (EVENTS.named("", "a"), String::new(), String::new());
        let event = Event { subject, source: "", regarding_version: Some(1), kind: EventType::Normal, reason, message };
        for pause in [1, 1, 1, 20, 1] {
            events.send((clock.now(), event.clone())).unwrap();
            tokio::time::sleep(Duration::from_secs(60 * pause)).await;
        }
        assert_eq!(*writes.1.lock(), [(0, 1), (1, 2), (12, 4), (23, 1)]);
    }
}
