//! What the wording of causes and findings promises, held against the run.

use std::time::Duration;

use serde_json::Value;

use super::{
    properties::{Case, HORIZON},
    witness::{State, find, holds, is_deleted, items, text},
};

struct Promise<'a> {
    case: &'a Case,
    /// The name of the object that is explained.
    subject: &'a str,
    /// The name of the one that the cause is on.
    on: &'a str,
    line: &'a str,
    /// The last time that the line names.
    time: Duration,
}

type Check = fn(&Promise) -> bool;

/// Each is a part of a line that names a time to come.
const PROMISES: [(&str, Check); 10] = [
    ("so it does not go before", node_stays),
    ("kept until the autoscaler looks again at", node_stays),
    ("unless the delay starts again", node_stays),
    ("the pod may be evicted from", |it| node_stays(it) || it.case.world.scenario().contains(r#""25m""#)),
    ("and starts again whenever a pod comes or goes", |it| {
        node_stays(it) || it.case.world.scenario().contains(r#""50m""#)
    }),
    ("has not joined", machine_joins_or_is_given_up),
    ("Karpenter gives up at", claim_goes_on_or_is_given_up),
    ("it expires at", |it| it.by_then(|state| find(state, "NodeClaim", it.on).is_none_or(is_deleted)).is_some()),
    ("will expire", booking_expires),
    ("of scaleDown", replicas_stay),
];

pub fn check_causes(case: &mut Case, subject: &str, account: &Value) {
    for cause in items(&account["causes"]) {
        let on = text(&cause["on"]).rsplit([' ', '/']).next().unwrap();
        for line in items(&cause["details"]).iter().chain([&cause["reason"]]).map(text) {
            let Some(time) = last_time_in(line).filter(|time| (case.now..HORIZON).contains(time)) else { continue };
            if let Some((phrase, check)) = PROMISES.iter().find(|(phrase, _)| line.contains(phrase)) {
                let is_kept = check(&Promise { case, subject, on, line, time });
                case.judge(phrase, is_kept, || format!("{subject}, on {on}: {line}"));
            }
        }
    }
}

pub fn check_findings(case: &mut Case) {
    for (at, finding) in case.record.findings.clone().into_iter().filter(|(_, it)| it.contains("can never go")) {
        let node = finding.split_once("Node ").and_then(|(_, rest)| rest.split(' ').next()).unwrap();
        let gone = case.record.first(at, |state| find(state, "Node", node).is_none());
        case.judge("can never go", gone.is_none(), || format!("at {at:?}, {finding}, but it goes at {gone:?}"));
    }
}

/// One that follows a word for a point in time, unlike a length.
fn last_time_in(line: &str) -> Option<Duration> {
    let words = Vec::from_iter(line.split([' ', ',', ';', ':']));
    let mut points = words.windows(2).filter(|pair| ["at", "until", "before", "from", "to"].contains(&pair[0]));
    let read = |word: &str| word.parse::<jiff::SignedDuration>().ok().map(|time| time.unsigned_abs());
    points.rfind(|pair| read(pair[1]).is_some()).and_then(|pair| read(pair[1]))
}

impl Promise<'_> {
    /// When something first holds, if that is no later than the promised time.
    fn by_then(&self, holds: impl Fn(&State) -> bool) -> Option<Duration> {
        self.case.record.first(self.case.now, holds).filter(|at| *at <= self.time)
    }
}

/// The wording speaks of scaling down, and not of a machine that is lost.
fn node_stays(it: &Promise) -> bool {
    let gone = it.by_then(|state| find(state, "Node", it.subject).is_none_or(is_deleted));
    gone.is_none_or(|gone| gone == it.time) || it.case.world.scenario().contains("nodeLoss")
}

fn machine_joins_or_is_given_up(it: &Promise) -> bool {
    let node = it.line.split(' ').next().unwrap();
    let is_given_up = |line: &str| {
        let at = format!("at {}", line.split_whitespace().next().unwrap_or_default());
        line.contains("never joined") && line.contains(node) && last_time_in(&at) == Some(it.time)
    };
    !it.line.contains("gives up")
        || it.by_then(|state| find(state, "Node", node).is_some()).is_some()
        || it.case.record.timeline.lines().any(is_given_up)
}

fn claim_goes_on_or_is_given_up(it: &Promise) -> bool {
    let is_launched = holds(find(it.case.record.at(it.case.now), "NodeClaim", it.on).unwrap(), "Launched");
    let next = if is_launched { "Registered" } else { "Launched" };
    it.by_then(|state| find(state, "NodeClaim", it.on).is_some_and(|claim| holds(claim, next))).is_some()
        || it.by_then(|state| find(state, "NodeClaim", it.on).is_none_or(is_deleted)) == Some(it.time)
}

/// A request goes with its job, and its booking with it.
fn booking_expires(it: &Promise) -> bool {
    let mut booked = it.case.record.at(it.case.now).iter().filter(|((kind, _), request)| {
        kind == "ProvisioningRequest" && holds(request, "Provisioned") && !holds(request, "BookingExpired")
    });
    booked.any(|((kind, name), _)| {
        it.by_then(|state| find(state, kind, name).is_some_and(|it| holds(it, "BookingExpired"))) == Some(it.time)
            || it.by_then(|state| find(state, kind, name).is_none()).is_some()
    })
}

fn replicas_stay(it: &Promise) -> bool {
    let count = it.line.split_once("a count of ").and_then(|(_, rest)| rest.split(' ').next()?.parse::<u64>().ok());
    let replicas = |state: &State| find(state, "Deployment", it.on).and_then(|it| it["spec"]["replicas"].as_u64());
    let least = count.min(replicas(it.case.record.at(it.case.now)));
    least.is_some() && it.by_then(|state| replicas(state) < least).is_none_or(|fall| fall == it.time)
}
