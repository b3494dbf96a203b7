//! The rules by which the API server refuses an EC2NodeClass. Their messages are upstream's.

use towtank_runtime::{
    Object,
    crd::{Crd, Version, schema_of},
    json::{Value, json},
};

use super::{
    Ec2NodeClass,
    spec::{ALIASES, Spec},
};
use crate::{
    api::{AGE_PATH, READY_PATH, field, rule},
    node_class::NodeClassStatus,
};

const QUANTITY: &str = r"[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?";
const RESERVABLE: &str = "['cpu','memory','ephemeral-storage','pid']";
const SIGNALS: &str = "['memory.available','nodefs.available','nodefs.inodesFree','imagefs.available','imagefs.inodesFree','pid.available']";

pub fn crd() -> Crd {
    let mut spec = schema_of::<Spec>();
    spec["required"] = json!(["amiSelectorTerms", "securityGroupSelectorTerms", "subnetSelectorTerms"]);
    rule(
        &mut spec,
        "has(self.role) != has(self.instanceProfile)",
        "must specify exactly one of ['role', 'instanceProfile']",
    );
    for name in ["role", "instanceProfile"] {
        rule(field(&mut spec, name), "size(self) > 0", &format!("{name} cannot be empty"));
    }
    constrain_selectors(&mut spec);
    constrain_images(&mut spec);
    constrain_tags(field(&mut spec, "tags"));
    constrain_kubelet(field(&mut spec, "kubelet"));
    constrain_devices(&mut spec);

    // A real one also lists the subnets, images and so on that it has found.
    let mut status = schema_of::<NodeClassStatus>();
    status["x-kubernetes-preserve-unknown-fields"] = true.into();
    let version = Version::with_spec("v1", spec)
        .with_status(status)
        .column("Ready", "string", READY_PATH)
        .column("Age", "date", AGE_PATH)
        .wide_column("Role", "string", ".spec.role");
    Crd::cluster_scoped(&Ec2NodeClass::RESOURCE)
        .short_names(&["ec2nc", "ec2ncs"])
        .categories(&["karpenter"])
        .version(version)
}

fn has_any(names: &[&str]) -> String {
    names.iter().map(|name| format!("has(term.{name})")).collect::<Vec<_>>().join(" || ")
}

fn constrain_selectors(spec: &mut Value) {
    let selectors: [(&str, &[&str]); 4] = [
        ("subnetSelectorTerms", &["tags", "id"]),
        ("securityGroupSelectorTerms", &["tags", "id", "name"]),
        ("capacityReservationSelectorTerms", &["tags", "id", "instanceMatchCriteria"]),
        ("amiSelectorTerms", &["tags", "id", "name", "alias", "ssmParameter"]),
    ];
    for (name, keys) in selectors {
        let terms = field(spec, name);
        terms["maxItems"] = 30.into();
        let message = format!("expected at least one, got none, ['{}']", keys.join("', '"));
        rule(terms, &format!("self.all(term, {})", has_any(keys)), &message);
        let tags = field(&mut terms["items"], "tags");
        tags["maxProperties"] = 20.into();
        rule(tags, "self.all(key, key != '' && self[key] != '')", "empty tag keys or values aren't supported");
    }
    for name in ["subnetSelectorTerms", "securityGroupSelectorTerms"] {
        rule(field(spec, name), "size(self) > 0", &format!("{name} cannot be empty"));
    }
    // As upstream, only the rules for images look at each term. The others pass if one term is sound.
    let exclusive: [(&str, &str, &[&str], &str); 6] = [
        ("subnetSelectorTerms", "id", &["tags"], "with a combination of other fields in a subnet selector term"),
        (
            "securityGroupSelectorTerms",
            "id",
            &["tags", "name"],
            "with a combination of other fields in a security group selector term",
        ),
        (
            "securityGroupSelectorTerms",
            "name",
            &["tags", "id"],
            "with a combination of other fields in a security group selector term",
        ),
        (
            "capacityReservationSelectorTerms",
            "id",
            &["tags", "ownerID", "instanceMatchCriteria"],
            "along with other fields in a capacity reservation selector term",
        ),
        (
            "amiSelectorTerms",
            "id",
            &["alias", "tags", "name", "owner"],
            "with a combination of other fields in amiSelectorTerms",
        ),
        (
            "amiSelectorTerms",
            "alias",
            &["id", "tags", "name", "owner"],
            "with a combination of other fields in amiSelectorTerms",
        ),
    ];
    for (name, key, others, ending) in exclusive {
        let quantifier = if name == "amiSelectorTerms" { "exists" } else { "all" };
        let test = format!("!self.{quantifier}(term, has(term.{key}) && ({}))", has_any(others));
        rule(field(spec, name), &test, &format!("'{key}' is mutually exclusive, cannot be set {ending}"));
    }
}

