//! One kubelet for all nodes. It writes a pod's status only when the pod's life takes a turn.

mod admission;
mod command;
mod happening;
mod holds;
mod hosted;
mod life;
mod needs;
mod probes;
mod progress;
mod rules;
mod shell;
mod status;
mod supplies;

use std::{collections::BTreeSet, net::Ipv4Addr, sync::Arc, time::Duration};

use towtank_objects::{Node, Pod, PodPhase};
use towtank_runtime::{
    ApiError, Change, Context, Controller, Delete, EventType, Feed, Inbox, Key, Lookup, Object, Queue, Timestamp, View,
    Wake, if_unchanged, join_all,
    json::{Value, json},
    later,
};

pub(crate) use self::progress::Progress;
use self::{
    admission::{Admission, Rejection},
    happening::KubeletHappening,
    holds::Holds,
    hosted::{Cause, Hosted, news},
    life::Life,
    status::{Report, closed_gate},
    supplies::Supplies,
};
pub use self::{
    needs::{Assumed, Need, NeededKind},
    rules::{CHECKPOINT_ANNOTATION, GANG_ANNOTATION, HOOK_ANNOTATION, PodRun, PodRuns},
};
use crate::{Cloud, Notice, What, node::Health};

const BATCH: usize = 256;
const RETRY_AFTER: Duration = Duration::from_secs(1);
/// Pods get the addresses of 10.128.0.0/9 in turn.
const POD_NETWORK: Ipv4Addr = Ipv4Addr::new(10, 128, 0, 0);
const POD_ADDRESSES: u32 = 1 << 23;
/// That of `system-cluster-critical`.
const CRITICAL_PRIORITY: i32 = 2_000_000_000;

pub(crate) struct Kubelet {
    cx: Context,
    cloud: Cloud,
    runs: PodRuns,
    progress: Progress,
    is_new: bool,
    rng: fastrand::Rng,
    pods: Feed<Pod>,
    nodes: Feed<Node>,
    notices: Inbox<Notice>,
    admission: Admission,
    supplies: Supplies,
    hosted: Lookup<Key, Hosted>,
    due: BTreeSet<Key>,
    /// The `wake` of each hosted pod, and the retries of failed writes.
    timers: BTreeSet<(Timestamp, Key)>,
    /// The timer that the controller sleeps on.
    alarm: Option<Timestamp>,
    pods_started: u32,
}

/// The writes that one pod needs.
struct Work {
    pod: Arc<Pod>,
    status: Option<Value>,
    note: Option<KubeletHappening>,
    release: bool,
}

impl Kubelet {
    pub fn new(cx: Context, cloud: Cloud, runs: PodRuns, assumed: Assumed, progress: Progress) -> Self {
        let pods = cx.feed::<Pod>().only(|change| change.states().any(|it| it.is_bound() || progress::is_followed(it)));
        let nodes = cx.feed().only(|change| change.new.as_deref().is_some_and(answers) && change.alters(Health::of));
        let (notices, rng) = (cloud.subscribe(&cx), cx.rng());
        let ((admission, hosted, due, timers), supplies) = (
            Default::default(),
            Supplies::new(assumed, crate::disks::Mounts::new(&cx, cloud.volume_drivers().clone())),
        );
        Self {
            cx,
            cloud,
            runs,
            progress,
            is_new: true,
            rng,
            pods,
            nodes,
            notices,
            admission,
            supplies,
            hosted,
            due,
            timers,
            alarm: None,
            pods_started: 0,
        }
    }

