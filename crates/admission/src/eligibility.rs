//! Works out a Workload's [`QueueState`] from what is stored: whether it has quota, may be admitted, or must wait.

use std::cmp::Reverse;
use std::sync::Arc;

use berth_api::kueue::{CheckState, WorkloadStatus};
use berth_core::conditions;
use berth_core::selector::selects;
use berth_workload::conditions::{ConditionType, EvictionReason, StatusReadings};
use berth_workload::contract::{JobFacts, Queueing};
use berth_workload::pending_reason::PendingReason;
use berth_workload::pod_sets::PodSet;
use berth_workload::record::{Reservation, Second, WorkloadRecord};
use berth_workload::requests::{BudgetRefusal, TotalRequests};
use berth_workload::store::StoredWorkload;
use berth_workload::stored_decisions::chain_depth;
use berth_workload::topology::Placements;

use crate::catalog::Catalog;
use crate::cluster_view::{Allowances, ClusterView};
use crate::layout::active_queue_behind;
use crate::lifecycle::{is_hold_temporary, retrying_checks};
use crate::placements::stored_placements;
use crate::queue_states::{InadmissibleWorkload, QueueNames, QueueState};
use crate::reservations::Reservations;
use crate::scheduler::cluster_queue::{ClusterQueue, ClusterQueues, InactiveReason};
use crate::scheduler::workload::{Deadline, OrderingKey, PendingWorkload, ReservingWorkload};
use crate::settings::{AdmissionSettings, RequeueTimestamp};
use crate::slices;

/// What decides a Workload's state, besides the Workload.
pub(crate) struct Eligibility<'a> {
    pub cluster: ClusterView<'a>,
    pub settings: &'a AdmissionSettings,
    pub queues: &'a ClusterQueues,
    pub reservations: &'a Reservations,
    pub allowances: &'a dyn Allowances,
    pub are_nodes_listed: bool,
}

