//! The ProvisioningRequests that still call for something, and the pods that they stand for.
//!
//! Follows `IsAvailableForProvisioning` and `isSupportedClass` in `processors/provreq/injector.go`, and `refresh` in
//! `processor.go` beside it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use towtank_cloud::gke;
use towtank_objects::{
    Conditions, NO_SCHEDULE, Pod, PodSpec, Toleration,
    provisioning::{
        BOOKING_EXPIRED, CAPACITY_REVOKED, CONSUME_ANNOTATION, FAILED, PROVISIONED, ProvisioningRequest, StoredTemplate,
    },
};
use towtank_runtime::{Addressed, Cache, GoDuration, Key, Meta, Timestamp, View, json::Text, later};

use crate::{Config, now::Now, verdict::Unsupported};

pub(crate) const ATOMIC: &str = "best-effort-atomic-scale-up.autoscaling.x-k8s.io";
pub(crate) const CHECK_CAPACITY: &str = "check-capacity.autoscaling.x-k8s.io";
const BOOKING_TIME: GoDuration = GoDuration::from_secs(10 * 60);
/// How long a request may wait, and how long one is kept after its last answer.
const LIFETIME: GoDuration = GoDuration::from_secs(7 * 24 * 3_600);
/// Kubernetes supports no more in one cluster, so no simulation is needed to turn more away.
pub(crate) const MOST_PODS: usize = 150_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Class {
    Atomic,
    CheckCapacity,
    /// GKE's.
    Queued,
}

/// Where a provisioned request's room has come from.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Capacity {
    IsFound,
    IsProvisioned,
}

/// How far the nodes that it counts on have come.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Nodes {
    Promised,
    Created,
    Ready,
}

impl Capacity {
    /// Of the condition `Provisioned`.
    pub fn reason(self) -> &'static str {
        match self {
            Self::IsFound => "CapacityIsFound",
            Self::IsProvisioned => "CapacityIsProvisioned",
        }
    }
}

impl Class {
    /// Or why this autoscaler leaves the request alone.
    pub fn of(request: &ProvisioningRequest, config: &Config, is_gke: bool) -> Result<Self, Unsupported> {
        let instance = request.spec.parameters.get("processorInstance").filter(|instance| !instance.is_empty());
        match (request.spec.provisioning_class_name.as_str(), instance) {
            _ if !config.enable_provisioning_requests => Err(Unsupported::Disabled),
            (gke::QUEUED_CLASS, _) if is_gke => Ok(Self::Queued),
            (ATOMIC, _) => Ok(Self::Atomic),
            (CHECK_CAPACITY, None) => Ok(Self::CheckCapacity),
            (CHECK_CAPACITY, Some(instance)) => Err(Unsupported::ProcessorInstance(instance.to_string())),
            (other, _) => Err(Unsupported::Class(other.to_owned())),
        }
    }
}

#[derive(Default)]
pub(crate) struct Requests {
    /// Those that wait or hold a booking, oldest first.
    pub live: BTreeMap<(Timestamp, Key), Live>,
    /// The queued ones that have machines, until those are revoked.
    pub leased: BTreeMap<Key, Arc<ProvisioningRequest>>,
    /// When each request was last answered.
    answered: BTreeSet<(Timestamp, Key)>,
}

pub(crate) struct Live {
    pub request: Arc<ProvisioningRequest>,
    pub class: Class,
    /// Nothing until it has been tried twice.
    retry_after: Option<GoDuration>,
    pods: Option<Arc<[Arc<Pod>]>>,
    /// Where a request is Provisioned only with Ready nodes: the machines it waits for, and the reason to give then.
    pub awaits: Option<(Vec<Text>, Capacity)>,
}

pub(crate) fn id_of(request: &ProvisioningRequest) -> (Timestamp, Key) {
    (request.created(), request.key())
}

pub(crate) fn booked_until(request: &ProvisioningRequest) -> Option<Timestamp> {
    let provisioned = request.status.conditions.of_type(PROVISIONED).filter(|condition| condition.is_true())?;
    Some(later(provisioned.last_transition_time.unwrap_or_default(), BOOKING_TIME.0))
}

fn answered_at(request: &ProvisioningRequest) -> Option<(Timestamp, Key)> {
    // GKE's may wait, and then run, for longer.
    if request.spec.provisioning_class_name == gke::QUEUED_CLASS {
        let ended = [CAPACITY_REVOKED, FAILED].into_iter().filter_map(|kind| request.status.conditions.of_type(kind));
        return ended.filter(|it| it.is_true()).find_map(|it| Some((it.last_transition_time?, request.key())));
    }
    let times = [PROVISIONED, FAILED].map(|kind| request.status.conditions.of_type(kind)?.last_transition_time);
    times.into_iter().flatten().min().map(|time| (time, request.key()))
}

impl Requests {
    /// `class` is nothing for a request that this autoscaler does not answer.
    pub fn see(
        &mut self,
        old: Option<&ProvisioningRequest>,
        new: Option<&Arc<ProvisioningRequest>>,
        class: Option<Class>,
    ) {
        let earlier = old.and_then(|old| self.live.remove(&id_of(old)));
        old.and_then(answered_at).map(|entry| self.answered.remove(&entry));
        old.map(|old| self.leased.remove(&old.key()));
        let Some(request) = new.cloned() else { return };
        let conditions = &request.status.conditions;
        if class == Some(Class::Queued) && conditions.is_true(PROVISIONED) && !conditions.is_true(CAPACITY_REVOKED) {
            self.leased.insert(request.key(), request.clone());
        }
        self.answered.extend(answered_at(&request));
        let is_over = [FAILED, BOOKING_EXPIRED].iter().any(|kind| request.status.conditions.is_true(kind));
        if let Some(class) = class.filter(|_| !is_over) {
            let fresh = Live { request: request.clone(), class, retry_after: None, pods: None, awaits: None };
            self.live.insert(id_of(&request), Live { request, ..earlier.unwrap_or(fresh) });
        }
    }

