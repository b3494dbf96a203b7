//! The CustomResourceDefinitions, with the rules that the API server enforces. Their messages are upstream's.

use towtank_runtime::{
    Object,
    crd::{Crd, Version, schema_of},
    json::{self, Value, json},
};

use super::*;
use crate::node_class;

pub const READY_PATH: &str = r#".status.conditions[?(@.type=="Ready")].status"#;
pub const AGE_PATH: &str = ".metadata.creationTimestamp";
const QUALIFIED_NAME: &str =
    r"^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*(\/))?([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9]$";
/// How many values a requirement has.
const VALUES: &str = "(has(term.values) ? size(term.values) : 0)";
const LABEL_VALUE: &str = r"^(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])?$";

pub fn crds() -> Vec<Value> {
    let crds = [node_pool(), node_claim(), node_overlay()].map(|crd| crd.categories(&["karpenter"]));
    let mut crds: Vec<Value> = crds.into_iter().chain(node_class::crds()).map(Crd::build).collect();
    crds[0]["spec"]["versions"][0]["subresources"]["scale"] =
        json!({"specReplicasPath": ".spec.replicas", "statusReplicasPath": ".status.nodes"});
    crds
}

fn node_overlay() -> Crd {
    let mut spec = schema_of::<NodeOverlaySpec>();
    rule(&mut spec, "!(has(self.price) && has(self.priceAdjustment))", "cannot set both 'price' and 'priceAdjustment'");
    let is_extended = "self.all(name, !(name in ['cpu', 'memory', 'ephemeral-storage', 'pods']))";
    rule(field(&mut spec, "capacity"), is_extended, "invalid resource restricted");
    let requirements = field(&mut spec, "requirements");
    json::object_at(&mut requirements["items"], &["properties"]).remove("minValues");
    for operator in ["In", "NotIn"] {
        let test = format!("self.all(term, term.operator != '{operator}' || {VALUES} > 0)");
        rule(requirements, &test, &format!("requirements with operator '{operator}' must have a value defined"));
    }
    let message = "requirements operator 'Gt', 'Lt', 'Gte' or 'Lte' must have a single positive integer value";
    rule(requirements, &format!("self.all(term, {})", has_one_bound()), message);
    let mut version = Version::with_spec("v1alpha1", spec)
        .status::<NodeOverlayStatus>()
        .column("Ready", "string", READY_PATH)
        .column("Age", "date", AGE_PATH)
        .wide_column("Weight", "integer", ".spec.weight");
    version.schema()["required"] = json!(["spec"]);
    Crd::cluster_scoped(&NodeOverlay::RESOURCE).short_names(&["overlays"]).version(version)
}

/// A pattern would exceed a real API server's budget for the cost of a rule.
fn has_one_bound() -> String {
    format!("!(term.operator in ['Gt', 'Lt', 'Gte', 'Lte']) || ({VALUES} == 1 && int(term.values[0]) >= 0)")
}

fn node_pool() -> Crd {
    let mut version = Version::with_spec("v1", node_pool_spec())
        .status::<NodePoolStatus>()
        .column("NodeClass", "string", ".spec.template.spec.nodeClassRef.name")
        .column("Nodes", "string", ".status.nodes")
        .column("Ready", "string", READY_PATH)
        .column("Age", "date", AGE_PATH)
        .wide_column("Weight", "integer", ".spec.weight")
        .wide_column("CPU", "string", ".status.resources.cpu")
        .wide_column("Memory", "string", ".status.resources.memory");
    version.schema()["required"] = json!(["spec"]);
    Crd::cluster_scoped(&NodePool::RESOURCE).version(version)
}

