//! The next status of a Workload, and the news that goes with it.

use std::collections::BTreeSet;

use berth_api::Name;
use berth_api::kueue::{Admission, CheckState, CheckStatus, EvictionCount, PodSetRequest, WorkloadStatus};
use berth_core::conditions::{self, Stamp, is_true};
use berth_core::write::{Change, Event, merge_patch};
use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::TotalRequests;
use super::record::{Status, WorkloadRecord};
use crate::action::{Effects, Milestone, Sample};
use crate::pending_reason::PendingReason;
use crate::resources::{self, Amount};

/// Kueue's name, so that what it wrote can be cleared, and it can clear what berth wrote.
const MANAGER: &str = "kueue-admission";
const OWN_CONDITIONS: [&str; 8] =
    ["QuotaReserved", "Admitted", "Evicted", "Preempted", "Requeued", "PodsReady", "DeactivationTarget", "Finished"];

/// An eviction that follows from other Workloads, not from this one's own state.
#[derive(Clone, Debug)]
pub(crate) enum Eviction {
    Preempted {
        by_queue: Name,
        reason: &'static str,
        message: String,
    },
    /// It holds quota that has been given to others.
    Overdrawn(&'static str),
    OverBudget(String),
}

pub(crate) struct Draft<'a> {
    pub record: &'a WorkloadRecord,
    pub status: WorkloadStatus,
    pub effects: Effects,
    pub now: Timestamp,
    stored: &'a WorkloadStatus,
}

impl<'a> Draft<'a> {
    pub(crate) fn new(record: &'a WorkloadRecord, stored: &'a WorkloadStatus, now: Timestamp) -> Self {
        Self { record, status: stored.clone(), effects: Effects::default(), now, stored }
    }

    pub(crate) fn is_changed(&self) -> bool {
        self.status != *self.stored
    }

    /// Whether it evicts a Workload that has quota, or sets out to deactivate it.
    pub(crate) fn stops_job(&self) -> bool {
        let is_new = |r#type| is_true(&self.status.conditions, r#type) && !is_true(&self.stored.conditions, r#type);
        self.record.is_reserved && (is_new("Evicted") || is_new("DeactivationTarget"))
    }

