use berth_api::meta::{Kind, LabelSelector, Requirement};
use berth_api::volcano::VOLCANO_JOB;
use berth_core::ownership::ControllerRef;
use jiff::SignedDuration;
use serde::Deserialize;

use crate::jobs::{INTEGRATIONS, queued_kind};

/// The API server puts this on every namespace.
pub(crate) const NAMESPACE_NAME_LABEL: &str = "kubernetes.io/metadata.name";

/// What decisions depend on, apart from objects. The defaults are Kueue's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    /// Empty when fair sharing is off.
    pub(crate) fair_strategies: Vec<FairStrategy>,
    pub(crate) pods_ready: Option<PodsReady>,
    pub(crate) excluded_prefixes: Vec<String>,
    pub(crate) keep_finished_for: Option<SignedDuration>,
    /// Kueue's names for the kinds of job that are queued. `None` is all that berth knows.
    pub(crate) frameworks: Option<Vec<String>>,
    pub(crate) manages_unlabelled_jobs: bool,
    pub(crate) managed_namespaces: LabelSelector,
    pub(crate) copied_labels: Vec<String>,
    /// Another program admits, and the only jobs are Volcano's.
    pub(crate) is_integrator: bool,
    /// Another program admits, and nothing of Kueue's is written.
    pub(crate) is_observer: bool,
    /// Not every job may be in sight, so a Workload without its job is taken at its word.
    pub(crate) is_rehearsal: bool,
    /// How long a drift lasts before an observer reports it.
    pub(crate) settling_time: SignedDuration,
    pub(crate) ledger_interval: SignedDuration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub(crate) enum FairStrategy {
    LessThanOrEqualToFinalShare,
    LessThanInitialShare,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct PodsReady {
    pub timeout: SignedDuration,
    pub recovery_timeout: Option<SignedDuration>,
    pub blocks_admission: bool,
    pub requeues_by: RequeueTimestamp,
    pub backoff_base_seconds: u32,
    pub backoff_max_seconds: u32,
    pub most_requeues: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub(crate) enum RequeueTimestamp {
    Creation,
    Eviction,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            fair_strategies: Vec::new(),
            pods_ready: Some(PodsReady::default()),
            excluded_prefixes: Vec::new(),
            keep_finished_for: None,
            frameworks: None,
            manages_unlabelled_jobs: false,
            managed_namespaces: all_but_system("kueue-system"),
            copied_labels: Vec::new(),
            is_integrator: false,
            is_observer: false,
            is_rehearsal: false,
            settling_time: SignedDuration::ZERO,
            ledger_interval: SignedDuration::from_mins(1),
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
            most_requeues: None,
        }
    }
}

impl Settings {
    /// Turns fair sharing on, with both strategies unless others are set.
    #[must_use]
    pub fn with_fair_sharing(mut self) -> Self {
        if !self.shares_fairly() {
            self.fair_strategies = vec![FairStrategy::LessThanOrEqualToFinalShare, FairStrategy::LessThanInitialShare];
        }
        self
    }

    #[must_use]
    pub fn observing(self, settling_time: SignedDuration) -> Self {
        Self { is_observer: true, settling_time, ..self }
    }

    #[must_use]
    pub fn with_ledger_interval(self, ledger_interval: SignedDuration) -> Self {
        Self { ledger_interval, ..self }
    }

    pub(crate) fn shares_fairly(&self) -> bool {
        !self.fair_strategies.is_empty()
    }

    /// Whether jobs of this kind are queued.
    pub fn integrates(&self, kind: Kind) -> bool {
        if self.is_integrator {
            return kind == VOLCANO_JOB;
        }
        let is_listed = |framework| self.frameworks.as_ref().is_none_or(|all| all.iter().any(|name| name == framework));
        INTEGRATIONS.iter().any(|it| it.kind == kind && is_listed(it.framework))
    }

    /// The kind of an owner, if jobs of that kind are queued.
    pub(crate) fn integrated_kind(&self, owner: &ControllerRef) -> Option<Kind> {
        queued_kind(owner).filter(|kind| self.integrates(kind))
    }

    pub(crate) fn blocks_admission(&self) -> bool {
        self.pods_ready.is_some_and(|rules| rules.blocks_admission)
    }
}

impl PodsReady {
    /// The wait before requeue number `count`, from 1.
    pub(crate) fn backoff(&self, count: u32) -> SignedDuration {
        let doubled = self.backoff_base_seconds.saturating_mul(2_u32.saturating_pow(count.saturating_sub(1)));
        SignedDuration::from_secs(doubled.min(self.backoff_max_seconds).into())
    }
}

pub(crate) fn all_but_system(own_namespace: &str) -> LabelSelector {
    let values = vec!["kube-system".into(), own_namespace.into()];
    let requirement = Requirement { key: NAMESPACE_NAME_LABEL.into(), operator: "NotIn".into(), values };
    LabelSelector { match_expressions: vec![requirement], ..LabelSelector::default() }
}
