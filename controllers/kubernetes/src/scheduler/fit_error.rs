//! Why a pod goes nowhere.

use std::sync::Arc;

use towtank_fit::{
    Rejection, Rejections, SpreadRule, VolumeHold,
    devices::{ClaimFault, ClaimsState},
};
use towtank_objects::{Pod, ResourceClaim};
use towtank_runtime::journal::{Blamed, Reason};

use super::{
    claim_binder::LatestDevices,
    preempt::Candidate,
    room::{Account, Room},
    volume_binder::blamed_claim,
};

pub const NO_NODES: &str = "no nodes available to schedule pods";

#[derive(Debug, Default)]
pub struct FitError {
    pub rejections: Rejections,
    /// `0/3 nodes are available: 3 Insufficient cpu`
    pub summary: String,
    /// Why no pod is preempted, if that was considered and none is.
    pub no_preemption: Option<String>,
    pub nomination: Nomination,
    /// What `DynamicResources` says after the filters, if it runs then.
    pub no_deallocation: Option<&'static str>,
    /// The pod's hard constraints, or the profile's.
    pub spread_rules: Vec<SpreadRule>,
    pub volumes: Vec<VolumeHold>,
    /// If the pod's ResourceClaims kept it off any node.
    pub claims: Option<Arc<ClaimsState>>,
    pub to_deallocate: Option<Arc<ResourceClaim>>,
    /// A plugin failed, so the pod does not count as unschedulable.
    pub is_error: bool,
}

#[derive(Debug, Default)]
pub enum Nomination {
    Keep,
    #[default]
    Clear,
    Set(Candidate),
}

impl FitError {
    pub fn message(&self) -> String {
        if self.summary == NO_NODES || self.is_error {
            return self.summary.clone();
        }
        let preemption = self.no_preemption.as_ref().map(|why| format!("preemption: {why}."));
        let reasons: Vec<&str> = self.no_deallocation.into_iter().chain(preemption.as_deref()).collect();
        if reasons.is_empty() || matches!(self.nomination, Nomination::Set(_)) {
            return format!("{}.", self.summary);
        }
        format!("{}. {}", self.summary, reasons.join(", "))
    }

    /// Whether two pods of one kin are told the same by them.
    pub fn is_like(&self, other: &Self) -> bool {
        fn gist(it: &FitError) -> impl PartialEq {
            let fault = it.claims.as_ref().map(|claims| claims.fault().map(ClaimFault::line));
            let nomination = std::mem::discriminant(&it.nomination);
            (&it.rejections, &it.summary, &it.no_preemption, nomination, it.no_deallocation, fault, it.volumes.len())
        }
        gist(self) == gist(other) && self.volumes.iter().zip(&other.volumes).all(|(own, theirs)| own.is_like(theirs))
    }

    pub fn names_a_node(&self) -> bool {
        self.volumes.iter().any(|hold| matches!(hold, VolumeHold::AttachLimit { .. } | VolumeHold::DiskInUse { .. }))
    }

    /// Whether a change to storage could help.
    pub fn awaits_storage(&self) -> bool {
        self.rejections.iter().next().is_none() || self.rejections.iter().any(|(it, _)| it.is_about_volumes())
    }

    fn lacks_room(&self) -> bool {
        self.rejections.iter().any(|(rejection, _)| matches!(rejection, Rejection::NodeResourcesFit { .. }))
    }

    /// Whether another pod's arrival could help.
    pub fn awaits_pod_add(&self) -> bool {
        self.rejections
            .iter()
            .any(|(rejection, _)| matches!(rejection, Rejection::PodTopologySpread | Rejection::InterPodAffinity))
    }
}

/// The verdict on one pod. Pods that schedule alike share their error.
#[derive(Debug)]
pub struct NoFit {
    pub fit_error: Arc<FitError>,
    pub pod: Arc<Pod>,
    pub devices: LatestDevices,
    pub room: Arc<Room>,
}

impl Reason for NoFit {
    fn lines(&self) -> Vec<String> {
        let FitError { summary, no_preemption, nomination, .. } = &*self.fit_error;
        let mut lines = vec![summary.clone()];
        if self.fit_error.lacks_room() {
            lines.push(format!("it requests {}", self.pod.spec.requests()));
        }
        lines.extend(self.fit_error.volumes.iter().map(VolumeHold::to_string));
        if let Some((claims, devices)) = self.fit_error.claims.as_ref().zip(self.devices.lock().as_ref()) {
            lines.extend(claims.account(&self.pod, devices));
        }
        match nomination {
            Nomination::Set(candidate) => {
                lines.push(format!("it waits for preempted pods to leave {}", candidate.node))
            }
            Nomination::Keep => lines.extend(no_preemption.iter().map(|why| format!("preemption: {why}"))),
            Nomination::Clear => {}
        }
        lines
    }

    fn workings(&self) -> Vec<String> {
        let Account { closed, unmatched, closest, kept, no_victims } = &*self.room.account(&self.pod);
        let mut lines =
            Vec::from_iter(unmatched.iter().map(|label| format!("no node has the label {label} that it selects")));
        lines.extend(closed.iter().map(ToString::to_string));
        if self.fit_error.lacks_room() {
            lines.extend(closest.iter().map(ToString::to_string).chain(kept.iter().map(ToString::to_string)));
            lines.extend(match (&self.fit_error.nomination, &self.fit_error.no_preemption) {
                (Nomination::Keep, None) => {
                    Some("it preempts nothing: its scheduler's profile has DefaultPreemption off".to_owned())
                }
                (Nomination::Clear, _) => no_victims.as_ref().map(ToString::to_string),
                _ => None,
            });
        }
        lines
    }

    fn blames(&self) -> Vec<Blamed> {
        self.fit_error.volumes.iter().filter_map(VolumeHold::claim).map(blamed_claim).collect()
    }
}
