//! What Karpenter itself refuses, after the API server has accepted it.
//!
//! Follows `RuntimeValidate` in `apis/v1/nodepool_validation.go`, and `Validate` in
//! `controllers/provisioning/provisioner.go`.

use std::collections::BTreeSet;

use towtank_objects::{HOSTNAME_LABEL, PodSpec};

use super::{CAPACITY_TYPE_LABEL, NODE_POOL_LABEL, NodeOverlay, NodePool, ON_DEMAND, Operator, RESERVED, SPOT, Term};
use crate::catalog::Catalog;

/// Why a NodePool is invalid, if it is.
pub fn pool_objection(pool: &NodePool, catalog: &Catalog) -> Option<String> {
    let template = &pool.spec.template;
    let labels = template.metadata.labels.keys().filter_map(|key| {
        key_objection(key, catalog).map(|objection| format!("invalid key name {key:?} in labels, {objection}"))
    });
    let mut seen = BTreeSet::new();
    let taints = (template.spec.taints.iter().chain(&template.spec.startup_taints))
        .filter(|taint| !seen.insert((&taint.key, &taint.effect)))
        .map(|taint| format!("duplicate taint Key/Effect pair {}={}", taint.key, taint.effect));
    let requirements = (template.spec.requirements.iter())
        .filter_map(|term| term_objection(term, catalog))
        .map(|objection| format!("invalid value: {objection} in requirements, restricted"));
    joined(labels.chain(taints).chain(requirements))
}

/// Why a NodeOverlay is invalid, if it is.
pub fn overlay_objection(overlay: &NodeOverlay, catalog: &Catalog) -> Option<String> {
    let objections = overlay.spec.requirements.iter().filter_map(|term| term_objection(term, catalog));
    joined(objections.map(|objection| format!("invalid value: {objection} in requirements, restricted")))
}

/// Why Karpenter will not plan for a pod, if it will not.
pub fn pod_objection(spec: &PodSpec, catalog: &Catalog) -> Option<String> {
    let selected = spec.node_selector.iter().map(|(key, value)| Term {
        key: key.to_owned(),
        operator: Operator::In,
        values: vec![value.to_owned()],
        min_values: None,
    });
    let required = || spec.affinity.node_affinity.required.iter().flat_map(|selector| &selector.node_selector_terms);
    let terms = selected.chain(required().flat_map(|term| &term.match_expressions).map(Term::from));
    let fields = required()
        .filter(|term| !term.match_fields.is_empty())
        .map(|_| "node selector term with matchFields is not supported".to_owned());
    joined(terms.filter_map(|term| term_objection(&term, catalog)).chain(fields))
}

fn term_objection(term: &Term, catalog: &Catalog) -> Option<String> {
    let is_capacity_type = |value: &String| [ON_DEMAND, SPOT, RESERVED].contains(&value.as_str());
    if term.key == CAPACITY_TYPE_LABEL && term.operator == Operator::In && !term.values.iter().any(is_capacity_type) {
        let values = term.values.join(" ");
        return Some(format!("no valid values found in [{values}] for {}, expected one of: on-demand, spot", term.key));
    }
    key_objection(&term.key, catalog)
}

fn key_objection(key: &str, catalog: &Catalog) -> Option<String> {
    let domain = key.split_once('/').map_or("", |(domain, _)| domain);
    let restricted_domain = |restricted: &str| {
        domain.strip_suffix(restricted).is_some_and(|subdomain| subdomain.is_empty() || subdomain.ends_with('.'))
    };
    let restricted = key == HOSTNAME_LABEL || catalog.restricted_domains().any(restricted_domain);
    (restricted && key != NODE_POOL_LABEL && !catalog.is_well_known(key)).then(|| {
        format!(
            "using label {key} is not allowed as it might interfere with the internal provisioning logic; specify a \
             well known label, or a custom label that does not use a restricted domain: [{}]",
            catalog.restricted_domains().collect::<Vec<_>>().join(" ")
        )
    })
}

fn joined(errors: impl Iterator<Item = String>) -> Option<String> {
    errors.reduce(|all, next| format!("{all}; {next}"))
}
