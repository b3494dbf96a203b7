//! OwnerReferencesPermissionEnforcement, which is off unless a flag turns it on.
//!
//! Upstream: `plugin/pkg/admission/gc`.

use towtank_machinery::hooks::Operation;
use towtank_machinery::json::{Value, items, text};

use super::Verdict;
use crate::auth::rbac;
use crate::context::Attributes;
use crate::kinds::values::name;
use crate::strategy::Write;

pub fn check(write: &Write<'_>, object: &Value) -> Verdict {
    let Write { cx, resource, namespace, subresource, .. } = *write;
    if cx.options.flags.admission_plugins.get("OwnerReferencesPermissionEnforcement") != Some(&true) {
        return Ok(());
    }
    let [new, old] = [object, write.old.unwrap_or(&Value::Null)].map(|it| items(&it["metadata"]["ownerReferences"]));
    if new == old || (resource.storage == "pods" && subresource == "status") {
        return Ok(());
    }
    let may = |attributes: Attributes<'_>| rbac::decide(cx, &cx.user, &attributes).map(drop);
    if write.operation != Operation::Create {
        let (group, resource, name) = (resource.group.as_str(), resource.plural.as_str(), name(object));
        may(Attributes { verb: "delete", group, resource, subresource, namespace, name, ..Attributes::default() })
            .map_err(|note| format!("cannot set an ownerRef on a resource you can't delete: {note}, <nil>"))?;
    }
    let blocks = |owner: &&Value| owner["blockOwnerDeletion"] == true;
    let is_new = |owner: &&Value| !old.iter().filter(blocks).any(|known| known["uid"] == owner["uid"]);
    let served = cx.resources();
    for owner in new.iter().filter(blocks).filter(is_new) {
        let (api_version, kind) = (text(&owner["apiVersion"]), text(&owner["kind"]));
        let Some(owning) = served.iter().find(|it| it.kind == kind && it.body_type("").0 == api_version) else {
            if rbac::is_master(&cx.user) {
                continue;
            }
            return Err(format!(
                "cannot set blockOwnerDeletion in this case because cannot find RESTMapping for APIVersion \
                 {api_version} Kind {kind}: no matches for kind {kind:?} in version {api_version:?}"
            ));
        };
        let finalizers = Attributes {
            verb: "update",
            group: &owning.group,
            resource: &owning.plural,
            subresource: "finalizers",
            namespace: if owning.namespaced { namespace } else { "" },
            name: text(&owner["name"]),
            ..Attributes::default()
        };
        may(finalizers).map_err(|note| {
            format!(
                "cannot set blockOwnerDeletion if an ownerReference refers to a resource you can't set finalizers on: \
                 {note}, <nil>"
            )
        })?;
    }
    Ok(())
}
