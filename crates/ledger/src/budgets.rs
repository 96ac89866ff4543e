//! All Budgets: what each has left, which Workloads it makes wait, and the writes of its status.

use std::collections::{BTreeMap, BTreeSet};

use berth_api::Name;
use berth_api::ledger::{BUDGET, Budget, BudgetSpec, BudgetStatus, Decimal, WhenExhausted};
use berth_api::meta::{Key, Revision};
use berth_core::conditions::Stamp;
use berth_core::delay_queue::DelayQueue;
use berth_core::pending_write::PendingWrite;
use berth_core::work_queue::WorkQueue;
use berth_core::write::{Change, Outcome};
use berth_workload::action::{Action, Effects};
use berth_workload::record::{Second, WorkloadRecord};
use berth_workload::requests::{BudgetRefusal, TotalRequests};
use berth_workload::resources::Usage;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::account_key::AccountKey;
use crate::budget_rule::{Balance, BudgetRule, Shortfall, hours};
use crate::budget_status::{MissingTarget, Readiness, exhaustion_event, set_balance, set_ready};
use crate::meter::Meter;
use crate::units::{rate, to_timestamp};

/// The Budgets, with their balances as of the last review.
#[derive(Clone, Default)]
pub struct Budgets {
    all: BTreeMap<Key, BudgetEntry>,
    /// Whether usage, reservations or Budgets have changed since the last review.
    is_stale: bool,
    /// The next time at which a Budget renews or runs out, if nothing else changes.
    review_at: Option<Timestamp>,
    reviewed_at: Second,
    /// The version of the meter's records at the last review.
    reviewed_version: u64,
    /// The Budgets whose status is to be worked out, and written if it differs.
    to_report: WorkQueue<Key>,
    /// When to report a Budget again, because the write of its status has failed or has not come back through the
    /// watch.
    retry_timers: DelayQueue<Key>,
    /// The balances to show in metrics, with `None` for a Budget that is gone or invalid.
    reported_balances: Vec<(Key, Option<Balance>)>,
}

/// One version of one Budget, with what the last review found.
#[derive(Clone)]
struct BudgetEntry {
    revision: Revision,
    pending_write: PendingWrite,
    generation: i64,
    /// The validated spec, or what is wrong with it.
    rule: Result<BudgetRule, String>,
    /// The stored status.
    status: BudgetStatus,
    /// The latest status that was worked out for this version.
    wanted_status: Option<BudgetStatus>,
    balance: Balance,
    booked: Option<BookedSum>,
    missing_target: Option<MissingTarget>,
}

/// The usage that the records hold for a Budget's period. It is cached, so that an admission does not read the records.
#[derive(Clone, Copy)]
struct BookedSum {
    records_version: u64,
    /// The start of the period.
    start: Second,
    used: i128,
}

/// The quota that one Workload holds, by a stored or an assumed reservation.
pub struct HeldQuota<'a> {
    pub workload: &'a WorkloadRecord,
    pub cluster_queue: &'a Name,
    pub local_queue: &'a Key,
    pub usage: &'a Usage,
    pub is_evicted: bool,
}

/// What a review of the budgets asks of admission.
#[derive(Default)]
pub struct BudgetReview {
    /// The Workloads to evict, each with the message for its eviction.
    pub to_drain: Vec<(Key, String)>,
    /// Whether a Budget has more left than before, so that Workloads which waited for it may now be admitted.
    pub has_more_left: bool,
}

/// One Budget, as `kubectl berth` shows it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BudgetOverview {
    pub name: Name,
    pub cluster_queue: Option<Name>,
    /// The LocalQueue, as `namespace/name`.
    pub local_queue: Option<String>,
    /// The namespace, if the Budget covers a whole one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<Name>,
    pub resource: Name,
    pub flavor: Option<Name>,
    pub period: String,
    pub when_exhausted: String,
    pub hours: Decimal,
    pub used_hours: Decimal,
    /// A message that says which queue, resource or flavor the Budget names that does not exist.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub problem: Option<String>,
}

