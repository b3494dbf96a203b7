//! Dynamic resource allocation: the cluster's devices, and which claims hold them.
//!
//! Upstream: `DefaultDRAManager` in `pkg/scheduler/framework/plugins/dynamicresources/dra_manager.go`, and the autoscaler's
//! `Snapshot` in `simulator/dynamicresources/snapshot/snapshot.go`.

mod account;
mod allocator;
mod plugin;
mod shards;
mod sources;
mod template;

use std::{
    collections::BTreeMap,
    fmt,
    sync::{Arc, Mutex, PoisonError},
};

use towtank_objects::{ClaimConsumer, Device, DeviceClass, Node, Pod, ResourceClaim, ResourceSlice};
use towtank_runtime::{
    Key, Lookup, View, fingerprint,
    json::{Value, json},
};

use self::shards::Shards;
pub use self::{
    plugin::{ClaimFault, ClaimsState, DeviceRejection, pod_claims},
    sources::DeviceSources,
    template::NodeDevices,
};

const MOST_ANSWERS: usize = 1 << 18;

/// Whether a CEL selector takes a device: its arguments are the expression, the driver and the device.
///
/// The harness passes in the API server's, which has the interpreter.
pub type Matcher = fn(&str, &str, &Value) -> Result<bool, String>;

/// By the fingerprints of an expression and of what it can see of a device.
type Answers = Lookup<(u64, u64), Result<bool, String>>;

/// A clone shares all that neither changes.
#[derive(Clone)]
pub struct Devices {
    matcher: Matcher,
    answers: Arc<Mutex<Answers>>,
    classes: Arc<BTreeMap<String, Arc<DeviceClass>>>,
    /// By node, and under the empty name those that several nodes reach.
    slices: Shards<String, Vec<Arc<Slice>>>,
    claims: Shards<Key, Arc<ResourceClaim>>,
    /// By [`device_id`]. Only somebody else's mistake gives a device two.
    holders: Shards<u64, Vec<Key>>,
}

struct Slice {
    object: Arc<ResourceSlice>,
    /// For each device, its [`device_id`] and the fingerprint of what a selector sees of it.
    marks: Vec<(u64, u64)>,
}

/// One device of a slice.
#[derive(Clone, Copy)]
struct Offer<'a> {
    slice: &'a ResourceSlice,
    device: &'a Device,
    id: u64,
    looks: u64,
}

fn device_id(driver: &str, pool: &str, device: &str) -> u64 {
    fingerprint((driver, pool, device))
}

impl Slice {
    fn new(object: Arc<ResourceSlice>) -> Self {
        let spec = &object.spec;
        let mark = |device: &Device| {
            let seen = json!([spec.driver, device.attributes, device.capacity]).to_string();
            (device_id(&spec.driver, &spec.pool.name, &device.name), fingerprint(&seen))
        };
        Self { marks: spec.devices.iter().map(mark).collect(), object }
    }

    fn pool(&self) -> (&str, &str) {
        (&self.object.spec.driver, &self.object.spec.pool.name)
    }

    fn offers(&self) -> impl Iterator<Item = Offer<'_>> {
        let marked = self.object.spec.devices.iter().zip(&self.marks);
        marked.map(|(device, &(id, looks))| Offer { slice: &self.object, device, id, looks })
    }
}

impl fmt::Display for Offer<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}/{}", self.slice.spec.driver, self.slice.spec.pool.name, self.device.name)
    }
}

/// Sorts slices by pool, and keeps only each pool's latest generation.
fn current<'a>(slices: impl Iterator<Item = &'a Arc<Slice>>) -> Vec<&'a Slice> {
    let generation = |slice: &Slice| slice.object.spec.pool.generation;
    let mut slices: Vec<&Slice> = slices.map(|slice| &**slice).collect();
    slices.sort_by_key(|slice| (slice.pool(), std::cmp::Reverse(generation(slice)), slice.object.name()));
    slices.dedup_by(|later, kept| later.pool() == kept.pool() && generation(later) < generation(kept));
    slices
}

impl Devices {
    pub fn new(matcher: Matcher) -> Self {
        let (answers, classes, slices, claims, holders) = Default::default();
        Self { matcher, answers, classes, slices, claims, holders }
    }

    fn add_slice(&mut self, slice: Arc<ResourceSlice>) {
        let node = slice.spec.node_name.clone();
        self.slices.shard_mut(node.as_str()).entry(node).or_default().push(Arc::new(Slice::new(slice)));
    }

    fn remove_slice(&mut self, slice: &ResourceSlice) {
        let (node, shard) = (&slice.spec.node_name, self.slices.shard_mut(slice.spec.node_name.as_str()));
        let Some(slices) = shard.get_mut(node) else { return };
        slices.retain(|held| held.object.name() != slice.name());
        if slices.is_empty() {
            shard.remove(node);
        }
    }