    fn see_pod(&mut self, change: &Change<Pod>) {
        let pod = change.latest();
        let changed = self.progress.lock().see(change, self.cx.now());
        self.change_pace(changed);
        if !pod.is_bound() {
            return;
        }
        self.admission.see(change);
        if change.new.is_none() || pod.is_finished() {
            self.forget(&pod.key());
            self.cx.clear_verdict(pod);
        }
        let reconfigured = change.alters(|pod| (pod.is_bound(), pod.metadata.generation, closed_gate(pod)));
        if change.new.is_some() && (reconfigured || change.alters(|pod| pod.metadata.deletion_timestamp)) {
            self.refresh(pod.key(), !pod.is_deleting());
        } else if change.new.is_some() && pod.is_finished() && pod.is_deleting() {
            self.refresh(pod.key(), false);
        }
    }

    /// A pod whose time is up in this very instant is left to end.
    fn change_pace(&mut self, keys: Vec<Key>) {
        for key in keys {
            let (Some(pod), Some(hosted)) = (self.pods.get(&key), self.hosted.get_mut(&key)) else { continue };
            let is_over = hosted.moment(&pod, self.cx.now()).0.is_over();
            let Some(pace) = self.progress.lock().pace_of(&pod).filter(|_| !is_over) else { continue };
            hosted.set_pace(pace);
            self.cx.clear_verdict(&pod);
            hosted.give_verdict(&self.cx, &pod);
            self.due.insert(key);
        }
    }

    fn see_notice(&mut self, notice: &Notice) {
        let is_reachable = match notice.what {
            What::Recovered => true,
            What::Lost | What::Evicted | What::Terminated => false,
            What::Launched | What::Warned => return,
        };
        for pod in self.pods.linked_to(notice.node()) {
            let changed = self.progress.lock().set_reachable(&pod, is_reachable, self.cx.now());
            self.change_pace(changed);
        }
        if is_reachable {
            self.refresh_node(notice.node());
        }
    }

    fn refresh(&mut self, key: Key, rewrite: bool) {
        if let Some(hosted) = self.hosted.get_mut(&key).filter(|_| rewrite) {
            hosted.reported = None;
        }
        self.due.insert(key);
    }

    /// Kubernetes marks the pods of a node that is not Ready as not Ready themselves, and leaves it to us to undo that.
    fn refresh_node(&mut self, node: &str) {
        self.pods.linked_to(node).iter().for_each(|pod| self.refresh(pod.key(), !pod.is_ready()));
    }

    /// A conflict means that the cache has moved, so there is no need to wait.
    fn retry(&mut self, key: Key, error: &ApiError) {
        if let Some(hosted) = self.hosted.get_mut(&key) {
            hosted.reported = None;
        }
        match error.code {
            404 => {}
            409 => drop(self.due.insert(key)),
            400 | 422 => {
                let pod = Pod::RESOURCE.named(&key.namespace, &key.name);
                self.cx.warn(&pod, format!("the API server refuses its status: {error}"));
            }
            _ => drop(self.timers.insert((later(self.cx.now(), RETRY_AFTER), key))),
        }
    }

    fn forget(&mut self, key: &Key) {
        if let Some(wake) = self.hosted.remove(key).and_then(|hosted| hosted.wake) {
            self.timers.remove(&(wake, key.clone()));
        }
    }

    fn can_reach(&self, node: &str) -> bool {
        self.nodes.find("", node).is_some_and(|node| answers(&node)) && !self.cloud.fleet().is_silent(node)
    }

    /// A pod with a start time was admitted before this kubelet began.
    fn admit(&self, pod: &Pod) -> Result<(), Rejection> {
        let is_new = |pod: &Pod| pod.status.start_time.is_none() && pod.status.phase == PodPhase::Pending;
        let node = self.nodes.find("", &pod.spec.node_name).filter(|_| is_new(pod) && !pod.is_deleting());
        let Some(node) = node else { return Ok(()) };
        self.admission.judge(pod, &node, || {
            let mut others = self.pods.linked_to(node.name());
            others.retain(|other| !other.is_finished() && (!is_new(other) || self.hosted.get(&other.key()).is_some()));
            others
        })
    }

