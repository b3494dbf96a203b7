//! Terraform's JSON: `terraform show -json` of a state or a plan, and the state file itself.

use towtank_runtime::yaml::{Content, Node};

use super::{Found, Settings, aks, eks, field::Field, gke};

/// They make nodes too, but say too little of what Kubernetes sees.
const NOT_READ: [&str; 4] =
    ["aws_autoscaling_group", "aws_eks_fargate_profile", "azapi_resource", "google_container_aws_node_pool"];

struct Resource<'a> {
    kind: String,
    /// Its key under `for_each`, or else its label.
    name: String,
    module: String,
    is_managed: bool,
    values: Field<'a>,
}

pub(super) fn read(top: &Field<'_>, found: &mut Found) {
    let mut all = Vec::new();
    let values = top.get(if top.has("planned_values") { "planned_values" } else { "values" });
    of_module(&values.get("root_module"), &mut all);
    of_state_file(top, &mut all);
    let of_kind = |kind: &'static str| all.iter().filter(move |it| it.kind == kind);
    let managed = |kind: &'static str| of_kind(kind).filter(|it| it.is_managed);
    let mut pools = Vec::new();
    for it in managed("azurerm_kubernetes_cluster_node_pool") {
        pools.push(aks::read_pool(&it.values, Some(&it.name)));
    }
    for it in managed("aws_eks_node_group") {
        let launch_template = launch_template(it, &Vec::from_iter(of_kind("aws_launch_template")));
        let subnets = of_kind("aws_subnet").map(|subnet| subnet.values.clone()).collect();
        pools.push(eks::read_group(&it.values, Some(&it.name), Some(eks::Beside { launch_template, subnets })));
    }
    for it in managed("google_container_node_pool") {
        let owner = it.values.get("cluster").text();
        let is_owner = |cluster: &&Resource<'_>| {
            owner.as_ref().and_then(|id| id.rsplit('/').next()).is_none_or(|name| cluster.values.get("name").is(name))
        };
        let owners: Vec<_> = of_kind("google_container_cluster").filter(is_owner).collect();
        let cluster = owners.first().filter(|_| owners.len() == 1).map(|cluster| &cluster.values);
        pools.push(gke::read_pool(&it.values, Some(&it.name), cluster));
    }
    let mut inline = Found::default();
    managed("azurerm_kubernetes_cluster").for_each(|it| aks::read_cluster(&it.values, &mut inline));
    managed("google_container_cluster").for_each(|it| gke::read_cluster(&it.values, &mut inline));
    // A GKE cluster's state repeats the pools that have resources of their own.
    inline.pools.retain(|pool| pools.iter().all(|own| (&own.name, &own.cluster) != (&pool.name, &pool.cluster)));
    found.pools.extend(inline.pools.into_iter().chain(pools));
    found.clusters.extend(inline.clusters);
    let others = NOT_READ.into_iter().flat_map(managed);
    let notes = others.map(|it| it.values.note(format!("{}.{} is not carried over", it.kind, it.name))).collect();
    found.clusters.push(Settings { notes, ..Settings::default() });
}

/// In a plan the ID is not known yet, but a module for one group has one template.
fn launch_template<'a>(group: &Resource<'a>, templates: &[&Resource<'a>]) -> Option<Field<'a>> {
    let reference = group.values.get("launch_template");
    let named = ["id", "name"].into_iter().find_map(|key| Some((key, reference.get(key).text()?)));
    let fits = |template: &&&Resource<'a>| match &named {
        Some((key, wanted)) => template.values.get(key).is(wanted),
        None => template.module == group.module && !reference.items().is_empty(),
    };
    let mut fitting = templates.iter().filter(fits);
    fitting.next().filter(|_| fitting.next().is_none()).map(|template| template.values.clone())
}

fn resource<'a>(head: &Field<'a>, index: &Field<'a>, module: &Field<'a>, values: &Field<'a>) -> Resource<'a> {
    let key = index.node.and_then(Node::as_str).map(str::to_owned);
    Resource {
        kind: head.get("type").text().unwrap_or_default(),
        name: key.or(head.get("name").text()).unwrap_or_default(),
        module: module.text().unwrap_or_default(),
        is_managed: !head.get("mode").is("data"),
        values: values.as_top(),
    }
}

fn of_module<'a>(module: &Field<'a>, all: &mut Vec<Resource<'a>>) {
    for head in module.get("resources").items().iter().filter(|head| !head.has("deposed_key")) {
        let values = head.get("values");
        if let (Some(node), Some(marks)) = (values.node, head.get("sensitive_values").node) {
            withhold_marked(&values, node, marks);
        }
        all.push(resource(head, &head.get("index"), &module.get("address"), &values));
    }
    module.get("child_modules").items().iter().for_each(|child| of_module(child, all));
}

/// `marks` has the shape of the values, with `true` for each that is sensitive.
fn withhold_marked(file: &Field<'_>, value: &Node, marks: &Node) {
    if matches!(&marks.content, Content::Scalar(mark) if *mark == true) {
        withhold_whole(file, value);
    }
    value.items().iter().zip(marks.items()).for_each(|(item, marks)| withhold_marked(file, item, marks));
    for entry in marks.entries() {
        value.get(&entry.key).into_iter().for_each(|inner| withhold_marked(file, inner, &entry.value));
    }
}

fn withhold_whole(file: &Field<'_>, value: &Node) {
    file.withhold(value);
    let inner = value.items().iter().chain(value.entries().iter().map(|entry| &entry.value));
    inner.for_each(|inner| withhold_whole(file, inner));
}

fn of_state_file<'a>(top: &Field<'a>, all: &mut Vec<Resource<'a>>) {
    for head in top.get("resources").items() {
        for instance in head.get("instances").items().iter().filter(|instance| !instance.has("deposed")) {
            let values = instance.get("attributes");
            for path in instance.get("sensitive_attributes").node.map(Node::items).unwrap_or_default() {
                let marked = values.node.and_then(|node| path.items().iter().try_fold(node, follow));
                marked.into_iter().for_each(|node| withhold_whole(&values, node));
            }
            all.push(resource(&head, &instance.get("index_key"), &head.get("module"), &values));
        }
    }
}

/// A step is `{value: NAME}` for an attribute, and `{value: {value: KEY}}` for an index.
fn follow<'a>(node: &'a Node, step: &Node) -> Option<&'a Node> {
    let key = step.get("value")?;
    let key = key.get("value").unwrap_or(key).to_json();
    match key.as_str() {
        Some(name) => node.get(name),
        None => node.items().get(usize::try_from(key.as_u64()?).ok()?),
    }
}