    pub fn claim(&self, key: &Key) -> Option<&Arc<ResourceClaim>> {
        self.claims.get(key)
    }

    /// `None` removes it.
    pub fn set_claim(&mut self, key: &Key, claim: Option<Arc<ResourceClaim>>) {
        let ids = |claim: &Option<Arc<ResourceClaim>>| -> Vec<u64> {
            let held = claim.iter().flat_map(|claim| claim.held_devices());
            held.map(|result| device_id(&result.driver, &result.pool, &result.device)).collect()
        };
        let (taken, shard) = (ids(&claim), self.claims.shard_mut(key));
        let given_back = ids(&match claim {
            Some(claim) => shard.insert(key.clone(), claim),
            None => shard.remove(key),
        });
        if taken == given_back {
            return;
        }
        for id in given_back {
            let shard = self.holders.shard_mut(&id);
            let holders = shard.entry(id).or_default();
            holders.retain(|holder| holder != key);
            if holders.is_empty() {
                shard.remove(&id);
            }
        }
        taken.into_iter().for_each(|id| self.holders.shard_mut(&id).entry(id).or_default().push(key.clone()));
    }

    /// Allocates the pod's claims on a node that can take it, and reserves them. Gives those that this changes, as they were.
    pub fn reserve(&mut self, pod: &Pod, node: &Node) -> Vec<Arc<ResourceClaim>> {
        let Ok(claims) = self.claims_of(pod) else { return Vec::new() };
        let Ok(allocations) = allocator::allocate(self, &plugin::unallocated(&claims), node, allocator::STEPS) else {
            return Vec::new();
        };
        let mut allocations = allocations.into_iter();
        let changed: Vec<_> = claims.into_iter().filter(|claim| !claim.is_reserved_for(pod)).collect();
        for claim in &changed {
            let mut reserved = ResourceClaim::clone(claim);
            reserved.status.allocation = reserved.status.allocation.or_else(|| allocations.next());
            reserved.status.reserved_for.push(ClaimConsumer::of(pod));
            self.set_claim(&claim.key(), Some(Arc::new(reserved)));
        }
        changed
    }

    /// For a pod that leaves its node in a simulation. A claim that nobody else uses gives its devices back.
    pub fn unreserve(&mut self, pod: &Pod) {
        for key in pod.resource_claim_names().map(|name| Key::new(pod.namespace(), name)) {
            let Some(mut claim) = self.claim(&key).map(|claim| ResourceClaim::clone(claim)) else { continue };
            claim.status.reserved_for.retain(|consumer| consumer.uid != pod.uid());
            claim.status.allocation.take_if(|_| claim.status.reserved_for.is_empty());
            self.set_claim(&key, Some(Arc::new(claim)));
        }
    }

    /// The share that claims hold of the node's fullest pool of its own, if it has any.
    ///
    /// Upstream: `HighestDynamicResourceUtilization` in the autoscaler's `simulator/dynamicresources/utils/utilization.go`.
    pub fn utilization(&self, node: &str) -> Option<f64> {
        let slices = current(self.slices.get(node)?.iter());
        let share = |pool: &[&Slice]| {
            let offers = || pool.iter().flat_map(|slice| slice.offers());
            offers().filter(|offer| self.holder(offer).is_some()).count() as f64 / offers().count().max(1) as f64
        };
        slices.chunk_by(|a, b| a.pool() == b.pool()).map(share).reduce(f64::max)
    }

    fn claims_of(&self, pod: &Pod) -> Result<Vec<Arc<ResourceClaim>>, ClaimFault> {
        pod_claims(pod, |key| self.claim(key).cloned())
    }

    fn holder(&self, offer: &Offer<'_>) -> Option<&Key> {
        self.holders.get(&offer.id)?.first()
    }

    /// Upstream: `GatherPools`.
    fn slices_for(&self, node: &Node) -> Vec<&Slice> {
        let reaches = |slice: &&Arc<Slice>| {
            let spec = &slice.object.spec;
            spec.all_nodes || spec.node_selector.as_ref().is_some_and(|selector| plugin::selects(selector, node))
        };
        let on = |node: &str| self.slices.get(node).into_iter().flatten();
        current(on(node.name()).chain(on("").filter(reaches)))
    }

    /// Like devices share an answer, so an expression runs once for a whole pool of nodes.
    fn matches(&self, expression: &str, offer: &Offer<'_>) -> Result<bool, String> {
        let (key, mut answers) =
            ((fingerprint(expression), offer.looks), self.answers.lock().unwrap_or_else(PoisonError::into_inner));
        if let Some(answer) = answers.get(&key) {
            return answer.clone();
        }
        if answers.len() == MOST_ANSWERS {
            answers.clear();
        }
        let answer = (self.matcher)(expression, &offer.slice.spec.driver, &json!(offer.device));
        answers.insert(key, answer.clone());
        answer
    }
}

impl fmt::Debug for Devices {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Devices").finish_non_exhaustive()
    }
}
