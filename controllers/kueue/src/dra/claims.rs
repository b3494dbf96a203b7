//! The charge for claims from templates: `GetResourceRequestsForResourceClaimTemplates` in `pkg/dra/claims.go`.

use towtank_objects::{DeviceClaim, ExactDeviceRequest, ResourceClaimTemplate};
use towtank_runtime::FieldError;

use super::{Charge, Devices, Refusal, internal, not_found};
use crate::{api::PodSet, config::Config, release::rules::devices as rules};

pub(super) fn charge(
    pod_set: &PodSet,
    namespace: &str,
    path: &str,
    devices: &Devices,
    config: &Config,
    charge: &mut Charge,
) -> Result<(), Refusal> {
    for (index, entry) in pod_set.template.spec().resource_claims.iter().enumerate() {
        let Some(name) = &entry.resource_claim_template_name else { continue };
        let (path, set) = (format!("{path}.resourceClaims[{index}]"), &pod_set.name);
        let template = devices.templates.find(namespace, name).ok_or_else(|| {
            let cause = not_found::<ResourceClaimTemplate>(name);
            internal(
                &path,
                format!("failed to get claim spec for ResourceClaimTemplate {name} in podset {set}: {cause}"),
            )
        })?;
        let (claim, about) = (&template.spec.spec.devices, format!("ResourceClaimTemplate {name}"));
        if let Some((field, value, cause)) = unsupported(claim, config) {
            return Err(
                FieldError::invalid(format!("{path}.devices.{field}"), value, format!("{about}: {cause}")).into()
            );
        }
        let requests: Vec<(String, &ExactDeviceRequest)> = (claim.requests.iter().enumerate())
            .filter_map(|(index, it)| Some((format!("{path}.devices.requests[{index}]"), it.exactly.as_ref()?)))
            .collect();
        devices.check_selectors(&requests, &about)?;
        for (request_path, request) in &requests {
            let class = &request.device_class_name;
            let mapping = config.resources.mappings_of(class).next().ok_or_else(|| {
                let cause = format!("DeviceClass {class} is not mapped in DRA configuration for podset {set}");
                FieldError::not_found(format!("{path}.resourceClaimTemplateName"), cause)
            })?;
            if mapping.counters().next().is_none() {
                charge.add(&mapping.name, request.count);
            }
            for mapping in config.resources.mappings_of(class) {
                for source in mapping.counters() {
                    let each = devices.largest_consumption(source, request, request_path)?;
                    charge.add(&mapping.name, each.saturating_mul(request.count));
                }
            }
        }
    }
    Ok(())
}

/// The first thing that Kueue cannot count: its field, the value to show, and the cause. After `countDevicesPerClass`.
fn unsupported(claim: &DeviceClaim, config: &Config) -> Option<(String, Option<&'static str>, &'static str)> {
    let takes_only_counts = config.follows(rules::CLAIMS_ARE_BARE_COUNTS);
    if takes_only_counts && !claim.constraints.is_empty() {
        return Some(("constraints".into(), None, "device constraints (MatchAttribute) are not supported"));
    }
    if takes_only_counts && !claim.config.is_empty() {
        return Some(("config".into(), None, "device config is not supported"));
    }
    claim.requests.iter().enumerate().find_map(|(index, request)| {
        let (field, value, cause) = match &request.exactly {
            None => ("", None, "FirstAvailable device selection is not supported"),
            Some(exact) if takes_only_counts && !exact.selectors.is_empty() => {
                (".exactly.selectors", None, "CEL selectors are not supported")
            }
            Some(exact) if exact.admin_access => (".exactly.adminAccess", None, "AdminAccess is not supported"),
            Some(exact) if exact.wants_all() => {
                (".exactly.allocationMode", Some("All"), "AllocationMode 'All' is not supported")
            }
            Some(_) => return None,
        };
        Some((format!("requests[{index}]{field}"), value, cause))
    })
}
