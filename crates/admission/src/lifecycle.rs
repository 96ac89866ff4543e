//! What becomes of an unfinished Workload because of its spec, its queues, its checks and the time.

use std::collections::BTreeSet;

use berth_api::Name;
use berth_api::kueue::{CheckState, CheckStatus, StopPolicy, WorkloadStatus};
use berth_api::meta::Condition;
use berth_core::write::Event;
use berth_core::{after, conditions};
use berth_workload::conditions::{
    ConditionType, DeactivationCause, EvictionReason, PodsReadyReason, RequeueReason, StatusReadings, UnreservedReason,
};
use berth_workload::draft::Draft;
use berth_workload::hold::HOLD_ANNOTATION;
use berth_workload::pending_reason::PendingReason;
use jiff::{SignedDuration, Timestamp};

use crate::settings::PodsReady;

/// The settings of a Workload's queues, and of the configuration, that its lifecycle depends on.
pub(crate) struct QueuePolicies {
    pub pods_ready: Option<PodsReady>,
    pub local_stop_policy: StopPolicy,
    pub cluster_stop_policy: StopPolicy,
    /// Why its queues are stopped or missing, if they are. A reservation that is not yet admitted is then removed.
    pub queue_problem: Option<PendingReason>,
    /// The admission checks that its reservation needs. `None` if the ClusterQueue is missing or unreadable.
    pub checks: Option<BTreeSet<Name>>,
}

/// Applies deactivation, admission checks, stop policies and timeouts to a draft. Returns when the next timeout or
/// backoff ends.
pub(crate) fn advance(draft: &mut Draft, policies: &QueuePolicies) -> Option<Timestamp> {
    if draft.status.reservation().is_none() {
        draft.status.admission = None;
    }
    if !draft.record.is_active {
        deactivate(draft);
        return None;
    }
    match (draft.status.reservation(), draft.status.eviction()) {
        (None, _) => while_pending(draft, policies),
        (Some(_), None) => while_reserved(draft, policies),
        (Some(_), Some(_)) => None,
    }
}

/// Evicts a Workload whose `spec.active` is false.
fn deactivate(draft: &mut Draft) {
    match draft.status.true_condition(ConditionType::DeactivationTarget).cloned() {
        Some(target) => {
            // An earlier eviction is removed, since `afterDeactivatedByKueue` counts from the time of this one.
            draft.remove_condition(ConditionType::Evicted);
            draft.evict(EvictionReason::Deactivated, &target.reason, &format!("Deactivated: {}", target.message));
        }
        None if draft.status.is_evicted_for(EvictionReason::Deactivated) => {}
        None => draft.evict(EvictionReason::Deactivated, "", "Deactivated: spec.active is false"),
    }
    draft.remove_condition(ConditionType::DeactivationTarget);
    draft.status.requeue_state = None;
    match (draft.status.reservation(), draft.status.eviction().cloned()) {
        // With no owner there is no job to stop, and nobody else would clear the admission.
        (Some(_), _) if !draft.record.has_owners => draft.release(),
        (None, Some(eviction)) => {
            draft.set_condition_if_changed(ConditionType::Requeued, false, &eviction.reason, &eviction.message);
        }
        _ => {}
    }
}

/// The part of [`advance`] for a Workload without a reservation, which is requeued once its backoff or stop is over.
fn while_pending(draft: &mut Draft, policies: &QueuePolicies) -> Option<Timestamp> {
    if deactivate_if_rejected(draft) {
        return None;
    }
    if retrying_checks(&draft.status).is_some() {
        // A check that names no delay keeps the Workload out of the queue until it says something else, or until the
        // ClusterQueue no longer asks for it.
        let mut retrying = draft.status.admission_checks.iter().filter(|check| check.state == CheckState::Retry);
        if retrying.any(|check| check.requeue_after_seconds.is_none()) {
            if let Some(checks) = &policies.checks {
                draft.sync_admission_checks(checks);
            }
            return None;
        }
        note_retry_delay(draft);
        draft.reset_checks();
    }
    if let Some(time) = draft.status.requeue_at().filter(|time| draft.now < *time) {
        return Some(time);
    }
    let stop = match draft.status.false_condition(ConditionType::Requeued).and_then(EvictionReason::of) {
        Some(EvictionReason::ClusterQueueStopped) => policies.cluster_stop_policy,
        Some(EvictionReason::LocalQueueStopped) => policies.local_stop_policy,
        _ => StopPolicy::None,
    };
    if stop == StopPolicy::None {
        requeue(draft);
    }
    None
}

