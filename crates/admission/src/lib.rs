//! Admission: which Workloads get quota, in which flavors, and which are preempted for them.
//!
//! It knows no kind of job. All that it may know of one is in [`berth_workload::contract`].

#![forbid(unsafe_code)]

mod admission_fair_sharing;
mod backfill_annotation;
mod catalog;
mod claim_templates;
mod cluster_view;
mod eligibility;
mod explanation;
mod layout;
mod lifecycle;
mod overview;
mod pacing;
mod pending_demand;
mod placement_overview;
mod placements;
mod queue_limits;
mod queue_order;
mod queue_states;
mod queue_status;
mod reconciler;
mod reservations;
mod scheduler;
mod second_pass;
mod second_pass_runner;
mod settings;
mod slices;
mod start_times;
#[cfg(test)]
mod tests;
mod verification;
mod victims;
mod virtual_run;
mod writes;

pub use backfill_annotation::asks_for_backfill;
pub use catalog::{Catalog, CatalogChange, CatalogEntry, Invalidation, ObjectState, ReportDue};
pub use cluster_view::{Allowances, ClusterView};
pub use eligibility::observed_queue_state;
pub use explanation::{
    PendingExplanation, QueuePosition, QuotaHolder, Shortfall, explain, explain_briefly, usage_in_words,
};
pub use overview::{
    Headroom, Overdraft, QuotaNodeOverview, ResourceOverview, headroom, overdrafts, queue_inactivity, quota_overview,
};
pub use pacing::EFFORT_BETWEEN_PAUSES;
pub use placement_overview::{ClosestDomain, PlacementOverview, RoomHolder, RoomHolderKind};
pub use queue_limits::QueueLimits;
pub use queue_order::{fed_cluster_queue, queue_order};
pub use queue_states::{QueueState, QueueStates};
pub use queue_status::metrics::{
    CohortMetrics, LocalQueueMetrics, ObjectMetrics, QueueActivity, QueueMetrics, ResourceMetrics,
};
pub use queue_status::reports::StatusReports;
pub use reconciler::{AdmissionReconciler, Scheduled};
pub use reservations::Reservations;
pub use scheduler::queue_usage::{QueueUsage, Totals};
pub use scheduler::workload::ReservingWorkload;
pub use settings::{AdmissionFairSharing, AdmissionSettings, FairStrategy, PodsReady, RequeueTimestamp};
pub use start_times::{StartOutlook, StartTimes, Wanted};
pub use virtual_run::{Happening, HappeningKind, VirtualRun};
pub use writes::{AdmissionStep, LedgerProgress, retention_step};
