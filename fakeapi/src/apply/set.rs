//! Sets of field paths.

use std::collections::BTreeMap;

use towtank_machinery::json::{self, Map, Value};

/// A tree of steps, each spelt as in `fieldsV1`: `f:name`, `k:{"port":80}` or `v:"item"`. No branch is empty.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct FieldSet {
    /// Whether the path that leads here is in the set, rather than only some below it.
    pub member: bool,
    children: BTreeMap<String, FieldSet>,
}

impl FieldSet {
    pub fn leaf() -> Self {
        Self { member: true, children: BTreeMap::new() }
    }

    pub fn is_empty(&self) -> bool {
        !self.member && self.children.is_empty()
    }

    pub fn child(&self, step: &str) -> Option<&Self> {
        self.children.get(step)
    }

    pub fn children_mut(&mut self) -> impl Iterator<Item = (&String, &mut Self)> {
        self.children.iter_mut()
    }

    pub fn insert(&mut self, step: impl FnOnce() -> String, child: Self) {
        if !child.is_empty() {
            self.children.entry(step()).or_default().add(child);
        }
    }

    pub fn add(&mut self, other: Self) {
        if self.is_empty() {
            *self = other;
            return;
        }
        self.member |= other.member;
        for (step, child) in other.children {
            self.children.entry(step).or_default().add(child);
        }
    }

    pub fn subtract(&mut self, other: &Self) {
        self.member &= !other.member;
        for (step, unwanted) in &other.children {
            self.edit(step, |child| child.subtract(unwanted));
        }
    }

    pub fn intersection(&self, other: &Self) -> Self {
        let mut shared = Self { member: self.member && other.member, ..Self::default() };
        for (step, child) in &self.children {
            if let Some(theirs) = other.child(step) {
                shared.insert(|| step.clone(), child.intersection(theirs));
            }
        }
        shared
    }

    /// Changes the branch at `step`, if there is one.
    pub fn edit(&mut self, step: &str, change: impl FnOnce(&mut Self)) {
        if let Some(child) = self.children.get_mut(step) {
            change(child);
            if child.is_empty() {
                self.children.remove(step);
            }
        }
    }

    /// Removes a path and all below it.
    pub fn cut(&mut self, path: &[&str]) {
        match path {
            [] => *self = Self::default(),
            [step, rest @ ..] => self.edit(step, |child| child.cut(rest)),
        }
    }

    pub fn from_fields_v1(fields: &Value) -> Self {
        let mut set = Self::default();
        for (step, below) in fields.as_object().into_iter().flatten() {
            if step == "." {
                set.member = true;
            } else {
                let child = Self::from_fields_v1(below);
                set.children.insert(step.to_string(), if child.is_empty() { Self::leaf() } else { child });
            }
        }
        set
    }

    pub fn into_fields_v1(self) -> Value {
        let itself = (self.member && !self.children.is_empty()).then(|| (".".into(), Value::Object(Map::new())));
        itself
            .into_iter()
            .chain(self.children.into_iter().map(|(step, child)| (step, child.into_fields_v1())))
            .collect()
    }

    /// As conflicts name them: `.spec.containers[name="main"].image`.
    pub fn paths(&self) -> Vec<String> {
        let mut paths = Vec::from_iter(self.member.then(String::new));
        let (leaves, branches): (Vec<_>, Vec<_>) = self.children.iter().partition(|(_, child)| child.member);
        for (step, child) in leaves.into_iter().chain(branches) {
            paths.extend(child.paths().iter().map(|rest| describe(step) + rest));
        }
        paths
    }
}

pub fn describe(step: &str) -> String {
    match step.split_once(':').unwrap_or_default() {
        ("f", name) => format!(".{name}"),
        ("v", value) => format!("[={value}]"),
        ("k", keys) => {
            let keys = json::parse(keys.as_bytes()).unwrap_or_default();
            let keys = keys.as_object().into_iter().flatten().map(|(key, value)| format!("{key}={value}"));
            format!("[{}]", keys.collect::<Vec<_>>().join(","))
        }
        (_, index) => format!("[{index}]"),
    }
}
