//! Which resources are served.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use towtank_machinery::hooks::{AggregatedApi, ConversionHook};
use towtank_machinery::json::Value;
use towtank_machinery::ordered_map::OrderedMap;

use crate::resource::Resource;
use crate::{crd, kinds};

#[derive(Default)]
pub struct Registry {
    custom: Index,
    /// The installed CRDs by name, whether or not a user's copy has taken their place.
    pub built_in: BTreeMap<String, Value>,
    pub conversions: Vec<ConversionHook>,
    pub aggregated: Vec<AggregatedApi>,
}

#[derive(Default)]
struct Index {
    by_plural: OrderedMap<String, Vec<Arc<Resource>>>,
    /// The form in which objects are stored, which for a custom kind need not be served.
    by_storage: BTreeMap<String, Arc<Resource>>,
}

static BUILT_IN: LazyLock<(Vec<Arc<Resource>>, Index)> = LazyLock::new(|| {
    let all: Vec<_> = kinds::resources().iter().cloned().chain([Arc::new(crd::resource())]).collect();
    let mut index = Index::default();
    for resource in &all {
        index.serve(resource.clone());
        if !resource.view {
            index.by_storage.entry(resource.storage.clone()).or_insert_with(|| resource.clone());
        }
    }
    (all, index)
});

impl Index {
    fn serve(&mut self, resource: Arc<Resource>) {
        match self.by_plural.get_mut(&resource.plural) {
            Some(namesakes) => namesakes.push(resource),
            None => drop(self.by_plural.insert(&resource.plural, vec![resource.clone()])),
        }
    }
}

impl Registry {
    pub fn find(&self, group: &str, version: &str, plural: &str) -> Option<Arc<Resource>> {
        self.named(plural).find(|resource| resource.group == group && resource.version == version).cloned()
    }

    /// In every group and version.
    pub fn named(&self, plural: &str) -> impl Iterator<Item = &Arc<Resource>> {
        [BUILT_IN.1.by_plural.get(plural), self.custom.by_plural.get(plural)].into_iter().flatten().flatten()
    }

    pub fn stored_as(&self, storage: &str) -> Option<Arc<Resource>> {
        BUILT_IN.1.by_storage.get(storage).or_else(|| self.custom.by_storage.get(storage)).cloned()
    }

    /// Built-in resources in their own order, then custom ones by group.
    pub fn served_in(&self, is_wanted: impl Fn(&str) -> bool) -> Vec<&Arc<Resource>> {
        let in_group = |resource: &&Arc<Resource>| is_wanted(&resource.group);
        let mut custom: Vec<_> =
            self.custom.by_plural.iter().flat_map(|(_, namesakes)| namesakes).filter(in_group).collect();
        custom.sort_by_key(|resource| &resource.group);
        BUILT_IN.0.iter().filter(in_group).chain(custom).collect()
    }

    /// The stored form of each custom kind.
    pub fn custom(&self) -> impl Iterator<Item = &Arc<Resource>> {
        self.custom.by_storage.values()
    }

    pub fn define(&mut self, stored: Arc<Resource>, served: Vec<Arc<Resource>>) {
        self.undefine(&stored.storage);
        self.custom.by_storage.insert(stored.storage.clone(), stored);
        served.into_iter().for_each(|resource| self.custom.serve(resource));
    }

    pub fn undefine(&mut self, storage: &str) {
        let Some(stored) = self.custom.by_storage.remove(storage) else { return };
        if let Some(resources) = self.custom.by_plural.get_mut(&stored.plural) {
            resources.retain(|resource| resource.storage != storage);
        }
    }
}
