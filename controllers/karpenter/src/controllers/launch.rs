//! Turns a NodeClaim into a machine: the cheapest offering that it allows.
//!
//! Stands for the provider that `launchNodeClaim` calls, in `controllers/nodeclaim/lifecycle/launch.go`.

use towtank_cloud::Launch;
use towtank_objects::{NO_EXECUTE, Taint};
use towtank_runtime::{Context, Labels, Resources, View};

use crate::{
    api::{NodeClaim, UNREGISTERED_TAINT},
    catalog::Offering,
    happening::KarpenterHappening,
    node_class::NodeClass,
    provider::Provider,
    requirements::Requirements,
};

/// A node's name is also the value of a label.
const LONGEST_NODE_NAME: usize = 63;

pub enum Attempt {
    Started {
        provider_id: String,
        launch: Box<Launch>,
    },
    /// The cloud refused one offering, and others may be left.
    Refused {
        reason: &'static str,
        message: String,
    },
    NothingLeft,
}

pub fn attempt(
    cx: &Context,
    provider: &Provider,
    claim: &NodeClaim,
    class: Option<&dyn NodeClass>,
    rng: &mut fastrand::Rng,
) -> Attempt {
    let catalog = provider.catalog(class, cx.now());
    let (requirements, requests) =
        (Requirements::from_terms(&claim.spec.requirements), Resources::from(&claim.spec.resources.requests));
    let mut types = catalog.all().filtered(|index| requests.fits_in(&catalog.types[index].allocatable));
    catalog.keep_matching(&mut types, &requirements);
    let zones = catalog.cheapest(&types, &requirements);
    if zones.is_empty() {
        return Attempt::NothingLeft;
    }
    let offering = zones[rng.u64(..zones.len() as u64) as usize];
    let launch = describe_machine(claim, offering, &requirements, provider, rng);
    match provider.cloud.launch(launch.clone()) {
        Ok(provider_id) => {
            let launched = KarpenterHappening::Launched {
                instance_type: launch.instance_type.name.clone(),
                capacity_type: launch.capacity_type,
                zone: launch.zone.clone(),
                price: offering.price,
            };
            cx.note(claim, launched);
            Attempt::Started { provider_id, launch: Box::new(launch) }
        }
        Err(refusal) => {
            let unavailable_for = provider.mark_unavailable(&catalog, offering, &refusal, cx.clock());
            cx.note(claim, KarpenterHappening::LaunchRefused { refusal: refusal.clone(), unavailable_for });
            let reason = towtank_cloud::Profile::fallback().karpenter.failure(refusal.kind).reason;
            Attempt::Refused { reason, message: refusal.message }
        }
    }
}

fn describe_machine(
    claim: &NodeClaim,
    Offering { machine, market, .. }: Offering,
    requirements: &Requirements,
    provider: &Provider,
    rng: &mut fastrand::Rng,
) -> Launch {
    let mut labels: Labels = machine.labels.clone();
    labels.extend(&market.labels);
    labels.extend(&claim.metadata.labels);
    // A label that the catalogue has no data for takes a value that is asked for, or the node would drift at once.
    for (key, requirement) in requirements.iter().filter(|(_, requirement)| !requirement.accepts_absence()) {
        if !labels.contains_key(key) {
            labels.extend(requirement.any_value(rng).map(|value| (key.to_string(), value)));
        }
    }
    let prefixed = claim.spec.node_class_ref.profile().map(|it| [it.karpenter.node_name_prefix, claim.name()].concat());
    let taints = claim.spec.taints.iter().chain(&claim.spec.startup_taints).cloned();
    Launch {
        node: prefixed.filter(|name| name.len() <= LONGEST_NODE_NAME).unwrap_or_else(|| claim.name().to_owned()),
        pool: claim.pool().to_owned(),
        instance_type: machine.spec.clone(),
        zone: market.zone.clone(),
        capacity_type: market.capacity_type,
        labels,
        annotations: claim.metadata.annotations.clone(),
        taints: taints.chain([Taint::new(UNREGISTERED_TAINT, "", NO_EXECUTE)]).collect(),
        boot_time: provider.config.boot_time,
        ..Launch::default()
    }
}
