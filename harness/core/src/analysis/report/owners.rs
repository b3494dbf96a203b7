//! Follows controllers upwards: from a pod to its Deployment, or from a ProvisioningRequest to its Job.

use std::collections::BTreeMap;

use towtank_runtime::{
    ObjectRef,
    json::{Text, Value, text},
};

use crate::{api::Reader, error::Result};

/// Owners can form a circle.
const LONGEST_CHAIN: usize = 8;

pub(super) struct Owners<'a> {
    api: &'a Reader,
    known: BTreeMap<(Text, (Text, Text)), Option<Owner>>,
}

#[derive(Clone)]
pub(super) struct Owner {
    pub reference: ObjectRef,
    /// Its kind, and its name without what was generated.
    pub stable_name: String,
}

impl<'a> Owners<'a> {
    pub fn new(api: &'a Reader) -> Self {
        Self { api, known: BTreeMap::new() }
    }

    /// The object's controller, that one's controller, and so on.
    pub async fn above(&mut self, object: &ObjectRef) -> Result<Vec<Owner>> {
        let mut chain: Vec<Owner> = Vec::new();
        while chain.len() < LONGEST_CHAIN {
            let below = chain.last().map_or(object, |owner| &owner.reference);
            let Some(owner) = below.owner.clone() else { break };
            let key = (below.key.namespace.clone(), owner);
            if !self.known.contains_key(&key) {
                self.known.insert(key.clone(), self.fetch(&key.0, &key.1.0, &key.1.1).await?);
            }
            let Some(owner) = self.known[&key].clone() else { break };
            chain.push(owner);
        }
        Ok(chain)
    }

    async fn fetch(&self, namespace: &str, kind: &str, name: &str) -> Result<Option<Owner>> {
        let Some(kind) = self.api.kind_if_served(kind).await? else { return Ok(None) };
        let reply = self.api.get(&kind.named(namespace, name).path()).await?;
        let owner = || Owner {
            reference: kind.reference_to(&reply.body),
            stable_name: stable_name(&kind.resource.kind, &reply.body),
        };
        Ok(reply.is_success().then(owner))
    }
}

pub(super) fn stable_name(kind: &str, object: &Value) -> String {
    let metadata = &object["metadata"];
    let name = match text(&metadata["generateName"]) {
        // A StatefulSet does not control its Workload, whose name ends in a hash of its UID.
        "" if metadata["annotations"]["kueue.x-k8s.io/job-owner-name"].is_string() => {
            format!("{}*", text(&metadata["name"]).trim_end_matches(|last| last != '-'))
        }
        "" => text(&metadata["name"]).to_owned(),
        prefix => format!("{prefix}*"),
    };
    match text(&metadata["namespace"]) {
        "" => format!("{kind} {name}"),
        namespace => format!("{kind} {namespace}/{name}"),
    }
}