    fn reject(&mut self, pod: Arc<Pod>, rejection: Rejection) -> Option<Work> {
        if let Some(until) = self.admission.pause(&pod, self.cx.now()) {
            self.timers.insert((until, pod.key()));
            return None;
        }
        if matches!(rejection, Rejection::OutOf { .. }) && pod.priority() >= CRITICAL_PRIORITY {
            self.cx.not_modelled(&pod, "the kubelet's eviction of other pods to admit a critical one");
        }
        let status = json!({
            "phase": "Failed", "reason": rejection.reason(), "message": format!("Pod was rejected: {rejection}"),
            "startTime": self.cx.clock().stamp(),
        });
        Some(Work { pod, status: Some(status), note: Some(KubeletHappening::Rejected(rejection)), release: false })
    }

    fn take_on(&mut self, pod: &Pod) -> Hosted {
        let (run, defects) = self.runs.claim(pod);
        defects.into_iter().for_each(|defect| self.cx.warn(pod, defect));
        let mut life = Life::new(pod, &run, &mut self.rng);
        if run.start_delay.is_none() && pod.status.start_time.is_none() {
            for init in pod.spec.init_containers.iter().filter(|it| !it.is_sidecar() && command::ending(it).is_err()) {
                let advice = "give the pod a startDelay";
                self.cx.warn(
                    pod,
                    format!(
                        "nothing says how long the init container {} works, so that takes no time; {advice}",
                        init.name
                    ),
                );
            }
        }
        self.pods_started = self.pods_started % (POD_ADDRESSES - 1) + 1;
        let address = Ipv4Addr::from_bits(POD_NETWORK.to_bits() | self.pods_started);
        let started = pod.status.start_time.unwrap_or(self.cx.now());
        let holds = Holds::new(pod, started, &mut life);
        let mut hosted = Hosted {
            life,
            holds,
            held: None,
            awaits_gang: false,
            started,
            address,
            told_to_stop: None,
            reported: None,
            wake: None,
        };
        if let Some(pace) = self.progress.lock().pace_of(pod) {
            hosted.set_pace(pace);
        }
        // One from before a restart may say that it is held.
        if pod.status.start_time.is_some() {
            self.cx.clear_verdict(pod);
        }
        hosted.give_verdict(&self.cx, pod);
        hosted
    }

    /// Admits or rejects the new ones. Gives the rejections, and the pods to plan for.
    async fn receive(&mut self, batch: Vec<Key>) -> (Vec<Work>, Vec<(Key, Arc<Pod>)>) {
        let (mut rejections, mut pods, mut kinds) = (Vec::new(), Vec::new(), BTreeSet::new());
        for key in batch {
            let Some(pod) = self.pods.get(&key).filter(|pod| self.can_reach(&pod.spec.node_name)) else { continue };
            if !pod.is_finished() && self.hosted.get(&key).is_none() {
                if let Err(rejection) = self.admit(&pod) {
                    rejections.extend(self.reject(pod, rejection));
                    continue;
                }
                let hosted = self.take_on(&pod);
                kinds.extend(hosted.holds.kinds());
                self.hosted.insert(key.clone(), hosted);
            }
            pods.push((key, pod));
        }
        self.supplies.watch(&self.cx, kinds).await;
        (rejections, pods)
    }

