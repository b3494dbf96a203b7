//! The cluster file's `autoscaler`: upstream's flags, with its defaults.

use std::{collections::BTreeMap, time::Duration};

use schemars::JsonSchema;
use serde::Deserialize;
use towtank_cloud::{AutoscalerDefaults, Invalid, PLAIN, Profile, Provider};
use towtank_runtime::{
    GoDuration,
    json::{self, Value},
    suggest,
};

use crate::{limits::ResourceLimit, scale_up::Expander};

/// Flags that change nothing that can be seen in a simulation.
const WITHOUT_EFFECT: &str = "address alsologtostderr aws-use-static-instance-list bulk-mig-instances-listing-enabled \
    cloud-config cloud-provider cluster-name cluster-snapshot-parallelism clusterapi-cloud-config-authoritative \
    debugging-snapshot-enabled emit-per-nodegroup-metrics estimator gce-concurrent-refreshes \
    gce-mig-instances-min-refresh-wait-time kube-api-content-type kube-client-burst kube-client-qps kubeconfig \
    kubernetes leader-elect logtostderr max-binpacking-time max-bulk-soft-taint-time max-failing-time max-inactivity \
    max-nodegroup-binpacking-duration parallel-scale-up profiling provisioning-request-max-backoff-cache-size \
    record-duplicated-events regional scale-down-candidates-pool-min-count scale-down-candidates-pool-ratio \
    scale-down-non-empty-candidates-count scale-down-simulation-timeout stderrthreshold user-agent v \
    add-dir-header leader-elect-lease-duration leader-elect-renew-deadline leader-elect-resource-lock \
    leader-elect-resource-name leader-elect-resource-namespace leader-elect-retry-period log-backtrace-at log-dir \
    log-file log-file-max-size log-flush-frequency logging-format one-output skip-headers skip-log-headers vmodule";

const NOT_MODELLED: &str = "async-node-groups bypassed-scheduler-names capacity-buffer-controller-enabled \
    capacity-buffer-pod-injection-enabled check-capacity-batch-processing check-capacity-processor-instance \
    check-capacity-provisioning-request-batch-timebox check-capacity-provisioning-request-max-batch-size \
    drain-priority-config dynamic-node-delete-delay-after-taint-enabled \
    enable-proactive-scaleup feature-gates force-delete-failed-nodes frequent-loops-enabled grpc-expander-cert grpc-expander-url \
    node-deletion-batcher-interval node-deletion-candidate-ttl node-group-auto-discovery node-info-cache-expire-time \
    nodes pod-injection-limit scheduler-config-file";

/// The cluster autoscaler's flags, under upstream's names and with its defaults.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, rename_all = "kebab-case")]
pub struct Config {
    /// Whose defaults the flags have. Without it, those of the cluster's provider.
    preset: Option<Preset>,
    /// Ours: a request is Provisioned only once its new nodes are Ready, as the AKS guide describes it.
    pub(crate) provisioned_when_nodes_ready: bool,

    pub(crate) scan_interval: GoDuration,
    pub(crate) namespace: String,
    pub(crate) status_config_map_name: String,
    pub(crate) write_status_configmap: bool,
    pub(crate) expendable_pods_priority_cutoff: i32,
    pub(crate) max_total_unready_percentage: f64,
    pub(crate) ok_total_unready_count: u32,
    #[serde(alias = "ignore-taint")]
    pub(crate) startup_taint: Repeated,
    pub(crate) status_taint: Repeated,
    pub(crate) max_nodes_total: u32,
    cores_total: Option<String>,
    memory_total: Option<String>,
    gpu_total: Repeated,

