//! The answers of the tenant API. Each is for one namespace, and has the others only as totals.

mod listed;
mod other_namespaces;
mod plan;
mod quota;
mod waits;

use std::collections::HashMap;

use berth_admission::{PendingExplanation, Wanted};
use berth_api::Name;
use berth_api::kueue::WORKLOAD;
use berth_api::meta::Key;
use jiff::Timestamp;

pub use self::listed::{SubmissionReport, UsageReport};
pub use self::other_namespaces::{OtherNamespaces, Total};
pub use self::plan::{PlanAnswer, PlanQuestion, Verdict};
pub use self::quota::QuotaReport;
use self::quota::StoredQuota;
pub use self::waits::{Reason, WaitsReport, WorkloadExplanation, WorkloadWait};
use crate::cluster_copy::{ClusterCopy, Coverage};
use crate::lookahead::Lookahead;
use crate::simulation::Simulation;

/// One copy of a cluster, from which the questions of all tenants are answered. What they have in common is worked out
/// once, when it is first asked for.
pub struct TenantView {
    present: Simulation,
    coverage: Coverage,
    quota: StoredQuota,
    /// The pending Workloads of each namespace, with their reasons and places.
    pending: Option<HashMap<Name, Vec<(Key, PendingExplanation)>>>,
    future: Option<Lookahead>,
}

impl TenantView {
    pub fn new(copy: ClusterCopy, now: Timestamp) -> Self {
        let coverage = copy.coverage.clone();
        let mut present = Simulation::of_copy(copy, now);
        Self { quota: StoredQuota::of(&mut present), present, coverage, pending: None, future: None }
    }

    pub fn has_workload(&self, workload: &Key) -> bool {
        self.present.admitter.cluster.workloads.get(workload).is_some()
    }

    pub fn quota(&self, namespace: &Name) -> QuotaReport {
        self.quota.report(namespace)
    }

    pub fn waits(&mut self, namespace: &Name) -> WaitsReport {
        let Self { present, coverage, pending, future, .. } = self;
        let by_namespace = pending.get_or_insert_with(|| {
            let mut by_namespace = HashMap::<_, Vec<_>>::new();
            for (key, explanation) in present.explain_briefly() {
                by_namespace.entry(key.namespace.clone()).or_default().push((key, explanation));
            }
            by_namespace
        });
        let Some(own) = by_namespace.get(namespace) else { return WaitsReport::default() };
        WaitsReport::of(own, future.get_or_insert_with(|| look_ahead(present, coverage)).times())
    }

    /// Why a Workload waits. `None` if there is none of that name, or if it does not wait.
    pub fn explain(&mut self, workload: &Key) -> Option<WorkloadExplanation> {
        let pending = self.present.explain(WORKLOAD, workload)?;
        let future = self.future.get_or_insert_with(|| look_ahead(&self.present, &self.coverage));
        Some(WorkloadExplanation::of(pending, future.outlook(workload), &workload.namespace))
    }

    /// What would become of a namespace's Workloads. It fails once `is_overdue` says so.
    pub fn plan(
        &mut self,
        namespace: &Name,
        question: PlanQuestion,
        is_overdue: impl Fn() -> bool,
    ) -> Result<PlanAnswer, String> {
        // There are never more than two copies.
        self.future = None;
        plan::answer(second_copy(&self.present, &self.coverage), namespace, question, is_overdue)
    }
}

fn second_copy(present: &Simulation, coverage: &Coverage) -> Simulation {
    Simulation::of_copy(ClusterCopy::of(&present.admitter, coverage.clone()), present.now)
}

fn look_ahead(present: &Simulation, coverage: &Coverage) -> Lookahead {
    second_copy(present, coverage).look_ahead(Wanted::All)
}