impl BudgetOverview {
    /// Whether the Budget limits the work of a namespace, whose LocalQueues feed these ClusterQueues.
    pub fn applies_to(&self, namespace: &Name, cluster_queues: &BTreeSet<Name>) -> bool {
        let of_local_queue = self.local_queue.as_ref().and_then(|it| it.split_once('/'));
        self.cluster_queue.as_ref().is_some_and(|queue| cluster_queues.contains(queue))
            || of_local_queue.is_some_and(|(own, _)| *namespace == own)
            || self.namespace.as_ref() == Some(namespace)
    }

    /// What the Budget covers, for a table.
    pub fn target(&self) -> String {
        let queue = self.cluster_queue.as_deref().or(self.local_queue.as_deref()).unwrap_or_default();
        self.namespace.as_ref().map_or_else(|| queue.into(), |namespace| format!("{namespace}/*"))
    }
}

impl Budgets {
    /// Takes in a version of a Budget. Returns whether it is new or has another spec, so that every Workload must be
    /// checked again.
    pub fn store(&mut self, Budget { metadata, spec, status }: Budget) -> bool {
        let (key, rule, status) = (metadata.key(), BudgetRule::read(spec), status.unwrap_or_default());
        let same = self.all.remove(&key).filter(|earlier| earlier.rule == rule && earlier.revision.uid == metadata.uid);
        let is_new = same.is_none();
        if same.as_ref().is_none_or(|earlier| earlier.generation != metadata.generation) {
            self.to_report.push(key.clone());
        }
        // The status that was written has arrived, so nothing needs a retry. One would only write newer figures before
        // their time.
        if same.as_ref().is_some_and(|earlier| earlier.wanted_status.as_ref() == Some(&status)) {
            self.retry_timers.cancel(&key);
        }
        let (balance, booked, missing_target) =
            same.map(|it| (it.balance, it.booked, it.missing_target)).unwrap_or_default();
        let entry = BudgetEntry {
            revision: metadata.revision(),
            pending_write: PendingWrite::default(),
            generation: metadata.generation,
            rule,
            status,
            wanted_status: None,
            balance,
            booked,
            missing_target,
        };
        self.all.insert(key, entry);
        self.is_stale = true;
        is_new
    }

    pub fn remove(&mut self, key: Key) {
        self.all.remove(&key);
        self.reported_balances.push((key, None));
    }

    /// Forgets the writes of an earlier term, and has every status worked out again.
    pub fn begin_term(&mut self) {
        self.all.values_mut().for_each(|budget| budget.pending_write = PendingWrite::default());
        self.report_all();
    }

    /// Notes that usage or reservations have changed, so that the next review works the balances out again.
    pub fn mark_stale(&mut self) {
        self.is_stale = true;
    }

    /// Has the status of every Budget worked out again, and written if it differs.
    pub fn report_all(&mut self) {
        self.all.keys().for_each(|key| self.to_report.push(key.clone()));
        self.is_stale = true;
    }

