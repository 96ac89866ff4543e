//! Admission's writes to a Workload: its reservation, its eviction, its reason for waiting, and its deletion.

use berth_api::Name;
use berth_api::kueue::{StopPolicy, WORKLOAD, WorkloadStatus};
use berth_api::meta::Key;
use berth_core::action::Basis;
use berth_core::write::{Change, Event, Propagation};
use berth_core::{LEDGER_WAIT_LIMIT, after};
use berth_workload::action::{Effects, Step};
use berth_workload::conditions::{ConditionType, StatusReadings};
use berth_workload::contract::{JobFacts, ManagedJob};
use berth_workload::draft::{Draft, Eviction};
use berth_workload::pending_reason::PendingReason;
use berth_workload::record::{Second, WorkloadRecord};
use berth_workload::store::StoredWorkload;
use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use crate::catalog::Catalog;
use crate::eligibility::active_cluster_queue;
use crate::lifecycle::{QueuePolicies, advance, requeue};
use crate::placements::store_placements;
use crate::queue_states::{QueueState, QueueStates};
use crate::reservations::AssumedReservation;
use crate::scheduler::cluster_queue::{InactiveReason, Inactivity};
use crate::second_pass::NewPlacements;
use crate::settings::AdmissionSettings;

/// The result of admission's step for an unfinished Workload.
pub enum AdmissionStep<'a> {
    /// Admission has a write or a wait of its own, which comes before any step of the job integration.
    Take(Step),
    /// Admission has nothing to change, at least until `wake_at`. The job integration may act on the stored status.
    Settled { draft: Box<Draft<'a>>, wake_at: Option<Timestamp> },
}

/// The write that stores an assumed reservation. `None` if the ClusterQueue is gone, so that its checks are unknown. The
/// reservation then stays assumed, in case an earlier try lands.
pub(crate) fn reservation_write(
    workload: &StoredWorkload,
    mut draft: Draft,
    job: Option<ManagedJob>,
    assumed: &AssumedReservation,
    states: &QueueStates,
) -> Option<Step> {
    let queue = states.cache.cluster_queues().by_name.get(&assumed.pending.queue)?;
    requeue(&mut draft);
    if job.is_some() && states.settings().pods_ready.is_some() {
        draft.set_waiting_for_start();
    }
    let admission = assumed.admission();
    let checks = queue.checks(Some(&admission));
    draft.reserve(admission, &checks);
    for (placed, set) in
        assumed.reserving.placements.iter().zip(assumed.assignments.to_place(&assumed.pending.requests))
    {
        if let Some(unbindable) = states.cache.nodes().unbindable_pods(placed, set.constraints) {
            let message = format!("Some pods may never be scheduled: {unbindable}");
            draft.effects.events.push(Event::warning(workload.record.reference(), "PodsCannotBind", message));
        }
    }
    // A job of another controller starts as soon as its Workload is admitted. If this write landed late, under the next
    // leader, that job would run outside quota. So its admission is a second write, made once a leader has seen the
    // reservation.
    if job.is_some() || !workload.record.has_owners {
        draft.admit_if_checked();
    }
    Some(workload.write_status(draft))
}

/// The next of the writes that store what a second pass has found.
pub(crate) fn placements_write(workload: &StoredWorkload, mut draft: Draft, new: &NewPlacements) -> Step {
    if !new.unhealthy_nodes.is_empty() && draft.status.unhealthy_nodes != new.unhealthy_nodes {
        draft.status.unhealthy_nodes.clone_from(&new.unhealthy_nodes);
        return workload.write_status(draft).after_confirming(Basis::All);
    }
    draft.status.admission.iter_mut().for_each(|admission| store_placements(admission, &new.placements));
    let failed: Vec<_> = draft.status.unhealthy_nodes.drain(..).map(|node| node.name.to_string()).collect();
    if !failed.is_empty() {
        let message = format!("Other nodes take the place of {}", failed.join(", "));
        draft.effects.events.push(Event::normal(workload.record.reference(), "NodesReplaced", message));
    }
    draft.effects.decisions.push("place");
    workload.write_status(draft)
}

