//! Keeps budgets current, and holds or evicts Workloads for them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use berth_api::Name;
use berth_api::kueue::WORKLOAD;
use berth_api::ledger::{BUDGET, BudgetStatus, WhenExhausted};
use berth_api::meta::{Key, Metadata, ObjectReference, Revision};
use berth_core::conditions::{Stamp, is_true};
use berth_core::pending_write::PendingWrite;
use berth_core::work_queue::WorkQueue;
use berth_core::write::{Change, Event};
use jiff::Timestamp;
use serde_json::json;

use super::{Engine, Step};
use crate::action::Effects;
use crate::ledger::{self, Allowance, Balance, Second, Terms};
use crate::pending_reason::PendingReason;
use crate::queue_usage::ReservingWorkload;
use crate::resources::{Amount, PODS};
use crate::scheduler::PendingWorkload;
use crate::workload::{Eviction, PodSetRequests, TotalRequests, WorkloadRecord};

#[derive(Default)]
pub(super) struct Budgets {
    pub all: BTreeMap<Key, BudgetEntry>,
    /// Usage, holders or budgets have changed since the last review.
    pub is_stale: bool,
    /// When time alone changes a verdict.
    pub review_at: Option<Timestamp>,
    /// Workloads that a budget keeps from a flavor or from all.
    pub held: BTreeSet<Key>,
    pub to_report: WorkQueue<Key>,
    reviewed_at: Second,
    /// The meter's edition at that time.
    reviewed_edition: u64,
}

pub(super) struct BudgetEntry {
    pub revision: Revision,
    pub pending_write: PendingWrite,
    generation: i64,
    pub terms: Result<Terms, String>,
    status: BudgetStatus,
    /// The latest status that was worked out for this version.
    wanted_status: Option<BudgetStatus>,
    pub balance: Balance,
    booked: Option<BookedSum>,
    pub mismatch: Option<Mismatch>,
}

/// What the records hold of a budget's period. It is kept so that an admission does not go through them.
#[derive(Clone, Copy)]
struct BookedSum {
    edition: u64,
    start: Second,
    used: i128,
}

/// Something that a budget names and that does not exist, so that it would never hold anything.
#[derive(PartialEq, Eq)]
pub(super) struct Mismatch {
    reason: &'static str,
    pub message: String,
}

impl Budgets {
    pub(super) fn want_reports(&mut self) {
        self.all.keys().for_each(|key| self.to_report.push(key.clone()));
        self.is_stale = true;
    }
}

impl Engine {
    pub(super) fn store_budget(&mut self, metadata: &Metadata, terms: Result<Terms, String>, status: BudgetStatus) {
        let (key, budgets) = (metadata.key(), &mut self.budgets);
        let same =
            budgets.all.remove(&key).filter(|earlier| earlier.terms == terms && earlier.revision.uid == metadata.uid);
        if same.is_none() {
            budgets.to_report.push(key.clone());
            self.is_all_touched = true;
        }
        // The timer is for a write that does not show. After one that does, it would only write newer figures.
        if same.as_ref().is_some_and(|earlier| earlier.wanted_status.as_ref() == Some(&status)) {
            self.report_timers.cancel(&(BUDGET, key.clone()));
        }
        let (balance, booked, mismatch) = same.map(|it| (it.balance, it.booked, it.mismatch)).unwrap_or_default();
        let (revision, generation) = (metadata.revision(), metadata.generation);
        let entry = BudgetEntry {
            revision,
            pending_write: PendingWrite::default(),
            generation,
            terms,
            status,
            wanted_status: None,
            balance,
            booked,
            mismatch,
        };
        budgets.all.insert(key, entry);
        budgets.is_stale = true;
    }

    pub(super) fn remove_budget(&mut self, key: Key) {
        self.budgets.all.remove(&key);
        self.observations.budgets.push((key, None));
        self.is_all_touched = true;
    }

    fn holders_under<'a>(&'a self, terms: &'a Terms) -> impl Iterator<Item = &'a Arc<ReservingWorkload>> {
        let local = terms.spec.local_queue.as_ref().map(|it| Key::new(&it.namespace, &it.name));
        let queue = terms.spec.cluster_queue.as_ref().or_else(|| self.catalog.route(local.as_ref()?));
        let holders = queue.into_iter().flat_map(|queue| self.cache.queue_usage.holders(queue));
        holders.filter(|it| terms.covers(&it.queue, &it.local_queue) && terms.rate_of(&it.usage) > 0)
    }

