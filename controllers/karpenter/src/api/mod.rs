//! Karpenter's kinds, and the labels, taints and conditions that it puts on objects.

mod crds;
mod node_claim;
mod node_overlay;
mod node_pool;
mod validation;

pub use crds::{AGE_PATH, READY_PATH, crds, field, rule};
pub use node_claim::*;
pub use node_overlay::*;
pub use node_pool::*;
use towtank_objects::{Condition, Conditions, NO_EXECUTE, NO_SCHEDULE, NOT_READY_TAINT, Taint, UNREACHABLE_TAINT};
use towtank_runtime::Timestamp;
pub use validation::{overlay_objection, pod_objection, pool_objection};

pub const NODE_POOL_LABEL: &str = "karpenter.sh/nodepool";
pub const CAPACITY_TYPE_LABEL: &str = "karpenter.sh/capacity-type";
pub const REGISTERED_LABEL: &str = "karpenter.sh/registered";
pub const INITIALIZED_LABEL: &str = "karpenter.sh/initialized";
pub const ARCH_LABEL: &str = "kubernetes.io/arch";
pub const OS_LABEL: &str = "kubernetes.io/os";
pub const REGION_LABEL: &str = "topology.kubernetes.io/region";

pub const DO_NOT_DISRUPT: &str = "karpenter.sh/do-not-disrupt";
pub const POOL_HASH: &str = "karpenter.sh/nodepool-hash";
pub const POOL_HASH_VERSION: (&str, &str) = ("karpenter.sh/nodepool-hash-version", "v3");
pub const MIN_VALUES_RELAXED: &str = "karpenter.sh/nodeclaim-min-values-relaxed";
pub const TERMINATION_TIME: &str = "karpenter.sh/nodeclaim-termination-timestamp";
pub const FINALIZER: &str = "karpenter.sh/termination";

pub const DISRUPTED_TAINT: &str = "karpenter.sh/disrupted";
pub const UNREGISTERED_TAINT: &str = "karpenter.sh/unregistered";

pub const RESERVED: &str = "reserved";
pub const SPOT: &str = "spot";
pub const ON_DEMAND: &str = "on-demand";
/// The name under which a NodePool's limits and status count its nodes.
pub const NODES: &str = "nodes";
pub const READY: &str = "Ready";

pub fn disrupted_taint() -> Taint {
    Taint::new(DISRUPTED_TAINT, "", NO_SCHEDULE)
}

/// Whether two taints are the same one, whatever their values.
pub fn same_taint(a: &Taint, b: &Taint) -> bool {
    a.key == b.key && a.effect == b.effect
}

/// Whether a new node is expected to lose the taint by itself.
pub fn is_ephemeral(taint: &Taint) -> bool {
    matches!(
        (taint.key.as_str(), taint.effect.as_str()),
        (NOT_READY_TAINT, NO_SCHEDULE | NO_EXECUTE)
            | (UNREACHABLE_TAINT | "node.cloudprovider.kubernetes.io/uninitialized", NO_SCHEDULE)
            | (UNREGISTERED_TAINT, NO_EXECUTE)
    ) || taint.key.starts_with("readiness.k8s.io/")
}

/// `key=value:Effect`
pub fn spell_taint(taint: &Taint) -> String {
    let equals = if taint.value.is_empty() { "" } else { "=" };
    format!("{}{equals}{}:{}", taint.key, taint.value, taint.effect)
}

/// Sets conditions in Karpenter's manner, where `Ready` sums up some of the others.
pub struct ConditionWriter<'a> {
    pub conditions: &'a mut Vec<Condition>,
    pub generation: i64,
    pub now: Timestamp,
}

impl ConditionWriter<'_> {
    pub fn holds(&mut self, kind: &str) {
        self.set(Condition::new(kind, true, kind, "", self.now));
    }

    pub fn holds_because(&mut self, kind: &str, reason: &str) {
        self.set(Condition::new(kind, true, reason, reason, self.now));
    }

    pub fn fails(&mut self, kind: &str, reason: &str, message: &str) {
        self.set(Condition::new(kind, false, reason, message, self.now));
    }

    pub fn unknown(&mut self, kind: &str, reason: &str, message: &str) {
        self.set(Condition::unknown(kind, reason, message, self.now));
    }

    pub fn awaits(&mut self, kind: &str) {
        self.unknown(kind, "AwaitingReconciliation", "object is awaiting reconciliation");
    }

    pub fn derive_ready(&mut self, dependents: &[&str]) {
        for kind in dependents {
            if self.conditions.of_type(kind).is_none() {
                self.awaits(kind);
            }
        }
        let unmet = || dependents.iter().filter_map(|kind| self.conditions.of_type(kind)).filter(|it| !it.is_true());
        let failed = unmet().any(Condition::is_false);
        let mut parts: Vec<String> = unmet().map(|it| format!("{}={}", it.kind, it.status)).collect();
        parts.sort();
        match () {
            () if parts.is_empty() => self.holds(READY),
            () if failed => self.fails(READY, "UnhealthyDependents", &parts.join(", ")),
            () => self.unknown(READY, "ReconcilingDependents", &parts.join(", ")),
        }
    }

    fn set(&mut self, condition: Condition) {
        self.conditions.set(Condition { observed_generation: Some(self.generation), ..condition });
    }
}

/// FNV-1a, in decimal like upstream's hashes. Only equality matters, so the values differ from upstream's.
pub fn digest(content: &towtank_runtime::json::Value) -> String {
    let mix = |hash: u64, byte: u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    content.to_string().bytes().fold(0xcbf2_9ce4_8422_2325, mix).to_string()
}
