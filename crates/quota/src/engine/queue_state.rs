//! Where each Workload stands in the ledger. It follows from what is stored, and from a booking.

use std::sync::Arc;

use berth_api::Name;
use berth_api::kueue::{CLUSTER_QUEUE, COHORT, CheckState, LOCAL_QUEUE, QueueingStrategy, WorkloadStatus};
use berth_api::meta::Key;
use berth_api::volcano::VOLCANO_JOB;
use berth_core::conditions::{self, find_false, is_true};
use berth_core::selector::selects;
use jiff::Timestamp;

use super::job_index::Owner;
use super::{Engine, Entry};
use crate::jobs::{self, ActiveJob, State};
use crate::pending_reason::{PREEMPTING, PendingReason};
use crate::pods::PodSummary;
use crate::queue_usage::{Direction, Item, ReservingWorkload};
use crate::scheduler::PendingWorkload;
use crate::workload::{
    PodSet, RequestDefaults, Status, TotalRequests, WorkloadRecord, is_hold_temporary, retrying_checks,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum QueueState {
    /// It counts in no queue.
    Nowhere,
    Finished(Route),
    Holding(Arc<ReservingWorkload>),
    InLine {
        pending: Box<PendingWorkload>,
        local_queue: Name,
        is_strict: bool,
    },
    /// Pending, but not to be admitted. Without a reason, a write will soon change that.
    Aside(Route, Option<Box<PendingReason>>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Route {
    local_queue: Name,
    cluster_queue: Option<Name>,
}

impl Engine {
    pub(super) fn update_queue_state(&mut self, key: &Key, now: Timestamp) {
        let Some(entry) = self.workloads.get(key) else { return };
        let mut queue_state = self.stored_queue_state(entry, now);
        let Some(entry) = self.workloads.get_mut(key) else { return };
        let is_held = match &mut queue_state {
            QueueState::InLine { pending, .. } => {
                self.total_requests.share(&mut pending.requests);
                pending.requests.sets.iter().any(|set| !set.barred.is_empty())
            }
            QueueState::Aside(_, Some(wait)) => matches!(**wait, PendingReason::OverBudget(_)),
            _ => false,
        };
        if is_held {
            self.budgets.held.insert(key.clone());
        }
        // Until it is sent, a booking can be taken back.
        let is_wanted = |booked: &PendingWorkload| matches!(&queue_state, QueueState::InLine { pending, .. } if **pending == *booked);
        if entry
            .booking
            .take_if(|it| !it.is_sent && ((entry.eviction.is_some() && !it.is_redeemed) || !is_wanted(&it.pending)))
            .is_some()
        {
            entry.eviction = None;
        }
        match &entry.booking {
            Some(booking) => {
                queue_state = QueueState::Holding(Arc::new(ReservingWorkload {
                    is_evicted: entry.eviction.is_some(),
                    ..ReservingWorkload::clone(&booking.holder)
                }));
            }
            None if !entry.record.is_reserved => entry.eviction = None,
            None => {}
        }
        self.move_to(key, queue_state);
    }

    pub(super) fn move_to(&mut self, key: &Key, queue_state: QueueState) {
        let Some(entry) = self.workloads.get_mut(key).filter(|entry| entry.queue_state != queue_state) else { return };
        let earlier = std::mem::replace(&mut entry.queue_state, queue_state.clone());
        // The stored reason is how a preemptor keeps its turn across a restart. The search only saves parsing it.
        let has_preempted = matches!(queue_state, QueueState::InLine { .. })
            && entry.record.status_text.contains(PREEMPTING)
            && find_false(&entry.record.status().conditions, "QuotaReserved")
                .is_some_and(|it| it.message.starts_with(PREEMPTING));
        self.leave(key, &earlier);
        self.count(key, &queue_state, Direction::In);
        match &queue_state {
            QueueState::InLine { pending, .. } if has_preempted => self.cache.pin(pending),
            QueueState::InLine { pending, .. } => self.cache.line_up(pending),
            _ => {}
        }
    }

    pub(super) fn leave(&mut self, key: &Key, queue_state: &QueueState) {
        self.count(key, queue_state, Direction::Out);
        match queue_state {
            QueueState::InLine { pending, .. } => self.cache.withdraw(pending),
            QueueState::Holding(holder) if holder.awaits_pods && self.settings.blocks_admission() => {
                self.cache.mark_all_dirty();
            }
            _ => {}
        }
    }

    fn count(&mut self, key: &Key, queue_state: &QueueState, direction: Direction) {
        let local = |name: &Name| Key { namespace: key.namespace.clone(), name: name.clone().into() };
        let (queue, local_queue, item) = match queue_state {
            QueueState::Nowhere => return,
            QueueState::Holding(holder) => (Some(&holder.queue), holder.local_queue.clone(), Item::Holding(holder)),
            QueueState::Finished(route) => (route.cluster_queue.as_ref(), local(&route.local_queue), Item::Finished),
            QueueState::Aside(route, _) => (route.cluster_queue.as_ref(), local(&route.local_queue), Item::Pending),
            QueueState::InLine { pending, local_queue, is_strict } => {
                (Some(&pending.queue), local(local_queue), if *is_strict { Item::LinedUp } else { Item::Pending })
            }
        };
        match queue_state {
            QueueState::Holding(holder) => {
                self.cache.hold(holder, direction);
                self.budgets.is_stale = true;
            }
            _ => self.cache.queue_usage.count(queue, &local_queue, item, direction),
        }
        let subject = (LOCAL_QUEUE, local_queue);
        if !self.to_report_soon.contains(&subject) && self.catalog.local_queues.contains_key(&subject.1) {
            self.to_report_soon.insert(subject);
        }
        if let Some(queue) = queue.and_then(|name| self.cache.queues.by_name.get(name)) {
            let tree = &self.cache.actual;
            let shown = tree.path(queue.node).take(if self.settings.shares_fairly() { usize::MAX } else { 1 });
            self.to_report_soon.extend(shown.map(|node| {
                (if node == queue.node { CLUSTER_QUEUE } else { COHORT }, Key::clusterwide(tree.name(node)))
            }));
        }
    }

    pub(super) fn with_request_defaults<T>(
        &self,
        workload: &WorkloadRecord,
        read: impl FnOnce(&RequestDefaults) -> T,
    ) -> T {
        read(&RequestDefaults {
            limits: self.catalog.limits(&workload.revision.key.namespace),
            runtime_classes: &self.catalog.runtime_classes,
            excluded_prefixes: &self.settings.excluded_prefixes,
        })
    }

    fn stored_queue_state(&self, entry: &Entry, now: Timestamp) -> QueueState {
        let record = &entry.record;
        let route = Route {
            local_queue: record.queue.clone(),
            cluster_queue: self.catalog.route(&record.local_queue()).cloned(),
        };
        if let Some((reservation, _)) = self.lost_reservation(entry, now) {
            return QueueState::Holding(Arc::new(ReservingWorkload {
                ordering_key: record.ordering_key(&WorkloadStatus::default(), &self.settings),
                queue: reservation.queue.clone(),
                local_queue: record.local_queue(),
                usage: reservation.usage.clone(),
                reserved_at: record.created_at,
                is_assumed: false,
                is_admitted: true,
                is_evicted: true,
                is_preemptible: true,
                awaits_pods: false,
            }));
        }
        if let Some(finish) = &record.finish {
            return QueueState::Finished(Route {
                cluster_queue: finish.queue.clone().or(route.cluster_queue),
                ..route
            });
        }
        let (status, owner) = (record.status(), self.owner(record));
        let job = match owner {
            Owner::Job(job) if !self.settings.is_observer => job.record.live(),
            _ => None,
        };
        if let Some(admission) = status.reservation() {
            let pods = self.pods.summary(&record.revision.key);
            let is_volcanos = record.controller.as_deref().is_some_and(|controller| controller.is_a(VOLCANO_JOB));
            // Kueue's rule, for jobs whose pods berth cannot see.
            let is_out_of_sight = matches!(owner, Owner::Outside) && !is_volcanos && pods == PodSummary::default();
            if status.is_deactivated() && (self.settings.is_observer || is_out_of_sight) {
                return QueueState::Nowhere;
            }
            let has_ended = match owner {
                Owner::Job(job) => matches!(job.record.state, State::Finished(..)),
                _ => entry.end.is_some() || record.is_orphan,
            };
            let can_be_stopped = !entry.is_unreadable
                && self.unseen_job_kind(record).is_none()
                && !matches!(owner, Owner::Job(job) if matches!(job.record.state, State::Unreadable))
                && !(record.is_orphan && (pods.any_running || self.settings.is_rehearsal));
            return QueueState::Holding(Arc::new(ReservingWorkload {
                ordering_key: record.ordering_key(&status, &self.settings),
                queue: admission.cluster_queue.clone(),
                local_queue: record.local_queue(),
                usage: self
                    .with_request_defaults(record, |around| record.usage(admission, reclaimable(&status, job), around)),
                reserved_at: status.since("QuotaReserved").unwrap_or(record.created_at),
                is_assumed: false,
                is_admitted: status.is_admitted(),
                is_evicted: status.eviction().is_some()
                    || entry.eviction.is_some()
                    || record.deleted_at.is_some()
                    || (has_ended && pods != PodSummary::default()),
                is_preemptible: can_be_stopped,
                awaits_pods: (status.is_admitted() || status.are_checks_ready())
                    && !is_true(&status.conditions, "PodsReady"),
            }));
        }
        if !record.is_active || record.deleted_at.is_some() || entry.is_unreadable || self.settings.is_observer {
            return QueueState::Nowhere;
        }
        if let Some(kind) = self.unseen_job_kind(record) {
            return QueueState::Aside(route, Some(Box::new(PendingReason::JobKindUnseen(kind.definition_name()))));
        }
        let is_backed = match (owner, job) {
            (Owner::Outside, _) => !record.is_orphan,
            (Owner::Job(owner), Some(live)) => {
                let queue = self.queue_of(&owner.record, live);
                // A job that still has what an earlier admission added is stopped first.
                live.deleted_at.is_none()
                    && live.next_stop(false).is_none()
                    && queue.is_some()
                    && !jobs::differs(live, queue.as_ref(), record, &status)
            }
            _ => false,
        };
        if !is_backed || entry.end.is_some() || is_in_transition(&status) {
            return QueueState::Aside(route, None);
        }
        match self.apply(entry, &status, job, now) {
            // The server has refused a write on it, so its quota is better used by the next.
            Ok(_) if entry.pending_write.is_backing_off(now) => QueueState::Aside(route, None),
            Ok(queue_state) => queue_state,
            Err(wait) => QueueState::Aside(route, Some(Box::new(wait))),
        }
    }

    fn apply(
        &self,
        Entry { record, booking, .. }: &Entry,
        status: &WorkloadStatus,
        job: Option<&ActiveJob>,
        now: Timestamp,
    ) -> Result<QueueState, PendingReason> {
        if let Some(blocker) = job.and_then(|job| job.blocker.as_deref()).or(record.blocker.as_deref()) {
            return Err(blocker.clone());
        }
        let mut requests = self.with_request_defaults(record, |around| {
            TotalRequests::of(&record.sets, reclaimable(status, job), around)
        })?;
        let name = self.open_queue(record)?;
        let spec =
            &self.cache.queues.by_name.get(&name).ok_or_else(|| PendingReason::QueueMissing(name.to_string()))?.spec;
        let labels = self.catalog.namespaces.get(&record.revision.key.namespace);
        if !spec.namespace_selector.as_ref().zip(labels).is_some_and(|(selector, labels)| selects(selector, labels)) {
            return Err(PendingReason::NamespaceNotSelected(name));
        }
        if let Some(time) = status.requeue_at().filter(|time| now < *time) {
            return Err(PendingReason::BackingOff(time));
        }
        if let Some(retry) = retrying_checks(status) {
            return Err(PendingReason::CheckRetry(retry));
        }
        // A hold that is over is lifted by the next write. Waiting for that would let those behind take the quota.
        if let Some(held) = find_false(&status.conditions, "Requeued").filter(|it| !is_hold_temporary(&it.reason)) {
            return Err(PendingReason::Held(held.reason.clone()));
        }
        match booking {
            // Its own hours are committed already, and must not count against it.
            Some(booking) => {
                let sets = requests.sets.iter_mut().zip(&booking.pending.requests.sets);
                sets.for_each(|(set, booked)| set.barred.clone_from(&booked.barred));
            }
            None => self.apply_budgets(record, &name, &mut requests)?,
        }
        let pending = PendingWorkload {
            ordering_key: record.ordering_key(status, &self.settings),
            queue: name,
            requests: Arc::new(requests),
        };
        let is_strict = spec.queueing_strategy == QueueingStrategy::StrictFIFO;
        Ok(QueueState::InLine { pending: Box::new(pending), local_queue: record.queue.clone(), is_strict })
    }

    /// The ClusterQueue that a Workload's LocalQueue leads to, if both admit.
    pub(super) fn open_queue(&self, record: &WorkloadRecord) -> Result<Name, PendingReason> {
        if record.queue.is_empty() {
            return Err(PendingReason::QueueMissing("spec.queueName is not set".into()));
        }
        self.accounts().resolve(&record.local_queue()).map(|queue| queue.name.clone()).map_err(|problem| {
            let what = format!("LocalQueue {} {}", record.queue, problem.message);
            match problem.reason {
                "NotFound" | "ClusterQueueDoesNotExist" => PendingReason::QueueMissing(what),
                _ => PendingReason::QueueInactive(what),
            }
        })
    }
}

/// The lower of what is stored and what the job says now: pods that a restart brings back count at once.
fn reclaimable(status: &WorkloadStatus, job: Option<&ActiveJob>) -> impl Fn(&PodSet) -> u32 {
    move |set| status.reclaimable(&set.name).min(job.map_or(u32::MAX, |job| jobs::reclaimable(job, set)))
}

/// Something else is to be written to it first, by berth or, while it is on hold, by its job's controller.
fn is_in_transition(status: &WorkloadStatus) -> bool {
    status.admission.is_some()
        || is_true(&status.conditions, "DeactivationTarget")
        || conditions::find(&status.conditions, "QuotaReserved").is_some_and(|it| it.reason == "OnHold")
        || status.admission_checks.iter().any(|check| check.state == CheckState::Rejected)
}