    fn mismatch(&self, Terms { spec, .. }: &Terms) -> Result<(), Mismatch> {
        let mismatch = |reason, message| Mismatch { reason, message };
        let name = match &spec.local_queue {
            Some(local) => {
                let key = Key::new(&local.namespace, &local.name);
                let what =
                    if self.catalog.local_queues.contains_key(&key) { "cannot be read" } else { "does not exist" };
                self.catalog.route(&key).ok_or_else(|| mismatch("QueueNotFound", format!("LocalQueue {key} {what}")))?
            }
            None => &spec.cluster_queue.clone().unwrap_or_default(),
        };
        let no_queue = |what| mismatch("QueueNotFound", format!("ClusterQueue {name} {what}"));
        let stored = self.catalog.cluster_queues.get(&Key::new("", name)).ok_or_else(|| no_queue("does not exist"))?;
        let groups = &stored.spec.as_ref().map_err(|_| no_queue("cannot be read"))?.resource_groups;
        let listed = |names: Vec<&str>| if names.is_empty() { "none".into() } else { names.join(", ") };
        let resource = &spec.resource;
        let Some(group) = groups.iter().find(|group| group.covered_resources.contains(resource)) else {
            let covered = listed(groups.iter().flat_map(|it| &it.covered_resources).map(Name::as_str).collect());
            let message = format!("ClusterQueue {name} has no resource {resource:?}. It has: {covered}");
            return Err(mismatch("ResourceNotFound", message));
        };
        let Some(flavor) = &spec.flavor else { return Ok(()) };
        if !group.flavors.iter().any(|offered| offered.name == *flavor) {
            let offered = listed(group.flavors.iter().map(|it| it.name.as_str()).collect());
            let message = format!("ClusterQueue {name} has no flavor {flavor:?} for {resource}. It has: {offered}");
            return Err(mismatch("FlavorNotFound", message));
        }
        // An observer does not watch flavors.
        if !self.settings.is_observer && !self.catalog.flavors.contains_key(&Key::new("", flavor)) {
            return Err(mismatch("FlavorNotFound", format!("ResourceFlavor {flavor} does not exist")));
        }
        Ok(())
    }

    /// To be called when every holder is in the books.
    pub(super) fn review_budgets(&mut self, now: Timestamp) {
        let (second, edition) = (now.as_second(), self.meter.edition);
        let is_same_edition = std::mem::replace(&mut self.budgets.reviewed_edition, edition) == edition;
        if !std::mem::take(&mut self.budgets.is_stale) && self.budgets.reviewed_at == second && is_same_edition {
            return;
        }
        let (mut all, mut review_at, mut has_more) = (std::mem::take(&mut self.budgets.all), None::<Second>, false);
        for (key, budget) in &mut all {
            let Ok(terms) = &budget.terms else { continue };
            let (start, renews_at) = terms.period(second);
            let pays = |payer: &ledger::Payer| terms.covers(&payer.cluster_queue, &payer.local_queue);
            let booked = match budget.booked.filter(|it| (it.edition, it.start) == (edition, start)) {
                Some(booked) => booked.used,
                None => self.meter.booked_since(pays, |pair| terms.counts(pair), start),
            };
            budget.booked = Some(BookedSum { edition, start, used: booked });
            let unbooked = self.meter.unbooked_since(pays, |pair| terms.counts(pair), start);
            let mut balance = terms.balance(booked.saturating_add(unbooked).max(0));
            let mismatch = self.mismatch(terms).err();
            if mismatch != budget.mismatch {
                budget.mismatch = mismatch;
                self.budgets.to_report.push(key.clone());
            }
            let drains = terms.spec.when_exhausted == WhenExhausted::HoldAndDrain && !self.settings.is_observer;
            let mut to_drain = Vec::new();
            for holder in self.holders_under(terms) {
                let Some(entry) = self.workloads.get(&holder.ordering_key.key) else { continue };
                balance.take_on(terms.rate_of(&holder.usage), entry.record.declared_seconds(second));
                if drains && balance.left() == 0 && !holder.is_evicted && entry.record.is_reserved {
                    to_drain.push(holder.ordering_key.key.clone());
                }
            }
            for workload in to_drain {
                let eviction = Eviction::OverBudget(format!("Budget {} has nothing left", key.name));
                self.workloads.entry(workload.clone()).and_modify(|entry| entry.eviction = Some(Box::new(eviction)));
                self.touched.insert((WORKLOAD, workload));
            }
            let earlier = std::mem::replace(&mut budget.balance, balance);
            has_more |= balance.uncommitted() > earlier.uncommitted() || balance.left() > earlier.left();
            if (balance.left() == 0) != (earlier.left() == 0) {
                self.budgets.to_report.push(key.clone());
            }
            if renews_at.is_some() && start > self.budgets.reviewed_at {
                self.budgets.to_report.push(key.clone());
            }
            review_at = [review_at, renews_at, balance.runs_out_at(second)].into_iter().flatten().min();
        }
        if has_more {
            self.touched.extend(std::mem::take(&mut self.budgets.held).into_iter().map(|key| (WORKLOAD, key)));
        }
        let budgets = &mut self.budgets;
        (budgets.all, budgets.review_at, budgets.reviewed_at) = (all, review_at.map(ledger::instant), second);
    }

