//! The runs of Workloads: turns each version of a Workload into spans of usage in its account.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use berth_api::meta::Key;
use berth_workload::record::{Reservation, Second};

use crate::account::Span;
use crate::account_key::{AccountKey, digest};
use crate::accounts::Accounts;
use crate::line_totals::UsageLabel;
use crate::units::MAX_LOOK_BACK;
use crate::watch_gaps::CATCH_UP_TIME;

/// What the ledger needs to know of one version of a Workload.
pub struct WorkloadUsage<'a> {
    pub key: &'a Key,
    pub uid: &'a Arc<str>,
    /// The account of its reservation or, if it has none, the account in which it would get one.
    pub account_key: Option<AccountKey>,
    /// Its reservation, or the one that it finished with.
    pub reservation: Option<&'a Reservation>,
    pub label: Option<UsageLabel>,
    /// When it finished, or last gave up its reservation.
    pub ended_at: Option<Second>,
    pub deleted_at: Option<Second>,
    /// Whether nothing tells exactly when its work ended, since the Workload is marked later. That is so if its job is
    /// gone, or if the pods that its job left running are.
    pub is_end_unknown: bool,
    /// Whether it can be deleted before its usage is booked, because no finalizer waits for that.
    pub is_unprotected: bool,
    pub was_evicted: bool,
    pub is_preempted: bool,
}

impl WorkloadUsage<'_> {
    /// Whether it has finished while it had a reservation.
    fn has_finished(&self) -> bool {
        self.reservation.is_some() && self.ended_at.is_some()
    }

    /// An open span of a reservation. The text behind its checksum must never change, since `holders` is stored.
    fn new_span(&self, reservation: &Reservation, from: Second, now: Second) -> Span {
        let amounts: String =
            reservation.usage.iter().map(|(it, amount)| format!(" {}/{}={amount}", it.flavor, it.resource)).collect();
        Span {
            usage: reservation.usage.clone(),
            label: self.label.clone(),
            from: from.clamp(now - MAX_LOOK_BACK, now),
            to: Second::MAX,
            checksum: digest(&format!("{} {}{amounts}", self.uid, reservation.reserved_at)),
        }
    }
}

/// When a change of a Workload is seen, and how much earlier it may have happened.
#[derive(Clone, Copy)]
pub(crate) struct SeenAt {
    pub now: Second,
    /// The time that the latest round books through.
    pub round_through: Second,
    /// During or just after an outage of the watches, the earliest time at which the change may have happened.
    pub late_since: Option<Second>,
}

impl SeenAt {
    /// For a change that has no timestamp: marks the time in which it may have happened, if it may be seen late.
    fn mark_estimated_if_late(self, account_key: &AccountKey, accounts: &mut Accounts) {
        if let Some(since) = self.late_since {
            accounts.mark_estimated_since(account_key, since, self.now);
        }
    }
}

/// What a change to a Workload's run asks of the writes, and of what waits for them.
pub(crate) enum RunEffect {
    /// The run has ended. It is booked in full once its account is booked through `due`.
    Ended { account_key: AccountKey, due: Second },
    /// An unprotected run has begun, which the record's `holders` includes only from `until` on.
    Unprotected { account_key: AccountKey, until: Second },
    /// The ended run must be booked without waiting for a round, because its Workload is going or no longer shows it.
    NeedsEarlyWrite,
}

/// One reservation of one Workload, which has not ended yet.
#[derive(Clone)]
struct Run {
    uid: Arc<str>,
    account_key: AccountKey,
    reserved_at: Second,
    /// All of its spans with their true times, booked or not, so that a preemption can book them again as preempted.
    /// The last is open.
    spans: Vec<Span>,
    is_preempted: bool,
    /// When the Workload was deleted along with its job, if that happened while no leader was watching.
    abandoned_at: Option<Second>,
}

impl Run {
    fn new(workload: &WorkloadUsage, account_key: AccountKey, reservation: &Reservation, span: Span) -> Self {
        Self {
            uid: workload.uid.clone(),
            account_key,
            reserved_at: reservation.reserved_at,
            spans: vec![span],
            is_preempted: workload.is_preempted,
            abandoned_at: None,
        }
    }

    /// Ends the last span, both here and in the account.
    fn close_span(&mut self, workload: &Key, time: Second, accounts: &mut Accounts) {
        let cutoff = accounts.cutoff_of(&self.account_key);
        let (Some(last), Some(account)) = (self.spans.last_mut(), accounts.get_mut(&self.account_key)) else { return };
        let end = time.max(last.from);
        if account.close_span(workload, end, cutoff) {
            last.to = end;
        }
    }
}

