//! What an explanation says of a flavor's nodes: which are left out, and what is free on the others.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

use towtank_objects::{Node, Taint};
use towtank_runtime::{Labels, Resources, View, json::Text};

use super::{
    PodSetOrder, Topologies,
    layout::{Layout, Leaf},
};
use crate::{
    demand::PodSetResources,
    journal::{Absence, Bundle, Few, Gaps, Groups, Share},
};

impl Topologies {
    pub fn levels(&self, flavor: &str) -> Option<&[String]> {
        self.layouts.get(flavor).map(|layout| &layout.levels[..])
    }

    /// The nodes that count for a flavor.
    pub fn nodes(&self, flavor: &str) -> impl Iterator<Item = &Arc<Node>> {
        self.layouts.get(flavor).into_iter().flat_map(|layout| &layout.leaves).flat_map(|leaf| &leaf.nodes)
    }

    pub fn left_out(&self, order: &PodSetOrder, nodes: &[Arc<Node>]) -> Vec<(Absence, Few<Text>)> {
        let Some(layout) = self.layouts.get(order.flavor) else { return Vec::new() };
        let absences: Vec<_> = nodes.iter().map(|node| (node, layout.absence(node, order.demand))).collect();
        let is_foreign = |absence: &Option<Absence>| matches!(absence, Some(Absence::FlavorLabel(_)));
        let has_none = absences.iter().all(|(_, absence)| is_foreign(absence));
        // Most nodes without the flavor's labels are simply meant for something else.
        let may_be_meant = |node: &Node| {
            self.flavors_of(node).next().is_none()
                && order.demand.on_node.fits_in(&Resources::from(&node.status.allocatable))
        };
        let mut groups = Groups(Vec::new());
        for (node, absence) in absences.iter().filter(|(node, it)| !is_foreign(it) || has_none || may_be_meant(node)) {
            absence.iter().for_each(|absence| groups.add(absence, || node.name().into()));
        }
        groups.0.sort_by_key(|(absence, _)| matches!(absence, Absence::FlavorLabel(_)));
        groups.0
    }

    /// For one of a Workload's orders. Nothing if it may use no node. With `is_vacant`, as if no Workload held room.
    pub fn gaps(&self, order: &PodSetOrder, all: &[PodSetOrder], is_vacant: bool) -> Option<Gaps> {
        let (layout, needs) = (self.layouts.get(order.flavor)?, &order.demand.on_node);
        let is_usable = |leaf: &&Leaf| leaf.nodes.iter().any(|node| layout.absence(node, order.demand).is_none());
        let leaves = layout.leaves.iter().filter(is_usable);
        let rooms: Vec<_> = leaves.map(|leaf| (leaf, if is_vacant { &leaf.vacant } else { &leaf.room })).collect();
        let held_by = |room: &Resources, (resource, need): (&str, i64)| room.get(resource).max(0) / need;
        let needed = || needs.iter().filter(|(_, need)| *need > 0);
        let holds = |room: &Resources| needed().map(|need| held_by(room, need)).min().unwrap_or(0);
        let sum = |of: &dyn Fn(&Resources) -> i64| rooms.iter().map(|(_, room)| of(room)).fold(0, i64::saturating_add);
        let (resource, per_pod) = needed().min_by_key(|need| sum(&|room| held_by(room, *need)))?;

        let mut free: Vec<_> = rooms.iter().map(|(leaf, room)| (leaf, room.get(resource))).collect();
        free.retain(|(_, amount)| *amount > 0);
        free.sort_by_key(|(_, amount)| Reverse(*amount));
        let company = || all.iter().filter(|other| other.flavor == order.flavor);
        let mut wanted = Resources::default();
        company().for_each(|other| wanted += &other.demand.on_node.times(other.count.into()));

        let request = order.demand.topology.clone().unwrap_or_default();
        let bundle = layout.order(order.count, false, &request, &self.config).ok().and_then(|asked| {
            let whole = asked.required.then_some((asked.level, asked.pods));
            whole.into_iter().chain(asked.layers().map(|layer| (layer.level, layer.size))).find_map(|(level, pods)| {
                let mut domains: BTreeMap<&[String], i64> = BTreeMap::new();
                for (leaf, room) in &rooms {
                    let held = domains.entry(&leaf.path[..=level]).or_default();
                    *held = held.saturating_add(holds(room));
                }
                let (path, held) = domains.into_iter().min_by_key(|(_, held)| Reverse(*held))?;
                let best = (path[level].clone(), held);
                (pods > 1 && held < pods).then(|| Bundle { pods, level: layout.levels[level].clone(), best })
            })
        });
        let place = |leaf: &Leaf| leaf.path.last().cloned().unwrap_or_default();
        (!rooms.is_empty()).then(|| Gaps {
            resource: resource.into(),
            per_pod: Resources::quantity(resource, per_pod),
            pods: order.count,
            has_company: company().count() > 1,
            free: Few::of(free, |(leaf, amount)| Share::On(Resources::quantity(resource, amount), place(leaf))),
            bundle,
            is_scattered: rooms.len() > 1
                && wanted.iter().all(|(name, amount)| amount <= sum(&|room| room.get(name).max(0))),
        })
    }
}

impl Layout {
    /// As `survey` and `Site::barred` judge it.
    fn absence(&self, node: &Node, demand: &PodSetResources) -> Option<Absence> {
        let missing = |labels: &Labels| {
            labels
                .iter()
                .find(|(key, value)| node.label(key) != Some(value))
                .map(|(key, value)| format!("{key}={value}"))
        };
        let labels: Vec<_> = self.levels.iter().filter(|level| node.label(level).is_none()).cloned().collect();
        let terms = &demand.node_terms;
        if let Some(label) = missing(&self.flavor.spec.node_labels) {
            Some(Absence::FlavorLabel(label))
        } else if !labels.is_empty() {
            Some(Absence::Levels { topology: self.topology.clone(), labels })
        } else if node.spec.unschedulable {
            Some(Absence::Cordoned)
        } else if !node.is_ready() {
            Some(Absence::NotReady)
        } else if !self.is_per_host() {
            None
        } else if let Some(Taint { key, value, effect, .. }) = demand.untolerated(&node.spec.taints, &self.flavor) {
            Some(Absence::Taint(format!("{key}{}{value}:{effect}", if value.is_empty() { "" } else { "=" })))
        } else if let Some(label) = missing(&demand.node_selector) {
            Some(Absence::NodeSelector(label))
        } else {
            let matches = terms.is_empty() || terms.iter().any(|term| term.matches(node.name(), &node.metadata.labels));
            (!matches).then_some(Absence::Affinity)
        }
    }
}
