//! Internal to towtank, with no stable API: the fake cloud and the kubelet.
//!
//! [`Cloud`] stands for the provider's API: autoscalers call it, and it outlives every controller. The controller
//! `cloud` makes Nodes of its instances, and `kubelet` runs the pods that are bound to them. What differs between
//! clouds is in a [`Profile`].

mod admission;
mod agents;
mod catalogue;
mod config;
mod devices;
mod disks;
mod fault;
pub mod gke;
mod grammar;
mod happening;
mod instance_type;
mod kubelet;
mod load_balancer;
mod loss_rate;
mod meter;
mod node;
mod outfit;
mod pool;
mod preview;
mod profile;
mod provider;
mod racks;
mod registrar;
mod span;
mod spot_drain;
mod taints;

pub use admission::provider_admission;
pub use agents::{AGENTS_NAMESPACE, is_hidden_agent};
pub use config::{Config, Invalid, check_pools};
pub use devices::DeviceGroup;
pub use disks::{VolumeDriver, VolumeDrivers};
pub use fault::{Fault, FaultKind};
pub use instance_type::{CapacityType, InstanceType};
pub use kubelet::{
    Assumed, CHECKPOINT_ANNOTATION, GANG_ANNOTATION, HOOK_ANNOTATION, Need, NeededKind, PodRun, PodRuns,
};
pub use loss_rate::LossRate;
pub use meter::Charge;
pub use pool::{NodePool, POOL_LABEL, pool_reference};
pub use preview::{catalogued, custom_gke_room, first_machine};
pub use profile::{
    AKS, AutoscalerDefaults, EKS, GKE, KarpenterProfile, NodeSettings, PLAIN, PROFILES, Profile, Provider,
    ProviderLabels,
};
pub use provider::{Adoption, Cloud, Launch, Members, Notice, Refusal, RefusalKind, What, node_of};
pub use span::Span;
use towtank_runtime::Manager;

/// Gives the handle that the autoscalers need. The arguments must have passed their checks.
pub fn install(manager: &Manager, config: &Config, pools: &[NodePool], runs: &PodRuns, assumed: &Assumed) -> Cloud {
    let cloud = Cloud::new(manager.clock().clone(), manager.rng("boot times"), config, pools);
    let [for_nodes, for_agents, for_drains] = [(); 3].map(|()| cloud.clone());
    manager.add("cloud", move |cx| registrar::Registrar::new(cx, for_nodes.clone()));
    manager.add("cloud-agents", move |cx| agents::Agents::new(cx, for_agents.clone()));
    manager.add("cloud-spot-drain", move |cx| spot_drain::SpotDrain::new(cx, for_drains.clone()));
    disks::install(manager, &cloud);
    let (shared, runs, assumed) = (cloud.clone(), runs.clone(), assumed.clone());
    let progress = kubelet::Progress::default();
    manager.add("kubelet", move |cx| {
        kubelet::Kubelet::new(cx, shared.clone(), runs.clone(), assumed.clone(), progress.clone())
    });
    load_balancer::install(manager);
    cloud
}
