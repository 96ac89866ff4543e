//! Fills the gap since a record's last write from the timestamps of Workloads, and marks what those cannot tell.

use std::mem::take;

use berth_api::meta::Revision;
use berth_workload::record::Second;

use super::{CLOCK_JITTER, Meter, Run, WorkloadUsage};
use crate::account::Span;
use crate::settings::MAX_FINALIZER_WAIT;
use crate::units::AccountKey;

impl Meter {
    /// Begins a term. `workloads` are all that there are.
    pub fn start<'a>(&mut self, workloads: impl Iterator<Item = WorkloadUsage<'a>>) {
        self.stop();
        let (now, summary) = (self.now, &mut self.summary);
        // Nothing is kept for the ledger for so long, so work may have gone unbooked.
        if summary.is_idle == Some(false) && summary.booked_through + MAX_FINALIZER_WAIT < now {
            summary.mark_estimated(summary.booked_through, now);
        }
        self.is_running = true;
        self.rebuild(workloads, |_| true);
        let max_booked_through = self
            .accounts
            .values()
            .map(|account| account.booked_through())
            .fold(self.summary.booked_through, Second::max);
        self.cutoff = now.max(max_booked_through) + 1;
        if max_booked_through > now + CLOCK_JITTER {
            self.summary.mark_estimated(now, max_booked_through);
        }
        self.changed_accounts = self.accounts.keys().cloned().collect();
    }

    pub fn has_restored_records(&self) -> bool {
        self.is_running
            && (!self.to_rebuild.is_empty() || self.summary.booked_through < self.summary.max_booked_through)
    }

    /// Treats the records that have gone back to an older state as a new leader would.
    pub fn rebuild_restored<'a>(&mut self, workloads: impl Iterator<Item = WorkloadUsage<'a>>) {
        let account_keys = take(&mut self.to_rebuild);
        self.runs.retain(|_, run| !account_keys.contains(&run.account_key));
        for (_, account) in self.accounts.iter_mut().filter(|(account_key, _)| account_keys.contains(account_key)) {
            let kept = (take(&mut account.unbooked.expected), take(&mut account.unbooked.awaiting));
            account.forget_unbooked();
            (account.unbooked.expected, account.unbooked.awaiting) = kept;
        }
        self.rebuild(workloads, |account_key| account_keys.contains(account_key));
        self.schedule.next_round_at = self.now;
    }

    fn rebuild<'a>(
        &mut self,
        workloads: impl Iterator<Item = WorkloadUsage<'a>>,
        is_chosen: impl Fn(&AccountKey) -> bool,
    ) {
        let (now, summary_through) = (self.now, if self.summary.exists() { self.summary.booked_through } else { 0 });
        if self.summary.booked_through
            < std::mem::replace(&mut self.summary.max_booked_through, self.summary.booked_through)
        {
            self.summary.mark_estimated(self.summary.booked_through, now);
        }
        for (account_key, account) in &mut self.accounts {
            if is_chosen(account_key) && account.record.write_target.revision.is_none() {
                account.record.reset(summary_through);
            }
        }
        for workload in workloads {
            if let Some(account_key) = workload.account_key.as_ref().filter(|account_key| is_chosen(account_key)) {
                let from = self.accounts.get(account_key).map_or(summary_through, |account| account.booked_through());
                self.rebuild_run(&workload, account_key, from);
                self.note_whether_ended(&workload);
            }
        }
        for (account_key, account) in self.accounts.iter_mut().filter(|(account_key, _)| is_chosen(account_key)) {
            let (from, record) = (account.booked_through(), &account.record);
            // The head passes a time only after every record that has anything to book for it.
            let is_left_behind = from < summary_through
                && (record.holders_checksum != 0
                    || is_later(record.write_target.revision.as_ref(), self.summary.write_target.revision.as_ref()));
            let is_restored = is_left_behind || account.is_restored() || record.is_behind_archive();
            let (incomplete_since, has_other_holders) =
                (record.incomplete_since, account.holders_checksum_at(from) != record.holders_checksum);
            if account.has_lost_spans() || is_restored || has_other_holders || incomplete_since.is_some() {
                account.mark_estimated(incomplete_since.map_or(from, |since| since.min(from)), now);
            }
            account.max_booked_through = from;
            if !account.is_fully_booked() {
                self.active.insert(account_key.clone());
            }
        }
        (self.rebuilt_at, self.records_version) = (now, self.records_version + 1);
    }

    /// `from` is how far its payer is booked, or 0 before the first record.
    fn rebuild_run(&mut self, workload: &WorkloadUsage, account_key: &AccountKey, from: Second) {
        let (now, key) = (self.now, workload.key);
        let end = workload.ended_at.map_or(Second::MAX, |time| time.min(now));
        if end <= from
            || (workload.reservation.is_none() && !(workload.was_evicted && workload.ended_at.is_some() && from > 0))
        {
            return;
        }
        if !self.accounts.contains_key(account_key) {
            self.activate(account_key).record.reset(from);
        }
        let Some(reservation) = workload.reservation else {
            self.activate(account_key).mark_estimated(from, now.max(from));
            return self.await_booking(key, account_key, end);
        };
        let span = self.span(workload, reservation, reservation.reserved_at);
        let account = self.activate(account_key);
        // Before the first record, nothing tells of the Workloads that are gone.
        if span.from > from && (reservation.has_shrunk || workload.was_evicted || from == 0) {
            account.mark_estimated(if from == 0 { span.from } else { from }, now);
        }
        if workload.has_lost_job {
            account.mark_estimated(span.from.max(from).min(now), now);
        }
        let unbooked = Span { from: span.from.max(from), to: end, ..span.clone() };
        let begins_at = unbooked.from;
        if workload.ended_at.is_some() {
            account.unbooked.closed.push(unbooked);
            self.await_booking(key, account_key, end);
        } else {
            account.unbooked.open.insert(key.clone(), unbooked);
            let abandoned_at = workload.deleted_at.filter(|_| workload.has_lost_job).map(|time| time.max(from));
            self.runs.insert(
                key.clone(),
                Run { abandoned_at, ..Run::new(workload, account_key.clone(), reservation, span) },
            );
        }
        if workload.is_unprotected {
            self.note_unprotected(account_key, begins_at);
        }
        if workload.deleted_at.is_some() {
            self.request_early_write(key);
        }
    }
}

/// Whether one object was written after another of its kind, as far as their versions tell.
fn is_later(one: Option<&Revision>, other: Option<&Revision>) -> bool {
    let version = |revision: Option<&Revision>| revision?.version.parse::<u64>().ok();
    version(one).zip(version(other)).is_some_and(|(one, other)| one > other)
}
