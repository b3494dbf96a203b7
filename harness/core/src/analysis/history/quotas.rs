//! Each ClusterQueue's quota, and how much of it is reserved.

use std::collections::BTreeMap;

use towtank_kueue::api::ClusterQueue;
use towtank_runtime::{Change, View};

use super::QuotaHistory;

/// By queue, then resource.
#[derive(Clone, Default)]
pub(super) struct Quotas(BTreeMap<String, BTreeMap<String, QuotaHistory>>);

impl Quotas {
    pub fn on_queue(&mut self, change: &Change<ClusterQueue>, at: f64) {
        let name = change.latest().name();
        let (resources, queue) = (self.0.entry(name.to_owned()).or_default(), change.new.as_deref());
        let groups = queue.into_iter().flat_map(|queue| &queue.spec.resource_groups);
        let quotas = groups.flat_map(|group| &group.flavors).flat_map(|flavor| &flavor.resources);
        for quota in quotas.clone() {
            if !resources.contains_key(&quota.name) {
                let history = QuotaHistory { queue: name.into(), resource: quota.name.clone(), ..Default::default() };
                resources.insert(quota.name.clone(), history);
            }
        }
        let status = queue.and_then(|queue| queue.status.as_ref());
        let reserved = status.into_iter().flat_map(|status| &status.flavors_reservation).flat_map(|f| &f.resources);
        for (resource, history) in resources {
            let nominal = quotas.clone().filter(|quota| quota.name == *resource);
            history.nominal.set(at, nominal.map(|quota| quota.nominal_quota.as_f64()).sum());
            let usages = reserved.clone().filter(|usage| usage.name == *resource);
            history.reserved.set(at, usages.fold(0.0, |sum, usage| sum + usage.total.as_f64()));
        }
    }

    pub fn finish(self) -> Vec<QuotaHistory> {
        self.0.into_values().flat_map(BTreeMap::into_values).collect()
    }
}
