//! Faults of the cloud and of the API.

use std::time::Duration;

use serde_json::Value;
use towtank_runtime::duration;

use super::{Keys, setters};

/// Something that goes wrong in the cloud, for [`Tank::fault`](crate::Tank::fault). Until more is said it begins at
/// once, lasts for ever and concerns every machine.
///
/// ```
/// use towtank::{Fault, minutes};
///
/// let no_spot = Fault::stock_out().spot().lasting(minutes(30));
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Fault(Keys);

setters! { Fault:
    /// It begins this long after it is injected.
    after(time: Duration) => "at";
    /// How long it lasts.
    lasting(time: Duration) => "for";
    /// Only machines of this node pool or Karpenter NodePool.
    pool(name: &str) => "pool";
    /// Only machines of this size.
    instance_type(name: &str) => "instanceType";
    /// Only machines in this zone.
    zone(name: &str) => "zone";
    /// Only this node.
    node(name: &str) => "node";
    /// At most this many machines, the oldest first.
    count(machines: u32) => "count";
}

impl Fault {
    fn of(kind: &str) -> Self {
        Self(Keys::new()).set("kind", kind)
    }

    /// Launches are refused.
    pub fn stock_out() -> Self {
        Self::of("stockOut")
    }

    /// Launches beyond this many CPUs in all are refused.
    pub fn quota(cpus: u32) -> Self {
        Self::of("quota").set("cpus", cpus)
    }

    /// Launches succeed and are billed, but no Node appears.
    pub fn never_joins() -> Self {
        Self::of("neverJoins")
    }

    /// New Nodes stay NotReady.
    pub fn never_ready() -> Self {
        Self::of("neverReady")
    }

    /// Running spot machines are taken away.
    pub fn spot_eviction() -> Self {
        Self::of("spotEviction")
    }

    /// Each spot machine is taken away at a time of its own, on average after `mean_life`.
    ///
    /// ```
    /// let one_in_twenty_an_hour = towtank::Fault::spot_evictions_every(towtank::hours(20)).pool("gpu");
    /// ```
    pub fn spot_evictions_every(mean_life: Duration) -> Self {
        Self::spot_eviction().set("rate", format!("1/{}", duration::format(mean_life)))
    }

    /// Running machines stop answering.
    pub fn node_loss() -> Self {
        Self::of("nodeLoss")
    }

    /// The machines of a zone stop answering, and launches there are refused.
    pub fn zone_loss(zone: &str) -> Self {
        Self::of("zoneLoss").zone(zone)
    }

    /// Only spot machines.
    pub fn spot(self) -> Self {
        self.set("capacityType", "spot")
    }

    /// Only on-demand machines.
    pub fn on_demand(self) -> Self {
        self.set("capacityType", "on-demand")
    }
}

/// What goes wrong with controllers' requests, for [`Tank::api_faults`](crate::Tank::api_faults). Each chance is from
/// 0 to 1, and is drawn for each request that it can strike.
///
/// ```
/// use towtank::{ApiFaults, minutes};
///
/// let flaky = ApiFaults::new().conflicts(0.1).lost_replies(0.05).controllers(["kueue"]).lasting(minutes(10));
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ApiFaults(Keys);

setters! { ApiFaults:
    /// An update or patch is refused with 409.
    conflicts(chance: f64) => "conflicts";
    /// A request is refused with 429.
    throttling(chance: f64) => "throttling";
    /// A request is refused with 500.
    errors(chance: f64) => "errors";
    /// A write is done, and its sender gets 504.
    lost_replies(chance: f64) => "lostReplies";
    /// A write makes every open watch end with 410.
    expired_watches(chance: f64) => "expiredWatches";
    /// A write is done, and its sender crashes before it gets the reply.
    crashes(chance: f64) => "crashes";
    /// Each write takes up to this long.
    latency(longest: Duration) => "latency";
    /// How long this lasts.
    lasting(time: Duration) => "for";
}

impl ApiFaults {
    /// No faults, which ends any earlier ones.
    pub fn new() -> Self {
        Self::default()
    }

    /// Strikes only these controllers or systems.
    pub fn controllers<'a>(self, names: impl IntoIterator<Item = &'a str>) -> Self {
        self.set("controllers", Value::from_iter(names))
    }
}
