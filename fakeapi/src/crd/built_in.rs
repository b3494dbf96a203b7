//! The CRDs that are installed from the start give way to a user's own copies, and return when those are deleted.

use towtank_machinery::json::{self, Value, items, text};

use super::STORAGE;
use crate::context::Context;
use crate::resource::Resource;
use crate::store::Stored;

/// On a built-in CRD, until somebody writes it.
pub const LABEL: &str = "towtank/built-in";

pub fn gives_way(resource: &Resource, stored: &Stored) -> bool {
    resource.storage == STORAGE && is_untouched(&stored.value)
}

pub(super) fn is_untouched(crd: &Value) -> bool {
    !crd["metadata"]["labels"][LABEL].is_null()
}

/// Helm refuses to install over an object that is not its release's, and waits for one that it deleted to go. So it is
/// shown no built-in CRD.
pub fn are_hidden(cx: &Context<'_>, resource: &Resource) -> bool {
    resource.storage == STORAGE && cx.manager.eq_ignore_ascii_case("helm")
}

pub(super) fn unmark(crd: &mut Value) {
    if is_untouched(crd) {
        let labels = json::object_at(crd, &["metadata", "labels"]);
        labels.remove(LABEL);
        if labels.is_empty() {
            json::object_at(crd, &["metadata"]).remove("labels");
        }
    }
}

/// The built-in versions that a CRD does not serve. Nothing if it is no copy of a built-in one, or shares no version.
pub(super) fn lacking_versions(cx: &Context<'_>, crd: &Value) -> Option<Vec<Value>> {
    let registry = cx.state.registry.borrow();
    let ours = items(&registry.built_in.get(text(&crd["metadata"]["name"]))?["spec"]["versions"]);
    let is_lacking = |version: &&Value| items(&crd["spec"]["versions"]).iter().all(|it| it["name"] != version["name"]);
    let lacking: Vec<Value> = ours.iter().filter(is_lacking).cloned().collect();
    (lacking.len() < ours.len()).then_some(lacking)
}

/// What is served for a CRD. A copy from an older release is joined by the versions that our controllers use.
pub(super) fn as_served(cx: &Context<'_>, mut crd: Value) -> Value {
    let name = text(&crd["metadata"]["name"]).to_owned();
    match lacking_versions(cx, &crd) {
        Some(lacking) => lacking.into_iter().for_each(|mut version| {
            version["storage"] = false.into();
            json::list_at(&mut crd, &["spec"], "versions").push(version);
        }),
        None if cx.state.registry.borrow().built_in.contains_key(&name) => {
            cx.warn(format!("this {name} has no version that towtank knows, so towtank no longer acts on the kind"));
        }
        None => {}
    }
    crd
}
