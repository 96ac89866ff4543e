//! Every Budget: what it has left, which Workloads it refuses, and the writes of its status.

use std::collections::BTreeMap;

use berth_api::Name;
use berth_api::ledger::{BUDGET, Budget, BudgetSpec, BudgetStatus, Decimal, WhenExhausted};
use berth_api::meta::{Key, ObjectReference, Revision};
use berth_core::conditions::{Stamp, is_true};
use berth_core::delay_queue::DelayQueue;
use berth_core::pending_write::PendingWrite;
use berth_core::work_queue::WorkQueue;
use berth_core::write::{Change, Event, Outcome};
use berth_workload::action::{Action, Effects};
use berth_workload::record::{Second, WorkloadRecord};
use berth_workload::requests::{BudgetRefusal, TotalRequests};
use berth_workload::resources::Usage;
use jiff::Timestamp;
use serde::Serialize;
use serde_json::json;

use crate::account_key::AccountKey;
use crate::budget_rule::{Balance, BudgetDecision, BudgetRule, hours};
use crate::meter::Meter;
use crate::units::{rate, to_timestamp};

/// The budgets, with their balances as of the last review.
#[derive(Default)]
pub struct Budgets {
    all: BTreeMap<Key, BudgetEntry>,
    /// Whether usage, reservations or budgets have changed since the last review.
    is_stale: bool,
    /// When time alone next changes what a budget allows.
    review_at: Option<Timestamp>,
    reviewed_at: Second,
    /// The meter's edition at the last review.
    reviewed_version: u64,
    to_report: WorkQueue<Key>,
    retry_timers: DelayQueue<Key>,
    /// The balances to show in metrics. `None` for a budget that is gone or invalid.
    reported_balances: Vec<(Key, Option<Balance>)>,
}

/// One version of one Budget.
struct BudgetEntry {
    revision: Revision,
    pending_write: PendingWrite,
    generation: i64,
    /// The error says what is wrong with its spec.
    rule: Result<BudgetRule, String>,
    status: BudgetStatus,
    /// The latest status that was worked out for this version.
    wanted_status: Option<BudgetStatus>,
    balance: Balance,
    booked: Option<BookedSum>,
    missing_target: Option<MissingTarget>,
}

/// What the records hold of a budget's period. It is kept so that an admission does not go through them.
#[derive(Clone, Copy)]
struct BookedSum {
    records_version: u64,
    start: Second,
    used: i128,
}

/// Something that a budget names and that does not exist, so that the budget would never count anything.
#[derive(PartialEq, Eq)]
pub struct MissingTarget {
    /// The reason and message of `Ready=False`.
    pub reason: &'static str,
    pub message: String,
}

/// The quota that one Workload has now, stored or assumed.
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
    /// Whether a budget has more left than before, so that Workloads which it refused may now be admitted.
    pub has_more_left: bool,
}

/// One budget, as the plugin shows it.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct BudgetOverview {
    pub name: Name,
    pub cluster_queue: Option<Name>,
    /// As `namespace/name`.
    pub local_queue: Option<String>,
    pub resource: Name,
    pub flavor: Option<Name>,
    pub period: String,
    pub when_exhausted: String,
    pub hours: Decimal,
    pub used_hours: Decimal,
    /// What it names that does not exist.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub problem: Option<String>,
}