    /// Brings every balance up to the meter's time. `check` finds what a spec names that does not exist, and
    /// `held_quota` lists the quota that is held in the ClusterQueues that a spec bears on.
    pub fn review<'a>(
        &mut self,
        meter: &Meter,
        now: Timestamp,
        check: impl Fn(&BudgetSpec) -> Result<(), MissingTarget>,
        held_quota: impl Fn(&BudgetSpec) -> Vec<HeldQuota<'a>>,
    ) -> BudgetReview {
        while let Some(key) = self.retry_timers.pop_due(now) {
            self.to_report.push(key);
        }
        let (second, mut review) = (now.as_second(), BudgetReview::default());
        let is_same_version =
            std::mem::replace(&mut self.reviewed_version, meter.records_version()) == meter.records_version();
        if !std::mem::take(&mut self.is_stale) && self.reviewed_at == second && is_same_version {
            return review;
        }
        let mut review_at = None::<Second>;
        for (key, budget) in &mut self.all {
            let Ok(rule) = &budget.rule else { continue };
            let (start, renews_at) = rule.period(second);
            let mut balance = rule.balance(used_since(rule, start, meter, &mut budget.booked));
            let is_drained = rule.spec.when_exhausted == WhenExhausted::HoldAndDrain && balance.left() == 0;
            for held in held_quota(&rule.spec).into_iter().filter(|it| rule.covers(it.cluster_queue, it.local_queue)) {
                let rate = rule.rate_of(held.usage);
                balance.add_reservation(rate, held.workload.declared_seconds(second));
                if is_drained && rate > 0 && !held.is_evicted && held.workload.is_reserved {
                    let workload = held.workload.revision.key.clone();
                    review.to_drain.push((workload, Shortfall::Exhausted.message(&key.name)));
                }
            }
            let (earlier, missing_target) = (std::mem::replace(&mut budget.balance, balance), check(&rule.spec).err());
            review.has_more_left |= balance.uncommitted() > earlier.uncommitted() || balance.left() > earlier.left();
            let has_renewed = renews_at.is_some() && start > self.reviewed_at;
            if missing_target != budget.missing_target || (balance.left() == 0) != (earlier.left() == 0) || has_renewed
            {
                self.to_report.push(key.clone());
            }
            budget.missing_target = missing_target;
            review_at = [review_at, renews_at, balance.runs_out_at(second)].into_iter().flatten().min();
        }
        (self.review_at, self.reviewed_at) = (review_at.map(to_timestamp), second);
        review
    }

    /// The reasons why Budgets make a Workload wait, one for each that has too little left for it at its full size.
    pub fn refusals(
        &self,
        workload: &WorkloadRecord,
        cluster_queue: &Name,
        requests: &TotalRequests,
        now: Second,
    ) -> Vec<BudgetRefusal> {
        let refusal = |(key, budget): (&Key, &BudgetEntry)| {
            let rule = budget
                .rule
                .as_ref()
                .ok()
                .filter(|it| it.is_enforced() && it.covers(cluster_queue, &workload.local_queue()))?;
            let resource = &rule.spec.resource;
            let rate = rate(resource, requests.pod_sets.iter().map(|set| set.total(resource)).sum());
            let message = budget.balance.shortfall(rate, workload.declared_seconds(now))?.message(&key.name);
            Some(BudgetRefusal { resource: resource.clone(), flavor: rule.spec.flavor.clone(), message })
        };
        self.all.iter().filter_map(refusal).collect()
    }

    /// Counts a reservation that has just been assumed, without waiting for the next review.
    pub fn commit(&mut self, workload: &WorkloadRecord, account_key: &AccountKey, usage: &Usage, now: Second) {
        for BudgetEntry { rule, balance, .. } in self.all.values_mut() {
            if let Some(rule) =
                rule.as_ref().ok().filter(|it| it.covers(&account_key.cluster_queue, &account_key.local_queue))
            {
                balance.add_reservation(rule.rate_of(usage), workload.declared_seconds(now));
            }
        }
    }

    /// The next write of a Budget's status.
    pub fn next_action(&mut self, meter: &Meter, now: Timestamp) -> Option<Action> {
        loop {
            let key = self.to_report.pop()?;
            let Some(budget) = self.all.get_mut(&key) else { continue };
            self.reported_balances.push((key, budget.rule.is_ok().then_some(budget.balance)));
            if let Some(action) = budget.status_write(meter, now) {
                return Some(action);
            }
        }
    }

    /// Takes in the outcome of a status write.
    pub fn complete(&mut self, target: &Revision, outcome: Outcome, now: Timestamp) {
        let Some(budget) = self.all.get_mut(&target.key).filter(|budget| budget.revision == *target) else { return };
        let retry_at = budget.pending_write.complete(outcome, now);
        // A write that changes nothing is not retried, or a status that the CRD cannot hold would be sent for ever.
        if outcome != Outcome::Unchanged {
            self.retry_timers.schedule(target.key.clone(), retry_at);
        }
    }

    /// When a review or a retry is next due.
    pub fn next_time(&self) -> Option<Timestamp> {
        self.review_at.into_iter().chain(self.retry_timers.next_time()).min()
    }

    /// The balances that have been reported since the last call.
    pub fn take_reported_balances(&mut self) -> Vec<(Key, Option<Balance>)> {
        std::mem::take(&mut self.reported_balances)
    }

    /// Every valid Budget, for `kubectl berth`.
    pub fn overview(&self) -> Vec<BudgetOverview> {
        let overview = |(key, budget): (&Key, &BudgetEntry)| {
            let spec = &budget.rule.as_ref().ok()?.spec;
            Some(BudgetOverview {
                name: (*key.name).into(),
                cluster_queue: spec.cluster_queue.clone(),
                local_queue: spec.local_queue.as_ref().map(|it| format!("{}/{}", it.namespace, it.name)),
                namespace: spec.namespace.clone(),
                resource: spec.resource.clone(),
                flavor: spec.flavor.clone(),
                period: format!("{:?}", spec.period),
                when_exhausted: format!("{:?}", spec.when_exhausted),
                hours: hours(budget.balance.limit),
                used_hours: hours(budget.balance.used),
                problem: budget.missing_target.as_ref().map(|missing_target| missing_target.message.clone()),
            })
        };
        self.all.iter().filter_map(overview).collect()
    }
}