    /// `least-waste`, `least-nodes`, `most-pods`, `price`, `priority` or `random`; several are joined by commas.
    expander: Option<String>,
    pub(crate) new_pod_scale_up_delay: GoDuration,
    pub(crate) max_nodes_per_scaleup: u32,
    pub(crate) scale_up_from_zero: bool,
    enforce_node_group_min_size: Option<bool>,
    pub(crate) force_ds: bool,
    /// Without it, the autoscaler sees neither ResourceClaims nor devices.
    pub(crate) enable_dynamic_resource_allocation: bool,
    pub(crate) balance_similar_node_groups: bool,
    pub(crate) balancing_label: Repeated,
    pub(crate) balancing_ignore_label: Repeated,
    pub(crate) memory_difference_ratio: f64,
    pub(crate) max_allocatable_difference_ratio: f64,
    pub(crate) max_free_difference_ratio: f64,
    pub(crate) max_node_provision_time: GoDuration,
    pub(crate) force_delete_unregistered_nodes: bool,
    pub(crate) initial_node_group_backoff_duration: GoDuration,
    pub(crate) max_node_group_backoff_duration: GoDuration,
    pub(crate) node_group_backoff_reset_timeout: GoDuration,

    pub(crate) enable_provisioning_requests: bool,
    pub(crate) provisioning_request_initial_backoff_time: GoDuration,
    pub(crate) provisioning_request_max_backoff_time: GoDuration,

    pub(crate) scale_down_enabled: bool,
    pub(crate) scale_down_unready_enabled: bool,
    pub(crate) scale_down_unneeded_time: GoDuration,
    pub(crate) scale_down_unready_time: GoDuration,
    pub(crate) scale_down_delay_after_add: GoDuration,
    scale_down_delay_after_delete: Option<GoDuration>,
    pub(crate) scale_down_delay_after_failure: GoDuration,
    pub(crate) scale_down_delay_type_local: bool,
    pub(crate) scale_down_utilization_threshold: f64,
    pub(crate) scale_down_gpu_utilization_threshold: f64,
    pub(crate) ignore_daemonsets_utilization: bool,
    pub(crate) ignore_mirror_pods_utilization: bool,
    pub(crate) unremovable_node_recheck_timeout: GoDuration,
    pub(crate) skip_nodes_with_system_pods: bool,
    skip_nodes_with_local_storage: Option<bool>,
    pub(crate) skip_nodes_with_custom_controller_pods: bool,
    /// Upstream spells it so.
    pub(crate) blocking_system_pod_distruption_timeout: GoDuration,
    pub(crate) min_replica_count: i32,
    pub(crate) max_bulk_soft_taint_count: usize,
    pub(crate) max_scale_down_parallelism: usize,
    pub(crate) max_drain_parallelism: usize,
    pub(crate) cordon_node_before_terminating: bool,
    pub(crate) node_delete_delay_after_taint: GoDuration,
    pub(crate) node_deletion_delay_timeout: GoDuration,
    pub(crate) max_graceful_termination_sec: u32,
    pub(crate) max_pod_eviction_time: GoDuration,
    pub(crate) daemonset_eviction_for_empty_nodes: bool,
    pub(crate) daemonset_eviction_for_occupied_nodes: bool,

    #[serde(skip)]
    pub(crate) cloud: &'static Profile,

    #[serde(flatten)]
    other: BTreeMap<String, Value>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
enum Preset {
    Upstream,
    Aks,
    Eks,
    Gke,
}

/// A flag that can be given several times.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "write a string or a list of strings")]
pub(crate) enum Repeated {
    Once(String),
    Often(Vec<String>),
}

impl Repeated {
    pub fn values(&self) -> &[String] {
        match self {
            Self::Once(value) => std::slice::from_ref(value),
            Self::Often(values) => values,
        }
    }

