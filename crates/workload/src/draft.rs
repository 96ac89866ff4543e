//! The next status of a Workload, with the Events and metric samples that go with writing it.

use std::collections::BTreeSet;

use berth_api::Name;
use berth_api::kueue::{Admission, CheckState, CheckStatus, EvictionCount, PodSetRequest, WorkloadStatus};
use berth_api::meta::{Condition, ObjectReference, Revision};
use berth_core::conditions::{self, Stamp};
use berth_core::truncated;
use berth_core::write::{Change, Event, merge_patch};
use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use crate::action::{Effects, Sample, Transition};
use crate::conditions::{
    AdmittedReason, ConditionType, DeactivationCause, EvictionReason, FinishReason, PodsReadyReason, StatusReadings,
    UnreservedReason,
};
use crate::mention::party_to_preemption;
use crate::pending_reason::{PendingKind, PendingReason};
use crate::preemption_chain::ChainDepth;
use crate::record::WorkloadRecord;
use crate::requests::TotalRequests;
use crate::resources;
use crate::resources::Amount;
use crate::stored_decisions::{chain_reason, pending_kind};

/// The field manager of status writes. It is Kueue's, so that each program can clear the fields that the other wrote.
pub const ADMISSION_MANAGER: &str = "kueue-admission";
/// The reason of `QuotaReserved=True`, and of the `Evicted=False` and `Preempted=False` that come with it.
const RESERVED_REASON: &str = "QuotaReserved";

/// An eviction that is decided because of other Workloads or a Budget, and not from this Workload's own state.
#[derive(Clone, Debug)]
pub enum Eviction {
    Preempted {
        by: ObjectReference,
        by_queue: Name,
        reason: &'static str,
        message: String,
        depth: ChainDepth,
    },
    /// The Workload holds quota that has also been given to others. The text is the eviction's message.
    QuotaExceeded(&'static str),
    /// A Budget that is set to drain has no hours left. The text is the eviction's message.
    OverBudget(String),
    /// Nodes of its placement have failed, and cannot be replaced. The text is the eviction's message.
    NodeFailures(String),
}

/// A copy of a Workload's status that is edited in memory, and then stored with one write.
pub struct Draft<'a> {
    pub record: &'a WorkloadRecord,
    pub status: WorkloadStatus,
    pub effects: Effects,
    pub now: Timestamp,
    /// The execution time of the slice that the Workload replaces, which it takes on when it is admitted.
    pub inherited_seconds: Option<i32>,
    stored: &'a WorkloadStatus,
}

impl<'a> Draft<'a> {
    pub fn new(record: &'a WorkloadRecord, stored: &'a WorkloadStatus, now: Timestamp) -> Self {
        Self { record, status: stored.clone(), effects: Effects::default(), now, inherited_seconds: None, stored }
    }

    pub fn is_changed(&self) -> bool {
        self.status != *self.stored
    }

    /// Whether the draft newly evicts a Workload that has quota, or starts to deactivate it.
    pub fn stops_job(&self) -> bool {
        let is_new = |r#type| self.status.is_true(r#type) && !self.stored.is_true(r#type);
        self.record.is_reserved && (is_new(ConditionType::Evicted) || is_new(ConditionType::DeactivationTarget))
    }

