//! A node pool.

use std::{ops::RangeInclusive, time::Duration};

use serde_json::{Value, json};

use super::{Keys, OrYaml, add_entry, setters, span};
use crate::{
    error::Result,
    input::{Cluster, Document},
};

/// An entry of the cluster file's `nodePools`, for [`Cluster::pool`].
///
/// ```
/// use towtank::{Cluster, Pool, minutes};
///
/// let batch = Pool::new("batch").instance_type("Standard_D8s_v3").autoscale(0..=20).boot_time(minutes(3));
/// let cluster = Cluster::new().pool(batch)?.pool("{name: system, count: 2}")?;
/// # Ok::<(), towtank::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Pool(Keys);

setters! { Pool:
    /// A size from the catalogue, such as `Standard_D4s_v3` or `m5.large`.
    instance_type(name: &str) => "instanceType";
    /// How many nodes are Ready at the start.
    count(nodes: u32) => "count";
    /// The hourly price of one node.
    price(hourly: f64) => "price";
    /// The time from launch to Ready.
    boot_time(time: Duration) => "bootTime";
}

impl Pool {
    /// One node of the provider's usual size, until more is said.
    pub fn new(name: &str) -> Self {
        Self(Keys::new()).set("name", name)
    }

    /// Lets the cluster autoscaler keep it between these sizes.
    pub fn autoscale(self, nodes: RangeInclusive<u32>) -> Self {
        self.set("minCount", *nodes.start()).set("maxCount", *nodes.end())
    }

    /// Each node draws its time from launch to Ready from this range.
    pub fn boot_time_between(self, min: Duration, max: Duration) -> Self {
        self.set("bootTime", span(min, max))
    }

    /// Makes its machines spot machines.
    pub fn spot(self) -> Self {
        self.set("capacityType", "spot")
    }

    /// The zones that its nodes are spread over.
    pub fn zones<'a>(self, zones: impl IntoIterator<Item = &'a str>) -> Self {
        self.set("zones", Value::from_iter(zones))
    }

    /// What pods can use of one resource on each node, as in `allocatable("memory", "16Gi")`.
    pub fn allocatable(mut self, resource: &str, quantity: impl ToString) -> Self {
        add_entry(&mut self.0, "allocatable", resource, &quantity.to_string());
        self
    }

    /// Adds a label to its nodes.
    pub fn label(mut self, key: &str, value: &str) -> Self {
        add_entry(&mut self.0, "labels", key, value);
        self
    }

    /// Adds a taint such as `gpu=true:NoSchedule` to its nodes.
    pub fn taint(self, taint: &str) -> Self {
        let taints = with_item(self.0.get("taints"), json!(taint));
        self.set("taints", taints)
    }
}

impl Cluster {
    /// Adds a node pool.
    ///
    /// # Errors
    ///
    /// Those that it would cause in a cluster file.
    pub fn pool(self, pool: impl OrYaml<Pool>) -> Result<Self> {
        let pool = Document::inline("pool", &pool.into_yaml())?;
        pool.read::<towtank_cloud::NodePool>()?;
        let mut whole = Value::from(&self.written);
        whole["nodePools"] = with_item(whole.get("nodePools"), (&pool.node.to_json()).into());
        let Self { file, written, .. } = Self::from_yaml(&format!("{whole:#}"))?;
        let mut cluster = self;
        (cluster.file.node_pools, cluster.written) = (file.node_pools, written);
        Ok(cluster)
    }
}

fn with_item(list: Option<&Value>, item: Value) -> Value {
    list.and_then(Value::as_array).into_iter().flatten().cloned().chain([item]).collect()
}