    pub fn has(&self, wanted: &str) -> bool {
        self.values().iter().any(|value| value == wanted)
    }
}

impl Default for Config {
    fn default() -> Self {
        let (seconds, minutes) = (GoDuration::from_secs, |minutes: u64| GoDuration::from_secs(minutes * 60));
        let never = || Repeated::Often(Vec::new());
        Self {
            preset: None,
            provisioned_when_nodes_ready: false,
            scan_interval: seconds(10),
            namespace: "kube-system".to_owned(),
            status_config_map_name: "cluster-autoscaler-status".to_owned(),
            write_status_configmap: true,
            expendable_pods_priority_cutoff: -10,
            max_total_unready_percentage: 45.0,
            ok_total_unready_count: 3,
            startup_taint: never(),
            status_taint: never(),
            max_nodes_total: 0,
            cores_total: None,
            memory_total: None,
            gpu_total: never(),
            expander: None,
            new_pod_scale_up_delay: seconds(0),
            max_nodes_per_scaleup: 1_000,
            scale_up_from_zero: true,
            enforce_node_group_min_size: None,
            force_ds: false,
            enable_dynamic_resource_allocation: false,
            balance_similar_node_groups: false,
            balancing_label: never(),
            balancing_ignore_label: never(),
            memory_difference_ratio: 0.015,
            max_allocatable_difference_ratio: 0.05,
            max_free_difference_ratio: 0.05,
            max_node_provision_time: minutes(15),
            force_delete_unregistered_nodes: false,
            initial_node_group_backoff_duration: minutes(5),
            max_node_group_backoff_duration: minutes(30),
            node_group_backoff_reset_timeout: minutes(180),
            enable_provisioning_requests: true,
            provisioning_request_initial_backoff_time: minutes(1),
            provisioning_request_max_backoff_time: minutes(10),
            scale_down_enabled: true,
            scale_down_unready_enabled: true,
            scale_down_unneeded_time: minutes(10),
            scale_down_unready_time: minutes(20),
            scale_down_delay_after_add: minutes(10),
            scale_down_delay_after_delete: None,
            scale_down_delay_after_failure: minutes(3),
            scale_down_delay_type_local: false,
            scale_down_utilization_threshold: 0.5,
            scale_down_gpu_utilization_threshold: 0.5,
            ignore_daemonsets_utilization: false,
            ignore_mirror_pods_utilization: false,
            unremovable_node_recheck_timeout: minutes(5),
            skip_nodes_with_system_pods: true,
            skip_nodes_with_local_storage: None,
            skip_nodes_with_custom_controller_pods: true,
            blocking_system_pod_distruption_timeout: minutes(60),
            min_replica_count: 0,
            max_bulk_soft_taint_count: 10,
            max_scale_down_parallelism: 10,
            max_drain_parallelism: 1,
            cordon_node_before_terminating: true,
            node_delete_delay_after_taint: seconds(5),
            node_deletion_delay_timeout: minutes(2),
            max_graceful_termination_sec: 600,
            max_pod_eviction_time: minutes(2),
            daemonset_eviction_for_empty_nodes: false,
            daemonset_eviction_for_occupied_nodes: true,
            cloud: &PLAIN,
            other: BTreeMap::new(),
        }
    }
}

impl Config {
    pub fn check(&self) -> Result<(), Invalid> {
        let listed = || WITHOUT_EFFECT.split(' ').chain(NOT_MODELLED.split(' '));
        if let Some(unknown) = self.other.keys().find(|flag| listed().all(|known| known != *flag)) {
            let mut schema = schemars::schema_for!(Self).to_value().into();
            let modelled = json::object_at(&mut schema, &["properties"]).keys().map(json::Text::as_str);
            let meant = suggest::closest(unknown, modelled.chain(listed().map(|flag| flag as &str)));
            let advice = meant.map(|meant| format!("; did you mean {meant:?}?")).unwrap_or_default();
            return Err((unknown.clone(), format!("the cluster autoscaler has no flag {unknown:?}{advice}")));
        }
        if self.scan_interval.0 < Duration::from_millis(1) {
            return Err(("scan-interval".into(), "it must be at least 1ms".into()));
        }
        self.expanders()?;
        self.limits().map(drop)
    }

    pub(crate) fn on(&self, cloud: &'static Profile) -> Self {
        Self { cloud, ..self.clone() }
    }