fn node_pool_spec() -> Value {
    let mut spec = schema_of::<NodePoolSpec>();
    rule(
        &mut spec,
        "has(self.replicas) == has(oldSelf.replicas)",
        "Cannot transition NodePool between static (replicas set) and dynamic (replicas unset) provisioning modes",
    );
    rule(&mut spec, "!(has(self.replicas) && has(self.weight))", "'weight' is not supported on static NodePools");
    rule(
        &mut spec,
        "!(has(self.replicas) && has(self.limits)) || self.limits.all(name, name == 'nodes')",
        "only 'limits.nodes' is supported on static NodePools",
    );
    rule(
        field(&mut spec, "disruption.budgets"),
        "self.all(budget, has(budget.schedule) == has(budget.duration))",
        "'schedule' must be set with 'duration'",
    );

    let labels = field(&mut spec, "template.metadata.labels");
    labels["additionalProperties"] = json!({"type": "string", "maxLength": 63, "pattern": LABEL_VALUE});
    labels["maxProperties"] = 100.into();
    for (test, message) in key_rules("key") {
        rule(labels, &format!("self.all(key, {test})"), &message);
    }

    let node = field(&mut spec, "template.spec");
    json::object_at(node, &["properties"]).remove("resources");
    for part in ["group", "kind", "name"] {
        rule(field(field(node, "nodeClassRef"), part), "size(self) > 0", &format!("{part} may not be empty"));
    }
    for part in ["group", "kind"] {
        let message = format!("nodeClassRef.{part} is immutable");
        rule(field(node, "nodeClassRef"), &format!("self.{part} == oldSelf.{part}"), &message);
    }
    for taints in ["taints", "startupTaints"] {
        let taint = &mut field(node, taints)["items"];
        field(taint, "effect")["enum"] = json!(["NoSchedule", "PreferNoSchedule", "NoExecute"]);
        field(taint, "key")["pattern"] = QUALIFIED_NAME.into();
        field(taint, "value")["pattern"] = QUALIFIED_NAME.into();
    }
    constrain_requirements(field(node, "requirements"));
    spec
}

fn constrain_requirements(requirements: &mut Value) {
    let rules = [
        (format!("term.operator != 'In' || {VALUES} > 0"), "requirements with operator 'In' must have a value defined"),
        (
            has_one_bound(),
            "requirements operator 'Gt', 'Lt', 'Gte', or 'Lte' must have a single positive integer value",
        ),
        (
            format!("term.operator != 'In' || !has(term.minValues) || {VALUES} >= term.minValues"),
            "requirements with 'minValues' must have at least that many values specified in the 'values' field",
        ),
    ];
    for (test, message) in rules {
        rule(requirements, &format!("self.all(term, {test})"), message);
    }
    let key = field(&mut requirements["items"], "key");
    (key["maxLength"], key["pattern"]) = (316.into(), QUALIFIED_NAME.into());
    for (test, message) in key_rules("self") {
        rule(key, &test, &message);
    }
}

/// The tests, with their messages, that a label's key must pass.
fn key_rules(key: &str) -> [(String, String); 3] {
    let not = |label: &str| (format!("{key} != '{label}'"), format!("label {label:?} is restricted"));
    let allowed = format!("{key} in ['{CAPACITY_TYPE_LABEL}', '{NODE_POOL_LABEL}']");
    let domain = format!("{allowed} || !({key} + '/').contains('karpenter.sh/')");
    [
        (domain, r#"label domain "karpenter.sh" is restricted"#.into()),
        not(NODE_POOL_LABEL),
        not("kubernetes.io/hostname"),
    ]
}

fn node_claim() -> Crd {
    let mut spec = schema_of::<NodeClaimSpec>();
    rule(&mut spec, "self == oldSelf", "spec is immutable");
    let label = |key: &str| format!(".metadata.labels.{}", key.replace('.', r"\."));
    let mut version = Version::with_spec("v1", spec)
        .status::<NodeClaimStatus>()
        .column("Type", "string", &label("node.kubernetes.io/instance-type"))
        .column("Capacity", "string", &label(CAPACITY_TYPE_LABEL))
        .column("Zone", "string", &label("topology.kubernetes.io/zone"))
        .column("Node", "string", ".status.nodeName")
        .column("Ready", "string", READY_PATH)
        .column("Age", "date", AGE_PATH)
        .wide_column("ImageID", "string", ".status.imageID")
        .wide_column("ID", "string", ".status.providerID")
        .wide_column("NodePool", "string", &label(NODE_POOL_LABEL))
        .wide_column("NodeClass", "string", ".spec.nodeClassRef.name")
        .wide_column("Drifted", "string", r#".status.conditions[?(@.type=="Drifted")].status"#);
    version.schema()["required"] = json!(["spec"]);
    Crd::cluster_scoped(&NodeClaim::RESOURCE).version(version)
}

pub fn field<'a>(schema: &'a mut Value, path: &str) -> &'a mut Value {
    path.split('.').fold(schema, |schema, name| &mut schema["properties"][name])
}

pub fn rule(schema: &mut Value, rule: &str, message: &str) {
    json::list_at(schema, &[], "x-kubernetes-validations").push(json!({"rule": rule, "message": message}));
}
