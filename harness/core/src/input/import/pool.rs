//! A node pool on its way from any format to the cluster file.

use std::collections::BTreeMap;

use towtank_cloud::Provider;
use towtank_objects::{NO_EXECUTE, NO_SCHEDULE, PREFER_NO_SCHEDULE, Taint};
use towtank_runtime::{Quantity, ResourceList, names};

use super::field::{Field, Note};

pub(super) type Labels = BTreeMap<String, String>;

#[derive(Clone)]
pub(super) struct Pool {
    pub provider: Provider,
    pub cluster: Option<String>,
    pub region: Option<String>,
    pub name: String,
    /// Where its name and its size stand.
    pub name_at: Note,
    pub size_at: Note,
    pub size: Option<String>,
    pub allocatable: ResourceList,
    pub is_spot: bool,
    pub count: Option<u32>,
    /// Set if the count is only that with which the pool was made.
    pub stale_count: Option<Note>,
    pub limits: Option<(u32, u32)>,
    pub zones: Vec<String>,
    pub max_pods: Option<u32>,
    pub disk_gb: Option<u32>,
    pub is_queued: bool,
    pub tpu_topology: Option<String>,
    pub labels: Labels,
    pub late_labels: Labels,
    pub taints: Vec<Taint>,
    /// Labels and taints that its nodes lack, should the provider's profile add them.
    pub without: Vec<String>,
    /// Its taints are all that its nodes have.
    pub is_observed: bool,
    /// It is written as a comment.
    pub is_left_out: bool,
    pub notes: Vec<Note>,
}

impl Pool {
    /// `otherwise` names it if `name` is absent, as in a plan where the cloud will choose one.
    pub fn new(provider: Provider, name: &Field<'_>, otherwise: Option<&str>, size: &Field<'_>) -> Self {
        let written = name.text().or(otherwise.map(str::to_owned));
        if written.is_none() {
            name.refuse("a name is needed");
        }
        Self {
            provider,
            cluster: None,
            region: None,
            name: written.unwrap_or_default(),
            name_at: name.note(""),
            size_at: size.note(""),
            size: size.text(),
            allocatable: ResourceList::default(),
            is_spot: false,
            count: None,
            stale_count: None,
            limits: None,
            zones: Vec::new(),
            max_pods: None,
            disk_gb: None,
            is_queued: false,
            tpu_topology: None,
            labels: Labels::new(),
            late_labels: Labels::new(),
            taints: Vec::new(),
            without: Vec::new(),
            is_observed: false,
            is_left_out: false,
            notes: Vec::new(),
        }
    }

    /// `at` is where the limits stand.
    pub fn limit(&mut self, least: u32, most: u32, at: &Field<'_>) {
        match least <= most {
            true => self.limits = Some((least, most)),
            false => at.refuse(format!("the least number of nodes, {least}, is above the most, {most}")),
        }
    }

    pub fn label(&mut self, key: &str, value: &Field<'_>) {
        let text = label_value(value).unwrap_or_default();
        check(names::qualified_name, "label key", key, value);
        self.labels.insert(key.to_owned(), text);
    }

    pub fn set_label(&mut self, key: &str, value: &str) {
        self.labels.insert(key.to_owned(), value.to_owned());
    }

    pub fn read_labels(&mut self, map: &Field<'_>) {
        map.entries().iter().for_each(|(key, value)| self.label(key, value));
    }

    pub fn runs_windows(&mut self) {
        self.set_label("kubernetes.io/os", "windows");
        self.set_label("beta.kubernetes.io/os", "windows");
    }

    pub fn read_amount(&mut self, resource: &str, amount: &Field<'_>) {
        check(names::qualified_name, "resource name", resource, amount);
        match amount.text().and_then(|text| text.parse::<Quantity>().ok()).filter(|it| !it.is_negative()) {
            Some(quantity) => drop(self.allocatable.insert(resource.to_owned(), quantity)),
            None => amount.refuse("expected a quantity of 0 or more"),
        }
    }

    /// A list of `key=value:Effect` or of `{key, value, effect}`.
    pub fn read_taints(&mut self, list: &Field<'_>) {
        for item in list.items() {
            if item.has("key|effect") {
                let [key, value, effect] = ["key", "value", "effect"].map(|part| item.get(part).text());
                self.taint(&key.unwrap_or_default(), &value.unwrap_or_default(), &effect.unwrap_or_default(), &item);
            } else if let Some(text) = item.text() {
                let (pair, effect) = text.rsplit_once(':').unwrap_or((&text, ""));
                let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
                self.taint(key, value, effect, &item);
            }
        }
    }

    /// AWS and Google write `NO_SCHEDULE`.
    pub fn taint(&mut self, key: &str, value: &str, effect: &str, at: &Field<'_>) {
        check(names::qualified_name, "taint key", key, at);
        check(names::label_value, "taint value", value, at);
        let effect = effect.replace('_', "");
        match [NO_SCHEDULE, PREFER_NO_SCHEDULE, NO_EXECUTE].into_iter().find(|it| it.eq_ignore_ascii_case(&effect)) {
            Some(effect) if self.taints.iter().any(|it| it.key == key && it.effect == effect) => {}
            Some(effect) => self.taints.push(Taint::new(key, value, effect)),
            None => at.refuse("a taint's effect is NoSchedule, PreferNoSchedule or NoExecute"),
        }
    }
}

/// For whatever becomes the value of a node's label.
pub(super) fn label_value(field: &Field<'_>) -> Option<String> {
    field.text().inspect(|text| check(names::label_value, "label value", text, field))
}

pub(super) fn zones(list: &Field<'_>) -> Vec<String> {
    let mut zones: Vec<String> = list.items().iter().filter_map(label_value).collect();
    zones.sort();
    zones.dedup();
    zones
}

/// The step after `name` in a resource's ID or address.
pub(super) fn step_after(id: &str, name: &str) -> Option<String> {
    id.split('/').skip_while(|step| !step.eq_ignore_ascii_case(name)).nth(1).map(str::to_owned)
}

/// It does not quote the text, which could be anything.
fn check(rule: fn(&str) -> Vec<String>, what: &str, text: &str, at: &Field<'_>) {
    if let Some(problem) = rule(text).first() {
        at.refuse(format!("this is not a valid {what}: {problem}"));
    }
}