impl Eligibility<'_> {
    /// The state that a Workload has unless a reservation is assumed for it.
    pub(crate) fn queue_state(&self, workload: &StoredWorkload) -> Option<QueueState> {
        let (record, ClusterView { catalog, jobs, now, .. }) = (&workload.record, self.cluster);
        let status = record.status();
        let job = jobs.facts(record, &status, now);
        if let Some(lingering) = job.lingering_pods {
            return Some(QueueState::Reserving(Arc::new(charged_for_pods(
                record,
                lingering.reservation,
                self.settings,
            ))));
        }
        if record.finish.is_some() {
            return Some(finished(record, catalog));
        }
        if record.is_reserved {
            let mut reserving = reserving(record, &status, &job, catalog, self.settings)?;
            if self.queues.read_time_limits() {
                reserving.out_of_time = out_of_time(record, &status);
            }
            reserving.is_evicted |= self.reservations.eviction(&record.revision.key).is_some();
            if let Some(old) = jobs.replaced_slice(record) {
                reserving.usage = slices::usage_beyond(&reserving.usage, old, &reserving.queue);
                reserving.placements = slices::placements_beyond(&reserving.placements, old);
            }
            if let Some(assumed) = self.reservations.assumed_placements(&record.revision.key) {
                reserving.placements = assumed.held.clone();
            }
            return Some(QueueState::Reserving(Arc::new(reserving)));
        }
        if !record.is_active || record.deleted_at.is_some() || record.is_unreadable {
            return None;
        }
        let reason = match job.queueing {
            Queueing::KindUnlisted(kind) => Some(PendingReason::JobKindUnlisted(kind.definition_name())),
            Queueing::Unsettled => None,
            _ if is_in_transition(&status) => None,
            Queueing::Blocked(reason) => Some(reason.clone()),
            Queueing::Ready => match self.queued(record, &status, &job) {
                // The API server has refused a write to it. While it backs off, the Workloads behind it may have the
                // quota.
                Ok(_) if workload.pending_write.is_backing_off(now) => None,
                Ok(queued) => return Some(queued),
                Err(reason) => Some(reason),
            },
        };
        Some(QueueState::Inadmissible(Box::new(InadmissibleWorkload {
            queue_names: queue_names(record, catalog),
            reason,
            requests: self.requests(record, &status, &job).ok().map(Arc::new),
            waiting_since: waiting_since(record, &status),
        })))
    }

    /// The place that a Workload would have in its ClusterQueue if nothing in its status or its job kept it out.
    pub(crate) fn queued_afresh(&self, record: &WorkloadRecord) -> Result<QueueState, PendingReason> {
        self.queued(record, &WorkloadStatus::default(), &JobFacts::default())
    }

    fn requests(
        &self,
        record: &WorkloadRecord,
        status: &WorkloadStatus,
        job: &JobFacts,
    ) -> Result<TotalRequests, PendingReason> {
        let defaults = self.cluster.catalog.request_defaults(&record.revision.key.namespace, self.settings);
        TotalRequests::of(&record.pod_sets, reclaimable(status, job), &defaults)
    }

    /// A pending Workload's place in its ClusterQueue, or the first reason why it has none.
    fn queued(
        &self,
        record: &WorkloadRecord,
        status: &WorkloadStatus,
        job: &JobFacts,
    ) -> Result<QueueState, PendingReason> {
        let catalog = self.cluster.catalog;
        if let Some(inadmissible_reason) = record.inadmissible_reason.as_deref() {
            return Err(inadmissible_reason.clone());
        }
        let mut requests = self.requests(record, status, job)?;
        let queue = active_cluster_queue(record, catalog, self.queues)?;
        if self.settings.resources.ignores_undeclared {
            requests.set_aside_undeclared(|it| queue.resource_groups.iter().any(|group| group.resources.contains(it)));
        }
        if let Some(old) = self.cluster.jobs.replaced_slice(record) {
            slices::leave_out_held_pods(&mut requests, old, queue)?;
        }
        let labels = catalog.namespaces.get(&record.revision.key.namespace);
        if !queue
            .spec
            .namespace_selector
            .as_ref()
            .zip(labels)
            .is_some_and(|(selector, labels)| selects(selector, labels))
        {
            return Err(PendingReason::NamespaceNotSelected(queue.name.clone()));
        }
        if let Some(time) = status.requeue_at().filter(|time| self.cluster.now < *time) {
            return Err(PendingReason::BackingOff(time));
        }
        if let Some(retry) = retrying_checks(status) {
            return Err(PendingReason::CheckRetry(retry));
        }
        // A temporary hold is lifted by the next write. Waiting for that write would let the Workloads behind it take
        // the quota.
        if let Some(hold) = status.false_condition(ConditionType::Requeued).filter(|hold| !is_hold_temporary(hold)) {
            return Err(PendingReason::Held(hold.reason.clone()));
        }
        let is_placed = !queue.topology_levels.is_empty() && requests.pod_sets.iter().any(|set| queue.places(set));
        if is_placed && !self.are_nodes_listed {
            return Err(PendingReason::NodesUnlisted);
        }
        match self.reservations.assumed(&record.revision.key) {
            // Its own hours are committed already, and must not count against it.
            Some(assumed) => {
                let pod_sets = requests.pod_sets.iter_mut().zip(&assumed.pending.requests.pod_sets);
                pod_sets.for_each(|(set, assumed)| set.over_budget_flavors.clone_from(&assumed.over_budget_flavors));
            }
            None => exclude_over_budget_flavors(
                self.allowances.refusals(record, &queue.name, &requests),
                queue,
                &mut requests,
            )?,
        }
        let ordering_key = ordering_key(record, status, self.settings);
        Ok(QueueState::Queued {
            pending: Box::new(PendingWorkload {
                ordering_key,
                queue: queue.name.clone(),
                requests: Arc::new(requests),
                ranked_by: self.settings.orders_by_usage(&queue.spec).then(|| Box::new(record.local_queue())),
                time_limit: record.seconds_left_when_admitted().filter(|_| self.queues.read_time_limits()),
            }),
            local_queue: record.queue.clone(),
            is_strict: queue.is_strict_fifo(),
            waiting_since: waiting_since(record, status),
        })
    }
}