    fn defaults(&self) -> &'static AutoscalerDefaults {
        let provider = match self.preset {
            None => self.cloud.provider,
            Some(Preset::Upstream) => Provider::Plain,
            Some(Preset::Aks) => Provider::Aks,
            Some(Preset::Eks) => Provider::Eks,
            Some(Preset::Gke) => Provider::Gke,
        };
        &provider.profile().autoscaler.defaults
    }

    /// The flags that are turned on and would make a difference upstream.
    pub(crate) fn unmodelled(&self) -> impl Iterator<Item = &String> {
        let is_off =
            |value: &Value| *value == false || *value == 0 || matches!(value.as_str(), Some("" | "0s" | "false"));
        let set = self.other.iter().filter(move |(_, value)| !is_off(value)).map(|(flag, _)| flag);
        set.filter(|flag| NOT_MODELLED.split(' ').any(|known| known == *flag))
    }

    pub(crate) fn expanders(&self) -> Result<Vec<Expander>, Invalid> {
        let default = self.defaults().expander;
        Expander::chain(self.expander.as_deref().unwrap_or(default)).map_err(|cause| ("expander".into(), cause))
    }

    pub(crate) fn limits(&self) -> Result<Vec<ResourceLimit>, Invalid> {
        let of = |flag: &str, limit: Result<ResourceLimit, String>| limit.map_err(|cause| (flag.to_owned(), cause));
        let cores = self.cores_total.iter().map(|range| of("cores-total", ResourceLimit::cores(range)));
        let memory = self.memory_total.iter().map(|range| of("memory-total", ResourceLimit::memory(range)));
        let gpus = self
            .gpu_total
            .values()
            .iter()
            .map(|range| of("gpu-total", ResourceLimit::gpus(range, self.cloud.autoscaler.gpu_labels)));
        cores.chain(memory).chain(gpus).collect()
    }

    pub(crate) fn enforces_min_size(&self) -> bool {
        self.enforce_node_group_min_size.unwrap_or(self.defaults().enforce_node_group_min_size)
    }

    pub(crate) fn local_storage_blocks(&self) -> bool {
        self.skip_nodes_with_local_storage.unwrap_or(self.defaults().skip_nodes_with_local_storage)
    }

    pub(crate) fn delay_after_delete(&self) -> GoDuration {
        let default = GoDuration(self.scan_interval.0 * self.defaults().scans_after_delete);
        self.scale_down_delay_after_delete.unwrap_or(default)
    }

    /// Whether this many unready nodes, out of so many, are too many to go on.
    pub(crate) fn is_too_unready(&self, unready: u32, of: u32) -> bool {
        unready > self.ok_total_unready_count
            && f64::from(unready) > self.max_total_unready_percentage / 100.0 * f64::from(of)
    }
}

#[cfg(test)]
mod tests {
    use towtank_runtime::json::json;

    use crate::{scale_up::Expander, testing::config};

    #[test]
    fn a_flag_outranks_the_preset() {
        let aks = config(json!({"preset": "aks", "skip-nodes-with-local-storage": true}));
        assert_eq!(aks.expanders(), Ok(vec![Expander::Random]));
        assert!(aks.enforces_min_size() && aks.local_storage_blocks());
        assert_eq!(aks.delay_after_delete(), aks.scan_interval);
    }

    #[test]
    fn a_misspelt_flag_gets_a_suggestion() {
        let (path, cause) = config(json!({"scan-intervall": "5s"})).check().unwrap_err();
        assert_eq!(path, "scan-intervall");
        assert!(cause.ends_with(r#"did you mean "scan-interval"?"#), "{cause}");
    }

    #[test]
    fn only_a_flag_that_would_matter_is_reported() {
        let flags = config(json!({"v": 4, "async-node-groups": false, "enable-proactive-scaleup": true}));
        assert_eq!(flags.check(), Ok(()));
        assert_eq!(flags.unmodelled().collect::<Vec<_>>(), ["enable-proactive-scaleup"]);
    }
}
