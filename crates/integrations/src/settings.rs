//! Which jobs are queued.

use std::sync::Arc;

use berth_api::Name;
use berth_api::frameworks::APP_WRAPPER;
use berth_api::meta::{Kind, LabelSelector, Labels, Requirement};
use berth_core::ownership::ControllerRef;
use berth_core::selector::selects;
use berth_workload::resource_rules::ResourceRules;
use jiff::SignedDuration;

use crate::description::JobKind;
use crate::registry;
use crate::registry::{GATED_KINDS, JOB_KINDS};

/// The label that the API server puts on every namespace.
pub(crate) const NAMESPACE_NAME_LABEL: &str = "kubernetes.io/metadata.name";

/// The part of Kueue's configuration that concerns jobs. The defaults are Kueue's, except that every kind is on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JobSettings {
    /// The kinds of job that this program queues, apart from [`Self::gated_kinds`].
    pub kinds: Vec<Kind>,
    /// The kinds of [`GATED_KINDS`] that this program queues.
    pub gated_kinds: Vec<Kind>,
    /// The kinds whose own controllers make their Workloads: `integrations.externalFrameworks`.
    pub external_kinds: Vec<Kind>,
    pub manages_unlabelled_jobs: bool,
    /// The namespaces whose jobs are queued. `None` is all of them, for a program that does not watch namespaces.
    pub managed_namespaces: Option<LabelSelector>,
    /// The labels that a Workload gets from its job.
    pub copied_labels: Vec<String>,
    /// The label by which the ledger divides usage.
    pub ledger_label: Option<Name>,
    /// Whether a Workload's `PodsReady` condition follows its job.
    pub tracks_pods_ready: bool,
    /// How requests are charged, by which a pod is measured against an admission.
    pub resources: Arc<ResourceRules>,
    /// How long a job stays once its Workload has been deactivated for breaking a limit. `None` is for ever.
    pub keep_deactivated_for: Option<SignedDuration>,
}

impl Default for JobSettings {
    fn default() -> Self {
        Self {
            kinds: registry::suspendable_kinds().collect(),
            gated_kinds: GATED_KINDS.iter().map(|it| it.kind).collect(),
            external_kinds: Vec::new(),
            manages_unlabelled_jobs: false,
            managed_namespaces: Some(all_namespaces_but("kueue-system")),
            copied_labels: Vec::new(),
            ledger_label: None,
            tracks_pods_ready: true,
            resources: Arc::default(),
            keep_deactivated_for: None,
        }
    }
}

impl JobSettings {
    /// Sets the label by which the ledger divides usage. Workloads get it from their jobs, since the ledger reads it there.
    #[must_use]
    pub fn with_ledger_label(mut self, ledger_label: Option<Name>) -> Self {
        self.copied_labels.extend(ledger_label.as_deref().map(String::from));
        Self { ledger_label, ..self }
    }

    /// Whether this program queues jobs of a kind.
    pub fn queues(&self, kind: Kind) -> bool {
        self.kinds.contains(&kind) || self.gated_kinds.contains(&kind)
    }

    /// Whether a queued job of a kind has a Workload that covers all that is below it.
    pub(crate) fn can_cover(&self, kind: Kind) -> bool {
        self.kinds.contains(&kind) || self.external_kinds.contains(&kind)
    }

    /// Whether this program starts and stops gated pods. Each of the gated kinds needs that.
    pub fn manages_pods(&self) -> bool {
        !self.gated_kinds.is_empty()
    }

    /// Why a job of a kind that berth can queue is not queued under these settings, if it is not.
    pub fn why_switched_off(&self, job_kind: &JobKind) -> Option<String> {
        let why =
            || format!("integrations.frameworks in berth-quota's configuration does not list {}", job_kind.framework);
        (!self.queues(job_kind.kind)).then(why)
    }

    /// The kind of a controller, if this program queues jobs of that kind.
    pub fn enabled_kind(&self, controller: &ControllerRef) -> Option<Kind> {
        self.kinds.iter().copied().find(|kind| controller.is_a(kind))
    }

    /// The kinds of job to watch: those that are queued, and those that can be below a queued one. The latter report on
    /// its pods, and lead up to it.
    pub fn watched_kinds(&self) -> impl Iterator<Item = &'static JobKind> {
        JOB_KINDS.iter().filter(|job_kind| self.watches(job_kind))
    }

    fn watches(&self, job_kind: &JobKind) -> bool {
        let mut parents =
            JOB_KINDS.iter().filter(|it| it.kind != job_kind.kind && it.child_kinds.contains(&job_kind.kind));
        // An AppWrapper, or a job of an external kind, may make a job of any kind.
        let has_any_parent = self.queues(APP_WRAPPER) || !self.external_kinds.is_empty();
        self.can_cover(job_kind.kind)
            || (has_any_parent && !job_kind.child_kinds.is_empty())
            || parents.any(|parent| self.watches(parent))
    }

    /// The kind of a controller, if it is an external kind or one of [`Self::watched_kinds`].
    pub(crate) fn watched_kind(&self, controller: &ControllerRef) -> Option<Kind> {
        let built_in = JOB_KINDS.iter().find(|it| controller.is_a(it.kind)).filter(|it| self.watches(it));
        built_in.map(|it| it.kind).or_else(|| self.external_kind(controller))
    }

    /// The kind of a controller, if it is one of [`Self::external_kinds`].
    pub fn external_kind(&self, controller: &ControllerRef) -> Option<Kind> {
        self.external_kinds.iter().copied().find(|kind| controller.is_a(kind))
    }

    pub fn manages_namespace_with(&self, labels: &Labels) -> bool {
        self.managed_namespaces.as_ref().is_none_or(|selector| selects(selector, labels))
    }
}

/// Selects every namespace but `kube-system` and this one, as Kueue does by default.
pub fn all_namespaces_but(own_namespace: &str) -> LabelSelector {
    let values = vec!["kube-system".into(), own_namespace.into()];
    let requirement = Requirement { key: NAMESPACE_NAME_LABEL.into(), operator: "NotIn".into(), values };
    LabelSelector { match_expressions: vec![requirement], ..LabelSelector::default() }
}