    /// An apply cannot remove what another manager also owns. So a merge patch is used to drop a check, whose
    /// controller owns part of it, and when an apply has had no effect.
    pub(crate) fn into_change(mut self, apply_had_no_effect: bool) -> (Change, Effects) {
        let is_kept = |check: &CheckStatus| self.status.admission_checks.iter().any(|kept| kept.name == check.name);
        if apply_had_no_effect || !self.stored.admission_checks.iter().all(is_kept) {
            return (Change::MergeStatus(merge_patch(&json!(self.stored), &json!(self.status))), self.effects);
        }
        self.status.conditions.retain(|condition| OWN_CONDITIONS.contains(&condition.r#type.as_str()));
        self.status.reclaimable_pods.clear();
        (Change::ApplyStatus { manager: MANAGER, status: json!(self.status) }, self.effects)
    }

    /// Leaves a condition alone if its status and reason are these already.
    pub(crate) fn ensure(&mut self, r#type: &str, holds: bool, reason: &str, message: &str) -> bool {
        let present = conditions::find(&self.status.conditions, r#type);
        let is_new = present.is_none_or(|present| (present.status == "True") != holds || present.reason != reason);
        if is_new {
            self.set(r#type, holds, reason, message);
        }
        is_new
    }

    fn set(&mut self, r#type: &str, holds: bool, reason: &str, message: &str) {
        let stamp = Stamp { now: self.now, generation: self.record.generation };
        stamp.set(&mut self.status.conditions, r#type, holds.into(), reason, message);
    }

    fn tell(&mut self, reason: &str, message: &str) {
        self.effects.events.push(Event::normal(self.record.reference(), reason, message));
    }

    fn sample(&mut self, milestone: Milestone) {
        let Some(admission) = &self.status.admission else { return };
        self.effects.samples.push(Sample {
            cluster_queue: admission.cluster_queue.clone(),
            local_queue: self.record.local_queue(),
            priority_class: self.record.priority_class.as_ref().map(|class| class.name.clone()).unwrap_or_default(),
            milestone,
        });
    }

    fn elapsed_since(&self, time: Option<Timestamp>) -> SignedDuration {
        time.map(|time| self.now.duration_since(time)).unwrap_or_default().max(SignedDuration::ZERO)
    }

    fn waited(&self) -> SignedDuration {
        self.elapsed_since(self.status.since("Requeued").or(Some(self.record.created_at)))
    }

    pub(crate) fn reserve(&mut self, admission: Admission, checks: &BTreeSet<Name>) {
        let message = format!("Quota reserved in ClusterQueue {}", admission.cluster_queue);
        self.status.admission = Some(admission);
        self.status.resource_requests.clear();
        self.set("QuotaReserved", true, "QuotaReserved", &message);
        for past in ["Evicted", "Preempted"] {
            if let Some(was) = conditions::find_true(&self.status.conditions, past) {
                self.set(past, false, "QuotaReserved", &format!("Previously: {}", was.message));
            }
        }
        self.effects.decisions.push("reserve");
        self.tell("QuotaReserved", &format!("{message}, after {} s", self.waited().as_secs()));
        self.sample(Milestone::Reserved { waited: self.waited() });
        self.list_checks(checks);
    }

    pub(crate) fn admit_if_checked(&mut self) {
        let Some(queue) = self.status.reservation().map(|given| given.cluster_queue.clone()) else { return };
        if self.status.is_admitted() {
            return;
        }
        if !self.status.are_checks_ready() {
            if conditions::find(&self.status.conditions, "Admitted").is_some() {
                self.ensure("Admitted", false, "UnsatisfiedChecks", "Not every admission check is Ready");
            }
            return;
        }
        let message = format!("Admitted by ClusterQueue {queue}");
        self.set("Admitted", true, "Admitted", &message);
        self.effects.decisions.push("admit");
        self.tell("Admitted", &message);
        let for_checks =
            self.status.admission_checks.first().map(|_| self.elapsed_since(self.status.since("QuotaReserved")));
        self.sample(Milestone::Admitted { waited: self.waited(), for_checks });
    }

    /// Makes the list hold these checks and no others. New ones are Pending.
    pub(crate) fn list_checks(&mut self, names: &BTreeSet<Name>) {
        let checks = &mut self.status.admission_checks;
        if checks.len() == names.len() && checks.iter().all(|check| names.contains(&check.name)) {
            return;
        }
        let entry = |name: &Name| checks.iter().find(|check| check.name == *name).cloned();
        *checks = names.iter().map(|name| entry(name).unwrap_or_else(|| pending(name, "", self.now))).collect();
    }

    pub(super) fn reset_checks(&mut self) {
        for check in self.status.admission_checks.iter_mut().filter(|check| check.state != CheckState::Pending) {
            *check = CheckStatus {
                retry_count: (check.state == CheckState::Retry)
                    .then(|| check.retry_count.unwrap_or(0).saturating_add(1)),
                requeue_after_seconds: check.requeue_after_seconds,
                unknown: check.unknown.clone(),
                ..pending(&check.name, &format!("Reset; it was {:?}", check.state), self.now)
            };
        }
    }

    pub(crate) fn evict_for(&mut self, eviction: &Eviction) {
        match eviction {
            Eviction::Preempted { by_queue, reason, message } => {
                self.set("Preempted", true, reason, message);
                self.tell("Preempted", message);
                self.sample(Milestone::Preempted { by_queue: by_queue.clone(), reason });
                self.evict("Preempted", "", message);
            }
            Eviction::OverBudget(message) => self.evict("BudgetExhausted", "", message),
            Eviction::Overdrawn(message) => self.evict("QuotaExceeded", "", message),
        }
    }

    /// The quota stays held until the job has stopped.
    pub(super) fn evict(&mut self, reason: &'static str, cause: &str, message: &str) {
        let shown =
            if reason == "Deactivated" && !cause.is_empty() { format!("{reason}DueTo{cause}") } else { reason.into() };
        self.set("Evicted", true, &shown, message);
        self.reset_checks();
        let counts = &mut self.status.scheduling_stats.get_or_insert_default().evictions;
        let earlier = counts.iter_mut().find(|it| it.reason == reason && it.underlying_cause == cause);
        let is_first = earlier.map(|earlier| earlier.count = earlier.count.saturating_add(1)).is_none();
        if is_first {
            counts.push(EvictionCount { reason: reason.into(), underlying_cause: cause.into(), count: 1 });
        }
        self.effects.decisions.push("evict");
        self.tell(&format!("EvictedDueTo{shown}"), message);
        self.sample(Milestone::Evicted { reason, cause: cause.into(), is_first });
    }

    /// Gives up the quota of an evicted Workload whose pods are gone.
    pub(crate) fn release(&mut self) {
        let Some(eviction) = self.status.eviction().cloned() else { return };
        let at_once = matches!(eviction.reason.as_str(), "Preempted" | "QuotaExceeded" | "BudgetExhausted");
        // Removed first, so that its time is that of this requeue.
        self.status.conditions.retain(|condition| condition.r#type != "Requeued");
        self.set("Requeued", at_once, &eviction.reason, &eviction.message);
        self.unreserve("Pending", &eviction.message);
        if eviction.reason == "DeactivatedDueToMaximumExecutionTimeExceeded" {
            self.status.accumulated_past_execution_time_seconds = None;
        }
    }

    pub(super) fn unreserve(&mut self, reason: &str, message: &str) {
        if self.status.is_admitted() {
            let ran = i32::try_from(self.elapsed_since(self.status.since("Admitted")).as_secs()).unwrap_or(i32::MAX);
            let total = self.status.accumulated_past_execution_time_seconds.get_or_insert(0);
            *total = total.saturating_add(ran);
        }
        if conditions::find(&self.status.conditions, "Admitted").is_some() {
            let reason =
                if self.status.are_checks_ready() { "NoReservation" } else { "NoReservationUnsatisfiedChecks" };
            self.set("Admitted", false, reason, "It has no quota");
        }
        if conditions::find(&self.status.conditions, "PodsReady").is_some() {
            self.await_start();
        }
        self.status.admission = None;
        self.set("QuotaReserved", false, reason, message);
        self.effects.decisions.push("release");
    }

    pub(crate) fn await_start(&mut self) {
        self.ensure("PodsReady", false, "WaitForStart", "Not every pod is ready or has succeeded");
    }

    /// Follows the pods of an admitted job.
    pub(crate) fn observe_pods(&mut self, are_ready: bool) {
        let present = conditions::find(&self.status.conditions, "PodsReady");
        let was_ready = present.is_some_and(|it| it.status == "True" || it.reason == "WaitForRecovery");
        match (are_ready, was_ready) {
            (true, _) if is_true(&self.status.conditions, "PodsReady") => {}
            (true, true) => self.set("PodsReady", true, "Recovered", "Every pod is ready again"),
            (true, false) => {
                self.set("PodsReady", true, "Started", "Every pod is ready or has succeeded");
                self.sample(Milestone::Ready { waited: self.waited() });
            }
            (false, true) => drop(self.ensure("PodsReady", false, "WaitForRecovery", "A pod is no longer ready")),
            (false, false) => self.await_start(),
        }
    }

    pub(crate) fn finish(&mut self, reason: &str, message: &str) {
        self.set("Finished", true, reason, message);
        self.effects.decisions.push("finish");
        self.sample(Milestone::Finished);
    }

    pub(crate) fn explain(&mut self, wait: &PendingReason) {
        let present = conditions::find_false(&self.status.conditions, "QuotaReserved");
        if !present.is_some_and(|present| present.reason == wait.reason() && wait.is_told_by(&present.message)) {
            self.set("QuotaReserved", false, wait.reason(), &wait.to_string());
            self.effects.events.push(Event::warning(self.record.reference(), wait.reason(), wait.to_string()));
        }
    }

    pub(crate) fn state_requests(&mut self, requests: &TotalRequests) {
        let requests = requests.sets.iter().map(|set| {
            let total =
                |(name, each): &(Name, Amount)| (name.clone(), resources::text(name, each * Amount::from(set.count)));
            PodSetRequest { name: set.name.clone(), resources: set.per_pod.iter().map(total).collect() }
        });
        self.status.resource_requests = requests.collect();
    }
}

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
