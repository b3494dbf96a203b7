//! A served cluster has no CRD, hook or API of a system that is off, so that the real one can bring its own.

use std::cell::RefCell;

use towtank_cloud::Profile;
use towtank_jobs::JOB_KINDS;
use towtank_runtime::{Extensions, json::text};

use super::Systems;
use crate::input::Controllers;

/// What is held back until its system is turned on.
#[derive(Default)]
pub(super) struct Dormant(RefCell<Extensions>);

impl Systems {
    /// Gives what is needed now, of these and of what was held back before.
    pub(super) fn needed_of(&self, offered: Extensions) -> Extensions {
        let mut dormant = self.dormant.0.borrow_mut();
        dormant.extend(offered);
        let Extensions { crds, admission, conversions, apis } = &mut *dormant;
        let group_of = |crd: &str| crd.split_once('.').map_or("", |(_, group)| group).to_owned();
        Extensions {
            crds: crds.extract_if(.., |crd| self.needs(text(&crd["spec"]["group"]))).collect(),
            admission: admission.extract_if(.., |hook| self.needs(&hook.group)).collect(),
            conversions: conversions.extract_if(.., |hook| self.needs(&group_of(&hook.crd))).collect(),
            apis: apis.extract_if(.., |api| self.needs(&api.group)).collect(),
        }
    }

    pub fn has_kueue(&self) -> bool {
        self.runs("kueue") || self.choice.borrow().include("kueue-webhooks")
    }

    fn runs(&self, system: &str) -> bool {
        self.chosen.borrow().iter().any(|name| Controllers::means(system, name))
    }

    fn needs(&self, group: &str) -> bool {
        match group {
            "kueue.x-k8s.io" | "visibility.kueue.x-k8s.io" => self.has_kueue(),
            "autoscaling.x-k8s.io" => self.runs("autoscaler") || self.runs("kueue-provisioning"),
            "cloud.google.com" => self.runs("autoscaler"),
            "keda.sh" => self.runs("keda"),
            _ if group == "karpenter.sh" || Profile::is_node_class_group(group) => self.runs("karpenter"),
            _ if JOB_KINDS.iter().any(|kind| kind.resource.group() == group) => {
                self.has_kueue() || self.runs("operator")
            }
            _ => true,
        }
    }
}