    /// Turns the draft into a status write, which is normally a server-side apply.
    ///
    /// An apply cannot remove a field that another manager also owns. So a merge patch is used to drop an admission
    /// check, whose controller owns part of it, and after an apply has had no effect.
    pub(crate) fn into_change(mut self, apply_had_no_effect: bool) -> (Change, Effects) {
        let is_kept = |check: &CheckStatus| self.status.admission_checks.iter().any(|kept| kept.name == check.name);
        if apply_had_no_effect || !self.stored.admission_checks.iter().all(is_kept) {
            return (Change::MergeStatus(merge_patch(&json!(self.stored), &json!(self.status))), self.effects);
        }
        self.status.conditions.retain(|condition| ConditionType::parse(&condition.r#type).is_some());
        self.status.reclaimable_pods.clear();
        (Change::ApplyStatus { manager: ADMISSION_MANAGER, status: json!(self.status) }, self.effects)
    }

    /// Sets a condition unless it has this status and reason already. Returns whether it was set.
    pub fn set_condition_if_changed(
        &mut self,
        r#type: ConditionType,
        is_true: bool,
        reason: &str,
        message: &str,
    ) -> bool {
        let present = self.status.condition(r#type);
        let is_new = present.is_none_or(|present| (present.status == "True") != is_true || present.reason != reason);
        if is_new {
            self.set_condition(r#type, is_true, reason, message);
        }
        is_new
    }

    fn set_condition(&mut self, r#type: ConditionType, is_true: bool, reason: &str, message: &str) {
        let stamp = Stamp { now: self.now, generation: self.record.generation };
        stamp.set(&mut self.status.conditions, r#type.name(), is_true.into(), reason, message);
    }

    pub fn remove_condition(&mut self, r#type: ConditionType) {
        self.status.conditions.retain(|condition| condition.r#type != r#type.name());
    }

    /// Sets `QuotaReserved=False`, and the condition `PendingReason` if a `kind` is given.
    fn set_unreserved(&mut self, kind: Option<PendingKind>, message: &str) {
        let reason = kind.map_or(UnreservedReason::Pending, PendingKind::unreserved_reason);
        self.set_condition(ConditionType::QuotaReserved, false, reason.name(), message);
        self.remove_condition(ConditionType::PendingReason);
        if let (Some(kind), Some(unreserved)) = (kind, self.status.condition(ConditionType::QuotaReserved)) {
            // It has the time of QuotaReserved, by which a reader knows that the two belong together.
            let condition = Condition {
                r#type: ConditionType::PendingReason.name().into(),
                status: "True".into(),
                reason: kind.name().into(),
                message: String::new(),
                ..unreserved.clone()
            };
            self.status.conditions.push(condition);
        }
    }

    fn add_event(&mut self, reason: &str, message: &str) {
        self.effects.events.push(Event::normal(self.record.reference(), reason, message));
    }

    /// Records a transition for the metrics. A Workload without an admission has no ClusterQueue to count it under.
    fn sample(&mut self, transition: Transition) {
        let Some(admission) = &self.status.admission else { return };
        self.effects.samples.push(Sample::of(self.record, admission.cluster_queue.clone(), transition));
    }

    fn elapsed_since(&self, time: Option<Timestamp>) -> SignedDuration {
        time.map(|time| self.now.duration_since(time)).unwrap_or_default().max(SignedDuration::ZERO)
    }

    /// The time since the Workload was created or last requeued.
    fn waited(&self) -> SignedDuration {
        self.elapsed_since(self.status.since(ConditionType::Requeued).or(Some(self.record.created_at)))
    }

    /// Gives the Workload a quota reservation, and lists the admission checks that it must pass.
    pub fn reserve(&mut self, admission: Admission, checks: &BTreeSet<Name>) {
        let message = format!("Quota reserved in ClusterQueue {}", admission.cluster_queue);
        self.note_if_gate_is_cleared();
        self.status.admission = Some(admission);
        self.status.resource_requests.clear();
        self.set_condition(ConditionType::QuotaReserved, true, RESERVED_REASON, &message);
        self.remove_condition(ConditionType::PendingReason);
        self.remove_condition(ConditionType::PreemptionChain);
        for past in [ConditionType::Evicted, ConditionType::Preempted] {
            if let Some(was) = self.status.true_condition(past) {
                self.set_condition(past, false, RESERVED_REASON, &format!("Previously: {}", was.message));
            }
        }
        self.effects.decisions.push("reserve");
        self.add_event("QuotaReserved", &format!("{message}, after {} s", self.waited().as_secs()));
        self.sample(Transition::Reserved { waited: self.waited() });
        self.sync_admission_checks(checks);
    }

    /// Sets `Admitted=True` if the Workload has a reservation and every admission check is Ready.
    pub fn admit_if_checked(&mut self) {
        let Some(queue) = self.status.reservation().map(|admission| admission.cluster_queue.clone()) else { return };
        if self.status.is_admitted() {
            return;
        }
        if !self.status.are_checks_ready() {
            if self.status.condition(ConditionType::Admitted).is_some() {
                self.set_condition_if_changed(
                    ConditionType::Admitted,
                    false,
                    AdmittedReason::UnsatisfiedChecks.name(),
                    "Not every admission check is Ready",
                );
            }
            return;
        }
        if self.status.has_delayed_placement() {
            let reason = AdmittedReason::PendingDelayedTopologyRequests.name();
            self.set_condition_if_changed(ConditionType::Admitted, false, reason, "Its pods have yet to be placed");
            return;
        }
        if self.inherited_seconds.is_some() {
            self.status.accumulated_past_execution_time_seconds = self.inherited_seconds;
        }
        let message = format!("Admitted by ClusterQueue {queue}");
        self.set_condition(ConditionType::Admitted, true, AdmittedReason::Admitted.name(), &message);
        self.effects.decisions.push("admit");
        self.add_event("Admitted", &message);
        let for_checks = self
            .status
            .admission_checks
            .first()
            .map(|_| self.elapsed_since(self.status.since(ConditionType::QuotaReserved)));
        self.sample(Transition::Admitted { waited: self.waited(), for_checks });
    }

    /// Makes `status.admissionChecks` hold these checks and no others. New ones are Pending.
    pub fn sync_admission_checks(&mut self, names: &BTreeSet<Name>) {
        let checks = &mut self.status.admission_checks;
        if checks.len() == names.len() && checks.iter().all(|check| names.contains(&check.name)) {
            return;
        }
        let entry = |name: &Name| checks.iter().find(|check| check.name == *name).cloned();
        *checks = names.iter().map(|name| entry(name).unwrap_or_else(|| pending(name, "", self.now))).collect();
    }

    /// Sets every admission check back to Pending, and counts a retry for each that asked for one.
    pub fn reset_checks(&mut self) {
        for check in self.status.admission_checks.iter_mut().filter(|check| check.state != CheckState::Pending) {
            *check = CheckStatus {
                retry_count: (check.state == CheckState::Retry)
                    .then(|| check.retry_count.unwrap_or(0).saturating_add(1)),
                requeue_after_seconds: check.requeue_after_seconds,
                unknown: check.unknown.clone(),
                ..pending(&check.name, &format!("Reset to Pending; it was {:?}", check.state), self.now)
            };
        }
    }

    /// Marks the Workload as evicted, with the conditions that go with this kind of eviction.
    pub fn evict_for(&mut self, eviction: &Eviction) {
        match eviction {
            Eviction::Preempted { by, by_queue, reason, message, depth } => {
                self.remove_condition(ConditionType::PreemptionChain);
                let mut message = message.clone();
                if let Some(link) = chain_reason(*depth) {
                    message += &format!("; link {} of a chain of preemptions", depth.0);
                    self.set_condition(
                        ConditionType::PreemptionChain,
                        true,
                        &link,
                        "The Workload that preempted this one had itself been preempted",
                    );
                }
                self.set_condition(ConditionType::Preempted, true, reason, &message);
                self.add_event("Preempted", &message);
                let Revision { key, uid, .. } = &self.record.revision;
                let queue = self.status.admission.as_ref().map_or("", |admission| &admission.cluster_queue);
                let told = format!("Preempted {}", party_to_preemption(key, uid, queue, &by.namespace));
                self.effects.events.push(Event::normal(by.clone(), "PreemptedWorkload", told));
                self.sample(Transition::Preempted { by_queue: by_queue.clone(), reason });
                self.evict(EvictionReason::Preempted, "", &message);
            }
            Eviction::OverBudget(message) => self.evict(EvictionReason::BudgetExhausted, "", message),
            Eviction::NodeFailures(message) => self.evict(EvictionReason::NodeFailures, "", message),
            Eviction::QuotaExceeded(message) => self.evict(EvictionReason::QuotaExceeded, "", message),
        }
    }

    /// Marks the Workload as evicted. It keeps its quota until its job has stopped.
    pub fn evict(&mut self, reason: EvictionReason, cause: &str, message: &str) {
        let shown = reason.with_cause(cause);
        self.set_condition(ConditionType::Evicted, true, &shown, message);
        self.reset_checks();
        self.status.unhealthy_nodes.clear();
        let counts = &mut self.status.scheduling_stats.get_or_insert_default().evictions;
        let earlier = counts.iter_mut().find(|it| it.reason == reason.name() && it.underlying_cause == cause);
        let is_first = earlier.map(|earlier| earlier.count = earlier.count.saturating_add(1)).is_none();
        if is_first {
            counts.push(EvictionCount { reason: reason.name().into(), underlying_cause: cause.into(), count: 1 });
        }
        self.effects.decisions.push("evict");
        self.add_event(&format!("EvictedDueTo{shown}"), message);
        let since_ready = self.status.since(ConditionType::PodsReady).map(|time| self.elapsed_since(Some(time)));
        self.sample(Transition::Evicted { reason, cause: cause.into(), is_first, since_ready });
    }

    /// Gives up the quota of an evicted Workload whose pods are gone.
    pub fn release(&mut self) {
        let Some(eviction) = self.status.eviction().cloned() else { return };
        let is_requeued_at_once = matches!(
            EvictionReason::of(&eviction),
            Some(
                EvictionReason::Preempted
                    | EvictionReason::NodeFailures
                    | EvictionReason::QuotaExceeded
                    | EvictionReason::BudgetExhausted
                    | EvictionReason::Held
            )
        );
        // It is removed first, so that its time is that of this requeue.
        self.remove_condition(ConditionType::Requeued);
        self.set_condition(ConditionType::Requeued, is_requeued_at_once, &eviction.reason, &eviction.message);
        self.unreserve(None, &eviction.message);
        let out_of_time = DeactivationCause::MaximumExecutionTimeExceeded;
        if eviction.reason == EvictionReason::Deactivated.with_cause(out_of_time.name()) {
            self.status.accumulated_past_execution_time_seconds = None;
        }
    }

    /// Removes the reservation, and adds the time for which the Workload was admitted to its past execution time.
    pub fn unreserve(&mut self, kind: Option<PendingKind>, message: &str) {
        if self.status.is_admitted() {
            let ran = i32::try_from(self.elapsed_since(self.status.since(ConditionType::Admitted)).as_secs())
                .unwrap_or(i32::MAX);
            let total = self.status.accumulated_past_execution_time_seconds.get_or_insert(0);
            *total = total.saturating_add(ran);
        }
        if self.status.condition(ConditionType::Admitted).is_some() {
            let reason = if self.status.are_checks_ready() {
                AdmittedReason::NoReservation
            } else {
                AdmittedReason::NoReservationUnsatisfiedChecks
            };
            self.set_condition(ConditionType::Admitted, false, reason.name(), "The Workload has no quota reservation");
        }
        if self.status.condition(ConditionType::PodsReady).is_some() {
            self.set_waiting_for_start();
        }
        self.status.admission = None;
        self.status.unhealthy_nodes.clear();
        self.set_unreserved(kind, message);
        self.effects.decisions.push("release");
    }

    /// Gives up any reservation, and keeps the Workload out of its queue until [`Self::end_hold`].
    pub fn hold(&mut self, message: &str) {
        if self.status.is_on_hold() {
            return;
        }
        if self.status.reservation().is_some() {
            self.reset_checks();
            self.unreserve(None, message);
        }
        self.remove_condition(ConditionType::PendingReason);
        self.set_condition(ConditionType::QuotaReserved, false, UnreservedReason::OnHold.name(), message);
    }

    /// Lets a Workload that is on hold be queued again.
    pub fn end_hold(&mut self, message: &str) {
        self.set_unreserved(None, message);
    }

    /// Sets `PodsReady=False`, from which the timeout for the job's start counts.
    pub fn set_waiting_for_start(&mut self) {
        let reason = PodsReadyReason::WaitForStart.name();
        self.set_condition_if_changed(
            ConditionType::PodsReady,
            false,
            reason,
            "Not every pod is ready or has succeeded",
        );
    }

    /// Brings `PodsReady` up to date, if the job runs under this Workload.
    pub fn observe_pods(&mut self, are_ready: bool) {
        if !self.status.is_admitted() || self.status.eviction().is_some() {
            return;
        }
        let (r#type, recovering) = (ConditionType::PodsReady, PodsReadyReason::WaitForRecovery.name());
        let was_ready = self.status.condition(r#type).is_some_and(|it| it.status == "True" || it.reason == recovering);
        match (are_ready, was_ready) {
            (true, _) if self.status.is_true(r#type) => {}
            (true, true) => {
                self.set_condition(r#type, true, PodsReadyReason::Recovered.name(), "Every pod is ready again");
            }
            (true, false) => {
                self.set_condition(
                    r#type,
                    true,
                    PodsReadyReason::Started.name(),
                    "Every pod is ready or has succeeded",
                );
                let since_admitted = self.elapsed_since(self.status.since(ConditionType::Admitted));
                self.sample(Transition::Ready { waited: self.waited(), since_admitted });
            }
            (false, true) => _ = self.set_condition_if_changed(r#type, false, recovering, "A pod is no longer ready"),
            (false, false) => self.set_waiting_for_start(),
        }
    }

    pub fn finish(&mut self, reason: FinishReason, message: &str) {
        self.remove_condition(ConditionType::PendingReason);
        self.set_condition(ConditionType::Finished, true, reason.name(), message);
        self.effects.decisions.push("finish");
    }

    /// Finishes a slice whose successor has been admitted.
    pub fn finish_as_replaced(&mut self, successor: &WorkloadRecord) {
        let (reason, by) = (FinishReason::WorkloadSliceReplaced, &successor.revision);
        let message = format!("Replaced by Workload {} (UID {}), because its job has grown", by.key.name, by.uid);
        self.finish(reason, &message);
        self.add_event(reason.name(), &message);
        self.sample(Transition::SliceReplaced);
    }

    /// Stores why the Workload is pending and adds an Event, unless its status gives that reason already.
    pub fn explain(&mut self, reason: &PendingReason) {
        let (kind, message) =
            (reason.kind(), reason.clone().seen_from(&self.record.revision.key.namespace).to_string());
        let stored_message = self.status.condition(ConditionType::QuotaReserved).map(|it| it.message.as_str());
        let is_stored = pending_kind(&self.status) == Some(kind)
            && (kind.has_volatile_details() || stored_message == Some(truncated(&message, conditions::MESSAGE_BYTES)));
        if !is_stored {
            self.note_if_gate_is_cleared();
            self.set_unreserved(Some(kind), &message);
            // A gate or a hold is somebody's wish, and nothing to warn of.
            let is_wanted = matches!(reason, PendingReason::Gated(_) | PendingReason::HeldByOwner);
            let event = if is_wanted { Event::normal } else { Event::warning };
            self.effects.events.push(event(self.record.reference(), kind.unreserved_reason().name(), message));
        }
    }

    /// Adds an Event if the status names an admission gate that the Workload no longer has.
    fn note_if_gate_is_cleared(&mut self) {
        let was_gated = pending_kind(&self.status) == Some(PendingKind::AdmissionGated);
        if was_gated && self.record.inadmissible_reason.is_none() {
            self.add_event("AdmissionGateCleared", "Its admission is no longer gated");
        }
    }

    /// Notes which ResourceClaimTemplates a new reservation is charged for, so that a later swap can be told.
    pub fn set_claim_templates(&mut self, digest: Option<&str>) {
        match digest {
            Some(digest) => self.set_condition(ConditionType::ClaimTemplates, true, "Charged", digest),
            None => self.remove_condition(ConditionType::ClaimTemplates),
        }
    }

    /// Sets `status.resourceRequests` to the total requests of each pod set.
    pub fn set_resource_requests(&mut self, requests: &TotalRequests) {
        let requests = requests.pod_sets.iter().map(|set| {
            let total = |(name, each): &(Name, Amount)| {
                (name.clone(), resources::text(name, each * Amount::from(set.full_count())))
            };
            PodSetRequest {
                name: set.name.clone(),
                resources: set.per_pod.iter().chain(&set.undeclared).map(total).collect(),
            }
        });
        self.status.resource_requests = requests.collect();
    }
}

/// The status of an admission check that has just become Pending.
fn pending(name: &Name, message: &str, now: Timestamp) -> CheckStatus {
    CheckStatus {
        name: name.clone(),
        state: CheckState::Pending,
        message: message.into(),
        last_transition_time: now.into(),
        requeue_after_seconds: None,
        retry_count: None,
        pod_set_updates: Vec::new(),
        unknown: Default::default(),
    }
}