/// The run of each Workload that holds quota, during one term.
#[derive(Clone, Default)]
pub(crate) struct Runs {
    by_workload: HashMap<Key, Run>,
    /// The Workloads that have finished with a reservation, and whose end has been taken in. Their later versions still
    /// show that reservation, which must not be booked again.
    finished: HashMap<Key, ()>,
    rebuilt_at: Second,
}

impl Runs {
    pub(crate) fn is_running(&self, workload: &Key) -> bool {
        self.by_workload.contains_key(workload)
    }

    pub(crate) fn has_finished(&self, workload: &Key) -> bool {
        self.finished.contains_key(workload)
    }

    pub(crate) fn forget_finish(&mut self, workload: &Key) {
        self.finished.remove(workload);
        berth_core::shrink_if_sparse(&mut self.finished);
    }

    fn note_whether_finished(&mut self, workload: &WorkloadUsage) {
        if workload.has_finished() {
            self.finished.insert(workload.key.clone(), ());
        } else {
            self.finished.remove(workload.key);
        }
    }

    /// Takes in a version of a Workload.
    pub(crate) fn observe(
        &mut self,
        workload: &WorkloadUsage,
        seen: SeenAt,
        accounts: &mut Accounts,
    ) -> Vec<RunEffect> {
        let (key, had_finished) = (workload.key, self.has_finished(workload.key));
        self.note_whether_finished(workload);

        // 1. End the run of a reservation that the Workload no longer has.
        let mut effects = Vec::new();
        if let Some(ended) = self.end_if_released(workload, seen, accounts) {
            effects.extend([ended, RunEffect::NeedsEarlyWrite]);
        }

        // 2. Begin a run for a new reservation, or a span for new amounts or a new label.
        let (Some(reservation), Some(account_key)) = (workload.reservation, &workload.account_key) else {
            return effects;
        };
        let cutoff = accounts.cutoff_of(account_key);
        if let Some(run) = self.by_workload.get_mut(key) {
            let is_outdated = |last: &&Span| last.usage != reservation.usage || last.label != workload.label;
            if let Some(last) = run.spans.last().filter(is_outdated) {
                let span =
                    workload.new_span(reservation, workload.ended_at.unwrap_or(seen.now).max(last.from), seen.now);
                run.close_span(key, span.from, accounts);
                accounts.activate(account_key).open_span(key, &span, cutoff);
                run.spans.push(span);
                seen.mark_estimated_if_late(account_key, accounts);
            }
        } else if had_finished && workload.ended_at.is_some() {
            return effects;
        } else {
            let span = workload.new_span(reservation, reservation.booked_from(), seen.now);
            accounts.activate(account_key).open_span(key, &span, cutoff);
            if workload.is_unprotected {
                effects.push(RunEffect::Unprotected { account_key: account_key.clone(), until: span.from.max(cutoff) });
            }
            self.by_workload.insert(key.clone(), Run::new(workload, account_key.clone(), reservation, span));
            if reservation.has_shrunk {
                seen.mark_estimated_if_late(account_key, accounts);
            }
        }

        // 3. End the run if the Workload has finished.
        if workload.is_end_unknown {
            seen.mark_estimated_if_late(account_key, accounts);
        }
        if workload.ended_at.is_some() {
            effects.extend(self.end(key, workload.ended_at, seen, accounts));
        }
        effects
    }

    /// Notes a preemption of a Workload's run, and ends the run if this version has another reservation or none.
    fn end_if_released(
        &mut self,
        workload: &WorkloadUsage,
        seen: SeenAt,
        accounts: &mut Accounts,
    ) -> Option<RunEffect> {
        let run = self.by_workload.get_mut(workload.key)?;
        let is_same_object = run.uid == *workload.uid;
        run.is_preempted |= is_same_object && workload.is_preempted;
        let end = match workload.reservation {
            Some(reservation) if is_same_object && reservation.reserved_at == run.reserved_at => return None,
            None if is_same_object => workload.ended_at,
            // The version that ended the run was never seen, so the start of the next stands in for its end.
            next => {
                let end = next.map_or(seen.now, |reservation| reservation.reserved_at.min(seen.now));
                accounts.mark_estimated_since(&run.account_key, seen.round_through.min(end), seen.now);
                Some(end)
            }
        };
        self.end(workload.key, end, seen, accounts)
    }