/// What a Budget has used from the midnight `start` until now. `booked` caches the part that the records hold.
fn used_since(rule: &BudgetRule, start: Second, meter: &Meter, booked: &mut Option<BookedSum>) -> i128 {
    let covers = |account_key: &AccountKey| rule.covers(&account_key.cluster_queue, &account_key.local_queue);
    let records_version = meter.records_version();
    let used = match booked.filter(|it| (it.records_version, it.start) == (records_version, start)) {
        Some(booked) => booked.used,
        None => meter.booked_since(covers, |flavor_resource| rule.counts(flavor_resource), start),
    };
    *booked = Some(BookedSum { records_version, start, used });
    used.saturating_add(meter.unbooked_since(covers, |flavor_resource| rule.counts(flavor_resource), start)).max(0)
}

impl BudgetEntry {
    fn readiness(&self, meter: &Meter) -> Readiness<'_> {
        match (&self.rule, &self.missing_target) {
            (Err(why), _) => Readiness::InvalidSpec(why),
            (Ok(_), _) if !meter.is_running() => Readiness::NoLedger,
            (Ok(_), Some(target)) => Readiness::MissingTarget(target),
            (Ok(rule), None) if rule.is_enforced() => Readiness::Enforcing,
            (Ok(_), None) => Readiness::WarningOnly,
        }
    }

    /// The write of the Budget's status, if that has changed and no earlier write blocks it.
    fn status_write(&mut self, meter: &Meter, now: Timestamp) -> Option<Action> {
        let stamp = Stamp { now, generation: self.generation };
        let mut status = self.status.clone();
        if let Ok(rule) = &self.rule {
            set_balance(&mut status, rule, &self.balance, stamp);
        }
        set_ready(&mut status, self.readiness(meter), stamp);
        let mut effects = Effects::default();
        effects.events.extend(exhaustion_event(&self.revision, &self.status, &status));
        let (patch, is_due) = (json!(status), status != self.status && !self.pending_write.blocks_writes(now));
        self.wanted_status = Some(status);
        if !is_due {
            return None;
        }
        self.pending_write.mark_sent();
        Some(Action::write(BUDGET, &self.revision, Change::MergeStatus(patch), effects))
    }
}
