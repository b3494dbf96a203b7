//! Marks each generation of a ValidatingAdmissionPolicy as seen. Its expressions' types are not checked.
//!
//! Upstream: `reconcile` in `pkg/controller/validatingadmissionpolicystatus/controller.go`.

use towtank_runtime::{json::json, *};

use crate::pods::tolerate_absence;

const POLICIES: Resource =
    Resource::new("admissionregistration.k8s.io/v1", "ValidatingAdmissionPolicy", "validatingadmissionpolicies");

pub fn install(manager: &Manager) {
    let make = |cx: Context| PolicyStatus { policies: cx.feed_of(&POLICIES), cx };
    manager.add_on_demand("validatingadmissionpolicy-status", [POLICIES], |_| true, make);
}

struct PolicyStatus {
    cx: Context,
    policies: Feed<Raw>,
}

impl Controller for PolicyStatus {
    type Key = Key;

    fn observe(&mut self, queue: &mut Queue<Key>) {
        self.policies.drain().iter().for_each(|change| queue.add(change.latest().key()));
    }

    async fn reconcile(&mut self, key: &Key) -> Result<Wake, ApiError> {
        let Some(policy) = self.policies.get(key) else { return Ok(Wake::OnChange) };
        if policy.json["status"]["observedGeneration"].as_i64() < Some(policy.metadata.generation) {
            let status = json!({"status": {"observedGeneration": policy.metadata.generation, "typeChecking": {}}});
            tolerate_absence(self.cx.patch_status(&policy.reference_as(&POLICIES), status).await)?;
        }
        Ok(Wake::OnChange)
    }
}
