//! EKS's managed node groups, from `aws eks describe-nodegroup` or from Terraform's `aws`.

use towtank_cloud::{Provider, catalogued};

use super::{
    field::Field,
    pool::{self, Pool},
};

/// `extractLabelsFromAsg` and its neighbours, in the autoscaler's `cloudprovider/aws/aws_manager.go`, read these tags.
const TEMPLATE_TAG: &str = "k8s.io/cluster-autoscaler/node-template/";
const IDLE: &str = "id version releaseVersion createdAt modifiedAt status nodeRole nodeRoleArn resources health tagsAll \
    updateConfig remoteAccess forceUpdateVersion timeouts launchTemplate nodeGroupNamePrefix region";

/// The other resources of a Terraform file that a group refers to.
pub(super) struct Beside<'a> {
    pub launch_template: Option<Field<'a>>,
    pub subnets: Vec<Field<'a>>,
}

pub(super) fn read_group(from: &Field<'_>, otherwise: Option<&str>, beside: Option<Beside<'_>>) -> Pool {
    let Beside { launch_template, subnets } = beside.unwrap_or(Beside { launch_template: None, subnets: Vec::new() });
    let (types, template) = (from.get("instanceTypes"), from.get("launchTemplate"));
    let size = launch_template.as_ref().unwrap_or(from).get("instanceType");
    let mut pool = Pool::new(Provider::Eks, &from.get("nodegroupName"), otherwise, &size);
    choose_size(&mut pool, &types);
    // In a plan, a template that is yet to be made may have nothing set.
    if template.is_set() || (template.is_list() && !template.items().is_empty()) {
        let missed = if launch_template.is_some() { "its user data" } else { "its size, disk and user data" };
        pool.notes
            .push(template.note(format!("not carried over: {missed}, which may set labels, taints and max pods")));
    } else {
        pool.size.get_or_insert_with(|| "t3.medium".into());
    }
    pool.cluster = from.get("clusterName").text();
    pool.region = from.get("nodegroupArn|arn").text().and_then(|arn| Some(arn.split(':').nth(3)?.to_owned()));
    let capacity = from.get("capacityType");
    pool.is_spot = capacity.is("SPOT");
    if !pool.is_spot && !capacity.is("ON_DEMAND") {
        pool.notes.extend(capacity.note_if_set("not carried over; the pool is on demand"));
    }
    read_counts(&mut pool, &from.get("scalingConfig"));
    let disks = launch_template.iter().flat_map(|template| template.get("block_device_mappings").items());
    pool.disk_gb =
        from.get("diskSize").positive().or(disks.filter_map(|it| it.get("ebs.volume_size").positive()).max());
    let ids = from.get("subnets|subnetIds");
    let zone_of = |id: &String| {
        pool::label_value(&subnets.iter().find(|subnet| subnet.get("id").is(id))?.get("availability_zone"))
    };
    pool.zones = ids.texts().iter().map(zone_of).collect::<Option<_>>().unwrap_or_default();
    if pool.zones.is_empty() {
        pool.notes.push(ids.note("the subnets' zones are not told, so the pool is dealt over three; set `zones`"));
    }
    if from.get("amiType").text().is_some_and(|ami| ami.starts_with("WINDOWS")) {
        pool.runs_windows();
    }
    pool.read_labels(&from.get("labels"));
    pool.read_taints(&from.get("taints|taint"));
    read_template_tags(&mut pool, &from.get("tags"));
    pool.notes.extend(from.unread(IDLE));
    pool
}

/// A pool has one size, and on demand EKS tries them in their order.
pub(super) fn choose_size(pool: &mut Pool, list: &Field<'_>) {
    let sizes = list.texts();
    let Some(size) = sizes.iter().find(|size| catalogued(size).is_some()).or(sizes.first()) else { return };
    (pool.size, pool.size_at) = (Some(size.clone()), list.note(""));
    if sizes.len() > 1 {
        pool.notes.push(list.note(format!("a pool has one size, so of these {} only {size} is used", sizes.len())));
    }
}

/// With eksctl's defaults. A group that has room to grow is taken to be under the autoscaler.
pub(super) fn read_counts(pool: &mut Pool, from: &Field<'_>) {
    let (desired, at) = (from.get("desiredSize|desiredCapacity").number(), from.get("minSize"));
    let least = at.number().or(desired).unwrap_or(2);
    let most = from.get("maxSize").number().or(desired).unwrap_or(least);
    pool.count = desired.or(Some(least));
    if least != most {
        pool.limit(least, most, &at);
    }
}

/// Gives what the tags tell the autoscaler of the pool's labels and taints, as `label/KEY` and `taint/KEY`.
pub(super) fn read_template_tags(pool: &mut Pool, tags: &Field<'_>) -> Vec<String> {
    let mut told = Vec::new();
    for (key, value) in tags.entries() {
        let Some(tag) = key.strip_prefix(TEMPLATE_TAG) else { continue };
        let text = value.text().unwrap_or_default();
        match tag.split_once('/') {
            Some(("label", key)) if pool.labels.get(key) == Some(&text) => told.push(tag.to_owned()),
            Some(("taint", key)) if pool.taints.iter().any(|taint| taint.key == key) => told.push(tag.to_owned()),
            Some(("label" | "taint", _)) => {
                pool.notes.push(value.note("not carried over, as the group does not put the same on its nodes"));
            }
            Some(("resources", name)) if name.contains('/') => pool.read_amount(name, &value),
            _ => pool.notes.push(value.note("not carried over")),
        }
    }
    told
}