    /// Says whether any request uses the template.
    pub fn forget_template(&mut self, template: &StoredTemplate) -> bool {
        let users = self.live.values_mut().filter(|live| {
            live.request.namespace() == template.namespace()
                && live.request.spec.pod_sets.iter().any(|set| set.pod_template_ref.name == template.name())
        });
        users.map(|live| live.pods = None).count() > 0
    }

    pub fn outlived(&self, now: &Now) -> Vec<Key> {
        self.answered.iter().take_while(|(time, _)| now.is_after(*time, LIFETIME)).map(|(_, key)| key.clone()).collect()
    }
}

impl Live {
    pub fn is_provisioned(&self) -> bool {
        self.request.status.conditions.is_true(PROVISIONED)
    }

    /// Whether its booking has run out or, if it has none, its time to wait.
    pub fn has_expired(&self, now: &Now) -> bool {
        match booked_until(&self.request) {
            Some(expiry) => now.has_reached(expiry),
            None => self.class != Class::Queued && now.is_after(self.request.created(), LIFETIME),
        }
    }

    /// How long after a refusal it is tried again.
    pub fn backoff(&self, config: &Config) -> GoDuration {
        self.retry_after.unwrap_or(config.provisioning_request_initial_backoff_time)
    }

    /// Whether it is to be tried now. As upstream, a yes to a retry doubles the next wait.
    pub fn take_turn(&mut self, config: &Config, now: &Now) -> bool {
        if self.class == Class::Queued {
            return false;
        }
        let Some(refused) = self.request.status.conditions.of_type(PROVISIONED) else { return self.awaits.is_none() };
        let wait = self.backoff(config);
        let is_due = refused.is_false()
            && self.awaits.is_none()
            && now.is_after(refused.last_transition_time.unwrap_or_default(), wait);
        if is_due {
            self.retry_after = Some(GoDuration(wait.0 * 2).min(config.provisioning_request_max_backoff_time));
        }
        is_due
    }

    /// One imagined pod for each pod set, repeated. The error is upstream's.
    pub fn pods(&mut self, templates: &Cache<StoredTemplate>) -> Result<Arc<[Arc<Pod>]>, String> {
        if let Some(pods) = &self.pods {
            return Ok(pods.clone());
        }
        let (request, mut pods, mut missing) = (&self.request, Vec::new(), Vec::new());
        for (index, set) in request.spec.pod_sets.iter().enumerate() {
            match templates.find(request.namespace(), &set.pod_template_ref.name) {
                Some(stored) => {
                    let count = usize::try_from(set.count).unwrap_or_default().min(MOST_PODS + 1 - pods.len());
                    pods.extend(std::iter::repeat_n(imagine(request, index, &stored, self.class), count));
                }
                None => missing.push(set.pod_template_ref.name.as_str()),
            }
        }
        if !missing.is_empty() {
            let (referenced, count, names) = (request.spec.pod_sets.len(), missing.len(), missing.join(","));
            return Err(format!(
                "missing pod templates, {referenced} pod templates were referenced, {count} templates were missing: {names}"
            ));
        }
        Ok(self.pods.insert(pods.into()).clone())
    }
}

/// It bears the name of the set's last pod.
fn imagine(request: &ProvisioningRequest, set: usize, stored: &StoredTemplate, class: Class) -> Arc<Pod> {
    let name = format!("{}-{set}-{}", request.name(), request.spec.pod_sets[set].count - 1);
    let mut annotations = stored.template.annotations().clone();
    annotations.insert(CONSUME_ANNOTATION, request.name());
    let metadata = Meta {
        uid: format!("{}/{name}", request.namespace()).into(),
        name: name.into(),
        namespace: request.namespace().into(),
        creation_timestamp: request.created(),
        labels: stored.template.labels().clone(),
        annotations,
        owner_references: vec![request.as_controller()].into(),
        ..Meta::default()
    };
    let mut spec = PodSpec::clone(stored.template.spec());
    if class == Class::Queued {
        // As GKE's admission will make the real pods.
        let requests = spec.requests();
        let of_class = spec.node_selector.contains_key(gke::COMPUTE_CLASS).then_some(gke::COMPUTE_CLASS);
        let keys = requests.other().map(|(name, _)| name).chain([gke::QUEUED]).chain(of_class);
        let tolerate = |key: &str| Toleration {
            key: key.into(),
            operator: "Exists".into(),
            effect: NO_SCHEDULE.into(),
            ..Toleration::default()
        };
        spec.tolerations.extend(keys.map(tolerate));
        spec.node_selector.retain(|key, _| key != gke::REQUEST_LABEL);
    }
    Arc::new(Pod::imagined(metadata, spec))
}

/// The request whose capacity a pod is to use.
pub(crate) fn consumed_by(pod: &Pod) -> Option<&str> {
    pod.annotation(CONSUME_ANNOTATION)
        .or(pod.annotation("cluster-autoscaler.kubernetes.io/consume-provisioning-request"))
}
