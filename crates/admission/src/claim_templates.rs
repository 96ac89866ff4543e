//! Notices a ResourceClaimTemplate that is replaced under a reservation.
//!
//! A template cannot be edited, but it can be deleted and made anew, and each later pod then gets the new devices. So a
//! reservation stores a digest of its templates. Only a change of those counts: the configuration and the cluster's
//! devices may change without any effect on what is reserved.

use berth_api::Name;
use berth_api::kueue::PodSetAssignment;
use berth_core::quantity::Quantity;
use berth_workload::conditions::{ConditionType, StatusReadings};
use berth_workload::pending_reason::PendingReason;
use berth_workload::record::WorkloadRecord;
use berth_workload::resources::{Amount, amount};

use crate::catalog::Catalog;
use crate::queue_states::QueueStates;

/// The message of the eviction.
pub(crate) const OUTGROWN: &str =
    "A ResourceClaimTemplate of its pods has been replaced, and its quota does not cover what the new one asks for";

/// The digest of the templates that a Workload's pods name, as they are now.
pub(crate) fn digest(record: &WorkloadRecord, catalog: &Catalog) -> Option<String> {
    catalog.devices.digest_of_templates(&record.revision.key.namespace, &record.pod_sets)
}

/// Whether a Workload's templates have been replaced by ones that its reservation does not pay for.
pub(crate) fn have_outgrown_reservation(record: &WorkloadRecord, catalog: &Catalog, states: &QueueStates) -> bool {
    let Some(present) = digest(record, catalog) else { return false };
    let status = record.status();
    let is_replaced = status.true_condition(ConditionType::ClaimTemplates).is_some_and(|it| it.message != present);
    let Some(admission) = status.reservation().filter(|_| is_replaced) else { return false };
    let defaults = catalog.request_defaults(&record.revision.key.namespace, states.settings());
    let queue = states.cache.cluster_queues().by_name.get(&admission.cluster_queue);
    let needs_quota = |resource: &Name| {
        let is_covered = queue.is_some_and(|it| it.resource_groups.iter().any(|it| it.resources.contains(resource)));
        defaults.rules.device_class_mappings.iter().any(|mapping| mapping.resource == *resource)
            && (is_covered || !defaults.rules.ignores_undeclared)
    };
    let is_short = |assignment: &PodSetAssignment| {
        let set = record.pod_sets.iter().find(|set| set.name == assignment.name)?;
        let count = Amount::from(assignment.count.unwrap_or(set.count));
        let charged = |resource: &Name| {
            let total = assignment.resource_usage.get(resource).and_then(|text| Quantity::try_from(text).ok());
            total.map_or(0, |total| amount(resource, total))
        };
        Some(match defaults.per_pod(&defaults.complete(set.shape.as_ref().ok()?)) {
            Ok(due) => due.iter().any(|(resource, each)| needs_quota(resource) && each * count > charged(resource)),
            Err(reason) => !matches!(reason, PendingReason::DevicesUnlisted(_)),
        })
    };
    admission.pod_set_assignments.iter().any(|assignment| is_short(assignment) == Some(true))
}