/// Stores that a Workload is back in its queue. The caller knows that it is active, that its backoff is over, and that
/// the queue which evicted it is no longer stopped.
pub(crate) fn requeue(draft: &mut Draft) {
    if let Some(state) = &mut draft.status.requeue_state {
        state.requeue_at = None;
    }
    draft.status.requeue_state.take_if(|state| state.count.is_none());
    if let Some((reason, message)) = draft.status.false_condition(ConditionType::Requeued).and_then(end_of_hold) {
        draft.set_condition_if_changed(ConditionType::Requeued, true, reason.name(), message);
    }
}

/// Whether [`requeue`] lifts this `Requeued=False`. Any other reason is left to the controller that set it.
pub(crate) fn is_hold_temporary(hold: &Condition) -> bool {
    end_of_hold(hold).is_some()
}

/// The reason and message of the `Requeued=True` that follows this `Requeued=False`.
fn end_of_hold(hold: &Condition) -> Option<(RequeueReason, &'static str)> {
    // Kueue sets this on a Workload whose devices it cannot count. berth counts them anew.
    if UnreservedReason::parse(&hold.reason) == Some(UnreservedReason::Inadmissible) {
        return Some((RequeueReason::BackoffFinished, "It waits in its queue again"));
    }
    Some(match EvictionReason::of(hold)? {
        EvictionReason::Deactivated => (RequeueReason::Reactivated, "spec.active is true again"),
        EvictionReason::PodsReadyTimeout | EvictionReason::AdmissionCheck => {
            (RequeueReason::BackoffFinished, "Its backoff is over")
        }
        // A job's own controller may release the quota. If it does not know the reason, it sets `Requeued=False`.
        EvictionReason::QuotaExceeded
        | EvictionReason::BudgetExhausted
        | EvictionReason::Held
        | EvictionReason::NodeFailures => (RequeueReason::BackoffFinished, "It waits in its queue again"),
        EvictionReason::ClusterQueueStopped => {
            (RequeueReason::ClusterQueueRestarted, "Its ClusterQueue is no longer stopped")
        }
        EvictionReason::LocalQueueStopped => {
            (RequeueReason::LocalQueueRestarted, "Its LocalQueue is no longer stopped")
        }
        EvictionReason::Preempted => return None,
    })
}

/// The part of [`advance`] for a Workload that has a reservation and is not evicted.
fn while_reserved(draft: &mut Draft, policies: &QueuePolicies) -> Option<Timestamp> {
    if let Some(checks) = &policies.checks {
        draft.sync_admission_checks(checks);
    }
    if deactivate_if_rejected(draft) {
        return None;
    }
    if let Some(message) = retrying_checks(&draft.status) {
        note_retry_delay(draft);
        draft.evict(EvictionReason::AdmissionCheck, "", &message);
    } else if !draft.status.is_admitted() && !draft.record.is_held {
        match &policies.queue_problem {
            Some(reason) => {
                draft.reset_checks();
                draft.unreserve(Some(reason.kind()), &reason.to_string());
            }
            None => draft.admit_if_checked(),
        }
    } else if policies.local_stop_policy == StopPolicy::HoldAndDrain {
        draft.evict(EvictionReason::LocalQueueStopped, "", "Its LocalQueue is being drained");
    } else if policies.cluster_stop_policy == StopPolicy::HoldAndDrain {
        draft.evict(EvictionReason::ClusterQueueStopped, "", "Its ClusterQueue is being drained");
    } else {
        let wake_at = while_admitted(draft, policies);
        evict_if_held(draft);
        return wake_at;
    }
    None
}

/// Evicts a Workload that is held. A limit that it has just broken comes first, so that a hold evades none.
fn evict_if_held(draft: &mut Draft) {
    let is_leaving = draft.status.eviction().is_some() || draft.status.is_true(ConditionType::DeactivationTarget);
    if draft.record.is_held && !is_leaving {
        draft.evict(EvictionReason::Held, "", &format!("It was put on hold, with the annotation {HOLD_ANNOTATION}"));
    }
}