    /// Ends a Workload's run, if it has one. Without a time, it ends now.
    pub(crate) fn end(
        &mut self,
        workload: &Key,
        time: Option<Second>,
        seen: SeenAt,
        accounts: &mut Accounts,
    ) -> Option<RunEffect> {
        let mut run = self.by_workload.remove(workload)?;
        berth_core::shrink_if_sparse(&mut self.by_workload);
        // If an abandoned run ends right after the rebuild, its pods were gone before this term. The time of its
        // deletion is then the best guess at when.
        let abandoned_at = run.abandoned_at.filter(|_| seen.now <= self.rebuilt_at + CATCH_UP_TIME);
        run.close_span(workload, time.into_iter().chain(abandoned_at).fold(seen.now, Second::min), accounts);
        let Run { account_key, spans, is_preempted, .. } = run;
        if let Some(time) = abandoned_at {
            accounts.mark_estimated_since(&account_key, time, seen.now);
        } else if time.is_none() {
            seen.mark_estimated_if_late(&account_key, accounts);
        }
        let due = spans.last().map_or(0, |last| last.to).max(accounts.cutoff_of(&account_key));
        if is_preempted {
            accounts.activate(&account_key).add_preempted(spans, due);
        }
        Some(RunEffect::Ended { account_key, due })
    }
}

/// Rebuilding, at the start of a term or after a restore.
impl Runs {
    pub(crate) fn forget_runs_of(&mut self, account_keys: &BTreeSet<AccountKey>) {
        self.by_workload.retain(|_, run| !account_keys.contains(&run.account_key));
    }

    pub(crate) fn note_rebuilt(&mut self, now: Second) {
        self.rebuilt_at = now;
    }

    /// Works out from a Workload's timestamps what it has held since its account's `bookedThrough`, and marks what they
    /// cannot tell as estimated. A new account starts at `default_start`, which is 0 if nothing has ever been booked.
    pub(crate) fn rebuild(
        &mut self,
        workload: &WorkloadUsage,
        account_key: &AccountKey,
        default_start: Second,
        now: Second,
        accounts: &mut Accounts,
    ) -> Vec<RunEffect> {
        self.note_whether_finished(workload);
        let known_start = accounts.get(account_key).map(|account| account.booked_through());
        let from = known_start.unwrap_or(default_start);
        let end = workload.ended_at.map_or(Second::MAX, |time| time.min(now));
        let was_evicted_in_gap = workload.was_evicted && workload.ended_at.is_some() && from > 0;
        if end <= from || (workload.reservation.is_none() && !was_evicted_in_gap) {
            return Vec::new();
        }
        let account = accounts.activate(account_key);
        if known_start.is_none() {
            account.reset_record(from);
        }
        let ended = || RunEffect::Ended { account_key: account_key.clone(), due: end };
        let Some(reservation) = workload.reservation else {
            // An evicted Workload no longer shows what it held.
            account.mark_estimated(from, now.max(from));
            return vec![ended()];
        };
        let span = workload.new_span(reservation, reservation.booked_from(), now);
        // Nothing tells when pods were reclaimed, or what an earlier run held. Before the first record, nothing tells
        // of the Workloads that are gone either.
        if span.from > from && (reservation.has_shrunk || workload.was_evicted || from == 0) {
            account.mark_estimated(if from == 0 { span.from } else { from }, now);
        }
        let unbooked_from = span.from.max(from);
        if workload.is_end_unknown {
            account.mark_estimated(unbooked_from.min(now), now);
        }
        account.add_rebuilt_span(workload.key, Span { from: unbooked_from, to: end, ..span.clone() });
        let mut effects = Vec::new();
        if workload.ended_at.is_some() {
            effects.push(ended());
        } else {
            let abandoned_at = workload.deleted_at.filter(|_| workload.is_end_unknown).map(|time| time.max(from));
            let run = Run { abandoned_at, ..Run::new(workload, account_key.clone(), reservation, span) };
            self.by_workload.insert(workload.key.clone(), run);
        }
        if workload.is_unprotected {
            effects.push(RunEffect::Unprotected { account_key: account_key.clone(), until: unbooked_from });
        }
        if workload.deleted_at.is_some() {
            effects.push(RunEffect::NeedsEarlyWrite);
        }
        effects
    }
}
