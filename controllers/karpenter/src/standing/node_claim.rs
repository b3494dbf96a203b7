//! How long Karpenter waits for a NodeClaim's node, and what will take it away.

use std::sync::Arc;

use towtank_objects::{Conditions, INSTANCE_TYPE_LABEL};
use towtank_runtime::{Timestamp, View, journal::Reason, later};

use super::Moment;
use crate::{
    api::*,
    controllers::{LAUNCH_TIMEOUT, REGISTRATION_TIMEOUT},
};

/// Of one that is not initialized.
#[derive(Debug)]
pub struct Arrival {
    pub claim: Arc<NodeClaim>,
    pub at: Moment,
}

#[derive(Debug)]
pub struct Departure {
    pub claim: Arc<NodeClaim>,
    pub pool: Option<Arc<NodePool>>,
    pub at: Moment,
}

fn expiry(claim: &NodeClaim) -> Option<Timestamp> {
    Some(later(claim.created(), claim.spec.expire_after.as_ref()?.get()?))
}

impl Reason for Arrival {
    fn lines(&self) -> Vec<String> {
        Vec::new()
    }

    fn workings(&self) -> Vec<String> {
        let (claim, expiry) = (&self.claim, expiry(&self.claim));
        let gives_up = |timeout| {
            let deadline = later(claim.created(), timeout).min(expiry.unwrap_or(Timestamp::MAX));
            format!("unless it does, Karpenter gives up at {} and deletes the NodeClaim", self.at.show(deadline))
        };
        if !claim.is_launched() {
            let refusal = claim.status.conditions.of_type(LAUNCHED).map(|it| format!(": {}", it.message));
            return vec![format!("it has not launched{}", refusal.unwrap_or_default()), gives_up(LAUNCH_TIMEOUT)];
        }
        if !claim.is(REGISTERED) {
            let first = format!(
                "its node, of NodePool {}, has not joined since {}",
                claim.pool(),
                self.at.show(claim.created())
            );
            return vec![first, gives_up(REGISTRATION_TIMEOUT)];
        }
        let end = expiry.map(|time| format!(" before it expires at {}", self.at.show(time))).unwrap_or_default();
        vec![format!("its node has joined, so Karpenter counts on it for pending pods and does not give up on it{end}")]
    }
}

impl Reason for Departure {
    fn lines(&self) -> Vec<String> {
        Vec::new()
    }

    fn workings(&self) -> Vec<String> {
        let claim = &self.claim;
        let [size, kind] = [INSTANCE_TYPE_LABEL, CAPACITY_TYPE_LABEL].map(|key| claim.label(key).unwrap_or("?"));
        let mut lines =
            vec![format!("{size} {kind} of NodePool {}, created at {}", claim.pool(), self.at.show(claim.created()))];
        if let Some(drift) = claim.status.conditions.of_type(DRIFTED).filter(|it| it.is_true()) {
            let since = self.at.show(drift.last_transition_time.unwrap_or(self.at.now));
            lines.push(format!(
                "it has drifted since {since} ({}), which no consolidation setting holds back",
                drift.reason
            ));
        }
        match claim.metadata.deletion_timestamp {
            Some(since) => lines.extend(self.deletion(since)),
            None => lines.extend(self.calm().into_iter().chain(self.expiration())),
        }
        lines
    }

    fn is_about_removal(&self) -> bool {
        true
    }
}

impl Departure {
    fn calm(&self) -> Option<String> {
        let wait = &self.pool.as_ref().filter(|pool| !pool.is_static())?.spec.disruption.consolidate_after;
        let initialized = self.claim.since(INITIALIZED)?;
        let since = self.claim.status.last_pod_event_time.unwrap_or(initialized);
        let due = Some(later(since, wait.get()?)).filter(|due| self.at.now < *due)?;
        Some(format!(
            "consolidateAfter, {}, runs from {} to {}, and starts again whenever a pod comes or goes",
            wait.0,
            self.at.show(since),
            self.at.show(due)
        ))
    }

    fn expiration(&self) -> Option<String> {
        let drain = match &self.claim.spec.termination_grace_period {
            Some(Span(grace)) => format!("for at most its terminationGracePeriod, {grace}"),
            None => "without limit, as it has no terminationGracePeriod".to_owned(),
        };
        Some(format!(
            "it expires at {} (expireAfter), whatever the budgets; its drain then waits for protected pods {drain}",
            self.at.show(expiry(&self.claim)?)
        ))
    }

    fn deletion(&self, since: Timestamp) -> [String; 2] {
        let claim = &self.claim;
        let cause = match claim.status.conditions.of_type(DISRUPTION_REASON) {
            Some(disruption) => format!(", for the reason {}", disruption.reason),
            None if expiry(claim).is_some_and(|expiry| expiry <= since) => {
                ", as expireAfter has passed, which no budget or annotation holds back".to_owned()
            }
            None => String::new(),
        };
        let limit = match claim.annotation(TERMINATION_TIME).and_then(|time| time.parse().ok()) {
            Some(deadline) => {
                format!("its terminationGracePeriod ends at {}, and no pod outlasts that", self.at.show(deadline))
            }
            None => "it has no terminationGracePeriod, so its drain has no time limit".to_owned(),
        };
        [format!("it is being deleted since {}{cause}", self.at.show(since)), limit]
    }
}