fn constrain_images(spec: &mut Value) {
    let aliased = |test: &str| format!("self.amiSelectorTerms.exists(term, has(term.alias){test})");
    let message = "must specify amiFamily if amiSelectorTerms does not contain an alias";
    rule(spec, &format!("has(self.amiFamily) || {}", aliased("")), message);
    for (_, alias, family) in ALIASES {
        let uses_it = aliased(&format!(" && term.alias.startsWith('{alias}@')"));
        let article = if family.starts_with('A') { "an" } else { "a" };
        let message = format!("if set, amiFamily must be '{family}' or 'Custom' when using {article} {family} alias");
        rule(
            spec,
            &format!("!has(self.amiFamily) || self.amiFamily in ['{family}', 'Custom'] || !{uses_it}"),
            &message,
        );
    }
    let terms = field(spec, "amiSelectorTerms");
    terms["minItems"] = 1.into();
    let message = "'alias' is mutually exclusive, cannot be set with a combination of other amiSelectorTerms";
    rule(terms, "size(self) == 1 || !self.exists(term, has(term.alias))", message);
    let (alias, names) = (field(&mut terms["items"], "alias"), ALIASES.map(|(_, name, _)| name));
    let message = "'alias' is improperly formatted, must match the format 'family@version'";
    rule(alias, "self.matches('^[a-zA-Z0-9]+@.+$')", message);
    let message = format!("family is not supported, must be one of the following: '{}'", names.join("', '"));
    rule(alias, &format!("self.matches('^({})(@|$)')", names.join("|")), &message);
    let message = "windows families may only specify version 'latest'";
    rule(alias, "!self.startsWith('windows') || self.endsWith('@latest')", message);
}

fn constrain_tags(tags: &mut Value) {
    let restricted = |tag: &str| format!("tag contains a restricted tag matching {tag}");
    rule(tags, "self.all(key, key != '')", "empty tag keys aren't supported");
    rule(tags, "self.all(key, !key.startsWith('kubernetes.io/cluster'))", &restricted("kubernetes.io/cluster/"));
    for tag in
        ["eks:eks-cluster-name", "karpenter.sh/nodepool", "karpenter.sh/nodeclaim", "karpenter.k8s.aws/ec2nodeclass"]
    {
        rule(tags, &format!("!('{tag}' in self)"), &restricted(tag));
    }
}

fn constrain_kubelet(kubelet: &mut Value) {
    let (high, low) = ("imageGCHighThresholdPercent", "imageGCLowThresholdPercent");
    let test = format!("!has(self.{high}) || !has(self.{low}) || self.{high} > self.{low}");
    rule(kubelet, &test, &format!("{high} must be greater than {low}"));
    for (one, other) in [("evictionSoft", "evictionSoftGracePeriod"), ("evictionSoftGracePeriod", "evictionSoft")] {
        let test = format!("!has(self.{one}) || self.{one}.all(key, has(self.{other}) && key in self.{other})");
        rule(kubelet, &test, &format!("{one} OwnerKey does not have a matching {other}"));
    }
    for name in ["systemReserved", "kubeReserved"] {
        let amounts = field(kubelet, name);
        amounts["additionalProperties"] = json!({"type": "string", "pattern": format!("^{QUANTITY}$")});
        rule(
            amounts,
            &format!("self.all(key, key in {RESERVABLE})"),
            &format!("valid keys for {name} are {RESERVABLE}"),
        );
        let message = format!("{name} value cannot be a negative resource quantity");
        rule(amounts, "self.all(key, !self[key].startsWith('-'))", &message);
    }
    for name in ["evictionHard", "evictionSoft", "evictionSoftGracePeriod"] {
        rule(
            field(kubelet, name),
            &format!("self.all(key, key in {SIGNALS})"),
            &format!("valid keys for {name} are {SIGNALS}"),
        );
    }
    for name in ["evictionHard", "evictionSoft"] {
        let pattern = format!(r"^([0-9]{{1,2}}(\.[0-9]{{1,2}})?%|100(\.0{{1,2}})?%|{QUANTITY})$");
        field(kubelet, name)["additionalProperties"] = json!({"type": "string", "pattern": pattern});
    }
}

fn constrain_devices(spec: &mut Value) {
    let mappings = field(spec, "blockDeviceMappings");
    let message = "must have only one blockDeviceMappings with rootVolume";
    rule(mappings, "size(self.filter(it, has(it.rootVolume) && it.rootVolume)) < 2", message);
    let volume = field(&mut mappings["items"], "ebs");
    rule(volume, "has(self.volumeSize) || has(self.snapshotID)", "snapshotID or volumeSize must be defined");
    let message = "snapshotID must be set when volumeInitializationRate is set";
    rule(volume, "!has(self.volumeInitializationRate) || (has(self.snapshotID) && size(self.snapshotID) > 0)", message);
    let is_primary = "it.networkCardIndex == 0 && it.deviceIndex == 0 && it.interfaceType == 'interface'";
    let message = "networkInterfaces must include a primary interface with interfaceType='interface'";
    rule(field(spec, "networkInterfaces"), &format!("size(self) == 0 || self.exists(it, {is_primary})"), message);
}
