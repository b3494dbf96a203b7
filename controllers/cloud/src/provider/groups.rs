//! What the cluster autoscaler's providers ask of the cloud, beyond a pool's size.
//!
//! From zero, Azure's and AWS's take a machine for all that it is sold as: `buildNodeFromTemplate` in the autoscaler's
//! `cloudprovider/azure/azure_template.go` and `cloudprovider/aws/aws_manager.go`. GKE's predicts the reservations.

use towtank_objects::Node;
use towtank_runtime::{CPU, EPHEMERAL_STORAGE, Labels, MEMORY, PODS, Resources, Timestamp, json::Text};

use super::{Cloud, Pool, Refusal, deal, node_of};
use crate::{GKE, InstanceType, NodePool, Provider, node};

pub(super) const MOST_CREATED_POOLS: usize = 100;
const TEMPLATE_PODS: i64 = 110;

impl Cloud {
    /// What the autoscaler takes a pool's next node for, while it has none to copy.
    pub fn template_of(&self, pool: &str) -> Option<Node> {
        self.template(self.pool(pool)?)
    }

    fn template(&self, pool: &Pool) -> Option<Node> {
        let launch = deal(&self.fleet(), pool, 1).pop()?;
        let mut node = node::imagined(&launch);
        node.metadata.labels.retain(|key, _| !pool.written.late_labels.contains_key(key));
        let (provider, nominal) = (pool.profile.provider, launch.instance_type.nominal);
        if let (Provider::Aks | Provider::Eks, Some([cpu, memory])) = (provider, nominal) {
            let mut amounts = launch.instance_type.capacity;
            amounts
                .retain(|name, _| name.ends_with("/gpu") || (name == EPHEMERAL_STORAGE && provider == Provider::Aks));
            let sold = [(CPU, cpu), (MEMORY, memory), (PODS, TEMPLATE_PODS)];
            amounts.extend(sold.map(|(name, amount)| (name.to_owned(), Resources::quantity(name, amount))));
            // These stand for the tags that tell the autoscaler of a group's resources.
            amounts.extend(pool.written.allocatable.clone());
            (node.status.capacity, node.status.allocatable) = (amounts.clone(), amounts);
        }
        Some(node)
    }

    pub fn hourly_price_of(&self, pool: &str) -> Option<f64> {
        self.pool(pool)?.prototypes[0].hourly_price()
    }

    /// When the last of these machines is there, whether or not it then joins.
    pub fn created_by<'a>(&self, machines: impl Iterator<Item = &'a Text>) -> Option<Timestamp> {
        let fleet = self.fleet();
        machines.filter_map(|id| Some(fleet.instance(node_of(id))?.booted_at)).max()
    }

    /// Adds all of the machines to one zone of a pool, with more labels, or none of them.
    pub fn grow_in_zone(&self, pool: &str, zone: &str, by: u32, labels: &Labels) -> Result<(), Refusal> {
        let Some(pool) = self.pool(pool) else { return Ok(()) };
        let mut fleet = self.fleet();
        let index = pool.prototypes.iter().position(|launch| launch.zone == zone).unwrap_or(0);
        let mut launches = super::deal_over(&fleet, pool, index..index + 1, by);
        launches.iter_mut().for_each(|launch| launch.labels.extend(labels));
        fleet.admit(&launches)?;
        fleet.start_in_pool(launches, false);
        Ok(())
    }

    /// The machines of a pool that were launched with a label.
    pub fn labelled(&self, pool: &str, key: &str, value: &str) -> Vec<Text> {
        let fleet = self.fleet();
        let has_it =
            |id: &&Text| fleet.instance(node_of(id)).is_some_and(|it| it.launch.labels.get(key) == Some(value));
        fleet.members(pool).iter().filter(has_it).cloned().collect()
    }

    /// When a fault next begins or ends, and so a refused launch may get another answer.
    pub fn next_fault_turn(&self) -> Option<Timestamp> {
        self.fleet().next_turn()
    }

    /// A ComputeClass shows that the cluster is on GKE, unless it has named another cloud. Says whether it is.
    pub fn serve_compute_classes(&self) -> bool {
        let is_gke = self.0.profile.lock().get_or_insert(&GKE).provider == Provider::Gke;
        if is_gke && !std::mem::replace(&mut self.0.hosts.lock().compute_classes, true) {
            self.0.injections.publish(());
        }
        is_gke
    }

    /// A plain pool can be queued too.
    pub fn is_on_gke(&self) -> bool {
        self.profile().provider == Provider::Gke || self.0.pools.iter().any(|pool| pool.written.queued_provisioning)
    }

    pub fn sizes_on_gke(&self) -> Vec<InstanceType> {
        self.0.catalogue.of_pools(&GKE)
    }

    /// The template and hourly price of a pool that does not exist yet. The error says why it cannot.
    pub fn preview(&self, pool: &NodePool) -> Result<(Node, Option<f64>), String> {
        pool.check(&GKE, &self.0.catalogue).map_err(|(path, cause)| format!("{path}: {cause}"))?;
        let pool = Pool::new(pool, &self.0.config, Some(&GKE), &self.0.catalogue);
        Ok((self.template(&pool).unwrap_or_default(), pool.prototypes[0].hourly_price()))
    }

    /// For a pool that has passed its [`preview`](Self::preview). Says whether the cluster has room for one more.
    pub fn create_pool(&self, pool: &NodePool) -> bool {
        let free = self.0.created.iter().find(|place| place.get().is_none());
        free.is_some_and(|place| {
            place.set(Box::new(Pool::new(pool, &self.0.config, Some(&GKE), &self.0.catalogue))).is_ok()
        })
    }
}
