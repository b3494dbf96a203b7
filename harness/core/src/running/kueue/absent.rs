//! `mod.rs` for a build without the feature: nothing runs, and what asks for Kueue is refused.

use towtank_runtime::{Context, Extensions, Manager, journal::Journal, json::Value};

use super::{Supplied, apply::Applier, invariants::Progress};
use crate::{
    error::Result,
    input::{Cluster, Manifest, kueue::StandIns, left_out::KUEUE},
};

pub(crate) struct Kueue;

pub(super) fn crds(_: &Cluster, _: Supplied) -> fn() -> Vec<Value> {
    Vec::new
}

pub(super) fn controllers() -> Vec<&'static str> {
    Vec::new()
}

pub(super) fn install(_: &Manager, _: &Cluster, _: Supplied, _: bool, _: &mut Extensions) -> (Kueue, StandIns) {
    (Kueue, StandIns)
}

impl Kueue {
    pub fn release(&self) -> Option<&'static str> {
        None
    }

    pub fn set_unread(&self, _: bool) {}
}

pub(crate) struct KueueInput {
    pub is_ours: bool,
}

impl KueueInput {
    pub fn new(_: &Cluster, _: Supplied, _: &Journal) -> Self {
        Self { is_ours: false }
    }
}

impl Applier<'_> {
    pub(crate) async fn take_kueue_config(&self, manifests: &[Manifest]) -> Result {
        match manifests.iter().find(|manifest| manifest.holds_kueues_config()) {
            Some(holder) if self.systems.choice.borrow().include(KUEUE.name) => Err(KUEUE.refusal_of(holder)),
            _ => Ok(()),
        }
    }

    pub(crate) async fn check_job(&self, _: &Manifest) -> Result {
        Ok(())
    }

    pub(crate) fn warn_of_what_kueue_ignores(&self, _: &Value) {}
}

pub(crate) struct Admissions;

impl Admissions {
    pub fn new(_: &Context) -> Self {
        Self
    }

    pub fn observe(&mut self, _: &Progress) -> Vec<String> {
        Vec::new()
    }

    pub fn has_never_admitted(&self, _: &str) -> bool {
        false
    }
}