/// The state of a Workload that another program admits. Only stored reservations count, and as Kueue counts them.
pub fn observed_queue_state(
    record: &WorkloadRecord,
    catalog: &Catalog,
    settings: &AdmissionSettings,
) -> Option<QueueState> {
    if record.finish.is_some() {
        return Some(finished(record, catalog));
    }
    let reserving = reserving(record, &record.status(), &JobFacts::default(), catalog, settings)?;
    Some(QueueState::Reserving(Arc::new(reserving)))
}

fn queue_names(record: &WorkloadRecord, catalog: &Catalog) -> QueueNames {
    QueueNames {
        local_queue: record.queue.clone(),
        cluster_queue: catalog.cluster_queue_of(&record.local_queue()).cloned(),
    }
}

/// When a pending Workload began to wait: when it was created, or last evicted or requeued.
fn waiting_since(record: &WorkloadRecord, status: &WorkloadStatus) -> Second {
    let requeued_at = status.condition(ConditionType::Requeued).and_then(conditions::since);
    let later_times = requeued_at.into_iter().chain(status.since(ConditionType::Evicted));
    later_times.fold(record.created_at, Ord::max).as_second()
}

/// The state of a finished Workload. It counts in the ClusterQueue that admitted it, if one did.
fn finished(record: &WorkloadRecord, catalog: &Catalog) -> QueueState {
    let (queue_names, admitted_by) =
        (queue_names(record, catalog), record.finish.as_ref().and_then(|finish| finish.queue.clone()));
    QueueState::Finished(QueueNames { cluster_queue: admitted_by.or(queue_names.cluster_queue), ..queue_names })
}

/// How a Workload's stored reservation counts in its queue. `None` if it has none, or if it no longer counts.
fn reserving(
    record: &WorkloadRecord,
    status: &WorkloadStatus,
    job: &JobFacts,
    catalog: &Catalog,
    settings: &AdmissionSettings,
) -> Option<ReservingWorkload> {
    let admission = status.reservation()?;
    if status.is_evicted_for(EvictionReason::Deactivated) && !job.are_pods_tracked {
        return None;
    }
    let defaults = catalog.request_defaults(&record.revision.key.namespace, settings);
    Some(ReservingWorkload {
        ordering_key: ordering_key(record, status, settings),
        queue: admission.cluster_queue.clone(),
        local_queue: record.local_queue(),
        usage: record.usage(admission, reclaimable(status, job), &defaults),
        placements: stored_placements(record, admission, reclaimable(status, job), &defaults, catalog),
        reserved_at: status.since(ConditionType::QuotaReserved).unwrap_or(record.created_at),
        out_of_time: Deadline::Never,
        is_assumed: false,
        is_admitted: status.is_admitted(),
        is_evicted: status.eviction().is_some() || record.deleted_at.is_some() || job.is_ending,
        is_preemptible: !record.is_unreadable && !job.ignores_eviction,
        awaits_pods: (status.is_admitted() || status.are_checks_ready()) && !status.is_true(ConditionType::PodsReady),
    })
}

/// When a Workload's maximum execution time is over. That is unknown until it is admitted.
fn out_of_time(record: &WorkloadRecord, status: &WorkloadStatus) -> Deadline {
    let admitted_at = status.since(ConditionType::Admitted);
    admitted_at.map_or(Deadline::Never, |time| Deadline::after(time.as_second(), record.seconds_left_when_admitted()))
}

/// How a reservation counts that has ended while its last pods still run. It counts as evicted, so a preemptor waits
/// for it.
fn charged_for_pods(
    record: &WorkloadRecord,
    reservation: &Reservation,
    settings: &AdmissionSettings,
) -> ReservingWorkload {
    ReservingWorkload {
        ordering_key: ordering_key(record, &WorkloadStatus::default(), settings),
        queue: reservation.queue.clone(),
        local_queue: record.local_queue(),
        usage: reservation.usage.clone(),
        // Its pods take their room on nodes by themselves.
        placements: Placements::default(),
        reserved_at: record.created_at,
        out_of_time: Deadline::Never,
        is_assumed: false,
        is_admitted: true,
        is_evicted: true,
        is_preemptible: true,
        awaits_pods: false,
    }
}