/// Enforces the maximum execution time and the timeouts of `waitForPodsReady`.
fn while_admitted(draft: &mut Draft, policies: &QueuePolicies) -> Option<Timestamp> {
    let admitted_at = draft.status.since(ConditionType::Admitted)?;
    let spent = draft.status.accumulated_past_execution_time_seconds.unwrap_or(0);
    let limit = draft.record.max_seconds;
    let out_of_time =
        limit.map(|limit| after(admitted_at, SignedDuration::from_secs(i64::from(limit) - i64::from(spent))));
    if let Some(limit) = limit.filter(|_| out_of_time <= Some(draft.now)) {
        set_deactivation_target(
            draft,
            DeactivationCause::MaximumExecutionTimeExceeded,
            &format!("it has run for its maximum of {limit} s"),
        );
        return None;
    }

    // Without a `PodsReady` condition no controller reports on the pods, so no timeout runs.
    let unready = policies.pods_ready.and_then(|rules| {
        let unready = draft.status.false_condition(ConditionType::PodsReady)?;
        let since = conditions::since(unready)?;
        match PodsReadyReason::parse(&unready.reason) {
            Some(cause @ PodsReadyReason::WaitForRecovery) => {
                Some((rules, cause.name(), since, rules.recovery_timeout?))
            }
            _ => Some((rules, PodsReadyReason::WaitForStart.name(), since.max(admitted_at), rules.timeout)),
        }
    });
    let Some((rules, cause, since, timeout)) = unready else { return out_of_time };
    if draft.now < after(since, timeout) {
        return out_of_time.into_iter().chain([after(since, timeout)]).min();
    }
    let count = draft.status.requeue_state.as_ref().and_then(|state| state.count).unwrap_or(0).saturating_add(1);
    if let Some(most) = rules.backoff_limit_count.filter(|most| count > *most) {
        set_deactivation_target(
            draft,
            DeactivationCause::RequeuingLimitExceeded,
            &format!("its pods were not ready in time after {most} requeues"),
        );
    } else {
        let state = draft.status.requeue_state.get_or_insert_default();
        (state.count, state.requeue_at) = (Some(count), Some(after(draft.now, rules.backoff(count)).into()));
        draft.evict(
            EvictionReason::PodsReadyTimeout,
            cause,
            &format!("Its pods were not all ready within {} s", timeout.as_secs()),
        );
    }
    None
}

/// Starts a deactivation by storing its cause. Later writes set `spec.active` to false and then evict the Workload.
fn set_deactivation_target(draft: &mut Draft, cause: DeactivationCause, message: &str) {
    if draft.set_condition_if_changed(ConditionType::DeactivationTarget, true, cause.name(), message) {
        let event = if cause == DeactivationCause::AdmissionCheck { "AdmissionCheckRejected" } else { cause.name() };
        draft.effects.events.push(Event::warning(draft.record.reference(), event, format!("Deactivating: {message}")));
    }
}

/// Starts a deactivation if an admission check has rejected the Workload. Returns whether one has.
fn deactivate_if_rejected(draft: &mut Draft) -> bool {
    let rejection = describe_checks_in(&draft.status.admission_checks, CheckState::Rejected);
    rejection.inspect(|message| set_deactivation_target(draft, DeactivationCause::AdmissionCheck, message)).is_some()
}

/// Says which checks ask for a retry, if any do.
pub(crate) fn retrying_checks(status: &WorkloadStatus) -> Option<String> {
    describe_checks_in(&status.admission_checks, CheckState::Retry)
}

/// Stores how long the checks that ask for a retry want the Workload to stay out of the queue.
fn note_retry_delay(draft: &mut Draft) {
    let checks = &draft.status.admission_checks;
    let asked = |check: &CheckStatus| {
        let delay = check.requeue_after_seconds.filter(|_| check.state == CheckState::Retry)?;
        Some(after(check.last_transition_time.get()?, SignedDuration::from_secs(delay.into())))
    };
    if let Some(time) = checks.iter().filter_map(asked).max().filter(|time| Some(*time) > draft.status.requeue_at()) {
        draft.status.requeue_state.get_or_insert_default().requeue_at = Some(time.into());
    }
}

/// A message that names the admission checks in a state, if there are any.
fn describe_checks_in(checks: &[CheckStatus], state: CheckState) -> Option<String> {
    let found = checks.iter().filter(|check| check.state == state);
    let said: Vec<_> =
        found.map(|check| format!("AdmissionCheck {} says {state:?} ({})", check.name, check.message)).collect();
    (!said.is_empty()).then(|| said.join("; "))
}
