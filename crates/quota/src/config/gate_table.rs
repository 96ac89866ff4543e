//! Every feature gate of Kueue v0.19.2 and of earlier releases, by what berth does about it.

pub(super) const ADMISSION_FAIR_SHARING: &str = "AdmissionFairSharing";
pub(super) const CUSTOM_METRIC_LABELS: &str = "CustomMetricLabels";
pub(super) const DISABLE_PODS_READY: &str = "DisableWaitForPodsReady";
pub(super) const LOCAL_QUEUE_METRICS: &str = "LocalQueueMetrics";
pub(super) const QUOTA_CHECK_STRATEGY: &str = "QuotaCheckStrategy";
pub(super) const TLS_OPTIONS: &str = "TLSOptions";
pub(super) const VISIBILITY: &str = "VisibilityOnDemand";

/// The gates that berth follows, each with its default.
pub(super) const FOLLOWED: [(&str, bool); 7] = [
    (ADMISSION_FAIR_SHARING, true),
    (CUSTOM_METRIC_LABELS, false),
    (DISABLE_PODS_READY, false),
    (LOCAL_QUEUE_METRICS, true),
    (QUOTA_CHECK_STRATEGY, true),
    (TLS_OPTIONS, true),
    (VISIBILITY, true),
];

/// The gates that may have either value. They concern only a MultiKueue manager, or how Kueue gets to the same result.
/// That of Spark only allows an entry of `integrations.frameworks`, which needs no gate in berth.
pub(super) const WITHOUT_EFFECT: &[&str] = &[
    "MultiKueue",
    "MultiKueueAdaptersForCustomJobs",
    "MultiKueueAllowInsecureKubeconfigs",
    "MultiKueueClusterProfile",
    "MultiKueueIncrementalDispatcherConfig",
    "MultiKueueIncrementalDispatcherRespectConfigOrder",
    "MultiKueueKubeConfigPathValidation",
    "MultiKueueManagerQuotaAutomation",
    "MultiKueueRedoAdmissionOnEvictionInWorker",
    "MultiKueueRemoteSpecSync",
    "MultiKueueWaitForWorkloadAdmitted",
    "RemoveFinalizersWithStrictPatch",
    "SchedulerLongRequeueInterval",
    "SchedulingEquivalenceHashing",
    "SparkApplicationIntegration",
    "TASAssignmentsEncodingByHostnamePrefix",
    "TASCacheNodeMatchResults",
    "TASCacheTopologyTree",
    "TASCachingRemainingResources",
    "VectorizedResourceRequests",
    "WorkloadRequestUseMergePatch",
    // Those of earlier releases.
    "MultiKueueBatchJobWithManagedBy",
];

/// The gates that cannot be turned off.
pub(super) const ALWAYS_ON: &[&str] = &[
    "AdmissionGatedBy",
    "AssignQueueLabelsForPods",
    "CleanupProvisioningRequestsOnEviction",
    "DeferRayServiceFinalizationForRedisCleanup",
    "ElasticJobsViaWorkloadSlices",
    "FairSharingPreemptWithinNominal",
    "FairSharingPrioritizeNonBorrowing",
    "FinishOrphanedWorkloads",
    "FlavorFungibility",
    "FlavorFungibilityPreserveScanProgress",
    "HierarchicalCohorts",
    "KueueDRAIntegration",
    "KueueDRAIntegrationExtendedResource",
    "KueueDRAIntegrationPartitionableDevices",
    "KueueDRARejectWorkloadsWhenDRADisabled",
    "LWSImmutableGroupSize",
    "ManagedJobsNamespaceSelectorAlwaysRespected",
    "MetricForWorkloadCreationLatency",
    "MetricsForCohorts",
    "ObjectRetentionPolicies",
    "PartialAdmission",
    "PodIntegrationValidateGroupOwner",
    "PrioritySortingWithinCohort",
    "PropagateBatchJobLabelsToWorkload",
    "ReclaimablePods",
    "SkipAncestorCheckForDeletedWorkloads",
    "SkipFinalizersForPodsSuspendedByParent",
    "SkipReassignmentForPodOwnedWorkloads",
    "TASFailedNodeReplacement",
    "TASFailedNodeReplacementFailFast",
    "TASHandleOverlappingFlavors",
    "TASMultiLayerTopology",
    "TASProfileMixed",
    "TASRecomputeAssignmentWithinSchedulingCycle",
    "TASReplaceNodeOnNodeTaints",
    "TASReplaceNodeOnPodTermination",
    "TASValidateWorkloadSliceSize",
    "TopologyAwareScheduling",
    "ValidateRayAndSparkJobUpdates",
    "WorkloadIdentifierAnnotations",
    "WorkloadValidateResourcesAreNonNegative",
    "WorkloadValidationForPodSetMetadata",
    // Those of earlier releases.
    "ConfigurableResourceTransformations",
    "DRAExtendedResources",
    "DynamicResourceAllocation",
    "LendingLimit",
    "LocalQueueDefaulting",
    "ManagedJobsNamespaceSelector",
    "MultiplePreemptions",
    "ProvisioningACC",
    "SanitizePodSets",
    "WorkloadResourceRequestsSummary",
];

/// The gates that cannot be turned on.
pub(super) const ALWAYS_OFF: &[&str] = &[
    "AllAlpha",
    "ConcurrentAdmission",
    "ElasticJobsViaWorkloadSlicesWithTAS",
    "FailureRecoveryPolicy",
    "FastQuotaReleaseInPodIntegration",
    "KueueDRAIntegrationConsumableCapacity",
    "MultiKueueOrchestratedPreemption",
    "PrioritizePreemptorWorkloads",
    "PriorityBoost",
    "RecomputeAssignmentUponPreemptionTargetsOverlap",
    "RejectUpdatesToCQWithInvalidOnFlavors",
    "SchedulerLibraryIntegration",
    "SchedulerTimestampPreemptionBuffer",
    "ShortWorkloadNames",
    "TASBalancedPlacement",
    "TASReplaceNodeDueToNotReadyOverFixedTime",
    "TASRespectNodeAffinityPreferred",
    "UnadmittedWorkloadsExplicitStatus",
    "UnadmittedWorkloadsObservability",
    "WorkloadPriorityClassDefaulting",
    // Those of earlier releases.
    "AdmissionCheckValidationRules",
    "ExposeFlavorsInLocalQueue",
    "FlavorFungibilityImplicitPreferenceDefault",
    "KeepQuotaForProvReqRetry",
    "QueueVisibility",
    "TASProfileLeastFreeCapacity",
    "TASProfileMostFreeCapacity",
];
