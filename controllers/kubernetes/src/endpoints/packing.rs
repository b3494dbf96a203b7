//! Shares endpoints out among EndpointSlices, with few writes.
//!
//! Upstream: `reconcileByPortMapping` in `reconciler.go` of `k8s.io/endpointslice`.

use std::{collections::BTreeMap, sync::Arc};

use towtank_runtime::{
    json::{Value, items, json, text},
    *,
};

use super::{SERVICE_NAME, Slice, create};

const MANAGED_BY: &str = "endpointslice.kubernetes.io/managed-by";

/// Endpoints that can share a slice, or the content of one.
#[derive(Clone, Debug, PartialEq)]
pub struct Group {
    pub address_type: &'static str,
    pub ports: Vec<Value>,
    pub endpoints: Vec<Value>,
}

/// Puts an endpoint with its like.
pub fn add(groups: &mut Vec<Group>, address: &str, ports: Vec<Value>, mut endpoint: Value) {
    let address_type = if address.contains(':') { "IPv6" } else { "IPv4" };
    endpoint["addresses"] = json!([address]);
    match groups.iter_mut().find(|group| group.address_type == address_type && group.ports == ports) {
        Some(group) => group.endpoints.push(endpoint),
        None => groups.push(Group { address_type, ports, endpoints: vec![endpoint] }),
    }
}

/// One controller's slices for one Service.
pub struct Keeper {
    pub manager: &'static str,
    pub capacity: usize,
}

impl Keeper {
    pub fn slices(&self, all: &Cache<Slice>, service: &Key) -> Vec<Arc<Slice>> {
        let mut slices = Slice::of(all, service);
        slices.retain(|slice| slice.label(MANAGED_BY) == Some(self.manager) && !slice.is_deleting());
        slices
    }

    /// Makes the owner's slices hold these groups, and deletes the rest.
    pub async fn keep(
        &self,
        cx: &Context,
        all: &Cache<Slice>,
        owner: &impl Object,
        (mut labels, annotations): (Labels, Labels),
        groups: Vec<Group>,
    ) -> Result<(), ApiError> {
        labels.insert(SERVICE_NAME, owner.name());
        labels.insert(MANAGED_BY, self.manager);
        let is_its = |slice: &Arc<Slice>| slice.controller().is_some_and(|it| it.uid == owner.uid());
        let (mut spare, strangers): (Vec<_>, Vec<_>) = self.slices(all, &owner.key()).into_iter().partition(is_its);
        let planned: Vec<_> = groups.into_iter().flat_map(|group| pack(group, &mut spare, self.capacity)).collect();
        for (slice, Group { address_type, ports, endpoints }) in planned {
            match slice.or_else(|| spare.extract_if(.., |slice| slice.address_type == address_type).next()) {
                Some(old) => {
                    let marks = |labels, annotations| json!({"labels": labels, "annotations": annotations});
                    let mut kept = old.metadata.annotations.clone();
                    kept.extend(&annotations);
                    let (before, after) =
                        (marks(&old.metadata.labels, &old.metadata.annotations), marks(&labels, &kept));
                    if before != after || items(&old.ports) != ports || items(&old.endpoints) != endpoints {
                        let metadata = json::merge_diff(&before, &after);
                        cx.patch(&old, json!({"metadata": metadata, "ports": ports, "endpoints": endpoints})).await?;
                    }
                }
                None if owner.is_deleting() => {}
                None => {
                    let metadata = json!({
                        "generateName": format!("{}-", owner.name()), "namespace": owner.namespace(),
                        "labels": labels, "annotations": annotations, "ownerReferences": [owner.as_controller()],
                    });
                    let slice = json!({"metadata": metadata, "addressType": address_type, "ports": ports, "endpoints": endpoints});
                    create(cx, &Slice::RESOURCE, slice).await?;
                }
            }
        }
        for slice in spare.iter().chain(&strangers) {
            cx.delete(slice, Delete::Gracefully).await?;
        }
        Ok(())
    }
}

/// An endpoint stays in its slice. New ones fill the slices that change anyway, then one that has room for them all,
/// and then new slices. Those that it uses leave `spare`. A group without endpoints gets one empty slice.
fn pack(group: Group, spare: &mut Vec<Arc<Slice>>, capacity: usize) -> Vec<(Option<Arc<Slice>>, Group)> {
    let Group { address_type, ports, endpoints } = group;
    let holding = |endpoints| Group { address_type, ports: ports.clone(), endpoints };
    if endpoints.is_empty() {
        return vec![(None, holding(endpoints))];
    }
    let identity = |it: &Value| (text(&it["targetRef"]["name"]).to_owned(), text(&it["addresses"][0]).to_owned());
    let mut homeless: BTreeMap<_, Value> = endpoints.into_iter().map(|it| (identity(&it), it)).collect();
    let mut used: Vec<(Arc<Slice>, Vec<Value>)> = Vec::new();
    spare.retain(|slice| {
        let is_alike = slice.address_type == address_type && items(&slice.ports) == ports;
        let staying =
            items(&slice.endpoints).iter().filter(|_| is_alike).filter_map(|it| homeless.remove(&identity(it)));
        let staying: Vec<Value> = staying.collect();
        let is_spare = staying.is_empty();
        used.extend((!is_spare).then(|| (slice.clone(), staying)));
        is_spare
    });
    let mut homeless = homeless.into_values();
    for (_, held) in used.iter_mut().filter(|(slice, held)| items(&slice.endpoints) != *held) {
        held.extend(homeless.by_ref().take(capacity.saturating_sub(held.len())));
    }
    let mut added = Vec::new();
    while homeless.len() > 0 {
        let roomy = used.iter_mut().map(|(_, held)| held).filter(|held| held.len() + homeless.len() <= capacity);
        match roomy.max_by_key(|held| held.len()) {
            Some(held) => held.extend(homeless.by_ref()),
            None => added.push((None, holding(homeless.by_ref().take(capacity).collect()))),
        }
    }
    used.into_iter().map(|(slice, held)| (Some(slice), holding(held))).chain(added).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::view;

    #[test]
    fn endpoints_stay_put_and_newcomers_touch_few_slices() {
        let endpoints =
            |names: &str| Vec::from_iter(names.chars().map(|name| json!({"addresses": [name.to_string()]})));
        let packed = |slices: &[&str], wanted: &str| {
            let slice = |names: &&str| view::<Slice>(json!({"addressType": "IPv4", "endpoints": endpoints(names)}));
            let group = Group { address_type: "IPv4", ports: Vec::new(), endpoints: endpoints(wanted) };
            let names = |held: &[Value]| String::from_iter(held.iter().map(|it| text(&it["addresses"][0])));
            Vec::from_iter(
                pack(group, &mut slices.iter().map(slice).collect(), 3).iter().map(|(_, it)| names(&it.endpoints)),
            )
        };
        assert_eq!(packed(&[], "abcd"), ["abc", "d"]);
        assert_eq!(packed(&["ab", "cd"], "abce"), ["ab", "ce"]);
        assert_eq!(packed(&["ab", "c"], "abcd"), ["abd", "c"]);
        assert_eq!(packed(&["ab", "cd"], "abcdef"), ["ab", "cd", "ef"]);
    }
}
