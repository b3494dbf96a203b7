//! The feature gates of all releases, from `pkg/features/kube_features.go`.

use super::Release;

/// What follows from moving a gate off its default.
#[derive(Clone, Copy, PartialEq)]
pub enum Moving {
    Modelled,
    /// Upstream no longer reads it, or it changes nothing that a cluster's users see.
    Idle,
    NotModelled,
}

/// A gate in one release.
#[derive(Clone, Copy, PartialEq)]
pub enum Spec {
    Absent,
    Off,
    On,
    LockedOff,
    LockedOn,
}

macro_rules! feature_gates {
    ($($name:ident: [$($spec:ident),*] $moving:ident,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum FeatureGate { $($name),* }

        const GATES: &[(FeatureGate, &str, [Spec; Release::ALL.len()], Moving)] =
            &[$((FeatureGate::$name, stringify!($name), [$(Spec::$spec),*], Moving::$moving)),*];
    };
}

// The columns are those of `Release::ALL`.
feature_gates! {
    AdmissionFairSharing: [On, On, On] Modelled,
    AdmissionGatedBy: [Off, Off, On] Modelled,
    AssignQueueLabelsForPods: [On, On, On] Modelled,
    CleanupProvisioningRequestsOnEviction: [Absent, On, On] Modelled,
    ConcurrentAdmission: [Absent, Off, Off] NotModelled,
    CustomMetricLabels: [Off, Off, Off] NotModelled,
    DRAExtendedResources: [Off, LockedOff, Absent] Modelled,
    DeferRayServiceFinalizationForRedisCleanup: [Absent, On, On] Modelled,
    DisableWaitForPodsReady: [Absent, Absent, Off] Modelled,
    // In 0.19 this is Kubernetes' own gate, which comes with the scheduler's library.
    DynamicResourceAllocation: [Off, LockedOff, LockedOn] Modelled,
    ElasticJobsViaWorkloadSlices: [Off, On, On] Modelled,
    ElasticJobsViaWorkloadSlicesWithTAS: [Off, Off, Off] NotModelled,
    FailureRecoveryPolicy: [Off, Off, Off] NotModelled,
    FairSharingPreemptWithinNominal: [On, On, On] Modelled,
    FairSharingPrioritizeNonBorrowing: [On, On, On] Modelled,
    FastQuotaReleaseInPodIntegration: [Off, Off, Off] Modelled,
    FinishOrphanedWorkloads: [On, On, On] Modelled,
    FlavorFungibility: [On, On, On] Modelled,
    FlavorFungibilityPreserveScanProgress: [Absent, On, On] Modelled,
    HierarchicalCohorts: [LockedOn, LockedOn, LockedOn] Idle,
    KueueDRAIntegration: [Absent, On, On] Modelled,
    KueueDRAIntegrationConsumableCapacity: [Absent, Absent, Off] NotModelled,
    KueueDRAIntegrationExtendedResource: [Absent, Off, On] Modelled,
    KueueDRAIntegrationPartitionableDevices: [Absent, Off, On] Modelled,
    KueueDRARejectWorkloadsWhenDRADisabled: [Absent, On, On] Modelled,
    LWSImmutableGroupSize: [Absent, On, On] Modelled,
    LendingLimit: [LockedOn, LockedOn, Absent] Idle,
    LocalQueueDefaulting: [LockedOn, LockedOn, Absent] Idle,
    LocalQueueMetrics: [On, On, On] Modelled,
    ManagedJobsNamespaceSelectorAlwaysRespected: [On, On, LockedOn] Modelled,
    MetricForWorkloadCreationLatency: [Absent, On, On] Modelled,
    MetricsForCohorts: [Absent, On, On] Modelled,
    MultiKueue: [On, On, On] Idle,
    MultiKueueAdaptersForCustomJobs: [On, On, On] Idle,
    MultiKueueAllowInsecureKubeconfigs: [Off, Off, LockedOff] Idle,
    MultiKueueBatchJobWithManagedBy: [LockedOn, LockedOn, Absent] Idle,
    MultiKueueClusterProfile: [Off, Off, Off] Idle,
    MultiKueueIncrementalDispatcherConfig: [Absent, Absent, On] Idle,
    MultiKueueIncrementalDispatcherRespectConfigOrder: [Absent, Absent, On] Idle,
    MultiKueueKubeConfigPathValidation: [Absent, Absent, Off] Idle,
    MultiKueueManagerQuotaAutomation: [Absent, Off, Off] Idle,
    MultiKueueOrchestratedPreemption: [Off, Off, Off] NotModelled,
    MultiKueueRedoAdmissionOnEvictionInWorker: [On, LockedOn, LockedOn] Idle,
    MultiKueueRemoteSpecSync: [Absent, On, On] Idle,
    MultiKueueWaitForWorkloadAdmitted: [On, LockedOn, LockedOn] Idle,
    ObjectRetentionPolicies: [LockedOn, LockedOn, LockedOn] Idle,
    PartialAdmission: [On, On, On] Modelled,
    PodIntegrationValidateGroupOwner: [Absent, On, On] Modelled,
    PrioritizePreemptorWorkloads: [Absent, Off, Off] NotModelled,
    PriorityBoost: [Off, Off, Off] Modelled,
    PrioritySortingWithinCohort: [On, On, On] Modelled,
    PropagateBatchJobLabelsToWorkload: [LockedOn, LockedOn, LockedOn] Idle,
    QuotaCheckStrategy: [Absent, Off, On] Modelled,
    ReclaimablePods: [On, On, On] Modelled,
    RecomputeAssignmentUponPreemptionTargetsOverlap: [Absent, Off, Off] NotModelled,
    RejectUpdatesToCQWithInvalidOnFlavors: [Off, Off, Off] Modelled,
    RemoveFinalizersWithStrictPatch: [On, On, On] Idle,
    SanitizePodSets: [LockedOn, LockedOn, Absent] Idle,
    SchedulerLibraryIntegration: [Absent, Absent, Off] NotModelled,
    SchedulerLongRequeueInterval: [Off, Off, Off] Modelled,
    SchedulerTimestampPreemptionBuffer: [Off, Off, Off] Modelled,
    SchedulingEquivalenceHashing: [Off, On, On] Modelled,
    ShortWorkloadNames: [Off, Off, Off] Modelled,
    SkipAncestorCheckForDeletedWorkloads: [Absent, On, On] Modelled,
    SkipFinalizersForPodsSuspendedByParent: [On, LockedOn, LockedOn] Modelled,
    SkipReassignmentForPodOwnedWorkloads: [Absent, Off, On] Modelled,
    SparkApplicationIntegration: [Off, Off, Off] Modelled,
    TASAssignmentsEncodingByHostnamePrefix: [Absent, Absent, On] Modelled,
    TASBalancedPlacement: [Off, Off, Off] Modelled,
    TASCacheNodeMatchResults: [Absent, On, On] Idle,
    TASCacheTopologyTree: [Absent, Off, Off] Idle,
    TASCachingRemainingResources: [Absent, On, On] Idle,
    TASFailedNodeReplacement: [On, On, On] Modelled,
    TASFailedNodeReplacementFailFast: [On, On, On] Modelled,
    TASHandleOverlappingFlavors: [Absent, On, On] Modelled,
    TASMultiLayerTopology: [Off, Off, On] Modelled,
    TASProfileMixed: [On, On, On] Modelled,
    TASRecomputeAssignmentWithinSchedulingCycle: [Absent, On, On] Modelled,
    TASReplaceNodeDueToNotReadyOverFixedTime: [Absent, On, Off] Modelled,
    TASReplaceNodeOnNodeTaints: [On, On, On] Modelled,
    TASReplaceNodeOnPodTermination: [On, On, On] Modelled,
    TASRespectNodeAffinityPreferred: [Absent, Off, Off] NotModelled,
    TASValidateWorkloadSliceSize: [Absent, On, On] Modelled,
    TLSOptions: [On, On, On] Idle,
    TopologyAwareScheduling: [On, On, On] Modelled,
    UnadmittedWorkloadsExplicitStatus: [Absent, Off, Off] NotModelled,
    UnadmittedWorkloadsObservability: [Absent, Off, Off] NotModelled,
    ValidateRayAndSparkJobUpdates: [Absent, On, On] Modelled,
    VectorizedResourceRequests: [Absent, On, On] Idle,
    VisibilityOnDemand: [On, On, On] Modelled,
    WorkloadIdentifierAnnotations: [Absent, On, On] Modelled,
    WorkloadPriorityClassDefaulting: [Absent, Off, Off] NotModelled,
    WorkloadRequestUseMergePatch: [Off, Off, Off] Idle,
    WorkloadValidateResourcesAreNonNegative: [Absent, On, On] Modelled,
    WorkloadValidationForPodSetMetadata: [Absent, On, On] Modelled,
}

impl FeatureGate {
    pub(crate) fn all() -> impl Iterator<Item = Self> + Clone {
        GATES.iter().map(|(gate, ..)| *gate)
    }

    pub fn name(self) -> &'static str {
        GATES[self as usize].1
    }

    pub(crate) fn spec(self, release: Release) -> Spec {
        GATES[self as usize].2[release as usize]
    }

    pub(crate) fn moving(self) -> Moving {
        GATES[self as usize].3
    }
}