/// A Workload's position in the queue order. As in Kueue, some evictions move it to the back. So does a hold, or
/// one just before each timeout would let a job whose pods are never ready keep its quota.
pub(crate) fn ordering_key(
    record: &WorkloadRecord,
    status: &WorkloadStatus,
    settings: &AdmissionSettings,
) -> OrderingKey {
    let by_eviction = settings.pods_ready.is_some_and(|rules| rules.requeues_by == RequeueTimestamp::Eviction);
    let goes_to_the_back = status.is_evicted_for(EvictionReason::AdmissionCheck)
        || status.is_evicted_for(EvictionReason::Held)
        || (by_eviction && status.is_evicted_for(EvictionReason::PodsReadyTimeout));
    OrderingKey {
        priority: Reverse(record.priority),
        time: status.since(ConditionType::Evicted).filter(|_| goes_to_the_back).unwrap_or(record.created_at),
        uid: record.revision.uid.clone(),
        key: record.revision.key.clone(),
        chain_depth: chain_depth(status),
    }
}

/// The ClusterQueue that a Workload's LocalQueue points at, if both queues are active.
pub(crate) fn active_cluster_queue<'a>(
    record: &WorkloadRecord,
    catalog: &Catalog,
    queues: &'a ClusterQueues,
) -> Result<&'a ClusterQueue, PendingReason> {
    if record.queue.is_empty() {
        return Err(PendingReason::QueueMissing("spec.queueName is not set".into()));
    }
    active_queue_behind(&record.local_queue(), catalog, queues).map_err(|inactivity| {
        let what = format!("LocalQueue {} {}", record.queue, inactivity.message);
        match inactivity.reason {
            InactiveReason::NotFound | InactiveReason::ClusterQueueDoesNotExist => PendingReason::QueueMissing(what),
            _ => PendingReason::QueueInactive(what),
        }
    })
}

/// Notes in each pod set the flavors that Budgets refuse it. It fails if that leaves a pod set with no flavor.
fn exclude_over_budget_flavors(
    refusals: Vec<BudgetRefusal>,
    queue: &ClusterQueue,
    requests: &mut TotalRequests,
) -> Result<(), PendingReason> {
    for BudgetRefusal { resource, flavor, message } in refusals {
        let groups = queue.spec.resource_groups.iter().filter(|group| group.covered_resources.contains(&resource));
        let offered = groups.flat_map(|group| &group.flavors);
        for set in requests.pod_sets.iter_mut().filter(|set| set.total(&resource) > 0) {
            set.over_budget_flavors.extend(flavor.clone());
            if flavor.is_none() || offered.clone().all(|offered| set.over_budget_flavors.contains(&offered.name)) {
                return Err(PendingReason::OverBudget(message));
            }
        }
    }
    Ok(())
}

/// Whether the Budgets still allow a Workload the same flavors as when it was queued.
pub(crate) fn is_within_budgets(
    record: &WorkloadRecord,
    pending: &PendingWorkload,
    queue: &ClusterQueue,
    allowances: &dyn Allowances,
) -> bool {
    let refusals = allowances.refusals(record, &pending.queue, &pending.requests);
    if refusals.is_empty() {
        return !pending.requests.has_over_budget_flavors();
    }
    let mut requests = TotalRequests::clone(&pending.requests);
    requests.pod_sets.iter_mut().for_each(|set| set.over_budget_flavors.clear());
    exclude_over_budget_flavors(refusals, queue, &mut requests).is_ok() && requests == *pending.requests
}

/// The reclaimable pods of each pod set: the lower of what is stored and what the job says now, so that pods which a
/// restart brings back count at once.
fn reclaimable(status: &WorkloadStatus, job: &JobFacts) -> impl Fn(&PodSet) -> u32 {
    move |set| status.reclaimable(&set.name).min(job.managed.map_or(u32::MAX, |job| job.needed_pods.reclaimable(set)))
}

/// Whether a pending Workload awaits another write before it can be queued: from berth, or from its job's controller
/// while it is on hold.
fn is_in_transition(status: &WorkloadStatus) -> bool {
    status.admission.is_some()
        || status.is_true(ConditionType::DeactivationTarget)
        || status.is_on_hold()
        || status.admission_checks.iter().any(|check| check.state == CheckState::Rejected)
}