/// The step for a Workload with no assumed reservation: a decided eviction, or what follows from its own state.
pub(crate) fn lifecycle_step<'a>(
    workload: &StoredWorkload,
    mut draft: Draft<'a>,
    job: Option<ManagedJob>,
    eviction: Option<&Eviction>,
    catalog: &Catalog,
    states: &QueueStates,
) -> AdmissionStep<'a> {
    let record = &workload.record;
    if record.is_active && draft.status.is_true(ConditionType::DeactivationTarget) {
        return AdmissionStep::Take(workload.write(Change::Merge(json!({"spec": {"active": false}}))));
    }
    let (mut wake_at, mut basis) = (None, Basis::All);
    match eviction.filter(|_| draft.status.eviction().is_none()) {
        _ if record.deleted_at.is_some() => {}
        Some(eviction) => {
            if let Eviction::Preempted { .. } = eviction {
                basis = Basis::Only(WORKLOAD);
            }
            draft.evict_for(eviction);
        }
        None => {
            // The stored `PodsReady` may be old, so it is brought up to date before any timeout is checked.
            if let Some(are_ready) = job.and_then(|job| job.are_pods_ready) {
                draft.observe_pods(are_ready);
            }
            // Another program may have given or cleared the reservation, and left `PodsReady` as it was.
            let has_condition = draft.status.condition(ConditionType::PodsReady).is_some();
            let is_waiting =
                |job: ManagedJob| if record.is_reserved { job.is_suspended && !has_condition } else { has_condition };
            if states.settings().pods_ready.is_some() && job.is_some_and(is_waiting) {
                draft.set_waiting_for_start();
            }
            let policies = queue_policies(record, &draft.status, catalog, states);
            wake_at = advance(&mut draft, &policies);
        }
    }
    if !draft.is_changed() {
        return AdmissionStep::Settled { draft: Box::new(draft), wake_at };
    }
    let stops_job = draft.stops_job();
    let write = workload.write_status(draft);
    AdmissionStep::Take(if stops_job { write.after_confirming(basis) } else { write })
}

fn queue_policies(
    record: &WorkloadRecord,
    status: &WorkloadStatus,
    catalog: &Catalog,
    states: &QueueStates,
) -> QueuePolicies {
    let queues = states.cache.cluster_queues();
    let local = catalog.local_queues.get(&record.local_queue()).and_then(|stored| stored.spec.as_ref().ok());
    let name = status.reservation().map(|admission| &admission.cluster_queue).or(local.map(|spec| &spec.cluster_queue));
    let queue = name.and_then(|name| queues.by_name.get(name));
    let local_stop_policy = local.map_or(StopPolicy::None, |spec| spec.stop_policy);
    let is_stopped =
        |inactivity: &Inactivity| matches!(inactivity.reason, InactiveReason::Stopped | InactiveReason::Terminating);
    let is_running = local.is_some()
        && local_stop_policy == StopPolicy::None
        && queue.is_some_and(|queue| !queue.inactivity.as_ref().is_some_and(is_stopped));
    let is_readable =
        |name: &Name| catalog.cluster_queues.get(&Key::clusterwide(name)).is_some_and(|it| it.spec.is_ok());
    QueuePolicies {
        pods_ready: states.settings().pods_ready,
        local_stop_policy,
        cluster_stop_policy: queue.map_or(StopPolicy::None, |queue| queue.spec.stop_policy),
        queue_problem: if is_running { None } else { active_cluster_queue(record, catalog, queues).err() },
        checks: queue.filter(|queue| is_readable(&queue.name)).map(|queue| queue.checks(status.reservation())),
    }
}

/// The write that says why a Workload is pending, if its status does not say so already.
pub(crate) fn explanation_write(workload: &StoredWorkload, states: &QueueStates, now: Timestamp) -> Option<Step> {
    let record = &workload.record;
    if workload.pending_write.blocks_writes(now)
        || record.is_unreadable
        || record.is_reserved
        || record.finish.is_some()
    {
        return None;
    }
    let status = record.status();
    let mut draft = Draft::new(record, &status, now);
    match states.get(workload.key()) {
        Some(QueueState::Queued { pending, .. }) => {
            draft.explain(&states.cache.pending_reason(pending)?);
            draft.set_resource_requests(&pending.requests);
            draft.sync_admission_checks(&states.cache.cluster_queues().by_name.get(&pending.queue)?.checks(None));
        }
        Some(QueueState::Inadmissible(inadmissible)) => draft.explain(inadmissible.reason.as_ref()?),
        None if !record.is_active => draft.explain(&PendingReason::Deactivated),
        _ => return None,
    }
    draft.is_changed().then(|| workload.write_status(draft))
}

/// Up to when the ledger has stored usage, and how often it stores more.
#[derive(Clone, Copy)]
pub struct LedgerProgress {
    pub booked_through: Second,
    pub interval: SignedDuration,
}

/// Deletes a finished Workload once its retention is over and its usage is stored. `ledger` is `None` if none is kept.
pub fn retention_step(
    workload: &StoredWorkload,
    job: &JobFacts,
    settings: &AdmissionSettings,
    ledger: Option<LedgerProgress>,
    now: Timestamp,
) -> Step {
    let record = &workload.record;
    let finished_at = record.finish.as_ref().and_then(|finish| finish.time);
    let Some((finished_at, retention)) = finished_at.zip(settings.keep_finished_for) else { return Step::IDLE };
    if job.needs_workload || record.deleted_at.is_some() {
        return Step::IDLE;
    }
    let expiry = after(finished_at, retention);
    let given_up_at = after(expiry, LEDGER_WAIT_LIMIT);
    match ledger.filter(|ledger| ledger.booked_through < finished_at.as_second()) {
        _ if now < expiry => Step::Wait(Some(expiry)),
        Some(ledger) if now < given_up_at => Step::Wait(Some(after(now, ledger.interval).min(given_up_at))),
        _ => {
            let event = Event::normal(record.reference(), "Deleted", "It has finished, and its retention is over");
            workload.write_with(Change::Delete(Propagation::Background), Effects::of("delete", event))
        }
    }
}
