//! What admission depends on, apart from objects.

use std::collections::BTreeMap;
use std::sync::Arc;

use berth_api::Name;
use berth_api::kueue::ClusterQueueSpec;
use berth_workload::resource_rules::ResourceRules;
use jiff::SignedDuration;
use serde::Deserialize;

/// The part of Kueue's configuration that concerns admission. The defaults are Kueue's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AdmissionSettings {
    /// The preemption strategies of fair sharing. Empty when fair sharing is off.
    pub fair_strategies: Vec<FairStrategy>,
    /// `None` when no ClusterQueue orders its Workloads by the usage of their LocalQueues.
    pub admission_fair_sharing: Option<AdmissionFairSharing>,
    /// `None` when no Workload is evicted for pods that are not ready.
    pub pods_ready: Option<PodsReady>,
    pub resources: Arc<ResourceRules>,
    /// How long a finished Workload stays. `None` is until its job goes.
    pub keep_finished_for: Option<SignedDuration>,
}

/// A preemption strategy of fair sharing, from Kueue's `fairSharing.preemptionStrategies`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub enum FairStrategy {
    LessThanOrEqualToFinalShare,
    LessThanInitialShare,
}

/// Kueue's `admissionFairSharing`: how the past usage of a LocalQueue is measured.
#[derive(Clone, Debug, PartialEq)]
pub struct AdmissionFairSharing {
    /// The time after which usage counts half. With zero, none counts.
    pub half_life: SignedDuration,
    /// How often usage is sampled. It is more than zero.
    pub sampling_interval: SignedDuration,
    /// What one unit of each resource counts for, if not 1. No weight is negative or NaN.
    pub resource_weights: BTreeMap<Name, f64>,
}

impl Eq for AdmissionFairSharing {}

/// Kueue's `waitForPodsReady`: how long an admitted Workload's pods may be unready, and how it is then requeued.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PodsReady {
    pub timeout: SignedDuration,
    pub recovery_timeout: Option<SignedDuration>,
    pub blocks_admission: bool,
    pub requeues_by: RequeueTimestamp,
    pub backoff_base_seconds: u32,
    pub backoff_max_seconds: u32,
    pub backoff_limit_count: Option<u32>,
}

/// The time by which a Workload is ordered in its queue after a `PodsReadyTimeout` eviction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub enum RequeueTimestamp {
    Creation,
    Eviction,
}

impl Default for AdmissionSettings {
    fn default() -> Self {
        Self {
            fair_strategies: Vec::new(),
            admission_fair_sharing: None,
            pods_ready: Some(PodsReady::default()),
            resources: Arc::default(),
            keep_finished_for: None,
        }
    }
}

impl Default for PodsReady {
    fn default() -> Self {
        let timeout = SignedDuration::from_mins(30);
        Self {
            timeout,
            recovery_timeout: Some(timeout),
            blocks_admission: false,
            requeues_by: RequeueTimestamp::Eviction,
            backoff_base_seconds: 60,
            backoff_max_seconds: 3600,
            backoff_limit_count: None,
        }
    }
}

impl AdmissionSettings {
    /// Turns fair sharing on, with both strategies unless others are set.
    #[must_use]
    pub fn with_fair_sharing(mut self) -> Self {
        if !self.shares_fairly() {
            self.fair_strategies = vec![FairStrategy::LessThanOrEqualToFinalShare, FairStrategy::LessThanInitialShare];
        }
        self
    }

    pub fn shares_fairly(&self) -> bool {
        !self.fair_strategies.is_empty()
    }

    /// Whether a ClusterQueue orders its Workloads by the usage of their LocalQueues.
    pub(crate) fn orders_by_usage(&self, queue: &ClusterQueueSpec) -> bool {
        self.admission_fair_sharing.is_some() && queue.asks_for_admission_fair_sharing()
    }

    pub fn blocks_admission(&self) -> bool {
        self.pods_ready.is_some_and(|rules| rules.blocks_admission)
    }
}

impl PodsReady {
    /// The wait before the `count`th requeue, counted from 1.
    pub fn backoff(&self, count: u32) -> SignedDuration {
        let doubled = self.backoff_base_seconds.saturating_mul(2_u32.saturating_pow(count.saturating_sub(1)));
        SignedDuration::from_secs(doubled.min(self.backoff_max_seconds).into())
    }
}
