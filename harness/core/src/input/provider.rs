//! Which cloud the manifests are meant for.

use towtank_cloud::{Profile, Provider};
use towtank_runtime::json::{Value, text};

use super::Manifest;

/// By the first node class, or node label in a selector or toleration.
pub(super) fn named_in<'a>(mut manifests: impl Iterator<Item = &'a Manifest>) -> Option<Provider> {
    manifests
        .find_map(|it| Profile::of_label(it.api_version()).or_else(|| within(&it.object["spec"])))
        .map(|it| it.provider)
}

fn within(value: &Value) -> Option<&'static Profile> {
    let Some(fields) = value.as_object() else { return value.as_array()?.iter().find_map(within) };
    fields.iter().find_map(|(key, value)| match key.as_str() {
        "nodeSelector" | "nodeLabels" => value.as_object()?.keys().find_map(|label| Profile::of_label(label)),
        "key" => Profile::of_label(text(value)),
        _ => within(value),
    })
}
