//! The cloud's API: launch and terminate machines, resize pools, inject faults, read the bill.

mod adoption;
mod fleet;

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use towtank_objects::{Node, Taint, ZONE_LABEL};
use towtank_runtime::{Clock, Context, Inbox, Labels, Topic, json::Text, later};

pub use self::adoption::Adoption;
pub(crate) use self::fleet::{Fleet, Instance};
use crate::{
    CapacityType, Charge, Config, Fault, InstanceType, NodePool, NodeSettings, Profile, Span, VolumeDrivers,
    catalogue::Catalogue, node,
};

const PROVIDER_PREFIX: &str = "towtank://";

/// The provider IDs of a node pool's machines at one time, booting or not.
pub type Members = Arc<BTreeSet<Text>>;

/// A machine to start, and the Node that it is to become.
#[derive(Clone, Debug, Default)]
pub struct Launch {
    pub node: String,
    /// The node pool or Karpenter NodePool, for faults and the bill.
    pub pool: String,
    pub instance_type: InstanceType,
    /// Empty for none.
    pub zone: String,
    pub capacity_type: CapacityType,
    /// All of the Node's labels but its hostname.
    pub labels: Labels,
    pub annotations: Labels,
    pub taints: Vec<Taint>,
    pub boot_time: Span,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Refusal {
    pub kind: RefusalKind,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RefusalKind {
    OutOfStock,
    Quota,
}

#[derive(Clone, Debug)]
pub struct Notice {
    pub provider_id: String,
    pub what: What,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum What {
    Launched,
    Terminated,
    /// The machine is gone. Its Node stays until Kubernetes has noticed.
    Evicted,
    /// The machine is there, and billed, but does not answer.
    Lost,
    Recovered,
}

impl Notice {
    pub fn node(&self) -> &str {
        node_of(&self.provider_id)
    }
}

pub(crate) fn provider_id(node: &str) -> String {
    [PROVIDER_PREFIX, node].concat()
}

/// The name of a machine's Node; empty for a machine of another cloud.
pub fn node_of(provider_id: &str) -> &str {
    provider_id.strip_prefix(PROVIDER_PREFIX).unwrap_or_default()
}

/// Clones are handles to one cloud. Calls take effect at once; Nodes follow within the same instant.
#[derive(Clone)]
pub struct Cloud(Arc<Shared>);

struct Shared {
    clock: Clock,
    catalogue: Catalogue,
    /// Each with what its launches have in common.
    pools: Vec<(NodePool, Launch)>,
    fleet: Mutex<Fleet>,
    notices: Topic<Notice>,
    injections: Topic<()>,
    volume_drivers: VolumeDrivers,
}

impl Cloud {
    pub(crate) fn new(clock: Clock, rng: fastrand::Rng, config: &Config, pools: &[NodePool]) -> Self {
        let (catalogue, notices) = (Catalogue::new(config), Topic::default());
        let pools = pools.iter().map(|pool| (pool.clone(), pool.prototype(&catalogue))).collect();
        let fleet = Mutex::new(Fleet::new(clock.clone(), rng, notices.clone()));
        let (injections, volume_drivers) = (Topic::default(), VolumeDrivers::new(&config.volume_drivers));
        let cloud = Self(Arc::new(Shared { clock, catalogue, pools, fleet, notices, injections, volume_drivers }));
        for (pool, prototype) in &cloud.0.pools {
            let mut fleet = cloud.fleet();
            let prototype = Launch { boot_time: Span::default(), ..prototype.clone() };
            let launches = deal(&fleet, pool, &prototype, pool.initial_count());
            fleet.start_in_pool(launches, true);
        }
        config.faults.iter().for_each(|fault| cloud.inject(fault.clone()));
        cloud
    }

    pub fn volume_drivers(&self) -> &VolumeDrivers {
        &self.0.volume_drivers
    }

    pub fn profile(&self) -> &'static Profile {
        self.0.catalogue.profile
    }

    /// Every instance type, with the disk and pod limit that built-in sizes are to have.
    pub fn catalogue(&self, settings: NodeSettings) -> Vec<InstanceType> {
        self.0.catalogue.all(settings)
    }

    /// Gives the machine's provider ID. A repeat gives the same machine.
    pub fn launch(&self, launch: Launch) -> Result<String, Refusal> {
        let (mut fleet, id) = (self.fleet(), provider_id(&launch.node));
        if fleet.instance(&launch.node).is_none() {
            fleet.admit(std::slice::from_ref(&launch))?;
            fleet.start(launch);
        }
        Ok(id)
    }

    /// The machine stops at once, and its Node is deleted.
    pub fn terminate(&self, provider_id: &str) {
        self.fleet().terminate(node_of(provider_id));
    }

    pub fn has_instance(&self, provider_id: &str) -> bool {
        self.fleet().instance(node_of(provider_id)).is_some()
    }

    pub fn subscribe(&self, cx: &Context) -> Inbox<Notice> {
        self.0.notices.subscribe(cx)
    }

    pub fn pools(&self) -> impl Iterator<Item = &NodePool> {
        self.0.pools.iter().map(|(pool, _)| pool)
    }

    pub fn members(&self, pool: &str) -> Members {
        self.fleet().members(pool)
    }

    /// Adds all of the machines to a node pool, or none.
    pub fn grow(&self, pool: &str, by: u32) -> Result<(), Refusal> {
        let Some((pool, prototype)) = self.pool(pool) else { return Ok(()) };
        let mut fleet = self.fleet();
        let launches = deal(&fleet, pool, prototype, by);
        fleet.admit(&launches)?;
        fleet.start_in_pool(launches, false);
        Ok(())
    }

    /// The Node that a pool's next machine would become, once Ready.
    pub fn describe_node(&self, pool: &str) -> Option<Node> {
        let (pool, prototype) = self.pool(pool)?;
        deal(&self.fleet(), pool, prototype, 1).first().map(node::imagined)
    }

    /// The ResourceSlices that a new node of the pool would publish.
    pub fn describe_devices(&self, pool: &str) -> Vec<towtank_objects::ResourceSlice> {
        self.pool(pool).map(|(_, it)| crate::devices::imagined(&it.instance_type.devices, pool)).unwrap_or_default()
    }

    /// The node pool that a machine is in, or was in.
    pub fn pool_of(&self, provider_id: &str) -> Option<&str> {
        if let Some(pool) = self.fleet().adopted_by(node_of(provider_id)) {
            return self.pool(pool).map(|(pool, _)| pool.name.as_str());
        }
        let (name, number) = node_of(provider_id).rsplit_once('-')?;
        self.pool(name).filter(|_| number.parse::<u64>().is_ok()).map(|(pool, _)| pool.name.as_str())
    }

    /// Its `at` counts from now.
    pub fn inject(&self, fault: Fault) {
        let from = self.0.clock.after(fault.at.0);
        let until = fault.lasts.map(|lasts| later(from, lasts.0));
        self.fleet().schedule(fault, from, until);
        self.0.injections.publish(());
    }

    /// The faults that have begun and have yet to concern any machine or launch, as one with a misspelt name would.
    pub fn unmatched_faults(&self) -> Vec<Fault> {
        self.fleet().unmatched_faults()
    }

    /// Every machine that has ever run, in the order of launch.
    pub fn bill(&self) -> Vec<Charge> {
        self.fleet().bill().to_vec()
    }

    pub(crate) fn injections(&self, cx: &Context) -> Inbox<()> {
        self.0.injections.subscribe(cx)
    }

    pub(crate) fn fleet(&self) -> MutexGuard<'_, Fleet> {
        self.0.fleet.lock()
    }

    fn pool(&self, name: &str) -> Option<&(NodePool, Launch)> {
        self.0.pools.iter().find(|(pool, _)| pool.name == name)
    }
}

impl Launch {
    fn hourly_price(&self) -> f64 {
        self.instance_type.prices.get(&self.capacity_type).copied().unwrap_or_default()
    }
}

/// The pool's next machines. Each goes to the zone that has fewest, among those with stock if any has.
fn deal(fleet: &Fleet, pool: &NodePool, prototype: &Launch, count: u32) -> Vec<Launch> {
    let members = fleet.members(&pool.name);
    let in_zone = |zone: &String| {
        let mut launch = Launch { zone: zone.clone(), ..prototype.clone() };
        launch.labels.insert(ZONE_LABEL, zone);
        let is_in_zone = |id: &&Text| fleet.instance(node_of(id)).is_some_and(|member| member.launch.zone == *zone);
        let present = members.iter().filter(is_in_zone).count();
        (fleet.stock_out(&launch).is_some(), present, launch)
    };
    let mut zones: Vec<(bool, usize, Launch)> = pool.zones.iter().map(in_zone).collect();
    let first = fleet.next_number(&pool.name);
    let next = |number: u64| {
        let emptiest = zones.iter_mut().min_by_key(|(out_of_stock, present, _)| (*out_of_stock, *present));
        let launch = emptiest.map_or(prototype, |(_, present, launch)| {
            *present += 1;
            &*launch
        });
        Launch { node: format!("{}-{number}", pool.name), ..launch.clone() }
    };
    (first..first + u64::from(count)).map(next).collect()
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use serde::Deserialize;
    use towtank_runtime::json::{Value, json};
    use towtank_runtime::{Timestamp, later};

    use super::*;

    fn cloud(pool: Value, faults: Value) -> Cloud {
        let config = Config::deserialize(&json!({"faults": faults})).unwrap();
        let pools = [NodePool::deserialize(&pool).unwrap()];
        Cloud::new(Clock::new(Timestamp::UNIX_EPOCH), fastrand::Rng::with_seed(0), &config, &pools)
    }

    fn zones(cloud: &Cloud) -> String {
        cloud.bill().iter().map(|charge| charge.zone.as_str()).collect()
    }

    #[test]
    fn machines_are_dealt_over_the_zones_that_have_stock() {
        let pool = json!({"name": "p", "count": 4, "zones": ["a", "b", "c"]});
        let cloud = cloud(pool, json!([{"kind": "stockOut", "zone": "b"}]));
        cloud.grow("p", 3).unwrap();
        assert_eq!(zones(&cloud), "abcacac");
    }

    #[test]
    fn an_increase_beyond_the_quota_adds_nothing() {
        let cloud = cloud(json!({"name": "p"}), json!([{"kind": "quota", "cpus": 12}]));
        assert_eq!(cloud.grow("p", 3).unwrap_err().kind, RefusalKind::Quota);
        assert_eq!(cloud.members("p").len(), 1);
        assert_eq!(cloud.grow("p", 2), Ok(()));
    }

    #[test]
    fn members_follow_the_pool_and_an_earlier_list_stays_as_it_was() {
        let cloud = cloud(json!({"name": "p", "count": 2}), json!([]));
        let before = cloud.members("p");
        cloud.grow("p", 1).unwrap();
        cloud.terminate("towtank://p-0");
        cloud.launch(Launch { node: "p-9".into(), pool: "p".into(), ..Launch::default() }).unwrap();
        let nodes = |members: &Members| members.iter().map(|id| node_of(id)).collect::<Vec<_>>().join(" ");
        assert_eq!([nodes(&before), nodes(&cloud.members("p"))], ["p-0 p-1", "p-1 p-2"]);
    }

    #[test]
    fn a_stock_out_of_spot_spares_on_demand() {
        let faults = json!([{"kind": "stockOut", "capacityType": "spot"}]);
        assert_eq!(cloud(json!({"name": "p"}), faults.clone()).grow("p", 1), Ok(()));
        let refusal = cloud(json!({"name": "p", "capacityType": "spot"}), faults).grow("p", 1).unwrap_err();
        assert_eq!(refusal.message, "out of stock: Standard_D4s_v3, spot");
    }

    #[test]
    fn spot_costs_a_fifth() {
        let charge = cloud(json!({"name": "p", "capacityType": "spot"}), json!([])).bill().remove(0);
        let cost = charge.cost_by(later(charge.from, Duration::from_secs(10 * 3_600)));
        assert_eq!(format!("{cost:.3}"), "0.408");
    }
}