    /// Marks the flavors that budgets keep a demand from, judged at its full size. It fails if that leaves none.
    pub(super) fn apply_budgets(
        &self,
        record: &WorkloadRecord,
        queue: &Name,
        requests: &mut TotalRequests,
    ) -> Result<(), PendingReason> {
        let local_queue = record.local_queue();
        for (key, budget) in &self.budgets.all {
            let Some(terms) = budget.terms.as_ref().ok().filter(|it| it.holds() && it.covers(queue, &local_queue))
            else {
                continue;
            };
            let resource = &terms.spec.resource;
            let amount = |set: &PodSetRequests| {
                let each = set.per_pod.iter().find(|(name, _)| name == resource).map(|(_, each)| *each);
                each.unwrap_or((*resource == PODS).into()) * Amount::from(set.count)
            };
            let rate = ledger::rate(resource, requests.sets.iter().map(amount).sum());
            let Allowance::Refused(why) = budget.balance.allowance(rate, record.declared_seconds(self.meter.now))
            else {
                continue;
            };
            let groups = self.cache.queues.by_name.get(queue).into_iter().flat_map(|it| &it.spec.resource_groups);
            let offered = groups.filter(|it| it.covered_resources.contains(resource)).flat_map(|it| &it.flavors);
            for set in requests.sets.iter_mut().filter(|set| amount(set) > 0) {
                set.barred.extend(terms.spec.flavor.clone());
                if terms.spec.flavor.is_none() || offered.clone().all(|flavor| set.barred.contains(&flavor.name)) {
                    return Err(PendingReason::OverBudget(format!("Budget {} {why}", key.name)));
                }
            }
        }
        Ok(())
    }

    /// Whether budgets still say to an applicant what they said when it joined its line.
    pub(super) fn is_within_budgets(&self, pending: &PendingWorkload) -> bool {
        let Some(entry) = self.workloads.get(&pending.ordering_key.key).filter(|_| !self.budgets.all.is_empty()) else {
            return true;
        };
        let mut requests = TotalRequests::clone(&pending.requests);
        requests.sets.iter_mut().for_each(|set| set.barred.clear());
        self.apply_budgets(&entry.record, &pending.queue, &mut requests).is_ok() && requests == *pending.requests
    }

    /// Tells the budgets and the meter of a booking.
    pub(super) fn commit_budgets(&mut self, holder: &ReservingWorkload) {
        self.meter_booking(holder);
        let seconds =
            self.workloads.get(&holder.ordering_key.key).and_then(|it| it.record.declared_seconds(self.meter.now));
        for BudgetEntry { terms, balance, .. } in self.budgets.all.values_mut() {
            if let Some(terms) = terms.as_ref().ok().filter(|it| it.covers(&holder.queue, &holder.local_queue)) {
                balance.take_on(terms.rate_of(&holder.usage), seconds);
            }
        }
    }

    pub(super) fn report_budget(&mut self, key: &Key, now: Timestamp) -> Option<Step> {
        let budget = self.budgets.all.get_mut(key)?;
        let stamp = Stamp { now, generation: budget.generation };
        let mut status = match &budget.terms {
            Ok(terms) => budget.balance.status(terms, &budget.status, stamp),
            Err(_) => budget.status.clone(),
        };
        self.observations.budgets.push((key.clone(), budget.terms.is_ok().then_some(budget.balance)));
        let (is_ready, reason, message) = match &budget.terms {
            Err(why) => (false, "InvalidSpec", why.as_str()),
            Ok(_) if !self.meter.is_running => {
                (false, "NoLedger", "Usage is not counted: the UsageRecord CRD is missing")
            }
            Ok(_) if let Some(Mismatch { reason, message }) = &budget.mismatch => (false, *reason, message.as_str()),
            Ok(terms) if terms.holds() && !self.settings.is_observer => {
                (true, "Enforcing", "It holds what does not fit")
            }
            Ok(_) => (true, "WarningOnly", "It holds nothing"),
        };
        stamp.set(&mut status.conditions, "Ready", is_ready.into(), reason, message);
        let mut effects = Effects::default();
        if is_true(&status.conditions, "Exhausted") && !is_true(&budget.status.conditions, "Exhausted") {
            let about = ObjectReference::to(BUDGET, &budget.revision);
            effects.events.push(Event::warning(about, "BudgetExhausted", "Nothing is left in this period"));
        }
        let (patch, is_due) = (json!(status), status != budget.status && !budget.pending_write.is_held(now));
        budget.wanted_status = Some(status);
        is_due.then(|| Step::write(BUDGET, &budget.revision, Change::MergeStatus(patch), effects))
    }
}