impl Budgets {
    /// Stores a version of a Budget. Returns whether its terms are new, so that every Workload must be judged again.
    pub fn store(&mut self, Budget { metadata, spec, status }: Budget) -> bool {
        let (key, rule, status) = (metadata.key(), BudgetRule::read(spec), status.unwrap_or_default());
        let same = self.all.remove(&key).filter(|earlier| earlier.rule == rule && earlier.revision.uid == metadata.uid);
        let is_new = same.is_none();
        if same.as_ref().is_none_or(|earlier| earlier.generation != metadata.generation) {
            self.to_report.push(key.clone());
        }
        // The timer is for a write that does not show. After one that does, it would only write newer figures.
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

    pub fn report_all(&mut self) {
        self.all.keys().for_each(|key| self.to_report.push(key.clone()));
        self.is_stale = true;
    }

    /// Brings every balance up to the meter's time. `check` says what a spec names that does not exist, and `held_quota`
    /// gives the quota that is held in the ClusterQueue which a spec leads to.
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
                    review
                        .to_drain
                        .push((held.workload.revision.key.clone(), format!("Budget {} has nothing left", key.name)));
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

    /// The budgets that have too little left for a Workload at its full size.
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
            let BudgetDecision::Refused(why) = budget.balance.decide(rate, workload.declared_seconds(now)) else {
                return None;
            };
            let message = format!("Budget {} {why}", key.name);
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

    /// Takes in how the write of a status has ended.
    pub fn complete(&mut self, target: &Revision, outcome: Outcome, now: Timestamp) {
        let Some(budget) = self.all.get_mut(&target.key).filter(|budget| budget.revision == *target) else { return };
        let retry_at = budget.pending_write.complete(outcome, now);
        // A status that the CRD cannot hold is not sent over and over.
        if outcome != Outcome::Unchanged {
            self.retry_timers.schedule(target.key.clone(), retry_at);
        }
    }

    pub fn next_time(&self) -> Option<Timestamp> {
        self.review_at.into_iter().chain(self.retry_timers.next_time()).min()
    }

    /// The balances that have been reported since the last call.
    pub fn take_reported_balances(&mut self) -> Vec<(Key, Option<Balance>)> {
        std::mem::take(&mut self.reported_balances)
    }

    /// Every valid budget, for a person who asks.
    pub fn overview(&self) -> Vec<BudgetOverview> {
        let overview = |(key, budget): (&Key, &BudgetEntry)| {
            let spec = &budget.rule.as_ref().ok()?.spec;
            Some(BudgetOverview {
                name: (*key.name).into(),
                cluster_queue: spec.cluster_queue.clone(),
                local_queue: spec.local_queue.as_ref().map(|it| format!("{}/{}", it.namespace, it.name)),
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

/// What a budget has used from the midnight `start` until now. `booked` keeps the part that the records hold.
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
    /// The write of its status, if that has changed and no write is under way.
    fn status_write(&mut self, meter: &Meter, now: Timestamp) -> Option<Action> {
        let stamp = Stamp { now, generation: self.generation };
        let mut status = match &self.rule {
            Ok(rule) => self.balance.status(rule, &self.status, stamp),
            Err(_) => self.status.clone(),
        };
        let (is_ready, reason, message) = match &self.rule {
            Err(why) => (false, "InvalidSpec", why.as_str()),
            Ok(_) if !meter.is_running() => (false, "NoLedger", "Usage is not counted: the UsageRecord CRD is missing"),
            Ok(_) if let Some(MissingTarget { reason, message }) = &self.missing_target => {
                (false, *reason, message.as_str())
            }
            Ok(rule) if rule.is_enforced() => (true, "Enforcing", "Workloads that would exceed this budget wait"),
            Ok(_) => (true, "WarningOnly", "Usage is counted, and no Workload waits for this budget"),
        };
        stamp.set(&mut status.conditions, "Ready", is_ready.into(), reason, message);
        let mut effects = Effects::default();
        if is_true(&status.conditions, "Exhausted") && !is_true(&self.status.conditions, "Exhausted") {
            let about = ObjectReference::to(BUDGET, &self.revision);
            effects.events.push(Event::warning(about, "BudgetExhausted", "Nothing is left in this period"));
        }
        let (patch, is_due) = (json!(status), status != self.status && !self.pending_write.blocks_writes(now));
        self.wanted_status = Some(status);
        if !is_due {
            return None;
        }
        self.pending_write.mark_sent();
        Some(Action::write(BUDGET, &self.revision, Change::MergeStatus(patch), effects))
    }
}
