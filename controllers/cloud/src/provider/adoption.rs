//! Takes the nodes of another cluster for machines of this cloud.

use std::{collections::BTreeSet, time::Duration};

use towtank_objects::{INSTANCE_TYPE_LABEL, Node, ZONE_LABEL};
use towtank_runtime::{View, later};

use super::{Cloud, Launch, provider_id};
use crate::{
    CapacityType, InstanceType, POOL_LABEL, PROFILES, Profile, Provider, Span, agents::Hosts, node::Health,
    profile::PoolSettings,
};

const KARPENTER_POOL_LABEL: &str = "karpenter.sh/nodepool";
const KARPENTER_SPOT_LABEL: (&str, &str) = ("karpenter.sh/capacity-type", "spot");
/// For a node in no node pool.
const BOOT_TIME: Duration = Duration::from_secs(60);

pub struct Adoption {
    /// One for each node, in their order.
    pub provider_ids: Vec<String>,
    /// The nodes whose machines are no more.
    pub replaced: Vec<String>,
}

impl Cloud {
    /// A node that is labelled with a pool's name joins that pool, and the machines that the pool had vanish unbilled.
    pub fn adopt(&self, nodes: &[Node]) -> Adoption {
        let pool_of = |node: &Node| {
            let mut names = pool_labels().filter_map(|label| node.label(label));
            names.find_map(|name| self.pool(name)).filter(|_| node.label(KARPENTER_POOL_LABEL).is_none())
        };
        let pools: BTreeSet<&str> = nodes.iter().filter_map(pool_of).map(|pool| pool.written.name.as_str()).collect();
        let names: BTreeSet<&str> = nodes.iter().map(View::name).collect();
        if let Some(first) = nodes.first() {
            let mut profile = self.0.profile.lock();
            *profile = profile.or_else(|| first.metadata.labels.keys().find_map(Profile::of_label));
            // These nodes have their own agents, and no room for ours.
            *self.0.hosts.lock() = Hosts { is_dump: true, ..Hosts::default() };
            self.0.injections.publish(());
        }
        let mut fleet = self.fleet();
        let replaced =
            fleet.unmake(|launch| pools.contains(launch.pool.as_str()) || names.contains(launch.node.as_str()));
        for node in nodes {
            let prototype = pool_of(node).map(|pool| &pool.prototypes[0]);
            let launch = Launch {
                node: node.name().to_owned(),
                zone: node.label(ZONE_LABEL).unwrap_or_default().to_owned(),
                labels: node.metadata.labels.clone(),
                ..prototype.cloned().unwrap_or_else(|| self.machine_like(node))
            };
            let now = self.0.clock.now();
            let ready_at = |boot_time| match Health::of(node) {
                None | Some(Health::Ready) => Some(now),
                // One that is overdue is not booting, but broken.
                Some(Health::Booting) => Some(later(node.created(), boot_time)).filter(|time| *time >= now),
                Some(Health::Silent) => None,
            };
            fleet.adopt(launch, prototype.is_some(), ready_at);
        }
        Adoption { provider_ids: nodes.iter().map(|node| provider_id(node.name())).collect(), replaced }
    }

    /// A size that the catalogue lacks is unpriced.
    fn machine_like(&self, node: &Node) -> Launch {
        let size = node.label(INSTANCE_TYPE_LABEL).unwrap_or_default();
        let unknown = || InstanceType {
            name: size.to_owned(),
            capacity: node.status.capacity.clone(),
            ..InstanceType::default()
        };
        let mut spot_labels = PROFILES.into_iter().map(|it| it.spot_label).chain([KARPENTER_SPOT_LABEL]);
        let is_spot = spot_labels.any(|(key, value)| node.label(key) == Some(value));
        let pool = [KARPENTER_POOL_LABEL].into_iter().chain(pool_labels()).find_map(|label| node.label(label));
        Launch {
            pool: pool.unwrap_or(node.name()).to_owned(),
            instance_type: self
                .0
                .catalogue
                .find(size, Provider::Plain, PoolSettings::default())
                .unwrap_or_else(unknown),
            capacity_type: if is_spot { CapacityType::Spot } else { CapacityType::OnDemand },
            boot_time: Span::of(BOOT_TIME),
            spot_notice: self.0.config.spot_notice.map_or(self.profile().spot_notice, |notice| notice.0),
            ..Launch::default()
        }
    }
}

/// A dump may come from any cloud.
fn pool_labels() -> impl Iterator<Item = &'static str> {
    [POOL_LABEL].into_iter().chain(PROFILES.into_iter().map(|it| it.pool_label))
}
