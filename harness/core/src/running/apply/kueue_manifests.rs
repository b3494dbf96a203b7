//! Knows Kueue's Configuration among manifests.

use towtank_runtime::json::items;

use crate::input::Manifest;

pub(crate) const KEY: &str = "controller_manager_config.yaml";
const GROUP: &str = "config.kueue.x-k8s.io";

/// Helm puts the release's name first.
pub(super) fn is_its_name(config_map: &str) -> bool {
    config_map.ends_with("kueue-manager-config")
}

impl Manifest {
    /// The Configuration itself, which is no object of the API.
    pub(crate) fn is_kueues_config_file(&self) -> bool {
        self.group() == GROUP
    }

    /// JobSet's and other programs' ConfigMaps have the same key.
    pub(crate) fn holds_kueues_config(&self) -> bool {
        let file = self.object["data"][KEY].as_str().filter(|_| self.kind() == "ConfigMap");
        self.is_kueues_config_file() || file.is_some_and(|file| is_its_name(self.name()) || file.contains(GROUP))
    }

    pub(crate) fn mounted_config_maps(&self) -> impl Iterator<Item = &str> {
        let volumes = items(&self.object["spec"]["template"]["spec"]["volumes"]).iter();
        volumes.filter(|_| self.kind() == "Deployment").filter_map(|volume| volume["configMap"]["name"].as_str())
    }
}