    fn plan(&mut self, key: Key, pod: Arc<Pod>) -> Option<Work> {
        let awaits_release = pod.metadata.deletion_grace_period_seconds.is_some_and(|grace| grace > 0);
        if pod.is_finished() {
            return awaits_release.then_some(Work { pod, status: None, note: None, release: true });
        }
        let (hosted, now) = (self.hosted.get_mut(&key)?, self.cx.now());
        if pod.is_deleting() {
            hosted.told_to_stop.get_or_insert(now);
        } else if hosted.try_holds(&self.cx, &pod, &mut self.supplies) {
            hosted.reported = None;
        }
        let (moment, stop) = hosted.moment(&pod, now);

        let next = moment.next.into_iter().chain(stop.filter(|_| !moment.is_over()).map(|stop| stop.at)).min();
        if let Some(wake) = std::mem::replace(&mut hosted.wake, next.map(|age| later(hosted.started, age))) {
            self.timers.remove(&(wake, key.clone()));
        }
        self.timers.extend(hosted.wake.map(|wake| (wake, key.clone())));

        let work = (hosted.reported.as_ref() != Some(&moment)).then(|| {
            let (started, address, now) = (hosted.started, hosted.address, self.cx.clock().stamp());
            let mut status =
                Report { pod: &pod, moment: &moment, holds: &hosted.holds, started, address, now }.to_json();
            let cause = stop.filter(|stop| stop.struck).map(|stop| stop.cause);
            if cause == Some(Cause::Deadline) {
                status["reason"] = "DeadlineExceeded".into();
                status["message"] = "Pod was active on the node longer than the specified deadline".into();
            }
            let (note, release) =
                (news(&pod, hosted.reported.as_ref(), &moment, cause), awaits_release && moment.is_over());
            Work { pod, status: Some(status), note, release }
        });
        hosted.reported = Some(moment);
        work
    }

    async fn carry_out(&self, work: Work) -> Result<(), ApiError> {
        let Work { pod, status, note, release } = work;
        if let Some(status) = status {
            let mut patch = json!({});
            patch["status"] = status;
            self.cx.patch_status(&pod, if_unchanged(&pod, patch)).await?;
        }
        if let Some(KubeletHappening::Rejected(rejection)) = &note {
            self.cx.event(&pod, EventType::Warning, &rejection.reason(), rejection.to_string());
        }
        if let Some(note) = note {
            self.cx.note(&pod, note);
        }
        if release {
            self.cx.delete(&pod, Delete::WithGrace(0)).await?;
        }
        Ok(())
    }
}

fn answers(node: &Node) -> bool {
    Health::of(node) != Some(Health::Silent)
}

impl Controller for Kubelet {
    /// Pods are handled in batches, since requests are cheaper together.
    type Key = ();

    fn observe(&mut self, queue: &mut Queue<()>) {
        if std::mem::take(&mut self.is_new) {
            let exists = |key: &Key, uid: &str| self.pods.get(key).is_some_and(|pod| pod.uid() == uid);
            self.progress.lock().keep_only(exists, self.cx.now());
        }
        self.pods.drain().iter().for_each(|change| self.see_pod(change));
        self.due.extend(self.supplies.drain());
        self.nodes.drain().iter().for_each(|change| self.refresh_node(change.latest().name()));
        self.notices.drain().iter().for_each(|notice| self.see_notice(notice));
        // A pod that went before its time must not keep the cluster from rest.
        if !self.due.is_empty() || self.timers.first().map(|(time, _)| *time) != self.alarm {
            queue.add(());
        }
    }

    async fn reconcile(&mut self, (): &()) -> Result<Wake, ApiError> {
        let now = self.cx.now();
        while self.timers.first().is_some_and(|(time, _)| *time <= now) {
            self.due.extend(self.timers.pop_first().map(|(_, key)| key));
        }
        let batch: Vec<Key> = std::iter::from_fn(|| self.due.pop_first()).take(BATCH).collect();
        let (mut work, pods) = self.receive(batch).await;
        work.extend(pods.into_iter().filter_map(|(key, pod)| self.plan(key, pod)));
        let keys: Vec<Key> = work.iter().map(|work| work.pod.key()).collect();
        let results = join_all(work.into_iter().map(|work| self.carry_out(work))).await;
        for (key, error) in keys.into_iter().zip(results).filter_map(|(key, result)| Some((key, result.err()?))) {
            self.retry(key, &error);
        }
        self.alarm = self.timers.first().map(|(time, _)| *time);
        Ok(self.alarm.into())
    }
}
